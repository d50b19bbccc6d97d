package sched

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	minute = 60
	hour   = 60 * minute
	day    = 24 * hour
	// openEnded is how long a job with no time limit is expected to run.
	openEnded = 365 * day
	// never is later than any real time.
	never = reservation.Forever
)

// Scheduler keeps its own record of the nodes, the running jobs and the waiting jobs.
// It is not safe for concurrent use, and neither is the account book that it reads.
type Scheduler struct {
	placer
	ranker
	queue
	accrual accrual
	runs    map[uint32]*run
	// preempted has the jobs that a preemption suspended.
	preempted map[uint32]bool
	users     map[uint32]*user
	// unsaved has the users whose habits have changed since UnsavedHabits returned them.
	unsaved    map[uint32]bool
	depthCache depthCache
	memo       memo
	// rounds counts the stretches of passes in which nothing was freed.
	rounds                  uint64
	examined, examinedInAll int
	lastPlanFull            bool
}

// New returns a scheduler whose nodes are all out of service, with no jobs.
func New(cfg *api.Config, book *account.Book) *Scheduler {
	s := &Scheduler{runs: map[uint32]*run{}, preempted: map[uint32]bool{}, users: map[uint32]*user{}, unsaved: map[uint32]bool{}}
	s.placer.init(cfg, book)
	s.measure()
	s.queue.init()
	s.memo.invalidate()
	return s
}

// observeProbes is about what it costs to follow one change to a job.
const observeProbes = 40

// Observe takes note of a change to a job's record. Either record may be nil.
func (s *Scheduler) Observe(old, j *api.Job, now int64) {
	s.charge(observeProbes)
	s.countPending(j, 1, now)
	s.countPending(old, -1, now)
	if j == nil {
		if old != nil {
			s.withdraw(old.Id)
			s.forget(old.Id, now)
		}
		return
	}
	if j.State != api.JobState_PENDING {
		s.withdraw(j.Id)
	}
	if old != nil && job.Launched(old) && !job.Active(j) {
		s.learn(j, now)
	}
	if job.Allocated(j) && j.Allocation != nil {
		s.track(j, now)
	} else {
		s.forget(j.Id, now)
	}
}

// Plan decides what starts now. It also says when to plan again though nothing
// has changed, or 0.
func (s *Scheduler) Plan(now int64) (plan *storepb.Plan, wake int64) {
	p := s.begin(now)
	p.walk()
	if node.SavesPower(s.cfg) && !p.cutShort {
		p.reserveDue() // so that their nodes can be woken in time
	}
	p.end()
	s.lastPlanFull = p.full()
	s.examined, s.examinedInAll = p.tested, s.examinedInAll+p.tested
	if s.memo.wake == never {
		return p.plan, 0
	}
	return p.plan, s.memo.wake
}

// LastPlanFull reports whether the last plan reached a bound on its size, so that another pass may start more at once.
func (s *Scheduler) LastPlanFull() bool { return s.lastPlanFull }

// Diagnose fills in the figures that describe the queue.
func (s *Scheduler) Diagnose(d *api.Diagnostics) {
	d.ExaminedInAll = int64(s.examinedInAll)
	d.Offered, d.Classes = int64(s.waiters.Len()), int64(len(s.classes))
	d.Examined, d.Reserved = int64(s.examined), int64(len(s.memo.backfills))
}

func ceilDiv[N int | int64](a, b N) N { return (a + b - 1) / b }
