// Package sdiag shows what the controller and its scheduler have done.
package sdiag

import (
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sdiagview"
)

// Command is sdiag.
var Command = &cli.Command{
	Name: "sdiag", Slurm: true, Query: true, Summary: "Show the scheduler's statistics.",
	Details: "The counts begin when the controller takes the lead. Every pass of the scheduler also backfills.\n" +
		"The threads are goroutines, the agent's queue holds orders to hosts, and the DBD agent's holds records for history.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

type options struct {
	cluster string
	json    bool
}

func optionTable() []cli.Option[options] {
	const noCalls = "Sluice keeps no table of remote calls"
	return append([]cli.Option[options]{
		{Spec: getopt.Spec{Long: "all", Short: 'a', Help: "show all statistics (the default)"}, Set: cli.Accept[options]},
		{
			Spec: getopt.Spec{
				Long: "cluster", Short: 'M', Aliases: []string{"clusters"}, Value: "NAME", Help: "this cluster's name",
			},
			Set: cli.Text(func(o *options) *string { return &o.cluster }),
		},
		{Spec: getopt.Spec{Long: "reset", Short: 'r', Absent: "the counts only rise; subtract two readings", Refused: true}},
		{Spec: getopt.Spec{Long: "sort-by-id", Short: 'i', Absent: noCalls}},
		{Spec: getopt.Spec{Long: "sort-by-time", Short: 't', Absent: noCalls}},
		{Spec: getopt.Spec{Long: "sort-by-time2", Short: 'T', Absent: noCalls}},
	}, cli.DataOptions(func(o *options) *bool { return &o.json })...)
}

func run(ctx context.Context, c *cli.Call) error {
	o, cluster := &options{}, client.New()
	operands, err := cli.Parse(c, optionTable(), o, getopt.Anywhere)
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		return fault.New(fault.Kind("Unrecognized option: " + operands[0]))
	}
	if err := cli.ConfirmCluster(ctx, cluster, o.cluster); err != nil {
		return err
	}
	d, err := fetch.Scheduling(cluster).GetDiagnostics(ctx, &api.GetDiagnosticsRequest{})
	if err != nil {
		return c.Report("slurm_get_statistics: ", err)
	}
	if o.json {
		answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
		if err != nil {
			return err
		}
		return c.WriteDocument(answer.Config.ClusterName, sdiagview.JSON(d, time.Now().Unix()))
	}
	sdiagview.Write(c.Out, d, time.Now().Unix())
	return nil
}
