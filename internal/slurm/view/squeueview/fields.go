// Package squeueview holds the fields that squeue can show of a job or a step.
//
// To add a field, add one line to the table of its group in this file, such as requestFields:
//
//	format.Count("NumTasks", 0, "TASKS", func(j row) int { return j.TaskCount() }),
//
// The arguments are the name for --Format and --sort, the letter for --format (0 for none), the column's header, and the
// function that reads the value from a view.Job. Use format.Text for a string, format.Count for a number, and timestamp,
// duration, size or hostList below for those kinds, so that the field sorts rightly. --helpFormat and the manual page
// follow from the table. Then:
//
//   - If the field reads Job.Program, name it in programFields, as squeue does not otherwise fetch that part.
//   - Run `go test ./cmd/sluice -run Compatibility -compatibility` to bring docs/compatibility.md up to date.
//   - Add a case to a script in test/scripts.
//
// --json has its own keys, in view/jobjson.go, and `scontrol show job` its own lines, in scontrolview/job.go.
package squeueview

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

type (
	row  = view.Job
	step = view.Step
)

// programFields names the fields that read Job.Program.
var programFields = []string{"AllocNodes", "AllocSID", "Command", "Container", "StdErr", "StdIn", "StdOut", "WorkDir"}

// JobFields returns every field of a job. Tables are built on demand, so that other commands do not pay for them at start-up.
func JobFields() format.Fields[view.Job] { return slices.Concat(SupportedFields(), AbsentFields()) }

// SupportedFields returns the fields of a job that can have a value.
func SupportedFields() format.Fields[view.Job] {
	return slices.Concat(identityFields(), progressFields(), requestFields(), scriptFields())
}

// NeedsProgram reports whether printing or sorting would read Job.Program, which a brief listing leaves out.
func NeedsProgram[R any](layout *format.Layout[R], order format.Order[R]) bool {
	return slices.ContainsFunc(programFields, func(name string) bool {
		sorts := slices.ContainsFunc(order, func(key format.Key[R]) bool { return key.Name == name })
		return sorts || layout.Shows(name)
	})
}

func always[R any](R) bool { return true }

func orNA(text string) string { return cmp.Or(text, "N/A") }

// timestamp returns a field for a point in time, which shows N/A if there is none.
func timestamp(name string, letter byte, header string, at func(row) int64) format.Field[row] {
	return format.Quantity(name, letter, header, at, func(j row, at int64) string { return j.Queue.Time(at, "N/A") })
}

// duration returns a field for a number of seconds. UNLIMITED sorts last, and the value is never cut.
func duration[R any](name string, letter byte, header string, seconds func(R) int64) format.Field[R] {
	return format.Text(name, letter, header, func(r R) string { return units.Compact(seconds(r)) }).By(func(r R) int64 {
		if s := seconds(r); s != units.Unlimited {
			return s
		}
		return math.MaxInt64
	}).Spilling(always)
}

// size returns a field for an amount of memory or disk.
func size(name string, letter byte, header string, mib func(row) int64) format.Field[row] {
	return format.Quantity(name, letter, header, mib, func(j row, mib int64) string { return j.Queue.Size(mib) })
}

// hostList returns a field for a host list, which sorts n2 before n10 and is never cut.
func hostList[R any](name string, letter byte, header string, list func(R) string) format.Field[R] {
	field := format.Text(name, letter, header, list).Spilling(always)
	field.Compare = func(a, b R) int { return hostlist.Compare(list(a), list(b)) }
	return field
}

// optional returns a field for a count that shows unset in place of zero.
func optional(name string, letter byte, header, unset string, count func(row) uint32) format.Field[row] {
	return format.Quantity(name, letter, header, func(j row) int64 { return int64(count(j)) },
		func(_ row, n int64) string { return format.IntOr(n, unset) })
}

