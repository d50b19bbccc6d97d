package state

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/ledger"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Every change of a job's state is in this file:
//
//	PENDING ---start---> RUNNING <---suspend, resume---> SUSPENDED
//	   |                    | stopRun                        | stopRun
//	   | endWaiting         +----------> completing <--------+
//	   |                                     | freeNodes, once its hosts have confirmed
//	   +--------------> ended <--------------+---requeue---> PENDING
//
// A running job may first be configuring (configuring.go), and from there go back to PENDING.
// A retry (retry.go) also takes a job from ended to PENDING, even one that has been forgotten.
// endJob is the way in for all who want a job ended or requeued, and picks the arrow.
// The functions that it calls take a record that is already the caller's own copy.

// start runs a job whose record is the caller's own.
func (s *State) start(r record, plan *storepb.Start, configuring bool) {
	j := r.job
	j.Configuring = configuring
	j.Program = r.payload.program(j)
	j.State, j.StartTime, j.Reason, j.Cause = api.JobState_RUNNING, s.now, "", ""
	j.Allocation, j.TimeLimit, j.Priority = plan.Allocation, plan.TimeLimit, plan.Priority
	j.Queueing = job.Placed(j, plan.Allocation).Queueing
	var hosts []string
	for _, share := range plan.Allocation.Shares {
		hosts = append(hosts, share.Host)
	}
	slices.Sort(hosts)
	r.run = &storepb.RunState{Run: j.Run, Awaited: slices.Compact(hosts), Epoch: s.epoch}
	s.put(r)
}

func (s *State) suspend(r record) {
	r.job.State, r.job.SuspendTime = api.JobState_SUSPENDED, s.now
	s.put(r)
}

func (s *State) resume(r record) {
	r.job.SuspendedFor += s.now - r.job.SuspendTime
	r.job.State, r.job.SuspendTime, r.job.Cause, r.job.PreemptTime = api.JobState_RUNNING, s.now, "", 0
	s.put(r)
}

// EndsAlone reports whether an ending is of j's record only. The parts of a heterogeneous job
// end and are requeued together, except that one which does not run the script may end early.
func EndsAlone(j *api.Job, e *storepb.Ending) bool {
	return j.Component == nil || j.Component.Offset > 0 && job.Launched(j) && e.After == storepb.AfterRun_END
}

// endJob ends a job or its run, or has it wait again, from whatever state it is in.
func (s *State) endJob(r record, e *storepb.Ending) { s.endOwn(r.edit(), e) }

// endOwn is endJob for a record that is the caller's own.
func (s *State) endOwn(r record, e *storepb.Ending) {
	alone := EndsAlone(r.job, e)
	s.endPart(r, e)
	if alone {
		return
	}
	for _, part := range s.Components(r.job) {
		if part.Id != r.job.Id {
			s.endPart(s.get(part.Id).edit(), e)
		}
	}
}

func (s *State) endPart(r record, e *storepb.Ending) {
	again := e.After != storepb.AfterRun_END
	switch {
	case job.Active(r.job):
		s.stopRun(r, e)
	case r.job.Completing && again:
		r.editRun().After = e.After
		s.put(r)
	case r.job.Completing && r.run.After != storepb.AfterRun_END:
		s.stopRun(r, e) // it was to be requeued, and now is not
	case r.pending() && !again:
		s.endWaiting(r, e)
	case job.Ended(r.job) && again:
		r.job.Requeues = cmp.Or(e.Requeues, r.job.Requeues)
		s.requeue(r, e.After)
	}
}

func (s *State) writeOutcome(j *api.Job, e *storepb.Ending) {
	j.State, j.Cause, j.CancelledBy, j.EndTime = e.State, e.Cause, e.CancelledBy, units.Earliest(e.At, s.now)
	if e.Exit != nil {
		j.Exit = e.Exit
	}
	if e.Reason != "" {
		j.Reason = e.Reason
	}
	if e.Requeues != nil {
		j.Requeues = e.Requeues
	}
}

func (s *State) endWaiting(r record, e *storepb.Ending) {
	s.writeOutcome(r.job, e)
	s.sendToHistory(r, true)
	s.put(r)
}

// stopRun settles the outcome of a run. Marking it as completing is what has its hosts end it.
func (s *State) stopRun(r record, e *storepb.Ending) {
	if r.job.State == api.JobState_SUSPENDED {
		r.job.SuspendedFor += max(0, units.Earliest(e.At, s.now)-r.job.SuspendTime)
	}
	s.writeOutcome(r.job, e)
	r.job.Completing = true
	r.editRun().After = e.After
	if r.job.Configuring { // no host has it
		r.job.Configuring, r.job.StartTime, r.run.Awaited = false, r.job.EndTime, nil
	}
	s.stopAwaitingSilentHosts(&r)
	s.awaitHosts(r)
}

