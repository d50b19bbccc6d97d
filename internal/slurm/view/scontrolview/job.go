package scontrolview

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// Job describes a job. details adds what it holds on each node, and its derived exit code.
func Job(j view.Job, details bool) Record {
	const usualLines = 40
	r := make(Record, 0, usualLines)
	r.describeJob(j)
	if details {
		r.add("DerivedExitCode=%s", job.ExitText(j.DerivedExit))
	}
	r.describeTimes(j)
	r.describePlace(j, details)
	r.describeRequest(j)
	return r
}

func (r *Record) describeJob(j view.Job) {
	var group string
	if a := j.Array; a != nil {
		group = fmt.Sprintf(" ArrayJobId=%d ArrayTaskId=%s%s",
			a.JobId, j.Tasks(), pair("ArrayTaskThrottle", format.IntOr(a.MaxRunning, "")))
	} else if c := j.Component; c != nil {
		group = fmt.Sprintf(" HetJobId=%d HetJobOffset=%d", c.LeaderId, c.Offset)
	}
	o, q := j.Owner, j.Queueing
	r.add("JobId=%d%s JobName=%s", j.Id, group, j.Name)
	r.addIf("HetJobIdSet", j.Components())
	r.add("UserId=%s(%d) GroupId=%s(%d) MCS_label=N/A", o.User, o.Uid, o.Group, o.Gid)
	r.add("Priority=%d Nice=%d Account=%s QOS=%s%s",
		j.Priority, q.Nice, format.Null(q.Account), format.Null(q.Qos), pair("WCKey", q.Wckey))
	r.add("JobState=%s Reason=%s Dependency=%s",
		j.StateText(), strings.ReplaceAll(j.ReasonText(), " ", "_"),
		format.Null(job.DependencyText(j.Dependency)))
	r.add("Requeue=%s Restarts=%d BatchFlag=%s Reboot=0 ExitCode=%s",
		format.Bit(j.Requeues()), j.Run, format.Bit(j.Batch()), job.ExitText(j.Exit))
}

func (r *Record) describeTimes(j view.Job) {
	q, at := j.Queueing, j.Queue.Times.Format
	r.add("RunTime=%s TimeLimit=%s TimeMin=%s",
		units.Clock(j.Elapsed()), units.Clock(cmp.Or(j.TimeLimit, units.Unlimited)),
		format.Either(q.TimeMin == 0, "N/A", units.Clock(q.TimeMin)))
	r.add("SubmitTime=%s EligibleTime=%s", at(j.SubmitTime), at(j.EligibleTime))
	r.add("AccrueTime=%s", at(job.AccrueTime(j.Job)))
	r.addIf("ResizeTime", j.Queue.Time(j.ResizeTime(), ""))
	r.add("StartTime=%s EndTime=%s Deadline=%s", at(j.Start()), at(j.End()), j.Queue.Time(q.Deadline, "N/A"))
	if q.Cron != "" {
		r.add("CronJob=Yes CrontabSpec=%q", q.Cron)
	}
	if j.PreemptTime > 0 {
		r.add("PreemptEligibleTime=%s PreemptTime=%s", at(j.StartTime), at(j.PreemptTime))
	}
	r.add("SuspendTime=%s SecsPreSuspend=%d LastSchedEval=%s Scheduler=%s",
		j.Queue.Time(j.SuspendTime, "None"), j.RunBeforeSuspension(), at(j.LastEvaluated()),
		format.Either(j.Allocation.GetBackfilled(), "Backfill", "Main"))
}

