package manage

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

var rootKey = account.Key{Account: account.Root}

// beginReplacing blanks the records of some entities for the edits to fill in, as `sacctmgr load clean` asks.
// They keep their ids and their usage, and dropStale removes those that no edit names.
func (e *editor) beginReplacing(entities []api.Entity) error {
	if len(entities) == 0 {
		return nil
	}
	if e.level < account.Admin {
		return e.denied("replace the accounts; that takes an administrator")
	}
	e.staleAssociations, e.staleQOS = set[account.Key]{}, set[string]{}
	old := e.Records()
	if slices.Contains(entities, api.Entity_ASSOCIATION) {
		for _, a := range old.Associations {
			e.blankAssociation(a)
		}
	}
	if slices.Contains(entities, api.Entity_ACCOUNT) {
		for _, a := range old.Accounts {
			e.SetAccount(a.Name, &api.Account{Name: a.Name, Parent: a.Parent, Description: a.Name, Organization: a.Name})
		}
	}
	if slices.Contains(entities, api.Entity_USER) {
		for _, u := range old.Users {
			if !e.alwaysAdministers(u.Name) {
				e.SetUser(u.Name, &api.AccountUser{Name: u.Name, DefaultAccount: u.DefaultAccount})
			}
		}
	}
	if slices.Contains(entities, api.Entity_QUALITY_OF_SERVICE) {
		for _, q := range old.Qos {
			e.SetQOS(q.Name, &api.QOS{Id: q.Id, Name: q.Name, Description: q.Description, UsageFactor: 1})
			e.staleQOS[q.Name] = true
		}
		delete(e.staleQOS, account.DefaultQOS)
	}
	return nil
}

func (e *editor) blankAssociation(old *api.Association) {
	k := account.KeyOf(old)
	a := &api.Association{Id: old.Id, Account: k.Account, User: k.User, Partition: k.Partition, Shares: 1}
	if k == rootKey {
		a.Qos = one(account.DefaultQOS)
	} else if k.Account != account.Root || !e.alwaysAdministers(k.User) {
		e.staleAssociations[k] = true
	}
	e.SetAssociation(k, a)
}

// alwaysAdministers reports whether a user administers the cluster whatever the records say.
func (e *editor) alwaysAdministers(user string) bool {
	return user == account.Root || user == account.Owner(e.cfg)
}

func (e *editor) dropStale() error {
	if len(e.staleAssociations)+len(e.staleQOS) == 0 {
		return nil
	}
	users := set[string]{}
	// Going up the tree, an account that holds something named is kept.
	for _, a := range slices.Backward(e.Tree()) {
		if e.staleAssociations[account.KeyOf(a)] {
			e.remove(a, users)
			e.outcome.Associations = append(e.outcome.Associations, a)
		} else if parent := e.Parent(a); parent != nil {
			delete(e.staleAssociations, account.KeyOf(parent))
		}
	}
	slices.Reverse(e.outcome.Associations)
	var stale []Row
	for _, q := range e.AllQOS() {
		if e.staleQOS[q.Name] {
			stale = append(stale, Row{QOS: q})
		}
	}
	if err := e.deleteQOS(stale); err != nil {
		return err
	}
	return e.dropUnassociated(users)
}
