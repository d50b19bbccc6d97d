package account

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// Oversees reports whether a viewer is a user, or coordinates their account.
func (d *Directory) Oversees(viewer, account, user string) bool {
	return viewer != "" && (viewer == user || d.Coordinates(viewer, account))
}

// VisibleTo returns the test of which associations PrivateData lets an ordinary user see:
// their own, all that they coordinate, and the accounts above those.
func (d *Directory) VisibleTo(viewer string, private *api.PrivateData) func(Key) bool {
	above := map[string]bool{}
	if private.GetAccounts() {
		own := slices.Collect(d.Coordinated(viewer))
		for k := range d.Memberships(viewer) {
			own = append(own, k.Account)
		}
		for _, account := range own {
			for name := range d.Ancestry(account) {
				above[name] = true
			}
		}
	}
	return func(k Key) bool {
		hidden := private.GetAccounts() && !above[k.Account] || private.GetUsers() && k.User != ""
		return !hidden || d.Oversees(viewer, k.Account, k.User)
	}
}

// SeenBy returns the records that are VisibleTo an ordinary user.
func (d *Directory) SeenBy(viewer string, private *api.PrivateData) *Directory {
	if !private.GetAccounts() && !private.GetUsers() {
		return d
	}
	visible := d.VisibleTo(viewer, private)
	seen := &api.AccountBook{Qos: d.AllQOS(), LastAssociationId: d.lastAssociation, LastQosId: d.lastQOS}
	for a := range d.associations.values() {
		if !visible(KeyOf(a)) {
			continue
		}
		seen.Associations = append(seen.Associations, a)
		if a.User != "" {
			seen.Users = append(seen.Users, d.User(a.User))
			continue
		}
		account := d.Account(a.Account)
		if private.Users && !d.Coordinates(viewer, a.Account) {
			account = clone(account)
			account.Coordinators = nil
		}
		seen.Accounts = append(seen.Accounts, account)
	}
	return NewDirectory(seen)
}
