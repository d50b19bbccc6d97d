package account

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

// Level is a user's standing as an administrator.
type Level = api.AdminLevel

// The levels, in rising order.
const (
	None     = api.AdminLevel_LEVEL_NONE
	Operator = api.AdminLevel_LEVEL_OPERATOR
	Admin    = api.AdminLevel_LEVEL_ADMINISTRATOR
)

// Book is the directory together with what jobs hold and have used.
type Book struct {
	dir     *Directory
	cfg     *api.Config
	classes map[classKey]*class
	tallies map[tallyKey]*tally
	now     int64
	// busyClasses is how many the last sweep left.
	busyClasses int
}

// tallyKey is an association, or a QOS alone or with one user or account.
type tallyKey struct {
	Key
	qos string
}

// New returns the book of a fresh cluster.
func New() *Book {
	d := NewDirectory(nil)
	d.addQOS(DefaultQOS).Description = "Normal QOS default"
	d.Accounts[Root] = &api.Account{Name: Root, Description: "default root account", Organization: Root}
	d.addAssociation(Key{Account: Root}).Qos = []string{DefaultQOS}
	d.addAdministrator(Root)
	return &Book{dir: d, cfg: &api.Config{}, classes: map[classKey]*class{}, tallies: map[tallyKey]*tally{}}
}

func (d *Directory) addQOS(name string) *api.QOS {
	d.lastQOS++
	d.QOS[name] = &api.QOS{Id: d.lastQOS, Name: name, Description: name, UsageFactor: 1}
	return d.QOS[name]
}

func (d *Directory) addAssociation(k Key) *api.Association {
	d.lastAssociation++
	d.Associations[k] = &api.Association{Id: d.lastAssociation, Account: k.Account, User: k.User, Partition: k.Partition, Shares: 1}
	return d.Associations[k]
}

func (d *Directory) addAdministrator(name string) {
	d.Users[name] = &api.AccountUser{Name: name, DefaultAccount: Root, Level: Admin}
	d.addAssociation(Key{Account: Root, User: name})
}

// Configure takes the configuration, at the start and whenever it or a partition changes.
func (b *Book) Configure(cfg *api.Config) {
	b.cfg = cfg
	if owner := b.owner(); b.dir.Users[owner] == nil {
		b.dir = b.dir.clone()
		b.dir.addAdministrator(owner)
	}
	b.relink()
}

// owner administers the cluster whatever the records say.
func (b *Book) owner() string {
	if b.cfg.Mode == api.Mode_SITE {
		return Root
	}
	return cmp.Or(b.cfg.OwnerName, Root)
}

// Directory returns the present records, which later changes leave alone.
func (b *Book) Directory() *Directory { return b.dir }

// QOS returns a QOS, or nil.
func (b *Book) QOS(name string) *api.QOS { return b.dir.QOS[name] }

// Listed reports whether an account, or one above it, is in a list.
func (b *Book) Listed(account string, list []string) bool { return b.dir.Listed(account, list) }

// Save returns what is durable.
func (b *Book) Save() *api.AccountBook {
	saved := b.dir.Records()
	saved.Time = b.now
	for _, k := range slices.SortedFunc(maps.Keys(b.tallies), func(a, b tallyKey) int { return cmp.Or(cmp.Compare(a.qos, b.qos), a.compare(b.Key)) }) {
		t := b.tallies[k]
		u := &api.DecayedUsage{Account: k.Account, User: k.User, Partition: k.Partition, Qos: k.qos, Time: t.time}
		for _, m := range t.meters {
			if m.used > 0 || m.held > 0 {
				u.Seconds = append(u.Seconds, &api.Weight{Tres: m.name, Weight: m.used})
			}
		}
		slices.SortFunc(u.Seconds, func(a, b *api.Weight) int { return cmp.Compare(a.Tres, b.Tres) })
		if len(u.Seconds) > 0 && (k.qos == "" || k.Key == Key{}) {
			saved.Usage = append(saved.Usage, u)
		}
	}
	return saved
}

// Load undoes Save. Each live job must then be Observed as a new one.
func (b *Book) Load(saved *api.AccountBook) {
	b.dir, b.now = New().dir, saved.GetTime()
	if len(saved.GetAccounts()) > 0 {
		b.dir = NewDirectory(saved)
	}
	clear(b.classes)
	clear(b.tallies)
	for _, u := range saved.GetUsage() {
		t := b.tally(tallyKey{Key{u.Account, u.User, u.Partition}, u.Qos})
		t.time = u.Time
		for _, w := range u.Seconds {
			t.meter(w.Tres).used = w.Weight
		}
	}
	b.relink()
}

func (b *Book) tally(k tallyKey) *tally {
	if b.tallies[k] == nil {
		b.tallies[k] = &tally{fading: b.fading(k)}
	}
	return b.tallies[k]
}

func (b *Book) fading(k tallyKey) (f fading) {
	if hasFlag(b.QOS(k.qos), api.QOSFlag_QOS_NO_DECAY) {
		return f
	}
	if halfLife := b.cfg.Priority.GetDecayHalfLife(); halfLife > 0 {
		f.decay = math.Ln2 / float64(halfLife)
	}
	f.reset = b.cfg.Priority.GetUsageReset()
	return f
}

// Flagged reports whether a job's QOS has a flag.
func (b *Book) Flagged(j *api.Job, flag api.QOSFlag) bool {
	return hasFlag(b.QOS(j.Queueing.GetQos()), flag)
}

func hasFlag(q *api.QOS, flag api.QOSFlag) bool { return slices.Contains(q.GetFlags(), flag) }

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
	b.count(before, -1, now)
	b.count(after, 1, now)
}

func countsAlike(a, b *api.Job) bool {
	return a.State == b.State && a.Completing == b.Completing && a.Allocation == b.Allocation && a.Array == b.Array &&
		a.Queueing == b.Queueing && a.Resources == b.Resources && job.Due(a) == job.Due(b)
}

func (b *Book) count(j *api.Job, sign, now int64) {
	if j == nil || j.State != api.JobState_PENDING && !job.Active(j) {
		return
	}
	var partition string
	if partitions := job.Partitions(j); len(partitions) > 0 {
		partition = partitions[0]
	}
	c, jobs := b.class(j, partition), sign*int64(job.Count(j))
	c.own.submitted += jobs
	for _, t := range c.feeds {
		t.submitted += jobs
	}
	if !job.Active(j) {
		return
	}
	meters := runMeters(job.Held(j), cmp.Or(job.Due(j), j.StartTime+unlimitedRun), j.State == api.JobState_RUNNING)
	c.own.add(meters, sign, 1, 0)
	c.own.addShares(j.Allocation.GetShares(), sign)
	for _, t := range c.feeds {
		t.add(meters, sign, c.rate, now)
		t.addShares(j.Allocation.GetShares(), sign)
	}
}

func clone[M proto.Message](m M) M { return proto.CloneOf(m) }
