package account

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Block is why a job may not start: Slurm's reason word, and the cause in words and numbers.
type Block struct{ Reason, Cause string }

// Pass tests starts against the limits, counting those that it was told of. The book must not change while it is in use.
type Pass struct {
	book *Book
	now  int64
	// parent has the starts that were planned before this pass was forked.
	parent *Pass
	// planned has what the starts add to each tally. Its nodes are only those that the tally did not count before.
	planned map[tallyKey]*tally
}

// NewPass begins a scheduling pass.
func (b *Book) NewPass(now int64) *Pass { return &Pass{book: b, now: now} }

// Part is the start of one part of a heterogeneous job, with the arguments of Pass.Check.
type Part struct {
	Job        *api.Job
	Partition  string
	Allocation *api.Allocation
	TimeLimit  int64
}

// demand is what one start would take.
type demand struct {
	tres      job.Tres
	shares    []*api.Share // nil before the job is placed
	request   *api.Resources
	timeLimit int64
}

func (c *class) demand(j *api.Job, a *api.Allocation, timeLimit int64) demand {
	d := demand{shares: a.GetShares(), request: j.Resources, timeLimit: timeLimit}
	if timeLimit <= 0 {
		d.timeLimit = unlimitedRun
	}
	if a != nil {
		d.tres = job.Held(&api.Job{Allocation: a, Resources: j.Resources})
		return d
	}
	d.tres = job.Requested(j.Resources)
	if len(c.weights) > 0 {
		billed := d.tres.Billing(c.weights, c.billing)
		billed.Count -= d.tres.Get(job.TresBilling)
		d.tres.Raise(billed)
	}
	return d
}

// amount, like all that is compared with a limit, is in the resource's parts.
func (d demand) amount(tres string) int64 {
	if tres == "" {
		return 1
	}
	return inParts(d.tres.Find(tres))
}

// mostOnANode is, before placement, the least that the fullest node must take.
func (d demand) mostOnANode(tres string) (most int64) {
	if d.shares == nil {
		if d.request.GetMinNodes() == 0 && d.request.GetTasks() > 1 {
			return 0 // it may spread over any number of nodes
		}
		nodes := max(d.tres.Get(job.TresNode), int64(d.request.GetMaxNodes()))
		if d.tres.Find(tres).Thousandths > 0 || slices.ContainsFunc(job.Gres(d.request), job.Stacks) {
			return d.amount(tres) / nodes
		}
		return (d.amount(tres)/parts(tres) + nodes - 1) / nodes * parts(tres)
	}
	for i := range d.shares {
		most = max(most, inParts(job.Held(&api.Job{Allocation: &api.Allocation{Shares: d.shares[i : i+1]}}).Find(tres)))
	}
	return most
}

// Check returns nil if j may start in a partition with an allocation, or, if a
// is nil, with the least that it asks for. A time limit of 0 or less is none.
func (p *Pass) Check(j *api.Job, partition string, a *api.Allocation, timeLimit int64) *Block {
	c := p.book.class(classOf(j, partition))
	if block := p.bar(c); block != nil || len(c.rules) == 0 {
		return block
	}
	return p.check(c, c.demand(j, a, timeLimit))
}

// bar says why no job of a class may start now.
func (p *Pass) bar(c *class) *Block {
	if q := c.thresholdOf; c.barred == nil && q != nil {
		if factor := p.book.placeOf(c.payer, p.now).FairShare; factor < q.UsageThreshold {
			return &Block{"QOSUsageThreshold", fmt.Sprintf("QOS %s has UsageThreshold=%g; the fair-share factor of %s is %.6f",
				q.Name, q.UsageThreshold, c.payer, factor)}
		}
	}
	return c.barred
}

func (p *Pass) check(c *class, d demand) *Block {
	for _, r := range c.rules {
		if block := r.test(p.use(r, d), d); block != nil {
			return block
		}
	}
	return nil
}

