package cgroup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Limits is what a group's processes may use. The zero value limits nothing.
type Limits struct {
	// CPUs holds the kernel's CPU numbers. A step with none has its job's.
	CPUs []int
	// Memory is in bytes. A step is also held to its job's limit.
	Memory int64
	// HiddenDevices are device files that cannot be opened: the GPUs of others.
	// A step also loses those hidden from its job.
	HiddenDevices []string
}

// Usage is what a group's processes, living and dead, have used.
type Usage struct {
	User, System time.Duration
	// Memory and PeakMemory are in bytes. For a job with no memory limit the
	// peak may be only that of its largest step.
	Memory, PeakMemory int64
	// OOMKills counts the processes killed for want of memory.
	OOMKills int
}

func (u *Usage) add(step Usage) {
	u.User += step.User
	u.System += step.System
	u.Memory += step.Memory
	u.PeakMemory = max(u.PeakMemory, step.PeakMemory)
	u.OOMKills += step.OOMKills
}

// ErrClosed reports the use of a group after Close.
var ErrClosed = errors.New("the cgroup is closed")

// Group holds the processes of a job or of a step. What is done to a job's
// group is done to all its steps.
type Group struct {
	job     *Group // itself for a job
	backend backendGroup
	limits  Limits

	// Between fork and exec a child shares our memory and holds up the Go runtime, so a SIGSTOP then would freeze the
	// keeper too. Fork holds forking for reading, and whatever sends signals holds it for writing. Only the job's is used.
	forking sync.RWMutex
	// spared is the pid of the step's helper, or 0.
	spared atomic.Int64

	mu     sync.Mutex // only the job's is used
	steps  map[*Group]struct{}
	closed bool
	// past is the usage of the steps that are closed. Once the group itself is, it is its final usage.
	past Usage
}

// NewStep makes a step's group inside a job's.
func (g *Group) NewStep(name string, limits Limits) (*Group, error) {
	if g != g.job {
		return nil, errors.New("a step's cgroup cannot hold another")
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	if len(limits.CPUs) == 0 {
		limits.CPUs = g.limits.CPUs
	}
	if g.limits.Memory > 0 && limits.Memory >= g.limits.Memory {
		limits.Memory = 0 // the job's limit binds first
	}
	hidden := slices.Concat(limits.HiddenDevices, g.limits.HiddenDevices)
	slices.Sort(hidden)
	limits.HiddenDevices = slices.Compact(hidden)

	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, ErrClosed
	}
	inner, err := g.backend.newStep(uniqueName(name), limits)
	if err != nil {
		return nil, fmt.Errorf("containing step %s: %w", name, err)
	}
	step := &Group{job: g, backend: inner, limits: limits}
	if g.steps == nil {
		g.steps = map[*Group]struct{}{}
	}
	g.steps[step] = struct{}{}
	return step, nil
}

// openSteps returns the step itself, or a job's steps, if not closed.
func (g *Group) openSteps() []*Group {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	if g != g.job && !g.closed {
		return []*Group{g}
	}
	return slices.Collect(maps.Keys(g.steps))
}

// CPUs returns the CPUs that the group's tasks may run on, or none if that is all.
func (g *Group) CPUs() []int { return g.limits.CPUs }

// Mark returns the soft RLIMIT_LOCKS that the step's tasks must be given, if its backend knows them by that.
func (g *Group) Mark() (mark uint64, needed bool) {
	if tracked, ok := g.backend.(*subreaperGroup); ok && tracked.owner.canMark {
		return tracked.mark, true
	}
	return 0, false
}

// Fork calls fork, which must start one child with attr, so that the child is born inside a step's group. The calling thread
// may be moved there too, so it must be one that is thrown away afterwards. Call reap once the child has ended.
func (g *Group) Fork(attr *syscall.SysProcAttr, fork func() (pid int, err error)) (reap func() proc.Exit, err error) {
	if g == g.job {
		return nil, errors.New("a task starts in a step's cgroup, not a job's")
	}
	g.job.forking.RLock()
	defer g.job.forking.RUnlock()
	if g.closed {
		return nil, ErrClosed
	}
	if err := g.backend.enter(attr); err != nil {
		return nil, fmt.Errorf("entering the cgroup: %w", err)
	}
	pid, err := fork()
	if err != nil {
		return nil, err
	}
	if tracked, ok := g.backend.(*subreaperGroup); ok {
		tracked.adopt(pid)
		return func() proc.Exit { return tracked.reapTask(pid) }, nil
	}
	return func() proc.Exit { return proc.Reap(pid) }, nil
}

// Spare leaves one process of a step out of Pids, and so out of every signal and kill, until Spare is called with 0. That is
// the step's helper, which must outlive the tasks to report how they ended. What it uses still counts.
func (g *Group) Spare(pid int) {
	g.spared.Store(int64(pid))
	if tracked, ok := g.backend.(*subreaperGroup); ok {
		tracked.spared.Store(int64(pid))
	}
}

// Pids lists the live processes.
func (g *Group) Pids() []int {
	var pids []int
	for _, step := range g.openSteps() {
		pids = append(pids, without(step.backend.pids(), &step.spared)...)
	}
	return pids
}

func without(pids []int, spared *atomic.Int64) []int {
	return slices.DeleteFunc(pids, func(pid int) bool { return int64(pid) == spared.Load() })
}

// Signal sends sig to every process, once.
func (g *Group) Signal(sig syscall.Signal) {
	g.job.forking.Lock()
	defer g.job.forking.Unlock()
	signalAll(g.Pids(), sig)
}

// Freeze stops every process, as SIGSTOP does, until Thaw.
func (g *Group) Freeze() {
	g.job.forking.Lock()
	defer g.job.forking.Unlock()
	signalUntilStable(g.Pids, syscall.SIGSTOP)
}

// Thaw continues every process: children first, so that a shell does not notice the stop.
func (g *Group) Thaw() {
	pids := g.Pids()
	slices.Reverse(pids)
	signalAll(pids, syscall.SIGCONT)
}

// Kill kills every process and returns when none is left. If ctx ends first it
// returns ctx's error, and Pids names those that are slow to die.
func (g *Group) Kill(ctx context.Context) error { return drain(ctx, g.Pids, true) }

// WaitEmpty returns when no process is left, or with ctx's error.
func (g *Group) WaitEmpty(ctx context.Context) error { return drain(ctx, g.Pids, false) }

// Usage reports the use so far; after Close, the final use.
func (g *Group) Usage() Usage {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	return g.usage()
}

func (g *Group) usage() Usage {
	if g.closed {
		return g.past
	}
	u := g.backend.usage()
	u.add(g.past)
	for step := range g.steps {
		u.add(step.usage())
	}
	return u
}

// Close gives up a group that Kill has emptied, and returns its final usage.
// Closing a job closes its steps. A second Close only returns the usage again.
func (g *Group) Close() Usage {
	g.job.forking.Lock()
	defer g.job.forking.Unlock()
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	g.close()
	return g.past
}

func (g *Group) close() {
	if g.closed {
		return
	}
	for step := range g.steps {
		step.close()
	}
	g.past = g.usage()
	g.past.Memory = 0
	g.closed = true
	g.backend.remove()
	if g != g.job {
		g.job.past.add(g.past)
		delete(g.job.steps, g)
	}
}
