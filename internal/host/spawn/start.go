// Package spawn starts tasks. It owns every change of user identity.
//
// Go cannot run code between fork and exec, where a task must get its user, limits and directory. So there are two ways to
// start one. The launcher (launcher.go) is this binary run again, which sets all that up in itself and then execs the program.
// The direct way (direct.go) costs a fifth as much, and serves only tasks of the keeper's own user.
package spawn

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Spawner starts tasks. It is safe for concurrent use.
type Spawner struct {
	devNull *os.File
	// The system has refused these once, so they are not tried again.
	noDirect, noUserNamespace atomic.Bool
}

// New prepares this process to start tasks.
func New() (*Spawner, error) {
	devNull, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	// Tasks would inherit an ignored signal, as under nohup, but not a caught one.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	return &Spawner{devNull: devNull}, nil
}

// Close leaves the tasks running.
func (s *Spawner) Close() { s.devNull.Close() }

// launch is one task on its way to a process.
type launch struct {
	Task
	spawner *Spawner
	step    *cgroup.Group
	limits  []limitChange
}

// errNeedsLauncher says that nothing was started and that the launcher should be used.
var errNeedsLauncher = errors.New("this task needs the launcher")

// Start starts a task in a step's cgroup, in a process group of its own. A
// directory or program that cannot be used gives an *ExecError.
func (s *Spawner) Start(step *cgroup.Group, t Task) (*Process, error) {
	if len(t.Argv) == 0 {
		return nil, errors.New("a task needs a command")
	}
	t.Dir = cmp.Or(t.Dir, "/")
	if len(t.CPUs) == 0 {
		t.CPUs = step.CPUs()
	}
	if mark, needed := step.Mark(); needed {
		t.Rlimits = append(slices.Clip(t.Rlimits), Rlimit{unix.RLIMIT_LOCKS, mark})
	}
	limits, lowered, err := limitChanges(t.Rlimits)
	if err != nil {
		return nil, err
	}
	l := &launch{Task: t, spawner: s, step: step, limits: limits}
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
			fds[i] = l.spawner.devNull.Fd()
		}
	}
	return fds
}

// renameHost gives the calling thread the task's host name, and reports false if we lack the privilege.
func (l *launch) renameHost() bool {
	if l.Hostname == "" {
		return true
	}
	if err := unix.Unshare(unix.CLONE_NEWUTS); err != nil {
		return false
	}
	return unix.Sethostname([]byte(l.Hostname)) == nil
}

// fork runs path inside the step's cgroup. It must be called on a thread that is then thrown away.
// The hook, if any, runs before the cgroup can be signalled. If it fails, the child is killed.
func (l *launch) fork(path string, argv []string, attr *syscall.ProcAttr, hook func(pid int) error) (*Process, error) {
	pid, pidfd := 0, -1
	attr.Sys.PidFD = &pidfd
	// A session per task would give each its own scheduler group, which slows MPI ranks that yield.
	attr.Sys.Setpgid, attr.Sys.Setsid, attr.Sys.Setctty = !l.Terminal, l.Terminal, l.Terminal
	reap, err := l.step.Fork(attr.Sys, func() (_ int, err error) {
		if err := setAffinity(l.CPUs); err != nil {
			return 0, fmt.Errorf("binding to CPUs %v: %w", l.CPUs, err)
		}
		pid, err = syscall.ForkExec(path, argv, attr)
		runtime.KeepAlive(l.Files)
		if err != nil {
			return 0, execError(OpExec, path, err)
		}
		if pidfd < 0 {
			err = errors.New("this kernel has no pidfd: Linux 5.3 or later is needed")
		} else if hook != nil {
			err = hook(pid)
		}
		if err != nil {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			proc.Reap(pid)
			_ = unix.Close(pidfd)
		}
		return pid, err
	})
	if err != nil {
		return nil, err
	}
	return watch(pid, pidfd, reap), nil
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
	_, _, errno := unix.Syscall(unix.SYS_SCHED_SETAFFINITY, 0, uintptr(8*len(mask)), uintptr(unsafe.Pointer(&mask[0])))
	if errno != 0 {
		return errno
	}
	return nil
}
