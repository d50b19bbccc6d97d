package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	noPartition = "none of its partitions exists any more"
	// namedJobs is how many other jobs an explanation names for each cause.
	namedJobs = 3
)

// An outlook is what the scheduler would do with one job in one partition.
type outlook struct {
	queue *classQueue
	// start is nil if no time can be found, and blocker then says why.
	start   *storepb.Start
	at      int64
	blocker *blocker
	nodes   []*api.NodeCount
	// noEarlier says that some jobs ahead were left out, and waitsOut is the last reservation that is in the way.
	noEarlier bool
	waitsOut  *advanceReservation
}

// Forecast writes in a job where and when it would start if it were submitted now. It leaves the queue as it was.
func (s *Scheduler) Forecast(j *api.Job, now int64) error {
	if _, err := s.Admit(j, now); err != nil {
		return err
	}
	trial := asNewcomer(j, now)
	defer s.tryOut(trial)()
	o := s.outlookOf(s.waiterOf(trial.Id), now)
	if o.start != nil {
		j.Allocation, j.TimeLimit, j.StartTime, j.NoEarlier = o.start.Allocation, o.start.TimeLimit, o.at, o.noEarlier
		return nil
	}
	kind := fault.NodesBusy
	if o.blocker.err != nil {
		kind = o.blocker.err.Kind
	}
	return fault.Hintf(kind, "%s", o.blocker.text())
}

// asNewcomer returns a copy of a job that stands in the queue as if it had just been submitted.
func asNewcomer(j *api.Job, now int64) *api.Job {
	trial := job.Copy(j)
	trial.Id, trial.Component, trial.EligibleTime = cmp.Or(j.Id, topPriority), nil, now
	return trial
}

// tryOut offers a record in the place of any that has its id, until the result is called.
func (s *Scheduler) tryOut(j *api.Job) (undo func()) {
	undo = func() { s.withdraw(j.Id) }
	if w := s.waiterOf(j.Id); w != nil {
		old, startable := w.job, int(w.startable)
		undo = func() { s.offer(old, startable) }
	}
	s.offer(j, 1)
	return undo
}

// outlookOf is the outlook in the partition where a job would start first.
func (s *Scheduler) outlookOf(w *waiter, now int64) outlook {
	best := outlook{blocker: &blocker{cause: noPartition}}
	for i := range w.class.queues {
		o := s.outlookIn(&w.class.queues[i], w, now)
		if i == 0 || o.start != nil && (best.start == nil || o.at < best.at) {
			best = o
		}
	}
	return best
}

func (s *Scheduler) outlookIn(cq *classQueue, w *waiter, now int64) outlook {
	p := s.begin(now)
	p.until, p.forecasts = w, s.forecastDepth(singleForecasts)
	p.walk()
	defer p.end()
	begin := max(now, w.job.Queueing.GetBegin())
	a, b := p.attemptOf(cq, w)
	o := outlook{queue: cq, blocker: b}
	if a == nil && b.reason != reasonReservation {
		return o
	}
	if b == nil && begin == now {
		o.start, o.blocker = p.tryStart(a, cq.rank.priority)
		if o.start != nil {
			o.at = now
			return o
		}
		p.reserveDue()
		o.nodes = p.countHindrances(a)
	}
	defer p.reserveForecasts()()
	a = p.attemptAt(cq, w, max(begin, p.soonest(cq)))
	a.among = s.usable
	if place := s.earliest(a); place != nil {
		o.start = &storepb.Start{
			JobId: w.id, Allocation: s.allocate(&a.query, place), TimeLimit: a.limit, Priority: cq.rank.priority,
		}
		o.at, o.noEarlier = a.start, p.forecasts == 0 || p.full()
		o.waitsOut = s.lastInTheWay(nodesOf(place.picks), a.own, now, a.start)
		if o.noEarlier {
			o.at += p.behindTwins(cq, a)
		}
	} else if o.blocker == nil {
		o.blocker = &blocker{cause: "reservations leave no gap that is long enough for it"}
	}
	return o
}

