package sched

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// misfit says which part of a request no node or set of nodes can meet.
func (s *placer) misfit(sh *shape) *fault.Error {
	e, p := fault.New(fault.NodeConfiguration), sh.partition
	if outside := sh.required.Minus(p.nodes); !outside.Empty() {
		return e.Hintf("%s is not in partition %s, whose nodes are %s", s.listOf(outside), p.Name, p.Nodes)
	}
	allowed := sh.allowed()
	where := "in partition " + p.Name
	if sh.Constraint != "" {
		where += " with the features " + sh.Constraint
	}
	allowed = allowed.Intersect(p.nodes).Minus(sh.excluded)
	if allowed.Empty() {
		return e.Hintf("there is no node to use %s", where)
	}
	if lacking := sh.required.Minus(allowed); !lacking.Empty() {
		return e.Hintf("%s lacks the features %s", s.listOf(lacking), sh.Constraint)
	}
	if small := sh.required.Minus(sh.suitable); !small.Empty() {
		allowed, where = small, "among "+s.listOf(small)
	} else if sh.required.Count() == sh.maxNodes {
		allowed, where = sh.required, "among "+sh.Nodes
	}
	if s.nodeMisfit(e, sh, allowed, where) {
		return e
	}
	var sum tally
	portions := slices.SortedFunc(s.candidates(&query{shape: sh, among: allowed, idle: true}, allowed, allowed), largestFirst)
	for _, pick := range portions[:min(len(portions), sh.maxNodes)] {
		sum.add(pick.portion, 1)
	}
	switch {
	case sh.minNodes > sh.maxNodes:
		return e.Hintf("the job's tasks and GPUs need %d nodes, and it allows %d", sh.minNodes, sh.maxNodes)
	case sum.nodes < sh.minNodes:
		return e.Hintf("the job needs %s, and %d %s can hold a part of it", plural(sh.minNodes, "node"), sum.nodes, where)
	case sum.units < sh.pooled:
		return e.Hintf("the job needs %d GPUs, and at most %d can be had on %s %s",
			sh.pooled, sum.units, plural(sum.nodes, "node"), where)
	case sum.tasks < sh.tasks:
		return e.Hintf("the job has %d tasks of %s each, and the CPUs, memory and GPUs of %s %s can hold %d",
			sh.tasks, plural(sh.cpusPerTask, "CPU"), plural(sum.nodes, "node"), where, sum.tasks)
	}
	return e.Hintf("no set of nodes %s meets the job's feature counts, contiguity and topology together", where)
}

