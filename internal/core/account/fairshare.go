package account

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// FairSharePeriod is how many seconds a ranking of the users is kept.
const FairSharePeriod = 5

// A ranking is Slurm's Fair Tree order at one time. Books share it, so it is replaced and never changed.
type ranking struct {
	time   int64
	dir    *Directory
	places map[Key]*place
}

type place struct {
	*api.Standing
	overuse float64
}

// firstPlace is that of a user with no association who came after the ranking was made, and so had used nothing.
// Ranking everybody again for each such user would take quadratic time.
var firstPlace = &place{Standing: &api.Standing{FairShare: 1}, overuse: 1}

func (b *Book) place(j *api.Job, partition string, now int64) *place {
	return b.placeOf(b.class(classOf(j, partition)).payer, now)
}

func (b *Book) placeOf(payer Key, now int64) *place {
	// A new association is ranked once it has a job. It hardly moves the others, so they need not be ranked again before.
	isNew := b.ranking.dir != b.dir && b.ranking.places[payer] == nil && b.dir.Association(payer) != nil
	if b.ranking.places == nil || now >= b.ranking.time+FairSharePeriod || isNew {
		b.ranking = ranking{now, b.dir, make(map[Key]*place, b.dir.AssociationCount())}
		for _, p := range b.rank(now) {
			b.ranking.places[KeyOf(p.Association)] = p
		}
	}
	return cmp.Or(b.ranking.places[payer], firstPlace)
}

// FairShare returns the fair-share factor of j's association, from 0 to 1.
func (b *Book) FairShare(j *api.Job, partition string, now int64) float64 {
	return b.place(j, partition, now).FairShare
}

// Overuse returns how many times its share j's association, or one above it, has
// used, among siblings that have jobs now. It is at least 1, and infinite with no shares.
func (b *Book) Overuse(j *api.Job, partition string, now int64) float64 {
	return b.place(j, partition, now).overuse
}

// Divided reports whether there are accounts, or users with shares of their own, for Overuse to tell apart.
func (b *Book) Divided() bool { return b.dir.divided() }

func (d *Directory) divided() bool { return d.accounts.tree.Len() > 1 || d.unequalShares > 0 }

// QOSFactor returns the priority of j's QOS over the highest, or under NO_NORMAL_QOS as it is.
func (b *Book) QOSFactor(j *api.Job) float64 {
	return factor(b.QOS(j.Queueing.GetQos()).GetPriority(), b.dir.qosPriorities, b.cfg.Priority.GetRawQos())
}

// AssociationFactor is QOSFactor for j's association.
func (b *Book) AssociationFactor(j *api.Job, partition string) float64 {
	return factor(b.class(classOf(j, partition)).priority, b.dir.associationPriorities, b.cfg.Priority.GetRawAssociation())
}

func factor(priority uint32, all multiset, raw bool) float64 {
	if raw {
		return float64(priority)
	}
	return ratio(float64(priority), float64(all.highest()))
}

func ratio(part, whole float64) float64 {
	if whole == 0 {
		return 0
	}
	return part / whole
}

// Standings lists every association's place, in the order of Directory.Tree. It visits every record: see Clone.
func (b *Book) Standings(now int64) (list []*api.Standing) {
	names := TresNames(b.cfg)
	for _, s := range b.rank(now) {
		list = append(list, b.tallies[tallyKey{Key: KeyOf(s.Association)}].describe(s.Standing, names, now))
	}
	return list
}

// QOSStandings lists what each QOS has used, oldest first.
func (b *Book) QOSStandings(now int64) (list []*api.Standing) {
	names := TresNames(b.cfg)
	for _, q := range b.dir.AllQOS() {
		t := b.tallies[tallyKey{qos: q.Name}]
		list = append(list, t.describe(&api.Standing{Qos: q.Name, Usage: t.used(job.TresBilling, now)}, names, now))
	}
	return list
}

// describe fills in the minutes of a standing.
func (t *tally) describe(s *api.Standing, tres []string, now int64) *api.Standing {
	s.WallMinutes = t.used("", now) / 60
	for _, name := range tres {
		s.UsedMinutes = append(s.UsedMinutes, &api.Weight{Tres: name, Weight: t.used(name, now) / 60})
		s.RunningMinutes = append(s.RunningMinutes, &api.Weight{Tres: name, Weight: t.left(name, now) / 60})
	}
	return s
}

// TresNames lists the resources that a cluster tracks.
func TresNames(cfg *api.Config) []string {
	basic := []string{job.TresCPU, job.TresMemory, job.TresNode, job.TresBilling}
	others := slices.Clone(cfg.GetAccounting().GetTres())
	return append(basic, slices.DeleteFunc(others, func(name string) bool { return slices.Contains(basic, name) })...)
}

// LevelFairShare is an association's shares over its usage, among its siblings.
func LevelFairShare(s *api.Standing) float64 {
	switch {
	case s.Association.ParentsShares || s.Share > 0 && s.EffectiveUsage == 0:
		return math.Inf(1)
	case s.Share == 0:
		return 0
	}
	return s.Share / s.EffectiveUsage
}

