package cgroup

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"os/signal"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// subreaper is the backend for a host where we may not use cgroups. A step is then its tasks and their descendants.
//
// A process whose parent dies would normally pass to init, and be lost to us. As a child subreaper (see prctl(2)) we get it
// instead, but must then tell whose it is. Its session and its environment are its own to change. So each task is given a mark
// that is inherited and that no program has reason to touch: the soft RLIMIT_LOCKS, which the kernel has not enforced since
// Linux 2.4. From the top, a mark holds a set bit, 16 bits of the cluster's id, our pid and the step's serial number. By the
// first three, the next keeper finds what a dead one left running.
type subreaper struct {
	prefix                uint64
	canMark, unprivileged bool
	children              chan os.Signal

	mu      sync.Mutex // held across every reaping, so a list of children has no gaps
	steps   map[uint64]*subreaperGroup
	tasks   map[int]*subreaperGroup // not yet reaped
	leaders map[int]*subreaperGroup // by process group, for an orphan that has lost its mark
}

const (
	serialBits = 24
	pidBits    = 22
	// sampleEvery is how often the memory of a group with a limit is measured.
	sampleEvery = 200 * time.Millisecond
)

func openSubreaper(cluster string) (backend, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	clusterBits := 1<<16 | uint64(crc32.ChecksumIEEE([]byte(cluster))&0xffff)
	var locks unix.Rlimit
	s := &subreaper{
		prefix:       (clusterBits<<pidBits | uint64(os.Getpid())) << serialBits,
		canMark:      unix.Getrlimit(unix.RLIMIT_LOCKS, &locks) == nil && locks.Max == unix.RLIM_INFINITY,
		unprivileged: os.Geteuid() != 0,
		children:     make(chan os.Signal, 1),
		steps:        map[uint64]*subreaperGroup{},
		tasks:        map[int]*subreaperGroup{},
		leaders:      map[int]*subreaperGroup{},
	}
	killMarked(func(mark uint64) bool {
		if mark>>(serialBits+pidBits) != clusterBits {
			return false
		}
		keeper := int(mark >> serialBits & (1<<pidBits - 1))
		return !proc.Alive(keeper)
	})
	signal.Notify(s.children, syscall.SIGCHLD)
	go func() {
		for range s.children {
			time.Sleep(sampleEvery) // one look serves a burst of exits
			s.mu.Lock()
			s.orphans(proc.Children(s.isUnrelated))
			s.mu.Unlock()
		}
	}()
	return s, nil
}

func markOf(pid int) uint64 {
	return uint64(proc.NumberAfter(proc.Read(pid, "limits"), "Max file locks"))
}

// killMarked kills every process of the host that we may signal and whose mark is chosen.
func killMarked(chosen func(mark uint64) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	_ = drain(ctx, func() []int {
		return slices.DeleteFunc(proc.Others(), func(pid int) bool {
			return !chosen(markOf(pid)) || syscall.Kill(pid, 0) != nil || !proc.Alive(pid)
		})
	}, true)
}

func (s *subreaper) method() string {
	return "no cgroups: CPUs bound by affinity, strays ended as subreaper, " +
		"memory limits checked five times a second, GPUs not fenced"
}

func (s *subreaper) hidesDevices() bool { return false }

func (s *subreaper) close() {
	signal.Stop(s.children)
	close(s.children)
	s.mu.Lock()
	busy := len(s.steps) > 0
	s.mu.Unlock()
	if busy {
		killMarked(s.isOurMark)
	}
}

func (s *subreaper) isOurMark(mark uint64) bool { return mark>>serialBits == s.prefix>>serialBits }

// isUnrelated rules a process out without reading /proc, which is slow: it is in none of our tasks' process groups, and
// has no mark at all. Another cluster's mark does not rule it out, as one of our jobs may be running that cluster.
func (s *subreaper) isUnrelated(pid int) bool {
	if group, err := unix.Getpgid(pid); !s.canMark || err == nil && s.leaders[group] != nil {
		return false
	}
	var locks unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &locks) != nil {
		return s.unprivileged // another user's
	}
	return locks.Cur == unix.RLIM_INFINITY
}

// orphans reaps the dead orphans of our tasks and returns the living ones. It
// leaves our other children alone: os/exec started them, and must be the one to reap them.
func (s *subreaper) orphans(children func(int) []int) (living map[*subreaperGroup][]int, reaped bool) {
	living = map[*subreaperGroup][]int{}
	for _, pid := range children(os.Getpid()) {
		if s.tasks[pid] != nil {
			continue
		}
		stat, ok := proc.ReadStat(pid)
		mark := markOf(pid)
		step := s.steps[mark]
		if step == nil {
			step = s.leaders[stat.Group]
		}
		switch {
		case !ok || step == nil && !s.isOurMark(mark):
		case !stat.Dead:
			living[step] = append(living[step], pid)
		case step == nil:
			proc.Reap(pid)
		default:
			step.reap(pid)
			reaped = true
		}
	}
	return living, reaped
}

