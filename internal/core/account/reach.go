package account

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// reach is how much of what has been worked out from the records a change makes stale. Each includes those before it.
// Most changes reach little, and a scheduler with a long queue should not start afresh for each.
type reach uint8

const (
	// reachesNoJob is that of a description, say, or of a user's default account.
	reachesNoJob reach = iota
	reachesNewJobs
	reachesLiveJobs
	reachesRanking
)

func (b *Book) forget(r reach) {
	if r >= reachesNewJobs {
		b.classes = nil
		b.version++
	}
	if r >= reachesLiveJobs {
		b.liveVersion++
	}
	if r >= reachesRanking {
		b.ranking = ranking{}
	}
}

// reachOf is asked before the book goes over to the next directory.
func (b *Book) reachOf(r *storepb.AccountRecords, next *Directory) reach {
	moved := func(a *api.Account) bool {
		old := b.dir.Account(a.Name)
		return old != nil && old.Parent != a.Parent
	}
	reweighted := func(a *api.Association) bool {
		old := b.dir.Association(KeyOf(a))
		return old != nil && (old.Shares != a.Shares || old.ParentsShares != a.ParentsShares)
	}
	switch {
	case len(r.ResetAssociations)+len(r.Usage) > 0, slices.ContainsFunc(r.Accounts, moved),
		slices.ContainsFunc(r.Associations, reweighted):
		return reachesRanking
	case len(r.Qos)+len(r.DeletedQos)+len(r.ResetQos) > 0, next.divided() != b.dir.divided(),
		next.associationPriorities.highest() != b.dir.associationPriorities.highest():
		return reachesLiveJobs
	}
	var keys []Key
	for _, a := range r.Associations {
		keys = append(keys, KeyOf(a))
	}
	for _, k := range r.DeletedAssociations {
		keys = append(keys, storedKey(k))
	}
	switch {
	case slices.ContainsFunc(keys, b.mayBindLiveJobs):
		return reachesLiveJobs
	case len(keys) > 0:
		return reachesNewJobs
	}
	return reachesNoJob
}

// mayBindLiveJobs reports whether an association, which need not exist yet, may govern live jobs or lie above one that does.
func (b *Book) mayBindLiveJobs(k Key) bool {
	// A job may move to another of the partitions that it named, so any partition will do.
	for range b.liveUnder(Key{Account: k.Account, User: k.User}) {
		return true
	}
	if k.User == "" {
		// A job with no association is tallied under root, and not under the account that it names.
		for range b.liveByAccount.of(k.Account) {
			return true
		}
	}
	return !b.tallies[tallyKey{Key: k}].idle()
}
