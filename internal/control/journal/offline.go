package journal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/sluice-hpc/sluice/internal/base/home"
)

// Offline is a journal's folder that no controller has open, for an operator whose log will not apply.
// No controller can open it until Close.
type Offline struct {
	dir       string
	file      *os.File
	snapshots *snapshotStore
	latest    *raft.SnapshotMeta
}

// StoredEntry is an entry of the log, committed or not.
type StoredEntry struct {
	Index, Term uint64
	// Size is that of the data, or of the whole record if it is damaged.
	Size int
	// Internal marks one of Raft's own, such as a change of members, which the machine never sees.
	Internal bool
	// Damage is set if the entry's checksum is wrong. Data is then nil, and Term may be wrong.
	Damage error
	Data   []byte
}

// OpenOffline fails with ErrInUse while a controller has the folder open.
func OpenOffline(dir string) (*Offline, error) {
	if _, err := readFormat(dir); err != nil {
		return nil, err
	}
	file, err := lockLog(filepath.Join(dir, logFile), 0)
	if err != nil {
		return nil, err
	}
	o := &Offline{dir: dir, file: file}
	if o.snapshots, err = openSnapshots(dir, hclog.NewNullLogger()); err == nil {
		o.latest, err = o.snapshots.latest()
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return o, nil
}

// Close lets a controller open the folder again.
func (o *Offline) Close() error { return o.file.Close() }

// SnapshotIndex is that of the last entry which the latest snapshot covers, or 0 if there is none.
func (o *Offline) SnapshotIndex() uint64 {
	if o.latest == nil {
		return 0
	}
	return o.latest.Index
}

// ReadSnapshot passes the latest snapshot to restore. If there is none, it does nothing.
func (o *Offline) ReadSnapshot(restore func(io.Reader) error) error {
	if o.latest == nil {
		return nil
	}
	return o.snapshots.load(o.latest, restore)
}

// Applying returns the index of the entry that the last controller was applying when it stopped or died, or 0.
func (o *Offline) Applying() uint64 { return readNote(o.dir, applyingEntry) }

// Entries calls visit for each entry after the snapshot, and for any damaged one before, as that too stops a start.
// It goes on past a damaged entry, but not past a damaged page.
func (o *Offline) Entries(visit func(StoredEntry) error) error {
	_, err := scan(o.file, func(e *storedEntry) error {
		switch {
		case e.damage != nil:
			return visit(StoredEntry{Index: e.Index, Term: e.Term, Size: len(e.record), Damage: e.damage})
		case e.Index <= o.SnapshotIndex():
			return nil
		}
		internal := e.Type != raft.LogCommand
		return visit(StoredEntry{Index: e.Index, Term: e.Term, Size: len(e.Data), Internal: internal, Data: e.Data})
	})
	return err
}

// Replace gives an entry other data, under the same index and term. It first saves the old data, or all the stored bytes
// of a damaged entry, in a new file whose path it returns. Other controllers of the cluster keep the entry as it was.
func (o *Offline) Replace(index uint64, data []byte) (saved string, err error) {
	old, found, err := o.find(index)
	if err != nil {
		return "", err
	}
	original := old.Data
	switch {
	case old.damage != nil:
		original = old.record
	case old.Type != raft.LogCommand:
		return "", fmt.Errorf("entry %d is one of Raft's own, and cannot be replaced", index)
	case index <= o.SnapshotIndex():
		return "", fmt.Errorf("entry %d is already part of the snapshot, which ends at entry %d", index, o.SnapshotIndex())
	}
	saved = filepath.Join(o.dir, fmt.Sprintf("entry-%d-%s", index, time.Now().UTC().Format("20060102T150405.000000")))
	if err := home.WriteFile(saved, original); err != nil {
		return "", err
	}
	if err := o.overwrite(found, old, data); err != nil {
		return "", err
	}
	if o.Applying() == index {
		notes := openProgress(o.dir)
		defer notes.close()
		notes.record(applyingEntry, 0)
	}
	return saved, nil
}

// find returns an entry. If it is damaged and its term does not fit between its neighbours', it gets the term before it.
func (o *Offline) find(index uint64) (entry *storedEntry, found *inspection, err error) {
	var before, after uint64
	if o.latest != nil && index > o.latest.Index {
		before = o.latest.Term
	}
	found, err = scan(o.file, func(e *storedEntry) error {
		switch {
		case e.Index == index:
			entry = e
		case e.damage == nil && e.Index < index:
			before = max(before, e.Term)
		case e.damage == nil && after == 0:
			after = e.Term
		}
		return nil
	})
	if err != nil {
		return nil, nil, err
	}
	if entry == nil {
		return nil, nil, fmt.Errorf("%s has no entry %d; it holds %d to %d", o.file.Name(), index, found.first, found.last)
	}
	if after == 0 {
		after = number(found.settings[termKey])
	}
	if entry.damage != nil && (entry.Term < before || entry.Term > after) {
		entry.Term = before
	}
	return entry, found, nil
}

func (o *Offline) overwrite(found *inspection, old *storedEntry, data []byte) error {
	// A commit would write over the unreadable meta page, and so hide the loss.
	if found.lostCommit(o.dir) {
		return fmt.Errorf("%s is damaged: %w", o.file.Name(), errLostCommit)
	}
	if err := found.pages.repair(); err != nil {
		return err
	}
	db, err := openBolt(o.file)
	if err != nil {
		return err
	}
	_, err = commit(db, func(c *change) error {
		// What a damaged entry added to the total is unknown, so the total starts again from what is intact.
		if old.damage != nil || !found.hasTotal {
			c.total = found.total
		}
		if old.damage != nil {
			if err := c.entries.Delete(bigEndian(old.Index)); err != nil {
				return err
			}
		}
		return c.put(&raft.Log{Index: old.Index, Term: old.Term, Type: raft.LogCommand, Data: data})
	})
	err = errors.Join(err, db.Close())
	return errors.Join(err, lock(o.file)) // bbolt drops the shared lock as it closes
}
