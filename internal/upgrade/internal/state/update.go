package state

import (
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

const (
	timeLimitField  = "queueing.time_limit"
	priorityField   = "queueing.priority"
	dependencyField = "dependency"
	maxFields       = 200
)

// updatable lists what `scontrol update` can change. The first entry that begins a field's path decides.
var updatable = []struct {
	prefix string
	// anyTime allows the change after the job has started.
	anyTime, operator bool
}{
	{prefix: "name", anyTime: true},
	{prefix: dependencyField},
	{prefix: timeLimitField, anyTime: true},
	{prefix: "queueing.comment", anyTime: true},
	{prefix: "queueing.extra", anyTime: true},
	{prefix: "queueing.admin_comment", anyTime: true, operator: true},
	{prefix: "queueing.mail_", anyTime: true},
	{prefix: "queueing.requeue", anyTime: true},
	{prefix: "queueing.nice", anyTime: true},
	{prefix: "queueing.wckey", anyTime: true},
	{prefix: priorityField, anyTime: true, operator: true},
	{prefix: "queueing."},
	{prefix: "resources."},
	{prefix: "program.std"},
	{prefix: "program.work_dir"},
}

// checkFields refuses fields that the actor cannot change, and reports whether the job must still be waiting.
func checkFields(by actor, fields []string) (waitingOnly bool, err error) {
	if len(fields) > maxFields {
		return false, fault.Hintf(fault.TooLarge, "an update may change %d fields", maxFields)
	}
next:
	for _, field := range fields {
		for _, rule := range updatable {
			if !strings.HasPrefix(field, rule.prefix) {
				continue
			}
			if rule.operator && !by.operator() {
				return false, fault.Hintf(fault.AccessDenied, "only an operator can change %s", field)
			}
			waitingOnly = waitingOnly || !rule.anyTime
			continue next
		}
		return false, fault.Hintf(fault.BadRequest, "%s cannot be changed", field)
	}
	return waitingOnly, nil
}

// copyField sets the field of dst at a dotted path to its value in src.
func copyField(dst, src protoreflect.Message, path string) error {
	name, rest, nested := strings.Cut(path, ".")
	field := dst.Descriptor().Fields().ByName(protoreflect.Name(name))
	switch {
	case field == nil || nested && (field.Message() == nil || field.IsList()):
		return fault.Hintf(fault.BadRequest, "a job has no field %q", name)
	case nested:
		return copyField(dst.Mutable(field).Message(), src.Get(field).Message(), rest)
	case src.Has(field):
		dst.Set(field, src.Get(field))
	default:
		dst.Clear(field)
	}
	return nil
}

func (s *State) update(by actor, req *api.UpdateJobsRequest, outcomes []*logpb.Outcome) (*api.JobResults, error) {
	waitingOnly, forbidden := checkFields(by, req.Fields)
	if forbidden != nil && !fault.Is(forbidden, fault.AccessDenied) {
		return nil, forbidden
	}
	namesFiles := slices.ContainsFunc(req.Fields, func(field string) bool { return strings.HasPrefix(field, "program.") })
	var refusal *api.JobFault
	results, err := s.each(by, req.Filter, verb{denied: fault.InvalidUser, private: true, itemises: true, check: func(j *api.Job) (func(record), error) {
		switch pending := j.State == api.JobState_PENDING; {
		case forbidden != nil:
			return nil, forbidden
		case !pending && !job.Active(j):
			return nil, fault.New(fault.JobFinished)
		case !pending && waitingOnly:
			return nil, fault.New(fault.NotPending)
		case namesFiles && by.Uid != 0 && by.Uid != j.Owner.Uid:
			return nil, fault.Hintf(fault.AccessDenied, "a job opens its files with its owner's rights, so only they or root can rename them")
		case req.MaxRunning != nil && j.Array == nil:
			return nil, fault.Hintf(fault.BadArray, "job %d is not an array", j.Id)
		}
		updated, err := s.updated(by, j, req, outcomes)
		if err != nil {
			refusal = &api.JobFault{Job: job.Label(j), Fault: fault.From(err).Proto()}
			return nil, err
		}
		return func(r record) {
			updated.Id, updated.Array = r.job.Id, r.job.Array
			r.job = updated
			s.storeUpdate(r, req, outcomes)
		}, nil
	}})
	// Jobs that were chosen by name have no reference to report their refusal under.
	if err == nil && refusal != nil && len(req.Filter.GetJobs()) == 0 {
		results.Faults = append(results.Faults, refusal)
	}
	return results, err
}

func (s *State) storeUpdate(r record, req *api.UpdateJobsRequest, outcomes []*logpb.Outcome) {
	if slices.Contains(req.Fields, dependencyField) {
		s.enqueue(r, outcomes)
	} else {
		s.put(r)
	}
	if req.MaxRunning == nil || *req.MaxRunning == r.job.Array.MaxRunning {
		return
	}
	// The limit is the whole array's, whichever tasks were named.
	for _, id := range s.arrays[r.job.Array.JobId].records() {
		task := s.get(id).edit()
		task.job.Array = proto.CloneOf(task.job.Array)
		task.job.Array.MaxRunning = *req.MaxRunning
		s.put(task)
	}
}

// updated returns j as the request would leave it.
func (s *State) updated(by actor, old *api.Job, req *api.UpdateJobsRequest, outcomes []*logpb.Outcome) (j *api.Job, err error) {
	spec := &api.JobSpec{Name: old.Name, Resources: own(old.Resources), Queueing: own(old.Queueing), Program: own(old.Program)}
	for _, field := range req.Fields {
		if err := copyField(spec.ProtoReflect(), req.Spec.ProtoReflect(), field); err != nil {
			return nil, err
		}
	}
	j = job.Copy(old)
	j.Name, j.Resources, j.Queueing, j.Program = spec.Name, spec.Resources, spec.Queueing, spec.Program
	j.Revision++
	if j.Queueing.Nice < min(0, old.Queueing.Nice) && !by.operator() {
		return nil, fault.Hintf(fault.AccessDenied, "only an operator can set a negative nice value")
	}
	if err := s.updateTimeLimit(by, j, req); err != nil {
		return nil, err
	}
	if r := j.Resources; r.MaxNodes == 0 && old.Resources.MaxNodes > 0 {
		r.MaxNodes = max(r.MinNodes, old.Resources.MaxNodes)
	}
	if slices.Contains(req.Fields, priorityField) && j.Queueing.Priority == 0 {
		j.Hold = api.Hold_HELD_BY_ADMIN
	} else if slices.Contains(req.Fields, priorityField) && j.Hold != api.Hold_NOT_HELD {
		return nil, fault.Hintf(job.IsHeld, "release it first: scontrol release %s", job.Label(j))
	}
	if slices.Contains(req.Fields, dependencyField) {
		if j.Dependency, err = s.readDependency(spec.Dependency, outcomes); err != nil {
			return nil, err
		}
		if s.circular(j, j.Dependency) {
			return nil, fault.New(fault.CircularDependency)
		}
	}
	if j.Program = s.shared.program(j.Program); j.State != api.JobState_PENDING {
		return j, nil
	}
	_, err = s.admit(j, old, nil)
	return j, err
}

func (s *State) updateTimeLimit(by actor, j *api.Job, req *api.UpdateJobsRequest) error {
	was, q := j.TimeLimit, j.Queueing
	switch {
	case req.EndTime != 0 && (!job.Active(j) || req.EndTime <= s.now):
		return fault.Hintf(fault.InvalidTimeLimit, "EndTime is for a job that has started, and must be in the future")
	case req.EndTime != 0:
		q.TimeLimit = job.Elapsed(j, s.now) + req.EndTime - s.now
	case req.TimeLimitChange != 0 && was <= 0:
		return fault.Hintf(fault.InvalidTimeLimit, "job %s has no time limit of its own to add to or take from", job.Label(j))
	case req.TimeLimitChange != 0:
		if q.TimeLimit = was + req.TimeLimitChange; q.TimeLimit <= 0 {
			return fault.Hintf(fault.InvalidTimeLimit, "that would leave job %s no time at all", job.Label(j))
		}
	case !slices.Contains(req.Fields, timeLimitField):
		return nil
	}
	if job.Active(j) && was > 0 && (q.TimeLimit > was || q.TimeLimit <= 0) && !by.operator() {
		return fault.Hintf(fault.AccessDenied, "only an operator can raise the time limit of a running job")
	}
	if j.TimeLimit = q.TimeLimit; q.TimeLimit > 0 {
		q.TimeMin = min(q.TimeMin, q.TimeLimit)
	}
	return nil
}
