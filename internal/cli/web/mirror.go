package web

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/job"
)

const (
	// settle lets the scheduler see a change before the queue is listed again.
	settle = 200 * time.Millisecond
	// restFactor keeps listing to a tenth of the time, however long the queue is.
	restFactor = 9
	// maxPast bounds the ended runs that are held.
	maxPast = 500_000
)

// mirror is a copy of the jobs that its user may see, kept current by the stream of changes.
// Reasons and forecasts move with no change to a job, so while a page is open each burst of changes also lists the queue again.
type mirror struct {
	cluster *client.Client
	stale   chan struct{}
	// loading is held while history is read.
	loading sync.Mutex
	// tooLong, which it guards, is the shortest window that was found to hold more than maxPast, or 0.
	tooLong int64

	mu sync.Mutex
	// live is nil until the queue has been listed.
	live map[uint32]*row
	// past has every run that ended after pastFrom, unless that is 0. It is never nil.
	past     map[runKey]*row
	pastFrom int64
	// missed, unless nil, collects the changes that come during a listing.
	missed []*row
	// trouble is why the stream is broken, and breaks counts how often it was.
	trouble error
	breaks  int
	viewers int
	// changed is closed and replaced at each change.
	changed chan struct{}
}

func newMirror(cluster *client.Client) *mirror {
	return &mirror{cluster: cluster, stale: make(chan struct{}, 1), past: map[runKey]*row{}, changed: make(chan struct{})}
}

// change runs f under the lock, and tells the viewers.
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
	for pace := new(client.Backoff); ; {
		err := m.watch(ctx)
		if stopped() {
			return
		}
		m.change(func() {
			m.trouble, m.live, m.past, m.pastFrom = client.Outage(client.Refusal(err)), nil, map[runKey]*row{}, 0
			m.breaks++
		})
		if pace.Wait(ctx) != nil {
			return
		}
	}
}

// watch does not use client.Stream, which would hide an outage by waiting it out.
func (m *mirror) watch(ctx context.Context) error {
	stream, err := m.cluster.Sluice().WatchJobs(ctx, &api.WatchJobsRequest{})
	if err != nil {
		return err
	}
	defer stream.Close()
	for stream.Receive() {
		q := &listing.Queue{Now: time.Now().Unix()}
		m.change(func() {
			m.trouble = nil
			for _, j := range stream.Msg().Jobs {
				j.Program = nil
				m.apply(newRow(j, q), q.Now)
			}
			if m.viewers > 0 || m.live == nil {
				m.relistSoon()
			}
		})
	}
	return cmp.Or(stream.Err(), errors.New("the stream of changes ended"))
}

func (m *mirror) apply(r *row, now int64) {
	if m.missed != nil {
		m.missed = append(m.missed, r)
	}
	if old := m.live[r.key.id]; old != nil && old.holder != nil && old.key.run < r.key.run {
		requeued := old.at(now)
		requeued.state, requeued.State, requeued.End, requeued.holder = api.JobState_REQUEUED, job.StateName(api.JobState_REQUEUED), now, nil
		m.past[old.key] = &requeued
	}
	if r.holder == nil && !r.waits() {
		if delete(m.live, r.key.id); len(m.past) >= 2*maxPast {
			m.past, m.pastFrom = map[runKey]*row{}, 0
		}
		m.past[r.key] = r
	} else if m.live != nil {
		m.live[r.key.id] = r
	}
}

// refresh lists the queue whenever it is stale, until ctx ends.
func (m *mirror) refresh(ctx context.Context) {
	for first := true; ; first = false {
		select {
		case <-ctx.Done():
			return
		case <-m.stale:
		}
		if !first {
			time.Sleep(settle)
		}
		began := time.Now()
		if err := m.relist(ctx); err != nil {
			m.relistSoon()
			time.Sleep(time.Second)
		} else {
			time.Sleep(restFactor * time.Since(began))
		}
	}
}

func (m *mirror) relist(ctx context.Context) error {
	m.mu.Lock()
	breaks, trouble := m.breaks, m.trouble
	if trouble == nil {
		m.missed = []*row{}
	}
	m.mu.Unlock()
	if trouble != nil {
		return nil //nolint:nilerr // the stream asks again when it is back
	}
	q, err := listing.Jobs(ctx, m.cluster, &api.ListJobsRequest{Hidden: true, Brief: true})
	live := map[uint32]*row{}
	if err == nil {
		for _, j := range q.Jobs {
			live[j.Id] = newRow(j.Job, q)
		}
	}
	m.change(func() {
		missed := m.missed
		if m.missed = nil; err == nil && breaks == m.breaks {
			m.live = live
			for _, r := range missed {
				m.apply(r, q.Now)
			}
		}
	})
	return err
}

// view counts a viewer until leave is called.
func (m *mirror) view() (leave func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.viewers++; m.live != nil {
		m.relistSoon()
	}
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.viewers--
	}
}

// status returns what keeps the mirror from being current, and a channel that closes at the next change.
func (m *mirror) status() (changed <-chan struct{}, trouble error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.changed, m.trouble
}

// queue returns the jobs that wait or hold nodes, in no order.
func (m *mirror) queue(ctx context.Context) ([]*row, error) {
	for {
		m.mu.Lock()
		listed, changed, trouble := m.live != nil, m.changed, m.trouble
		rows := slices.AppendSeq(make([]*row, 0, len(m.live)), maps.Values(m.live))
		m.mu.Unlock()
		if listed || trouble != nil {
			return rows, trouble
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// history returns the runs that ended in the last so many seconds, in no order.
func (m *mirror) history(ctx context.Context, window int64) (rows []*row, err error) {
	if _, err := m.queue(ctx); err != nil { // so that the stream has begun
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
	if breaks := m.breaks; m.pastFrom == 0 || from < m.pastFrom {
		m.mu.Unlock()
		// A page that has moved on will soon ask again.
		rows, err = m.load(context.WithoutCancel(ctx), from)
		m.mu.Lock()
		if fault.Is(err, tooMany) {
			m.tooLong = window
		}
		if err != nil || breaks != m.breaks {
			return rows, err
		}
		for _, r := range rows {
			m.past[r.key] = r
		}
		m.pastFrom, rows = from, rows[:0]
	}
	for _, r := range m.past {
		if r.End >= from {
			rows = append(rows, r)
		}
	}
	return rows, nil
}

const tooMany fault.Kind = "Too many jobs ended in that time"

func tooManyRuns() error {
	return fault.Hintf(tooMany, "the pages hold %d; choose a shorter time, or use sacct", maxPast)
}

func (m *mirror) historyService() apiconnect.HistoryClient {
	return apiconnect.NewHistoryClient(m.cluster.HTTP(), client.URL, m.cluster.Options())
}

func (m *mirror) load(ctx context.Context, from int64) (rows []*row, err error) {
	request := &api.ListRunsRequest{Start: from, Duplicates: true, Filter: &api.JobFilter{}}
	for state := api.JobState_COMPLETED; state <= api.JobState_REQUEUED; state++ {
		request.Filter.States = append(request.Filter.States, state)
	}
	for page, err := range client.Stream(ctx, m.historyService().ListRuns, request) {
		if err != nil {
			return nil, err
		}
		q := &listing.Queue{Now: page.Now}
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
