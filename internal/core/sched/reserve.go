package sched

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// exactTries is how many promising times a search tests one by one before it begins to skip.
const exactTries = 64

// A promise is a start reserved for a job that waits. No job behind it may delay it.
type promise struct {
	waiter *waiter
	lane   *lane
	// start is 0 if no time could be found.
	start  int64
	nodes  bitset.Set
	claims []claim
	// It was made at tick, and last found to hold at checked.
	tick, checked uint64
	// active says that the present pass has reached its job.
	active bool
}

func (m *memo) dropPromises(from int) {
	for _, r := range m.promises[from:] {
		r.unclaim()
	}
	m.promises = slices.Delete(m.promises, from, len(m.promises))
}

func (r *promise) unclaim() {
	for _, c := range r.claims {
		c.pool.edges = slices.DeleteFunc(c.pool.edges, func(e edge) bool { return e.promise == r })
	}
	r.claims, r.nodes = nil, nil
}

// promised returns the promise that a job had, if it is next in line and those before it were kept.
func (p *pass) promised(c cursor) *promise {
	if p.kept == len(p.blocked) && p.kept < len(p.memo.promises) {
		if r := p.memo.promises[p.kept]; r.waiter == c.waiter() && r.lane == c.lane {
			return r
		}
	}
	return nil
}

// block makes a job due a promise, and puts the one that it had back in force if that still holds.
func (p *pass) block(c cursor) {
	if r := p.promised(c); r != nil && p.holds(r) {
		r.active, r.checked = true, p.memo.tick
		p.kept++
		p.active++
	} else if p.kept == len(p.blocked) {
		p.memo.dropPromises(p.kept)
	}
	p.blocked = append(p.blocked, c)
}

// holds reports whether a promise is still ahead, and no job that started since is in its way.
func (p *pass) holds(r *promise) bool {
	if r.start != 0 && r.start <= p.now {
		return false
	}
	for _, c := range r.claims {
		if c.pool.tightened >= r.checked {
			if p.scratch.free = c.pool.available(p.scratch.free, c.span, p.now); !p.scratch.free.covers(c.amounts) {
				return false
			}
		}
	}
	return true
}

// promiseAll reserves a start for each blocked job that has none yet.
func (p *pass) promiseAll() {
	for ; p.active < len(p.blocked); p.active++ {
		p.memo.promises = append(p.memo.promises, p.promise(p.blocked[p.active]))
	}
}

// soonest is the first time to try for a job that does not start now. In strict
// order that is once those ahead, whose partitions have all of its nodes, have started.
func (p *pass) soonest(l *lane) int64 {
	at := p.now + 1
	if p.cfg.Scheduling.GetBackfill() || l.class.reservation != "" {
		return at
	}
	for _, r := range p.memo.promises[:p.active] {
		ahead := r.lane
		if ahead.class.reservation == "" && len(ahead.class.request.Licenses) == 0 && ahead.terms.partition.nodes.Contains(p.shapeOfLane(l).suitable) {
			at = max(at, r.start)
		}
	}
	return at
}

// promise finds the first time at which all the parts of a job fit, and claims their nodes.
func (p *pass) promise(c cursor) *promise {
	r := &promise{waiter: c.waiter(), lane: c.lane, tick: p.memo.tick, checked: p.memo.tick, active: true}
	parts := []*waiter{r.waiter}
	if part := r.waiter.job.Component; part != nil {
		parts = p.gangs[part.LeaderId]
	}
	r.start = p.soonest(c.lane)
	for i, tries := 0, 0; i < len(parts); {
		l := c.lane
		if i > 0 {
			l = &parts[i].class.lanes[0]
		}
		a := p.attemptAt(l, parts[i], r.start)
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

func (p *pass) claim(r *promise, a *attempt, place *placement) {
	during := spanFrom(a.start, a.limit)
	if a.limit <= 0 {
		during.end = a.start + openEnded
	}
	isolated := len(place.seats) > 1 && a.partition.network != nil && a.partition.network.Isolates()
	p.charge(8 * len(place.seats))
	claims := make([]claim, 0, len(place.seats)+1)
	for _, seat := range place.seats {
		h := seat.host
		need := a.demand(h.kind, p.freeFor(&a.query, h), seat.room)
		if !a.countMemory {
			need[memoryCount] = 0
		}
		// These jobs need more than counts can say, such as an idle node or a certain socket, so they claim every CPU.
		if isolated || a.guarded || a.TasksPerSocket > 0 || a.partition.MaxCpusPerNode > 0 {
			need[cpuCount] = h.available(nil, a.span, p.now)[cpuCount]
		}
		claims = append(claims, claim{r, &h.pool, during, need})
		r.nodes.Add(h.index)
	}
	for i := range place.transit.All() {
		h := p.hosts[i]
		need := make(amounts, len(h.total))
		need[cpuCount] = h.total[cpuCount]
		claims = append(claims, claim{r, &h.pool, during, need})
	}
	if a.licenses != nil {
		claims = append(claims, claim{r, &p.licenses, during, a.licenses})
	}
	for i := range claims {
		claims[i].pool.stake(&claims[i])
	}
	r.claims = append(r.claims, claims...)
}

// A gain is the next time at which a node may have more room. Its host is nil for licences.
type gain struct {
	at   int64
	host *host
}

// earliest moves an attempt on to the first time at which it fits.
//
// It sweeps the times at which a node gains room, and keeps a sum of the nodes' room. The
// sum misses the room that a node loses to a claim ahead, so it only says when a real search is worth making.
func (s *Scheduler) earliest(a *attempt) *placement {
	q := &a.query
	rooms := slices.Grow(s.scratch.rooms[:0], len(s.hosts))[:len(s.hosts)]
	gains := s.scratch.gains[:0]
	var sum tally
	for i := range q.suitable.All() {
		if h := s.hosts[i]; q.among.Has(i) {
			rooms[i] = s.roomOn(q, h)
			sum.add(rooms[i], 1)
			gains = append(gains, gain{s.nextGain(q, h), h})
		}
	}
	gains = append(gains, gain{at: s.nextGain(q, nil)})
	s.scratch.rooms, s.scratch.gains = rooms, gains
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
			h := gains[0].host
			if gains[0].at = s.nextGain(q, h); h != nil {
				sum.add(rooms[h.index], -1)
				rooms[h.index] = s.roomOn(q, h)
				sum.add(rooms[h.index], 1)
			}
		}
	}
}

// nextGain is the next time at which it is worth looking again at a node or, if h is nil, at the licences.
func (s *Scheduler) nextGain(q *query, h *host) int64 {
	if h == nil && q.licenses == nil {
		return never
	}
	next := int64(never)
	if q.own != nil {
		next = q.own.nextEdge(q.start, q.now)
	}
	if h == nil {
		return min(next, s.licenses.nextGain(q.start), s.licenseCalendar.nextEnd(q.start, q.now))
	}
	// While a claim on every CPU is in the way, no job's end makes any room.
	for _, e := range slices.Backward(h.edges) {
		if e.sign < 0 && e.promise.active && e.amounts[cpuCount] == h.total[cpuCount] && e.span.overlaps(q.span) {
			return e.at
		}
	}
	if calendar := s.calendarOf(h, q.own); calendar != nil {
		if calendar.closedBy(q.span) != nil {
			return calendar.firstGap(q.span)
		}
		next = min(next, calendar.nextStart(q.start, q.now))
	}
	return min(next, h.nextGain(q.start))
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
