// Package sinfo summarises nodes and partitions. Its fields are in slurm/view/sinfoview.
package sinfo

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sinfoview"
)

// Command is sinfo.
var Command = &cli.Command{
	Name:    "sinfo",
	Slurm:   true,
	Query:   true,
	Summary: "Summarise the partitions and their nodes.",
	Details: "Nodes that agree in the columns shown share a line. --helpformat and --helpFormat list the columns.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms {
		return []cli.Terms{
			cli.FieldTerms("Fields", sinfoview.Fields()),
			{Title: "States", Words: sinfoview.StateNames()},
			{Title: "Variable for the default columns", Words: []string{"SINFO_FORMAT"}},
		}
	},
	Run: run,
}

func run(ctx context.Context, c *cli.Call) error {
	o := &options{call: c}
	operands, err := cli.ParseWithVariables(c, optionTable(), o)
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		c.Notef("%q is ignored; name partitions with -p, and nodes with -n", operands[0])
	}
	if err := o.chooseAllOrSome(); err != nil {
		return err
	}
	o.fillDefaults()
	o.describe()
	o.selection.All, o.selection.UID = o.All, cli.UID()
	layout, order, err := listopt.Parse(c, &o.Table, sinfoview.Fields(), "node")
	if err != nil {
		return err
	}
	cluster := client.New()
	return o.Repeat(ctx, c, func() error {
		all, err := fetch.Cluster(ctx, cluster)
		if err != nil {
			return c.Report("slurm_load_partitions: ", err)
		}
		if err := o.Banner(c, all.Config.ClusterName); err != nil {
			return err
		}
		times := c.TimeFormat(time.Now())
		if o.reservations {
			return o.listReservations(all, times)
		}
		groups := o.selection.Groups(all, layout, times)
		order.Sort(groups)
		if o.JSON {
			return c.WriteDocument(all.Config.ClusterName, sinfoview.JSON(all, groups))
		}
		layout.Fit(groups)
		layout.Write(c.Out, groups, !o.NoHeader)
		return nil
	})
}

// chooseAllOrSome settles --all against --partition. The command line beats a variable.
func (o *options) chooseAllOrSome() error {
	const conflict = "Conflicting options, %s, specified. Please choose one or the other."
	switch all, some := o.call.Given("all"), o.call.Given("partition"); {
	case !o.All || o.selection.Partitions == nil:
	case all && some:
		return fmt.Errorf(conflict, "-a and -p")
	case all:
		o.selection.Partitions = nil
	case some:
		o.All = false
	default:
		return fmt.Errorf(conflict, "SINFO_ALL and SINFO_PARTITION")
	}
	return nil
}

func (o *options) fillDefaults() {
	if o.reasons && o.selection.States == nil {
		o.selection.States = func(s node.State) bool { return s.Has(node.Drain) || s.Base() == node.Down }
	}
	o.Sort = cmp.Or(o.Sort, format.Either(o.selection.EachNode, "N", "#P,-t"))
	o.Sort = strings.ReplaceAll(o.Sort, "#P", sinfoview.ConfiguredOrder)
	switch {
	case o.JSON:
		o.Format = sinfoview.JSONGrouping
		o.Named = true
		o.selection.Exact = true
	case o.Format != "":
	case o.summary:
		o.Format = "%#P %.5a %.10l %.16F %N"
	case o.selection.EachNode && o.Long:
		o.Format = "%#9N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
	case o.selection.EachNode:
		o.Format = "%#9N %.6D %.#P %6t"
	case o.reasons && o.Long:
		o.Format = "%20E %12U %19H %6t %N"
	case o.reasons:
		o.Format = "%20E %9u %19H %N"
	case os.Getenv("SINFO_FORMAT") != "":
		o.Format = os.Getenv("SINFO_FORMAT")
	case o.Long:
		o.Format = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %.11i %N"
	default:
		o.Format = "%#P %.5a %.10l %.6D %.6t %N"
	}
}

func (o *options) listReservations(v *view.Cluster, times units.TimeFormat) error {
	c, now := o.call, time.Now().Unix()
	if o.JSON {
		return c.WriteDocument(v.Config.ClusterName,
			slurmjson.ListOf("reservations", format.Each(v.Reservations, v.ReservationJSON)))
	}
	if len(v.Reservations) == 0 {
		fmt.Fprintln(c.Out, "No reservations in the system")
		return nil
	}
	layout := sinfoview.ReservationLayout(times, now)
	layout.Fit(v.Reservations)
	layout.Write(c.Out, v.Reservations, !o.NoHeader)
	return nil
}
