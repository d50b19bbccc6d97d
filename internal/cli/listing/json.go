package listing

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/units"
)

// Object is a JSON object with the keys of Slurm's schema. It is only ever written.
type Object = map[string]any

// WriteJobs writes the queue's jobs as JSON.
func (q *Queue) WriteJobs(c *cli.Call) error {
	return format.JSON(c, q.Cluster, "jobs", format.Each(q.Jobs, func(j Job) Object {
		o := j.identityJSON()
		maps.Copy(o, j.requestJSON())
		maps.Copy(o, j.progressJSON())
		return o
	}))
}

func (j Job) identityJSON() Object {
	q, p := j.Queueing, j.Program
	task, tasks := format.Number{}, ""
	if len(j.Array.GetWaiting()) > 0 && j.only == 0 {
		tasks = j.Tasks()
	} else if j.Array != nil {
		task = format.Set(j.Task())
	}
	stdin, stdout, stderr := j.Files()
	in, out, errs := j.ExpandedFiles()
	return Object{
		"job_id": j.Id, "name": j.Name, "cluster": j.Queue.Cluster, "partition": j.Partition(),
		"user_id": j.Owner.Uid, "user_name": j.Owner.User, "group_id": j.Owner.Gid, "group_name": j.Owner.Group,
		"account": q.Account, "qos": q.Qos, "resv_name": q.Reservation, "wckey": q.Wckey,
		"comment": q.Comment, "admin_comment": q.AdminComment, "mail_user": q.MailUser, "mail_type": j.MailEvents(),
		"array_job_id": format.Set(j.Array.GetJobId()), "array_task_id": task, "array_task_string": tasks,
		"array_max_tasks": format.Set(j.Array.GetMaxRunning()), "het_job_id_set": j.Components(),
		"het_job_id": format.Set(j.Component.GetLeaderId()), "het_job_offset": format.Set(j.Component.GetOffset()),
		"batch_flag": j.Batch(), "command": p.Command, "submit_line": p.SubmitLine,
		"allocating_node": p.SubmitHost, "current_working_directory": p.WorkDir,
		"standard_input": stdin, "standard_output": stdout, "standard_error": stderr,
		"stdin_expanded": in, "stdout_expanded": out, "stderr_expanded": errs,
	}
}

func (j Job) requestJSON() Object {
	r, q := j.Resources, j.Queueing
	memory := func(basis api.MemoryBasis) format.Number {
		if r.MemoryBasis != basis {
			return format.Number{}
		}
		return format.Set(r.MemoryMib)
	}
	return Object{
		"cpus": format.Set(j.CPUCount()), "node_count": format.Set(j.NodeCount()), "max_nodes": format.Set(r.MaxNodes),
		"tasks": format.Set(job.MinTasks(r)), "cpus_per_task": format.Set(max(1, r.CpusPerTask)),
		"tasks_per_node": format.Set(r.TasksPerNode), "tasks_per_socket": format.Optional(r.TasksPerSocket),
		"tasks_per_core": format.Optional(r.TasksPerCore), "sockets_per_node": format.Optional(r.SocketsPerNode),
		"cores_per_socket": format.Optional(r.CoresPerSocket), "threads_per_core": format.Optional(r.ThreadsPerCore),
		"minimum_cpus_per_node": format.Set(j.MinCPUsPerNode()), "minimum_tmp_disk_per_node": format.Set(r.TmpDiskMib),
		"memory_per_node": memory(api.MemoryBasis_MEMORY_PER_NODE), "memory_per_cpu": memory(api.MemoryBasis_MEMORY_PER_CPU),
		"memory_per_tres": j.MemoryPerTres(), "cpus_per_tres": j.CPUsPerTres(), "tres_req_str": j.Queue.Tres(job.Requested(r)),
		"tres_per_job": j.TresPer(api.GresBasis_GRES_PER_JOB), "tres_per_node": j.TresPer(api.GresBasis_GRES_PER_NODE),
		"tres_per_socket": j.TresPer(api.GresBasis_GRES_PER_SOCKET), "tres_per_task": j.TresPer(api.GresBasis_GRES_PER_TASK),
		"features": r.Constraint, "prefer": r.Prefer, "licenses": Licenses(r.Licenses), "contiguous": r.Contiguous,
		"required_nodes": r.Nodes, "excluded_nodes": r.ExcludedNodes,
		"required_switches": r.Switches, "maximum_switch_wait_time": r.SwitchWait,
		"time_limit": format.Minutes(j.TimeLimit), "time_minimum": format.Set(q.TimeMin / 60), "deadline": format.Set(q.Deadline),
		"nice": q.Nice, "requeue": j.Requeues(), "dependency": job.DependencyText(j.Dependency),
	}
}

