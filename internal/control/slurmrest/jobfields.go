package slurmrest

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// jobField is a member of Slurm's description of a job. Its key is an option of sbatch, whose table says whether Sluice honours
// it, notes it or refuses it.
type jobField struct {
	field
	// update is the key of `scontrol update job`, if the field can be changed.
	update string
}

func jobFields() []jobField {
	row := func(path string, k kind, option, update string) jobField {
		return jobField{field{path: path, kind: k, key: option}, update}
	}
	spelt := func(path string, k kind, option, update string, spell func(value) (string, error)) jobField {
		return jobField{field{path: path, kind: k, key: option, spell: spell}, update}
	}
	table := []jobField{
		row("account", text, "account", "Account"),
		row("account_gather_frequency", text, "acctg-freq", ""),
		row("array", text, "array", ""),
		row("batch_features", text, "batch", ""),
		spelt("begin_time", moment, "begin", "StartTime", func(v value) (string, error) {
			return format.Either(v.text() == "0", "now", v.text()), nil
		}),
		row("burst_buffer", text, "bb", ""),
		row("cluster_constraint", text, "cluster-constraint", ""),
		row("clusters", text, "clusters", ""),
		row("comment", text, "comment", "Comment"),
		row("constraints", text, "constraint", "Features"),
		row("container", text, "container", ""),
		row("container_id", text, "container-id", ""),
		row("container_type", text, "container-type", ""),
		row("contiguous", boolean, "contiguous", "Contiguous"),
		row("core_specification", whole, "core-spec", ""),
		row("cores_per_socket", whole, "cores-per-socket", "CoresPerSocket"),
		row("cpu_frequency", text, "cpu-freq", ""),
		row("cpus_per_task", whole, "cpus-per-task", "CPUsPerTask"),
		spelt("cpus_per_tres", text, "cpus-per-gpu", "CpusPerTres", gres),
		row("current_working_directory", text, "chdir", "WorkDir"),
		row("deadline", moment, "deadline", "Deadline"),
		row("delay_boot", whole, "delay-boot", ""),
		row("dependency", text, "dependency", "Dependency"),
		row("excluded_nodes", list, "exclude", "ExcNodeList"),
		row("extra", text, "extra", "Extra"),
		row("hold", boolean, "hold", ""),
		row("licenses", text, "licenses", "Licenses"),
		spelt("mail_type", list, "mail-type", "MailType", mailEvents),
		row("mail_user", text, "mail-user", "MailUser"),
		row("mcs_label", text, "mcs-label", ""),
		row("memory_per_cpu", number, "mem-per-cpu", "MinMemoryCPU"),
		row("memory_per_node", number, "mem", "MinMemoryNode"),
		spelt("memory_per_tres", text, "mem-per-gpu", "MemPerTres", gres),
		row("minimum_cpus_per_node", whole, "mincpus", "MinCPUsNode"),
		row("name", text, "job-name", "JobName"),
		row("network", text, "network", ""),
		row("nice", whole, "nice", "Nice"),
		row("ntasks_per_tres", whole, "ntasks-per-gpu", ""),
		row("oom_kill_step", whole, "oom-kill-step", ""),
		spelt("open_mode", list, "open-mode", "", renamed("APPEND=append TRUNCATE=truncate")),
		row("overcommit", boolean, "overcommit", ""),
		row("partition", text, "partition", "Partition"),
		row("prefer", text, "prefer", "Prefer"),
		row("priority", number, "priority", "Priority"),
		spelt("profile", list, "profile", "", renamed("NOT_SET= NONE= ENERGY LUSTRE NETWORK TASK")),
		row("qos", text, "qos", "QOS"),
		row("reboot", boolean, "reboot", ""),
		row("requeue", boolean, "requeue", "Requeue"),
		row("required_nodes", list, "nodelist", "ReqNodeList"),
		row("reservation", text, "reservation", "ReservationName"),
		row("reserve_ports", whole, "resv-ports", ""),
		row("segment_size", number, "segment", ""),
		row("sockets_per_node", whole, "sockets-per-node", "SocketsPerNode"),
		row("standard_error", text, "error", "StdErr"),
		row("standard_input", text, "input", "StdIn"),
		row("standard_output", text, "output", "StdOut"),
		row("tasks", whole, "ntasks", "NumTasks"),
		row("tasks_per_core", whole, "ntasks-per-core", ""),
		row("tasks_per_node", whole, "ntasks-per-node", "TasksPerNode"),
		row("tasks_per_socket", whole, "ntasks-per-socket", ""),
		row("temporary_disk_per_node", whole, "tmp", "MinTmpDiskNode"),
		row("thread_specification", whole, "thread-spec", ""),
		row("threads_per_core", whole, "threads-per-core", "ThreadsPerCore"),
		row("time_limit", number, "time", "TimeLimit"),
		row("time_minimum", number, "time-min", "TimeMin"),
		row("tres_bind", text, "tres-bind", ""),
		row("tres_freq", text, "gpu-freq", ""),
		spelt("tres_per_job", text, "gpus", "TresPerJob", gres),
		spelt("tres_per_node", text, "gres", "TresPerNode", gres),
		spelt("tres_per_socket", text, "gpus-per-socket", "TresPerSocket", gres),
		row("tres_per_task", text, "tres-per-task", "TresPerTask"),
		row("wckey", text, "wckey", "WCKey"),

		// No one option stands for these. combinedOptions and describeProgram read them.
		row("admin_comment", text, "", "AdminComment"),
		row("argv", list, "", ""),
		row("distribution", text, "", ""),
		row("distribution_plane_size", number, "", ""),
		row("end_time", moment, "", "EndTime"),
		row("environment", list, "", ""),
		row("flags", list, "", ""),
		row("group_id", text, "", ""),
		row("kill_on_node_fail", boolean, "", ""),
		row("kill_warning_delay", number, "", ""),
		row("kill_warning_flags", list, "", ""),
		row("kill_warning_signal", text, "", ""),
		row("maximum_nodes", whole, "", ""),
		row("memory_binding", text, "", ""),
		row("memory_binding_type", list, "", ""),
		row("minimum_cpus", whole, "", "NumCPUs"),
		row("minimum_nodes", whole, "", ""),
		row("nodes", text, "", ""),
		row("required_switches", number, "", "Switches"),
		row("script", text, "", ""),
		spelt("shared", list, "", "OverSubscribe", renamed("oversubscribe=yes none=no")),
		row("site_factor", whole, "", "SiteFactor"),
		row("user_id", text, "", ""),
		row("wait_for_switch", whole, "", "wait-for-switch"),
		row("wait_all_nodes", derived, "", ""), // a job starts only on nodes that are up
	}
	for _, limit := range resourceLimits {
		table = append(table, row(limit.path, number, "", ""))
	}
	return table
}

