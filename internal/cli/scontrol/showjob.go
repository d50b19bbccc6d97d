package scontrol

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func (s *session) jobs(ctx context.Context, request *api.ListJobsRequest) (*listing.Queue, error) {
	request.Hidden = s.all || len(request.Filter.GetJobs()) > 0
	q, err := listing.Jobs(ctx, s.cluster, request)
	if err == nil {
		q.Times = format.Times(s.Call, time.Now())
	}
	return q, err
}

// named is a filter for the jobs in the argument, if there is one.
func named(args []string) (*api.JobFilter, error) {
	refs, err := job.ParseRefs(strings.Join(args, ","))
	if err != nil || len(refs) < len(args) {
		return nil, fault.New(fault.InvalidJob)
	}
	return &api.JobFilter{Jobs: refs}, nil
}

func (s *session) showJobs(ctx context.Context, args []string) error {
	filter, err := named(args)
	if err != nil {
		return listing.Report(s.Call, "scontrol_print_job error: ", err)
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Ended: true})
	if err == nil && len(q.Jobs) == 0 && len(args) > 0 {
		err = fault.New(fault.InvalidJob)
	}
	if fault.Is(err, fault.InvalidJob) && s.hasArray(ctx, filter) {
		return s.refuse("Job " + args[0] + " not found")
	}
	switch {
	case err != nil:
		return listing.Report(s.Call, "slurm_load_jobs error: ", err)
	case s.json:
		return q.WriteJobs(s.Call)
	case len(q.Jobs) == 0:
		s.say("No jobs in the system")
	}
	for _, j := range q.Jobs {
		var r record
		r.describeJob(j)
		r.describeTimes(j)
		r.describePlace(j, s.details)
		r.describeRequest(j)
		if s.details {
			r = slices.Insert(r, slices.IndexFunc(r, func(line string) bool { return strings.HasPrefix(line, "RunTime=") }),
				"DerivedExitCode="+job.ExitText(j.DerivedExit))
		}
		s.print(r)
	}
	if len(args) > 0 && len(q.Jobs) == 1 && q.Jobs[0].Cause != "" && !s.quiet {
		s.Notef("%s", q.Jobs[0].Cause)
	}
	return nil
}

// hasArray reports whether a filter names tasks of one array, which exists. Slurm words a missing task apart.
func (s *session) hasArray(ctx context.Context, filter *api.JobFilter) bool {
	if len(filter.Jobs) != 1 || len(filter.Jobs[0].Tasks) == 0 {
		return false
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: filter.Jobs[0].Id}}}, Ended: true, Brief: true})
	return err == nil && len(q.Jobs) > 0
}

func (r *record) describeJob(j listing.Job) {
	var family string
	if a := j.Array; a != nil {
		family = fmt.Sprintf(" ArrayJobId=%d ArrayTaskId=%s%s", a.JobId, j.Tasks(), pair("ArrayTaskThrottle", format.IntOr(a.MaxRunning, "")))
	} else if c := j.Component; c != nil {
		family = fmt.Sprintf(" HetJobId=%d HetJobOffset=%d", c.LeaderId, c.Offset)
	}
	o, q := j.Owner, j.Queueing
	r.add("JobId=%d%s JobName=%s", j.Id, family, j.Name)
	r.addIf("HetJobIdSet", j.Components())
	r.add("UserId=%s(%d) GroupId=%s(%d) MCS_label=N/A", o.User, o.Uid, o.Group, o.Gid)
	r.add("Priority=%d Nice=%d Account=%s QOS=%s%s", j.Priority, q.Nice, format.Null(q.Account), format.Null(q.Qos), pair("WCKey", q.Wckey))
	r.add("JobState=%s Reason=%s Dependency=%s",
		job.StateName(job.Shown(j.Job)), strings.ReplaceAll(j.Why(), " ", "_"), format.Null(job.DependencyText(j.Dependency)))
	r.add("Requeue=%s Restarts=%d BatchFlag=%s Reboot=0 ExitCode=%s", listing.Bit(j.Requeues()), j.Run, listing.Bit(j.Batch()), job.ExitText(j.Exit))
}

