package sched

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A run is a job that holds an allocation, or that the present pass has given one.
type run struct {
	job        *api.Job
	allocation *api.Allocation
	due        int64
	// born is the tick at which it was planned. No earlier verdict rests on it.
	born      uint64
	suspended bool
	holds     []hold
	// replaced says that a job which preempts it has its place for the rest of the present pass.
	replaced bool
}

// expectedEnd is when a job that has started must be assumed to give its nodes back.
func expectedEnd(j *api.Job) int64 {
	if due := job.Due(j); due != 0 && j.State != api.JobState_SUSPENDED {
		return due
	}
	return j.StartTime + openEnded
}

// track follows a job that holds an allocation.
func (s *Scheduler) track(j *api.Job, now int64) {
	r := &run{job: j, allocation: j.Allocation, due: expectedEnd(j), born: s.memo.tick + 1}
	r.suspended = j.State == api.JobState_SUSPENDED
	switch old := s.runs[j.Id]; {
	case old == nil:
		if m := &s.memo; len(m.unseen) > 0 && r.fulfils(m.unseen[0]) {
			r.born, m.unseen = m.unseen[0].born, m.unseen[1:]
		}
	case old.allocation == r.allocation && old.due == r.due && old.suspended == r.suspended && old.job.PreemptTime == j.PreemptTime:
		old.job = j
		return
	default:
		s.forget(j.Id, now)
	}
	if r.suspended && j.PreemptTime != 0 {
		s.preempted[j.Id] = true
	}
	s.runs[j.Id] = r
	s.occupy(r)
	s.countSmall(r, 1, now)
	s.memo.changed = true
}

// fulfils reports whether a run holds all that a planned one would. The state drops stale starts, and a listing's pass may plan others.
func (r *run) fulfils(planned *run) bool {
	return job.Family(r.job) == job.Family(planned.job) && r.job.Resources == planned.job.Resources &&
		r.due >= planned.due && proto.Equal(r.allocation, planned.allocation)
}

func (s *Scheduler) forget(id uint32, now int64) {
	if r := s.runs[id]; r != nil {
		delete(s.runs, id)
		delete(s.preempted, id)
		s.release(r)
		s.countSmall(r, -1, now)
		s.memo.released(r.born)
	}
}

// occupy takes what a run holds. A suspended job keeps all but its CPUs.
func (s *Scheduler) occupy(r *run) {
	r.holds = s.holdsOf(r)
	s.takeAll(r)
}

func (s *Scheduler) takeAll(r *run) {
	s.charge(2 * len(r.holds))
	for i := range r.holds {
		s.take(&r.holds[i])
	}
}

func (s *Scheduler) release(r *run) {
	for i := range r.holds {
		s.give(&r.holds[i])
	}
}

func (s *Scheduler) holdsOf(r *run) []hold {
	holds := make([]hold, 0, len(r.allocation.Shares))
	for _, share := range r.allocation.Shares {
		if h := s.byName[share.Node]; h != nil {
			holds = append(holds, s.holdOf(r, h, share))
		}
	}
	if r.allocation.TransitNodes != "" {
		for i := range s.setOf(r.allocation.TransitNodes).All() {
			h := s.hosts[i]
			holds = append(holds, s.holdOf(r, h, &api.Share{Cpus: bitset.Range(0, int(h.total[cpuCount]))}))
		}
	}
	if need := s.licenseAmounts(r.job.Resources.GetLicenses()); need != nil {
		holds = append(holds, hold{run: r, amounts: need})
	}
	return holds
}

func (s *Scheduler) holdOf(r *run, h *host, share *api.Share) hold {
	held := hold{run: r, host: h, amounts: make(amounts, len(h.total))}
	if !r.suspended {
		held.cpus = share.Cpus
		if held.cpus.Max() >= int(h.total[cpuCount]) { // the node has shrunk
			held.cpus = held.cpus.Intersect(bitset.Range(0, int(h.total[cpuCount])))
		}
		held.amounts[cpuCount] = int64(held.cpus.Count())
	}
	if s.cfg.Scheduling.GetCountMemory() {
		held.amounts[memoryCount] = share.MemoryMib
	}
	for _, g := range share.Gres {
		i := h.gresIndex(g.Name, g.Type)
		if i < 0 {
			continue
		}
		if held.devices == nil {
			held.devices = make([]bitset.Set, len(h.gres))
		}
		held.amounts[firstGres+i] += int64(g.Count)
		for _, unit := range g.Indexes {
			if h.gres[i].units.Has(int(unit)) {
				held.devices[i].Add(int(unit))
			}
		}
	}
	return held
}

// licenseAmounts counts licences as their pool does. It is nil for none.
func (m *machine) licenseAmounts(counts []*api.Count) (need amounts) {
	for _, count := range counts {
		if i := m.licenseIndex(count.Name); i >= 0 {
			if need == nil {
				need = make(amounts, len(m.licenses.total))
			}
			need[firstGres+i] += int64(count.Count)
		}
	}
	return need
}

// licenseIndex is a licence's position in licensed, or -1.
func (m *machine) licenseIndex(name string) int {
	if i, ok := m.licenseByName[name]; ok {
		return i
	}
	return -1
}

func (s *Scheduler) take(held *hold) {
	h := held.host
	if h == nil {
		s.licenses.take(held, s.memo.tick)
		return
	}
	h.take(held, s.memo.tick)
	h.shared = h.shared || !h.unitsFree(held)
	h.mark(held, clearBits)
	s.tally(held, -1)
}

