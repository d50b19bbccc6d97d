package sched

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The bounds on a plan, which is one entry of the log. What is left over is planned by the next pass.
const (
	// MaxStarts is the most jobs that one plan starts.
	MaxStarts = 1000
	// maxShares is the number of nodes, summed over those jobs, after which a plan takes no further job.
	maxShares = 20_000
)

// noJob heads a partition whose jobs all wait behind another partition's.
const noJob = math.MaxUint32

// memo is what one pass leaves for the next.
type memo struct {
	// tick goes up with each pass and each start that one plans. at is the time of the last pass.
	tick uint64
	at   int64
	// staleFrom is the tick from which verdicts and backfill reservations must be worked out again,
	// as resources that they counted as taken have been freed. Those of earlier ticks stand.
	staleFrom uint64
	backfills []*backfillReservation
	// standings are those of the last pass that explained, or nil if they leave out a submitter.
	standings *Standings
	// rankedUsersAt is when the standings last allowed for the account book's ranking of users.
	rankedUsersAt int64
	// unseen has the last pass's starts that have not been observed.
	unseen []*run
	// wake is when time alone may let a job start.
	wake int64
	// version is the account book's.
	version uint64
	// changed says that something has happened since the last pass, and explained that it worked out every reason.
	changed, explained bool
}

// invalidate makes the next pass work everything out afresh.
func (m *memo) invalidate() { m.invalidateFrom(0) }

// invalidateFrom throws away what was decided from a tick onward, such as that at which a run that has now ended was planned.
func (m *memo) invalidateFrom(plannedAt uint64) {
	m.staleFrom, m.changed = min(m.staleFrom, plannedAt), true
}

// A verdict is why the jobs of a class queue do not start.
type verdict struct {
	// tick is when it was decided, or 0 if it is not to be kept for the next pass.
	tick uint64
	// behind is how many backfill reservations were in force then. If any of those changes, so may the verdict.
	behind int32
	// explained says that blocker is known. If it is nil, the jobs wait only for their turn.
	explained bool
	// barred says that the jobs could not start however free the nodes were.
	barred  bool
	blocker *blocker
}

// A pass visits the queue once. What it starts takes up the nodes until the pass ends, and is then given back.
type pass struct {
	*Scheduler
	now    int64
	limits *account.Pass
	plan   *storepb.Plan
	// depth is how many jobs get a backfill reservation, beyond the first of each partition.
	depth int
	// explain works out every reason, even for jobs that plainly do not fit.
	explain bool
	// until ends the walk before a job has its turn.
	until *waiter

	// staleFrom is the memo's as the pass began.
	staleFrom uint64
	// later has the next jobs of the class queues whose first has had its turn, in reverse order of rank.
	later []cursor
	// started has the runs that the pass has put on the nodes, and spent the jobs whose startable it has lowered.
	// end undoes both.
	started []*run
	spent   []*waiter
	// dueBackfill has the jobs that are due a backfill reservation, in order. Finding one is costly, and needless if no later
	// job could start anyway, so it is put off until one could.
	dueBackfill []cursor
	// active is how many of dueBackfill, from the first, have their backfill reservation in force.
	// kept is how many of those have the one that they had in the last pass.
	active, kept int
	// Without backfill, a job that waits closes its partition's nodes to all behind it.
	// among has the usable nodes that are still open, and closed says that none is.
	closed     bool
	among      bitset.Set
	preemption preemption
	// shares counts the nodes of the plan's starts, and cutShort says that some job had no full turn.
	shares   int
	cutShort bool
	// toForecast are jobs that get an expected start but no backfill reservation. forecasts is how many more may be added.
	toForecast []cursor
	forecasts  int
	gaps       gaps
	tested     int
}

// A cursor is a job's turn in a class queue.
type cursor struct {
	rank  rank
	queue *classQueue
	index int
	// copies counts the jobs of this record that have had their turn and wait. Only an array's record stands for more than one.
	copies int32
}

func (c cursor) waiter() *waiter { return c.queue.class.waiters[c.index] }

// begin starts a pass. It drops what is stale in the memo, and sorts the queue.
func (s *Scheduler) begin(now int64) *pass {
	m := &s.memo
	if len(m.unseen) > 0 {
		m.invalidateFrom(m.unseen[0].plannedAt) // it was planned, but did not start
	}
	if version := s.book.LiveVersion(); now >= m.wake || now < m.at || m.version != version {
		m.invalidate()
		m.version, m.wake = version, never
	}
	p := &pass{
		Scheduler: s, now: now, limits: s.book.NewPass(now), plan: &storepb.Plan{},
		staleFrom: m.staleFrom, among: s.usable, depth: s.depth(),
	}
	if i := slices.IndexFunc(m.backfills, func(r *backfillReservation) bool { return r.tick >= m.staleFrom }); i >= 0 {
		m.dropBackfills(i)
	}
	for _, r := range m.backfills {
		r.active = false
	}
	for _, partition := range s.partitions {
		partition.head, partition.overdueReserved = 0, false
	}
	s.charge(len(s.reservations) + len(s.partitions))
	for _, res := range s.reservations {
		m.wake = min(m.wake, res.nextEdge(now, now))
	}
	m.tick, m.at, m.staleFrom = m.tick+1, now, math.MaxUint64
	s.catalogued()
	p.forgetGaps()
	s.sort(now)
	if s.preempts() {
		p.preemption.lists = map[victimKey]*victimList{}
	}
	if len(s.preempted) > 0 {
		p.park()
	}
	return p
}

