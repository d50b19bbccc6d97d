package view

import (
	"cmp"
	"maps"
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
func (q *Queue) JobsJSON() slurmjson.Document {
	constant := constantJobJSON()
	return slurmjson.ListOf("jobs", format.Each(q.Jobs, func(j Job) object {
		o := maps.Clone(constant)
		maps.Copy(o, j.identityJSON())
		maps.Copy(o, j.requestJSON())
		maps.Copy(o, j.progressJSON())
		return o
	}), "last_backfill", "last_update")
}

// constantJobJSON holds the keys of Slurm's schema for features that Sluice lacks.
func constantJobJSON() object {
	o := object{"reboot": false, "profile": slurmjson.Flags("NOT_SET")}
	slurmjson.Fill(o, "", "batch_features burst_buffer burst_buffer_state cluster_features container container_id "+
		"container_type cron failed_node federation_origin federation_siblings_active federation_siblings_viable mcs_label "+
		"network selinux_context system_comment tres_freq")
	slurmjson.Fill(o, 0, "core_spec memory_update_delay memory_update_margin segment_size sockets_per_board")
	slurmjson.Fill(o, slurmjson.Flags(), "priority_by_partition")
	slurmjson.Fill(o, slurmjson.Number{}, "cpu_frequency_governor cpu_frequency_maximum cpu_frequency_minimum")
	return slurmjson.Fill(o, slurmjson.Set(0), "delay_boot max_cpus preemptable_time resize_time tasks_per_board")
}

func (j Job) identityJSON() object {
	q, p := j.Queueing, j.Program
	task, tasks := slurmjson.Number{}, ""
	if len(j.Array.GetWaiting()) > 0 && j.taskPlusOne == 0 {
		tasks = j.Tasks()
	} else if j.Array != nil {
		task = slurmjson.Set(j.Task())
	}
	stdin, stdout, stderr := j.Files()
	in, out, errs := j.ExpandedFiles()
	return object{
		"job_id":                    j.Id,
		"name":                      j.Name,
		"cluster":                   j.Queue.Cluster,
		"partition":                 j.Partition(),
		"user_id":                   j.Owner.Uid,
		"user_name":                 j.Owner.User,
		"group_id":                  j.Owner.Gid,
		"group_name":                j.Owner.Group,
		"account":                   q.Account,
		"qos":                       q.Qos,
		"resv_name":                 job.Reservation(j.Job),
		"wckey":                     q.Wckey,
		"comment":                   q.Comment,
		"extra":                     q.Extra,
		"admin_comment":             q.AdminComment,
		"mail_user":                 cmp.Or(q.MailUser, j.Owner.User),
		"mail_type":                 j.MailEvents(),
		"array_job_id":              slurmjson.Set(j.Array.GetJobId()),
		"array_task_id":             task,
		"array_task_string":         tasks,
		"array_max_tasks":           slurmjson.Set(j.Array.GetMaxRunning()),
		"het_job_id_set":            j.Components(),
		"het_job_id":                slurmjson.Set(j.Component.GetLeaderId()),
		"het_job_offset":            slurmjson.Set(j.Component.GetOffset()),
		"batch_flag":                j.Batch(),
		"command":                   p.Command,
		"submit_line":               p.SubmitLine,
		"allocating_node":           p.SubmitHost,
		"current_working_directory": p.WorkDir,
		"standard_input":            stdin,
		"standard_output":           stdout,
		"standard_error":            stderr,
		"stdin_expanded":            in,
		"stdout_expanded":           out,
		"stderr_expanded":           errs,
	}
}

func (j Job) requestJSON() object {
	r, q := j.Resources, j.Queueing
	sharing := map[api.Sharing]string{
		api.Sharing_SHARING_EXCLUSIVE:      "none",
		api.Sharing_SHARING_EXCLUSIVE_USER: "user",
		api.Sharing_SHARING_OVERSUBSCRIBE:  "oversubscribe",
	}
	return object{
		"shared":         slurmjson.Flags(sharing[r.Sharing]),
		"tasks_per_tres": slurmjson.Set(r.TasksPerGpu),
		"flags": slurmjson.Flags(
			format.Either(q.KillOnInvalidDependency == api.Choice_YES, "KILL_INVALID_DEPENDENCY", ""),
			format.Either(q.KillOnInvalidDependency == api.Choice_NO, "NO_KILL_INVALID_DEPENDENCY", ""),
			format.Either(r.Tasks > 0, "EXACT_TASK_COUNT_REQUESTED", ""),
			format.Either(r.CpusPerTask > 0, "EXACT_CPU_COUNT_REQUESTED", ""),
			format.Either(r.Spread, "SPREAD_JOB", ""), format.Either(r.UseMinNodes, "PREFER_MINIMUM_NODE_COUNT", ""),
			format.Either(j.Allocation != nil, "JOB_WAS_RUNNING", ""), format.Either(j.Dependency != nil, "DEPENDENT", "")),
		"cpus":                      slurmjson.Set(j.CPUCount()),
		"node_count":                slurmjson.Set(j.NodeCount()),
		"max_nodes":                 slurmjson.Set(r.MaxNodes),
		"tasks":                     slurmjson.Set(job.MinTasks(r)),
		"cpus_per_task":             slurmjson.Set(max(1, r.CpusPerTask)),
		"tasks_per_node":            slurmjson.Set(r.TasksPerNode),
		"tasks_per_socket":          slurmjson.Bound(r.TasksPerSocket),
		"tasks_per_core":            slurmjson.Bound(r.TasksPerCore),
		"sockets_per_node":          slurmjson.Optional(r.SocketsPerNode),
		"cores_per_socket":          slurmjson.Optional(r.CoresPerSocket),
		"threads_per_core":          slurmjson.Optional(r.ThreadsPerCore),
		"minimum_cpus_per_node":     slurmjson.Set(j.MinCPUsPerNode()),
		"minimum_tmp_disk_per_node": slurmjson.Set(r.TmpDiskMib),
		"memory_per_node":           MemoryJSON(r, api.MemoryBasis_MEMORY_PER_NODE),
		"memory_per_cpu":            MemoryJSON(r, api.MemoryBasis_MEMORY_PER_CPU),
		"memory_per_tres":           j.MemoryPerTres(),
		"cpus_per_tres":             j.CPUsPerTres(),
		"tres_req_str":              j.Queue.Tres(job.Requested(r)),
		"tres_per_job":              j.TresPer(api.GresBasis_GRES_PER_JOB),
		"tres_per_node":             j.TresPer(api.GresBasis_GRES_PER_NODE),
		"tres_per_socket":           j.TresPer(api.GresBasis_GRES_PER_SOCKET),
		"tres_per_task":             j.TresPer(api.GresBasis_GRES_PER_TASK),
		"features":                  r.Constraint,
		"prefer":                    r.Prefer,
		"licenses":                  job.LicensesText(r.Licenses),
		"contiguous":                r.Contiguous,
		"required_nodes":            FoldList(r.Nodes),
		"excluded_nodes":            FoldList(r.ExcludedNodes),
		"job_size_str":              j.nodeCounts(),
		"tres_bind":                 job.GPUBinding(r),
		"required_switches":         r.Switches,
		"maximum_switch_wait_time":  r.SwitchWait,
		"time_limit":                slurmjson.Minutes(j.TimeLimit),
		"time_minimum":              slurmjson.Set(q.TimeMin / 60),
		"deadline":                  slurmjson.Set(q.Deadline),
		"nice":                      q.Nice,
		"requeue":                   j.Requeues(),
		"dependency":                job.DependencyText(j.Dependency),
	}
}

// MemoryJSON is the memory that a job asks for on one basis.
func MemoryJSON(r *api.Resources, basis api.MemoryBasis) slurmjson.Number {
	if r.GetMemoryBasis() != basis {
		return slurmjson.Number{}
	}
	return slurmjson.Set(r.MemoryMib)
}

func (j Job) progressJSON() object {
	states := []string{job.StateName(j.State)}
	if j.Completing {
		states = append(states, job.StateName(api.JobState_COMPLETING))
	}
	gres := []string{}
	for _, share := range j.Allocation.GetShares() {
		if len(share.Gres) > 0 {
			gres = append(gres, format.Join(share.Gres, GresShare))
		}
	}
	var billing slurmjson.Real
	if j.Allocation != nil {
		billing = slurmjson.SetReal(float64(j.Allocation.Billing))
	}
	return object{
		"billable_tres":         billing,
		"licenses_allocated":    j.LicensesAllocated(),
		"last_sched_evaluation": slurmjson.Set(j.LastEvaluated()),
		"pre_sus_time":          slurmjson.Set(j.RunBeforeSuspension()),
		"job_state":             states,
		"state_reason":          cmp.Or(j.Reason, "None"),
		"state_description":     j.Cause,
		"hold":                  j.Hold != api.Hold_NOT_HELD,
		"priority":              slurmjson.Set(j.Priority),
		"restart_cnt":           j.Run,
		"submit_time":           slurmjson.Set(j.SubmitTime),
		"eligible_time":         slurmjson.Set(j.EligibleTime),
		"accrue_time":           slurmjson.Set(j.EligibleTime),
		"start_time":            slurmjson.Set(j.Start()),
		"end_time":              slurmjson.Set(j.End()),
		"suspend_time":          slurmjson.Set(j.SuspendTime),
		"preempt_time":          slurmjson.Set(j.PreemptTime),
		"nodes":                 j.Allocation.GetNodes(),
		"scheduled_nodes":       j.PlannedNodes,
		"batch_host":            j.BatchHost(),
		"tres_alloc_str":        j.Queue.Tres(job.Held(j.Job)),
		"gres_detail":           gres,
		"job_resources":         j.allocationJSON(),
		"exit_code":             slurmjson.Exited(j.Exit.GetCode(), j.Exit.GetSignal()),
		"derived_exit_code":     slurmjson.Exited(j.DerivedExit.GetCode(), j.DerivedExit.GetSignal()),
	}
}

func (j Job) allocationJSON() object {
	a := j.Allocation
	if a == nil {
		return nil
	}
	shares := make([]object, len(a.Shares))
	for i, share := range a.Shares {
		shares[i] = object{
			"index":   i,
			"name":    share.Node,
			"sockets": socketsJSON(share),
			"cpus":    object{"count": job.CPUs(share), "used": 0},
			"memory":  object{"allocated": share.MemoryMib, "used": 0},
		}
	}
	return object{
		"cpus":             j.CPUCount(),
		"threads_per_core": slurmjson.Optional(j.Resources.ThreadsPerCore),
		"nodes":            object{"count": len(shares), "list": a.Nodes, "whole": a.Shares[0].Whole, "allocation": shares},
	}
}

// socketsJSON lists a node's sockets and cores, and marks the cores in which a job has a CPU.
func socketsJSON(share *api.Share) []object {
	layout := share.Layout
	allocated := make([]bool, node.Cores(layout))
	for cpu := range bitset.Set(share.Cpus).All() {
		allocated[node.CoreOf(layout, cpu)] = true
	}
	sockets := []object{}
	for socket := range slices.Chunk(allocated, int(layout.CoresPerSocket)) {
		cores := make([]object, len(socket))
		for i, taken := range socket {
			cores[i] = object{"index": i, "status": slurmjson.Flags(format.Either(taken, "ALLOCATED", "UNALLOCATED"))}
		}
		sockets = append(sockets, object{"index": len(sockets), "cores": cores})
	}
	return sockets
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
