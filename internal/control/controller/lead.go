package controller

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// leadership is what a controller knows only while it leads. None of it needs to survive.
type leadership struct {
	*Controller
	// ctx ends with the leadership.
	ctx   context.Context
	hosts map[string]*host
	// followers holds those who wait for a change to a job or its family, by that id.
	followers map[uint32][]chan struct{}
	feeds     map[*feed]bool
	tethers   map[uint32]*tether
	// grants holds those of the running jobs, as of the site's record grantsFor.
	grants    map[uint32]grant
	grantsFor *storepb.SiteRecord
	mail      chan letter
	reminders map[uint32]*time.Timer
	// replan asks for a pass of the scheduler; planned is the log index that the latest one saw.
	replan  chan struct{}
	planned uint64
	passes  ration
	// alarm proposes an empty command at alarmAt.
	alarm   *time.Timer
	alarmAt int64
}

func (c *Controller) leadUntilDeposed(spell context.Context) {
	ctx, cancel := context.WithCancelCause(context.Background())
	l := &leadership{
		Controller: c, ctx: ctx, hosts: map[string]*host{}, followers: map[uint32][]chan struct{}{},
		reminders: map[uint32]*time.Timer{},
		feeds:     map[*feed]bool{}, tethers: map[uint32]*tether{}, mail: make(chan letter, mailQueue), replan: make(chan struct{}, 1),
	}
	l.alarm = time.AfterFunc(time.Hour, l.ring)
	l.alarm.Stop()
	var workers sync.WaitGroup
	workers.Go(l.schedule)
	workers.Go(l.post)
	c.mu.Lock()
	c.lead = l
	l.takeOver()
	c.announce()
	c.mu.Unlock()

	<-spell.Done()
	c.mu.Lock()
	c.lead = nil
	cancel(journal.ErrNotLeader)
	for name := range l.hosts {
		c.state.Scheduler().SetReachable(name, false)
	}
	c.announce()
	c.mu.Unlock()
	workers.Wait()
}

// takeOver starts every timer afresh, so that no host or command pays for the time without a leader.
func (l *leadership) takeOver() {
	for _, h := range l.state.Hosts() {
		l.expect(h.Name)
	}
	selection, _ := l.state.Select(nil, false) // there is no filter to be wrong
	for entry := range selection.All() {
		l.awaitTether(entry.Job)
		l.remindOfLimit(entry.Job)
	}
	l.setAlarm()
	nudge(l.replan)
}

// leader returns the present leadership.
func (c *Controller) leader() (*leadership, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.lead == nil {
		return nil, journal.ErrNotLeader
	}
	return c.lead, nil
}

// react does what a command that was just applied calls for.
func (l *leadership) react(cmd *storepb.Command, effects *state.Effects) {
	if effects.Configured {
		l.reconfigured()
	}
	if name := cmd.GetSilence(); name != "" {
		l.hangUp(name)
	}
	mailed := map[uint32]bool{}
	for _, change := range effects.Changes {
		l.order(change)
		l.notify(change)
		l.writeMail(change, mailed)
		if change.Old == nil {
			l.awaitTether(change.New)
		}
	}
	l.setAlarm()
	if len(effects.Changes) > 0 || cmd.GetPlan() == nil && (cmd.GetReport() == nil || len(cmd.GetReport().Report.GetTroubles()) > 0) {
		nudge(l.replan)
	}
}

// nudge leaves a signal in a channel that has room for one.
func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (l *leadership) setAlarm() {
	if at := l.state.NextAlarm(); at != l.alarmAt {
		l.alarmAt = at
		resetTimer(l.alarm, at)
	}
}

// resetTimer makes a timer fire at a time in Unix seconds, or never for 0.
func resetTimer(timer *time.Timer, at int64) {
	if at == 0 {
		timer.Stop()
	} else {
		timer.Reset(time.Until(time.Unix(at, 0)))
	}
}

func (l *leadership) ring() {
	l.mu.Lock()
	l.alarmAt = 0
	l.mu.Unlock()
	l.act(&storepb.Command{})
}

