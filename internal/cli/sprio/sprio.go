// Package sprio shows the factors of waiting jobs' priorities.
package sprio

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sprio.
var Command = &cli.Command{
	Name: "sprio", Slurm: true, Summary: "Show what makes up the priority of each waiting job.",
	Options:   func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms { return []cli.Terms{listing.Terms("Fields", fields())} },
	Run:       run,
}

type options struct {
	listing.Table
	filter              *api.JobFilter
	byID, norm, weights bool
}

func optionTable() []cli.Option[options] {
	table := []cli.Option[options]{
		{Spec: getopt.Spec{Long: "jobs", Short: 'j', Value: "IDS", Optional: true, Help: "only these jobs"}, Set: (*options).setJobs},
		{Spec: getopt.Spec{Long: "user", Short: 'u', Aliases: []string{"users"}, Value: "NAMES", Help: "only these users' jobs"}, Set: (*options).setUsers},
		{
			Spec: getopt.Spec{Long: "partition", Short: 'p', Value: "NAMES", Help: "only these partitions"},
			Set:  listing.Names(func(o *options) *[]string { return &o.filter.Partitions }),
		},
		{Spec: getopt.Spec{Long: "norm", Short: 'n', Help: "show the factors before they are weighted"}, Set: listing.Flag(func(o *options) *bool { return &o.norm })},
		{Spec: getopt.Spec{Long: "weights", Short: 'w', Help: "show the weights"}, Set: listing.Flag(func(o *options) *bool { return &o.weights })},
		{Spec: getopt.Spec{Long: "sibling"}, Set: listing.Accept[options]},
		{Spec: getopt.Spec{Long: "verbose", Short: 'v'}},
	}
	for _, shared := range listing.TableOptions(func(o *options) *listing.Table { return &o.Table }) {
		switch shared.Long {
		case "format", "sort", "long", "noheader", "clusters", "local", "federation":
			table = append(table, shared)
		}
	}
	return table
}

func (o *options) setJobs(list string) (err error) {
	o.byID = true
	o.filter.Jobs, err = job.ParseRefs(list)
	return err
}

func (o *options) setUsers(list string) error {
	for _, name := range cli.Words(list) {
		user, ok := users.ByName(name)
		if !ok {
			return fault.New(fault.Kind("Invalid user: " + name))
		}
		o.filter.Uids = append(o.filter.Uids, user.UID)
	}
	return nil
}

func run(ctx context.Context, c *cli.Call) error {
	o := &options{filter: &api.JobFilter{}}
	operands, err := listing.Parse(c, optionTable(), o)
	if err == nil && o.byID && len(operands) > 0 {
		err, operands = o.setJobs(operands[0]), operands[1:]
	}
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		return fault.Hintf(fault.Kind("Unrecognized option: "+operands[0]), "name jobs with -j")
	}
	rows, head, err := fetch(ctx, o.filter)
	if err == nil {
		err = listing.CheckCluster(o.Clusters, head.cluster)
	}
	switch {
	case err != nil:
		return err
	case head.weights.Type == api.PriorityType_PRIORITY_BASIC:
		c.Linef("You are not running a supported priority plugin\n(priority/basic).\nOnly 'priority/multifactor' is supported.")
		c.Hintf("under priority/basic, jobs wait in order of submission; sprio also serves priority/adaptive")
		return cli.Exit(1)
	case o.weights:
		rows = []row{head}
	case len(rows) == 0 && (len(o.filter.Jobs) > 0 || len(o.filter.Uids) > 0):
		fmt.Fprintln(c.Out, "Unable to find jobs matching user/id(s) specified")
		return nil
	}
	o.Format = cmp.Or(o.Format, os.Getenv("SPRIO_FORMAT"), o.defaultFormat(head.weights))
	layout, order, err := listing.Arrange(c, &o.Table, fields(), "job")
	if err != nil {
		return err
	}
	order.Sort(rows)
	layout.Write(c.Out, rows, !o.NoHeader)
	return nil
}

// fetch returns the jobs' rows, and the row of weights.
func fetch(ctx context.Context, filter *api.JobFilter) (rows []row, head row, err error) {
	cluster := client.New()
	service := apiconnect.NewSchedulingClient(cluster.HTTP(), client.URL, cluster.Options())
	for page, err := range client.Stream(ctx, service.ListPriorities, &api.ListPrioritiesRequest{Filter: filter}) {
		if err != nil {
			return nil, head, err
		}
		head = row{weights: page.Weights, cluster: page.Cluster}
		for _, p := range page.Priorities {
			rows = append(rows, row{p, page.Weights, page.Cluster})
		}
	}
	return rows, head, nil
}

// defaultFormat leaves out the factors that have no weight, unless it is long.
func (o *options) defaultFormat(weights *api.PriorityPolicy) string {
	columns := []string{"%.15i", "%9r"}
	add := func(wanted bool, weighted, normalised string) {
		if column := format.Either(o.norm, normalised, weighted); wanted && column != "" {
			columns = append(columns, column)
		}
	}
	add(o.Long || len(o.filter.Uids) > 0, "%.8u", "%.8u")
	add(o.Long, "%.8o", "%.8o")
	add(true, "%.10Y", "%10y")
	add(true, "%.10S", "")
	for _, f := range factors() {
		add(o.Long && f.letter == 'Q', "%.10n", "%.10n")
		add(o.Long || f.weight(weights) > 0, "%.10"+string(f.letter), "%10"+strings.ToLower(string(f.letter)))
	}
	add(o.Long, "%.11N", "")
	add(o.Long || len(weights.WeightTres) > 0, "%.20T", "%20t")
	return strings.Join(columns, " ")
}