// stopAwaitingSilentHosts lets a completing job free its nodes though some of its hosts cannot confirm.
func (s *State) stopAwaitingSilentHosts(r *record) {
	run := r.editRun()
	var answering []string
	for _, host := range run.Awaited {
		if s.Silent(host) {
			run.Unconfirmed = append(slices.Clip(run.Unconfirmed), host)
		} else {
			answering = append(answering, host)
		}
	}
	run.Awaited = answering
}

// awaitHosts stores a completing job, and frees its nodes if no host is left to wait for.
func (s *State) awaitHosts(r record) {
	if len(r.run.Awaited) > 0 {
		s.put(r)
		return
	}
	s.freeNodes(r)
}

// freeNodes closes a run and sends it to history.
func (s *State) freeNodes(r record) {
	j, run := r.job, r.run
	j.Completing = false
	for _, step := range run.Steps {
		s.effects.Steps = append(s.effects.Steps, cutShort(step, j))
	}
	s.leaveNodes(j.Allocation)
	r.run = nil
	if len(run.Unconfirmed) > 0 {
		r.run = &storepb.RunState{Run: run.Run, Unconfirmed: run.Unconfirmed, Epoch: run.Epoch, SurelyOver: run.SurelyOver}
	}
	s.sendToHistory(r, run.After == storepb.AfterRun_END)
	if run.After == storepb.AfterRun_END {
		s.put(r)
		return
	}
	// The accounts charge a run from a record that has its end. It stays completing, or dependents would see the job as over.
	last := r.edit()
	last.job.Completing = true
	s.put(last)
	s.requeue(r.edit(), run.After)
}

func (s *State) leaveNodes(a *api.Allocation) {
	for _, share := range job.Occupied(a) {
		s.leaveNode(share.Node)
	}
	for _, name := range ledger.TransitNodes(a) {
		s.leaveNode(name)
	}
}

// requeue makes a job whose run is over wait again.
func (s *State) requeue(r record, after storepb.AfterRun) {
	j := r.job
	s.beginNextRun(j)
	s.deferAndAvoid(j)
	switch after {
	case storepb.AfterRun_REQUEUE_HELD:
		j.Hold, j.Cause = max(j.Hold, api.Hold_HELD_BY_USER), job.RequeuedHeld
	case storepb.AfterRun_SPECIAL_EXIT:
		j.Hold, j.Cause = max(j.Hold, api.Hold_HELD_BY_USER), job.SpecialExit
	}
	s.put(r)
}

func (s *State) beginNextRun(j *api.Job) {
	j.Run++
	j.Revision++
	waitAgain(j)
	j.SubmitTime, j.EligibleTime, j.EndTime = s.now, 0, 0
	j.Exit, j.DerivedExit, j.CancelledBy = nil, nil, nil
}

// waitAgain undoes what a start gave a job.
func waitAgain(j *api.Job) {
	j.Queueing = job.Choosing(j, job.RequestedQOS(j), j.Queueing.Reservation).Queueing
	j.State, j.Allocation, j.TimeLimit, j.Priority = api.JobState_PENDING, nil, j.Queueing.TimeLimit, 0
	j.StartTime, j.SuspendTime, j.SuspendedFor, j.PreemptTime, j.Stopped = 0, 0, 0, 0, false
}

// deferAndAvoid writes into a requeued job's request when it may start and which nodes it is to stay off. There the scheduler
// heeds them as it does --begin and --exclude, and an update can undo them.
func (s *State) deferAndAvoid(j *api.Job) {
	delay := s.config.Jobs.GetRequeueDelay()
	if j.Queueing.Expedite {
		delay = 0
	}
	if begin := max(j.Requeues.GetBegin(), s.now+delay); begin > max(s.now, j.Queueing.Begin) {
		j.Queueing = proto.CloneOf(j.Queueing)
		j.Queueing.Begin = begin
	}
	if j.Requeues != nil && j.Requeues.AvoidedNodes != j.Resources.AvoidedNodes {
		j.Resources = proto.CloneOf(j.Resources)
		j.Resources.AvoidedNodes = j.Requeues.AvoidedNodes
	}
}

func (s *State) sendToHistory(r record, last bool) {
	run := EndedRun{Job: r.job, Last: last, Payload: Payload{r.payload}}
	if r.payload != nil {
		run.WithCommandLine = r.payload.withCommandLine
	}
	s.effects.Ended = append(s.effects.Ended, run)
}

// Requeueable reports whether j can run again after a run that was cut short.
func (s *State) Requeueable(j *api.Job) bool {
	return j.Kind == api.JobKind_BATCH && chosen(j.Queueing.Requeue, s.config.Jobs.GetRequeue()) &&
		len(s.Components(j)) >= int(j.Component.GetSize())
}
