package sched

import (
	"cmp"
	"math"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/job"
)

// topPriority is what priority/basic counts down from, as Slurm's does.
const topPriority = 0xfffeffff

// A rank is a job's place in the queue: by tier, then priority, then id.
type rank struct {
	tier, priority, id uint32
	// position tells apart the partitions of one job.
	position uint16
}

func (a rank) compare(b rank) int {
	switch {
	case a.tier != b.tier:
		return cmp.Compare(b.tier, a.tier)
	case a.priority != b.priority:
		return cmp.Compare(b.priority, a.priority)
	case a.id != b.id:
		return cmp.Compare(a.id, b.id)
	}
	return cmp.Compare(a.position, b.position)
}

// size is what a request adds to its priority.
type size struct {
	cpus, nodes int32
	// tres is the sum under PriorityWeightTRES.
	tres float32
}

func (s *Scheduler) sizeOf(r *api.Resources) size {
	z := size{cpus: int32(min(job.MinCPUs(r), plenty)), nodes: int32(min(job.MinNodes(r), plenty))}
	if weights := s.cfg.Priority.GetWeightTres(); len(weights) > 0 {
		asked := job.Requested(r)
		for _, w := range weights {
			z.tres += float32(w.Weight * min(1, float64(asked.Get(w.Tres))/float64(max(1, s.total.Get(w.Tres)))))
		}
	}
	return z
}

// Factors are the weighted parts of a priority, as sprio shows them.
type Factors struct {
	Age, Association, FairShare, JobSize, Partition, QOS, Tres float64
}

func (f Factors) sum() float64 {
	return f.Age + f.Association + f.FairShare + f.JobSize + f.Partition + f.QOS + f.Tres
}

// A candidate is all that a priority depends on.
type candidate struct {
	*terms
	*wishes
	size  size
	id    uint32
	since int64
}

func (s *Scheduler) rankOf(l *lane, w *waiter, now int64) rank {
	s.refresh(l.terms, now)
	c := candidate{l.terms, &l.class.wishes, l.size, w.id, w.since}
	r := rank{tier: l.terms.partition.PriorityTier, priority: s.priorityOf(c, now), id: w.id, position: l.terms.position}
	if l.class.reservation != "" {
		r.tier += 1 << 16 // above any partition's
	}
	return r
}

func (s *Scheduler) priorityOf(c candidate, now int64) uint32 {
	if c.priority > 0 {
		return c.priority
	}
	var sum float64
	if s.cfg.Priority.GetType() == api.PriorityType_PRIORITY_BASIC {
		sum = topPriority - float64(c.id) + float64(min(c.id, s.cfg.Jobs.GetFirstId()))
	} else {
		sum = s.factorsOf(c, now).sum()
	}
	return uint32(max(1, min(math.MaxUint32-2, sum-float64(c.nice))))
}

func (s *Scheduler) factorsOf(c candidate, now int64) (f Factors) {
	w := s.cfg.Priority
	if w.GetType() == api.PriorityType_PRIORITY_BASIC {
		return f
	}
	waited := max(0, now-c.since)
	f.Association, f.QOS = float64(w.WeightAssociation)*c.association, float64(w.WeightQos)*c.qos
	f.Partition, f.Tres = float64(w.WeightPartition)*c.partition.factor, float64(c.size.tres)
	if w.Type == api.PriorityType_PRIORITY_ADAPTIVE {
		s.adapt(&f, c, waited)
		return f
	}
	if w.MaxAge > 0 {
		f.Age = float64(w.WeightAge) * min(1, float64(waited)/float64(w.MaxAge))
	}
	f.FairShare = float64(w.WeightFairShare) * c.fairShare
	if w.WeightJobSize > 0 {
		part := min(1, (float64(c.size.cpus)/float64(max(1, s.total.Get(job.TresCPU)))+float64(c.size.nodes)/float64(len(s.hosts)))/2)
		if w.FavorSmall {
			part = 1 - part
		}
		f.JobSize = float64(w.WeightJobSize) * part
	}
	return f
}
