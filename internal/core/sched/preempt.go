package sched

import (
	"maps"
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/api"
)

// A job that preempts does not start in the pass that picks its victims, as they have a grace time and must exit first.
// So each pass until then finds the job its room again, among the victims that are leaving, and keeps later jobs out of it.
//
// If the victims simply stayed where they are, the thousandth job of a burst would have to look past the victims of the
// 999 before it. Instead, for the rest of the pass, the job replaces its victims. Whatever they have that it does not need
// stays taken, as a small leftover run that is leaving, which the next job may use.

const (
	// maxLeftovers is how many of the latest leftovers a job may use. The older ones wait until their victims have gone.
	maxLeftovers = 16
	// A pass makes room for no more jobs once that has taken so many probes, and so many more for each running job.
	// The rest have their turn when those have started.
	preemptionProbes       = 1_000_000
	preemptionProbesPerRun = 128
)

// preemption is what a pass has done to the running jobs, and must undo.
type preemption struct {
	lists map[victimKey]*victimList
	// replaced are the victims that are set aside for the rest of the pass, and leftovers what remains of them.
	replaced, leftovers []victim
	// probes is the work of the attempts that succeeded.
	probes int64
	// parked are the jobs that an earlier preemption suspended.
	parked []*run
	// lent are those of parked whose CPUs are free while the jobs of lentTo, which may preempt them, have their turns.
	lent   []*run
	lentTo *classQueue
}

// preempt starts a job on the CPUs of jobs that are suspended already, or else makes room for it.
// It reports whether the job started, and whether room is on its way.
func (p *pass) preempt(cq *classQueue, a *attempt, priority uint32) (started, coming bool) {
	if p.preemption.probes > preemptionProbes+preemptionProbesPerRun*int64(len(p.runs)) {
		p.cutShort = true
		return false, false
	}
	before := p.probes
	if p.preemption.lentTo != cq {
		p.lendParked(cq, a)
		if len(p.preemption.lent) > 0 {
			started, _ = p.start(a, priority)
		}
	}
	coming = !started && p.makeRoom(a)
	if started || coming {
		p.preemption.probes += p.probes - before
	}
	return started, coming
}

// makeRoom plans to preempt the fewest victims that let a job fit, and reports whether there are any such.
func (p *pass) makeRoom(a *attempt) bool {
	list := p.victimsOf(a)
	if !list.worthTrying {
		return false
	}
	p.reserveDue()
	a.span, a.preempting = spanFrom(p.now, a.limit), true
	defer func() { a.preempting = false }()
	var leftovers []victim
	for _, v := range p.preemption.leftovers[max(0, len(p.preemption.leftovers)-maxLeftovers):] {
		if !v.replaced && v.touches(a.suitable) {
			leftovers = append(leftovers, v)
		}
	}
	aside, fits := p.setAsideUntilItFits(a, leftovers, list.victims)
	if !fits {
		return false
	}
	needed, place := p.spare(a, aside)
	var allocation *api.Allocation
	if place != nil {
		allocation = p.allocate(&a.query, place)
	}
	if allocation == nil || p.limited(a.job, a.partition, allocation, a.limit) != nil {
		for _, v := range needed {
			p.setAside(v, false)
		}
		return false
	}
	p.limits.Start(a.job, allocation, a.limit)
	p.replace(needed, p.startTentatively(a, allocation))
	list.dropReplaced(max(0, len(aside)-len(leftovers)))
	list.replacedSeen = len(p.preemption.replaced)
	for _, v := range needed {
		if !v.leaving {
			p.planPreemption(a, v)
		}
	}
	return true
}

