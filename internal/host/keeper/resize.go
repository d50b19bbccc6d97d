package keeper

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// This file follows a running job's allocation as it changes. Nodes join and leave it one by one, each with its own Prolog and
// Epilog, as a host may serve several. The run's lock is held throughout, except in the goroutines.

// runNode is one of this host's nodes in a run, from its Prolog to its Epilog.
type runNode struct {
	share *api.Share
	// ready is closed once the Prolog has run.
	ready chan struct{}
}

// sharesHere are a job's shares of this host's nodes.
func (r *run) sharesHere(shares []*api.Share) []*api.Share {
	return slices.DeleteFunc(slices.Clone(shares), func(share *api.Share) bool { return share.Host != r.k.Host })
}

// remainingShares are those of the nodes that are due an Epilog at the run's end.
func (r *run) remainingShares() (shares []*api.Share) {
	for _, name := range slices.SortedFunc(maps.Keys(r.nodes), hostlist.Compare) {
		shares = append(shares, r.nodes[name].share)
	}
	return shares
}

// followResize acts on how the allocation of r.job differs from an earlier one.
func (r *run) followResize(old *api.Allocation) {
	a := r.job.Allocation
	if len(a.GetResizes()) == 0 && len(a.GetShares()) == len(old.GetShares()) {
		return
	}
	r.dropDepartedNodes(old)
	here := map[string]bool{}
	for _, share := range r.sharesHere(a.Shares) {
		here[share.Node] = true
		if n := r.nodes[share.Node]; n == nil {
			r.join(share)
		} else if share.MemoryMib < n.share.MemoryMib {
			n.share = share
			go r.lowerMemory(r.job, share)
		}
	}
	// The leader waits for each node that is leaving, though the order with which it joined may never have come.
	for _, share := range r.sharesHere(a.Leaving) {
		if !r.cleared[share.Node] {
			r.clear(share.Node, share.Lost)
		}
	}
	for name := range r.nodes {
		if !here[name] {
			r.clear(name, true)
		}
	}
	r.haltIfLeft()
}

// join gets a node ready that replaces one which failed.
func (r *run) join(share *api.Share) {
	j, n := r.job, &runNode{share, make(chan struct{})}
	r.nodes[share.Node] = n
	delete(r.cleared, share.Node)
	r.work.Go(func() {
		defer close(n.ready)
		<-r.ready
		if shares := []*api.Share{share}; !r.checkHost(shares) || !r.prolog(j, shares) {
			r.refused.Store(true)
		}
	})
}

// clear ends the run on a node that is leaving it, and tells the leader once others may have the node.
func (r *run) clear(name string, failed bool) {
	j, n := r.job, r.nodes[name]
	delete(r.nodes, name)
	if r.cleared == nil {
		r.cleared = map[string]bool{}
	}
	r.cleared[name] = true
	r.clearing++
	var steps []*localStep
	for ls := range r.localSteps {
		if ls.launch.Share.Node != name {
			continue
		}
		steps = append(steps, ls)
		if failed && r.firstHost != r.k.Host {
			// The first node's keeper may see these tasks die before its own order comes, and must not blame the program.
			ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: departure(name)}})
		}
		ls.inbox.push(stopInput(&hostpb.StepStop{Silent: true}))
	}
	r.work.Go(func() {
		for _, ls := range steps {
			<-ls.gone
		}
		r.mu.Lock()
		group := r.cgroups[name]
		delete(r.cgroups, name)
		r.mu.Unlock()
		if group != nil {
			_ = group.Kill(context.Background()) // an adopted connection is no step
			group.Close()
		}
		if n != nil {
			<-n.ready
			r.epilog(j, []*api.Share{n.share})
		}
		r.k.reports.cleared(r.id, name)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.clearing--
		r.haltIfLeft()
	})
}

// departure ends a step one of whose nodes has failed.
func departure(node string) *hostpb.StepStop {
	return &hostpb.StepStop{
		State: api.JobState_NODE_FAIL, DueTo: dueTo(api.JobState_NODE_FAIL), Cause: node + " is no longer part of the job",
	}
}

