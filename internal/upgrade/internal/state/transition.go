package state

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// Every change of a job's state is in this file:
//
//	PENDING --start--> RUNNING <--suspend, resume--> SUSPENDED
//	   |                  |stop                          |stop
//	   |abandon           +---------> completing <-------+
//	   |                                  |finish, once its hosts have confirmed
//	   +-------------> ended <------------+--requeue--> PENDING

// overMargin is how long after its limit and KillWait a run on a silent host is taken to be over.
const overMargin = 60

// ending is why and how a job or a run ends.
type ending struct {
	state         api.JobState
	reason, cause string
	exit          *api.Exit
	// at is when it ended, if that was before now.
	at     int64
	by     *uint32
	sequel logpb.Sequel
}

func (s *State) record(j *api.Job, e ending) {
	j.State, j.Cause, j.CancelledBy, j.EndTime = e.state, e.cause, e.by, earliest(e.at, s.now)
	if e.exit != nil {
		j.Exit = e.exit
	}
	if e.reason != "" {
		j.Reason = e.reason
	}
}

// start runs a job, or the lowest of an array's waiting tasks.
func (s *State) start(r record, plan *logpb.Start) {
	if waiting := job.Tasks(r.job.Array.GetWaiting()); len(waiting) > 0 {
		r = s.carve(r, job.OneTask(waiting[0].First))
	} else {
		r = r.edit()
	}
	j := r.job
	j.Program = r.payload.program(j)
	j.State, j.StartTime, j.Reason, j.Cause = api.JobState_RUNNING, s.now, "", ""
	j.Allocation, j.TimeLimit, j.Priority = plan.Allocation, plan.TimeLimit, plan.Priority
	var hosts []string
	for _, share := range plan.Allocation.Shares {
		hosts = append(hosts, share.Host)
	}
	slices.Sort(hosts)
	r.run = &logpb.RunState{Run: j.Run, Awaited: slices.Compact(hosts), Epoch: s.epoch}
	s.put(r)
}

// suspend takes an edited job.
func (s *State) suspend(r record) {
	r.job.State, r.job.SuspendTime = api.JobState_SUSPENDED, s.now
	s.put(r)
}

func (s *State) resume(r record) {
	r = r.edit()
	r.job.SuspendedFor += s.now - r.job.SuspendTime
	r.job.State, r.job.SuspendTime, r.job.Cause, r.job.PreemptTime = api.JobState_RUNNING, s.now, "", 0
	s.put(r)
}

// conclude ends a job or its run, or has it wait again, from whatever state it is
// in. The parts of a heterogeneous job go together, except that one which does
// not run the script may end early.
func (s *State) conclude(r record, e ending) {
	alone := r.job.Component == nil || r.job.Component.Offset > 0 && job.Active(r.job) && e.sequel == logpb.Sequel_SEQUEL_END
	s.concludePart(r, e)
	if alone {
		return
	}
	if e.state != api.JobState_FAILED { // the script's failure is that of every part
		e.exit = nil
	}
	for _, part := range s.Components(r.job) {
		if part.Id != r.job.Id {
			s.concludePart(s.get(part.Id), e)
		}
	}
}

func (s *State) concludePart(r record, e ending) {
	again := e.sequel != logpb.Sequel_SEQUEL_END
	switch r = r.edit(); {
	case job.Active(r.job), r.job.Completing && !again && r.run.Sequel != e.sequel:
		s.stop(r, e)
	case r.job.Completing && again:
		r.editRun().Sequel = e.sequel
		s.put(r)
	case r.pending() && !again:
		s.abandon(r, e)
	case job.Ended(r.job) && again:
		s.requeue(r, e.sequel)
	}
}

func (s *State) abandon(r record, e ending) {
	s.record(r.job, e)
	s.archive(r)
	s.put(r)
}

// stop settles the outcome of a run, and has its hosts end it.
func (s *State) stop(r record, e ending) {
	if r.job.State == api.JobState_SUSPENDED {
		r.job.SuspendedFor += max(0, earliest(e.at, s.now)-r.job.SuspendTime)
	}
	s.record(r.job, e)
	r.job.Completing = true
	r.editRun().Sequel = e.sequel
	s.proceed(r)
}

