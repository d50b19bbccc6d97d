// Package account keeps accounts, users, associations and QOS, the limits that they put on jobs, and fair share.
//
// A Directory holds the records and never changes, so any goroutine may read one. A Book is the present directory together
// with tallies of what jobs hold and have used. A sacctmgr command takes three steps: package manage works out the changed
// records from a directory, with no lock held; Book.CheckUnused tests them against the live jobs; and once they are in the
// log, every replica calls Book.Put. New jobs are tested by Admissions, and starts by a Pass.
//
// The package has no clock and does no I/O.
package account

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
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

// Compare orders keys by account, user and partition.
func (k Key) Compare(o Key) int {
	switch {
	case k.Account != o.Account:
		return strings.Compare(k.Account, o.Account)
	case k.User != o.User:
		return strings.Compare(k.User, o.User)
	}
	return strings.Compare(k.Partition, o.Partition)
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

// Directory holds the records. Neither it nor they ever change: a change makes a new directory, which shares the rest.
type Directory struct {
	accounts     table[string, *api.Account]
	users        table[string, *api.AccountUser]
	associations table[Key, *api.Association]
	qos          table[string, *api.QOS]

	lastAssociation, lastQOS uint32

	// The rest follows from the records. It lets a small change find what it bears on without a look at the others.
	subaccounts index[string] // by parent
	coordinated index[string] // accounts, by coordinator
	memberships index[Key]    // by user
	mentions    index[Key]    // by a QOS that the association lists or has as its default
	preemptors  index[string] // by the QOS that they may preempt

	qosPriorities, associationPriorities multiset
	// unequalShares counts the associations whose shares are not the default.
	unequalShares int
}

// NewDirectory indexes a book's records.
func NewDirectory(book *api.AccountBook) *Directory {
	d := &Directory{
		accounts:              newTable[string, *api.Account](strings.Compare),
		users:                 newTable[string, *api.AccountUser](strings.Compare),
		associations:          newTable[Key, *api.Association](Key.Compare),
		qos:                   newTable[string, *api.QOS](strings.Compare),
		subaccounts:           newIndex(strings.Compare),
		coordinated:           newIndex(strings.Compare),
		memberships:           newIndex(Key.Compare),
		mentions:              newIndex(Key.Compare),
		preemptors:            newIndex(strings.Compare),
		qosPriorities:         multiset{newTable[uint32, int](cmp.Compare)},
		associationPriorities: multiset{newTable[uint32, int](cmp.Compare)},
	}
	return d.With(&storepb.AccountRecords{
		Accounts: book.GetAccounts(), Users: book.GetUsers(), Associations: book.GetAssociations(), Qos: book.GetQos(),
		LastAssociationId: book.GetLastAssociationId(), LastQosId: book.GetLastQosId(),
	})
}

// Account returns an account, or nil.
func (d *Directory) Account(name string) *api.Account { return d.accounts.get(name) }

// User returns a user, or nil.
func (d *Directory) User(name string) *api.AccountUser { return d.users.get(name) }

// Association returns an association, or nil.
func (d *Directory) Association(k Key) *api.Association { return d.associations.get(k) }

// QOS returns a QOS, or nil.
func (d *Directory) QOS(name string) *api.QOS { return d.qos.get(name) }

// AssociationCount is how many associations there are.
func (d *Directory) AssociationCount() int { return d.associations.tree.Len() }

// QOSNames yields the names of the QOS, sorted.
func (d *Directory) QOSNames() iter.Seq[string] { return d.qos.keys() }

// AllQOS lists the QOS, oldest first.
func (d *Directory) AllQOS() []*api.QOS {
	return slices.SortedFunc(d.qos.values(), func(a, b *api.QOS) int { return cmp.Compare(a.Id, b.Id) })
}

// Records lists the records: associations in the order of Tree, QOS by age, the rest by name.
func (d *Directory) Records() *api.AccountBook {
	return &api.AccountBook{
		Accounts: slices.Collect(d.accounts.values()), Users: slices.Collect(d.users.values()),
		Associations: d.Tree(), Qos: d.AllQOS(),
		LastAssociationId: d.lastAssociation, LastQosId: d.lastQOS,
	}
}

// Subaccounts yields the names of the accounts directly below one.
func (d *Directory) Subaccounts(account string) iter.Seq[string] { return d.subaccounts.of(account) }

// Coordinated yields the accounts that name a user as their coordinator.
func (d *Directory) Coordinated(user string) iter.Seq[string] { return d.coordinated.of(user) }

// Memberships yields a user's associations.
func (d *Directory) Memberships(user string) iter.Seq[Key] { return d.memberships.of(user) }

// Mentions yields the associations that list a QOS, or have it as their own default.
func (d *Directory) Mentions(qos string) iter.Seq[Key] { return d.mentions.of(qos) }

// Preemptors yields the QOS that may preempt one.
func (d *Directory) Preemptors(qos string) iter.Seq[string] { return d.preemptors.of(qos) }

// Members yields an account's own association and then its users'. Given a user, it yields only theirs.
func (d *Directory) Members(account, user string) iter.Seq[*api.Association] {
	return func(yield func(*api.Association) bool) {
		for k, a := range d.associations.from(Key{Account: account, User: user}) {
			if k.Account != account || user != "" && k.User != user || !yield(a) {
				return
			}
		}
	}
}

// Below yields some accounts and all the accounts below them, depth first and each once.
func (d *Directory) Below(accounts ...string) iter.Seq[string] {
	return func(yield func(string) bool) {
		seen := map[string]bool{}
		var walk func(name string) bool
		walk = func(name string) bool {
			if seen[name] {
				return true
			}
			seen[name] = true
			if !yield(name) {
				return false
			}
			for child := range d.Subaccounts(name) {
				if !walk(child) {
					return false
				}
			}
			return true
		}
		for _, name := range accounts {
			if !walk(name) {
				return
			}
		}
	}
}

// Subtree yields the associations of some accounts and of those below them.
func (d *Directory) Subtree(accounts ...string) iter.Seq[*api.Association] {
	return func(yield func(*api.Association) bool) {
		for name := range d.Below(accounts...) {
			for a := range d.Members(name, "") {
				if !yield(a) {
					return
				}
			}
		}
	}
}

// Tree lists all the associations depth first, an account's users before its accounts.
func (d *Directory) Tree() []*api.Association { return slices.Collect(d.Subtree(Root)) }

// Parent returns the association above a, or nil.
func (d *Directory) Parent(a *api.Association) *api.Association {
	if a.User != "" {
		return d.Association(Key{Account: a.Account})
	}
	return d.Association(Key{Account: d.Account(a.Account).GetParent()})
}

// Lineage yields a and the associations above it.
func (d *Directory) Lineage(a *api.Association) iter.Seq[*api.Association] {
	return func(yield func(*api.Association) bool) {
		for at := a; at != nil && yield(at); {
			at = d.Parent(at)
		}
	}
}

// Ancestry yields the name of an account and of each above it.
func (d *Directory) Ancestry(account string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := account; at != "" && yield(at); {
			at = d.Account(at).GetParent()
		}
	}
}

