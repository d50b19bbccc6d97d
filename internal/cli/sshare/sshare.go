// Package sshare shows each association's shares, usage and place in the Fair Tree.
package sshare

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/cli/listing"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Command is sshare.
var Command = &cli.Command{
	Name: "sshare", Slurm: true, Summary: "Show shares, usage and fair-share factors.",
	Details:   "FairShare is from 0 to 1: the higher it is, the sooner the user's jobs start.",
	Options:   func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms { return []cli.Terms{listing.Terms("Fields", new(options).fields())} },
	Run:       run,
}

type options struct {
	ledger.Table
	accounts, users           []string
	format, clusters, cluster string
	// margins are by the ids of associations.
	margins map[uint32]int

	all, onlyUsers, long, partitions, help bool
}

func optionTable() []cli.Option[options] {
	table := func(o *options) *ledger.Table { return &o.Table }
	return slices.Concat(ledger.PlainOptions(table), ledger.JSONOptions(table), []cli.Option[options]{
		{Spec: getopt.Spec{Long: "all", Short: 'a', Help: "show all users"}, Set: listing.Flag(func(o *options) *bool { return &o.all })},
		{Spec: getopt.Spec{Long: "accounts", Short: 'A', Value: "NAMES", Help: "show these accounts"}, Set: listing.Names(func(o *options) *[]string { return &o.accounts })},
		{Spec: getopt.Spec{Long: "users", Short: 'u', Value: "NAMES", Help: "show these users (default: you)"}, Set: listing.Names(func(o *options) *[]string { return &o.users })},
		{Spec: getopt.Spec{Long: "Users", Short: 'U', Help: "leave out the accounts' own lines"}, Set: listing.Flag(func(o *options) *bool { return &o.onlyUsers })},
		{Spec: getopt.Spec{Long: "long", Short: 'l', Help: "show more columns"}, Set: listing.Flag(func(o *options) *bool { return &o.long })},
		{Spec: getopt.Spec{Long: "partition", Short: 'm', Help: "show partitions"}, Set: listing.Flag(func(o *options) *bool { return &o.partitions })},
		{Spec: getopt.Spec{Long: "format", Short: 'o', Value: "FIELDS", Help: "choose columns, as NAME[%[-]WIDTH],..."}, Set: listing.Text(func(o *options) *string { return &o.format })},
		{Spec: getopt.Spec{Long: "helpformat", Short: 'e', Help: "list the fields"}, Set: listing.Flag(func(o *options) *bool { return &o.help })},
		{
			Spec: getopt.Spec{Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAMES", Help: "this cluster's name, or all"},
			Set:  listing.Text(func(o *options) *string { return &o.clusters }),
		},
	})
}

func run(ctx context.Context, c *cli.Call) error {
	o := &options{}
	operands, err := cli.Parse(c, optionTable(), o, getopt.Anywhere)
	switch {
	case err != nil:
		return err
	case o.help:
		return ledger.HelpFields(c, o.fields().Names())
	case len(operands) > 0:
		return fault.Hintf(fault.Kind("Unknown argument: "+operands[0]), "name users with -u and accounts with -A")
	}
	columns := "Account,User" + format.Either(o.partitions, ",Partition", "") + ",RawShares,NormShares,RawUsage" +
		format.Either(o.long, ",NormUsage,EffectvUsage,FairShare,LevelFS,GrpTRESMins,TRESRunMins", ",EffectvUsage,FairShare")
	layout, err := o.fields().Table(cmp.Or(o.format, columns), o.Style)
	if err != nil {
		return err
	}
	answer, err := ledger.Accounts().GetAccounts(ctx, &api.GetAccountsRequest{Shares: true})
	if err != nil {
		return err
	}
	if err := listing.CheckCluster(o.clusters, answer.Cluster); err != nil {
		return err
	}
	if o.cluster = answer.Cluster; o.clusters != "" && !o.NoHeader && !o.JSON {
		fmt.Fprintln(c.Out, "CLUSTER:", o.cluster)
	}
	if len(o.users) == 0 {
		me, _ := users.ByID(uint32(os.Getuid()))
		o.users = []string{me.Name}
	}
	standings := slices.DeleteFunc(answer.Standings, o.hides)
	if o.JSON {
		return o.writeJSON(c, account.NewDirectory(answer.Book), standings)
	}
	o.indent(account.NewDirectory(answer.Book), standings)
	layout.Write(c.Out, standings, !o.NoHeader)
	return nil
}

// indent sets each line in by the accounts above it that are shown.
func (o *options) indent(d *account.Directory, standings []*api.Standing) {
	o.margins = map[uint32]int{}
	for _, s := range standings {
		o.margins[s.Association.Id] = 0
		if above, shown := o.margins[d.Parent(s.Association).GetId()]; shown {
			o.margins[s.Association.Id] = above + 1
		}
	}
}

func (o *options) writeJSON(c *cli.Call, d *account.Directory, standings []*api.Standing) error {
	shares, total := make([]listing.Object, len(standings)), uint64(0)
	for i, s := range standings {
		a := s.Association
		total += uint64(a.Shares)
		shares[i] = listing.Object{
			"id": a.Id, "cluster": o.cluster, "name": cmp.Or(a.User, a.Account), "parent": d.Parent(a).GetAccount(), "partition": a.Partition,
			"type":   listing.Flags(format.Either(a.User == "", "ASSOCIATION", "USER")),
			"shares": format.Set(a.Shares), "shares_normalized": format.SetReal(s.Share),
			"usage": int64(s.Usage), "usage_normalized": format.SetReal(s.NormalUsage), "effective_usage": format.SetReal(s.EffectiveUsage),
			"fairshare": listing.Object{"factor": format.SetReal(s.FairShare), "level": format.SetReal(account.LevelFairShare(s))},
		}
	}
	return format.JSONValue(c, o.cluster, "shares", listing.Object{"shares": shares, "total_shares": total})
}

func (o *options) hides(s *api.Standing) bool {
	a := s.Association
	if len(o.accounts) > 0 && !slices.ContainsFunc(o.accounts, func(name string) bool { return strings.EqualFold(name, a.Account) }) {
		return true
	}
	if a.User == "" {
		return o.onlyUsers
	}
	return !o.all && !slices.Contains(o.users, a.User)
}

func decimal(n float64) string { return format.Either(math.IsInf(n, 1), "inf", fmt.Sprintf("%f", n)) }

func minutes(list []*api.Weight) string {
	return listing.Join(list, func(w *api.Weight) string { return w.Tres + "=" + format.Int(int64(w.Weight)) })
}

func (o *options) fields() format.Fields[*api.Standing] {
	// The top of the tree has no siblings to be compared with.
	below := func(s *api.Standing, text string) string { return format.Either(s.Depth > 0, text, "") }
	return format.Fields[*api.Standing]{
		ledger.Column("Account", -20, func(s *api.Standing) string {
			return strings.Repeat(" ", o.margins[s.Association.Id]) + s.Association.Account
		}),
		ledger.Column("Cluster", 10, func(*api.Standing) string { return o.cluster }),
		ledger.Column("EffectvUsage", 13, func(s *api.Standing) string { return decimal(s.EffectiveUsage) }),
		ledger.Column("FairShare", 10, func(s *api.Standing) string { return format.Either(s.Association.User == "", "", decimal(s.FairShare)) }),
		ledger.Column("GrpTRESMins", 30, func(s *api.Standing) string {
			return account.LimitText(s.Association.Limits, api.LimitKind_GRP_TRES_MINS)
		}),
		ledger.Column("GrpTRESRaw", 30, func(s *api.Standing) string { return minutes(s.UsedMinutes) }),
		ledger.Column("ID", 6, func(s *api.Standing) string { return format.Int(s.Association.Id) }),
		ledger.Column("LevelFS", 10, func(s *api.Standing) string { return below(s, decimal(account.LevelFairShare(s))) }),
		ledger.Column("NormShares", 11, func(s *api.Standing) string { return cmp.Or(below(s, decimal(s.Share)), decimal(0)) }),
		ledger.Column("NormUsage", 11, func(s *api.Standing) string { return below(s, decimal(s.NormalUsage)) }),
		ledger.Column("Partition", 12, func(s *api.Standing) string { return s.Association.Partition }),
		ledger.Column("RawShares", 10, func(s *api.Standing) string { return below(s, account.SharesText(s.Association)) }),
		ledger.Column("RawUsage", 11, func(s *api.Standing) string { return format.Int(int64(math.Round(s.Usage))) }),
		ledger.Column("TRESRunMins", 30, func(s *api.Standing) string { return minutes(s.RunningMinutes) }),
		ledger.Column("User", 10, func(s *api.Standing) string { return s.Association.User }),
	}
}
