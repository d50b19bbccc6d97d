package keeper

import (
	"bytes"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// setGrant takes a new grant, as when the authority is rotated or the job resized.
func (r *run) setGrant(grant []byte) {
	if bytes.Equal(grant, r.grant) {
		return
	}
	r.grant = grant
	for _, m := range r.steps {
		if m.tree != nil {
			m.tree.setGrant(grant)
		}
	}
}

// abandonPeers stops waiting for other hosts, which kill their tasks.
func (r *run) abandonPeers(cause string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.steps {
		if m.tree != nil {
			m.tree.abandonAll(func(string) string { return cause })
		}
	}
}

// branchID names one node of a step.
type branchID struct {
	run  runID
	step int32
	node uint32
}

func branchOf(launch *hostpb.NodeLaunch) branchID {
	s := launch.GetStep()
	return branchID{runID{s.GetJobId(), s.GetRun()}, s.GetId(), launch.GetNode()}
}

// farBranch is a branch that is not next to the manager at first. It may outlive the keeper's knowledge of its run.
type farBranch struct {
	*branch
	run *run
}

// serveLocalStep runs a node's tasks for the keeper that manages their step, and kills them if that keeper goes away.
func (r *run) serveLocalStep(s *session, launch *hostpb.NodeLaunch) error {
	b, err := r.branchFor(s, launch)
	if err != nil {
		return err
	}
	s.keepWaiting = func() bool { return !closed(r.halted) }
	if last := b.serve(s); !last || launch.Manager == "" {
		return nil
	}
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	delete(r.k.farBranches, branchOf(launch))
	if b.disturbed() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.spent[branchOf(launch)] = true
	}
	return nil
}

// branchFor starts a node's tasks or, if the manager calls about ones that have started, puts them on its link.
func (r *run) branchFor(s *session, launch *hostpb.NodeLaunch) (*branch, error) {
	id, fromManager := branchOf(launch), s.caller.peer == r.firstHost
	r.k.mu.Lock()
	defer r.k.mu.Unlock()
	if far, started := r.k.farBranches[id]; started {
		if !fromManager || !far.adopt(s) {
			return nil, fault.New(fault.AlreadyDone)
		}
		return far.branch, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.end != nil || r.id.run != launch.Step.Run || r.spent[id]:
		return nil, fault.New(fault.AlreadyDone)
	case !r.validLaunch(launch):
		return nil, fault.New(fault.BadRequest)
	}
	n := &stepNode{name: launch.Share.Node}
	b := newBranch(s, fromManager, launch, r.k.DialNode, r.halted,
		func(own *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) *queue[*hostpb.StepInput] {
			n.inbox = &r.startLocalStep(own, func(event *hostpb.StepEvent) {
				r.notePeerEvent(n, event)
				emit(event)
			}).inbox
			return n.inbox
		})
	r.peerSteps[n] = launch.Step.Id
	if launch.Manager != "" {
		r.k.farBranches[id] = farBranch{b, r}
	}
	return b, nil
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
	case len(launch.Below) > 0 && launch.TreeWidth == 0:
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
