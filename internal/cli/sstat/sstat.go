// Package sstat shows what the running steps of a job have used so far.
package sstat

import (
	"cmp"
	"context"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/acctopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/client/stepio"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sstatview"
)

// Command is sstat.
var Command = &cli.Command{
	Name: "sstat", Slurm: true, Query: true, Summary: "Show what the running steps of a job have used so far.",
	Details: "A job with no step named stands for its lowest running step, or for its script if there is none.",
	Options: func() []getopt.Spec { return cli.Specs(statOptions()) },
	Run:     stat,
}

type statRequest struct {
	acctopt.Table
	jobs, format                      string
	all, pids, noConvert, helpFormats bool
}

func statOptions() []cli.Option[statRequest] {
	return append(acctopt.TableOptions(func(r *statRequest) *acctopt.Table { return &r.Table }), []cli.Option[statRequest]{
		{
			Spec: getopt.Spec{Long: "jobs", Short: 'j', Value: "JOB[.STEP],...", Help: "Show these jobs or steps."},
			Set:  cli.Text(func(r *statRequest) *string { return &r.jobs }),
		},
		cli.Switch("allsteps", 'a', "Show every running step of a job.", func(r *statRequest) *bool { return &r.all }),
		{
			Spec: getopt.Spec{
				Long: "format", Short: 'o', Aliases: []string{"fields"}, Value: "FIELDS", Help: "Show these fields.",
			},
			Set: func(r *statRequest, value string) error {
				r.format += value + ","
				return nil
			},
		},
		cli.Switch("helpformat", 'e', "List the fields.", func(r *statRequest) *bool { return &r.helpFormats }),
		cli.Switch("pidformat", 'i', "Show the process ids on each node.", func(r *statRequest) *bool { return &r.pids }),
		cli.Switch("noconvert", 0, "Show sizes in bytes.", func(r *statRequest) *bool { return &r.noConvert }),
		{Spec: getopt.Spec{Long: "verbose", Short: 'v'}},
	}...)
}

func stat(ctx context.Context, c *cli.Call) error {
	r := &statRequest{}
	operands, err := cli.Parse(c, statOptions(), r, getopt.Anywhere)
	if err != nil {
		return err
	}
	fields := sstatview.Fields()
	if r.helpFormats {
		return cli.HelpFields(c, slices.Sorted(slices.Values(fields.Names())))
	}
	refs, err := job.ParseRefs(format.Join(append(operands, r.jobs), func(list string) string { return list }))
	if err != nil {
		return err
	}
	if len(refs) == 0 {
		return fault.New("You didn't give me any jobs to stat.")
	}
	layout, err := fields.Table(cmp.Or(r.format, format.Either(r.pids, "JobID,Nodelist,Pids", sstatview.DefaultFormat)), r.Style)
	if err != nil {
		return err
	}
	if !r.NoHeader {
		layout.Header(c.Out)
	}
	cluster := client.New()
	for _, ref := range refs {
		rows, err := r.rows(ctx, cluster, ref)
		switch {
		case fault.Is(err, fault.AccessDenied), fault.Is(err, fault.Unreachable):
			return err
		case err != nil:
			c.Errorf("couldn't get steps for JobId=%d", ref.Id)
			c.Hints(err)
		case len(rows) == 0 && ref.Step != nil:
			c.Errorf("StepId=%s not found running.", job.RefText(ref))
		case len(rows) == 0:
			c.Errorf("No steps running for JobId=%d", ref.Id)
		}
		layout.Write(c.Out, rows, false)
	}
	return nil
}

func (r *statRequest) rows(ctx context.Context, cluster *client.Client, ref *api.JobRef) (rows []sstatview.Row, err error) {
	id, err := fetch.RunningJobID(ctx, cluster, ref)
	if err != nil {
		return nil, err
	}
	nodes, err := stepio.Inspect(ctx, cluster.DialJob, &hostpb.StepRef{JobId: id, Step: ref.Step})
	if err != nil || len(nodes) == 0 {
		return nil, err
	}
	if !r.all {
		shown := nodes[max(0, slices.IndexFunc(nodes, func(n *hostpb.NodeStatus) bool { return n.Step.Id >= 0 }))].Step.Id
		nodes = slices.DeleteFunc(nodes, func(n *hostpb.NodeStatus) bool { return n.Step.Id != shown })
	}
	for i, n := range nodes {
		if r.pids || i == 0 || n.Step.Id != nodes[i-1].Step.Id {
			rows = append(rows, sstatview.Row{Step: n.Step, Bytes: r.noConvert})
		}
		row := &rows[len(rows)-1]
		row.Nodes = append(row.Nodes, n)
	}
	return rows, nil
}
