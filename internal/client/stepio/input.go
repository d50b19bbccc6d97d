package stepio

import (
	"errors"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/heap"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	inputPiece = 256 << 10
	// foregroundCheck is how often an srun in the background looks whether it has the terminal again. No signal tells it.
	foregroundCheck = 500 * time.Millisecond
)

// feeder keeps input within a window of what the tasks have taken.
type feeder struct {
	mu      sync.Mutex
	changed sync.Cond
}

func (f *feeder) advance(s *remoteStep, taken uint64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s.input.Take(taken)
	f.changed.Broadcast()
}

// await waits until a piece of that size may be sent to a step.
func (f *feeder) await(s *remoteStep, size int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	s.input.Send(size)
	for s.input.Exceeds(1) {
		f.changed.Wait()
	}
}

func isNull(stream io.Reader) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	own, err1 := file.Stat()
	null, err2 := os.Stat(os.DevNull)
	return err1 == nil && err2 == nil && os.SameFile(own, null)
}

// source opens what is passed to the tasks, if anything is. The first part that takes input chooses it.
func (c *client) source() (io.Reader, error) {
	for _, s := range c.steps {
		in, _, _ := step.Routes(s.spec)
		switch {
		case !in.Relayed():
		case in.Pattern == "":
			return c.Stdin, nil
		default:
			file, err := os.Open(fileName(s, in.Pattern))
			if err != nil {
				return nil, openError("stdin", err)
			}
			return file, nil
		}
	}
	return nil, nil
}

func openError(stream string, err error) error {
	return fault.Hintf(fault.Kind("Could not open "+stream+" file: "+fault.Strerror(err)), "%v", err)
}

func (c *client) feed(source io.Reader) {
	fd, terminal := terminalOf(source)
	if terminal {
		// Reading from the background then fails, and does not stop srun.
		signal.Ignore(syscall.SIGTTIN)
	}
	buffer := make([]byte, inputPiece)
	sent := 0
	for {
		n, err := source.Read(buffer)
		if n > 0 {
			sent += n
			if sent > inputPiece {
				heap.Pace() // only a long input makes enough garbage to be worth it
			}
			for _, s := range c.steps {
				c.input.await(s, n)
			}
			c.send(&hostpb.StepInput{Input: &hostpb.StepInput_Stdin{Stdin: buffer[:n]}})
		}
		switch {
		case err == nil:
			continue
		case terminal && errors.Is(err, syscall.EIO) && inBackground(fd):
			time.Sleep(foregroundCheck)
			continue
		case !errors.Is(err, io.EOF) && !terminal && !errors.Is(err, syscall.EBADF):
			c.say("error: the step's input is incomplete: %v", err)
		}
		// One who only watches a step, or whose terminal hangs up, must not end its input.
		if !c.attached || errors.Is(err, io.EOF) && !isNull(source) {
			c.send(&hostpb.StepInput{Input: &hostpb.StepInput_Stdin{Stdin: []byte{}}})
		}
		return
	}
}
