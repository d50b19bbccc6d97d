package step

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

const (
	block      = api.DistributionMethod_DISTRIBUTE_BLOCK
	cyclic     = api.DistributionMethod_DISTRIBUTE_CYCLIC
	fullCyclic = api.DistributionMethod_DISTRIBUTE_FULL_CYCLIC
)

// cpuPool hands out a node's CPUs, task by task, in the order that --distribution asks for.
type cpuPool struct {
	shape
	all []*socket
	// at is the socket to take from next, and left counts the CPUs of all.
	at, left int
}

type socket struct {
	// cores holds the threads that are left of each core.
	cores           [][]int
	at, left, tasks int
}

func newCPUPool(s shape, layout *api.Layout, cpus bitset.Set) *cpuPool {
	p := &cpuPool{shape: s}
	if p.sockets != block && p.sockets != fullCyclic {
		p.sockets = cyclic
	}
	if p.cores == api.DistributionMethod_DISTRIBUTE_DEFAULT && s.cpusPerTask == 1 {
		p.cores = p.sockets
	}
	last := -1
	for cpu := range cpus.All() {
		if last < 0 || node.SocketOf(layout, cpu) != node.SocketOf(layout, last) {
			p.all = append(p.all, &socket{})
		}
		k := p.all[len(p.all)-1]
		if last < 0 || node.CoreOf(layout, cpu) != node.CoreOf(layout, last) {
			k.cores = append(k.cores, nil)
		}
		k.cores[len(k.cores)-1] = append(k.cores[len(k.cores)-1], cpu)
		k.left++
		p.left++
		last = cpu
	}
	return p
}

// deal takes the next task's CPUs: count of them, or whole cores that have at least as many, while any are left.
func (p *cpuPool) deal(count int, byCore bool) (cpus bitset.Set) {
	needed := count // on one socket
	if p.sockets != cyclic {
		needed = 1
	}
	p.seek(func(k *socket) bool { return k.left >= needed && (p.tasksPerSocket == 0 || k.tasks < p.tasksPerSocket) })
	p.all[p.at].tasks++
	for count > 0 && p.left > 0 {
		p.seek(func(k *socket) bool { return k.left > 0 })
		k := p.all[p.at]
		for len(k.cores[k.at]) == 0 {
			k.nextCore()
		}
		threads := k.cores[k.at]
		if !byCore {
			threads = threads[:1]
		}
		for _, cpu := range threads {
			cpus.Add(cpu)
		}
		n := len(threads)
		k.cores[k.at] = k.cores[k.at][n:]
		k.left -= n
		p.left -= n
		count -= n
		if p.cores == fullCyclic || p.cores == cyclic && count <= 0 {
			k.nextCore()
		}
		if p.sockets == fullCyclic || p.sockets == cyclic && count <= 0 {
			p.at = (p.at + 1) % len(p.all)
		}
	}
	return cpus
}

// seek moves to the nearest socket that suits, if there is one.
func (p *cpuPool) seek(suits func(*socket) bool) {
	for i := range p.all {
		if at := (p.at + i) % len(p.all); suits(p.all[at]) {
			p.at = at
			return
		}
	}
}

func (k *socket) nextCore() { k.at = (k.at + 1) % len(k.cores) }
