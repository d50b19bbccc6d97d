package journal

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"go.etcd.io/bbolt"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}

// crash returns a copy of an idle journal's folder, as a SIGKILL would leave it.
func crash(t testing.TB, dir string) string {
	t.Helper()
	copied := filepath.Join(t.TempDir(), "log")
	must(t, os.CopyFS(copied, os.DirFS(dir)))
	return copied
}

// crashedLog holds a snapshot of 5 bytes, and then entries of those sizes.
func crashedLog(t testing.TB, sizes ...int) string {
	dir := t.TempDir()
	j, _ := lead(t, dir)
	propose(t, j, 5)
	must(t, j.snapshot())
	for _, size := range sizes {
		propose(t, j, size)
	}
	return crash(t, dir)
}

// contents describes all that a start would take from the log's file, or returns the refusal.
func contents(dir string, file *os.File, covered uint64) (string, error) {
	var text strings.Builder
	found, err := inspect(Options{Dir: dir, Readable: func(data []byte) error {
		text.Write(data)
		return text.WriteByte('\n')
	}}, file, covered, true)
	if err != nil {
		return "", err
	}
	return fmt.Sprint(text.String(), found.first, found.last, found.total, found.settings), nil
}

// Every bit of the metas, headers, elements, keys and records is flipped. Filler and unused space get one bit in 64 bytes.
func TestNoFlippedBitInTheLogPassesUnnoticed(t *testing.T) {
	for name, sizes := range map[string][]int{
		"inline":   {3},
		"one leaf": {1500},
		"branch":   {900, 900, 900, 900, 5000, 900, 900, 900},
	} {
		t.Run(name, func(t *testing.T) {
			dir := crashedLog(t, sizes...)
			offline, err := OpenOffline(dir)
			must(t, err)
			defer offline.Close()
			file, covered := offline.file, offline.SnapshotIndex()
			whole := read(t, file.Name())
			want, err := contents(dir, file, covered)
			must(t, err)
			refusals := 0
			for at, original := range whole {
				around := whole[max(0, at-8):min(len(whole), at+8)]
				bits := 8
				if bytes.Count(around, []byte{original}) == len(around) {
					if bits = 1; at%64 != 0 {
						continue
					}
				}
				for bit := range bits {
					_, err := file.WriteAt([]byte{original ^ 1<<bit}, int64(at))
					must(t, err)
					switch got, err := contents(dir, file, covered); {
					case err == nil && got != want:
						t.Fatalf("bit %d of byte %d changed the log unnoticed", bit, at)
					case err != nil && !strings.Contains(err.Error(), file.Name()):
						t.Fatalf("bit %d of byte %d: the file is not named in %q", bit, at, err)
					case err != nil:
						refusals++
					}
				}
				_, err := file.WriteAt([]byte{original}, int64(at))
				must(t, err)
			}
			if refusals == 0 {
				t.Error("no flip was refused")
			}
		})
	}
}

// startsWholeOrIsRefused runs a whole journal on a damaged folder, so that bbolt and Raft too meet whatever was let through.
func startsWholeOrIsRefused(t *testing.T, dir, file string, total int64) (started bool) {
	t.Helper()
	before := read(t, file)
	j, err := Open[int64](Options{Dir: dir}, &tally{})
	if err != nil {
		if !strings.Contains(err.Error(), filepath.Base(file)) || !bytes.Equal(before, read(t, file)) {
			t.Fatalf("%s was changed, or is not named in %q", file, err)
		}
		return false
	}
	defer j.Close()
	awaitLeading(t, j)
	if got := propose(t, j, 1); got != total+1 {
		t.Fatalf("damage to %s left %d bytes of %d", file, got-1, total)
	}
	return true
}

func damaged(t *testing.T, dir, name string, damage func([]byte) []byte) (copied, file string) {
	copied = crash(t, dir)
	file = filepath.Join(copied, name)
	must(t, os.WriteFile(file, damage(read(t, file)), 0o600))
	return copied, file
}

func TestAFlipInAMetaOrPageHeaderLosesNothing(t *testing.T) {
	dir, page := crashedLog(t, 3000, 3000, 3000), os.Getpagesize()
	for at := 0; at < 10*page; at += page {
		for _, offset := range []int{0, 8, 10, 12, 16, 25, 32, 64, 72} {
			copied, file := damaged(t, dir, logFile, func(data []byte) []byte {
				data[(at+offset)%len(data)] ^= 1
				return data
			})
			if started := startsWholeOrIsRefused(t, copied, file, 9005); at < 2*page && !started {
				t.Errorf("a flip in byte %d of a meta page was not corrected", offset)
			}
		}
	}
}

func TestATruncatedLogLosesNothing(t *testing.T) {
	dir := crashedLog(t, 3000, 3000, 3000)
	for size := 0; size < len(read(t, filepath.Join(dir, logFile))); size += 2047 {
		copied, file := damaged(t, dir, logFile, func(data []byte) []byte { return data[:size] })
		startsWholeOrIsRefused(t, copied, file, 9005)
	}
}

