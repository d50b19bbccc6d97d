package leader

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Options is what leading needs beside a replica.
type Options struct {
	// Paused starts no job until Resume.
	Paused bool
	// Sign makes the grant of a run. It is nil where there is only one host.
	Sign func(*api.Job) []byte
	// Commands is how the site's hooks find our commands.
	Commands jobenv.Cluster
	// LastReports returns what a pilot's host reported while there was no leader, or nil. It is nil where there are no pilots.
	LastReports func(host string) *hostpb.LastReports
	// LastBehind, if set, returns when this controller was last too busy to read what hosts sent it.
	LastBehind func() time.Time
	Log        *slog.Logger
}

// Candidate is a controller as one that may lead. It makes a Leader for each term that it wins,
// and holds the little that outlasts a term.
type Candidate struct {
	options  Options
	replica  *replica.Replica
	current  atomic.Pointer[Leader] // nil on a follower
	counters counters
	pause    pause
	stop     context.CancelFunc
	stopped  sync.WaitGroup
}

// pause keeps jobs from starting. Its lock is held from the start of a scheduler's pass until the plan is applied,
// so no job starts after a pause has been set.
type pause struct {
	mu sync.Mutex
	on bool
}

// Start leads whenever the replica's log does, until Stop.
func Start(r *replica.Replica, options Options) *Candidate {
	ctx, stop := context.WithCancel(context.Background())
	c := &Candidate{options: options, replica: r, stop: stop}
	c.pause.on, c.counters.stats.Since = options.Paused, time.Now()
	c.stopped.Go(func() { r.Journal().Lead(ctx, c.lead) })
	return c
}

// Stop ends any term, and waits for it.
func (c *Candidate) Stop() {
	c.stop()
	c.stopped.Wait()
}

func (c *Candidate) lead(term context.Context) {
	// An empty entry opens the term. It ends any entries of an older format, so that the state is whole before it is read.
	// On a full disk there can be no entry, and the leader is still needed to answer queries.
	opening := &storepb.Entry{Version: state.Version, Now: time.Now().Unix()}
	if err := c.replica.Propose(opening); errors.Is(err, journal.ErrNotLeader) {
		return
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	l := newLeader(ctx, c)
	var workers sync.WaitGroup
	c.replica.SetObserver(l.applied, func(s *state.State) {
		l.takeOver(s)
		c.current.Store(l)
	})
	workers.Go(l.admit)
	workers.Go(l.checkReplicas)
	workers.Go(l.runNotifier)
	workers.Go(l.runReboots)
	workers.Go(l.runPowerSaving)
	workers.Go(l.runDismissals)
	workers.Go(func() { l.planner.Run(ctx) })
	workers.Go(func() { l.mail.Run(ctx) })
	workers.Go(func() { l.hooks.Run(ctx) })

	<-term.Done()
	c.replica.SetObserver(nil, func(*state.State) {
		c.current.Store(nil)
		cancel(journal.ErrNotLeader)
	})
	workers.Wait()
	l.plugins.Close()
}

// Leader returns the leader of the present term, or journal.ErrNotLeader.
func (c *Candidate) Leader() (*Leader, error) {
	if l := c.current.Load(); l != nil {
		return l, nil
	}
	return nil, journal.ErrNotLeader
}

// Leading returns once this controller leads, and so has applied the whole log.
func (c *Candidate) Leading(ctx context.Context) (l *Leader, err error) {
	err = c.replica.Await(ctx, func(*state.State) bool {
		l = c.current.Load()
		return l != nil
	})
	return l, err
}

// Connected reports whether this controller leads and has a link to a host.
func (c *Candidate) Connected(hostName string) bool { return !c.connectedSince(hostName).IsZero() }

func (c *Candidate) connectedSince(hostName string) time.Time {
	if l := c.current.Load(); l != nil {
		return l.connectedSince(hostName)
	}
	return time.Time{}
}

// Ready returns once this controller leads and a host's nodes can take jobs.
func (c *Candidate) Ready(ctx context.Context, hostName string) error {
	return c.replica.Await(ctx, func(*state.State) bool { return c.Connected(hostName) })
}

// ServeHost runs the link of the host with that name, until it fails or this controller no longer leads.
func (c *Candidate) ServeHost(ctx context.Context, name string, link Link) error {
	l, err := c.Leader()
	if err != nil {
		return err
	}
	return l.serveHost(ctx, name, link)
}

// Configure makes cfg the configuration, unless it already is. It waits to be the leader.
func (c *Candidate) Configure(ctx context.Context, cfg *api.Config) error {
	l, err := c.Leading(ctx)
	if err != nil {
		return err
	}
	var loaded bool
	c.replica.Read(func(s *state.State) { loaded = admit.Loaded(s, cfg) })
	if loaded {
		return nil
	}
	return l.Configure(admit.Actor{}, cfg)
}

// ChangeSite commits a change of the cluster's own to the record of the site.
func (c *Candidate) ChangeSite(ctx context.Context, change *storepb.SiteChange) error {
	return c.ChangeSiteFor(ctx, admit.Actor{}, change)
}

// ChangeSiteFor is ChangeSite at somebody's request.
func (c *Candidate) ChangeSiteFor(ctx context.Context, by admit.Actor, change *storepb.SiteChange) error {
	l, err := c.Leader()
	if err != nil {
		return err
	}
	return l.ChangeSite(by, change)
}
