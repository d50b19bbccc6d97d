package view

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

type object = slurmjson.Object

// JobsJSON describes the queue's jobs.
func (q *Queue) JobsJSON() slurmjson.Document { return JobsJSON(slices.Values(q.Jobs)) }

// JobsJSON describes jobs as they come.
func JobsJSON(jobs iter.Seq[Job]) slurmjson.Document {
	return slurmjson.EncodedListOf("jobs", jobs, func(j Job, e *slurmjson.Encoder) {
		j.encodeIdentity(e)
		j.encodeRequest(e)
		j.encodeProgress(e)
		encodeAbsent(e)
	}, "last_backfill", "last_update")
}

// encodeAbsent writes the keys of Slurm's schema for features that Sluice lacks.
func encodeAbsent(e *slurmjson.Encoder) {
	e.Blank("burst_buffer burst_buffer_state cluster_features container container_id " +
		"cron failed_node federation_origin federation_siblings_active federation_siblings_viable mcs_label " +
		"network selinux_context system_comment tres_freq")
	e.Bool("reboot", false)
	e.Flags("profile", "NOT_SET")
	e.Flags("priority_by_partition")
	e.Int("sockets_per_board", 0)
	for _, key := range [...]string{"cpu_frequency_governor", "cpu_frequency_maximum", "cpu_frequency_minimum"} {
		e.Number(key, slurmjson.Number{})
	}
	for _, key := range [...]string{"delay_boot", "max_cpus", "preemptable_time", "tasks_per_board"} {
		e.Number(key, slurmjson.Set(0))
	}
	if e.Parser != slurmjson.FormerParser {
		e.Blank("container_type")
		e.Int("memory_update_delay", 0)
		e.Int("memory_update_margin", 0)
	}
}

// MailFlags pairs the events that JSON names otherwise than --mail-type does.
var MailFlags = [...]struct{ JSON, Option string }{
	{"TIME=100%", "TIME_LIMIT"}, {"TIME=90%", "TIME_LIMIT_90"}, {"TIME=80%", "TIME_LIMIT_80"}, {"TIME=50%", "TIME_LIMIT_50"},
	{"INVALID_DEPENDENCY", "INVALID_DEPEND"},
}

func mailFlag(event string) string {
	for _, flag := range MailFlags {
		if flag.Option == event {
			return flag.JSON
		}
	}
	return event
}

func sharedFlag(sharing api.Sharing) string {
	switch sharing {
	case api.Sharing_SHARING_EXCLUSIVE:
		return "none"
	case api.Sharing_SHARING_EXCLUSIVE_USER:
		return "user"
	case api.Sharing_SHARING_OVERSUBSCRIBE:
		return "oversubscribe"
	case api.Sharing_SHARING_EXCLUSIVE_TOPO:
		return "topo"
	}
	return ""
}