// setAsideUntilItFits sets aside the shortest beginning of first and rest that lets a job fit, and returns it.
// It doubles the number and then bisects, so that a small job's cost does not depend on how many victims there are.
func (p *pass) setAsideUntilItFits(a *attempt, first, rest []victim) (aside []victim, fits bool) {
	fitsWithout := func(n int) bool {
		for len(aside) < n {
			if i := len(aside); i < len(first) {
				aside = append(aside, first[i])
			} else {
				aside = append(aside, rest[i-len(first)])
			}
			p.setAside(aside[len(aside)-1], true)
		}
		for len(aside) > n {
			p.setAside(aside[len(aside)-1], false)
			aside = aside[:len(aside)-1]
		}
		return p.choose(&a.query) != nil
	}
	all, least, enough := len(first)+len(rest), 0, 0
	for !fitsWithout(enough) {
		if enough == all {
			fitsWithout(0)
			return nil, false
		}
		least, enough = enough+1, min(all, max(1, 2*enough))
	}
	fitsWithout(least + sort.Search(enough-least, func(i int) bool { return fitsWithout(least + i) }))
	return aside, true
}

// spare gives back their places to the victims that the job can do without, most valuable first.
// It returns the rest, and where the job then fits.
func (p *pass) spare(a *attempt, victims []victim) (needed []victim, _ *placement) {
	place, among := p.choose(&a.query), a.among
	if place == nil { // the limit on probes was reached
		return victims, nil
	}
	a.among = nodesOf(place.picks).Union(place.transit)
	for _, v := range slices.Backward(victims) {
		near := slices.ContainsFunc(v.usages, func(u usage) bool { return u.node == nil || a.among.Has(u.node.index) })
		p.setAside(v, false)
		if near && (p.plainlyNeeded(a, place, v) || p.choose(&a.query) == nil) {
			p.setAside(v, true)
			needed = append(needed, v)
		}
	}
	a.among = among
	return needed, p.choose(&a.query)
}

// plainlyNeeded saves spare a search of all a wide job's nodes for each victim. It reports whether the job
// needs every node of its placement, and one that a victim is on has no room left for it.
func (p *pass) plainlyNeeded(a *attempt, place *placement, v victim) bool {
	if len(place.transit) > 0 || len(place.picks) > a.minNodes && (len(place.picks)-1)*a.largest.tasks >= a.tasks {
		return false
	}
	return slices.ContainsFunc(v.usages, func(used usage) bool {
		return used.node != nil && a.among.Has(used.node.index) && p.portionOn(&a.query, used.node).tasks == 0
	})
}

// setAside frees, or takes back, what preempting a victim would free.
func (p *pass) setAside(v victim, aside bool) {
	p.charge(2 * len(v.usages))
	switch {
	case v.mode == api.PreemptMode_PREEMPT_SUSPEND:
		p.setSuspended(v.run, aside)
	case aside:
		p.release(v.run)
	default:
		p.takeAll(v.run)
	}
}

func (p *pass) setSuspended(r *run, suspended bool) {
	p.release(r)
	p.forgetGaps()
	r.suspended = suspended
	p.occupy(r)
}

// replace leaves victims aside for the rest of the pass, and takes again what they have and their preemptor does not.
func (p *pass) replace(victims []victim, preemptor *run) {
	// uncovered is what the preemptor has of each node, or of the licences, that no victim has yet been found to have.
	uncovered := map[*nodeState]*usage{}
	preemptor.incoming = true
	for _, used := range preemptor.usages {
		used.amounts, used.fractions = slices.Clone(used.amounts), slices.Clone(used.fractions)
		uncovered[used.node] = &used
	}
	for _, v := range victims {
		v.replaced = true
		p.preemption.replaced = append(p.preemption.replaced, v)
		left := &run{job: v.job, allocation: v.allocation, due: v.due, plannedAt: v.plannedAt}
		for _, freed := range p.freedBy(v) {
			rest := freed.beyond(uncovered[freed.node])
			rest.run = left
			if slices.Max(rest.amounts) > 0 || len(rest.fractions) > 0 || p.isUserExclusive(left) {
				left.usages = append(left.usages, rest)
			}
		}
		if len(left.usages) > 0 {
			p.takeAll(left)
			p.preemption.leftovers = append(p.preemption.leftovers, victim{run: left, leaving: true})
		}
	}
}

