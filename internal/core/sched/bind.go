package sched

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// allocate names the CPUs and devices of a placement. For a later start, only their counts mean anything.
func (s *placer) allocate(q *query, p *placement) *api.Allocation {
	a := &api.Allocation{
		Partition: q.partition.Name, Shares: make([]*api.Share, len(p.picks)), Sharing: q.sharing, JobsPerCpu: q.jobsPerCPU,
		Preferred: p.preferred,
	}
	s.charge(16 * len(p.picks))
	names := make([]string, len(p.picks))
	for i, pick := range p.picks {
		a.Shares[i], names[i] = s.share(q, pick), pick.node.spec.Name
	}
	a.Nodes = names[0]
	if len(names) > 1 {
		a.Nodes = hostlist.Fold(names)
	}
	if i := slices.IndexFunc(p.picks, func(pick nodePick) bool { return q.forScript.Has(pick.node.index) }); i > 0 {
		a.BatchNode = names[i]
	}
	if len(p.transit) > 0 {
		a.TransitNodes = s.listOf(p.transit)
	}
	if q.spares > 0 {
		q.setSparesAside(a, p.picks)
	}
	job.Bill(a, q.Resources, q.partition.BillingWeights, s.cfg.Priority)
	return a
}

func (s *placer) share(q *query, pick nodePick) *api.Share {
	nd := pick.node
	need, g := q.demand(nd.hardware, s.freeFor(q, nd), pick.portion), q.geometry(nd.hardware)
	cpus := int(need[cpuCount])
	seats := s.seatsFor(q, nd, need[cpuCount])
	var bound binding
	if q.bound {
		bound, _ = s.bindingFor(q, pick) // settle has found one
	}
	if s.anyPartial {
		defer s.hideReserved(q, nd)()
	}
	share := &api.Share{
		Node: nd.spec.Name, Host: nd.record.Host, Layout: nd.spec.Layout, Tasks: uint32(pick.tasks), Whole: q.whole,
		UsableCpus: uint32(cpus / g.threads * g.use), MemoryMib: need[memoryCount],
		CoreSpec: job.SparesCPUs(q.Resources), Block: uint32(q.partition.network.Block(nd.index)),
	}
	var near bitset.Set
	if q.sharesGPUs() {
		nd.withoutGPUs(need)
		near = nd.cpusNear(job.GPU, s.shareFractions(q, pick, share))
	}
	for i, gres := range nd.gres {
		asked := func(need gresNeed) bool { return need.matches(gres) }
		if gres.noConsume && (q.takesAll(gres) || slices.ContainsFunc(q.gres, asked)) {
			share.Gres = append(share.Gres, &api.GresShare{Name: gres.name, Type: gres.typ, NoConsume: true})
		}
		if n := need[firstGres+i]; n > 0 {
			units := nd.freeDevices[i].First(int(min(n, unbounded)))
			if q.bound && gres.name == job.GPU {
				units = gres.units.Intersect(bound.gpus)
			}
			share.Gres = append(share.Gres, nd.gresShare(i, n, units))
			near = near.Union(nd.cpusNear(gres.name, units))
		}
	}
	switch {
	case share.CoreSpec:
		share.Cpus = node.CPUsSparing(nd.spec, q.spared(nd.hardware))
	case q.whole || q.start > q.now || q.idle:
		share.Cpus = nd.cpus.First(cpus)
	case q.bound:
		share.Cpus = bound.cpus
	case len(seats) > 0:
		share.Cpus = s.pickCPUs(q, pick, cpus-len(seats), near).Union(cpusOf(seats))
	default:
		share.Cpus = s.pickCPUs(q, pick, cpus, near)
	}
	return share
}

// pickCPUs takes so many of the CPUs that are free on a node now.
func (s *placer) pickCPUs(q *query, pick nodePick, cpus int, near bitset.Set) bitset.Set {
	free := pick.node.freeCPUs
	if q.partition.MaxCpusPerSocket > 0 {
		free = s.openCPUs(q, pick.node)
	}
	if pick.node.sockets == 1 || q.unit == api.AllocationUnit_BY_SOCKET {
		return free.First(cpus)
	}
	return s.overSockets(q, pick, free, cpus, near)
}

