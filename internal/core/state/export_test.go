package state

import (
	"fmt"
	"maps"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The tests drive the state through package admit, which imports this one, so they are in a package of their own.
// These are the checks that need to look inside.

const MaxTick = maxTick

// TaskRecord returns the record that stands for one task of an array.
func (s *State) TaskRecord(arrayID, task uint32) *api.Job {
	return s.taskRecord(s.arrays[arrayID], task).job
}

// RunningTasks is how many tasks of an array hold an allocation.
func (s *State) RunningTasks(arrayID uint32) int { return s.arrays[arrayID].running }

// CheckSettled finds a review that is owed, in a state that claims to owe none.
func (s *State) CheckSettled() error {
	if at := s.alarms.first(); at != 0 && at <= s.now {
		return fmt.Errorf("a job was due for review at %d, and it is %d", at, s.now)
	}
	for r := range s.live {
		if !r.pending() {
			continue
		}
		fresh := r.edit()
		fresh.job.Dependency = s.unmet(r.job, everyCondition, nil)
		s.assess(fresh)
		if fresh.job.Reason != r.job.Reason || fresh.job.Dependency != r.job.Dependency || !s.Settled() {
			return fmt.Errorf("job %v should be %v", r.job, fresh.job)
		}
	}
	return nil
}

// CheckEachTask holds the verdict on a record of many tasks against that on each of them.
func (s *State) CheckEachTask(change Change) error {
	old, j := change.Old, change.New
	if old.GetDependency() == nil || j.State != api.JobState_PENDING || s.Job(j.Id) != j {
		return nil
	}
	for task := range job.Tasks(j.Array.GetWaiting()).All() {
		one := job.Copy(old)
		one.Array = job.WithTask(j.Array, task)
		if left := s.unmet(one, everyCondition, nil); !proto.Equal(left, j.Dependency) {
			return fmt.Errorf("task %d of %v should wait for %v", task, j, left)
		}
	}
	return nil
}

// CheckEmpty finds what a state with no jobs still keeps of them.
func (s *State) CheckEmpty() error {
	left := s.jobs.Len() + s.stages.Len() + len(s.arrays) + len(s.dependents) + s.names.Len() +
		s.alarms.set.Len() + s.ended.set.Len() + len(s.receipts.byKey) + s.ledger.Jobs() +
		s.stranded.set.Len() + s.notifications.Len()
	for set := range maps.Values(s.onHost) {
		left += set.Len()
	}
	for load := range maps.Values(s.conditions) {
		left += load
	}
	for _, n := range s.nodes.list {
		left += s.ledger.JobsOn(n.Spec.Name)
	}
	if left > 0 {
		return fmt.Errorf("%d things are left over: %d jobs, %d arrays, %d dependents",
			left, s.jobs.Len(), len(s.arrays), len(s.dependents))
	}
	return nil
}

// SetVersion makes the snapshot one of another release.
func (v *Snapshot) SetVersion(version, level uint32) { v.head.Version, v.head.Level = version, level }
