// Package pidfd waits for the end of a process, which need not be a child.
package pidfd

import (
	"bytes"
	"context"
	"errors"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"
)

// Process refers to one process, even once its pid has passed to another. Go's poller can wait on it, so a host with thousands
// of steps needs no thread for each.
type Process struct {
	file *os.File
	// polled means that file is /proc/PID/status, as there are no pidfds before Linux 5.3. It too stays with its process.
	polled bool
}

// New takes over a descriptor from clone or pidfd_open.
func New(fd int) Process {
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return Process{file: os.NewFile(uintptr(fd), "pidfd")}
}

// Open returns os.ErrProcessDone for a process that has gone, or is in another PID namespace.
func Open(pid int) (Process, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err == nil {
		return New(fd), nil
	} else if errors.Is(err, unix.ESRCH) || pid <= 0 {
		return Process{}, os.ErrProcessDone
	}
	file, err := os.Open("/proc/" + strconv.Itoa(pid) + "/status")
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.ESRCH) {
		err = os.ErrProcessDone
	}
	return Process{file: file, polled: true}, err
}

// Wait returns when the process has ended, or ctx has.
func (p Process) Wait(ctx context.Context) {
	if p.polled {
		for pause := 100 * time.Microsecond; ctx.Err() == nil && p.runs(); pause = min(2*pause, 50*time.Millisecond) {
			time.Sleep(pause)
		}
		return
	}
	conn, err := p.file.SyscallConn()
	if err != nil {
		return
	}
	stop := context.AfterFunc(ctx, func() { _ = p.file.SetReadDeadline(time.Unix(1, 0)) })
	defer stop()
	_ = conn.Read(func(fd uintptr) (ended bool) {
		for {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
}

func (p Process) runs() bool {
	status := make([]byte, 16<<10)
	n, _ := p.file.ReadAt(status, 0) // it fails once the process has been reaped
	// A main thread that ends before the others shows as a zombie too.
	return n > 0 && (!bytes.Contains(status, []byte("\nState:\tZ")) || !bytes.Contains(status, []byte("\nThreads:\t1\n")))
}

// Close gives up the descriptor.
func (p Process) Close() { p.file.Close() }
