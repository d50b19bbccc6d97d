package cgroup

import (
	"time"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Usage is what a group's processes, living and dead, have used.
type Usage struct {
	User, System time.Duration
	// Memory and PeakMemory are in bytes, and leave out the file cache. A job's peak is that of its largest step.
	Memory, PeakMemory int64
	// OOMKills counts the processes killed for want of memory, and Shortage says why the last of them was.
	OOMKills int
	Shortage Shortage
	// OutOfProcesses is set if the job reached a limit on processes while the step ran.
	OutOfProcesses *ProcessLimit

	meter meter
}

// WithoutCache takes the mapped files out of the peak resident size of one of a step's processes, as wait4 or /proc gives it.
func (u Usage) WithoutCache(rss int64) int64 { return u.meter.withoutCache(rss) }

func (u *Usage) add(step Usage) {
	u.User += step.User
	u.System += step.System
	u.Memory += step.Memory
	u.PeakMemory = max(u.PeakMemory, step.PeakMemory)
	u.OOMKills += step.OOMKills
}

// Shortage is why a process was killed for memory. Sizes are in bytes.
type Shortage struct {
	Kind ShortageKind
	// Allowed is the limit that was reached, or else the job's share.
	Allowed int64
	// Held is what the step's whole job held, or for OverStepLimit the step alone.
	Held int64
}

// ShortageKind says whose memory ran out.
type ShortageKind int

// The kinds of shortage.
const (
	// OverStepLimit and OverJobLimit mean that the group reached a limit of its own.
	OverStepLimit ShortageKind = iota + 1
	OverJobLimit
	// OverShare means that the node ran out, and that the job had borrowed.
	OverShare
	// NodeFull means that the node ran out, though the job held no more than it was given.
	NodeFull
)

// ProcessLimit is how many processes and threads one job may have, and all jobs together.
type ProcessLimit struct {
	Job, Host int
	// Killed means that the step was killed. With cgroups, its forks are only refused.
	Killed bool
}

// Usage reports the use so far; after Close, the final use.
func (g *Group) Usage() Usage {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	return g.usage()
}

func (g *Group) usage() Usage {
	if g.closed {
		return g.used
	}
	if g != g.job {
		g.measure(&survey{})
		return g.used
	}
	u := g.used
	for step := range g.steps {
		u.add(step.usage())
	}
	return u
}

// OnProcessLimit has tell called, once and in a goroutine of its own, if the step is found at a limit on processes while it
// runs. Its final Usage says so in any case.
func (g *Group) OnProcessLimit(tell func(ProcessLimit)) {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	g.tell = tell
}

// OnOOMKill has tell called, in a goroutine of its own, soon after the first of a step's processes is killed for memory.
func (g *Group) OnOOMKill(tell func()) {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	g.tellOfKill = tell
}

func (g *Group) countKills(killed int) {
	if g.used.OOMKills == 0 && g.tellOfKill != nil {
		go g.tellOfKill()
	}
	g.used.OOMKills += killed
}

// measure brings an open step's usage up to date. The job's lock is held.
func (g *Group) measure(s *survey) {
	before, r := g.used.meter.last, g.backend.measure(s)
	u := &g.used
	u.meter.observe(r, g.traffic)
	u.User, u.System, u.Memory = r.user, r.system, r.held
	if killed := r.oomKills - before.oomKills; killed > 0 {
		g.countKills(killed)
		u.Shortage = g.kernelsReason(r)
		// The kernel frees all the cache before it kills, so at its own limit the group held all of it.
		if u.Shortage.Kind == OverStepLimit {
			u.meter.peak = max(u.meter.peak, u.Shortage.Held)
		} else if u.Shortage.Kind == OverJobLimit && len(g.job.steps) == 1 && !g.job.leftMemory {
			u.meter.peak = max(u.meter.peak, u.Shortage.Held)
		}
	}
	u.PeakMemory = u.meter.peak
	if refused := g.job.backend.refusedForks(); refused > g.job.refusedForks {
		g.job.refusedForks = refused
		g.outOfProcesses(false)
	}
}

func (g *Group) outOfProcesses(killed bool) {
	if g.used.OutOfProcesses != nil {
		return
	}
	g.used.OutOfProcesses = &ProcessLimit{Job: g.job.settings.processes, Host: g.manager.processes, Killed: killed}
	if g.tell != nil {
		go g.tell(*g.used.OutOfProcesses)
	}
}

// kernelsReason works out why the kernel has killed in a step, which it records only in its log.
func (g *Group) kernelsReason(r reading) Shortage {
	job := g.job
	if limit := g.settings.memory.ram; limit > 0 && g.backend.reachedLimit() {
		return Shortage{OverStepLimit, limit, limit}
	}
	if limit := job.settings.memory.ram; limit > 0 && job.backend.reachedLimit() {
		return Shortage{OverJobLimit, limit, limit}
	}
	held := job.held() - r.held + g.used.meter.peak
	if job.limits.Borrows && job.share > 0 && held > job.share {
		return Shortage{OverShare, job.share, held}
	}
	return Shortage{NodeFull, job.share, held}
}

// held is a job's memory as last measured. The job's lock is held.
func (g *Group) held() (bytes int64) {
	if g.leftMemory {
		return g.backend.measure(nil).held
	}
	for step := range g.steps {
		bytes += step.used.Memory
	}
	return bytes
}

// traffic is the bytes that a step has read from and written to disks. A process's figures include the children it has reaped.
func (g *Group) traffic() int64 {
	bytes := g.reapedTraffic.Load()
	for _, pid := range g.backend.pids() {
		io := proc.Read(pid, "io")
		bytes += proc.NumberAfter(io, "read_bytes:") + proc.NumberAfter(io, "write_bytes:")
	}
	return bytes
}
