package account

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Level is a user's rank as an administrator.
type Level = api.AdminLevel

// The levels, in rising order.
const (
	None     = api.AdminLevel_LEVEL_NONE
	Operator = api.AdminLevel_LEVEL_OPERATOR
	Admin    = api.AdminLevel_LEVEL_ADMINISTRATOR
)

// Book is the directory together with what jobs hold and have used.
//
// It is for one goroutine at a time, as even questions about a job fill its caches. The exceptions, which may share a read
// lock, are Clone, CheckUnused, Save, Standings and the methods that only pass on what the directory says.
type Book struct {
	policy
	now                  int64
	version, liveVersion uint64

	// tallies has the sums that limits and fair share go by. Each job counts in several: see policy.charges.
	tallies map[tallyKey]*tally
	// live has the sum of each class that has jobs, so that a change of records can move the class without visiting them.
	live                     map[classKey]*tally
	liveByAccount, liveByQOS index[classKey]

	// generation marks the tallies that no clone shares. Any other is copied before it is changed.
	generation *generation
	cloning    sync.Mutex

	// Caches, which nothing durable depends on.
	classes map[classKey]*class
	ranking ranking
}

// A generation is told apart by its address, so it must have a size.
type generation struct{ _ byte }

// New returns the book of a fresh cluster.
func New() *Book {
	b := &Book{policy: policy{cfg: &api.Config{}}}
	b.Load(nil)
	return b
}

func freshDirectory() *Directory {
	d := NewDirectory(nil).Draft()
	normal, root := d.NewQOS(DefaultQOS), d.NewAssociation(Key{Account: Root})
	normal.Description, root.Qos = "Normal QOS default", []string{DefaultQOS}
	d.SetQOS(DefaultQOS, normal)
	d.SetAccount(Root, &api.Account{Name: Root, Description: "default root account", Organization: Root})
	d.SetAssociation(KeyOf(root), root)
	d.addAdministrator(Root)
	return d.Directory
}

func (d *Draft) addAdministrator(name string) {
	k := Key{Account: Root, User: name}
	d.SetUser(name, &api.AccountUser{Name: name, DefaultAccount: Root, Level: Admin})
	d.SetAssociation(k, d.NewAssociation(k))
}

// Clone returns an independent book with the same records, usage and live jobs. It copies a pointer for each tally, and the two
// books share the rest until one changes it. So take a clone under the lock, and call Save or Standings on that without.
func (b *Book) Clone() *Book {
	b.cloning.Lock()
	defer b.cloning.Unlock()
	c := &Book{
		policy: b.policy, now: b.now, version: b.version, liveVersion: b.liveVersion, ranking: b.ranking,
		tallies: maps.Clone(b.tallies), live: maps.Clone(b.live),
		liveByAccount: b.liveByAccount.fork(), liveByQOS: b.liveByQOS.fork(),
		generation: &generation{},
	}
	b.generation = &generation{}
	b.liveByAccount.links.detach()
	b.liveByQOS.links.detach()
	return c
}

// Owner returns the user who, like root, administers a cluster whatever the records say.
func Owner(cfg *api.Config) string {
	if node.Shared(cfg) {
		return Root
	}
	return cmp.Or(cfg.OwnerName, Root)
}

// Level returns a user's level.
func (b *Book) Level(user string) Level {
	if user == Root || user == Owner(b.cfg) {
		return Admin
	}
	return b.dir.User(user).GetLevel()
}

// Directory returns the present records, which later changes leave alone.
func (b *Book) Directory() *Directory { return b.dir }

// Config returns the configuration that the book was last given.
func (b *Book) Config() *api.Config { return b.cfg }

// Version changes whenever the records or the configuration may give some job other limits or another priority.
func (b *Book) Version() uint64 { return b.version }

// LiveVersion is Version for the jobs that the book has Observed. To add a user, say, leaves it alone.
func (b *Book) LiveVersion() uint64 { return b.liveVersion }

// QOS returns a QOS, or nil.
func (b *Book) QOS(name string) *api.QOS { return b.dir.QOS(name) }

// Listed reports whether an account, or one above it, is in a list.
func (b *Book) Listed(account string, list []string) bool { return b.dir.Listed(account, list) }

// Preempts reports whether by's QOS may preempt victim's.
func (b *Book) Preempts(by, victim *api.Job) bool {
	return has(b.QOS(by.Queueing.GetQos()).GetPreempt(), victim.Queueing.GetQos())
}

// Flagged reports whether a job's QOS has a flag.
func (b *Book) Flagged(j *api.Job, flag api.QOSFlag) bool {
	return hasFlag(b.QOS(j.Queueing.GetQos()), flag)
}

func hasFlag(q *api.QOS, flag api.QOSFlag) bool { return slices.Contains(q.GetFlags(), flag) }

