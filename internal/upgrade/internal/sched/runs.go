package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/node"
)

// amounts counts CPUs, MiB of memory, and then each generic resource of a pool.
type amounts []int64

const (
	cpuCount = iota
	memoryCount
	firstGres
)

func (a amounts) add(b amounts) {
	for i, n := range b {
		a[i] += n
	}
}

func (a amounts) subtract(b amounts) {
	for i, n := range b {
		a[i] -= n
	}
}

func (a amounts) covers(b amounts) bool {
	for i, n := range b {
		if n > 0 && a[i] < n {
			return false
		}
	}
	return true
}

// A hold is what one running job has in one pool.
type hold struct {
	run *run
	// host is nil for licences.
	host    *host
	amounts amounts
	cpus    bitset.Set
	// devices has the units held of each of the node's generic resources.
	devices []bitset.Set
}

// A run is a job that holds an allocation.
type run struct {
	job        *api.Job
	allocation *api.Allocation
	due        int64
	suspended  bool
	holds      []hold
}

// track follows a job that holds an allocation.
func (s *Scheduler) track(j *api.Job) {
	r := &run{job: j, allocation: j.Allocation, due: job.Due(j), suspended: j.State == api.JobState_SUSPENDED}
	if r.due == 0 || r.suspended {
		r.due = j.StartTime + openEnded
	}
	if old := s.runs[j.Id]; old != nil && old.allocation == r.allocation && old.suspended == r.suspended {
		old.job, old.due = j, r.due
		return
	}
	s.forget(j.Id)
	s.runs[j.Id] = r
	s.occupy(r)
}

func (s *Scheduler) forget(id uint32) {
	if r := s.runs[id]; r != nil {
		delete(s.runs, id)
		s.release(r)
	}
}

// occupy takes what a run holds. A suspended job keeps all but its CPUs.
func (s *Scheduler) occupy(r *run) {
	r.holds = s.holdsOf(r)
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
			holds = append(holds, s.holdOf(r, h, &api.Share{Cpus: bitset.Range(0, int(h.capacity[cpuCount]))}))
		}
	}
	if need := s.licenseAmounts(r.job.Resources.GetLicenses()); need != nil {
		holds = append(holds, hold{run: r, amounts: need})
	}
	return holds
}

func (s *Scheduler) holdOf(r *run, h *host, share *api.Share) hold {
	held := hold{run: r, host: h, amounts: make(amounts, len(h.capacity))}
	if !r.suspended {
		held.cpus = share.Cpus
		if held.cpus.Max() >= int(h.capacity[cpuCount]) { // the node has shrunk
			held.cpus = held.cpus.Intersect(bitset.Range(0, int(h.capacity[cpuCount])))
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
				need = make(amounts, len(m.licenses))
			}
			need[firstGres+i] += int64(count.Count)
		}
	}
	return need
}

func (m *machine) licenseIndex(name string) int {
	return slices.IndexFunc(m.licensed, func(c *api.Count) bool { return c.Name == name })
}

// Fits reports whether a planned start still holds. Every replica gives the same answer.
func (s *Scheduler) Fits(j *api.Job, start *logpb.Start, now int64) bool {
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
	reservation := cmp.Or(j.Queueing.GetReservation(), a.Reservation)
	own, during := s.windowNamed(reservation), spanFrom(now, start.TimeLimit)
	if reservation != "" && (own == nil || !own.Flex && !own.at(now).has(now)) {
		return false
	}
	r := &run{job: j, allocation: a}
	for _, held := range s.holdsOf(r) {
		if !s.isFree(&held) || held.host != nil && (!node.InService(held.host.record) || held.host.closedTo(own, during)) {
			return false
		}
	}
	return s.book.Check(j, p.Name, a, start.TimeLimit, now) == nil
}

// matches reports whether a share was made for the hardware that the node has now.
func (h *host) matches(share *api.Share) bool {
	return node.CPUs(share.Layout) == node.CPUs(h.spec.Layout) && bitset.Set(share.Cpus).Max() < int(h.capacity[cpuCount]) &&
		!slices.ContainsFunc(share.Gres, func(g *api.GresShare) bool { return h.gresIndex(g.Name, g.Type) < 0 })
}

func (p *partition) schedules() bool {
	return p.State == api.PartitionState_PARTITION_UP || p.State == api.PartitionState_PARTITION_DRAIN
}

func (s *Scheduler) take(held *hold) {
	if h := held.host; h == nil {
		s.licenses.subtract(held.amounts)
	} else {
		h.free.subtract(held.amounts)
		h.holds = append(h.holds, held)
	}
}

func (s *Scheduler) give(held *hold) {
	if h := held.host; h == nil {
		s.licenses.add(held.amounts)
	} else {
		h.free.add(held.amounts)
		h.holds = slices.DeleteFunc(h.holds, func(other *hold) bool { return other == held })
	}
}

// isFree reports whether nothing else has any part of a hold.
func (s *Scheduler) isFree(held *hold) bool {
	h := held.host
	if h == nil {
		return s.licenses.covers(held.amounts)
	}
	return h.free.covers(held.amounts) && !slices.ContainsFunc(h.holds, held.sharesCPUs) && !slices.ContainsFunc(h.holds, held.sharesDevices)
}

func (held *hold) sharesCPUs(other *hold) bool { return held.cpus.Overlaps(other.cpus) }

func (held *hold) sharesDevices(other *hold) bool {
	for i := range min(len(held.devices), len(other.devices)) {
		if held.devices[i].Overlaps(other.devices[i]) {
			return true
		}
	}
	return false
}

// Resumable reports whether a suspended job's CPUs are free.
func (s *Scheduler) Resumable(id uint32) bool {
	r := s.runs[id]
	taken := func(held hold) bool { return held.host != nil && slices.ContainsFunc(held.host.holds, held.sharesCPUs) }
	return r != nil && !slices.ContainsFunc(s.holdsOf(&run{job: r.job, allocation: r.allocation}), taken)
}

// Busy reports whether any job holds a part of a node.
func (s *Scheduler) Busy(name string) bool {
	return s.byName[name] != nil && len(s.byName[name].holds) > 0
}
