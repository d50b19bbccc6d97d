package jobsubmit

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// This file has what a script can only read.

// lookUp answers driver.lua's question about a name. d is nil while the script is being loaded.
func lookUp(d *description, question, name string) literal {
	if question == "minutes" {
		seconds, err := units.ParseLimit(name)
		return either(err == nil, minutes(seconds, 0), number(int64(noVal)))
	} else if d == nil {
		return none
	}
	cluster := d.call.Cluster
	id, _ := strconv.ParseUint(name, 10, 32) // no job has the id 0
	switch question {
	case "field":
		if f := fieldNamed(name); f != nil {
			return d.get(f)
		}
	case "variable":
		if value, set := jobenv.Env(d.spec.Environment).Get(name); set {
			return text(value)
		}
	case "job":
		if i, listed := d.placeInQueue(uint32(id)); listed {
			return jobRecord(d.listed[i])
		} else if j := cluster.Job(uint32(id)); j != nil {
			return jobRecord(j)
		}
	case "jobs after":
		return d.jobsAfter(uint32(id))
	case "script":
		return optional(cluster.Script(uint32(id)))
	case "reservations":
		return reservationRecords(cluster.Reservations())
	case "cpus":
		cpus := 0
		for _, n := range cluster.Nodes(name) {
			cpus += node.CPUs(n.Spec.Layout)
		}
		return number(cpus)
	case "qos priority":
		if qos := cluster.QOS(name); qos != nil {
			return number(qos.Priority)
		}
	}
	return none
}

func (d *description) placeInQueue(id uint32) (i int, found bool) {
	return slices.BinarySearchFunc(d.listed, id, func(j *api.Job, id uint32) int { return cmp.Compare(j.Id, id) })
}

// jobsAfter lists a page of the queue, which is as it was when the script first asked. A script passes over most jobs after a
// glance, so each has only the fields for that, and driver.lua asks for the rest.
func (d *description) jobsAfter(id uint32) literal {
	const page = 256
	if d.listed == nil {
		d.listed = d.call.Cluster.Jobs()
	}
	first, _ := d.placeInQueue(id + 1)
	var t table
	for _, j := range d.listed[first:min(first+page, len(d.listed))] {
		t.add(record("job_id", number(j.Id), "user_id", number(j.Owner.Uid), "job_state", stateNumber(j),
			"name", optional(j.Name), "account", optional(j.Queueing.Account), "qos", optional(j.Queueing.Qos),
			"partition", commaList(job.Partitions(j))))
	}
	return t.literal()
}

// jobRecord is job_rec, but for its script.
func jobRecord(j *api.Job) literal {
	r, q, shown, size := j.Resources, j.Queueing, view.Job{Job: j}, job.SizeOf(j.Resources)
	perNode, asked := optional(shown.TresPer(api.GresBasis_GRES_PER_NODE)), optional(job.Requested(r).String())
	task, held := int64(noVal), job.Tres(nil)
	if j.Array != nil && len(j.Array.Waiting) == 0 {
		task = int64(j.Array.TaskId)
	}
	if j.Allocation != nil {
		held = job.Held(j)
	}
	return record(
		"job_id", number(j.Id), "name", optional(j.Name), "user_id", number(j.Owner.Uid), "group_id", number(j.Owner.Gid),
		"user_name", optional(j.Owner.User), "job_state", stateNumber(j),
		"account", optional(q.Account), "qos", optional(q.Qos), "partition", commaList(job.Partitions(j)),
		"resv_name", optional(job.Reservation(j)), "wckey", optional(q.Wckey),
		"comment", optional(q.Comment), "admin_comment", optional(q.AdminComment), "extra", optional(q.Extra),
		"array_job_id", number(j.Array.GetJobId()), "array_task_id", number(task),
		"array_task_cnt", either(len(j.Array.GetWaiting()) > 0, number(job.Count(j)), none),
		"het_job_id", number(j.Component.GetLeaderId()), "het_job_offset", number(j.Component.GetOffset()),
		"priority", number(bit(j.Hold == api.Hold_NOT_HELD, int64(max(1, j.Priority, q.Priority)))),
		"direct_set_prio", number(bit(q.Priority != 0, 1)), "nice", number(niceOffset+int64(q.Nice)),
		"site_factor", number(bit(q.SiteFactor != 0, niceOffset+int64(q.SiteFactor))),
		"submit_time", number(j.SubmitTime), "start_time", number(j.StartTime),
		"end_time", number(either(job.Active(j), job.Due(j), j.EndTime)),
		"time_limit", minutes(j.TimeLimit, noVal), "time_min", minutes(q.TimeMin, 0), "restart_cnt", number(j.Run),
		"exit_code", number(jobenv.WaitStatus(j.Exit)), "derived_ec", number(jobenv.WaitStatus(j.DerivedExit)),
		"min_nodes", number(size.Nodes), "max_nodes", number(r.MaxNodes),
		"min_cpus", number(size.CPUs), "max_cpus", number(int64(noVal)),
		"pn_min_cpus", number(max(1, r.MinCpusPerNode, r.CpusPerTask)), "pn_min_memory", packed(r),
		"min_mem_per_node", memoryOn(r, api.MemoryBasis_MEMORY_PER_NODE),
		"min_mem_per_cpu", memoryOn(r, api.MemoryBasis_MEMORY_PER_CPU),
		"features", optional(r.Constraint), "batch_features", optional(r.BatchFeatures),
		"licenses", optional(job.LicensesText(r.Licenses)), "req_switch", number(r.Switches), "wait4switch", number(r.SwitchWait),
		"segment_size", number(r.Segment), "gres", perNode, "tres_per_node", perNode,
		"tres_per_job", optional(shown.TresPer(api.GresBasis_GRES_PER_JOB)),
		"tres_per_socket", optional(shown.TresPer(api.GresBasis_GRES_PER_SOCKET)),
		"tres_per_task", optional(shown.TresPer(api.GresBasis_GRES_PER_TASK)),
		"cpus_per_tres", optional(shown.CPUsPerTres()), "mem_per_tres", optional(shown.MemoryPerTres()),
		"gres_req", asked, "tres_fmt_req_str", asked, "tres_fmt_alloc_str", optional(held.String()),
		"nodes", optional(j.Allocation.GetNodes()), "total_cpus", number(held.Get(job.TresCPU)),
		"total_nodes", number(len(j.Allocation.GetShares())),
		"work_dir", optional(j.Program.GetWorkDir()), "argv", argv(j.Program), "std_in", optional(j.Program.GetStdin()),
		"std_out", optional(j.Program.GetStdout()), "std_err", optional(j.Program.GetStderr()),
		"delay_boot", "0", "reboot", "0", "resizing", "0", "spank_job_env_size", "0",
	)
}

