package spawn

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// tree contains jobs without cgroups. A step is its tasks, their descendants,
// and the orphans that fall to us as subreaper.
//
// An orphan is known by a mark that survives setsid and a cleared environment:
// the soft RLIMIT_LOCKS, which the kernel has not enforced since Linux 2.4. From
// the top it holds a set bit, 16 bits of the cluster's id, our pid and a serial number.
type tree struct {
	prefix                uint64
	canMark, unprivileged bool
	children              chan os.Signal

	mu      sync.Mutex // held across every reaping, so a list of children has no gaps
	steps   map[uint64]*treeGroup
	tasks   map[int]*treeGroup // not yet reaped
	leaders map[int]*treeGroup // by process group, for an orphan that has lost its mark
}

const (
	serialBits = 24
	pidBits    = 22
	// sampleEvery is how often the memory of a container with a limit is measured.
	sampleEvery = 200 * time.Millisecond
)

func openTree(cluster string) (backend, error) {
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return nil, fmt.Errorf("becoming a subreaper: %w", err)
	}
	clusterBits := 1<<16 | uint64(crc32.ChecksumIEEE([]byte(cluster))&0xffff)
	var locks unix.Rlimit
	t := &tree{
		prefix:       (clusterBits<<pidBits | uint64(os.Getpid())) << serialBits,
		canMark:      unix.Getrlimit(unix.RLIMIT_LOCKS, &locks) == nil && locks.Max == unix.RLIM_INFINITY,
		unprivileged: os.Geteuid() != 0,
		children:     make(chan os.Signal, 1),
		steps:        map[uint64]*treeGroup{},
		tasks:        map[int]*treeGroup{},
		leaders:      map[int]*treeGroup{},
	}
	killMarked(func(mark uint64) bool {
		if mark>>(serialBits+pidBits) != clusterBits {
			return false
		}
		starter, exists := readStat(int(mark >> serialBits & (1<<pidBits - 1)))
		return !exists || starter.dead
	})
	signal.Notify(t.children, syscall.SIGCHLD)
	go func() {
		for range t.children {
			time.Sleep(sampleEvery) // one look serves a burst of exits
			t.mu.Lock()
			t.orphans(family(t.isStranger))
			t.mu.Unlock()
		}
	}()
	return t, nil
}

func markOf(pid int) uint64 {
	return uint64(numberAfter(readText(procPath(pid, "limits")), "Max file locks"))
}

// killMarked kills every process of the host that we may signal and whose mark is chosen.
func killMarked(chosen func(mark uint64) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	_ = drain(ctx, func() []int {
		return slices.DeleteFunc(numberedEntries("/proc"), func(pid int) bool {
			if !chosen(markOf(pid)) || syscall.Kill(pid, 0) != nil {
				return true
			}
			stat, ok := readStat(pid)
			return !ok || stat.dead
		})
	}, true)
}

func (t *tree) method() string {
	return "no cgroups: CPUs bound by affinity, strays ended as subreaper, memory limits checked five times a second, GPUs not fenced"
}

func (t *tree) hidesDevices() bool { return false }

func (t *tree) close() {
	signal.Stop(t.children)
	close(t.children)
	t.mu.Lock()
	busy := len(t.steps) > 0
	t.mu.Unlock()
	if busy {
		killMarked(t.isOurMark)
	}
}

func (t *tree) isOurMark(mark uint64) bool { return mark>>serialBits == t.prefix>>serialBits }

// isStranger rules a process out by system calls alone: it is in none of our
// tasks' process groups and has no mark of ours or of a cluster that one of our jobs runs.
func (t *tree) isStranger(pid int) bool {
	if group, err := unix.Getpgid(pid); !t.canMark || err == nil && t.leaders[group] != nil {
		return false
	}
	var locks unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &locks) != nil {
		return t.unprivileged // another user's
	}
	return locks.Cur == unix.RLIM_INFINITY
}

// orphans reaps the dead orphans of our tasks and returns the living ones. It
// leaves other children alone: they are os/exec's.
func (t *tree) orphans(children func(int) []int) (living map[*treeGroup][]int, reaped bool) {
	living = map[*treeGroup][]int{}
	for _, pid := range children(os.Getpid()) {
		if t.tasks[pid] != nil {
			continue
		}
		stat, ok := readStat(pid)
		mark := markOf(pid)
		step := t.steps[mark]
		if step == nil {
			step = t.leaders[stat.group]
		}
		switch {
		case !ok || step == nil && !t.isOurMark(mark):
		case !stat.dead:
			living[step] = append(living[step], pid)
		case step == nil:
			reapChild(pid)
		default:
			step.reap(pid)
			reaped = true
		}
	}
	return living, reaped
}

