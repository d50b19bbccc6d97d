package launch

import (
	"os"
	"sync"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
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
			o.s.step.abort(&api.Exit{Code: 1}, err.Error())
		}
	}
}

// notice writes a message of our own among the task's output. It never waits.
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
	o.s.step.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Output{Output: output}})
}

// credit is how many more bytes of output a node may send. srun returns credit as it writes. So when srun is slow, the tasks'
// pipes fill and the tasks wait, and our memory does not grow.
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