// haltIfLeft ends the run on a host that has no node in it any more.
func (r *run) haltIfLeft() {
	if len(r.job.Allocation.GetResizes()) > 0 && len(r.nodes)+r.clearing == 0 {
		r.haltLocked(&hostpb.StepStop{Silent: true}, &hostpb.RunEnd{State: api.JobState_CANCELLED})
	}
}

// dropDepartedNodes tells the steps that this host manages of the nodes that the job had, and has no more.
func (r *run) dropDepartedNodes(old *api.Allocation) {
	if r.firstHost != r.k.Host {
		return
	}
	// failed has those nodes, each with whether it failed or was given up.
	failed, joined := map[string]bool{}, map[string]uint32{}
	for _, share := range old.GetShares() {
		failed[share.Node], joined[share.Node] = true, share.Joined
	}
	for _, share := range r.job.Allocation.Shares {
		// A host may have left and joined again between two orders.
		if joined[share.Node] == share.Joined {
			delete(failed, share.Node)
		}
		r.resumption.noteReplacement(share)
	}
	for _, share := range r.job.Allocation.Leaving {
		if failed[share.Node] {
			failed[share.Node] = share.Lost
		}
	}
	for _, m := range r.steps {
		m.dropNodes(failed)
	}
	for name := range failed {
		delete(r.resumption.suspects, name)
	}
}

// dropNodes ends a step that has a node which failed. As in Slurm, one that loses a node which was given up goes on elsewhere.
func (m *managedStep) dropNodes(failed map[string]bool) {
	for i, share := range m.shares {
		hasFailed, departed := failed[share.Node]
		switch stop := departure(share.Node); {
		case !departed:
		case m.world == nil: // it will fail to start there
			m.nodeFailed = m.nodeFailed || hasFailed
		case m.nodes[i].remote != nil && hasFailed:
			m.nodes[i].remote.abandon(stop.Cause)
		case m.nodes[i].remote != nil:
			m.nodes[i].remote.bypass()
			m.after(m.r.k.config.Load().killWait()+abandonDelay, func() { m.nodes[i].remote.abandon(stop.Cause) })
		case hasFailed && !m.nodes[i].ended:
			m.nodeFailed = true
			m.halt(stop)
		}
	}
}

// lowerMemory holds the job to a share that has less memory than before.
func (r *run) lowerMemory(j *api.Job, share *api.Share) {
	r.mu.Lock()
	group := r.cgroups[share.Node]
	r.mu.Unlock()
	if group == nil {
		return
	}
	// With cgroups v2 the kernel kills until the job fits. With v1 it refuses, and the memory has been given to others by now.
	if err := group.LowerMemory(r.k.config.Load().jobLimits(j, share).Memory); err != nil {
		cause := fmt.Sprintf("the job's memory was lowered to %s, and it could not be held to that on %s: %v",
			units.Memory(share.MemoryMib), share.Node, innermost(err))
		r.halt(&hostpb.StepStop{State: api.JobState_OUT_OF_MEMORY, Cause: cause},
			&hostpb.RunEnd{State: api.JobState_OUT_OF_MEMORY, Reason: job.ReasonOutOfMemory, Cause: cause})
	}
}

// armMemoryUpdate has the first node's host measure a job that has --mem-update, once, when it has run for long enough.
func (r *run) armMemoryUpdate() {
	if update := r.job.Queueing.GetMemoryUpdate(); update != nil && r.firstHost == r.k.Host && !r.measured {
		r.at(seconds(update.Delay), func() {
			r.measured = true
			go r.reportMemory()
		})
	}
}

// reportMemory tells the leader how much the job's processes hold on its fullest node. It says nothing unless all answer.
func (r *run) reportMemory() {
	var most int64
	held := map[string]int64{}
	if err := r.inspect(&hostpb.StepRef{}, func(status *hostpb.NodeStatus) {
		for _, process := range status.Processes {
			held[status.Node] += process.Rss
		}
		most = max(most, held[status.Node])
	}); err == nil && most > 0 {
		r.k.reports.memory(r.id, most)
	}
}

func (r *reporter) cleared(id runID, node string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(noUser, &hostpb.Report{Cleared: []*hostpb.NodeCleared{{Id: id.proto(), Node: node}}})
}

func (r *reporter) memory(id runID, bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(noUser, &hostpb.Report{Memory: []*hostpb.MemoryUse{{Id: id.proto(), Bytes: bytes}}})
}
