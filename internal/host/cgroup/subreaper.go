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
	// reapAfter is how long a dead orphan may wait.
	reapAfter = 200 * time.Millisecond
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
			time.Sleep(reapAfter) // one look serves a burst of exits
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

func (s *subreaper) abilities() abilities {
	return abilities{name: "no cgroups", limitsProcesses: true}
}
func (s *subreaper) enforces() bool          { return false }
func (s *subreaper) pidsDir() string         { return ownPidsDir() }
func (s *subreaper) limitAll(settings) error { return nil }
func (s *subreaper) held() int64             { return 0 }
func (s *subreaper) restore() error          { return nil }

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
			step.collect(pid)
			reaped = true
		}
	}
	return living, reaped
}

// subreaperGroup is a job or a step of a subreaper, whose lock guards it. A job has nothing to keep.
type subreaperGroup struct {
	owner   *subreaper
	mark    uint64
	started []int // every task's pid
	spared  atomic.Int64
	// reaped has the CPU time and the largest size of the processes that we have reaped.
	reaped reading
	// known are the processes that were last measured.
	known []int
	// shared is guarded by the lock of the job's Group.
	shared sharedPages
}

func (s *subreaper) newJob(string, settings) (backendGroup, error) {
	return &subreaperGroup{owner: s}, nil
}

func (g *subreaperGroup) newStep(string, settings) (backendGroup, error) {
	s := g.owner
	s.mu.Lock()
	defer s.mu.Unlock()
	step := &subreaperGroup{owner: s, mark: s.prefix | serial.Add(1)&(1<<serialBits-1)}
	s.steps[step.mark] = step
	return step, nil
}

func (g *subreaperGroup) restore() error                   { return nil }
func (g *subreaperGroup) enter(*syscall.SysProcAttr) error { return nil }
func (g *subreaperGroup) reachedLimit() bool               { return false }
func (g *subreaperGroup) refusedForks() int                { return 0 }

// adopt records a task that has just been forked.
func (g *subreaperGroup) adopt(pid int) error {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	g.owner.tasks[pid], g.owner.leaders[pid] = g, g
	g.started = append(g.started, pid)
	return nil
}

func (g *subreaperGroup) reap(pid int) proc.Exit {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	delete(g.owner.tasks, pid)
	return g.collect(pid)
}

func (g *subreaperGroup) collect(pid int) proc.Exit {
	exit := proc.Reap(pid)
	g.reaped.user, g.reaped.system = g.reaped.user+exit.User, g.reaped.system+exit.System
	g.reaped.largestRSS = max(g.reaped.largestRSS, exit.MaxRSS)
	return exit
}

func (g *subreaperGroup) pids() []int {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	return g.members(&survey{})
}

// members lists a step's processes, parents first.
func (g *subreaperGroup) members(s *survey) []int {
	for again := s.children == nil; again; {
		s.children = proc.Children(g.owner.isUnrelated)
		var reaped bool
		s.orphans, reaped = g.owner.orphans(s.children)
		again = reaped && len(s.orphans[g]) == 0 // the dead may have left orphans that the list did not yet show
	}
	pids := slices.Clone(s.orphans[g])
	for _, pid := range g.started {
		if g.owner.tasks[pid] == g {
			pids = append(pids, pid)
		}
	}
	for i := 0; i < len(pids); i++ {
		pids = append(pids, s.children(pids[i])...)
	}
	return pids
}

func (g *subreaperGroup) remove() {
	g.owner.mu.Lock()
	defer g.owner.mu.Unlock()
	delete(g.owner.steps, g.mark)
	for _, pid := range g.started {
		if g.owner.leaders[pid] == g {
			delete(g.owner.leaders, pid)
		}
	}
}
