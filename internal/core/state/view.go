package state

import (
	"iter"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Now is the time of the latest entry.
func (s *State) Now() int64 { return s.now }

// Startable is how many jobs the scheduler may start from a record: 0 or 1, or more for an array.
func (s *State) Startable(j *api.Job) int {
	if a := s.arrays[j.GetArray().GetJobId()]; a != nil {
		return startable(j, a.quotas)
	}
	return startable(j, nil)
}

func startable(j *api.Job, quotas map[uint32]int) int {
	switch {
	case j == nil || j.State != api.JobState_PENDING || j.Reason != "":
		return 0
	case j.Array.GetMaxRunning() > 0:
		return min(quotas[j.Id], job.Count(j))
	}
	return job.Count(j)
}

// LiveJobs yields the jobs that have not ended by now, each with its Startable.
// It takes no time for each job, and its result is read without the lock.
func (s *State) LiveJobs() iter.Seq2[*api.Job, int] {
	jobs := s.jobs.Copy()
	// An array's quotas are replaced and never changed, so they can be shared.
	quotas := map[uint32]map[uint32]int{}
	for id, a := range s.arrays {
		if len(a.quotas) > 0 {
			quotas[id] = a.quotas
		}
	}
	return func(yield func(*api.Job, int) bool) {
		jobs.Scan(func(_ uint32, r record) bool {
			return r.ended || yield(r.job, startable(r.job, quotas[r.job.Array.GetJobId()]))
		})
	}
}