// behindTwins is the least that a job must wait for those of its class that are ahead and have no forecast. They start before
// it, none sooner than it could without them, and only so many fit in the partition at a time.
func (p *pass) behindTwins(cq *classQueue, a *attempt) int64 {
	if len(cq.class.queues) > 1 || a.shortest <= 0 || a.fewestCPUs == 0 {
		return 0
	}
	var twins int64
	for _, other := range cq.class.waiters {
		if other == a.waiter {
			break
		}
		if other.job != nil {
			twins += int64(other.startable) // less those that the pass has started
		}
	}
	for _, c := range p.dueBackfill {
		if c.queue == cq {
			twins--
		}
	}
	// parts is how many of the job's parts on one node the cluster has room for.
	var parts, cpus int64
	for _, g := range a.catalogue.groups {
		suitable := g.nodes.Intersect(a.suitable)
		parts += g.capacity[cpuCount] / max(1, a.nodeCPUs) * int64(suitable.Intersect(p.usable).Count())
		cpus += g.capacity[cpuCount] * int64(suitable.Count())
	}
	p.charge(len(cq.class.waiters)/16 + a.suitable.Count())
	return max(0, twins) / max(1, min(parts/int64(a.minNodes), cpus/a.fewestCPUs)) * a.shortest
}

// countHindrances counts the nodes that suit an attempt by what keeps it off them.
func (p *pass) countHindrances(a *attempt) (counts []*api.NodeCount) {
	a.span = spanFrom(p.now, a.shortest)
	nodes := a.required
	if n := nodes.Count(); !a.metBy(tally{n, n * a.largest.tasks, n * a.largest.units}) {
		nodes = a.allowed().Intersect(a.suitable)
	}
	var by [api.Hindrance_HINDRANCE_NEIGHBOURS + 1]uint32
	alone := p.everywhere
	if a.ownsLeaves {
		alone = p.clearLeaves(&a.query)
	}
	for i := range nodes.All() {
		hindrance := p.hindrance(&a.query, p.nodeStates[i])
		if hindrance == api.Hindrance_HINDRANCE_NONE && !alone.Has(i) {
			hindrance = api.Hindrance_HINDRANCE_NEIGHBOURS
		}
		by[hindrance]++
	}
	for hindrance, n := range by {
		if n > 0 {
			counts = append(counts, &api.NodeCount{Hindrance: api.Hindrance(hindrance), Count: n})
		}
	}
	return counts
}

// allowed has the nodes whose features the job accepts.
func (sh *shape) allowed() (nodes bitset.Set) {
	for _, choice := range sh.constraints[len(sh.constraints)-1].choices {
		nodes = nodes.Union(choice)
	}
	return nodes
}

// hindrance finds which resource keeps a query off a node by giving it the rest in full.
func (s *Scheduler) hindrance(q *query, n *nodeState) api.Hindrance {
	// On a job's only node, all of it must fit.
	need := portion{1, 0}
	if q.maxNodes == 1 || q.tasks <= q.largest.tasks && q.pooled <= q.largest.units && q.minNodes == 1 && !q.greedy {
		need = portion{max(1, q.tasks), q.pooled}
	}
	// present is the query for a time too short to meet any backfill reservation.
	present := *q
	present.span = spanFrom(q.now, 1)
	fitsWith := func(scarce int) bool {
		free := q.inFractions(n.hardware, append(slices.Clone(n.free[:scarce]), n.total[scarce:]...))
		free[cpuCount] += int64(len(s.seats(&present, n)))
		if q.sharesGPUs() && scarce > firstGres {
			s.countVacancies(&query{shape: q.shape, span: spanFrom(q.now, 1), now: q.now}, n, free)
		}
		return q.portionIn(n.hardware, free).covers(need)
	}
	switch {
	case !s.usable.Has(n.index):
		return api.Hindrance_HINDRANCE_OUT_OF_SERVICE
	case s.shutOut(q, n) || s.leavesLess(q, n, need):
		return api.Hindrance_HINDRANCE_RESERVED
	case !fitsWith(cpuCount + 1):
		return api.Hindrance_HINDRANCE_CPUS
	case !fitsWith(memoryCount + 1):
		return api.Hindrance_HINDRANCE_MEMORY
	case !fitsWith(len(n.free)):
		return api.Hindrance_HINDRANCE_GRES
	case s.excludedByUser(q, n):
		return api.Hindrance_HINDRANCE_OTHER_USER
	case (q.bound || q.partition.MaxCpusPerSocket > 0) && !s.portionOn(&present, n).covers(need):
		return api.Hindrance_HINDRANCE_SOCKET
	case !q.among.Has(n.index) || !s.portionOn(q, n).covers(need):
		return api.Hindrance_HINDRANCE_PROMISED
	}
	return api.Hindrance_HINDRANCE_NONE
}

