package cgroup

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// maxHandles bounds the descriptors that all handles keep, as every fork copies them.
const maxHandles = 512

var keptHandles atomic.Int32

// handles keeps a v1 cgroup's small files open between uses: to open one costs several times more than to use it.
type handles struct {
	mu     sync.Mutex
	open   map[string]int
	closed bool
}

func (h *handles) use(path string, mode int, fn func(fd int) error) (err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	fd, kept := h.open[path]
	if kept {
		return fn(fd)
	}
	if fd, err = unix.Open(path, mode|unix.O_CLOEXEC, 0); err != nil {
		return err
	}
	if h.closed || keptHandles.Load() >= maxHandles {
		defer unix.Close(fd)
		return fn(fd)
	}
	if h.open == nil {
		h.open = map[string]int{}
	}
	h.open[path] = fd
	keptHandles.Add(1)
	return fn(fd)
}

// read returns a file of a few lines, or "". The mode must allow any write to the same file.
func (h *handles) read(path string, mode int) (text string) {
	_ = h.use(path, mode, func(fd int) error {
		var buf [256]byte
		n, err := unix.Pread(fd, buf[:], 0)
		text = string(buf[:max(n, 0)])
		return err
	})
	return text
}

// zero writes 0, which resets a counter, or in a list of tasks stands for the calling thread.
func (h *handles) zero(path string) error {
	err := h.use(path, unix.O_RDWR, func(fd int) error {
		_, err := unix.Pwrite(fd, []byte("0"), 0)
		return err
	})
	if err != nil {
		return &os.PathError{Op: "write 0 to", Path: path, Err: err}
	}
	return nil
}

// close gives up the descriptors. Unless it is final, files are kept open again from their next use.
func (h *handles) close(final bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, fd := range h.open {
		_ = unix.Close(fd)
		keptHandles.Add(-1)
	}
	h.open, h.closed = nil, final
}
