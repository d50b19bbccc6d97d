// Package sbatch submits batch scripts.
package sbatch

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// Command is sbatch.
var Command = &cli.Command{
	Name:     "sbatch",
	Slurm:    true,
	Scripted: true,
	Summary:  "Submit a batch script.",
	Operands: "[: OPTIONS]... [SCRIPT [ARGUMENTS]]",
	Details: `With no SCRIPT and no --wrap, the script is read from standard input. Its #SBATCH lines, up to the
first command, hold options too. The command line beats SBATCH_* variables, which beat the script.
A colon separates the parts of a heterogeneous job.`,
	Options:     options.Sbatch.Specs,
	UsageStatus: jobopt.UsageStatus,
	Run:         run,
}

func run(ctx context.Context, c *cli.Call) error {
	request, err := prepare(c)
	if err != nil {
		return err
	}
	cluster := client.New().Sluice()
	if request.TestOnly {
		return request.Forecast(ctx, cluster)
	}
	reply, err := cluster.Submit(ctx, request.Submission())
	if err != nil {
		return request.Refused("Batch job submission failed: ", err)
	}
	request.ShowMessages(reply.Messages)
	announce(c, request, reply)
	request.ShowNotes(reply.Notes)
	if request.Wait {
		return jobopt.Wait(ctx, c, cluster, reply.Ids[0])
	}
	return nil
}

// prepare reads the options and the script into a complete request.
func prepare(c *cli.Call) (*jobopt.Request, error) {
	request, err := jobopt.Scan(c, options.Sbatch)
	if err != nil {
		return nil, err
	}
	script, err := readScript(request)
	if err != nil {
		return nil, request.Fail("", err)
	}
	if !script.wrapped {
		if err := request.ReadScript(script.origin, string(script.text)); err != nil {
			return nil, err
		}
	}
	if err := request.Finish(); err != nil {
		return nil, err
	}
	for i, part := range request.Parts {
		if err := script.fill(part, i == 0); err != nil {
			return nil, request.Fail("", err)
		}
	}
	c.Notes(warnings(request.Parts[0].Spec))
	c.Notes(exportWarnings(request.Parts[0].NarrowExport(), script.text))
	return request, nil
}

// fill completes one part of the job. Only the first runs the script.
func (s *script) fill(part *options.Part, first bool) (err error) {
	spec := part.Spec
	if spec.Name == "" {
		spec.Name = s.name
	}
	spec.Program.Command, spec.Program.Arguments = s.path, s.arguments
	if s.path != "" && !filepath.IsAbs(s.path) {
		spec.Program.Command = filepath.Join(spec.Program.SubmitDir, s.path)
	}
	spec.Program.LoginEnvironment = part.LoginEnvironment()
	spec.Script = s.text
	if first {
		spec.Environment, err = part.Environment()
	}
	return err
}

func announce(c *cli.Call, request *jobopt.Request, reply *api.SubmitResponse) {
	named := request.Parts[0].Spec.Queueing.Cluster != ""
	switch id := reply.Ids[0]; {
	case request.Quiet:
	case request.Parsable && named:
		fmt.Fprintf(c.Out, "%d;%s\n", id, reply.Cluster)
	case request.Parsable:
		fmt.Fprintln(c.Out, id)
	case named:
		fmt.Fprintf(c.Out, "Submitted batch job %d on cluster %s\n", id, reply.Cluster)
	default:
		fmt.Fprintln(c.Out, "Submitted batch job", id)
	}
}
