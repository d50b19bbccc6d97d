package jobsubmit

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// This file has the fields of job_desc that are not just a field of a JobSpec in another unit.

func setPartitions(d *description, value string) error {
	d.spec.Queueing.Partitions = format.SplitList(value)
	return nil
}

func setLicenses(d *description, value string) error {
	parsed, err := parseAs("Licenses", value)
	d.spec.Resources.Licenses = parsed.GetLicenses()
	return err
}

func setCPUsPerTres(d *description, value string) error {
	parsed, err := parseAs("CpusPerTres", value)
	d.spec.Resources.CpusPerGpu = parsed.GetCpusPerGpu()
	return err
}

func setMemoryPerTres(d *description, value string) error {
	parsed, err := parseAs("MemPerTres", value)
	if r := d.spec.Resources; value != "" || r.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU {
		r.MemoryBasis, r.MemoryMib = parsed.GetMemoryBasis(), parsed.GetMemoryMib()
	}
	return err
}

func setBinding(d *description, value string) error {
	binding, ofGPUs := strings.CutPrefix(strings.TrimPrefix(value, "gres/"), job.GPU+":")
	if !ofGPUs && value != "" {
		return errNotHonoured
	}
	d.spec.Resources.GpuBind = binding
	return nil
}

func jobScript(d *description) string {
	if !d.newBatchJob() {
		return ""
	}
	return string(d.spec.Script)
}

func setScript(d *description, value string) error {
	if !d.newBatchJob() {
		return errNotHonoured
	}
	d.spec.Script = []byte(value)
	return nil
}

func commandLine(p *api.Program) []string {
	if p.GetCommand() == "" {
		return nil
	}
	return append([]string{p.Command}, p.Arguments...)
}

// argv counts from 0.
func argv(p *api.Program) literal {
	words := commandLine(p)
	if words == nil {
		return none
	}
	var t table
	for i, word := range words {
		t.putAt(number(i), text(word))
	}
	return t.literal()
}

func hetOffset(d *description) literal {
	switch {
	case d.component != nil:
		return number(*d.component)
	case d.job != nil:
		return number(0)
	}
	return number(int64(noVal))
}

// Slurm's commands fill in some counts from others before the controller sees them.

// spreadsTasks reports whether the job is srun's, with --ntasks-per-node. That alone of the commands then counts the tasks.
func (d *description) spreadsTasks() bool {
	return d.spec.Resources.TasksPerNode > 0 && strings.HasPrefix(d.spec.Program.SubmitLine, "srun ")
}

func (d *description) leastNodes() uint64 {
	r := d.spec.Resources
	switch {
	case r.MinNodes > 0 || d.job != nil:
		return uint64(r.MinNodes)
	case r.Tasks > 0 && r.TasksPerNode > 0:
		return (uint64(r.Tasks) + uint64(r.TasksPerNode) - 1) / uint64(r.TasksPerNode)
	}
	return uint64(max(int64(job.ListedNodes(r)), bit(d.spreadsTasks(), 1)))
}

func minNodes(d *description) literal { return numberOr(d.leastNodes(), noVal) }

func maxNodes(d *description) literal {
	r := d.spec.Resources
	if d.job == nil && r.Tasks > 0 {
		return numberOr(min(r.MaxNodes, r.Tasks), noVal)
	}
	return numberOr(r.MaxNodes, noVal)
}

func taskCount(d *description) literal {
	r, nodes := d.spec.Resources, max(1, d.leastNodes())
	gpus, fixed := job.CountGres(r, job.GPU), r.MinNodes > 0 && r.MinNodes == r.MaxNodes
	switch {
	case r.Tasks > 0 || d.job != nil:
		return numberOr(r.Tasks, noVal)
	case d.spreadsTasks(), fixed && r.TasksPerNode > 0 && (r.CpusPerTask > 0 || gpus.PerTask > 0):
		return number(nodes * uint64(r.TasksPerNode))
	case gpus.Total > 0 && gpus.PerTask > 0:
		return numberOr(gpus.Total/gpus.PerTask, noVal)
	case gpus.Total > 0 && r.TasksPerGpu > 0:
		return number(gpus.Total * uint64(r.TasksPerGpu))
	case fixed && gpus.PerNode > 0 && r.TasksPerGpu > 0:
		return number(nodes * gpus.PerNode * uint64(r.TasksPerGpu))
	}
	// -B counts a task for each thread that it names.
	return numberOr(nodes*uint64(r.SocketsPerNode)*uint64(r.CoresPerSocket)*uint64(r.ThreadsPerCore), noVal)
}

