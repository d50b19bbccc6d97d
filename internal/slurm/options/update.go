package options

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// updateKey is a key of `scontrol update job`. It is read as the option of that name is, unless it has a setter.
type updateKey struct {
	// names are separated by blanks, as are fields, the paths in a JobSpec that the key sets.
	names  string
	option string
	fields string
	set    setter
}

//nolint:lll // a table
func updateKeys() []updateKey {
	// Each of these is decided by one of several options, so a key for one clears the others.
	const (
		memoryFields = "resources.memory_basis resources.memory_mib"
		cpuFields    = "resources.cpus_per_task resources.cpus_per_gpu"
	)
	return []updateKey{
		{"Account", "account", "queueing.account", nil},
		{"AdminComment", "", "queueing.admin_comment", text(func(p *Part) *string { return &p.Spec.Queueing.AdminComment })},
		{"Comment", "comment", "queueing.comment", nil},
		{"Contiguous", "", "resources.contiguous", store(onUnlessOff, func(p *Part) *bool { return &p.Spec.Resources.Contiguous })},
		{"CoresPerSocket ReqCores", "cores-per-socket", "resources.cores_per_socket", nil},
		{"CPUsPerTask", "cpus-per-task", cpuFields, nil},
		{"CpusPerTres", "", cpuFields, perGPU("cpus-per-gpu")},
		{"Deadline", "deadline", "queueing.deadline", nil},
		{"Dependency", "dependency", "dependency", nil},
		{"ExcNodeList", "exclude", "resources.excluded_nodes", nil},
		{"Extra", "extra", "queueing.extra", nil},
		{"Features", "constraint", "resources.constraint", nil},
		{"Gres TresPerNode", "gres", "resources.gres.per_node", nil},
		{"JobName Name", "job-name", "name", nil},
		{"Licenses", "licenses", "resources.licenses", nil},
		{"MailType", "mail-type", "queueing.mail_events", nil},
		{"MailUser", "mail-user", "queueing.mail_user", nil},
		{"MemPerTres", "", memoryFields, perGPU("mem-per-gpu")},
		{"MinCPUsNode", "mincpus", "resources.min_cpus_per_node", nil},
		{"MinMemoryCPU", "mem-per-cpu", memoryFields, nil},
		{"MinMemoryNode", "mem", memoryFields, nil},
		{"MinTmpDiskNode", "tmp", "resources.tmp_disk_mib", nil},
		{"Nice", "nice", "queueing.nice", nil},
		{"NumNodes ReqNodes", "nodes", "resources.min_nodes resources.max_nodes resources.node_counts", nil},
		{"NumTasks ReqProcs", "ntasks", "resources.tasks", nil},
		{"NumCPUs", "", "resources.tasks " + cpuFields, func(p *Part, value string) (err error) {
			least, _, _ := strings.Cut(value, "-")
			p.Spec.Resources.Tasks, err = positive(least)
			return err
		}},
		{"OverSubscribe Shared", "", "resources.sharing", func(p *Part, value string) error {
			shared, err := onUnlessOff(value)
			if shared {
				p.Spec.Resources.Sharing = api.Sharing_SHARING_OVERSUBSCRIBE
			}
			return err
		}},
		{"Partition", "partition", "queueing.partitions", nil},
		{"Prefer", "prefer", "resources.prefer", nil},
		{"Priority", "priority", "queueing.priority", nil},
		{"QOS", "qos", "queueing.qos", nil},
		{"ReqNodeList NodeList", "nodelist", "resources.nodes", nil},
		{"ReqSockets SocketsPerNode", "sockets-per-node", "resources.sockets_per_node", nil},
		{"ReqThreads ThreadsPerCore", "threads-per-core", "resources.threads_per_core", nil},
		{"Requeue", "", "queueing.requeue", store(yesOrNo, func(p *Part) *api.Choice { return &p.Spec.Queueing.Requeue })},
		{"ReservationName", "reservation", "queueing.reservation", nil},
		{"SiteFactor", "", "queueing.site_factor", store(siteFactor, func(p *Part) *int32 { return &p.Spec.Queueing.SiteFactor })},
		{"StartTime EligibleTime", "begin", "queueing.begin", nil},
		{"StdErr", "error", "program.stderr", nil},
		{"StdIn", "input", "program.stdin", nil},
		{"StdOut", "output", "program.stdout", nil},
		{"Switches", "", "resources.switches resources.switch_wait", func(p *Part, value string) error {
			if value == "0" {
				return nil
			}
			return setSwitches(p, value)
		}},
		{"wait-for-switch", "", "resources.switch_wait", func(p *Part, value string) error {
			n, err := natural(value)
			p.Spec.Resources.SwitchWait = int64(n)
			return err
		}},
		{"TasksPerNode", "ntasks-per-node", "resources.tasks_per_node", nil},
		{"TimeLimit", "time", "queueing.time_limit", nil},
		{"TimeMin", "time-min", "queueing.time_min", nil},
		{"TresPerJob", "", "resources.gres.per_job", tresPer("gpus", api.GresBasis_GRES_PER_JOB)},
		{"TresPerSocket", "", "resources.gres.per_socket", tresPer("gpus-per-socket", api.GresBasis_GRES_PER_SOCKET)},
		{"TresPerTask", "", "resources.gres.per_task", tresPer("gpus-per-task", api.GresBasis_GRES_PER_TASK)},
		{"WCKey", "wckey", "queueing.wckey", nil},
		{"WorkDir", "chdir", "program.work_dir", nil},
		{"ArrayTaskThrottle", "", "", nil},
		{"EndTime", "", "", nil},
	}
}