// subreaperGroup is a job or a step of a subreaper, whose lock guards it.
type subreaperGroup struct {
	owner   *subreaper
	job     *subreaperGroup // nil for a job
	limit   int64
	mark    uint64
	started []int // every task's pid
	spared  atomic.Int64
	steps   []*subreaperGroup
	used    Usage // by reaped processes
	sampler *time.Timer
	removed bool
}

func (s *subreaper) newJob(_ string, limits Limits) (backendGroup, error) {
	return s.newGroup(nil, limits), nil
}

func (g *subreaperGroup) newStep(_ string, limits Limits) (backendGroup, error) {
	return g.owner.newGroup(g, limits), nil
}

func (s *subreaper) newGroup(job *subreaperGroup, limits Limits) *subreaperGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	g := &subreaperGroup{owner: s, job: job, limit: limits.Memory}
	if job != nil {
		g.mark = s.prefix | serial.Add(1)&(1<<serialBits-1)
		s.steps[g.mark] = g
		job.steps = append(job.steps, g)
	}
	if g.limit > 0 {
		g.sampler = time.AfterFunc(sampleEvery, g.enforceMemory)
	}
	return g
}

func (g *subreaperGroup) enter(*syscall.SysProcAttr) error { return nil }

// adopt records a task that has just been forked.
func (g *subreaperGroup) adopt(pid int) {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	g.owner.tasks[pid], g.owner.leaders[pid] = g, g
	g.started = append(g.started, pid)
}

func (g *subreaperGroup) reapTask(pid int) proc.Exit {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	delete(g.owner.tasks, pid)
	return g.reap(pid)
}

func (g *subreaperGroup) reap(pid int) proc.Exit {
	exit := proc.Reap(pid)
	g.used.add(Usage{User: exit.User, System: exit.System, PeakMemory: exit.MaxRSS})
	return exit
}

func (g *subreaperGroup) pids() []int {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	return g.members()
}

// members lists a step's processes, parents first.
func (g *subreaperGroup) members() []int {
	for {
		children := proc.Children(g.owner.isUnrelated)
		orphans, reaped := g.owner.orphans(children)
		pids := orphans[g]
		if reaped && len(pids) == 0 {
			continue // the dead may have left orphans that the list did not yet show
		}
		for _, pid := range g.started {
			if g.owner.tasks[pid] == g {
				pids = append(pids, pid)
			}
		}
		for i := 0; i < len(pids); i++ {
			pids = append(pids, children(pids[i])...)
		}
		return pids
	}
}

func (g *subreaperGroup) usage() Usage {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	if g.job == nil {
		return g.used
	}
	live := g.sample()
	live.add(g.used)
	return live
}

// sample measures a step's live processes.
func (g *subreaperGroup) sample() (live Usage) {
	pids := g.members()
	for _, pid := range pids {
		stat, _ := proc.ReadStat(pid)
		live.add(Usage{User: stat.User + stat.ChildUser, System: stat.System + stat.ChildSystem, Memory: stat.Resident})
	}
	// The sum counts a shared page once for each process. The true figure is slow
	// to read, so it is read only when it could be a new peak or break a limit.
	if len(pids) > 1 && (live.Memory > g.used.PeakMemory || len(g.job.steps) > 1) {
		live.Memory = 0
		for _, pid := range pids {
			live.Memory += proc.NumberAfter(proc.Read(pid, "smaps_rollup"), "Pss:") << 10
		}
	}
	g.used.PeakMemory = max(g.used.PeakMemory, live.Memory)
	return live
}

// enforceMemory kills the largest step of a group that is over its limit.
func (g *subreaperGroup) enforceMemory() {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	if g.removed {
		return
	}
	steps := g.steps
	if g.job != nil {
		steps = []*subreaperGroup{g}
	}
	var total, most int64
	var largest *subreaperGroup
	for _, step := range steps {
		live := step.sample()
		total += live.Memory
		if live.Memory > most {
			largest, most = step, live.Memory
		}
	}
	g.used.PeakMemory = max(g.used.PeakMemory, total)
	if total > g.limit {
		victims := func() []int { return without(largest.members(), &largest.spared) }
		largest.used.OOMKills += len(signalUntilStable(victims, syscall.SIGKILL))
	}
	g.sampler.Reset(sampleEvery)
}

func (g *subreaperGroup) remove() {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	g.removed = true
	if g.sampler != nil {
		g.sampler.Stop()
	}
	if g.job == nil {
		return
	}
	g.job.steps = slices.DeleteFunc(g.job.steps, func(step *subreaperGroup) bool { return step == g })
	delete(g.owner.steps, g.mark)
	for _, pid := range g.started {
		if g.owner.leaders[pid] == g {
			delete(g.owner.leaders, pid)
		}
	}
}
