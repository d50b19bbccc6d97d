package keeper

import (
	"slices"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// An asynchronous step has no srun. It gets its number at once, waits among the other steps, and is started by the keeper. Its
// nodes open all its streams. It has no record until it starts, or is dropped.

// serveAsyncStep tells srun the step's number, lets it empty the output files, and then queues the step. It returns only when
// the step has ended, so that the step counts against its user's limits on calls for as long as the keeper holds its spec.
func (r *run) serveAsyncStep(s *session, spec *hostpb.StepSpec) error {
	if spec.Kind != hostpb.StepKind_STEP_ORDINARY || spec.Terminal != nil {
		return fault.Hintf(fault.BadRequest, "only an ordinary step with no terminal can be asynchronous")
	}
	spec.Parent = nil // nothing waits for it
	ended := make(chan struct{})
	m := &managedStep{r: r, spec: spec, dequeued: func() { close(ended) }}
	r.mu.Lock()
	offer, err := m.offer()
	r.mu.Unlock()
	if err != nil {
		return err
	}
	offer.Relayed = s.caller.relayed
	s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Allocated{Allocated: offer}})
	if input := (&hostpb.StepInput{}); s.Receive(input) != nil || input.GetStart() == nil {
		s.Close()
		return nil //nolint:nilerr // srun has gone, so there is nobody to tell
	}
	r.mu.Lock()
	if busy := m.try(); busy != nil {
		m.wait()
	}
	r.mu.Unlock()
	s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_End{End: offer.Step}})
	finish(s.Link)
	<-ended
	return nil
}

// offer refuses a step that could never run, and numbers any other.
func (m *managedStep) offer() (*hostpb.StepAllocation, error) {
	if m.r.end != nil {
		return nil, fault.New(fault.AlreadyDone)
	}
	shares, err := new(step.Ledger).Admit(m.r.job, m.spec, false)
	if err != nil {
		return nil, err
	}
	record := m.describe(shares)
	if _, err := step.NewPrograms(m.spec, int(record.Tasks)); err != nil {
		return nil, err
	}
	if record.Id, err = m.takeNumber(); err != nil {
		return nil, err
	}
	m.number = &record.Id
	offer := m.allocation()
	offer.Step, offer.Shares = record, shares
	return offer, nil
}

// dropQueued records the end of a step that never started. The caller takes it out of the queue.
func (m *managedStep) dropQueued(by *uint32) {
	record := m.describe(nil)
	record.Id, record.State, record.EndTime, record.CancelledBy = *m.number, api.JobState_CANCELLED, record.StartTime, by
	m.r.k.reports.step(m.r.owner.GetUid(), record)
	m.dequeued()
}

// cancelQueued drops the queued steps that a signal would have killed if they ran.
func (r *run) cancelQueued(s *hostpb.Signal) {
	one := s.Target == api.SignalTarget_TO_ONE_STEP
	kills := s.Signal == int32(syscall.SIGKILL) || s.Signal == 0 && one
	if !kills || s.Target == api.SignalTarget_TO_BATCH_SHELL {
		return
	}
	r.waiting = slices.DeleteFunc(r.waiting, func(m *managedStep) bool {
		named := m.spec.Async && (!one || *m.number == s.Step)
		if named {
			m.dropQueued(s.By)
		}
		return named
	})
	r.answerAwaiting()
}

// tellQueued sends an inspection the asynchronous steps that have yet to start.
func (r *run) tellQueued(s *session, ref *hostpb.StepRef) {
	for _, m := range r.waiting {
		if m.spec.Async && (ref.Step == nil || *ref.Step == *m.number) {
			queued := &api.Step{JobId: r.id.job, Run: r.id.run, Id: *m.number, State: api.JobState_PENDING}
			s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Status{Status: &hostpb.NodeStatus{Step: queued}}})
		}
	}
}

// serveAwait answers swait. own is the step that it runs in, if any, which could not end before it.
func (r *run) serveAwait(s *session, own *int32) error {
	r.mu.Lock()
	if r.awaiting == nil {
		r.awaiting = map[*session]*int32{}
	}
	r.awaiting[s] = own
	r.answerAwaiting()
	r.mu.Unlock()
	receiveAll(s.Link, func(*hostpb.StepInput) {})
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.awaiting, s)
	return nil
}

// answerAwaiting ends the calls of swait that have no step left to wait for.
func (r *run) answerAwaiting() {
	if len(r.awaiting) == 0 || slices.ContainsFunc(r.waiting, func(m *managedStep) bool { return m.spec.Async }) {
		return
	}
	for s, own := range r.awaiting {
		if !r.runsStepBut(own) {
			s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_End{End: &api.Step{JobId: r.id.job}}})
			s.Finish()
			delete(r.awaiting, s)
		}
	}
}

func (r *run) runsStepBut(own *int32) bool {
	for id := range r.steps {
		if id >= 0 && (own == nil || id != *own) {
			return true
		}
	}
	return false
}
