package account

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// PolicyViolation is the refusal for any limit.
const PolicyViolation fault.Kind = "Job violates accounting/QOS policy (job submit limit, user's size and/or time limits)"

// Admissions tests jobs against a book and against the jobs that were admitted but that the book has not yet Observed.
// It changes nothing durable in the book. Begin a new one once those jobs are in the book, or the records have changed.
type Admissions struct {
	book   *Book
	parent *Admissions
	added  map[tallyKey]int64
}

// NewAdmissions begins with no jobs ahead.
func (b *Book) NewAdmissions() *Admissions { return &Admissions{book: b} }

// Fork returns admissions for one request. They count a's jobs, and leave no trace in a unless they are merged.
func (a *Admissions) Fork() *Admissions { return &Admissions{book: a.book, parent: a} }

// Merge counts what was added to a fork, which must not be used again.
func (a *Admissions) Merge(fork *Admissions) {
	for k, jobs := range fork.added {
		a.add(k, jobs)
	}
}

// Add counts an admitted job, which has its account and QOS, in place of old. Either may be nil, so Add(old, j) undoes it.
func (a *Admissions) Add(j, old *api.Job) {
	a.count(j, 1)
	a.count(old, -1)
}

func (a *Admissions) count(j *api.Job, sign int64) {
	for _, k := range a.book.talliesOf(j) {
		a.add(k, sign*int64(job.Count(j)))
	}
}

func (a *Admissions) add(k tallyKey, jobs int64) {
	if a.added == nil {
		a.added = map[tallyKey]int64{}
	}
	a.added[k] += jobs
}

// talliesOf returns where a job is counted, if it is.
func (b *Book) talliesOf(j *api.Job) []tallyKey {
	if !isLive(j) {
		return nil
	}
	return b.class(countedAs(j)).tallies
}

// Admit checks a job whose partitions are filled in, and returns the account and the QOS, or list of them, that it has.
// For an update, old is the record that is counted now; for a new job it is nil.
// The parts of a heterogeneous job must also pass AdmitParts.
func (a *Admissions) Admit(j, old *api.Job) (account, qos string, notes []string, err error) {
	b, user, partitions := a.book, j.Owner.GetUser(), partitionsOf(j)
	account = cmp.Or(strings.ToLower(j.Queueing.GetAccount()), b.dir.User(user).GetDefaultAccount())
	for _, partition := range partitions {
		if k := (Key{account, user, partition}); b.cfg.Accounting.GetEnforceAssociations() && b.dir.find(k) == nil {
			return "", "", nil, b.dir.noAssociation(k)
		}
	}
	choices, notes, err := b.chooseAllQOS(j, Key{account, user, partitions[0]})
	if err != nil {
		return "", "", nil, err
	}
	var blocks []*Block
	for i := range len(choices) * len(partitions) {
		k := classKey{Key: Key{account, user, partitions[i%len(partitions)]}, qos: choices[i/len(partitions)]}
		if block := a.overSubmitted(b.class(k), j, old); block != nil {
			return "", "", nil, block.refusal()
		}
		if block := b.neverFits(k, j); block != nil {
			blocks = append(blocks, block)
		}
	}
	if len(blocks) == len(choices)*len(partitions) {
		if b.class(classKey{Key: Key{account, user, partitions[0]}, qos: choices[0]}).denies {
			return "", "", nil, blocks[0].refusal()
		}
		notes = append(notes, blocks[0].note())
	}
	return account, strings.Join(choices, ","), notes, nil
}

// AdmitParts checks the parts of a heterogeneous job together, once each has passed Admit and has its account and QOS.
// They start at once or not at all, so their sum must fit every limit that adds jobs up.
func (a *Admissions) AdmitParts(parts []*api.Job) (notes []string, err error) {
	b, sum := a.book, partSums{}
	for _, j := range parts {
		if j.State != api.JobState_PENDING {
			continue
		}
		k := classOf(j, firstPartition(j))
		if b.neverFits(k, j) != nil {
			continue // Admit has said so
		}
		c := b.class(k)
		switch block := sum.add(c, c.demand(j, nil, b.shortestLimit(k, j))); {
		case block == nil:
		case c.denies:
			return nil, block.refusal()
		default:
			notes = []string{block.note()}
		}
	}
	return notes, nil
}

func (b *Block) refusal() error { return fault.Hintf(PolicyViolation, "%s", b.Cause).After(b.Reason) }

func (b *Block) note() string { return "the job cannot start as things stand: " + b.Cause }

// noAssociation names only the user's own accounts, as the others may be private.
func (d *Directory) noAssociation(k Key) error {
	accounts := SomeOf(func(yield func(string) bool) {
		d.Memberships(k.User)(func(own Key) bool { return yield(own.Account) })
	})
	if accounts == "" {
		return fault.Hintf(fault.InvalidAccount,
			"user %s has no account; an operator gives one with: sacctmgr add user %[1]s account=NAME", k.User)
	}
	partitions := SomeOf(func(yield func(string) bool) {
		d.Members(k.Account, k.User)(func(own *api.Association) bool { return yield(own.Partition) })
	})
	if partitions != "" {
		return fault.Hintf(fault.InvalidAccount, "user %s may use account %s only on partition %s, not on %s",
			k.User, k.Account, partitions, k.Partition)
	}
	return fault.Hintf(fault.InvalidAccount, "user %s has no account %q; the choices are %s", k.User, k.Account, accounts)
}