func (r *record) describeTimes(j listing.Job) {
	q, at := j.Queueing, j.Queue.Times.Format
	r.add("RunTime=%s TimeLimit=%s TimeMin=%s",
		units.Clock(j.Elapsed()), units.Clock(cmp.Or(j.TimeLimit, units.Unlimited)), format.Either(q.TimeMin == 0, "N/A", units.Clock(q.TimeMin)))
	r.add("SubmitTime=%s EligibleTime=%s", at(j.SubmitTime), at(j.EligibleTime))
	r.add("AccrueTime=%s", at(j.EligibleTime))
	r.add("StartTime=%s EndTime=%s Deadline=%s", at(j.Start()), at(j.End()), j.Queue.Time(q.Deadline, "N/A"))
	if j.PreemptTime > 0 {
		r.add("PreemptEligibleTime=%s PreemptTime=%s", at(j.StartTime), at(j.PreemptTime))
	}
	r.add("SuspendTime=%s SecsPreSuspend=%d LastSchedEval=%s Scheduler=%s",
		j.Queue.Time(j.SuspendTime, "None"), j.BeforeSuspension(), at(j.Considered()), format.Either(j.Allocation.GetBackfilled(), "Backfill", "Main"))
}

func (r *record) describePlace(j listing.Job, details bool) {
	asked := j.Resources
	r.add("Partition=%s AllocNode:Sid=%s:%d", j.Partition(), j.Program.SubmitHost, j.Program.SessionId)
	r.add("ReqNodeList=%s ExcNodeList=%s", format.Null(listing.Folded(asked.Nodes)), format.Null(listing.Folded(asked.ExcludedNodes)))
	r.add("NodeList=%s%s", j.Allocation.GetNodes(), pair("SchedNodeList", j.PlannedNodes))
	r.addIf("TransitNodeList", j.Allocation.GetTransitNodes())
	r.addIf("BatchHost", j.BatchHost())
	r.add("NumNodes=%s NumCPUs=%d NumTasks=%d CPUs/Task=%d ReqB:S:C:T=0:0:%s:%s", j.NodeRange(), j.CPUCount(), job.MinTasks(asked),
		max(1, asked.CpusPerTask), listing.Star(asked.CoresPerSocket), listing.Star(asked.ThreadsPerCore))
	r.add("ReqTRES=%s", j.Queue.Tres(job.Requested(asked)))
	r.add("AllocTRES=%s", format.Null(j.Queue.Tres(job.Held(j.Job))))
	r.add("Socks/Node=%s NtasksPerN:B:S:C=%d:0:%s:%s CoreSpec=*",
		listing.Star(asked.SocketsPerNode), asked.TasksPerNode, listing.Star(asked.TasksPerSocket), listing.Star(asked.TasksPerCore))
	if details && j.Allocation != nil {
		r.describeShares(j)
	}
}

// describeShares has a line for each run of nodes on which the job holds the same.
func (r *record) describeShares(j listing.Job) {
	var total job.Tres
	var lines record
	var nodes []string
	held := func(share *api.Share) string {
		return fmt.Sprintf("CPU_IDs=%s Mem=%d GRES=%s", bitset.Set(share.Cpus), share.MemoryMib, listing.Join(share.Gres, listing.GresShare))
	}
	shares := j.Allocation.Shares
	for i, share := range shares {
		for _, g := range share.Gres {
			total.Add(listing.GresName(g.Name, g.Type), int64(g.Count))
		}
		if nodes = append(nodes, share.Node); i+1 == len(shares) || held(shares[i+1]) != held(share) {
			lines.add("  Nodes=%s %s", hostlist.Fold(nodes), held(share))
			nodes = nil
		}
	}
	r.add("JOB_GRES=%s", format.Null(listing.Join(total, func(a job.Amount) string { return a.Name + ":" + format.Int(a.Count) })))
	*r = append(*r, lines...)
}

