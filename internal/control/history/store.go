// Package history keeps what has ended, in SQLite: each run of a job, its steps
// and script, hourly and daily totals of usage, and how nodes stood. It is derived
// from the log and written in batches, off the path of submissions.
package history

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ncruces/go-sqlite3"
)

// idleReaders is how many connections are kept between queries.
const idleReaders = 2

// The log can replay whatever a crash takes before Sync, so commits do not wait for the disk.
// secure_delete is for environments.
const writerSetup = `PRAGMA secure_delete=ON;
PRAGMA synchronous=NORMAL; PRAGMA cache_size=-8192; PRAGMA journal_size_limit=67108864`

var errClosed = errors.New("it is closed")

// Store is one controller's history. It is safe for concurrent use.
type Store struct {
	path string

	// writing is held across disk writes, and taken before mu.
	writing sync.Mutex
	writer  *database // nil once closed

	// imported counts the rows that imports have queued since KeepUp last wrote.
	imported atomic.Int64

	mu    sync.Mutex
	queue []entry
	// applied is the index of the last log entry whose rows are in the file or the queue.
	applied uint64
	// failing is set while writes fail, and backlog is the memory that was queued in that time.
	failing               bool
	backlog, backlogLimit int
	// dropping is set for good once the backlog has passed its limit.
	dropping     bool
	replayNeeded chan struct{}
	askForReplay func()
	// flushTimer is set while a write is due.
	flushTimer, purgeTimer *time.Timer
	retention              int64
	// eraseTimer and environmentRetention are the same for environments.
	eraseTimer           *time.Timer
	environmentRetention int64
	readers              []*database
	closed               bool
}

// Open opens a history, or makes an empty one. An older format is brought up to date by the first write.
func Open(path string) (*Store, error) {
	s := &Store{path: path, backlogLimit: backlogBytes, replayNeeded: make(chan struct{})}
	s.askForReplay = sync.OnceFunc(func() { close(s.replayNeeded) })
	if err := s.open(); err != nil {
		return nil, s.named(s.explain(err))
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
	// SQLite cannot read without the index of its write-ahead log. Keeping that file lets a start succeed on a full disk.
	if _, err = s.writer.FileControl("main", sqlite3.FCNTL_PERSIST_WAL, true); err != nil {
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
	return s.readFile(ctx, body)
}

// readFile is read without the rows that are still queued.
func (s *Store) readFile(ctx context.Context, body func(*database) error) error {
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
	for _, timer := range [...]*time.Timer{s.flushTimer, s.purgeTimer, s.eraseTimer} {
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
