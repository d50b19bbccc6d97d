// Package planner runs the scheduler on the leader, away from the state's lock.
//
// A scheduler tries its starts out on its own records of the nodes, so it can do one thing at a time, and a pass over a deep
// queue can take a second. If it shared those records with the state, every commit and every squeue would wait for it.
// So the planner keeps copies. Each is built from a [View] of the state and then follows the log, by the [Update] that
// the leader feeds it for each entry. There are three, so that none of these waits for another:
//
//   - passes (passes.go) decide what starts, and commit that as a plan;
//   - standings (standings.go) are the reasons, priorities and expected starts that listings show;
//   - questions (questions.go) are sluice why and --test-only. Their copy exists only while someone is asking.
//
// A copy is always a little behind the state, so a plan may be stale when it is applied. The state checks each start again
// and drops those that no longer fit. That costs one more pass, and never a job.
package planner

import (
	"context"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// View is the state at one index of the log. Nothing that it points to changes afterwards.
type View struct {
	Index  uint64
	Now    int64
	Config *api.Config
	// Book is a clone, which has counted the jobs. The planner takes it over.
	Book *account.Book
	// Staged, if set, yields the jobs of large submissions that Book counts, though they are not queued yet.
	Staged       iter.Seq[*api.Job]
	Nodes        []*api.Node
	Reservations []*api.Reservation
	// Habits are those that plans have stored.
	Habits *storepb.SchedulerMemory
	// Jobs yields each job that has not ended, with how many copies of it may start. It is read without the state's lock.
	Jobs iter.Seq2[*api.Job, int]
}

// Update is what one entry of the log changed. The planner keeps it, so nothing in it may change afterwards.
type Update struct {
	Index uint64
	Now   int64
	// Reset is for a change that the rest cannot describe, such as a new configuration. The planner takes a new View.
	Reset bool
	Jobs  []JobChange
	Nodes []*api.Node
	// RemovedNodes are names.
	RemovedNodes []string
	// Reservations are all of them, if ReservationsChanged.
	Reservations        []*api.Reservation
	ReservationsChanged bool
	Accounts            []*storepb.AccountRecords

	// reachable is set by SetReachable, which is no entry of the log.
	reachable *reachability
}

// JobChange is a job's record before and after. Old is nil for a new one.
type JobChange struct {
	Old, New *api.Job
	// Startable is how many copies of New may start: 0 if it is held, blocked or not waiting, and more than 1 for an array.
	Startable int
}

// dropsManyJobs reports whether all that an update does is to end many waiting jobs.
func (u *Update) dropsManyJobs() bool {
	const many = 100
	return len(u.Jobs) >= many && u.size() == len(u.Jobs) && !slices.ContainsFunc(u.Jobs, func(c JobChange) bool {
		return c.Old == nil || c.Old.State != api.JobState_PENDING || !job.Ended(c.New)
	})
}

type reachability struct {
	host string
	ok   bool
}

// Options connects a planner to the leader.
type Options struct {
	// View calls take with a view of the state. No call to Feed may come between making the view and the return of take.
	View func(take func(*View))
	// Commit returns once a plan has been applied and fed back, or has failed.
	Commit func(*storepb.Plan) error
	// UnlessPaused calls pass, which plans and commits, unless no job is to start.
	UnlessPaused func(pass func())
	// Planned, if set, is told when the starts that the scheduler plans have changed.
	Planned func([]*sched.PlannedStart)
	// Passed is called after each pass has been committed, with how long it took to plan: 0 if it was paused.
	Passed func(took time.Duration)
	Log    *slog.Logger
}

// Planner serves one term of a leader. Its methods are safe for concurrent use.
type Planner struct {
	options   Options
	passes    passes
	standings standings
	questions questions
	// stopped is closed when Run returns.
	stopped chan struct{}

	mu        sync.Mutex
	reachable map[string]bool
}

// New returns a planner that does nothing until Run. It is quick, and may be called under the state's lock.
func New(options Options) *Planner {
	p := &Planner{options: options, stopped: make(chan struct{}), reachable: map[string]bool{}}
	p.passes.init(p)
	p.standings.init(p)
	p.questions.init(p)
	return p
}

// Run plans until the context ends.
func (p *Planner) Run(ctx context.Context) {
	defer close(p.stopped)
	var workers sync.WaitGroup
	workers.Go(func() { p.runPasses(ctx) })
	workers.Go(func() { p.runStandings(ctx) })
	workers.Wait()
}

// Feed takes the changes of each entry, in the order of the log. It never waits for a scheduler.
func (p *Planner) Feed(u *Update) {
	p.passes.inbox.put(u)
	backlog := p.standings.inbox.put(u)
	p.questions.inbox.put(u)
	if u.size() == 0 {
		return
	}
	if u.dropsManyJobs() {
		nudge(p.passes.dueSoon)
	} else {
		p.RequestPass()
	}
	p.standings.noteChange(backlog)
}

// SetReachable says whether jobs may start on a host. At first they may start on none.
func (p *Planner) SetReachable(host string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reachable[host] != ok {
		if p.reachable[host] = ok; !ok {
			delete(p.reachable, host)
		}
		p.Feed(&Update{reachable: &reachability{host, ok}})
	}
}

func (p *Planner) reachableHosts() map[string]bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.reachable)
}

// nudge leaves a signal in a channel that has room for one.
func nudge(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}