var resourceLimits = [...]struct {
	path     string
	resource int32
}{
	{"rlimits.cpu", unix.RLIMIT_CPU}, {"rlimits.fsize", unix.RLIMIT_FSIZE}, {"rlimits.data", unix.RLIMIT_DATA},
	{"rlimits.stack", unix.RLIMIT_STACK}, {"rlimits.core", unix.RLIMIT_CORE}, {"rlimits.rss", unix.RLIMIT_RSS},
	{"rlimits.nproc", unix.RLIMIT_NPROC}, {"rlimits.nofile", unix.RLIMIT_NOFILE}, {"rlimits.memlock", unix.RLIMIT_MEMLOCK},
	{"rlimits.as", unix.RLIMIT_AS},
}

// submitFields are those of a new job, and updateFields those of a change, each with its key in that language.
func submitFields() (table []field) {
	for _, f := range jobFields() {
		if f.path != "end_time" && f.path != "site_factor" {
			table = append(table, f.field)
		}
	}
	return table
}

func updateFields() []field {
	table := []field{
		{path: "hold", kind: boolean},
		{path: "nodes"}, {path: "minimum_nodes", kind: whole}, {path: "maximum_nodes", kind: whole},
	}
	for _, f := range jobFields() {
		if f.key = f.update; f.key != "" {
			table = append(table, f.field)
		}
	}
	return table
}

// gres spells generic resources as gres/NAME[:TYPE]:COUNT. Slurm also takes gres:NAME, and = before the count.
func gres(v value) (string, error) {
	return strings.NewReplacer("gres:", "gres/", "=", ":").Replace(v.text()), nil
}

func mailEvents(v value) (string, error) {
	events := v.text()
	for _, flag := range view.MailFlags {
		events = strings.ReplaceAll(events, flag.JSON, flag.Option)
	}
	return format.Either(events == "", "NONE", events), nil
}
