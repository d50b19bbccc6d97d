package state

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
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

func (s *State) failureText(j, waiter *api.Job) string {
	conditions := waiter.Dependency.Conditions
	c := conditions[slices.IndexFunc(conditions, (*api.Condition).GetFailed)]
	target := job.ConditionTarget(c)
	if task, ok := conditionTask(c, waiter); ok && s.arrays[c.JobId] != nil {
		target = fmt.Sprintf("%d_%d", c.JobId, task)
	}
	who, how := "it", "did not succeed"
	if waiter != j {
		who = "job " + job.Label(waiter) + ", which it waits for,"
	}
	if c.Kind == api.ConditionKind_AFTER_NOT_OK {
		return fmt.Sprintf("%s needs job %s to fail, and that succeeded", who, target)
	}
	if outcome, _ := s.Outcome(c.JobId); outcome != nil {
		how = fmt.Sprintf("ended %s with exit code %s", job.StateName(outcome.State), job.ExitText(outcome.Exit))
	}
	return fmt.Sprintf("%s needs job %s to succeed, and that %s; `scontrol requeue %[2]s` revives the chain", who, target, how)
}
