package sched

import (
	"cmp"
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
	// job is the waiter's, with the one QOS and the one reservation that this attempt is for.
	job *api.Job
	// The job takes limit if it can, and as little as shortest. Either may be -1.
	limit, shortest int64
}

// attemptOf returns a job's attempt, or what keeps it waiting however free the nodes are.
func (p *pass) attemptOf(cq *classQueue, w *waiter) (*attempt, *blocker) {
	p.charge(8)
	p.refresh(cq.terms, p.now)
	c, sh := cq.class, p.shapeOfQueue(cq)
	if b := p.obstacle(sh, cq.terms, &c.queueOptions); b != nil {
		return nil, b
	}
	if b := cmp.Or(p.outage(sh), p.wrongQOS(cq)); b != nil {
		return nil, b
	}
	a := p.attemptAt(cq, w, p.now)
	if b := a.untimely(&c.queueOptions); b != nil {
		return nil, b
	}
	p.limitSwitches(a)
	return a, p.limited(a.job, sh.partition, nil, a.limit)
}

// attemptAt is a job's attempt at a time, cut to its deadline and its reservation.
func (p *pass) attemptAt(cq *classQueue, w *waiter, t int64) *attempt {
	c := cq.class
	name := cq.terms.reservationName()
	a := &attempt{waiter: w, job: job.Choosing(w.job, cq.terms.qosName(), name), limit: cq.terms.timeLimit(&c.queueOptions)}
	a.query = query{
		shape: p.shapeOfQueue(cq), now: p.now, uid: w.job.Owner.GetUid(), own: p.reservationNamed(name), among: p.among,
	}
	if c.urgency == replacing {
		a.limit = timeLeft(w.job, t)
	}
	if c.deadline > t && (c.timeMin > 0 || c.limit == 0) {
		a.limit = shorter(a.limit, c.deadline-t)
	}
	if a.own != nil && !a.own.Flex {
		if at := a.own.at(t); at.end != never && at.end > t {
			a.limit = shorter(a.limit, at.end-max(t, at.start))
		}
		a.among = p.usable
	}
	if c.urgency == replacing { // a job that runs cannot be configuring, so its backfill reservation wakes the nodes first
		a.among = a.among.Minus(p.dormant)
	}
	a.shortest, a.span = shorter(a.limit, c.timeMin), spanFrom(t, a.limit)
	return a
}

// limited asks the account book whether a job may start.
func (p *pass) limited(j *api.Job, part *partition, a *api.Allocation, limit int64) *blocker {
	if isStandIn(j) {
		return nil
	}
	return p.blockerOfLimit(p.limits.Check(j, part.Name, a, limit))
}

func (p *pass) blockerOfLimit(block *account.Block) *blocker {
	if block == nil {
		return nil
	}
	p.memo.wake = min(p.memo.wake, p.now+minute) // usage decays
	return &blocker{reason: block.Reason, cause: block.Cause}
}

// fit finds a place for a job now that delays no backfill reservation, and sets its time limit to suit.
func (p *pass) fit(a *attempt) *placement {
	if a.own == nil && p.cannotFit(a.shape, a.shortest) {
		return nil
	}
	at := func(limit int64) *placement {
		a.span = spanFrom(p.now, limit)
		return p.choose(&a.query)
	}
	place := at(a.shortest)
	// Backfill reservations are worked out only when there is a job that might delay them.
	if place != nil && p.active < len(p.dueBackfill) && p.cfg.Scheduling.GetBackfill() {
		p.reserveDue()
		place = at(a.shortest)
	}
	if place == nil {
		p.noteFailure(a)
	}
	if place == nil || a.shortest == a.limit {
		return place
	}
	place = at(a.limit)
	if place == nil {
		spare := int((shorter(a.limit, openEnded) - a.shortest) / minute)
		a.limit = a.shortest + minute*int64(sort.Search(spare, func(n int) bool {
			return at(a.shortest+minute*int64(n+1)) == nil
		}))
		place = at(a.limit)
	}
	return place
}

// start starts a job if it fits. It also returns any limit that its allocation would break.
func (p *pass) start(a *attempt, priority uint32) (bool, *blocker) {
	start, b := p.tryMagnetic(a, priority), (*blocker)(nil)
	if start == nil {
		start, b = p.tryStart(a, priority)
	}
	if start == nil {
		return false, b
	}
	p.commit(a.waiter, start)
	return true, nil
}

// tryMagnetic is tryStart inside a magnetic reservation, for a job that names none.
func (p *pass) tryMagnetic(a *attempt, priority uint32) *storepb.Start {
	res := p.magneticFor(a.job, a.partition, spanFrom(p.now, a.limit))
	if res == nil || a.own != nil || isStandIn(a.job) {
		return nil
	}
	inside := *a
	inside.own, inside.among = res, p.usable
	start, _ := p.tryStart(&inside, priority) // the try outside gives the reason
	if start != nil {
		start.Allocation.Reservation = res.Name
	}
	return start
}

