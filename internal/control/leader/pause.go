package leader

import (
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Resume lets jobs start again.
func (c *Candidate) Resume() { c.setPaused(false) }

func (c *Candidate) setPaused(paused bool) (was bool) {
	c.pause.mu.Lock()
	defer c.pause.mu.Unlock()
	was, c.pause.on = c.pause.on, paused
	if l := c.current.Load(); l != nil {
		l.planner.RequestPass()
	}
	return was
}

// Quiesce stops jobs from starting and returns once none runs. If some do, it cancels them or else refuses.
func (c *Candidate) Quiesce(ctx context.Context, cancelRunning bool) error {
	l, err := c.Leader()
	if err != nil {
		return err
	}
	wasPaused := c.setPaused(true)
	var selection *state.Selection
	c.replica.Read(func(s *state.State) { selection, _ = s.Select(nil, false) })
	running, doomed := 0, &api.JobFilter{}
	for entry := range selection.All() {
		// A waiting srun or salloc would otherwise wait for ever.
		if j := entry.Job; job.Active(j) || j.Kind == api.JobKind_INTERACTIVE {
			doomed.Jobs = append(doomed.Jobs, exactly(j))
		}
		if job.Active(entry.Job) {
			running++
		}
	}
	if running > 0 && !cancelRunning {
		c.setPaused(wasPaused)
		return fault.Hintf("jobs are still running", "%d of them, such as job %s; wait for them, or add --cancel",
			running, job.RefText(doomed.Jobs[0]))
	}
	if len(doomed.Jobs) > 0 {
		if _, err := l.Cancel(admit.Actor{Role: storepb.Role_ROLE_ADMIN}, &api.CancelRequest{Filter: doomed}); err != nil {
			return err
		}
	}
	return c.replica.Await(ctx, func(s *state.State) bool { return s.Ledger().Jobs() == 0 })
}

// exactly names one record, and not the rest of its array.
func exactly(j *api.Job) *api.JobRef {
	if j.Array != nil {
		return &api.JobRef{Id: j.Array.JobId, Tasks: job.TasksOf(j.Array)}
	}
	return &api.JobRef{Id: j.Id}
}

// ReplaceKeeper stops jobs from starting, calls stop once none runs, and returns when the host has a new keeper.
// Call Resume then.
func (c *Candidate) ReplaceKeeper(ctx context.Context, hostName string, stop func() error) error {
	c.setPaused(true)
	began := time.Now()
	if err := c.replica.Await(ctx, func(s *state.State) bool { return s.Ledger().Jobs() == 0 }); err != nil {
		return err
	}
	if err := stop(); err != nil {
		return err
	}
	return c.replica.Await(ctx, func(*state.State) bool { return c.connectedSince(hostName).After(began) })
}
