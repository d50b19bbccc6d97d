package step

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// freeShare is what the job's other steps leave of its share of one node.
type freeShare struct {
	share *api.Share
	// order is the node's place in the job.
	order  int
	cpus   bitset.Set
	memory int64
	gres   []freeGres
	idle   bool
	// capacity is how many of the new step's tasks fit, and limit is the resource that keeps out one more.
	capacity int
	limit    limit
	// withoutOvercommit is how many fit without overcommitting.
	withoutOvercommit int
}

type limit int

const (
	byCPUs limit = iota
	byMemory
	byGres
)

func (r *request) freeShares(others []running) []*freeShare {
	nodes := make([]*freeShare, len(r.candidates))
	byName := make(map[string]*freeShare, len(nodes))
	for i, share := range r.candidates {
		nodes[i] = &freeShare{share: share, order: i, cpus: share.Cpus, memory: share.MemoryMib, idle: true}
		nodes[i].gres = newFreeGres(share.Gres)
		byName[share.Node] = nodes[i]
	}
	for _, h := range others {
		for _, taken := range h.shares {
			if m := byName[taken.Node]; m != nil {
				m.remove(taken, h.memory)
			}
		}
	}
	for _, m := range nodes {
		r.measure(m)
	}
	return nodes
}

func (m *freeShare) remove(used *hostpb.StepShare, memory bool) {
	m.cpus, m.idle = m.cpus.Minus(used.Cpus), false
	// A step that asks for all the job's memory has most likely only inherited SLURM_MEM_PER_NODE, so that is not taken away.
	if memory && used.MemoryMib < m.share.MemoryMib {
		m.memory -= used.MemoryMib
	}
	for _, taken := range used.Gres {
		for i := range m.gres {
			m.gres[i].remove(taken)
		}
	}
}

func (m *freeShare) lower(tasks int, by limit) {
	if tasks < m.capacity {
		m.capacity, m.limit = tasks, by
	}
}

// measure works out how many of the step's tasks fit on a node.
func (r *request) measure(m *freeShare) {
	m.capacity = int(min(cmp.Or(r.want.TasksPerNode, MaxTasksPerNode), MaxTasksPerNode))
	m.withoutOvercommit = r.taskThreads(m.share.Layout, m.cpus).Count() / r.cpusPerTask
	if r.spec.Kind != hostpb.StepKind_STEP_ORDINARY {
		return
	}
	switch {
	case m.cpus.Empty(), !r.exact && !m.idle:
		m.lower(0, byCPUs)
	case !r.want.Overcommit:
		m.lower(m.withoutOvercommit, byCPUs)
	}
	if r.tasksPerSocket > 0 {
		m.lower(r.tasksPerSocket*int(m.share.Layout.Sockets), byCPUs)
	}
	r.measureMemory(m)
	for _, need := range r.gres {
		free, wanted := countGres(m.gres, need), uint64(r.gresOn(m, need, 1))
		switch {
		case free < wanted:
			m.lower(0, byGres)
		case need.Basis == api.GresBasis_GRES_PER_TASK:
			m.lower(int(min(free/need.Count, MaxTasksPerNode)), byGres)
		case need.Name == job.GPU && r.want.TasksPerGpu > 0:
			if need.Basis == api.GresBasis_GRES_PER_JOB {
				wanted = free
			}
			m.lower(int(wanted)*int(r.want.TasksPerGpu), byGres)
		}
	}
}

func (r *request) measureMemory(m *freeShare) {
	asked := r.want.MemoryMib
	if asked <= 0 || r.spec.OwnJob || r.job.Resources.GetMemoryBasis() == api.MemoryBasis_MEMORY_UNSTATED {
		return
	}
	switch r.want.MemoryBasis {
	case api.MemoryBasis_MEMORY_PER_NODE:
		if asked > m.memory && asked != m.share.MemoryMib {
			m.lower(0, byMemory)
		}
	case api.MemoryBasis_MEMORY_PER_CPU:
		if fit := int(m.share.MemoryMib/asked) / r.cpusPerTask; fit == 0 || !r.want.Overcommit {
			m.lower(fit, byMemory)
		}
	case api.MemoryBasis_MEMORY_PER_GPU:
		if asked > m.share.MemoryMib {
			m.lower(0, byMemory)
		}
	}
}

