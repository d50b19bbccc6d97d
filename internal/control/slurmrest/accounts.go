package slurmrest

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sshareview"
)

// The parameters of the listings. A key is a condition of `sacctmgr show` or, for a boolean, a keyword.
// Sluice keeps no deleted records and always lists coordinators, so those switches change nothing.

func accountQuery() []field {
	return []field{
		{path: "description", key: "Descriptions"},
		{path: "with_assocs", kind: boolean, key: "WithAssociations"},
		{path: "WithAssociations", kind: boolean, key: "WithAssociations"},
		{path: "with_coords", kind: boolean}, {path: "WithCoordinators", kind: boolean},
		{path: "with_deleted", kind: boolean}, {path: "DELETED", kind: boolean},
	}
}

func userQuery() []field {
	return []field{
		{path: "admin_level", key: "AdminLevel"},
		{path: "default_account", key: "DefaultAccount"},
		{path: "with_assocs", kind: boolean, key: "WithAssociations"},
		{path: "with_coords", kind: boolean}, {path: "with_deleted", kind: boolean},
	}
}

func qosQuery() []field {
	return []field{
		{path: "description", key: "Descriptions"}, {path: "id", key: "Ids"}, {path: "name", key: "Names"},
		{path: "preempt_mode", key: "PreemptMode"},
		{path: "with_deleted", kind: boolean}, {path: "Include deleted QOS", kind: boolean},
	}
}

func associationConditions() []field {
	return []field{
		{path: "account", key: "Accounts"}, {path: "cluster", key: "Clusters"}, {path: "default_qos", key: "DefaultQOS"},
		{path: "id", key: "Ids"}, {path: "parent_account", key: "Parents"}, {path: "partition", key: "Partitions"},
		{path: "qos", key: "QOSLevel"}, {path: "user", key: "Users"},
	}
}

func associationQuery() []field {
	return append(associationConditions(),
		field{path: "Include deleted associations", kind: boolean},
		field{path: "Filter to only defaults", kind: boolean, key: "OnlyDefaults"},
		field{path: "Include the raw QOS or delta_qos", kind: boolean, key: "WithRawQOSLevel"},
		field{path: "Include sub acct information", kind: boolean, key: "WithSubAccounts"},
		field{path: "Exclude limits from parents", kind: boolean, key: "WOPLimits"})
}

// showAccounts is `sacctmgr show` with --json.
func showAccounts(answer *api.GetAccountsResponse, entity api.Entity, words ...string) (_ document, found bool, _ error) {
	q := &sacctmgrview.Query{Entity: entity, Cluster: answer.Cluster, Tres: answer.Tres}
	q.Directory = account.NewDirectory(answer.Book)
	q.Read(words)
	manage.ReplaceUsers(entity, q.Where, users.WithAliases)
	rows, err := q.Rows()
	return q.JSON(rows), len(rows) > 0, err
}

// listing returns the operation that lists an entity.
func listing(entity api.Entity) func(*call) (document, error) {
	return func(c *call) (document, error) {
		var words []string
		for _, name := range c.operands() {
			words = append(words, "Names="+name)
		}
		for _, v := range c.query {
			if v.key != "" && v.kind == boolean && v.on() {
				words = append(words, v.key)
			} else if v.key != "" && v.kind != boolean && v.text() != "" {
				words = append(words, v.key+"="+v.text())
			}
		}
		answer, err := c.accounts().GetAccounts(c.ctx, &api.GetAccountsRequest{})
		if err != nil {
			return document{}, err
		}
		d, found, err := showAccounts(answer, entity, words...)
		if !found && err == nil {
			c.warnf("", "the query found nothing")
		}
		return d, err
	}
}

func tresOf(tracked []string) document {
	return slurmjson.ListOf("TRES", slices.Values(view.AllTres(tracked)))
}

func (c *call) getTres() (document, error) {
	answer, err := c.accounts().GetAccounts(c.ctx, &api.GetAccountsRequest{})
	return tresOf(answer.GetTres()), err
}

func sharesOf(answer *api.GetAccountsResponse) document {
	tree := &sshareview.Tree{Cluster: answer.Cluster, Directory: account.NewDirectory(answer.Book), Standings: answer.Standings}
	return tree.JSON()
}

func (c *call) getShares() (document, error) {
	answer, err := c.accounts().GetAccounts(c.ctx, &api.GetAccountsRequest{Shares: true})
	if err != nil {
		return document{}, err
	}
	accounts, names := c.query.get("accounts").split(), c.query.get("users").split()
	answer.Standings = slices.DeleteFunc(answer.Standings, func(s *api.Standing) bool {
		a := s.Association
		isAccount := func(name string) bool { return strings.EqualFold(name, a.Account) }
		return len(accounts) > 0 && !slices.ContainsFunc(accounts, isAccount) ||
			len(names) > 0 && a.User != "" && !slices.Contains(names, a.User)
	})
	return sharesOf(answer), nil
}