// treeGroup is a job or a step of a tree. The tree's lock guards it.
type treeGroup struct {
	tree    *tree
	job     *treeGroup // nil for a job
	limit   int64
	mark    uint64
	started []int // every task's pid
	steps   []*treeGroup
	used    Usage // by reaped processes
	sampler *time.Timer
	removed bool
}

func (t *tree) newJob(_ string, limits Limits) (group, error) { return t.newGroup(nil, limits), nil }

func (g *treeGroup) newStep(_ string, limits Limits) (group, error) {
	return g.tree.newGroup(g, limits), nil
}

func (t *tree) newGroup(job *treeGroup, limits Limits) *treeGroup {
	t.mu.Lock()
	defer t.mu.Unlock()
	g := &treeGroup{tree: t, job: job, limit: limits.Memory}
	if job != nil {
		g.mark = t.prefix | serial.Add(1)&(1<<serialBits-1)
		t.steps[g.mark] = g
		job.steps = append(job.steps, g)
	}
	if g.limit > 0 {
		g.sampler = time.AfterFunc(sampleEvery, g.enforceMemory)
	}
	return g
}

func (g *treeGroup) enter(*syscall.SysProcAttr) error { return nil }

// marks returns the limit that marks a task as this step's.
func (g *treeGroup) marks() []Rlimit {
	if !g.tree.canMark {
		return nil
	}
	return []Rlimit{{unix.RLIMIT_LOCKS, g.mark}}
}

func (g *treeGroup) adopt(pid int) {
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	g.tree.tasks[pid], g.tree.leaders[pid] = g, g
	g.started = append(g.started, pid)
}

func (g *treeGroup) reapTask(pid int) Exit {
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	delete(g.tree.tasks, pid)
	return g.reap(pid)
}

func (g *treeGroup) reap(pid int) Exit {
	exit := reapChild(pid)
	g.used.add(Usage{User: exit.User, System: exit.System, PeakMemory: exit.MaxRSS})
	return exit
}

func (g *treeGroup) pids() []int {
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	return g.members()
}

// members lists a step's processes, parents first.
func (g *treeGroup) members() []int {
	for {
		children := family(g.tree.isStranger)
		orphans, reaped := g.tree.orphans(children)
		pids := orphans[g]
		if reaped && len(pids) == 0 {
			continue // the dead may have left orphans that the list did not yet show
		}
		for _, pid := range g.started {
			if g.tree.tasks[pid] == g {
				pids = append(pids, pid)
			}
		}
		for i := 0; i < len(pids); i++ {
			pids = append(pids, children(pids[i])...)
		}
		return pids
	}
}

func (g *treeGroup) usage() Usage {
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	if g.job == nil {
		return g.used
	}
	live := g.sample()
	live.add(g.used)
	return live
}

// sample measures a step's live processes.
func (g *treeGroup) sample() (live Usage) {
	pids := g.members()
	for _, pid := range pids {
		stat, _ := readStat(pid)
		live.add(Usage{User: stat.user, System: stat.system, Memory: stat.resident})
	}
	// The sum counts a shared page once for each process. The true figure is slow
	// to read, so it is read only when it could be a new peak or break a limit.
	if len(pids) > 1 && (live.Memory > g.used.PeakMemory || len(g.job.steps) > 1) {
		live.Memory = 0
		for _, pid := range pids {
			live.Memory += numberAfter(readText(procPath(pid, "smaps_rollup")), "Pss:") << 10
		}
	}
	g.used.PeakMemory = max(g.used.PeakMemory, live.Memory)
	return live
}

// enforceMemory kills the largest step of a group that is over its limit.
func (g *treeGroup) enforceMemory() {
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	if g.removed {
		return
	}
	steps := g.steps
	if g.job != nil {
		steps = []*treeGroup{g}
	}
	var total, most int64
	var largest *treeGroup
	for _, step := range steps {
		live := step.sample()
		total += live.Memory
		if live.Memory > most {
			largest, most = step, live.Memory
		}
	}
	g.used.PeakMemory = max(g.used.PeakMemory, total)
	if total > g.limit {
		largest.used.OOMKills += len(signalUntilStable(largest.members, syscall.SIGKILL))
	}
	g.sampler.Reset(sampleEvery)
}

func (g *treeGroup) remove() {
	g.tree.mu.Lock()
	defer g.tree.mu.Unlock()
	g.removed = true
	if g.sampler != nil {
		g.sampler.Stop()
	}
	if g.job == nil {
		return
	}
	g.job.steps = slices.DeleteFunc(g.job.steps, func(step *treeGroup) bool { return step == g })
	delete(g.tree.steps, g.mark)
	for _, pid := range g.started {
		if g.tree.leaders[pid] == g {
			delete(g.tree.leaders, pid)
		}
	}
}
