package sched

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// A running job whose nodes have failed waits for others through a stand-in: a record with the job's id that asks for just those
// nodes. So the wait has all that any job's has, such as a backfill reservation, preemption and a cause. A stand-in ranks
// ahead of the queue. No limit of the accounts binds it, as it only takes back what its job was allowed.

// isStandIn tells one from the other records in the queue, which are all pending.
func isStandIn(j *api.Job) bool { return j.State == api.JobState_RUNNING }

// standInFor returns what a job waits for as it runs, or nil. That is as many of its next vacancies as can be filled.
func (s *Scheduler) standInFor(j *api.Job) *api.Job {
	if !job.AwaitsNodes(j) || j.PreemptTime != 0 {
		return nil
	}
	vacancies := job.NextVacancies(j.Allocation)
	lost, r := vacancies[0].Share, proto.CloneOf(j.Resources)
	job.OnEachNode(r, uint64(max(1, lost.Tasks)), func(g *api.GresRequest) (units uint64) {
		for _, held := range lost.Gres {
			if held.Name == g.Name && (g.Type == "" || g.Type == held.Type) {
				units += held.Count
			}
		}
		return units
	})
	r.MinNodes, r.MaxNodes, r.MinCpusPerNode = 1, uint32(len(vacancies)), lost.UsableCpus
	r.Nodes, r.AvoidedNodes = "", job.NodeList(job.Occupied(j.Allocation))
	// The rest is about the job's nodes taken together, or was settled when it started.
	r.SpareNodes, r.NodeCounts, r.Licenses, r.Stated, r.Distribution = 0, nil, nil, nil, nil
	r.Contiguous, r.Spread, r.UseMinNodes, r.Switches = false, false, false, 0
	r.Segment, r.SpreadSegments, r.ConsolidateSegments, r.BatchFeatures = 0, false, false, ""
	r.Constraint, r.Prefer = s.featuresLike(lost.Node, r.Constraint), s.featuresLike(lost.Node, r.Prefer)
	if job.MemoryReductions(j.Allocation) > 0 {
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, lost.MemoryMib
	}
	standIn, q := job.Copy(j), j.Queueing
	standIn.Resources, standIn.Component, standIn.Array = r, nil, nil
	standIn.Queueing = &api.Queueing{
		Partitions: job.Partitions(j), Account: q.GetAccount(), Qos: q.GetQos(), Reservation: job.Reservation(j),
	}
	return standIn
}

// featuresLike turns a constraint on a job's nodes together, such as [a*2&b*2] or [rack1|rack2], into one on a single node:
// that it has those of the features named which a failed node had.
func (s *Scheduler) featuresLike(failed, constraint string) string {
	if !strings.ContainsAny(constraint, "[*") {
		return constraint
	}
	var kept []string
	for name := range strings.FieldsFuncSeq(constraint, func(r rune) bool { return strings.ContainsRune("[]()&|,*", r) }) {
		if n := s.byName[failed]; n != nil && slices.Contains(n.spec.Features, name) {
			kept = append(kept, name)
		}
	}
	return strings.Join(kept, "&")
}

// timeLeft is the limit under which a stand-in would get its nodes at a time, or -1.
func timeLeft(standIn *api.Job, at int64) int64 {
	if due := job.Due(standIn); due != 0 {
		return max(1, due-at)
	}
	return -1
}

// setSparesAside makes spares of the last of an allocation's nodes that the job did not name, and moves them to its end.
func (q *query) setSparesAside(a *api.Allocation, picks []nodePick) {
	left := q.spares
	for i, share := range slices.Backward(a.Shares) {
		if left > 0 && !q.required.Has(picks[i].node.index) && share.Node != a.BatchNode {
			share.Spare = true
			left--
		}
	}
	spares := slices.DeleteFunc(slices.Clone(a.Shares), func(share *api.Share) bool { return !share.Spare })
	a.Shares = append(slices.DeleteFunc(a.Shares, (*api.Share).GetSpare), spares...)
	a.Nodes = job.NodeList(a.Shares)
}
