package sched

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// A query asks where a shape fits during a span of time.
type query struct {
	*shape
	span
	now int64
	uid uint32
	// own is the job's reservation.
	own *advanceReservation
	// among has the nodes to consider.
	among bitset.Set
	// idle takes every node to be free, and unreserved overlooks the operators' reservations.
	idle, unreserved bool
	// switches, unless 0, is the most leaf switches to span.
	switches int
	// joining uses only GPUs that are shared already.
	joining bool
	// apart uses only CPUs that no job has, though it may share them. flat overlooks the network.
	apart, flat bool
	// preempting says that the job starts only once the victims of this pass have gone.
	preempting bool
}

// A nodePick is a node with the largest portion of a job that it could take or, after deal, the portion that it is given.
type nodePick struct {
	node *nodeState
	portion
}

// A placement is where a job would run.
type placement struct {
	picks   []nodePick
	transit bitset.Set
	// preferred says that it meets --prefer.
	preferred bool
}

// scratch is memory that one search leaves for the next.
type scratch struct {
	free       amounts
	candidates []nodePick
	portions   []portion
	gains      []gain
	lookups    [2]lookup
}

// freeFor is what a query may use of a node, with GPUs counted as the job is given them. The next call overwrites it.
func (s *placer) freeFor(q *query, n *nodeState) amounts {
	free := s.wholeFreeFor(q, n)
	if q.sharesGPUs() {
		s.countVacancies(q, n, free)
	} else if q.bound {
		s.dropStrandedGPUs(q, n, free)
	}
	if q.jobsPerCPU > 0 {
		free[cpuCount] = max(0, free[cpuCount]) + int64(len(s.seats(q, n)))
	}
	return free
}

func (s *placer) wholeFreeFor(q *query, n *nodeState) amounts {
	if q.idle {
		s.scratch.free = append(s.scratch.free[:0], n.total...)
	} else {
		s.scratch.free = n.available(s.scratch.free, q.span, q.now)
	}
	if s.anyPartial {
		s.confine(q, n, s.scratch.free)
	}
	// Counts cannot say on which socket a free CPU is, nor on which side of a reservation one that jobs share.
	if q.partition.MaxCpusPerSocket > 0 || s.anyPartial && s.seated.Has(n.index) {
		s.scratch.free[cpuCount] = min(s.scratch.free[cpuCount], int64(s.openCPUs(q, n).Count()))
	}
	if q.partition.MaxCpusPerNode == 0 {
		return s.scratch.free
	}
	return q.capped(s.scratch.free, int64(q.partitionCPUs(n).Count()))
}

// neighbours yields the usages that are on a node when the query starts.
func (q *query) neighbours(n *nodeState) iter.Seq[*usage] {
	switch {
	case q.idle:
		return slices.Values(n.usages[:0])
	case q.start > q.now:
		return slices.Values(n.usages[n.dueBy(q.start):])
	}
	return slices.Values(n.usages)
}

func (s *placer) portionOn(q *query, n *nodeState) portion {
	s.charge(1 + len(q.gres) + len(n.edges)/4)
	if !q.idle && (s.shutOut(q, n) || (q.userExclusive || n.userExclusive > 0) && s.excludedByUser(q, n)) {
		return portion{}
	}
	free := s.freeFor(q, n)
	if q.whole {
		q.inFractions(n.hardware, free)
	}
	r := q.portionIn(n.hardware, free)
	if q.TasksPerSocket > 0 && !q.whole {
		r.tasks = min(r.tasks, q.socketTasks(n))
		if r.tasks < q.least {
			return portion{}
		}
	}
	if q.bound {
		r = s.boundPortion(q, n, r)
	}
	if q.placed != nil {
		if r.tasks < q.placed[n.index] {
			return portion{}
		}
		r.tasks = q.placed[n.index]
	}
	return r
}

// shutOut reports whether reservations, or the end of its pilot, keep the query off a node.
func (s *placer) shutOut(q *query, n *nodeState) bool {
	if s.ending > 0 && outlasts(q.span, n) {
		return true
	}
	if q.unreserved {
		return false
	}
	if own := q.own; own != nil {
		outside := !own.Flex && own.Nodes != "" && !own.nodes.Has(n.index)
		if outside || !reservation.OpenAt(own.Reservation, q.start) {
			return true
		}
	}
	return len(s.reservations) > 0 && s.calendarOf(n, q.own).closedBy(q.span) != nil
}

// excludedByUser reports whether --exclusive=user keeps the query and another user's job apart.
func (s *placer) excludedByUser(q *query, n *nodeState) bool {
	for used := range q.neighbours(n) {
		if used.run.job.Owner.GetUid() != q.uid && (q.userExclusive || s.isUserExclusive(used.run)) {
			return true
		}
	}
	return q.userExclusive &&
		slices.ContainsFunc(n.edges, func(e edge) bool { return e.backfill.active && e.span.overlaps(q.span) })
}

