package sacctmgr

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
)

// The widths of an account's name in the lines about associations.
const (
	accountWidth        = 20
	deletedAccountWidth = 10
)

// nouns are an entity's names after "Adding", "Modified" and "Deleting", and before "associations".
var nouns = [...][4]string{
	api.Entity_ACCOUNT:            {"Account(s)", "accounts", "accounts", "account "},
	api.Entity_USER:               {"User(s)", "users", "users", "user "},
	api.Entity_ASSOCIATION:        {},
	api.Entity_QUALITY_OF_SERVICE: {"QOS(s)", "qos", "QOS(s)"},
	api.Entity_COORDINATOR:        {"Coordinator User(s)", "", "coordinators", "coordinator "},
	api.Entity_CLUSTER:            {"Cluster(s)", "clusters", "clusters", "cluster defaults for "},
}

func (s *session) printf(pattern string, args ...any) {
	fmt.Fprintln(s.Out, cli.Printable(fmt.Sprintf(pattern, args...)))
}

// list writes a title and the items below it, unless there are none.
func (s *session) list(title string, items []string) {
	if len(items) > 0 {
		s.printf("%s", title)
	}
	for _, item := range items {
		s.printf("  %s", item)
	}
}

// report tells what an edit did, in Slurm's words.
func (s *session) report(edit *api.AccountEdit, outcome *api.EditOutcome, cluster string) {
	if edit.Verb == api.EditVerb_EDIT_ADD {
		s.reportAddition(edit.Entity, outcome, cluster)
		return
	}
	lines := make([]string, len(outcome.Associations))
	for i, a := range outcome.Associations {
		switch {
		case edit.Verb == api.EditVerb_EDIT_DELETE:
			lines[i] = associationLine(cluster, a, deletedAccountWidth)
		case a.User == "":
			lines[i] = associationLine(cluster, a, 0) + strings.TrimSuffix(" of "+outcome.Parents[i], " of ")
		default:
			lines[i] = associationLine(cluster, a, accountWidth)
		}
	}
	doing, noun := " "+wordings[edit.Verb].doing+" ", nouns[edit.Entity]
	s.list(doing+noun[edit.Verb]+"...", outcome.Names)
	s.list(doing+noun[3]+"associations...", lines)
	s.list(" Deleting users (No Associations)...", outcome.DroppedUsers)
}

func (s *session) reportAddition(entity api.Entity, outcome *api.EditOutcome, cluster string) {
	s.list(" Adding "+nouns[entity][api.EditVerb_EDIT_ADD], outcome.Names)
	if entity == api.Entity_COORDINATOR {
		s.list(" To Account(s) and all sub-accounts", slices.Compact(slices.Collect(format.Each(outcome.Associations, (*api.Association).GetAccount))))
		return
	}
	if len(outcome.Names) > 0 {
		s.reportRecord(entity, outcome)
	}
	s.list(" Associations =", associationLines(cluster, outcome.Associations))
	if len(outcome.Associations) > 0 && (entity != api.Entity_USER || len(outcome.AssociationSettings) > 0) {
		s.printf("%s", format.Either(entity == api.Entity_USER, " Non Default Settings", " Settings"))
		s.settings(outcome.AssociationSettings, 13)
	}
}

// reportRecord writes the settings of a new account, user or QOS.
func (s *session) reportRecord(entity api.Entity, outcome *api.EditOutcome) {
	rest := slices.Clone(outcome.Settings)
	take := func(key, otherwise string) string {
		for _, setting := range rest {
			if setting.Key == key {
				otherwise = strings.ToLower(setting.Value)
			}
		}
		rest = slices.DeleteFunc(rest, func(setting *api.Setting) bool { return setting.Key == key })
		return otherwise
	}
	width := 15
	switch s.printf(" Settings"); entity {
	case api.Entity_ACCOUNT:
		s.printf("  Description     = %s", take("Description", "Account Name"))
		s.printf("  Organization    = %s", take("Organization", "Parent/Account Name"))
	case api.Entity_QUALITY_OF_SERVICE:
		s.printf("  Description    = %s", take("Description", format.Either(len(outcome.Names) == 1, outcome.Names[0], "QOS Name")))
		width = 24
	}
	s.settings(rest, width)
}

func (s *session) settings(list []*api.Setting, width int) {
	for _, setting := range slices.SortedStableFunc(slices.Values(list), func(a, b *api.Setting) int { return cmp.Compare(a.Key, b.Key) }) {
		s.printf("  %-*s = %s", width, strings.NewReplacer("DurationPerJob", "", "DefaultAccount", "Default Account").Replace(setting.Key), setting.Value)
	}
}

func associationLines(cluster string, list []*api.Association) []string {
	return slices.Collect(format.Each(list, func(a *api.Association) string { return associationLine(cluster, a, accountWidth) }))
}

func associationLine(cluster string, a *api.Association, width int) string {
	line := fmt.Sprintf("C = %-10s A = %-*s", cluster, width, a.Account)
	if a.User != "" {
		line += fmt.Sprintf(" U = %-9s", a.User)
	}
	if a.Partition != "" {
		line += " P = " + a.Partition
	}
	return line
}
