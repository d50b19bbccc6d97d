// Package sdiag shows what the controller and its scheduler have done.
package sdiag

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sdiag.
var Command = &cli.Command{
	Name: "sdiag", Slurm: true, Summary: "Show the scheduler's statistics.",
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
		{Spec: getopt.Spec{Long: "all", Short: 'a', Help: "show all statistics (the default)"}, Set: listing.Accept[options]},
		{
			Spec: getopt.Spec{Long: "cluster", Short: 'M', Aliases: []string{"clusters"}, Value: "NAME", Help: "this cluster's name"},
			Set:  listing.Text(func(o *options) *string { return &o.cluster }),
		},
		{Spec: getopt.Spec{Long: "reset", Short: 'r', Absent: "the counts only rise; subtract two readings", Refused: true}},
		{Spec: getopt.Spec{Long: "sort-by-id", Short: 'i', Absent: noCalls}},
		{Spec: getopt.Spec{Long: "sort-by-time", Short: 't', Absent: noCalls}},
		{Spec: getopt.Spec{Long: "sort-by-time2", Short: 'T', Absent: noCalls}},
	}, format.DataOptions(func(o *options) *bool { return &o.json })...)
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
	if err := listing.ConfirmCluster(ctx, cluster, o.cluster); err != nil {
		return err
	}
	d, err := apiconnect.NewSchedulingClient(cluster.HTTP(), client.URL, cluster.Options()).GetDiagnostics(ctx, &api.GetDiagnosticsRequest{})
	if err != nil {
		return listing.Report(c, "slurm_get_statistics: ", err)
	}
	if o.json {
		answer, err := cluster.Sluice().GetCluster(ctx, &api.GetClusterRequest{})
		if err != nil {
			return err
		}
		return format.JSONValue(c, answer.Config.ClusterName, "statistics", statistics(d, time.Now().Unix()))
	}
	write(c.Out, d, time.Now().Unix())
	return nil
}

func write(w io.Writer, d *api.Diagnostics, now int64) {
	stamp := func(t int64) string {
		return fmt.Sprintf("%s (%d)", time.Unix(t, 0).Format("Mon Jan 02 15:04:05 2006"), t)
	}
	stars := strings.Repeat("*", 55)
	fmt.Fprintf(w, "%s\nsdiag output at %s\nData since      %s\n%[1]s\n", stars, stamp(now), stamp(d.Since))
	fmt.Fprintf(w, "Server thread count:  %d\nAgent queue size:     %d\nDBD Agent queue size: %d\n\n", d.Goroutines, d.UnsentOrders, d.UnwrittenHistory)
	fmt.Fprintf(w, "Jobs submitted: %d\nJobs started:   %d\nJobs completed: %d\nJobs canceled:  %d\nJobs failed:    %d\n\n",
		d.Submitted, d.Started, d.Completed, d.Cancelled, d.Failed)
	fmt.Fprintf(w, "Job states ts:  %s\nJobs pending:   %d\nJobs running:   %d\n\n", stamp(now), d.Pending, d.Running)
	fmt.Fprintln(w, "Main schedule statistics (microseconds):")
	writeTiming(w, "cycle", d.Passes)
	fmt.Fprintf(w, "\tCycles per minute: %d\n\tLast queue length: %d\n\tJob classes: %d\n\tClasses tested in last cycle: %d\n\n",
		passesPerMinute(d, now), d.Offered, d.Classes, d.Examined)
	fmt.Fprintf(w, "Backfilling stats\n\tTotal backfilled jobs (since last slurm start): %d\n\tTotal backfilled jobs (since last stats cycle start): %[1]d\n", d.Backfilled)
	fmt.Fprintf(w, "\tTotal backfilled heterogeneous job components: %d\n", d.BackfilledParts)
	writeTiming(w, "cycle", d.Passes)
	fmt.Fprintf(w, "\tLast depth cycle: %d\n\tDepth Mean: %d\n\tLast queue length: %d\n\tReserved starts: %d\n\n",
		d.Examined, mean(d.ExaminedInAll, d.Passes), d.Offered, d.Reserved)
	fmt.Fprintln(w, "Log statistics (microseconds):")
	writeTiming(w, "commit", d.Commits)
}

func writeTiming(w io.Writer, noun string, t *api.Timing) {
	fmt.Fprintf(w, "\tLast %[1]s:   %[2]d\n\tMax %[1]s:    %[3]d\n\tTotal %[1]ss: %[4]d\n\tMean %[1]s:   %[5]d\n",
		noun, t.GetLast(), t.GetMax(), t.GetCount(), mean(t.GetTotal(), t))
}

func mean(sum int64, over *api.Timing) int64 { return sum / max(1, over.GetCount()) }

func passesPerMinute(d *api.Diagnostics, now int64) int64 {
	return 60 * d.Passes.GetCount() / max(60, now-d.Since)
}
