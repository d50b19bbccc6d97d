package journal

import (
	"bytes"
	"errors"
	"os"
	"time"
)

// A submission holds the job's environment, and so perhaps a secret. Snapshots are taken by the log's size, so on a quiet
// cluster that entry would stay for months, and after that its bytes would stay in pages that bbolt has freed. So old entries
// are also dropped by age, and the freed pages are overwritten.
const (
	// eraseInterval is how often that is done. An entry is gone within two of them.
	eraseInterval = time.Hour
	// eraseBytes is how much of the file is gone through while new entries wait.
	eraseBytes = 2 << 20
)

// erase leaves nothing in the log's file of the entries up to an index.
func (j *Journal[R]) erase(through uint64) error {
	logs := j.folder.logs
	first, err := logs.FirstIndex()
	if err != nil {
		return err
	}
	if first != 0 && first <= through {
		if err := j.snapshotKeeping(j.raft.LastIndex() - min(through, j.raft.LastIndex())); err != nil {
			return err
		}
	}
	return logs.zeroFreePages()
}

// zeroFreePages does nothing if no entry has been deleted since the last time.
func (s *logStore) zeroFreePages() (err error) {
	if s.zeroed.Swap(true) {
		return nil
	}
	defer func() {
		if err != nil {
			s.zeroed.Store(false)
		}
	}()
	pageSize := s.db.Info().PageSize
	step := eraseBytes / pageSize
	for first := 2; int64(first*pageSize) < s.size(); first += step { // pages 0 and 1 are the metas
		if err := s.zeroFreeAmong(first, step); err != nil {
			return err
		}
	}
	return s.db.Sync()
}

func (s *logStore) zeroFreeAmong(first, count int) (err error) {
	// While this transaction is open, no page is given out.
	tx, err := s.db.Begin(true)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, tx.Rollback()) }()
	// A reader that began before the last commit may be in a page that the commit freed. Later ones cannot be.
	for s.db.Stats().OpenTxN > 0 {
		time.Sleep(time.Millisecond)
	}
	pageSize := s.db.Info().PageSize
	zeros, content := make([]byte, pageSize), make([]byte, pageSize)
	for id := first; id < first+count; id++ {
		page, err := tx.Page(id)
		if page == nil {
			return err
		}
		if page.Type == "free" {
			if err := zeroPage(s.file, int64(id*pageSize), content, zeros); err != nil {
				return err
			}
		}
	}
	return nil
}

// zeroPage reads first, so that a large file of clean pages is not written again every hour.
func zeroPage(file *os.File, offset int64, content, zeros []byte) error {
	if _, err := file.ReadAt(content, offset); err != nil || bytes.Equal(content, zeros) {
		return err
	}
	_, err := file.WriteAt(zeros, offset)
	return err
}
