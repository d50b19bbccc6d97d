package sched

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/api"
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

// preemptDepth is the length of the longest chain of QOS that one can preempt. A job
// must rank above its victims, or they would start again in the room made for it.
func (s *Scheduler) preemptDepth(name string, left int) (depth uint32) {
	if left > 0 && s.cfg.Scheduling.GetPreemptType() == api.PreemptType_PREEMPT_BY_QOS {
		for _, other := range s.book.QOS(name).GetPreempt() {
			if other != name {
				depth = max(depth, 1+s.preemptDepth(other, left-1))
			}
		}
	}
	return depth
}

// victimOf says how an attempt may preempt a run, if it may.
func (p *pass) victimOf(a *attempt, r *run) (victim, bool) {
	policy, part, j := p.cfg.Scheduling, p.partitions[r.allocation.Partition], r.job
	if part == nil || j.Component != nil || job.Reservation(j) != a.own.name() {
		return victim{}, false
	}
	v, exempt := victim{run: r, mode: part.PreemptMode, grace: part.GraceTime}, policy.PreemptExemptTime
	allowed := part.PriorityTier < a.partition.PriorityTier
	if policy.PreemptType == api.PreemptType_PREEMPT_BY_QOS {
		qos := p.book.QOS(j.Queueing.GetQos())
		v.mode, v.grace, exempt = qos.GetPreemptMode(), qos.GetGraceTime(), cmp.Or(qos.GetPreemptExemptTime(), exempt)
		allowed = p.book.Preempts(a.waiter.job, j)
	}
	if v.mode = cmp.Or(v.mode, policy.PreemptMode, api.PreemptMode_PREEMPT_OFF); !allowed || v.mode == api.PreemptMode_PREEMPT_OFF {
		return v, false
	}
	if safe := j.StartTime + exempt; safe > p.now && v.mode != api.PreemptMode_PREEMPT_SUSPEND {
		p.memo.wake = min(p.memo.wake, safe)
		return v, false
	}
	return v, true
}

func (w *window) name() string {
	if w == nil {
		return ""
	}
	return w.Name
}

// victimsOf lists the runs in an attempt's way: those that are leaving, then those that would lose least.
func (p *pass) victimsOf(a *attempt) (victims []victim) {
	doomed := map[uint32]api.PreemptMode{}
	for _, planned := range p.plan.Preemptions {
		doomed[planned.JobId] = planned.Mode
	}
	someone := false
	for _, r := range p.runs {
		if !slices.ContainsFunc(r.holds, func(h hold) bool { return h.host != nil && a.suitable.Has(h.host.index) }) {
			continue
		}
		mode, planned := doomed[r.job.Id]
		if planned || r.job.Completing || r.job.State == api.JobState_RUNNING && r.job.PreemptTime != 0 {
			victims, someone = append(victims, victim{run: r, mode: mode, leaving: true}), someone || planned || r.job.PreemptTime != 0
		} else if v, ok := p.victimOf(a, r); ok && r.job.State == api.JobState_RUNNING {
			victims, someone = append(victims, v), true
		}
	}
	if !someone {
		return nil
	}
	worth := func(v victim) int64 {
		if v.leaving {
			return -1
		}
		return int64(p.partitions[v.allocation.Partition].PriorityTier)<<32 | int64(p.book.QOS(v.job.Queueing.GetQos()).GetPriority())
	}
	slices.SortFunc(victims, func(a, b victim) int {
		return cmp.Or(cmp.Compare(worth(a), worth(b)), cmp.Compare(b.job.StartTime, a.job.StartTime), cmp.Compare(b.job.Id, a.job.Id))
	})
	return victims
}

// setAside frees, or takes back, what preempting a victim would free.
func (p *pass) setAside(v victim, aside bool) {
	switch {
	case v.mode == api.PreemptMode_PREEMPT_SUSPEND:
		p.setSuspended(v.run, aside)
	case aside:
		p.release(v.run)
	default:
		p.occupy(v.run)
	}
}