// Listed reports whether an account, or one above it, is in a list.
func (d *Directory) Listed(account string, list []string) bool {
	for above := range d.Ancestry(account) {
		if slices.ContainsFunc(list, func(name string) bool { return strings.EqualFold(name, above) }) {
			return true
		}
	}
	return false
}

// Coordinates reports whether a user coordinates an account or one above it.
func (d *Directory) Coordinates(user, account string) bool {
	for a := d.Account(account); a != nil; a = d.Account(a.Parent) {
		if has(a.Coordinators, user) {
			return true
		}
	}
	return false
}

// has searches one of a record's lists of names, which are kept sorted.
func has(sorted []string, name string) bool {
	_, found := slices.BinarySearch(sorted, name)
	return found
}

// find returns the association that governs a user's jobs on a partition, or nil.
func (d *Directory) find(k Key) *api.Association {
	if k.User == "" {
		return nil
	}
	if a := d.Association(k); a != nil {
		return a
	}
	return d.Association(Key{Account: k.Account, User: k.User})
}

// Governing returns the association that a job runs under, or nil.
func (d *Directory) Governing(j *api.Job) *api.Association {
	return d.find(classOf(j, firstPartition(j)).Key)
}

// InheritsQOS reports whether an association's list amends its parent's, with +name and -name, rather than replacing it.
func InheritsQOS(a *api.Association) bool {
	return len(a.Qos) == 0 || strings.HasPrefix(a.Qos[0], "+") || strings.HasPrefix(a.Qos[0], "-")
}