// CheckParts is Check for the parts of a heterogeneous job, which start together. As in Slurm, each is a job of its own
// to the limits on one job and on the number of jobs, and they are added up for the rest. It counts none of them.
func (p *Pass) CheckParts(parts []Part) *Block {
	trial, sum := &Pass{book: p.book, now: p.now, parent: p}, partSums{}
	for _, part := range parts {
		c := p.book.class(classOf(part.Job, part.Partition))
		if block := p.bar(c); block != nil {
			return block
		}
		d := c.demand(part.Job, part.Allocation, part.TimeLimit)
		if block := cmp.Or(sum.add(c, d), trial.check(c, d)); block != nil {
			return block
		}
		trial.start(c, d)
	}
	return nil
}

// partSums adds up the parts of one heterogeneous job, as if no other job ran. Each part's nodes count, shared or not.
type partSums map[tallyKey]*tally

// add counts a part, and returns the first limit that it and the earlier ones pass together.
func (s partSums) add(c *class, d demand) (block *Block) {
	for _, r := range c.rules {
		earlier := s[r.counted]
		if !r.sums() || earlier == nil {
			continue
		}
		use := earlier.get(r.Tres).held
		if limitKinds[r.Kind].Timed() {
			use = int64(math.Ceil(earlier.left(r.Tres, 0)/60)) * parts(r.Tres)
		}
		if r.test(use, d) != nil {
			total := r.text(use + r.need(d))
			block = r.block("the parts of the heterogeneous job need at least " + total + " together")
			break
		}
	}
	meters := runMeters(d.tres, d.timeLimit, false)
	for _, k := range c.tallies {
		if s[k] == nil {
			s[k] = &tally{}
		}
		s[k].add(meters, 1, c.rate, 0)
	}
	return block
}

// Start counts a planned start of one job or task.
func (p *Pass) Start(j *api.Job, a *api.Allocation, timeLimit int64) {
	c := p.book.class(classOf(j, a.GetPartition()))
	p.start(c, c.demand(j, a, timeLimit))
}

func (p *Pass) start(c *class, d demand) {
	if p.planned == nil {
		p.planned = map[tallyKey]*tally{}
	}
	meters := runMeters(d.tres, p.now+d.timeLimit, false)
	for _, k := range c.tallies {
		if p.planned[k] == nil {
			p.planned[k] = &tally{}
		}
		planned, counted := p.planned[k], p.counted(k)
		planned.add(meters, 1, c.rate, 0)
		for _, share := range d.shares {
			if !counted.onNode(share.Node) {
				planned.addNode(share.Node, 1)
			}
		}
	}
}

// layers is one tally as the book has it, followed by what planned starts add. Any may be nil.
type layers [3]*tally

func (p *Pass) counted(k tallyKey) layers {
	l := layers{p.book.tallies[k], p.planned[k]}
	if p.parent != nil {
		l[2] = p.parent.planned[k]
	}
	return l
}

func (l *layers) onNode(name string) bool {
	return slices.ContainsFunc(l[:], func(t *tally) bool { return t != nil && t.nodes[name] > 0 })
}

// use returns how much of a rule's limit other jobs take.
func (p *Pass) use(r rule, d demand) (amount int64) {
	if !r.sums() {
		return 0
	}
	counted, kind := p.counted(r.counted), limitKinds[r.Kind]
	if r.Kind == api.LimitKind_GRP_WALL { // as in Slurm, what running jobs have left is not set aside
		return int64(counted[0].used("", p.now) / 60)
	}
	if kind.Timed() {
		var seconds float64
		for _, t := range counted {
			seconds += t.left(r.Tres, p.now)
		}
		if kind.measure == minutesLeft {
			return int64(math.Ceil(seconds/60)) * parts(r.Tres)
		}
		return int64((counted[0].used(r.Tres, p.now)+seconds)/60) * parts(r.Tres)
	}
	if r.Tres == job.TresNode {
		return counted.otherNodes(d)
	}
	for _, t := range counted {
		amount += t.get(r.Tres).held
	}
	return amount
}

