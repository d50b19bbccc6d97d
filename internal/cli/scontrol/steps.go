package scontrol

import (
	"context"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// signalJob sends a request to the keeper of one running job. failed begins the message if it is refused.
func (s *session) signalJob(ctx context.Context, failed string, ref *api.JobRef, request *api.SignalJobsRequest) error {
	request.Filter = &api.JobFilter{Jobs: []*api.JobRef{ref}}
	results, err := s.cluster.Sluice().SignalJobs(ctx, request)
	if err == nil && len(results.Faults) > 0 {
		err = fault.FromProto(results.Faults[0].Fault)
	}
	switch {
	case fault.Is(err, fault.JobPending):
		return s.Report(failed, fault.Hintf(fault.Disabled, "job %s has not started", job.RefText(ref)))
	case fault.Is(err, fault.AccessDenied):
		return s.Report(failed, fault.Hintf(fault.InvalidUser, "job %s belongs to another user", job.RefText(ref)))
	case err != nil:
		return s.Report(failed, err)
	}
	return nil
}

// notify writes a message where a job writes its errors.
func (s *session) notify(ctx context.Context, args []string) error {
	const failed = "job notify failure: "
	ref, err := job.ParseRef(args[0])
	message := strings.Join(args[1:], " ")
	if err != nil {
		return s.refuse(failed + string(fault.InvalidJob))
	} else if message == "" {
		return s.refuse(failed + "the message is empty")
	}
	return s.signalJob(ctx, failed, ref, &api.SignalJobsRequest{Message: message})
}

// updateSteps sets the time limit of one step, or of all that a job runs.
func (s *session) updateSteps(ctx context.Context, id string, words []string) error {
	update, err := s.readStepUpdate(words)
	if err != nil {
		return err
	}
	filter, err := filterFor([]string{id})
	if err != nil {
		return s.Report(updateFailed, err)
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter, Steps: true, Brief: true})
	if err != nil {
		return s.Report(updateFailed, err)
	}
	var status error = fault.Hintf(fault.InvalidJob, "%s names no running step that srun started", id)
	for _, step := range q.Steps {
		if step.Id < 0 {
			continue
		}
		limit := update.Spec.Queueing.TimeLimit
		if change := update.TimeLimitChange; change != 0 {
			limit = step.Limit() + change
			if step.Limit() == units.Unlimited || limit <= 0 {
				return s.Report(updateFailed,
					fault.Hintf(fault.InvalidTimeLimit, "step %s has a limit of %s", step.Label(), units.Clock(step.Limit())))
			}
		}
		ref := step.Job.Ref()
		ref.Step = &step.Id
		status = s.signalJob(ctx, updateFailed, ref, &api.SignalJobsRequest{StepTimeLimit: limit})
		if status != nil {
			return status
		}
	}
	if status != nil {
		return s.Report(updateFailed, status)
	}
	return nil
}

func (s *session) readStepUpdate(words []string) (*api.UpdateJobsRequest, error) {
	if len(words) == 0 {
		return nil, s.refuse("No changes specified")
	}
	for i, word := range words {
		key, _, _ := strings.Cut(word, "=")
		name := strings.TrimRight(key, "+-")
		if !keyvalue.Spells(name, "t|imelimit") {
			return nil, s.refuse(string(options.UnsupportedUpdate)+": "+word, keyvalue.Aborted)
		}
		words[i] = "TimeLimit" + word[len(name):]
	}
	update, err := options.Update(words, time.Now())
	if err == nil && update.TimeLimitChange == 0 && update.Spec.Queueing.TimeLimit == 0 {
		err = fault.New("Invalid TimeLimit value")
	}
	return update, err
}