// cpusNear returns the CPUs that gres.conf puts beside some units.
func (k *hardware) cpusNear(name string, units bitset.Set) (near bitset.Set) {
	first := 0
	for _, g := range k.spec.Gres {
		if g.Name != name {
			continue
		}
		for i, device := range g.Devices {
			if units.Has(first + i) {
				near = near.Union(device.Cpus)
			}
		}
		first += int(g.Count)
	}
	return near
}

// overSockets picks CPUs a task at a time. Each task stays on one socket where it can: the
// next in turn or, under a block distribution, the first with room. Sockets beside the job's GPUs come first.
func (s *placer) overSockets(q *query, pick nodePick, open bitset.Set, cpus int, near bitset.Set) bitset.Set {
	nd, g := pick.node, q.geometry(pick.node.hardware)
	type socket struct {
		free        bitset.Set
		left, taken int
	}
	var sockets []socket
	nearby := 0
	for i := range nd.sockets {
		all := node.SocketCPUs(nd.spec.Layout, i)
		free := open.Intersect(all)
		if one := (socket{free: free, left: free.Count()}); near.Overlaps(all) {
			sockets, nearby = slices.Insert(sockets, nearby, one), nearby+1
		} else {
			sockets = append(sockets, one)
		}
	}
	step := ceilDiv(g.taskCPUs, g.use) * g.threads
	if pick.tasks == 1 || q.Overcommit {
		step = cpus
	}
	most := unbounded
	if q.TasksPerSocket > 0 {
		most = ceilDiv(int(q.TasksPerSocket)*g.taskCPUs, g.use) * g.threads
	}
	block := q.fillsSockets(s.cfg.Scheduling.GetBlockSockets())
	// Each round asks less of a socket than the one before, and the last takes whatever is free.
	for _, round := range [...]struct{ sockets, step, most int }{
		{nearby, step, most}, {len(sockets), step, most}, {len(sockets), g.threads, most}, {len(sockets), 1, unbounded},
	} {
		for before := -1; cpus > 0 && cpus != before; {
			before = cpus
			for i := range sockets[:round.sockets] {
				for one, again := &sockets[i], true; again && cpus > 0; again = block || round.step < step {
					n := min(round.step, cpus)
					if one.left < n || one.taken+n > round.most {
						break
					}
					one.left, one.taken, cpus = one.left-n, one.taken+n, cpus-n
				}
			}
		}
	}
	var chosen bitset.Set
	for _, one := range sockets {
		chosen = chosen.Union(one.free.First(one.taken))
	}
	return chosen
}

// fillsSockets reports whether a job takes a node's sockets in order, and not in turn. byDefault is the cluster's choice.
// The cases are those in which Slurm is seen to do so.
func (sh *shape) fillsSockets(byDefault bool) bool {
	switch d := sh.Distribution; {
	case sh.unit == api.AllocationUnit_BY_CPU && len(sh.gres) == 0:
		return true
	case d.GetSockets() != api.DistributionMethod_DISTRIBUTE_DEFAULT:
		return d.Sockets == api.DistributionMethod_DISTRIBUTE_BLOCK
	case d.GetNodes() == api.DistributionMethod_DISTRIBUTE_PLANE:
		return true
	}
	return byDefault || len(sh.gres) == 0 && (sh.TasksPerNode > 0 || sh.CpusPerTask > 1)
}

// socketTasks is how many tasks the CPUs that running jobs leave on a node take under --ntasks-per-socket.
// What the tasks of each socket leave over can serve one that lies on two.
func (q *query) socketTasks(n *nodeState) int {
	g := q.geometry(n.hardware)
	if g.taskCPUs > n.socketCPUs/g.threads*g.use {
		return unbounded // a task is larger than a socket
	}
	free := n.cpus.Clone()
	for used := range q.neighbours(n) {
		clearBits(free, used.cpus)
	}
	cpus := 0
	for i := range n.sockets {
		cores := free.Intersect(node.SocketCPUs(n.spec.Layout, i)).Count() / g.threads
		cpus += min(int(q.TasksPerSocket)*g.taskCPUs, cores*g.use)
	}
	return cpus / g.taskCPUs
}
