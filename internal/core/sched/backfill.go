package sched

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// exactTries is how many promising times a search tests one by one before it begins to skip.
const exactTries = 64

// A backfillReservation is a start reserved for a job that waits. No job behind it may delay it.
type backfillReservation struct {
	waiter *waiter
	queue  *classQueue
	// start is 0 if no time could be found.
	start  int64
	nodes  bitset.Set
	claims []claim
	// tick is when it was made, and checked when it was last found to be valid.
	tick, checked uint64
	// active says that the present pass has reached its job.
	active bool
	// planned is nil until PlannedStarts needs it.
	planned *PlannedStart
}

func (m *memo) dropBackfills(from int) {
	for _, r := range m.backfills[from:] {
		r.unclaim()
	}
	m.backfills = slices.Delete(m.backfills, from, len(m.backfills))
}

func (r *backfillReservation) unclaim() {
	for _, c := range r.claims {
		c.pool.edges = slices.DeleteFunc(c.pool.edges, func(e edge) bool { return e.backfill == r })
	}
	r.claims, r.nodes = nil, nil
}

// previousBackfill returns the backfill reservation that a job had, if it is next in line and those before it were kept.
func (p *pass) previousBackfill(c cursor) *backfillReservation {
	if p.kept == len(p.dueBackfill) && p.kept < len(p.memo.backfills) {
		if r := p.memo.backfills[p.kept]; r.waiter == c.waiter() && r.queue == c.queue {
			return r
		}
	}
	return nil
}

// makeDue makes a job due a backfill reservation, and puts the one that it had back in force if that is still valid.
func (p *pass) makeDue(c cursor) {
	if r := p.previousBackfill(c); r != nil && p.stillValid(r) {
		r.active, r.checked = true, p.memo.tick
		p.kept++
		p.active++
	} else if p.kept == len(p.dueBackfill) {
		p.memo.dropBackfills(p.kept)
	}
	p.dueBackfill = append(p.dueBackfill, c)
}

// stillValid reports whether a backfill reservation is still ahead, and no job that started since is in its way.
func (p *pass) stillValid(r *backfillReservation) bool {
	if r.start != 0 && r.start <= p.now {
		return false
	}
	for _, c := range r.claims {
		if c.pool.tightened >= r.checked {
			p.scratch.free = c.pool.available(p.scratch.free, c.span, p.now)
			if !p.scratch.free.covers(c.amounts) || len(c.fractions)+len(c.seats) > 0 {
				return false
			}
		}
	}
	return true
}

// reserveDue reserves a start for each job that is due one and has none yet.
func (p *pass) reserveDue() {
	for ; p.active < len(p.dueBackfill); p.active++ {
		p.memo.backfills = append(p.memo.backfills, p.reserveStart(p.dueBackfill[p.active]))
	}
}

// soonest is the first time to try for a job that does not start now. In strict
// order that is once those ahead, whose partitions have all of its nodes, have started.
func (p *pass) soonest(cq *classQueue) int64 {
	at := p.now + 1
	if p.cfg.Scheduling.GetBackfill() || cq.class.reservation != "" {
		return at
	}
	for _, r := range p.memo.backfills[:p.active] {
		ahead := r.queue
		if ahead.class.reservation == "" && len(ahead.class.request.Licenses) == 0 &&
			ahead.terms.partition.nodes.Contains(p.shapeOfQueue(cq).suitable) {
			at = max(at, r.start)
		}
	}
	return at
}

// reserveStart finds the first time at which all the parts of a job fit, and claims their nodes.
func (p *pass) reserveStart(c cursor) *backfillReservation {
	r := &backfillReservation{waiter: c.waiter(), queue: c.queue, tick: p.memo.tick, checked: p.memo.tick, active: true}
	parts := []*waiter{r.waiter}
	if part := r.waiter.job.Component; part != nil {
		parts = p.hetJobs[part.LeaderId]
	}
	r.start = p.soonest(c.queue)
	for i, tries := 0, 0; i < len(parts); {
		cq := c.queue
		if i > 0 {
			cq = &parts[i].class.queues[0]
		}
		a := p.attemptAt(cq, parts[i], r.start)
		a.among = p.usable
		place := p.earliest(a)
		switch {
		case place == nil || tries > exactTries:
			r.unclaim()
			r.start = 0
			return r
		case i > 0 && a.start > r.start:
			r.unclaim()
			i, tries = 0, tries+1
		default:
			p.claim(r, a, place)
			i++
		}
		r.start = a.start
	}
	return r
}

