package leader

import (
	"context"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Follow returns a channel that is nudged when a job, or one of its family, changes.
func (l *Leader) Follow(id uint32) (_ <-chan struct{}, stop func()) {
	changed := make(chan struct{}, 1)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.waiters[id] = append(l.waiters[id], changed)
	return changed, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.waiters[id] = slices.DeleteFunc(l.waiters[id], func(other chan struct{}) bool { return other == changed })
		if len(l.waiters[id]) == 0 {
			delete(l.waiters, id)
		}
	}
}

// feedQueue is how many changes a watcher may fall behind.
const feedQueue = 100_000

// Feed holds the changes to jobs that a watcher has yet to be sent.
type Feed struct {
	leader *Leader
	jobs   []*api.Job
	lost   bool
	due    chan struct{}
}

// OpenFeed returns a feed of every change from now until it is closed.
func (l *Leader) OpenFeed() *Feed {
	f := &Feed{leader: l, due: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.feeds[f] = true
	return f
}

// Close ends the feed.
func (f *Feed) Close() {
	f.leader.mu.Lock()
	defer f.leader.mu.Unlock()
	delete(f.leader.feeds, f)
}

// Next waits for changes, and returns each job as its change left it.
func (f *Feed) Next(ctx context.Context) (jobs []*api.Job, err error) {
	select {
	case <-f.due:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	f.leader.mu.Lock()
	defer f.leader.mu.Unlock()
	if f.lost {
		return nil, fault.Hintf(fault.TooManyJobs, "the watcher fell %d changes behind; list the jobs and watch again", feedQueue)
	}
	jobs, f.jobs = f.jobs, nil
	return jobs, nil
}

func (l *Leader) notify(s *state.State, change state.Change) {
	j := change.New
	for _, id := range [...]uint32{j.Id, job.Family(j)} {
		for _, changed := range l.waiters[id] {
			nudge(changed)
		}
	}
	for f := range l.feeds {
		f.lost = f.lost || len(f.jobs) >= feedQueue
		if !f.lost {
			f.jobs = append(f.jobs, s.Whole(j))
		}
		nudge(f.due)
	}
}
