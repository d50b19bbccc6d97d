package journal

import (
	"fmt"
	"os"
	"path/filepath"
)

// progress is a small file of notes for whoever opens the folder after a crash. It is written without a sync, which is
// cheap and outlives the process, even one that was killed. After a power cut it may be out of date, but never ahead.
// The notes only help to explain a failure, so errors in writing them are ignored.
type progress struct{ file *os.File }

// A note is a number at an offset in the file, followed by its complement as a check.
type note int64

const (
	// applyingEntry is the index of the entry that the machine is applying, or 0.
	applyingEntry note = 0
	// lastCommit is the id of the last bbolt transaction that reached the disk.
	lastCommit note = 16
	// retriedEntry is the index of an entry that a controller died at, while the next one is applying it again.
	retriedEntry note = 32
)

func openProgress(dir string) *progress {
	file, _ := os.OpenFile(filepath.Join(dir, progressFile), os.O_CREATE|os.O_WRONLY, 0o600)
	return &progress{file}
}

func (p *progress) record(n note, value uint64) {
	var data [16]byte
	native.PutUint64(data[:], value)
	native.PutUint64(data[8:], ^value)
	_, _ = p.file.WriteAt(data[:], int64(n))
}

func (p *progress) close() { _ = p.file.Close() }

// readNote returns 0 for a note that is missing or damaged.
func readNote(dir string, n note) uint64 {
	data, _ := os.ReadFile(filepath.Join(dir, progressFile))
	if len(data) < int(n)+16 || native.Uint64(data[n:]) != ^native.Uint64(data[n+8:]) {
		return 0
	}
	return native.Uint64(data[n:])
}

// seeLog ends every error that blames one entry.
const seeLog = "`sluice log` shows the entry, and can set it aside"

// checkDeaths refuses a start after two in a row have died at one entry. A process that is killed for its memory cannot say
// why, so the next must. It refuses only once, as the operator may then give it more memory or a mended release.
func checkDeaths(dir string, notes *progress) error {
	index := readNote(dir, retriedEntry)
	if index == 0 || index != readNote(dir, applyingEntry) {
		return nil
	}
	notes.record(retriedEntry, 0)
	return fmt.Errorf("the controller has died twice at entry %d of the log in %s, perhaps for lack of memory; %s",
		index, dir, seeLog)
}
