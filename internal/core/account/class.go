package account

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// idleClasses is how many classes the cache holds beyond those that have jobs.
const idleClasses = 10_000

// A policy is all that decides how a job is limited and charged.
type policy struct {
	dir *Directory
	cfg *api.Config
}

// classKey names a limit group: the jobs of one user, account, partition and QOS, which the same limits bind.
type classKey struct {
	Key
	qos string
	// allQOS and allPartitions are set only in the key under which a job is counted while it waits with a list of either.
	allQOS, allPartitions string
}

// classOf takes the first QOS of a job that has a list of them.
func classOf(j *api.Job, partition string) classKey {
	return classKey{Key: Key{j.Queueing.GetAccount(), j.Owner.GetUser(), partition}, qos: job.FirstChoice(j.Queueing.GetQos())}
}

// countedAs is the class that a live job is counted in. One that waits with several QOS or partitions may run under any, so
// it counts against the limits on submitted jobs of all. Otherwise to name a second would be a way around the first's.
func countedAs(j *api.Job) classKey {
	partitions, qos := partitionsOf(j), j.Queueing.GetQos()
	k := classOf(j, partitions[0])
	if j.State == api.JobState_PENDING && (len(partitions) > 1 || qos != k.qos) {
		k.allQOS, k.allPartitions = qos, strings.Join(partitions, ",")
	}
	return k
}

// everyQOS lists those that a class's jobs name.
func (k classKey) everyQOS() []string { return job.Choices(cmp.Or(k.allQOS, k.qos)) }

func (k classKey) compare(o classKey) int {
	return cmp.Or(k.Compare(o.Key), strings.Compare(k.qos, o.qos),
		strings.Compare(k.allQOS, o.allQOS), strings.Compare(k.allPartitions, o.allPartitions))
}

func partitionsOf(j *api.Job) []string {
	if partitions := job.Partitions(j); len(partitions) > 0 {
		return partitions
	}
	return []string{""}
}

// firstPartition is the partition that a job runs in, or the first of those that it waits in.
func firstPartition(j *api.Job) string { return partitionsOf(j)[0] }

// charges says where the jobs of a class are counted, and how dearly.
type charges struct {
	tallies []tallyKey
	// rate is the QOS's usage factor, in parts of fullRate.
	rate int64
}

// class is what the policy says of a limit group, worked out once, so that a job costs one lookup.
type class struct {
	charges
	// payer is whose fair share applies.
	payer    Key
	priority uint32
	rules    []rule
	// barred says why the class may not run at all, which can come about after its jobs were admitted.
	barred *Block
	// thresholdOf is the QOS whose UsageThreshold binds it, if any.
	thresholdOf *api.QOS
	// denies says that a job which could never start is refused rather than left to wait.
	denies bool
	// weights and billing say how its jobs are billed.
	weights []*api.Weight
	billing *api.PriorityPolicy
	// defaultQOS is set in the class that has no QOS.
	defaultQOS string
}

// rule is a limit in force.
type rule struct {
	*api.Limit
	ofQOS bool
	whose string
	// counted is the tally that is held to the limit, unless that is a limit on each job.
	counted tallyKey
	// rate is what the jobs are charged, which only counted minutes go by.
	rate int64
}

func (r rule) sums() bool { return limitKinds[r.Kind].scope != eachJob }

func (b *Book) class(k classKey) *class {
	c := b.classes[k]
	if c == nil {
		if b.classes == nil || len(b.classes) > 2*len(b.live)+idleClasses {
			b.classes = map[classKey]*class{}
		}
		c = b.newClass(k)
		b.classes[k] = c
	}
	return c
}

// payer returns the association that a class is charged to. A user with none still takes turns, as one of root's.
func (p policy) payer(k classKey) *api.Association {
	if a := p.dir.find(k.Key); a != nil {
		return a
	}
	return &api.Association{Account: Root, User: cmp.Or(k.User, Root)}
}

// charges lists the tallies of the job's and the partition's QOS, and of the association and each above it.
func (p policy) charges(k classKey) charges {
	c := charges{rate: fullRate}
	if q := p.dir.QOS(k.qos); q != nil {
		c.rate = int64(math.Round(q.UsageFactor * fullRate))
	}
	for _, q := range p.governing(k) {
		for s, counted := range countedScopes(q) {
			// A job with no account has no tally for it apart from the group's.
			if key := k.qosTally(q, scope(s)); counted && !slices.Contains(c.tallies, key) {
				c.tallies = append(c.tallies, key)
			}
		}
	}
	for a := range p.dir.Lineage(p.payer(k)) {
		c.tallies = append(c.tallies, tallyKey{Key: KeyOf(a)})
	}
	if k.allQOS != "" || k.allPartitions != "" {
		c.tallies = p.talliesOfChoices(k)
	}
	return c
}

// talliesOfChoices has, once each, the tallies of every QOS and partition that a class waits with.
func (p policy) talliesOfChoices(k classKey) (tallies []tallyKey) {
	seen := map[tallyKey]bool{}
	add := func(partition, qos string) {
		for _, key := range p.charges(classKey{Key: Key{k.Account, k.User, partition}, qos: qos}).tallies {
			if !seen[key] {
				seen[key], tallies = true, append(tallies, key)
			}
		}
	}
	for _, qos := range k.everyQOS() {
		add(k.Partition, qos)
	}
	for partition := range strings.SplitSeq(k.allPartitions, ",") {
		add(partition, k.qos)
	}
	return tallies
}

