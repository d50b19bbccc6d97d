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
	// The verdicts and promises of tick void and later no longer hold.
	void     uint64
	promises []*promise
	// standings are those of the last pass that explained, or nil if they leave out a payer.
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

// loosen voids every verdict.
func (m *memo) loosen() { m.released(0) }

// released voids the verdicts that may rest on a run that began at tick born.
func (m *memo) released(born uint64) { m.void, m.changed = min(m.void, born), true }

// A verdict is why the jobs of a lane do not start.
type verdict struct {
	// tick is when it was reached, or 0 if it must be reached again.
	tick uint64
	// behind is how many promises it rests on.
	behind int32
	// explained says that flaw is known. If it is nil, the jobs wait only for their turn.
	explained bool
	// barred says that the jobs could not start however free the nodes were.
	barred bool
	flaw   *flaw
}

// A pass visits the queue once. What it starts is held on the nodes until it ends.
type pass struct {
	*Scheduler
	now    int64
	limits *account.Pass
	plan   *storepb.Plan
	// depth is how many jobs get a promise, beyond the first of each partition.
	depth int
	// explain works out every reason, even for jobs that plainly do not fit.
	explain bool
	// until ends the walk before a job has its turn.
	until *waiter

	void uint64
	// later has the next jobs of lanes whose first has had its turn, last first.
	later   []cursor
	started []*run
	spent   []*waiter
	// blocked are the jobs that are due a promise. The first active have one in force, and the first kept had it before.
	blocked      []cursor
	active, kept int
	// among has the usable nodes that strict order has not closed, and closed says that none is left.
	closed     bool
	among      bitset.Set
	preemption preemption
	// shares counts the nodes of the plan's starts, and cutShort says that some job had no full turn.
	shares   int
	cutShort bool
	// hopeful are jobs that get a forecast but no promise. There is room for forecasts more.
	hopeful   []cursor
	forecasts int
	gaps      gaps
	tested    int
}

// A cursor is a job's turn in a lane.
type cursor struct {
	rank  rank
	lane  *lane
	index int
	// copies counts those of the job's array that are already blocked.
	copies int32
}

func (c cursor) waiter() *waiter { return c.lane.class.waiters[c.index] }

func (s *Scheduler) begin(now int64) *pass {
	m := &s.memo
	if len(m.unseen) > 0 {
		m.released(m.unseen[0].born) // it was planned, but did not start
	}
	if version := s.book.Version(); now >= m.wake || now < m.at || m.version != version {
		m.loosen()
		m.version, m.wake = version, never
	}
	p := &pass{Scheduler: s, now: now, limits: s.book.NewPass(now), plan: &storepb.Plan{}, void: m.void, among: s.usable, depth: s.depth()}
	if i := slices.IndexFunc(m.promises, func(r *promise) bool { return r.tick >= m.void }); i >= 0 {
		m.dropPromises(i)
	}
	for _, r := range m.promises {
		r.active = false
	}
	for _, part := range s.partitions {
		part.head, part.aged = 0, false
	}
	s.charge(len(s.windows) + len(s.partitions))
	for _, w := range s.windows {
		m.wake = min(m.wake, w.nextEdge(now, now))
	}
	m.tick, m.at, m.void = m.tick+1, now, math.MaxUint64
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
		return 1 // see reserves
	}
	return max(1, int(s.cfg.Scheduling.GetReservations()))
}

