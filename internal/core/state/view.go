package state

import (
	"iter"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Now is the time of the latest command.
func (s *State) Now() int64 { return s.now }

// NodeRecords returns the nodes as they are stored, without what jobs use of them.
func (s *State) NodeRecords() []*api.Node { return slices.Clone(s.nodes.list) }

// Habits returns what is stored of how long each user's jobs run.
func (s *State) Habits() *storepb.SchedulerMemory { return s.sched.Memory() }

// LiveJobs yields the jobs that have not ended now, each with how many copies of it may start.
// It takes no time for each job, and its result is read without the lock.
func (s *State) LiveJobs() iter.Seq2[*api.Job, int] {
	jobs := s.jobs.Copy()
	// An array's map is replaced and never changed, so it can be shared.
	throttled := map[uint32]map[uint32]int{}
	for id, a := range s.arrays {
		if len(a.room) > 0 {
			throttled[id] = a.room
		}
	}
	return func(yield func(*api.Job, int) bool) {
		jobs.Scan(func(_ uint32, r record) bool {
			return r.ended || yield(r.job, startable(r.job, throttled[r.job.Array.GetJobId()]))
		})
	}
}

// startable is how many copies of a job may start. dealt is what its array's throttle allows each record, if it has one.
func startable(j *api.Job, dealt map[uint32]int) int {
	switch {
	case !offered(j):
		return 0
	case j.Array.GetMaxRunning() > 0:
		return min(dealt[j.Id], job.Count(j))
	}
	return job.Count(j)
}

func (s *State) startable(j *api.Job) int {
	if a := s.arrays[j.Array.GetJobId()]; a != nil {
		return startable(j, a.room)
	}
	return startable(j, nil)
}

// CopyBook returns an account book of the caller's own, which has counted the jobs.
func (s *State) CopyBook() *account.Book {
	book := account.New()
	book.Load(s.book.Save())
	book.Configure(s.config)
	for r := range s.live {
		book.Observe(nil, r.job, s.now)
	}
	return book
}
