package keeper

import (
	"bytes"
	"errors"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// A pipe's buffer grows from firstBuffer to lastBuffer if its task fills it. A longer line is cut.
	firstBuffer = 2 << 10
	lastBuffer  = 256 << 10
	// maxLeftover bounds the last read of a pipe that a process outside the step still writes to.
	maxLeftover = 4 << 20
)

// taskOutput is where one output stream of a task leads: to a file on the node, or to srun.
type taskOutput struct {
	s       *streams
	rank    int
	stderr  bool
	discard bool
	file    *os.File
	labels  *step.Labeller
	failed  bool
}

// write passes on the task's own output. It waits while srun is behind.
func (o *taskOutput) write(data []byte) {
	switch {
	case o.file == nil:
		o.send(data, false)
	case !o.failed:
		if o.labels != nil {
			data = o.labels.Append(nil, data)
		}
		if _, err := o.file.Write(data); err != nil {
			o.failed = true
			o.s.local.abort(&api.Exit{Code: 1}, err.Error())
		}
	}
}

// notice writes a message of the keeper's among the task's output. It never waits.
func (o *taskOutput) notice(text string) {
	switch {
	case text == "" || o.s == nil:
	case o.file != nil:
		// Once, without waiting for room in a pipe. There is nowhere else to say it.
		control(o.file, func(fd int) { _, _ = syscall.Write(fd, []byte(text)) })
	default:
		o.send([]byte(text), true)
	}
}

func (o *taskOutput) send(data []byte, notice bool) {
	if o.discard {
		return
	}
	if !notice {
		o.s.credit.spend(int64(len(data)))
	}
	output := &hostpb.TaskOutput{Rank: uint32(o.rank), Stderr: o.stderr, Data: data, Notice: notice}
	o.s.local.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Output{Output: output}})
}

// credit is how many more bytes of output a node may send. srun returns credit as it writes. So when srun is slow, the tasks'
// pipes fill and the tasks wait, and the keeper's memory does not grow.
type credit struct {
	mu      sync.Mutex
	changed sync.Cond
	bytes   int64
}

func (c *credit) add(n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += n
	c.changed.Broadcast()
}

func (c *credit) spend(n int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.bytes <= 0 {
		c.changed.Wait()
	}
	c.bytes -= n
}

// stopWaiting makes readAll return once it has read what is in the pipe now. It would otherwise wait for every writer to close,
// and a task may have passed the pipe to a process outside the step.
func stopWaiting(from *os.File) { _ = from.SetReadDeadline(time.Unix(0, 1)) }

// readAll passes what comes from a pipe or a terminal to use, which must not keep it. With byLine, it passes only whole lines.
func readAll(from *os.File, byLine bool, use func([]byte)) {
	buffer := make([]byte, firstBuffer)
	// held counts the bytes of a line that has not ended, and leftover those read since stopWaiting.
	held, leftover := 0, 0
	for leftover < maxLeftover {
		n, err := from.Read(buffer[held:])
		if errors.Is(err, os.ErrDeadlineExceeded) {
			// stopWaiting was called, so Go no longer reads. Take what is there without it.
			control(from, func(fd int) { n, err = syscall.Read(fd, buffer[held:]) })
			leftover += n
		}
		if n <= 0 {
			break
		}
		held += n
		ready := held
		if byLine {
			ready = bytes.LastIndexByte(buffer[:held], '\n') + 1
		}
		full := held == len(buffer)
		if ready == 0 && held == lastBuffer {
			ready = held
		}
		if ready > 0 {
			use(buffer[:ready])
			held = copy(buffer, buffer[ready:held])
		}
		if full && len(buffer) < lastBuffer {
			larger := make([]byte, 2*len(buffer))
			copy(larger, buffer[:held])
			buffer = larger
			if len(buffer) > 64<<10 {
				// The kernel limits the size of a user's pipes in all. If it refuses, the pipe is only slower.
				control(from, func(fd int) { _, _ = unix.FcntlInt(uintptr(fd), unix.F_SETPIPE_SZ, len(buffer)) })
			}
		}
	}
	if held > 0 {
		use(buffer[:held])
	}
}
