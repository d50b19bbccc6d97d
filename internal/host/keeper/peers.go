package keeper

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// startRemoteStep starts a localStep on another host. Pushing nil into inbox ends the link in good order, and hangUp ends it at
// once.
func (r *run) startRemoteStep(
	launch *hostpb.NodeLaunch, emit func(*hostpb.StepEvent),
) (inbox *queue[*hostpb.StepInput], hangUp func()) {
	ctx, hangUp := context.WithCancel(context.Background())
	inbox = &queue[*hostpb.StepInput]{}
	node := launch.Share.Node
	dial := func(ctx context.Context) (net.Conn, error) {
		r.mu.Lock()
		grant := r.grant // it is replaced when the authority is rotated
		r.mu.Unlock()
		return r.k.DialNode(ctx, grant, node)
	}
	go func() {
		defer hangUp()
		// While the link is down we cannot tell whether the tasks still run. So once they have started, we try to reconnect
		// until the controller declares their node failed.
		started := false
		persist := func(down time.Duration) bool { return started || down < longRunWait }
		link, err := wire.Call(ctx, dial, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Launch{Launch: launch}}, persist)
		if err != nil {
			emit(lostEvent(fmt.Sprintf("cannot reach %s: %v", node, err)))
			return
		}
		started = true
		inbox.serve(func(input *hostpb.StepInput) {
			switch {
			case input == nil:
				link.Finish()
				time.AfterFunc(abandonDelay, hangUp)
			case link.Backlog() > maxBacklog:
				hangUp()
			default:
				link.Send(input)
			}
		})
		for {
			event := &hostpb.StepEvent{}
			if err := link.Receive(event); err != nil {
				event = lostEvent("the keeper of " + node + " went away")
			} else if refusal := event.GetRefused(); refusal != nil {
				event = lostEvent(fmt.Sprintf("%s refused the step: %s", node, refusal.Message))
			}
			lost := event.GetNodeEnd().GetLost()
			emit(event)
			if lost {
				return
			}
		}
	}()
	return inbox, hangUp
}

// abandonPeers stops waiting for other hosts, which kill their tasks when the links close.
func (r *run) abandonPeers(cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.steps {
		for i := range m.nodes {
			m.abandonNode(i, cause)
		}
	}
}

// serveLocalStep runs a node's tasks for the keeper that manages their step, and kills them if that keeper goes away.
func (r *run) serveLocalStep(s *session, launch *hostpb.NodeLaunch) error {
	r.mu.Lock()
	var ls *localStep
	var err error
	switch {
	case r.end != nil || r.id.run != launch.Step.Run:
		err = fault.New(fault.AlreadyDone)
	case !r.validLaunch(launch):
		err = fault.New(fault.BadRequest)
	default:
		n := &stepNode{name: launch.Share.Node}
		ls = r.startLocalStep(launch, func(event *hostpb.StepEvent) {
			r.notePeerEvent(n, event)
			s.Send(event)
		})
		n.inbox, r.peerSteps[n] = &ls.inbox, launch.Step.Id
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	s.keepWaiting = func() bool { return !closed(r.halted) }
	receiveAll(s.Link, ls.inbox.push)
	// The link has ended, so the tasks must not wait for credit to send their output.
	ls.inbox.push(&hostpb.StepInput{Input: &hostpb.StepInput_Consumed{Consumed: math.MaxUint32}})
	if !closed(r.halted) {
		ls.inbox.push(stopInput(&hostpb.StepStop{State: api.JobState_CANCELLED, Silent: true}))
	}
	return nil
}

// notePeerEvent answers this host's own inspections of a step that another keeper manages.
func (r *run) notePeerEvent(n *stepNode, event *hostpb.StepEvent) {
	if event.GetStatus() == nil && event.GetNodeEnd() == nil {
		return // and the lock may be held
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	n.answer(event.GetStatus())
	if event.GetNodeEnd() != nil {
		delete(r.peerSteps, n)
	}
}

// validLaunch reports whether another keeper's launch makes sense, and stays within the job's share of this node.
func (r *run) validLaunch(launch *hostpb.NodeLaunch) bool {
	own := launch.GetShare()
	share := r.share(r.job, own.GetNode())
	switch {
	case share == nil, launch.Spec == nil, launch.Spec.Kind == hostpb.StepKind_STEP_BATCH:
		return false
	case !validWorld(launch.World), !placesShare(launch.World, own, launch.Node):
		return false
	case len(own.Tasks) == 0, len(own.Tasks) > step.MaxTasksPerNode:
		return false
	case slices.Max(own.Tasks) >= launch.Step.Tasks, launch.Step.Tasks > maxWorld:
		return false
	}
	usable := bitset.Set(own.Usable)
	return bitset.Set(share.Cpus).Contains(own.Cpus) && bitset.Set(own.Cpus).Contains(usable) && !usable.Empty()
}

func validWorld(w *hostpb.StepWorld) bool {
	ranks := w.GetNodeOfRank()
	return len(ranks) > 0 && len(ranks) <= maxWorld && len(w.Nodes) <= len(ranks) && int(slices.Max(ranks)) < len(w.Nodes)
}

// placesShare reports whether the world has a share's node at that index, and all the share's tasks on it.
func placesShare(w *hostpb.StepWorld, share *hostpb.StepShare, index uint32) bool {
	if int(index) >= len(w.Nodes) || w.Nodes[index] != share.Node {
		return false
	}
	return !slices.ContainsFunc(share.Tasks, func(task uint32) bool {
		rank := int(w.FirstRank) + int(task)
		return rank >= len(w.NodeOfRank) || w.NodeOfRank[rank] != index
	})
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
