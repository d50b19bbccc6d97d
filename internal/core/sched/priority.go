package sched

import (
	"cmp"
	"math"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// topPriority is what priority/basic counts down from, as Slurm's does.
const topPriority = 0xfffeffff

// A ranker works out priorities. It never changes, so listings share it with the scheduler.
type ranker struct {
	priority *api.PriorityPolicy
	firstID  uint32
	// The rest is all that the cluster has.
	clusterTres  job.Tres
	clusterCPUs  int64
	clusterNodes int
}

// urgency puts a job ahead of the queue.
type urgency uint8

const (
	ordinary urgency = iota
	// expedited is for a job with --requeue=expedite that a node has failed, and replacing for a stand-in.
	expedited
	replacing
)

// A rank is a job's place in the queue: by tier, then priority, then seniority. The tier puts first an urgent job,
// then one whose QOS preempts, then one with a reservation, then one in a partition of a higher tier.
type rank struct {
	tier, priority uint32
	seniority      seniority
	// position tells apart the partitions of one job.
	position uint16
	// since is when the job became eligible. It plays no part in the order.
	since int64
}

func (a rank) compare(b rank) int {
	switch {
	case a.tier != b.tier:
		return cmp.Compare(b.tier, a.tier)
	case a.priority != b.priority:
		return cmp.Compare(b.priority, a.priority)
	case a.seniority != b.seniority:
		return a.seniority.compare(b.seniority)
	}
	return cmp.Compare(a.position, b.position)
}

// seniority is the order of submission. A task that has its own record, as after a requeue,
// keeps its array's place, ahead of the tasks that still wait under the array's id.
type seniority struct{ submission, id uint32 }

func seniorityOf(j *api.Job) seniority { return seniority{cmp.Or(j.Array.GetJobId(), j.Id), j.Id} }

func (a seniority) compare(b seniority) int {
	// The array's own id wraps round to the highest.
	return cmp.Or(cmp.Compare(a.submission, b.submission), cmp.Compare(a.id-a.submission-1, b.id-b.submission-1))
}

// size is what a request adds to its priority.
type size struct {
	cpus, nodes int32
	// tres is the sum under PriorityWeightTRES.
	tres float32
	// cost is priority/adaptive's, as of so many of the user's lessons.
	cost    float32
	lessons uint32
}

func (s *ranker) sizeOf(r *api.Resources) size {
	z := size{cpus: int32(min(job.MinCPUs(r), unbounded)), nodes: int32(min(job.MinNodes(r), unbounded))}
	for _, part := range s.tresFactors(r) {
		z.tres += float32(part.Weight)
	}
	return z
}

func (s *ranker) tresFactors(r *api.Resources) (parts []*api.Weight) {
	for _, w := range s.priority.GetWeightTres() {
		factor := job.Requested(r).Find(w.Tres).Exact()
		if !s.priority.RawTres {
			factor = min(1, factor/float64(max(1, s.clusterTres.Get(w.Tres))))
		}
		parts = append(parts, &api.Weight{Tres: w.Tres, Weight: w.Weight * factor})
	}
	return parts
}

// factors are the weighted parts of a priority.
type factors struct {
	age, association, fairShare, jobSize, partition, qos, tres float64
}

func (f factors) sum() float64 {
	return f.age + f.association + f.fairShare + f.jobSize + f.partition + f.qos + f.tres
}

// A candidate is all that a priority depends on.
type candidate struct {
	*terms
	*queueOptions
	size       size
	submission uint32
	// since is when it became eligible, and accrues when it began to gain age, or never.
	since, accrues int64
}

func (s *Scheduler) rankOf(cq *classQueue, w *waiter, now int64) rank {
	s.refresh(cq.terms, now)
	c := candidate{cq.terms, &cq.class.queueOptions, cq.size, w.submission, w.since, w.accrues.Load()}
	if s.adaptive() && cq.size.lessons != c.user.lessons {
		cq.size.cost, cq.size.lessons = float32(s.cost(c)), c.user.lessons
		c.size = cq.size
	}
	r := rank{priority: s.priorityOf(c, now), seniority: w.seniority, position: cq.terms.position, since: w.since}
	// From the highest bits down: urgency, the depth of preemption, whether it has a reservation, and the partition's tier.
	r.tier = uint32(cq.class.urgency)<<30 | cq.terms.preemptDepth<<17 | min(cq.terms.partition.PriorityTier, 1<<16-1)
	if cq.class.reservation != "" {
		r.tier |= 1 << 16
	}
	return r
}

func (s *ranker) priorityOf(c candidate, now int64) uint32 {
	if c.priority > 0 {
		return c.priority
	}
	var sum float64
	if s.priority.GetType() == api.PriorityType_PRIORITY_BASIC {
		sum = topPriority - float64(c.submission) + float64(min(c.submission, s.firstID))
	} else {
		sum = s.factorsOf(c, now).sum()
	}
	return uint32(max(1, min(math.MaxUint32-2, sum+float64(c.siteFactor)-float64(c.nice))))
}

func (s *ranker) factorsOf(c candidate, now int64) (f factors) {
	w := s.priority
	if w.GetType() == api.PriorityType_PRIORITY_BASIC {
		return f
	}
	waited, accounts, partition := max(0, now-c.accrues), c.accountFactors, c.partition.factor
	if len(c.peaks) > 0 {
		accounts = c.peaks.since(c.since)
	}
	if w.RawPartition {
		partition = float64(c.partition.PriorityJobFactor)
	}
	f.association, f.qos = float64(w.WeightAssociation)*accounts.association, float64(w.WeightQos)*accounts.qos
	f.partition, f.tres = float64(w.WeightPartition)*partition, float64(c.size.tres)
	if w.Type == api.PriorityType_PRIORITY_ADAPTIVE {
		s.adapt(&f, c, waited)
		return f
	}
	if w.MaxAge > 0 {
		f.age = float64(w.WeightAge) * min(1, float64(waited)/float64(w.MaxAge))
	}
	f.fairShare = float64(w.WeightFairShare) * accounts.fairShare
	if w.WeightJobSize > 0 {
		part := min(1, (s.fraction(int64(c.size.cpus))+float64(c.size.nodes)/float64(s.clusterNodes))/2)
		if w.SizeOverTime {
			minutes := float64(shorter(c.timeLimit(c.queueOptions), math.MaxUint32*minute)) / minute
			width := max(s.fraction(int64(c.size.cpus)), float64(c.size.nodes)/float64(s.clusterNodes))
			part = min(1, width/max(1, minutes))
		}
		if w.FavorSmall {
			part = 1 - part
		}
		f.jobSize = float64(w.WeightJobSize) * part
	}
	return f
}
