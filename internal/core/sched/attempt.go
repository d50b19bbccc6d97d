package sched

import (
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const partWaits = "another part of the job cannot start yet"

// An attempt is a job's query for a start now.
type attempt struct {
	query
	waiter *waiter
	// The job takes limit if it can, and as little as shortest. Either may be -1.
	limit, shortest int64
}

// attemptOf returns a job's attempt, or what keeps it waiting however free the nodes are.
func (p *pass) attemptOf(l *lane, w *waiter) (*attempt, *flaw) {
	p.charge(8)
	p.refresh(l.terms, p.now)
	c, sh := l.class, p.shapeOfLane(l)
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
	p.limitSwitches(a)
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
	return p.flawOfLimit(p.limits.Check(j, part.Name, a, limit))
}

func (p *pass) flawOfLimit(block *account.Block) *flaw {
	if block == nil {
		return nil
	}
	p.memo.wake = min(p.memo.wake, p.now+minute) // usage decays
	return &flaw{reason: block.Reason, cause: block.Cause}
}

// fit finds a place for a job now that delays no promise, and sets its time limit to suit.
func (p *pass) fit(a *attempt) *placement {
	if a.own == nil && p.hopeless(a.shape, a.shortest) {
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
	if place == nil {
		p.noteFailure(a)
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
	start, f := p.tryMagnet(a, priority), (*flaw)(nil)
	if start == nil {
		start, f = p.tryStart(a, priority)
	}
	if start == nil {
		return false, f
	}
	p.commit(a.waiter, start)
	return true, nil
}

// tryMagnet is tryStart inside a magnetic reservation, for a job that names none.
func (p *pass) tryMagnet(a *attempt, priority uint32) *storepb.Start {
	w := p.magnetFor(a.waiter.job, spanFrom(p.now, a.limit))
	if w == nil || a.own != nil {
		return nil
	}
	inside := *a
	inside.own, inside.among = w, p.usable
	start, _ := p.tryStart(&inside, priority) // the try outside gives the reason
	if start != nil {
		start.Allocation.Reservation = w.Name
	}
	return start
}

// tryStart holds a job's allocation on the nodes, without yet adding it to the plan.
func (p *pass) tryStart(a *attempt, priority uint32) (*storepb.Start, *flaw) {
	place := p.fit(a)
	if place == nil {
		return nil, nil
	}
	j, allocation := a.waiter.job, p.allocate(&a.query, place)
	if f := p.limited(j, a.partition, allocation, a.limit); f != nil {
		return nil, f
	}
	allocation.Backfilled = a.partition.head != 0
	p.hold(a, allocation)
	return &storepb.Start{JobId: j.Id, Revision: j.Revision, Allocation: allocation, TimeLimit: a.limit, Priority: priority}, nil
}

func (p *pass) hold(a *attempt, allocation *api.Allocation) *run {
	p.memo.tick++
	r := &run{job: a.waiter.job, allocation: allocation, due: p.now + a.limit, born: p.memo.tick}
	if a.limit <= 0 {
		r.due = p.now + openEnded
	}
	p.occupy(r)
	p.started = append(p.started, r)
	return r
}

func (p *pass) commit(w *waiter, start *storepb.Start) {
	p.limits.Start(w.job, start.Allocation, start.TimeLimit)
	p.plan.Starts = append(p.plan.Starts, start)
	p.shares += len(start.Allocation.Shares)
	p.spend(w)
}

func (p *pass) spend(w *waiter) {
	w.room--
	p.spent = append(p.spent, w)
}

// considerGang starts all the parts of a heterogeneous job, or none.
func (p *pass) considerGang(c cursor) {
	gang := p.gangs[c.waiter().job.Component.LeaderId]
	if slices.ContainsFunc(gang, func(w *waiter) bool { return w == nil || len(w.class.lanes) == 0 }) {
		p.bar(c.lane, &flaw{reason: job.ReasonDependency, cause: partWaits})
		return
	}
	p.tested++
	var attempts []*attempt
	var parts []account.Part
	for _, w := range gang {
		a, f := p.attemptOf(&w.class.lanes[0], w)
		if f != nil {
			p.bar(c.lane, f)
			return
		}
		attempts, parts = append(attempts, a), append(parts, account.Part{Job: w.job, Partition: a.partition.Name, TimeLimit: a.limit})
	}
	if f := p.flawOfLimit(p.limits.CheckParts(parts)); f != nil {
		p.bar(c.lane, f)
		return
	}
	if p.cfg.Scheduling.GetBackfill() {
		p.promiseAll() // before any part holds nodes that it may give back
	}
	starts, f := p.tryGang(attempts, c.rank.priority, true)
	if starts == nil {
		starts, f = p.tryGang(attempts, c.rank.priority, false)
	}
	if f != nil {
		p.bar(c.lane, f)
	} else if starts == nil {
		p.wait(c, attempts[0], p.reserves(c))
	}
	for i, start := range starts {
		p.commit(gang[i], start)
	}
}

// tryGang holds an allocation for every part or for none. With apart, no two share a node, as in Slurm.
func (p *pass) tryGang(attempts []*attempt, priority uint32, apart bool) (starts []*storepb.Start, _ *flaw) {
	mark, parts := len(p.started), make([]account.Part, len(attempts))
	var taken bitset.Set
	for i, a := range attempts {
		if apart {
			// The copy keeps a failure among fewer nodes out of the shape's memory.
			narrow, sh := *a, *a.shape
			narrow.shape, narrow.among = &sh, a.among.Minus(taken)
			a = &narrow
		}
		start, f := p.tryStart(a, priority)
		if start == nil {
			p.takeBack(mark)
			return nil, f
		}
		starts, taken = append(starts, start), taken.Union(p.setOf(start.Allocation.Nodes))
		parts[i] = account.Part{Job: a.waiter.job, Partition: a.partition.Name, Allocation: start.Allocation, TimeLimit: start.TimeLimit}
	}
	if f := p.flawOfLimit(p.limits.CheckParts(parts)); f != nil {
		p.takeBack(mark)
		return nil, f
	}
	return starts, nil
}

// takeBack releases all but the first n of the pass's starts.
func (p *pass) takeBack(n int) {
	for _, r := range p.started[n:] {
		p.release(r)
	}
	p.started = p.started[:n]
	p.forgetGaps()
}
