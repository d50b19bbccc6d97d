// Package seff reports how well a job used what it held, and what to ask for next time.
package seff

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/view/seffview"
)

// Command is seff.
var Command = &cli.Command{
	Name: "seff", Slurm: true, Summary: "Show how well a job used its CPUs and memory.", Operands: "JOB",
	Details: "For a job that has ended, a note says what to ask for next time.",
	Run:     run,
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
	found := false
	for page, err := range fetch.Runs(ctx, client.New(), &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: refs}, Steps: true}) {
		if err != nil {
			return err
		}
		for _, run := range page.Runs {
			if found {
				fmt.Fprintln(c.Out)
			}
			found = true
			u := seffview.Measure(run, page.Now)
			u.Write(c.Out, page.Cluster)
			if advice := u.Advice(); len(advice) > 0 {
				c.Notef("next time, try %s", strings.Join(advice, " "))
			}
		}
	}
	if !found {
		c.Linef("Job not found.")
		return cli.Exit(2)
	}
	return nil
}
