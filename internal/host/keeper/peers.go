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

// maxWorld is the most tasks that may start together.
const maxWorld = 1 << 22

// callPart starts a part on another host. A nil input ends the link in good order, and hangUp at once.
func (r *run) callPart(launch *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) (inbox *queue[*hostpb.StepInput], hangUp func()) {
	ctx, hangUp := context.WithCancel(context.Background())
	inbox = &queue[*hostpb.StepInput]{}
	node, grant := launch.Share.Node, r.grant
	dial := func(ctx context.Context) (net.Conn, error) { return r.k.DialNode(ctx, grant, node) }
	go func() {
		defer hangUp()
		// Tasks that have started are waited for until the controller gives their node up.
		started := false
		persist := func(down time.Duration) bool { return started || down < longPatience }
		link, err := wire.Call(ctx, dial, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Launch{Launch: launch}}, persist)
		if err != nil {
			emit(lostEvent(fmt.Sprintf("cannot reach %s: %v", node, err)))
			return
		}
		started = true
		inbox.serve(func(input *hostpb.StepInput) {
			if input != nil {
				link.Send(input)
				return
			}
			link.Finish()
			time.AfterFunc(abandonDelay, hangUp)
		})
		for {
			event := &hostpb.StepEvent{}
			if link.Receive(event) != nil {
				event = lostEvent("the keeper of " + node + " went away")
			} else if refusal := event.GetRefused(); refusal != nil {
				event = lostEvent(fmt.Sprintf("%s refused the step: %s", node, refusal.Message))
			}
			lost := event.GetNodeEnd().GetLost()
			if emit(event); lost {
				return
			}
		}
	}()
	return inbox, hangUp
}

// abandonPeers stops waiting for other hosts, which end their parts when the links close.
func (r *run) abandonPeers(cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.steps {
		for i := range m.nodes {
			m.lose(i, cause)
		}
	}
}

// servePart runs a part for the keeper that manages its step, and kills it if that keeper goes away.
func (r *run) servePart(s *session, launch *hostpb.NodeLaunch) error {
	r.mu.Lock()
	var p *part
	var err error
	switch {
	case r.end != nil || r.id.run != launch.Step.Run:
		err = fault.New(fault.AlreadyDone)
	case !r.covers(launch):
		err = fault.New(fault.BadRequest)
	default:
		p = r.startPart(launch, func(event *hostpb.StepEvent) { s.Send(event) })
	}
	r.mu.Unlock()
	if err != nil {
		return err
	}
	s.patient = func() bool { return !closed(r.halted) }
	receiveAll(s.Link, p.inbox.push)
	p.inbox.push(&hostpb.StepInput{Input: &hostpb.StepInput_Consumed{Consumed: math.MaxUint32}})
	if !closed(r.halted) {
		p.inbox.push(stopInput(&hostpb.StepStop{State: api.JobState_CANCELLED, Silent: true}))
	}
	return nil
}

// covers reports whether a launch makes sense, and stays within what the job holds here.
func (r *run) covers(launch *hostpb.NodeLaunch) bool {
	own := launch.GetShare()
	share := r.share(r.job, own.GetNode())
	return share != nil && launch.Spec != nil && launch.Spec.Kind != hostpb.StepKind_STEP_BATCH &&
		validWorld(launch.World) && hasPlace(launch.World, own, launch.Node) &&
		len(own.Tasks) > 0 && len(own.Tasks) <= step.MaxTasksPerNode && slices.Max(own.Tasks) < launch.Step.Tasks && launch.Step.Tasks <= maxWorld &&
		bitset.Set(share.Cpus).Contains(own.Cpus) && bitset.Set(own.Cpus).Contains(own.Usable) && !bitset.Set(own.Usable).Empty()
}

func validWorld(w *hostpb.StepWorld) bool {
	ranks := w.GetNodeOfRank()
	return len(ranks) > 0 && len(ranks) <= maxWorld && len(w.Nodes) <= len(ranks) && int(slices.Max(ranks)) < len(w.Nodes)
}

// hasPlace reports whether the world puts a node's share, and all its tasks, at that place.
func hasPlace(w *hostpb.StepWorld, share *hostpb.StepShare, place uint32) bool {
	return int(place) < len(w.Nodes) && w.Nodes[place] == share.Node && !slices.ContainsFunc(share.Tasks, func(task uint32) bool {
		rank := int(w.FirstRank) + int(task)
		return rank >= len(w.NodeOfRank) || w.NodeOfRank[rank] != place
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
