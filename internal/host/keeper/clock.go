package keeper

import (
	"fmt"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// clock measures how long a run has lasted. The keeper enforces the time limit by it, and not by the job's start time, as the
// controller's clock may differ from ours and the controller may be out of reach.
type clock struct {
	// ran is how long the run had lasted at since, not counting suspensions.
	ran    time.Duration
	since  time.Time
	paused bool
	timers []*time.Timer
}

func (c *clock) elapsed() time.Duration {
	if c.paused || c.since.IsZero() {
		return c.ran
	}
	return c.ran + time.Since(c.since)
}

func (c *clock) stop() {
	for _, t := range c.timers {
		t.Stop()
	}
	c.timers = nil
}

// setClock arms the time limit and its warning anew.
func (r *run) setClock(paused bool) {
	c := &r.clock
	c.stop()
	c.ran, c.since, c.paused = c.elapsed(), time.Now(), paused
	if paused {
		return
	}
	r.armWarning()
	r.armMemoryUpdate()
	limit := r.job.TimeLimit
	if limit <= 0 {
		return
	}
	if overTime := job.OverTime(r.k.config.Load().Config, r.job.Allocation.GetPartition()); overTime >= 0 {
		r.at(seconds(limit+overTime), func() {
			cause := fmt.Sprintf("the job reached its time limit of %s", units.Clock(limit))
			stop := &hostpb.StepStop{
				State: api.JobState_CANCELLED, Graceful: true, DueTo: dueTo(api.JobState_TIMEOUT), Cause: cause,
			}
			r.haltLocked(stop, &hostpb.RunEnd{State: api.JobState_TIMEOUT, Reason: job.ReasonTimeLimit, Cause: cause})
		})
	}
}

// at calls fn under the lock when the run has lasted so long, unless the clock is set again first.
func (r *run) at(elapsed time.Duration, fn func()) {
	since := r.clock.since
	r.clock.timers = append(r.clock.timers, time.AfterFunc(elapsed-r.clock.ran, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.end == nil && r.clock.since.Equal(since) {
			fn()
		}
	}))
}