func (p *pass) claim(r *backfillReservation, a *attempt, place *placement) {
	during := spanFrom(a.start, a.limit)
	if a.limit <= 0 {
		during.end = a.start + openEnded
	}
	isolated := len(place.picks) > 1 && a.partition.network != nil && a.partition.network.Isolates()
	p.charge(8 * len(place.picks))
	claims := make([]claim, 0, len(place.picks)+1)
	for _, pick := range place.picks {
		n := pick.node
		need := a.demand(n.hardware, p.freeFor(&a.query, n), pick.portion)
		if !a.countMemory {
			need[memoryCount] = 0
		}
		seats := p.seatsFor(&a.query, n, need[cpuCount])
		need[cpuCount] -= int64(len(seats))
		claims = append(claims, claimSeats(r, n, seats, during)...)
		// These jobs need more than counts can say, such as an idle node or a certain socket, so they claim every CPU.
		bySocket := a.TasksPerSocket > 0 || a.bound
		if isolated || a.userExclusive || bySocket || a.partition.capsCPUs() || job.SparesCPUs(a.Resources) {
			need[cpuCount] = n.available(nil, a.span, p.now)[cpuCount]
		}
		if a.sharesGPUs() {
			n.withoutGPUs(need)
			claims = append(claims, p.claimFractions(r, &a.query, pick, during)...)
		}
		claims = append(claims, claim{backfill: r, pool: &n.pool, span: during, amounts: need, alone: a.userExclusive})
		r.nodes.Add(n.index)
	}
	for i := range place.transit.All() {
		n := p.nodeStates[i]
		need := make(amounts, len(n.total))
		need[cpuCount] = n.total[cpuCount]
		claims = append(claims, claim{backfill: r, pool: &n.pool, span: during, amounts: need})
	}
	if a.licenses != nil {
		claims = append(claims, claim{backfill: r, pool: &p.licenses, span: during, amounts: a.licenses})
	}
	for i := range claims {
		claims[i].pool.stake(&claims[i])
	}
	r.claims = append(r.claims, claims...)
}

// A gain is the next time at which a node may have more room. Its node is nil for licences.
type gain struct {
	at   int64
	node *nodeState
}

// earliest moves an attempt on to the first time at which it fits.
//
// It sweeps the times at which a node gains room, and keeps a sum of the nodes' room. The
// sum misses the room that a node loses to a claim ahead, so it only says when a real search is worth making.
func (s *Scheduler) earliest(a *attempt) *placement {
	q := &a.query
	portions := slices.Grow(s.scratch.portions[:0], len(s.nodeStates))[:len(s.nodeStates)]
	gains := s.scratch.gains[:0]
	var sum tally
	usable := q.suitable.Intersect(q.among)
	for i := range usable.All() {
		n := s.nodeStates[i]
		portions[i] = s.portionOn(q, n)
		sum.add(portions[i], 1)
		gains = append(gains, gain{s.nextGain(q, n), n})
	}
	for i := range q.possibleTransit(usable).All() {
		gains = append(gains, gain{s.nextGain(q, s.nodeStates[i]), s.nodeStates[i]})
	}
	gains = append(gains, gain{at: s.nextGain(q, nil)})
	s.scratch.portions, s.scratch.gains = portions, gains
	for i := len(gains)/2 - 1; i >= 0; i-- {
		siftDown(gains, i)
	}
	for tries, skip := 0, 0; ; skip-- {
		last := gains[0].at >= never || s.Exhausted()
		if q.metBy(sum) && (skip <= 0 || last) {
			if place := s.choose(q); place != nil {
				return place
			}
			tries++
			skip = max(0, tries-exactTries)
		}
		if last {
			return nil
		}
		for q.span = spanFrom(gains[0].at, a.limit); gains[0].at == q.start; siftDown(gains, 0) {
			n := gains[0].node
			gains[0].at = s.nextGain(q, n)
			if n != nil && usable.Has(n.index) {
				sum.add(portions[n.index], -1)
				portions[n.index] = s.portionOn(q, n)
				sum.add(portions[n.index], 1)
			}
		}
	}
}

// nextGain is the next time at which it is worth looking again at a node or, if n is nil, at the licences.
func (s *Scheduler) nextGain(q *query, n *nodeState) int64 {
	if n == nil && q.licenses == nil {
		return never
	}
	next := int64(never)
	if q.own != nil {
		next = q.own.nextEdge(q.start, q.now)
	}
	if n == nil {
		return min(next, s.licenses.nextGain(q.start), s.licenseCalendar.nextEnd(q.start, q.now))
	}
	// While a claim on every CPU is in the way, no job's end makes any room.
	for _, e := range slices.Backward(n.edges) {
		if e.sign < 0 && e.backfill.active && e.amounts[cpuCount] == n.total[cpuCount] && e.span.overlaps(q.span) {
			return e.at
		}
	}
	next = min(next, s.partialCalendarOf(n).nextEnd(q.start, q.now))
	if calendar := s.calendarOf(n, q.own); calendar != nil {
		if calendar.closedBy(q.span) != nil {
			return calendar.firstGap(q.span)
		}
		next = min(next, calendar.nextStart(q.start, q.now))
	}
	return min(next, n.nextGain(q.start))
}

// siftDown restores a heap with the earliest gain first. container/heap would cost a call for each comparison.
func siftDown(heap []gain, i int) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].at < heap[child].at {
			child++
		}
		if heap[i].at <= heap[child].at {
			return
		}
		heap[i], heap[child] = heap[child], heap[i]
	}
}
