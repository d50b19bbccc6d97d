package planner

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/sched"
)

// A user who runs sbatch and then squeue expects to see why the job waits, so a listing should wait for fresh standings.
// But it must not wait behind a pass over a million jobs. A timeout would do one or the other badly: on a busy machine even
// a little work can take long. So a listing waits for as long as the work is small, as the scheduler counts it, and
// takes the last published standings once it turns out to be more.
const (
	// quickProbes is the work that every listing waits for: about ten milliseconds of a processor.
	quickProbes = 200_000
	// quickChanges and quickNodes are how many changes, or nodes of a new scheduler, take about as long.
	quickChanges = 4000
	quickNodes   = 5000
	// eagerBacklog is how many changes may collect before they are followed, so that a listing finds few left to do.
	eagerBacklog = 512
	// With no listing, standings are published this long after a change, or restFactor times as long as the last ones took.
	publishDelay = time.Second
	restFactor   = 20
)

// standings is the scheduler that says why jobs wait.
type standings struct {
	mirror
	published atomic.Pointer[sched.Standings]
	// wanted is signalled by a listing, changed by any change, and behind by a backlog past eagerBacklog.
	wanted, changed, behind chan struct{}
	// stale says that there has been a change since the last refresh began.
	stale atomic.Bool

	mu sync.Mutex
	// running is the refresh in progress, and next the one that listings have asked for since. Either may be nil.
	running, next *refresh
}

// A refresh is one catching up with the log.
type refresh struct {
	done chan struct{}
	// slow is closed once the work has passed what a listing waits for.
	slow     chan struct{}
	markSlow func()
}

func newRefresh() *refresh {
	r := &refresh{done: make(chan struct{}), slow: make(chan struct{})}
	r.markSlow = sync.OnceFunc(func() { close(r.slow) })
	return r
}

func (st *standings) init(p *Planner) {
	st.planner = p
	st.wanted, st.changed, st.behind = make(chan struct{}, 1), make(chan struct{}, 1), make(chan struct{}, 1)
}

func (st *standings) noteChange(backlog int) {
	if !st.stale.Swap(true) {
		nudge(st.changed)
	}
	if backlog > eagerBacklog {
		nudge(st.behind)
	}
}

// Standings returns where the waiting jobs stand. They reflect every entry that has been fed if that takes little work,
// or can be done within a further patience. Otherwise they are the last that were published.
func (p *Planner) Standings(ctx context.Context, patience time.Duration) *sched.Standings {
	st := &p.standings
	st.mu.Lock()
	if st.next == nil {
		st.next = newRefresh()
	}
	running, next := st.running, st.next
	st.mu.Unlock()
	nudge(st.wanted)

	// The running refresh may have missed the caller's own change, but the next cannot begin before it ends.
	var runningSlow <-chan struct{}
	if running != nil {
		runningSlow = running.slow
	}
	nextSlow := next.slow
	var impatient <-chan time.Time
	for {
		select {
		case <-runningSlow:
			runningSlow, nextSlow, impatient = nil, nil, time.After(patience)
			continue
		case <-nextSlow:
			runningSlow, nextSlow, impatient = nil, nil, time.After(patience)
			continue
		case <-next.done:
		case <-impatient:
		case <-ctx.Done():
		case <-p.stopped:
		}
		return st.latest()
	}
}

func (st *standings) latest() *sched.Standings {
	now := time.Now().Unix()
	if published := st.published.Load(); published != nil {
		return published.At(now)
	}
	return sched.New(&api.Config{}, account.New()).Standings(now) // the caller or the term ended before the first
}

func (p *Planner) runStandings(ctx context.Context) {
	st := &p.standings
	timer, delay := time.NewTimer(0), publishDelay
	defer timer.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-st.changed:
			timer.Reset(delay)
			continue
		case <-st.behind:
			st.refresh(false)
			continue
		case <-st.wanted:
		case <-timer.C:
		}
		began := time.Now()
		st.refresh(true)
		delay = max(publishDelay, restFactor*time.Since(began))
	}
}

// refresh catches up, and works out and publishes standings if it is told to or a listing waits for them.
func (st *standings) refresh(publish bool) {
	st.mu.Lock()
	r := st.next
	if r != nil {
		publish = true
	} else {
		r = newRefresh()
	}
	st.running, st.next = r, nil
	st.mu.Unlock()

	if publish {
		st.stale.Store(false)
	}
	st.catchUpOrSayItIsSlow(r)
	if publish {
		st.published.Store(st.scheduler.Standings(time.Now().Unix()))
	}

	st.mu.Lock()
	st.running = nil
	st.mu.Unlock()
	close(r.done)
}

// catchUpOrSayItIsSlow is catchUp, which marks a refresh as slow as soon as that is known.
// There are published standings by then, if only of an empty queue.
func (st *standings) catchUpOrSayItIsSlow(r *refresh) {
	updates, index, following := st.inbox.take()
	if following {
		changes := 0
		for _, u := range updates {
			changes += u.size()
		}
		if changes > quickChanges {
			r.markSlow()
		}
		st.scheduler.AfterProbes(quickProbes, r.markSlow)
		st.follow(updates, index)
		return
	}
	view := st.takeView()
	first := st.published.Load() == nil
	if !first && len(view.Nodes) > quickNodes {
		r.markSlow()
	}
	st.begin(view, st.learning(view))
	if first {
		st.published.Store(st.scheduler.Standings(view.Now))
	}
	st.scheduler.AfterProbes(quickProbes, r.markSlow)
	st.addJobs(view)
}