func (j Job) encodeIdentity(e *slurmjson.Encoder) {
	q, p := j.Queueing, j.Program
	task, tasks := slurmjson.Number{}, ""
	if len(j.Array.GetWaiting()) > 0 && j.taskPlusOne == 0 {
		tasks = j.Tasks()
	} else if j.Array != nil {
		task = slurmjson.Set(j.Task())
	}
	stdin, stdout, stderr := j.Files()
	in, out, errs := j.ExpandedFiles()
	e.Int("job_id", int64(j.Id))
	e.Object("step_id", func() {
		e.Text("sluid", job.SLUID(j.Job))
		e.Number("job_id", slurmjson.Set(j.Id))
		e.Number("step_het_component", slurmjson.Number{})
		e.Text("step_id", "entire")
	})
	e.Text("name", j.Name)
	e.Text("cluster", j.Queue.Cluster)
	e.Text("partition", j.Partition())
	e.Int("user_id", int64(j.Owner.Uid))
	e.Text("user_name", j.Owner.User)
	e.Int("group_id", int64(j.Owner.Gid))
	e.Text("group_name", j.Owner.Group)
	e.Text("account", q.Account)
	e.Text("qos", q.Qos)
	e.Text("resv_name", job.ListedReservations(j.Job))
	e.Text("wckey", q.Wckey)
	e.Text("comment", q.Comment)
	e.Text("extra", q.Extra)
	e.Text("admin_comment", q.AdminComment)
	e.Text("mail_user", cmp.Or(q.MailUser, j.Owner.User))
	e.List("mail_type", func() {
		for _, event := range j.MailEvents() {
			e.Text("", mailFlag(event))
		}
	})
	e.Number("array_job_id", slurmjson.Set(j.Array.GetJobId()))
	e.Number("array_task_id", task)
	e.Text("array_task_string", tasks)
	e.Number("array_max_tasks", slurmjson.Set(j.Array.GetMaxRunning()))
	e.Text("het_job_id_set", j.Components())
	e.Number("het_job_id", slurmjson.Set(j.Component.GetLeaderId()))
	e.Number("het_job_offset", slurmjson.Set(j.Component.GetOffset()))
	e.Bool("batch_flag", j.Batch())
	e.Text("command", p.Command)
	e.Text("submit_line", p.SubmitLine)
	e.Text("allocating_node", p.SubmitHost)
	e.Text("current_working_directory", p.WorkDir)
	e.Text("standard_input", stdin)
	e.Text("standard_output", stdout)
	e.Text("standard_error", stderr)
	e.Text("stdin_expanded", in)
	e.Text("stdout_expanded", out)
	e.Text("stderr_expanded", errs)
}

func (j Job) encodeRequest(e *slurmjson.Encoder) {
	r, q := j.Resources, j.Queueing
	e.Flags("shared", sharedFlag(r.Sharing))
	e.Text("batch_features", r.BatchFeatures)
	e.Int("core_spec", int64(r.GetCoreSpec()))
	e.Int("segment_size", int64(r.Segment))
	e.Number("tasks_per_tres", slurmjson.Set(r.TasksPerGpu))
	e.Flags("flags",
		format.Either(q.KillOnInvalidDependency == api.Choice_YES, "KILL_INVALID_DEPENDENCY", ""),
		format.Either(q.KillOnInvalidDependency == api.Choice_NO, "NO_KILL_INVALID_DEPENDENCY", ""),
		format.Either(r.GresBinding == api.Choice_YES, "GRES_BINDING_ENFORCED", ""),
		format.Either(r.GresBinding == api.Choice_NO, "GRES_BINDING_DISABLED", ""),
		format.Either(r.SpreadSegments, "SPREAD_SEGMENTS", ""), format.Either(r.ConsolidateSegments, "CONSOLIDATE_SEGMENTS", ""),
		format.Either(r.Tasks > 0, "EXACT_TASK_COUNT_REQUESTED", ""),
		format.Either(r.CpusPerTask > 0, "EXACT_CPU_COUNT_REQUESTED", ""),
		format.Either(r.Spread, "SPREAD_JOB", ""), format.Either(r.UseMinNodes, "PREFER_MINIMUM_NODE_COUNT", ""),
		format.Either(j.Allocation != nil, "JOB_WAS_RUNNING", ""), format.Either(j.Dependency != nil, "DEPENDENT", ""))
	e.Number("cpus", slurmjson.Set(j.CPUCount()))
	e.Number("node_count", slurmjson.Set(j.NodeCount()))
	e.Number("max_nodes", slurmjson.Set(r.MaxNodes))
	e.Number("tasks", slurmjson.Set(job.MinTasks(r)))
	e.Number("cpus_per_task", slurmjson.Set(max(1, r.CpusPerTask)))
	e.Number("tasks_per_node", slurmjson.Set(r.TasksPerNode))
	e.Number("tasks_per_socket", slurmjson.Bound(r.TasksPerSocket))
	e.Number("tasks_per_core", slurmjson.Bound(r.TasksPerCore))
	e.Number("sockets_per_node", slurmjson.Optional(r.SocketsPerNode))
	e.Number("cores_per_socket", slurmjson.Optional(r.CoresPerSocket))
	e.Number("threads_per_core", slurmjson.Optional(r.ThreadsPerCore))
	e.Number("minimum_cpus_per_node", slurmjson.Set(j.MinCPUsPerNode()))
	e.Number("minimum_tmp_disk_per_node", slurmjson.Set(r.TmpDiskMib))
	e.Number("memory_per_node", MemoryJSON(r, api.MemoryBasis_MEMORY_PER_NODE))
	e.Number("memory_per_cpu", MemoryJSON(r, api.MemoryBasis_MEMORY_PER_CPU))
	e.Text("memory_per_tres", j.MemoryPerTres())
	e.Text("cpus_per_tres", j.CPUsPerTres())
	e.Text("tres_req_str", j.Queue.Tres(job.RequestedBy(j.Job)))
	e.Text("tres_per_job", j.TresPer(api.GresBasis_GRES_PER_JOB))
	e.Text("tres_per_node", j.TresPer(api.GresBasis_GRES_PER_NODE))
	e.Text("tres_per_socket", j.TresPer(api.GresBasis_GRES_PER_SOCKET))
	e.Text("tres_per_task", j.TresPer(api.GresBasis_GRES_PER_TASK))
	e.Text("features", r.Constraint)
	e.Text("prefer", r.Prefer)
	e.Text("licenses", job.LicensesText(r.Licenses))
	e.Bool("contiguous", r.Contiguous)
	e.Text("required_nodes", FoldList(r.Nodes))
	e.Text("excluded_nodes", FoldList(r.ExcludedNodes))
	e.Flags("job_size_str", j.nodeCounts()...)
	e.Text("tres_bind", job.GPUBinding(r))
	e.Int("required_switches", int64(r.Switches))
	e.Int("maximum_switch_wait_time", r.SwitchWait)
	e.Number("time_limit", slurmjson.Minutes(j.TimeLimit))
	e.Number("time_minimum", slurmjson.Set(q.TimeMin/60))
	e.Number("deadline", slurmjson.Set(q.Deadline))
	e.Int("nice", int64(q.Nice))
	e.Bool("requeue", j.Requeues())
	e.Text("dependency", job.DependencyText(j.Dependency))
}

