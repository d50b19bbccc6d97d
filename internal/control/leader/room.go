package leader

import (
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// The queue is held in memory, so enough large jobs would kill the controller, and again at every start. New jobs are
// refused once it uses so many percent of the memory that it may have. Those above heavyJobBytes are refused sooner,
// so that one user's huge scripts leave room for everyone else's ordinary ones.
const (
	memoryPercent      = 70
	heavyMemoryPercent = 45
	heavyJobBytes      = 64 << 10
)

// smallUpdateBytes is the most that an update may carry when there is no memory for new jobs.
const smallUpdateBytes = 1024

// checkRoom refuses a request that would add so many bytes, in so many jobs, if the disk or the memory is nearly full.
func (l *Leader) checkRoom(bytes, jobs int) error {
	var records int
	l.replica.Read(func(s *state.State) { records, _ = s.Size() })
	if err := l.replica.CheckRoom(records); err != nil {
		return err
	}
	return checkMemory(bytes, jobs)
}

func checkMemory(bytes, jobs int) error {
	percent, what := int64(memoryPercent), "no more jobs"
	if bytes > heavyJobBytes*jobs {
		percent, what = heavyMemoryPercent, "no jobs of more than 64 KiB"
	}
	used, limit := heap.Use()
	if most := limit / 100 * percent; used > most {
		return fault.Hintf(fault.TooManyJobs, "the controller's queue takes %d MiB of memory, and past %d MiB it takes %s",
			used>>20, most>>20, what)
	}
	return nil
}
