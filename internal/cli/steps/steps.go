// Package steps holds the commands that reach into running jobs through their
// keepers: sattach, sbcast, sstat and `sluice ps`.
package steps

import (
	"context"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// started lists the jobs that have an allocation, among those that match.
func started(ctx context.Context, cluster *client.Client, filter *api.JobFilter) ([]listing.Job, error) {
	filter.States = []api.JobState{api.JobState_RUNNING, api.JobState_SUSPENDED, api.JobState_COMPLETING}
	queue, err := listing.Jobs(ctx, cluster, &api.ListJobsRequest{Filter: filter, Hidden: true, Brief: true})
	if err != nil {
		return nil, err
	}
	return queue.Jobs, nil
}

// jobID finds the one running job that ref names. A plain id needs no controller.
func jobID(ctx context.Context, cluster *client.Client, ref *api.JobRef) (uint32, error) {
	if len(ref.Tasks) == 0 && ref.Component == nil {
		return ref.Id, nil
	}
	jobs, err := started(ctx, cluster, &api.JobFilter{Jobs: []*api.JobRef{ref}})
	if err != nil {
		return 0, err
	}
	if len(jobs) != 1 {
		return 0, fault.Hintf(fault.InvalidJob, "%s names %d running jobs, and one is needed", job.RefText(ref), len(jobs))
	}
	return jobs[0].Id, nil
}
