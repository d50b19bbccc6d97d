package sched

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"github.com/sluice-hpc/sluice/api"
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
	own *window
	// among has the nodes to consider.
	among bitset.Set
	// idle takes every node to be free, and unreserved overlooks the operators' reservations.
	idle, unreserved bool
	// switches, unless 0, is the most leaf switches to span.
	switches int
}

// A seat is a node with its room for a job or, once chosen, its part of the job.
type seat struct {
	host *host
	room
}

// A placement is where a job would run.
type placement struct {
	seats   []seat
	transit bitset.Set
}

// scratch is memory that one search leaves for the next.
type scratch struct {
	free       amounts
	candidates []seat
	rooms      []room
	gains      []gain
	lookups    [2]lookup
}

// freeFor is what a query may use of a node. The next call overwrites it.
func (s *placer) freeFor(q *query, h *host) amounts {
	if q.idle {
		s.scratch.free = append(s.scratch.free[:0], h.total...)
	} else {
		s.scratch.free = h.available(s.scratch.free, q.span, q.now)
	}
	if q.partition.MaxCpusPerNode == 0 {
		return s.scratch.free
	}
	var used int64
	for held := range q.neighbours(h) {
		if held.run.allocation.Partition == q.partition.Name {
			used += held.amounts[cpuCount]
		}
	}
	return q.capped(s.scratch.free, used)
}

// neighbours yields the holds that are on a node when the query starts.
func (q *query) neighbours(h *host) iter.Seq[*hold] {
	switch {
	case q.idle:
		return slices.Values(h.holds[:0])
	case q.start > q.now:
		return slices.Values(h.holds[h.dueBy(q.start):])
	}
	return slices.Values(h.holds)
}

func (s *placer) roomOn(q *query, h *host) room {
	s.charge(1 + len(q.gres) + len(h.edges)/4)
	if !q.idle && (s.shutOut(q, h) || (q.guarded || h.guarded > 0) && s.strangers(q, h)) {
		return room{}
	}
	r := q.room(h.kind, s.freeFor(q, h))
	if q.TasksPerSocket > 0 && !q.whole {
		if r.tasks = min(r.tasks, q.socketRoom(h)); r.tasks < q.least {
			return room{}
		}
	}
	if q.placed != nil {
		if r.tasks < q.placed[h.index] {
			return room{}
		}
		r.tasks = q.placed[h.index]
	}
	return r
}

// shutOut reports whether reservations keep the query off a node.
func (s *placer) shutOut(q *query, h *host) bool {
	if q.unreserved {
		return false
	}
	if own := q.own; own != nil {
		outside := !own.Flex && own.Nodes != "" && !own.nodes.Has(h.index)
		if outside || !reservation.OpenAt(own.Reservation, q.start) {
			return true
		}
	}
	return len(s.windows) > 0 && s.calendarOf(h, q.own).closedBy(q.span) != nil
}

// strangers reports whether --exclusive=user keeps the query and another user's job apart.
func (s *placer) strangers(q *query, h *host) bool {
	for held := range q.neighbours(h) {
		if held.run.job.Owner.GetUid() != q.uid && (q.guarded || s.guards(held.run)) {
			return true
		}
	}
	return q.guarded && slices.ContainsFunc(h.edges, func(e edge) bool { return e.promise.active && e.span.overlaps(q.span) })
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
	s.searchEnd = s.steps + searchSteps + searchStepsPerNode*int64(len(s.hosts))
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
	searchSteps        = 100_000
	searchStepsPerNode = 32
)

func (s *placer) searchedEnough() bool { return s.steps >= s.searchEnd || s.Exhausted() }

func (s *placer) chooseInRange(q *query) *placement {
	for _, c := range q.constraints {
		for _, nodes := range c.choices {
			if p := s.chooseWithin(q, nodes, c.quotas); p != nil {
				slices.SortFunc(p.seats, func(a, b seat) int { return a.host.index - b.host.index })
				q.deal(p.seats)
				return p
			}
			if s.searchedEnough() {
				break // but a job with --prefer still has its --constraint tried
			}
		}
	}
	return nil
}

