package sched

import (
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// amounts counts CPUs, MiB of memory, and then each generic resource of a pool.
type amounts []int64

const (
	cpuCount = iota
	memoryCount
	firstGres
)

func (a amounts) add(b amounts) {
	for i, n := range b {
		a[i] += n
	}
}

func (a amounts) subtract(b amounts) {
	for i, n := range b {
		a[i] -= n
	}
}

func (a amounts) covers(b amounts) bool {
	for i, n := range b {
		if n > 0 && a[i] < n {
			return false
		}
	}
	return true
}

// A span is the time from start up to, but not including, end.
type span struct{ start, end int64 }

func (s span) has(t int64) bool     { return s.start <= t && t < s.end }
func (s span) overlaps(o span) bool { return s.start < o.end && o.start < s.end }

// spanFrom is the time that a job may need if it starts at t.
func spanFrom(t, limit int64) span {
	if limit <= 0 {
		return span{t, never}
	}
	return span{t, t + limit}
}

// A pool is the present and future of one node's resources, or of the licences.
type pool struct {
	total, free amounts
	// usages are in order of when they are due, and dues has those times.
	dues   []int64
	usages []*usage
	// edges are the starts and ends of the claims, in order, with ends first.
	edges []edge
	// after lists what is free once the first 0, 1, 2... usages have ended. It is empty when out of date.
	after []int64
	// tightened is the last tick at which something was taken.
	tightened uint64
}

// A usage is what one running job has in one pool.
type usage struct {
	run *run
	// node is nil for licences.
	node    *nodeState
	amounts amounts
	cpus    bitset.Set
	// devices has the units held of each of the node's generic resources.
	devices []bitset.Set
	// fractions are its parts of GPUs, which devices leaves out.
	fractions []fraction
}

// A claim is what a reserved start will need of one pool.
type claim struct {
	backfill *backfillReservation
	pool     *pool
	span     span
	amounts  amounts
	// fractions are its parts of GPUs that running jobs share.
	fractions []fraction
	// seats are its CPUs that running jobs share.
	seats bitset.Set
	// alone says that its job admits no other user, so no job may take a seat that it would still have then.
	alone bool
}

type edge struct {
	*claim
	at int64
	// sign is 1 at a claim's start and -1 at its end.
	sign int64
}

func (p *pool) stake(c *claim) {
	for _, e := range [...]edge{{c, c.span.start, 1}, {c, c.span.end, -1}} {
		i := sort.Search(len(p.edges), func(i int) bool {
			return p.edges[i].at > e.at || p.edges[i].at == e.at && p.edges[i].sign > e.sign
		})
		p.edges = slices.Insert(p.edges, i, e)
	}
}

func newPool(total amounts) pool { return pool{total: total, free: slices.Clone(total)} }

// dueBy is how many usages are due at t or before.
func (p *pool) dueBy(t int64) int {
	return sort.Search(len(p.dues), func(i int) bool { return p.dues[i] > t })
}

func (p *pool) take(u *usage, tick uint64) {
	i := p.dueBy(u.run.due)
	p.usages, p.dues = slices.Insert(p.usages, i, u), slices.Insert(p.dues, i, u.run.due)
	p.free.subtract(u.amounts)
	p.after, p.tightened = p.after[:0], tick
}

func (p *pool) give(u *usage) {
	i := p.dueBy(u.run.due) - 1
	for p.usages[i] != u {
		i--
	}
	p.usages, p.dues = slices.Delete(p.usages, i, i+1), slices.Delete(p.dues, i, i+1)
	p.free.add(u.amounts)
	p.after = p.after[:0]
}

// freeAt is what the running jobs leave at t. One that is overdue is expected to end at once, but not now.
func (p *pool) freeAt(t, now int64) amounts {
	if t <= now {
		return p.free
	}
	ended, width := p.dueBy(t), len(p.free)
	switch ended {
	case 0:
		return p.free
	case len(p.usages):
		return p.total
	}
	if len(p.after) == 0 {
		p.after = append(p.after, p.free...)
	}
	for known := len(p.after)/width - 1; known < ended; known++ {
		p.after = append(p.after, p.after[known*width:]...)
		amounts(p.after[(known+1)*width:]).add(p.usages[known].amounts)
	}
	return p.after[ended*width : (ended+1)*width]
}

// available is what is neither held nor claimed at any time in a span. It is written over out.
func (p *pool) available(out amounts, during span, now int64) amounts {
	out = append(out[:0], p.freeAt(during.start, now)...)
	if len(p.edges) == 0 {
		return out
	}
	var buffer [8]int64
	claimed := append(buffer[:0], out...)
	clear(claimed)
	started := false
	for _, e := range p.edges {
		if e.at >= during.end {
			break
		}
		if !e.backfill.active {
			continue
		}
		if e.at > during.start && !started {
			out.subtract(claimed)
			started = true
		}
		for i, n := range e.amounts {
			claimed[i] += e.sign * n
		}
		// What is free falls only where a claim begins.
		if started && e.sign > 0 {
			for i, n := range p.freeAt(e.at, now) {
				out[i] = min(out[i], n-claimed[i])
			}
		}
	}
	if !started {
		out.subtract(claimed)
	}
	return out
}

// nextGain is the first time after t at which a usage or a claim ends.
func (p *pool) nextGain(t int64) int64 {
	next := int64(never)
	if i := p.dueBy(t); i < len(p.usages) {
		next = p.dues[i]
	}
	for _, e := range p.edges {
		if e.at > t && e.sign < 0 && e.backfill.active {
			return min(next, e.at)
		}
	}
	return next
}