// tryStart takes a job's allocation on the nodes, without yet adding it to the plan.
func (p *pass) tryStart(a *attempt, priority uint32) (*storepb.Start, *blocker) {
	place := p.fit(a)
	if place == nil {
		return nil, nil
	}
	j, allocation := a.job, p.allocate(&a.query, place)
	if b := p.limited(j, a.partition, allocation, a.limit); b != nil {
		if allocation = p.withinLimits(a, len(place.picks)); allocation == nil {
			return nil, b
		}
	}
	allocation.Backfilled = a.partition.head != 0
	a.noteChoices(allocation)
	p.startTentatively(a, allocation)
	return &storepb.Start{JobId: j.Id, Revision: j.Revision, Allocation: allocation, TimeLimit: a.limit, Priority: priority}, nil
}

// withinLimits returns the allocation with the most nodes, but fewer than so many, that the limits allow a job which takes
// what it can get of a range. It is nil if there is none.
func (p *pass) withinLimits(a *attempt, tooMany int) (best *api.Allocation) {
	if !a.greedy {
		return nil
	}
	q, sh := a.query, *a.shape
	q.shape = &sh
	for least := a.minNodes; least < tooMany; {
		sh.maxNodes = (least + tooMany - 1) / 2
		if place := p.choose(&q); place != nil {
			allocation := p.allocate(&q, place)
			if p.limited(a.job, a.partition, allocation, a.limit) != nil {
				tooMany = sh.maxNodes
				continue
			}
			best = allocation
		}
		least = sh.maxNodes + 1
	}
	return best
}

// noteChoices writes in an allocation which QOS and reservation the job gets, if it named several.
func (a *attempt) noteChoices(allocation *api.Allocation) {
	named, chosen := a.waiter.job.Queueing, a.job.Queueing
	if named.GetQos() != chosen.GetQos() {
		allocation.Qos, allocation.RequestedQos = chosen.Qos, named.Qos
	}
	if named.GetReservation() != chosen.GetReservation() {
		allocation.Reservation = chosen.Reservation
	}
}

func (p *pass) startTentatively(a *attempt, allocation *api.Allocation) *run {
	p.memo.tick++
	r := &run{job: a.job, allocation: allocation, due: p.now + a.limit, plannedAt: p.memo.tick}
	if a.limit <= 0 {
		r.due = p.now + openEnded
	}
	p.occupy(r)
	p.started = append(p.started, r)
	return r
}

func (p *pass) commit(w *waiter, start *storepb.Start) {
	p.limits.Start(job.Placed(w.job, start.Allocation), start.Allocation, start.TimeLimit)
	p.plan.Starts = append(p.plan.Starts, start)
	p.shares += len(start.Allocation.Shares)
	p.spend(w)
}

func (p *pass) spend(w *waiter) {
	w.startable--
	p.spent = append(p.spent, w)
}

// considerHetJob starts all the parts of a heterogeneous job, or none.
func (p *pass) considerHetJob(c cursor) {
	hetParts := p.hetJobs[c.waiter().job.Component.LeaderId]
	if slices.ContainsFunc(hetParts, func(w *waiter) bool { return w == nil || len(w.class.queues) == 0 }) {
		p.bar(c.queue, &blocker{reason: job.ReasonDependency, cause: partWaits})
		return
	}
	p.tested++
	var attempts []*attempt
	var parts []account.Part
	for _, w := range hetParts {
		a, b := p.attemptOf(&w.class.queues[0], w)
		if b != nil {
			p.bar(c.queue, b)
			return
		}
		attempts = append(attempts, a)
		parts = append(parts, account.Part{Job: a.job, Partition: a.partition.Name, TimeLimit: a.limit})
	}
	if b := p.blockerOfLimit(p.limits.CheckParts(parts)); b != nil {
		p.bar(c.queue, b)
		return
	}
	if p.cfg.Scheduling.GetBackfill() {
		p.reserveDue() // before any part takes nodes that it may give back
	}
	starts, b := p.tryHetJob(attempts, c.rank.priority, true)
	if starts == nil {
		starts, b = p.tryHetJob(attempts, c.rank.priority, false)
	}
	if b != nil {
		p.bar(c.queue, b)
	} else if starts == nil {
		p.wait(c, attempts[0], p.reserves(c))
	}
	for i, start := range starts {
		p.commit(hetParts[i], start)
	}
}

// tryHetJob takes an allocation for every part or for none. With apart, no two share a node, as in Slurm.
func (p *pass) tryHetJob(attempts []*attempt, priority uint32, apart bool) (starts []*storepb.Start, _ *blocker) {
	mark, parts := len(p.started), make([]account.Part, len(attempts))
	var taken bitset.Set
	for i, a := range attempts {
		if apart {
			// The copy keeps a failure among fewer nodes out of the shape's memory.
			narrow, sh := *a, *a.shape
			narrow.shape, narrow.among = &sh, a.among.Minus(taken)
			a = &narrow
		}
		start, b := p.tryStart(a, priority)
		if start == nil {
			p.takeBack(mark)
			return nil, b
		}
		starts, taken = append(starts, start), taken.Union(p.setOf(start.Allocation.Nodes))
		parts[i] = account.Part{
			Job: a.job, Partition: a.partition.Name, Allocation: start.Allocation, TimeLimit: start.TimeLimit,
		}
	}
	if b := p.blockerOfLimit(p.limits.CheckParts(parts)); b != nil {
		p.takeBack(mark)
		return nil, b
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