// fairTree holds, for each account, the associations that compete within it.
type fairTree struct {
	rivals       map[string][]*place
	users, ahead int
}

// unlistedUsers makes up an association in root for each user who has had jobs without one.
func (b *Book) unlistedUsers() (list []*api.Association) {
	for k := range b.tallies {
		if k.qos == "" && k.Account == Root && b.dir.Association(k.Key) == nil {
			list = append(list, &api.Association{Account: Root, User: k.User, Shares: 1})
		}
	}
	return list
}

// children returns the associations directly below each account, users first. Root's own is below "".
func (b *Book) children() map[string][]*api.Association {
	children := map[string][]*api.Association{Root: b.unlistedUsers()}
	for a := range b.dir.associations.values() {
		if a.User != "" {
			children[a.Account] = append(children[a.Account], a)
		}
	}
	slices.SortFunc(children[Root], func(a, b *api.Association) int { return KeyOf(a).Compare(KeyOf(b)) })
	for account := range b.dir.accounts.values() {
		if own := b.dir.Association(Key{Account: account.Name}); own != nil {
			children[account.Parent] = append(children[account.Parent], own)
		}
	}
	return children
}

func (b *Book) rank(now int64) (list []*place) {
	children, tree := b.children(), fairTree{rivals: map[string][]*place{}}
	total := b.tallies[tallyKey{Key: Key{Account: Root}}].used(job.TresBilling, now)
	var walk func(parent, arena string, depth uint32)
	walk = func(parent, arena string, depth uint32) {
		for _, a := range children[parent] {
			usage := b.tallies[tallyKey{Key: KeyOf(a)}].used(job.TresBilling, now)
			s := &place{Standing: &api.Standing{Association: a, Depth: depth, Usage: usage, NormalUsage: ratio(usage, total)}}
			list = append(list, s)
			switch {
			case a.User != "":
				tree.users++
				tree.rivals[arena] = append(tree.rivals[arena], s)
			case a.ParentsShares && parent != "":
				// Such an account only groups: its members compete in the one above.
				walk(a.Account, arena, depth+1)
			default:
				tree.rivals[arena] = append(tree.rivals[arena], s)
				walk(a.Account, a.Account, depth+1)
			}
		}
	}
	walk("", "", 0)
	for _, rivals := range tree.rivals {
		normalize(rivals)
	}
	tree.visit(tree.rivals[Root])
	b.weigh(tree, Root, 1)
	if b.cfg.Priority.GetNoFairTree() {
		root := list[0].Standing
		root.Share, root.EffectiveUsage = 1, 1
		tree.classic(b.cfg.Priority, Root, root)
	}
	return list
}

// weigh sets the overuse of those that compete in an account, given the account's own.
func (b *Book) weigh(tree fairTree, account string, above float64) {
	var shares, usage float64
	for _, p := range tree.rivals[account] {
		if t := b.tallies[tallyKey{Key: KeyOf(p.Association)}]; t != nil && t.submitted > 0 && !p.Association.ParentsShares {
			shares, usage = shares+p.Share, usage+p.Usage
		}
	}
	// Holding every user to an equal part would undo the order by run time, so users count only where shares were dealt out.
	dealt := slices.ContainsFunc(tree.rivals[account], func(p *place) bool {
		return p.Association.User != "" && p.Association.Shares != 1
	})
	for _, p := range tree.rivals[account] {
		a := p.Association
		own := 1.0
		if usage > 0 && p.Usage > 0 && shares > 0 {
			own = max(1, p.Usage/usage*shares/p.Share)
		}
		p.overuse = above
		if a.User == "" {
			// The worst level counts, so that no account hides in the thrift of another.
			p.overuse = max(above, own)
			b.weigh(tree, a.Account, p.overuse)
		} else if dealt && !a.ParentsShares {
			p.overuse *= own
		}
	}
}

func normalize(rivals []*place) {
	var shares, usage float64
	for _, s := range rivals {
		usage += s.Usage
		if !s.Association.ParentsShares {
			shares += float64(s.Association.Shares)
		}
	}
	for _, s := range rivals {
		s.Share, s.EffectiveUsage = ratio(float64(s.Association.Shares), shares), ratio(s.Usage, usage)
	}
}

// visit ranks the users under some rivals, the least served first. Users that
// tie share a rank, and accounts that tie are visited as one.
func (t *fairTree) visit(rivals []*place) {
	slices.SortStableFunc(rivals, func(a, b *place) int {
		return cmp.Compare(LevelFairShare(b.Standing), LevelFairShare(a.Standing))
	})
	for len(rivals) > 0 {
		var below []*place
		level, factor, users := LevelFairShare(rivals[0].Standing), t.factor(), 0
		for ; len(rivals) > 0 && LevelFairShare(rivals[0].Standing) == level; rivals = rivals[1:] {
			if s := rivals[0]; s.Association.User == "" {
				below = append(below, t.rivals[s.Association.Account]...)
			} else {
				s.FairShare = factor
				users++
			}
		}
		t.visit(below)
		t.ahead += users
	}
}

func (t *fairTree) factor() float64 { return ratio(float64(t.users-t.ahead), float64(t.users)) }
