package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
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
	classes map[classKey]*class
	// gangs has the offered parts of each heterogeneous job, by offset.
	gangs map[uint32][]*waiter
	// order has the lanes by the rank of their first job, apart from the moved ones.
	order    []*lane
	moved    []*lane
	rankedAt int64
	// movedKept is how many of moved were left when it was last cleared out.
	movedKept int

	requests map[string]*request
	// recent saves encoding a request that many jobs point to.
	recent map[*api.Resources]*request
	payers map[payerKey]*payer
	// payersKept is how many of payers were left when it was last cleared out.
	payersKept int
}

// A waiter is one offered record.
type waiter struct {
	// job is nil once it has been withdrawn.
	job   *api.Job
	class *class
	// since is when it became eligible.
	since int64
	seniority
	// room is how many copies may still start.
	room int32
}

// A request is one value of Resources.
type request struct {
	*api.Resources
	shapes  []*shape
	classes int
}

// A class is the waiting jobs that differ only in age, so that if one cannot start, none can.
type class struct {
	classKey
	// waiters are oldest first. The first is never a withdrawn one.
	waiters   []*waiter
	withdrawn int
	lanes     []lane
}

type classKey struct {
	request *request
	payer   *payer
	wishes
	// part is the id of a part of a heterogeneous job, which has a class to itself.
	part uint32
}

// wishes are what a job asks of the queue, as opposed to the nodes.
type wishes struct {
	reservation              string
	limit, timeMin, deadline int64
	nice                     int32
	priority                 uint32
}

// A lane is a class in one of its partitions.
type lane struct {
	rank    rank
	verdict verdict
	class   *class
	terms   *terms
	// shape is for the limits in shapedFor.
	shape     *shape
	shapedFor sizeLimits
	size      size
	// listed says that it is in order, and moved that it must be ranked again.
	listed, moved bool
}

func (q *queue) init() {
	q.classes, q.gangs = map[classKey]*class{}, map[uint32][]*waiter{}
	q.requests, q.recent, q.payers = map[string]*request{}, map[*api.Resources]*request{}, map[payerKey]*payer{}
}

// waiterOf returns an offered job, or nil.
func (q *queue) waiterOf(id uint32) *waiter {
	w, _ := q.waiters.Get(id)
	return w
}

func wishesOf(j *api.Job) wishes {
	q := j.Queueing
	return wishes{q.GetReservation(), cmp.Or(j.TimeLimit, q.GetTimeLimit()), q.GetTimeMin(), q.GetDeadline(), q.GetNice(), q.GetPriority()}
}

// Offer says that up to room copies of a waiting job may start. A room of 0 withdraws it.
func (s *Scheduler) Offer(j *api.Job, room int) {
	if room <= 0 {
		s.withdraw(j.Id)
	} else {
		s.offer(j, room)
	}
}

func (s *Scheduler) offer(j *api.Job, room int) {
	key := classKey{request: s.requestOf(j.Resources), payer: s.payerOf(j, j.SubmitTime), wishes: wishesOf(j)}
	if j.Component != nil {
		key.part = j.Id
	}
	s.memo.changed = true
	since := cmp.Or(j.EligibleTime, j.SubmitTime)
	if w := s.waiterOf(j.Id); w != nil && w.class.classKey == key && w.since == since {
		w.job, w.room = j, int32(min(room, plenty))
		return
	}
	s.withdraw(j.Id)
	c := s.classes[key]
	if c == nil {
		c = s.newClass(key)
	}
	w := &waiter{job: j, class: c, since: since, seniority: seniorityOf(j), room: int32(min(room, plenty))}
	s.waiters.Set(j.Id, w)
	at := len(c.waiters)
	if at > 0 && s.older(w, c.waiters[at-1]) < 0 {
		at, _ = slices.BinarySearchFunc(c.waiters, w, s.older)
	}
	c.waiters = slices.Insert(c.waiters, at, w)
	if at == 0 {
		s.move(c)
	}
	if part := j.Component; part != nil && part.Offset < part.Size {
		if len(s.gangs[part.LeaderId]) != int(part.Size) {
			s.gangs[part.LeaderId] = make([]*waiter, part.Size)
		}
		s.gangs[part.LeaderId][part.Offset] = w
		s.memo.loosen()
	}
}

