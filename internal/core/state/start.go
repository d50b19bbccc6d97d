package state

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/ledger"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// carryOut preempts, resumes and starts what the scheduler planned. What came earlier in the
// same entry may have spoiled some of it, which is passed over: the scheduler plans again.
func (s *State) carryOut(plan *storepb.Plan) {
	for _, p := range plan.Preemptions {
		s.preempt(p)
	}
	for _, id := range plan.Resumptions {
		if r := s.get(id); s.mayResume(r.job) {
			s.resume(r.edit())
		}
	}
	for group := range s.StartGroups(plan.Starts) {
		if r := s.get(group[0].JobId); job.AwaitsNodes(r.job) {
			s.fill(r, group[0])
			continue
		}
		if !s.mayStart(group) {
			continue
		}
		configuring := slices.ContainsFunc(group, func(start *storepb.Start) bool { return !s.powered(start.Allocation) })
		for _, start := range group {
			s.startOne(start, configuring)
		}
	}
	s.keepHabits(plan)
}

// StartGroups yields the starts that stand or fall together: one job's, or those of all the parts of a heterogeneous job.
func (s *State) StartGroups(starts []*storepb.Start) func(yield func([]*storepb.Start) bool) {
	return func(yield func([]*storepb.Start) bool) {
		for len(starts) > 0 {
			size := 1
			if j := s.Job(starts[0].JobId); !job.AwaitsNodes(j) {
				size = min(len(starts), max(1, int(j.GetComponent().GetSize())))
			}
			if !yield(starts[:size]) {
				return
			}
			starts = starts[size:]
		}
	}
}

// mayStart has the preconditions of a group of starts: the jobs wait as they did when it was
// planned, and what they would take is there and free. Limits and reservations are the leader's to check.
func (s *State) mayStart(group []*storepb.Start) bool {
	for offset, start := range group {
		j := s.Job(start.JobId)
		if j == nil || j.State != api.JobState_PENDING || j.Reason != "" || j.Revision != start.Revision || s.missedDeadline(j) {
			return false
		}
		if c := j.Component; c != nil && (int(c.Offset) != offset || int(c.Size) != len(group) || c.LeaderId != group[0].JobId) {
			return false
		}
		if limit := j.Array.GetMaxRunning(); limit > 0 && s.arrays[j.Array.JobId].running >= int(limit) {
			return false
		}
	}
	return s.fitTogether(group)
}

// fitTogether lets each part of a group hold its allocation while the later parts are checked.
func (s *State) fitTogether(group []*storepb.Start) bool {
	j, allocation := s.Job(group[0].JobId), group[0].Allocation
	if !s.free(allocation) || !s.ledger.LicensesFit(j.Resources.GetLicenses(), s.config.Licenses) {
		return false
	}
	if len(group) == 1 {
		return true
	}
	started := &api.Job{State: api.JobState_RUNNING, Resources: j.Resources, Allocation: allocation}
	s.ledger.Observe(j, started)
	defer s.ledger.Observe(started, j)
	return s.fitTogether(group[1:])
}

func (s *State) free(a *api.Allocation) bool {
	for _, share := range a.GetShares() {
		n := s.nodes.get(share.Node)
		if n == nil || !node.InService(n) || n.Host != share.Host ||
			!s.ledger.Fits(share, a.JobsPerCpu, n.Spec, s.countsMemory()) {
			return false
		}
	}
	for _, name := range ledger.TransitNodes(a) {
		if !s.InService(name) || !s.ledger.Unused(name) {
			return false
		}
	}
	return len(a.GetShares()) > 0
}

func (s *State) startOne(start *storepb.Start, configuring bool) {
	r := s.get(start.JobId)
	if len(r.job.Array.GetWaiting()) == 0 {
		s.start(r.edit(), start, configuring)
		return
	}
	if task, ok := s.carve(r, job.OneTask(start.Task), start.PartId); ok {
		s.start(task, start, configuring)
	}
}

// mayResume reports whether a preemption suspended j, and its CPUs are free again.
func (s *State) mayResume(j *api.Job) bool {
	taken := func(share *api.Share) bool { return !s.ledger.CPUsFree(share, j.Allocation.JobsPerCpu) }
	inUse := func(name string) bool { return !s.ledger.Unused(name) }
	return j.GetState() == api.JobState_SUSPENDED && j.PreemptTime != 0 &&
		!slices.ContainsFunc(j.Allocation.Shares, taken) && !slices.ContainsFunc(ledger.TransitNodes(j.Allocation), inUse)
}

// preempt suspends a job, or begins its grace time.
func (s *State) preempt(p *storepb.Preemption) {
	r := s.get(p.JobId)
	if r.job == nil || r.job.Run != p.Run || r.job.State != api.JobState_RUNNING || r.job.PreemptTime != 0 {
		return
	}
	if r.job.Configuring { // it has done nothing that it could lose
		s.takeBackStart(r.job)
		return
	}
	r = r.edit()
	r.job.PreemptTime, r.job.Cause = s.now, fmt.Sprintf("preempted by job %d", p.ForJobId)
	if p.Mode == api.PreemptMode_PREEMPT_SUSPEND {
		s.suspend(r)
		return
	}
	r.job.PreemptTime += max(0, p.GraceTime)
	if p.Mode == api.PreemptMode_PREEMPT_REQUEUE {
		r.editRun().After = storepb.AfterRun_REQUEUE
	}
	s.put(r)
	s.review(r)
}

// preempted is how a job ends whose grace time has begun.
func (s *State) preempted(r record) *storepb.Ending {
	e := &storepb.Ending{State: api.JobState_PREEMPTED, Cause: r.job.Cause}
	if r.run.After != storepb.AfterRun_END && s.Requeueable(r.job) {
		e.After = storepb.AfterRun_REQUEUE
	}
	return e
}
