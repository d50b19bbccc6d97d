package launch

import (
	"os"
	"sync/atomic"

	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// longInput is how many bytes of input make enough garbage for the collector to be worth pacing.
const longInput = 1 << 20

// piece is some input that all the node's tasks are sent. An empty one is the end of the input. The pieces form one list, which
// each task follows at its own pace, so a task that reads slowly or not at all holds up no other.
type piece struct {
	// filled is closed once the other fields are set.
	filled chan struct{}
	data   []byte
	// end is the offset after the data, and readers the tasks that have yet to take it.
	end     uint64
	readers atomic.Int32
	next    *piece
	// reported says that srun is to be told once all have taken it.
	reported bool
}

// srun is told of input that has been taken after so many pieces or bytes, which are far below its window. To tell it of each key
// that is typed would wake three processes, just when they are needed for the key's echo.
const (
	piecesPerReport = step.StdinPieces / 64
	bytesPerReport  = step.StdinWindow / 64
)

func newPiece() *piece { return &piece{filled: make(chan struct{})} }

// addInput feeds a task's pipe or terminal. All are added before the first input comes.
func (s *streams) addInput(file *os.File) {
	s.inputs++
	go func(next *piece) {
		for ; ; next = next.next {
			<-next.filled
			if len(next.data) > 0 {
				_, _ = file.Write(next.data) // a task that has closed its input wants no more
			} else if file != s.terminal {
				file.Close()
			}
			s.taken(next)
		}
	}(s.unfilled)
}

func (s *streams) feed(data []byte) {
	if s.fed += uint64(len(data)); s.fed > longInput {
		heap.Pace()
	}
	next := s.unfilled
	s.unfilled = newPiece()
	next.data, next.end, next.next = data, s.fed, s.unfilled
	if s.unreported++; s.unreported >= piecesPerReport || s.fed-s.reported >= bytesPerReport {
		next.reported, s.unreported, s.reported = true, 0, s.fed
	}
	next.readers.Store(s.inputs + 1)
	close(next.filled)
	s.taken(next)
}

func (s *streams) taken(next *piece) {
	left := next.readers.Add(-1)
	if left == 0 && next.reported {
		s.step.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_StdinTaken{StdinTaken: next.end}})
	}
}
