// Package sreport totals what users and accounts held over a period.
package sreport

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/acctopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sreportview"
)

// Command is sreport.
var Command = &cli.Command{
	Name: "sreport", Slurm: true, Query: true, Summary: "Total the usage of users and accounts over a period.",
	Operands: "REPORT [KEY=VALUE...]",
	Details: `Reports:
  cluster Utilization
  cluster AccountUtilizationByUser [Tree]
  cluster UserUtilizationByAccount
  cluster UserUtilizationByWCKey | WCKeyUtilizationByUser [WCKeys=NAMES]
  user TopUsage [TopCount=N] [Group]
  job SizesByAccount | SizesByWCKey | SizesByAccountAndWCKey [Grouping=N,...] [FlatView] [PrintJobCount] [Partitions=NAMES]

All take Start=, End= (yesterday by default), Accounts=, Users= and Format=.`,
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

const hour = 3600

type options struct {
	sreportview.Report

	call     *cli.Call
	table    acctopt.Table
	clusters string
}

func optionTable() []cli.Option[options] {
	return append(acctopt.PlainOptions(func(r *options) *acctopt.Table { return &r.table }), []cli.Option[options]{
		{
			Spec: getopt.Spec{
				Long: "time", Short: 't', Value: "UNIT", Help: "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer",
			},
			Set: func(r *options, value string) error {
				var ok bool
				r.Unit, ok = manage.Lookup(sreportview.TimeUnits[:], value, func(u sreportview.TimeUnit) string {
					return u.Name
				})
				if !ok {
					return fault.New(fault.Kind("unknown time format " + value))
				}
				return nil
			},
		},
		{
			Spec: getopt.Spec{
				Long: "tres", Short: 'T', Value: "NAMES", Help: "report these resources, or ALL (default: cpu)",
				Variable: "SREPORT_TRES",
			},
			Set: cli.Names(func(r *options) *[]string { return &r.Tres }),
		},
		{
			Spec: getopt.Spec{
				Long: "cluster", Short: 'M', Value: "NAMES", Help: "this cluster's name, or all", Variable: "SREPORT_CLUSTER",
			},
			Set: cli.Text(func(r *options) *string { return &r.clusters }),
		},
		{Spec: getopt.Spec{Long: "all_clusters", Short: 'a', Aliases: []string{"local", "federation"}}, Set: cli.Accept[options]},
		{Spec: getopt.Spec{Long: "quiet", Short: 'Q'}, Set: cli.Accept[options]},
	}...)
}

func run(ctx context.Context, c *cli.Call) error {
	now := time.Now()
	r := &options{call: c, Report: sreportview.Report{Out: c.Out, Unit: sreportview.TimeUnits[0], TopCount: 10}}
	r.Start = cli.Midnight(now).AddDate(0, 0, -1).Unix()
	r.End = cli.Midnight(now).Unix()
	words, err := cli.ParseWithVariables(c, optionTable(), r)
	if err != nil {
		return err
	}
	all := sreportview.Kinds()
	i := slices.IndexFunc(all, func(k sreportview.Kind) bool {
		return len(words) >= 2 && manage.Abbreviates(words[0], k.Family) && manage.Abbreviates(words[1], k.Name)
	})
	if i < 0 {
		names := slices.Collect(format.Each(all, func(k sreportview.Kind) string { return k.Family + " " + k.Name }))
		return fault.Hintf("Not a valid report", "the reports are %s", strings.Join(names, ", "))
	}
	for _, word := range words[2:] {
		if err := r.set(all[i], word, now); err != nil {
			return err
		}
	}
	// The history totals usage by the hour, so the period is widened to whole hours. It ends no later than this one.
	r.Start = r.Start / hour * hour
	r.End = (min(r.End, now.Unix()+1) + hour - 1) / hour * hour
	if r.Start >= r.End {
		return fault.Hintf("The period is empty", "End is midnight last night unless given; to include today, add End=now")
	}
	if err := r.load(ctx, all[i]); err != nil {
		return err
	}
	r.Style, r.NoHeader = r.table.Style, r.table.NoHeader
	return all[i].Write(&r.Report)
}

// set applies one KEY=VALUE or keyword that follows the report's name.
func (r *options) set(k sreportview.Kind, word string, now time.Time) (err error) {
	key, value, found := strings.Cut(word, "=")
	keys := strings.Fields("Start End Format Clusters All_Clusters " + k.Keys)
	slices.Sort(keys)
	key, _ = manage.Lookup(keys, key, strings.Clone)
	flags := map[string]*bool{
		"Tree": &r.Tree, "Group": &r.Group, "FlatView": &r.Flat, "PrintJobCount": &r.JobCount,
		"All_Clusters": new(bool), // there is only one
	}
	if flag := flags[key]; flag != nil && !found {
		*flag = true
		return nil
	}
	switch format.Either(found, key, "") {
	case "Start":
		r.Start, err = cli.ParseTime(r.call, value, now)
	case "End":
		r.End, err = cli.ParseTime(r.call, value, now)
	case "Format":
		r.Format = value
	case "Clusters":
		r.clusters = value
	case "Grouping":
		r.Grouping = value
	case "Accounts":
		r.Accounts = append(r.Accounts, format.SplitList(strings.ToLower(value))...)
	case "Users":
		r.Users = append(r.Users, users.WithAliases(format.SplitList(value))...)
	case "Partitions":
		r.Partitions = append(r.Partitions, format.SplitList(value)...)
	case "WCKeys":
		r.WCKeys = append(r.WCKeys, format.SplitList(value)...)
	case "TopCount":
		if r.TopCount, err = strconv.Atoi(value); err != nil || r.TopCount < 1 {
			return fault.Hintf(fault.Kind("Bad value: "+word), "it is a whole number, at least 1")
		}
	default:
		return fault.Hintf(fault.Kind("Unknown condition: "+word), "%s takes %s", k.Name, strings.Join(keys, ", "))
	}
	return err
}

// load fetches the accounts and the usage, and checks --tres against them.
func (r *options) load(ctx context.Context, k sreportview.Kind) error {
	cluster := client.New()
	r.Runs = func(query *api.ListRunsRequest) iter.Seq2[*api.ListRunsResponse, error] {
		return fetch.Runs(ctx, cluster, query)
	}
	answer, err := fetch.Accounts(cluster).GetAccounts(ctx, &api.GetAccountsRequest{})
	if err != nil {
		return err
	}
	r.Cluster = answer.Cluster
	r.Directory = account.NewDirectory(answer.Book)
	r.NamedTres = len(r.Tres) > 0
	if err := cli.CheckCluster(r.clusters, r.Cluster); err != nil {
		return err
	}
	r.Tres = format.SplitList(cmp.Or(strings.ToLower(strings.Join(r.Tres, ",")), job.TresCPU))
	if slices.Contains(r.Tres, "all") {
		r.Tres = answer.Tres
	}
	request := &api.GetUsageRequest{Start: r.Start, End: r.End, Tres: r.Tres, Planned: k.Name == "Utilization"}
	r.Usage, err = fetch.History(cluster).GetUsage(ctx, request)
	if err != nil {
		return err
	}
	for i, name := range r.Tres {
		if !slices.Contains(answer.Tres, name) && r.Usage.Supplies[i].Count+r.Usage.Supplies[i].AllocatedSeconds == 0 {
			return fault.Unknown("No valid TRES given", "resource", name, answer.Tres)
		}
	}
	return nil
}
