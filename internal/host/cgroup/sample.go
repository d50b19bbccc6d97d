package cgroup

import (
	"time"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Without cgroups, a step is measured by adding up its processes.

// activity need not look for new processes: one of the known must have run to start them.
func (g *subreaperGroup) activity() (sum int64) {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	for _, pid := range g.known {
		sum += int64(proc.CPUTime(pid))
	}
	return sum + int64(len(g.started))
}

func (g *subreaperGroup) measure(s *survey) reading {
	g.owner.mu.Lock()
	pids := g.members(s)
	g.known = pids
	r := g.reaped
	g.owner.mu.Unlock()

	held := map[int]int64{}
	for _, pid := range pids {
		stat, _ := proc.ReadStat(pid)
		r.user, r.system = r.user+stat.User+stat.ChildUser, r.system+stat.System+stat.ChildSystem
		if int64(pid) == g.spared.Load() {
			continue
		}
		m := proc.ReadMemory(pid)
		held[pid] = m.Held
		r.mapped, r.largestRSS, r.threads = max(r.mapped, m.Mapped), max(r.largestRSS, m.Peak), r.threads+m.Threads
	}
	r.held = g.shared.countOnce(held)
	return r
}

// sharedPages corrects the sum of a step's processes, which counts a page once for each that shares it. The true figure is slow
// to read, so it stands for a while unless the sum moves.
type sharedPages struct {
	sum, actual int64
	until       time.Time
}

func (s *sharedPages) countOnce(held map[int]int64) int64 {
	var sum, largest int64
	for _, bytes := range held {
		sum, largest = sum+bytes, max(largest, bytes)
	}
	if sum-largest < slight/2 {
		return sum
	}
	start := time.Now()
	if start.Before(s.until) && max(sum-s.sum, s.sum-sum) < sum/32 {
		return min(s.actual, sum)
	}
	s.sum, s.actual = sum, 0
	for pid, bytes := range held {
		if own, ok := proc.ProportionalHeld(pid); ok {
			bytes = min(bytes, own)
		} else if !proc.Alive(pid) {
			continue
		}
		s.actual += bytes
	}
	s.until = start.Add(time.Since(start) * measuringShare)
	return s.actual
}
