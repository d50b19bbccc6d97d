package journal

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/control/disk"
)

// logStore keeps Raft's entries, term and vote in the file that record.go describes.
type logStore struct {
	db       *bbolt.DB
	file     *os.File
	space    *space
	progress *progress
	cache    entryCache
	// running is set once Raft runs, and stalled while Raft is kept waiting for its term or vote to be written.
	running, stalled atomic.Bool
	// zeroed is set while no deleted entry can be in a free page.
	zeroed atomic.Bool
	// slow is set while entries take longer than slowWrite to store.
	slow atomic.Bool
}

// openLogStore takes over a file that has been inspected.
func openLogStore(found *inspection, o Options) (*logStore, error) {
	if found.pages != nil {
		if err := found.pages.repair(); err != nil {
			return nil, err
		}
	}
	db, err := openBolt(found.file)
	if err != nil {
		return nil, err
	}
	s := &logStore{db: db, file: found.file, progress: openProgress(o.Dir)}
	s.space = newSpace(o.Dir, found.file, s.size, o.Log)
	if o.Network != nil {
		s.cache.limit = cacheBytes
	}
	if !found.hasTotal {
		err = s.update(func(c *change) error {
			c.total = found.total
			return nil
		})
	}
	if err != nil {
		return nil, errors.Join(err, s.close())
	}
	return s, nil
}

// openBolt gives bbolt a duplicate of the file's descriptor, so that it shares the lock that the caller holds.
func openBolt(file *os.File) (*bbolt.DB, error) {
	db, err := bbolt.Open(file.Name(), 0o600, &bbolt.Options{
		NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
		OpenFile: func(name string, _ int, _ os.FileMode) (*os.File, error) {
			fd, err := unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
			if err != nil {
				return nil, err
			}
			return os.NewFile(uintptr(fd), name), nil
		},
	})
	if err != nil {
		return nil, fmt.Errorf("%s cannot be opened: %w", file.Name(), err)
	}
	return db, nil
}

func (s *logStore) close() error {
	s.progress.close()
	return s.db.Close()
}

// size returns how many bytes of the file are in use.
func (s *logStore) size() (size int64) {
	_ = s.db.View(func(tx *bbolt.Tx) error { // it fails only once the store is closed
		size = tx.Size()
		return nil
	})
	return size
}

// change is a write transaction that keeps the total up to date.
type change struct {
	entries, settings *bbolt.Bucket
	total             uint64
}

// commit runs a change, and returns the id of its transaction.
func commit(db *bbolt.DB, edit func(*change) error) (id uint64, err error) {
	err = db.Update(func(tx *bbolt.Tx) (err error) {
		id = uint64(tx.ID())
		c := &change{}
		if c.entries, err = tx.CreateBucketIfNotExists([]byte(entryBucket)); err != nil {
			return err
		}
		if c.settings, err = tx.CreateBucketIfNotExists([]byte(settingBucket)); err != nil {
			return err
		}
		c.entries.FillPercent = 1 // entries are only added at the end
		c.total, _ = storedTotal(c.settings.Get([]byte(totalKey)))
		if err := edit(c); err != nil {
			return err
		}
		return c.settings.Put([]byte(totalKey), append(bigEndian(c.total), bigEndian(id)...))
	})
	return id, err
}

func (c *change) put(log *raft.Log) error {
	if err := c.remove(log.Index); err != nil {
		return err
	}
	record, checksum, err := encodeEntry(*log)
	if err != nil {
		return err
	}
	c.total += uint64(checksum)
	return c.entries.Put(bigEndian(log.Index), record)
}

func (c *change) remove(index uint64) error {
	key := bigEndian(index)
	record := c.entries.Get(key)
	if record == nil {
		return nil
	}
	checksum, err := decodeEntry(index, record, &raft.Log{})
	if err != nil {
		return fmt.Errorf("entry %d: %w", index, err)
	}
	c.total -= uint64(checksum)
	return c.entries.Delete(key)
}

// update commits a change. If the disk is full, it tries again with the reserve.
func (s *logStore) update(edit func(*change) error) error {
	id, err := commit(s.db, edit)
	if disk.IsFull(err) {
		s.space.spendReserve(err)
		id, err = commit(s.db, edit)
	}
	switch {
	case disk.IsFull(err):
		return s.space.refuse()
	case err != nil:
		return fmt.Errorf("%s cannot be written: %w", s.db.Path(), err)
	}
	s.progress.record(lastCommit, id)
	return nil
}

