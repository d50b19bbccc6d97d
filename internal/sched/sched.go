// Package sched decides which waiting jobs start, where, and why the others wait.
// It has no clock, disk or network: the live cluster, the forecasts and the
// simulator all drive this same code.
//
// Waiting jobs that differ only in age form a class (queue.go). A pass (pass.go)
// visits the classes in order of priority, starts what fits, reserves a start for
// the first few jobs that do not (reserve.go), and lets the rest start only where
// they delay none of those. A verdict or a reserved start is kept until something
// that it rested on changes, so a pass repeats little of the one before.
package sched

import (
	"math"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/account"
	"github.com/sluice-hpc/sluice/internal/job"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
	// openEnded is how long a job with no time limit is expected to run.
	openEnded = 365 * day
	// never is later than any real time.
	never = math.MaxInt64 / 2
)

// Scheduler holds a view of the nodes, the running jobs and the waiting jobs.
// It reads the account book, so the caller guards the two with one lock.
type Scheduler struct {
	// mu lets Standings read the queue without the caller's lock.
	mu   sync.RWMutex
	cfg  *api.Config
	book *account.Book

	machine
	queue
	windows  []*window
	runs     map[uint32]*run
	learnt   *predictor
	memo     memo
	scratch  scratch
	counters Counters
}

// Counters say how much work the scheduler has done.
type Counters struct {
	Passes, Starts, Backfilled, Preemptions uint64
	// Examined is how many classes the last pass had to test afresh.
	Examined int
	// Waiting, Classes and Reserved describe the queue as it is now.
	Waiting, Classes, Reserved int
}

// New returns a scheduler whose nodes are all out of service, with no jobs.
func New(cfg *api.Config, book *account.Book) *Scheduler {
	s := &Scheduler{cfg: cfg, book: book, runs: map[uint32]*run{}, learnt: newPredictor()}
	s.machine.build(cfg)
	s.queue.init()
	s.memo.loosen()
	return s
}

// Observe takes note of a change to a job's record. Either record may be nil.
func (s *Scheduler) Observe(old, j *api.Job, now int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if j == nil {
		if old != nil {
			s.withdraw(old.Id)
			s.forget(old.Id)
		}
		return
	}
	if j.State == api.JobState_PENDING {
		s.payerOf(j, now)
	} else {
		s.withdraw(j.Id)
	}
	if old != nil && job.Active(old) && !job.Active(j) {
		s.learn(j, now)
	}
	if job.Allocated(j) && j.Allocation != nil {
		s.track(j)
	} else {
		s.forget(j.Id)
	}
}

// Plan decides what starts now. It also says when to plan again though nothing
// has changed, or 0.
func (s *Scheduler) Plan(now int64) (plan *api.Plan, wake int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.begin(now)
	p.walk()
	p.end()
	s.counters.Passes++
	s.counters.Examined = p.examined
	s.counters.Preemptions += uint64(len(p.plan.Preemptions))
	if s.memo.wake == never {
		return p.plan, 0
	}
	return p.plan, s.memo.wake
}

// Counters returns the totals so far.
func (s *Scheduler) Counters() Counters {
	s.mu.RLock()
	defer s.mu.RUnlock()
	c := s.counters
	c.Waiting, c.Classes, c.Reserved = len(s.waiters), len(s.classes), len(s.memo.promises)
	return c
}

func ceilDiv[N int | int64](a, b N) N { return (a + b - 1) / b }
