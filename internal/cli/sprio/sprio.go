// Package sprio shows the factors of waiting jobs' priorities.
package sprio

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/listopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sprioview"
)

// Command is sprio.
var Command = &cli.Command{
	Name: "sprio", Slurm: true, Query: true, Summary: "Show what makes up the priority of each waiting job.",
	Options:   func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms { return []cli.Terms{cli.FieldTerms("Fields", sprioview.Fields())} },
	Run:       run,
}

type options struct {
	listopt.Table
	filter              *api.JobFilter
	byID, norm, weights bool
}

func optionTable() []cli.Option[options] {
	table := []cli.Option[options]{
		{
			Spec: getopt.Spec{Long: "jobs", Short: 'j', Value: "IDS", Optional: true, Help: "only these jobs"},
			Set:  (*options).setJobs,
		},
		{
			Spec: getopt.Spec{
				Long: "user", Short: 'u', Aliases: []string{"users"}, Value: "NAMES", Help: "only these users' jobs",
			},
			Set: (*options).setUsers,
		},
		{
			Spec: getopt.Spec{Long: "partition", Short: 'p', Value: "NAMES", Help: "only these partitions"},
			Set:  cli.Names(func(o *options) *[]string { return &o.filter.Partitions }),
		},
		cli.Switch("norm", 'n', "show the factors before they are weighted", func(o *options) *bool { return &o.norm }),
		cli.Switch("weights", 'w', "show the weights", func(o *options) *bool { return &o.weights }),
		{Spec: getopt.Spec{Long: "sibling"}, Set: cli.Accept[options]},
	}
	for _, shared := range listopt.TableOptions(func(o *options) *listopt.Table { return &o.Table }) {
		switch shared.Long {
		case "format", "sort", "long", "noheader", "clusters", "local", "federation", "verbose":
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
	for _, name := range format.SplitList(list) {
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
	operands, err := cli.ParseWithVariables(c, optionTable(), o)
	if err == nil && o.byID && len(operands) > 0 {
		err, operands = o.setJobs(operands[0]), operands[1:]
	}
	if err != nil {
		return err
	}
	if len(operands) > 0 {
		return fault.Hintf(fault.Kind("Unrecognized option: "+operands[0]), "name jobs with -j")
	}
	o.Describe(c, []listopt.Setting{
		{"format     ", format.Null(o.Format)}, {"job_flag", format.Either(o.byID, "1", "0")},
		{"jobs", format.Null(format.Join(o.filter.Jobs, job.RefText))},
		{"partition", listopt.Typed(c, "partition", "(null)")}, {"users", listopt.Typed(c, "user", "(null)")},
	})
	rows, head, err := listPriorities(ctx, o.filter)
	if err == nil {
		err = cli.CheckCluster(o.Clusters, head.Cluster)
	}
	switch {
	case err != nil:
		return err
	case head.Weights.Type == api.PriorityType_PRIORITY_BASIC:
		c.Linef("You are not running a supported priority plugin")
		c.Linef("(priority/basic).")
		c.Linef("Only 'priority/multifactor' is supported.")
		c.Hintf("under priority/basic, jobs wait in order of submission; sprio also serves priority/adaptive")
		return cli.Exit(1)
	case o.weights:
		rows = []sprioview.Row{head}
	case len(rows) == 0 && (len(o.filter.Jobs) > 0 || len(o.filter.Uids) > 0):
		fmt.Fprintln(c.Out, "Unable to find jobs matching user/id(s) specified")
		return nil
	}
	columns := sprioview.Columns{Long: o.Long, Normalised: o.norm, User: len(o.filter.Uids) > 0}
	o.Format = cmp.Or(o.Format, os.Getenv("SPRIO_FORMAT"), columns.Format(head.Weights))
	layout, order, err := listopt.Parse(c, &o.Table, sprioview.Fields(), "job")
	if err != nil {
		return err
	}
	order.Sort(rows)
	layout.Write(c.Out, rows, !o.NoHeader)
	return nil
}

// listPriorities returns the jobs' rows, and the row of weights.
func listPriorities(ctx context.Context, filter *api.JobFilter) (rows []sprioview.Row, head sprioview.Row, err error) {
	cluster := client.New()
	service := fetch.Scheduling(cluster)
	for page, err := range client.Stream(ctx, service.ListPriorities, &api.ListPrioritiesRequest{Filter: filter}) {
		if err != nil {
			return nil, head, err
		}
		head = sprioview.Row{Weights: page.Weights, Cluster: page.Cluster}
		for _, p := range page.Priorities {
			rows = append(rows, sprioview.Row{JobPriority: p, Weights: page.Weights, Cluster: page.Cluster})
		}
	}
	return rows, head, nil
}