func cpusPerNode(d *description) literal {
	return numberOr(max(d.spec.Resources.MinCpusPerNode, d.spec.Resources.CpusPerTask), noVal16)
}

func minCPUs(d *description) literal {
	r := d.spec.Resources
	nodes := max(1, d.leastNodes())
	switch {
	case d.job != nil && (!d.updates("resources.tasks") || !d.updates("resources.cpus_per_gpu")): // that is NumCPUs=
		return number(int64(noVal))
	case r.Overcommit:
		return number(nodes)
	}
	tasks := cmp.Or(uint64(r.Tasks), nodes*uint64(max(1, r.TasksPerNode)))
	return number(min(tasks*uint64(max(1, r.CpusPerTask)), noVal-1))
}

// setMinCPUs can raise the CPUs only of a job whose number of nodes is known. Scripts mostly set it just to agree with the
// other counts, which needs nothing.
func setMinCPUs(d *description, n int64) error {
	r := d.spec.Resources
	size := job.SizeOf(r)
	switch {
	case n < 0 || d.job == nil && uint64(n) <= size.CPUs:
		return nil
	case d.job != nil || size.Tasks > size.Nodes && uint64(r.MaxNodes) != size.Nodes:
		return errNotHonoured
	}
	r.MinCpusPerNode = uint32((uint64(n) + size.Nodes - 1) / size.Nodes)
	d.changed = append(d.changed, "resources.min_cpus_per_node")
	return nil
}

func contiguous(d *description) literal {
	if !d.states("resources.contiguous") {
		return number(noVal16)
	}
	return number(bit(d.spec.Resources.Contiguous, 1))
}

func setContiguous(d *description, n int64) error {
	d.spec.Resources.Contiguous = n > 0
	return nil
}

// mailBits lists the events from the lowest bit of mail_type up.
var mailBits = [...]api.MailEvent{
	api.MailEvent_MAIL_BEGIN, api.MailEvent_MAIL_END, api.MailEvent_MAIL_FAIL, api.MailEvent_MAIL_REQUEUE,
	api.MailEvent_MAIL_TIME_LIMIT, api.MailEvent_MAIL_TIME_LIMIT_90, api.MailEvent_MAIL_TIME_LIMIT_80,
	api.MailEvent_MAIL_TIME_LIMIT_50, api.MailEvent_MAIL_STAGE_OUT, api.MailEvent_MAIL_ARRAY_TASKS,
	api.MailEvent_MAIL_INVALID_DEPEND,
}

func mailType(d *description) literal {
	if !d.states("queueing.mail_events") {
		return number(noVal16)
	}
	var bits int64
	for _, event := range d.spec.Queueing.MailEvents {
		for i, known := range mailBits {
			bits |= bit(event == known, 1<<i)
		}
	}
	return number(bits)
}

func setMailType(d *description, n int64) error {
	q := d.spec.Queueing
	q.MailEvents = nil
	for i, event := range mailBits {
		if n > 0 && n&(1<<i) != 0 {
			q.MailEvents = append(q.MailEvents, event)
		}
	}
	return nil
}

// In Slurm a hold is a priority of 0.
func priority(d *description) literal {
	switch {
	case d.spec.Hold:
		return number(0)
	case d.updates(priorityPath):
		return number(d.spec.Queueing.Priority)
	}
	return numberOr(d.spec.Queueing.Priority, noVal)
}

func setPriority(d *description, n int64) error {
	if n == infinite && d.job != nil { // a release
		return errNotHonoured
	}
	d.spec.Queueing.Priority = uint32(either(n == infinite, 0, max(0, n)))
	if d.job == nil {
		d.spec.Hold, d.changed = n == 0, append(d.changed, "hold")
	}
	return nil
}

func memoryOn(r *api.Resources, basis api.MemoryBasis) literal {
	// Through the API, an amount with no basis is for each node.
	if r.MemoryBasis == basis ||
		basis == api.MemoryBasis_MEMORY_PER_NODE && r.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED && r.MemoryMib > 0 {
		return number(r.MemoryMib)
	}
	return none
}

func memory(name, paths string, basis api.MemoryBasis) *field {
	return &field{
		name: name, kind: kindNumber, paths: strings.Fields(paths), unset: noVal64,
		get: func(d *description) literal { return memoryOn(d.spec.Resources, basis) },
		set: func(d *description, value string) error { return setMemory(d.spec.Resources, basis, value) },
	}
}