// identityFields say which job it is, and whose.
func identityFields() format.Fields[row] {
	return format.Fields[row]{
		format.Text("JobArrayID", 'i', "JOBID", row.Label).By(row.SortKey),
		format.Count("JobID", 'A', "JOBID", func(j row) uint32 { return j.Id }),
		format.Text("Sluid", 's', "SLUID", func(j row) string { return job.SLUID(j.Job) }),
		format.Count("ArrayJobID", 'F', "ARRAY_JOB_ID", func(j row) uint32 { return cmp.Or(j.Array.GetJobId(), j.Id) }),
		format.Text("ArrayTaskID", 'K', "ARRAY_TASK_ID", row.Tasks).By(func(j row) int64 { return int64(j.Task()) }),
		optional("HetJobID", 0, "HET_JOB_ID", "N/A", func(j row) uint32 { return j.Component.GetLeaderId() }),
		format.Text("HetJobIDSet", 0, "HET_JOB_ID_SET", func(j row) string { return orNA(j.Components()) }),
		format.Text("HetJobOffset", 0, "HET_JOB_OFFSET", func(j row) string {
			return format.Either(j.Component == nil, "N/A", format.Int(j.Component.GetOffset()))
		}),
		format.Text("Name", 'j', "NAME", func(j row) string { return j.Name }),
		format.Text("UserName", 'u', "USER", func(j row) string { return j.Owner.User }),
		format.Count("UserID", 'U', "UID", func(j row) uint32 { return j.Owner.Uid }),
		format.Text("GroupName", 'g', "GROUP", func(j row) string { return j.Owner.Group }),
		format.Count("GroupID", 'G', "GROUP", func(j row) uint32 { return j.Owner.Gid }),
		format.Text("Partition", 'P', "PARTITION", row.Partition),
		format.Text("Cluster", 0, "CLUSTER", func(j row) string { return j.Queue.Cluster }),
		format.Text("Account", 'a', "ACCOUNT", func(j row) string { return format.Null(j.Queueing.Account) }),
		format.Text("QOS", 'q', "QOS", func(j row) string { return format.Null(j.Queueing.Qos) }),
		format.Text("Reservation", 'v', "RESERVATION", func(j row) string { return format.Null(job.ListedReservations(j.Job)) }),
		format.Text("WCKey", 'w', "WCKEY", func(j row) string { return format.Null(j.Queueing.Wckey) }),
		format.Text("Comment", 'k', "COMMENT", func(j row) string { return format.Null(j.Queueing.Comment) }),
		format.Text("admin_comment", 0, "ADMIN_COMMENT", func(j row) string { return format.Null(j.Queueing.AdminComment) }),
	}
}

