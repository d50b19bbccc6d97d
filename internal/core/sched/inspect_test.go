package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The tests have no state to refuse a bad plan or to keep habits, so they ask the scheduler's own records.

// Fits reports whether a planned start is still valid. Every replica gives the same answer.
func (s *Scheduler) Fits(j *api.Job, start *storepb.Start, now int64) bool {
	a := start.GetAllocation()
	p := s.partitions[a.GetPartition()]
	if p == nil || !p.schedules() || j.Revision != start.Revision || len(a.Shares) == 0 {
		return false
	}
	for _, share := range a.Shares {
		n := s.byName[share.Node]
		if n == nil || n.record.Host != share.Host || !n.matches(share) {
			return false
		}
	}
	name := cmp.Or(a.Reservation, j.Queueing.GetReservation())
	own, during := s.reservationNamed(name), spanFrom(now, start.TimeLimit)
	if name != "" && (own == nil || !reservation.OpenAt(own.Reservation, now)) {
		return false
	}
	r := &run{job: j, allocation: a}
	for _, used := range s.usagesOf(r) {
		if !s.isFree(&used) || used.node != nil &&
			(!node.InService(used.node.record) || s.calendarOf(used.node, own).closedBy(during) != nil) {
			return false
		}
	}
	return s.book.NewPass(now).Check(j, p.Name, a, start.TimeLimit) == nil
}

// Use says what jobs and reservations hold of a node.
func (s *Scheduler) Use(name string, now int64) *api.NodeUse {
	use, nd := &api.NodeUse{}, s.byName[name]
	if nd == nil {
		return use
	}
	use.Cpus = uint32(int(nd.total[cpuCount]) - nd.freeCPUs.Count())
	use.MemoryMib = nd.total[memoryCount] - nd.free[memoryCount]
	for _, used := range nd.usages {
		use.Jobs++
		use.Completing = use.Completing || used.run.job.Completing
		use.Transit = use.Transit || used.run.allocation.TransitNodes != "" &&
			!slices.ContainsFunc(used.run.allocation.Shares, func(share *api.Share) bool { return share.Node == name })
	}
	for i, g := range nd.gres {
		if n := nd.total[firstGres+i] - nd.free[firstGres+i]; n > 0 {
			use.Gres = append(use.Gres, &api.GresShare{
				Name: g.name, Type: g.typ, Count: uint64(n), Indexes: indexes(g.units.Minus(nd.freeDevices[i])),
			})
		}
	}
	for res := range s.calendarOf(nd, nil).during(spanFrom(now, 1)) {
		use.Reservation, use.Maintenance = res.Name, use.Maintenance || res.Maintenance
	}
	return use
}

// Memory returns the habits of every user. They must not be changed.
func (s *Scheduler) Memory() *storepb.SchedulerMemory {
	m := &storepb.SchedulerMemory{}
	for _, uid := range slices.Sorted(maps.Keys(s.users)) {
		m.Habits = append(m.Habits, s.users[uid].habits...)
	}
	return m
}

// isFree reports whether nothing else has any part of a usage.
func (s *Scheduler) isFree(used *usage) bool {
	n := used.node
	if n == nil {
		return s.licenses.free.covers(used.amounts)
	}
	for _, f := range used.fractions {
		held := f.billionths
		for _, other := range n.usages {
			held += heldOf(other.fractions, f.unit)
			if held > job.WholeGPU || other.devices != nil && other.devices[f.kind].Has(f.unit) {
				return false
			}
		}
	}
	return n.free[memoryCount:].covers(used.amounts[memoryCount:]) && cpusOpenTo(used) &&
		n.unitsFree(&usage{devices: used.devices})
}
