package sched

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// Slurm's words for a job that waits for a block or a placement, and for one that none could ever hold.
const (
	reasonTopology = "No suitable topology unit found"

	badTopology fault.Kind = "Requested topology configuration is not available"
)

// A job with --exclusive=topo holds the other nodes of its base blocks or leaf switches as transit nodes.

// clearLeaves has the nodes whose leaves nothing else needs during a query.
func (s *placer) clearLeaves(q *query) bitset.Set {
	s.charge(len(s.nodeStates))
	var busy bitset.Set
	for _, n := range s.nodeStates {
		if s.scratch.free = n.available(s.scratch.free, q.span, q.now); s.scratch.free[cpuCount] < n.total[cpuCount] {
			busy.Add(n.index)
		}
	}
	return s.everywhere.Minus(q.partition.network.Leaves(busy))
}

// restOfLeaves has the nodes that a job holds beside its own. Those that are out of service or reserved are not its to hold,
// and must not keep it waiting.
func (s *placer) restOfLeaves(q *query, picks []nodePick) bitset.Set {
	own := nodesOf(picks)
	rest := q.partition.network.Leaves(own).Minus(own).Intersect(s.usable)
	for i := range rest.Clone().All() {
		if n := s.nodeStates[i]; s.shutOut(q, n) || s.offLimits(q, n) != nil {
			rest.Remove(i)
		}
	}
	return rest
}

// possibleTransit has the nodes that a job may have to wait for though it cannot run on them, as they are not among usable.
func (q *query) possibleTransit(usable bitset.Set) bitset.Set {
	switch network := q.partition.network; {
	case network == nil:
	case network.Isolates():
		return q.among.Minus(usable)
	case q.ownsLeaves:
		return network.Leaves(usable).Minus(usable)
	}
	return nil
}

// scattered says whether a job that does not fit waits only because the nodes with room are in the wrong places.
func (s *placer) scattered(a *attempt) *blocker {
	if !a.partition.network.Rigid() || a.ownsLeaves {
		return nil
	}
	q := a.query
	q.flat = true
	place := s.choose(&q)
	if place == nil {
		return nil
	}
	nodes, unit := len(place.picks), "one block"
	if len(a.partition.network.Sizes()) > 0 {
		unit = "one of the torus's placements"
	}
	cause := fmt.Sprintf("%d nodes have room for it, but not in %s", nodes, unit)
	if a.Segment > 0 && nodes > count(a.Segment) {
		cause = fmt.Sprintf("%d nodes have room for it, but not in segments of %d that are each in %s", nodes, a.Segment, unit)
	}
	return &blocker{reason: reasonTopology, cause: cause}
}

// misshapen says whether a job that fits nowhere is of a size that none of a torus's placements has.
func (s *placer) misshapen(sh *shape) *fault.Error {
	if !sh.partition.network.Rigid() {
		return nil
	}
	sizes := sh.partition.network.Sizes()
	suits := func(size int) bool { return sh.minNodes <= size && size <= sh.maxNodes || size == count(sh.Segment) }
	if len(sizes) == 0 || sh.minNodes == 1 || slices.ContainsFunc(sizes, suits) {
		return nil
	}
	return fault.Hintf(badTopology, "the placements of partition %s's torus have these numbers of nodes: %s",
		sh.partition.Name, strings.Trim(fmt.Sprint(sizes), "[]"))
}
