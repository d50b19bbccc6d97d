package state_test

import (
	"bytes"
	"maps"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The simulation's backups, and the promises that after a restore no job runs unreleased and no id is given out again.

type backup struct {
	snapshot []byte
	limits   limits
	outcomes admit.Outcomes
}

// quarantine has the jobs that must not start before an operator releases them.
type quarantine struct {
	// before is the first id that is newer than the restore.
	before uint32
	// hadEnded has the jobs and arrays of which something had ended by then. An operator may requeue that.
	hadEnded map[uint32]bool
}

// backUp may come in the middle of a large request.
func (w *world) backUp() {
	w.backup = &backup{snapshotBytes(w.t, w.State), maps.Clone(w.limits), maps.Clone(w.outcomes)}
}

// restore loses the controllers and all that they did since the backup. The hosts go on with what they have.
func (w *world) restore() {
	if w.backup == nil || w.oneLog {
		w.backUp()
	}
	loaded, err := state.Load(bytes.NewReader(w.backup.snapshot))
	w.noError(err)
	w.limits, w.outcomes, w.backup = w.backup.limits, w.backup.outcomes, nil
	w.log, w.unanswered, w.oldPlan = nil, nil, nil
	clear(w.lastRuns)
	for _, k := range w.keepers {
		w.disconnect(k)
		k.outdated = nil // such an end is acknowledged by the very link that has the host join again
	}
	w.lead(loaded)
	w.replica = reload(w.t, loaded)
	w.forgetIDsOfStages()
	w.quarantine = quarantine{before: w.NextID(), hadEnded: map[uint32]bool{}}
	for _, id := range w.Ended {
		w.quarantine.hadEnded[job.Family(w.Job(id))] = true
	}
	w.must(restoreCommand())

	clear(w.accepted)
	for j := range w.Live {
		w.accepted[job.Family(j)] += job.Count(j)
	}
	// A host is asked again for a run that it has had only once an operator has released the job.
	clear(w.launched)
	for _, k := range w.keepers {
		w.connect(k)
		w.report(k, true)
	}
	w.log = nil // a released job has the number of its lost run again, so those reports must not be repeated
}

// forgetIDsOfStages is for jobs that had their ids in the backup, and were queued only after it.
func (w *world) forgetIDsOfStages() {
	for _, g := range w.Stages() {
		for i := range uint32(g.Jobs) {
			if g.NextID != 0 {
				delete(w.usedIDs, g.NextID+i)
			}
		}
	}
}

func (w *world) checkNewID(id uint32) {
	if w.usedIDs[id] {
		w.t.Fatalf("a second job has the id %d", id)
	}
	w.usedIDs[id] = true
}

func (w *world) checkReleased(started *api.Job) {
	family := job.Family(started)
	requeued := started.Run > 0 && w.quarantine.hadEnded[family]
	if family < w.quarantine.before && !requeued {
		w.t.Fatalf("job %v is from before the restore, and nobody has released it", started)
	}
}
