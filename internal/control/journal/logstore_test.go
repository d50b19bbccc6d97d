package journal

import (
	"path/filepath"
	"testing"

	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

func TestTheLogsStartIsDeletedInPartsAndItsEndAtOnce(t *testing.T) {
	dir := t.TempDir()
	db, err := bbolt.Open(filepath.Join(dir, "log"), 0o600, nil)
	if err != nil {
		t.Fatal(err)
	}
	s := &logStore{db: db, progress: openProgress(dir)}
	defer s.close()
	var logs []*raft.Log
	for index := range uint64(13) {
		logs = append(logs, &raft.Log{Index: 1 + index, Data: make([]byte, compactBytes/2)})
	}
	if err := s.StoreLogs(logs); err != nil {
		t.Fatal(err)
	}
	stored := func() (total, transaction uint64) {
		value, _ := s.Get([]byte(totalKey))
		return storedTotal(value)
	}
	for _, c := range []struct{ first, last, transactions uint64 }{{1, 6, 3}, {8, 13, 1}} {
		_, before := stored()
		err := s.DeleteRange(c.first, c.last)
		if _, after := stored(); err != nil || after-before != c.transactions {
			t.Errorf("deleting %d to %d took %d transactions: %v", c.first, c.last, after-before, err)
		}
	}
	first, _ := s.FirstIndex()
	last, _ := s.LastIndex()
	if total, _ := stored(); first != 7 || last != 7 || total != uint64(entryChecksum(logs[6])) {
		t.Errorf("entries %d to %d are left, with a total of %d", first, last, total)
	}
}
