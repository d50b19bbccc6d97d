package stepio

import (
	"io"
	"os"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/base/outfile"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// creditBatch is how much of a node's output is written before the node is told. It is below any node's window.
const creditBatch = 32 << 10

// sink writes the output of one step. Only its receiving goroutine uses it.
type sink struct {
	c       *client
	s       *remoteStep
	writers [2]io.Writer
	// only is the one rank whose stream is shown, or -1.
	only   [2]int
	labels map[[2]uint32]*step.Labeller
	buffer []byte
	// owed is how many bytes of each node's output have been written, and not yet returned to it as credit.
	owed map[uint32]uint32
}

// outputFiles holds files by name, as streams and steps may share one.
type outputFiles map[string]*os.File

func (files outputFiles) close() {
	for _, file := range files {
		file.Close()
	}
}

func fileName(s *remoteStep, pattern string) string {
	return job.FileName(pattern, s.spec.Program.WorkDir, s.allocation.Job,
		job.Place{Step: s.allocation.Step.Id, Node: s.allocation.Shares[0].Node})
}

func (c *client) plainSink(s *remoteStep, labelled bool) *sink {
	k := &sink{c: c, s: s, writers: [2]io.Writer{c.Stdout, c.Stderr}, only: [2]int{-1, -1}, owed: map[uint32]uint32{}}
	if labelled && !c.Terminal {
		k.labels = map[[2]uint32]*step.Labeller{}
	}
	return k
}

func (c *client) newSink(s *remoteStep, files outputFiles) (*sink, error) {
	k := c.plainSink(s, s.spec.Label)
	_, out, errs := step.Routes(s.spec)
	for i, route := range [2]step.Route{out, errs} {
		if route.Pattern == "" || !route.Relayed() {
			continue
		}
		name := fileName(s, route.Pattern)
		if files[name] == nil {
			file, err := outfile.Create(name, s.spec.Program.Append == api.Choice_YES)
			if err != nil {
				return nil, openError([2]string{"stdout", "stderr"}[i], err)
			}
			files[name] = file
		}
		k.writers[i] = files[name]
	}
	return k, nil
}

// write returns an error once for a stream that fails, and drops what follows.
func (k *sink) write(node uint32, out *hostpb.TaskOutput) (err error) {
	stream, data := uint32(0), out.Data
	if out.Stderr {
		stream = 1
	}
	switch key := [2]uint32{out.Rank, stream}; {
	case k.only[stream] >= 0 && k.only[stream] != int(out.Rank):
		data = nil
	case out.Notice:
		data = []byte(k.c.lines(string(data)))
	case k.labels != nil:
		if k.labels[key] == nil {
			k.labels[key] = step.NewLabeller(int(out.Rank), len(k.s.world.NodeOfRank))
		}
		k.buffer = k.labels[key].Append(k.buffer[:0], data)
		data = k.buffer
	}
	if len(k.c.steps) > 1 {
		k.c.writing.Lock()
		defer k.c.writing.Unlock()
	}
	if _, err = k.writers[stream].Write(data); err != nil {
		k.writers[stream] = io.Discard
	}
	if !out.Notice && !k.c.attached {
		k.owed[node] += uint32(len(out.Data))
		if k.owed[node] >= creditBatch {
			heap.Pace()
			k.s.link.Send(&hostpb.StepInput{Node: node, Input: &hostpb.StepInput_Consumed{Consumed: k.owed[node]}})
			k.owed[node] = 0
		}
	}
	return err
}