// progressFields say how far the job has come.
func progressFields() format.Fields[row] {
	priority := func(j row) int64 { return int64(j.Priority) }
	return format.Fields[row]{
		format.Text("StateCompact", 't', "ST", func(j row) string { return job.StateCode(job.Listed(j.Job)) }),
		format.Text("State", 'T', "STATE", row.StateText),
		format.Text("Reason", 'r', "REASON", row.ReasonText),
		{
			Name: "ReasonList", Letter: 'R', Header: "NODELIST(REASON)", Text: row.NodesOrReason,
			TitleSpills: true, Spills: func(j row) bool { return j.NodesOrReason() == j.Allocation.GetNodes() },
		},
		format.Text("Cause", 0, "CAUSE", func(j row) string { return format.Null(view.Cause(j.Job)) }),
		format.Text("Dependency", 'E', "DEPENDENCY", func(j row) string { return format.Null(job.DependencyText(j.Dependency)) }),
		format.Count("PriorityLong", 'Q', "PRIORITY", priority),
		format.Quantity("Priority", 'p', "PRIORITY", priority, func(_ row, n int64) string {
			return strconv.FormatFloat(float64(n)/math.MaxUint32, 'f', 14, 64)
		}),
		format.Count("Nice", 'y', "NICE", func(j row) int32 { return j.Queueing.Nice }),
		hostList("NodeList", 'N', "NODELIST", func(j row) string { return j.Allocation.GetNodes() }),
		hostList("SchedNodes", 'Y', "SCHEDNODES", func(j row) string { return format.Null(j.PlannedNodes) }),
		hostList("TransitNodes", 0, "TRANSIT_NODES", func(j row) string { return j.Allocation.GetTransitNodes() }),
		hostList("BatchHost", 'B', "EXEC_HOST", func(j row) string { return cmp.Or(j.BatchHost(), "n/a") }),
		duration("TimeUsed", 'M', "TIME", row.Elapsed),
		duration("TimeLimit", 'l', "TIME_LIMIT", func(j row) int64 { return cmp.Or(j.TimeLimit, units.Unlimited) }),
		duration("TimeLeft", 'L', "TIME_LEFT", row.TimeLeft),
		duration("MinTime", 0, "TIME_MIN", func(j row) int64 { return j.Queueing.TimeMin }),
		timestamp("SubmitTime", 'V', "SUBMIT_TIME", func(j row) int64 { return j.SubmitTime }),
		timestamp("EligibleTime", 0, "ELIGIBLE_TIME", func(j row) int64 { return j.EligibleTime }),
		timestamp("AccrueTime", 0, "ACCRUE_TIME", func(j row) int64 { return job.AccrueTime(j.Job) }),
		timestamp("LastSchedEval", 0, "LAST_SCHED_EVAL", row.LastEvaluated),
		timestamp("StartTime", 'S', "START_TIME", row.Start).By(func(j row) int64 { return cmp.Or(j.Start(), math.MaxInt64) }),
		timestamp("EndTime", 'e', "END_TIME", row.End),
		timestamp("Deadline", 0, "DEADLINE", func(j row) int64 { return j.Queueing.Deadline }),
		timestamp("PreemptTime", 0, "PREEMPT_TIME", func(j row) int64 { return j.PreemptTime }),
		format.Count("PendingTime", 0, "PENDING_TIME", func(j row) int64 { return j.LastEvaluated() - j.SubmitTime }),
		format.Count("RestartCnt", 0, "RESTART_COUNT", func(j row) uint32 { return j.Run }),
		format.Text("Requeue", 0, "REQUEUE", func(j row) string { return format.Bit(j.Requeues()) }),
		format.Text("exit_code", 0, "EXIT_CODE", func(j row) string { return job.ExitText(j.Exit) }),
		format.Text("DerivedEC", 0, "DERIVED_EC", func(j row) string { return job.ExitText(j.DerivedExit) }),
	}
}

