package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/topology"
)

// nearest lets the network choose among the nodes with room. plain is the choice that was made without it.
func (s *Scheduler) nearest(q *query, fixed, plain []seat, nodes bitset.Set) *placement {
	network := q.partition.network
	if len(plain) == 1 && !network.Isolates() {
		return &placement{seats: plain}
	}
	request := topology.Request{Required: nodesOf(fixed), MinNodes: q.minNodes, MaxNodes: min(q.maxNodes, len(s.hosts))}
	if network.Isolates() {
		request.Idle = q.among
	}
	found := slices.Clone(fixed)
	if q.Contiguous {
		found, request.Required, nodes = plain, nodesOf(plain), nil
	}
	for _, tier := range q.catalogue.tiers {
		found = slices.AppendSeq(found, s.candidates(q, nodes, tier))
		if !q.metBy(tallyOf(found)) || q.greedy && len(found) < len(plain) {
			continue
		}
		for _, r := range s.requestsFor(q, request, found, len(plain)) {
			chosen, ok := network.Place(r)
			if !ok {
				continue
			}
			seats := slices.DeleteFunc(slices.Clone(found), func(c seat) bool { return !chosen.Nodes.Has(c.host.index) })
			if q.metBy(tallyOf(seats)) {
				return &placement{seats: seats}
			}
		}
	}
	return nil
}

// requestsFor returns the ways to put a query to the network, best first. The network weighs one
// amount, so a job that counts both tasks and GPUs falls back on nodes that each take an even part.
func (s *Scheduler) requestsFor(q *query, r topology.Request, found []seat, nodes int) (list []topology.Request) {
	r.Suitable = nodesOf(found)
	if q.greedy {
		list = append(list, r)
	}
	if q.tasks == 0 && q.pooled == 0 {
		r.MaxNodes = r.MinNodes
		return append(list, r)
	}
	weighed := r
	weighed.Capacity, weighed.Total = make([]int, len(s.hosts)), cmp.Or(q.pooled, q.tasks)
	for _, c := range found {
		weighed.Capacity[c.host.index] = cmp.Or(c.units, c.tasks)
	}
	list = append(list, weighed)
	if q.tasks > 0 && q.pooled > 0 {
		r.MinNodes, r.MaxNodes = nodes, nodes
		r.Suitable = nodesOf(slices.DeleteFunc(slices.Clone(found), func(c seat) bool {
			return c.tasks*nodes < q.tasks || c.units*nodes < q.pooled
		})).Union(r.Required)
		list = append(list, r)
	}
	return list
}
