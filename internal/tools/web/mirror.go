package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sync/errgroup"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

const (
	// After a listing the mirror rests restFactor times as long as it took, so that it cannot keep the controller busy.
	restFactor = 9
	// clockSlack is how many seconds this host's clock may be ahead of the controller's.
	clockSlack = 300
	// maxPast bounds the ended runs that are held.
	maxPast = 500_000
)

// mirror is a copy of the jobs that the user may see, so that pages can sort and filter without calling the controller.
//
// The stream of WatchJobs keeps it current. A waiting job's reason and expected start can change without that stream
// saying so. A change in the cluster therefore marks the queue as outdated, and the next page that reads it asks for a
// new listing in the background. Ended runs are loaded from the history when a page first wants them.
type mirror struct {
	cluster *client.Client
	stale   chan struct{}
	// loading is held while history is read.
	loading sync.Mutex
	// tooLong is the shortest window that was found to hold more than maxPast runs, or 0. loading guards it.
	tooLong int64

	mu sync.Mutex
	// live is nil until the queue has been listed.
	live map[uint32]*row
	// past has every run that ended after pastFrom, unless that is 0. It is never nil.
	past     map[runKey]*row
	pastFrom int64
	// lastRuns has the latest run of each job that is known to have had more than one.
	lastRuns map[uint32]uint32
	// gapFrom, unless it is 0, is the time from which past may lack some runs.
	gapFrom int64
	// missed, unless nil, collects the changes that come during a listing.
	missed []*row
	// watching is set while both streams are open. outage is why they broke, and breaks counts how often they did.
	watching bool
	outage   error
	breaks   int
	// outdated means that the cluster has changed since the last listing began.
	outdated bool
	// changed is closed and replaced at each change.
	changed chan struct{}
}

func newMirror(cluster *client.Client) *mirror {
	return &mirror{
		cluster: cluster, stale: make(chan struct{}, 1), past: map[runKey]*row{}, lastRuns: map[uint32]uint32{},
		changed: make(chan struct{}),
	}
}

// noteRun keeps lastRuns. The caller holds the lock.
func (m *mirror) noteRun(key runKey) {
	if key.run > m.lastRuns[key.id] {
		m.lastRuns[key.id] = key.run
	}
}

// change runs f under the lock, and wakes everything that waits for a change.
func (m *mirror) change(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
	close(m.changed)
	m.changed = make(chan struct{})
}

func (m *mirror) relistSoon() {
	select {
	case m.stale <- struct{}{}:
	default:
	}
}

// follow takes in changes until ctx ends or the cluster is stopped.
func (m *mirror) follow(ctx context.Context, stopped func() bool) {
	for pace := new(rpc.Backoff); ; {
		err := m.watch(ctx)
		if stopped() {
			return
		}
		m.change(func() {
			m.outage = client.Outage(rpc.DecodeError(err))
			m.live = nil
			m.past = map[runKey]*row{}
			m.pastFrom = 0
			m.watching = false
			m.breaks++
		})
		if pace.Wait(ctx) != nil {
			return
		}
	}
}

// watch follows the jobs and the cluster, until either stream breaks.
func (m *mirror) watch(ctx context.Context) error {
	streams, ctx := errgroup.WithContext(ctx)
	followCluster := sync.OnceFunc(func() {
		streams.Go(func() error {
			return receive(ctx, m.cluster.Sluice().WatchCluster, func(*api.ClusterChanged) {
				m.change(func() { m.watching, m.outdated, m.outage = true, true, nil })
			})
		})
	})
	streams.Go(func() error {
		return receive(ctx, m.cluster.Sluice().WatchJobs, func(list *api.JobList) {
			followCluster()
			q := &view.Queue{Now: time.Now().Unix()}
			m.change(func() {
				for _, j := range list.Jobs {
					j.Program = nil
					m.apply(newRow(j, q), q.Now)
				}
			})
		})
	})
	return streams.Wait()
}

// receive calls take with each message of a stream. It does not use client.Stream, which retries and would so hide an outage
// from the page.
func receive[Req, Res any](
	ctx context.Context, open func(context.Context, *Req) (*connect.ServerStreamForClient[Res], error), take func(*Res),
) error {
	stream, err := open(ctx, new(Req))
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		take(stream.Msg())
	}
	return cmp.Or(stream.Err(), errors.New("the stream of changes ended"))
}

// apply files a job's new row under live or past. The caller holds the lock.
func (m *mirror) apply(r *row, now int64) {
	m.noteRun(r.key)
	if m.missed != nil {
		m.missed = append(m.missed, r)
	}
	// When a job is requeued the stream shows only its new run. The old one must be loaded from the history.
	if r.key.run > 0 && m.past[runKey{r.key.id, r.key.run - 1}] == nil {
		m.gapFrom = cmp.Or(m.gapFrom, now-clockSlack)
	}
	if r.running == nil && !r.waits() {
		delete(m.live, r.key.id)
		if len(m.past) >= 2*maxPast {
			m.past, m.pastFrom, m.lastRuns = map[runKey]*row{}, 0, map[uint32]uint32{}
		}
		m.past[r.key] = r
	} else if m.live != nil {
		m.live[r.key.id] = r
	}
}