// SomeOf writes the first of some sorted names for a message, each once.
func SomeOf(names iter.Seq[string]) string {
	const most = 20
	var list []string
	for name := range names {
		switch {
		case slices.Contains(list, name):
		case len(list) == most:
			return strings.Join(list, ", ") + " and more"
		default:
			list = append(list, name)
		}
	}
	return strings.Join(list, ", ")
}

// maxQOSChoices is how many QOS one job may name.
const maxQOSChoices = 32

// chooseAllQOS checks each QOS that a job names.
func (b *Book) chooseAllQOS(j *api.Job, k Key) (choices, notes []string, _ error) {
	named := job.Choices(strings.ToLower(j.Queueing.GetQos()))
	if len(named) > maxQOSChoices {
		return nil, nil, fault.Hintf(fault.InvalidQOS, "a job may name %d QOS", maxQOSChoices)
	}
	for i, name := range named {
		if len(named) > 1 && (name == "" || slices.Contains(named[:i], name)) {
			return nil, nil, fault.Hintf(fault.InvalidQOS, "a name is missing or repeated in %q", j.Queueing.Qos)
		}
		chosen, more, err := b.chooseQOS(j, name, k)
		if err != nil {
			return nil, nil, err
		}
		notes = append(notes, more...)
		if !slices.Contains(choices, chosen) {
			choices = append(choices, chosen)
		}
	}
	return choices, notes, nil
}

func (b *Book) chooseQOS(j *api.Job, name string, k Key) (_ string, notes []string, err error) {
	if name == "" {
		name = b.class(classKey{Key: k}).defaultQOS
	}
	enforced, a := b.cfg.Accounting, b.dir.find(k)
	switch q := b.QOS(name); {
	case q == nil && (enforced.GetEnforceQos() || enforced.GetEnforceAssociations()):
		return "", nil, fault.Unknown(fault.InvalidQOS, "QOS", name, b.dir.AllowedQOS(a))
	case q == nil:
		return DefaultQOS, []string{fmt.Sprintf("there is no QOS %q here, so the job has QOS %s", name, DefaultQOS)}, nil
	case a != nil && enforced.GetEnforceQos() && !b.dir.MayUse(a, name):
		choices := cmp.Or(SomeOf(slices.Values(b.dir.AllowedQOS(a))), "none")
		return "", nil, fault.Hintf(fault.InvalidQOS, "%s may not use QOS %s; the choices are %s", KeyOf(a), name, choices)
	case hasFlag(q, api.QOSFlag_QOS_REQUIRES_RESERVATION) && j.Queueing.GetReservation() == "":
		return "", nil, fault.Hintf(fault.InvalidQOS, "QOS %s may be used only with --reservation", name)
	}
	return name, nil, nil
}

// overSubmitted applies the limits on how many jobs may wait or run. An update is spared those that already count the job.
func (a *Admissions) overSubmitted(c *class, j, old *api.Job) *Block {
	for _, r := range c.rules {
		if limitKinds[r.Kind].measure != submitted || slices.Contains(a.book.talliesOf(old), r.counted) {
			continue
		}
		var use int64
		if t := a.book.tallies[r.counted]; t != nil {
			use = t.submitted
		}
		for at := a; at != nil; at = at.parent {
			use += at.added[r.counted]
		}
		if jobs := int64(job.Count(j)); use+jobs > r.Value {
			return r.block(fmt.Sprintf("%d already waiting or running, and this adds %d", use, jobs))
		}
	}
	return nil
}

// shortestLimit is the least time that j would be given. One left to a default is taken to be short.
func (b *Book) shortestLimit(k classKey, j *api.Job) int64 {
	if limit := cmp.Or(j.Queueing.GetTimeMin(), j.TimeLimit, j.Queueing.GetTimeLimit()); limit != 0 {
		return limit
	}
	p, c := b.partition(k.Partition), b.class(k)
	if c.affordableTime(j) >= 0 {
		return c.withinWall(cmp.Or(p.GetDefaultTime(), 60))
	}
	if p.GetDefaultTime() > 0 || p.GetMaxTime() > 0 || c.limit(api.LimitKind_MAX_WALL, "") > 0 {
		return 1
	}
	return units.Unlimited
}

// neverFits tests a job as if it were alone.
func (b *Book) neverFits(k classKey, j *api.Job) *Block {
	c := b.class(k)
	if len(c.rules) == 0 || j.State != api.JobState_PENDING {
		return nil
	}
	d := c.demand(j, nil, b.shortestLimit(k, j))
	for _, r := range c.rules {
		if block := r.test(0, d); block != nil {
			return block
		}
	}
	return nil
}
