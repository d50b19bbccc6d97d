// Package sinfo summarises nodes and partitions.
package sinfo

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sinfo.
var Command = &cli.Command{
	Name:    "sinfo",
	Slurm:   true,
	Summary: "Summarise the partitions and their nodes.",
	Details: "Nodes that agree in the columns shown share a line. --helpformat and --helpFormat list the columns.",
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms {
		return []cli.Terms{
			listing.Terms("Fields", fields()),
			{Title: "States", Words: stateNames()},
			{Title: "Variable for the default columns", Words: []string{"SINFO_FORMAT"}},
		}
	},
	Run: run,
}

func run(ctx context.Context, c *cli.Call) error {
	o := &options{call: c}
	operands, err := listing.Parse(c, optionTable(), o)
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		c.Notef("%q is ignored; name partitions with -p, and nodes with -n", operands[0])
	}
	o.fillDefaults()
	layout, order, err := listing.Arrange(c, &o.Table, fields(), "node")
	if err != nil {
		return err
	}
	cluster := client.New()
	return o.Repeat(ctx, c, func() error {
		all, err := listing.Nodes(ctx, cluster)
		if err != nil {
			return listing.Report(c, "slurm_load_partitions: ", err)
		}
		if err := o.Banner(c, all.Config.ClusterName); err != nil {
			return err
		}
		v := &view{all, format.Times(c, time.Now())}
		if o.reservations {
			return o.listReservations(v)
		}
		groups := o.groups(v, layout)
		order.Sort(groups)
		if o.JSON {
			partitions := slices.Collect(format.Each(all.Partitions, all.PartitionJSON))
			return format.JSON(c, all.Config.ClusterName, "sinfo", format.Each(groups, func(g *group) listing.Object { return g.json(partitions) }))
		}
		layout.Fit(groups)
		layout.Write(c.Out, groups, !o.NoHeader)
		return nil
	})
}

func (o *options) fillDefaults() {
	if o.reasons && o.states == nil {
		o.states = func(s listing.State) bool { return s.Has(listing.Drain) || s.Base() == listing.Down }
	}
	o.Sort = strings.ReplaceAll(cmp.Or(o.Sort, format.Either(o.eachNode, "N", "#P,-t")), "#P", configuredOrder)
	switch {
	case o.JSON:
		o.Format, o.Named, o.exact = jsonGrouping, true, true
	case o.Format != "":
	case o.summary:
		o.Format = "%#P %.5a %.10l %.16F %N"
	case o.eachNode && o.Long:
		o.Format = "%#9N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E"
	case o.eachNode:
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

func (o *options) listReservations(v *view) error {
	c, now := o.call, time.Now().Unix()
	if o.JSON {
		return format.JSON(c, v.Config.ClusterName, "reservations", format.Each(v.Reservations, v.ReservationJSON))
	}
	if len(v.Reservations) == 0 {
		fmt.Fprintln(c.Out, "No reservations in the system")
		return nil
	}
	type row = *api.Reservation
	layout, _ := format.Fields[row]{
		format.Text("", 'n', "RESV_NAME", func(r row) string { return r.Name }),
		format.Text("", 't', "STATE", func(r row) string { return listing.ReservationState(r, now) }),
		format.Text("", 'S', "START_TIME", func(r row) string { return v.times.Format(r.Start) }),
		format.Text("", 'e', "END_TIME", func(r row) string { return v.times.Format(r.End) }),
		format.Text("", 'd', "DURATION", func(r row) string { return units.Clock(r.End - r.Start) }).Spilling(func(row) bool { return true }),
		format.Text("", 'N', "NODELIST", func(r row) string { return format.Null(r.Nodes) }),
	}.Letters("%#n  %.8t  %.19S  %.19e  %.11d  %N")
	layout.Fit(v.Reservations)
	layout.Write(c.Out, v.Reservations, !o.NoHeader)
	return nil
}

// groups returns the lines to print: the selected nodes, gathered by what the layout shows.
func (o *options) groups(v *view, layout *format.Layout[*group]) (groups []*group) {
	telling := slices.DeleteFunc(slices.Clone(layout.Columns), func(c format.Column[*group]) bool {
		return slices.Contains(totals, c.Name) || !o.exact && slices.Contains(ranges, c.Name)
	})
	byKey := map[string]*group{}
	var key []byte
	for place, p := range v.Partitions {
		if len(o.partitions) > 0 && !slices.Contains(o.partitions, p.Name) || len(o.partitions) == 0 && !o.All && p.Concealed() {
			continue
		}
		members := slices.DeleteFunc(slices.Clone(p.Members), func(n *listing.Node) bool { return !o.selects(n) })
		if len(members) == 0 && !o.eachNode && (layout.Shows("Partition") || layout.Shows("PartitionName")) {
			groups = append(groups, &group{view: v, partition: p, place: place})
		}
		for i, n := range members {
			alone := group{v, p, place, members[i : i+1 : i+1]}
			key = key[:0]
			for _, column := range telling {
				key = append(append(key, column.Text(&alone)...), 0)
			}
			if g := byKey[string(key)]; g != nil && !o.eachNode {
				g.nodes = append(g.nodes, n)
			} else {
				byKey[string(key)], groups = &alone, append(groups, &alone)
			}
		}
	}
	for _, g := range groups { // partitions that share a line may share nodes
		slices.SortFunc(g.nodes, compareNodes)
		g.nodes = slices.Compact(g.nodes)
	}
	return groups
}

func (o *options) selects(n *listing.Node) bool {
	state := n.State()
	return (o.nodes == nil || o.nodes[n.Spec.Name]) && (o.states == nil || o.states(state)) &&
		(!o.dead || state.Has(listing.Silent)) && (!o.responding || !state.Has(listing.Silent))
}
