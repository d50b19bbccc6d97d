// Package sreport totals what users and accounts held over a period.
package sreport

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sreport.
var Command = &cli.Command{
	Name: "sreport", Slurm: true, Summary: "Total the usage of users and accounts over a period.", Operands: "REPORT [KEY=VALUE...]",
	Details: `Reports:
  cluster Utilization
  cluster AccountUtilizationByUser [Tree]
  cluster UserUtilizationByAccount
  user TopUsage [TopCount=N] [Group]
  job SizesByAccount [Grouping=N,...] [FlatView] [PrintJobCount] [Partitions=NAMES]

All take Start=, End= (yesterday by default), Accounts=, Users= and Format=.`,
	Options: func() []getopt.Spec { return cli.Specs(optionTable()) },
	Run:     run,
}

const hour = 3600

// report is one run of the command.
type report struct {
	*cli.Call
	ledger.Table
	unit                        timeUnit
	tres                        []string
	clusters, format, grouping  string
	accounts, users, partitions []string
	start, end                  int64
	topCount                    int

	namedTres, tree, group, flat, jobCount bool

	cluster   string
	directory *account.Directory
	usage     *api.GetUsageResponse
}

type timeUnit struct {
	names, title string
	seconds      float64
	percent      bool
}

var timeUnits = [...]timeUnit{
	{"Minutes", "Minutes", 60, false}, {"Seconds", "Seconds", 1, false}, {"Hours", "Hours", hour, false}, {"Percent", "Percentage of Total", 0, true},
	{"SecPer", "Seconds/Percentage of Total", 1, true}, {"MinPer", "Minutes/Percentage of Total", 60, true}, {"HourPer", "Hours/Percentage of Total", hour, true},
}

func optionTable() []cli.Option[report] {
	return append(ledger.PlainOptions(func(r *report) *ledger.Table { return &r.Table }), []cli.Option[report]{
		{Spec: getopt.Spec{Long: "time", Short: 't', Value: "UNIT", Help: "Seconds, Minutes, Hours, Percent, SecPer, MinPer or HourPer"}, Set: func(r *report, value string) error {
			var ok bool
			if r.unit, ok = account.Lookup(timeUnits[:], value, func(u timeUnit) string { return u.names }); !ok {
				return fault.New(fault.Kind("unknown time format " + value))
			}
			return nil
		}},
		{Spec: getopt.Spec{Long: "tres", Short: 'T', Value: "NAMES", Help: "report these resources, or ALL (default: cpu)", Variable: "SREPORT_TRES"}, Set: listing.Names(func(r *report) *[]string { return &r.tres })},
		{Spec: getopt.Spec{Long: "cluster", Short: 'M', Value: "NAMES", Help: "this cluster's name, or all", Variable: "SREPORT_CLUSTER"}, Set: listing.Text(func(r *report) *string { return &r.clusters })},
		{Spec: getopt.Spec{Long: "all_clusters", Short: 'a', Aliases: []string{"local", "federation"}}, Set: listing.Accept[report]},
		{Spec: getopt.Spec{Long: "quiet", Short: 'Q'}, Set: listing.Accept[report]},
	}...)
}

// kind is a report, with the keys that it takes besides the common ones.
type kind struct {
	family, name, keys string
	write              func(*report, context.Context) error
}

func kinds() []kind {
	return []kind{
		{"cluster", "Utilization", "", (*report).utilization},
		{"cluster", "AccountUtilizationByUser", "Accounts Users Tree", (*report).byAccount},
		{"cluster", "UserUtilizationByAccount", "Accounts Users", (*report).byUser},
		{"user", "TopUsage", "Accounts Users Group TopCount", (*report).topUsers},
		{"job", "SizesByAccount", "Accounts Users Grouping FlatView PrintJobCount Partitions", (*report).sizes},
	}
}

func run(ctx context.Context, c *cli.Call) error {
	now := time.Now()
	r := &report{Call: c, unit: timeUnits[0], topCount: 10}
	r.start, r.end = ledger.Midnight(now).AddDate(0, 0, -1).Unix(), ledger.Midnight(now).Unix()
	words, err := listing.Parse(c, optionTable(), r)
	if err != nil {
		return err
	}
	all := kinds()
	i := slices.IndexFunc(all, func(k kind) bool {
		return len(words) >= 2 && account.Abbreviates(words[0], k.family) && account.Abbreviates(words[1], k.name)
	})
	if i < 0 {
		return fault.Hintf("Not a valid report", "the reports are %s", strings.ReplaceAll(listing.Join(all, func(k kind) string { return k.family + " " + k.name }), ",", ", "))
	}
	for _, word := range words[2:] {
		if err := r.set(all[i], word, now); err != nil {
			return err
		}
	}
	// Usage is kept by the hour, and none lies in the future.
	r.start, r.end = r.start/hour*hour, (min(r.end, now.Unix()+1)+hour-1)/hour*hour
	if r.start >= r.end {
		return fault.Hintf("The period is empty", "End is midnight last night unless given; to include today, add End=now")
	}
	if err := r.fetch(ctx); err != nil {
		return err
	}
	return all[i].write(r, ctx)
}