// requestFields say what the job asks for.
func requestFields() format.Fields[row] {
	per := func(name string, letter byte, header string, basis api.GresBasis) format.Field[row] {
		return format.Text(name, letter, header, func(j row) string { return orNA(j.TresPer(basis)) })
	}
	return format.Fields[row]{
		format.Count("NumNodes", 'D', "NODES", row.NodeCount),
		format.Count("NumCPUs", 'C', "CPUS", row.CPUCount),
		format.Count("NumTasks", 0, "TASKS", func(j row) int { return j.TaskCount() }),
		format.Count("MaxNodes", 0, "MAX_NODES", func(j row) int { return max(int(j.Resources.MaxNodes), j.NodeCount()) }),
		format.Count("MaxCPUs", 0, "MAX_CPUS", row.CPUCount),
		format.Count("MinCpus", 'c', "MIN_CPUS", row.MinCPUsPerNode),
		format.Count("cpus-per-task", 0, "CPUS_PER_TASK", func(j row) uint32 { return max(1, j.Resources.CpusPerTask) }).
			Also("CPUsPerTask"),
		size("MinMemory", 'm', "MIN_MEMORY", func(j row) int64 { return j.Resources.MemoryMib }),
		size("MinTmpDisk", 'd', "MIN_TMP_DISK", func(j row) int64 { return j.Resources.TmpDiskMib }),
		optional("Sockets", 'H', "SOCKETS_PER_NODE", "*", func(j row) uint32 { return j.Resources.SocketsPerNode }),
		optional("Cores", 'I', "CORES_PER_SOCKET", "*", func(j row) uint32 { return j.Resources.CoresPerSocket }),
		optional("Threads", 'J', "THREADS_PER_CORE", "*", func(j row) uint32 { return j.Resources.ThreadsPerCore }),
		format.Text("SCT", 'z', "S:C:T", func(j row) string {
			r := j.Resources
			return format.Star(r.SocketsPerNode) + ":" + format.Star(r.CoresPerSocket) + ":" + format.Star(r.ThreadsPerCore)
		}),
		optional("NTPerNode", 0, "NTASKS_PER_NODE", "0", func(j row) uint32 { return j.Resources.TasksPerNode }),
		optional("NTPerSocket", 0, "NTASKS_PER_SOCKET", "N/A", func(j row) uint32 { return j.Resources.TasksPerSocket }),
		optional("NTPerCore", 0, "NTASKS_PER_CORE", "N/A", func(j row) uint32 { return j.Resources.TasksPerCore }),
		format.Text("Feature", 'f', "FEATURES", func(j row) string { return format.Null(j.Resources.Constraint) }),
		format.Text("Prefer", 0, "PREFER", func(j row) string { return format.Null(j.Resources.Prefer) }),
		format.Text("Licenses", 'W', "LICENSES", func(j row) string {
			return format.Null(job.LicensesText(j.Resources.Licenses))
		}),
		format.Text("LicensesAlloc", 0, "LICENSES_ALLOC", func(j row) string { return format.Null(j.LicensesAllocated()) }),
		hostList("ReqNodes", 'n', "REQ_NODES", func(j row) string { return view.FoldList(j.Resources.Nodes) }),
		hostList("ExcNodes", 'x', "EXC_NODES", func(j row) string { return view.FoldList(j.Resources.ExcludedNodes) }),
		format.Text("Contiguous", 'O', "CONTIGUOUS", func(j row) string { return format.Bit(j.Resources.Contiguous) }),
		format.Text("OverSubscribe", 'h', "OVER_SUBSCRIBE", func(j row) string { return job.OverSubscribe(j.Job) }),
		format.Text("Exclusive", 0, "EXCLUSIVE", func(j row) string { return job.Exclusive(j.Job) }),
		format.Count("ReqSwitch", 0, "REQ_SWITCH", func(j row) uint32 { return j.Resources.Switches }),
		duration("Wait4Switch", 0, "WAIT4SWITCH", func(j row) int64 { return j.Resources.SwitchWait }),
		format.Text("tres-alloc", 0, "TRES_ALLOC", func(j row) string {
			if j.Allocation == nil {
				return j.Queue.Tres(job.RequestedBy(j.Job))
			}
			return j.Queue.Tres(job.Held(j.Job))
		}).Also("tres"),
		per("tres-per-job", 0, "TRES_PER_JOB", api.GresBasis_GRES_PER_JOB),
		per("tres-per-node", 'b', "TRES_PER_NODE", api.GresBasis_GRES_PER_NODE).Also("gres"),
		per("tres-per-socket", 0, "TRES_PER_SOCKET", api.GresBasis_GRES_PER_SOCKET),
		per("tres-per-task", 0, "TRES_PER_TASK", api.GresBasis_GRES_PER_TASK),
		format.Text("tres-bind", 0, "TRES_BIND", func(j row) string { return orNA(job.GPUBinding(j.Resources)) }),
		format.Text("cpus-per-tres", 0, "CPUS_PER_TRES", func(j row) string { return orNA(j.CPUsPerTres()) }),
		format.Text("mem-per-tres", 0, "MEM_PER_TRES", func(j row) string { return orNA(j.MemoryPerTres()) }),
	}
}

