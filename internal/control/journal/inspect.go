package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/hashicorp/raft"
)

// inspection is what the log's file was found to hold, before anything is written to it.
type inspection struct {
	file *os.File
	// pages is nil for an empty file.
	pages       *pageFile
	buckets     []string
	settings    map[string][]byte
	first, last uint64
	lastTerm    uint64
	// total is what the contents add up to. hasTotal is set if the file holds a current one to compare that with.
	total, storedTotal uint64
	hasTotal           bool
}

// storedEntry is an entry as the file has it. If it has damage, the rest is a best guess.
type storedEntry struct {
	raft.Log
	record []byte
	damage error
}

// scan reads the whole file, and calls visit for each entry. It fails if the file's structure is damaged, or if visit does.
func scan(file *os.File, visit func(*storedEntry) error) (*inspection, error) {
	found := &inspection{file: file, settings: map[string][]byte{}}
	info, err := file.Stat()
	if err != nil || info.Size() == 0 {
		return found, err
	}
	if found.pages, err = readPageFile(file); err != nil {
		return nil, fmt.Errorf("%s cannot be opened: %w", file.Name(), err)
	}
	var refusal error
	found.buckets, err = found.pages.walk(func(bucket string, key, value []byte) error {
		switch {
		case bucket == settingBucket:
			return found.addSetting(key, value)
		case bucket != entryBucket || number(key) == 0:
			return fmt.Errorf("it has a stray key %.20q in bucket %.20q", key, bucket)
		}
		refusal = visit(found.addEntry(number(key), value))
		return refusal
	})
	if err != nil && refusal == nil {
		err = fmt.Errorf("%s is damaged: %w", file.Name(), err)
	}
	return found, err
}

func (f *inspection) addSetting(key, value []byte) error {
	switch name := string(key); {
	case name == totalKey && len(value) == 16:
		var transaction uint64
		f.storedTotal, transaction = storedTotal(value)
		f.hasTotal = transaction == f.pages.meta.transaction()
		return nil
	case name == candidateKey, (name == termKey || name == voteTermKey) && len(value) == 8:
		f.total += uint64(settingChecksum(key, value))
	default:
		return fmt.Errorf("it has a stray setting %.20q", key)
	}
	f.settings[string(key)] = value
	return nil
}

func (f *inspection) addEntry(index uint64, record []byte) *storedEntry {
	entry := &storedEntry{record: record}
	checksum, damage := decodeEntry(index, record, &entry.Log)
	entry.Index, entry.damage = index, damage
	if f.first == 0 {
		f.first = index
	}
	f.last, f.lastTerm = index, entry.Term
	f.total += uint64(checksum)
	return entry
}

var errLostCommit = errors.New("the meta page of its last commit is unreadable, though that commit was completed")

// lostCommit tells damage from a power cut. Both can leave a meta page unreadable, but a power cut only that of a commit
// which never ended, and so was never acknowledged.
func (f *inspection) lostCommit(dir string) bool {
	return f.pages.torn && readNote(dir, lastCommit) > f.pages.meta.transaction()
}

// checkWhole finds the damage that no single page or entry shows.
func (f *inspection) checkWhole(dir string) error {
	term := number(f.settings[termKey])
	switch {
	case f.lostCommit(dir):
		return errLostCommit
	case !slices.Equal(f.buckets, []string{settingBucket, entryBucket}):
		return fmt.Errorf("its buckets are %.20q", f.buckets)
	case f.hasTotal && f.total != f.storedTotal:
		return errors.New("the checksum of its entries, term and vote is wrong")
	case term < f.lastTerm || term < number(f.settings[voteTermKey]):
		return fmt.Errorf("its term, %d, is older than its last entry or vote", term)
	}
	return nil
}

// inspect refuses a log that is damaged or does not follow on from the snapshot, which covers the entries up to an index.
// The folder is marked if it is known to have held a log.
func inspect(o Options, file *os.File, covered uint64, marked bool) (*inspection, error) {
	path, next := file.Name(), covered+1
	found, err := scan(file, func(entry *storedEntry) error {
		switch {
		case entry.damage != nil:
			return fmt.Errorf("%s is damaged at entry %d: %w; %s", path, entry.Index, entry.damage, seeLog)
		case entry.Index <= covered:
			return nil // these may have gaps
		case entry.Index != next && next == covered+1:
			return errNoSnapshot(o.Dir)
		case entry.Index != next:
			return fmt.Errorf("%s is damaged at entry %d: it is missing", path, next)
		}
		next++
		if entry.Type != raft.LogCommand || o.Readable == nil {
			return nil
		}
		if err := o.Readable(entry.Data); err != nil {
			return fmt.Errorf("%s: entry %d: %w; %s", path, entry.Index, err, seeLog)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	// A first start that was cut short leaves a file with no buckets.
	if found.pages != nil && (marked || len(found.buckets) > 0) {
		if err := found.checkWhole(o.Dir); err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", path, err)
		}
	}
	switch last := max(found.last, covered); {
	case last < o.Reached:
		return nil, fmt.Errorf("%s ends at entry %d, and the history beside it has seen entry %d: %s",
			path, last, o.Reached, "the log is missing or out of date")
	case marked && last == 0 && !o.Join:
		return nil, errNoSnapshot(o.Dir)
	}
	return found, nil
}

func errNoSnapshot(dir string) error {
	return fmt.Errorf("%s has lost its snapshot; put %s back", filepath.Join(dir, logFile), filepath.Join(dir, snapshotDir))
}
