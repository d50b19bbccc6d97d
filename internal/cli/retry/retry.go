// Package retry runs again what did not complete.
package retry

import (
	"context"
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// Command is sluice retry.
var Command = &cli.Command{
	Name: "retry", Summary: "Run a job again, or the tasks of an array that did not complete.", Operands: "JOB",
	Details: `The job keeps its id and appends to its logs, and jobs that wait for it go on waiting. It may have ended
at any time that history still has. sbatch's options change its request, as in: sluice retry 12 --mem=8G`,
	Options: specs,
	Run:     run,
}

// specs are sbatch's, and then --all.
func specs() []getopt.Spec {
	return append(options.Sbatch.Specs(), getopt.Spec{Long: "all", Help: "also run again what completed"})
}

func run(ctx context.Context, c *cli.Call) error {
	known := specs()
	matches, operands, err := c.Scan(known, c.Args, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) != 1 {
		return fault.Hintf(fault.InvalidJob, "name one job, as in: sluice retry 1234")
	}
	ref, err := job.ParseRef(operands[0])
	if err != nil {
		return err
	}
	isAll := func(match getopt.Match) bool { return match.Index == len(known)-1 }
	all := slices.ContainsFunc(matches, isAll)
	request, change, err := jobopt.ScanChange(c, slices.DeleteFunc(matches, isAll))
	if err != nil {
		return err
	}
	change.Job, change.All = ref, all
	cluster := client.New().Sluice()
	reply, err := cluster.Retry(ctx, change)
	if err != nil {
		return err
	}
	request.ShowMessages(reply.Messages)
	switch {
	case request.TestOnly:
		fmt.Fprintln(c.Out, "Would queue", describe(reply.Job), "again")
	case request.Parsable:
		fmt.Fprintln(c.Out, reply.Job.GetId())
	case !request.Quiet:
		fmt.Fprintln(c.Out, "Queued", describe(reply.Job), "again")
	}
	request.ShowNotes(reply.Notes)
	if request.Wait && !request.TestOnly {
		return jobopt.Wait(ctx, c, cluster, reply.Job.GetId())
	}
	return nil
}

func describe(ref *api.JobRef) string {
	if tasks := job.Tasks(ref.GetTasks()); len(tasks) > 0 {
		return fmt.Sprintf("%s of job %d (%.200s)", format.Counted(tasks.Count(), "task"), ref.Id, tasks)
	}
	return fmt.Sprint("job ", ref.GetId())
}
