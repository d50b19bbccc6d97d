package state

import (
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// assess writes in a waiting job what keeps it from the scheduler. With no reason, nothing does.
func (s *State) assess(r record) {
	j := r.job
	if len(s.agenda.splits) > 0 && j.Dependency != nil && job.Count(j) > 1 {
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
	if s.cancelsForDependency(j) {
		s.agenda.review.Insert(j.Id)
	}
}

// obstacle is the first of the things that keep a waiting job from the scheduler.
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
			"it starts again once that host answers, or after `scontrol release %s`",
			hostlist.Fold(r.run.Unconfirmed), job.Label(j))
	case neverMet(j.Dependency):
		return job.ReasonDependencyFailed, ""
	case j.Dependency != nil:
		return job.ReasonDependency, ""
	case j.Queueing.Begin > s.now:
		return job.ReasonBeginTime, ""
	case j.Array.GetMaxRunning() > 0 && !s.hasQuota(j):
		return job.ReasonArrayLimit, ""
	}
	return "", ""
}

// cancelsForDependency reports whether j is to be cancelled for a dependency that failed.
func (s *State) cancelsForDependency(j *api.Job) bool {
	return neverMet(j.Dependency) && chosen(j.Queueing.KillOnInvalidDependency, s.config.Jobs.GetKillInvalidDependents())
}

// reviewFailedDependencies is for when the cluster begins to cancel such jobs. Left to their
// next review, they would end at different times on controllers that have different idle reviews to do.
func (s *State) reviewFailedDependencies() {
	for j := range s.Live {
		if neverMet(j.Dependency) {
			s.agenda.review.Insert(j.Id)
		}
	}
}

// chosen is a job's own choice, or else the cluster's.
func chosen(choice api.Choice, otherwise bool) bool {
	return choice == api.Choice_YES || choice == api.Choice_UNSTATED && otherwise
}

func (s *State) missedDeadline(j *api.Job) bool {
	at := job.LastStart(j.Queueing)
	return at != 0 && at <= s.now
}

// reviewWaiting ends a waiting job that can no longer run, or brings its reason up to date.
func (s *State) reviewWaiting(old record) {
	if s.missedDeadline(old.job) {
		s.endJob(old, &storepb.Ending{
			State: api.JobState_DEADLINE, Reason: job.ReasonDeadline, Cause: "it could no longer end by its deadline",
		})
		return
	}
	if s.cancelsForDependency(old.job) {
		s.endJob(old, &storepb.Ending{
			State: api.JobState_CANCELLED, Reason: job.ReasonDependencyFailed,
			Cause: "its dependency can never be met: " + job.DependencyText(old.job.Dependency),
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
