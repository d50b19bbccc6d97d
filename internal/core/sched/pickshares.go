package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// An offer is what one node has for a partial reservation.
type offer struct {
	*hardware
	position int
	free     unitSet
	// room counts its free cores, and then its free devices for each of those that are wanted.
	room []int
}

// pickShares chooses cores and devices: among r's nodes if they were named, and otherwise in its partition.
// It takes what jobs or other reservations hold only if r's flags allow that and nothing else will do.
func (p *Picker) pickShares(r *api.Reservation, wanted reservation.Wanted) (string, []*api.Share, error) {
	nodes, err := p.candidatesFor(r, &wanted)
	if err != nil {
		return "", nil, err
	}
	if wanted.Cores > 0 && wanted.Cores < wanted.Nodes {
		return "", nil, fault.Hintf("Core count for reservation node list is not consistent!",
			"each of the %d nodes needs a core, and %d were asked for", wanted.Nodes, wanted.Cores)
	}
	var jobs []*api.Job
	for _, j := range p.running {
		if expectedEnd(j) > r.Start {
			jobs = append(jobs, j)
		}
	}
	others := p.coinciding(r)
	chosen := enoughOf(p.offers(nodes, wanted, jobs, others), wanted)
	if chosen == nil && (r.IgnoreJobs || r.Maintenance) {
		jobs = nil
		chosen = enoughOf(p.offers(nodes, wanted, jobs, others), wanted)
	}
	if chosen == nil && (r.Overlap || r.Maintenance) {
		chosen = enoughOf(p.offers(nodes, wanted, jobs, nil), wanted)
	}
	if chosen == nil {
		return "", nil, tooFewToReserve(r, "the nodes %s do not have so many cores and devices that are free then, "+
			"of jobs and of other reservations", cmp.Or(p.listOf(nodes), "that suit"))
	}
	slices.SortFunc(chosen, func(a, b *offer) int { return a.position - b.position })
	var set bitset.Set
	for _, o := range chosen {
		set.Add(o.position)
	}
	return p.listOf(set), dealShares(chosen, wanted), nil
}

// candidatesFor has the nodes that r's shares may be on. If they were named, all are wanted.
func (p *Picker) candidatesFor(r *api.Reservation, wanted *reservation.Wanted) (bitset.Set, error) {
	if r.SpecificNodes {
		nodes := p.setOf(r.Nodes)
		wanted.Nodes = cmp.Or(wanted.Nodes, nodes.Count())
		return nodes, nil
	}
	nodes, quotas, err := p.reservable(r)
	if len(quotas) > 0 {
		return nil, fault.Hintf(fault.InvalidFeature, "counts of features are for reservations of whole nodes")
	}
	return nodes, err
}

// offers lists those of some nodes that have enough for one node's share, beside some jobs and reservations.
func (p *Picker) offers(nodes bitset.Set, wanted reservation.Wanted, jobs []*api.Job, others []*api.Reservation) (list []*offer) {
	held := map[string][]*api.Share{}
	for _, j := range jobs {
		nodes = nodes.Minus(p.setOf(j.Allocation.GetTransitNodes()))
		for _, share := range j.Allocation.GetShares() {
			held[share.Node] = append(held[share.Node], share)
		}
	}
	for _, other := range others {
		if !reservation.Partial(other) {
			nodes = nodes.Minus(p.setOf(other.Nodes))
		}
		for _, share := range other.Shares {
			held[share.Node] = append(held[share.Node], share)
		}
	}
	for i := range nodes.All() {
		var idle nodeState
		idle.setHardware(p.nodes[i].Spec)
		o := &offer{hardware: idle.hardware, position: i, free: unitSet{idle.freeCPUs, idle.freeDevices}}
		for _, share := range held[o.spec.Name] {
			o.free.change(bitset.Set.Minus, o.unitsOf(share))
		}
		if o.measure(wanted) {
			list = append(list, o)
		}
	}
	return list
}

// measure fills in room, and reports whether it is enough for one node.
func (o *offer) measure(wanted reservation.Wanted) bool {
	o.room = []int{len(o.freeCores())}
	suits := o.room[0] >= max(1, wanted.CoresPerNode)
	for _, g := range wanted.Gres {
		n := 0
		for kind, units := range o.free.devices {
			if o.isKind(kind, g) {
				n += units.Count()
			}
		}
		o.room, suits = append(o.room, n), suits && (!g.PerNode || n >= g.Count)
	}
	return suits
}

