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
	// Records is what the log stores. It is nil for a dry run.
	Records *storepb.AccountRecords
	// Base is the directory that was edited. The records hold good only while the book still has it.
	Base, next *Directory
}

func (e *editor) records(base *Directory) *storepb.AccountRecords {
	r := &storepb.AccountRecords{LastAssociationId: e.lastAssociation, LastQosId: e.lastQOS}
	var deleted []Key
	r.Accounts, r.DeletedAccounts = differences(base.Accounts, e.Accounts, strings.Compare)
	r.Users, r.DeletedUsers = differences(base.Users, e.Users, strings.Compare)
	r.Associations, deleted = differences(base.Associations, e.Associations, Key.compare)
	r.Qos, r.DeletedQos = differences(base.QOS, e.QOS, strings.Compare)
	for _, k := range deleted {
		r.DeletedAssociations = append(r.DeletedAssociations, k.stored())
	}
	for _, reset := range e.resets {
		if reset.qos != "" {
			r.ResetQos = append(r.ResetQos, reset.qos)
		} else {
			r.ResetAssociations = append(r.ResetAssociations, reset.stored())
		}
	}
	return r
}

func (k Key) stored() *storepb.AssociationKey {
	return &storepb.AssociationKey{Account: k.Account, User: k.User, Partition: k.Partition}
}

func differences[K comparable, M proto.Message](before, after map[K]M, order func(a, b K) int) (stored []M, deleted []K) {
	for _, key := range slices.SortedFunc(maps.Keys(after), order) {
		if !proto.Equal(before[key], after[key]) {
			stored = append(stored, after[key])
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(before), order) {
		if _, kept := after[key]; !kept {
			deleted = append(deleted, key)
		}
	}
	return stored, deleted
}

// CheckUnused refuses a change that deletes an association or a QOS which live jobs use.
func (b *Book) CheckUnused(e *Edited) error { return b.checkUnused(e.next) }

// Put stores a change that the leader has decided.
func (b *Book) Put(r *storepb.AccountRecords, now int64) {
	e := &editor{Directory: b.dir.clone()}
	e.lastAssociation, e.lastQOS = max(e.lastAssociation, r.LastAssociationId), max(e.lastQOS, r.LastQosId)
	for _, name := range r.DeletedAccounts {
		delete(e.Accounts, name)
	}
	for _, name := range r.DeletedUsers {
		delete(e.Users, name)
	}
	for _, name := range r.DeletedQos {
		delete(e.QOS, name)
	}
	for _, k := range r.DeletedAssociations {
		delete(e.Associations, Key{k.Account, k.User, k.Partition})
	}
	maps.Copy(e.Accounts, index(r.Accounts, (*api.Account).GetName))
	maps.Copy(e.Users, index(r.Users, (*api.AccountUser).GetName))
	maps.Copy(e.QOS, index(r.Qos, (*api.QOS).GetName))
	maps.Copy(e.Associations, index(r.Associations, KeyOf))
	for _, k := range r.ResetAssociations {
		e.resets = append(e.resets, tallyKey{Key: Key{k.Account, k.User, k.Partition}})
	}
	for _, name := range r.ResetQos {
		e.resets = append(e.resets, tallyKey{qos: name})
	}
	b.commit(e, now)
}

// Clone returns an independent book with the same records and usage, and no jobs.
func (b *Book) Clone() *Book {
	clone := New()
	clone.Load(b.Save())
	clone.Configure(b.cfg)
	return clone
}

// Admissions tests jobs against a book, and against those that were admitted but that the book has not yet Observed.
type Admissions struct {
	book  *Book
	ahead []*api.Job
}

// NewAdmissions begins with no jobs ahead.
func (b *Book) NewAdmissions() *Admissions { return &Admissions{book: b} }

// Admit checks a job, and returns the account and QOS that it runs under. For an update, old is its present record.
func (a *Admissions) Admit(j, old *api.Job) (account, qos string, notes []string, err error) {
	return a.book.admit(j, old, a.ahead)
}

// Add counts an admitted job.
func (a *Admissions) Add(j, _ *api.Job) { a.ahead = append(a.ahead, j) }

// Fork returns admissions for one request, which leave no trace unless they are merged.
func (a *Admissions) Fork() *Admissions { return &Admissions{a.book, a.ahead} }

// Merge counts what was added to a fork.
func (a *Admissions) Merge(fork *Admissions) { a.ahead = fork.ahead }

// Part is one start of a job, or of a part of a heterogeneous job.
type Part struct {
	Job        *api.Job
	Partition  string
	Allocation *api.Allocation
	TimeLimit  int64
}

// CheckParts is Check for each part.
func (p *Pass) CheckParts(parts []Part) *Block {
	for _, part := range parts {
		if block := p.Check(part.Job, part.Partition, part.Allocation, part.TimeLimit); block != nil {
			return block
		}
	}
	return nil
}
