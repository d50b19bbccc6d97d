package sched

import (
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// maxOvercommitted is Slurm's default for MaxTasksPerNode.
const maxOvercommitted = 512

// A portion is how many of a job's tasks, and of its pooled units, one node can take or is given.
type portion struct{ tasks, units int }

// geometry is how a shape counts the CPUs of one kind of node.
type geometry struct {
	// A core has threads CPUs, of which tasks use use. Cores are handed out grain at a time.
	threads, use, grain int
	// taskCPUs is the usable CPUs that each task takes.
	taskCPUs int
}

func (sh *shape) geometry(k *hardware) geometry {
	g := geometry{threads: k.threads, use: k.threads, grain: 1, taskCPUs: sh.cpusPerTask}
	switch {
	case sh.ThreadsPerCore > 0:
		g.use = min(g.use, int(sh.ThreadsPerCore))
	case (sh.unit == api.AllocationUnit_BY_CPU || sh.ThreadSpec > 0) && sh.coreTasks == 0:
		g.threads, g.use = 1, 1
	}
	if sh.unit == api.AllocationUnit_BY_SOCKET && !job.SparesCPUs(sh.Resources) {
		g.grain = k.socketCPUs / g.threads
	}
	if sh.coreTasks == 1 {
		g.taskCPUs = ceilDiv(g.taskCPUs, g.use) * g.use
	}
	return g
}

// gpus is how many GPUs go with a portion of one node.
func (sh *shape) gpus(k *hardware, r portion) (n int64) {
	for _, need := range sh.gres {
		if need.name == job.GPU {
			n += sh.countOn(k, need, r)
		}
	}
	return n
}

// count is the least of a resource that goes with a portion.
func (need gresNeed) count(r portion) int64 {
	if need.pooled {
		return int64(r.units)
	}
	return need.perNode + need.perTask*int64(r.tasks)
}

// countOn is count on one kind of node, where the portion's CPUs may need more sockets than the job asks for.
func (sh *shape) countOn(k *hardware, need gresNeed, r portion) int64 {
	if need.perSocket == 0 || k == nil {
		return need.count(r)
	}
	g, tasks := sh.geometry(k), r.tasks
	if sh.Overcommit {
		tasks = 1
	}
	sockets := ceilDiv(max(tasks*g.taskCPUs, sh.minCPUs), max(1, k.socketCPUs/g.threads*g.use))
	return max(need.perNode, need.perSocket*int64(sockets))
}

// tasksServed is the most tasks whose sockets have so many of a need's units.
func (sh *shape) tasksServed(k *hardware, need gresNeed, tasks int, have int64) int {
	return sort.Search(tasks, func(fewer int) bool { return sh.countOn(k, need, portion{tasks: fewer + 1}) > have })
}

func (need gresNeed) matches(g gresKind) bool {
	return g.name == need.name && (need.typ == "" || g.typ == need.typ)
}

// portionIn is the most of the job that fits in what is free, or nothing if the least does not.
// It uses free up. It is the inverse of demand.
func (sh *shape) portionIn(k *hardware, free amounts) portion {
	if sh.maxCPUs > 0 {
		free[cpuCount] = min(free[cpuCount], sh.maxCPUs)
	}
	if sh.whole && free[cpuCount] < k.capacity[cpuCount] {
		return portion{}
	}
	if sh.whole {
		free[cpuCount] = sh.wholeCPUs(k)
	}
	if !sh.countMemory {
		free[memoryCount] = k.capacity[memoryCount]
	}
	g := sh.geometry(k)
	cores := sh.coresWithin(k, g, free)
	cpus := cores * g.use
	if cpus < max(1, sh.leastCPUs(k)) {
		return portion{}
	}
	r := portion{tasks: cpus / g.taskCPUs}
	if sh.Overcommit && r.tasks > 0 {
		r.tasks = max(r.tasks, maxOvercommitted)
	} else if sh.coreTasks > 1 {
		r.tasks = min(r.tasks, cores*sh.coreTasks)
	}
	r.tasks = min(r.tasks, sh.most)
	if sh.TasksPerSocket > 0 {
		r.tasks = min(r.tasks, int(sh.TasksPerSocket)*k.sockets)
	}
	if len(sh.gres) > 0 {
		r = sh.gresPortion(k, free, r.tasks, cpus)
	}
	if r.tasks < sh.least {
		return portion{}
	}
	return r
}

// wholeCPUs is how many CPUs the job's tasks have on a whole node.
func (sh *shape) wholeCPUs(k *hardware) int64 {
	if !job.SparesCPUs(sh.Resources) {
		return k.capacity[cpuCount]
	}
	return int64(max(0, k.sockets*k.socketCPUs-sh.spared(k)))
}

// spared is how many of a node's CPUs --core-spec or --thread-spec leaves to the system.
func (sh *shape) spared(k *hardware) int { return int(sh.GetCoreSpec())*k.threads + int(sh.ThreadSpec) }

// memoryParts is into how many parts a node's memory is divided for jobs that name none. Each of their CPUs counts for one.
func (sh *shape) memoryParts(k *hardware) int64 {
	return max(1, k.capacity[cpuCount], sh.wholeCPUs(k)) * int64(max(1, sh.jobsPerCPU))
}

// coresWithin is how many free cores the free memory is enough for.
func (sh *shape) coresWithin(k *hardware, g geometry, free amounts) int {
	cpus, memory, total := free[cpuCount], free[memoryCount], k.capacity[memoryCount]
	cores := cpus / int64(g.threads)
	switch sh.MemoryBasis {
	case api.MemoryBasis_MEMORY_UNSTATED:
		if total > 0 {
			cores = min(cores, ((memory+1)*sh.memoryParts(k)-1)/total/int64(g.threads))
		}
	case api.MemoryBasis_MEMORY_PER_CPU:
		if sh.memory > 0 {
			cores = min(cores, memory/sh.memory/int64(g.use))
		}
	case api.MemoryBasis_MEMORY_PER_NODE, api.MemoryBasis_MEMORY_PER_GPU:
		if memory < sh.memory {
			return 0
		}
	}
	if sh.whole || sh.wantsAllMemory() {
		if memory < sh.memoryFor(k, g, int(cpus)/g.threads, 0) {
			return 0
		}
	}
	return int(max(0, cores)) / g.grain * g.grain
}

func (sh *shape) wantsAllMemory() bool {
	return sh.memory == 0 && sh.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED
}

// gresPortion narrows a node's portion to what its generic resources allow.
func (sh *shape) gresPortion(k *hardware, free amounts, tasks, cpus int) portion {
	// gpus is the most GPUs that the CPUs and memory can serve.
	gpus := int64(unbounded)
	if sh.CpusPerGpu > 0 {
		gpus = int64(cpus) / int64(sh.CpusPerGpu)
	}
	if sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU && sh.memory > 0 {
		gpus = min(gpus, free[memoryCount]/sh.memory)
	}
	r := portion{tasks: tasks}
	for _, need := range sh.gres {
		have := need.within(k, free)
		if need.name == job.GPU {
			have = min(have, gpus)
		}
		switch {
		case have < max(1, need.perNode):
			return portion{}
		case need.pooled:
			r.units = int(min(have, int64(sh.pooled)))
		case need.perTask > 0:
			r.tasks = int(min(int64(r.tasks), have/need.perTask))
		case need.perSocket > 0:
			r.tasks = sh.tasksServed(k, need, r.tasks, have)
		}
		need.takeFrom(k, free, nil, sh.countOn(k, need, r))
		if need.name == job.GPU {
			gpus -= sh.countOn(k, need, r)
		}
	}
	if sh.unitTasks > 0 {
		r.units = min(r.units, r.tasks/sh.unitTasks)
		r.tasks = r.units * sh.unitTasks
	}
	return r
}

// within counts the matching units in free.
func (need gresNeed) within(k *hardware, free amounts) (n int64) {
	for i, g := range k.gres {
		if need.matches(g) {
			n += max(0, free[firstGres+i])
		}
	}
	return n
}

// takeFrom moves n matching units from free to taken, which may be nil.
func (need gresNeed) takeFrom(k *hardware, free, taken amounts, n int64) {
	for i, g := range k.gres {
		if part := min(n, free[firstGres+i]); part > 0 && need.matches(g) {
			free[firstGres+i] -= part
			n -= part
			if taken != nil {
				taken[firstGres+i] += part
			}
		}
	}
}

// demand is what a node's part of the job takes out of what is free there. It uses free up.
func (sh *shape) demand(k *hardware, free amounts, r portion) amounts {
	g, gpus := sh.geometry(k), sh.gpus(k, r)
	tasks := r.tasks
	if sh.Overcommit {
		tasks = 1
	}
	cores := ceilDiv(max(tasks*g.taskCPUs, sh.leastCPUs(k), int(gpus)*int(sh.CpusPerGpu)), g.use)
	if sh.coreTasks > 1 {
		cores = max(cores, ceilDiv(tasks, sh.coreTasks))
	}
	need := sh.gresDemand(k, free, r)
	if sh.bound && !sh.sharesGPUs() {
		cores = max(cores, k.fewestLocalities(need))
	}
	cores = ceilDiv(cores, g.grain) * g.grain
	if sh.whole {
		cores, gpus = int(sh.wholeCPUs(k))/g.threads, max(gpus, gresNeed{name: job.GPU}.within(k, need))
	}
	need[cpuCount], need[memoryCount] = int64(cores*g.threads), sh.memoryFor(k, g, cores, gpus)
	return need
}

// gresDemand is demand for the generic resources alone.
func (sh *shape) gresDemand(k *hardware, free amounts, r portion) amounts {
	need := make(amounts, len(free))
	for _, gres := range sh.gres {
		gres.takeFrom(k, free, need, sh.countOn(k, gres, r))
	}
	for i, kind := range k.gres {
		switch {
		case kind.noConsume:
			need[firstGres+i] = 0
		case sh.takesAll(kind):
			need[firstGres+i] += free[firstGres+i]
		}
	}
	return need
}

// takesAll reports whether the job has all that is free of a generic resource, by having the whole node.
func (sh *shape) takesAll(kind gresKind) bool {
	return sh.whole && !slices.Contains(sh.explicit, kind.name)
}

func (sh *shape) memoryFor(k *hardware, g geometry, cores int, gpus int64) int64 {
	total := k.capacity[memoryCount]
	switch {
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED:
		return total * int64(cores*g.threads) / sh.memoryParts(k)
	case sh.wantsAllMemory():
		return total
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_CPU:
		// A whole node may have more CPUs than its memory covers.
		return min(total, min(total, sh.memory)*int64(cores*g.use))
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU:
		// Release 0.1.0 admitted such jobs with no GPU, and a share of 0 would be no limit.
		// A whole node may have more GPUs than its memory covers.
		return min(max(total, sh.memory), sh.memory*max(1, gpus))
	}
	return sh.memory
}
