package journal

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

// tally counts the bytes of its entries, and fails on poison.
type tally struct{ bytes, applied atomic.Int64 }

const poison = "poison"

var errPoison = errors.New("it is poison")

func (t *tally) Apply(entry Entry) (int64, error) {
	if string(entry.Data) == poison {
		return 0, errPoison
	}
	t.applied.Add(1)
	return t.bytes.Add(int64(len(entry.Data))), nil
}

func (t *tally) Snapshot() func(io.Writer) error {
	total := t.bytes.Load()
	return func(w io.Writer) error {
		_, err := fmt.Fprintln(w, total)
		return err
	}
}

func (t *tally) Restore(r io.Reader) error {
	var total int64
	_, err := fmt.Fscan(r, &total)
	t.bytes.Store(total)
	return err
}

func lead(t testing.TB, dir string) (*Journal[int64], *tally) {
	t.Helper()
	machine := &tally{}
	j, err := Open[int64](Options{Dir: dir}, machine)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { j.Close() })
	awaitLeading(t, j)
	return j, machine
}

func awaitLeading(t testing.TB, j *Journal[int64]) {
	leading := make(chan struct{}, 1)
	go j.Lead(t.Context(), func(context.Context) { signal(leading) })
	<-leading
}

func propose(t testing.TB, j *Journal[int64], size int) int64 {
	total, err := j.Propose(bytes.Repeat([]byte{'x'}, size))
	if err != nil {
		t.Error(err)
	}
	return total
}

func TestEachProposalGetsItsOwnResult(t *testing.T) {
	j, _ := lead(t, t.TempDir())
	var seen sync.Map
	var group sync.WaitGroup
	for range 200 {
		group.Go(func() {
			if _, twice := seen.LoadOrStore(propose(t, j, 1), true); twice {
				t.Error("two proposals got one result")
			}
		})
	}
	group.Wait()
	if err := j.Verify(); err != nil {
		t.Error(err)
	}
}

func TestACrashReplaysAndACloseDoesNot(t *testing.T) {
	dir := t.TempDir()
	j, _ := lead(t, dir)
	propose(t, j, 3)
	propose(t, j, 4)
	crashed := filepath.Join(t.TempDir(), "copy")
	if err := errors.Join(os.CopyFS(crashed, os.DirFS(dir)), j.Close()); err != nil {
		t.Fatal(err)
	}
	if _, err := j.Propose(nil); !errors.Is(err, ErrNotLeader) {
		t.Errorf("a closed journal answered %v", err)
	}
	for dir, replayed := range map[string]int64{crashed: 2, dir: 0} {
		if _, m := lead(t, dir); m.bytes.Load() != 7 || m.applied.Load() != replayed {
			t.Errorf("got %d bytes from %d entries, want 7 from %d", m.bytes.Load(), m.applied.Load(), replayed)
		}
	}
}

func TestALongLogIsSnapshotted(t *testing.T) {
	j, _ := lead(t, t.TempDir())
	for range 100 {
		if propose(t, j, minReplay/4); j.fsm.load.Load() > 0 {
			return
		}
	}
	t.Error("no snapshot was taken")
}

func TestAnExportFoundsAJournal(t *testing.T) {
	j, _ := lead(t, t.TempDir())
	propose(t, j, 5)
	export, err := j.Export()
	if err != nil {
		t.Fatal(err)
	}
	defer export.Close()
	dir := t.TempDir()
	if err := Import(Options{Dir: dir}, export.Index, export); err != nil {
		t.Fatal(err)
	}
	if err := Import(Options{Dir: dir}, export.Index, export); err == nil {
		t.Error("an import replaced a log")
	}
	if restored, _ := lead(t, dir); propose(t, restored, 1) != 6 {
		t.Error("the state was lost")
	}
}

func TestAnotherFormatIsRefused(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "format"), []byte("99\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open[int64](Options{Dir: dir}, &tally{}); err == nil || !strings.Contains(err.Error(), `format "99"`) {
		t.Errorf("got %v", err)
	}
}

func BenchmarkPropose(b *testing.B) {
	j, _ := lead(b, b.TempDir())
	b.SetParallelism(32)
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			propose(b, j, 1024)
		}
	})
}
