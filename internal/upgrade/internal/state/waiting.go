package state

import (
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

// assess writes in a waiting job what keeps it from the scheduler. With no reason, nothing does.
func (s *State) assess(r record) {
	j := r.job
	if len(s.agenda.turned) > 0 && j.Dependency != nil && job.Count(j) > 1 {
		// Its tasks may have different verdicts, and are yet to be told apart.
		s.agenda.review.Insert(j.Id)
	} else {
		j.Dependency = s.unmet(j, s.mayHaveMoved, nil)
	}
	j.Reason, j.Cause = s.obstacle(r)
	switch j.Reason {
	case job.ReasonBeginTime:
		j.EligibleTime = j.Queueing.Begin
	case "", job.ReasonArrayLimit:
		if j.EligibleTime == 0 || j.EligibleTime > s.now {
			j.EligibleTime = s.now
		}
	default:
		j.EligibleTime = 0
	}
	if s.hopeless(j) {
		s.agenda.review.Insert(j.Id)
	}
}

func (s *State) obstacle(r record) (reason, cause string) {
	switch j := r.job; {
	case j.Hold == api.Hold_HELD_BY_USER && job.HeldAtRequeue(j):
		return job.ReasonHeldByUser, j.Cause
	case j.Hold == api.Hold_HELD_BY_USER:
		return job.ReasonHeldByUser, ""
	case j.Hold == api.Hold_HELD_BY_ADMIN:
		return job.ReasonHeldByAdmin, ""
	case r.run != nil:
		return job.ReasonNodeDown, fmt.Sprintf("its last run may still be going on %s, which fell silent; "+
			"it starts again once that host answers, or after `scontrol release %s`", hostlist.Fold(r.run.Unconfirmed), job.Label(j))
	case neverMet(j.Dependency):
		return job.ReasonDependencyFailed, ""
	case j.Dependency != nil:
		return job.ReasonDependency, ""
	case j.Queueing.Begin > s.now:
		return job.ReasonBeginTime, ""
	case j.Array.GetMaxRunning() > 0 && s.room(j) == 0:
		return job.ReasonArrayLimit, ""
	}
	return "", ""
}

// hopeless reports whether j is to be cancelled for a dependency that failed.
func (s *State) hopeless(j *api.Job) bool {
	return neverMet(j.Dependency) && chosen(j.Queueing.KillOnInvalidDependency, s.config.Jobs.GetKillInvalidDependents())
}

func chosen(choice api.Choice, otherwise bool) bool {
	return choice == api.Choice_YES || choice == api.Choice_UNSTATED && otherwise
}

// lastStart is the first second at which j could no longer meet its deadline, or 0.
func lastStart(j *api.Job) int64 {
	q := j.Queueing
	if q.Deadline == 0 {
		return 0
	}
	need := q.TimeMin
	if need <= 0 {
		need = max(0, q.TimeLimit)
	}
	return max(1, q.Deadline-need+1)
}

func (s *State) reviewWaiting(old record) {
	if last := lastStart(old.job); last != 0 && last <= s.now {
		s.conclude(old, ending{state: api.JobState_DEADLINE, reason: job.ReasonDeadline, cause: "it could no longer end by its deadline"})
		return
	}
	if s.hopeless(old.job) {
		s.conclude(old, ending{
			state: api.JobState_CANCELLED, reason: job.ReasonDependencyFailed,
			cause: "its dependency can never be met: " + job.DependencyText(old.job.Dependency),
		})
		return
	}
	r := old.edit()
	if over := r.run.GetSurelyOver(); over != 0 && over <= s.now {
		r.run = nil
	}
	s.assess(r)
	if r.run != old.run || r.job.Reason != old.job.Reason || r.job.Dependency != old.job.Dependency {
		s.put(r)
	}
}

func offered(j *api.Job) bool { return j != nil && j.State == api.JobState_PENDING && j.Reason == "" }