func (s *Scheduler) give(held *hold) {
	h := held.host
	if h == nil {
		s.licenses.give(held)
		return
	}
	h.give(held)
	h.mark(held, setBits)
	if h.shared {
		for _, other := range h.holds {
			h.mark(other, clearBits)
		}
		h.shared = len(h.holds) > 1
	}
	s.tally(held, 1)
}

// mark changes a hold's CPUs and devices in the node's free sets.
func (h *host) mark(held *hold, change func(s, t bitset.Set)) {
	change(h.freeCPUs, held.cpus)
	for i, units := range held.devices {
		change(h.freeDevices[i], units)
	}
}

func (h *host) unitsFree(held *hold) bool {
	for i, units := range held.devices {
		if !h.freeDevices[i].Contains(units) {
			return false
		}
	}
	return h.freeCPUs.Contains(held.cpus)
}

// tally keeps the indexes up to date after a hold was taken (-1) or given back (1).
func (s *Scheduler) tally(held *hold, sign int64) {
	h := held.host
	// A node that a resumed job has overfilled must not hide the idle CPUs of others.
	s.idleCPUs += max(0, h.free[cpuCount]) - max(0, h.free[cpuCount]-sign*held.amounts[cpuCount])
	if h.free[cpuCount] > 0 {
		s.open.Add(h.index)
	} else {
		s.open.Remove(h.index)
	}
	if s.guards(held.run) {
		h.guarded -= int(sign)
		s.guardedHolds -= int(sign)
	}
}

// guards reports whether a run keeps other users off its nodes.
func (s *placer) guards(r *run) bool {
	p := s.partitions[r.allocation.Partition]
	return r.job.Resources.GetSharing() == api.Sharing_SHARING_EXCLUSIVE_USER || p != nil && p.ExclusiveUser
}

func clearBits(s, t bitset.Set) {
	for i := range min(len(s), len(t)) {
		s[i] &^= t[i]
	}
}

func setBits(s, t bitset.Set) {
	for i := range min(len(s), len(t)) {
		s[i] |= t[i]
	}
}

// isFree reports whether nothing else has any part of a hold.
func (s *Scheduler) isFree(held *hold) bool {
	h := held.host
	if h == nil {
		return s.licenses.free.covers(held.amounts)
	}
	return h.free.covers(held.amounts) && h.unitsFree(held)
}

// Fits reports whether a planned start still holds. Every replica gives the same answer.
func (s *Scheduler) Fits(j *api.Job, start *storepb.Start, now int64) bool {
	a := start.GetAllocation()
	p := s.partitions[a.GetPartition()]
	if p == nil || !p.schedules() || j.Revision != start.Revision || len(a.Shares) == 0 {
		return false
	}
	for _, share := range a.Shares {
		h := s.byName[share.Node]
		if h == nil || h.record.Host != share.Host || !h.matches(share) {
			return false
		}
	}
	name := cmp.Or(j.Queueing.GetReservation(), a.Reservation)
	own, during := s.windowNamed(name), spanFrom(now, start.TimeLimit)
	if name != "" && (own == nil || !reservation.OpenAt(own.Reservation, now)) {
		return false
	}
	r := &run{job: j, allocation: a}
	for _, held := range s.holdsOf(r) {
		if !s.isFree(&held) || held.host != nil && (!node.InService(held.host.record) || s.calendarOf(held.host, own).closedBy(during) != nil) {
			return false
		}
	}
	return s.book.NewPass(now).Check(j, p.Name, a, start.TimeLimit) == nil
}

// matches reports whether a share was made for the hardware that the node has now.
func (h *host) matches(share *api.Share) bool {
	return node.CPUs(share.Layout) == node.CPUs(h.spec.Layout) && bitset.Set(share.Cpus).Max() < int(h.total[cpuCount]) &&
		!slices.ContainsFunc(share.Gres, func(g *api.GresShare) bool { return h.gresIndex(g.Name, g.Type) < 0 })
}

func (p *partition) schedules() bool {
	return p.State == api.PartitionState_PARTITION_UP || p.State == api.PartitionState_PARTITION_DRAIN
}

// Use says what jobs and reservations hold of a node.
func (s *Scheduler) Use(name string, now int64) *api.NodeUse {
	use, h := &api.NodeUse{}, s.byName[name]
	if h == nil {
		return use
	}
	use.Cpus = uint32(int(h.total[cpuCount]) - h.freeCPUs.Count())
	use.MemoryMib = h.total[memoryCount] - h.free[memoryCount]
	for _, held := range h.holds {
		use.Jobs++
		use.Completing = use.Completing || held.run.job.Completing
		use.Transit = use.Transit || held.run.allocation.TransitNodes != "" &&
			!slices.ContainsFunc(held.run.allocation.Shares, func(share *api.Share) bool { return share.Node == name })
	}
	for i, g := range h.gres {
		if n := h.total[firstGres+i] - h.free[firstGres+i]; n > 0 {
			use.Gres = append(use.Gres, &api.GresShare{Name: g.name, Type: g.typ, Count: uint64(n), Indexes: indexes(g.units.Minus(h.freeDevices[i]))})
		}
	}
	for w := range s.calendarOf(h, nil).during(spanFrom(now, 1)) {
		use.Reservation, use.Maintenance = w.Name, use.Maintenance || w.Maintenance
	}
	return use
}

func indexes(set bitset.Set) (list []uint32) {
	for i := range set.All() {
		list = append(list, uint32(i))
	}
	return list
}

// LicensesUsed says how many of each configured licence are in use.
func (s *Scheduler) LicensesUsed() (used []*api.Count) {
	for i, license := range s.licensed {
		used = append(used, &api.Count{Name: license.Name, Count: uint64(s.licenses.total[firstGres+i] - s.licenses.free[firstGres+i])})
	}
	return used
}
