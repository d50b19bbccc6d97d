package manage

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
)

// maxWCKeys is for one user.
const maxWCKeys = 1000

// addedWCKeys lists those that an addition gives its users, the default first.
func (e *editor) addedWCKeys() []string {
	return items(strings.ToLower(e.given("DefaultWCKey") + "," + strings.Join(e.naming["WCKeys"], ",")))
}

// grantWCKeys gives a user those that the edit names. The first that a user is given becomes their default.
func (e *editor) grantWCKeys(name string) error {
	keys, old := e.addedWCKeys(), e.User(name)
	if len(keys) == 0 {
		return nil
	}
	if err := cmp.Or(e.mayGrantWCKeys(), e.spend(workPerWord*(len(keys)+len(old.Wckeys)))); err != nil {
		return err
	}
	u, all := proto.CloneOf(old), setOf(old.Wckeys)
	for _, key := range keys {
		if err := checkName(key); err != nil {
			return err
		}
		if !all[key] {
			all[key] = true
			e.outcome.Wckeys = append(e.outcome.Wckeys, &api.UserWCKey{User: name, Wckey: key})
		}
	}
	if len(all) > maxWCKeys {
		return fault.Hintf(tooLarge, "a user has at most %d wckeys", maxWCKeys)
	}
	if !e.cfg.Accounting.GetTrackWckeys() {
		e.note("a user's wckeys take effect only with TrackWCKey=yes or AccountingStorageEnforce=wckeys in slurm.conf")
	}
	u.Wckeys, u.DefaultWckey = sorted(all), cmp.Or(e.given("DefaultWCKey"), u.DefaultWckey, keys[0])
	e.SetUser(name, u)
	return e.write(u.SizeVT())
}

// A wckey belongs to no account, so no coordinator has a say in it.
func (e *editor) mayGrantWCKeys() error {
	if e.level == account.None {
		return e.denied("add or delete a wckey; that takes an operator")
	}
	return nil
}

// withdrawWCKeys takes some wckeys from the users of some rows.
func (e *editor) withdrawWCKeys(rows []Row, doomed set[string]) error {
	if err := e.mayGrantWCKeys(); err != nil {
		return err
	}
	for _, r := range rows {
		u := proto.CloneOf(e.User(r.User.Name)) // a user has a row for each association
		for _, key := range u.Wckeys {
			if doomed[key] {
				e.outcome.Wckeys = append(e.outcome.Wckeys, &api.UserWCKey{User: u.Name, Wckey: key})
			}
		}
		if u.Wckeys = without(u.Wckeys, doomed); doomed[u.DefaultWckey] {
			u.DefaultWckey = ""
		}
		e.SetUser(u.Name, u)
		if err := e.write(u.SizeVT()); err != nil {
			return err
		}
	}
	return nil
}

func setDefaultWCKey(_ *editor, r Row, w word) error {
	key := strings.ToLower(w.value)
	if key != "" && !slices.Contains(r.User.Wckeys, key) {
		kind := fmt.Sprintf("Can't modify because these users aren't associated with new default wckey '%s'...", key)
		return fault.Hintf(fault.Kind(kind), "give it first: sacctmgr add user %s wckey=%s", r.User.Name, key)
	}
	r.User.DefaultWckey = key
	return nil
}
