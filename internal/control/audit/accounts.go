package audit

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// maxEdits is how many edits of one change get a record each.
const maxEdits = 100

// The words of Slurm's actions.
var (
	editVerbs = map[api.EditVerb]string{
		api.EditVerb_EDIT_ADD: "Add", api.EditVerb_EDIT_ENSURE: "Add", api.EditVerb_EDIT_MODIFY: "Modify",
		api.EditVerb_EDIT_DELETE: "Remove",
	}
	entityNouns = map[api.Entity]string{
		api.Entity_ACCOUNT: "Accounts", api.Entity_USER: "Users", api.Entity_ASSOCIATION: "Associations",
		api.Entity_QUALITY_OF_SERVICE: "QOS", api.Entity_COORDINATOR: "Account Coord", api.Entity_CLUSTER: "Clusters",
	}
)

func describeAccounts(change *api.AccountChange, result *api.AccountChangeResult) (list []*api.Transaction) {
	edits, outcomes := change.Edits, result.GetOutcomes()
	if len(edits) == 0 || len(edits) > maxEdits || edits[0].Source != "" || len(change.Replace) > 0 {
		return append(list, describeLoad(change, result))
	}
	for i, edit := range edits {
		t := &api.Transaction{Action: actionOf(edit, outcomes[i]), Where: words(edit.Where), Info: words(edit.Set)}
		if len(edit.Where) == 0 && len(edit.Set) > 0 && !strings.Contains(edit.Set[0], "=") {
			t.Where, t.Info = edit.Set[0], words(edit.Set[1:])
		}
		addAffected(t, edit.Entity, outcomes[i])
		list = append(list, tidy(t))
	}
	return list
}

// describeLoad is one record for a file, which may have half a million lines.
func describeLoad(change *api.AccountChange, result *api.AccountChangeResult) *api.Transaction {
	t := &api.Transaction{Action: "Load Accounts", Info: fmt.Sprint("edits=", len(change.Edits))}
	if len(change.Replace) > 0 {
		t.Info += fmt.Sprint(" clean removed=", len(result.GetRemoved().GetAssociations()))
	}
	addAffected(t, api.Entity_ASSOCIATION, result.GetRemoved())
	for i, edit := range change.Edits {
		if at := strings.LastIndexByte(edit.Source, ':'); at >= 0 {
			t.Where = edit.Source[:at]
		}
		addAffected(t, edit.Entity, result.Outcomes[i])
	}
	return tidy(t)
}

// actionOf names an edit by what it touched, as Slurm does.
func actionOf(edit *api.AccountEdit, outcome *api.EditOutcome) string {
	noun := entityNouns[edit.Entity]
	switch {
	case edit.Entity == api.Entity_COORDINATOR && edit.Verb == api.EditVerb_EDIT_DELETE:
		noun += "s"
	case len(outcome.Names) > 0:
	case len(outcome.Associations) > 0:
		noun = entityNouns[api.Entity_ASSOCIATION]
	case len(outcome.Wckeys) > 0:
		noun = "WCKeys"
	}
	return editVerbs[edit.Verb] + " " + noun
}

func words(list []string) string { return strings.Join(list[:min(len(list), maxNames)], " ") }

func addAffected(t *api.Transaction, entity api.Entity, outcome *api.EditOutcome) {
	add := func(list *[]string, name string) {
		if n := len(*list); name != "" && n < maxNames && (n == 0 || (*list)[n-1] != name) {
			*list = append(*list, name)
		}
	}
	for _, name := range outcome.GetNames() {
		switch entity {
		case api.Entity_ACCOUNT:
			add(&t.Accounts, name)
		case api.Entity_USER:
			add(&t.Users, name)
		}
	}
	for _, a := range outcome.GetAssociations() {
		add(&t.Accounts, a.Account)
		add(&t.Users, a.User)
	}
	for _, w := range outcome.GetWckeys() {
		add(&t.Users, w.User)
	}
}

func tidy(t *api.Transaction) *api.Transaction {
	slices.Sort(t.Users)
	slices.Sort(t.Accounts)
	t.Users, t.Accounts = slices.Compact(t.Users), slices.Compact(t.Accounts)
	return t
}
