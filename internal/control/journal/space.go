package journal

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/control/disk"
)

const (
	// reserveBytes holds some ten thousand cancellations and ends of jobs.
	reserveBytes = 4 << 20
	// raftMargin is the part of it that proposals leave for elections, so that a restart on a full disk still finds a leader.
	raftMargin = 256 << 10
	// roomInterval is how often a full disk is looked at again. The kernel has no event for free space.
	roomInterval = time.Second
)

// space keeps the log going on a full disk.
//
// A leader whose write fails steps down, and then answers no query and cancels no job, though a runaway job may be what
// filled the disk. So a reserve file holds some blocks. At the first failed write they are moved to the end of the log's
// own file, where no other writer can take them. When those too run out, proposals are refused before Raft sees them.
type space struct {
	dir  string
	file *os.File
	// used returns the offset at which the log's file grows.
	used func() int64
	log  *slog.Logger

	// mu is held while the reserve is moved.
	mu sync.Mutex
	// short is set while there is no reserve, and refused if anything was turned down in that time.
	short, refused atomic.Bool
	// spent and recovered are signalled when the reserve goes, and when it is back after a refusal.
	spent, recovered chan struct{}
}

func newSpace(dir string, file *os.File, used func() int64, log *slog.Logger) *space {
	s := &space{dir: dir, file: file, used: used, log: log, spent: make(chan struct{}, 1), recovered: make(chan struct{}, 1)}
	if err := s.fillReserve(); err != nil {
		s.spendReserve(err)
	}
	return s
}

// allocate gives a file blocks without changing its size. Where the file system cannot, it only checks that they are free.
func (s *space) allocate(file *os.File, offset, size int64) error {
	err := unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, size)
	if err == nil || disk.IsFull(err) {
		return err
	}
	space, err := disk.Measure(s.dir)
	if err == nil && space.Free < size {
		return unix.ENOSPC
	}
	return err
}

func (s *space) fillReserve() error {
	file, err := os.OpenFile(filepath.Join(s.dir, reserveFile), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	err = s.allocate(file, 0, reserveBytes)
	return errors.Join(err, file.Close())
}

func (s *space) spendReserve(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.short.Swap(true) {
		return
	}
	_ = os.Remove(filepath.Join(s.dir, reserveFile)) // there may have been no room to make it
	// Small steps get what there is, if another writer is quick to take a part.
	for start, size := s.used(), int64(0); size < reserveBytes; size += raftMargin {
		if s.allocate(s.file, start+size, raftMargin) != nil {
			break
		}
	}
	s.log.Error("failed to commit logs on a full disk; going on with the reserve", "folder", s.dir, "error", cause)
	signal(s.spent)
}

// doubtful reports whether the reserve might not cover proposals of that many bytes in all.
func (s *space) doubtful(bytes int64) bool { return s.short.Load() || bytes > reserveBytes/4 }

// admit makes sure of room for proposals of that many bytes in all, or refuses them.
func (s *space) admit(bytes int64) error {
	need := 2*bytes + raftMargin // bbolt copies the pages that it changes
	err := s.allocate(s.file, s.used(), need)
	if err != nil {
		s.spendReserve(err)
		err = s.allocate(s.file, s.used(), need)
	}
	if err != nil {
		return s.refuse()
	}
	return nil
}

func (s *space) refuse() error {
	s.refused.Store(true)
	return s.full()
}

func (s *space) full() error { return disk.Full(s.dir, "no change can be recorded") }

// restoreReserve makes the reserve again whenever it was spent and there is room, until closed is.
func (s *space) restoreReserve(closed <-chan struct{}) {
	var retry <-chan time.Time
	for {
		select {
		case <-closed:
			return
		case <-s.spent:
		case <-retry:
		}
		retry = nil
		if !s.tryToRestore() {
			retry = time.After(roomInterval)
		}
	}
}

func (s *space) tryToRestore() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The log comes first: the reserve must not take the only room that there is.
	if s.allocate(s.file, s.used(), reserveBytes) != nil {
		return false
	}
	if s.fillReserve() != nil {
		_ = os.Remove(filepath.Join(s.dir, reserveFile)) // it may have got a part
		return false
	}
	s.short.Store(false)
	s.log.Info("the disk has room again", "folder", s.dir)
	if s.refused.Swap(false) {
		signal(s.recovered)
	}
	return true
}

// signal leaves a token in a channel that has room for one.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
