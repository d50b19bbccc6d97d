package state

import (
	"math"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// dependents holds the jobs to review when one job or array changes, each under the task that it waits for.
// A job whose condition has been met may linger here, as reviewing it does nothing.
type dependents struct{ set btree.Set[uint64] }

// These stand in for a task.
const (
	// wholeJob is for those that wait for a job that is no array, or for all of an array.
	wholeJob = math.MaxUint32
	// counterparts is for records of many tasks, each waiting for the task of its own index.
	counterparts = math.MaxUint32 - 1
)

func dependentKey(task, id uint32) uint64 { return uint64(task)<<32 | uint64(id) }

// between calls visit for those that wait for the tasks from first to last.
func (d *dependents) between(first, last uint32, visit func(task, id uint32)) {
	d.set.Ascend(dependentKey(first, 0), func(key uint64) bool {
		task := uint32(key >> 32)
		if task <= last {
			visit(task, uint32(key))
		}
		return task <= last
	})
}

func (d *dependents) of(task uint32) (ids []uint32) {
	d.between(task, task, func(_, id uint32) { ids = append(ids, id) })
	return ids
}

// changedTasks are tasks of an array that have just ended or been requeued.
type changedTasks struct {
	array uint32
	tasks job.Tasks
}

// dependentsOf returns the dependents of a job or array, or nil if the state has no such thing.
func (s *State) dependentsOf(target uint32) *dependents {
	if s.dependents[target] == nil && (s.arrays[target] != nil || s.Job(target) != nil) {
		s.dependents[target] = &dependents{}
	}
	return s.dependents[target]
}

// watchKey is where j stands among the dependents of a condition's target.
func (s *State) watchKey(c *api.Condition, j *api.Job) uint64 {
	task, oneTask := conditionTask(c, j)
	switch {
	case !oneTask || s.arrays[c.JobId] == nil:
		task = wholeJob
	case c.TaskId == nil && len(j.Array.Waiting) > 0:
		task = counterparts
	}
	return dependentKey(task, j.Id)
}

// watch has j reviewed whenever the target of one of its conditions changes.
func (s *State) watch(j *api.Job) {
	for _, c := range j.Dependency.GetConditions() {
		if d := s.dependentsOf(c.JobId); d != nil {
			d.set.Insert(s.watchKey(c, j))
		}
	}
}

// unwatch undoes watch for a dependency that is being dropped.
func (s *State) unwatch(j *api.Job) {
	for _, c := range j.Dependency.GetConditions() {
		if d := s.dependents[c.JobId]; d != nil {
			d.set.Delete(s.watchKey(c, j))
		}
	}
}

// Needed reports whether the record of a job that has ended must not be forgotten yet,
// because a job that waits for it may not have been told how it ended.
func (s *State) Needed(id uint32) bool {
	if s.Settled() && s.stages.Len() == 0 {
		return false
	}
	return s.dependents[id] != nil || s.dependents[job.Family(s.Job(id))] != nil
}

func (s *State) reviewAll(ids []uint32) {
	for _, id := range ids {
		s.agenda.review.Insert(id)
	}
}

// mayHaveMoved reports whether a condition that has been judged needs judging again.
// A job may wait for thousands of others, and is reviewed as each of them ends.
func (s *State) mayHaveMoved(c *api.Condition) bool {
	switch c.Kind {
	case api.ConditionKind_AFTER, api.ConditionKind_SINGLETON, api.ConditionKind_AFTER_CORRESPONDING:
		return true
	}
	return s.agenda.moved[c.JobId]
}

func (s *State) noteMoved(target uint32) {
	if s.dependents[target] == nil {
		return
	}
	if s.agenda.moved == nil {
		s.agenda.moved = map[uint32]bool{}
	}
	s.agenda.moved[target] = true
}

// wakeDependents puts on the agenda the jobs whose conditions a change to j may bear on.
func (s *State) wakeDependents(old, j *api.Job) {
	s.noteMoved(j.Id)
	s.noteMoved(j.Array.GetJobId())
	// A new record counts as having waited: it is a job just submitted, or tasks just carved from an array.
	waited, hadEnded := old.GetState() == api.JobState_PENDING, old != nil && job.Ended(old)
	endChanged := job.Ended(j) != hadEnded
	if !endChanged && waited == (j.State == api.JobState_PENDING) && !old.GetConfiguring() {
		return
	}
	if d := s.dependents[j.Id]; d != nil && s.arrays[j.Id] == nil {
		s.reviewAll(d.of(wholeJob))
	}
	d := s.dependents[j.Array.GetJobId()]
	if d == nil {
		return
	}
	if s.arrays[j.Array.JobId].movesAsAWhole(j, endChanged) {
		s.reviewAll(d.of(wholeJob))
	}
	tasks := job.TasksOf(j.Array)
	for _, span := range tasks {
		d.between(span.First, span.Last, func(task, id uint32) {
			if (task-span.First)%max(1, span.Step) == 0 {
				s.agenda.review.Insert(id)
			}
		})
	}
	if endChanged && len(d.of(counterparts)) > 0 {
		s.agenda.splits = append(s.agenda.splits, changedTasks{j.Array.JobId, tasks})
	}
}

// movesAsAWhole reports whether a change to one of its records may matter to those who wait for the whole array.
// Most tasks' starts and ends do not, and each would cost a review of every dependent.
func (a *array) movesAsAWhole(j *api.Job, endChanged bool) bool {
	switch {
	case a.live() == 0: // its last task has ended
		return true
	case !endChanged: // a task started, or waits again: was it the last to wait?
		return a.waiting == 0
	case !job.Ended(j): // a task that had ended was requeued
		return true
	}
	return a.waiting == 0 && j.StartTime == 0 // the last that waited have ended without starting
}

// splitCorresponding gives a record of their own to the waiting tasks whose counterparts have changed.
func (s *State) splitCorresponding(changed changedTasks) {
	d := s.dependents[changed.array]
	if d == nil {
		return
	}
	onCounterpart := func(c *api.Condition) bool {
		return c.Kind == api.ConditionKind_AFTER_CORRESPONDING && c.JobId == changed.array
	}
	for _, id := range d.of(counterparts) {
		r := s.get(id)
		if r.job == nil || !r.pending() || !slices.ContainsFunc(r.job.Dependency.GetConditions(), onCounterpart) {
			d.set.Delete(dependentKey(counterparts, id))
			continue
		}
		switch in, out := job.TasksOf(r.job.Array).Split(changed.tasks); {
		case len(in) == 0:
		case len(out) == 0:
			s.agenda.review.Insert(id)
		default:
			part, _ := s.carve(r, in, s.newID()) // some tasks are in and some are out, so it cannot fail
			s.put(part)
			s.watch(part.job)
		}
	}
}
