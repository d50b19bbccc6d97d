// Package sshare shows each association's shares, usage and place in the Fair Tree.
package sshare

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/acctopt"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sshareview"
)

// Command is sshare.
var Command = &cli.Command{
	Name: "sshare", Slurm: true, Query: true, Summary: "Show shares, usage and fair-share factors.",
	Details:   "FairShare is from 0 to 1: the higher it is, the sooner the user's jobs start.",
	Options:   func() []getopt.Spec { return cli.Specs(optionTable()) },
	Reference: func() []cli.Terms { return []cli.Terms{cli.FieldTerms("Fields", new(sshareview.Tree).Fields())} },
	Run:       run,
}

type options struct {
	acctopt.Table
	accounts, users  []string
	format, clusters string

	all, onlyUsers, long, partitions, help bool
}

func optionTable() []cli.Option[options] {
	table := func(o *options) *acctopt.Table { return &o.Table }
	return slices.Concat(acctopt.PlainOptions(table), acctopt.JSONOptions(table), []cli.Option[options]{
		cli.Switch("all", 'a', "show all users", func(o *options) *bool { return &o.all }),
		{
			Spec: getopt.Spec{Long: "accounts", Short: 'A', Value: "NAMES", Help: "show these accounts"},
			Set:  cli.Names(func(o *options) *[]string { return &o.accounts }),
		},
		{
			Spec: getopt.Spec{Long: "users", Short: 'u', Value: "NAMES", Help: "show these users (default: you)"},
			Set:  cli.Names(func(o *options) *[]string { return &o.users }),
		},
		cli.Switch("Users", 'U', "leave out the accounts' own lines", func(o *options) *bool { return &o.onlyUsers }),
		cli.Switch("long", 'l', "show more columns", func(o *options) *bool { return &o.long }),
		cli.Switch("partition", 'm', "show partitions", func(o *options) *bool { return &o.partitions }),
		{
			Spec: getopt.Spec{Long: "format", Short: 'o', Value: "FIELDS", Help: "choose columns, as NAME[%[-]WIDTH],..."},
			Set:  cli.Text(func(o *options) *string { return &o.format }),
		},
		cli.Switch("helpformat", 'e', "list the fields", func(o *options) *bool { return &o.help }),
		{
			Spec: getopt.Spec{
				Long: "clusters", Short: 'M', Aliases: []string{"cluster"}, Value: "NAMES", Help: "this cluster's name, or all",
			},
			Set: cli.Text(func(o *options) *string { return &o.clusters }),
		},
	})
}

func run(ctx context.Context, c *cli.Call) error {
	o, tree := &options{}, &sshareview.Tree{}
	operands, err := cli.Parse(c, optionTable(), o, getopt.Anywhere)
	switch {
	case err != nil:
		return err
	case o.help:
		return cli.HelpFields(c, tree.Fields().Names())
	case len(operands) > 0:
		return fault.Hintf(fault.Kind("Unknown argument: "+operands[0]), "name users with -u and accounts with -A")
	}
	layout, err := tree.Fields().Table(o.columns(false), o.Style)
	if err != nil {
		return err
	}
	answer, err := fetch.Accounts(client.New()).GetAccounts(ctx, &api.GetAccountsRequest{Shares: true})
	if err != nil {
		return err
	}
	if err := cli.CheckCluster(o.clusters, answer.Cluster); err != nil {
		return err
	}
	if o.clusters != "" && !o.NoHeader && !o.JSON {
		fmt.Fprintln(c.Out, "CLUSTER:", answer.Cluster)
	}
	if len(o.users) == 0 {
		me, _ := users.ByID(uint32(os.Getuid()))
		o.users = []string{me.Name}
	} else {
		o.users = users.WithAliases(o.users)
	}
	if tree.Classic = answer.Priority.GetNoFairTree(); tree.Classic {
		if layout, err = tree.Fields().Table(o.columns(true), o.Style); err != nil {
			return err
		}
	}
	tree.Cluster = answer.Cluster
	tree.Directory = account.NewDirectory(answer.Book)
	tree.Standings = slices.DeleteFunc(answer.Standings, o.hides)
	if o.JSON {
		return c.WriteDocument(answer.Cluster, tree.JSON())
	}
	tree.Write(c.Out, layout, !o.NoHeader)
	return nil
}

func (o *options) columns(classic bool) string {
	long := ",NormUsage,EffectvUsage,FairShare" + format.Either(classic, "", ",LevelFS") + ",GrpTRESMins,TRESRunMins"
	return cmp.Or(o.format, "Account,User"+format.Either(o.partitions, ",Partition", "")+",RawShares,NormShares,RawUsage"+
		format.Either(o.long, long, ",EffectvUsage,FairShare"))
}

func (o *options) hides(s *api.Standing) bool {
	a := s.Association
	isAccount := func(name string) bool { return strings.EqualFold(name, a.Account) }
	if len(o.accounts) > 0 && !slices.ContainsFunc(o.accounts, isAccount) {
		return true
	}
	if a.User == "" {
		return o.onlyUsers
	}
	return !o.all && !slices.Contains(o.users, a.User)
}
