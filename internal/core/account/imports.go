package account

import (
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// Reimported returns the usage to set at now, so that what Slurm has now takes the place of what it had before. What has accrued
// here stays: it is a tally's usage less what is left of the earlier import. Associations and QOS that the book lacks get none.
// The book is not changed.
func (b *Book) Reimported(before, after []*api.DecayedUsage, now int64) (usage []*api.DecayedUsage) {
	changes := map[tallyKey]map[string]float64{}
	count := func(list []*api.DecayedUsage, sign float64) {
		for _, u := range list {
			k := tallyKey{Key{u.Account, u.User, u.Partition}, u.Qos}
			if !b.Knows(u) {
				continue
			}
			if changes[k] == nil {
				changes[k] = map[string]float64{}
			}
			kept, _ := (&tally{fading: b.fading(k), time: u.Time}).fade(now)
			for _, w := range u.Seconds {
				// Somebody may have reset the usage since.
				changes[k][w.Tres] += max(sign*kept*w.Weight, -b.tallies[k].used(w.Tres, now))
			}
		}
	}
	count(before, -1)
	count(after, 1)
	for _, k := range slices.SortedFunc(maps.Keys(changes), tallyKey.compare) {
		seconds := changes[k]
		if t := b.tallies[k]; t != nil {
			for _, m := range t.meters {
				seconds[m.name] += t.used(m.name, now)
			}
		}
		u := &api.DecayedUsage{Account: k.Account, User: k.User, Partition: k.Partition, Qos: k.qos, Time: now}
		for _, name := range slices.Sorted(maps.Keys(seconds)) {
			u.Seconds = append(u.Seconds, &api.Weight{Tres: name, Weight: max(0, seconds[name])})
		}
		usage = append(usage, u)
	}
	return usage
}

// Knows reports whether the book has the association, or the QOS, whose usage u is.
func (b *Book) Knows(u *api.DecayedUsage) bool {
	k := Key{u.Account, u.User, u.Partition}
	if u.Qos != "" {
		return k == Key{} && b.dir.QOS(u.Qos) != nil
	}
	return b.dir.Association(k) != nil
}
