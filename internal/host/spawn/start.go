package spawn

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// launch is one task on its way to a process.
type launch struct {
	Task
	step   *Container
	limits []limitChange
}

// errNeedsLauncher says that nothing was started and that the launcher should be used.
var errNeedsLauncher = errors.New("this task needs the launcher")

// Start starts a task in a step's container, in a process group of its own. A
// directory or program that cannot be used gives an *ExecError.
func (c *Container) Start(t Task) (*Process, error) {
	if c == c.job {
		return nil, errors.New("a task starts in a step's container, not a job's")
	}
	if len(t.Argv) == 0 {
		return nil, errors.New("a task needs a command")
	}
	t.Dir = cmp.Or(t.Dir, "/")
	if len(t.CPUs) == 0 {
		t.CPUs = c.limits.CPUs
	}
	if tracked, ok := c.group.(*treeGroup); ok {
		t.Rlimits = append(slices.Clip(t.Rlimits), tracked.marks()...)
	}
	limits, lowered, err := limitChanges(t.Rlimits)
	if err != nil {
		return nil, err
	}
	l := &launch{Task: t, step: c, limits: limits}
	p, err := l.start()
	// A script that was just written is busy while a sibling that has yet to exec holds its descriptor.
	for pause := 200 * time.Microsecond; errors.Is(err, syscall.ETXTBSY) && pause < time.Second; pause *= 2 {
		time.Sleep(pause)
		p, err = l.start()
	}
	if err != nil {
		return nil, err
	}
	p.Lowered = lowered
	return p, nil
}

func (l *launch) start() (*Process, error) {
	if p, err := l.startDirect(); !errors.Is(err, errNeedsLauncher) {
		return p, err
	}
	return l.startWithLauncher()
}

// descriptors returns the child's descriptor table.
func (l *launch) descriptors() []uintptr {
	fds := make([]uintptr, max(3, len(l.Files)))
	for i := range fds {
		if i < len(l.Files) && l.Files[i] != nil {
			fds[i] = l.Files[i].Fd()
		} else {
			fds[i] = l.step.host.devNull.Fd()
		}
	}
	return fds
}

// renameHost gives the launch thread the task's host name, which takes privilege.
func (l *launch) renameHost() bool {
	return l.Hostname == "" || unix.Unshare(unix.CLONE_NEWUTS) == nil && unix.Sethostname([]byte(l.Hostname)) == nil
}

// fork runs path inside the step's container. It must be called on a thread of
// its own. The hook, if any, runs before the container can be signalled; when it
// fails the child is killed.
func (l *launch) fork(path string, argv []string, attr *syscall.ProcAttr, hook func(pid int) error) (*Process, error) {
	l.step.job.forking.RLock()
	defer l.step.job.forking.RUnlock()
	if l.step.closed {
		return nil, ErrClosed
	}
	if err := l.step.group.enter(attr.Sys); err != nil {
		return nil, fmt.Errorf("entering the container: %w", err)
	}
	if err := setAffinity(l.CPUs); err != nil {
		return nil, fmt.Errorf("binding to CPUs %v: %w", l.CPUs, err)
	}
	pidfd := -1
	attr.Sys.PidFD = &pidfd
	// A session per task would give each its own scheduler group, which slows MPI ranks that yield.
	attr.Sys.Setpgid, attr.Sys.Setsid, attr.Sys.Setctty = !l.Terminal, l.Terminal, l.Terminal
	pid, err := syscall.ForkExec(path, argv, attr)
	runtime.KeepAlive(l.Files)
	if err != nil {
		return nil, execError(OpExec, path, err)
	}
	if pidfd < 0 {
		err = errors.New("this kernel has no pidfd: Linux 5.3 or later is needed")
	} else if hook != nil {
		err = hook(pid)
	}
	if err != nil {
		_ = syscall.Kill(pid, syscall.SIGKILL)
		reapChild(pid)
		_ = unix.Close(pidfd)
		return nil, err
	}
	return watch(pid, pidfd, l.step.group), nil
}

// setAffinity binds the calling thread. Unlike unix.CPUSet, it has no highest CPU.
func setAffinity(cpus []int) error {
	if len(cpus) == 0 {
		return nil
	}
	if slices.Min(cpus) < 0 {
		return os.ErrInvalid
	}
	mask := make([]uint64, slices.Max(cpus)/64+1)
	for _, cpu := range cpus {
		mask[cpu/64] |= 1 << (cpu % 64)
	}
	if _, _, errno := unix.Syscall(unix.SYS_SCHED_SETAFFINITY, 0, uintptr(8*len(mask)), uintptr(unsafe.Pointer(&mask[0]))); errno != 0 {
		return errno
	}
	return nil
}
