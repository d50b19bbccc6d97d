package keeper

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// sattach begins with the ends of the last few pieces of output.
	recentPieces = 64
	recentBytes  = 1 << 10
	// maxWatcherBacklog drops an sattach that falls behind, as the step must not wait for it.
	maxWatcherBacklog = 64 << 20
	// inspectTimeout is how long sstat waits for the nodes.
	inspectTimeout = 5 * time.Second
)

// show passes an event to those who have attached, and remembers output for those who will.
func (m *managed) show(event *hostpb.StepEvent) {
	for s := range m.watchers {
		if s.Send(event); s.Backlog() > maxWatcherBacklog {
			s.Close()
		}
	}
	if out := event.GetOutput(); out != nil {
		tail := out.Data[max(0, len(out.Data)-recentBytes):]
		if len(tail) < len(out.Data) {
			tail = tail[bytes.IndexByte(tail, '\n')+1:]
		}
		kept := &hostpb.TaskOutput{Rank: out.Rank, Stderr: out.Stderr, Notice: out.Notice, Data: bytes.Clone(tail)}
		m.recent = append(m.recent[max(0, len(m.recent)+1-recentPieces):], &hostpb.StepEvent{Node: event.Node, Event: &hostpb.StepEvent_Output{Output: kept}})
	}
}

// serveWatcher attaches a caller to a running step.
func (r *run) serveWatcher(s *session, id int32) error {
	r.mu.Lock()
	m := r.steps[id]
	if m == nil || m.world == nil || id == job.BatchStep {
		r.mu.Unlock()
		return fault.Hintf(fault.InvalidJob, "job %d has no step %s that was started by srun and still runs", r.id.job, job.StepLabel(id))
	}
	if m.watchers == nil {
		m.watchers = map[*session]struct{}{}
	}
	m.watchers[s] = struct{}{}
	grant := m.grant()
	grant.Relayed, grant.World, grant.ReadOnly = s.caller.relayed, m.world, !r.obeys(s.caller)
	s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Allocated{Allocated: grant}})
	for _, event := range m.recent {
		s.Send(event)
	}
	r.mu.Unlock()

	receiveAll(s.Link, func(input *hostpb.StepInput) {
		r.mu.Lock()
		defer r.mu.Unlock()
		if !grant.ReadOnly {
			m.fromTerminal(s, input)
		}
	})
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(m.watchers, s)
	return nil
}

// serveInspection sends the status of each node of the running steps, in order.
func (r *run) serveInspection(s *session, ref *hostpb.StepRef) error {
	var answers []chan *hostpb.NodeStatus
	r.mu.Lock()
	for _, id := range slices.Sorted(maps.Keys(r.steps)) {
		if ref.Step != nil && id != *ref.Step || id <= firstHelper {
			continue
		}
		for _, n := range r.steps[id].nodes {
			if !n.ended {
				answer := make(chan *hostpb.NodeStatus, 1)
				answers, n.askers = append(answers, answer), append(n.askers, answer)
				n.inbox.push(&hostpb.StepInput{Input: &hostpb.StepInput_Inspect{Inspect: true}})
			}
		}
	}
	r.mu.Unlock()
	timeout := time.After(inspectTimeout)
	for _, answer := range answers {
		select {
		case status := <-answer:
			if status != nil {
				s.Send(&hostpb.StepEvent{Event: &hostpb.StepEvent_Status{Status: status}})
			}
		case <-timeout:
			return fault.Hintf("Socket timed out on send/recv operation", "a node of job %d did not answer within %v", r.id.job, inspectTimeout)
		}
	}
	finish(s.Link)
	return nil
}

func (n *member) answer(status *hostpb.NodeStatus) {
	for _, asker := range n.askers {
		asker <- status
	}
	n.askers = nil
}
