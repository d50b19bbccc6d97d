package manage

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// checkWhole applies the rules that span records. They hold only after the last edit, and only near the changed records
// can they have been broken.
func (e *editor) checkWhole(changed *storepb.AccountRecords) error {
	if err := e.checkPreemption(); err != nil {
		return err
	}
	if err := e.checkDefaultAccounts(changed); err != nil {
		return err
	}
	return e.checkDefaultQOS(changed)
}

// checkPreemption refuses a circle of QOS that preempt one another.
func (e *editor) checkPreemption() error {
	var path []string
	onPath, cleared := set[string]{}, set[string]{}
	var visit func(name string) (circle []string)
	visit = func(name string) []string {
		if onPath[name] {
			return path[slices.Index(path, name):]
		}
		if cleared[name] {
			return nil
		}
		path, onPath[name] = append(path, name), true
		for _, victim := range e.QOS(name).GetPreempt() {
			if circle := visit(victim); circle != nil {
				return circle
			}
		}
		path, onPath[name], cleared[name] = path[:len(path)-1], false, true
		return nil
	}
	for _, start := range slices.Sorted(maps.Keys(e.preemptsSet)) {
		for _, name := range visit(start) {
			if at, changed := e.preemptsSet[name]; changed {
				cause := fmt.Errorf("QOS %s would preempt itself, directly or through others", name)
				return locate(badValue(at.word, cause), at.source)
			}
		}
	}
	return nil
}

func (e *editor) checkDefaultAccounts(changed *storepb.AccountRecords) error {
	users := set[string]{}
	for _, u := range changed.GetUsers() {
		users[u.Name] = true
	}
	for _, k := range changed.GetDeletedAssociations() {
		users[k.User] = true
	}
	for _, name := range sorted(users) {
		if u := e.User(name); u != nil && isEmpty(e.Members(u.DefaultAccount, name)) {
			return fault.Hintf("Can not leave a user without a default account",
				"user %s would not be in %q, their default account", name, u.DefaultAccount).
				Hintf("choose another first: sacctmgr modify user %s set DefaultAccount=NAME", name)
		}
	}
	return nil
}

func (e *editor) checkDefaultQOS(changed *storepb.AccountRecords) error {
	var suspects []*api.Association
	var accounts []string
	for _, a := range changed.GetAccounts() {
		if a.Parent != e.base.Account(a.Name).GetParent() {
			accounts = append(accounts, a.Name)
		}
	}
	for _, a := range changed.GetAssociations() {
		switch {
		case !mayLoseDefault(e.base.Association(account.KeyOf(a)), a):
		case a.User == "":
			accounts = append(accounts, a.Account)
		default:
			suspects = append(suspects, a)
		}
	}
	check := func(a *api.Association) error {
		name := deniedDefault(e.Directory, a)
		if name != "" && name != deniedDefault(e.base, e.base.Association(account.KeyOf(a))) {
			return fault.Hintf("These associations don't have access to their default qos",
				"%s may not use %s, its default QOS; add QOS+=%[2]s", account.KeyOf(a), name)
		}
		return e.spend(1)
	}
	for a := range e.Subtree(accounts...) {
		if err := check(a); err != nil {
			return err
		}
	}
	for _, a := range suspects {
		if err := check(a); err != nil {
			return err
		}
	}
	return nil
}

// mayLoseDefault reports whether a change to an association could leave it, or one below it, unable to use its default QOS.
func mayLoseDefault(old, a *api.Association) bool {
	if old == nil || old.DefaultQos != a.DefaultQos || account.InheritsQOS(old) != account.InheritsQOS(a) {
		return true
	}
	denies := func(entry string) bool { return strings.HasPrefix(entry, "-") }
	grants := func(entry string) bool { return !denies(entry) }
	added, removed := without(a.Qos, setOf(old.Qos)), without(old.Qos, setOf(a.Qos))
	return slices.ContainsFunc(added, denies) || slices.ContainsFunc(removed, grants)
}

// deniedDefault returns an association's default QOS if it may not use it.
func deniedDefault(d *account.Directory, a *api.Association) string {
	if name := d.DefaultQOSOf(a); name != "" && !d.MayUse(a, name) {
		return name
	}
	return ""
}
