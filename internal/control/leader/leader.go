// Package leader holds what exists only while a controller leads: the links to hosts and their orders, the leases of
// interactive jobs, those who wait for jobs, alarms, and the planner.
//
// Every change to the state goes through a method in propose.go, and every use of the scheduler through scheduling.go.
// The leader hears what each entry did in [Leader.applied], and from that alone makes orders, mail and notices.
package leader

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/mail"
	"github.com/sluice-hpc/sluice/internal/control/planner"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Leader is what a controller knows for one term as the leader. None of it needs to survive: the next leader
// builds its own from the state and from the hosts' hellos.
type Leader struct {
	// ctx ends with the term.
	ctx      context.Context
	replica  *replica.Replica
	log      *slog.Logger
	sign     func(*api.Job) []byte
	counters *counters
	pause    *pause
	mail     *mail.Mailer

	planner *planner.Planner
	// editing is held while a record is read, changed and proposed whole.
	editing sync.Mutex

	// mu guards the rest. Whoever needs the state's lock too takes that first.
	mu    sync.Mutex
	hosts map[string]*host
	// epoch, index and hostTimeout are copied from the state, so that heartbeats and acknowledgements do not need its lock.
	epoch, index uint64
	hostTimeout  time.Duration
	// grants holds those of the running jobs, as of the site's record grantsFor.
	grants    map[uint32]grant
	grantsFor *storepb.SiteRecord
	// waiters holds those who wait for a change to a job or its family, by that id.
	waiters map[uint32][]chan struct{}
	changes changeLog
	leases  map[uint32]*lease
	// alarm proposes a tick at alarmAt, when some job or reservation next needs the state's attention.
	alarm   *time.Timer
	alarmAt int64
}

func newLeader(ctx context.Context, c *Candidate) *Leader {
	l := &Leader{
		ctx: ctx, replica: c.replica, log: c.options.Log, sign: c.options.Sign, counters: &c.counters, pause: &c.pause,
		mail:  mail.New(c.options.Log),
		hosts: map[string]*host{}, waiters: map[uint32][]chan struct{}{}, leases: map[uint32]*lease{},
		changes: changeLog{feeds: map[*Feed]bool{}},
	}
	l.planner = l.newPlanner()
	l.alarm = time.AfterFunc(time.Hour, l.ring)
	l.alarm.Stop()
	return l
}

// takeOver starts every timer afresh, so that no host or command pays for the time without a leader.
func (l *Leader) takeOver(s *state.State) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch, l.index, l.hostTimeout = s.Epoch(), s.Index(), hostTimeout(s.Config())
	for _, h := range s.Hosts() {
		l.expect(h.Name)
	}
	selection, _ := s.Select(nil, false) // there is no filter to be wrong
	for entry := range selection.All() {
		l.openLease(entry.Job)
		l.mail.Adopt(s, entry.Job)
	}
	l.setAlarm(s)
}

// applied does what a command that was just applied calls for. It is the replica's observer.
func (l *Leader) applied(s *state.State, cmd *storepb.Command, effects *state.Effects) {
	l.counters.update(func(stats *Stats) { stats.count(effects.Changes) })
	l.feedPlanner(s, effects)
	l.mail.Applied(s, effects.Changes)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch, l.index = s.Epoch(), s.Index()
	if effects.Configured {
		l.reconfigured(s)
	}
	if name := cmd.GetSilence(); name != "" {
		l.hangUp(name)
	}
	for _, change := range effects.Changes {
		l.order(s, change)
		l.notify(s, change)
		if change.Old == nil {
			l.openLease(change.New)
		}
	}
	l.setAlarm(s)
}

// Bound returns a context that also ends with the term.
func (l *Leader) Bound(ctx context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(l.ctx, func() { end(context.Cause(l.ctx)) })
	return ctx, func(cause error) {
		stop()
		end(cause)
	}
}

// nudge leaves a signal in a channel that has room for one.
func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (l *Leader) setAlarm(s *state.State) {
	if at := s.NextAlarm(); at != l.alarmAt {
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

func (l *Leader) ring() {
	l.mu.Lock()
	l.alarmAt = 0
	l.mu.Unlock()
	l.tick()
}
