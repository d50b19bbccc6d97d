package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func (s *State) update(by actor, req *api.UpdateJobsRequest, outcomes []*storepb.Outcome) (*api.JobResults, error) {
	if err := jobspec.CheckUpdate(req, by.caller()); err != nil && !fault.Is(err, fault.AccessDenied) {
		return nil, err
	}
	var refusal *api.JobFault
	var notes []string
	results, err := s.each(by, req.Filter, verb{denied: fault.InvalidUser, private: true, itemises: true, check: func(j *api.Job) (func(record), error) {
		updated, err := s.updated(by, j, req, outcomes, &notes)
		if err != nil {
			if !fault.Is(err, fault.JobFinished) && !fault.Is(err, fault.NotPending) {
				refusal = &api.JobFault{Job: job.Label(j), Fault: fault.From(err).Proto()}
			}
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
	if err == nil {
		results.Notes = notes
	}
	return results, err
}

func (s *State) storeUpdate(r record, req *api.UpdateJobsRequest, outcomes []*storepb.Outcome) {
	if slices.Contains(req.Fields, jobspec.DependencyField) {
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
func (s *State) updated(by actor, old *api.Job, req *api.UpdateJobsRequest, outcomes []*storepb.Outcome, notes *[]string) (*api.Job, error) {
	j, more, err := jobspec.Update(old, req, by.caller(), s.cluster())
	if err != nil {
		return nil, err
	}
	if len(*notes) == 0 {
		*notes = more
	}
	if slices.Contains(req.Fields, jobspec.DependencyField) {
		parsed, err := jobspec.Dependency(req.Spec.GetDependency())
		if err != nil {
			return nil, err
		}
		if j.Dependency, err = s.findTargets(parsed, outcomes); err != nil {
			return nil, err
		}
		if s.circular(j, j.Dependency) {
			return nil, fault.New(fault.CircularDependency)
		}
	}
	if j.Program != old.Program {
		j.Program = s.shared.program(j.Program)
	}
	if j.State == api.JobState_PENDING {
		_, err = s.admit(j, old, nil)
	}
	return j, err
}
