package keeper

import (
	"os"
	"sync/atomic"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// taskInput feeds one task, which may read more slowly than the others or not at all.
type taskInput struct {
	file   *os.File
	pieces queue[*piece]
}

// piece is some input that all the node's tasks are sent. An empty one is the end of the input.
type piece struct {
	data []byte
	// end is the offset after the data, and readers the tasks that have yet to take it.
	end     uint64
	readers atomic.Int32
}

func (s *streams) addInput(file *os.File) {
	in := &taskInput{file: file}
	in.pieces.serve(func(next *piece) {
		if len(next.data) > 0 {
			_, _ = file.Write(next.data) // a task that has closed its input wants no more
		} else if file != s.terminal {
			file.Close()
		}
		s.taken(next)
	})
	s.inputs = append(s.inputs, in)
}

func (s *streams) feed(data []byte) {
	s.fed += uint64(len(data))
	next := &piece{data: data, end: s.fed}
	next.readers.Store(int32(len(s.inputs)) + 1)
	for _, in := range s.inputs {
		in.pieces.push(next)
	}
	s.taken(next)
}

func (s *streams) taken(next *piece) {
	left := next.readers.Add(-1)
	if left == 0 && len(next.data) > 0 {
		s.local.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_StdinTaken{StdinTaken: next.end}})
	}
}