// choose finds nodes for a query and deals the job out over them, or returns nil.
//
// A request can multiply its alternatives: 256 node counts, each with hundreds of choices of features. They are tried in
// order only until the search has cost as much as a few dozen looks at every node. The job then waits for one of those.
func (s *placer) choose(q *query) *placement {
	s.charge(1)
	if q.minNodes > q.maxNodes || q.largest.tasks == 0 || s.Exhausted() || !q.idle && !s.licensesFree(q) {
		return nil
	}
	if q.sharesGPUs() && !q.joining && !q.idle && q.Prefer == "" && !q.greedy {
		if place := s.join(q); place != nil {
			return place
		}
	}
	if q.joins() && q.Prefer == "" && !q.greedy && !s.seated.Empty() {
		if place := s.spreadOut(q); place != nil {
			return place
		}
	}
	if q.ownsLeaves && !q.idle {
		narrow := *q
		narrow.among = q.among.Intersect(s.clearLeaves(q))
		q = &narrow
	}
	s.searchEnd = s.probes + searchProbes + searchProbesPerNode*int64(len(s.nodeStates))
	if len(q.NodeCounts) == 0 {
		return s.chooseInRange(q)
	}
	counts := slices.Backward(q.NodeCounts)
	if !q.greedy {
		counts = slices.All(q.NodeCounts)
	}
	most := 0
	for range s.candidates(q, q.suitable, q.suitable) {
		most++
	}
	sized, narrow := *q, *q.shape
	sized.shape = &narrow
	for _, listed := range counts {
		n := count(listed)
		if n < q.minNodes || n > min(most, q.maxNodes) {
			continue
		}
		narrow.minNodes, narrow.maxNodes = n, n
		if p := s.chooseInRange(&sized); p != nil || s.searchedEnough() {
			return p
		}
	}
	return nil
}

// The bound on one search's alternatives.
const (
	searchProbes        = 100_000
	searchProbesPerNode = 32
)

func (s *placer) searchedEnough() bool { return s.probes >= s.searchEnd || s.Exhausted() }

func (s *placer) chooseInRange(q *query) *placement {
	for i, c := range q.constraints {
		for _, nodes := range c.choices {
			if p := s.chooseWithin(q, nodes, c.quotas); p != nil && s.settle(q, p) {
				p.preferred = i < len(q.constraints)-1
				return p
			}
			if s.searchedEnough() {
				break // but a job with --prefer still has its --constraint tried
			}
		}
	}
	if q.bound && q.greedy { // spread over more nodes, its GPUs may have too few CPUs beside them
		fewest, sh := *q, *q.shape
		fewest.shape, sh.greedy = &sh, false
		return s.chooseInRange(&fewest)
	}
	return nil
}

// settle deals a job out over the nodes that were chosen for it, and reports whether each can take its part.
func (s *placer) settle(q *query, p *placement) bool {
	s.sortPicks(p.picks)
	q.deal(p.picks)
	if q.ownsLeaves && !q.idle {
		p.transit = p.transit.Union(s.restOfLeaves(q, p.picks))
	}
	return !q.bound || s.allBind(q, p.picks)
}

// candidates yields the nodes in both sets that have room for a part of the job.
func (s *placer) candidates(q *query, a, b bitset.Set) iter.Seq[nodePick] {
	return func(yield func(nodePick) bool) {
		s.charge(1 + len(b)/32)
		for w := range min(len(a), len(b), len(q.suitable), len(q.among)) {
			word := a[w] & b[w] & q.suitable[w] & q.among[w]
			switch {
			case q.start != q.now || q.idle:
			case q.joins():
				word &= s.open[w] | s.seated[w]
			default:
				word &= s.open[w]
			}
			for ; word != 0; word &= word - 1 {
				n := s.nodeStates[w*64+bits.TrailingZeros64(word)]
				if r := s.portionOn(q, n); r.tasks > 0 && !yield(nodePick{n, r}) {
					return
				}
			}
		}
	}
}

func (s *placer) chooseWithin(q *query, nodes bitset.Set, quotas []quota) *placement {
	var fixed []nodePick
	if len(q.required) > 0 {
		fixed = slices.Collect(s.candidates(q, nodes, q.required))
		if len(fixed) < q.required.Count() {
			return nil
		}
		nodes = nodes.Minus(q.required)
	}
	for _, quota := range quotas {
		if s.searchedEnough() {
			return nil
		}
		s.charge(len(fixed) / 8)
		missing := quota.count
		for _, chosen := range fixed {
			if quota.nodes.Has(chosen.node.index) {
				missing--
			}
		}
		more := slices.SortedStableFunc(s.candidates(q, nodes, quota.nodes), largestFirst)
		if len(more) < missing {
			return nil
		}
		more = more[:max(0, missing)]
		fixed, nodes = append(fixed, more...), nodes.Minus(nodesOf(more))
	}
	var picks []nodePick
	if q.Contiguous {
		picks = s.consecutive(q, fixed, nodes)
	} else {
		picks = s.fewest(q, fixed, nodes)
	}
	if picks == nil {
		return nil
	}
	if q.partition.network != nil && !q.flat {
		return s.nearest(q, fixed, picks, nodes)
	}
	return &placement{picks: picks}
}

