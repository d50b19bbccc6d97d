package account

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
)

// idleClasses is about how many classes with no jobs are kept for the next job.
const idleClasses = 10_000

type classKey struct {
	Key
	qos string
}

// class stands for the jobs that the same limits bind: those of one user,
// account, partition and QOS. It is the one lookup on a job's path.
type class struct {
	own tally

	// The rest follows from the directory and the configuration.
	association *api.Association // nil if the user has none
	standing    Key              // whose fair share applies
	priority    uint32
	feeds       []*tally
	rate        int64
	rules       []rule
	barred      *Block
	// weights and policy say how its jobs are billed.
	weights []*api.Weight
	policy  *api.PriorityPolicy
}

// rule is a limit in force.
type rule struct {
	*api.Limit
	ofQOS bool
	whose string
	// counted is nil for a limit on each job.
	counted *tally
	// rate is what the jobs are charged, which only counted minutes go by.
	rate int64
}

func (b *Book) class(j *api.Job, partition string) *class {
	k := classKey{Key{j.Queueing.GetAccount(), j.Owner.GetUser(), partition}, j.Queueing.GetQos()}
	c := b.classes[k]
	if c == nil {
		if len(b.classes) > 2*b.busyClasses+idleClasses {
			maps.DeleteFunc(b.classes, func(_ classKey, c *class) bool { return c.own.submitted == 0 })
			b.busyClasses = len(b.classes)
		}
		c = b.newClass(k)
		b.classes[k] = c
	}
	return c
}

// relink counts the live jobs again under a new directory or configuration.
func (b *Book) relink() {
	for k, c := range b.classes {
		if c.own.submitted == 0 {
			delete(b.classes, k)
			continue
		}
		c.feed(-1, b.now)
		own := c.own
		*c = *b.newClass(k)
		c.own = own
		c.feed(1, b.now)
	}
	for k, t := range b.tallies {
		t.fading = b.fading(k)
	}
}

func (c *class) feed(sign, now int64) {
	for _, t := range c.feeds {
		t.submitted += sign * c.own.submitted
		if c.own.get("").held == 0 {
			continue
		}
		t.add(c.own.meters, sign, c.rate, now)
		for name, jobs := range c.own.nodes {
			t.addNode(name, sign*jobs)
		}
	}
}

func (b *Book) newClass(k classKey) *class {
	c := &class{association: b.dir.find(k.Key), rate: fullRate, barred: b.bar(k), weights: b.partition(k.Partition).GetBillingWeights(), policy: b.cfg.Priority}
	if q := b.QOS(k.qos); q != nil {
		c.rate = int64(math.Round(q.UsageFactor * fullRate))
	}
	for _, q := range b.governing(k) {
		b.linkQOS(c, k, q)
	}
	// A user with no association still takes turns, as one of root's.
	first := cmp.Or(c.association, &api.Association{Account: Root, User: cmp.Or(k.User, Root)})
	c.standing, c.priority = KeyOf(first), b.dir.Effective(first).GetPriority()
	for a := range b.dir.Lineage(first) {
		t := b.tally(tallyKey{Key: KeyOf(a)})
		c.feeds = append(c.feeds, t)
		for _, l := range a.Limits {
			r := rule{Limit: l, whose: KeyOf(a).String()}
			if factor := b.QOS(k.qos).GetLimitFactor(); factor > 0 && (l.Kind == api.LimitKind_GRP_TRES || l.Kind == api.LimitKind_MAX_TRES) {
				r.Limit = &api.Limit{Kind: l.Kind, Tres: l.Tres, Value: int64(float64(l.Value) * factor)}
				r.whose += ", with the LimitFactor of QOS " + k.qos + ","
			}
			switch limitKinds[l.Kind].scope {
			case group:
				r.counted = t
				c.rules = append(c.rules, r)
			case eachUser:
				r.counted = b.tally(tallyKey{Key: c.standing})
				c.adopt(r)
			default:
				c.adopt(r)
			}
		}
	}
	if !b.cfg.Accounting.GetEnforceLimits() {
		c.rules = nil
	}
	for i := range c.rules {
		c.rules[i].rate = c.rate
	}
	return c
}

func (b *Book) partition(name string) *api.Partition {
	if i := slices.IndexFunc(b.cfg.Partitions, func(p *api.Partition) bool { return p.Name == name }); i >= 0 {
		return b.cfg.Partitions[i]
	}
	return nil
}

// governing lists the partition's QOS and the job's, the one whose limits win first.
func (b *Book) governing(k classKey) []*api.QOS {
	list := []*api.QOS{b.QOS(b.partition(k.Partition).GetQos()), b.QOS(k.qos)}
	if hasFlag(list[1], api.QOSFlag_QOS_OVER_PARTITION_QOS) {
		slices.Reverse(list)
	}
	return slices.Compact(without(list, nil))
}

func (b *Book) linkQOS(c *class, k classKey, q *api.QOS) {
	keys := [...]Key{group: {}, eachUser: {User: k.User}, eachAccount: {Account: k.Account}}
	feed := func(s scope) *tally {
		t := b.tally(tallyKey{keys[s], q.Name})
		if !slices.Contains(c.feeds, t) {
			c.feeds = append(c.feeds, t)
		}
		return t
	}
	feed(group)
	for _, l := range q.Limits {
		r := rule{Limit: l, ofQOS: true, whose: "QOS " + q.Name}
		if s := limitKinds[l.Kind].scope; s != eachJob {
			r.counted = feed(s)
		}
		c.adopt(r)
	}
}

// adopt adds a rule unless one that takes precedence bounds the same thing.
func (c *class) adopt(r rule) {
	if !slices.ContainsFunc(c.rules, func(o rule) bool { return compareLimits(o.Limit, r.Limit) == 0 }) {
		c.rules = append(c.rules, r)
	}
}

// bar says why a class may not run at all, which can come about after its jobs were admitted.
func (b *Book) bar(k classKey) *Block {
	a, policy := b.dir.find(k.Key), b.cfg.Accounting
	switch {
	case a == nil && policy.GetEnforceAssociations():
		return &Block{"InvalidAccount", fmt.Sprintf("there is no association for %s", k.Key)}
	case a != nil && policy.GetEnforceQos() && !slices.Contains(b.dir.AllowedQOS(a), k.qos):
		return &Block{"InvalidQOS", fmt.Sprintf("%s may not use QOS %s", KeyOf(a), k.qos)}
	}
	return nil
}
