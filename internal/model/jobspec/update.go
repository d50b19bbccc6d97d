package jobspec

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Update returns old as the request leaves it, one revision on, with notes for the user. A job that waits is
// completed and checked as New does it. The caller has established that by may act on the job at all.
//
// The result shares with old each part that did not change, so the caller must copy a part before it writes to it.
// Two things are left to the caller, since they reach beyond one record: the dependency and the array's throttle.
func Update(old *api.Job, req *api.UpdateJobsRequest, by Caller, c Cluster) (j *api.Job, notes []string, err error) {
	if err := checkChangeable(old, req, by); err != nil {
		return nil, nil, err
	}
	if j, err = withFields(old, req); err != nil {
		return nil, nil, err
	}
	j.Revision++
	if j.Queueing.Nice < min(0, old.Queueing.Nice) && !by.Operator {
		return nil, nil, fault.Hintf(fault.AccessDenied, "only an operator can set a negative nice value")
	}
	if changesTimeLimit(req) {
		if err := updateTimeLimit(j, req, by, c.Now); err != nil {
			return nil, nil, err
		}
	}
	if slices.Contains(req.Fields, priorityField) {
		if j.Queueing.Priority == 0 {
			j.Hold = api.Hold_HELD_BY_ADMIN // in Slurm, that is what a hold is
		} else if j.Hold != api.Hold_NOT_HELD {
			return nil, nil, fault.Hintf(job.IsHeld, "release it first: scontrol release %s", job.Label(j))
		}
	}
	if j.State == api.JobState_PENDING {
		if notes, err = complete(j, old, c); err != nil {
			return nil, nil, err
		}
	}
	if proto.Equal(j.Queueing, old.Queueing) {
		j.Queueing = old.Queueing
	}
	if proto.Equal(j.Program, old.Program) {
		j.Program = old.Program
	}
	return j, notes, nil
}

// checkChangeable refuses an update that comes too late for this job, or from the wrong person.
func checkChangeable(j *api.Job, req *api.UpdateJobsRequest, by Caller) error {
	rules, err := accessTo(req.Fields, by)
	waiting, uid := j.State == api.JobState_PENDING, by.Owner.GetUid()
	switch {
	case err != nil:
		return err
	case !waiting && !job.Active(j):
		return fault.New(fault.JobFinished)
	case !waiting && rules&whileWaiting != 0:
		return fault.New(fault.NotPending)
	case rules&ownerOnly != 0 && uid != 0 && uid != j.Owner.GetUid():
		return fault.Hintf(fault.AccessDenied,
			"a job opens its files with its owner's rights, so only they or root can rename them")
	case req.MaxRunning != nil && j.Array == nil:
		return fault.Hintf(fault.BadArray, "job %d is not an array", j.Id)
	}
	return nil
}

// withFields returns a copy of old with the request's values in it. The parts that the request touches are new.
func withFields(old *api.Job, req *api.UpdateJobsRequest) (*api.Job, error) {
	touches := func(part string) bool {
		return slices.ContainsFunc(req.Fields, func(path string) bool { return strings.HasPrefix(path, part) })
	}
	// changed holds only the parts that the request touches, so that the others are not checked again.
	changed, values := &api.JobSpec{Name: old.Name}, &api.JobSpec{Name: req.Spec.GetName()}
	if touches("resources.") {
		asked, err := stated(old.Resources)
		if err != nil {
			return nil, err
		}
		changed.Resources, values.Resources = asked, clone(req.Spec.GetResources())
	}
	if touches("queueing.") || changesTimeLimit(req) {
		changed.Queueing, values.Queueing = clone(old.Queueing), clone(req.Spec.GetQueueing())
	}
	if touches("program.") {
		changed.Program, values.Program = clone(old.Program), req.Spec.GetProgram()
	}
	if err := SetFields(changed, values, req.Fields); err != nil {
		return nil, err
	}
	// A program may list min_nodes alone. The job then keeps a higher maximum that it has stated.
	if slices.Contains(req.Fields, minNodesField) && !slices.Contains(req.Fields, maxNodesField) {
		changed.Resources.MaxNodes = max(changed.Resources.MaxNodes, values.Resources.MaxNodes)
	}
	if err := cmp.Or(checkSizes(changed), checkValues(changed)); err != nil {
		return nil, err
	}
	if slices.Contains(req.Fields, workDirField) && old.Kind == api.JobKind_BATCH {
		if err := checkWorkDir(changed.Program); err != nil {
			return nil, err
		}
	}
	if changed.Queueing != nil {
		tidyMailEvents(changed.Queueing)
	}

	j := job.Copy(old)
	j.Name = changed.Name
	j.Resources = cmp.Or(changed.Resources, old.Resources)
	j.Queueing = cmp.Or(changed.Queueing, old.Queueing)
	j.Program = cmp.Or(changed.Program, old.Program)
	return j, nil
}

func changesTimeLimit(req *api.UpdateJobsRequest) bool {
	return req.EndTime != 0 || req.TimeLimitChange != 0 || slices.Contains(req.Fields, timeLimitField)
}

// updateTimeLimit puts a new limit in force. The request gives it outright, as a change, or by when the job is to end.
func updateTimeLimit(j *api.Job, req *api.UpdateJobsRequest, by Caller, now int64) error {
	was, q := j.TimeLimit, j.Queueing
	switch {
	case req.EndTime != 0 && (!job.Active(j) || req.EndTime <= now):
		return fault.Hintf(fault.InvalidTimeLimit, "EndTime is for a job that has started, and must be in the future")
	case req.EndTime != 0:
		q.TimeLimit = job.Elapsed(j, now) + req.EndTime - now
	case req.TimeLimitChange != 0 && was <= 0:
		return fault.Hintf(fault.InvalidTimeLimit, "job %s has no time limit of its own to add to or take from", job.Label(j))
	case req.TimeLimitChange != 0 && was+req.TimeLimitChange <= 0:
		return fault.Hintf(fault.InvalidTimeLimit, "that would leave job %s no time at all", job.Label(j))
	case req.TimeLimitChange != 0:
		q.TimeLimit = was + req.TimeLimitChange
	case q.TimeLimit == 0 && job.Active(j):
		// Zero leaves the limit to the partition, which is asked only at the start. Now it would be no limit at all.
		return fault.Hintf(fault.InvalidTimeLimit, "a running job's time limit is a number of seconds, or -1 for none")
	}
	if q.TimeLimit > maxDuration {
		return fault.Hintf(fault.InvalidTimeLimit, "a time limit may be at most %d seconds", maxDuration)
	}
	raised := was > 0 && (q.TimeLimit > was || q.TimeLimit < 0)
	if raised && job.Active(j) && !by.Operator {
		return fault.Hintf(fault.AccessDenied, "only an operator can raise the time limit of a running job")
	}
	j.TimeLimit = q.TimeLimit
	if q.TimeLimit > 0 && !slices.Contains(req.Fields, timeMinField) {
		q.TimeMin = min(q.TimeMin, q.TimeLimit)
	}
	return nil
}
