package account

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

const cannotRemove fault.Kind = "Can not remove that"

func (e *editor) delete() error {
	s, rows, err := e.selected()
	if err != nil {
		return err
	}
	if e.edit.Entity == api.Entity_QUALITY_OF_SERVICE {
		return e.deleteQOS(rows)
	}
	if e.edit.Entity == api.Entity_ACCOUNT {
		rows = e.withMembers(rows)
	}
	for _, r := range rows {
		if err := e.mayManage(r.Association); err != nil {
			return err
		}
	}
	for _, r := range rows {
		k := KeyOf(r.Association)
		if k == (Key{Account: Root}) {
			return fault.New("You are not allowed to remove the root account.")
		} else if r.User == nil && e.edit.Entity != api.Entity_ACCOUNT {
			return fault.Hintf(cannotRemove, "an account's own association goes with `sacctmgr delete account`")
		}
		delete(e.Associations, k)
		if r.User == nil {
			delete(e.Accounts, k.Account)
		}
		if e.edit.Entity == api.Entity_ASSOCIATION || s.narrows("Accounts Acct", "Partitions") && e.edit.Entity == api.Entity_USER {
			e.outcome.Associations = append(e.outcome.Associations, r.Association)
		} else if r.User == nil || e.edit.Entity == api.Entity_USER {
			e.touched(r.Name(e.edit.Entity))
		}
	}
	return e.dropUnassociated()
}

// withMembers returns the rows of some accounts and of all that lies below them.
func (e *editor) withMembers(accounts []Row) (rows []Row) {
	doomed := map[*api.Association]bool{}
	for _, r := range accounts {
		doomed[r.Association] = true
	}
	for _, a := range e.Tree() {
		if doomed[a] = doomed[a] || doomed[e.Parent(a)]; doomed[a] {
			rows = append(rows, e.Row(a))
		}
	}
	return rows
}

// dropUnassociated removes the users who are in no account any more.
func (e *editor) dropUnassociated() error {
	member := map[string]bool{}
	for k := range e.Associations {
		member[k.User] = true
	}
	for _, u := range byName(e.Users) {
		switch {
		case member[u.Name]:
			continue
		case e.founder(u.Name):
			return fault.Hintf(cannotRemove, "user %s administers the cluster, and keeps an account", u.Name)
		case u.Level > e.level:
			return e.denied("remove " + u.Name + ", whose level is " + LevelName(u.Level))
		}
		if delete(e.Users, u.Name); len(e.outcome.Associations) > 0 {
			e.outcome.DroppedUsers = append(e.outcome.DroppedUsers, u.Name)
		}
	}
	for name, a := range e.Accounts {
		if kept := slices.DeleteFunc(slices.Clone(a.Coordinators), func(user string) bool { return !member[user] }); len(kept) < len(a.Coordinators) {
			e.Accounts[name] = clone(a)
			e.Accounts[name].Coordinators = kept
		}
	}
	return nil
}

func (e *editor) deleteQOS(rows []Row) error {
	for _, r := range rows {
		name := r.QOS.Name
		if name == DefaultQOS {
			return fault.Hintf(cannotRemove, "QOS %s is that of jobs which have no other", name)
		}
		if i := slices.IndexFunc(e.cfg.Partitions, func(p *api.Partition) bool { return p.Qos == name }); i >= 0 {
			return fault.Hintf(cannotRemove, "partition %s has QOS=%s", e.cfg.Partitions[i].Name, name)
		}
		if err := e.withdraw(name); err != nil {
			return err
		}
		delete(e.QOS, name)
		e.touched(name)
	}
	return nil
}

// withdraw takes a QOS out of every list.
func (e *editor) withdraw(name string) error {
	for _, a := range e.Tree() {
		// An emptied list would inherit the parent's, and so grant more than before.
		if a.DefaultQos == name || slices.Equal(a.Qos, one(name)) {
			return fault.Hintf(cannotRemove, "QOS %s is the default or only one of %s; give that another first", name, KeyOf(a))
		}
		if kept := without(a.Qos, name, "+"+name, "-"+name); len(kept) < len(a.Qos) {
			a = clone(a)
			a.Qos, e.Associations[KeyOf(a)] = kept, a
		}
	}
	for _, q := range e.QOS {
		if slices.Contains(q.Preempt, name) {
			q = clone(q)
			q.Preempt, e.QOS[q.Name] = without(q.Preempt, name), q
		}
	}
	return nil
}
