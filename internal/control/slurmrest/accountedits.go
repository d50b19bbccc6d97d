package slurmrest

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
	"github.com/sluice-hpc/sluice/internal/slurm/view/sacctmgrview"
)

// The members of records. A key is a setting of `sacctmgr add` and `modify`.

func limitFields(ofQOS bool) (table []field) {
	for path, key := range sacctmgrview.LimitPaths(ofQOS) {
		table = append(table, field{path: path, kind: format.Either(strings.Contains(path, "tres"), tresList, number), key: key})
	}
	return table
}

func accountFields() []field {
	return []field{
		{path: "name", kind: name, key: "Names"},
		{path: "description", key: "Description"},
		{path: "organization", key: "Organization"},
		{path: "coordinators", kind: records, fields: []field{{path: "name", kind: name}, {path: "direct", kind: boolean}}},
		{path: "associations", kind: records, fields: associationNames()},
	}
}

func adminLevel(v value) (string, error) {
	return format.Either(v.text() == "Not Set", "", v.text()), nil
}

func userFields() []field {
	return []field{
		{path: "name", kind: name},
		{path: "administrator_level", kind: list, key: "AdminLevel", spell: adminLevel},
		{path: "default.account", kind: name, key: "DefaultAccount"},
		{path: "default.wckey", key: "DefaultWCKey"},
		{path: "associations", kind: records, fields: associationNames()},
		{path: "coordinators", kind: derived}, {path: "flags", kind: derived},
	}
}

func associationNames() []field {
	return []field{
		{path: "account", kind: name}, {path: "user", kind: name}, {path: "partition", kind: name},
		{path: "cluster", kind: name, key: "Clusters"}, {path: "id", kind: derived},
	}
}

func associationFields() []field {
	return slices.Concat(associationNames(), limitFields(false), []field{
		{path: "parent_account", kind: name}, {path: "is_default", kind: boolean},
		{path: "comment", key: "Comment"},
		{path: "default.qos", key: "DefaultQOS"},
		{path: "priority", kind: number, key: "Priority"},
		{path: "qos", kind: list, key: "QOS"},
		{path: "shares_raw", kind: whole, key: "Fairshare"},
		{path: "lineage", kind: derived}, {path: "accounting", kind: derived},
	})
}

func qosFields() []field {
	flags := "NOT_SET="
	for inJSON, word := range sacctmgrview.QOSFlags {
		flags += " " + inJSON + "=" + word
	}
	return append(limitFields(true), []field{
		{path: "name", kind: name, key: "Names"},
		{path: "description", key: "Description"},
		{path: "flags", kind: list, key: "Flags", spell: renamed(flags)},
		{path: "limits.factor", kind: decimal, key: "LimitFactor"},
		{path: "limits.grace_time", kind: whole, key: "GraceTime"},
		{path: "preempt.exempt_time", kind: number, key: "PreemptExemptTime", spell: inSeconds},
		{path: "preempt.list", kind: list, key: "Preempt"},
		{path: "preempt.mode", kind: list, key: "PreemptMode", spell: renamed("DISABLED=cluster SUSPEND REQUEUE CANCEL GANG")},
		{path: "priority", kind: number, key: "Priority"},
		{path: "usage_factor", kind: decimal, key: "UsageFactor"},
		{path: "usage_threshold", kind: decimal, key: "UsageThreshold"},
		{path: "id", kind: derived},
	}...)
}

// additionFields are those of accounts_association and users_association, whose limits have sacctmgr's own names.
func additionFields(entity api.Entity) []field {
	const condition, terms = "association_condition.", "association_condition.association."
	table := []field{
		{path: condition + "accounts", kind: list, key: "Accounts"},
		{path: condition + "clusters", kind: list, key: "Clusters"},
		{path: terms + "comment", key: "Comment"},
		{path: terms + "defaultqos", key: "DefaultQOS"},
		{path: terms + "fairshare", kind: whole, key: "Fairshare"},
		{path: terms + "qoslevel", kind: list, key: "QOS"},
		{path: terms + "minpriothresh", kind: number, key: "MinPrioThreshold"},
	}
	for key := range strings.FieldsSeq("GrpJobs GrpJobsAccrue GrpSubmitJobs GrpWall MaxJobs MaxJobsAccrue MaxSubmitJobs " +
		"MaxWallDurationPerJob Priority GrpTRES GrpTRESMins GrpTRESRunMins MaxTRESMinsPerJob MaxTRESPerJob MaxTRESPerNode") {
		k := format.Either(strings.Contains(key, "TRES"), tresList, number)
		table = append(table, field{path: terms + strings.ToLower(key), kind: k, key: key})
	}
	if entity == api.Entity_ACCOUNT {
		return append(table, field{path: terms + "parent", kind: name, key: "Parent"},
			field{path: "account.description", key: "Description"}, field{path: "account.organization", key: "Organization"})
	}
	return append(table, []field{
		{path: condition + "users", kind: list, key: "Names"},
		{path: condition + "partitions", kind: list, key: "Partitions"},
		{path: condition + "wckeys", kind: list, key: "WCKeys"},
		{path: "user.adminlevel", kind: list, key: "AdminLevel", spell: adminLevel},
		{path: "user.defaultaccount", kind: name, key: "DefaultAccount"},
		{path: "user.defaultwckey", key: "DefaultWCKey"},
	}...)
}

