package jobspec

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	// MaxRequeues bounds --retries and --requeue-at-limit.
	MaxRequeues = 1000
	// maxNotifyBytes keeps --notify within what the kernel takes as one argument.
	maxNotifyBytes = 64 << 10
)

// The paths of the fields that a retry treats apart.
const (
	EnvironmentField = "environment"
	LimitsField      = "program.limits"
	appendField      = "program.append"
)

// checkRerunOptions checks the options by which a new job runs again or tells of its end, and has them imply --requeue.
func checkRerunOptions(j *api.Job, c Cluster) (notes []string, err error) {
	q := j.Queueing
	reruns := q.Retries > 0 || q.LimitRequeues > 0
	switch {
	case (reruns || j.Program.Notify != "") && j.Kind != api.JobKind_BATCH:
		return nil, fault.Hintf(fault.BadRequest, "--retries, --requeue-at-limit and --notify are for batch jobs")
	case reruns && q.Requeue == api.Choice_NO:
		return nil, fault.Hintf(fault.BadRequest, "--retries and --requeue-at-limit requeue the job, which --no-requeue forbids")
	case max(q.Retries, q.LimitRequeues) > MaxRequeues:
		return nil, fault.Hintf(fault.BadRequest, "--retries and --requeue-at-limit may each be at most %d", MaxRequeues)
	case len(j.Program.Notify) > maxNotifyBytes:
		return nil, fault.Hintf(fault.TooLarge, "the command of --notify may have %d bytes", maxNotifyBytes)
	case reruns:
		q.Requeue = api.Choice_YES
	}
	p := c.partition(q.Partitions[0])
	if q.LimitRequeues > 0 && cmp.Or(q.TimeLimit, p.GetDefaultTime(), p.GetMaxTime()) <= 0 {
		notes = append(notes, "--requeue-at-limit has no effect on a job with no time limit; give it one with --time")
	}
	if note := job.WarningNote(j); note != "" {
		notes = append(notes, note)
	}
	return notes, nil
}

// CheckRetry refuses a request for a retry that is malformed, past a limit, or sets a field that the caller may not, on any job.
func CheckRetry(req *api.RetryRequest, by Caller) error {
	switch {
	case req.Job == nil || req.Job.Step != nil || !job.Tasks(req.Job.Tasks).Valid():
		return fault.Hintf(fault.InvalidJob, "a retry names one job, or some of its tasks, and no step")
	case len(req.Fields) > maxFields:
		return fault.Hintf(fault.TooLarge, "a retry may change %d fields", maxFields)
	}
	for _, path := range req.Fields {
		if slices.Contains([]string{"kind", "script", "array", "resources", "queueing", "program"}, path) {
			return fault.Hintf(fault.BadRequest, "%s cannot be changed", path)
		}
		if _, isGres := gresFields[path]; !isGres {
			if _, err := fieldsAlong(path); err != nil {
				return err
			}
		}
	}
	spec := clone(req.Spec)
	spec.Environment = append(spec.Environment, req.Variables...)
	return cmp.Or(checkSizes(spec), checkValues(spec), checkVariables(spec.Environment), checkRightsToSet(spec, by))
}

// Retry returns a job that has ended as it is to wait again, with notes for the user. It is judged as a new job is, but keeps its
// id, its run, and what an operator set. The request has passed CheckRetry. The dependency is left to the caller.
func Retry(old *api.Job, req *api.RetryRequest, by Caller, c Cluster) (j *api.Job, notes []string, err error) {
	spec, err := RetrySpec(old, req, c.Now)
	if err != nil {
		return nil, nil, err
	}
	if j, notes, err = New(spec, Caller{Owner: by.Owner, Operator: true}, c); err != nil {
		return nil, nil, err
	}
	j.Id, j.Run, j.Array, j.Component = old.Id, old.Run, old.Array, old.Component
	if old.Hold == api.Hold_HELD_BY_ADMIN {
		j.Hold = old.Hold
		notes = append(notes, "the job is still held by an operator")
	}
	return j, notes, nil
}

// RetrySpec is the request for a job that a retry comes to, without its script, environment and dependency.
func RetrySpec(old *api.Job, req *api.RetryRequest, now int64) (*api.JobSpec, error) {
	asked, err := stated(old.Resources)
	if err != nil {
		return nil, err
	}
	spec := &api.JobSpec{Name: old.Name, Resources: asked, Queueing: clone(old.Queueing), Program: clone(old.Program)}
	if old.Requeues != nil && spec.Queueing.Begin > now {
		spec.Queueing.Begin = 0 // it was cancelled during the delay of a requeue
	}
	if overrulesTruncate(old, req) {
		spec.Program.Append = api.Choice_YES
	}
	values := clone(req.Spec)
	values.Resources, values.Environment, values.Dependency = clone(values.Resources), nil, ""
	if err := SetFields(spec, values, req.Fields); err != nil {
		return nil, err
	}
	return spec, cmp.Or(checkSizes(spec), checkWorkDir(spec.Program))
}

// overrulesTruncate reports whether a retry appends to the logs of a job that asked to overwrite them. The last run's log is
// often all that says why it failed, so only the retry itself can ask for that.
func overrulesTruncate(old *api.Job, req *api.RetryRequest) bool {
	return old.Program.GetAppend() == api.Choice_NO && !slices.Contains(req.Fields, appendField)
}

// RetryEnvironment returns what a retry of a job starts with. kept is what its last run had, or nil if that is gone.
func RetryEnvironment(old *api.Job, kept *storepb.Environment, req *api.RetryRequest) *storepb.Environment {
	variables, limits := kept.GetVariables(), kept.GetLimits()
	if kept == nil || slices.Contains(req.Fields, EnvironmentField) {
		variables = req.Spec.GetEnvironment()
	}
	if kept == nil || slices.Contains(req.Fields, LimitsField) {
		limits = req.Spec.GetProgram().GetLimits()
	}
	variables = slices.Concat(variables, req.Variables)
	if overrulesTruncate(old, req) {
		variables = append(variables, "SLURM_OPEN_MODE=a")
	}
	return &storepb.Environment{Variables: Environment(&api.JobSpec{Environment: variables}), Limits: limits}
}