// freedBy is what setting a victim aside has freed. One that is suspended keeps all but its CPUs.
func (p *pass) freedBy(v victim) (freed []usage) {
	if v.mode != api.PreemptMode_PREEMPT_SUSPEND {
		return v.usages
	}
	for _, used := range p.usagesOf(&run{job: v.job, allocation: v.allocation}) {
		clear(used.amounts[memoryCount:])
		used.devices, used.fractions = nil, nil
		freed = append(freed, used)
	}
	return freed
}

// beyond returns the part of a usage that another on the same node, which may be nil, does not have.
// What is only counted, such as memory, is taken off other's amounts.
func (used usage) beyond(other *usage) usage {
	if other == nil {
		used.amounts, used.fractions = slices.Clone(used.amounts), slices.Clone(used.fractions)
		return used
	}
	rest := usage{node: used.node, amounts: slices.Clone(used.amounts), cpus: used.cpus.Minus(other.cpus)}
	for i, n := range rest.amounts {
		common := min(n, other.amounts[i])
		rest.amounts[i], other.amounts[i] = n-common, other.amounts[i]-common
	}
	rest.amounts[cpuCount] = int64(rest.cpus.Count())
	rest.devices = slices.Clone(used.devices) // still nil if it has none
	for i, units := range used.devices {
		if other.devices != nil {
			rest.devices[i] = units.Minus(other.devices[i])
		}
	}
	rest.fractions = used.fractionsBeyond(other, &rest)
	for i, units := range used.devices {
		if len(units) > 0 {
			rest.amounts[firstGres+i] = int64(rest.devices[i].Count())
		}
	}
	return rest
}

// restoreVictims undoes replace.
func (p *pass) restoreVictims() {
	for _, left := range p.preemption.leftovers {
		if !left.replaced {
			p.release(left.run)
		}
	}
	for _, v := range p.preemption.replaced {
		v.replaced = false
		if isLeftover := p.runs[v.job.Id] != v.run; !isLeftover {
			p.setAside(v, false)
		}
	}
}

// park gives the jobs that a preemption suspended their CPUs for the length of the pass,
// so that only a job that may preempt them can start there.
func (p *pass) park() {
	for _, id := range slices.Sorted(maps.Keys(p.preempted)) {
		p.preemption.parked = append(p.preemption.parked, p.runs[id])
		p.setSuspended(p.runs[id], false)
	}
}

// lendParked frees the CPUs of the parked jobs that a class queue's jobs may preempt, until another class queue has a turn.
func (p *pass) lendParked(cq *classQueue, a *attempt) {
	p.charge(8 * len(p.preemption.parked))
	p.preemption.lentTo = cq
	for _, r := range p.preemption.parked {
		if _, ok := p.victimOf(a, r); ok {
			p.setSuspended(r, true)
			p.preemption.lent = append(p.preemption.lent, r)
		}
	}
}

func (p *pass) reclaimParked() {
	for _, r := range p.preemption.lent {
		p.setSuspended(r, false)
	}
	p.preemption.lent, p.preemption.lentTo = nil, nil
}

// resume plans to resume the parked jobs whose CPUs nothing has taken, and undoes park.
// After a pass that was cut short none is resumed, as a job that had no turn may be about to take them.
func (p *pass) resume() {
	for _, r := range p.preemption.parked {
		p.setSuspended(r, true)
	}
	for _, r := range p.preemption.parked {
		if !p.cutShort && p.resumable(r) {
			p.plan.Resumptions = append(p.plan.Resumptions, r.job.Id)
			p.setSuspended(r, false)
			defer p.setSuspended(r, true)
		}
	}
}

func (s *Scheduler) resumable(r *run) bool {
	taken := func(used usage) bool { return used.node != nil && !cpusOpenTo(&used) }
	return !slices.ContainsFunc(s.usagesOf(&run{job: r.job, allocation: r.allocation}), taken)
}
