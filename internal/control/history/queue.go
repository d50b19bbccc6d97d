package history

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/disk"
)

// Rows wait in a queue, so that applying an entry never waits for SQLite. While writes fail, the queue grows to a limit, and
// later rows are dropped. That loses nothing: Sync fails from then on, so no snapshot is taken, the log keeps its entries, and
// the next start applies them again. ReplayNeeded says when that start is due.

const (
	batchDelay = 250 * time.Millisecond
	retryDelay = 2 * time.Second
	// A transaction ends at whichever of these comes first.
	transactionRows  = 8192
	transactionBytes = 8 << 20
	// backlogBytes is how much memory the rows may take that are queued while writes fail.
	backlogBytes = 128 << 20
	// rowOverhead estimates the memory of a row besides its large fields.
	rowOverhead = 1 << 10
)

// ErrReplayNeeded means that rows were dropped from the queue, and that only a restart brings them back.
var ErrReplayNeeded = errors.New("it went unwritten for so long that a restart must bring it up to date from the log")

// Run is an ended run of a job, with its script and its environment if those are to be kept.
type Run struct {
	Job         *api.Job
	Script      []byte
	Environment *Environment
	// Whole, if not nil, completes Job as it is written, so that a million need not be whole at once.
	Whole func(*api.Job) *api.Job
}

func (r Run) whole() *api.Job {
	if r.Whole == nil {
		return r.Job
	}
	return r.Whole(r.Job)
}

// entry is one row to be written, with the index of the log's entry that brought it.
type entry struct {
	index uint64
	Run
	step        *api.Step
	event       *api.NodeEvent
	transaction *api.Transaction
	amended     *api.AmendedRun
	amendment   *api.Amendment
}

// Add takes what a log entry ended, in log order. It never waits for the disk, and ignores what the store already holds.
func (s *Store) Add(index uint64, runs []Run, steps []*api.Step, events ...*api.NodeEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.admits(index, func() int { return memoryOf(runs, steps, events) }) {
		return
	}
	for _, step := range steps {
		s.queue = append(s.queue, entry{index: index, step: step})
	}
	for _, event := range events {
		s.queue = append(s.queue, entry{index: index, event: event})
	}
	for _, run := range runs {
		s.queue = append(s.queue, entry{index: index, Run: run})
	}
	if len(s.queue) > 0 {
		s.flushAfter(batchDelay)
	}
}

// admits reports whether an entry's rows, which take so much memory, are to be queued. It needs mu.
func (s *Store) admits(index uint64, memory func() int) bool {
	// The last index may have been added only in part; writing a row twice does nothing.
	if index < s.applied || s.dropping {
		return false
	}
	if s.failing {
		s.backlog += memory()
		if s.backlog > s.backlogLimit {
			s.dropping = true
			return false
		}
	}
	s.applied = index
	return true
}

// memoryOf estimates what queueing some rows keeps alive. Neighbours with the same Program, as in an array, share the rest too.
func memoryOf(runs []Run, steps []*api.Step, events []*api.NodeEvent) int {
	size := rowOverhead * (len(runs) + len(steps) + len(events))
	for i, run := range runs {
		if i == 0 || run.Job.Program != runs[i-1].Job.Program {
			size += run.Job.SizeVT() + len(run.Script)
		}
	}
	for _, step := range steps {
		size += step.SizeVT()
	}
	return size
}

// flushAfter needs mu.
func (s *Store) flushAfter(delay time.Duration) {
	if s.flushTimer != nil || s.closed {
		return
	}
	s.flushTimer = time.AfterFunc(delay, func() {
		s.mu.Lock()
		s.flushTimer = nil
		s.mu.Unlock()
		_ = s.flush(false) // flush logs a failure, and tries again
	})
}

// Unwritten counts the rows that wait to be written.
func (s *Store) Unwritten() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queue)
}

// Applied returns the highest index that was Added and not dropped.
func (s *Store) Applied() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.applied
}

// Rewind sets the applied index, for a history that is restored beside a new log.
func (s *Store) Rewind(index uint64) error {
	s.mu.Lock()
	s.applied = index
	s.mu.Unlock()
	return s.Sync()
}

// Sync returns once everything Added would survive a power cut.
func (s *Store) Sync() error { return s.flush(true) }

// Trouble returns why history cannot be written, or nil. If the last write failed it tries another, so call it off the
// state's lock.
func (s *Store) Trouble() error {
	s.mu.Lock()
	failing := s.failing
	s.mu.Unlock()
	if !failing {
		return nil
	}
	return s.flush(false)
}

// ReplayNeeded is closed when the store can be written again after it has dropped rows. Reopen it and replay the log.
func (s *Store) ReplayNeeded() <-chan struct{} { return s.replayNeeded }

// flush writes what was queued before the call.
func (s *Store) flush(durable bool) error {
	return s.write(func(db *database) error {
		err := s.drain(db, durable)
		s.mu.Lock()
		defer s.mu.Unlock()
		switch {
		case err != nil:
			if !s.failing {
				slog.Error("cannot write job history; will keep trying", "path", s.path, "error", err)
			}
			s.failing = true
			s.flushAfter(retryDelay)
		case s.dropping:
			s.askForReplay()
			return ErrReplayNeeded
		default:
			s.failing, s.backlog = false, 0
		}
		return err
	})
}

// drain keeps each row in the queue until it is committed, so that a query finds it in one place or the other.
func (s *Store) drain(db *database, durable bool) error {
	s.mu.Lock()
	// Add only appends, and only the holder of s.writing removes, so this slice can be read without the lock.
	waiting, applied := s.queue, s.applied
	s.mu.Unlock()
	for len(waiting) > 0 {
		room, err := roomIn(filepath.Dir(s.path))
		if err != nil {
			return err
		}
		// A page goes to the write-ahead log and later to the file, and has indexes beside it.
		written, err := db.commitSome(waiting, applied, min(transactionBytes, room/8))
		if err != nil {
			return s.explain(err)
		}
		s.mu.Lock()
		clear(s.queue[:written])
		s.queue, waiting = s.queue[written:], waiting[written:]
		if len(s.queue) == 0 {
			s.queue = nil // frees the array
		}
		s.mu.Unlock()
	}
	if durable {
		return s.explain(db.sync(applied))
	}
	return nil
}

const noRoom = "job history is not written"

// roomIn returns how many bytes history may still take in a folder. The rest of the disk is the log's.
func roomIn(dir string) (int64, error) {
	space, err := disk.Measure(dir)
	if err != nil {
		return 0, err
	}
	room := space.Free - space.HistoryFloor()
	if room <= 0 {
		return 0, disk.Full(dir, noRoom)
	}
	return room, nil
}

// explain names the disk if that is why SQLite failed. For some writes to a full disk, SQLite says only "I/O error".
func (s *Store) explain(err error) error {
	dir, full := filepath.Dir(s.path), errors.Is(err, sqlite3.FULL)
	if errors.Is(err, sqlite3.IOERR) || errors.Is(err, sqlite3.CANTOPEN) {
		_, shortage := roomIn(dir)
		full = disk.IsFull(shortage)
	}
	if full {
		return fmt.Errorf("%w: %w", err, disk.Full(dir, noRoom))
	}
	return err
}

// unwritten flushes, and returns the rows that could not be written. It fails only if those are not all that the file lacks.
func (s *Store) unwritten() ([]entry, error) {
	err := s.flush(false)
	if err == nil {
		return nil, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.dropping || s.closed {
		return nil, err
	}
	return slices.Clone(s.queue), nil
}
