package state

import (
	"bytes"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// account follows how many tasks of each family have not ended, and checks each start.
func (w *world) account(change Change) {
	old, j := change.Old, change.New
	if was := old != nil && job.Ended(old); job.Ended(j) && !was {
		w.accepted[job.Family(j)] -= job.Count(j)
		if !slices.ContainsFunc(w.effects.Ended, func(run EndedRun) bool { return run.Job.Id == j.Id }) {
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
	if limit := int(j.Array.GetMaxRunning()); limit > 0 && w.arrays[j.Array.JobId].running > limit {
		w.t.Fatalf("array %d is over its limit", j.Array.JobId)
	}
	for _, k := range w.keepers {
		for key := range k.live {
			if key.id == j.Id {
				w.t.Fatalf("job %d started again while run %d goes on at %s", j.Id, key.run, k.name)
			}
		}
	}
}

// checkEachTask holds the verdict on a record of many tasks against that on each of them.
func (w *world) checkEachTask(change Change) {
	old, j := change.Old, change.New
	if old.GetDependency() == nil || j.State != api.JobState_PENDING || w.Job(j.Id) != j {
		return
	}
	for task := range job.Tasks(j.Array.GetWaiting()).All() {
		one := job.Copy(old)
		one.Array = job.WithTask(j.Array, task)
		if left := w.unmet(one, everyCondition, nil); !alike(left, j.Dependency) {
			w.t.Fatalf("task %d of %v should wait for %v", task, j, left)
		}
	}
}

func (w *world) checkNoneLost() {
	live := map[uint32]int{}
	for r := range w.live {
		live[job.Family(r.job)] += job.Count(r.job)
	}
	for family, want := range w.accepted {
		if live[family] != want {
			w.t.Fatalf("%d tasks of job %d are live, want %d", live[family], family, want)
		}
	}
}

func (w *world) check() {
	w.checkReplica()
	if at, id, ok := w.alarms.first(); ok && at <= w.now {
		w.t.Fatalf("job %d was due for review at %d, and it is %d", id, at, w.now)
	}
	for r := range w.live {
		j := r.job
		if job.Allocated(j) != (len(r.run.GetAwaited()) > 0) {
			w.t.Fatalf("job %v has the run %v", j, r.run)
		}
		// A review is owed for every change that matters, so none may be outstanding.
		if fresh := r.edit(); r.pending() {
			fresh.job.Dependency = w.unmet(j, everyCondition, nil)
			if w.assess(fresh); fresh.job.Reason != j.Reason || fresh.job.Dependency != j.Dependency || w.agenda.review.Len() > 0 {
				w.t.Fatalf("job %v should be %v", j, fresh.job)
			}
		}
	}
}

// checkCPUs holds that a job which starts or resumes has its CPUs to itself.
func (w *world) checkCPUs(change Change) {
	j := w.Job(change.New.Id)
	if j.GetState() != api.JobState_RUNNING || change.Old.GetState() == j.State {
		return
	}
	own := map[string]bitset.Set{}
	for _, share := range j.Allocation.Shares {
		own[share.Node] = share.Cpus
	}
	for r := range w.live {
		for _, share := range r.job.Allocation.GetShares() {
			if r.job.Id != j.Id && r.job.State == j.State && own[share.Node].Overlaps(share.Cpus) {
				w.t.Fatalf("jobs %d and %d share CPUs of %s", j.Id, r.job.Id, share.Node)
			}
		}
	}
}

func (w *world) checkReplica() {
	if w.jobs.Len() != w.replica.jobs.Len() || w.nextID != w.replica.nextID || w.NextAlarm() != w.replica.NextAlarm() {
		w.t.Fatalf("the replicas differ after the changes\n%v\n%v", w.effects.Changes, w.replica.effects.Changes)
	}
	var ids []uint32
	for _, change := range slices.Concat(w.effects.Changes, w.replica.effects.Changes) {
		ids = append(ids, change.New.Id)
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		mine, theirs := w.get(id), w.replica.get(id)
		if !alike(mine.job, theirs.job) || !alike(mine.run, theirs.run) {
			w.t.Fatalf("the replicas differ:\n%v %v\n%v %v", mine.job, mine.run, theirs.job, theirs.run)
		}
	}
}

// checkStuck allows a job to wait on a whole and idle cluster only for a dependency.
func (w *world) checkStuck(r record) {
	for _, part := range w.Components(r.job) {
		if part.Dependency != nil {
			return
		}
	}
	w.t.Fatalf("job %v is stuck", w.sched.Standings(w.clock).Describe(r.edit().job))
}

func (w *world) checkEmpty() {
	for _, s := range []*State{w.State, w.replica} {
		left := s.jobs.Len() + len(s.arrays) + len(s.dependents) + s.names.Len() + s.alarms.set.Len() + s.ended.set.Len() + len(s.results.byKey)
		for set := range maps.Values(s.onHost) {
			left += set.Len()
		}
		for _, n := range s.nodes.list {
			left += int(s.sched.Use(n.Spec.Name, w.clock).GetCpus())
		}
		if left > 0 {
			w.t.Fatalf("%d things are left over: %d jobs, %d arrays, %d dependents", left, s.jobs.Len(), len(s.arrays), len(s.dependents))
		}
	}
}

// alike is several times quicker than proto.Equal.
func alike(a, b proto.Message) bool {
	x, _ := proto.Marshal(a)
	y, _ := proto.Marshal(b)
	return bytes.Equal(x, y)
}