// A Turn lends a scheduler that is up to date, and the time, for the length of use. It may decline to call use.
type Turn func(use func(s *Scheduler, now int64))

// Explain says what an offered job waits for, and what would start it now. Of any other job it knows nothing.
// That takes dozens of passes, each in a turn of its own, so that the cluster goes on meanwhile.
func Explain(id uint32, turn Turn) (e *api.Explanation) {
	var q *inquiry
	turn(func(s *Scheduler, now int64) { e, q = s.explain(id, now) })
	if q != nil {
		for _, r := range q.remedies(turn) {
			e.Suggestions = append(e.Suggestions, r.Suggestion)
		}
	}
	return e
}

// explain returns no inquiry if there is nothing to remedy.
func (s *Scheduler) explain(id uint32, now int64) (*api.Explanation, *inquiry) {
	e, w := &api.Explanation{}, s.waiterOf(id)
	if w == nil || w.job.Component != nil {
		return e, nil
	}
	o := s.outlookOf(w, now)
	if o.queue == nil {
		return e, nil
	}
	e.Partition, e.Nodes = o.queue.terms.partition.Name, o.nodes
	if o.blocker == nil && o.at > now {
		e.Ahead, e.FirstAhead = s.aheadOf(o.queue, w, now)
		if res := o.waitsOut; res != nil {
			during := res.lastBefore(now, o.at)
			e.WaitsOut = &api.ReservedTime{Start: during.start, End: during.end, Maintenance: res.Maintenance}
			if !s.cfg.Jobs.GetPrivate().GetReservations() {
				e.WaitsOut.Name = res.Name
			}
		}
		// Jobs that end before a reservation does are not what it waits for.
		e.WaitsFor = s.awaited(o.start.Allocation, e.WaitsOut.GetEnd(), o.at)
	}
	if o.blocker == nil || o.blocker.reason == reasonReservation {
		if o.start != nil && o.at < now+openEnded/2 {
			e.ExpectedStart, e.NoEarlier = o.at, o.noEarlier
			if !o.noEarlier {
				e.ExpectedNodes = o.start.Allocation.Nodes
			}
		}
	}
	if isStandIn(w.job) && o.blocker != nil {
		e.Job = &api.Job{Cause: o.blocker.text()} // listings have no cause for a job that runs
	}
	if o.at == now || isStandIn(w.job) {
		return e, nil
	}
	first := &w.class.submitter.terms[0]
	return e, &inquiry{w.job, o.queue.terms.timeLimit(&w.class.queueOptions), first.longest(), s.otherPartitions(w.job)}
}

// aheadOf counts the jobs that are before one in its partition and could run there, and names the first.
func (s *Scheduler) aheadOf(own *classQueue, w *waiter, now int64) (n uint64, first []*api.Job) {
	mine := s.rankOf(own, w, now)
	for _, cq := range s.order {
		if cq.terms.partition != own.terms.partition || cq.verdict.barred {
			continue
		}
		ahead, _ := slices.BinarySearchFunc(cq.class.waiters, mine, func(other *waiter, mine rank) int {
			return s.rankOf(cq, other, now).compare(mine)
		})
		for _, other := range cq.class.waiters[:ahead] {
			if other.job == nil {
				continue
			}
			n += uint64(job.Count(other.job))
			if len(first) < namedJobs {
				first = append(first, other.job)
			}
		}
	}
	return n, first
}

// awaited returns the running jobs on an allocation's nodes that are due last, after one time and by another.
func (s *Scheduler) awaited(a *api.Allocation, after, by int64) (jobs []*api.Job) {
	var runs []*run
	for _, share := range a.Shares {
		n := s.byName[share.Node]
		for _, used := range n.usages[n.dueBy(after):n.dueBy(by)] {
			runs = append(runs, used.run)
		}
	}
	slices.SortFunc(runs, func(a, b *run) int { return cmp.Or(cmp.Compare(b.due, a.due), cmp.Compare(a.job.Id, b.job.Id)) })
	runs = slices.Compact(runs)
	for _, r := range runs[:min(len(runs), namedJobs)] {
		jobs = append(jobs, r.job)
	}
	return jobs
}