// candidates yields the nodes in both sets that have room for a part of the job.
func (s *placer) candidates(q *query, a, b bitset.Set) iter.Seq[seat] {
	return func(yield func(seat) bool) {
		s.charge(1 + len(b)/32)
		for w := range min(len(a), len(b), len(q.suitable), len(q.among)) {
			word := a[w] & b[w] & q.suitable[w] & q.among[w]
			if q.start == q.now && !q.idle {
				word &= s.open[w]
			}
			for ; word != 0; word &= word - 1 {
				h := s.hosts[w*64+bits.TrailingZeros64(word)]
				if r := s.roomOn(q, h); r.tasks > 0 && !yield(seat{h, r}) {
					return
				}
			}
		}
	}
}

func (s *placer) chooseWithin(q *query, nodes bitset.Set, quotas []quota) *placement {
	var fixed []seat
	if len(q.required) > 0 {
		if fixed = slices.Collect(s.candidates(q, nodes, q.required)); len(fixed) < q.required.Count() {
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
			if quota.nodes.Has(chosen.host.index) {
				missing--
			}
		}
		more := slices.SortedStableFunc(s.candidates(q, nodes, quota.nodes), roomier)
		if len(more) < missing {
			return nil
		}
		more = more[:max(0, missing)]
		fixed, nodes = append(fixed, more...), nodes.Minus(nodesOf(more))
	}
	var seats []seat
	if q.Contiguous {
		seats = s.consecutive(q, fixed, nodes)
	} else {
		seats = s.fewest(q, fixed, nodes)
	}
	if seats == nil {
		return nil
	}
	if q.partition.network != nil {
		return s.nearest(q, fixed, seats, nodes)
	}
	return &placement{seats: seats}
}

func nodesOf(seats []seat) (set bitset.Set) {
	for _, seat := range seats {
		set.Add(seat.host.index)
	}
	return set
}

func roomier(a, b seat) int { return cmp.Or(b.units-a.units, b.tasks-a.tasks) }

// A tally adds up the room of some nodes.
type tally struct{ nodes, tasks, units int }

func (t *tally) add(r room, sign int) {
	if r.tasks > 0 {
		t.nodes, t.tasks, t.units = t.nodes+sign, t.tasks+sign*r.tasks, t.units+sign*r.units
	}
}

func tallyOf(seats []seat) (t tally) {
	for _, seat := range seats {
		t.add(seat.room, 1)
	}
	return t
}

func (sh *shape) metBy(t tally) bool {
	return t.nodes >= sh.minNodes && t.tasks >= sh.tasks && t.units >= sh.pooled
}

// fewest completes a choice with as few nodes as will do, of the lowest weights that will do.
func (s *placer) fewest(q *query, fixed []seat, nodes bitset.Set) []seat {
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
	even, ample := room{ceilDiv(tasks, wanted), ceilDiv(units, wanted)}, 0
	isAmple := func(c seat) bool { return c.tasks >= even.tasks && c.units >= even.units }
	leastLoaded := !q.idle && (q.partition.LeastLoaded || s.cfg.Scheduling.GetLeastLoaded())
	found, all := s.scratch.candidates[:0], have
	defer func() { s.scratch.candidates = found }()
	for i, tier := range q.catalogue.tiers {
		for c := range s.candidates(q, nodes, tier) {
			found = append(found, c)
			all.add(c.room, 1)
			if isAmple(c) {
				ample++
			}
			if ample == wanted && !leastLoaded {
				return append(fixed, slices.DeleteFunc(found, func(c seat) bool { return !isAmple(c) })...)
			}
		}
		moreTiers := i < len(q.catalogue.tiers)-1
		if !q.metBy(all) || moreTiers && (q.greedy && len(found) < wanted || s.searchedEnough()) {
			continue
		}
		s.charge(len(found))
		if leastLoaded {
			slices.SortStableFunc(found, func(a, b seat) int { return cmp.Compare(b.host.free[cpuCount], a.host.free[cpuCount]) })
		}
		if seats := q.roomiest(fixed, found); seats != nil {
			return seats
		}
	}
	return nil
}

