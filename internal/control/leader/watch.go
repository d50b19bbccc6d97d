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

// changeLog holds the changes to jobs that some feed has yet to read. All feeds share it, so a change costs the same
// under the state's lock however many watch.
type changeLog struct {
	feeds map[*Feed]bool
	// jobs is only appended to and cut from the front, so a part of it can be read without the lock.
	jobs []*api.Job
	// first is the number of jobs[0], counted from the start of the term.
	first int
	// grown is closed at the next change, and nil while nobody waits for one.
	grown chan struct{}
}

func (c *changeLog) end() int { return c.first + len(c.jobs) }

func (c *changeLog) add(j *api.Job) {
	c.jobs = append(c.jobs, j)
	c.dropBefore(c.end() - feedQueue)
	if c.grown != nil {
		close(c.grown)
		c.grown = nil
	}
}

func (c *changeLog) dropBefore(number int) {
	if number > c.first {
		c.jobs, c.first = c.jobs[number-c.first:], number
	}
}

// trim drops what every feed has read.
func (c *changeLog) trim() {
	oldest := c.end()
	for f := range c.feeds {
		oldest = min(oldest, f.next)
	}
	c.dropBefore(oldest)
	if len(c.jobs) == 0 {
		c.jobs = nil
	}
}

// Feed is one watcher's place among the changes to jobs.
type Feed struct {
	leader *Leader
	// next is the number of the first change that it has not read.
	next int
}

// OpenFeed returns a feed of every change from now until it is closed.
func (l *Leader) OpenFeed() *Feed {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := &Feed{leader: l, next: l.changes.end()}
	l.changes.feeds[f] = true
	return f
}

// Close ends the feed.
func (f *Feed) Close() {
	f.leader.mu.Lock()
	defer f.leader.mu.Unlock()
	delete(f.leader.changes.feeds, f)
	f.leader.changes.trim()
}

// Next waits for changes, and returns each job as its change left it. The slice is shared, and only for reading.
func (f *Feed) Next(ctx context.Context) ([]*api.Job, error) {
	for {
		jobs, grown, err := f.unread()
		if len(jobs) > 0 || err != nil {
			return jobs, err
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (f *Feed) unread() (jobs []*api.Job, grown <-chan struct{}, err error) {
	f.leader.mu.Lock()
	defer f.leader.mu.Unlock()
	c := &f.leader.changes
	if f.next < c.first {
		return nil, nil, fault.Hintf(fault.TooManyJobs,
			"the watcher fell %d changes behind; list the jobs and watch again", feedQueue)
	}
	// Trimming looks at every feed, so only one that may have been the last of them does it, and only once in a while.
	const worthTrimming = 1024
	mayBeLast := f.next-c.first < worthTrimming && c.end()-c.first >= worthTrimming
	jobs, f.next = c.jobs[f.next-c.first:], c.end()
	if mayBeLast {
		c.trim()
	}
	if c.grown == nil {
		c.grown = make(chan struct{})
	}
	return jobs, c.grown, nil
}

func (l *Leader) notify(s *state.State, change state.Change) {
	j := change.New
	for _, id := range [...]uint32{j.Id, job.Family(j)} {
		for _, changed := range l.waiters[id] {
			nudge(changed)
		}
	}
	if len(l.changes.feeds) > 0 {
		l.changes.add(s.WithCommandLine(j))
	}
}
