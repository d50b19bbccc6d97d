// Package sattach connects a terminal to a step that is already running.
package sattach

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sattach.
var Command = &cli.Command{
	Name: "sattach", Slurm: true, Summary: "Follow the output of a running step, and type to it.", Operands: "JOB.STEP",
	Details: "Ctrl-C leaves the step running. Output that the step writes to files on its nodes is not shown.",
	Options: func() []getopt.Spec { return cli.Specs(attachOptions()) },
	Run:     attach,
}

type attachment struct {
	stepio.Attachment
	layout bool
}

func attachOptions() []cli.Option[attachment] {
	task := func(field func(*attachment) *int) func(*attachment, string) error {
		return func(a *attachment, value string) error {
			rank, err := strconv.ParseUint(value, 10, 31)
			if err != nil {
				return fmt.Errorf("%q is not a task's number", value)
			}
			*field(a) = int(rank)
			return nil
		}
	}
	return []cli.Option[attachment]{
		cli.Switch("label", 'l', "Put the task's number before each line.", func(a *attachment) *bool { return &a.Label }),
		cli.Switch("layout", 0, "Show where the tasks are, and do not attach.", func(a *attachment) *bool { return &a.layout }),
		{
			Spec: getopt.Spec{Long: "output-filter", Value: "TASK", Help: "Show the standard output of one task only."},
			Set:  task(func(a *attachment) *int { return &a.OutputOf }),
		},
		{
			Spec: getopt.Spec{Long: "error-filter", Value: "TASK", Help: "Show the standard error of one task only."},
			Set:  task(func(a *attachment) *int { return &a.ErrorsOf }),
		},
		{Spec: getopt.Spec{
			Long: "input-filter", Value: "TASK", Absent: "input goes to the tasks that srun --input chose", Refused: true,
		}},
		cli.Switch("pty", 0, "Share the terminal of a step that was started with --pty.", func(a *attachment) *bool {
			return &a.Terminal
		}),
		cli.Switch("quiet", 'Q', "Print only errors of its own.", func(a *attachment) *bool { return &a.Quiet }),
		{Spec: getopt.Spec{Long: "verbose", Short: 'v'}},
	}
}

func attach(ctx context.Context, c *cli.Call) error {
	a := &attachment{Attachment: stepio.Attachment{OutputOf: -1, ErrorsOf: -1}}
	operands, err := cli.Parse(c, attachOptions(), a, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) != 1 {
		return fault.Hintf("Failed to parse job/step ID", "name one step, as in: sattach 1234.0")
	}
	ref, err := job.ParseRef(operands[0])
	if err != nil || ref.Step == nil {
		return fault.Hintf("Failed to parse job/step ID", "%q is not a step, such as 1234.0", operands[0])
	}
	cluster := client.New()
	a.Name = c.Name()
	a.Dial = cluster.DialJob
	a.StepID = *ref.Step
	if a.layout {
		a.Layout = func(allocation *hostpb.StepAllocation) { writeLayout(c, allocation) }
	}
	var exit *api.Exit
	if a.JobID, err = fetch.RunningJobID(ctx, cluster, ref); err == nil {
		exit, err = stepio.Attach(ctx, a.Attachment)
	}
	if err != nil {
		return c.Fail("Could not get job step info: ", err)
	}
	return cli.Exit(job.Status(exit))
}

func writeLayout(c *cli.Call, allocation *hostpb.StepAllocation) {
	fmt.Fprintf(c.Out, "Job step layout:\n\t%d tasks, %d nodes (%s)\n\n",
		allocation.Step.Tasks, allocation.Step.NodeCount, allocation.Step.Nodes)
	for i, share := range allocation.Shares {
		fmt.Fprintf(c.Out, "\tNode %d (%s), %d task(s): ", i, share.Node, len(share.Tasks))
		for _, task := range share.Tasks {
			fmt.Fprint(c.Out, task, " ")
		}
		fmt.Fprintln(c.Out)
	}
}
