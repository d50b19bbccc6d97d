package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// commands lists the machine's entries by size, with ! for a damaged one, and returns their indexes too.
func commands(t *testing.T, o *Offline) (list string, indexes []uint64) {
	t.Helper()
	must(t, o.Entries(func(e StoredEntry) error {
		switch {
		case e.Internal:
			return nil
		case e.Damage != nil:
			list += " !"
		default:
			list += fmt.Sprint(" ", e.Size)
		}
		indexes = append(indexes, e.Index)
		return nil
	}))
	return strings.TrimSpace(list), indexes
}

func TestAnEntryThatFailsStopsTheReplicaAndCanBeReplaced(t *testing.T) {
	dir := t.TempDir()
	j, machine := lead(t, dir)
	propose(t, j, 5)
	must(t, j.snapshot())
	propose(t, j, 3)
	if _, err := OpenOffline(dir); !errors.Is(err, ErrInUse) {
		t.Fatalf("a folder in use was opened: %v", err)
	}
	failing, later := j.raft.Apply([]byte(poison), 0), j.raft.Apply([]byte("later"), 0)
	must(t, later.Error())
	must(t, failing.Error())
	<-j.Stopped()
	_, refusal := j.Propose([]byte("x"))
	for _, err := range []error{j.Err(), j.Verify(), refusal} {
		if !errors.Is(err, errPoison) || !strings.Contains(err.Error(), fmt.Sprint("entry ", failing.Index())) {
			t.Errorf("got %v", err)
		}
	}
	if j.snapshot() == nil || machine.bytes.Load() != 8 {
		t.Errorf("a snapshot was taken, or the total is %d", machine.bytes.Load())
	}
	must(t, j.Close())

	again, err := Open[int64](Options{Dir: dir}, &tally{})
	must(t, err)
	again.Lead(t.Context(), func(context.Context) { t.Error("it led without the whole log") })
	must(t, again.Close())

	o, err := OpenOffline(dir)
	must(t, err)
	restored := &tally{}
	must(t, o.ReadSnapshot(restored.Restore))
	if list, _ := commands(t, o); list != "3 6 5" || o.Applying() != failing.Index() || restored.bytes.Load() != 5 {
		t.Fatalf("got entries %q after %d bytes, applying %d", list, restored.bytes.Load(), o.Applying())
	}
	saved, err := o.Replace(o.Applying(), []byte("ok"))
	must(t, err)
	if string(read(t, saved)) != poison || o.Applying() != 0 {
		t.Errorf("%s holds %q, and entry %d is blamed", saved, read(t, saved), o.Applying())
	}
	for _, index := range []uint64{o.SnapshotIndex(), later.Index() + 1, 999} {
		if _, err := o.Replace(index, nil); err == nil {
			t.Errorf("entry %d is no command after the snapshot, and was replaced", index)
		}
	}
	if _, err := Open[int64](Options{Dir: dir}, &tally{}); !errors.Is(err, ErrInUse) {
		t.Fatalf("a controller opened the folder meanwhile: %v", err)
	}
	must(t, o.Close())
	if _, machine := lead(t, dir); machine.bytes.Load() != 15 {
		t.Errorf("the total is %d", machine.bytes.Load())
	}
}

func TestDamagedEntriesAreListedAndCanBeReplaced(t *testing.T) {
	dir := t.TempDir()
	j, _ := lead(t, dir)
	for _, data := range []string{"one", "first spoilt", "three", "second spoilt"} {
		_, err := j.Propose([]byte(data))
		must(t, err)
	}
	dir = crash(t, dir)
	path := filepath.Join(dir, logFile)
	must(t, os.WriteFile(path, bytes.ReplaceAll(read(t, path), []byte("spoilt"), []byte("sp0ilt")), 0o600))
	o, err := OpenOffline(dir)
	must(t, err)
	list, indexes := commands(t, o)
	if list != "3 ! 5 !" {
		t.Fatalf("got %q", list)
	}
	for _, index := range []uint64{indexes[1], indexes[3]} {
		saved, err := o.Replace(index, []byte("x"))
		must(t, err)
		if !bytes.Contains(read(t, saved), []byte("sp0ilt")) {
			t.Errorf("%s holds %q", saved, read(t, saved))
		}
	}
	must(t, o.Close())
	if _, machine := lead(t, dir); machine.bytes.Load() != 10 {
		t.Errorf("the total is %d", machine.bytes.Load())
	}
}

// witness notes what an operator would be told if the process died while applying.
type witness struct {
	tally
	dir string
}

func (w *witness) Apply(entry Entry) (int64, error) {
	return int64(readNote(w.dir, applyingEntry)) - int64(entry.Index), nil
}

func TestTheEntryBeingAppliedIsOnRecord(t *testing.T) {
	dir := t.TempDir()
	j, err := Open[int64](Options{Dir: dir}, &witness{dir: dir})
	must(t, err)
	defer j.Close()
	awaitLeading(t, j)
	if off := propose(t, j, 1); off != 0 || readNote(dir, applyingEntry) != 0 {
		t.Errorf("the note was off by %d, and is %d afterwards", off, readNote(dir, applyingEntry))
	}
}
