package account

import (
	"iter"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// CheckUnused refuses a change that deletes an association or a QOS which live jobs use.
func (b *Book) CheckUnused(e *Edited) error {
	for _, deleted := range e.DeletedAssociations {
		var jobs int64
		for k := range b.liveUnder(deleted) {
			if a := b.dir.find(k.Key); a != nil && KeyOf(a) == deleted {
				jobs += b.live[k].submitted
			}
		}
		if jobs > 0 {
			return inUse(deleted.String(), jobs)
		}
	}
	for _, name := range e.DeletedQOS {
		var jobs int64
		for k := range b.liveByQOS.of(name) {
			jobs += b.live[k].submitted
		}
		if jobs > 0 {
			return inUse("QOS "+name, jobs)
		}
	}
	return nil
}

func inUse(what string, jobs int64) error {
	return fault.Hintf("Job(s) active, cancel job(s) before remove", "%s has %d waiting or running", what, jobs)
}

// liveUnder yields the live classes that a user's association could govern.
func (b *Book) liveUnder(a Key) iter.Seq[classKey] {
	return func(yield func(classKey) bool) {
		for k := range b.liveByAccount.from(a.Account, classKey{Key: Key{Account: a.Account, User: a.User}}) {
			governed := a.Partition == "" || k.Partition == a.Partition || job.HasChoice(k.allPartitions, a.Partition)
			if k.User != a.User || governed && !yield(k) {
				return
			}
		}
	}
}

// Put stores a change that the leader has decided. It applies no rule, and its cost is in proportion to the records and
// to the live classes that they move to other tallies. The book keeps the records, which must not be changed afterwards.
func (b *Book) Put(r *storepb.AccountRecords, now int64) {
	if r == nil {
		return
	}
	b.now = max(b.now, now)
	next := policy{b.dir.With(r), b.cfg}
	b.forget(b.reachOf(r, next.dir))
	b.adopt(next, b.movedBy(r, next.dir))
	for _, q := range r.Qos {
		b.refreshFading(tallyKey{qos: q.Name})
	}
	b.resetUsage(r)
	for _, u := range r.Usage {
		b.setUsage(u)
	}
	for _, k := range r.DeletedAssociations {
		// One of root's may still count the jobs of a user who has no association.
		if key := (tallyKey{Key: storedKey(k)}); b.tallies[key].idle() {
			delete(b.tallies, key)
		}
	}
	for _, name := range r.DeletedQos {
		delete(b.tallies, tallyKey{qos: name})
	}
}

// movedBy returns the live classes whose charges some records may change. A new value for a limit moves none.
func (b *Book) movedBy(r *storepb.AccountRecords, next *Directory) (moved []classKey) {
	for _, a := range r.Associations {
		if b.dir.Association(KeyOf(a)) == nil {
			moved = slices.AppendSeq(moved, b.liveUnder(KeyOf(a)))
		}
	}
	for _, k := range r.DeletedAssociations {
		moved = slices.AppendSeq(moved, b.liveUnder(storedKey(k)))
	}

	accounts := slices.Clone(r.DeletedAccounts)
	for _, a := range r.Accounts {
		if b.dir.Account(a.Name).GetParent() != a.Parent {
			accounts = append(accounts, a.Name)
		}
	}
	for name := range b.dir.Below(accounts...) {
		moved = slices.AppendSeq(moved, b.liveByAccount.of(name))
	}

	changed := map[string]bool{}
	for _, name := range r.DeletedQos {
		changed[name] = true
	}
	for _, q := range r.Qos {
		old := b.QOS(q.Name)
		if old == nil || old.UsageFactor != q.UsageFactor || countedScopes(old) != countedScopes(next.QOS(q.Name)) {
			changed[q.Name] = true
		}
	}
	if slices.ContainsFunc(b.cfg.Partitions, func(p *api.Partition) bool { return changed[p.Qos] }) {
		return slices.Collect(maps.Keys(b.live))
	}
	for name := range changed {
		moved = slices.AppendSeq(moved, b.liveByQOS.of(name))
	}
	return moved
}

// Configure takes the configuration, at the start and whenever it or a partition changes.
func (b *Book) Configure(cfg *api.Config) {
	next := policy{b.dir, cfg}
	if owner := Owner(cfg); b.dir.User(owner) == nil {
		draft := b.dir.Draft()
		draft.addAdministrator(owner)
		next.dir = draft.Directory
	}
	fadesAsBefore := next.fading(tallyKey{}) == b.fading(tallyKey{})
	b.adopt(next, slices.Collect(maps.Keys(b.live)))
	b.forget(reachesRanking)
	if !fadesAsBefore {
		for k := range b.tallies {
			b.refreshFading(k)
		}
	}
}

// adopt goes over to a new policy, and moves those of some live classes that it charges differently.
func (b *Book) adopt(next policy, candidates []classKey) {
	previous := b.policy
	b.policy = next
	done := map[classKey]bool{}
	for _, k := range candidates {
		if done[k] {
			continue
		}
		done[k] = true
		if from, to := previous.charges(k), next.charges(k); from.rate != to.rate || !slices.Equal(from.tallies, to.tallies) {
			b.countClass(b.live[k], to, 1)
			b.countClass(b.live[k], from, -1)
		}
	}
}

// countClass adds all of a class's jobs to some tallies, or takes them out if sign is -1.
func (b *Book) countClass(own *tally, c charges, sign int64) {
	for _, k := range c.tallies {
		t := b.tally(k)
		t.submitted += sign * own.submitted
		if own.running() > 0 {
			t.add(own.meters, sign, c.rate, b.now)
			for name, jobs := range own.nodes {
				t.addNode(name, sign*jobs)
			}
		}
		b.dropIfIdle(k, t)
	}
}

// refreshFading has a tally forget its usage as the policy now says.
func (b *Book) refreshFading(k tallyKey) {
	if old := b.tallies[k]; old == nil || old.fading == b.fading(k) {
		return
	}
	t := b.tally(k)
	if t.running() > 0 {
		t.advance(b.now)
	}
	t.fading = b.fading(k)
}

func (b *Book) resetUsage(r *storepb.AccountRecords) {
	var keys []tallyKey
	var accounts []string
	for _, name := range r.ResetQos {
		keys = append(keys, tallyKey{qos: name})
	}
	for _, k := range r.ResetAssociations {
		if k.User == "" {
			accounts = append(accounts, k.Account)
		} else {
			keys = append(keys, tallyKey{Key: storedKey(k)})
		}
	}
	for a := range b.dir.Subtree(accounts...) {
		keys = append(keys, tallyKey{Key: KeyOf(a)})
	}
	if slices.Contains(accounts, Root) {
		for _, a := range b.unlistedUsers() {
			keys = append(keys, tallyKey{Key: KeyOf(a)})
		}
	}
	for _, k := range keys {
		if b.tallies[k] != nil {
			b.tally(k).forget(b.now)
		}
	}
}