func (j Job) progressJSON() Object {
	states := []string{job.StateName(j.State)}
	if j.Completing {
		states = append(states, job.StateName(api.JobState_COMPLETING))
	}
	gres := []string{}
	for _, share := range j.Allocation.GetShares() {
		if len(share.Gres) > 0 {
			gres = append(gres, Join(share.Gres, GresShare))
		}
	}
	return Object{
		"job_state": states, "state_reason": j.Why(), "state_description": j.Cause, "hold": j.Hold != api.Hold_NOT_HELD,
		"priority": format.Set(j.Priority), "restart_cnt": j.Run,
		"submit_time": format.Set(j.SubmitTime), "eligible_time": format.Set(j.EligibleTime), "accrue_time": format.Set(j.EligibleTime),
		"start_time": format.Set(j.Start()), "end_time": format.Set(j.End()),
		"suspend_time": format.Set(j.SuspendTime), "preempt_time": format.Set(j.PreemptTime),
		"nodes": j.Allocation.GetNodes(), "scheduled_nodes": j.PlannedNodes, "batch_host": j.BatchHost(),
		"tres_alloc_str": j.Queue.Tres(job.Held(j.Job)), "gres_detail": gres, "job_resources": j.allocationJSON(),
		"exit_code":         format.Exited(j.Exit.GetCode(), j.Exit.GetSignal()),
		"derived_exit_code": format.Exited(j.DerivedExit.GetCode(), j.DerivedExit.GetSignal()),
	}
}

func (j Job) allocationJSON() Object {
	a := j.Allocation
	if a == nil {
		return Object{}
	}
	shares := make([]Object, len(a.Shares))
	for i, share := range a.Shares {
		shares[i] = Object{"index": i, "name": share.Node, "cpus": Object{"count": job.CPUs(share)}, "memory": Object{"allocated": share.MemoryMib}}
	}
	return Object{"cpus": j.CPUCount(), "nodes": Object{"count": len(shares), "list": a.Nodes, "allocation": shares}}
}

// WriteSteps writes the queue's steps as JSON.
func (q *Queue) WriteSteps(c *cli.Call) error {
	return format.JSON(c, q.Cluster, "steps", format.Each(q.Steps, func(s Step) Object {
		return Object{
			"id": s.Label(), "name": s.Name, "state": []string{job.StateName(s.State)}, "partition": s.Job.Partition(),
			"user_id": s.Job.Owner.Uid, "user_name": s.Job.Owner.User, "nodes": s.Nodes, "number_cpus": s.Cpus, "number_tasks": s.Tasks,
			"start_time": format.Set(s.StartTime), "time_limit": format.Minutes(s.Limit()), "tres_alloc_str": q.Tres(s.Tres()),
		}
	}))
}

// NodeJSON describes a node.
func (c *Cluster) NodeJSON(n *Node) Object {
	spec, machine, vitals := n.Spec, n.Machine.GetMachine(), n.Machine.GetVitals()
	return Object{
		"name": spec.Name, "hostname": n.Hostname(), "address": n.Address(), "state": n.State().Names(),
		"architecture": machine.GetArchitecture(), "operating_system": machine.GetOs(), "version": cli.SlurmVersion,
		"boards": max(1, spec.Boards), "sockets": spec.Layout.Sockets, "cores": spec.Layout.CoresPerSocket,
		"threads": spec.Layout.ThreadsPerCore, "cpus": n.CPUs(), "effective_cpus": n.CPUs(), "cpu_load": int(vitals.GetLoad() * 100),
		"real_memory": spec.MemoryMib, "specialized_memory": spec.ReservedMemoryMib, "free_mem": format.Optional(vitals.GetFreeMemoryMib()),
		"temporary_disk": spec.TmpDiskMib, "weight": spec.Weight,
		"alloc_cpus": n.Use.Cpus, "alloc_idle_cpus": n.CPUs() - int(n.Use.Cpus), "alloc_memory": n.Use.MemoryMib,
		"features": format.List(spec.Features), "active_features": format.List(spec.Features), "partitions": format.List(n.Partitions),
		"gres": n.Gres(), "gres_used": n.GresUsed(), "tres": c.Tres([]*Node{n}, nil).String(), "tres_used": c.TresUsed(n).String(),
		"comment": n.Comment, "reservation": n.Use.Reservation,
		"reason": n.Reason, "reason_set_by_user": n.ReasonUser, "reason_changed_at": format.Set(n.ReasonTime),
		"boot_time": format.Set(machine.GetBootTime()), "slurmd_start_time": format.Set(n.Machine.GetKeeperStart()),
		"last_busy": format.Set(n.LastBusy),
	}
}