// MayUse reports whether an association may use a QOS.
func (d *Directory) MayUse(a *api.Association, qos string) bool {
	for at := range d.Lineage(a) {
		switch {
		case !InheritsQOS(at):
			return has(at.Qos, qos)
		case has(at.Qos, "-"+qos):
			return false
		case has(at.Qos, "+"+qos):
			return true
		}
	}
	return false
}

// AllowedQOS returns the names of the QOS that an association may use, sorted.
func (d *Directory) AllowedQOS(a *api.Association) []string {
	// The nearest association that names a QOS decides.
	allowed := map[string]bool{}
	for at := range d.Lineage(a) {
		for _, entry := range at.Qos {
			name := strings.TrimLeft(entry, "+-")
			if _, decided := allowed[name]; !decided {
				allowed[name] = !strings.HasPrefix(entry, "-")
			}
		}
		if !InheritsQOS(at) {
			break
		}
	}
	maps.DeleteFunc(allowed, func(_ string, ok bool) bool { return !ok })
	return slices.Sorted(maps.Keys(allowed))
}

// DefaultQOSOf returns the default QOS that an association has or inherits, if any.
func (d *Directory) DefaultQOSOf(a *api.Association) string {
	for at := range d.Lineage(a) {
		if at.DefaultQos != "" {
			return at.DefaultQos
		}
	}
	return ""
}

// Effective returns an association with what it inherits filled in.
func (d *Directory) Effective(a *api.Association) *api.Association {
	e := d.WithInheritedTerms(a)
	e.Qos = d.AllowedQOS(a)
	return e
}

// WithInheritedTerms is Effective but for the list of QOS, which may be long.
func (d *Directory) WithInheritedTerms(a *api.Association) *api.Association {
	e := &api.Association{
		Id: a.Id, Account: a.Account, User: a.User, Partition: a.Partition, Shares: a.Shares, ParentsShares: a.ParentsShares,
		Priority: a.Priority, Limits: slices.Clone(a.Limits), Qos: a.Qos, DefaultQos: d.DefaultQOSOf(a), Comment: a.Comment,
	}
	for above := range d.Lineage(d.Parent(a)) {
		e.Priority = cmp.Or(e.Priority, above.Priority)
		for _, l := range above.Limits {
			if limitKinds[l.Kind].scope != group {
				e.Limits = append(e.Limits, l)
			}
		}
	}
	// Of the limits that bound the same thing, the nearest is first and stays.
	slices.SortStableFunc(e.Limits, CompareLimits)
	e.Limits = slices.CompactFunc(e.Limits, func(a, b *api.Limit) bool { return CompareLimits(a, b) == 0 })
	return e
}

// Path lists the accounts from root down to name. An account that has been deleted counts as a child of root.
func (d *Directory) Path(name string) []string {
	path := []string{name}
	for name != Root {
		name = cmp.Or(d.Account(name).GetParent(), Root)
		path = slices.Insert(path, 0, name)
	}
	return path
}
