package leader

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// scheduling is the leader's use of the scheduler, which lives in the state and so under its lock.
type scheduling struct {
	// due asks for a pass; planned is the log index that the latest one saw.
	due     chan struct{}
	planned atomic.Uint64
	passes  ration
	// looking is held by a listing that brings standings up to date, and guards them and their ration.
	looking    sync.Mutex
	standings  *sched.Standings
	explaining ration
	// asking is held for one turn of an Explain, and guards the ration of those.
	asking    sync.Mutex
	answering ration
}

func (l *Leader) requestPass() { nudge(l.scheduling.due) }

// needsPass reports whether a command may have let a job start. Plans and reports that changed no job cannot have.
func needsPass(cmd *storepb.Command, effects *state.Effects) bool {
	if len(effects.Changes) > 0 {
		return true
	}
	if report := cmd.GetReport(); report != nil {
		return len(report.Report.GetTroubles()) > 0
	}
	return cmd.GetPlan() == nil
}

// schedule runs a pass whenever something has changed. Changes made during a pass share the next.
func (l *Leader) schedule() {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.scheduling.due:
		case <-timer.C:
		}
		l.scheduling.passes.rest()
		resetTimer(timer, l.pass())
	}
}

// pass plans and commits, and returns when to do so again though nothing changes.
func (l *Leader) pass() (wake int64) {
	l.pause.mu.Lock()
	defer l.pause.mu.Unlock()
	var plan *storepb.Plan
	var began time.Time
	var seen uint64
	l.replica.Read(func(s *state.State) {
		began, seen = time.Now(), s.Index()
		if !l.pause.on {
			l.scheduling.passes.spend(func() { plan, wake = s.Scheduler().Plan(began.Unix()) })
			l.counters.update(func(stats *Stats) { stats.Passes.add(l.scheduling.passes.took) })
		}
	})
	if len(plan.GetStarts())+len(plan.GetPreemptions())+len(plan.GetResumptions()) > 0 {
		l.plan(plan)
		// A plan that was wholly stale changes nothing, and so asks for no further pass.
		wake = began.Unix() + 1
	}
	l.scheduling.planned.Store(seen)
	l.replica.Wake()
	return wake
}

// startGrace is how long srun is not told that it waits, since a job just before it may be freeing its nodes.
const startGrace = 50 * time.Millisecond

// AwaitVerdict returns once a job has started, or the scheduler has seen it and left it waiting. changed is from Follow.
func (l *Leader) AwaitVerdict(ctx context.Context, id uint32, changed <-chan struct{}) error {
	var index uint64
	pending := func(s *state.State) bool { return s.Job(id) != nil && s.Job(id).State == api.JobState_PENDING }
	var waits bool
	l.replica.Read(func(s *state.State) { index, waits = s.Index(), pending(s) })
	if !waits {
		return nil
	}
	select {
	case <-changed:
	case <-time.After(startGrace):
		l.requestPass()
	}
	return l.replica.Await(ctx, func(s *state.State) bool { return !pending(s) || l.scheduling.planned.Load() >= index })
}

// setReachable says whether jobs may start on a host. The state's lock is held.
func (l *Leader) setReachable(s *state.State, hostName string, reachable bool) {
	s.Scheduler().SetReachable(hostName, reachable)
	l.requestPass()
}

// Look is the replica's Read, with the standings of the waiting jobs. Where it takes long to work those out,
// the callers who came meanwhile share the answer.
func (l *Leader) Look(f func(*state.State, *sched.Standings)) {
	arrived, own := time.Now(), &l.scheduling
	own.looking.Lock()
	defer own.looking.Unlock()
	shared := own.explaining.took > brief && own.explaining.began.After(arrived)
	if !shared {
		own.explaining.rest()
	}
	l.replica.Read(func(s *state.State) {
		if !shared {
			own.explaining.spend(func() { own.standings = s.Scheduler().Standings(time.Now().Unix()) })
		}
		f(s, own.standings)
	})
}

// Components returns the parts of a job as they stand, with why each waits, or nil if there is no such job.
func (l *Leader) Components(id uint32) (jobs []*api.Job) {
	l.replica.Read(func(s *state.State) {
		if j := s.Job(id); j != nil {
			jobs = s.Components(j)
		}
		for i, j := range jobs {
			if j.State == api.JobState_PENDING {
				jobs[i] = state.Describe(job.Copy(j), s.Scheduler().Standings(time.Now().Unix()))
			}
		}
	})
	return jobs
}

// Explain says why a job waits. Those who ask take turns, so that together they keep to one ration.
func (l *Leader) Explain(id uint32) *api.Explanation {
	own := &l.scheduling
	return sched.Explain(id, func(use func(*sched.Scheduler, int64)) {
		own.asking.Lock()
		defer own.asking.Unlock()
		own.answering.rest()
		l.replica.Read(func(s *state.State) { own.answering.spend(func() { use(s.Scheduler(), time.Now().Unix()) }) })
	})
}

// Diagnose adds the scheduler's figures to d.
func (l *Leader) Diagnose(d *api.Diagnostics) {
	l.replica.Read(func(s *state.State) { s.Scheduler().Diagnose(d) })
}

// LicensesUsed returns how many of each licence jobs hold.
func (l *Leader) LicensesUsed() (used []*api.Count) {
	l.replica.Read(func(s *state.State) { used = s.Scheduler().LicensesUsed() })
	return used
}

// trial forecasts the jobs of a submission that is not to be committed.
func (l *Leader) trial(cmd *storepb.Command) (forecasts []*api.Job, notes []string, err error) {
	l.replica.Read(func(s *state.State) { forecasts, notes, err = s.Trial(cmd) })
	return forecasts, notes, err
}

// pickNodes chooses so many nodes for a reservation.
func (l *Leader) pickNodes(r *api.Reservation, count int) (nodes string, err error) {
	l.replica.Read(func(s *state.State) { nodes, err = s.PickNodes(r, count) })
	return nodes, err
}

// brief is the longest hold of the state's lock that needs no rest after it.
const brief = 2 * time.Millisecond

// ration keeps work that is repeated under the state's lock to half of the time. Commands
// take the lock one by one, so without a rest each would wait for a round of the work.
type ration struct {
	began time.Time
	took  time.Duration
}

func (r *ration) spend(work func()) {
	r.began = time.Now()
	work()
	r.took = time.Since(r.began)
}

// rest is called without the lock.
func (r *ration) rest() {
	if r.took > brief {
		time.Sleep(time.Until(r.began.Add(2 * r.took)))
	}
}
