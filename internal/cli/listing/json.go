package listing

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Object is a JSON object with the keys of Slurm's schema. It is only ever written.
type Object = map[string]any

// Fill gives one value to keys, which blanks separate. It serves those of the schema that never vary in Sluice.
func Fill[V any](o Object, value V, keys string) Object {
	for key := range strings.FieldsSeq(keys) {
		o[key] = value
	}
	return o
}

// Flags lists the names that are not empty.
func Flags(names ...string) []string {
	return slices.DeleteFunc(format.List(names), func(name string) bool { return name == "" })
}

// WriteJobs writes the queue's jobs as JSON.
func (q *Queue) WriteJobs(c *cli.Call) error {
	constant := constantJobJSON()
	return format.JSON(c, q.Cluster, "jobs", format.Each(q.Jobs, func(j Job) Object {
		o := maps.Clone(constant)
		maps.Copy(o, j.identityJSON())
		maps.Copy(o, j.requestJSON())
		maps.Copy(o, j.progressJSON())
		return o
	}), "last_backfill", "last_update")
}

func constantJobJSON() Object {
	o := Object{"reboot": false, "profile": Flags("NOT_SET")}
	Fill(o, "", "batch_features burst_buffer burst_buffer_state cluster_features container container_id container_type cron failed_node "+
		"federation_origin federation_siblings_active federation_siblings_viable mcs_label network selinux_context system_comment tres_freq")
	Fill(o, 0, "core_spec memory_update_delay memory_update_margin segment_size sockets_per_board")
	Fill(o, Flags(), "priority_by_partition")
	Fill(o, format.Number{}, "cpu_frequency_governor cpu_frequency_maximum cpu_frequency_minimum")
	return Fill(o, format.Set(0), "delay_boot max_cpus preemptable_time resize_time tasks_per_board")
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
		"account": q.Account, "qos": q.Qos, "resv_name": job.Reservation(j.Job), "wckey": q.Wckey,
		"comment": q.Comment, "extra": q.Extra, "admin_comment": q.AdminComment, "mail_user": cmp.Or(q.MailUser, j.Owner.User), "mail_type": j.MailEvents(),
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
	sharing := map[api.Sharing]string{api.Sharing_SHARING_EXCLUSIVE: "none", api.Sharing_SHARING_EXCLUSIVE_USER: "user", api.Sharing_SHARING_OVERSUBSCRIBE: "oversubscribe"}
	return Object{
		"shared": Flags(sharing[r.Sharing]), "tasks_per_tres": format.Set(r.TasksPerGpu),
		"flags": Flags(
			format.Either(q.KillOnInvalidDependency == api.Choice_YES, "KILL_INVALID_DEPENDENCY", ""),
			format.Either(q.KillOnInvalidDependency == api.Choice_NO, "NO_KILL_INVALID_DEPENDENCY", ""),
			format.Either(r.Tasks > 0, "EXACT_TASK_COUNT_REQUESTED", ""), format.Either(r.CpusPerTask > 0, "EXACT_CPU_COUNT_REQUESTED", ""),
			format.Either(r.Spread, "SPREAD_JOB", ""), format.Either(r.UseMinNodes, "PREFER_MINIMUM_NODE_COUNT", ""),
			format.Either(j.Allocation != nil, "JOB_WAS_RUNNING", ""), format.Either(j.Dependency != nil, "DEPENDENT", "")),
		"cpus": format.Set(j.CPUCount()), "node_count": format.Set(j.NodeCount()), "max_nodes": format.Set(r.MaxNodes),
		"tasks": format.Set(job.MinTasks(r)), "cpus_per_task": format.Set(max(1, r.CpusPerTask)),
		"tasks_per_node": format.Set(r.TasksPerNode), "tasks_per_socket": format.Bound(r.TasksPerSocket),
		"tasks_per_core": format.Bound(r.TasksPerCore), "sockets_per_node": format.Optional(r.SocketsPerNode),
		"cores_per_socket": format.Optional(r.CoresPerSocket), "threads_per_core": format.Optional(r.ThreadsPerCore),
		"minimum_cpus_per_node": format.Set(j.MinCPUsPerNode()), "minimum_tmp_disk_per_node": format.Set(r.TmpDiskMib),
		"memory_per_node": MemoryJSON(r, api.MemoryBasis_MEMORY_PER_NODE), "memory_per_cpu": MemoryJSON(r, api.MemoryBasis_MEMORY_PER_CPU),
		"memory_per_tres": j.MemoryPerTres(), "cpus_per_tres": j.CPUsPerTres(), "tres_req_str": j.Queue.Tres(job.Requested(r)),
		"tres_per_job": j.TresPer(api.GresBasis_GRES_PER_JOB), "tres_per_node": j.TresPer(api.GresBasis_GRES_PER_NODE),
		"tres_per_socket": j.TresPer(api.GresBasis_GRES_PER_SOCKET), "tres_per_task": j.TresPer(api.GresBasis_GRES_PER_TASK),
		"features": r.Constraint, "prefer": r.Prefer, "licenses": job.LicensesText(r.Licenses), "contiguous": r.Contiguous,
		"required_nodes": Folded(r.Nodes), "excluded_nodes": Folded(r.ExcludedNodes), "job_size_str": j.nodeCounts(), "tres_bind": job.GPUBinding(r),
		"required_switches": r.Switches, "maximum_switch_wait_time": r.SwitchWait,
		"time_limit": format.Minutes(j.TimeLimit), "time_minimum": format.Set(q.TimeMin / 60), "deadline": format.Set(q.Deadline),
		"nice": q.Nice, "requeue": j.Requeues(), "dependency": job.DependencyText(j.Dependency),
	}
}

