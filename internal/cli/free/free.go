// Package free is `sluice free`, which says what a user could start now, and where a request would start soonest.
package free

import (
	"cmp"
	"context"
	"encoding/json"
	"os"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/jobopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
	"github.com/sluice-hpc/sluice/internal/slurm/view/freeview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/whyview"
)

// Command is sluice free.
var Command = &cli.Command{
	Name: "free", Summary: "Say what you could start now, and where a request would start soonest.", Operands: "[SCRIPT]",
	Details: `The scheduler has tried each offer as a job of yours, so memory, reservations, limits and waiting jobs all count.
sbatch's options, or a script's, set conditions such as --account, --time and --mem. If they ask for nodes, tasks,
CPUs or GPUs, that request is also forecast in each partition.`,
	Options: func() []getopt.Spec {
		return append(options.Sbatch.Specs(), getopt.Spec{Long: "json", Help: "print JSON"})
	},
	UsageStatus: jobopt.UsageStatus,
	Run:         run,
}

// answer is what the command prints.
type answer struct {
	Partitions []freeview.Partition `json:"partitions"`
	// Forecasts has the soonest first, and the refusals last.
	Forecasts []forecast `json:"forecasts,omitempty"`
}

type forecast struct {
	Partition string `json:"partition"`
	Start     int64  `json:"start,omitempty"`
	NoEarlier bool   `json:"no_earlier,omitempty"`
	Nodes     string `json:"nodes,omitempty"`
	Refusal   string `json:"refusal,omitempty"`
}

func run(ctx context.Context, c *cli.Call) error {
	asJSON := slices.Contains(c.Args, "--json")
	c.Args = slices.DeleteFunc(c.Args, func(arg string) bool { return arg == "--json" })
	spec, err := readRequest(c)
	if err != nil {
		return err
	}
	cluster := client.New()
	offers, err := fetch.Scheduling(cluster).GetOffers(ctx, &api.GetOffersRequest{Spec: spec})
	if err != nil {
		return err
	}
	a := answer{Partitions: freeview.Partitions(offers)}
	if r := spec.Resources; max(r.MinNodes, r.Tasks, r.CpusPerTask, r.TasksPerNode, r.MinCpusPerNode) > 0 ||
		len(r.Gres) > 0 || r.Nodes != "" {
		if a.Forecasts, err = forecasts(ctx, cluster, spec, a.Partitions); err != nil {
			return err
		}
	}
	if asJSON {
		out := json.NewEncoder(c.Out)
		out.SetIndent("", "  ")
		return out.Encode(a)
	}
	freeview.Write(c.Out, a.Partitions)
	writeForecasts(c, a.Forecasts)
	return nil
}

func readRequest(c *cli.Call) (*api.JobSpec, error) {
	request, err := jobopt.Scan(c, options.Sbatch)
	if err != nil {
		return nil, err
	}
	if operands := request.Parts[len(request.Parts)-1].Operands; len(operands) > 0 {
		script, err := os.ReadFile(operands[0])
		if err != nil {
			return nil, err
		}
		if err := request.ReadScript(operands[0], string(script)); err != nil {
			return nil, err
		}
	}
	if len(request.Parts) > 1 {
		return nil, fault.Hintf(fault.BadRequest, "ask about a heterogeneous job with sbatch --test-only")
	}
	if err := request.Finish(); err != nil {
		return nil, err
	}
	spec := request.Parts[0].Spec
	spec.Script, spec.Environment = []byte("#!/bin/sh\n"), nil // it never runs
	return spec, nil
}

// forecasts tries a request in each partition.
func forecasts(ctx context.Context, cluster *client.Client, spec *api.JobSpec, in []freeview.Partition) (all []forecast,
	_ error) {
	for _, p := range in {
		trial := proto.CloneOf(spec)
		trial.Queueing.Partitions = []string{p.Name}
		reply, err := cluster.Sluice().Submit(ctx, &api.SubmitRequest{Jobs: []*api.JobSpec{trial}, TestOnly: true})
		switch {
		case fault.Is(err, fault.Unreachable):
			return nil, err
		case err != nil:
			all = append(all, forecast{Partition: p.Name, Refusal: fault.From(err).Cause()})
		default:
			j := reply.Forecasts[0]
			all = append(all, forecast{p.Name, j.StartTime, j.NoEarlier,
				format.Either(j.NoEarlier, "", j.Allocation.GetNodes()), ""})
		}
	}
	const never = 1 << 62
	slices.SortStableFunc(all, func(a, b forecast) int { return cmp.Compare(cmp.Or(a.Start, never), cmp.Or(b.Start, never)) })
	return all, nil
}

func writeForecasts(c *cli.Call, all []forecast) {
	if len(all) == 0 {
		return
	}
	now, width := time.Now(), 0
	clock := whyview.Clock{Now: now.Unix(), Times: c.TimeFormat(now)}
	for _, f := range all {
		width = max(width, len(f.Partition))
	}
	format.Linef(c.Out, "")
	format.Linef(c.Out, "Your request would start, if jobs run to their time limits:")
	for _, f := range all {
		when := clock.Start(f.Start, f.Nodes, f.NoEarlier)
		switch {
		case f.Refusal != "":
			when = "not as things stand: " + f.Refusal
		case f.Start <= clock.Now:
			when = "now, on " + f.Nodes
		case f.Start > clock.Now+farFuture:
			when = "when jobs with no time limit have ended"
		}
		format.Linef(c.Out, "  %-*s  %s", width, f.Partition, when)
	}
}

// farFuture is in seconds. The scheduler takes a job with no time limit to end well past it.
const farFuture = 180 * 24 * 3600