func (k *hardware) isKind(kind int, g reservation.WantedGres) bool {
	return gresNeed{name: g.Name, typ: g.Type}.matches(k.gres[kind])
}

// freeCores lists the cores whose threads are all free, one of each socket in turn.
func (o *offer) freeCores() (cores []int) {
	perSocket := o.socketCPUs / o.threads
	for i := range perSocket * o.sockets {
		if core := i%o.sockets*perSocket + i/o.sockets; o.free.cpus.Contains(node.CoreCPUs(o.spec.Layout, core)) {
			cores = append(cores, core)
		}
	}
	return cores
}

// totalsOf is what all the nodes must have between them, in the order of an offer's room.
func totalsOf(wanted reservation.Wanted) []int {
	totals := []int{wanted.Cores}
	for _, g := range wanted.Gres {
		if g.PerNode {
			g.Count = 0
		}
		totals = append(totals, g.Count)
	}
	return totals
}

// enoughOf chooses among offers, or returns nil. With no count of nodes it does as Slurm does: devices are taken from as few
// nodes as will do, cores from as many as there are, and what is wanted of each node from all.
func enoughOf(offers []*offer, wanted reservation.Wanted) []*offer {
	totals := totalsOf(wanted)
	least, most := wanted.Nodes, wanted.Nodes
	switch {
	case wanted.Nodes > 0:
	case slices.Max(append(totals[1:], 0)) > 0:
		least, most = 1, cmp.Or(wanted.Cores, len(offers))
	default:
		least = min(cmp.Or(wanted.Cores, len(offers)), len(offers))
		most = least
	}
	// leading is the fewest from the front of a list that are enough.
	leading := func(list []*offer, most int) []*offer {
		missing := slices.Clone(totals)
		for n, o := range list[:min(most, len(list))] {
			for i, room := range o.room {
				missing[i] -= room
			}
			if n+1 >= least && slices.Max(missing) <= 0 {
				return list[:n+1]
			}
		}
		return nil
	}
	if chosen := leading(offers, least); chosen != nil {
		return chosen
	}
	for i := range offers {
		if chosen := leading(offers[i:], 1); chosen != nil {
			return chosen
		}
	}
	for i := range slices.Backward(totals) {
		slices.SortStableFunc(offers, func(a, b *offer) int { return b.room[i] - a.room[i] })
		if chosen := leading(offers, most); chosen != nil {
			return chosen
		}
	}
	return nil
}

// dealShares takes what is wanted out of the chosen offers.
func dealShares(chosen []*offer, wanted reservation.Wanted) (shares []*api.Share) {
	var dealt [][]int
	for i, total := range totalsOf(wanted) {
		dealt = append(dealt, oneEachThenFill(chosen, i, total))
	}
	perNode := slices.ContainsFunc(wanted.Gres, func(g reservation.WantedGres) bool { return g.PerNode })
	for at, o := range chosen {
		cores := o.freeCores()
		switch {
		case wanted.Cores > 0:
			cores = cores[:dealt[0][at]]
		case wanted.CoresPerNode > 0:
			cores = cores[:wanted.CoresPerNode]
		case perNode: // with no count of cores, Slurm takes one of each socket here, and all for a total of devices
			cores = cores[:min(len(cores), o.sockets)]
		}
		var cpus bitset.Set
		for _, core := range cores {
			cpus = cpus.Union(node.CoreCPUs(o.spec.Layout, core))
		}
		share := &api.Share{Node: o.spec.Name, Layout: o.spec.Layout, Cpus: cpus}
		for i, g := range wanted.Gres {
			if !g.PerNode {
				g.Count = dealt[1+i][at]
			}
			share.Gres = append(share.Gres, o.takeDevices(g)...)
		}
		shares = append(shares, share)
	}
	return shares
}

// oneEachThenFill deals out a total of one of the things that offers have room for.
func oneEachThenFill(chosen []*offer, thing, total int) []int {
	counts := make([]int, len(chosen))
	for _, most := range [...]int{1, total} {
		for at, o := range chosen {
			more := min(most, total, o.room[thing]-counts[at])
			counts[at], total = counts[at]+more, total-more
		}
	}
	return counts
}

func (o *offer) takeDevices(g reservation.WantedGres) (taken []*api.GresShare) {
	for kind, free := range o.free.devices {
		if units := free.First(g.Count); o.isKind(kind, g) && !units.Empty() {
			taken = append(taken, &api.GresShare{
				Name: g.Name, Type: o.gres[kind].typ, Count: uint64(units.Count()), Indexes: indexes(units),
			})
			g.Count -= units.Count()
		}
	}
	return taken
}
