package spawn

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a started task.
type Process struct {
	// Pid is also the id of the task's process group.
	Pid int
	// Lowered holds the rlimits that were asked above the hard limit, with the value given instead.
	Lowered []Rlimit

	pidfd *os.File
	done  chan struct{}
	exit  Exit
}

// Exit is how a task ended, with what it and the children that it waited for used.
type Exit struct {
	Status       syscall.WaitStatus
	User, System time.Duration
	// MaxRSS is in bytes. It is 0 if too small to be told from the starting process's.
	MaxRSS                  int64
	MajorFaults             int64
	ReadBytes, WrittenBytes int64
}

// Done is closed when the task has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait blocks until the task has ended. It may be called often, or never.
func (p *Process) Wait() Exit {
	<-p.done
	return p.exit
}

// Ending reports whether the task has begun to exit. That is before any other process can tell, by a closed socket for one.
func (p *Process) Ending() bool {
	stat, found := readStat(p.Pid)
	select {
	case <-p.done:
		return true
	default:
		return !found || stat.exiting
	}
}

// Signal sends sig to the task alone, unless it has ended.
func (p *Process) Signal(sig syscall.Signal) {
	if conn, err := p.pidfd.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), sig, nil, 0) })
	}
}

// watch takes charge of a child, which it reaps when the poller says that it has ended.
func watch(pid, pidfd int, g group) *Process {
	p := &Process{Pid: pid, pidfd: pollable(pidfd), done: make(chan struct{})}
	reap := reapChild
	if tracked, ok := g.(*treeGroup); ok {
		tracked.adopt(pid)
		reap = tracked.reapTask
	}
	go func() {
		awaitReadable(p.pidfd)
		p.exit = reap(pid)
		close(p.done)
		p.pidfd.Close()
	}()
	return p
}

//nolint:unconvert // the fields of Rusage are narrower on some machines
func reapChild(pid int) (exit Exit) {
	var used, ours syscall.Rusage
	for {
		if _, err := syscall.Wait4(pid, &exit.Status, 0, &used); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	const block = 512
	exit.User, exit.System = time.Duration(used.Utime.Nano()), time.Duration(used.Stime.Nano())
	exit.MajorFaults, exit.ReadBytes, exit.WrittenBytes = int64(used.Majflt), int64(used.Inblock)*block, int64(used.Oublock)*block
	// A child's peak starts at our own size, so only a larger figure is its own.
	if syscall.Getrusage(syscall.RUSAGE_SELF, &ours) == nil && used.Maxrss > ours.Maxrss {
		exit.MaxRSS = int64(used.Maxrss) << 10
	}
	return exit
}

func pollable(pidfd int) *os.File {
	_, _ = unix.FcntlInt(uintptr(pidfd), unix.F_SETFL, unix.O_NONBLOCK)
	return os.NewFile(uintptr(pidfd), "pidfd")
}

// awaitReadable parks the goroutine until the pidfd's process has ended or its deadline has passed.
func awaitReadable(pidfd *os.File) {
	if conn, err := pidfd.SyscallConn(); err == nil {
		_ = conn.Read(func(fd uintptr) bool {
			for {
				if n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0); !errors.Is(err, unix.EINTR) {
					return n > 0
				}
			}
		})
	}
}

// awaitExit waits for the end of any process, or of ctx.
func awaitExit(ctx context.Context, pid int) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return
	}
	pidfd := pollable(fd)
	defer pidfd.Close()
	defer context.AfterFunc(ctx, func() { _ = pidfd.SetReadDeadline(time.Unix(1, 0)) })()
	awaitReadable(pidfd)
}
