package account

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

const (
	maxName = 64
	// maxAssociations bounds the memory that one mistaken command can take.
	maxAssociations = 500_000
	maxDepth        = 32
)

// NoAccount is the refusal of a user's association with an account that does not exist.
const NoAccount fault.Kind = "Make sure the accounts requested here have been added to the system/cluster. (sacctmgr add account...)"

func checkName(name string) error {
	odd := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.@$+/", r)
	}
	if len(name) > maxName || isAmendment(name) || strings.ContainsFunc(name, odd) {
		return fault.Hintf(fault.Kind(fmt.Sprintf("Bad name: %q", name)), "a name has up to %d letters, digits and _-.@$+/ and does not begin with + or -", maxName)
	}
	return nil
}

func (e *editor) ensures() bool { return e.edit.Verb == api.EditVerb_EDIT_ENSURE }

func (e *editor) add() error {
	for _, cluster := range e.naming["Clusters"] {
		if err := e.needCluster(cluster); err != nil {
			return err
		}
	}
	add := map[api.Entity]func(string) error{
		api.Entity_ACCOUNT: e.addAccount, api.Entity_USER: e.addUser, api.Entity_QUALITY_OF_SERVICE: e.addNamedQOS, api.Entity_CLUSTER: e.addCluster,
	}[e.edit.Entity]
	switch {
	case add == nil:
		return fault.Hintf(fault.BadRequest, "an association comes with its account or user")
	case len(e.naming["Names"]) == 0 || len(e.edit.Where) > 0:
		return fault.Hintf("Need a name to add", "write such as: sacctmgr add account physics")
	}
	for _, name := range e.naming["Names"] {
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
		return fault.Hintf(fault.InvalidCluster, "this cluster is %s, not %s, and it keeps only its own accounts", e.cfg.ClusterName, name)
	}
	return nil
}

// addCluster has nothing to add, since a cluster is there from the start; set-up scripts say it all the same.
func (e *editor) addCluster(name string) error {
	if err := e.needCluster(name); err != nil {
		return err
	}
	e.touched(e.cfg.ClusterName)
	return e.update(e.Row(e.Associations[Key{Account: Root}]))
}

func (e *editor) addNamedQOS(name string) error {
	if name = strings.ToLower(name); e.QOS[name] == nil {
		e.addQOS(name)
		e.touched(name)
	} else if !e.ensures() {
		return nil
	}
	return e.update(Row{QOS: e.QOS[name]})
}

func (e *editor) noParent(name string) error {
	return fault.New(fault.Kind(fmt.Sprintf("error: No parent account '%s' on cluster '%s'", name, e.cfg.ClusterName)))
}

func (e *editor) addAccount(name string) error {
	if name = strings.ToLower(name); e.Accounts[name] == nil {
		parent := e.Accounts[cmp.Or(e.given("Parent"), Root)]
		if parent == nil {
			return e.noParent(e.given("Parent"))
		}
		if len(slices.Collect(e.Lineage(e.Associations[Key{Account: parent.Name}]))) >= maxDepth {
			return fault.Hintf(fault.BadRequest, "accounts nest at most %d deep", maxDepth)
		}
		e.Accounts[name] = &api.Account{Name: name, Parent: parent.Name, Description: name, Organization: name}
		if parent.Name != Root {
			e.Accounts[name].Organization = parent.Name
		}
		e.touched(name)
	} else {
		e.outcome.Existing = append(e.outcome.Existing, name)
	}
	return e.associate(Key{Account: name})
}

func (e *editor) addUser(name string) error {
	accounts, partitions := e.naming["Accounts"], e.naming["Partitions"]
	if first := e.given("DefaultAccount"); len(accounts) == 0 && first != "" {
		accounts = one(first)
	}
	if len(accounts) == 0 {
		return fault.Hintf("Need name of account to add user to.", "write such as: sacctmgr add user %s account=physics", name)
	}
	if len(partitions) == 0 {
		partitions = one("")
	}
	if e.Users[name] == nil {
		e.Users[name] = &api.AccountUser{Name: name, DefaultAccount: strings.ToLower(accounts[0])}
		e.touched(name)
	}
	for _, account := range accounts {
		if account = strings.ToLower(account); e.Accounts[account] == nil {
			return fault.New(NoAccount).After(fmt.Sprintf("No account %s on cluster %s, skipping.", account, e.cfg.ClusterName)).After("Nothing added.")
		}
		for _, partition := range partitions {
			if err := e.associate(Key{account, name, partition}); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *editor) associate(k Key) error {
	if e.Associations[k] == nil {
		if len(e.Associations) >= maxAssociations {
			return fault.Hintf(fault.BadRequest, "a cluster holds at most %d associations", maxAssociations)
		}
		if k.Partition != "" && !slices.ContainsFunc(e.cfg.Partitions, func(p *api.Partition) bool { return p.Name == k.Partition }) {
			if err := checkName(k.Partition); err != nil {
				return err
			}
			e.note("there is no partition " + k.Partition + " at present")
		}
		e.outcome.Associations = append(e.outcome.Associations, e.addAssociation(k))
		if err := e.mayManage(e.Associations[k]); err != nil {
			return err
		}
	} else if !e.ensures() {
		return nil
	}
	return e.update(e.Row(e.Associations[k]))
}

func (e *editor) editCoordinators() error {
	users, accounts, deletes := e.naming["Names"], e.naming["Accounts"], e.edit.Verb == api.EditVerb_EDIT_DELETE
	if deletes && len(accounts) == 0 {
		accounts = slices.DeleteFunc(names(e.Accounts), func(name string) bool {
			return len(without(e.Accounts[name].Coordinators, users...)) == len(e.Accounts[name].Coordinators)
		})
	} else if len(accounts) == 0 || len(users) == 0 && !deletes {
		return fault.Hintf("You need to specify a user list and an account list", "write such as: sacctmgr add coordinator account=physics names=ada")
	}
	for _, name := range accounts {
		a := clone(e.Accounts[strings.ToLower(name)])
		if a == nil {
			return fault.Hintf(fault.InvalidAccount, "there is no account %q", name)
		}
		if e.level == None && !e.Coordinates(e.user, a.Name) {
			return e.denied("choose the coordinators of account " + a.Name)
		}
		if err := e.appoint(a, users, deletes); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) appoint(a *api.Account, users []string, dismiss bool) error {
	if len(users) == 0 {
		users = a.Coordinators
	}
	for _, user := range users {
		switch {
		case dismiss && !slices.Contains(a.Coordinators, user):
			continue
		case dismiss:
			a.Coordinators = without(a.Coordinators, user)
		case e.Users[user] == nil:
			return fault.Hintf(fault.InvalidUser, "there is no user %q; add them to an account first", user)
		default:
			a.Coordinators = with(a.Coordinators, user)
		}
		e.touched(user)
		e.outcome.Associations = append(e.outcome.Associations, &api.Association{Account: a.Name, User: user})
	}
	e.Accounts[a.Name] = a
	return nil
}