// MemoryJSON is the memory that a job asks for on one basis.
func MemoryJSON(r *api.Resources, basis api.MemoryBasis) format.Number {
	if r.GetMemoryBasis() != basis {
		return format.Number{}
	}
	return format.Set(r.MemoryMib)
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
	var billing format.Real
	if j.Allocation != nil {
		billing = format.SetReal(float64(j.Allocation.Billing))
	}
	return Object{
		"billable_tres": billing, "licenses_allocated": j.LicensesHeld(),
		"last_sched_evaluation": format.Set(j.Considered()), "pre_sus_time": format.Set(j.BeforeSuspension()),
		"job_state": states, "state_reason": cmp.Or(j.Reason, "None"), "state_description": j.Cause, "hold": j.Hold != api.Hold_NOT_HELD,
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
		return nil
	}
	shares := make([]Object, len(a.Shares))
	for i, share := range a.Shares {
		shares[i] = Object{
			"index": i, "name": share.Node, "sockets": socketsJSON(share),
			"cpus": Object{"count": job.CPUs(share), "used": 0}, "memory": Object{"allocated": share.MemoryMib, "used": 0},
		}
	}
	return Object{
		"cpus": j.CPUCount(), "threads_per_core": format.Optional(j.Resources.ThreadsPerCore),
		"nodes": Object{"count": len(shares), "list": a.Nodes, "whole": a.Shares[0].Whole, "allocation": shares},
	}
}

// socketsJSON marks the cores of a node on which a job holds a CPU.
func socketsJSON(share *api.Share) []Object {
	layout := share.Layout
	held := make([]bool, node.Cores(layout))
	for cpu := range bitset.Set(share.Cpus).All() {
		held[node.CoreOf(layout, cpu)] = true
	}
	sockets := []Object{}
	for socket := range slices.Chunk(held, int(layout.CoresPerSocket)) {
		cores := make([]Object, len(socket))
		for i, taken := range socket {
			cores[i] = Object{"index": i, "status": Flags(format.Either(taken, "ALLOCATED", "UNALLOCATED"))}
		}
		sockets = append(sockets, Object{"index": len(sockets), "cores": cores})
	}
	return sockets
}

// WriteSteps writes the queue's steps as JSON.
func (q *Queue) WriteSteps(c *cli.Call) error {
	return format.JSON(c, q.Cluster, "steps", format.Each(q.Steps, func(s Step) Object {
		o := Object{
			"id": s.Label(), "name": s.Name, "state": []string{job.StateName(s.State)}, "partition": s.Job.Partition(), "cluster": q.Cluster,
			"user": s.Job.Owner.User, "nodes": s.Nodes, "number_cpus": s.Cpus, "number_tasks": s.Tasks, "submit_line": s.SubmitLine,
			"array": Object{"job_id": s.Job.Array.GetJobId(), "task_id": s.Job.Task()}, "tres": Object{"allocation": q.Tres(s.Tres())},
			"time": Object{"start": format.Set(s.StartTime), "limit": format.Minutes(s.Limit()), "running": format.Set(max(0, q.Now-s.StartTime))},
		}
		return Fill(o, "", "container container_id container_type network reserved_ports")
	}), "last_update")
}