// scriptFields say what the job runs, and where its output goes.
func scriptFields() format.Fields[row] {
	file := func(name, header string, descriptor int) format.Field[row] {
		return format.Text(name, 0, header, func(j row) string {
			files := j.Files
			if j.Queue.Expand {
				files = j.ExpandedFiles
			}
			stdin, stdout, stderr := files()
			return format.Null([...]string{stdin, stdout, stderr}[descriptor])
		})
	}
	return format.Fields[row]{
		format.Text("BatchFlag", 0, "BATCH_FLAG", func(j row) string { return format.Bit(j.Batch()) }),
		format.Text("Command", 'o', "COMMAND", func(j row) string { return format.Null(j.Program.Command) }),
		format.Text("Container", 0, "CONTAINER", func(j row) string { return cmp.Or(job.ContainerName(j.Program), "(null)") }),
		format.Text("WorkDir", 'Z', "WORK_DIR", func(j row) string { return j.Program.WorkDir }),
		format.Text("AllocNodes", 0, "ALLOC_NODES", func(j row) string { return j.Program.SubmitHost }),
		format.Count("AllocSID", 0, "ALLOC_SID", func(j row) uint32 { return j.Program.SessionId }),
		format.Text("CoreSpec", 'X', "CORE_SPEC", func(j row) string {
			if threads := j.Resources.GetThreadSpec(); threads > 0 {
				return format.Int(threads) + " Threads"
			}
			return format.Either(job.SparesCPUs(j.Resources), format.Int(j.Resources.GetCoreSpec()), "N/A")
		}),
		format.Text("CronJob", 0, "CRON_JOB", func(j row) string {
			return format.Either(j.Queueing.GetCron() != "", "Yes", "No")
		}),
		format.Text("ResizeTime", 0, "RESIZE_TIME", func(j row) string { return j.Queue.Time(j.ResizeTime(), "N/A") }),
		format.Text("SegmentSize", 0, "SEGMENT_SIZE", func(j row) string {
			return format.IntOr(j.Resources.GetSegment(), "N/A")
		}),
		file("StdIn", "STDIN", 0), file("StdOut", "STDOUT", 1), file("StdErr", "STDERR", 2),
	}
}

// AbsentFields returns Slurm's fields for features that Sluice lacks. Scripts may still ask for them, and get the value
// that Slurm shows for a job that does not use the feature.
func AbsentFields() format.Fields[row] {
	fixed := format.Fixed[row]
	return format.Fields[row]{
		fixed("AssocID", 0, "ASSOC_ID", "0"),
		fixed("BoardsPerNode", 0, "BOARDS_PER_NODE", "0"),
		fixed("BurstBuffer", 0, "BURST_BUFFER", "(null)"),
		fixed("BurstBufferState", 0, "BURST_BUFFER_STATE", "(null)"),
		fixed("ClusterFeature", 0, "CLUSTER_FEATURES", "(null)"),
		fixed("ContainerID", 0, "CONTAINERID", "(null)"),
		fixed("ContainerType", 0, "CONTAINER_TYPE", "(null)"),
		fixed("DelayBoot", 0, "DELAY_BOOT", "0:00"),
		fixed("MCSLabel", 0, "MCSLABEL", "(null)"),
		fixed("Network", 0, "NETWORK", "(null)"),
		fixed("NTPerBoard", 0, "NTASKS_PER_BOARD", "0"),
		fixed("Origin", 0, "ORIGIN", "NA"),
		fixed("OriginRaw", 0, "ORIGIN_RAW", "NA"),
		fixed("Profile", 0, "PROFILE", "NotSet"),
		fixed("Reboot", 0, "REBOOT", "0"),
		fixed("SiblingsActive", 0, "ACTIVE_SIBLINGS", "NA"),
		fixed("SiblingsActiveRaw", 0, "ACTIVE_SIBLINGS_RAW", "NA"),
		fixed("SiblingsViable", 0, "VIABLE_SIBLINGS", "NA"),
		fixed("SiblingsViableRaw", 0, "VIABLE_SIBLINGS_RAW", "NA"),
		fixed("SPerBoard", 0, "SOCKETS_PER_BOARD", "0"),
		fixed("system_comment", 0, "SYSTEM_COMMENT", "(null)"),
		fixed("tres-freq", 0, "TRES_FREQ", "N/A"),
	}
}