// gresOn is how many units a node must supply for so many tasks. Of a total for the step, that is at least one.
func (r *request) gresOn(m *freeShare, need gresNeed, tasks int) int {
	if need.all {
		return int(countGres(newFreeGres(m.share.Gres), need))
	}
	return int(job.GresOnNode(need.GresRequest, tasks, min(r.want.SocketsPerNode, m.share.Layout.Sockets)))
}

// take makes the step's share of a node, given its tasks and the generic resources that it has taken.
func (r *request) take(m *freeShare, tasks []uint32, gres []*api.GresShare) *hostpb.StepShare {
	layout := m.share.Layout
	s := &hostpb.StepShare{Node: m.share.Node, Tasks: tasks, Cpus: m.share.Cpus, Gres: gres, MemoryMib: m.share.MemoryMib}
	if r.spec.Kind != hostpb.StepKind_STEP_ORDINARY {
		s.Usable = firstThreads(layout, s.Cpus, r.threadsPerCore)
		s.CpuCount = cmp.Or(m.share.UsableCpus, uint32(job.CPUs(m.share)))
		s.Gres = m.share.Gres
		return s
	}
	gpus := len(GPUs(gres))
	if r.exact {
		each := r.cpusPerTask
		if r.want.Overcommit { // as in Slurm, each task has a core for as long as there are any
			each = max(each, r.taskThreads(layout, node.CoreCPUs(layout, 0)).Count())
		}
		s.Cpus = r.pick(layout, m.cpus, max(len(tasks)*each, gpus*int(r.want.CpusPerGpu)))
	}
	s.Usable = firstThreads(layout, s.Cpus, r.threadsPerCore)
	cores := wholeCores(layout, s.Cpus, m.share.Cpus)
	s.CpuCount = uint32(cores.Count())

	basis, each := r.want.MemoryBasis, r.want.MemoryMib
	if basis == api.MemoryBasis_MEMORY_UNSTATED && r.job.Resources.GetMemoryBasis() == api.MemoryBasis_MEMORY_PER_CPU && r.exact {
		basis, each = r.job.Resources.MemoryBasis, r.job.Resources.MemoryMib
	}
	switch basis {
	case api.MemoryBasis_MEMORY_PER_CPU:
		each *= int64(firstThreads(layout, cores, r.threadsPerCore).Count())
	case api.MemoryBasis_MEMORY_PER_GPU:
		each *= int64(gpus)
	}
	if each > 0 && !r.spec.OwnJob && (each < s.MemoryMib || r.job.Resources.GetMemoryBasis() == api.MemoryBasis_MEMORY_UNSTATED) {
		s.MemoryMib = each
	}
	return s
}

// pick chooses count CPUs on as few cores as it can, with each task's cores on one socket.
func (s shape) pick(layout *api.Layout, free bitset.Set, count int) (picked bitset.Set) {
	threads := s.taskThreads(layout, free)
	var intact bitset.Set
	for cpu := range threads.All() {
		if free.Contains(node.CoreCPUs(layout, node.CoreOf(layout, cpu))) {
			intact.Add(cpu)
		}
	}
	for _, from := range []bitset.Set{intact, threads.Minus(intact)} {
		pool := newCPUPool(s, layout, from)
		for count > 0 && pool.left > 0 {
			some := pool.deal(min(s.cpusPerTask, count, pool.left), true).First(count)
			picked, count = picked.Union(some), count-some.Count()
		}
	}
	if !threads.Equal(free) {
		// The threads that tasks must leave alone go with their cores.
		return wholeCores(layout, picked, free)
	}
	return picked
}

