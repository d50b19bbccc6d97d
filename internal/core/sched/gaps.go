package sched

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Within a pass the room only shrinks. So what a search learns lets a deep queue be turned down
// without another look at the nodes. A preemption or a heterogeneous job that gives room back forgets it.

// gaps bound the room that the backfill reservations leave.
type gaps struct {
	round uint64
	// widest is the most CPUs that one node has free. It is unbounded until a search has failed.
	widest int64
	// starts are those of the backfill reservations in force, in order.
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
	p.gaps = gaps{round: p.rounds, widest: unbounded}
}

// queueCannotFit reports whether a class queue's jobs are sure not to fit now, and how many backfill reservations that rests on.
func (p *pass) queueCannotFit(cq *classQueue) (cannot bool, behind int) {
	sh, options := p.shapeOfQueue(cq), &cq.class.queueOptions
	if sh.fewestCPUs > p.idleCPUs {
		return true, 0
	}
	first := job.Choosing(cq.class.waiters[0].job, cq.terms.qosName(), cq.terms.reservationName())
	return options.reservation == "" && options.deadline == 0 &&
		p.magneticFor(first, cq.terms.partition, spanFrom(p.now, 1)) == nil &&
		cq.terms.version == p.book.Version() &&
		p.cannotFit(sh, shorter(cq.terms.timeLimit(options), options.timeMin)), p.active
}

// cannotFit reports whether a job that has no reservation is sure not to fit now.
func (p *pass) cannotFit(sh *shape, limit int64) bool {
	end := spanFrom(p.now, limit).end
	// A pilot takes a job with no time limit where it would not take a long one.
	failed := sh.failed.round == p.gaps.round && end >= sh.failed.end && (end != never || p.ending == 0)
	if sh.fewestCPUs > p.idleCPUs || sh.nodeCPUs > p.gaps.widest || failed {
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
	if a.own == nil && a.switches == 0 && !a.userExclusive && p.userExclusiveUsages == 0 {
		a.failed = failure{p.gaps.round, a.end}
	}
	g := &p.gaps
	if g.widest == unbounded {
		g.widest = 0
		for n := range p.open.Intersect(p.usable).All() {
			g.widest = max(g.widest, p.nodeStates[n].free[cpuCount])
		}
	}
	if p.active == 0 || len(p.dueBackfill) < p.depth {
		return // more backfill reservations are to come
	}
	if len(g.starts) != p.active {
		g.starts, g.cpus = nil, slices.Repeat([]int64{-1}, p.active+1)
		for _, r := range p.memo.backfills[:p.active] {
			g.starts = append(g.starts, r.start)
		}
		slices.Sort(g.starts)
	}
	if i, _ := slices.BinarySearch(g.starts, a.end); g.cpus[i] < 0 {
		g.cpus[i] = 0
		for n := range p.open.Intersect(p.usable).All() {
			p.scratch.free = p.nodeStates[n].available(p.scratch.free, a.span, p.now)
			g.cpus[i] += max(0, p.scratch.free[cpuCount])
		}
	}
}