func (r *Record) describePlace(j view.Job, details bool) {
	asked := j.Resources
	r.add("Partition=%s AllocNode:Sid=%s:%d", j.Partition(), j.Program.SubmitHost, j.Program.SessionId)
	r.add("ReqNodeList=%s ExcNodeList=%s",
		format.Null(view.FoldList(asked.Nodes)), format.Null(view.FoldList(asked.ExcludedNodes)))
	r.add("NodeList=%s%s", j.Allocation.GetNodes(), pair("SchedNodeList", j.PlannedNodes))
	r.addIf("SpareNodeList", job.Spares(j.Allocation))
	r.addIf("FailedNodeList", job.VacantNodes(j.Allocation))
	r.addIf("TransitNodeList", j.Allocation.GetTransitNodes())
	if host := pair("BatchFeatures", asked.BatchFeatures) + pair("BatchHost", j.BatchHost()); host != "" {
		r.add("%s", host[1:])
	}
	r.add("NumNodes=%s NumCPUs=%d NumTasks=%d CPUs/Task=%d ReqB:S:C:T=0:0:%s:%s",
		j.NodeRange(), j.CPUCount(), j.TaskCount(),
		max(1, asked.CpusPerTask), format.Star(asked.CoresPerSocket), format.Star(asked.ThreadsPerCore))
	r.add("ReqTRES=%s", j.Queue.Tres(job.RequestedBy(j.Job)))
	r.add("AllocTRES=%s", format.Null(j.Queue.Tres(job.Held(j.Job))))
	spared := "CoreSpec=" + format.Either(asked.CoreSpec == nil, "*", format.Int(asked.GetCoreSpec()))
	if asked.ThreadSpec > 0 {
		spared = "ThreadSpec=" + format.Int(asked.ThreadSpec)
	}
	r.add("Socks/Node=%s NtasksPerN:B:S:C=%d:0:%s:%s %s",
		format.Star(asked.SocketsPerNode), asked.TasksPerNode, format.Star(asked.TasksPerSocket), format.Star(asked.TasksPerCore),
		spared)
	if details && j.Allocation != nil {
		r.describeShares(j)
	}
}

// describeShares adds what the job has on each node. Consecutive nodes on which it has the same share a line.
func (r *Record) describeShares(j view.Job) {
	var total job.Tres
	var lines Record
	var nodes []string
	describe := func(share *api.Share) string {
		return fmt.Sprintf("CPU_IDs=%s Mem=%d GRES=%s",
			bitset.Set(share.Cpus), share.MemoryMib, format.Join(share.Gres, view.HeldGres))
	}
	shares := j.Allocation.Shares
	for i, share := range shares {
		for _, g := range share.Gres {
			total.Raise(job.AmountOf(view.GresName(g.Name, g.Type), g))
		}
		nodes = append(nodes, share.Node)
		if i+1 == len(shares) || describe(shares[i+1]) != describe(share) {
			lines.add("  Nodes=%s %s", hostlist.Fold(nodes), describe(share))
			nodes = nil
		}
	}
	r.add("JOB_GRES=%s", format.Null(format.Join(total, func(a job.Amount) string { return a.Name + ":" + a.Text() })))
	*r = append(*r, lines...)
}

