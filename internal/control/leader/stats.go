package leader

import (
	"maps"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// Stats counts what this controller has done as the leader.
type Stats struct {
	Since              time.Time
	Commits, Passes    Timing
	Submitted, Started int64
	// BackfilledParts are those of Backfilled that are parts of heterogeneous jobs.
	Backfilled, BackfilledParts int64
	Completed, Failed           int64
	Cancelled                   int64
	// Waits holds, by partition, how long the started jobs had been eligible.
	Waits map[string]metrics.Durations
}

// counters holds the Stats, which outlast a term.
type counters struct {
	mu    sync.Mutex
	stats Stats
}

func (c *counters) update(change func(*Stats)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.stats)
}

// Stats returns the counts so far.
func (c *Candidate) Stats() (stats Stats) {
	c.counters.update(func(s *Stats) {
		stats = *s
		stats.Waits = maps.Clone(s.Waits)
	})
	return stats
}

// Timing sums up how long something took.
type Timing struct {
	Count            int64
	Last, Max, Total time.Duration
	Spread           metrics.Durations
}

func (t *Timing) add(took time.Duration) {
	t.Count, t.Last, t.Max, t.Total = t.Count+1, took, max(t.Max, took), t.Total+took
	t.Spread.Observe(took)
}

func (s *Stats) countWait(j *api.Job) {
	if s.Waits == nil {
		s.Waits = map[string]metrics.Durations{}
	}
	waits := s.Waits[j.Allocation.Partition]
	waits.Observe(time.Duration(max(0, j.StartTime-max(j.EligibleTime, j.SubmitTime))) * time.Second)
	s.Waits[j.Allocation.Partition] = waits
}

func (s *Stats) count(changes []state.Change) {
	for _, change := range changes {
		old, j := change.Old, change.New
		switch {
		case old == nil && j.Id == job.Family(j):
			s.Submitted++
		case replica.Started(change):
			s.Started++
			s.countWait(j)
			if j.Allocation.Backfilled {
				s.Backfilled++
			}
			if j.Allocation.Backfilled && j.Component != nil {
				s.BackfilledParts++
			}
		case !job.Ended(j) || old != nil && job.Ended(old):
		case j.State == api.JobState_COMPLETED:
			s.Completed++
		case j.State == api.JobState_CANCELLED:
			s.Cancelled += int64(job.Count(j))
		default:
			s.Failed++
		}
	}
}
