package journal

import (
	"bufio"
	"errors"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// Costs are in bytes of snapshot that take as long to load.
const (
	entryCost = 512
	// minReplay takes a few tens of milliseconds, which is not worth a snapshot.
	minReplay = 8 << 20
)

// fsm presents a Machine to Raft, and says when a snapshot is due.
type fsm[R any] struct {
	machine Machine[R]
	// replay is the cost of the entries since the last snapshot, and load is the cost of that snapshot.
	replay, load atomic.Int64
	due          chan struct{}
}

func newFSM[R any](machine Machine[R]) *fsm[R] {
	return &fsm[R]{machine: machine, due: make(chan struct{}, 1)}
}

func (f *fsm[R]) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

func (f *fsm[R]) ApplyBatch(logs []*raft.Log) []any {
	entries := make([]Entry, 0, len(logs))
	cost := 0
	for _, log := range logs {
		if log.Type == raft.LogCommand {
			entries = append(entries, Entry{Index: log.Index, Data: log.Data})
			cost += entryCost + len(log.Data)
		}
	}
	responses := make([]any, len(logs))
	if len(entries) == 0 {
		return responses
	}
	results := f.machine.Apply(entries)
	for i, log := range logs {
		if log.Type == raft.LogCommand {
			responses[i], results = results[0], results[1:]
		}
	}
	if f.replay.Add(int64(cost)) > max(minReplay, 2*f.load.Load()) {
		select {
		case f.due <- struct{}{}:
		default:
		}
	}
	return responses
}

func (f *fsm[R]) Snapshot() (raft.FSMSnapshot, error) {
	f.replay.Store(0)
	select {
	case <-f.due:
	default:
	}
	return snapshot{write: f.machine.Snapshot(), size: &f.load}, nil
}

func (f *fsm[R]) Restore(r io.ReadCloser) error {
	counted := &counter{}
	err := f.machine.Restore(bufio.NewReaderSize(io.TeeReader(r, counted), 64<<10))
	f.replay.Store(0)
	f.load.Store(counted.bytes)
	return err
}

type snapshot struct {
	write func(io.Writer) error
	size  *atomic.Int64
}

func (s snapshot) Persist(sink raft.SnapshotSink) error {
	counted := &counter{}
	out := bufio.NewWriterSize(io.MultiWriter(sink, counted), 64<<10)
	if err := errors.Join(s.write(out), out.Flush()); err != nil {
		return err // Raft cancels the sink
	}
	s.size.Store(counted.bytes)
	return nil
}

func (snapshot) Release() {}

type counter struct{ bytes int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.bytes += int64(len(p))
	return len(p), nil
}
