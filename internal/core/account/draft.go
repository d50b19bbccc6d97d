package account

import (
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Edited is a change that has been worked out and not yet made.
type Edited struct {
	Result *api.AccountChangeResult
	// Records is what the log stores. It is nil for a dry run, or if nothing changes.
	Records *storepb.AccountRecords
	// Base is the directory that was edited. The records hold good only while the book still has it.
	Base *Directory
	// Deleted has the associations and QOS that go, in a dry run too.
	DeletedAssociations []Key
	DeletedQOS          []string
}

// With returns the directory that results from storing some records. It applies no rule.
func (d *Directory) With(r *storepb.AccountRecords) *Directory {
	next := d.fork()
	for _, name := range r.GetDeletedAccounts() {
		next.setAccount(name, nil)
	}
	for _, name := range r.GetDeletedUsers() {
		next.setUser(name, nil)
	}
	for _, k := range r.GetDeletedAssociations() {
		next.setAssociation(storedKey(k), nil)
	}
	for _, name := range r.GetDeletedQos() {
		next.setQOS(name, nil)
	}
	for _, a := range r.GetAccounts() {
		next.setAccount(a.Name, a)
	}
	for _, u := range r.GetUsers() {
		next.setUser(u.Name, u)
	}
	for _, a := range r.GetAssociations() {
		next.setAssociation(KeyOf(a), a)
	}
	for _, q := range r.GetQos() {
		next.setQOS(q.Name, q)
	}
	next.lastAssociation = max(d.lastAssociation, r.GetLastAssociationId())
	next.lastQOS = max(d.lastQOS, r.GetLastQosId())
	return next
}

func storedKey(k *storepb.AssociationKey) Key { return Key{k.Account, k.User, k.Partition} }

func storedKeys(keys []Key) (list []*storepb.AssociationKey) {
	for _, k := range keys {
		list = append(list, &storepb.AssociationKey{Account: k.Account, User: k.User, Partition: k.Partition})
	}
	return list
}

// fork returns a copy that the setters may change until it is handed out.
func (d *Directory) fork() *Directory {
	f := *d
	f.accounts, f.users, f.associations, f.qos = d.accounts.fork(), d.users.fork(), d.associations.fork(), d.qos.fork()
	f.subaccounts, f.coordinated, f.preemptors = d.subaccounts.fork(), d.coordinated.fork(), d.preemptors.fork()
	f.memberships, f.mentions = d.memberships.fork(), d.mentions.fork()
	f.qosPriorities.table, f.associationPriorities.table = d.qosPriorities.fork(), d.associationPriorities.fork()
	return &f
}

// replace stores a record, or deletes it if it is nil. It calls reindex with -1 for the old record and 1 for the new.
func replace[K, R any](t table[K, *R], key K, record *R, reindex func(record *R, sign int)) {
	var old *R
	if record == nil {
		old = t.remove(key)
	} else {
		old = t.set(key, record)
	}
	if old != nil {
		reindex(old, -1)
	}
	if record != nil {
		reindex(record, 1)
	}
}

func (d *Directory) setAccount(name string, a *api.Account) {
	replace(d.accounts, name, a, func(a *api.Account, sign int) {
		d.subaccounts.mark(a.Parent, name, sign)
		for _, user := range a.Coordinators {
			d.coordinated.mark(user, name, sign)
		}
	})
}

func (d *Directory) setUser(name string, u *api.AccountUser) {
	replace(d.users, name, u, func(*api.AccountUser, int) {})
}

func (d *Directory) setAssociation(k Key, a *api.Association) {
	replace(d.associations, k, a, func(a *api.Association, sign int) {
		if k.User != "" {
			d.memberships.mark(k.User, k, sign)
		}
		for _, entry := range a.Qos {
			d.mentions.mark(strings.TrimLeft(entry, "+-"), k, sign)
		}
		if a.DefaultQos != "" {
			d.mentions.mark(a.DefaultQos, k, sign)
		}
		if a.Shares != 1 {
			d.unequalShares += sign
		}
		d.associationPriorities.add(a.GetPriority(), sign)
	})
}

func (d *Directory) setQOS(name string, q *api.QOS) {
	replace(d.qos, name, q, func(q *api.QOS, sign int) {
		for _, victim := range q.Preempt {
			d.preemptors.mark(victim, name, sign)
		}
		d.qosPriorities.add(q.Priority, sign)
	})
}

// Draft is a directory that one goroutine is changing. It keeps the indexes right, and applies no rule.
// Each setter deletes the record if it is given nil, and must not be called while an iterator of the draft is running.
type Draft struct {
	*Directory
	base *Directory
	// The names that were set or reset.
	setAccounts, setUsers, setQOSNames, resetQOS map[string]bool
	setAssociations, resetAssociations           map[Key]bool
}

// Draft begins a change, in constant time.
func (d *Directory) Draft() *Draft {
	return &Draft{
		Directory: d.fork(), base: d,
		setAccounts: map[string]bool{}, setUsers: map[string]bool{}, setQOSNames: map[string]bool{}, resetQOS: map[string]bool{},
		setAssociations: map[Key]bool{}, resetAssociations: map[Key]bool{},
	}
}

// SetAccount stores an account.
func (d *Draft) SetAccount(name string, a *api.Account) {
	d.setAccounts[name] = true
	d.setAccount(name, a)
}

// SetUser stores a user.
func (d *Draft) SetUser(name string, u *api.AccountUser) {
	d.setUsers[name] = true
	d.setUser(name, u)
}

// SetAssociation stores an association.
func (d *Draft) SetAssociation(k Key, a *api.Association) {
	d.setAssociations[k] = true
	d.setAssociation(k, a)
}

// SetQOS stores a QOS.
func (d *Draft) SetQOS(name string, q *api.QOS) {
	d.setQOSNames[name] = true
	d.setQOS(name, q)
}

// NewAssociation returns an association with the next id, not yet stored.
func (d *Draft) NewAssociation(k Key) *api.Association {
	d.lastAssociation++
	return &api.Association{Id: d.lastAssociation, Account: k.Account, User: k.User, Partition: k.Partition, Shares: 1}
}

// NewQOS returns a QOS with the next id, not yet stored.
func (d *Draft) NewQOS(name string) *api.QOS {
	d.lastQOS++
	return &api.QOS{Id: d.lastQOS, Name: name, Description: name, UsageFactor: 1}
}

// ResetUsage returns an association's usage to zero. For an account's own, that goes for all below it too.
func (d *Draft) ResetUsage(k Key) { d.resetAssociations[k] = true }

// ResetQOSUsage returns a QOS's usage to zero.
func (d *Draft) ResetQOSUsage(name string) { d.resetQOS[name] = true }

// Edited returns how the draft differs from the directory that it began with.
func (d *Draft) Edited() *Edited {
	e := &Edited{Base: d.base}
	r := &storepb.AccountRecords{
		ResetAssociations: storedKeys(slices.SortedFunc(maps.Keys(d.resetAssociations), Key.Compare)),
		ResetQos:          slices.Sorted(maps.Keys(d.resetQOS)),
	}
	r.Accounts, r.DeletedAccounts = differences(d.base.accounts, d.accounts, d.setAccounts, strings.Compare)
	r.Users, r.DeletedUsers = differences(d.base.users, d.users, d.setUsers, strings.Compare)
	r.Associations, e.DeletedAssociations = differences(d.base.associations, d.associations, d.setAssociations, Key.Compare)
	r.Qos, e.DeletedQOS = differences(d.base.qos, d.qos, d.setQOSNames, strings.Compare)
	r.DeletedAssociations, r.DeletedQos = storedKeys(e.DeletedAssociations), e.DeletedQOS
	if proto.Size(r) > 0 {
		r.LastAssociationId, r.LastQosId = d.lastAssociation, d.lastQOS
		e.Records = r
	}
	return e
}

func differences[K comparable, M proto.Message](
	before, after table[K, M], keys map[K]bool, order func(a, b K) int,
) (stored []M, deleted []K) {
	for _, key := range slices.SortedFunc(maps.Keys(keys), order) {
		switch record := after.get(key); {
		case proto.Equal(before.get(key), record):
		case record.ProtoReflect().IsValid():
			stored = append(stored, record)
		default:
			deleted = append(deleted, key)
		}
	}
	return stored, deleted
}

func clone[M proto.Message](m M) M { return proto.CloneOf(m) }