func TestAPowerCutIsToldFromDamage(t *testing.T) {
	dir := t.TempDir()
	j, _ := lead(t, dir)
	propose(t, j, 3)
	notesBefore := read(t, filepath.Join(dir, progressFile))
	propose(t, j, 4)
	newest := int(readNote(dir, lastCommit)%2)*os.Getpagesize() + pageHeaderSize
	tear := func(data []byte) []byte {
		clear(data[newest+metaSize/2 : newest+metaSize])
		return data
	}

	copied, file := damaged(t, dir, logFile, tear)
	if startsWholeOrIsRefused(t, copied, file, 7) {
		t.Error("a completed commit was torn, and the log started")
	}

	must(t, os.WriteFile(filepath.Join(copied, progressFile), notesBefore, 0o600))
	var logged bytes.Buffer
	cut, err := Open[int64](Options{Dir: copied, Log: slog.New(slog.NewTextHandler(&logged, nil))}, &tally{})
	must(t, err)
	awaitLeading(t, cut)
	total := propose(t, cut, 1)
	must(t, cut.Close())
	if total != 4 || !strings.Contains(logged.String(), file) {
		t.Errorf("after a power cut the total is %d, and the log says %q", total, &logged)
	}
}

func TestNoDamageToASnapshotPassesUnnoticed(t *testing.T) {
	dir := crashedLog(t)
	snapshots, err := openSnapshots(dir, hclog.NewNullLogger())
	must(t, err)
	load := func() (text string, err error) {
		meta, err := snapshots.latest()
		if err != nil {
			return "", err
		}
		meta.Peers = nil // Raft writes it and never reads it
		err = snapshots.load(meta, func(r io.Reader) error {
			state, err := io.ReadAll(r)
			text = fmt.Sprint(*meta, string(state))
			return err
		})
		return text, err
	}
	want, err := load()
	must(t, err)
	paths, _ := filepath.Glob(filepath.Join(dir, snapshotDir, "*", "*"))
	if len(paths) != 3 {
		t.Fatalf("a snapshot has the files %q", paths)
	}
	for _, path := range paths {
		whole := read(t, path)
		check := func(data []byte) {
			must(t, os.WriteFile(path, data, 0o600))
			if got, err := load(); err == nil && got != want || err != nil && !strings.Contains(err.Error(), path) {
				t.Fatalf("with %q in %s: got %q, %v", data, path, got, err)
			}
		}
		for at := range whole {
			check(whole[:at])
			for bit := range 8 {
				flipped := bytes.Clone(whole)
				flipped[at] ^= 1 << bit
				check(flipped)
			}
		}
		check(whole)
	}
}

// After a failed upgrade, an operator may go back to release 0.1.0, and try again later.
func TestALogThatWasWrittenWithoutItsTotalOpens(t *testing.T) {
	dir := crashedLog(t, 3)
	db, err := bbolt.Open(filepath.Join(dir, logFile), 0o600, nil)
	must(t, err)
	must(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte(settingBucket)).Put([]byte(termKey), bigEndian(9)) }))
	must(t, db.Close())
	for range 2 {
		j, machine := lead(t, dir)
		if machine.bytes.Load() != 8 || j.Term() <= 9 {
			t.Errorf("got %d bytes in term %d", machine.bytes.Load(), j.Term())
		}
		must(t, j.Close())
	}
}

// The checks know more of bbolt's layout than it promises, so they must accept whatever it really writes.
func TestAnIntactLogIsNeverRefused(t *testing.T) {
	o := Options{Dir: t.TempDir()}.withDefaults()
	f, err := openFolder(o, hclog.NewNullLogger(), nil)
	must(t, err)
	defer f.close()
	f.logs.db.NoSync = true
	must(t, f.logs.SetUint64([]byte(termKey), 1))
	random := rand.New(rand.NewPCG(1, 2))
	first, next := uint64(1), uint64(1)
	for range 300 {
		switch cut := first + random.Uint64N(next-first+1); random.IntN(6) {
		case 0:
			must(t, f.logs.DeleteRange(first, cut-1))
			first = cut
		case 1:
			must(t, f.logs.DeleteRange(cut, next))
			next = cut
		case 2:
			must(t, f.logs.Set([]byte(candidateKey), fmt.Append(nil, cut)))
		default:
			var logs []*raft.Log
			for range 1 << random.IntN(9) {
				logs = append(logs, &raft.Log{Index: next, Term: 1, Data: make([]byte, random.IntN(1<<random.IntN(15)))})
				next++
			}
			must(t, f.logs.StoreLogs(logs))
		}
		found, err := inspect(o, f.file, first-1, false)
		must(t, err)
		if next > first && (found.first != first || found.last != next-1) {
			t.Fatalf("found entries %d to %d, want %d to %d", found.first, found.last, first, next-1)
		}
	}
}
