package launch

import (
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// A task needs its own pid in SLURM_TASK_PID, and limits that would cripple the helper, such as a small address space. Both
// can be set only between fork and exec, where syscall.ForkExec runs no code of ours. To start this binary once more for each
// task would cost ten times as much as a fork. So this file forks by itself.
//
// The child is a copy of one thread of a Go program, without the runtime's others. It must not allocate, grow its stack, or
// write a pointer. So all that it needs is laid out beforehand, and it makes only raw system calls.

// stage is what a child was doing when it failed.
type stage uint8

const (
	stageSession stage = iota
	stageDescriptors
	stageBind
	stageBindMemory
	stageLimits
	stageChdir
	stageExec
)

func (s stage) String() string {
	return [...]string{"setsid", "dup", "sched_setaffinity", "set_mempolicy", "setrlimit", "chdir", "execve"}[s]
}

// childFailure is what a child writes to its parent if it cannot exec.
type childFailure struct {
	stage stage
	errno uint8
}

// childPlan is all that a child needs.
type childPlan struct {
	path, dir *byte
	// argv and env end with nil.
	argv, env []*byte
	// pid is the value of the variable in env that the child writes its pid to. It is all zero bytes, and has room for any pid.
	pid []byte
	// descriptors[i] becomes descriptor i.
	descriptors []uintptr
	// terminal makes descriptor 0 the controlling terminal of a new session.
	terminal bool
	cpus     proc.CPUMask
	// domains are the NUMA nodes that memoryPolicy applies to.
	domains      proc.CPUMask
	memoryPolicy uintptr
	limits       []limit
	// failures is the pipe for a childFailure. It closes at exec.
	failures uintptr
	// unprivileged drops the capability that an ordinary user's helper has in its user namespace.
	unprivileged bool
}

type limit struct {
	resource uintptr
	to       unix.Rlimit
}

// The kernel has 64 signals, and takes the size of a set of them in bytes.
const (
	signalCount = 64
	sigsetSize  = signalCount / 8
)

// fork returns the child's pid. Signals are blocked meanwhile, as the runtime's handlers must not run in the child.
func (p *childPlan) fork() (int, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, before := ^uint64(0), uint64(0)
	setSignalMask(&all, &before)
	pid, errno := p.forkAndExec()
	setSignalMask(&before, nil)
	if errno != 0 {
		return 0, errno
	}
	return int(pid), nil
}

//go:nosplit
//go:norace
func setSignalMask(mask, before *uint64) {
	_, _, _ = syscall.RawSyscall6(unix.SYS_RT_SIGPROCMASK, unix.SIG_SETMASK,
		uintptr(unsafe.Pointer(mask)), uintptr(unsafe.Pointer(before)), sigsetSize, 0, 0)
}

// call is a system call with no pointer among its arguments, or only pointers that the plan keeps alive. No stack can move
// meanwhile, as every caller is nosplit.
//
//go:nosplit
//go:norace
func call(number, a, b, c, d uintptr) (uintptr, syscall.Errno) {
	result, _, errno := syscall.RawSyscall6(number, a, b, c, d, 0, 0)
	return result, errno
}

// forkAndExec returns only in the parent.
//
//go:nosplit
//go:norace
//go:noinline
func (p *childPlan) forkAndExec() (uintptr, syscall.Errno) {
	if pid, errno := call(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0, 0); pid != 0 || errno != 0 {
		return pid, errno
	}
	at, errno := p.exec()
	failure := childFailure{at, uint8(errno)}
	_, _ = call(unix.SYS_WRITE, p.failures, uintptr(unsafe.Pointer(&failure)), unsafe.Sizeof(failure), 0)
	for {
		_, _ = call(unix.SYS_EXIT_GROUP, 127, 0, 0, 0)
	}
}

// exec returns only if it fails.
//
//go:nosplit
//go:norace
func (p *childPlan) exec() (stage, syscall.Errno) {
	if errno := p.placeDescriptors(); errno != 0 {
		return stageDescriptors, errno
	}
	if errno := p.leadGroup(); errno != 0 {
		return stageSession, errno
	}
	if errno := p.cpus.Bind(); errno != 0 {
		return stageBind, errno
	}
	if errno := p.domains.BindMemory(p.memoryPolicy); errno != 0 {
		return stageBindMemory, errno
	}
	for i := range p.limits {
		l := &p.limits[i]
		if _, errno := call(unix.SYS_PRLIMIT64, 0, l.resource, uintptr(unsafe.Pointer(&l.to)), 0); errno != 0 {
			return stageLimits, errno
		}
	}
	if p.unprivileged {
		header, none := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, [2]unix.CapUserData{}
		_, _ = call(unix.SYS_CAPSET, uintptr(unsafe.Pointer(&header)), uintptr(unsafe.Pointer(&none)), 0, 0)
	}
	p.writePid()
	// From here on a signal can end the child, which matters if its disk hangs.
	resetSignals()
	if _, errno := call(unix.SYS_CHDIR, uintptr(unsafe.Pointer(p.dir)), 0, 0, 0); errno != 0 {
		return stageChdir, errno
	}
	_, errno := call(unix.SYS_EXECVE,
		uintptr(unsafe.Pointer(p.path)), uintptr(unsafe.Pointer(&p.argv[0])), uintptr(unsafe.Pointer(&p.env[0])), 0)
	return stageExec, errno
}

// placeDescriptors first moves up any descriptor that is in the way, which would be closed by another taking its number.
//
//go:nosplit
//go:norace
func (p *childPlan) placeDescriptors() (errno syscall.Errno) {
	count := uintptr(len(p.descriptors))
	if p.failures < count {
		if p.failures, errno = call(unix.SYS_FCNTL, p.failures, unix.F_DUPFD_CLOEXEC, count, 0); errno != 0 {
			return errno
		}
	}
	for i, fd := range p.descriptors {
		if fd < count {
			if p.descriptors[i], errno = call(unix.SYS_FCNTL, fd, unix.F_DUPFD_CLOEXEC, count, 0); errno != 0 {
				return errno
			}
		}
	}
	for i, fd := range p.descriptors {
		if _, errno = call(unix.SYS_DUP3, fd, uintptr(i), 0, 0); errno != 0 {
			return errno
		}
	}
	return 0
}

// leadGroup gives the child a process group. A session for each task would give each its own scheduler group too, which slows
// MPI ranks that yield, so only a terminal gets one.
//
//go:nosplit
//go:norace
func (p *childPlan) leadGroup() (errno syscall.Errno) {
	if !p.terminal {
		_, errno = call(unix.SYS_SETPGID, 0, 0, 0, 0)
	} else if _, errno = call(unix.SYS_SETSID, 0, 0, 0, 0); errno == 0 {
		_, errno = call(unix.SYS_IOCTL, 0, unix.TIOCSCTTY, 0, 0)
	}
	return errno
}

//go:nosplit
//go:norace
func (p *childPlan) writePid() {
	pid, _ := call(unix.SYS_GETPID, 0, 0, 0, 0)
	digits := 0
	for rest := pid; rest > 0; rest /= 10 {
		digits++
	}
	for ; digits > 0; pid /= 10 {
		digits--
		p.pid[digits] = '0' + byte(pid%10)
	}
}

// resetSignals gives every signal its default action, and unblocks it.
//
//go:nosplit
//go:norace
func resetSignals() {
	var byDefault [4]uint64 // a struct sigaction with SIG_DFL
	for signal := uintptr(1); signal <= signalCount; signal++ {
		_, _ = call(unix.SYS_RT_SIGACTION, signal, uintptr(unsafe.Pointer(&byDefault)), 0, sigsetSize)
	}
	setSignalMask(&byDefault[0], nil)
}
