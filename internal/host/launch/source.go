package launch

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A pipe's buffer grows from firstBuffer if its task fills it.
	firstBuffer = 8 << 10
	// LongestLine is the most that it grows to. A longer line is cut.
	LongestLine = 256 << 10
	// maxLeftover bounds the last read of a pipe that a process outside the step still writes to.
	maxLeftover = 4 << 20
	// lineWait is how long the start of a line waits for its end, as a prompt or a progress bar may have none.
	lineWait = 500 * time.Millisecond
	// stdioBlock is the least that a C library writes when its buffer is full. Such a write ends anywhere in a line, and the
	// rest may come much later, so it does wait for it.
	stdioBlock = 4096
)

// source is the helper's end of a pipe or a terminal that tasks write to.
type source struct {
	file *os.File
	// mu keeps a deadline for a line from replacing the one that stopWaiting sets.
	mu     sync.Mutex
	ending bool
}

// stopWaiting makes readAll return once it has read what is in the pipe now. It would otherwise wait for every writer to close,
// and a task may have passed the pipe to a process outside the step.
func (s *source) stopWaiting() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ending = true
	_ = s.file.SetReadDeadline(time.Unix(0, 1))
}

// setDeadline returns false once stopWaiting has been called.
func (s *source) setDeadline(deadline time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ending {
		_ = s.file.SetReadDeadline(deadline)
	}
	return !s.ending
}

// readAll passes what comes to use, which must not keep it. With byLine, it keeps lines whole, but for lineWait.
func (s *source) readAll(byLine bool, use func([]byte)) {
	buffer := make([]byte, firstBuffer)
	// held counts the bytes of a line that has not ended, and leftover those read since stopWaiting.
	held, leftover := 0, 0
	// timed is set while those bytes have a deadline, and full if the last read left more in the pipe.
	timed, full := false, false
	for leftover < maxLeftover {
		n, err := s.file.Read(buffer[held:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			if s.setDeadline(time.Time{}) {
				use(buffer[:held])
				held, timed = 0, false
				continue
			}
			// Go no longer reads. Take what is there without it.
			control(s.file, func(fd int) { n, err = syscall.Read(fd, buffer[held:]) })
			leftover += n
		}
		if n <= 0 {
			break
		}
		held += n
		ready := held
		if byLine {
			ready = bytes.LastIndexAny(buffer[:held], "\r\n") + 1
		}
		block := full || n >= stdioBlock
		full = held == len(buffer)
		if ready == 0 && held == LongestLine {
			ready = held
		}
		if ready > 0 {
			use(buffer[:ready])
			held = copy(buffer, buffer[ready:held])
		}
		switch waits := held > 0 && !block; {
		case waits && (ready > 0 || !timed):
			s.setDeadline(time.Now().Add(lineWait))
			timed = true
		case !waits && timed:
			s.setDeadline(time.Time{})
			timed = false
		}
		if full && len(buffer) < LongestLine {
			buffer = s.grow(buffer)
		}
	}
	if held > 0 {
		use(buffer[:held])
	}
}

func (s *source) grow(buffer []byte) []byte {
	buffer = append(buffer, make([]byte, len(buffer))...)
	if len(buffer) > 64<<10 {
		// The kernel limits the size of a user's pipes in all. If it refuses, the pipe is only slower.
		control(s.file, func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, len(buffer)) })
	}
	return buffer
}
