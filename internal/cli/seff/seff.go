// Package seff reports how well a job used what it held, and what to ask for next time.
package seff

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/joblog"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view/arrayview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/seffview"
)

// Command is seff.
var Command = &cli.Command{
	Name: "seff", Slurm: true, Summary: "Show how well a job used its CPUs and memory.", Operands: "JOB",
	Details: "For a job that has ended, a note says what to ask for next time.\n" +
		"An array is summed up; name tasks, as in 1234_7 or 1234_[1-9], for a report on each.",
	Run: run,
}

func run(ctx context.Context, c *cli.Call) error {
	refs, err := cli.ParseJobOperands(c)
	if err != nil {
		return err
	}
	if len(refs) == 0 {
		c.Errorf("name a job, as in: seff 1234")
		return cli.Exit(1)
	}
	r := report{Call: c, cluster: client.New()}
	wholeArray := func(j *api.Job) bool {
		return j.Array.GetCount() > 1 &&
			slices.ContainsFunc(refs, func(ref *api.JobRef) bool { return ref.Id == j.Array.JobId && len(ref.Tasks) == 0 })
	}
	for page, err := range fetch.Runs(ctx, r.cluster, &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: refs}, Steps: true}) {
		if err != nil {
			return err
		}
		for _, run := range page.Runs {
			if r.tasks.First != nil && job.Family(r.tasks.First) != job.Family(run.Job) {
				r.endArray(ctx)
			}
			if wholeArray(run.Job) {
				r.tasks.Add(run, page.Now)
				continue
			}
			r.begin()
			u := seffview.Measure(run, page.Now)
			u.Write(c.Out, page.Cluster)
			r.advise(u.Advice())
		}
	}
	if r.tasks.First != nil {
		r.endArray(ctx)
	}
	if !r.begun {
		c.Linef("Job not found.")
		return cli.Exit(2)
	}
	return nil
}

// report is what one run of seff prints.
type report struct {
	*cli.Call
	cluster *client.Client
	begun   bool
	// tasks holds the array that is being summed up.
	tasks arrayview.Summary
}

func (r *report) begin() {
	if r.begun {
		fmt.Fprintln(r.Out)
	}
	r.begun = true
}

func (r *report) advise(options []string) {
	if len(options) > 0 {
		r.Notef("next time, try %s", strings.Join(options, " "))
	}
}

func (r *report) endArray(ctx context.Context) {
	r.begin()
	r.tasks.Write(r.Out)
	if j := r.tasks.Failure; j != nil {
		joblog.EndingOf(ctx, r.cluster, j).Write(r.Out)
		if fetch.CheckOwner(j) == nil {
			r.Notef("`%s` runs again only the tasks that did not complete", r.tasks.Retry(&api.JobRef{Id: job.Family(j)}))
		}
	}
	r.advise(r.tasks.Advice())
	r.tasks = arrayview.Summary{}
}
