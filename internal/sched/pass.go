package sched

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/account"
	"github.com/sluice-hpc/sluice/internal/cpuset"
	"github.com/sluice-hpc/sluice/internal/job"
)

// maxStarts bounds a plan, so that one pass holds nothing else up for long.
const maxStarts = 1000

// memo is what one pass leaves for the next.
type memo struct {
	// pass counts the passes, and at is the time of the last.
	pass uint64
	at   int64
	// The verdicts and promises of pass void and later no longer hold.
	void     uint64
	promises []*promise
	// reserved has the expected starts by job, as of the last pass that explained. It is never changed.
	reserved map[uint32]Standing
	// unseen is how many starts of the last pass have not been observed.
	unseen int
	// wake is when time alone may let a job start.
	wake int64
	// version is the account book's.
	version uint64
	// changed says that something has happened since the last pass, and explained that it worked out every reason.
	changed, explained bool
}

// loosen voids every verdict.
func (m *memo) loosen() { m.released(0) }

// released voids the verdicts that may rest on a run that pass born started.
func (m *memo) released(born uint64) { m.void, m.changed = min(m.void, born), true }

// A verdict is why the jobs of a lane do not start.
type verdict struct {
	// pass is when it was reached, or 0 if it must be reached again.
	pass uint64
	// behind is how many promises it rests on.
	behind int32
	// explained says that flaw is known. If it is nil, the jobs wait only for their turn.
	explained bool
	flaw      *flaw
}

// A pass visits the queue once. What it starts is held on the nodes until it ends.
type pass struct {
	*Scheduler
	now    int64
	limits *account.Pass
	plan   *api.Plan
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
	// among has the usable nodes that strict order has not closed.
	among    cpuset.Set
	examined int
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
	if version := s.book.Version(); m.unseen > 0 || now >= m.wake || now < m.at || m.version != version {
		m.loosen()
		m.version, m.wake = version, never
	}
	p := &pass{Scheduler: s, now: now, limits: s.book.NewPass(now), plan: &api.Plan{}, void: m.void, among: s.usable, depth: s.depth()}
	if i := slices.IndexFunc(m.promises, func(r *promise) bool { return r.pass >= m.void }); i >= 0 {
		m.dropPromises(i)
	}
	for _, r := range m.promises {
		r.active = false
	}
	for _, part := range s.partitions {
		part.head = 0
	}
	for _, w := range s.windows {
		m.wake = min(m.wake, w.nextEdge(now, now))
	}
	m.pass, m.at, m.void = m.pass+1, now, math.MaxUint64
	s.catalogued()
	s.sort(now)
	return p
}

func (s *Scheduler) depth() int { return max(1, int(s.cfg.Scheduling.GetReservations())) }

func (p *pass) walk() {
	for next := 0; next < len(p.order) || len(p.later) > 0; {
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
		if c.waiter() == p.until || len(p.plan.Starts) >= maxStarts {
			p.memo.loosen() // the rest have not been looked at
			return
		}
		p.consider(c)
	}
}

// end takes back what the pass started: the state has yet to agree.
func (p *pass) end() {
	for _, r := range p.started {
		p.release(r)
	}
	for _, w := range p.spent {
		w.room++
	}
	m := &p.memo
	m.dropPromises(p.active)
	m.unseen, m.changed, m.explained = len(p.started), false, p.explain
}

// stillWaits reports whether a lane's verdict stands, so that it needs no turn.
func (p *pass) stillWaits(l *lane) bool {
	v := &l.verdict
	return v.pass != 0 && v.pass < p.void && int(v.behind) <= p.kept && (v.explained || !p.explain) && !p.reserves(l) && p.until == nil
}

// reserves reports whether a lane's next job gets a promise if it cannot start.
func (p *pass) reserves(l *lane) bool {
	return len(p.blocked) < p.depth || l.terms.partition.head == 0 && l.verdict.flaw == nil
}

