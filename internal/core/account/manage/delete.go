package manage

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

const cannotRemove fault.Kind = "Can not remove that"

func (e *editor) delete() error {
	s, rows, err := e.selected()
	if err != nil {
		return err
	}
	entity := e.edit.Entity
	if keys := s.wanted[byWCKey]; keys != nil {
		return e.withdrawWCKeys(rows, keys)
	}
	switch entity {
	case api.Entity_QUALITY_OF_SERVICE:
		return e.deleteQOS(rows)
	case api.Entity_ACCOUNT:
		if rows, err = e.withMembers(rows); err != nil {
			return err
		}
	}
	for _, r := range rows {
		if err := e.mayDelete(r); err != nil {
			return err
		}
	}
	if err := e.spendProduct(len(rows), workPerRow); err != nil {
		return err
	}
	// A user who leaves only some accounts is reported by association.
	partly := entity == api.Entity_USER && (s.wanted[byAccount] != nil || s.wanted[byPartition] != nil)
	users := set[string]{}
	for _, r := range rows {
		e.remove(r.Association, users)
		switch {
		case entity == api.Entity_ASSOCIATION || partly:
			err = e.reportAssociation(r.Association)
		case r.User == nil || entity == api.Entity_USER:
			e.report(r.Name(entity))
		}
		if err != nil {
			return err
		}
	}
	return e.dropUnassociated(users)
}

func (e *editor) mayDelete(r Row) error {
	switch err := e.mayManage(r.Association); {
	case err != nil:
		return err
	case account.KeyOf(r.Association) == rootKey:
		return fault.New("You are not allowed to remove the root account.")
	case r.User == nil && e.edit.Entity != api.Entity_ACCOUNT:
		return fault.Hintf(cannotRemove, "an account's own association goes with `sacctmgr delete account`")
	}
	return nil
}

// remove deletes an association, with its account if it is the account's own. Otherwise it adds the user to users.
func (e *editor) remove(a *api.Association, users set[string]) {
	e.SetAssociation(account.KeyOf(a), nil)
	if a.User == "" {
		e.SetAccount(a.Account, nil)
	} else {
		users[a.User] = true
	}
}

// withMembers returns the rows of some accounts and of all that lies below them.
func (e *editor) withMembers(accounts []Row) (rows []Row, err error) {
	var names []string
	for _, r := range accounts {
		if err := e.mayDelete(r); err != nil {
			return nil, err
		}
		names = append(names, r.Account.Name)
	}
	for a := range e.Subtree(names...) {
		if err := e.spend(1); err != nil {
			return nil, err
		}
		rows = append(rows, rowOf(e.Directory, a))
	}
	return rows, nil
}

// dropUnassociated removes those of some users who are in no account any more.
func (e *editor) dropUnassociated(users set[string]) error {
	dropped, coordinated := set[string]{}, set[string]{}
	for _, name := range sorted(users) {
		switch level := e.User(name).GetLevel(); {
		case !isEmpty(e.Memberships(name)):
			continue
		case e.alwaysAdministers(name):
			return fault.Hintf(cannotRemove, "user %s administers the cluster, and keeps an account", name)
		case level > e.level:
			return e.denied("remove " + name + ", whose level is " + LevelName(level))
		}
		e.SetUser(name, nil)
		dropped[name] = true
		for name := range e.Coordinated(name) {
			coordinated[name] = true
		}
		if len(e.outcome.Associations) > 0 {
			e.outcome.DroppedUsers = append(e.outcome.DroppedUsers, name)
		}
	}
	for name := range coordinated {
		a := proto.CloneOf(e.Account(name))
		a.Coordinators = without(a.Coordinators, dropped)
		if err := e.storeAccount(a); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) deleteQOS(rows []Row) error {
	if err := e.spendProduct(len(rows), workPerRow); err != nil {
		return err
	}
	doomed := set[string]{}
	for _, r := range rows {
		doomed[r.QOS.Name] = true
		e.SetQOS(r.QOS.Name, nil)
		e.report(r.QOS.Name)
	}
	if doomed[account.DefaultQOS] {
		return fault.Hintf(cannotRemove, "QOS %s is that of jobs which have no other", account.DefaultQOS)
	}
	for _, p := range e.cfg.Partitions {
		if doomed[p.Qos] {
			return fault.Hintf(cannotRemove, "partition %s has QOS=%s", p.Name, p.Qos)
		}
	}
	if err := e.withdrawFromAssociations(doomed); err != nil {
		return err
	}
	for name := range setOf(slices.Collect(flatten(maps.Keys(doomed), e.Preemptors))) {
		q := proto.CloneOf(e.QOS(name))
		q.Preempt = without(q.Preempt, doomed)
		if err := e.storeQOS(q); err != nil {
			return err
		}
	}
	return nil
}

func (e *editor) withdrawFromAssociations(doomed set[string]) error {
	const needed = "QOS %s is the default or only one of %s; give that another first"
	for _, k := range slices.Compact(slices.SortedFunc(flatten(maps.Keys(doomed), e.Mentions), account.Key.Compare)) {
		old := e.Association(k)
		a := proto.CloneOf(old)
		a.Qos = slices.DeleteFunc(a.Qos, func(entry string) bool { return doomed[strings.TrimLeft(entry, "+-")] })
		switch {
		case doomed[a.DefaultQos]:
			return fault.Hintf(cannotRemove, needed, a.DefaultQos, k)
		case len(a.Qos) == 0 && !account.InheritsQOS(old):
			// An emptied list would inherit the parent's, and so grant more than before.
			return fault.Hintf(cannotRemove, needed, old.Qos[len(old.Qos)-1], k)
		}
		e.SetAssociation(k, a)
		if err := e.write(a.SizeVT()); err != nil {
			return err
		}
	}
	return nil
}