func setMemory(r *api.Resources, basis api.MemoryBasis, value string) (err error) {
	if isUnset(value, noVal64) {
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_UNSTATED, 0
		return nil
	}
	r.MemoryBasis = basis
	r.MemoryMib, err = whole(value, 1<<53)
	return err
}

// packed is pn_min_memory, whose highest bit says that it is for each CPU. That makes it a float in Lua, which as in Slurm
// has lost the amount's low bits.
func packed(r *api.Resources) literal {
	switch perNode := memoryOn(r, api.MemoryBasis_MEMORY_PER_NODE); {
	case perNode != none:
		return perNode
	case r.MemoryBasis == api.MemoryBasis_MEMORY_PER_CPU:
		return "2^63+" + number(r.MemoryMib)
	}
	return "2^64"
}

func packedMemory(d *description) literal { return packed(d.spec.Resources) }

func setPackedMemory(d *description, value string) error {
	if n, _ := strconv.ParseFloat(value, 64); n >= memPerCPU && n < noVal64 {
		return setMemory(d.spec.Resources, api.MemoryBasis_MEMORY_PER_CPU, strconv.FormatFloat(n-memPerCPU, 'f', 0, 64))
	}
	return setMemory(d.spec.Resources, api.MemoryBasis_MEMORY_PER_NODE, value)
}

// A flag is one or two bits of bitflags that a script may change.
type flag struct {
	path string
	mask int64
	get  func(*api.JobSpec) int64
	set  func(s *api.JobSpec, bits int64)
}

func onOff(path string, mask int64, at func(*api.Resources) *bool) flag {
	return flag{
		path, mask,
		func(s *api.JobSpec) int64 { return bit(*at(s.Resources), mask) },
		func(s *api.JobSpec, bits int64) { *at(s.Resources) = bits != 0 },
	}
}

func yesNo(path string, yes, no int64, at func(*api.JobSpec) *api.Choice) flag {
	return flag{
		path, yes | no,
		func(s *api.JobSpec) int64 {
			return bit(*at(s) == api.Choice_YES, yes) | bit(*at(s) == api.Choice_NO, no)
		},
		func(s *api.JobSpec, bits int64) {
			*at(s) = either(bits&yes != 0, api.Choice_YES, either(bits != 0, api.Choice_NO, api.Choice_UNSTATED))
		},
	}
}

//nolint:lll // a table
func flags() []flag {
	return []flag{
		yesNo("queueing.kill_on_invalid_dependency", killInvalid, noKillInvalid, func(s *api.JobSpec) *api.Choice { return &s.Queueing.KillOnInvalidDependency }),
		yesNo("resources.gres_binding", gresEnforceBind, gresDisableBind, func(s *api.JobSpec) *api.Choice { return &s.Resources.GresBinding }),
		onOff("resources.spread", spreadJob, func(r *api.Resources) *bool { return &r.Spread }),
		onOff("resources.use_min_nodes", useMinNodes, func(r *api.Resources) *bool { return &r.UseMinNodes }),
		onOff("resources.spread_segments", spreadSegments, func(r *api.Resources) *bool { return &r.SpreadSegments }),
		onOff("resources.consolidate_segments", consolidateSegments, func(r *api.Resources) *bool { return &r.ConsolidateSegments }),
	}
}

// tellingFlags only tell what the user gave and what is left to a default, so a change to them means nothing.
const tellingFlags = 3<<14 | 15<<25

func bitFlags(d *description) int64 {
	r, q := d.spec.Resources, d.spec.Queueing
	bits := bit(r.Tasks > 0 || d.spreadsTasks(), 1<<14) | bit(r.CpusPerTask > 0, 1<<15) |
		bit(q.Account == "", 1<<25) | bit(len(q.Partitions) == 0, 1<<26) | bit(q.Qos == "", 1<<27) | bit(q.Wckey == "", 1<<28)
	for _, f := range flags() {
		bits |= f.get(d.spec)
	}
	return bits
}

func setBitFlags(d *description, bits int64) error {
	bits = max(0, bits)
	changed := (bits ^ bitFlags(d)) &^ tellingFlags
	for _, f := range flags() {
		if changed&f.mask != 0 && d.settable(f.path) {
			f.set(d.spec, bits&f.mask)
			d.changed, changed = append(d.changed, f.path), changed&^f.mask
		}
	}
	if changed != 0 {
		return errNotHonoured
	}
	return nil
}
