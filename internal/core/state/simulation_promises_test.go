package state_test

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// account follows how many tasks of each family have not ended, and checks each start.
func (w *world) account(change state.Change, effects *state.Effects) {
	old, j := change.Old, change.New
	if old == nil {
		w.checkNewID(j.Id)
	}
	if old.GetConfiguring() && j.State == api.JobState_PENDING {
		w.takenBack[j.Id] = true
	}
	if was := old != nil && job.Ended(old); job.Ended(j) && !was {
		w.accepted[job.Family(j)] -= job.Count(j)
		if !slices.ContainsFunc(effects.Ended, func(run state.EndedRun) bool { return run.Job.Id == j.Id }) {
			w.t.Fatalf("job %d ended and was not sent to history", j.Id)
		}
	} else if was && !job.Ended(j) {
		w.accepted[job.Family(j)] += job.Count(j)
	}
	if !job.Active(j) || old.GetState() != api.JobState_PENDING {
		return
	}
	if j.Hold != api.Hold_NOT_HELD || j.Dependency != nil || j.Queueing.Begin > w.clock {
		w.t.Fatalf("job %d started too soon: %v", j.Id, j)
	}
	if limit := int(j.Array.GetMaxRunning()); limit > 0 && w.RunningTasks(j.Array.JobId) > limit {
		w.t.Fatalf("array %d is over its limit", j.Array.JobId)
	}
	if k := w.keeperOf(j.Id); k != nil {
		w.t.Fatalf("job %d started again while a run goes on at %s", j.Id, k.name)
	}
	w.checkReleased(j)
	w.checkHardware(j)
	w.checkReservations(j)
	w.checkRunningLimits(j)
}

func (w *world) checkNoneLost() {
	live := map[uint32]int{}
	for j := range w.Live {
		live[job.Family(j)] += job.Count(j)
	}
	for family := range live {
		if _, ok := w.accepted[family]; !ok {
			w.t.Fatalf("job %d is queued, and nobody was told", family)
		}
	}
	for family, want := range w.accepted {
		if live[family] != want {
			w.t.Fatalf("%d tasks of job %d are live, want %d", live[family], family, want)
		}
	}
}

func (w *world) noError(err error) {
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) check() {
	for j := range w.Live {
		if job.Allocated(j) != (len(w.Awaited(j.Id)) > 0) {
			w.t.Fatalf("job %v has the run %v", j, w.RunState(j.Id))
		}
	}
	w.checkGPUs()
	if w.Settled() {
		w.noError(w.CheckSettled())
	}
}

// checkCPUs holds that a job which starts or resumes has its CPUs to itself.
func (w *world) checkCPUs(change state.Change) {
	j := w.Job(change.New.Id)
	if j.GetState() != api.JobState_RUNNING || change.Old.GetState() == j.State {
		return
	}
	own := map[string]bitset.Set{}
	for _, share := range j.Allocation.Shares {
		own[share.Node] = share.Cpus
	}
	for other := range w.Live {
		for _, share := range other.Allocation.GetShares() {
			if other.Id != j.Id && other.State == j.State && own[share.Node].Overlaps(share.Cpus) {
				w.t.Fatalf("jobs %d and %d share CPUs of %s", j.Id, other.Id, share.Node)
			}
		}
	}
}

func (w *world) checkReplica(mine, theirs *state.Effects) {
	all, _ := w.Size()
	theirAll, _ := w.replica.Size()
	if all != theirAll || w.NextID() != w.replica.NextID() || w.NextAlarm() != w.replica.NextAlarm() {
		w.t.Fatalf("the replicas differ after the changes\n%v\n%v", mine.Changes, theirs.Changes)
	}
	for _, change := range slices.Concat(mine.Changes, theirs.Changes) {
		id := change.New.Id
		if !alike(w.Job(id), w.replica.Job(id)) || !alike(w.RunState(id), w.replica.RunState(id)) {
			w.t.Fatalf("the replicas differ:\n%v %v\n%v %v", w.Job(id), w.RunState(id), w.replica.Job(id), w.replica.RunState(id))
		}
	}
}

func (w *world) checkDigests() {
	if !bytes.Equal(w.Snapshot().Digest(), w.replica.Snapshot().Digest()) {
		w.t.Fatalf("the replicas' digests differ")
	}
}

// checkStuck allows a job to wait on a whole and idle cluster only for a dependency.
func (w *world) checkStuck(j *api.Job) {
	for _, part := range w.Components(j) {
		if part.Dependency != nil {
			return
		}
	}
	w.t.Fatalf("job %v is stuck", w.sched.Standings(w.clock).Describe(job.Copy(j)))
}

// alike is several times quicker than proto.Equal.
func alike(a, b proto.Message) bool {
	x, _ := proto.Marshal(a)
	y, _ := proto.Marshal(b)
	return bytes.Equal(x, y)
}