// otherNodes counts the nodes in use, less those that the job would share.
func (l *layers) otherNodes(d demand) (count int64) {
	for _, t := range l {
		if t != nil {
			count += int64(len(t.nodes))
		}
	}
	if d.shares == nil {
		return max(0, count-d.amount(job.TresNode))
	}
	for _, share := range d.shares {
		if l.onNode(share.Node) {
			count--
		}
	}
	return count
}

// need returns how much of a rule's limit a start takes.
func (r rule) need(d demand) int64 {
	switch kind := limitKinds[r.Kind]; {
	case kind.measure == heldPerNode:
		return d.mostOnANode(r.Tres)
	case kind.Timed():
		seconds := float64(d.amount(r.Tres)) * float64(d.timeLimit) / float64(parts(r.Tres))
		if r.sums() {
			seconds = seconds * float64(r.rate) / fullRate
		}
		return int64(min(math.Ceil(seconds/60), MaxLimit+1)) * parts(r.Tres)
	}
	return d.amount(r.Tres)
}

// test applies a rule to a start, given what other jobs use.
func (r rule) test(use int64, d demand) *Block {
	kind, need, limit := limitKinds[r.Kind], r.need(d), r.Value*parts(r.Tres)
	if d.shares == nil && r.Tres == job.TresBilling && (kind.measure == leastHeld || kind.measure == heldPerNode) {
		return nil // until the job is placed, only the least that it will be billed in all is known
	}
	switch kind.measure {
	case submitted, accruing, leastPriority:
		return nil
	case leastHeld:
		// Until it is placed, a job that names no memory has an amount that is not known.
		if need >= limit || need == 0 && r.Tres == job.TresMemory {
			return nil
		}
		return r.block("the job asks for only " + r.text(need))
	}
	if need == 0 || use+need <= limit {
		return nil
	}
	return r.block(r.excess(use, need, d))
}

func (r rule) excess(use, need int64, d demand) string {
	kind := limitKinds[r.Kind]
	needs := "the job needs " + r.text(need)
	switch {
	case kind.Timed() && d.timeLimit == unlimitedRun:
		needs = "the job has no time limit (give it one with --time)"
	case kind.measure == held && r.Tres == "":
		return fmt.Sprintf("%d already running", use)
	}
	if use == 0 {
		return needs
	}
	return fmt.Sprintf("%s is taken and %s", r.text(use), needs)
}

// text writes an amount that is in parts.
func (r rule) text(amount int64) string {
	if amount%parts(r.Tres) != 0 {
		return r.Tres + "=" + job.ThousandthsText(amount)
	}
	return AmountText(r.Limit, amount/parts(r.Tres))
}

func (r rule) block(detail string) *Block {
	kind := limitKinds[r.Kind]
	cause := fmt.Sprintf("%s has %s=%s; %s", r.whose, kind.Title(r.ofQOS), AmountText(r.Limit, r.Value), detail)
	return &Block{kind.reason(r.ofQOS, r.Tres), cause}
}

// JobLimit returns the most of a resource that a limit on each job allows j, or 0 if there is none.
func (b *Book) JobLimit(j *api.Job, partition string, kind api.LimitKind, tres string) int64 {
	return b.class(classOf(j, partition)).limit(kind, tres)
}

func (c *class) limit(kind api.LimitKind, tres string) int64 {
	for _, r := range c.rules {
		if r.Kind == kind && r.Tres == tres {
			return r.Value
		}
	}
	return 0
}

// WallLimit returns the longest that j's QOS and association let it run, or 0.
func (b *Book) WallLimit(j *api.Job, partition string) int64 {
	return 60 * b.JobLimit(j, partition, api.LimitKind_MAX_WALL, "")
}