func (p *pass) rule(l *lane, f *flaw, explained bool, behind int) {
	l.verdict = verdict{flaw: f, explained: explained, behind: int32(behind)}
	if p.cfg.Scheduling.GetBackfill() {
		l.verdict.pass = p.memo.pass
	}
}

// consider gives one job its turn.
func (p *pass) consider(c cursor) {
	l, w := c.lane, c.waiter()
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
	reserves := p.reserves(l)
	if !reserves && !p.explain && !p.preempts() && p.shapeOfLane(l).fewestCPUs > p.idleCPUs {
		p.rule(l, nil, false, 0)
		return
	}
	p.examined++
	a, f := p.attemptOf(l, w)
	if f == nil && c.copies == 0 {
		var started bool
		if started, f = p.start(a, c.rank.priority); started {
			p.advance(c)
			return
		}
	}
	if f != nil {
		p.rule(l, f, true, 0)
		return
	}
	p.wait(c, a, reserves)
}

// wait deals with a job that could run but does not fit now.
func (p *pass) wait(c cursor, a *attempt, reserves bool) {
	l := c.lane
	var f *flaw
	if p.explain || a.licenses != nil {
		f = p.shortage(a)
	}
	p.rule(l, f, p.explain, p.active)
	if part := l.terms.partition; a.licenses == nil || p.licensesFree(&a.query) {
		part.head = cmp.Or(part.head, a.waiter.id)
		if !p.cfg.Scheduling.GetBackfill() && p.among.Overlaps(part.nodes) && a.own == nil {
			p.among = p.among.Minus(part.nodes)
		}
	}
	if !reserves || len(l.class.lanes) > 1 && c.copies == 0 && slices.ContainsFunc(p.blocked, func(b cursor) bool { return b.waiter() == a.waiter }) {
		return
	}
	p.block(c)
	if len(p.blocked) < p.depth {
		c.copies++
		p.advance(c)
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

// An attempt is a job's query for a start now.
type attempt struct {
	query
	waiter *waiter
	// The job takes limit if it can, and as little as shortest. Either may be -1.
	limit, shortest int64
}

// attemptOf returns a job's attempt, or what keeps it waiting however free the nodes are.
func (p *pass) attemptOf(l *lane, w *waiter) (*attempt, *flaw) {
	c, sh := l.class, p.shapeOfLane(l)
	p.refresh(l.terms, p.now)
	if f := p.obstacle(sh, l.terms, &c.wishes); f != nil {
		return nil, f
	}
	if f := p.outage(sh); f != nil {
		return nil, f
	}
	a := p.attemptAt(l, w, p.now)
	if f := a.untimely(&c.wishes); f != nil {
		return nil, f
	}
	return a, p.limited(w.job, sh.partition, nil, a.limit)
}

// attemptAt is a job's attempt at a time, cut to its deadline and its reservation.
func (p *pass) attemptAt(l *lane, w *waiter, t int64) *attempt {
	c := l.class
	a := &attempt{waiter: w, limit: l.terms.timeLimit(&c.wishes)}
	a.query = query{shape: p.shapeOfLane(l), now: p.now, uid: w.job.Owner.GetUid(), own: p.windowNamed(c.reservation), among: p.among}
	if c.deadline > t && (c.timeMin > 0 || c.limit == 0) {
		a.limit = shorter(a.limit, c.deadline-t)
	}
	if a.own != nil && !a.own.Flex {
		if at := a.own.at(t); at.end != never && at.end > t {
			a.limit = shorter(a.limit, at.end-max(t, at.start))
		}
		a.among = p.usable
	}
	a.shortest, a.span = shorter(a.limit, c.timeMin), spanFrom(t, a.limit)
	return a
}

// limited asks the account book whether a job may start.
func (p *pass) limited(j *api.Job, part *partition, a *api.Allocation, limit int64) *flaw {
	block := p.limits.Check(j, part.Name, a, limit)
	if block == nil {
		return nil
	}
	p.memo.wake = min(p.memo.wake, p.now+minute) // usage decays
	return &flaw{reason: block.Reason, cause: block.Cause}
}

// fit finds a place for a job now that delays no promise, and sets its time limit to suit.
func (p *pass) fit(a *attempt) *placement {
	if a.fewestCPUs > p.idleCPUs {
		return nil
	}
	at := func(limit int64) *placement {
		a.span = spanFrom(p.now, limit)
		return p.choose(&a.query)
	}
	place := at(a.shortest)
	// Promises are worked out only when there is a job that might delay them.
	if place != nil && p.active < len(p.blocked) && p.cfg.Scheduling.GetBackfill() {
		p.promiseAll()
		place = at(a.shortest)
	}
	if place == nil || a.shortest == a.limit {
		return place
	}
	if place = at(a.limit); place == nil {
		spare := int((shorter(a.limit, openEnded) - a.shortest) / minute)
		a.limit = a.shortest + minute*int64(sort.Search(spare, func(n int) bool { return at(a.shortest+minute*int64(n+1)) == nil }))
		place = at(a.limit)
	}
	return place
}

// start starts a job if it fits. It also returns any limit that its allocation would break.
func (p *pass) start(a *attempt, priority uint32) (bool, *flaw) {
	start, f := p.tryStart(a, priority)
	if start == nil {
		return false, f
	}
	p.commit(a.waiter, start)
	return true, nil
}

// tryStart holds a job's allocation on the nodes, without yet adding it to the plan.
func (p *pass) tryStart(a *attempt, priority uint32) (*api.Start, *flaw) {
	place := p.fit(a)
	if place == nil {
		return nil, nil
	}
	j, allocation := a.waiter.job, p.allocate(&a.query, place)
	if f := p.limited(j, a.partition, allocation, a.limit); f != nil {
		return nil, f
	}
	allocation.Backfilled = a.partition.head != 0
	r := &run{job: j, allocation: allocation, due: p.now + shorter(a.limit, openEnded), born: p.memo.pass}
	if a.limit > 0 {
		r.due = p.now + a.limit
	}
	p.occupy(r)
	p.started = append(p.started, r)
	return &api.Start{JobId: j.Id, Revision: j.Revision, Allocation: allocation, TimeLimit: a.limit, Priority: priority}, nil
}

func (p *pass) commit(w *waiter, start *api.Start) {
	p.limits.Start(w.job, start.Allocation, start.TimeLimit)
	p.plan.Starts = append(p.plan.Starts, start)
	w.room--
	p.spent = append(p.spent, w)
}

// considerGang starts all the parts of a heterogeneous job, or none.
func (p *pass) considerGang(c cursor) {
	gang := p.gangs[c.waiter().job.Component.LeaderId]
	if slices.ContainsFunc(gang, func(w *waiter) bool { return w == nil || len(w.class.lanes) == 0 }) {
		p.rule(c.lane, &flaw{reason: job.ReasonDependency, cause: "another part of the job cannot start yet"}, true, 0)
		return
	}
	p.examined++
	var attempts []*attempt
	for _, w := range gang {
		a, f := p.attemptOf(&w.class.lanes[0], w)
		if f != nil {
			p.rule(c.lane, f, true, 0)
			return
		}
		attempts = append(attempts, a)
	}
	if p.cfg.Scheduling.GetBackfill() {
		p.promiseAll() // before any part holds nodes that it may give back
	}
	mark := len(p.started)
	var starts []*api.Start
	for _, a := range attempts {
		start, f := p.tryStart(a, c.rank.priority)
		if start != nil {
			starts = append(starts, start)
			continue
		}
		for _, r := range p.started[mark:] {
			p.release(r)
		}
		if p.started = p.started[:mark]; f != nil {
			p.rule(c.lane, f, true, 0)
		} else {
			p.wait(c, attempts[0], p.reserves(c.lane))
		}
		return
	}
	for i, start := range starts {
		p.commit(gang[i], start)
	}
}

func (p *pass) preempts() bool { return false }