// countedScopes says which tallies a QOS needs. Those of each user and account are kept only while a limit goes by them.
func countedScopes(q *api.QOS) (counted [eachJob]bool) {
	counted[group] = true
	for _, l := range q.Limits {
		if s := limitKinds[l.Kind].scope; s != eachJob {
			counted[s] = true
		}
	}
	return counted
}

func (k classKey) qosTally(q *api.QOS, s scope) tallyKey {
	keys := [...]Key{eachUser: {User: k.User}, eachAccount: {Account: k.Account}, eachJob: {}}
	return tallyKey{keys[s], q.Name}
}

func (p policy) fading(k tallyKey) (f fading) {
	if hasFlag(p.dir.QOS(k.qos), api.QOSFlag_QOS_NO_DECAY) {
		return f
	}
	if halfLife := p.cfg.Priority.GetDecayHalfLife(); halfLife > 0 {
		f.decay = math.Ln2 / float64(halfLife)
	}
	f.reset = p.cfg.Priority.GetUsageReset()
	return f
}

func (p policy) newClass(k classKey) *class {
	payer := p.payer(k)
	c := &class{
		charges: p.charges(k), payer: KeyOf(payer), barred: p.bar(k),
		weights: p.partition(k.Partition).GetBillingWeights(), billing: p.cfg.Priority,
	}
	for a := range p.dir.Lineage(payer) {
		if a.Priority != nil {
			c.priority = *a.Priority
			break
		}
	}
	for _, q := range p.governing(k) {
		c.denies = c.denies || hasFlag(q, api.QOSFlag_QOS_DENY_ON_LIMIT)
		if c.thresholdOf == nil && q.UsageThreshold > 0 && hasFlag(q, api.QOSFlag_QOS_ENFORCE_USAGE_THRESHOLD) {
			c.thresholdOf = q
		}
	}
	if k.qos == "" {
		c.defaultQOS = p.dir.qosForJobs(p.dir.find(k.Key))
	}
	if p.cfg.Accounting.GetEnforceLimits() {
		c.rules = p.rules(k, payer, c.rate)
	}
	return c
}

// qosForJobs returns the QOS of an association's jobs that name none.
func (d *Directory) qosForJobs(a *api.Association) string {
	if name := d.DefaultQOSOf(a); name != "" {
		return name
	}
	if allowed := d.AllowedQOS(a); len(allowed) == 1 {
		return allowed[0]
	}
	return DefaultQOS
}

// rules lists the limits that bind a class. Where several bound the same thing the first wins, in Slurm's order: the QOS,
// then the association, then those above it. Only the group limits of associations all hold together.
func (p policy) rules(k classKey, payer *api.Association, rate int64) (rules []rule) {
	type subject struct {
		kind api.LimitKind
		tres string
	}
	bounded := map[subject]bool{}
	add := func(r rule) {
		s := subject{r.Kind, r.Tres}
		if !bounded[s] || !r.ofQOS && limitKinds[r.Kind].scope == group {
			bounded[s], r.rate = true, rate
			rules = append(rules, r)
		}
	}
	for _, q := range p.governing(k) {
		for _, l := range q.Limits {
			if limitKinds[l.Kind].measure == accruing && q.Name != k.qos {
				continue // as in Slurm, not those of the partition's QOS
			}
			add(rule{Limit: l, ofQOS: true, whose: "QOS " + q.Name, counted: k.qosTally(q, limitKinds[l.Kind].scope)})
		}
	}
	factor := p.dir.QOS(k.qos).GetLimitFactor()
	for a := range p.dir.Lineage(payer) {
		for _, l := range a.Limits {
			r := rule{Limit: l, whose: KeyOf(a).String(), counted: tallyKey{Key: KeyOf(a)}}
			if limitKinds[l.Kind].scope == eachUser {
				r.counted.Key = KeyOf(payer)
			}
			if factor > 0 && (l.Kind == api.LimitKind_GRP_TRES || l.Kind == api.LimitKind_MAX_TRES) {
				r.Limit = &api.Limit{Kind: l.Kind, Tres: l.Tres, Value: int64(float64(l.Value) * factor)}
				r.whose += ", with the LimitFactor of QOS " + k.qos + ","
			}
			add(r)
		}
	}
	return rules
}

func (p policy) partition(name string) *api.Partition {
	if i := slices.IndexFunc(p.cfg.Partitions, func(p *api.Partition) bool { return p.Name == name }); i >= 0 {
		return p.cfg.Partitions[i]
	}
	return nil
}

// governing lists the partition's QOS and the job's, the one whose limits win first.
func (p policy) governing(k classKey) []*api.QOS {
	list := []*api.QOS{p.dir.QOS(p.partition(k.Partition).GetQos()), p.dir.QOS(k.qos)}
	if hasFlag(list[1], api.QOSFlag_QOS_OVER_PARTITION_QOS) {
		slices.Reverse(list)
	}
	return slices.Compact(slices.DeleteFunc(list, func(q *api.QOS) bool { return q == nil }))
}

func (p policy) bar(k classKey) *Block {
	a, enforced := p.dir.find(k.Key), p.cfg.Accounting
	switch {
	case a == nil && enforced.GetEnforceAssociations():
		return &Block{"InvalidAccount", fmt.Sprintf("there is no association for %s", k.Key)}
	case a != nil && enforced.GetEnforceQos() && !p.dir.MayUse(a, k.qos):
		return &Block{"InvalidQOS", fmt.Sprintf("%s may not use QOS %s", KeyOf(a), k.qos)}
	}
	return nil
}
