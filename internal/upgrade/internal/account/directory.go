// Package account is release 0.1.0's accounts, users, associations and QOS: the edits that its log holds, and the limits on jobs.
package account

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// The names that every cluster has.
const (
	Root       = "root"
	DefaultQOS = "normal"
)

// Key names an association. An account's own has no user.
type Key struct{ Account, User, Partition string }

// KeyOf returns an association's name.
func KeyOf(a *api.Association) Key { return Key{a.Account, a.User, a.Partition} }

func (k Key) compare(o Key) int {
	return cmp.Or(cmp.Compare(k.Account, o.Account), cmp.Compare(k.User, o.User), cmp.Compare(k.Partition, o.Partition))
}

func (k Key) String() string {
	text := "account " + k.Account
	if k.User != "" {
		text = "user " + k.User + " in " + text
	}
	if k.Partition != "" {
		text += " on partition " + k.Partition
	}
	return text
}

// Directory holds the records. A record is replaced, never changed.
type Directory struct {
	Accounts     map[string]*api.Account
	Users        map[string]*api.AccountUser
	Associations map[Key]*api.Association
	QOS          map[string]*api.QOS

	lastAssociation, lastQOS uint32
}

// NewDirectory indexes a book's records.
func NewDirectory(book *api.AccountBook) *Directory {
	return &Directory{
		Accounts:        index(book.GetAccounts(), (*api.Account).GetName),
		Users:           index(book.GetUsers(), (*api.AccountUser).GetName),
		Associations:    index(book.GetAssociations(), KeyOf),
		QOS:             index(book.GetQos(), (*api.QOS).GetName),
		lastAssociation: book.GetLastAssociationId(),
		lastQOS:         book.GetLastQosId(),
	}
}

func index[K comparable, V any](records []V, key func(V) K) map[K]V {
	m := make(map[K]V, len(records))
	for _, record := range records {
		m[key(record)] = record
	}
	return m
}

func (d *Directory) clone() *Directory {
	return &Directory{maps.Clone(d.Accounts), maps.Clone(d.Users), maps.Clone(d.Associations), maps.Clone(d.QOS), d.lastAssociation, d.lastQOS}
}

// Records lists the records: associations as the tree runs, QOS by age, the rest by name.
func (d *Directory) Records() *api.AccountBook {
	return &api.AccountBook{
		Accounts: byName(d.Accounts), Users: byName(d.Users), Associations: d.Tree(),
		Qos:               slices.SortedFunc(maps.Values(d.QOS), func(a, b *api.QOS) int { return cmp.Compare(a.Id, b.Id) }),
		LastAssociationId: d.lastAssociation, LastQosId: d.lastQOS,
	}
}

func names[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

func byName[V any](m map[string]V) (records []V) {
	for _, name := range names(m) {
		records = append(records, m[name])
	}
	return records
}

// Tree lists associations depth first, an account's users before its accounts.
func (d *Directory) Tree() []*api.Association {
	children := d.children(maps.Values(d.Associations))
	list := make([]*api.Association, 0, len(d.Associations))
	var walk func(parent string)
	walk = func(parent string) {
		for _, a := range children[parent] {
			if list = append(list, a); a.User == "" {
				walk(a.Account)
			}
		}
	}
	walk("")
	return list
}

func (d *Directory) children(associations iter.Seq[*api.Association]) map[string][]*api.Association {
	children := map[string][]*api.Association{}
	for a := range associations {
		parent := d.Parent(a).GetAccount()
		children[parent] = append(children[parent], a)
	}
	for _, list := range children {
		slices.SortFunc(list, func(a, b *api.Association) int {
			return cmp.Or(cmp.Compare(min(1, len(b.User)), min(1, len(a.User))), KeyOf(a).compare(KeyOf(b)))
		})
	}
	return children
}

// Parent returns the association above a, or nil.
func (d *Directory) Parent(a *api.Association) *api.Association {
	if a.User != "" {
		return d.Associations[Key{Account: a.Account}]
	}
	return d.Associations[Key{Account: d.Accounts[a.Account].GetParent()}]
}

// Lineage yields a and the associations above it.
func (d *Directory) Lineage(a *api.Association) iter.Seq[*api.Association] {
	return func(yield func(*api.Association) bool) {
		for at := a; at != nil && yield(at); {
			at = d.Parent(at)
		}
	}
}

// Listed reports whether an account, or one above it, is in a list.
func (d *Directory) Listed(account string, list []string) bool {
	for ; account != ""; account = d.Accounts[account].GetParent() {
		if slices.ContainsFunc(list, func(name string) bool { return strings.EqualFold(name, account) }) {
			return true
		}
	}
	return false
}

// Coordinates reports whether a user coordinates an account or one above it.
func (d *Directory) Coordinates(user, account string) bool {
	for a := d.Accounts[account]; a != nil; a = d.Accounts[a.Parent] {
		if slices.Contains(a.Coordinators, user) {
			return true
		}
	}
	return false
}

// find returns the association that governs a user's jobs on a partition, or nil.
func (d *Directory) find(k Key) *api.Association {
	if k.User == "" {
		return nil
	}
	return cmp.Or(d.Associations[k], d.Associations[Key{k.Account, k.User, ""}])
}

// AllowedQOS returns the names of the QOS that an association may use, sorted.
func (d *Directory) AllowedQOS(a *api.Association) (list []string) {
	if a == nil {
		return nil
	}
	if len(a.Qos) == 0 || isAmendment(a.Qos[0]) {
		list = d.AllowedQOS(d.Parent(a))
	}
	for _, entry := range a.Qos {
		if name, removed := strings.CutPrefix(entry, "-"); removed {
			list = without(list, name)
		} else {
			list = with(list, strings.TrimPrefix(entry, "+"))
		}
	}
	return list
}

func isAmendment(entry string) bool { return entry[0] == '+' || entry[0] == '-' }

// with and without return changed copies of a sorted set.
func with[T cmp.Ordered](set []T, items ...T) []T {
	set = slices.Concat(set, items)
	slices.Sort(set)
	return slices.Compact(set)
}

func without[T comparable](set []T, items ...T) []T {
	return slices.DeleteFunc(slices.Clone(set), func(item T) bool { return slices.Contains(items, item) })
}

// Effective returns an association with what it inherits filled in.
func (d *Directory) Effective(a *api.Association) *api.Association {
	e := clone(a)
	e.Qos = d.AllowedQOS(a)
	for above := range d.Lineage(d.Parent(a)) {
		e.DefaultQos, e.Priority = cmp.Or(e.DefaultQos, above.DefaultQos), cmp.Or(e.Priority, above.Priority)
		for _, l := range above.Limits {
			if limitKinds[l.Kind].scope != group && findLimit(e.Limits, l) == nil {
				e.Limits = append(e.Limits, l)
			}
		}
	}
	slices.SortFunc(e.Limits, compareLimits)
	return e
}
