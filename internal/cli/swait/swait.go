// Package swait waits for a job's steps, such as those of srun --async.
package swait

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is swait.
var Command = &cli.Command{
	Name: "swait", Slurm: true, Summary: "Wait until a job has no step that runs or is queued.", Operands: "[JOB[_TASK]]",
	Details: `With no operand, it waits for the job that it is called from. It exits with 0 however the steps ended,
with 1 after --timeout, and with 2 after any other error.`,
	Options:     func() []getopt.Spec { return cli.Specs(optionTable()) },
	UsageStatus: failed,
	Run:         run,
}

const timedOut, failed cli.Exit = 1, 2

type options struct {
	seconds        uint64
	quiet, verbose bool
}

func optionTable() []cli.Option[options] {
	return []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "timeout", Value: "SECONDS", Help: "Give up after so long; 0 is never."},
			Set: func(o *options, value string) (err error) {
				if o.seconds, err = strconv.ParseUint(value, 10, 31); err != nil {
					return fmt.Errorf("--timeout: invalid value '%s' (must be a non-negative integer)", value)
				}
				return nil
			},
		},
		cli.Switch("quiet", 'Q', "Print only errors.", func(o *options) *bool { return &o.quiet }),
		cli.Switch("verbose", 'v', "Name the job that is waited for.", func(o *options) *bool { return &o.verbose }),
	}
}

var errTimeout = errors.New("timed out")

func run(ctx context.Context, c *cli.Call) error {
	o := &options{}
	operands, err := cli.Parse(c, optionTable(), o, getopt.Anywhere)
	if err == nil {
		err = o.wait(ctx, c, operands)
	}
	if _, reported := errors.AsType[cli.Exit](err); err == nil || reported {
		return err
	}
	_ = c.Fail("", err) // the status is swait's own
	if errors.Is(err, errTimeout) {
		return timedOut
	}
	return failed
}

func (o *options) wait(ctx context.Context, c *cli.Call, operands []string) error {
	if o.quiet && o.verbose {
		return errors.New("--verbose (-v) and --quiet (-Q) are mutually exclusive")
	}
	cluster := client.New()
	id, err := findJob(ctx, cluster, operands)
	if err != nil {
		return err
	}
	if o.verbose {
		c.Sayf("waiting for the steps of JobId=%d", id)
	}
	if o.seconds > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(o.seconds)*time.Second)
		defer cancel()
	}
	switch err := stepio.AwaitSteps(ctx, cluster.DialJob, id); {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("%w after %d seconds", errTimeout, o.seconds)
	case fault.Is(err, fault.AlreadyDone): // and so are its steps
		return nil
	default:
		return err
	}
}

// findJob returns the id of the job that is meant. Inside a job that needs no controller, which may be away.
func findJob(ctx context.Context, cluster *client.Client, operands []string) (uint32, error) {
	name, own := cmp.Or(os.Getenv("SLURM_JOB_ID"), os.Getenv("SLURM_JOB_SLUID")), len(operands) == 0
	if !own {
		name = operands[0]
	}
	ref, err := job.ParseRef(name)
	switch {
	case len(operands) > 1:
		return 0, errors.New("too many positional arguments (expected at most one job id)")
	case own && name == "":
		return 0, errors.New("no job id given and SLURM_JOB_SLUID/SLURM_JOB_ID are not set")
	case err != nil:
		return 0, fmt.Errorf("%s: cannot parse job id", name)
	case ref.Step != nil:
		return 0, fmt.Errorf("%s: swait operates on a job, not a step", name)
	case ref.Component != nil:
		return 0, fmt.Errorf("%s: het-job offsets are not supported", name)
	case job.Tasks(ref.Tasks).Count() > 1:
		return 0, fmt.Errorf("%s: array-task ranges are not supported, pass one task offset", name)
	case own && job.IsPlain(ref):
		return ref.Id, nil
	}
	return lookUp(ctx, cluster, ref)
}

func lookUp(ctx context.Context, cluster *client.Client, ref *api.JobRef) (uint32, error) {
	name, filter := job.RefText(ref), &api.JobFilter{Jobs: []*api.JobRef{ref}}
	queue, err := fetch.Jobs(ctx, cluster, &api.ListJobsRequest{Filter: filter, Ended: true, Hidden: true, Brief: true})
	if err == nil && len(queue.Jobs) == 0 {
		err = fault.New(fault.InvalidJob)
	}
	if err != nil {
		return 0, fmt.Errorf("cannot load JobId=%s: %w", name, err)
	}
	switch j := queue.Jobs[0]; {
	case j.Array != nil && len(queue.Jobs) > 1:
		return 0, fmt.Errorf("JobId=%s is an array; name one task, as in %[1]s_%d", name, j.Array.First)
	case j.State == api.JobState_PENDING:
		return 0, fmt.Errorf("JobId=%s is still pending; swait does not wait for jobs to start", name)
	case job.Ended(j.Job):
		return 0, cli.Exit(0)
	default:
		return j.Id, nil
	}
}