// roomiest adds the nodes with the most room until the job fits.
func (sh *shape) roomiest(fixed, found []seat) []seat {
	orders := []func(a, b seat) int{roomier}
	if sh.pooled > 0 && sh.tasks > 0 {
		orders = append(orders, func(a, b seat) int { return b.tasks - a.tasks })
	}
	for _, order := range orders {
		slices.SortStableFunc(found, order)
		have, n := tallyOf(fixed), 0
		for ; n < len(found) && have.nodes < sh.maxNodes && (sh.greedy || !sh.metBy(have)); n++ {
			have.add(found[n].room, 1)
		}
		if sh.metBy(have) {
			return append(fixed, found[:n]...)
		}
	}
	return nil
}

// consecutive finds the first run of neighbouring nodes that holds the job and the fixed nodes.
func (s *placer) consecutive(q *query, fixed []seat, nodes bitset.Set) []seat {
	found := slices.AppendSeq(slices.Clone(fixed), s.candidates(q, nodes, nodes))
	slices.SortFunc(found, func(a, b seat) int { return a.host.index - b.host.index })
	needed := nodesOf(fixed)
	var have tally
	first := 0
	for last, c := range found {
		if last > 0 && c.host.index != found[last-1].host.index+1 {
			have, first = tally{}, last
		}
		if have.add(c.room, 1); have.nodes > q.maxNodes {
			have.add(found[first].room, -1)
			first++
		}
		if !q.metBy(have) || c.host.index < needed.Max() {
			continue
		}
		for shorter := have; first < last && !needed.Has(found[first].host.index); first++ {
			if shorter.add(found[first].room, -1); !q.metBy(shorter) {
				break
			}
			have = shorter
		}
		if needed.Empty() || found[first].host.index <= needed.Min() {
			return found[first : last+1]
		}
	}
	return nil
}

// deal turns each seat's room into its part of the job.
func (sh *shape) deal(seats []seat) {
	if sh.pooled > 0 {
		dealEvenly(seats, sh.pooled, func(s *seat) *int { return &s.units })
	}
	switch {
	case sh.unitTasks > 0:
		for i := range seats {
			seats[i].tasks = seats[i].units * sh.unitTasks
		}
	case sh.tasks == 0 || sh.placed != nil:
	case len(seats) == 1:
		seats[0].tasks = sh.tasks
	case sh.whole && sh.Distribution.GetPack() != api.Choice_YES || sh.Distribution.GetPack() == api.Choice_NO ||
		sh.Spread || sh.Overcommit || sh.pooled > 0 || sh.TasksPerNode > 0:
		dealEvenly(seats, sh.tasks, func(s *seat) *int { return &s.tasks })
	default:
		sh.dealPacked(seats)
	}
}

// dealEvenly lowers the seats' counts until they add up to total, as level as their room allows.
func dealEvenly(seats []seat, total int, field func(*seat) *int) {
	sumTo := func(level int) (sum int) {
		for i := range seats {
			sum += min(level, *field(&seats[i]))
		}
		return sum
	}
	low, high := 1, total
	for low < high {
		if mid := (low + high + 1) / 2; sumTo(mid) <= total {
			low = mid
		} else {
			high = mid - 1
		}
	}
	extra := total - sumTo(low)
	for i := range seats {
		if n := field(&seats[i]); *n > low && extra > 0 {
			*n, extra = low+1, extra-1
		} else {
			*n = min(*n, low)
		}
	}
}

// dealPacked gives each node a task, then fills each node's first core, and then the nodes in order.
func (sh *shape) dealPacked(seats []seat) {
	given, left := make([]int, len(seats)), sh.tasks
	for round := range 3 {
		for i, seat := range seats {
			g := sh.geometry(seat.host.kind)
			upTo := [...]int{1, g.use * g.grain / g.taskCPUs, plenty}[round]
			more := max(0, min(left, min(upTo, seat.tasks)-given[i]))
			given[i], left = given[i]+more, left-more
		}
	}
	for i := range seats {
		seats[i].tasks = given[i]
	}
}
