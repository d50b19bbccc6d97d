package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file changes the allocations of running jobs. Say that job 7 has nodes a, b and c, and runs srun --auto-resume.
//
//  1. An operator sets b down. lose takes it out of the job's shares, and leaves a vacancy in its place. b's share is kept
//     among those that are leaving, so the ledger still counts it.
//  2. b's keeper kills the tasks, runs the Epilog and says so. clear then frees the share. Had b fallen silent instead, the share
//     would have been freed at once, and its host counted as unconfirmed.
//  3. The scheduler is offered the vacancy, ahead of the queue, and plans a start of job 7 on d. fill puts d in b's place.
//
// With --no-kill there is no vacancy, and nor is there when a job is shrunk.

// lose takes failed nodes from a job, if it is active. Unless the job can go on without them, it ends as e says.
func (s *State) lose(r record, e *storepb.Ending, lost func(*api.Share) bool) {
	j := r.job
	if !job.Active(j) {
		return
	}
	switch replaces := r.run.AutoResume || j.Resources.GetSpareNodes() > 0; {
	case j.Configuring:
		s.takeBackStart(j)
	case !slices.ContainsFunc(j.Allocation.Shares, lost): // they had left it already
		s.putResized(r.edit())
	case lost(job.BatchShare(j)), !replaces && !j.Queueing.NoKill:
		s.endJob(r, e)
	default:
		failed := slices.DeleteFunc(slices.Clone(j.Allocation.Shares), func(share *api.Share) bool { return !lost(share) })
		cause := "it lost " + job.NodeList(failed) + ": " + e.Cause
		s.resize(r.edit(), cause, func(z *job.Resizing) { z.Lose(lost, replaces) })
	}
}

// shrink takes from a job what its owner gives up. The record is the caller's own.
func (s *State) shrink(r record, less *storepb.Shrink) {
	switch given := among(less.Nodes); {
	case !job.Launched(r.job), given(job.BatchShare(r.job)):
	case less.MemoryMib > 0:
		s.resize(r, less.Cause, func(z *job.Resizing) { z.LowerMemory(less.MemoryMib) })
	default:
		s.resize(r, less.Cause, func(z *job.Resizing) { z.GiveUp(given) })
	}
}

// among returns a test for the shares of some nodes.
func among(nodes []string) func(*api.Share) bool {
	sorted := slices.Sorted(slices.Values(nodes))
	return func(share *api.Share) bool {
		_, found := slices.BinarySearch(sorted, share.Node)
		return found
	}
}

// mayFill has the preconditions of a start that gives a running job new nodes.
func (s *State) mayFill(r record, start *storepb.Start) bool {
	j, shares := r.job, start.Allocation.GetShares()
	if j.Revision != start.Revision || len(shares) > len(job.NextVacancies(j.Allocation)) {
		return false
	}
	var names []string
	for _, share := range shares {
		// A host cannot join a run while it may still have processes from its last time in it.
		if s.HasRun(share.Host, j.Id, j.Run) && job.ShareOnHost(j.Allocation, share.Host) == nil {
			return false
		}
		names = append(names, share.Node)
	}
	return !slices.ContainsFunc(job.Occupied(j.Allocation), among(names)) &&
		s.free(start.Allocation) && s.powered(start.Allocation)
}

// fill carries out such a start, if it still can be.
func (s *State) fill(r record, start *storepb.Start) {
	if !s.mayFill(r, start) {
		return
	}
	run := r.editRun()
	run.Awaited = slices.Clone(run.Awaited)
	for _, share := range start.Allocation.Shares {
		run.Awaited = append(run.Awaited, share.Host)
	}
	slices.Sort(run.Awaited)
	run.Awaited = slices.Compact(run.Awaited)
	cause := "it was given " + job.NodeList(start.Allocation.Shares) + " in place of what had failed"
	s.resize(r.edit(), cause, func(z *job.Resizing) { z.Fill(start.Allocation.Shares) })
}

// resize changes the allocation of a record that is the caller's own.
func (s *State) resize(r record, cause string, change func(*job.Resizing)) {
	j := r.job
	z := job.Resize(j, s.now, cause)
	change(z)
	j.Allocation = z.Allocation(s.Partition(j.Allocation.Partition).GetBillingWeights(), s.config.Priority)
	j.Revision++
	s.putResized(r)
}

// putResized stores an active job, and gives up on its silent hosts and on the leaving shares that no keeper is going to clear.
func (s *State) putResized(r record) {
	s.stopAwaitingSilentHosts(&r)
	s.freeLeaving(r.job, func(share *api.Share) bool {
		_, awaited := slices.BinarySearch(r.run.Awaited, share.Host)
		return !awaited
	})
	s.put(r)
}

// clear frees nodes on which their keeper has ended a run.
func (s *State) clear(host string, nodes []*storepb.ClearedNode) {
	for len(nodes) > 0 {
		// A keeper may clear thousands of nodes of one job, and each change to the job counts all its shares again.
		id, run := nodes[0].JobId, nodes[0].Run
		var names []string
		for ; len(nodes) > 0 && nodes[0].JobId == id && nodes[0].Run == run; nodes = nodes[1:] {
			names = append(names, nodes[0].Node)
		}
		if s.HasRun(host, id, run) && job.Allocated(s.Job(id)) {
			r, named := s.get(id).edit(), among(names)
			s.freeLeaving(r.job, func(share *api.Share) bool { return share.Host == host && named(share) })
			s.put(r)
		}
	}
}

// freeLeaving drops some of the leaving shares of a job that is the caller's own.
func (s *State) freeLeaving(j *api.Job, cleared func(*api.Share) bool) {
	if !slices.ContainsFunc(j.Allocation.Leaving, cleared) {
		return
	}
	for _, share := range j.Allocation.Leaving {
		if cleared(share) {
			s.leaveNode(share.Node)
		}
	}
	j.Allocation = proto.CloneOf(j.Allocation)
	j.Allocation.Leaving = slices.DeleteFunc(j.Allocation.Leaving, cleared)
}
