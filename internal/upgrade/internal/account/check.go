package account

import (
	"fmt"
	"math"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

// Block is why a job may not start: Slurm's reason word, and the cause in words and numbers.
type Block struct{ Reason, Cause string }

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
	} else {
		if d.tres = job.Requested(j.Resources); len(c.weights) > 0 {
			d.tres.Add(job.TresBilling, d.tres.Billing(c.weights, c.policy)-d.tres.Get(job.TresBilling))
		}
	}
	return d
}

func (d demand) amount(tres string) int64 {
	if tres == "" {
		return 1
	}
	return d.tres.Get(tres)
}

// mostOnANode is, before placement, the least that the fullest node must take.
func (d demand) mostOnANode(tres string) (most int64) {
	if d.shares == nil {
		if d.request.GetMinNodes() == 0 && d.request.GetTasks() > 1 {
			return 0 // it may spread over any number of nodes
		}
		nodes := max(d.tres.Get(job.TresNode), int64(d.request.GetMaxNodes()))
		return (d.amount(tres) + nodes - 1) / nodes
	}
	for i := range d.shares {
		most = max(most, job.Held(&api.Job{Allocation: &api.Allocation{Shares: d.shares[i : i+1]}}).Get(tres))
	}
	return most
}

// Check returns nil if j may start in a partition with an allocation, or, if a
// is nil, with the least that it asks for. A time limit of 0 or less is none.
func (b *Book) Check(j *api.Job, partition string, a *api.Allocation, timeLimit, now int64) *Block {
	c := b.class(j, partition)
	if c.barred != nil || len(c.rules) == 0 {
		return c.barred
	}
	d := c.demand(j, a, timeLimit)
	for _, r := range c.rules {
		if block := r.test(r.use(d, now), d); block != nil {
			return block
		}
	}
	return nil
}

// use returns how much of a rule's limit other jobs take.
func (r rule) use(d demand, now int64) int64 {
	if r.counted == nil {
		return 0
	}
	left := func() float64 { return r.counted.left(r.Tres, now) }
	switch m := limitKinds[r.Kind].measure; {
	case m == minutesLeft:
		return int64(math.Ceil(left() / 60))
	case m == minutesUsed:
		return int64((r.counted.used(r.Tres, now) + left()) / 60)
	case r.Tres == job.TresNode:
		return otherNodes(r.counted, d)
	}
	return r.counted.get(r.Tres).held
}

// otherNodes counts the nodes in use, less those that the job would share.
func otherNodes(running *tally, d demand) int64 {
	count := int64(len(running.nodes))
	if d.shares == nil {
		return max(0, count-d.amount(job.TresNode))
	}
	for _, share := range d.shares {
		if running.nodes[share.Node] > 0 {
			count--
		}
	}
	return count
}

// test applies a rule to a start, given what other jobs use.
func (r rule) test(use int64, d demand) *Block {
	kind, need := limitKinds[r.Kind], d.amount(r.Tres)
	if d.shares == nil && r.Tres == job.TresBilling && (kind.measure == leastHeld || kind.measure == heldPerNode) {
		return nil // until the job is placed, only the least that it will be billed in all is known
	}
	switch kind.measure {
	case submitted:
		return nil
	case leastHeld:
		// Until it is placed, a job that names no memory has an amount that is not known.
		if need >= r.Value || need == 0 && r.Tres == job.TresMemory {
			return nil
		}
		return r.block("the job asks for only " + amountText(r.Limit, need))
	case heldPerNode:
		need = d.mostOnANode(r.Tres)
	case minutesUsed, minutesLeft:
		seconds := float64(need) * float64(d.timeLimit)
		if r.counted != nil {
			seconds = seconds * float64(r.rate) / fullRate
		}
		need = int64(min(math.Ceil(seconds/60), maxLimit+1))
	}
	if need == 0 || use+need <= r.Value {
		return nil
	}
	return r.block(r.excess(use, need, d))
}

func (r rule) excess(use, need int64, d demand) string {
	kind := limitKinds[r.Kind]
	needs := "the job needs " + amountText(r.Limit, need)
	switch {
	case kind.measure >= minutesUsed && d.timeLimit == unlimitedRun:
		needs = "the job has no time limit (give it one with --time)"
	case kind.measure == held && r.Tres == "":
		return fmt.Sprintf("%d already running", use)
	}
	if use == 0 {
		return needs
	}
	return fmt.Sprintf("%s is taken and %s", amountText(r.Limit, use), needs)
}

func (r rule) block(detail string) *Block {
	kind := limitKinds[r.Kind]
	return &Block{kind.reason(r.ofQOS, r.Tres), fmt.Sprintf("%s has %s=%s; %s", r.whose, kind.title(r.ofQOS), amountText(r.Limit, r.Value), detail)}
}

// JobLimit returns the most of a resource that a limit on each job allows j, or 0 if there is none.
func (b *Book) JobLimit(j *api.Job, partition string, kind api.LimitKind, tres string) int64 {
	for _, r := range b.class(j, partition).rules {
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
