package spawn

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"
)

// Limits is what a container's processes may use. The zero value limits nothing.
type Limits struct {
	// CPUs holds the kernel's CPU numbers. A step with none has its job's.
	CPUs []int
	// Memory is in bytes. A step is also held to its job's limit.
	Memory int64
	// HiddenDevices are device files that cannot be opened: the GPUs of others.
	// A step also loses those hidden from its job.
	HiddenDevices []string
}

// Usage is what a container's processes, living and dead, have used.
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

// ErrClosed reports the use of a container after Close.
var ErrClosed = errors.New("the container is closed")

// Container holds the processes of a job or of a step. What is done to a job's
// container is done to all its steps.
type Container struct {
	host   *Host
	job    *Container // itself for a job
	group  group
	limits Limits

	// forking is read-held while a child is between fork and exec, where a stop
	// signal would stall the Go runtime. Only the job's is used.
	forking sync.RWMutex

	mu     sync.Mutex // only the job's is used
	steps  map[*Container]struct{}
	closed bool
	past   Usage // of closed steps; once closed, the container's final usage
}

// NewStep makes a step's container inside a job's.
func (c *Container) NewStep(name string, limits Limits) (*Container, error) {
	if c != c.job {
		return nil, errors.New("a step's container cannot hold another")
	}
	if err := checkName(name); err != nil {
		return nil, err
	}
	if len(limits.CPUs) == 0 {
		limits.CPUs = c.limits.CPUs
	}
	if c.limits.Memory > 0 && limits.Memory >= c.limits.Memory {
		limits.Memory = 0 // the job's limit binds first
	}
	hidden := slices.Concat(limits.HiddenDevices, c.limits.HiddenDevices)
	slices.Sort(hidden)
	limits.HiddenDevices = slices.Compact(hidden)

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, ErrClosed
	}
	g, err := c.group.newStep(uniqueName(name), limits)
	if err != nil {
		return nil, fmt.Errorf("containing step %s: %w", name, err)
	}
	step := &Container{host: c.host, job: c, group: g, limits: limits}
	if c.steps == nil {
		c.steps = map[*Container]struct{}{}
	}
	c.steps[step] = struct{}{}
	return step, nil
}

// openSteps returns the step itself, or a job's steps, if not closed.
func (c *Container) openSteps() []*Container {
	c.job.mu.Lock()
	defer c.job.mu.Unlock()
	if c != c.job && !c.closed {
		return []*Container{c}
	}
	return slices.Collect(maps.Keys(c.steps))
}

// Pids lists the live processes.
func (c *Container) Pids() []int {
	var pids []int
	for _, step := range c.openSteps() {
		pids = append(pids, step.group.pids()...)
	}
	return pids
}

// Signal sends sig to every process, once.
func (c *Container) Signal(sig syscall.Signal) {
	c.job.forking.Lock()
	defer c.job.forking.Unlock()
	signalAll(c.Pids(), sig)
}

// Freeze stops every process, as SIGSTOP does, until Thaw.
func (c *Container) Freeze() {
	c.job.forking.Lock()
	defer c.job.forking.Unlock()
	signalUntilStable(c.Pids, syscall.SIGSTOP)
}

// Thaw continues every process: children first, so that a shell does not notice the stop.
func (c *Container) Thaw() {
	pids := c.Pids()
	slices.Reverse(pids)
	signalAll(pids, syscall.SIGCONT)
}

// Kill kills every process and returns when none is left. If ctx ends first it
// returns ctx's error, and Pids names those that are slow to die.
func (c *Container) Kill(ctx context.Context) error { return drain(ctx, c.Pids, true) }

// WaitEmpty returns when no process is left, or with ctx's error.
func (c *Container) WaitEmpty(ctx context.Context) error { return drain(ctx, c.Pids, false) }

// Usage reports the use so far; after Close, the final use.
func (c *Container) Usage() Usage {
	c.job.mu.Lock()
	defer c.job.mu.Unlock()
	return c.usage()
}

func (c *Container) usage() Usage {
	if c.closed {
		return c.past
	}
	u := c.group.usage()
	u.add(c.past)
	for step := range c.steps {
		u.add(step.usage())
	}
	return u
}

// Close gives up a container that Kill has emptied, and returns its final usage.
// Closing a job closes its steps. A second Close only returns the usage again.
func (c *Container) Close() Usage {
	c.job.forking.Lock()
	defer c.job.forking.Unlock()
	c.job.mu.Lock()
	defer c.job.mu.Unlock()
	c.close()
	return c.past
}

func (c *Container) close() {
	if c.closed {
		return
	}
	for step := range c.steps {
		step.close()
	}
	c.past = c.usage()
	c.past.Memory = 0
	c.closed = true
	c.group.remove()
	if c != c.job {
		c.job.past.add(c.past)
		delete(c.job.steps, c)
	}
}

func signalAll(pids []int, sig syscall.Signal) {
	for _, pid := range pids {
		_ = syscall.Kill(pid, sig) // it may have ended by itself
	}
}

// signalUntilStable also reaches the processes born while it works, given a
// signal after which a process forks no more. It returns all that it signalled.
func signalUntilStable(list func() []int, sig syscall.Signal) []int {
	var all []int
	seen := map[int]bool{}
	for {
		fresh := slices.DeleteFunc(list(), func(pid int) bool { return seen[pid] })
		if len(fresh) == 0 {
			return all
		}
		signalAll(fresh, sig)
		for _, pid := range fresh {
			seen[pid] = true
		}
		all = append(all, fresh...)
	}
}

// drain waits, on one process at a time, until list is empty.
func drain(ctx context.Context, list func() []int, kill bool) error {
	for last := 0; ; {
		var pids []int
		if kill {
			pids = signalUntilStable(list, syscall.SIGKILL)
		} else {
			pids = list()
		}
		if len(pids) == 0 {
			return nil
		}
		if pids[0] == last {
			time.Sleep(time.Millisecond) // dead, and about to leave the list
		}
		last = pids[0]
		awaitExit(ctx, last)
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}
