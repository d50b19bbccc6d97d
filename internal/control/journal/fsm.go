package journal

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// A snapshot is due when replaying the log would take half as long as loading the last snapshot did. Both are measured in
// bytes of snapshot that take as long to load.
const (
	// entryCost is what an entry costs besides its data.
	entryCost = 512
	// minReplay takes a few tens of milliseconds, which is not worth a snapshot.
	minReplay = 8 << 20
)

// fsm presents a Machine to Raft, and says when a snapshot is due.
type fsm[R any] struct {
	machine  Machine[R]
	dir      string
	progress *progress
	// diedAt is the entry that the last controller was applying when it stopped, or 0.
	diedAt uint64
	// running is cancelled, with the cause, when the replica stops.
	running context.Context
	stop    context.CancelCauseFunc
	// replay is the cost of the entries since the last snapshot, and load is the cost of that snapshot.
	replay, load atomic.Int64
	due          chan struct{}
}

// unapplied is the response to an entry that the machine failed on, or never saw.
type unapplied struct{}

func newFSM[R any](machine Machine[R], dir string) *fsm[R] {
	f := &fsm[R]{machine: machine, dir: dir, due: make(chan struct{}, 1)}
	f.running, f.stop = context.WithCancelCause(context.Background())
	return f
}

// err returns why the replica has stopped, or nil.
func (f *fsm[R]) err() error { return context.Cause(f.running) }

func (f *fsm[R]) Apply(log *raft.Log) any { return f.ApplyBatch([]*raft.Log{log})[0] }

func (f *fsm[R]) ApplyBatch(logs []*raft.Log) []any {
	responses := make([]any, len(logs))
	for i, log := range logs {
		if log.Type == raft.LogCommand {
			responses[i] = f.applyCommand(log)
		}
	}
	if f.err() != nil {
		return responses
	}
	f.progress.record(applyingEntry, 0)
	if f.replay.Load() > max(minReplay, f.load.Load()/2) {
		signal(f.due)
	}
	return responses
}

func (f *fsm[R]) applyCommand(log *raft.Log) any {
	if f.err() != nil {
		return unapplied{}
	}
	f.progress.record(applyingEntry, log.Index)
	if log.Index == f.diedAt {
		f.progress.record(retriedEntry, log.Index)
	}
	result, err := f.machine.Apply(Entry{Index: log.Index, Data: log.Data})
	if log.Index == f.diedAt {
		f.progress.record(retriedEntry, 0) // not deferred, since a panic is a death
	}
	if err != nil {
		f.stop(fmt.Errorf("entry %d of the log in %s cannot be applied: %w; %s", log.Index, f.dir, err, seeLog))
		return unapplied{}
	}
	f.replay.Add(int64(entryCost + len(log.Data)))
	return result
}

func (f *fsm[R]) Snapshot() (raft.FSMSnapshot, error) {
	// Raft counts the entries that were not applied, and would drop them from the log.
	if err := f.err(); err != nil {
		return nil, err
	}
	f.replay.Store(0)
	select {
	case <-f.due:
	default:
	}
	return snapshot{write: f.machine.Snapshot(), size: &f.load}, nil
}

func (f *fsm[R]) Restore(r io.ReadCloser) error { return f.restore(r) }

func (f *fsm[R]) restore(r io.Reader) error {
	if err := f.err(); err != nil {
		return err
	}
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

// Persist leaves it to Raft to close the sink, or to cancel it after an error.
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	counted := &counter{}
	out := bufio.NewWriterSize(io.MultiWriter(sink, counted), 64<<10)
	if err := s.write(out); err != nil {
		return err
	}
	if err := out.Flush(); err != nil {
		return err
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