func (s *Scheduler) depth() int {
	if s.adaptive() {
		return 1 // its order changes too often for more backfill reservations to help
	}
	return max(1, int(s.cfg.Scheduling.GetReservations()))
}

// laterComesFirst reports whether the next turn is for the best of later, which is its last, rather than for order[next].
func (p *pass) laterComesFirst(next int) bool {
	if len(p.later) == 0 {
		return false
	}
	return next == len(p.order) || p.later[len(p.later)-1].rank.compare(p.order[next].rank) < 0
}

// walk gives turns in order of rank, by merging two sorted lists: order, which has each class queue's first job, and later.
func (p *pass) walk() {
	defer p.reclaimParked()
	for next := 0; next < len(p.order) || len(p.later) > 0; {
		p.charge(1)
		var c cursor
		if p.laterComesFirst(next) {
			last := len(p.later) - 1
			c, p.later = p.later[last], p.later[:last]
		} else {
			cq := p.order[next]
			next++
			if p.stillWaits(cq) {
				continue
			}
			c, cq.verdict = cursor{rank: cq.rank, queue: cq}, verdict{}
		}
		if c.waiter() == p.until || p.full() || p.Exhausted() {
			p.cutShort = true
			p.memo.invalidateFrom(p.staleFrom) // the rest have not been looked at
			return
		}
		p.consider(c)
		if p.closed && !p.explain && p.until == nil {
			return
		}
	}
}

func (p *pass) full() bool {
	return len(p.started) >= MaxStarts || p.shares+len(p.plan.Preemptions) >= maxShares
}

// end takes back what the pass started: the state has yet to agree.
func (p *pass) end() {
	p.resume()
	for _, r := range p.started {
		p.release(r)
	}
	p.restoreVictims()
	for _, w := range p.spent {
		w.startable++
	}
	m := &p.memo
	m.dropBackfills(p.active)
	m.unseen, m.changed, m.explained = p.started, false, p.explain
}

// stillWaits reports whether a class queue's verdict from an earlier pass stands, so that it needs no turn.
func (p *pass) stillWaits(cq *classQueue) bool {
	v := &cq.verdict
	switch {
	case v.tick == 0 || v.tick >= p.staleFrom || !p.keeps(v):
		return false
	case p.explain && !v.explained, p.until != nil && p.until.class == cq.class:
		return false // this pass wants more than the verdict says
	}
	// A job that is now due a backfill reservation or a forecast needs a turn to get it.
	return v.barred || (p.forecasts == 0 && !p.reserves(cursor{rank: cq.rank, queue: cq}))
}

// keeps reports whether the backfill reservations that a verdict rests on are in force.
func (p *pass) keeps(v *verdict) bool {
	return v.behind == 0 || int(v.behind) <= p.kept && p.memo.backfills[v.behind-1].tick <= v.tick
}

// reserves reports whether a job gets a backfill reservation if it cannot start. The first in each partition does.
// priority/adaptive's order changes too often for more to help, so it adds only the first that is overdue.
func (p *pass) reserves(c cursor) bool {
	partition := c.queue.terms.partition
	if c.noReserve() {
		return false
	}
	return len(p.dueBackfill) < p.depth || partition.head == 0 || (!partition.overdueReserved && p.overdue(c))
}

// noReserve reports whether a job's QOS, or a MinPrioThreshold above its priority, denies it a backfill reservation.
func (c cursor) noReserve() bool {
	return c.queue.terms.noReserve || int64(c.rank.priority) < c.queue.terms.leastPriority
}

func (p *pass) overdue(c cursor) bool { return p.adaptive() && p.now-c.rank.since > patience }

// bar records that a class queue's jobs can neither start nor have a backfill reservation.
func (p *pass) bar(cq *classQueue, b *blocker) {
	p.record(cq, verdict{blocker: b, explained: true, barred: true, behind: int32(p.active)})
}

// record gives a class queue its verdict. In strict order none is kept, as each depends on every job ahead.
func (p *pass) record(cq *classQueue, v verdict) {
	cq.verdict = v
	if p.cfg.Scheduling.GetBackfill() {
		cq.verdict.tick = p.memo.tick
	}
}

