package replica

import (
	"fmt"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/disk"
	"github.com/sluice-hpc/sluice/internal/control/history"
)

// spacePerJob is kept free for each job in the queue, for its end and its place in a snapshot.
const spacePerJob = 2 << 10

// CheckRoom refuses new jobs while the disk is nearly full or history cannot be written. It is given the number of job
// records in the state, and must be called off the state's lock.
func (r *Replica) CheckRoom(records int) error {
	space, err := disk.Measure(r.options.Dir)
	if err != nil {
		return err
	}
	if floor := space.JobFloor() + spacePerJob*int64(records); space.Free < floor {
		return disk.Full(r.options.Dir, fmt.Sprintf("no job is taken until it has %d MiB", floor>>20))
	}
	if err := r.history.Trouble(); err != nil {
		return fault.From(err).Hintf("no job is taken until job history can be written")
	}
	return nil
}

// stopForReplay stops the replica if history has dropped rows, so that the next start makes them again from the log.
func (r *Replica) stopForReplay() {
	select {
	case <-r.history.ReplayNeeded():
		r.journal.Stop(fmt.Errorf("job history in %s: %w", r.options.Dir, history.ErrReplayNeeded))
	case <-r.closed:
	}
}