func (p *pass) setSuspended(r *run, suspended bool) {
	p.release(r)
	p.forgetGaps()
	r.suspended = suspended
	p.occupy(r)
}

// preempt starts a job on the CPUs of jobs that are suspended already, or else makes room for it.
// It reports whether the job started, and whether room is on its way.
func (p *pass) preempt(a *attempt, priority uint32) (started, coming bool) {
	parked := slices.DeleteFunc(slices.Clone(p.parked), func(r *run) bool { _, ok := p.victimOf(a, r); return !ok })
	for _, r := range parked {
		p.setSuspended(r, true)
		defer p.setSuspended(r, false)
	}
	if len(parked) > 0 {
		if started, _ = p.start(a, priority); started {
			return true, false
		}
	}
	victims := p.victimsOf(a)
	if victims == nil {
		return false, false
	}
	p.promiseAll()
	aside := 0
	fitsWithout := func(n int) bool {
		for ; aside < n; aside++ {
			p.setAside(victims[aside], true)
		}
		for ; aside > n; aside-- {
			p.setAside(victims[aside-1], false)
		}
		return p.choose(&a.query) != nil
	}
	a.span = spanFrom(p.now, a.limit)
	if !fitsWithout(len(victims)) {
		fitsWithout(0)
		return false, false
	}
	fitsWithout(sort.Search(len(victims), fitsWithout))
	needed := p.spare(a, victims[:aside])
	// The job holds its place for the rest of the pass, so that nothing behind it counts on the same room.
	place := p.choose(&a.query)
	allocation := p.allocate(&a.query, place)
	if coming = p.limited(a.waiter.job, a.partition, allocation, a.limit) == nil; coming {
		p.hold(a, allocation)
		p.limits.Start(a.waiter.job, allocation, a.limit)
	}
	for _, v := range needed {
		if p.setAside(v, false); coming && !v.leaving {
			p.plan.Preemptions = append(p.plan.Preemptions,
				&storepb.Preemption{JobId: v.job.Id, Run: v.job.Run, Mode: v.mode, GraceTime: v.grace, ForJobId: a.waiter.id})
		}
	}
	return false, coming
}

// spare gives back their places to the victims that the job can do without, most valuable first, and returns the rest.
func (p *pass) spare(a *attempt, victims []victim) (needed []victim) {
	place, among := p.choose(&a.query), a.among
	a.among = nodesOf(place.seats).Union(place.transit)
	for _, v := range slices.Backward(victims) {
		near := slices.ContainsFunc(v.holds, func(h hold) bool { return h.host == nil || a.among.Has(h.host.index) })
		if p.setAside(v, false); near && p.choose(&a.query) == nil {
			p.setAside(v, true)
			needed = append(needed, v)
		}
	}
	a.among = among
	return needed
}

// park gives the jobs that a preemption suspended their CPUs for the length of the pass,
// so that only a job that may preempt them can start there.
func (p *pass) park() {
	for _, id := range slices.Sorted(maps.Keys(p.preempted)) {
		p.parked = append(p.parked, p.runs[id])
		p.setSuspended(p.runs[id], false)
	}
}

// resume plans to resume the parked jobs whose CPUs nothing has taken, and undoes park.
func (p *pass) resume() {
	for _, r := range p.parked {
		p.setSuspended(r, true)
	}
	for _, r := range p.parked {
		if p.resumable(r) {
			p.plan.Resumptions = append(p.plan.Resumptions, r.job.Id)
			p.setSuspended(r, false)
			defer p.setSuspended(r, true)
		}
	}
}

func (s *Scheduler) resumable(r *run) bool {
	taken := func(held hold) bool { return held.host != nil && !held.host.freeCPUs.Contains(held.cpus) }
	return !slices.ContainsFunc(s.holdsOf(&run{job: r.job, allocation: r.allocation}), taken)
}

// Resumable reports whether a suspended job's CPUs are free. Every replica gives the same answer.
func (s *Scheduler) Resumable(id uint32) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.runs[id] != nil && s.resumable(s.runs[id])
}
