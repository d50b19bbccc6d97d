package view

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Cause says in words why a job waits or died. Where that follows from the job's own record, the controller sends only the
// reason, since to word it for a million jobs would slow every listing.
func Cause(j *api.Job) string {
	switch {
	case j.Cause != "" || j.State != api.JobState_PENDING:
		return j.Cause
	case j.Reason == job.ReasonHeldByUser:
		return fmt.Sprintf("it is held until `scontrol release %s`", job.RefText(job.RefTo(j)))
	case j.Reason == job.ReasonHeldByAdmin:
		return fmt.Sprintf("an operator has held it, and only an operator's `scontrol release %s` lets it go",
			job.RefText(job.RefTo(j)))
	case j.Reason == job.ReasonBeginTime:
		return fmt.Sprintf("it is to begin no sooner than %s; `scontrol update JobId=%d StartTime=now` lifts that",
			time.Unix(j.Queueing.GetBegin(), 0).Format("2006-01-02T15:04:05"), j.Id)
	case j.Reason == job.ReasonArrayLimit:
		return fmt.Sprintf("its array may run %s at a time; `scontrol update JobId=%d ArrayTaskThrottle=N` changes that",
			format.Counted(j.Array.GetMaxRunning(), "task"), j.Array.GetJobId())
	case j.Reason == job.ReasonDependencyFailed:
		failed := slices.DeleteFunc(slices.Clone(j.Dependency.GetConditions()), func(c *api.Condition) bool { return !c.Failed })
		return "it needs " + conditions(j, failed) + ", and that did not happen"
	case j.Reason == job.ReasonDependency:
		return "it waits for " + conditions(j, j.Dependency.GetConditions())
	}
	return ""
}

// conditions words the first few of a job's conditions, as in "job 7 to succeed and job 8 to end".
func conditions(j *api.Job, list []*api.Condition) string {
	const most = 4
	var parts []string
	for _, c := range list[:min(len(list), most)] {
		parts = append(parts, condition(j, c))
	}
	if len(list) > most {
		parts = append(parts, fmt.Sprint(len(list)-most, " more"))
	}
	return strings.Join(parts, format.Either(j.Dependency.GetAny(), " or ", " and "))
}

func condition(j *api.Job, c *api.Condition) string {
	target := "job " + job.ConditionTarget(c)
	if c.WholeArray {
		target = fmt.Sprint("all of array ", c.JobId)
	}
	switch c.Kind {
	case api.ConditionKind_SINGLETON:
		return "its owner's earlier jobs named " + j.Name + " to end"
	case api.ConditionKind_AFTER:
		return target + " to start" + format.Either(c.Delay > 0, " and "+units.Compact(c.Delay)+" to pass", "")
	case api.ConditionKind_AFTER_OK:
		return target + " to succeed"
	case api.ConditionKind_AFTER_NOT_OK:
		return "job " + job.ConditionTarget(c) + " to fail"
	case api.ConditionKind_AFTER_CORRESPONDING:
		return fmt.Sprintf("the task of job %d with the same index to succeed", c.JobId)
	}
	return target + " to end"
}