// refresh lists the queue whenever that is asked for, until ctx ends.
func (m *mirror) refresh(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-m.stale:
		}
		began := time.Now()
		if err := m.relist(ctx); err != nil {
			time.Sleep(time.Second)
		} else {
			time.Sleep(restFactor * time.Since(began))
		}
	}
}

// relist replaces live with a new listing, if the queue is outdated. Changes that arrive during the call may be
// newer than the listing, so they are collected in missed and applied again on top of it.
func (m *mirror) relist(ctx context.Context) error {
	m.mu.Lock()
	breaks, due := m.breaks, m.watching && m.outdated
	if due {
		m.missed, m.outdated = []*row{}, false
	}
	m.mu.Unlock()
	if !due {
		return nil
	}
	q, err := fetch.Jobs(ctx, m.cluster, &api.ListJobsRequest{Hidden: true, Brief: true})
	var live map[uint32]*row
	if err == nil {
		live = make(map[uint32]*row, len(q.Jobs))
		for _, j := range q.Jobs {
			live[j.Id] = newRow(j.Job, q)
		}
	}
	m.change(func() {
		missed := m.missed
		m.missed = nil
		if err != nil || breaks != m.breaks {
			m.outdated = true
			return
		}
		m.live = live
		for _, r := range live {
			m.noteRun(r.key)
		}
		for _, r := range missed {
			m.apply(r, q.Now)
		}
	})
	return err
}

// status returns what keeps the mirror from being current, and a channel that closes at the next change.
func (m *mirror) status() (changed <-chan struct{}, outage error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed, m.outage
}

// await waits until ready, which is called under the lock, returns true. It fails if the controller is away.
func (m *mirror) await(ctx context.Context, ready func() bool) error {
	for {
		m.mu.Lock()
		done := m.watching && ready()
		changed := m.changed
		outage := m.outage
		m.mu.Unlock()
		if done || outage != nil {
			return outage
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// queue returns the jobs that wait or hold nodes, in no order.
func (m *mirror) queue(ctx context.Context) (rows []*row, err error) {
	err = m.await(ctx, func() bool {
		if m.outdated {
			m.relistSoon()
		}
		rows = slices.AppendSeq(make([]*row, 0, len(m.live)), maps.Values(m.live))
		return m.live != nil
	})
	return rows, err
}

// history returns the runs that ended in the last so many seconds, in no order.
func (m *mirror) history(ctx context.Context, window int64) (rows []*row, err error) {
	if err := m.await(ctx, func() bool { return true }); err != nil {
		return nil, err
	}
	m.loading.Lock()
	defer m.loading.Unlock()
	if m.tooLong != 0 && window >= m.tooLong {
		return nil, tooManyRuns()
	}
	from := time.Now().Unix() - window
	m.mu.Lock()
	defer m.mu.Unlock()
	loadFrom := m.gapFrom
	if m.pastFrom == 0 || from < m.pastFrom {
		loadFrom = min(from, cmp.Or(loadFrom, from))
	}
	if breaks := m.breaks; loadFrom != 0 {
		m.gapFrom = 0
		m.mu.Unlock()
		// The load goes on if the browser drops the request, since it will soon ask for the same runs again.
		loaded, err := m.load(context.WithoutCancel(ctx), loadFrom)
		m.mu.Lock()
		if fault.Is(err, tooMany) {
			m.tooLong = window
		}
		if err == nil && breaks != m.breaks {
			err = client.Outage(errors.New("the stream of changes broke"))
		}
		if err != nil {
			m.pastFrom = 0
			return nil, err
		}
		for _, r := range loaded {
			m.noteRun(r.key)
			m.past[r.key] = r
		}
		m.pastFrom = min(from, cmp.Or(m.pastFrom, from))
	}
	rows = make([]*row, 0, len(m.past))
	for _, r := range m.past {
		if r.End < from {
			continue
		}
		if r.key.run < m.lastRuns[r.key.id] {
			marked := *r
			marked.Rerun, r = true, &marked
		}
		rows = append(rows, r)
	}
	return rows, nil
}

const tooMany fault.Kind = "Too many jobs ended in that time"

func tooManyRuns() error {
	return fault.Hintf(tooMany, "the pages hold %d; choose a shorter time, or use sacct", maxPast)
}

func (m *mirror) load(ctx context.Context, from int64) (rows []*row, err error) {
	request := &api.ListRunsRequest{Start: from, Duplicates: true, Filter: &api.JobFilter{}}
	for state := api.JobState_COMPLETED; state <= api.JobState_REQUEUED; state++ {
		request.Filter.States = append(request.Filter.States, state)
	}
	for page, err := range client.Stream(ctx, fetch.History(m.cluster).ListRuns, request) {
		if err != nil {
			return nil, err
		}
		q := &view.Queue{Now: page.Now}
		for _, run := range page.Runs {
			if job.Ended(run.Job) {
				rows = append(rows, newRow(run.Job, q))
			}
		}
		if len(rows) > maxPast {
			return nil, tooManyRuns()
		}
	}
	return rows, nil
}
