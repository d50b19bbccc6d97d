package account

import (
	"maps"

	"github.com/sluice-hpc/sluice/api"
)

// Oversees reports whether a viewer is a user, or coordinates their account.
func (d *Directory) Oversees(viewer, account, user string) bool {
	return viewer != "" && (viewer == user || d.Coordinates(viewer, account))
}

// SeenBy returns what PrivateData lets an ordinary user see: their own records,
// the accounts above those, and all that they coordinate.
func (d *Directory) SeenBy(viewer string, private *api.PrivateData) *Directory {
	if !private.GetAccounts() && !private.GetUsers() {
		return d
	}
	accounts, users := map[string]bool{}, map[string]bool{}
	for k, a := range d.Associations {
		if d.Oversees(viewer, k.Account, k.User) {
			for above := range d.Lineage(a) {
				accounts[above.Account] = true
			}
		}
	}
	seen := d.clone()
	maps.DeleteFunc(seen.Accounts, func(name string, _ *api.Account) bool { return private.Accounts && !accounts[name] })
	maps.DeleteFunc(seen.Associations, func(k Key, _ *api.Association) bool {
		hidden := seen.Accounts[k.Account] == nil || private.Users && k.User != "" && !d.Oversees(viewer, k.Account, k.User)
		users[k.User] = users[k.User] || !hidden
		return hidden
	})
	maps.DeleteFunc(seen.Users, func(name string, _ *api.AccountUser) bool { return !users[name] })
	for name, a := range seen.Accounts {
		if private.Users && !d.Coordinates(viewer, name) {
			seen.Accounts[name] = clone(a)
			seen.Accounts[name].Coordinators = nil
		}
	}
	return seen
}
