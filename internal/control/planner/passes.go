package planner

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	// habitInterval is the least seconds between two plans that store habits. A new leader lacks what was learnt since the last.
	habitInterval = 10
	// habitsPerPlan keeps a plan's habits to about a megabyte.
	habitsPerPlan = 20_000
	// dropDelay is how long a pass is put off while a long queue is being cancelled. Each of those entries takes away the jobs
	// that had the backfill reservations, and to work out new ones every time would cost more than the cancelling does.
	dropDelay = 250 * time.Millisecond
)

// passes is the scheduler that decides what starts.
type passes struct {
	mirror
	// due asks for a pass now, and dueSoon for one after dropDelay.
	due, dueSoon chan struct{}
	// planned is the index that the last pass was made at, once its plan has been applied.
	planned atomic.Uint64
	figures atomic.Pointer[api.Diagnostics]
	// habitsDue is when habits may next be stored.
	habitsDue int64
	// plannedStarts are those that Options.Planned was last told of.
	plannedStarts []*sched.PlannedStart
}

func (ps *passes) init(p *Planner) {
	ps.planner, ps.due, ps.dueSoon = p, make(chan struct{}, 1), make(chan struct{}, 1)
	ps.figures.Store(&api.Diagnostics{})
}

// RequestPass asks for a pass though nothing has changed.
func (p *Planner) RequestPass() { nudge(p.passes.due) }

// Planned returns an index of the log such that every job up to it has been started or left waiting by a pass.
func (p *Planner) Planned() uint64 { return p.passes.planned.Load() }

// Diagnose adds the figures of the last pass to d.
func (p *Planner) Diagnose(d *api.Diagnostics) {
	last := p.passes.figures.Load()
	d.Offered, d.Classes, d.Reserved = last.Offered, last.Classes, last.Reserved
	d.Examined, d.ExaminedInAll = last.Examined, last.ExaminedInAll
}

// runPasses makes a pass whenever something has changed. Changes that come during one share the next.
func (p *Planner) runPasses(ctx context.Context) {
	timer := time.NewTimer(0)
	defer timer.Stop()
	for soon := (<-chan time.Time)(nil); ; {
		select {
		case <-ctx.Done():
			return
		case <-p.passes.dueSoon:
			if soon == nil {
				soon = time.After(dropDelay)
			}
			continue
		case <-soon:
		case <-p.passes.due:
		case <-timer.C:
		}
		soon = nil
		timer.Stop()
		if wake := p.pass(ctx); wake != 0 {
			timer.Reset(time.Until(time.Unix(wake, 0)))
		}
	}
}

// pass plans and commits. It returns when to do so again though nothing changes, or 0.
func (p *Planner) pass(ctx context.Context) (wake int64) {
	ps := &p.passes
	ps.catchUp()
	var took time.Duration
	p.options.UnlessPaused(func() {
		began := time.Now()
		var plan *storepb.Plan
		plan, wake = ps.scheduler.Plan(began.Unix())
		took = time.Since(began)
		figures := &api.Diagnostics{}
		ps.scheduler.Diagnose(figures)
		ps.figures.Store(figures)
		ps.tellPlannedStarts()

		decides := len(plan.Starts)+len(plan.Preemptions)+len(plan.Resumptions) > 0
		if decides {
			// A plan that fails or is wholly stale changes nothing, and so would cause no further pass.
			wake = began.Unix() + 1
		}
		wake = ps.addHabits(plan, began.Unix(), wake)
		if !decides && len(plan.Habits) == 0 {
			return
		}
		if err := p.options.Commit(plan); err != nil && ctx.Err() == nil {
			p.options.Log.Warn("a plan was not committed", "error", err)
		}
	})
	ps.planned.Store(ps.index)
	p.options.Passed(took)
	return wake
}

// addHabits puts changed habits in a plan if they are due, and brings wake forward to when any others are.
func (ps *passes) addHabits(plan *storepb.Plan, now, wake int64) int64 {
	if ps.scheduler.HasUnsavedHabits() && now >= ps.habitsDue {
		plan.Habits, ps.habitsDue = ps.scheduler.UnsavedHabits(habitsPerPlan), now+habitInterval
	}
	if ps.scheduler.HasUnsavedHabits() && (wake == 0 || ps.habitsDue < wake) {
		return ps.habitsDue
	}
	return wake
}

func (ps *passes) tellPlannedStarts() {
	if tell := ps.planner.options.Planned; tell != nil && ps.savesPower {
		if starts := ps.scheduler.PlannedStarts(); !slices.Equal(starts, ps.plannedStarts) {
			ps.plannedStarts = starts
			tell(starts)
		}
	}
}
