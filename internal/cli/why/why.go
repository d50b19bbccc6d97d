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
	"github.com/sluice-hpc/sluice/internal/client/joblog"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view/arrayview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/whyview"
)

// Command is sluice why.
var Command = &cli.Command{
	Name: "why", Summary: "Say why a job waits or how it ended, and what would start it now.", Operands: "JOB...",
	Details: "The scheduler has tried each change that is suggested. An array is summed up, with the tasks that failed.",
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
	now := time.Now()
	e := explainer{c, client.New(), whyview.NewWriter(c.Out, now, c.TimeFormat(now))}
	for _, ref := range refs {
		if err := e.explain(ctx, ref); err != nil {
			return err
		}
	}
	return nil
}

type explainer struct {
	*cli.Call
	cluster *client.Client
	writer  *whyview.Writer
}

func (e explainer) explain(ctx context.Context, ref *api.JobRef) error {
	answer, err := fetch.Scheduling(e.cluster).Why(ctx, &api.WhyRequest{Job: ref})
	forgotten := fault.Is(err, fault.InvalidJob)
	if forgotten {
		answer = &api.WhyResponse{}
	} else if err != nil {
		return err
	}
	// The queue may have forgotten some of an array's tasks and not others, so only history can count them.
	var tasks arrayview.Summary
	if forgotten || answer.Explanations[0].Job.Array != nil {
		err := fetch.Named(ctx, e.cluster, ref, &api.ListRunsRequest{Steps: true}, func(run *api.JobRun, now int64) error {
			if run.Job.Array != nil {
				tasks.Add(run, now)
			}
			if forgotten && (run.Job.Array == nil || answer.Explanations == nil) {
				answer.Explanations = append(answer.Explanations, &api.Explanation{Job: run.Job})
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	if tasks.Tasks() > 1 {
		e.explainArray(ctx, ref, &tasks, answer.Explanations)
		return nil
	}
	for _, explanation := range answer.Explanations {
		e.explainOne(ctx, explanation)
	}
	if answer.Omitted > 0 {
		e.writer.Omitted(ref.Id, uint64(answer.Omitted))
	}
	return nil
}

// explainArray sums the tasks up, and then explains one that failed and those that wait.
func (e explainer) explainArray(ctx context.Context, ref *api.JobRef, tasks *arrayview.Summary, some []*api.Explanation) {
	e.writer.Begin()
	tasks.Write(e.Out)
	if tasks.Failure != nil {
		e.explainOne(ctx, &api.Explanation{Job: tasks.Failure})
		if fetch.CheckOwner(tasks.Failure) == nil {
			format.Linef(e.Out, "`%s` runs again only the tasks that did not complete.", tasks.Retry(ref))
		}
	}
	for _, explanation := range some {
		if explanation.Job.State == api.JobState_PENDING {
			e.explainOne(ctx, explanation)
		}
	}
}

func (e explainer) explainOne(ctx context.Context, explanation *api.Explanation) {
	e.writer.Explain(explanation)
	if j := explanation.Job; job.Ended(j) && j.State != api.JobState_COMPLETED {
		joblog.EndingOf(ctx, e.cluster, j).Write(e.Out)
	}
}
