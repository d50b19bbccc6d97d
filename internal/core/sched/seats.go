package sched

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// Under OverSubscribe several jobs may have one CPU. A node's pool still counts each CPU once, so that jobs which share none
// pay nothing for those that do: a shared CPU is taken until the last of its jobs is due, and that job's usage counts it
// (recount). A job that shares has room on the free CPUs and on the seats, which are the shared CPUs that take one job more.

// A seat is room for another job on a CPU.
type seat struct {
	cpu int
	// jobs have it already, and most is the fewest jobs that any of them allows there.
	jobs, most uint32
	// until is when they are all due. From then on a job that has joined them takes a CPU that would be free.
	until int64
}

// sharesCPUs reports whether other jobs may have a usage's CPUs too.
func (used *usage) sharesCPUs() bool { return used.run.allocation.JobsPerCpu > 0 }

// recount has each shared CPU of a node counted by the last of its usages, after one has come or gone.
func (s *Scheduler) recount(n *nodeState) {
	s.charge(len(n.usages))
	var seen bitset.Set
	for _, used := range slices.Backward(n.usages) {
		if used.sharesCPUs() {
			counted := int64(used.cpus.Minus(seen).Count())
			n.free[cpuCount] += used.amounts[cpuCount] - counted
			used.amounts[cpuCount], seen = counted, seen.Union(used.cpus)
		}
	}
	n.after = n.after[:0]
	if seen.Empty() {
		s.seated.Remove(n.index)
	} else {
		s.seated.Add(n.index)
	}
}

// joins reports whether a query may take seats. One that is particular about its sockets only lets others join it.
func (q *query) joins() bool {
	return q.jobsPerCPU > 0 && !q.idle && !q.apart && !q.bound && (q.TasksPerSocket == 0 || q.whole)
}

// allowedBeside is how many jobs may have a CPU if the query shares it with one of a partition that allows so many.
// A higher tier must not be slowed by a lower. A partition that caps its CPUs gains none by joining another's jobs.
func (q *query) allowedBeside(p *partition, jobsPerCPU uint32) uint32 {
	if p == nil || p.PriorityTier != q.partition.PriorityTier || p != q.partition && q.partition.capsCPUs() {
		return 0
	}
	return min(jobsPerCPU, q.jobsPerCPU)
}

// seats lists those that a query could take on a node as well as all its free CPUs, with the least crowded first.
func (s *placer) seats(q *query, n *nodeState) []seat {
	if !q.joins() || !s.seated.Has(n.index) {
		return nil
	}
	all := make([]seat, n.cpus.Max()+1)
	for cpu := range all {
		all[cpu] = seat{cpu: cpu, most: math.MaxUint32}
	}
	sit := func(cpus bitset.Set, most uint32, until int64) {
		s.charge(1 + cpus.Count()/8)
		for cpu := range cpus.All() {
			at := &all[cpu]
			at.jobs, at.most, at.until = at.jobs+1, min(at.most, most), max(at.until, until)
		}
	}
	for used := range q.neighbours(n) {
		a := used.run.allocation
		most := q.allowedBeside(s.partitions[a.Partition], a.JobsPerCpu)
		if used.run.incoming && !q.preempting {
			most = 0
		}
		sit(used.cpus, most, max(q.now+1, used.run.due))
	}
	for _, e := range n.edges {
		if p := e.backfill.queue.terms.partition; e.sign > 0 && e.backfill.active && e.span.overlaps(q.span) {
			if e.alone {
				return nil
			}
			sit(e.seats, q.allowedBeside(p, p.JobsPerCpu), 0)
		}
	}
	off := s.offLimits(q, n)
	all = slices.DeleteFunc(all, func(at seat) bool {
		return at.until == 0 || at.jobs >= at.most || off != nil && off.cpus.Has(at.cpu)
	})
	all = q.unclaimedSeats(n, all)
	slices.SortFunc(all, func(a, b seat) int { return cmp.Or(cmp.Compare(a.jobs, b.jobs), a.cpu-b.cpu) })
	return all
}

// unclaimedSeats keeps as many seats as leave the backfill reservations the free CPUs that they count on.
func (q *query) unclaimedSeats(n *nodeState, all []seat) []seat {
	if len(n.edges) == 0 {
		return all
	}
	slices.SortStableFunc(all, func(a, b seat) int { return cmp.Compare(a.until, b.until) })
	from, spare := q.start, n.available(nil, q.span, q.now)
	taken := max(0, spare[cpuCount])
	return slices.DeleteFunc(all, func(at seat) bool {
		if at.until >= q.end {
			return false
		}
		if at.until != from {
			from, spare = at.until, n.available(spare, span{at.until, q.end}, q.now)
		}
		if taken >= spare[cpuCount] {
			return true
		}
		taken++
		return false
	})
}

// seatsFor returns the seats that a job takes to have so many CPUs of a node. It takes the free CPUs first.
func (s *placer) seatsFor(q *query, n *nodeState, cpus int64) []seat {
	seats := s.seats(q, n)
	if len(seats) == 0 {
		return nil
	}
	missing := cpus - max(0, s.wholeFreeFor(q, n)[cpuCount])
	return seats[:max(0, min(int(missing), len(seats)))]
}

func cpusOf(seats []seat) (cpus bitset.Set) {
	for _, at := range seats {
		cpus.Add(at.cpu)
	}
	return cpus
}

// claimSeats returns the claims that keep a job's seats on a node, and each of their CPUs from when it would be free.
func claimSeats(r *backfillReservation, n *nodeState, seats []seat, during span) []claim {
	if len(seats) == 0 {
		return nil
	}
	claims := []claim{{backfill: r, pool: &n.pool, span: during, amounts: make(amounts, len(n.total)), seats: cpusOf(seats)}}
	for _, at := range seats {
		if at.until >= during.end {
			continue
		}
		i := slices.IndexFunc(claims, func(c claim) bool { return c.span.start == at.until })
		if i < 0 {
			i = len(claims)
			claims = append(claims,
				claim{backfill: r, pool: &n.pool, span: span{at.until, during.end}, amounts: make(amounts, len(n.total))})
		}
		claims[i].amounts[cpuCount]++
	}
	return claims
}

// spreadOut places a job that shares CPUs on free ones, if there are enough anywhere.
func (s *placer) spreadOut(q *query) *placement {
	apart := *q
	apart.apart = true
	return s.choose(&apart)
}

// cpusOpenTo reports whether a usage that is not on its node could be put there: its CPUs are free, or it may join their jobs.
func cpusOpenTo(used *usage) bool {
	n := used.node
	for cpu := range used.cpus.Minus(n.freeCPUs).All() {
		jobs, most := uint32(0), used.run.allocation.JobsPerCpu
		for _, other := range n.usages {
			if other.cpus.Has(cpu) {
				jobs, most = jobs+1, min(most, other.run.allocation.JobsPerCpu)
			}
		}
		if jobs >= most {
			return false
		}
	}
	return true
}
