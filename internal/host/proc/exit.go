package proc

import (
	"errors"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Exit is how a process ended, with what it and the children that it waited for used.
type Exit struct {
	Status       syscall.WaitStatus
	User, System time.Duration
	// MaxRSS is in bytes. It is 0 if too small to be told from that of this process, which forked it.
	MaxRSS      int64
	MajorFaults int64
	// These are set only by Traffic.Reap.
	ReadBytes, WrittenBytes int64
}

// AnyChild stands for a pid in AwaitChild.
const AnyChild = -1

// AwaitChild waits for the end of a child, and leaves it to be reaped. It returns the child's pid, or 0 if there is no such
// child. It holds a thread meanwhile.
func AwaitChild(pid int) int {
	kind := unix.P_PID
	if pid == AnyChild {
		kind = unix.P_ALL
	}
	// In a siginfo_t of a 64-bit machine, the pid follows three ints and a gap.
	var info struct {
		_   [4]int32
		pid int32
		_   [108]byte
	}
	for errors.Is(unix.Waitid(kind, pid, (*unix.Siginfo)(unsafe.Pointer(&info)), unix.WEXITED|unix.WNOWAIT, nil), unix.EINTR) {
	}
	return int(info.pid)
}

// Reap waits for a child. It holds a thread meanwhile, so callers first learn, from a pidfd, that the child has ended.
//
//nolint:unconvert // the fields of Rusage are narrower on some machines
func Reap(pid int) Exit {
	var status syscall.WaitStatus
	var used, ours syscall.Rusage
	for {
		if _, err := syscall.Wait4(pid, &status, 0, &used); !errors.Is(err, syscall.EINTR) {
			break
		}
	}
	exit := Exit{
		Status: status, User: time.Duration(used.Utime.Nano()), System: time.Duration(used.Stime.Nano()),
		MajorFaults: int64(used.Majflt),
	}
	// A child's peak starts at our own size, so only a larger figure is its own.
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &ours); err == nil && used.Maxrss > ours.Maxrss {
		exit.MaxRSS = int64(used.Maxrss) << 10
	}
	return exit
}