// act commits a command of the cluster's own. If that fails, the next leader will see the need again.
func (l *leadership) act(cmd *storepb.Command) {
	if l.ctx.Err() != nil {
		return
	}
	if _, err := l.propose(l.ctx, cmd); err != nil && l.ctx.Err() == nil {
		l.log.Warn("a command was not committed", "error", err)
	}
}

// schedule runs a pass whenever something has changed. Changes made during a pass share the next.
func (l *leadership) schedule() {
	timer := time.NewTimer(time.Hour)
	timer.Stop()
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.replan:
		case <-timer.C:
		}
		l.passes.rest()
		resetTimer(timer, l.pass())
	}
}

// pass plans and commits, and returns when to do so again though nothing changes.
func (l *leadership) pass() (wake int64) {
	l.planning.Lock()
	defer l.planning.Unlock()
	var plan *storepb.Plan
	l.mu.Lock()
	began, seen := time.Now(), l.state.Index()
	if !l.paused {
		l.passes.spend(func() { plan, wake = l.state.Scheduler().Plan(began.Unix()) })
		l.stats.Passes.add(l.passes.took)
	}
	l.mu.Unlock()
	if len(plan.GetStarts())+len(plan.GetPreemptions())+len(plan.GetResumptions()) > 0 {
		l.act(&storepb.Command{Action: &storepb.Command_Plan{Plan: plan}})
		// A plan that was wholly stale changes nothing, and so asks for no further pass.
		wake = began.Unix() + 1
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.planned = seen
	l.announce()
	return wake
}

// Configure makes cfg the configuration, unless it already is. It waits to be the leader.
func (c *Controller) Configure(ctx context.Context, cfg *api.Config) error {
	var loaded bool
	err := c.Await(ctx, func(s *state.State) bool {
		loaded = c.lead != nil && s.Loaded(cfg)
		return c.lead != nil
	})
	if err == nil && !loaded {
		_, err = c.propose(ctx, &storepb.Command{Action: &storepb.Command_Configure{Configure: cfg}})
	}
	return err
}

// Ready returns once this controller leads and a host's nodes can take jobs.
func (c *Controller) Ready(ctx context.Context, hostName string) error {
	return c.Await(ctx, func(*state.State) bool { return c.lead != nil && c.lead.hosts[hostName].connected() })
}

// Resume lets jobs start again.
func (c *Controller) Resume() { c.setPaused(false) }

func (c *Controller) setPaused(paused bool) (was bool) {
	c.planning.Lock()
	defer c.planning.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	was, c.paused = c.paused, paused
	if c.lead != nil {
		nudge(c.lead.replan)
	}
	return was
}

// Quiesce stops jobs from starting and returns once none runs. If some do, it cancels them or else refuses.
func (c *Controller) Quiesce(ctx context.Context, cancelRunning bool) error {
	wasPaused := c.setPaused(true)
	var selection *state.Selection
	c.Read(func(s *state.State) { selection, _ = s.Select(nil, false) })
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
		return fault.Hintf("jobs are still running", "%d of them, such as job %s; wait for them, or add --cancel", running, job.RefText(doomed.Jobs[0]))
	}
	if len(doomed.Jobs) > 0 {
		if _, err := c.propose(asCluster(ctx), cancelCommand(doomed)); err != nil {
			return err
		}
	}
	return c.Await(ctx, func(s *state.State) bool { return len(s.Allocated()) == 0 })
}

// exactly names one record, and not the rest of its array.
func exactly(j *api.Job) *api.JobRef {
	if j.Array != nil {
		return &api.JobRef{Id: j.Array.JobId, Tasks: job.TasksOf(j.Array)}
	}
	return &api.JobRef{Id: j.Id}
}

func cancelCommand(filter *api.JobFilter) *storepb.Command {
	return &storepb.Command{Action: &storepb.Command_Cancel{Cancel: &api.CancelRequest{Filter: filter}}}
}