// settings returns sacctmgr's words for a record. A list of resources takes the place of the old one, as a reply shows it.
func settings(fields values) (words []string, _ error) {
	for _, v := range fields {
		if v.kind == tresList {
			words = append(words, v.key+"=-1")
		}
	}
	stated, err := fields.words("-1")
	// For these, nothing is no value, and so no change.
	needValues := []string{"AdminLevel=", "DefaultAccount=", "DefaultWCKey=", "Clusters=", "Parent=", "Partitions=", "WCKeys="}
	return append(words, slices.DeleteFunc(stated, func(word string) bool { return slices.Contains(needValues, word) })...), err
}

func newEdit(verb api.EditVerb, entity api.Entity, fields values, more ...string) (*api.AccountEdit, error) {
	words, err := settings(fields)
	return &api.AccountEdit{Verb: verb, Entity: entity, Set: append(more, words...)}, err
}

// change makes all the edits, or none.
func (c *call) change(edits ...*api.AccountEdit) (*api.AccountChangeResult, error) {
	for _, edit := range edits {
		manage.ReplaceUsers(edit.Entity, edit.Set, users.WithAliases)
		manage.ReplaceUsers(edit.Entity, edit.Where, users.WithAliases)
	}
	result, err := c.accounts().ChangeAccounts(c.ctx, &api.AccountChange{Edits: edits})
	c.note(result.GetNotes())
	return result, err
}

// putting returns the operation that adds, or else modifies, each record of the list under key.
func putting(key string, editsFor func(*call, values) ([]*api.AccountEdit, error)) func(*call) (document, error) {
	return func(c *call) (none document, _ error) {
		given := c.body.get(key).records
		if len(given) == 0 {
			return none, fault.Hintf(badQuery, "the request needs a list %q", key)
		}
		var all []*api.AccountEdit
		for i, fields := range given {
			edits, err := editsFor(c, fields)
			if err != nil {
				return none, err
			}
			for _, edit := range edits {
				edit.Source = fmt.Sprintf("%s[%d]", key, i)
			}
			all = append(all, edits...)
		}
		if len(all) == 0 {
			return none, nil
		}
		_, err := c.change(all...)
		return none, err
	}
}

func qosEdits(_ *call, fields values) ([]*api.AccountEdit, error) {
	edit, err := newEdit(api.EditVerb_EDIT_ENSURE, api.Entity_QUALITY_OF_SERVICE, fields)
	return []*api.AccountEdit{edit}, err
}

func associationEdits(_ *call, fields values) ([]*api.AccountEdit, error) {
	edit, err := associationEdit(fields, fields.get("account").text(), fields.get("user").text())
	return []*api.AccountEdit{edit}, err
}

func associationEdit(fields values, account, user string) (*api.AccountEdit, error) {
	partition, parent := fields.get("partition"), fields.get("parent_account").text()
	switch {
	case account == "":
		return nil, fault.Hintf(badQuery, "an association needs an account")
	case user == "" && partition.text() != "":
		return nil, partition.refusef(badQuery, "only the association of a user has a partition")
	case user == "" && parent != "":
		return newEdit(api.EditVerb_EDIT_ENSURE, api.Entity_ACCOUNT, fields, "Names="+account, "Parent="+parent)
	case user == "":
		return newEdit(api.EditVerb_EDIT_ENSURE, api.Entity_ACCOUNT, fields, "Names="+account)
	}
	words := []string{"Names=" + user, "Accounts=" + account, "Partitions=" + partition.text()}
	if fields.get("is_default").on() {
		words = append(words, "DefaultAccount="+account)
	}
	return newEdit(api.EditVerb_EDIT_ENSURE, api.Entity_USER, fields, words...)
}

// memberships returns the edits for the associations that an account or a user lists.
func memberships(fields values, account, user string) (edits []*api.AccountEdit, _ error) {
	for _, a := range fields.get("associations").records {
		edit, err := associationEdit(a, cmp.Or(a.get("account").text(), account), cmp.Or(a.get("user").text(), user))
		if err != nil {
			return nil, err
		}
		edits = append(edits, edit)
	}
	return edits, nil
}

func accountEdits(_ *call, fields values) ([]*api.AccountEdit, error) {
	account := fields.get("name").text()
	edit, err := newEdit(api.EditVerb_EDIT_ENSURE, api.Entity_ACCOUNT, fields)
	if err != nil {
		return nil, err
	}
	edits, err := memberships(fields, account, "")
	for _, coordinator := range fields.get("coordinators").records {
		if coordinator.get("direct").text() != "no" { // the others are those of accounts above
			user := coordinator.get("name").text()
			edits = append(edits, manage.Add(api.Entity_COORDINATOR, "Names="+user, "Accounts="+account))
		}
	}
	return append([]*api.AccountEdit{edit}, edits...), err
}