func (s *logStore) StoreLog(log *raft.Log) error { return s.StoreLogs([]*raft.Log{log}) }

func (s *logStore) StoreLogs(logs []*raft.Log) error {
	err := s.update(func(c *change) error {
		for _, log := range logs {
			if err := c.put(log); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil {
		s.cache.add(logs)
	}
	return err
}

// compactBytes is about how much of the log's start one transaction deletes. Each entry is read for its checksum, and
// new ones wait meanwhile.
const compactBytes = 2 << 20

// DeleteRange cuts the log's end off at once, since a crash halfway would leave a gap. Its start goes a part at a time.
func (s *logStore) DeleteRange(first, last uint64) error {
	s.cache.clear()
	defer s.zeroed.Store(false)
	end, err := s.LastIndex()
	maxBytes := compactBytes
	if last >= end {
		maxBytes = math.MaxInt
	}
	for more := true; more && err == nil; {
		err = s.update(func(c *change) (err error) {
			more, err = c.removeRange(first, last, maxBytes)
			return err
		})
	}
	return err
}

// removeRange removes entries in order until they add up to maxBytes, and reports whether any of the range are left.
func (c *change) removeRange(first, last uint64, maxBytes int) (more bool, err error) {
	// A cursor may skip a key after a deletion, so the keys are listed first.
	var indexes []uint64
	cursor := c.entries.Cursor()
	for key, record := cursor.Seek(bigEndian(first)); key != nil && number(key) <= last; key, record = cursor.Next() {
		if maxBytes <= 0 {
			more = true
			break
		}
		indexes = append(indexes, number(key))
		maxBytes -= len(record)
	}
	for _, index := range indexes {
		if err := c.remove(index); err != nil {
			return false, err
		}
	}
	return more, nil
}

func (s *logStore) view(bucket string, read func(*bbolt.Bucket)) error {
	return s.db.View(func(tx *bbolt.Tx) error {
		read(tx.Bucket([]byte(bucket)))
		return nil
	})
}

func (s *logStore) GetLog(index uint64, log *raft.Log) error {
	if s.cache.get(index, log) {
		return nil
	}
	return s.db.View(func(tx *bbolt.Tx) error {
		record := tx.Bucket([]byte(entryBucket)).Get(bigEndian(index))
		if record == nil {
			return raft.ErrLogNotFound
		}
		if _, err := decodeEntry(index, record, log); err != nil {
			return fmt.Errorf("%s is damaged at entry %d: %w", s.db.Path(), index, err)
		}
		return nil
	})
}

func (s *logStore) FirstIndex() (uint64, error) { return s.indexAt((*bbolt.Cursor).First) }
func (s *logStore) LastIndex() (uint64, error)  { return s.indexAt((*bbolt.Cursor).Last) }

func (s *logStore) indexAt(move func(*bbolt.Cursor) (key, value []byte)) (index uint64, err error) {
	err = s.view(entryBucket, func(entries *bbolt.Bucket) {
		key, _ := move(entries.Cursor())
		index = number(key)
	})
	return index, err
}

// tail counts the last entries that stay within both limits.
func (s *logStore) tail(maxCount uint64, maxBytes int) (count uint64, err error) {
	err = s.view(entryBucket, func(entries *bbolt.Bucket) {
		cursor := entries.Cursor()
		for key, record := cursor.Last(); key != nil && count < maxCount && len(record) <= maxBytes; key, record = cursor.Prev() {
			count++
			maxBytes -= len(record)
		}
	})
	return count, err
}

// Get returns nil for a setting that is not there, as Raft asks.
func (s *logStore) Get(key []byte) (value []byte, err error) {
	err = s.view(settingBucket, func(settings *bbolt.Bucket) { value = slices.Clone(settings.Get(key)) })
	return value, err
}

func (s *logStore) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	return number(value), err
}

func (s *logStore) SetUint64(key []byte, value uint64) error { return s.Set(key, bigEndian(value)) }

// Set waits for room on a full disk, because Raft panics if it cannot store its term.
func (s *logStore) Set(key, value []byte) error {
	if old, err := s.Get(key); err != nil || bytes.Equal(old, value) {
		return err
	}
	defer s.stalled.Store(false)
	for {
		err := s.update(func(c *change) error {
			c.total -= uint64(settingChecksum(key, c.settings.Get(key)))
			c.total += uint64(settingChecksum(key, value))
			return c.settings.Put(key, value)
		})
		if !disk.IsFull(err) || !s.running.Load() {
			return err
		}
		s.stalled.Store(true)
		time.Sleep(roomInterval)
	}
}
