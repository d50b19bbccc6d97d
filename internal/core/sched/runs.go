package sched

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A run is a job that holds an allocation, or that the present pass has given one.
type run struct {
	job        *api.Job
	allocation *api.Allocation
	due        int64
	// plannedAt is the tick at which it was planned. No earlier verdict rests on it.
	plannedAt uint64
	suspended bool
	usages    []usage
	// replaced says that a job which preempts it has its place for the rest of the present pass.
	replaced bool
	// incoming says that it is such a job. It has its place, but its victims are still there.
	incoming bool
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
	r := &run{job: j, allocation: j.Allocation, due: expectedEnd(j), plannedAt: s.memo.tick + 1}
	r.suspended = j.State == api.JobState_SUSPENDED
	switch old := s.runs[j.Id]; {
	case old == nil:
		if m := &s.memo; len(m.unseen) > 0 && r.fulfils(m.unseen[0]) {
			r.plannedAt, m.unseen = m.unseen[0].plannedAt, m.unseen[1:]
		}
	case old.allocation == r.allocation && old.due == r.due && old.suspended == r.suspended &&
		old.job.PreemptTime == j.PreemptTime:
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

// fulfils reports whether a run has all that a planned one would.
// It may not: the state drops stale starts, and they may have been planned by another scheduler.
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
		s.memo.invalidateFrom(r.plannedAt)
	}
}

// occupy takes what a run holds. A suspended job keeps all but its CPUs.
func (s *Scheduler) occupy(r *run) {
	r.usages = s.usagesOf(r)
	s.takeAll(r)
}

func (s *Scheduler) takeAll(r *run) {
	s.charge(2 * len(r.usages))
	for i := range r.usages {
		s.take(&r.usages[i])
	}
}

func (s *Scheduler) release(r *run) {
	for i := range r.usages {
		s.give(&r.usages[i])
	}
}

func (s *Scheduler) usagesOf(r *run) []usage {
	usages := make([]usage, 0, len(r.allocation.Shares))
	for _, share := range job.Occupied(r.allocation) {
		if n := s.byName[share.Node]; n != nil {
			usages = append(usages, s.usageOf(r, n, share))
		}
	}
	if r.allocation.TransitNodes != "" {
		for i := range s.setOf(r.allocation.TransitNodes).All() {
			n := s.nodeStates[i]
			usages = append(usages, s.usageOf(r, n, &api.Share{Cpus: n.cpus}))
		}
	}
	if need := s.licenseAmounts(r.job.Resources.GetLicenses()); need != nil {
		usages = append(usages, usage{run: r, amounts: need})
	}
	return usages
}

func (s *Scheduler) usageOf(r *run, n *nodeState, share *api.Share) usage {
	used := usage{run: r, node: n, amounts: make(amounts, len(n.total))}
	if !r.suspended {
		used.cpus = job.HeldCPUs(share)
		if !n.cpus.Contains(used.cpus) { // the node has shrunk, or the job holds the system's cores too
			used.cpus = used.cpus.Intersect(n.cpus)
		}
		used.amounts[cpuCount] = int64(used.cpus.Count())
	}
	if s.cfg.Scheduling.GetCountMemory() {
		used.amounts[memoryCount] = share.MemoryMib
	}
	for _, g := range share.Gres {
		used.hold(g)
	}
	return used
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

func (s *Scheduler) take(used *usage) {
	n := used.node
	if n == nil {
		s.licenses.take(used, s.memo.tick)
		return
	}
	wasFree := n.free[cpuCount]
	n.take(used, s.memo.tick)
	n.shared = n.shared || !n.unitsFree(used)
	n.mark(used, clearBits)
	if len(used.fractions) > 0 {
		s.reshare(n)
	}
	s.reindex(used, -1, wasFree)
}

func (s *Scheduler) give(used *usage) {
	n := used.node
	if n == nil {
		s.licenses.give(used)
		return
	}
	for i := range used.fractions {
		n.setCounted(used, i, false)
	}
	wasFree := n.free[cpuCount]
	n.give(used)
	if len(used.fractions) > 0 {
		s.reshare(n)
	}
	n.mark(used, setBits)
	if n.shared {
		for _, other := range n.usages {
			n.mark(other, clearBits)
		}
		n.shared = len(n.usages) > 1
	}
	s.reindex(used, 1, wasFree)
}

// mark changes a usage's CPUs and devices in the node's free sets.
func (n *nodeState) mark(used *usage, change func(s, t bitset.Set)) {
	change(n.freeCPUs, used.cpus)
	for i, units := range used.devices {
		change(n.freeDevices[i], units)
	}
	for _, f := range used.fractions {
		change(n.freeDevices[f.kind], bitset.Of(f.unit))
	}
}

func (n *nodeState) unitsFree(used *usage) bool {
	for i, units := range used.devices {
		if !n.freeDevices[i].Contains(units) {
			return false
		}
	}
	taken := func(f fraction) bool { return !n.freeDevices[f.kind].Has(f.unit) }
	return n.freeCPUs.Contains(used.cpus) && !slices.ContainsFunc(used.fractions, taken)
}

// reindex keeps the indexes up to date after a usage was taken (-1) or given back (1) on a node that had so many CPUs free.
func (s *Scheduler) reindex(used *usage, sign, wasFree int64) {
	n := used.node
	if used.sharesCPUs() {
		s.recount(n)
	}
	// A node that a resumed job has overfilled must not hide the idle CPUs of others.
	s.idleCPUs += max(0, n.free[cpuCount]) - max(0, wasFree)
	if n.free[cpuCount] > 0 {
		s.open.Add(n.index)
	} else {
		s.open.Remove(n.index)
	}
	if s.isUserExclusive(used.run) {
		n.userExclusive -= int(sign)
		s.userExclusiveUsages -= int(sign)
	}
}

// isUserExclusive reports whether a run keeps other users off its nodes.
func (s *placer) isUserExclusive(r *run) bool {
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

// matches reports whether a share was made for the hardware that the node has now.
func (n *nodeState) matches(share *api.Share) bool {
	return node.CPUs(share.Layout) == node.CPUs(n.spec.Layout) && (share.CoreSpec || n.cpus.Contains(share.Cpus)) &&
		!slices.ContainsFunc(share.Gres, func(g *api.GresShare) bool { return n.gresIndex(g.Name, g.Type) < 0 })
}

func (p *partition) schedules() bool {
	return p.State == api.PartitionState_PARTITION_UP || p.State == api.PartitionState_PARTITION_DRAIN
}

func indexes(set bitset.Set) (list []uint32) {
	for i := range set.All() {
		list = append(list, uint32(i))
	}
	return list
}