// Save returns what is durable. It visits every record: see Clone.
func (b *Book) Save() *api.AccountBook {
	saved := b.dir.Records()
	saved.Time = b.now
	for _, k := range slices.SortedFunc(maps.Keys(b.tallies), tallyKey.compare) {
		t := b.tallies[k]
		u := &api.DecayedUsage{Account: k.Account, User: k.User, Partition: k.Partition, Qos: k.qos, Time: t.time}
		for _, m := range t.meters {
			if m.used > 0 || m.held > 0 {
				u.Seconds = append(u.Seconds, &api.Weight{Tres: m.name, Weight: m.used})
			}
		}
		slices.SortFunc(u.Seconds, func(a, b *api.Weight) int { return cmp.Compare(a.Tres, b.Tres) })
		if len(u.Seconds) > 0 && k.keepsUsage() {
			saved.Usage = append(saved.Usage, u)
		}
	}
	return saved
}

// Load undoes Save. Each live job must then be Observed as a new one.
func (b *Book) Load(saved *api.AccountBook) {
	dir := freshDirectory()
	if len(saved.GetAccounts()) > 0 {
		dir = NewDirectory(saved)
	}
	b.tallies, b.live = map[tallyKey]*tally{}, map[classKey]*tally{}
	b.liveByAccount, b.liveByQOS = newIndex(classKey.compare), newIndex(classKey.compare)
	b.now, b.generation, b.ranking = saved.GetTime(), &generation{}, ranking{}
	b.adopt(policy{dir, b.cfg}, nil)
	b.forget(reachesRanking)
	for _, u := range saved.GetUsage() {
		b.setUsage(u)
	}
}

func (b *Book) setUsage(u *api.DecayedUsage) {
	t := b.tally(tallyKey{Key{u.Account, u.User, u.Partition}, u.Qos})
	t.forget(0)
	t.time = u.Time
	for _, w := range u.Seconds {
		t.meter(w.Tres).used = w.Weight
	}
}

// tally returns a tally to change.
func (b *Book) tally(k tallyKey) *tally {
	t := b.tallies[k]
	switch {
	case t == nil:
		t = &tally{fading: b.fading(k), generation: b.generation}
	case t.generation != b.generation:
		t = t.copyFor(b.generation)
	default:
		return t
	}
	b.tallies[k] = t
	return t
}

// Observe follows a change to a job's record. Either may be nil.
func (b *Book) Observe(before, after *api.Job, now int64) {
	if before != nil && after != nil && countsAlike(before, after) {
		return
	}
	if before == nil && after != nil {
		// After Load, this resumes a run's charges where the saved usage leaves off.
		now = min(now, after.StartTime)
	}
	b.now = max(b.now, now)
	// The new record goes in first, so that a class does not fall idle in between.
	b.count(after, 1, now)
	b.count(before, -1, now)
}

func countsAlike(a, b *api.Job) bool {
	return a.State == b.State && a.Completing == b.Completing && a.Allocation == b.Allocation && a.Array == b.Array &&
		a.Queueing == b.Queueing && a.Resources == b.Resources && job.Due(a) == job.Due(b) && a.Configuring == b.Configuring
}

// isLive reports whether a job counts against limits: it waits, or holds resources.
func isLive(j *api.Job) bool { return j != nil && (j.State == api.JobState_PENDING || job.Active(j)) }

// count adds a job to its tallies, or takes it out if sign is -1.
func (b *Book) count(j *api.Job, sign, now int64) {
	if !isLive(j) {
		return
	}
	k := countedAs(j)
	c, jobs := b.class(k), sign*int64(job.Count(j))
	var meters []meter
	if job.Active(j) {
		charged := j.State == api.JobState_RUNNING && !j.Configuring
		meters = runMeters(job.Held(j), cmp.Or(job.Due(j), j.StartTime+unlimitedRun), charged)
	}
	add := func(t *tally, rate, now int64) {
		t.submitted += jobs
		if meters != nil {
			t.add(meters, sign, rate, now)
			t.addShares(j.Allocation.GetShares(), sign)
		}
	}
	own := b.liveTally(k)
	add(own, 1, 0)
	if own.idle() {
		delete(b.live, k)
		b.markLive(k, -1)
	}
	for _, key := range c.tallies {
		t := b.tally(key)
		add(t, c.rate, now)
		b.dropIfIdle(key, t)
	}
}

// liveTally returns a class's own tally to change.
func (b *Book) liveTally(k classKey) *tally {
	t := b.live[k]
	switch {
	case t == nil:
		t = &tally{generation: b.generation}
		b.markLive(k, 1)
	case t.generation != b.generation:
		t = t.copyFor(b.generation)
	default:
		return t
	}
	b.live[k] = t
	return t
}

func (b *Book) markLive(k classKey, sign int) {
	b.liveByAccount.mark(k.Account, k, sign)
	for _, qos := range k.everyQOS() {
		b.liveByQOS.mark(qos, k, sign)
	}
}

func (b *Book) dropIfIdle(k tallyKey, t *tally) {
	if !k.keepsUsage() && t.idle() {
		delete(b.tallies, k)
	}
}
