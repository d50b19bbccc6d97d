package sched

import (
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A node's pool only counts its CPUs. Under MaxCPUsPerSocket and --gres-flags=enforce-binding it also matters which are free,
// so those jobs, and no others, look at the sets that running jobs hold.

// capsCPUs reports whether a partition may use only some of a node's CPUs.
func (p *partition) capsCPUs() bool { return p.MaxCpusPerNode > 0 || p.MaxCpusPerSocket > 0 }

// partitionCPUs has those of a node that the jobs of a query's partition hold when it starts.
func (q *query) partitionCPUs(n *nodeState) (cpus bitset.Set) {
	for used := range q.neighbours(n) {
		if used.run.allocation.Partition == q.partition.Name {
			cpus = cpus.Union(used.cpus)
		}
	}
	return cpus
}

// openCPUs has those of a node that no running job holds when a query starts, and that its partition and reservation allow it.
func (s *placer) openCPUs(q *query, n *nodeState) bitset.Set {
	s.charge(n.sockets + len(n.usages))
	free := n.cpus.Clone()
	for used := range q.neighbours(n) {
		clearBits(free, used.cpus)
	}
	if off := s.offLimits(q, n); off != nil {
		clearBits(free, off.cpus)
	}
	return q.withinSocketCap(n.hardware, free, q.partitionCPUs(n))
}

// withinSocketCap keeps as many of each socket's free CPUs as MaxCPUsPerSocket allows beside those that the partition holds.
func (sh *shape) withinSocketCap(k *hardware, free, held bitset.Set) (allowed bitset.Set) {
	most := count(sh.partition.MaxCpusPerSocket)
	if most == 0 {
		return free
	}
	threads := sh.geometry(k).threads
	for i := range k.sockets {
		socket := node.SocketCPUs(k.spec.Layout, i)
		left := max(0, most-held.Intersect(socket).Count())
		allowed = allowed.Union(free.Intersect(socket).First(left / threads * threads))
	}
	return allowed
}

// mostOf is what a job of the shape's partition could have of an idle node.
func (sh *shape) mostOf(k *hardware) amounts {
	most := sh.capped(k.capacity, 0)
	if sh.partition.MaxCpusPerSocket > 0 {
		most[cpuCount] = min(most[cpuCount], int64(sh.withinSocketCap(k, k.cpus, nil).Count()))
	}
	return most
}

// A locality is some GPUs with the CPUs that they are all beside, which are usually a socket's.
type locality struct {
	cpus bitset.Set
	gpus []int
}

// besideGPU has the CPUs that are nearest a GPU. If nothing says, they are all the node's.
func (k *hardware) besideGPU(unit int) bitset.Set {
	if cpus := bitset.Set(node.UnitOf(k.spec, job.GPU, unit).Device.GetCpus()); !cpus.Empty() {
		return cpus
	}
	return k.cpus
}

// localities groups GPUs by which of some CPUs are beside them, with the largest group first. It leaves out those that have none.
func (k *hardware) localities(gpus, cpus bitset.Set) (all []locality) {
	for unit := range gpus.All() {
		near := k.besideGPU(unit).Intersect(cpus)
		if i := slices.IndexFunc(all, func(l locality) bool { return l.cpus.Equal(near) }); i >= 0 {
			all[i].gpus = append(all[i].gpus, unit)
		} else if !near.Empty() {
			all = append(all, locality{near, []int{unit}})
		}
	}
	slices.SortStableFunc(all, func(a, b locality) int { return len(b.gpus) - len(a.gpus) })
	return all
}

// neededGPUs has all those of the kinds that a demand takes any of.
func (k *hardware) neededGPUs(need amounts) (gpus bitset.Set) {
	for i, g := range k.gres {
		if g.name == job.GPU && need[firstGres+i] > 0 {
			gpus = gpus.Union(g.units)
		}
	}
	return gpus
}

// fewestLocalities is how many the GPUs of a demand must span on an idle node. A bound job needs a core in each.
func (k *hardware) fewestLocalities(need amounts) int {
	all := k.localities(k.neededGPUs(need), k.cpus)
	return sort.Search(len(all), func(n int) bool { return k.gpusFrom(all[:n], need) != nil })
}

// usableGPUs has those of a node that no running job holds when a query starts, and that are beside any of some CPUs.
func (s *placer) usableGPUs(q *query, n *nodeState, cpus bitset.Set) (gpus bitset.Set) {
	off := s.offLimits(q, n)
	for i, g := range n.gres {
		if g.name != job.GPU {
			continue
		}
		s.charge(g.units.Count() * (1 + len(n.usages)/8))
		for unit := range g.units.All() {
			free := !off.hasDevice(i, unit) && n.besideGPU(unit).Overlaps(cpus)
			for used := range q.neighbours(n) {
				free = free && heldOf(used.fractions, unit) == 0 && (used.devices == nil || !used.devices[i].Has(unit))
			}
			if free {
				gpus.Add(unit)
			}
		}
	}
	return gpus
}

// dropStrandedGPUs takes out of what is free the GPUs that a bound job could have no CPU beside.
func (s *placer) dropStrandedGPUs(q *query, n *nodeState, free amounts) {
	usable := s.usableGPUs(q, n, s.openCPUs(q, n))
	for i, g := range n.gres {
		if g.name == job.GPU {
			free[firstGres+i] = min(free[firstGres+i], int64(g.units.Intersect(usable).Count()))
		}
	}
}

// A binding is some GPUs of a node, and CPUs that are each beside one of them.
type binding struct{ gpus, cpus bitset.Set }

// bindingFor finds GPUs and CPUs for a node's part of a bound job: in one locality if it can, and otherwise in few.
func (s *placer) bindingFor(q *query, pick nodePick) (binding, bool) {
	n, threads := pick.node, q.geometry(pick.node.hardware).threads
	free := slices.Clone(s.freeFor(q, n))
	need, open := q.demand(n.hardware, slices.Clone(free), pick.portion), s.openCPUs(q, n)
	if need[cpuCount] > free[cpuCount] || q.countMemory && need[memoryCount] > free[memoryCount] {
		return binding{}, false
	}
	if q.sharesGPUs() {
		var gpus []int
		for _, v := range s.fill(q, pick) {
			gpus = append(gpus, v.unit)
		}
		return n.bind(gpus, open, int(need[cpuCount]), threads)
	}
	byGPUs := n.localities(s.usableGPUs(q, n, open).Intersect(n.neededGPUs(need)), open)
	byCPUs := slices.SortedStableFunc(slices.Values(byGPUs), func(a, b locality) int { return b.cpus.Count() - a.cpus.Count() })
	tries := slices.Collect(slices.Chunk(byGPUs, 1))
	for size := 2; size <= min(len(byGPUs), int(need[cpuCount])/threads); size++ {
		tries = append(tries, byGPUs[:size], byCPUs[:size])
	}
	for _, some := range tries {
		s.charge(4 * len(some))
		if b, ok := n.bind(n.gpusFrom(some, need), open, int(need[cpuCount]), threads); ok {
			return b, true
		}
	}
	return binding{}, false
}

// gpusFrom takes the GPUs that are needed from some localities in turn. It returns nil if they have too few.
func (k *hardware) gpusFrom(some []locality, need amounts) (gpus []int) {
	left := slices.Clone(need)
	wanted := func(unit int) bool {
		kind := slices.IndexFunc(k.gres, func(g gresKind) bool { return g.name == job.GPU && g.units.Has(unit) })
		if slices.Contains(gpus, unit) || left[firstGres+kind] == 0 {
			return false
		}
		left[firstGres+kind]--
		return true
	}
	for before := -1; len(gpus) > before; {
		before = len(gpus)
		for _, l := range some {
			if i := slices.IndexFunc(l.gpus, wanted); i >= 0 {
				gpus = append(gpus, l.gpus[i])
			}
		}
	}
	if (gresNeed{name: job.GPU}).within(k, left) > 0 {
		return nil
	}
	return gpus
}

// bind takes so many of the open CPUs, a core beside each of some GPUs in turn.
func (k *hardware) bind(gpus []int, open bitset.Set, cpus, threads int) (b binding, ok bool) {
	b.gpus = bitset.Of(gpus...)
	for before := -1; cpus > 0 && cpus != before; {
		before = cpus
		for _, unit := range gpus {
			core := k.besideGPU(unit).Intersect(open).Minus(b.cpus).First(min(threads, cpus))
			b.cpus, cpus = b.cpus.Union(core), cpus-core.Count()
		}
	}
	return b, cpus == 0
}

// boundPortion lowers the portion that a node's counts allow a bound job, until its CPUs can be beside its GPUs.
func (s *placer) boundPortion(q *query, n *nodeState, most portion) portion {
	binds := func(r portion) bool {
		_, ok := s.bindingFor(q, nodePick{n, r})
		return ok
	}
	if q.tasks > 0 {
		most.tasks = min(most.tasks, q.tasks)
	}
	for r := most; r.tasks >= q.least && r.units >= min(1, most.units); r.units-- {
		least := q.least
		if q.unitTasks > 0 {
			r.tasks, least = r.units*q.unitTasks, r.units*q.unitTasks
		}
		if binds(r) {
			return r
		}
		fewer := 1 + sort.Search(r.tasks-least, func(i int) bool { return binds(portion{r.tasks - 1 - i, r.units}) })
		if r.tasks-fewer >= least {
			return portion{r.tasks - fewer, r.units}
		}
	}
	return portion{}
}

// allBind reports whether a bound job can still be bound once it is dealt out. With fewer GPUs a node has fewer CPUs beside them.
func (s *placer) allBind(q *query, picks []nodePick) bool {
	return !slices.ContainsFunc(picks, func(pick nodePick) bool {
		_, ok := s.bindingFor(q, pick)
		return !ok
	})
}