// NodeJSON describes a node.
func (c *Cluster) NodeJSON(n *Node) Object {
	spec, machine, vitals := n.Spec, n.Machine.GetMachine(), n.Machine.GetVitals()
	o := Object{
		"gres_drained": "N/A", "next_state_after_reboot": Flags("INVALID"), "resume_after": format.Set(0),
		"name": spec.Name, "hostname": n.Hostname(), "address": n.Address(), "state": n.State().Names(),
		"architecture": machine.GetArchitecture(), "operating_system": machine.GetOs(), "version": cli.SlurmVersion,
		"boards": max(1, spec.Boards), "sockets": spec.Layout.Sockets, "cores": spec.Layout.CoresPerSocket,
		"threads": spec.Layout.ThreadsPerCore, "specialized_cores": spec.ReservedCores, "cpus": node.CPUs(spec.Layout), "effective_cpus": n.CPUs(), "cpu_load": int(vitals.GetLoad() * 100),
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
	Fill(o, 0, "cpu_binding port")
	return Fill(o, "", "burstbuffer_network_address cluster_name extra gpu_spec instance_id instance_type mcs_label owner specialized_cpus topology")
}

// PartitionJSON describes a partition.
func (c *Cluster) PartitionJSON(p *Partition) Object {
	list := func(names []string) string { return strings.Join(names, ",") }
	tres, d, jobsPerCPU := c.Tres(p.Members, p), p.Defaults, 1
	if p.Exclusive {
		jobsPerCPU = 0
	}
	return Object{
		"alternate": p.Alternate, "node_sets": "", "topology": p.Topology,
		"name": p.Name, "cluster": c.Config.ClusterName, "grace_time": p.GraceTime, "preempt_mode": Flags(c.Preemption(p)),
		"partition": Object{"state": []string{p.Status()}, "exclusive": p.Exclusivity(), "oversubscribe": p.OverSubscribe()},
		"flags": Flags(
			format.Either(p.Default, "DEFAULT", ""), format.Either(p.Hidden, "HIDDEN", ""), format.Either(p.DisableRootJobs, "NO_ROOT", ""),
			format.Either(p.RootOnly, "ROOT_ONLY", ""), format.Either(p.RequiresReservation, "REQ_RESV", ""), format.Either(p.LeastLoaded, "LLN", "")),
		"nodes":    Object{"configured": Fold(p.Members), "total": len(p.Members), "allowed_allocation": p.AllocNodes},
		"cpus":     Object{"total": tres.Get(job.TresCPU)},
		"tres":     Object{"configured": tres.String(), "billing_weights": Join(p.BillingWeights, (*api.Weight).GetText)},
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
			"time": format.Minutes(p.MaxTime), "nodes": format.Bound(p.MaxNodes), "cpus_per_node": format.Bound(p.MaxCpusPerNode),
			"cpus_per_socket": format.Bound(0), "over_time_limit": format.Minutes(p.OverTimeLimit),
			"oversubscribe":             Object{"jobs": jobsPerCPU, "flags": Flags()},
			"partition_memory_per_cpu":  format.Optional(d.GetMaxMemoryPerCpuMib()),
			"partition_memory_per_node": format.Optional(d.GetMaxMemoryPerNodeMib()),
		},
	}
}

// ReservationJSON describes a reservation.
func (c *Cluster) ReservationJSON(r *api.Reservation) Object {
	cores, tres := c.Reserved(r)
	return Object{
		"core_count": cores, "tres": tres.String(), "features": r.Features, "burst_buffer": "", "max_start_delay": 0,
		"name": r.Name, "start_time": format.Set(r.Start), "end_time": format.Set(r.End), "flags": ReservationFlags(r),
		"node_list": r.Nodes, "node_count": len(c.Among(r.Nodes)), "partition": r.Partition, "licenses": Counts(r.Licenses),
		"users": strings.Join(r.Users, ","), "accounts": strings.Join(r.Accounts, ","), "groups": strings.Join(r.Groups, ","),
	}
}

// ReservationFlags lists a reservation's flags in Slurm's order.
func ReservationFlags(r *api.Reservation) []string {
	return Flags(
		format.Either(r.Maintenance, "MAINT", ""), format.Either(r.Flex, "FLEX", ""),
		format.Either(r.Overlap, "OVERLAP", ""), format.Either(r.IgnoreJobs, "IGNORE_JOBS", ""),
		format.Either(r.Recurrence != api.Recurrence_ONCE, r.Recurrence.String(), ""), format.Either(r.SpecificNodes, "SPEC_NODES", ""),
		format.Either(r.AllNodes, "ALL_NODES", ""), format.Either(r.AnyNodes, "ANY_NODES", ""),
		format.Either(r.Static, "STATIC", ""), format.Either(r.PartitionNodes, "PART_NODES", ""),
		format.Either(r.FreesJobs, "NO_HOLD_JOBS_AFTER_END", ""), format.Either(r.Magnetic, "MAGNETIC", ""),
	)
}

// ReservationState is ACTIVE or INACTIVE.
func ReservationState(r *api.Reservation, now int64) string {
	return format.Either(r.Start <= now && now < r.End, "ACTIVE", "INACTIVE")
}