func (r *report) set(k kind, word string, now time.Time) (err error) {
	key, value, found := strings.Cut(word, "=")
	keys := strings.Fields("Start End Format Clusters All_Clusters " + k.keys)
	slices.Sort(keys)
	key, _ = account.Lookup(keys, key, strings.Clone)
	if flag := map[string]*bool{"Tree": &r.tree, "Group": &r.group, "FlatView": &r.flat, "PrintJobCount": &r.jobCount, "All_Clusters": new(bool)}[key]; flag != nil && !found {
		*flag = true
		return nil
	}
	switch format.Either(found, key, "") {
	case "Start":
		r.start, err = ledger.ParseTime(r.Call, value, now)
	case "End":
		r.end, err = ledger.ParseTime(r.Call, value, now)
	case "Format":
		r.format = value
	case "Clusters":
		r.clusters = value
	case "Grouping":
		r.grouping = value
	case "Accounts":
		r.accounts = append(r.accounts, cli.Words(strings.ToLower(value))...)
	case "Users":
		r.users = append(r.users, cli.Words(value)...)
	case "Partitions":
		r.partitions = append(r.partitions, cli.Words(value)...)
	case "TopCount":
		if r.topCount, err = strconv.Atoi(value); err != nil || r.topCount < 1 {
			return fault.Hintf(fault.Kind("Bad value: "+word), "it is a whole number, at least 1")
		}
	default:
		return fault.Hintf(fault.Kind("Unknown condition: "+word), "%s takes %s", k.name, strings.Join(keys, ", "))
	}
	return err
}

func (r *report) fetch(ctx context.Context) error {
	answer, err := ledger.Accounts().GetAccounts(ctx, &api.GetAccountsRequest{})
	if err != nil {
		return err
	}
	r.cluster, r.directory, r.namedTres = answer.Cluster, account.NewDirectory(answer.Book), len(r.tres) > 0
	if err := listing.CheckCluster(r.clusters, r.cluster); err != nil {
		return err
	}
	if r.tres = cli.Words(cmp.Or(strings.ToLower(strings.Join(r.tres, ",")), job.TresCPU)); slices.Contains(r.tres, "all") {
		r.tres = answer.Tres
	}
	if r.usage, err = ledger.History().GetUsage(ctx, &api.GetUsageRequest{Start: r.start, End: r.end, Tres: r.tres}); err != nil {
		return err
	}
	for i, name := range r.tres {
		if !slices.Contains(answer.Tres, name) && r.usage.Supplies[i].Count+r.usage.Supplies[i].AllocatedSeconds == 0 {
			return fault.Unknown("No valid TRES given", "resource", name, answer.Tres)
		}
	}
	return nil
}

// available is the resource-seconds that the cluster had in the period so far.
func (r *report) available(tres string) int64 {
	return r.usage.Supplies[slices.Index(r.tres, tres)].Seconds
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(1, whole)))
}

func (r *report) amount(seconds, whole int64) string {
	if r.unit.seconds == 0 {
		return percent(seconds, whole)
	}
	return fmt.Sprintf("%.0f", float64(seconds)/r.unit.seconds) + format.Either(r.unit.percent, "("+percent(seconds, whole)+")", "")
}

func (r *report) banner(title string, withLength bool, unit string) {
	if r.NoHeader {
		return
	}
	var times units.TimeFormat
	rule, length := strings.Repeat("-", 80), format.Either(withLength, fmt.Sprintf(" (%d secs)", r.end-r.start), "")
	fmt.Fprintf(r.Out, "%s\n%s %s - %s%s\n%s\n%[1]s\n", rule, title, times.Format(r.start), times.Format(r.end-1), length, unit)
}

func (r *report) usageUnit() string {
	return "Usage reported in " + format.Either(r.unit.seconds == 0, "", format.Either(r.namedTres, "TRES ", "CPU ")) + r.unit.title
}

// amounts returns a column that is wide enough for its values.
func amounts[T any](name string, least int, rows []T, text func(T) string) format.Field[T] {
	for _, row := range rows {
		least = max(least, len(text(row)))
	}
	return ledger.Column(name, least, text)
}
