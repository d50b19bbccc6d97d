package sched

import "slices"

// Within a pass the room only shrinks. So what a search learns lets a deep queue be turned down
// without another look at the nodes. A preemption or a gang that gives room back forgets it.

// gaps bound the room that the promises leave.
type gaps struct {
	round uint64
	// widest is the most CPUs that one node has free. It is plenty until a search has failed.
	widest int64
	// starts are those of the promises in force, in order.
	starts []int64
	// cpus[i] is how many are free until starts[i], or for ever if i is len(starts). It is -1 if not known.
	cpus []int64
}

// A failure is a search that found no place until end, and so would find none for longer.
type failure struct {
	round uint64
	end   int64
}

func (p *pass) forgetGaps() {
	p.rounds++
	p.gaps = gaps{round: p.rounds, widest: plenty}
}

// hopelessLane reports whether a lane's jobs are sure not to fit now, and how many promises that rests on.
func (p *pass) hopelessLane(l *lane) (hopeless bool, behind int) {
	sh, w := p.shapeOfLane(l), &l.class.wishes
	if sh.fewestCPUs > p.idleCPUs {
		return true, 0
	}
	return w.reservation == "" && w.deadline == 0 && p.magnetFor(l.class.waiters[0].job, spanFrom(p.now, 1)) == nil &&
		l.terms.version == p.memo.version &&
		p.hopeless(sh, shorter(l.terms.timeLimit(w), w.timeMin)), p.active
}

// hopeless reports whether a job that has no reservation is sure not to fit now.
func (p *pass) hopeless(sh *shape, limit int64) bool {
	end := spanFrom(p.now, limit).end
	if sh.fewestCPUs > p.idleCPUs || sh.nodeCPUs > p.gaps.widest || sh.failed.round == p.gaps.round && end >= sh.failed.end {
		return true
	}
	g := &p.gaps
	if len(g.starts) != p.active || g.cpus == nil {
		return false
	}
	i, _ := slices.BinarySearch(g.starts, end)
	return g.cpus[i] >= 0 && sh.fewestCPUs > g.cpus[i]
}

// noteFailure learns from an attempt that did not fit.
func (p *pass) noteFailure(a *attempt) {
	// Under --exclusive=user, the answer depends on who asks.
	if a.own == nil && a.switches == 0 && !a.guarded && p.guardedHolds == 0 {
		a.failed = failure{p.gaps.round, a.end}
	}
	g := &p.gaps
	if g.widest == plenty {
		g.widest = 0
		for n := range p.open.Intersect(p.usable).All() {
			g.widest = max(g.widest, p.hosts[n].free[cpuCount])
		}
	}
	if p.active == 0 || len(p.blocked) < p.depth {
		return // more promises are to come
	}
	if len(g.starts) != p.active {
		g.starts, g.cpus = nil, slices.Repeat([]int64{-1}, p.active+1)
		for _, r := range p.memo.promises[:p.active] {
			g.starts = append(g.starts, r.start)
		}
		slices.Sort(g.starts)
	}
	if i, _ := slices.BinarySearch(g.starts, a.end); g.cpus[i] < 0 {
		g.cpus[i] = 0
		for n := range p.open.Intersect(p.usable).All() {
			p.scratch.free = p.hosts[n].available(p.scratch.free, a.span, p.now)
			g.cpus[i] += max(0, p.scratch.free[cpuCount])
		}
	}
}