// MemoryJSON is the memory that a job asks for on one basis.
func MemoryJSON(r *api.Resources, basis api.MemoryBasis) slurmjson.Number {
	if r.GetMemoryBasis() != basis {
		return slurmjson.Number{}
	}
	return slurmjson.Set(r.MemoryMib)
}

func (j Job) encodeProgress(e *slurmjson.Encoder) {
	var gres []string
	for _, share := range j.Allocation.GetShares() {
		if len(share.Gres) > 0 {
			gres = append(gres, format.Join(share.Gres, HeldGres))
		}
	}
	var billing slurmjson.Real
	if j.Allocation != nil {
		billing = slurmjson.SetReal(float64(j.Allocation.Billing))
	}
	e.Real("billable_tres", billing)
	e.Text("licenses_allocated", j.LicensesAllocated())
	e.Number("last_sched_evaluation", slurmjson.Set(j.LastEvaluated()))
	e.Number("pre_sus_time", slurmjson.Set(j.RunBeforeSuspension()))
	j.EncodeState(e, "job_state")
	e.Text("state_reason", cmp.Or(j.Reason, "None"))
	e.Text("state_description", j.Cause)
	e.Bool("hold", j.Hold != api.Hold_NOT_HELD)
	e.Number("priority", slurmjson.Set(j.Priority))
	e.Int("restart_cnt", int64(j.Run))
	e.Number("submit_time", slurmjson.Set(j.SubmitTime))
	e.Number("eligible_time", slurmjson.Set(j.EligibleTime))
	e.Number("accrue_time", slurmjson.Set(job.AccrueTime(j.Job)))
	e.Number("start_time", slurmjson.Set(j.Start()))
	e.Number("end_time", slurmjson.Set(j.End()))
	e.Number("suspend_time", slurmjson.Set(j.SuspendTime))
	e.Number("resize_time", slurmjson.Set(j.ResizeTime()))
	e.Number("preempt_time", slurmjson.Set(j.PreemptTime))
	e.Text("nodes", j.Allocation.GetNodes())
	e.Text("scheduled_nodes", j.PlannedNodes)
	e.Text("batch_host", j.BatchHost())
	e.Text("tres_alloc_str", j.Queue.Tres(job.Held(j.Job)))
	e.Flags("gres_detail", gres...)
	j.encodeAllocation(e)
	e.ExitCode("exit_code", slurmjson.Exited(j.Exit.GetCode(), j.Exit.GetSignal()))
	e.ExitCode("derived_exit_code", slurmjson.Exited(j.DerivedExit.GetCode(), j.DerivedExit.GetSignal()))
}