func nodesOf(picks []nodePick) (set bitset.Set) {
	for _, pick := range picks {
		set.Add(pick.node.index)
	}
	return set
}

func largestFirst(a, b nodePick) int { return cmp.Or(b.units-a.units, b.tasks-a.tasks) }

// A tally adds up the portions of some nodes.
type tally struct{ nodes, tasks, units int }

func (t *tally) add(r portion, sign int) {
	if r.tasks > 0 {
		t.nodes, t.tasks, t.units = t.nodes+sign, t.tasks+sign*r.tasks, t.units+sign*r.units
	}
}

func tallyOf(picks []nodePick) (t tally) {
	for _, pick := range picks {
		t.add(pick.portion, 1)
	}
	return t
}

func (sh *shape) metBy(t tally) bool {
	return t.nodes >= sh.minNodes && t.tasks >= sh.tasks && t.units >= sh.pooled
}

// fewest completes a choice with as few nodes as will do, of the most preferred that will do.
func (s *placer) fewest(q *query, fixed []nodePick, nodes bitset.Set) []nodePick {
	have := tallyOf(fixed)
	tasks, units := max(0, q.tasks-have.tasks), max(0, q.pooled-have.units)
	wanted := max(q.minNodes-have.nodes, ceilDiv(tasks, q.largest.tasks), ceilDiv(units, max(1, q.largest.units)))
	switch {
	case have.nodes+wanted > q.maxNodes:
		return nil
	case q.greedy:
		wanted = q.maxNodes - have.nodes
	}
	if wanted == 0 {
		return fixed
	}
	// The search ends early at enough nodes that each take an even part.
	even, ample := portion{ceilDiv(tasks, wanted), ceilDiv(units, wanted)}, 0
	isAmple := func(c nodePick) bool { return c.tasks >= even.tasks && c.units >= even.units }
	leastLoaded := !q.idle && (q.partition.LeastLoaded || s.cfg.Scheduling.GetLeastLoaded())
	found, all := s.scratch.candidates[:0], have
	defer func() { s.scratch.candidates = found }()
	tiers := s.preferred()
	for i, tier := range tiers {
		for c := range s.candidates(q, nodes, tier) {
			found = append(found, c)
			all.add(c.portion, 1)
			if isAmple(c) {
				ample++
			}
			if ample == wanted && !leastLoaded {
				return append(fixed, slices.DeleteFunc(found, func(c nodePick) bool { return !isAmple(c) })...)
			}
		}
		moreTiers := i < len(tiers)-1
		if !q.metBy(all) || moreTiers && (q.greedy && len(found) < wanted || s.searchedEnough()) {
			continue
		}
		s.charge(len(found))
		if leastLoaded {
			slices.SortStableFunc(found, func(a, b nodePick) int {
				return cmp.Compare(b.node.free[cpuCount], a.node.free[cpuCount])
			})
		}
		if picks := q.addLargest(fixed, found); picks != nil {
			return picks
		}
	}
	return nil
}

// addLargest adds the nodes with the most room until the job fits.
func (sh *shape) addLargest(fixed, found []nodePick) []nodePick {
	orders := []func(a, b nodePick) int{largestFirst}
	if sh.pooled > 0 && sh.tasks > 0 {
		orders = append(orders, func(a, b nodePick) int { return b.tasks - a.tasks })
	}
	for _, order := range orders {
		slices.SortStableFunc(found, order)
		have, n := tallyOf(fixed), 0
		for ; n < len(found) && have.nodes < sh.maxNodes && (sh.greedy || !sh.metBy(have)); n++ {
			have.add(found[n].portion, 1)
		}
		if sh.metBy(have) {
			return append(fixed, found[:n]...)
		}
	}
	return nil
}

// consecutive finds the first run of neighbouring nodes that can take the job and the fixed nodes. A job that wants as
// many nodes as it can have gets the rest of that run too.
func (s *placer) consecutive(q *query, fixed []nodePick, nodes bitset.Set) []nodePick {
	found := slices.AppendSeq(slices.Clone(fixed), s.candidates(q, nodes, nodes))
	slices.SortFunc(found, func(a, b nodePick) int { return a.node.index - b.node.index })
	needed := nodesOf(fixed)
	var have tally
	first := 0
	for last, c := range found {
		if last > 0 && c.node.index != found[last-1].node.index+1 {
			have, first = tally{}, last
		}
		have.add(c.portion, 1)
		if have.nodes > q.maxNodes {
			have.add(found[first].portion, -1)
			first++
		}
		if !q.metBy(have) || c.node.index < needed.Max() {
			continue
		}
		for shorter := have; first < last && !needed.Has(found[first].node.index); first++ {
			shorter.add(found[first].portion, -1)
			if !q.metBy(shorter) {
				break
			}
			have = shorter
		}
		if needed.Empty() || found[first].node.index <= needed.Min() {
			end := last + 1
			for q.greedy && end < len(found) && end-first < q.maxNodes && found[end].node.index == found[end-1].node.index+1 {
				end++
			}
			return found[first:end]
		}
	}
	return nil
}
