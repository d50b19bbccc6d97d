package sched

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// maxPreemptDepth bounds a chain of QOS that preempt one another.
const maxPreemptDepth = 8

// A victim is a run that a waiting job could take its place from.
type victim struct {
	*run
	mode  api.PreemptMode
	grace int64
	// leaving says that it is on its way out already.
	leaving bool
}

func (s *Scheduler) preempts() bool {
	return s.cfg.Scheduling.GetPreemptType() != api.PreemptType_PREEMPT_NEVER
}

// depthCache has the answers of preemptDepth for one version of the account book.
// Without it, N QOS that all preempt one another would cost N to the power of maxPreemptDepth.
type depthCache struct {
	version uint64
	depths  map[depthKey]uint32
}

type depthKey struct {
	qos  string
	left int
}

// preemptDepth is the length of the longest chain of QOS that one can preempt. A job
// must rank above its victims, or they would start again in the room made for it.
func (s *Scheduler) preemptDepth(name string, left int) uint32 {
	if left == 0 || s.cfg.Scheduling.GetPreemptType() != api.PreemptType_PREEMPT_BY_QOS {
		return 0
	}
	cache := &s.depthCache
	if cache.depths == nil || cache.version != s.book.Version() {
		*cache = depthCache{s.book.Version(), map[depthKey]uint32{}}
	}
	depth, known := cache.depths[depthKey{name, left}]
	if known {
		return depth
	}
	for _, other := range s.book.QOS(name).GetPreempt() {
		s.charge(1)
		if other != name {
			depth = max(depth, 1+s.preemptDepth(other, left-1))
		}
	}
	cache.depths[depthKey{name, left}] = depth
	return depth
}

// victimOf says how an attempt may preempt a run, if it may. As in Slurm, the parts of a heterogeneous job go together: each must
// be open to preemption, and all are requeued if one would be. They are never suspended, as they could not resume together.
func (p *pass) victimOf(a *attempt, r *run) (victim, bool) {
	v, ok := p.victimAlone(a, r)
	for other := range p.partsOf(r) {
		part, allowed := p.victimAlone(a, other)
		ok = ok && allowed && part.mode != api.PreemptMode_PREEMPT_SUSPEND
		if part.mode == api.PreemptMode_PREEMPT_REQUEUE {
			v.mode = part.mode
		}
	}
	return v, ok
}

// partsOf yields the runs of all the parts of a heterogeneous job, and nothing for another.
func (s *Scheduler) partsOf(r *run) iter.Seq[*run] {
	return func(yield func(*run) bool) {
		for offset := range r.job.Component.GetSize() {
			s.charge(1)
			if part := s.runs[r.job.Component.LeaderId+offset]; part != nil && !yield(part) {
				return
			}
		}
	}
}

// planPreemption adds a victim to the plan, with the other parts of its job.
func (p *pass) planPreemption(a *attempt, v victim) {
	add := func(j *api.Job, grace int64) {
		p.plan.Preemptions = append(p.plan.Preemptions,
			&storepb.Preemption{JobId: j.Id, Run: j.Run, Mode: v.mode, GraceTime: grace, ForJobId: a.waiter.id})
	}
	if v.job.Component == nil {
		add(v.job, v.grace)
	}
	for part := range p.partsOf(v.run) {
		own, _ := p.victimAlone(a, part) // each has its own grace time
		add(part.job, own.grace)
	}
}