// EncodeState writes j's state, and the flags that qualify it.
func (j Job) EncodeState(e *slurmjson.Encoder, key string) {
	e.Flags(key, job.StateName(j.State), format.Either(j.Completing, job.StateName(api.JobState_COMPLETING), ""),
		format.Either(j.Configuring, job.StateName(api.JobState_CONFIGURING), ""),
		format.Either(job.Listed(j.Job) == api.JobState_STOPPED, job.StateName(api.JobState_STOPPED), ""))
}

func (j Job) encodeAllocation(e *slurmjson.Encoder) {
	a := j.Allocation
	if a == nil {
		e.Null("job_resources")
		return
	}
	e.Object("job_resources", func() {
		e.Flags("select_type") // the schema requires the key, and a job's record does not say
		e.Int("cpus", int64(j.CPUCount()))
		e.Number("threads_per_core", slurmjson.Optional(j.Resources.ThreadsPerCore))
		e.Object("nodes", func() {
			e.Int("count", int64(len(a.Shares)))
			e.Text("list", a.Nodes)
			e.Bool("whole", a.Shares[0].Whole)
			e.List("allocation", func() {
				for i, share := range a.Shares {
					e.Object("", func() { encodeShare(e, i, share) })
				}
			})
		})
	})
}

func encodeShare(e *slurmjson.Encoder, index int, share *api.Share) {
	e.Int("index", int64(index))
	e.Text("name", share.Node)
	e.Object("cpus", func() {
		e.Int("count", int64(job.CPUs(share)))
		e.Int("used", 0)
	})
	e.Object("memory", func() {
		e.Int("allocated", share.MemoryMib)
		e.Int("used", 0)
	})
	e.List("sockets", func() { encodeSockets(e, share) })
}

// encodeSockets lists a node's sockets and cores, and marks the cores in which a job has a CPU.
func encodeSockets(e *slurmjson.Encoder, share *api.Share) {
	layout := share.Layout
	allocated := make([]bool, node.Cores(layout))
	for cpu := range bitset.Set(share.Cpus).All() {
		allocated[node.CoreOf(layout, cpu)] = true
	}
	for socket, cores := range slices.Collect(slices.Chunk(allocated, int(layout.CoresPerSocket))) {
		e.Object("", func() {
			e.Int("index", int64(socket))
			e.List("cores", func() {
				for core, taken := range cores {
					e.Object("", func() {
						e.Int("index", int64(core))
						e.Flags("status", format.Either(taken, "ALLOCATED", "UNALLOCATED"))
					})
				}
			})
		})
	}
}

// StepsJSON describes the queue's steps.
func (q *Queue) StepsJSON() slurmjson.Document {
	return slurmjson.ListOf("steps", format.Each(q.Steps, func(s Step) object {
		o := object{
			"id":           s.Label(),
			"name":         s.Name,
			"state":        []string{job.StateName(s.State)},
			"partition":    s.Job.Partition(),
			"cluster":      q.Cluster,
			"user":         s.Job.Owner.User,
			"nodes":        s.Nodes,
			"number_cpus":  s.Cpus,
			"number_tasks": s.Tasks,
			"submit_line":  s.SubmitLine,
			"array":        object{"job_id": s.Job.Array.GetJobId(), "task_id": s.Job.Task()},
			"tres":         object{"allocation": q.Tres(s.Tres())},
			"time": object{
				"start":   slurmjson.Set(s.StartTime),
				"limit":   slurmjson.Minutes(s.Limit()),
				"running": slurmjson.Set(max(0, q.Now-s.StartTime)),
			},
		}
		return slurmjson.Fill(o, "", "container container_id container_type network reserved_ports")
	}), "last_update")
}