func (r *Record) describeRequest(j view.Job) {
	asked, q, p := j.Resources, j.Queueing, j.Program
	basis := map[api.MemoryBasis]string{
		api.MemoryBasis_MEMORY_PER_CPU: "CPU", api.MemoryBasis_MEMORY_PER_GPU: "TRES",
	}[asked.MemoryBasis]
	var update string
	if u := q.MemoryUpdate; u != nil {
		update = fmt.Sprintf(" MemUpdate=%d%%@%dmin", u.MarginPercent, (u.Delay+59)/60)
	}
	r.add("MinCPUsNode=%d MinMemory%s=%s MinTmpDiskNode=%s%s",
		j.MinCPUsPerNode(), cmp.Or(basis, "Node"), units.Memory(asked.MemoryMib), units.Memory(asked.TmpDiskMib), update)
	features, prefer := asked.Constraint, asked.Prefer
	if j.Allocation.GetPreferred() {
		features, prefer = prefer, ""
	}
	r.add("Features=%s DelayBoot=00:00:00", format.Null(features))
	r.addIf("Prefer", prefer)
	r.addIf("Reservation", job.ListedReservations(j.Job))
	r.add("OverSubscribe=%s Exclusive=%s Contiguous=%s Licenses=%s LicensesAlloc=%s Network=(null)",
		job.OverSubscribe(j.Job), job.Exclusive(j.Job), format.Bit(asked.Contiguous),
		format.Null(job.LicensesText(asked.Licenses)), format.Null(j.LicensesAllocated()))
	r.add("Command=%s", format.Null(p.Command))
	r.addIf("SubmitLine", p.SubmitLine)
	r.add("WorkDir=%s", p.WorkDir)
	if container := job.ContainerName(p); container != "" {
		r.add("Container=%s", container)
	}
	r.addIf("AdminComment", q.AdminComment)
	r.addIf("Comment", q.Comment)
	r.addIf("Extra", q.Extra)
	if j.Batch() {
		stdin, stdout, stderr := j.ExpandedFiles()
		r.add("StdErr=%s", stderr)
		r.add("StdIn=%s", stdin)
		r.add("StdOut=%s", stdout)
	}
	r.addIf("OOMKillStep", map[api.Choice]string{api.Choice_YES: "1", api.Choice_NO: "0"}[p.OomKillStep])
	r.addIf("ExpeditedRequeue", format.Either(q.Expedite, "Yes", ""))
	if asked.Switches > 0 {
		r.add("Switches=%d@%s", asked.Switches, units.Clock(asked.SwitchWait))
	}
	if asked.Segment > 0 {
		r.add("SegmentSize=%d%s%s", asked.Segment, pair("SpreadSegments", format.Either(asked.SpreadSegments, "Yes", "")),
			pair("ConsolidateSegments", format.Either(asked.ConsolidateSegments, "Yes", "")))
	}
	answers := map[api.Choice]string{api.Choice_YES: "Yes", api.Choice_NO: "No"}
	flags := pair("GresEnforceBind", answers[asked.GresBinding]) +
		pair("KillOnInvalidDependent", answers[q.KillOnInvalidDependency])
	if flags += pair("SpreadJob", format.Either(asked.Spread, "Yes", "")); flags != "" {
		r.add("%s", flags[1:])
	}
	r.addIf("CpusPerTres", j.CPUsPerTres())
	r.addIf("MemPerTres", j.MemoryPerTres())
	r.addIf("GpuMem", j.GPUMemory())
	r.addIf("TresBind", job.GPUBinding(asked))
	r.addIf("TresPerJob", j.TresPer(api.GresBasis_GRES_PER_JOB))
	r.addIf("TresPerNode", j.TresPer(api.GresBasis_GRES_PER_NODE))
	r.addIf("TresPerSocket", j.TresPer(api.GresBasis_GRES_PER_SOCKET))
	r.addIf("TresPerTask", j.TresPer(api.GresBasis_GRES_PER_TASK))
	if events := j.MailEvents(); len(events) > 0 {
		r.add("MailUser=%s MailType=%s", cmp.Or(q.MailUser, j.Owner.User), strings.Join(events, ","))
	}
	r.addIf("NtasksPerTRES", format.IntOr(asked.TasksPerGpu, ""))
}

// Step describes a running step.
func Step(step view.Step) (r Record) {
	q := step.Job.Queue
	r.add("StepId=%s UserId=%d StartTime=%s TimeLimit=%s",
		step.Label(), step.Job.Owner.Uid, q.Times.Format(step.StartTime), units.Clock(step.Limit()))
	r.add("State=%s Partition=%s NodeList=%s", job.StateName(step.State), step.Job.Partition(), step.Nodes)
	r.add("Nodes=%d CPUs=%d Tasks=%d Name=%s Network=(null)", step.NodeCount, step.Cpus, step.Tasks, step.Name)
	r.add("TRES=%s", format.Null(q.Tres(step.Tres())))
	r.add("ResvPorts=(null)")
	r.add("CPUFreqReq=Default")
	return r
}
