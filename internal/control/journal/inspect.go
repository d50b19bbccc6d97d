package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path/filepath"
	"runtime/debug"
	"strings"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
)

// format changes when an older Sluice could misread the folder.
const format = "1"

func checkFormat(dir string) (marked bool, err error) {
	path := filepath.Join(dir, formatFile)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if found := strings.TrimSpace(string(data)); err == nil && found != format {
		return true, fmt.Errorf("%s has format %.20q, and this Sluice reads format %s", path, found, format)
	}
	return true, err
}

// checked stores a checksum with each entry, as bbolt has none for its data.
type checked struct{ *raftboltdb.BoltStore }

func checksum(log *raft.Log) []byte {
	head := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64([]byte{byte(log.Type)}, log.Index), log.Term)
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.ChecksumIEEE(head), crc32.IEEETable, log.Data))
}

func (c checked) StoreLog(log *raft.Log) error { return c.StoreLogs([]*raft.Log{log}) }

func (c checked) StoreLogs(logs []*raft.Log) error {
	sealed := make([]*raft.Log, len(logs))
	for i, log := range logs {
		sealed[i] = new(*log)
		sealed[i].Extensions = checksum(log)
	}
	return c.BoltStore.StoreLogs(sealed)
}

func (c checked) GetLog(index uint64, log *raft.Log) error {
	if err := c.BoltStore.GetLog(index, log); err != nil {
		return err
	}
	if log.Index != index || !bytes.Equal(log.Extensions, checksum(log)) {
		return errors.New("its checksum is wrong")
	}
	log.Extensions = nil
	return nil
}

// inspect reads all that a folder holds before anything is written there, as Raft and bbolt
// panic at some damage and miss the rest. It returns the snapshot to start from, or nil.
func inspect(o Options, snapshots raft.SnapshotStore) (*raft.SnapshotMeta, error) {
	marked, err := checkFormat(o.Dir)
	if err != nil {
		return nil, err
	}
	latest, err := latestSnapshot(o.Dir, snapshots)
	if err != nil {
		return nil, err
	}
	var covered, last uint64
	if latest != nil {
		covered = latest.Index
	}
	path := filepath.Join(o.Dir, logFile)
	switch info, err := os.Stat(path); {
	case err == nil && info.Size() > 0:
		if last, err = inspectEntries(o, path, covered); err != nil {
			return nil, err
		}
	case marked:
		return nil, fmt.Errorf("%s is missing or empty", path)
	}
	if last = max(last, covered); last < o.Reached {
		return nil, fmt.Errorf("%s ends at entry %d, and the history beside it has seen entry %d: the log is missing or out of date", path, last, o.Reached)
	}
	if marked && last == 0 && !o.Join {
		return nil, errNoSnapshot(o.Dir)
	}
	return latest, nil
}

func errNoSnapshot(dir string) error {
	return fmt.Errorf("%s has lost its snapshot; put %s back", filepath.Join(dir, logFile), filepath.Join(dir, snapshotDir))
}

func latestSnapshot(dir string, snapshots raft.SnapshotStore) (*raft.SnapshotMeta, error) {
	list, err := snapshots.List()
	if err != nil {
		return nil, err
	}
	if len(list) > 0 && strings.HasPrefix(list[0].ID, fmt.Sprintf("%d-%d-", list[0].Term, list[0].Index)) {
		return list[0], nil
	}
	// List passes over what it cannot read.
	if finished, _ := filepath.Glob(filepath.Join(dir, snapshotDir, "*[0-9]")); len(finished) > 0 {
		return nil, fmt.Errorf("%s is damaged", filepath.Join(finished[0], "meta.json"))
	}
	return nil, nil
}

// survive, when deferred, turns bbolt's panic at a bad page into an error.
func survive(path string, err *error) {
	if cause := recover(); cause != nil {
		*err = fmt.Errorf("%s is damaged or cut short (reading it ended in: %.200s)", path, fmt.Sprint(cause))
	}
}

// inspectEntries returns the index of the last entry. Those that a snapshot covers may have gaps.
// It reads every page, as opening the file for writing does that in a goroutine whose panic nobody can catch.
func inspectEntries(o Options, path string, covered uint64) (last uint64, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true)) // a short file faults in its mapping
	defer survive(path, &err)
	log, err := openBolt(path, true)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	_, _ = log.Get([]byte("CurrentTerm")) // a new log has none
	first, errFirst := log.FirstIndex()
	last, errLast := log.LastIndex()
	if err := errors.Join(errFirst, errLast); err != nil {
		return 0, err
	}
	if first > covered+1 {
		return 0, errNoSnapshot(o.Dir)
	}
	for index := max(first, 1); index <= last; index++ {
		var entry raft.Log
		switch err := log.GetLog(index, &entry); {
		case errors.Is(err, raft.ErrLogNotFound) && index <= covered:
		case err != nil:
			return 0, fmt.Errorf("%s is damaged at entry %d: %w", path, index, err)
		case entry.Type == raft.LogCommand && index > covered && o.Readable != nil:
			if err := o.Readable(entry.Data); err != nil {
				return 0, fmt.Errorf("%s: entry %d: %w", path, index, err)
			}
		}
	}
	return last, nil
}