// PartitionJSON describes a partition.
func (c *Cluster) PartitionJSON(p *Partition) Object {
	list := func(names []string) string { return strings.Join(names, ",") }
	limit := func(n uint32) format.Number { return format.Optional(cmp.Or(int64(n), units.Unlimited)) }
	tres, d := c.Tres(p.Members, p), p.Defaults
	return Object{
		"name": p.Name, "cluster": c.Config.ClusterName, "partition": Object{"state": []string{p.Status()}}, "grace_time": p.GraceTime,
		"nodes":    Object{"configured": Fold(p.Members), "total": len(p.Members), "allowed_allocation": p.AllocNodes},
		"cpus":     Object{"total": tres.Get(job.TresCPU)},
		"tres":     Object{"configured": tres.String()},
		"accounts": Object{"allowed": list(p.AllowAccounts), "deny": list(p.DenyAccounts)},
		"groups":   Object{"allowed": list(p.AllowGroups)},
		"qos":      Object{"allowed": list(p.AllowQos), "deny": list(p.DenyQos), "assigned": p.Qos},
		"priority": Object{"job_factor": p.PriorityJobFactor, "tier": p.PriorityTier},
		"minimums": Object{"nodes": p.MinNodes},
		"defaults": Object{
			"time":                      format.Minutes(p.DefaultTime),
			"partition_memory_per_cpu":  format.Optional(d.GetMemoryPerCpuMib()),
			"partition_memory_per_node": format.Optional(d.GetMemoryPerNodeMib()),
		},
		"maximums": Object{
			"time": format.Minutes(p.MaxTime), "nodes": limit(p.MaxNodes), "cpus_per_node": limit(p.MaxCpusPerNode),
			"partition_memory_per_cpu":  format.Optional(d.GetMaxMemoryPerCpuMib()),
			"partition_memory_per_node": format.Optional(d.GetMaxMemoryPerNodeMib()),
		},
	}
}

// ReservationJSON describes a reservation.
func (c *Cluster) ReservationJSON(r *api.Reservation) Object {
	return Object{
		"name": r.Name, "start_time": format.Set(r.Start), "end_time": format.Set(r.End), "flags": ReservationFlags(r),
		"node_list": r.Nodes, "node_count": len(c.Among(r.Nodes)), "partition": r.Partition, "licenses": Counts(r.Licenses),
		"users": strings.Join(r.Users, ","), "accounts": strings.Join(r.Accounts, ","), "groups": strings.Join(r.Groups, ","),
	}
}

// ReservationFlags lists a reservation's flags in Slurm's order.
func ReservationFlags(r *api.Reservation) []string {
	return slices.DeleteFunc([]string{
		format.Either(r.Maintenance, "MAINT", ""), format.Either(r.Flex, "FLEX", ""),
		format.Either(r.Overlap, "OVERLAP", ""), format.Either(r.IgnoreJobs, "IGNORE_JOBS", ""),
		format.Either(r.Recurrence != api.Recurrence_ONCE, r.Recurrence.String(), ""), format.Either(r.SpecificNodes, "SPEC_NODES", ""),
	}, func(flag string) bool { return flag == "" })
}

// ReservationState is ACTIVE or INACTIVE.
func ReservationState(r *api.Reservation, now int64) string {
	return format.Either(r.Start <= now && now < r.End, "ACTIVE", "INACTIVE")
}