// userEdits has a user's associations made first, as Sluice keeps no user who is in no account.
func userEdits(c *call, fields values) ([]*api.AccountEdit, error) {
	user := fields.get("name")
	if user.text() == "" {
		return nil, fault.Hintf(badQuery, "a user needs a name")
	}
	known, err := c.knowsUser(user.text())
	if err != nil {
		return nil, err
	}
	edits, err := memberships(fields, "", user.text())
	if err != nil {
		return nil, err
	}
	if account := fields.get("default.account").text(); !known && account != "" && len(edits) == 0 {
		edits = append(edits, manage.Add(api.Entity_USER, "Names="+user.text(), "Accounts="+account))
	}
	edit, err := newEdit(api.EditVerb_EDIT_MODIFY, api.Entity_USER, fields)
	edit.Where = []string{"Names=" + user.text()}
	switch lone := !known && len(edits) == 0; {
	case lone && slices.ContainsFunc(edit.Set, func(word string) bool { return word != "AdminLevel=None" }):
		return nil, user.refusef(fault.InvalidUser, "a new user needs an account: give default.account or associations")
	case lone:
		c.warnf(user.source, "user %s is kept only once they have an association", user.text())
	case len(edit.Set) > 0:
		edits = append(edits, edit)
	}
	return edits, err
}

func (c *call) knowsUser(name string) (bool, error) {
	if c.knownUsers == nil {
		answer, err := c.accounts().GetAccounts(c.ctx, &api.GetAccountsRequest{})
		if err != nil {
			return false, err
		}
		c.knownUsers = map[string]bool{}
		for _, user := range answer.Book.GetUsers() {
			c.knownUsers[user.Name] = true
		}
	}
	return c.knownUsers[name], nil
}

// touched lists what an edit added or removed, and sets Slurm's status for an edit that did nothing.
func (c *call) touched(result *api.AccountChangeResult, entity api.Entity) []string {
	outcome := result.Outcomes[0]
	lines := outcome.Names
	if entity == api.Entity_ASSOCIATION {
		lines = slices.Collect(format.Each(outcome.Associations, func(a *api.Association) string {
			return fmt.Sprintf("C = %-10s A = %-20s", result.Cluster, a.Account) +
				format.Either(a.User == "", "", fmt.Sprintf(" U = %-9s", a.User)) +
				format.Either(a.Partition == "", "", " P = "+a.Partition)
		}))
	}
	if len(outcome.Names) == 0 && len(outcome.Associations) == 0 {
		c.status = http.StatusNotModified
	}
	return slurmjson.List(lines)
}

// adding returns the operation that is `sacctmgr add`, and reports under key.
func adding(entity api.Entity, key string) func(*call) (document, error) {
	return func(c *call) (none document, _ error) {
		edit, err := newEdit(api.EditVerb_EDIT_ADD, entity, c.body)
		if err != nil {
			return none, err
		}
		result, err := c.change(edit)
		if err != nil {
			return none, err
		}
		var report strings.Builder
		section := func(title string, lines []string) {
			if len(lines) > 0 {
				fmt.Fprintf(&report, " %s\n  %s\n", title, strings.Join(lines, "\n  "))
			}
		}
		section(format.Either(entity == api.Entity_USER, "Adding User(s)", "Adding Account(s)"), c.touched(result, entity))
		section("Associations =", c.touched(result, api.Entity_ASSOCIATION))
		return slurmjson.ValueOf(key, report.String()), nil
	}
}

// removing returns the operation that is `sacctmgr delete`, and reports under key.
func removing(entity api.Entity, key string) func(*call) (document, error) {
	return func(c *call) (none document, _ error) {
		// A condition that was passed over would widen the choice.
		blank := func(v value) bool { return len(v.split()) == 0 && v.path != "partition" }
		if len(c.reply.Warnings) > 0 || slices.ContainsFunc(c.query, blank) {
			return none, fault.Hintf(badQuery, "a parameter is empty or not known, and so nothing was removed")
		}
		where, err := c.query.words("")
		if err != nil {
			return none, err
		}
		for _, name := range c.operands() {
			where = append(where, "Names="+name)
		}
		result, err := c.change(&api.AccountEdit{Verb: api.EditVerb_EDIT_DELETE, Entity: entity, Where: where})
		if err != nil {
			return none, err
		}
		return slurmjson.ValueOf(key, c.touched(result, entity)), nil
	}
}

// removeAssociation refuses conditions that fit several, as slurmrestd does.
func (c *call) removeAssociation() (none document, _ error) {
	where, err := c.query.words("")
	if err != nil {
		return none, err
	}
	trial := &api.AccountEdit{Verb: api.EditVerb_EDIT_DELETE, Entity: api.Entity_ASSOCIATION, Where: where}
	result, err := c.accounts().ChangeAccounts(c.ctx, &api.AccountChange{Edits: []*api.AccountEdit{trial}, DryRun: true})
	if err != nil {
		return none, err
	} else if n := len(result.Outcomes[0].Associations); n > 1 {
		return none, fault.Hintf(badQuery, "%d associations match; to remove them all, use /associations", n)
	}
	return removing(api.Entity_ASSOCIATION, "removed_associations")(c)
}
