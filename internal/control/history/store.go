// Package history keeps what has ended, in SQLite: each run of a job, its steps
// and script, hourly and daily totals of usage, and how nodes stood. It is derived
// from the log and written in batches, off the path of submissions.
package history

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"time"

	"github.com/ncruces/go-sqlite3"

	"github.com/sluice-hpc/sluice/api"
)

const (
	batchDelay  = 250 * time.Millisecond
	retryDelay  = 2 * time.Second
	idleReaders = 2
)

// The log can replay whatever a crash takes before Sync, so commits do not wait for the disk.
const writerSetup = `PRAGMA synchronous=NORMAL; PRAGMA cache_size=-8192; PRAGMA journal_size_limit=67108864`

var errClosed = errors.New("it is closed")

// Run is an ended run of a job, with its script if that is to be kept.
type Run struct {
	Job    *api.Job
	Script []byte
	// Whole, if not nil, completes Job as it is written, so that a million need not be whole at once.
	Whole func(*api.Job) *api.Job
}

// entry is a run, a step or a node's event.
type entry struct {
	index uint64
	Run
	step  *api.Step
	event *api.NodeEvent
}

// Store is one controller's history. It is safe for concurrent use.
type Store struct {
	path string

	// writing is held across disk writes, and taken before mu.
	writing sync.Mutex
	writer  *database // nil once closed
	failing bool

	mu        sync.Mutex
	queue     []entry
	applied   uint64
	batch     *time.Timer // set while a write is due
	purge     *time.Timer
	retention int64
	readers   []*database
	closed    bool
}

// Open opens a history, or makes an empty one.
func Open(path string) (*Store, error) {
	s := &Store{path: path}
	if err := s.open(); err != nil {
		return nil, s.named(err)
	}
	return s, nil
}

func (s *Store) open() (err error) {
	if s.path, err = filepath.Abs(s.path); err != nil {
		return err
	}
	if err = createPrivate(s.path); err != nil {
		return err
	}
	if s.writer, err = connect(s.path, writerSetup); err != nil {
		return err
	}
	if s.applied, err = s.writer.prepare(); err != nil {
		return errors.Join(err, s.Abandon())
	}
	return nil
}

func (s *Store) named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("job history %s: %w", s.path, err)
}

// Add takes what a log entry ended, in log order. It never waits for the disk,
// and ignores what the store already holds.
func (s *Store) Add(index uint64, runs []Run, steps []*api.Step, events ...*api.NodeEvent) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The last index may have been added only in part; writing a row twice does nothing.
	if index < s.applied {
		return
	}
	s.applied = index
	for _, step := range steps {
		s.queue = append(s.queue, entry{index: index, step: step})
	}
	for _, event := range events {
		s.queue = append(s.queue, entry{index: index, event: event})
	}
	for _, run := range runs {
		s.queue = append(s.queue, entry{index: index, Run: run})
	}
	s.writeAfter(batchDelay)
}

// writeAfter needs mu.
func (s *Store) writeAfter(delay time.Duration) {
	if s.batch != nil || s.closed || len(s.queue) == 0 {
		return
	}
	s.batch = time.AfterFunc(delay, func() {
		s.mu.Lock()
		s.batch = nil
		s.mu.Unlock()
		_ = s.flush(false) // flush logs a failure, and tries again
	})
}

// Unwritten counts the runs and steps that wait to be written.
func (s *Store) Unwritten() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.queue)
}

// Applied returns the highest index that was Added.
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

func (s *Store) flush(durable bool) error {
	return s.write(func(db *database) error {
		s.mu.Lock()
		batch, applied := s.queue, s.applied
		s.queue = nil
		s.mu.Unlock()
		if len(batch) == 0 && !durable {
			return nil
		}
		err := db.commit(batch, applied, durable)
		if err != nil {
			s.mu.Lock()
			s.queue = append(batch, s.queue...)
			s.writeAfter(retryDelay)
			s.mu.Unlock()
			if !s.failing {
				slog.Error("cannot write job history; will keep trying", "path", s.path, "error", err)
			}
		}
		s.failing = err != nil
		return err
	})
}

func (s *Store) write(body func(*database) error) error {
	s.writing.Lock()
	defer s.writing.Unlock()
	if s.writer == nil {
		return s.named(errClosed)
	}
	return s.named(body(s.writer))
}

// read runs body on a connection of its own that sees everything Added so far.
func (s *Store) read(ctx context.Context, body func(*database) error) error {
	if err := s.flush(false); err != nil {
		return err
	}
	db, err := s.takeReader()
	if err != nil {
		return s.named(err)
	}
	db.SetInterrupt(ctx)
	err = body(db)
	db.SetInterrupt(context.Background())
	s.mu.Lock()
	keep := err == nil && !s.closed && len(s.readers) < idleReaders
	if keep {
		s.readers = append(s.readers, db)
	}
	s.mu.Unlock()
	if !keep {
		err = errors.Join(err, db.close())
	}
	return s.named(err)
}

func (s *Store) takeReader() (*database, error) {
	s.mu.Lock()
	if n := len(s.readers); n > 0 {
		defer s.mu.Unlock()
		db := s.readers[n-1]
		s.readers = s.readers[:n-1]
		return db, nil
	}
	s.mu.Unlock()
	return connect(s.path, readerSetup)
}

// Abandon closes a store that has not been used, and leaves its files as they were found.
func (s *Store) Abandon() error {
	_, err := s.writer.Config(sqlite3.DBCONFIG_NO_CKPT_ON_CLOSE, true)
	return errors.Join(err, s.Close())
}

// Close writes what is left and closes the file.
func (s *Store) Close() error {
	s.mu.Lock()
	readers, again := s.readers, s.closed
	s.readers, s.closed = nil, true
	for _, timer := range [...]*time.Timer{s.batch, s.purge} {
		if timer != nil {
			timer.Stop()
		}
	}
	s.mu.Unlock()
	if again {
		return nil
	}
	err := s.flush(false)
	for _, db := range readers {
		err = errors.Join(err, db.close())
	}
	return errors.Join(err, s.write(func(db *database) error {
		s.writer = nil
		return db.close()
	}))
}
