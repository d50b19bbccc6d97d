package sacctmgrview

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account/manage"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// The widths of an account's name in the lines about associations.
const (
	accountWidth        = 20
	deletedAccountWidth = 10
)

// nouns gives the words by which a report names each entity.
var nouns = [...]struct {
	// added, modified and deleted follow the verb, and owner stands before "associations".
	added, modified, deleted, owner string
}{
	api.Entity_ACCOUNT:            {"Account(s)", "accounts", "accounts", "account "},
	api.Entity_USER:               {"User(s)", "users", "users", "user "},
	api.Entity_ASSOCIATION:        {},
	api.Entity_QUALITY_OF_SERVICE: {"QOS(s)", "qos", "QOS(s)", ""},
	api.Entity_COORDINATOR:        {"Coordinator User(s)", "", "coordinators", "coordinator "},
	api.Entity_CLUSTER:            {"Cluster(s)", "clusters", "clusters", "cluster defaults for "},
}

// Reporter writes what edits did, in Slurm's words.
type Reporter struct{ Out io.Writer }

func (r Reporter) printf(pattern string, args ...any) {
	format.Linef(r.Out, pattern, args...)
}

// list writes a title and the items below it, unless there are none.
func (r Reporter) list(title string, items []string) {
	if len(items) > 0 {
		r.printf("%s", title)
	}
	for _, item := range items {
		r.printf("  %s", item)
	}
}

// Edit tells what an edit did, in Slurm's words.
func (r Reporter) Edit(edit *api.AccountEdit, outcome *api.EditOutcome, cluster string) {
	if edit.Verb == api.EditVerb_EDIT_ADD {
		r.reportAddition(edit.Entity, outcome, cluster)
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
	r.list(doing+format.Either(edit.Verb == api.EditVerb_EDIT_DELETE, noun.deleted, noun.modified)+"...", outcome.Names)
	r.list(doing+noun.owner+"associations...", lines)
	r.list(" Deleting user WCKeys...", wckeyLines(cluster, outcome.Wckeys, accountWidth))
	r.list(" Deleting users (No Associations)...", outcome.DroppedUsers)
}

func (r Reporter) reportAddition(entity api.Entity, outcome *api.EditOutcome, cluster string) {
	r.list(" Adding "+nouns[entity].added, outcome.Names)
	if entity == api.Entity_COORDINATOR {
		r.list(" To Account(s) and all sub-accounts",
			slices.Compact(slices.Collect(format.Each(outcome.Associations, (*api.Association).GetAccount))))
		return
	}
	if len(outcome.Names) > 0 {
		r.reportRecord(entity, outcome)
	}
	r.list(" Associations =", associationLines(cluster, outcome.Associations))
	r.list(" Wckey(s)", wckeyLines(cluster, outcome.Wckeys, deletedAccountWidth))
	if len(outcome.Associations) > 0 && (entity != api.Entity_USER || len(outcome.AssociationSettings) > 0) {
		r.printf("%s", format.Either(entity == api.Entity_USER, " Non Default Settings", " Settings"))
		r.settings(outcome.AssociationSettings, 13)
	}
}

// reportRecord writes the settings of a new account, user or QOS.
func (r Reporter) reportRecord(entity api.Entity, outcome *api.EditOutcome) {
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
	r.printf(" Settings")
	switch entity {
	case api.Entity_ACCOUNT:
		r.printf("  Description     = %s", take("Description", "Account Name"))
		r.printf("  Organization    = %s", take("Organization", "Parent/Account Name"))
	case api.Entity_QUALITY_OF_SERVICE:
		r.printf("  Description    = %s", take("Description",
			format.Either(len(outcome.Names) == 1, outcome.Names[0], "QOS Name")))
		width = 24
	}
	r.settings(rest, width)
}

func (r Reporter) settings(list []*api.Setting, width int) {
	byKey := func(a, b *api.Setting) int { return cmp.Compare(a.Key, b.Key) }
	label := strings.NewReplacer("DurationPerJob", "", "DefaultAccount", "Default Account", "DefaultWCKey", "Default WCKey")
	for _, setting := range slices.SortedStableFunc(slices.Values(list), byKey) {
		r.printf("  %-*s = %s", width, label.Replace(setting.Key), setting.Value)
	}
}

func associationLines(cluster string, list []*api.Association) []string {
	return slices.Collect(format.Each(list, func(a *api.Association) string { return associationLine(cluster, a, accountWidth) }))
}

func wckeyLines(cluster string, list []*api.UserWCKey, width int) []string {
	return slices.Collect(format.Each(list, func(w *api.UserWCKey) string {
		return fmt.Sprintf("C = %-10s W = %-*s U = %-9s", cluster, width, w.Wckey, w.User)
	}))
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

// wording is how Slurm reports an edit.
type wording struct{ verb, nothing, doing string }

var wordings = [...]wording{
	api.EditVerb_EDIT_ADD:    {"add", " Nothing new added.", "Adding"},
	api.EditVerb_EDIT_MODIFY: {"modify", "  Nothing modified", "Modified"},
	api.EditVerb_EDIT_DELETE: {"delete", " Nothing deleted", "Deleting"},
}

// NothingDone is Slurm's report of an edit that changed nothing. Set-up scripts look for these words.
func NothingDone(edit *api.AccountEdit, outcome *api.EditOutcome, cluster string) string {
	switch {
	case len(outcome.Existing) > 0:
		lines := format.Each(outcome.Existing, func(name string) string {
			return "Already existing account " + name + " on cluster " + cluster
		})
		return " " + strings.Join(slices.Collect(lines), "\n")
	case edit.Verb == api.EditVerb_EDIT_ADD && edit.Entity == api.Entity_USER:
		return "Request didn't affect anything\nNothing added.\n" + string(manage.NoAccount)
	}
	return wordings[edit.Verb].nothing
}

// Load tells what the edits from a file did.
func (r Reporter) Load(edits []*api.AccountEdit, result *api.AccountChangeResult) {
	r.printf("For cluster %s", result.Cluster)
	for i, outcome := range result.Outcomes {
		if edits[i].Entity == api.Entity_QUALITY_OF_SERVICE && len(outcome.Names) > 0 {
			r.printf("  QOS = %s", outcome.Names[0])
		}
		for _, a := range outcome.Associations {
			r.printf("  %s%s", associationLine(result.Cluster, a, accountWidth),
				format.Either(edits[i].Entity == api.Entity_COORDINATOR, " (coordinator)", ""))
		}
	}
	r.printf(" Those are new; the others in the file take its settings.")
	r.list(" Deleting QOS(s)...", result.Removed.GetNames())
	r.list(" Deleting associations...", associationLines(result.Cluster, result.Removed.GetAssociations()))
}

// VerbName is the word by which sacctmgr's messages name a verb.
func VerbName(verb api.EditVerb) string { return wordings[verb].verb }
