package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// NoAccount is the refusal of a user's association with an account that does not exist.
const NoAccount fault.Kind = "Make sure the accounts requested here have been added to the system/cluster. " +
	"(sacctmgr add account...)"

func checkName(name string) error {
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.@$+/", r)
	}
	if len(name) > maxName || isSigned(name) || strings.ContainsFunc(name, odd) {
		return fault.Hintf(fault.Kind(fmt.Sprintf("Bad name: %q", name)),
			"a name has up to %d letters, digits and _-.@$+/ and does not begin with + or -", maxName)
	}
	return nil
}

// ensures reports whether the edit also changes records that exist, as a line of a dump file does.
func (e *editor) ensures() bool { return e.edit.Verb == api.EditVerb_EDIT_ENSURE }

func (e *editor) add() error {
	for _, cluster := range e.naming["Clusters"] {
		if err := e.needCluster(cluster); err != nil {
			return err
		}
	}
	add := map[api.Entity]func(string) error{
		api.Entity_ACCOUNT: e.addAccount, api.Entity_USER: e.addUser,
		api.Entity_QUALITY_OF_SERVICE: e.addQOS, api.Entity_CLUSTER: e.addCluster,
	}[e.edit.Entity]
	names := e.naming["Names"]
	switch {
	case add == nil:
		return fault.Hintf(fault.BadRequest, "an association comes with its account or user")
	case len(names) == 0 || len(e.edit.Where) > 0:
		return fault.Hintf("Need a name to add", "write such as: sacctmgr add account physics")
	}
	accounts, partitions := max(1, len(e.naming["Accounts"])), max(1, len(e.naming["Partitions"]))
	if float64(len(names))*float64(accounts)*float64(partitions) > maxAssociations {
		return fault.Hintf(tooLarge, "the command's lists multiply to more than %d records, the most associations in a cluster",
			maxAssociations)
	}
	if err := e.spendProduct(len(names), accounts, partitions, e.rowWork); err != nil {
		return err
	}
	for _, name := range names {
		if err := checkName(name); err != nil {
			return err
		}
		if err := add(name); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) needCluster(name string) error {
	if !strings.EqualFold(name, e.cfg.ClusterName) {
		return fault.Hintf(fault.InvalidCluster, "this cluster is %s, not %s, and it keeps only its own accounts",
			e.cfg.ClusterName, name)
	}
	return nil
}

// addCluster has nothing to add, since a cluster is there from the start; set-up scripts say it all the same.
func (e *editor) addCluster(name string) error {
	if err := e.needCluster(name); err != nil {
		return fault.From(err).Hintf("several clusters in one database are not supported")
	}
	e.report(e.cfg.ClusterName)
	return e.update(rowOf(e.Directory, e.Association(rootKey)))
}

func (e *editor) addQOS(name string) error {
	name = strings.ToLower(name)
	switch {
	case e.QOS(name) == nil:
		e.SetQOS(name, e.NewQOS(name))
		e.report(name)
	case !e.ensures():
		return nil
	}
	return e.update(Row{QOS: e.QOS(name)})
}

func (e *editor) noParent(name string) error {
	return fault.New(fault.Kind(fmt.Sprintf("error: No parent account '%s' on cluster '%s'", name, e.cfg.ClusterName)))
}

func (e *editor) depth(name string) int { return len(slices.Collect(e.Ancestry(name))) }

func tooDeep() error { return fault.Hintf(fault.BadRequest, "accounts nest at most %d deep", maxDepth) }

func (e *editor) addAccount(name string) error {
	name = strings.ToLower(name)
	if e.Account(name) != nil {
		e.outcome.Existing = append(e.outcome.Existing, name)
		return e.associate(account.Key{Account: name})
	}
	parent := cmp.Or(e.given("Parent"), account.Root)
	switch {
	case e.Account(parent) == nil:
		return e.noParent(parent)
	case e.depth(parent) >= maxDepth:
		return tooDeep()
	}
	a := &api.Account{Name: name, Parent: parent, Description: name, Organization: parent}
	if parent == account.Root {
		a.Organization = name
	}
	e.SetAccount(name, a)
	e.report(name)
	return e.associate(account.Key{Account: name})
}

func (e *editor) addUser(name string) error {
	accounts, partitions := e.naming["Accounts"], e.naming["Partitions"]
	// A dump repeats the default on each of a user's lines, and has a line of its own for that association.
	first := e.given("DefaultAccount")
	isFirst := func(name string) bool { return strings.EqualFold(name, first) }
	joinsDefault := !e.ensures() && isEmpty(e.Members(first, name)) && !slices.ContainsFunc(accounts, isFirst)
	if first != "" && (len(accounts) == 0 || joinsDefault) {
		accounts = slices.Concat(one(first), accounts)
	}
	if len(accounts) == 0 && (e.User(name) == nil || len(e.addedWCKeys()) == 0 || e.sets(ofAssociation)) {
		return fault.Hintf("Need name of account to add user to.", "write such as: sacctmgr add user %s account=physics", name)
	}
	if len(partitions) == 0 {
		partitions = one("")
	}
	if e.User(name) == nil {
		e.SetUser(name, &api.AccountUser{Name: name, DefaultAccount: strings.ToLower(accounts[0])})
		e.report(name)
	}
	if err := e.grantWCKeys(name); err != nil {
		return err
	}
	for _, typed := range accounts {
		in := strings.ToLower(typed)
		if e.Account(in) == nil {
			skipping := fmt.Sprintf("No account %s on cluster %s, skipping.", in, e.cfg.ClusterName)
			return fault.New(NoAccount).After(skipping).After("Nothing added.")
		}
		for _, partition := range partitions {
			if err := e.associate(account.Key{Account: in, User: name, Partition: partition}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *editor) associate(k account.Key) error {
	switch {
	case e.Association(k) == nil:
		if err := e.addAssociation(k); err != nil {
			return err
		}
	case !e.ensures():
		return nil
	}
	return e.update(rowOf(e.Directory, e.Association(k)))
}

func (e *editor) addAssociation(k account.Key) error {
	if e.AssociationCount() >= maxAssociations {
		return fault.Hintf(fault.BadRequest, "a cluster holds at most %d associations", maxAssociations)
	}
	if k.Partition != "" && !e.partitions[k.Partition] {
		if err := checkName(k.Partition); err != nil {
			return err
		}
		e.note("there is no partition " + k.Partition + " at present")
	}
	a := e.NewAssociation(k)
	if err := e.mayManage(a); err != nil {
		return err
	}
	e.SetAssociation(k, a)
	return e.reportAssociation(a)
}

func (e *editor) editCoordinators() error {
	users, accounts := e.naming["Names"], e.naming["Accounts"]
	dismiss := e.edit.Verb == api.EditVerb_EDIT_DELETE
	if dismiss && len(accounts) == 0 {
		return e.dismissEverywhere(users)
	}
	if len(accounts) == 0 || len(users) == 0 && !dismiss {
		return fault.Hintf("You need to specify a user list and an account list",
			"write such as: sacctmgr add coordinator account=physics names=ada")
	}
	if err := e.spendProduct(len(accounts), len(users), workPerWord); err != nil {
		return err
	}
	for _, name := range accounts {
		if err := e.appoint(name, users, dismiss); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) dismissEverywhere(users []string) error {
	accounts, coordinators := set[string]{}, map[string][]string{}
	for _, user := range sorted(setOf(users)) {
		for name := range e.Coordinated(user) {
			accounts[name] = true
			coordinators[name] = append(coordinators[name], user)
			if err := e.spend(workPerWord); err != nil {
				return err
			}
		}
	}
	for _, name := range sorted(accounts) {
		if err := e.appoint(name, coordinators[name], true); err != nil {
			return err
		}
	}
	return nil
}

// appoint makes users coordinators of an account, or dismisses them. With no users, it dismisses all.
func (e *editor) appoint(name string, users []string, dismiss bool) error {
	a := proto.CloneOf(e.Account(strings.ToLower(name)))
	switch {
	case a == nil:
		return fault.Hintf(fault.InvalidAccount, "there is no account %q", name)
	case e.level == account.None && !e.Coordinates(e.user, a.Name):
		return e.denied("choose the coordinators of account " + a.Name)
	case len(users) == 0:
		users = a.Coordinators
	}
	coordinators := setOf(a.Coordinators)
	for _, user := range users {
		switch {
		case dismiss && !coordinators[user]:
			continue
		case dismiss:
			delete(coordinators, user)
		case e.User(user) == nil:
			return fault.Hintf(fault.InvalidUser, "there is no user %q; add them to an account first", user)
		default:
			coordinators[user] = true
		}
		e.report(user)
		if err := e.reportAssociation(&api.Association{Account: a.Name, User: user}); err != nil {
			return err
		}
	}
	a.Coordinators = sorted(coordinators)
	return e.storeAccount(a)
}
