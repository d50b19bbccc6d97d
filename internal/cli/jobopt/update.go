package jobopt

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
)

// updateKey is a key of `scontrol update job`. It is read as the option of that name is, unless it has a setter.
type updateKey struct {
	names  string
	option string
	fields string
	set    setter
}

func updateKeys() []updateKey {
	const memoryFields = "resources.memory_basis resources.memory_mib"
	return []updateKey{
		{"Account", "account", "queueing.account", nil},
		{"AdminComment", "", "queueing.admin_comment", text(func(p *Part) *string { return &p.Spec.Queueing.AdminComment })},
		{"Comment", "comment", "queueing.comment", nil},
		{"Contiguous", "", "resources.contiguous", store(onUnlessOff, func(p *Part) *bool { return &p.Spec.Resources.Contiguous })},
		{"CoresPerSocket ReqCores", "cores-per-socket", "resources.cores_per_socket", nil},
		{"CPUsPerTask", "cpus-per-task", "resources.cpus_per_task", nil},
		{"Deadline", "deadline", "queueing.deadline", nil},
		{"Dependency", "dependency", "dependency", nil},
		{"ExcNodeList", "exclude", "resources.excluded_nodes", nil},
		{"Extra", "extra", "queueing.extra", nil},
		{"Features", "constraint", "resources.constraint", nil},
		{"Gres TresPerNode", "gres", "resources.gres", nil},
		{"JobName Name", "job-name", "name", nil},
		{"Licenses", "licenses", "resources.licenses", nil},
		{"MailType", "mail-type", "queueing.mail_events", nil},
		{"MailUser", "mail-user", "queueing.mail_user", nil},
		{"MinCPUsNode", "mincpus", "resources.min_cpus_per_node", nil},
		{"MinMemoryCPU", "mem-per-cpu", memoryFields, nil},
		{"MinMemoryNode", "mem", memoryFields, nil},
		{"MinTmpDiskNode", "tmp", "resources.tmp_disk_mib", nil},
		{"Nice", "nice", "queueing.nice", nil},
		{"NumNodes ReqNodes", "", "resources.min_nodes resources.max_nodes resources.node_counts", updateNodeCount},
		{"NumTasks ReqProcs", "ntasks", "resources.tasks", nil},
		{"NumCPUs", "", "resources.tasks resources.cpus_per_task", func(p *Part, value string) (err error) {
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
		{"WCKey", "wckey", "queueing.wckey", nil},
		{"WorkDir", "chdir", "program.work_dir", nil},
		{"ArrayTaskThrottle", "", "", nil},
		{"EndTime", "", "", nil},
	}
}

// updateNodeCount takes a lone number as the least. The job then keeps the most that it had.
func updateNodeCount(p *Part, value string) error {
	err := Sbatch.find("nodes").set(p, value)
	if !strings.ContainsAny(value, "-,") {
		p.Spec.Resources.MaxNodes = 0
	}
	return err
}

// UpdateKeys lists the keys that Update takes.
func UpdateKeys() (names []string) {
	for _, key := range updateKeys() {
		names = append(names, strings.Fields(key.names)...)
	}
	return names
}

// findKey returns the key that name spells in any case, or else the only one that it begins.
func findKey(name string) (updateKey, bool) {
	var begun []updateKey
	name = strings.ToLower(name)
	for _, key := range updateKeys() {
		names := strings.Fields(strings.ToLower(key.names))
		if slices.Contains(names, name) {
			return key, true
		}
		if name != "" && slices.ContainsFunc(names, func(full string) bool { return strings.HasPrefix(full, name) }) {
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
func Update(words []string) (*api.UpdateJobsRequest, error) {
	p := newPart(&Request{tool: Sbatch})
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
	switch value = sign + value; {
	case key.names == "ArrayTaskThrottle":
		n, err := natural(value)
		update.MaxRunning = &n
		return err
	case key.names == "EndTime":
		end, err := units.ParseTime(value, time.Now())
		update.EndTime = end.Unix()
		return err
	case key.option == "time" && (sign != "" || value != "-1") && strings.IndexAny(value, "+-") == 0:
		change, err := units.ParseLimit(value[1:])
		if update.TimeLimitChange = max(change, 0); value[0] == '-' {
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
