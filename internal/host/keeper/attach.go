package keeper

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// sattach is first shown the last recentBytes of each of the last recentPieces pieces of output.
	recentPieces = 64
	recentBytes  = 1 << 10
	// inspectTimeout is how long sstat waits for the nodes.
	inspectTimeout = 5 * time.Second
)

// showAttached passes an event to those who have attached, and remembers output for those who will.
func (m *managedStep) showAttached(event *hostpb.StepEvent) {
	for s := range m.attached {
		s.Send(event)
		if s.Backlog() > maxAttachedBacklog {
			s.Close()
		}
	}
	if out := event.GetOutput(); out != nil {
		tail := out.Data[max(0, len(out.Data)-recentBytes):]
		if len(tail) < len(out.Data) {
			tail = tail[bytes.IndexByte(tail, '\n')+1:]
		}
		kept := &hostpb.TaskOutput{Rank: out.Rank, Stderr: out.Stderr, Notice: out.Notice, Data: bytes.Clone(tail)}
		if len(m.recent) == recentPieces {
			m.recent = m.recent[1:]
		}
		m.recent = append(m.recent, &hostpb.StepEvent{Node: event.Node, Event: &hostpb.StepEvent_Output{Output: kept}})
	}
}

// serveAttach joins sattach to a running step.
func (r *run) serveAttach(s *session, id int32) error {
	r.mu.Lock()
	m := r.steps[id]
	if m == nil || m.world == nil || id == job.BatchStep {
		r.mu.Unlock()
		return fault.Hintf(fault.InvalidJob, "job %d has no step %s that was started by srun and still runs",
			r.id.job, job.StepLabel(id))
	}
	if m.attached == nil {
		m.attached = map[*session]struct{}{}
	}
	m.attached[s] = struct{}{}
	allocation := m.allocation()
	allocation.Relayed, allocation.World, allocation.ReadOnly = s.caller.relayed, m.world, !r.controlledBy(s.caller)
	s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Allocated{Allocated: allocation}})
	for _, event := range m.recent {
		s.Send(event)
	}
	r.mu.Unlock()

	receiveAll(s.Link, func(input *hostpb.StepInput) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !allocation.ReadOnly {
			m.fromTerminal(s, input)
		}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(m.attached, s)
	return nil
}

// serveInspection sends sstat the status of each node of the running steps, in order.
func (r *run) serveInspection(s *session, ref *hostpb.StepRef) error {
	r.mu.Lock()
	r.tellQueued(s, ref)
	r.mu.Unlock()
	err := r.inspect(ref, func(status *hostpb.NodeStatus) {
		s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Status{Status: status}})
	})
	if err == nil {
		finish(s.Link)
	}
	return err
}

// inspect asks the nodes of running steps for their status, and hands over the answers in order.
func (r *run) inspect(ref *hostpb.StepRef, take func(*hostpb.NodeStatus)) error {
	var asked []*stepNode
	var answers []chan *hostpb.NodeStatus
	if ref.GetStep() == job.BatchStep {
		<-r.ready // so that the answer tells `sluice logs` that the script's files are open
	}
	ask := func(id int32, n *stepNode) {
		if (ref.Step == nil || id == *ref.Step) && id > firstInternal && !n.ended {
			answer := make(chan *hostpb.NodeStatus, 1)
			asked, answers = append(asked, n), append(answers, answer)
			n.statusWaiters = append(n.statusWaiters, answer)
			n.send(&hostpb.StepInput{Input: &hostpb.StepInput_Inspect{Inspect: true}})
		}
	}
	r.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(r.steps)) {
		for _, n := range r.steps[id].nodes {
			ask(id, n)
		}
	}
	byStep := func(a, b *stepNode) int { return cmp.Compare(r.peerSteps[a], r.peerSteps[b]) }
	for _, n := range slices.SortedFunc(maps.Keys(r.peerSteps), byStep) {
		ask(r.peerSteps[n], n)
	}
	r.mu.Unlock()
	timeout := time.After(inspectTimeout)
	for _, answer := range answers {
		select {
		case status := <-answer:
			if status != nil {
				take(status)
			}
		case <-timeout:
			r.mu.Lock()
			defer r.mu.Unlock()
			for i, n := range asked {
				n.statusWaiters = slices.DeleteFunc(n.statusWaiters, func(waiter chan *hostpb.NodeStatus) bool {
					return waiter == answers[i]
				})
			}
			return fault.Hintf("Socket timed out on send/recv operation", "a node of job %d did not answer within %v",
				r.id.job, inspectTimeout)
		}
	}
	return nil
}

func (n *stepNode) answer(status *hostpb.NodeStatus) {
	for _, waiter := range n.statusWaiters {
		waiter <- status
	}
	n.statusWaiters = nil
}