func (p *pass) walk() {
	defer p.reclaimParked()
	for next := 0; next < len(p.order) || len(p.later) > 0; {
		p.charge(1)
		var c cursor
		if last := len(p.later) - 1; last >= 0 && (next == len(p.order) || p.later[last].rank.compare(p.order[next].rank) < 0) {
			c, p.later = p.later[last], p.later[:last]
		} else {
			l := p.order[next]
			if next++; p.stillWaits(l) {
				continue
			}
			c, l.verdict = cursor{rank: l.rank, lane: l}, verdict{}
		}
		if c.waiter() == p.until || p.full() || p.Exhausted() {
			p.cutShort = true
			p.memo.released(p.void) // the rest have not been looked at
			return
		}
		if p.consider(c); p.closed && !p.explain && p.until == nil {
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
		w.room++
	}
	m := &p.memo
	m.dropPromises(p.active)
	m.unseen, m.changed, m.explained = p.started, false, p.explain
}

// stillWaits reports whether a lane's verdict stands, so that it needs no turn.
func (p *pass) stillWaits(l *lane) bool {
	v := &l.verdict
	return v.tick != 0 && v.tick < p.void && p.keeps(v) && (v.explained || !p.explain) && (p.until == nil || p.until.class != l.class) &&
		(v.barred || p.forecasts == 0 && !p.reserves(cursor{rank: l.rank, lane: l}))
}

// keeps reports whether the promises that a verdict rests on are in force.
func (p *pass) keeps(v *verdict) bool {
	return v.behind == 0 || int(v.behind) <= p.kept && p.memo.promises[v.behind-1].tick <= v.tick
}

// reserves reports whether a job gets a promise if it cannot start. The first in each partition does.
// priority/adaptive's order changes too often for more to help, so it adds only the first that is overdue.
func (p *pass) reserves(c cursor) bool {
	part := c.lane.terms.partition
	return !c.lane.terms.noReserve && (len(p.blocked) < p.depth || part.head == 0 || !part.aged && p.overdue(c))
}

func (p *pass) overdue(c cursor) bool { return p.adaptive() && p.now-c.rank.since > patience }

// bar rules that a lane's jobs can neither start nor be promised a start.
func (p *pass) bar(l *lane, f *flaw) {
	p.rule(l, verdict{flaw: f, explained: true, barred: true, behind: int32(p.active)})
}

func (p *pass) rule(l *lane, v verdict) {
	l.verdict = v
	if p.cfg.Scheduling.GetBackfill() {
		l.verdict.tick = p.memo.tick
	}
}

// consider gives one job its turn.
func (p *pass) consider(c cursor) {
	l, w := c.lane, c.waiter()
	if p.preemption.lentTo != l {
		p.reclaimParked()
	}
	if w.room <= 0 { // it started in another partition
		p.advance(c)
		return
	}
	if part := w.job.Component; part != nil {
		if part.Offset == 0 && l == &l.class.lanes[0] {
			p.considerGang(c)
		}
		return
	}
	reserves := p.reserves(c)
	preempts := (reserves || l.terms.noReserve) && p.preempts()
	if !preempts {
		p.reclaimParked()
	}
	if !reserves && !preempts && !p.explain {
		if hopeless, behind := p.hopelessLane(l); hopeless {
			p.rule(l, verdict{behind: int32(behind)})
			return
		}
	}
	p.tested++
	a, f := p.attemptOf(l, w)
	// A job did not fit when it got its promise, which lasts only until something is freed.
	if f == nil && c.copies == 0 && (p.promised(c) == nil || !p.cfg.Scheduling.GetBackfill()) {
		var started bool
		if started, f = p.start(a, c.rank.priority); started {
			p.advance(c)
			return
		}
	}
	if f != nil {
		p.bar(l, f)
		return
	}
	if preempts && c.copies == 0 {
		if started, coming := p.preempt(l, a, c.rank.priority); started {
			p.advance(c)
			return
		} else if coming {
			p.bar(l, &flaw{reason: job.ReasonResources, cause: "jobs are being preempted to make room for it"})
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
	l := c.lane
	if a.licenses != nil && p.cfg.Scheduling.GetBackfill() {
		p.promiseAll() // a licence that is promised is not free
	}
	var f *flaw
	if p.explain || a.licenses != nil {
		f = p.shortage(a)
	}
	p.rule(l, verdict{flaw: f, explained: p.explain, behind: int32(p.active)})
	switch part := l.terms.partition; {
	case !p.cfg.Scheduling.GetBackfill():
		p.closeBehind(a)
	case !l.terms.noReserve && p.licensesFree(&a.query):
		part.head = cmp.Or(part.head, a.waiter.id)
	}
	same := func(b cursor) bool { return b.waiter() == a.waiter }
	switch {
	case len(l.class.lanes) > 1 && c.copies == 0 && slices.ContainsFunc(p.blocked, same):
		return
	case reserves:
		l.terms.partition.aged = l.terms.partition.aged || p.overdue(c)
		p.block(c)
	case p.forecasts > 0:
		p.hopeful, p.forecasts = append(p.hopeful, c), p.forecasts-1
	}
	if len(p.blocked) < p.depth && !l.terms.noReserve || p.forecasts > 0 {
		c.copies++
		p.advance(c)
	}
}

// closeBehind keeps strict order: no job behind one that waits for busy nodes may start in its partition's.
func (p *pass) closeBehind(a *attempt) {
	part := a.partition
	switch {
	case !p.among.Overlaps(part.nodes):
		part.head = cmp.Or(part.head, noJob)
	case a.own == nil && p.shortage(a) == nil:
		q := a.query
		if q.among = p.usable; !p.among.Equal(p.usable) && p.choose(&q) != nil {
			part.head = noJob // only another partition's job holds it back
		}
		part.head, p.among = cmp.Or(part.head, a.waiter.id), p.among.Minus(part.nodes)
		p.closed = p.among.Empty() && len(p.windows) == 0
	}
}

// advance gives a turn to the next job of a lane, or the next copy of this one.
func (p *pass) advance(c cursor) {
	waiters := c.lane.class.waiters
	if c.waiter().room <= c.copies {
		for c.index++; c.index < len(waiters) && waiters[c.index].job == nil; {
			c.index++
		}
		if c.index == len(waiters) {
			return
		}
		c.copies, c.rank = 0, p.rankOf(c.lane, c.waiter(), p.now)
	}
	at := sort.Search(len(p.later), func(i int) bool { return p.later[i].rank.compare(c.rank) < 0 })
	p.later = slices.Insert(p.later, at, c)
}
