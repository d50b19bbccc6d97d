package jobsubmit

import (
	"cmp"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// field is one field of job_desc.
type field struct {
	name string
	kind kind
	// paths are the fields of a JobSpec that set writes.
	paths []string
	get   func(*description) literal
	// set is nil if Sluice has no such thing, or if it is not the script's to change.
	set func(d *description, value string) error
	// unset is Slurm's "no value" for a number.
	unset float64
	// onDemand is for a value that is large, or takes a look at the cluster.
	onDemand bool
}

// kind is what driver.lua turns an assigned value into.
type kind string

const (
	kindText   kind = "string"
	kindNumber kind = "number"
)

//nolint:lll // a table
func fieldTable() []*field {
	const memoryPaths = "resources.memory_basis resources.memory_mib"
	type d = description
	return []*field{
		textField("name", "name", func(s *api.JobSpec) *string { return &s.Name }).showing(jobName),
		textField("array_inx", "array", func(s *api.JobSpec) *string { return &s.Array }),
		textField("dependency", "dependency", func(s *api.JobSpec) *string { return &s.Dependency }),
		textField("account", "queueing.account", func(s *api.JobSpec) *string { return &s.Queueing.Account }),
		textField("admin_comment", "queueing.admin_comment", func(s *api.JobSpec) *string { return &s.Queueing.AdminComment }),
		textField("clusters", "queueing.cluster", func(s *api.JobSpec) *string { return &s.Queueing.Cluster }),
		textField("comment", "queueing.comment", func(s *api.JobSpec) *string { return &s.Queueing.Comment }),
		textField("extra", "queueing.extra", func(s *api.JobSpec) *string { return &s.Queueing.Extra }),
		textField("mail_user", "queueing.mail_user", func(s *api.JobSpec) *string { return &s.Queueing.MailUser }),
		textField("qos", "queueing.qos", func(s *api.JobSpec) *string { return &s.Queueing.Qos }),
		textField("reservation", "queueing.reservation", func(s *api.JobSpec) *string { return &s.Queueing.Reservation }),
		textField("wckey", "queueing.wckey", func(s *api.JobSpec) *string { return &s.Queueing.Wckey }),
		textField("batch_features", "resources.batch_features", func(s *api.JobSpec) *string { return &s.Resources.BatchFeatures }),
		textField("exc_nodes", "resources.excluded_nodes", func(s *api.JobSpec) *string { return &s.Resources.ExcludedNodes }),
		textField("features", "resources.constraint", func(s *api.JobSpec) *string { return &s.Resources.Constraint }),
		textField("prefer", "resources.prefer", func(s *api.JobSpec) *string { return &s.Resources.Prefer }),
		textField("req_nodes", "resources.nodes", func(s *api.JobSpec) *string { return &s.Resources.Nodes }),
		textField("work_dir", "program.work_dir", func(s *api.JobSpec) *string { return &s.Program.WorkDir }),
		stream("std_in", "program.stdin", "/dev/null", func(s *api.JobSpec) *string { return &s.Program.Stdin }),
		stream("std_out", "program.stdout", "", func(s *api.JobSpec) *string { return &s.Program.Stdout }),
		stream("std_err", "program.stderr", "", func(s *api.JobSpec) *string { return &s.Program.Stderr }),
		parsedField("partition", "queueing.partitions", func(d *d) string { return strings.Join(d.spec.Queueing.Partitions, ",") }, setPartitions),
		parsedField("licenses", "resources.licenses", func(d *d) string { return job.LicensesText(d.spec.Resources.Licenses) }, setLicenses),
		tres("tres_per_job", "TresPerJob", "resources.gres.per_job", api.GresBasis_GRES_PER_JOB),
		tres("tres_per_node", "TresPerNode", "resources.gres.per_node", api.GresBasis_GRES_PER_NODE),
		tres("tres_per_socket", "TresPerSocket", "resources.gres.per_socket", api.GresBasis_GRES_PER_SOCKET),
		tres("tres_per_task", "TresPerTask", "resources.gres.per_task", api.GresBasis_GRES_PER_TASK),
		parsedField("cpus_per_tres", "resources.cpus_per_gpu", func(d *d) string { return d.view().CPUsPerTres() }, setCPUsPerTres),
		parsedField("mem_per_tres", memoryPaths, func(d *d) string { return d.view().MemoryPerTres() }, setMemoryPerTres),
		parsedField("tres_bind", "resources.gpu_bind", func(d *d) string { return job.GPUBinding(d.spec.Resources) }, setBinding),
		parsedField("script", "script", jobScript, setScript).demanded(),

		count("cores_per_socket", "resources.cores_per_socket", noVal16, func(r *api.Resources) *uint32 { return &r.CoresPerSocket }),
		count("cpus_per_task", "resources.cpus_per_task", noVal16, func(r *api.Resources) *uint32 { return &r.CpusPerTask }),
		count("max_nodes", "resources.max_nodes", noVal, func(r *api.Resources) *uint32 { return &r.MaxNodes }).showing(maxNodes),
		count("min_nodes", "resources.min_nodes", noVal, func(r *api.Resources) *uint32 { return &r.MinNodes }).showing(minNodes),
		count("ntasks_per_core", "resources.tasks_per_core", noVal16, func(r *api.Resources) *uint32 { return &r.TasksPerCore }),
		count("ntasks_per_node", "resources.tasks_per_node", noVal16, func(r *api.Resources) *uint32 { return &r.TasksPerNode }),
		count("ntasks_per_socket", "resources.tasks_per_socket", noVal16, func(r *api.Resources) *uint32 { return &r.TasksPerSocket }),
		count("ntasks_per_tres", "resources.tasks_per_gpu", noVal16, func(r *api.Resources) *uint32 { return &r.TasksPerGpu }),
		count("num_tasks", "resources.tasks", noVal, func(r *api.Resources) *uint32 { return &r.Tasks }).showing(taskCount),
		count("pn_min_cpus", "resources.min_cpus_per_node", noVal16, func(r *api.Resources) *uint32 { return &r.MinCpusPerNode }).showing(cpusPerNode),
		count("req_switch", "resources.switches", noVal, func(r *api.Resources) *uint32 { return &r.Switches }),
		count("segment_size", "resources.segment", 0, func(r *api.Resources) *uint32 { return &r.Segment }),
		count("sockets_per_node", "resources.sockets_per_node", noVal16, func(r *api.Resources) *uint32 { return &r.SocketsPerNode }),
		count("threads_per_core", "resources.threads_per_core", noVal16, func(r *api.Resources) *uint32 { return &r.ThreadsPerCore }),
		amount("pn_min_tmp_disk", "resources.tmp_disk_mib", noVal, func(s *api.JobSpec) *int64 { return &s.Resources.TmpDiskMib }),
		amount("wait4switch", "resources.switch_wait", noVal, func(s *api.JobSpec) *int64 { return &s.Resources.SwitchWait }),
		amount("begin_time", "queueing.begin", 0, func(s *api.JobSpec) *int64 { return &s.Queueing.Begin }),
		duration("time_limit", timeLimitPath, func(q *api.Queueing) *int64 { return &q.TimeLimit }),
		duration("time_min", "queueing.time_min", func(q *api.Queueing) *int64 { return &q.TimeMin }),
		offset("nice", "queueing.nice", func(q *api.Queueing) *int32 { return &q.Nice }),
		offset("site_factor", "queueing.site_factor", func(q *api.Queueing) *int32 { return &q.SiteFactor }),
		choice("requeue", "queueing.requeue", []api.Choice{api.Choice_NO, api.Choice_YES}, func(s *api.JobSpec) *api.Choice { return &s.Queueing.Requeue }),
		choice("shared", "resources.sharing", sharings(), func(s *api.JobSpec) *api.Sharing { return &s.Resources.Sharing }),
		numberField("contiguous", "resources.contiguous", noVal16, contiguous, setContiguous),
		numberField("mail_type", "queueing.mail_events", noVal16, mailType, setMailType),
		numberField("priority", priorityPath, noVal, priority, setPriority),
		numberField("min_cpus", "", noVal, minCPUs, setMinCPUs),
		numberField("bitflags", "", -1, func(d *d) literal { return number(bitFlags(d)) }, setBitFlags),
		memory("min_mem_per_node", memoryPaths, api.MemoryBasis_MEMORY_PER_NODE),
		memory("min_mem_per_cpu", memoryPaths, api.MemoryBasis_MEMORY_PER_CPU),
		{name: "pn_min_memory", kind: kindNumber, paths: strings.Fields(memoryPaths), unset: noVal64, get: packedMemory, set: setPackedMemory},

		readOnly("alloc_node", func(d *d) literal { return optional(shortHost(d.spec.Program.SubmitHost)) }),
		readOnly("argc", func(d *d) literal { return number(len(commandLine(d.spec.Program))) }),
		readOnly("argv", func(d *d) literal { return argv(d.spec.Program) }).demanded(),
		readOnly("container", func(d *d) literal { return optional(job.ContainerName(d.spec.Program)) }),
		readOnly("group_id", func(d *d) literal { return number(d.call.User.Gid) }),
		readOnly("het_job_offset", hetOffset),
		readOnly("user_id", func(d *d) literal { return number(d.call.User.Uid) }),
		readOnly("user_name", func(d *d) literal { return optional(d.call.User.User) }),
		readOnly("default_account", func(d *d) literal { return optional(d.call.Cluster.DefaultAccount(d.call.User.User)) }).demanded(),
		readOnly("default_qos", func(d *d) literal { return optional(d.association().GetDefaultQos()) }).demanded(),
		readOnly("assoc_comment", func(d *d) literal { return optional(d.association().GetComment()) }).demanded(),
		readOnly("assoc_qos", func(d *d) literal { return commaList(d.association().GetQos()) }).demanded(),
	}
}

var fields = sync.OnceValue(fieldTable)

// absentFields are the numbers that no job here has, as Slurm shows them of a job that does not. Absent text is simply nil.
const absentFields = `{boards_per_node=0,cpu_freq_gov=0xfffffffe,cpu_freq_max=0xfffffffe,cpu_freq_min=0xfffffffe,cron_job=false,
delay_boot=0xfffffffe,end_time=0,immediate=0,max_cpus=0xfffffffe,ntasks_per_board=0,reboot=0xfffe,sockets_per_board=0,
spank_job_env_size=0}`

func fieldNamed(name string) *field {
	if i := slices.IndexFunc(fields(), func(f *field) bool { return f.name == name }); i >= 0 {
		return fields()[i]
	}
	return nil
}

// fieldKinds tells driver.lua the kind of each field that has one, and which it must ask for.
func fieldKinds() literal {
	var kinds, onDemand table
	for _, f := range fields() {
		kinds.put(f.name, optional(string(f.kind)))
		if f.onDemand {
			onDemand.put(f.name, "true")
		}
	}
	return record("of", kinds.literal(), "on_demand", onDemand.literal(), "absent", absentFields)
}

func (f *field) showing(get func(*description) literal) *field {
	f.get = get
	return f
}

func (f *field) demanded() *field {
	f.onDemand = true
	return f
}

func readOnly(name string, get func(*description) literal) *field {
	return &field{name: name, get: get}
}

func parsedField(name, paths string, get func(*description) string, set func(*description, string) error) *field {
	show := func(d *description) literal { return optional(get(d)) }
	return &field{name: name, kind: kindText, paths: strings.Fields(paths), get: show, set: set}
}

func textField(name, path string, at func(*api.JobSpec) *string) *field {
	return parsedField(name, path, func(d *description) string { return *at(d.spec) }, func(d *description, value string) error {
		*at(d.spec) = value
		return nil
	})
}

// stream is a file of a batch job. sbatch has made its name absolute, and srun keeps its own to itself.
func stream(name, path, usual string, at func(*api.JobSpec) *string) *field {
	f := textField(name, path, at)
	set := f.set
	f.set = func(d *description, value string) error {
		if d.spec.Kind != api.JobKind_BATCH {
			return errNotHonoured
		}
		return set(d, value)
	}
	return f.showing(func(d *description) literal {
		switch file := *at(d.spec); {
		case d.spec.Kind != api.JobKind_BATCH:
			return none
		case d.job != nil || filepath.IsAbs(file):
			return optional(file)
		case file != "":
			return text(strings.TrimSuffix(d.spec.Program.WorkDir, "/") + "/" + file)
		}
		return optional(usual)
	})
}

// isUnset also takes the wider of Slurm's "no values" for a narrow field, as C does when it drops the high bits.
func isUnset(value string, unset float64) bool {
	n, _ := strconv.ParseFloat(value, 64)
	return n == unset || unset == noVal16 && n == noVal
}

// whole reads a number as Slurm does, dropping any fraction.
func whole(value string, most float64) (int64, error) {
	n, err := strconv.ParseFloat(value, 64)
	if err != nil || !(n >= 0 && n <= most) {
		return 0, errors.New("that is out of range")
	}
	return int64(n), nil
}

// numberField has set called with no value, as -1, or with a number of 32 bits. bitflags alone is wider.
func numberField(name, path string, unset float64, get func(*description) literal, set func(*description, int64) error) *field {
	f := &field{name: name, kind: kindNumber, paths: strings.Fields(path), unset: unset, get: get}
	f.set = func(d *description, value string) error {
		if isUnset(value, unset) {
			return set(d, -1)
		}
		n, err := whole(value, either[float64](unset < 0, 1<<53, infinite))
		if err != nil {
			return err
		}
		return set(d, n)
	}
	return f
}

func count(name, path string, unset int64, at func(*api.Resources) *uint32) *field {
	return numberField(name, path, float64(unset),
		func(d *description) literal { return numberOr(*at(d.spec.Resources), unset) },
		func(d *description, n int64) error {
			if n == infinite || unset == noVal16 && n == math.MaxUint16 { // no bound
				n = 0
			}
			*at(d.spec.Resources) = uint32(max(0, n))
			return nil
		})
}

func amount(name, path string, unset int64, at func(*api.JobSpec) *int64) *field {
	return numberField(name, path, float64(unset),
		func(d *description) literal { return numberOr(*at(d.spec), unset) },
		func(d *description, n int64) error {
			*at(d.spec) = max(0, n)
			return nil
		})
}

// minutes rounds up, as Slurm does.
func minutes(seconds, unset int64) literal {
	if seconds < 0 {
		return number(int64(infinite))
	}
	return numberOr((seconds+59)/60, unset)
}

func duration(name, path string, at func(*api.Queueing) *int64) *field {
	return numberField(name, path, noVal,
		func(d *description) literal {
			return minutes(*at(d.spec.Queueing), either[int64](d.updates(path), 0, noVal))
		},
		func(d *description, n int64) error {
			*at(d.spec.Queueing) = either(n == infinite, -1, max(0, n)*60)
			return nil
		})
}

// offset is a signed number, which Slurm keeps as its distance from NICE_OFFSET.
func offset(name, path string, at func(*api.Queueing) *int32) *field {
	return numberField(name, path, noVal,
		func(d *description) literal {
			if n := *at(d.spec.Queueing); n != 0 || d.updates(path) {
				return number(niceOffset + int64(n))
			}
			return number(int64(noVal))
		},
		func(d *description, n int64) error {
			*at(d.spec.Queueing) = int32(either(n < 0, 0, n-niceOffset))
			return nil
		})
}

// choice is an enum whose values Slurm numbers as they are listed. The enum's zero is no value.
func choice[E ~int32](name, path string, values []E, at func(*api.JobSpec) *E) *field {
	return numberField(name, path, noVal16,
		func(d *description) literal {
			if i := slices.Index(values, *at(d.spec)); i >= 0 && values[i] != 0 {
				return number(i)
			}
			return number(noVal16)
		},
		func(d *description, n int64) error {
			switch {
			case n < 0:
				*at(d.spec) = 0
			case n < int64(len(values)) && values[n] != 0:
				*at(d.spec) = values[n]
			default:
				return errNotHonoured
			}
			return nil
		})
}

func sharings() []api.Sharing {
	return []api.Sharing{
		0: api.Sharing_SHARING_EXCLUSIVE, 1: api.Sharing_SHARING_OVERSUBSCRIBE, 2: api.Sharing_SHARING_EXCLUSIVE_USER,
		4: api.Sharing_SHARING_EXCLUSIVE_TOPO,
	}
}

// view has the wording of the job's resources.
func (d *description) view() view.Job { return view.Job{Job: &api.Job{Resources: d.spec.Resources}} }

// parseAs reads a value as `scontrol update` reads that of a key.
func parseAs(key, value string) (*api.Resources, error) {
	if value == "" {
		return &api.Resources{}, nil
	}
	update, err := options.Update([]string{key + "=" + value}, time.Time{})
	return update.GetSpec().GetResources(), err
}

func tres(name, key, path string, basis api.GresBasis) *field {
	get := func(d *description) string { return d.view().TresPer(basis) }
	return parsedField(name, path, get, func(d *description, value string) error {
		r, items := d.spec.Resources, format.SplitList(value)
		if i := slices.IndexFunc(items, func(item string) bool { return strings.HasPrefix(item, "cpu=") }); i >= 0 {
			cpus, err := whole(strings.TrimPrefix(items[i], "cpu="), math.MaxUint16)
			if err != nil {
				return err
			}
			r.CpusPerTask, items = uint32(cpus), slices.Delete(items, i, i+1)
			d.changed = append(d.changed, "resources.cpus_per_task")
		}
		parsed, err := parseAs(key, strings.Join(items, ","))
		r.Gres = append(slices.DeleteFunc(r.Gres, func(g *api.GresRequest) bool { return g.Basis == basis }), parsed.GetGres()...)
		return err
	})
}

func jobName(d *description) literal {
	if d.spec.Name == "" && d.spec.Kind != api.JobKind_BATCH {
		return text("interactive")
	}
	return optional(d.spec.Name)
}

func shortHost(name string) string {
	short, _, _ := strings.Cut(name, ".")
	return short
}

func (d *description) association() *api.Association {
	q, user := d.spec.Queueing, d.call.User.User
	var partition string
	if len(q.Partitions) == 1 {
		partition = q.Partitions[0]
	}
	return d.call.Cluster.Association(user, cmp.Or(q.Account, d.call.Cluster.DefaultAccount(user)), partition)
}