// nodeMisfit adds a hint if the least that a node must have is more than any has.
func (s *placer) nodeMisfit(e *fault.Error, sh *shape, allowed bitset.Set, where string) bool {
	most := func(of func(*hardware) int64) (n int64) {
		for _, g := range sh.catalogue.groups {
			if g.nodes.Overlaps(allowed) {
				n = max(n, of(g.hardware))
			}
		}
		return n
	}
	if what := sh.beyondEveryNode(most); what != "" {
		e = e.After(what + " can not be satisfied")
	}
	least := portion{sh.least, min(1, sh.pooled)}
	gpus := sh.gpus(nil, least)
	cpus := max(int64(sh.least)*int64(sh.cpusPerTask), int64(sh.minCPUs), gpus*int64(sh.CpusPerGpu))
	if sh.Overcommit {
		cpus = int64(max(sh.cpusPerTask, sh.minCPUs))
	}
	memory := sh.memory * [...]int64{0, 1, cpus, gpus}[sh.MemoryBasis&3]
	if have := most(func(k *hardware) int64 {
		g := sh.geometry(k)
		return sh.usableCPUs(k) / int64(g.threads) * int64(g.use)
	}); cpus > have {
		e = e.Hintf("the job needs %d CPUs on a node, and the most %s is %d", cpus, where, have)
	} else if have := most(func(k *hardware) int64 { return k.capacity[memoryCount] }); memory > have {
		e = e.Hintf("the job needs %s of memory on a node, and the most %s is %s",
			units.Memory(memory), where, units.Memory(have))
	}
	spare := most(func(k *hardware) int64 { return sh.usableCPUs(k) - int64(sh.leastCPUs(k)) + 1 })
	if spare == 0 && len(e.Hints) == 0 && sh.wantsAllMemory() && sh.maxCPUMemory > 0 {
		e = e.After("CPU count per node can not be satisfied").Hintf(
			"--mem=0 asks for all of a node's memory, which is more than MaxMemPerCPU, %s, for each of its CPUs",
			units.Memory(sh.maxCPUMemory))
	}
	for _, need := range sh.gres {
		have := most(func(k *hardware) int64 { return need.within(k, k.capacity) })
		if need.name == job.GPU && sh.fraction != nil && have > 0 {
			have = most(func(k *hardware) int64 { return need.within(k, sh.inFractions(k, slices.Clone(k.capacity))) })
			if have == 0 {
				e = e.Hintf("%s", fractionMisfit(sh.fraction, need, most, where))
				continue
			}
		}
		if need.count(least) > have {
			e = e.Hintf("the job needs %d of %s on a node, and the most %s is %d", need.count(least), need, where, have)
			if types := s.gresTypes(need.name); need.typ != "" && !slices.Contains(types, need.typ) {
				e.Hints = append(e.Hints, fault.Unknown("", need.name+" type", need.typ, types).Hints...)
			}
		}
	}
	for _, part := range [...]struct {
		noun  string
		asked int64
		of    func(*hardware) int64
	}{
		{"sockets", int64(sh.SocketsPerNode), func(k *hardware) int64 { return int64(k.sockets) }},
		{"cores per socket", int64(sh.CoresPerSocket), func(k *hardware) int64 { return int64(k.socketCPUs / k.threads) }},
		{"threads per core", int64(sh.ThreadsPerCore), func(k *hardware) int64 { return int64(k.threads) }},
		{"MiB of temporary disk", sh.TmpDiskMib, func(k *hardware) int64 { return k.spec.TmpDiskMib }},
	} {
		if have := most(part.of); part.asked > have {
			e = e.Hintf("the job needs %d %s, and the most %s is %d", part.asked, part.noun, where, have)
		}
	}
	if sh.bound && len(e.Hints) == 0 && !s.anyTakesPart(sh, allowed) {
		e = e.Hintf("no node %s has enough CPUs beside the job's GPUs, as --gres-flags=enforce-binding asks", where)
	}
	if len(e.Hints) == 0 && !sh.suitable.Overlaps(allowed) {
		e = e.Hintf("no node %s has the job's CPUs, memory and generic resources together, with CPUs counted in whole cores",
			where)
	}
	return len(e.Hints) > 0
}

// beyondEveryNode is Slurm's name for the first option that by itself asks for more than any node has, if there is one.
// most gives the largest of some amount among the nodes.
func (sh *shape) beyondEveryNode(most func(func(*hardware) int64) int64) string {
	switch {
	case job.MinCPUsPerNode(sh.Resources) > uint64(most(func(k *hardware) int64 { return k.capacity[cpuCount] })):
		return "CPU count per node"
	case sh.MemoryBasis != api.MemoryBasis_MEMORY_PER_GPU &&
		sh.memory > most(func(k *hardware) int64 { return k.capacity[memoryCount] }):
		return "Memory specification"
	case sh.TmpDiskMib > most(func(k *hardware) int64 { return k.spec.TmpDiskMib }):
		return "Temporary disk specification"
	case int64(sh.SocketsPerNode) > most(func(k *hardware) int64 { return int64(k.sockets) }),
		int64(sh.CoresPerSocket) > most(func(k *hardware) int64 { return int64(k.socketCPUs / k.threads) }),
		int64(sh.ThreadsPerCore) > most(func(k *hardware) int64 { return int64(k.threads) }):
		return "Socket, core and/or thread specification"
	}
	return ""
}

// usableCPUs is the most CPUs that the job's tasks could have on one kind of node.
func (sh *shape) usableCPUs(k *hardware) int64 {
	most := sh.mostOf(k)[cpuCount]
	if sh.whole && most == k.capacity[cpuCount] {
		return sh.wholeCPUs(k)
	}
	return most
}

// anyTakesPart reports whether any of some nodes, if it were idle, could take a part of the job.
func (s *placer) anyTakesPart(sh *shape, nodes bitset.Set) bool {
	for range s.candidates(&query{shape: sh, among: nodes, idle: true}, nodes, nodes) {
		return true
	}
	return false
}

func (s *placer) gresTypes(name string) (types []string) {
	for _, group := range s.catalogued().groups {
		for _, g := range group.gres {
			if g.name == name && g.typ != "" && !slices.Contains(types, g.typ) {
				types = append(types, g.typ)
			}
		}
	}
	return types
}
