package scontrol

import (
	"context"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// top moves jobs, in the order given, ahead of their owner's other jobs in the same partition, account and QOS.
// Raising a priority needs an operator, so it raises the other jobs' Nice instead, which any user may do.
func (s *session) top(ctx context.Context, args []string) error {
	refs, err := s.jobRefs(args[0])
	if err != nil {
		return err
	}
	placed := map[uint32]bool{}
	for _, ref := range refs {
		q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}, Brief: true, Ended: true})
		switch {
		case err != nil:
		case len(q.Jobs) == 0:
			err = fault.New(fault.InvalidJob)
		case !slices.ContainsFunc(q.Jobs, view.Job.Waiting):
			err = fault.New(fault.NotPending)
		default:
			err = s.lowerJobsAhead(ctx, q.Jobs[slices.IndexFunc(q.Jobs, view.Job.Waiting)], placed)
		}
		if err != nil {
			return s.reportJobs(&api.JobResults{Faults: []*api.JobFault{{Job: job.RefText(ref), Fault: fault.From(err).Proto()}}})
		}
	}
	return nil
}

// lowerJobsAhead puts a job next after those that are placed already, and adds it to them.
func (s *session) lowerJobsAhead(ctx context.Context, chosen view.Job, placed map[uint32]bool) error {
	placed[chosen.Id] = true
	if chosen.Hold != api.Hold_NOT_HELD {
		return fault.New(job.IsHeld)
	}
	q, err := s.jobs(ctx, &api.ListJobsRequest{Brief: true, Filter: &api.JobFilter{
		States: []api.JobState{api.JobState_PENDING}, Uids: []uint32{chosen.Owner.Uid}, Partitions: chosen.Queueing.Partitions,
	}})
	if err != nil {
		return err
	}
	byNice := map[int32][]*api.JobRef{}
	for _, j := range q.Jobs {
		if !placed[j.Id] && j.Priority >= chosen.Priority && j.Queueing.Account == chosen.Queueing.Account &&
			j.Queueing.Qos == chosen.Queueing.Qos {
			nice := j.Queueing.Nice + int32(j.Priority-chosen.Priority) + 1
			byNice[nice] = append(byNice[nice], j.Ref())
		}
	}
	for nice, ahead := range byNice {
		results, err := s.cluster.Sluice().UpdateJobs(ctx, &api.UpdateJobsRequest{
			Filter: &api.JobFilter{Jobs: ahead},
			Fields: []string{"queueing.nice"},
			Spec:   &api.JobSpec{Queueing: &api.Queueing{Nice: nice}},
		})
		if err != nil {
			return err
		}
		if results.Changed == 0 && len(results.Faults) > 0 {
			return fault.FromProto(results.Faults[0].Fault)
		}
	}
	return nil
}
