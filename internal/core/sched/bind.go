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
	a := &api.Allocation{Partition: q.partition.Name, Shares: make([]*api.Share, len(p.seats))}
	s.charge(16 * len(p.seats))
	names := make([]string, len(p.seats))
	for i, seat := range p.seats {
		a.Shares[i], names[i] = s.share(q, seat), seat.host.spec.Name
	}
	if a.Nodes = names[0]; len(names) > 1 {
		a.Nodes = hostlist.Fold(names)
	}
	if len(p.transit) > 0 {
		a.TransitNodes = s.listOf(p.transit)
	}
	a.Billing = billing(q.shape, a, s.cfg.Priority)
	return a
}

func (s *placer) share(q *query, seat seat) *api.Share {
	h := seat.host
	need, g := q.demand(h.kind, s.freeFor(q, h), seat.room), q.geometry(h.kind)
	cpus := int(need[cpuCount])
	share := &api.Share{
		Node: h.spec.Name, Host: h.record.Host, Layout: h.spec.Layout, Tasks: uint32(seat.tasks), Whole: q.whole,
		UsableCpus: uint32(cpus / g.threads * g.use), MemoryMib: need[memoryCount],
	}
	var near bitset.Set
	for i, gres := range h.gres {
		if n := need[firstGres+i]; n > 0 {
			units := h.freeDevices[i].First(int(min(n, plenty)))
			share.Gres = append(share.Gres, &api.GresShare{Name: gres.name, Type: gres.typ, Count: uint64(n), Indexes: indexes(units)})
			near = near.Union(h.cpusNear(gres.name, units))
		}
	}
	switch {
	case q.whole || q.start > q.now || q.idle:
		share.Cpus = bitset.Range(0, cpus)
	case h.sockets == 1 || q.unit == api.AllocationUnit_BY_SOCKET:
		share.Cpus = h.freeCPUs.First(cpus)
	default:
		share.Cpus = s.overSockets(q, seat, cpus, near)
	}
	return share
}

// cpusNear returns the CPUs that gres.conf puts beside some units.
func (k *kind) cpusNear(name string, units bitset.Set) (near bitset.Set) {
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
func (s *placer) overSockets(q *query, seat seat, cpus int, near bitset.Set) bitset.Set {
	h, g := seat.host, q.geometry(seat.host.kind)
	type socket struct {
		free        bitset.Set
		left, taken int
	}
	var sockets []socket
	nearby := 0
	for i := range h.sockets {
		all := node.SocketCPUs(h.spec.Layout, i)
		free := h.freeCPUs.Intersect(all)
		if one := (socket{free: free, left: free.Count()}); near.Overlaps(all) {
			sockets, nearby = slices.Insert(sockets, nearby, one), nearby+1
		} else {
			sockets = append(sockets, one)
		}
	}
	step := ceilDiv(g.taskCPUs, g.use) * g.threads
	if seat.tasks == 1 || q.Overcommit {
		step = cpus
	}
	most := plenty
	if q.TasksPerSocket > 0 {
		most = ceilDiv(int(q.TasksPerSocket)*g.taskCPUs, g.use) * g.threads
	}
	method := q.Distribution.GetSockets()
	block := method == api.DistributionMethod_DISTRIBUTE_BLOCK ||
		method == api.DistributionMethod_DISTRIBUTE_DEFAULT && s.cfg.Scheduling.GetBlockSockets()
	// Each round asks less of a socket than the one before, and the last takes whatever is free.
	for _, round := range [...]struct{ sockets, step, most int }{
		{nearby, step, most}, {len(sockets), step, most}, {len(sockets), g.threads, most}, {len(sockets), 1, plenty},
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

// socketRoom is how many tasks the CPUs that running jobs leave on a node take under --ntasks-per-socket.
func (q *query) socketRoom(h *host) (tasks int) {
	g := q.geometry(h.kind)
	if g.taskCPUs > h.socketCPUs/g.threads*g.use {
		return plenty // a task is larger than a socket
	}
	free := bitset.Range(0, int(h.total[cpuCount]))
	for held := range q.neighbours(h) {
		clearBits(free, held.cpus)
	}
	for i := range h.sockets {
		cores := free.Intersect(node.SocketCPUs(h.spec.Layout, i)).Count() / g.threads
		tasks += min(int(q.TasksPerSocket), cores*g.use/g.taskCPUs)
	}
	return tasks
}

// billing weighs an allocation by TRESBillingWeights, or counts its CPUs.
func billing(sh *shape, a *api.Allocation, policy *api.PriorityPolicy) uint64 {
	weights := sh.partition.BillingWeights
	if len(weights) == 0 {
		cpus := 0
		for _, share := range a.Shares {
			cpus += job.CPUs(share)
		}
		return uint64(cpus)
	}
	return uint64(job.Held(&api.Job{Allocation: a, Resources: sh.Resources}).Billing(weights, policy))
}
