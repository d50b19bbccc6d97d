// Package leader holds what exists only while a controller leads: the links to hosts and their orders, the leases of
// interactive jobs, those who wait for jobs, the admission of requests, and the planner.
//
// Every change to the state goes through admission.go, and every use of the scheduler through scheduling.go.
// The leader hears what each entry did in [Leader.applied], and from that alone makes orders, mail and notices.
package leader

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/hooks"
	"github.com/sluice-hpc/sluice/internal/control/mail"
	"github.com/sluice-hpc/sluice/internal/control/planner"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/jobsubmit"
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
	plugins  *jobsubmit.Plugins
	hooks    *hooks.Runner

	admission     admission
	planner       *planner.Planner
	replicaChecks replicaChecks
	// notificationsChanged says that a --notify command may be due, or that a host for one may have come or gone.
	notificationsChanged chan struct{}
	// rebootsChanged says that a reboot may have come due. It is signalled only while rebootsPending is set.
	rebootsChanged chan struct{}
	rebootsPending atomic.Bool
	power          powerSaver
	// pilotsChanged says that a pilot may be due to be dismissed.
	pilotsChanged chan struct{}
	lastReports   func(host string) *hostpb.LastReports
	lastBehind    func() time.Time
	// editing is held while a partition or a reservation is read, changed and proposed whole; editingAccounts likewise.
	editing, editingAccounts sync.Mutex
	// importing is held from looking an imported id up until what is new has been committed.
	importing sync.Mutex
	// Ordinary users queue here for editingAccounts, so that an operator waits for at most one of them.
	usersEditingAccounts sync.Mutex

	// mu guards the rest. Whoever needs the state's lock too takes that first.
	mu    sync.Mutex
	hosts map[string]*host
	// epoch, index and hostTimeout are copied from the state, so that heartbeats and acknowledgements do not need its lock.
	epoch, index uint64
	hostTimeout  time.Duration
	// paceChecked is when checkPace last acted.
	paceChecked time.Time
	// briefs holds those of the running jobs, as of the site's record briefsFor.
	briefs    map[uint32]*brief
	briefsFor *storepb.SiteRecord
	// waiters holds those who wait for a change to a job or its family, by that id.
	waiters map[uint32][]chan struct{}
	changes changeLog
	leases  map[uint32]*lease
	prologs map[runID]*prolog
}

func newLeader(ctx context.Context, c *Candidate) *Leader {
	l := &Leader{
		ctx: ctx, replica: c.replica, log: c.options.Log, sign: c.options.Sign, counters: &c.counters, pause: &c.pause,
		mail:  mail.New(c.options.Log),
		hosts: map[string]*host{}, waiters: map[uint32][]chan struct{}{}, leases: map[uint32]*lease{},
		changes: changeLog{feeds: map[*Feed]bool{}},
	}
	l.plugins, l.hooks, l.prologs = newPlugins(c.options), l.newHooks(c.options), map[runID]*prolog{}
	l.planner, l.notificationsChanged = l.newPlanner(), make(chan struct{}, 1)
	l.rebootsChanged, l.power.changed, l.pilotsChanged = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
	l.lastReports, l.lastBehind = c.options.LastReports, c.options.LastBehind
	l.admission.queue, l.admission.due = admit.NewQueue(admit.DefaultWork), make(chan struct{}, 1)
	l.replicaChecks = replicaChecks{changed: make(chan struct{}, 1), joined: make(chan struct{}, 1)}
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
}

// applied does what an entry that was just applied calls for. It is the replica's observer.
func (l *Leader) applied(s *state.State, effects *state.Effects) {
	l.counters.update(func(stats *Stats) { stats.count(effects.Changes) })
	l.admission.queue.Applied(s, effects)
	l.feedPlanner(s, effects)
	if effects.Digest == nil {
		nudge(l.replicaChecks.changed)
	}
	if s.HasNotificationsDue() {
		nudge(l.notificationsChanged)
	}
	l.mail.Applied(s, effects.Changes)
	l.hooks.Applied(s, effects)
	l.logFailures(s, effects)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epoch, l.index = s.Epoch(), s.Index()
	if effects.Configured {
		l.reconfigured(s)
	}
	l.followReboots(effects)
	l.followNodes(s, effects)
	for _, change := range effects.Changes {
		l.endProlog(change)
		l.order(s, change)
		l.notify(s, change)
		if change.Old == nil {
			l.openLease(change.New)
		}
	}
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
