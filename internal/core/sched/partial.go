package sched

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// A partial reservation holds certain cores and devices of a node, and leaves the rest to other jobs. A node's pool only
// counts, so it cannot tell the two sides apart. On such a node a query is therefore also put to a smaller pool, made on the
// spot, that has only the side which the job may use. Nodes with no partial reservation pay nothing for that.

// A unitSet is some of a node's CPUs, and some of the units of each of its generic resources.
type unitSet struct {
	cpus    bitset.Set
	devices []bitset.Set
}

func (k *hardware) unitsOf(share *api.Share) unitSet {
	set := unitSet{cpus: share.GetCpus(), devices: make([]bitset.Set, len(k.gres))}
	for i, g := range k.gres {
		set.devices[i] = g.units.Intersect(reservation.Devices(share, g.name))
	}
	return set
}

func (u *unitSet) change(by func(s, t bitset.Set) bitset.Set, other unitSet) {
	u.cpus = by(u.cpus, other.cpus)
	for i := range u.devices {
		u.devices[i] = by(u.devices[i], other.devices[i])
	}
}

// hasDevice reports whether a set, which may be nil, has a unit of one kind.
func (u *unitSet) hasDevice(kind, unit int) bool { return u != nil && u.devices[kind].Has(unit) }

// offLimits has the CPUs and devices of a node that partial reservations keep from a query. It is nil if none has a say.
func (s *placer) offLimits(q *query, n *nodeState) *unitSet {
	partial := s.partialCalendarOf(n)
	if partial == nil || q.unreserved || q.idle && q.own == nil {
		return nil
	}
	s.charge(8)
	own, off := q.own.on(n), n.unitsOf(nil)
	mine := reservation.ShareOn(own, n.spec.Name)
	for res := range partial.during(q.span) {
		if q.idle || res == q.own {
			continue
		}
		theirs := n.unitsOf(reservation.ShareOn(res.Reservation, n.spec.Name))
		switch {
		case reservation.KeepsOut(res.Reservation, own):
		case mine == nil:
			continue
		default:
			theirs.change(bitset.Set.Minus, n.unitsOf(mine))
		}
		off.change(bitset.Set.Union, theirs)
	}
	// With FLEX a job may also use what nobody has reserved.
	if mine != nil && (!own.Flex || s.calendarOf(n, nil).closedBy(q.span) != nil) {
		off.change(bitset.Set.Union, n.outside(mine))
	}
	return &off
}

// outside is what a job that is kept to a reservation's share may not have. As in Slurm, a reservation that holds no GPU,
// say, does not keep its jobs from the node's.
func (k *hardware) outside(share *api.Share) unitSet {
	rest := unitSet{cpus: bitset.Range(0, k.sockets*k.socketCPUs), devices: make([]bitset.Set, len(k.gres))}
	for i, g := range k.gres {
		if !reservation.Devices(share, g.name).Empty() {
			rest.devices[i] = g.units
		}
	}
	rest.change(bitset.Set.Minus, k.unitsOf(share))
	return rest
}

// confine lowers what is free on a node to what partial reservations leave a query.
func (s *placer) confine(q *query, n *nodeState, free amounts) {
	off := s.offLimits(q, n)
	if off == nil {
		return
	}
	s.charge(len(n.usages))
	all := &usage{amounts: n.total, cpus: n.freeCPUs, devices: make([]bitset.Set, len(n.gres))}
	for _, used := range n.usages {
		all.cpus = all.cpus.Union(used.cpus)
	}
	for i, g := range n.gres {
		all.devices[i] = g.units
	}
	side := newPool(off.spares(all))
	if !q.idle {
		for _, used := range n.usages {
			side.take(&usage{run: used.run, amounts: off.spares(used)}, 0)
		}
		// A claim does not name its CPUs, but they are on the side of its job's reservation.
		side.edges = slices.DeleteFunc(slices.Clone(n.edges), func(e edge) bool {
			return e.backfill.queue.terms.reservationName() != q.own.name()
		})
	}
	for i, left := range side.available(nil, q.span, q.now) {
		free[i] = min(free[i], left)
	}
}

// spares counts what a usage has outside the set.
func (u *unitSet) spares(used *usage) amounts {
	left := slices.Clone(used.amounts)
	left[cpuCount] -= int64(used.cpus.Intersect(u.cpus).Count())
	for i, units := range used.devices {
		left[firstGres+i] -= int64(units.Intersect(u.devices[i]).Count())
	}
	for _, f := range used.fractions {
		if f.counted && u.hasDevice(f.kind, f.unit) {
			left[firstGres+f.kind]--
		}
	}
	return left
}

// hideReserved takes what a query may not use out of a node's free CPUs and devices, until the result is called.
func (s *placer) hideReserved(q *query, n *nodeState) (undo func()) {
	off := s.offLimits(q, n)
	if off == nil {
		return func() {}
	}
	free, left := unitSet{n.freeCPUs, n.freeDevices}, unitSet{n.freeCPUs, slices.Clone(n.freeDevices)}
	left.change(bitset.Set.Minus, *off)
	n.freeCPUs, n.freeDevices = left.cpus, left.devices
	return func() { n.freeCPUs, n.freeDevices = free.cpus, free.devices }
}

// leavesLess reports whether partial reservations cost a query any room on a node.
func (s *placer) leavesLess(q *query, n *nodeState, need portion) bool {
	if s.partialCalendarOf(n) == nil {
		return false
	}
	heedless := *q
	heedless.unreserved = true
	return !s.portionOn(q, n).covers(need) && s.portionOn(&heedless, n).covers(need)
}

func (r portion) covers(need portion) bool { return r.tasks >= need.tasks && r.units >= need.units }