func (p *pass) victimAlone(a *attempt, r *run) (victim, bool) {
	policy, part, j := p.cfg.Scheduling, p.partitions[r.allocation.Partition], r.job
	if part == nil || job.Reservation(j) != a.own.name() {
		return victim{}, false
	}
	v, exempt := victim{run: r, mode: part.PreemptMode, grace: part.GraceTime}, policy.PreemptExemptTime
	allowed := part.PriorityTier < a.partition.PriorityTier
	if policy.PreemptType == api.PreemptType_PREEMPT_BY_QOS {
		qos := p.book.QOS(j.Queueing.GetQos())
		v.mode, v.grace, exempt = qos.GetPreemptMode(), qos.GetGraceTime(), cmp.Or(qos.GetPreemptExemptTime(), exempt)
		allowed = p.book.Preempts(a.job, j)
	}
	v.mode = cmp.Or(v.mode, policy.PreemptMode, api.PreemptMode_PREEMPT_OFF)
	if !allowed || v.mode == api.PreemptMode_PREEMPT_OFF {
		return v, false
	}
	if safe := j.StartTime + exempt; safe > p.now {
		p.memo.wake = min(p.memo.wake, safe)
		return v, false
	}
	return v, true
}

func (res *advanceReservation) name() string {
	if res == nil {
		return ""
	}
	return res.Name
}

// A victimList has the runs in the way of some attempts: those that are leaving, then those that would lose least.
type victimList struct {
	victims []victim
	// worthTrying says that some are, or could be, preempted. A job does not preempt to wait for ordinary ends.
	worthTrying bool
	// replacedSeen is how many runs had been replaced when they were last taken out of victims.
	replacedSeen int
}

// victimKey is all that an attempt's victims depend on.
type victimKey struct {
	partition *partition
	qos       string
	own       *advanceReservation
	// suitable is the first word of the set of nodes, which equal sets share.
	suitable *uint64
}

// victimsOf returns an attempt's list, which is made once in a pass.
func (p *pass) victimsOf(a *attempt) *victimList {
	if len(a.suitable) == 0 {
		return &victimList{}
	}
	key := victimKey{a.partition, a.job.Queueing.GetQos(), a.own, &a.suitable[0]}
	list := p.preemption.lists[key]
	if list == nil {
		list = p.listVictims(a)
		p.preemption.lists[key] = list
	}
	if replaced := p.preemption.replaced; list.replacedSeen != len(replaced) {
		p.charge(len(list.victims) / 8)
		list.victims = slices.DeleteFunc(list.victims, func(v victim) bool { return v.replaced })
		list.replacedSeen = len(replaced)
	}
	return list
}

func (p *pass) listVictims(a *attempt) *victimList {
	list := &victimList{}
	p.charge(4 * len(p.runs))
	for _, r := range p.runs {
		if !r.touches(a.suitable) {
			continue
		}
		running, preempted := r.job.State == api.JobState_RUNNING, r.job.PreemptTime != 0
		if r.replaced {
			list.worthTrying = true
		} else if r.job.Completing || running && preempted {
			list.victims = append(list.victims, victim{run: r, leaving: true})
			list.worthTrying = list.worthTrying || preempted
		} else if v, ok := p.victimOf(a, r); ok && running {
			list.victims, list.worthTrying = append(list.victims, v), true
		}
	}
	worth := func(v victim) int64 {
		if v.leaving {
			return -1
		}
		tier := p.partitions[v.allocation.Partition].PriorityTier
		return int64(tier)<<32 | int64(p.book.QOS(v.job.Queueing.GetQos()).GetPriority())
	}
	slices.SortFunc(list.victims, func(a, b victim) int {
		return cmp.Or(cmp.Compare(worth(a), worth(b)), cmp.Compare(b.job.StartTime, a.job.StartTime),
			cmp.Compare(b.job.Id, a.job.Id))
	})
	return list
}

// touches reports whether a run is on any of some nodes.
func (r *run) touches(nodes bitset.Set) bool {
	return slices.ContainsFunc(r.usages, func(used usage) bool { return used.node != nil && nodes.Has(used.node.index) })
}

// dropReplaced takes the replaced runs out of the first n victims, in time that does not depend on the rest.
func (list *victimList) dropReplaced(n int) {
	kept := slices.DeleteFunc(list.victims[:n], func(v victim) bool { return v.replaced })
	list.victims = list.victims[n-len(kept):]
	copy(list.victims, kept)
}
