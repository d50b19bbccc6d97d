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

// ErrClosed reports the use of a group after Close.
var ErrClosed = errors.New("the cgroup is closed")

// Group holds the processes of a job or of a step. What is done to a job's
// group is done to all its steps.
type Group struct {
	manager  *Manager
	job      *Group // itself for a job
	backend  backendGroup
	limits   Limits
	settings settings

	// Between fork and exec a child shares our memory and holds up the Go runtime, so a SIGSTOP then would freeze the
	// keeper too. Fork holds forking for reading, and whatever sends signals holds it for writing. Only the job's is used.
	forking sync.RWMutex
	// spared is the pid of the step's helper, or 0.
	spared atomic.Int64

	// reapedTraffic is the bytes of files that the processes which we have reaped read and wrote.
	reapedTraffic atomic.Int64

	mu     sync.Mutex // only the job's is used
	closed bool
	// used is a step's usage as last measured, and that of a job's closed steps.
	used Usage
	// seen and activity are what the last round found of a step, and tell is from OnProcessLimit.
	seen     bool
	activity int64
	tell     func(ProcessLimit)
	// tellOfKill is from OnOOMKill.
	tellOfKill func()

	*jobState // nil for a step
}

// jobState is the part of a Group that only a job has.
type jobState struct {
	// policy is the one under which the job began.
	policy *Policy
	// share is the bytes that the job may count on.
	share int64
	// first says that the kernel is to kill in this job before any other.
	first atomic.Bool

	// The job's lock guards these. leftMemory says that a closed step still holds memory: files in tmpfs.
	steps        map[*Group]struct{}
	leftMemory   bool
	refusedForks int

	// These belong to the rounds.
	heldBefore int64
	dying      []int
	// triedAt is the last search for a process to kill, and hopefulAt the last that found one or was the first in a while.
	triedAt, hopefulAt time.Time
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
	if !g.limits.Borrows && g.limits.Memory > 0 && limits.Memory >= g.limits.Memory {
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
	step := &Group{manager: g.manager, job: g, limits: limits, settings: g.policy.settings(limits)}
	err := g.manager.mending(g, func() (err error) {
		step.backend, err = g.backend.newStep(uniqueName(name), step.settings)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("containing step %s: %w", name, err)
	}
	g.steps[step] = struct{}{}
	return step, nil
}

// openSteps returns the step itself, or a job's steps, if not closed.
func (g *Group) openSteps() []*Group {
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	switch {
	case g.closed:
		return nil
	case g != g.job:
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

// UserProcesses returns the RLIMIT_NPROC that the step's tasks must not exceed, or 0. Where no cgroup limits all jobs together,
// that does: the kernel compares all of a user's processes with the limit of the one that forks, so the daemons still can.
func (g *Group) UserProcesses() int {
	if backend := g.manager.backend; backend.enforces() && backend.abilities().limitsProcesses {
		return 0
	}
	return g.manager.processes
}

// Fork calls fork, which must start one child with attr, so that the child is born inside a step's group. The calling thread
// may be moved there too, so it must be one that is thrown away afterwards. Call reap once the child has ended.
//
// Under cgroups v2 before Linux 5.7 the child is moved in just after its birth, so it must start nothing until Fork returns.
func (g *Group) Fork(attr *syscall.SysProcAttr, fork func() (pid int, err error)) (reap func() proc.Exit, err error) {
	if g == g.job {
		return nil, errors.New("a task starts in a step's cgroup, not a job's")
	}
	g.job.forking.RLock()
	defer g.job.forking.RUnlock()
	if g.closed {
		return nil, ErrClosed
	}
	if err := g.manager.mending(g.job, func() error { return g.backend.enter(attr) }); err != nil {
		return nil, fmt.Errorf("entering the cgroup: %w", err)
	}
	pid, err := fork()
	if err != nil {
		return nil, err
	}
	if err := g.backend.adopt(pid); err != nil {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it is ours, and not yet reaped
		proc.Reap(pid)
		return nil, fmt.Errorf("entering the cgroup: %w", err)
	}
	return func() proc.Exit {
		exit := g.backend.reap(pid)
		g.reapedTraffic.Add(exit.ReadBytes + exit.WrittenBytes)
		return exit
	}, nil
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

// Close gives up a group that Kill has emptied, and returns its final usage.
// Closing a job closes its steps. A second Close only returns the usage again.
func (g *Group) Close() Usage {
	g.job.forking.Lock()
	defer g.job.forking.Unlock()
	g.job.mu.Lock()
	defer g.job.mu.Unlock()
	g.close()
	return g.used
}

func (g *Group) close() {
	if g.closed {
		return
	}
	if g == g.job {
		for step := range g.steps {
			step.close()
		}
		g.manager.forget(g)
		if g.leftMemory {
			g.manager.leftMemory.Store(true)
		}
	} else {
		g.measure(&survey{})
		g.job.leftMemory = g.job.leftMemory || g.used.Memory >= slight && g.manager.backend.enforces()
		g.used.Memory = 0
		g.job.used.add(g.used)
		delete(g.job.steps, g)
	}
	g.closed = true
	g.backend.remove()
}