// consider gives one job its turn.
func (p *pass) consider(c cursor) {
	cq, w := c.queue, c.waiter()
	if p.preemption.lentTo != cq {
		p.reclaimParked()
	}
	if w.startable <= 0 { // it started in another partition
		p.advance(c)
		return
	}
	if part := w.job.Component; part != nil {
		if part.Offset == 0 && cq == &cq.class.queues[0] {
			p.considerHetJob(c)
		}
		return
	}
	reserves := p.reserves(c)
	preempts := (reserves || c.noReserve()) && p.preempts()
	if !preempts {
		p.reclaimParked()
	}
	if !reserves && !preempts && !p.explain && p.forecasts == 0 {
		if cannot, behind := p.queueCannotFit(cq); cannot {
			p.record(cq, verdict{behind: int32(behind)})
			return
		}
	}
	p.tested++
	a, b := p.attemptOf(cq, w)
	// A job whose backfill reservation has survived needs no test of fit: it did not fit when it got that,
	// and had anything been freed since, the backfill reservation would have been dropped.
	knownNotToFit := c.copies > 0 || (p.cfg.Scheduling.GetBackfill() && p.previousBackfill(c) != nil)
	if b == nil && !knownNotToFit {
		var started bool
		started, b = p.start(a, c.rank.priority)
		if started {
			p.advance(c)
			return
		}
	}
	if b != nil {
		p.bar(cq, b)
		return
	}
	if preempts && c.copies == 0 {
		if started, coming := p.preempt(cq, a, c.rank.priority); started {
			p.advance(c)
			return
		} else if coming {
			p.bar(cq, &blocker{reason: job.ReasonResources, cause: "jobs are being preempted to make room for it"})
			p.spend(w)
			p.advance(c)
			return
		}
	}
	p.reclaimParked()
	p.wait(c, a, reserves)
}

// wait deals with a job that could run but does not fit now.
func (p *pass) wait(c cursor, a *attempt, reserves bool) {
	cq := c.queue
	if a.licenses != nil && p.cfg.Scheduling.GetBackfill() {
		p.reserveDue() // a licence that a backfill reservation claims is not free
	}
	var block *blocker
	if p.explain || a.licenses != nil {
		block = p.shortage(a)
	}
	if block == nil && p.explain && a.partition.head == 0 {
		block = p.scattered(a)
	}
	p.record(cq, verdict{blocker: block, explained: p.explain, behind: int32(p.active)})
	switch partition := cq.terms.partition; {
	case !p.cfg.Scheduling.GetBackfill():
		p.closeBehind(a)
	case !c.noReserve() && p.licensesFree(&a.query):
		partition.head = cmp.Or(partition.head, a.waiter.id)
	}
	same := func(b cursor) bool { return b.waiter() == a.waiter }
	switch {
	case len(cq.class.queues) > 1 && c.copies == 0 && slices.ContainsFunc(p.dueBackfill, same):
		return
	case reserves:
		cq.terms.partition.overdueReserved = cq.terms.partition.overdueReserved || p.overdue(c)
		p.makeDue(c)
	case p.forecasts > 0:
		p.toForecast, p.forecasts = append(p.toForecast, c), p.forecasts-1
	}
	// The next job of the class needs a turn only if there is a backfill reservation or a forecast left to give it.
	backfillsLeft := len(p.dueBackfill) < p.depth && !c.noReserve()
	if backfillsLeft || p.forecasts > 0 {
		c.copies++
		p.advance(c)
	}
}

// closeBehind keeps strict order: no job behind one that waits for busy nodes may start on the nodes of that one's partition.
func (p *pass) closeBehind(a *attempt) {
	partition := a.partition
	switch {
	case !p.among.Overlaps(partition.nodes):
		partition.head = cmp.Or(partition.head, noJob)
	case a.own == nil && p.shortage(a) == nil:
		q := a.query
		q.among = p.usable
		if !p.among.Equal(p.usable) && p.choose(&q) != nil {
			partition.head = noJob // only another partition's job holds it back
		}
		partition.head, p.among = cmp.Or(partition.head, a.waiter.id), p.among.Minus(partition.nodes)
		p.closed = p.among.Empty() && len(p.reservations) == 0
	}
}

// advance gives a turn to the next job of a class queue, or the next copy of this one.
func (p *pass) advance(c cursor) {
	waiters := c.queue.class.waiters
	if c.waiter().startable <= c.copies {
		for c.index++; c.index < len(waiters) && waiters[c.index].job == nil; {
			c.index++
		}
		if c.index == len(waiters) {
			return
		}
		c.copies, c.rank = 0, p.rankOf(c.queue, c.waiter(), p.now)
	}
	at := sort.Search(len(p.later), func(i int) bool { return p.later[i].rank.compare(c.rank) < 0 })
	p.later = slices.Insert(p.later, at, c)
}
