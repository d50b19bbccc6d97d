package account

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// beginReplacing blanks the records of some entities for the edits to fill in, as `sacctmgr load clean` asks.
// They keep their ids and their usage, and dropStale removes those that no edit names.
func (e *editor) beginReplacing(entities []api.Entity) error {
	if len(entities) > 0 && e.level < Admin {
		return e.denied("replace the accounts; that takes an administrator")
	}
	e.stale = map[tallyKey]bool{}
	if slices.Contains(entities, api.Entity_ASSOCIATION) {
		for k, a := range e.Associations {
			e.Associations[k] = &api.Association{Id: a.Id, Account: k.Account, User: k.User, Partition: k.Partition, Shares: 1}
			e.stale[tallyKey{Key: k}] = k.Account != Root || k.User != "" && !e.founder(k.User)
		}
		e.Associations[Key{Account: Root}].Qos = one(DefaultQOS)
	}
	for name, a := range e.Accounts {
		if slices.Contains(entities, api.Entity_ACCOUNT) {
			e.Accounts[name] = &api.Account{Name: name, Parent: a.Parent, Description: name, Organization: name}
		}
	}
	for name, u := range e.Users {
		if slices.Contains(entities, api.Entity_USER) && !e.founder(name) {
			e.Users[name] = &api.AccountUser{Name: name, DefaultAccount: u.DefaultAccount}
		}
	}
	for name, q := range e.QOS {
		if slices.Contains(entities, api.Entity_QUALITY_OF_SERVICE) {
			e.QOS[name] = &api.QOS{Id: q.Id, Name: name, Description: q.Description, UsageFactor: 1}
			e.stale[tallyKey{qos: name}] = name != DefaultQOS
		}
	}
	return nil
}

// founder reports whether a user administers the cluster whatever the records say.
func (e *editor) founder(user string) bool { return user == Root || user == e.owner }

func (e *editor) dropStale() error {
	if len(e.stale) == 0 {
		return nil
	}
	records := e.Records()
	// Going up the tree, an account that holds something named is kept.
	for _, a := range slices.Backward(records.Associations) {
		if !e.stale[tallyKey{Key: KeyOf(a)}] {
			if parent := e.Parent(a); parent != nil {
				delete(e.stale, tallyKey{Key: KeyOf(parent)})
			}
			continue
		}
		if delete(e.Associations, KeyOf(a)); a.User == "" {
			delete(e.Accounts, a.Account)
		}
		e.outcome.Associations = append(e.outcome.Associations, a)
	}
	slices.Reverse(e.outcome.Associations)
	for _, q := range records.Qos {
		if e.stale[tallyKey{qos: q.Name}] {
			if err := e.deleteQOS([]Row{{QOS: q}}); err != nil {
				return err
			}
		}
	}
	return e.dropUnassociated()
}