// StepFields returns the fields of `squeue --steps`.
func StepFields() format.Fields[step] {
	fixed := format.Fixed[step]
	id := format.Text("StepID", 'i', "STEPID", step.Label)
	id.Compare = func(a, b step) int { // as unsigned, named steps come last
		return cmp.Or(cmp.Compare(a.Job.SortKey(), b.Job.SortKey()), cmp.Compare(uint32(a.Id), uint32(b.Id)))
	}
	gres := func(s step) string {
		return format.Null(format.Join(s.Gres, func(g *api.GresShare) string {
			return "gres/" + view.GresShare(&api.GresShare{Name: g.Name, Type: g.Type, Count: g.Count, Billionths: g.Billionths})
		}))
	}
	return format.Fields[step]{
		id,
		format.Count("JobID", 0, "JOB_ID", func(s step) uint32 { return s.JobId }),
		format.Count("ArrayJobID", 0, "ARRAY_JOB_ID", func(s step) uint32 { return s.Job.Array.GetJobId() }),
		format.Text("ArrayTaskID", 0, "ARRAY_TASK_ID", func(s step) string { return s.Job.Tasks() }),
		format.Text("StepName", 'j', "NAME", func(s step) string { return s.Name }),
		format.Text("StepState", 0, "STATE", func(s step) string { return job.StateName(s.State) }),
		format.Text("Cluster", 0, "CLUSTER", func(s step) string { return s.Job.Queue.Cluster }),
		format.Text("Partition", 'P', "PARTITION", func(s step) string { return s.Job.Partition() }),
		format.Text("UserName", 'u', "USER", func(s step) string { return s.Job.Owner.User }),
		format.Count("UserID", 'U', "UID", func(s step) uint32 { return s.Job.Owner.Uid }),
		hostList("Nodes", 'N', "NODELIST", func(s step) string { return s.Nodes }),
		format.Count("NumCPUs", 0, "NUM_CPUS", func(s step) uint32 { return s.Cpus }),
		format.Count("NumTasks", 'A', "TASKS", func(s step) uint32 { return s.Tasks }),
		format.Quantity("StartTime", 'S', "START_TIME", func(s step) int64 { return s.StartTime },
			func(s step, at int64) string { return s.Job.Queue.Time(at, "N/A") }),
		duration("TimeUsed", 'M', "TIME", func(s step) int64 { return max(0, s.Job.Queue.Now-s.StartTime) }),
		duration("TimeLimit", 'l', "TIME_LIMIT", step.Limit),
		format.Text("tres-per-step", 'b', "TRES_PER_STEP", gres).Also("tres-per-job"),
		fixed("Container", 0, "CONTAINER", "(null)"),
		fixed("CPUFreq", 0, "CPU_FREQ", "0-0:0"),
		fixed("cpus-per-tres", 0, "CPUS_PER_TRES", "(null)"),
		fixed("mem-per-tres", 0, "MEM_PER_TRES", "(null)"),
		fixed("Network", 0, "NETWORK", "(null)"),
		fixed("ResvPorts", 0, "RESERVED_PORTS", "(null)"),
		fixed("tres-bind", 0, "TRES_BIND", "(null)"),
		fixed("tres-freq", 0, "TRES_FREQ", "(null)"),
		fixed("tres-per-node", 0, "TRES_PER_NODE", "(null)"),
		fixed("tres-per-socket", 0, "TRES_PER_SOCKET", "(null)"),
		fixed("tres-per-task", 0, "TRES_PER_TASK", "(null)"),
	}
}
