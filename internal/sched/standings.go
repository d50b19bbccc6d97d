package sched

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/job"
)

// forecastDepth is how many jobs ahead a forecast allows for.
const forecastDepth = 256

// Standing is where a waiting job stands.
type Standing struct {
	// Reason and Cause are empty for a job that is not offered, or is about to start.
	Reason, Cause string
	Priority      uint32
	// TimeLimit is the one that it would run under.
	TimeLimit int64
	// Start and Nodes are its reserved start, if it has one.
	Start int64
	Nodes string
}

// Standings answers for waiting jobs without the lock that guards the scheduler.
type Standings struct {
	s        *Scheduler
	now      int64
	reserved map[uint32]Standing
}

// Standings works out why each offered job waits.
func (s *Scheduler) Standings(now int64) *Standings {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := &s.memo; m.changed || !m.explained || now >= m.wake || m.version != s.book.Version() || now-m.at > minute ||
		len(m.promises) > 0 && m.promises[0].start != 0 && m.promises[0].start <= now {
		s.explainAll(now)
	}
	return &Standings{s: s, now: now, reserved: s.memo.reserved}
}

func (s *Scheduler) explainAll(now int64) {
	for _, payer := range s.payers {
		for i := range payer.terms {
			s.refresh(&payer.terms[i], now)
		}
	}
	p := s.begin(now)
	p.explain = true
	p.walk()
	p.promiseAll()
	p.end()
	reserved := map[uint32]Standing{}
	for _, start := range p.plan.Starts {
		reserved[start.JobId] = Standing{Start: now, Nodes: start.Allocation.Nodes}
	}
	for _, r := range s.memo.promises {
		if _, ok := reserved[r.waiter.id]; !ok && r.start != 0 && r.start < now+openEnded/2 {
			reserved[r.waiter.id] = Standing{Start: r.start, Nodes: s.listOf(r.nodes)}
		}
	}
	s.memo.reserved = reserved
}

// Of returns the standing of a waiting job.
func (v *Standings) Of(j *api.Job) Standing {
	s := v.s
	s.mu.RLock()
	defer s.mu.RUnlock()
	standing := v.reserved[j.Id]
	for c := range s.candidaciesOf(j, v.now) {
		standing.TimeLimit = cmp.Or(standing.TimeLimit, c.timeLimit(c.wishes))
		if j.Hold == api.Hold_NOT_HELD {
			standing.Priority = max(standing.Priority, s.priorityOf(c, v.now))
		}
	}
	if w := s.waiters[j.Id]; w != nil && (standing.Start != v.now || j.Array != nil) {
		standing.Reason, standing.Cause = s.reasonOf(w)
	}
	return standing
}

// candidaciesOf yields a job once for each of its partitions. It changes nothing.
func (s *Scheduler) candidaciesOf(j *api.Job, now int64) func(func(candidate) bool) {
	return func(yield func(candidate) bool) {
		if w := s.waiters[j.Id]; w != nil {
			for i := range w.class.lanes {
				if l := &w.class.lanes[i]; !yield(candidate{l.terms, &w.class.wishes, l.size, w.id, w.since}) {
					return
				}
			}
		} else if payer := s.payers[payerKeyOf(j)]; payer != nil {
			wishes, size := wishesOf(j), s.sizeOf(j.Resources)
			for i := range payer.terms {
				if !yield(candidate{&payer.terms[i], &wishes, size, j.Id, now}) {
					return
				}
			}
		}
	}
}

// reasonOf is the most hopeful of the verdicts on a job's lanes.
func (s *Scheduler) reasonOf(w *waiter) (reason, cause string) {
	if part := w.job.Component; part != nil && len(s.gangs[part.LeaderId]) > 0 {
		if w = s.gangs[part.LeaderId][0]; w == nil {
			return job.ReasonDependency, "another part of the job cannot start yet"
		}
	}
	reason, cause = reasonPartitionConfig, "none of its partitions exists any more"
	for i := len(w.class.lanes) - 1; i >= 0; i-- {
		switch l := &w.class.lanes[i]; {
		case l.verdict.flaw == nil && l.terms.partition.head == w.id:
			return job.ReasonResources, "it is next in its partition, and waits for running jobs to end"
		case l.verdict.flaw == nil:
			reason, cause = job.ReasonPriority, "jobs of higher priority are ahead of it"
		case reason != job.ReasonPriority:
			reason, cause = l.verdict.flaw.reason, l.verdict.flaw.text()
		}
	}
	return reason, cause
}

// Forecast says where and when a job would start if it were submitted now. It leaves the queue as it was.
func (s *Scheduler) Forecast(j *api.Job, now int64) (*api.Start, int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, err := s.admit(j, now); err != nil {
		return nil, 0, err
	}
	trial := job.Copy(j)
	trial.Id, trial.Component, trial.EligibleTime = cmp.Or(j.Id, topPriority), nil, now
	o := s.outlookOf(trial, now, forecastDepth)
	if o.start == nil {
		return nil, 0, fault.Hintf(cmp.Or(o.flaw.kind(), fault.NodesBusy), "%s", o.flaw.text())
	}
	o.start.JobId = j.Id
	return o.start, o.at, nil
}

func (f *flaw) kind() fault.Kind {
	if f.err == nil {
		return ""
	}
	return f.err.Kind
}

// An outlook is what the scheduler would do with one job.
type outlook struct {
	// start is nil if flaw says that no time can be found.
	start *api.Start
	at    int64
	flaw  *flaw
	// ahead are the first of the jobs that wait before it.
	ahead []*waiter
}

// outlookOf tries a record in the place of any that is offered under its id, behind up to depth promises.
func (s *Scheduler) outlookOf(j *api.Job, now int64, depth int) (best outlook) {
	if w := s.waiters[j.Id]; w != nil {
		defer s.offer(w.job, int(w.room))
	} else {
		defer s.withdraw(j.Id)
	}
	s.offer(j, 1)
	w := s.waiters[j.Id]
	best.flaw = &flaw{cause: "none of its partitions exists any more"}
	for i := range w.class.lanes {
		o := s.outlookIn(&w.class.lanes[i], w, now, depth)
		if i == 0 || o.start != nil && (best.start == nil || o.at < best.at) {
			best = o
		}
	}
	return best
}

func (s *Scheduler) outlookIn(l *lane, w *waiter, now int64, depth int) (o outlook) {
	p := s.begin(now)
	defer p.end()
	p.until = w
	p.walk()
	for _, c := range p.blocked {
		o.ahead = append(o.ahead, c.waiter())
	}
	begin := max(now, w.job.Queueing.GetBegin())
	a, f := p.attemptOf(l, w)
	if a == nil && f.reason != reasonReservation {
		o.flaw = f
		return o
	}
	if f == nil && begin == now {
		if o.start, f = p.tryStart(a, l.rank.priority); o.start != nil {
			o.at = now
			return o
		}
	}
	if o.flaw = f; depth == 0 {
		return o
	}
	if depth > p.depth && len(p.blocked) >= p.depth {
		p.end()
		*p = *s.begin(now)
		p.until, p.depth = w, depth
		p.walk()
	}
	p.promiseAll()
	a = p.attemptAt(l, w, max(begin, now+1))
	a.among = s.usable
	if place := s.earliest(a); place != nil {
		o.start, o.at = &api.Start{JobId: w.id, Allocation: s.allocate(&a.query, place), TimeLimit: a.limit, Priority: l.rank.priority}, a.start
	} else if o.flaw == nil {
		o.flaw = &flaw{cause: "reservations leave no gap that is long enough for it"}
	}
	return o
}