func siteFactor(value string) (int32, error) {
	const most = 2147483645
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || n < -most || n > most {
		return 0, fmt.Errorf("it is a whole number between -%d and %[1]d", most)
	}
	return int32(n), nil
}

// tresPer makes the setter of a key such as TresPerJob=gres/gpu:2, which stands for the named option.
func tresPer(option string, basis api.GresBasis) setter {
	return func(p *Part, value string) error {
		if strings.EqualFold(value, "none") {
			value = ""
		}
		items := format.SplitList(value)
		if slices.ContainsFunc(items, func(item string) bool { return strings.HasPrefix(item, "cpu=") }) {
			return errors.New("it takes generic resources alone; set CPUs with CPUsPerTask")
		}
		return p.setGres(option, items, basis)
	}
}

// perGPU makes the setter of a key such as MemPerTres=gres/gpu:4G, whose amount is the value of the named option.
func perGPU(option string) setter {
	return func(p *Part, value string) error {
		amount, found := strings.CutPrefix(withoutGresPrefix(value), job.GPU+":")
		if !found {
			return errors.New("write it as gres/gpu:AMOUNT")
		}
		return Sbatch.find(option).set(p, amount)
	}
}

// UpdateKeys lists the keys that Update takes.
func UpdateKeys() (names []string) {
	for _, key := range updateKeys() {
		names = append(names, strings.Fields(key.names)...)
	}
	return names
}

// unabbreviated keys must be spelt in full, or else CPUs= would be ambiguous and Mem= would mean MemPerTres.
var unabbreviated = []string{"CpusPerTres", "MemPerTres", "TresPerJob", "TresPerSocket", "TresPerTask"}

// findKey returns the key that name spells in any case, or else the only one that it begins.
func findKey(name string) (updateKey, bool) {
	var begun []updateKey
	name = strings.ToLower(name)
	for _, key := range updateKeys() {
		names := strings.Fields(strings.ToLower(key.names))
		if slices.Contains(names, name) {
			return key, true
		}
		begins := func(full string) bool { return strings.HasPrefix(full, name) }
		if name != "" && slices.ContainsFunc(names, begins) && !slices.Contains(unabbreviated, key.names) {
			begun = append(begun, key)
		}
	}
	if len(begun) != 1 {
		return updateKey{}, false
	}
	return begun[0], true
}

// UnsupportedUpdate is the refusal of a key that Update does not know.
const UnsupportedUpdate fault.Kind = "Update of this parameter is not supported"

// Update reads the Key=Value words of `scontrol update job`, other than JobId.
// The caller fills in the filter. An error is a *fault.Error.
func Update(words []string, now time.Time) (*api.UpdateJobsRequest, error) {
	p := newPart(&Request{tool: Sbatch, input: Input{Now: now}})
	update := &api.UpdateJobsRequest{Spec: p.Spec}
	for _, word := range words {
		name, value, _ := strings.Cut(word, "=")
		sign := name[len(strings.TrimRight(name, "+-")):]
		key, found := findKey(strings.TrimSuffix(name, sign))
		if found && sign != "" && key.option != "time" {
			return nil, fault.Hintf(fault.Kind(string(UnsupportedUpdate)+": "+word), "only TimeLimit takes += and -=")
		}
		if !found {
			refusal := fault.Unknown(UnsupportedUpdate, "job setting", name, UpdateKeys())
			refusal.Kind += fault.Kind(": " + word)
			return nil, refusal
		}
		if err := p.update(update, key, sign, value); err != nil {
			title := strings.Fields(key.names)[0]
			if errors.Is(err, errNumber) {
				return nil, fault.New(fault.Kind("Invalid " + title + " value: " + value))
			}
			if key.option != "time" && key.option != "time-min" {
				return nil, fault.Hintf(fault.Kind("Invalid "+title+" value: "+value), "%v", err)
			}
			return nil, fault.Hintf(fault.Kind("Invalid "+title+" value"), "%v", err)
		}
	}
	if err := p.finishGres(); err != nil {
		return nil, fault.From(err)
	}
	slices.Sort(update.Fields)
	update.Fields = slices.Compact(update.Fields)
	return update, nil
}

func (p *Part) update(update *api.UpdateJobsRequest, key updateKey, sign, value string) error {
	value = sign + value
	switch {
	case key.names == "ArrayTaskThrottle":
		n, err := natural(value)
		update.MaxRunning = &n
		return err
	case key.names == "EndTime":
		end, err := units.ParseTime(value, p.request.input.Now)
		update.EndTime = end.Unix()
		return err
	case key.option == "time" && (sign != "" || value != "-1") && strings.IndexAny(value, "+-") == 0:
		change, err := units.ParseLimit(value[1:])
		update.TimeLimitChange = max(change, 0)
		if value[0] == '-' {
			update.TimeLimitChange *= -1
		}
		return err
	}
	update.Fields = append(update.Fields, strings.Fields(key.fields)...)
	if key.set != nil {
		return key.set(p, value)
	}
	return Sbatch.find(key.option).set(p, value)
}
