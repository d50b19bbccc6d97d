// Package why says in plain words why a job waits, and what would start it now.
package why

import (
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view/whyview"
)

// Command is sluice why.
var Command = &cli.Command{
	Name: "why", Summary: "Say why a job waits or how it ended, and what would start it now.", Operands: "JOB...",
	Details: "The scheduler has tried each change that is suggested.",
	Run:     run,
}

func run(ctx context.Context, c *cli.Call) error {
	refs, err := cli.ParseJobOperands(c)
	if err != nil {
		return err
	}
	if len(refs) == 0 {
		return fault.Hintf(fault.InvalidJob, "name a job, as in: sluice why 1234")
	}
	cluster := client.New()
	service := fetch.Scheduling(cluster)
	now := time.Now()
	w := whyview.NewWriter(c.Out, now, c.TimeFormat(now))
	for _, ref := range refs {
		answer, err := service.Why(ctx, &api.WhyRequest{Job: ref})
		if fault.Is(err, fault.InvalidJob) {
			answer, err = fromHistory(ctx, ref)
		}
		if err != nil {
			return err
		}
		for _, e := range answer.Explanations {
			w.Explain(e)
		}
		if answer.Omitted > 0 {
			w.Omitted(ref.Id, uint64(answer.Omitted))
		}
	}
	return nil
}

// fromHistory answers for a job that the queue has forgotten.
func fromHistory(ctx context.Context, ref *api.JobRef) (*api.WhyResponse, error) {
	answer := &api.WhyResponse{}
	for page, err := range fetch.Runs(ctx, client.New(), &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}}) {
		if err != nil {
			return nil, err
		}
		for _, run := range page.Runs {
			if answer.Explanations == nil {
				answer.Explanations = []*api.Explanation{{Job: run.Job}}
			} else {
				answer.Omitted++
			}
		}
	}
	if answer.Explanations == nil {
		return nil, fault.Hintf(fault.InvalidJob, "neither the queue nor the history has job %s", job.RefText(ref))
	}
	return answer, nil
}
