package sched

import (
	"cmp"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

const (
	// spareRequests is how many requests are remembered beyond those that wait.
	spareRequests = 4096
	// ranksPerSecond bounds the work of ranking: with more classes, all are ranked again less often.
	ranksPerSecond = 1000
)

// queue holds the jobs that may start.
type queue struct {
	// waiters is a tree and not a map, so that Standings can take a copy in constant time.
	waiters btree.Map[uint32, *waiter]
	classes map[classKey]*jobClass
	// hetJobs has the offered parts of each heterogeneous job, by offset.
	hetJobs map[uint32][]*waiter
	// order has the class queues by the rank of their first job, apart from the moved ones.
	order    []*classQueue
	moved    []*classQueue
	rankedAt int64
	// movedKept is how many of moved were left when it was last cleared out.
	movedKept int

	requests map[string]*request
	// recent saves encoding a request that many jobs point to.
	recent     map[*api.Resources]*request
	submitters map[submitterKey]*submitter
	// submittersKept is how many of submitters were left when it was last cleared out.
	submittersKept int
}

// A waiter is one offered record.
type waiter struct {
	// job is nil once it has been withdrawn.
	job   *api.Job
	class *jobClass
	// since is when it became eligible.
	since int64
	// accrues is when it began to gain priority with age, or never. Listings read it as the scheduler changes it.
	accrues atomic.Int64
	seniority
	// startable is how many copies may still start.
	startable int32
	// late says that it is in its class's late, and not in waiters.
	late bool
}

// A request is one value of Resources.
type request struct {
	*api.Resources
	shapes  []*shape
	classes int
}

// A jobClass is the waiting jobs that differ only in age, so that if one cannot start, none can.
type jobClass struct {
	classKey
	// waiters are oldest first. The first is never a withdrawn one.
	waiters   []*waiter
	withdrawn int
	// late are jobs that belong before the last of waiters, such as released ones. The next pass merges them in all at once,
	// as inserting each would shift a long list each time.
	late   []*waiter
	queues []classQueue
}

type classKey struct {
	request   *request
	submitter *submitter
	queueOptions
	// part is the id of a part of a heterogeneous job, which has a class to itself.
	part uint32
}

// queueOptions are what a job asks of the queue, as opposed to the nodes.
type queueOptions struct {
	reservation              string
	limit, timeMin, deadline int64
	nice, siteFactor         int32
	priority                 uint32
	urgency                  urgency
}

// A classQueue is a job class in one of its partitions. It is the unit that a pass gives a turn.
type classQueue struct {
	rank    rank
	verdict verdict
	class   *jobClass
	terms   *terms
	// shape is for the limits in shapedFor.
	shape     *shape
	shapedFor sizeLimits
	size      size
	// listed says that it is in order, and moved that it must be ranked again.
	listed, moved bool
}

func (q *queue) init() {
	q.classes, q.hetJobs = map[classKey]*jobClass{}, map[uint32][]*waiter{}
	q.requests, q.recent, q.submitters = map[string]*request{}, map[*api.Resources]*request{}, map[submitterKey]*submitter{}
}

// waiterOf returns an offered job, or nil.
func (q *queue) waiterOf(id uint32) *waiter {
	w, _ := q.waiters.Get(id)
	return w
}

func queueOptionsOf(j *api.Job) queueOptions {
	q := j.Queueing
	if isStandIn(j) {
		return queueOptions{reservation: q.Reservation, urgency: replacing}
	}
	urgency := ordinary
	if job.Expediting(j) {
		urgency = expedited
	}
	return queueOptions{
		q.GetReservation(), cmp.Or(j.TimeLimit, q.GetTimeLimit()), q.GetTimeMin(), q.GetDeadline(),
		q.GetNice(), q.GetSiteFactor(), q.GetPriority(), urgency,
	}
}

// Offer says that so many copies of a waiting job may start: more than one for an array. 0 withdraws it.
// A running job that awaits nodes is offered too.
func (s *Scheduler) Offer(j *api.Job, startable int) {
	if standIn := s.standInFor(j); standIn != nil {
		j, startable = standIn, 1
	}
	if startable <= 0 {
		s.withdraw(j.Id)
	} else {
		s.offer(j, startable)
	}
}

func (s *Scheduler) offer(j *api.Job, startable int) {
	key := classKey{request: s.requestOf(j.Resources), submitter: s.submitterOf(j, j.SubmitTime), queueOptions: queueOptionsOf(j)}
	if j.Component != nil {
		key.part = j.Id
	}
	s.memo.changed = true
	since := cmp.Or(j.EligibleTime, j.SubmitTime)
	w := s.waiterOf(j.Id)
	earlier := s.tenureOf(w)
	if w != nil && w.class.classKey == key && w.since == since {
		s.vacate(w)
		w.job, w.startable = j, int32(min(startable, unbounded))
		s.enrol(w, earlier)
		return
	}
	s.withdraw(j.Id)
	c := s.classes[key]
	if c == nil {
		c = s.newClass(key)
	}
	w = &waiter{job: j, class: c, since: since, seniority: seniorityOf(j), startable: int32(min(startable, unbounded))}
	s.waiters.Set(j.Id, w)
	s.enrol(w, earlier)
	switch n := len(c.waiters); {
	case n == 0:
		c.waiters = append(c.waiters, w)
		s.move(c)
	case s.older(w, c.waiters[n-1]) < 0:
		w.late, c.late = true, append(c.late, w)
		s.move(c)
	default:
		c.waiters = append(c.waiters, w)
	}
	if part := j.Component; part != nil && part.Offset < part.Size {
		if len(s.hetJobs[part.LeaderId]) != int(part.Size) {
			s.hetJobs[part.LeaderId] = make([]*waiter, part.Size)
		}
		s.hetJobs[part.LeaderId][part.Offset] = w
		s.memo.invalidate()
	}
}

// older orders the jobs of a class as their priorities do.
func (s *Scheduler) older(a, b *waiter) int {
	if s.cfg.Priority.GetType() == api.PriorityType_PRIORITY_BASIC || s.priority.GetAccrueAlways() || a.since == b.since {
		return a.compare(b.seniority)
	}
	return cmp.Compare(a.since, b.since)
}

func (s *Scheduler) newClass(key classKey) *jobClass {
	c := &jobClass{classKey: key, queues: make([]classQueue, len(key.submitter.terms))}
	size := s.sizeOf(key.request.Resources)
	for i := range c.queues {
		c.queues[i] = classQueue{class: c, terms: &key.submitter.terms[i], size: size}
	}
	s.classes[key] = c
	key.request.classes++
	key.submitter.references++
	return c
}

func (s *Scheduler) withdraw(id uint32) {
	w := s.waiterOf(id)
	if w == nil {
		return
	}
	s.waiters.Delete(id)
	s.vacate(w)
	s.memo.changed = true
	if part := w.job.Component; part != nil && int(part.Offset) < len(s.hetJobs[part.LeaderId]) {
		parts := s.hetJobs[part.LeaderId]
		parts[part.Offset] = nil
		if !slices.ContainsFunc(parts, func(w *waiter) bool { return w != nil }) {
			delete(s.hetJobs, part.LeaderId)
		}
	}
	c := w.class
	w.job = nil
	if w.late {
		return // mergeLate drops it
	}
	c.withdrawn++
	if c.waiters[0] == w {
		s.move(c)
	}
	for len(c.waiters) > 0 && c.waiters[0].job == nil {
		c.waiters[0] = nil
		c.waiters, c.withdrawn = c.waiters[1:], c.withdrawn-1
	}
	if c.withdrawn > len(c.waiters)/2 {
		c.waiters, c.withdrawn = slices.DeleteFunc(c.waiters, func(w *waiter) bool { return w.job == nil }), 0
	}
	if len(c.waiters) == 0 {
		s.mergeLate(c)
	}
	if len(c.waiters) == 0 {
		delete(s.classes, c.classKey)
		c.request.classes--
		c.submitter.references--
	}
	// A scheduler that only answers questions may not plan for a long time, and nothing else clears out finished classes.
	if len(s.moved) > 2*s.movedKept+spareRequests {
		s.moved = slices.DeleteFunc(s.moved, func(cq *classQueue) bool { return !cq.listed && len(cq.class.waiters) == 0 })
		s.movedKept = len(s.moved)
	}
}

// mergeLate puts a class's late jobs in their places. It works from the back, so that each other job moves at most once.
func (s *Scheduler) mergeLate(c *jobClass) {
	late := slices.DeleteFunc(c.late, func(w *waiter) bool { return w.job == nil })
	c.late = nil
	slices.SortFunc(late, s.older)
	end := len(c.waiters)
	c.waiters = append(c.waiters, late...)
	for i, w := range slices.Backward(late) {
		at, _ := slices.BinarySearchFunc(c.waiters[:end], w, s.older)
		s.charge(8 + (end-at)/64)
		copy(c.waiters[at+i+1:], c.waiters[at:end])
		c.waiters[at+i], w.late, end = w, false, at
	}
}

// move notes that a class may have a new first job.
func (q *queue) move(c *jobClass) {
	for i := range c.queues {
		if cq := &c.queues[i]; !cq.moved {
			cq.moved, q.moved = true, append(q.moved, cq)
		}
	}
}

// sort brings order up to date.
func (s *Scheduler) sort(now int64) {
	s.dealPlaces(now)
	for _, cq := range s.moved {
		s.mergeLate(cq.class)
	}
	byRank := func(a, b *classQueue) int { return a.rank.compare(b.rank) }
	// Under priority/basic, time changes no rank.
	afresh := s.cfg.Priority.GetType() != api.PriorityType_PRIORITY_BASIC && now-s.rankedAt >= int64(len(s.order)/ranksPerSecond)
	if afresh || len(s.moved) > ranksPerSecond {
		s.order = slices.DeleteFunc(s.order, func(cq *classQueue) bool { return len(cq.class.waiters) == 0 })
		for _, cq := range s.moved {
			cq.moved = false
			if !cq.listed && len(cq.class.waiters) > 0 {
				cq.listed, s.order = true, append(s.order, cq)
			}
		}
		s.charge(8 * len(s.order))
		for _, cq := range s.order {
			cq.rank = s.rankOf(cq, cq.class.waiters[0], now)
		}
		slices.SortFunc(s.order, byRank)
		s.rankedAt = now
	} else {
		for _, cq := range s.moved {
			if at, _ := slices.BinarySearchFunc(s.order, cq, byRank); cq.listed {
				at += slices.Index(s.order[at:], cq)
				s.order = slices.Delete(s.order, at, at+1)
			}
			cq.moved, cq.listed = false, len(cq.class.waiters) > 0
			if cq.listed {
				cq.rank = s.rankOf(cq, cq.class.waiters[0], now)
				at, _ := slices.BinarySearchFunc(s.order, cq, byRank)
				s.order = slices.Insert(s.order, at, cq)
			}
		}
	}
	clear(s.moved)
	s.moved, s.movedKept = s.moved[:0], 0
}

func (q *queue) requestOf(r *api.Resources) *request {
	if known := q.recent[r]; known != nil {
		return known
	}
	if len(q.recent) >= spareRequests {
		clear(q.recent)
	}
	if len(q.requests) > 2*len(q.classes)+spareRequests {
		maps.DeleteFunc(q.requests, func(_ string, r *request) bool { return r.classes == 0 })
		clear(q.recent)
	}
	key := encodeResources(r)
	known := q.requests[key]
	if known == nil {
		known = &request{Resources: cmp.Or(r, &api.Resources{})}
		q.requests[key] = known
	}
	q.recent[r] = known
	return known
}

// shapeIn returns a request's shape in a partition, for the hardware as it is.
func (s *Scheduler) shapeIn(r *request, p *partition, bounds nodeBounds) *shape {
	i := slices.IndexFunc(r.shapes, func(sh *shape) bool { return sh.partition == p && sh.bounds == bounds })
	if i < 0 {
		i, r.shapes = len(r.shapes), append(r.shapes, s.shapeOf(r.Resources, p, bounds))
	} else if r.shapes[i].catalogue != s.catalogue {
		r.shapes[i] = s.shapeOf(r.Resources, p, bounds)
	}
	return r.shapes[i]
}

// shapeOfQueue works a shape out again only if the hardware or its own limits have changed, and not for every change to accounts.
func (s *Scheduler) shapeOfQueue(cq *classQueue) *shape {
	if t := cq.terms; cq.shape == nil || cq.shape.catalogue != s.catalogue || cq.shapedFor != t.sizeLimits {
		limits := t.sizeLimits
		if cq.class.urgency == replacing {
			limits = sizeLimits{}
		}
		sh := s.shapeIn(cq.class.request, t.partition, limits.nodeBounds)
		cq.shape, cq.shapedFor = s.narrowed(sh, limits.maxNodes, limits.maxNodeCPUs), t.sizeLimits
	}
	return cq.shape
}