// older orders the jobs of a class as their priorities do.
func (s *Scheduler) older(a, b *waiter) int {
	if s.cfg.Priority.GetType() == api.PriorityType_PRIORITY_BASIC || a.since == b.since {
		return a.compare(b.seniority)
	}
	return cmp.Compare(a.since, b.since)
}

func (s *Scheduler) newClass(key classKey) *class {
	c := &class{classKey: key, lanes: make([]lane, len(key.payer.terms))}
	size := s.sizeOf(key.request.Resources)
	for i := range c.lanes {
		c.lanes[i] = lane{class: c, terms: &key.payer.terms[i], size: size}
	}
	s.classes[key] = c
	key.request.classes++
	key.payer.users++
	return c
}

func (s *Scheduler) withdraw(id uint32) {
	w := s.waiterOf(id)
	if w == nil {
		return
	}
	s.waiters.Delete(id)
	s.memo.changed = true
	if part := w.job.Component; part != nil && int(part.Offset) < len(s.gangs[part.LeaderId]) {
		gang := s.gangs[part.LeaderId]
		if gang[part.Offset] = nil; !slices.ContainsFunc(gang, func(w *waiter) bool { return w != nil }) {
			delete(s.gangs, part.LeaderId)
		}
	}
	c := w.class
	w.job = nil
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
		delete(s.classes, c.classKey)
		c.request.classes--
		c.payer.users--
	}
	// A scheduler that only answers questions may not plan for a long time, and nothing else clears out finished classes.
	if len(s.moved) > 2*s.movedKept+spareRequests {
		s.moved = slices.DeleteFunc(s.moved, func(l *lane) bool { return !l.listed && len(l.class.waiters) == 0 })
		s.movedKept = len(s.moved)
	}
}

// move notes that a class has a new first job.
func (q *queue) move(c *class) {
	for i := range c.lanes {
		if l := &c.lanes[i]; !l.moved {
			l.moved, q.moved = true, append(q.moved, l)
		}
	}
}

// sort brings order up to date.
func (s *Scheduler) sort(now int64) {
	byRank := func(a, b *lane) int { return a.rank.compare(b.rank) }
	// Under priority/basic, time changes no rank.
	afresh := s.cfg.Priority.GetType() != api.PriorityType_PRIORITY_BASIC && now-s.rankedAt >= int64(len(s.order)/ranksPerSecond)
	if afresh || len(s.moved) > ranksPerSecond {
		s.order = slices.DeleteFunc(s.order, func(l *lane) bool { return len(l.class.waiters) == 0 })
		for _, l := range s.moved {
			if l.moved = false; !l.listed && len(l.class.waiters) > 0 {
				l.listed, s.order = true, append(s.order, l)
			}
		}
		s.charge(8 * len(s.order))
		for _, l := range s.order {
			l.rank = s.rankOf(l, l.class.waiters[0], now)
		}
		slices.SortFunc(s.order, byRank)
		s.rankedAt = now
	} else {
		for _, l := range s.moved {
			if at, _ := slices.BinarySearchFunc(s.order, l, byRank); l.listed {
				at += slices.Index(s.order[at:], l)
				s.order = slices.Delete(s.order, at, at+1)
			}
			if l.moved, l.listed = false, len(l.class.waiters) > 0; l.listed {
				l.rank = s.rankOf(l, l.class.waiters[0], now)
				at, _ := slices.BinarySearchFunc(s.order, l, byRank)
				s.order = slices.Insert(s.order, at, l)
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
func (s *Scheduler) shapeIn(r *request, t *terms) *shape {
	p := t.partition
	i := slices.IndexFunc(r.shapes, func(sh *shape) bool { return sh.partition == p && sh.bounds == t.nodeBounds })
	if i < 0 {
		i, r.shapes = len(r.shapes), append(r.shapes, s.shapeOf(r.Resources, p, t.nodeBounds))
	} else if r.shapes[i].catalogue != s.catalogue {
		r.shapes[i] = s.shapeOf(r.Resources, p, t.nodeBounds)
	}
	return r.shapes[i]
}

// shapeOfLane works a shape out again only if the hardware or its own limits have changed, and not for every change to accounts.
func (s *Scheduler) shapeOfLane(l *lane) *shape {
	if t := l.terms; l.shape == nil || l.shape.catalogue != s.catalogue || l.shapedFor != t.sizeLimits {
		l.shape, l.shapedFor = s.narrowed(s.shapeIn(l.class.request, t), t.maxNodes, t.maxNodeCPUs), t.sizeLimits
	}
	return l.shape
}
