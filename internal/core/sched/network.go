package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/core/topology"
)

// defaultSwitchWait is how long --switches holds a job back when it names no time, as in Slurm.
const defaultSwitchWait = 5 * minute

// networkProbes bounds one search of a network. A job that it does not place waits, as it would for busy nodes.
const networkProbes = 1_000_000

// limitSwitches holds an attempt to --switches until it has waited long enough.
func (p *pass) limitSwitches(a *attempt) {
	if a.Switches == 0 || a.partition.network == nil {
		return
	}
	until := int64(never)
	if a.SwitchWait >= 0 {
		until = a.waiter.since + cmp.Or(a.SwitchWait, defaultSwitchWait)
	}
	if p.now < until {
		a.switches, p.memo.wake = count(a.Switches), min(p.memo.wake, until)
	}
}

// nearest lets the network choose among the nodes with room. plain is the choice that was made without it.
func (s *placer) nearest(q *query, fixed, plain []nodePick, nodes bitset.Set) *placement {
	network := q.partition.network
	if len(plain) == 1 && !network.Isolates() {
		return &placement{picks: plain}
	}
	request := topology.Request{
		Required: nodesOf(fixed), MinNodes: q.minNodes, MaxNodes: min(q.maxNodes, len(s.nodeStates)), MaxSwitches: q.switches,
	}
	if len(plain) > count(q.Segment) {
		request.Segment, request.Spread, request.Consolidate = count(q.Segment), q.SpreadSegments, q.ConsolidateSegments
	}
	if network.Isolates() {
		request.Idle = s.idleFor(q)
	}
	found := slices.Clone(fixed)
	if q.Contiguous {
		found, request.Required, nodes = plain, nodesOf(plain), nil
	}
	have := tallyOf(found)
	tiers := s.preferred()
	for i, tier := range tiers {
		for c := range s.candidates(q, nodes, tier) {
			found = append(found, c)
			have.add(c.portion, 1)
		}
		moreTiers := i < len(tiers)-1
		if !q.metBy(have) || q.greedy && len(found) < len(plain) || moreTiers && s.searchedEnough() {
			continue
		}
		for _, r := range s.requestsFor(q, request, found, len(plain)) {
			effort := topology.Effort{Limit: networkProbes}
			r.Effort = &effort
			chosen, ok := network.Place(r)
			s.charge(len(found) + effort.Probes)
			if !ok {
				continue
			}
			picks := slices.DeleteFunc(slices.Clone(found), func(c nodePick) bool { return !chosen.Nodes.Has(c.node.index) })
			if q.metBy(tallyOf(picks)) {
				return &placement{picks: picks, transit: chosen.Transit}
			}
		}
	}
	return nil
}

// requestsFor returns the ways to put a query to the network, best first. The network weighs one
// amount, so a job that counts both tasks and GPUs falls back on nodes that each take an even part.
func (s *placer) requestsFor(q *query, r topology.Request, found []nodePick, nodes int) (list []topology.Request) {
	r.Suitable = nodesOf(found)
	if q.greedy {
		list = append(list, r)
	}
	if q.tasks == 0 && q.pooled == 0 {
		r.MaxNodes = r.MinNodes
		return append(list, r)
	}
	weighed := r
	weighed.Capacity, weighed.Total = make([]int, len(s.nodeStates)), cmp.Or(q.pooled, q.tasks)
	for _, c := range found {
		weighed.Capacity[c.node.index] = cmp.Or(c.units, c.tasks)
	}
	list = append(list, weighed)
	if q.tasks > 0 && q.pooled > 0 {
		r.MinNodes, r.MaxNodes = nodes, nodes
		r.Suitable = nodesOf(slices.DeleteFunc(slices.Clone(found), func(c nodePick) bool {
			return c.tasks*nodes < q.tasks || c.units*nodes < q.pooled
		})).Union(r.Required)
		list = append(list, r)
	}
	return list
}

// idleFor returns the nodes that nothing else needs during a query.
func (s *placer) idleFor(q *query) (idle bitset.Set) {
	if q.idle {
		return q.among
	}
	s.charge(len(s.nodeStates))
	for i := range q.among.All() {
		n := s.nodeStates[i]
		s.scratch.free = n.available(s.scratch.free, q.span, q.now)
		if s.scratch.free[cpuCount] == n.total[cpuCount] && !s.shutOut(q, n) {
			idle.Add(i)
		}
	}
	return idle
}