func (r *record) describeRequest(j listing.Job) {
	asked, q, p := j.Resources, j.Queueing, j.Program
	basis := map[api.MemoryBasis]string{api.MemoryBasis_MEMORY_PER_CPU: "CPU", api.MemoryBasis_MEMORY_PER_GPU: "TRES"}[asked.MemoryBasis]
	r.add("MinCPUsNode=%d MinMemory%s=%s MinTmpDiskNode=%s", j.MinCPUsPerNode(), cmp.Or(basis, "Node"), units.Memory(asked.MemoryMib), units.Memory(asked.TmpDiskMib))
	r.add("Features=%s DelayBoot=00:00:00", format.Null(asked.Constraint))
	r.addIf("Prefer", asked.Prefer)
	r.addIf("Reservation", job.Reservation(j.Job))
	r.add("OverSubscribe=%s Exclusive=%s Contiguous=%s Licenses=%s LicensesAlloc=%s Network=(null)",
		job.OverSubscribe(asked), job.Exclusive(asked), listing.Bit(asked.Contiguous), format.Null(job.LicensesText(asked.Licenses)), format.Null(j.LicensesHeld()))
	r.add("Command=%s", format.Null(p.Command))
	r.addIf("SubmitLine", p.SubmitLine)
	r.add("WorkDir=%s", p.WorkDir)
	r.addIf("AdminComment", q.AdminComment)
	r.addIf("Comment", q.Comment)
	r.addIf("Extra", q.Extra)
	if j.Batch() {
		stdin, stdout, stderr := j.ExpandedFiles()
		r.add("StdErr=%s", stderr)
		r.add("StdIn=%s", stdin)
		r.add("StdOut=%s", stdout)
	}
	if asked.Switches > 0 {
		r.add("Switches=%d@%s", asked.Switches, units.Clock(asked.SwitchWait))
	}
	killed := map[api.Choice]string{api.Choice_YES: "Yes", api.Choice_NO: "No"}[q.KillOnInvalidDependency]
	if flags := pair("KillOnInvalidDependent", killed) + pair("SpreadJob", format.Either(asked.Spread, "Yes", "")); flags != "" {
		r.add("%s", flags[1:])
	}
	r.addIf("CpusPerTres", j.CPUsPerTres())
	r.addIf("MemPerTres", j.MemoryPerTres())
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

func (s *session) showSteps(ctx context.Context, args []string) error {
	const failed = "slurm_get_job_steps error: "
	filter, err := named(args)
	if err != nil {
		return listing.Report(s.Call, failed, err)
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Steps: true, Brief: true})
	switch {
	case err != nil:
		return listing.Report(s.Call, failed, err)
	case s.json:
		return q.WriteSteps(s.Call)
	case len(q.Steps) == 0 && len(args) > 0:
		return s.missing("Job step", args[0], nil)
	case len(q.Steps) == 0:
		s.say("No job steps in the system")
	}
	for _, step := range q.Steps {
		var r record
		r.add("StepId=%s UserId=%d StartTime=%s TimeLimit=%s", step.Label(), step.Job.Owner.Uid, q.Times.Format(step.StartTime), units.Clock(step.Limit()))
		r.add("State=%s Partition=%s NodeList=%s", job.StateName(step.State), step.Job.Partition(), step.Nodes)
		r.add("Nodes=%d CPUs=%d Tasks=%d Name=%s Network=(null)", step.NodeCount, step.Cpus, step.Tasks, step.Name)
		r.add("TRES=%s", format.Null(q.Tres(step.Tres())))
		r.add("ResvPorts=(null)")
		r.add("CPUFreqReq=Default")
		s.print(r)
	}
	return nil
}