// taskThreads is the part of cpus that tasks are counted against.
func (s shape) taskThreads(layout *api.Layout, cpus bitset.Set) bitset.Set {
	return firstThreads(layout, firstThreads(layout, cpus, s.threadsPerCore), s.tasksPerCore*s.cpusPerTask)
}

// firstThreads keeps at most perCore CPUs of each core, or all if perCore is 0.
func firstThreads(layout *api.Layout, cpus bitset.Set, perCore int) (kept bitset.Set) {
	if perCore <= 0 || perCore >= int(layout.ThreadsPerCore) {
		return cpus
	}
	core, seen := -1, 0
	for cpu := range cpus.All() {
		if c := node.CoreOf(layout, cpu); c != core {
			core, seen = c, 0
		}
		seen++
		if seen <= perCore {
			kept.Add(cpu)
		}
	}
	return kept
}

// wholeCores adds to cpus those of within that share a core with them.
func wholeCores(layout *api.Layout, cpus, within bitset.Set) (cores bitset.Set) {
	threads := int(layout.ThreadsPerCore)
	for cpu := range cpus.All() {
		for thread := range threads {
			cores.Add(cpu - cpu%threads + thread)
		}
	}
	return cores.Intersect(within)
}

// refusal says why the step does not fit, by the resource that limits the node where the fewest tasks do.
func (r *request) refusal(nodes []*freeShare, tasks int) *fault.Error {
	if len(nodes) < r.minNodes {
		return fault.Hintf(fault.NodeConfiguration, "the step needs %d nodes, and --exclude or --relative leaves %d of the job's",
			r.minNodes, len(nodes))
	}
	m := slices.MinFunc(nodes, func(a, b *freeShare) int { return a.capacity - b.capacity })
	switch m.limit {
	case byMemory:
		return fault.Hintf(TooMuchMemory, "the step asks for %s %s, and the job has %s on %s",
			units.Memory(r.want.MemoryMib), memoryBases[r.want.MemoryBasis], units.Memory(m.share.MemoryMib), m.share.Node)
	case byGres:
		return r.gresRefusal(nodes)
	}
	cpus := 0
	for _, m := range nodes {
		cpus += r.taskThreads(m.share.Layout, m.share.Cpus).Count()
	}
	err := fault.Hintf(TooManyCPUs, "the step needs %d CPUs, for %d tasks of %d each; the job has %d on %d nodes",
		tasks*r.cpusPerTask, tasks, r.cpusPerTask, cpus, len(nodes))
	if cpus >= tasks*r.cpusPerTask {
		return err.Hintf("the step may use at most %d nodes, and %s has room for %d of its tasks",
			r.maxNodes, m.share.Node, m.capacity)
	}
	return err
}

var memoryBases = [...]string{
	api.MemoryBasis_MEMORY_PER_NODE: "a node", api.MemoryBasis_MEMORY_PER_CPU: "a CPU",
	api.MemoryBasis_MEMORY_PER_GPU: "a GPU",
}

var gresBases = [...]string{
	api.GresBasis_GRES_PER_NODE: "a node", api.GresBasis_GRES_PER_JOB: "in all",
	api.GresBasis_GRES_PER_TASK: "a task", api.GresBasis_GRES_PER_SOCKET: "a socket",
}

func (r *request) gresRefusal(nodes []*freeShare) *fault.Error {
	err := fault.New(fault.InvalidGres)
	for _, need := range r.gres {
		var have uint64
		for _, m := range nodes {
			have += countGres(newFreeGres(m.share.Gres), need)
		}
		name := need.Name
		if need.Type != "" {
			name += ":" + need.Type
		}
		if need.Fraction != nil {
			name += " (" + job.FractionText(need.Fraction) + " of each)"
		}
		basis := gresBases[uint(need.Basis)%uint(len(gresBases))] // the number comes from the user
		err = err.Hintf("the step needs %d of %s %s; the job has %d on %d nodes", need.Count, name, basis, have, len(nodes))
	}
	return err
}
