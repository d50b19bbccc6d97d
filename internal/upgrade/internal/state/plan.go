package state

import (
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// carryOut starts and preempts what the scheduler planned, as far as that is still right.
func (s *State) carryOut(plan *logpb.Plan) {
	for _, p := range plan.Preemptions {
		s.preempt(p)
	}
	for _, id := range plan.Resumptions {
		if r := s.get(id); r.job.GetState() == api.JobState_SUSPENDED && r.job.PreemptTime != 0 && s.sched.Resumable(id) {
			s.resume(r)
		}
	}
	for starts := plan.Starts; len(starts) > 0; {
		size := min(len(starts), max(1, int(s.Job(starts[0].JobId).GetComponent().GetSize())))
		if group := starts[:size]; s.mayStart(group) {
			for _, start := range group {
				s.start(s.get(start.JobId), start)
			}
		}
		starts = starts[size:]
	}
}

// mayStart rechecks one job's start, or those of all the parts of a heterogeneous job.
func (s *State) mayStart(group []*logpb.Start) bool {
	for offset, start := range group {
		j := s.Job(start.JobId)
		if !offered(j) || j.Revision != start.Revision || !s.sched.Fits(j, start, s.now) {
			return false
		}
		if c := j.Component; c != nil && (int(c.Offset) != offset || int(c.Size) != len(group) || c.LeaderId != group[0].JobId) {
			return false
		}
		if limit := j.Array.GetMaxRunning(); limit > 0 && s.arrays[j.Array.JobId].running >= int(limit) {
			return false
		}
	}
	return true
}

func (s *State) preempt(p *logpb.Preemption) {
	r := s.get(p.JobId)
	if r.job == nil || r.job.Run != p.Run || r.job.State != api.JobState_RUNNING || r.job.PreemptTime != 0 {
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
		r.editRun().Sequel = logpb.Sequel_SEQUEL_REQUEUE
	}
	s.put(r)
	s.review(r)
}

// preempted is how a job ends whose grace time has begun.
func (s *State) preempted(r record) ending {
	e := ending{state: api.JobState_PREEMPTED, cause: r.job.Cause}
	if r.run.Sequel != logpb.Sequel_SEQUEL_END {
		e.sequel = s.requeueIfAllowed(r.job)
	}
	return e
}