// stateNumber is Slurm's. Our states up to OUT_OF_MEMORY have the same, and a job that is being requeued is pending there.
func stateNumber(j *api.Job) literal {
	const completing = 0x8000
	return number(bit(j.State <= api.JobState_OUT_OF_MEMORY, int64(j.State)) | bit(j.Completing, completing))
}

// partitionRecords is part_list, for a user who may use them all. driver.lua asks for total_cpus, which hosts can change.
func partitionRecords(cfg *api.Config) literal {
	states := [...]literal{
		api.PartitionState_PARTITION_INACTIVE: "0", api.PartitionState_PARTITION_DOWN: "1",
		api.PartitionState_PARTITION_DRAIN: "2", api.PartitionState_PARTITION_UP: "3",
	}
	// Slurm has one number for the memory of a CPU or else of a node.
	perCPU := func(mib int64) literal { return either(mib > 0, number(mib), none) }
	perNode := func(mib, cpu int64) literal { return either(cpu > 0, none, number(mib)) }
	var t table
	for _, p := range cfg.Partitions {
		nodes, _ := hostlist.Count(p.Nodes) // it was checked when it was configured
		d, most, share := p.Defaults, numberOr(p.MaxNodes, infinite), number(bit(!p.Exclusive, 1))
		weights := format.Join(p.BillingWeights, func(w *api.Weight) string { return w.Text })
		t.putAt(text(p.Name), record(
			"name", text(p.Name), "nodes", optional(p.Nodes), "total_nodes", number(nodes), "state_up", states[p.State],
			"flag_default", number(bit(p.Default, 1)), "flags", number(bit(p.Default, 1)|bit(p.Hidden, 2)|bit(p.RootOnly, 8)),
			"default_time", minutes(p.DefaultTime, noVal), "max_time", minutes(p.MaxTime, infinite),
			"min_nodes", number(p.MinNodes), "min_nodes_orig", number(p.MinNodes), "max_nodes", most, "max_nodes_orig", most,
			"max_cpus_per_node", numberOr(p.MaxCpusPerNode, infinite), "max_cpus_per_socket", number(int64(infinite)),
			"def_mem_per_cpu", perCPU(d.GetMemoryPerCpuMib()), "max_mem_per_cpu", perCPU(d.GetMaxMemoryPerCpuMib()),
			"def_mem_per_node", perNode(d.GetMemoryPerNodeMib(), d.GetMemoryPerCpuMib()),
			"max_mem_per_node", perNode(d.GetMaxMemoryPerNodeMib(), d.GetMaxMemoryPerCpuMib()),
			"max_share", share, "max_oversubscribe", share,
			"priority_job_factor", number(p.PriorityJobFactor), "priority_tier", number(p.PriorityTier),
			"qos", optional(p.Qos), "alternate", optional(p.Alternate), "billing_weights_str", optional(weights),
			"allow_accounts", commaList(p.AllowAccounts), "deny_accounts", commaList(p.DenyAccounts),
			"allow_qos", commaList(p.AllowQos), "deny_qos", commaList(p.DenyQos),
			"allow_groups", commaList(p.AllowGroups), "allow_alloc_nodes", optional(p.AllocNodes),
		))
	}
	return t.literal()
}

func reservationRecords(reservations []*api.Reservation) literal {
	var t table
	for _, r := range reservations {
		nodes, _ := hostlist.Count(r.Nodes) // it was checked when it was made
		t.putAt(text(r.Name), record(
			"start_time", number(r.Start), "end_time", number(r.End), "duration", minutes(r.End-r.Start, 0),
			"node_list", optional(r.Nodes), "node_cnt", number(nodes), "partition", optional(r.Partition),
			"users", commaList(r.Users), "accounts", commaList(r.Accounts), "groups", commaList(r.Groups),
			"licenses", optional(view.CountsText(r.Licenses)), "comment", optional(r.Comment),
			"full_nodes", literal(strconv.FormatBool(len(r.Shares) == 0)),
			"flags", number(bit(r.Maintenance, 1)|bit(r.SpecificNodes, 1<<15)),
		))
	}
	return t.literal()
}
