package state

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// DependencyCause says in words why a job's dependency can never be met, if it
// or one further up its chain has failed. It is empty otherwise.
func (s *State) DependencyCause(j *api.Job) string {
	if neverMet(j.Dependency) {
		return s.failureText(j, j)
	}
	for waiter := range s.Upstream(j.Dependency) {
		if neverMet(waiter.Dependency) {
			return s.failureText(j, waiter)
		}
	}
	return ""
}

// maxUpstream bounds DependencyWarning's walk, which is made at each submission. A chain may have a million links.
const maxUpstream = 32

// DependencyWarning is DependencyCause for a job that was just given its dependency. It also tells of an array that is still
// running, and that cannot succeed since a task has failed.
func (s *State) DependencyWarning(j *api.Job) string {
	for waiters, i := []*api.Job{j}, 0; i < len(waiters); i++ {
		waiter := waiters[i]
		if neverMet(waiter.Dependency) {
			return s.failureText(j, waiter)
		}
		if waiter.Dependency.GetAny() && len(waiter.Dependency.Conditions) > 1 {
			continue
		}
		for _, c := range waiter.Dependency.GetConditions() {
			a, upstream := s.arrays[c.JobId], s.Job(c.JobId)
			switch {
			case a != nil && c.Kind == api.ConditionKind_AFTER_OK && c.TaskId == nil && len(a.outcome.FailedTasks) > 0:
				return s.conditionFailure(j, waiter, c)
			case upstream != nil && upstream.State == api.JobState_PENDING && len(waiters) < maxUpstream:
				waiters = append(waiters, upstream)
			}
		}
	}
	return ""
}

func (s *State) failureText(j, waiter *api.Job) string {
	conditions := waiter.Dependency.Conditions
	return s.conditionFailure(j, waiter, conditions[slices.IndexFunc(conditions, (*api.Condition).GetFailed)])
}

// conditionFailure says why waiter's condition c has failed. waiter is j, or a job that j waits for.
func (s *State) conditionFailure(j, waiter *api.Job, c *api.Condition) string {
	who := "it"
	if waiter != j {
		who = "job " + job.Label(waiter) + ", which it waits for,"
	}
	target, ended, a := fmt.Sprint(c.JobId), s.Job(c.JobId), s.arrays[c.JobId]
	task, oneTask := conditionTask(c, waiter)
	if oneTask && (a != nil || c.TaskId != nil) {
		target, ended = fmt.Sprintf("%d_%d", c.JobId, task), nil
	}
	how := "did not"
	switch {
	case c.Kind == api.ConditionKind_AFTER_NOT_OK:
		return fmt.Sprintf("%s needs job %s to fail, and that succeeded", who, target)
	case a != nil && !oneTask:
		return fmt.Sprintf("%s needs every task of array %s to succeed, and %s did not; "+
			"`sluice retry %[2]s` runs only what failed, and revives the chain", who, target, someTasks(a.outcome.FailedTasks))
	case a != nil:
		ended = s.taskRecord(a, task).job
	}
	if ended != nil && job.Ended(ended) {
		how = "ended " + job.StateName(ended.State)
		if !job.Stopped(ended.State) {
			how += " with exit code " + job.ExitText(ended.Exit)
		}
	}
	return fmt.Sprintf("%s needs job %s to succeed, and that %s; `sluice retry %[2]s` revives the chain", who, target, how)
}

// someTasks names a set of tasks, or the first of a large one.
func someTasks(tasks bitset.Set) string {
	const most = 50
	switch n := tasks.Count(); {
	case n == 1:
		return "task " + tasks.String()
	case n > most:
		return fmt.Sprintf("tasks %s and %d more", tasks.First(most), n-most)
	}
	return "tasks " + tasks.String()
}