// proceed stores an edited job that is completing, and finishes it if it awaits no host that can answer.
func (s *State) proceed(r record) {
	run := r.editRun()
	for _, host := range run.Awaited {
		if s.Silent(host) {
			run.Awaited, run.Unconfirmed = without(run.Awaited, host), append(slices.Clip(run.Unconfirmed), host)
		}
	}
	s.complete(r)
}

// complete is proceed for a job whose silent hosts are already set apart.
func (s *State) complete(r record) {
	if len(r.run.Awaited) > 0 {
		s.put(r)
		return
	}
	s.finish(r)
}

// finish frees a run's nodes and sends it to history.
func (s *State) finish(r record) {
	j, run := r.job, r.run
	j.Completing = false
	for _, step := range run.Steps {
		s.effects.Steps = append(s.effects.Steps, cutShort(step, j))
	}
	for _, share := range j.Allocation.Shares {
		s.leaveNode(share.Node)
	}
	transit, _ := hostlist.Expand(j.Allocation.TransitNodes) // the scheduler wrote it
	for _, name := range transit {
		s.leaveNode(name)
	}
	r.run = nil
	if len(run.Unconfirmed) > 0 {
		r.run = &logpb.RunState{Run: run.Run, Unconfirmed: run.Unconfirmed, Epoch: run.Epoch, SurelyOver: s.surelyOver(j)}
	}
	s.archive(r)
	if run.Sequel == logpb.Sequel_SEQUEL_END {
		s.put(r)
		return
	}
	// Usage is charged from a record that has its end, and dependents must not see the job as over.
	last := r.edit()
	last.job.Completing = true
	s.put(last)
	s.requeue(r.edit(), run.Sequel)
}

// surelyOver is when a keeper that we cannot reach will have ended j by its own clock, or 0.
func (s *State) surelyOver(j *api.Job) int64 {
	overrun := max(s.config.Launch.GetOverTimeLimit(), s.partitions[j.Allocation.Partition].GetOverTimeLimit())
	unlimited := s.config.Launch.GetOverTimeLimit() < 0 || s.partitions[j.Allocation.Partition].GetOverTimeLimit() < 0
	if j.TimeLimit <= 0 || j.SuspendTime != 0 || unlimited {
		return 0
	}
	// The keeper counts from when it got the order, which can be as late as now.
	return s.now + j.TimeLimit + overrun + s.config.Launch.GetKillWait() + overMargin
}

// requeue makes an edited job whose run is over wait again.
func (s *State) requeue(r record, sequel logpb.Sequel) {
	j := r.job
	j.Run++
	j.Revision++
	j.State, j.Allocation, j.TimeLimit, j.Priority = api.JobState_PENDING, nil, j.Queueing.TimeLimit, 0
	j.SubmitTime, j.EligibleTime, j.StartTime, j.EndTime = s.now, 0, 0, 0
	j.SuspendTime, j.SuspendedFor, j.PreemptTime = 0, 0, 0
	j.Exit, j.DerivedExit, j.CancelledBy = nil, nil, nil
	switch sequel {
	case logpb.Sequel_SEQUEL_REQUEUE_HELD:
		j.Hold, j.Cause = max(j.Hold, api.Hold_HELD_BY_USER), job.RequeuedHeld
	case logpb.Sequel_SEQUEL_SPECIAL_EXIT:
		j.Hold, j.Cause = max(j.Hold, api.Hold_HELD_BY_USER), job.SpecialExit
	}
	s.put(r)
}

func (s *State) archive(r record) {
	run := EndedRun{Job: r.job}
	if r.payload != nil {
		run.Script, run.Whole = r.payload.script, r.payload.whole
	}
	s.effects.Ended = append(s.effects.Ended, run)
}

// requeueable reports whether j can run again after a run that was cut short.
func (s *State) requeueable(j *api.Job) bool {
	return j.Kind == api.JobKind_BATCH && chosen(j.Queueing.Requeue, s.config.Jobs.GetRequeue()) &&
		len(s.Components(j)) >= int(j.Component.GetSize())
}

func (s *State) requeueIfAllowed(j *api.Job) logpb.Sequel {
	if s.requeueable(j) {
		return logpb.Sequel_SEQUEL_REQUEUE
	}
	return logpb.Sequel_SEQUEL_END
}
