package journal

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func fileHolds(t *testing.T, j *Journal[int64], text string) bool {
	data, err := os.ReadFile(filepath.Join(j.fsm.dir, logFile))
	must(t, err)
	return bytes.Contains(data, []byte(text))
}

func TestOldEntriesAreErasedFromTheFile(t *testing.T) {
	leader := startPeer(t, "a", nil, false)
	follower := startPeer(t, "b", leader, false)
	put := func(text string) {
		_, err := leader.Propose([]byte(text))
		must(t, err)
	}
	for i := range 40 {
		put(strings.Repeat("old secret ", 1+50*i))
	}
	old := leader.raft.LastIndex()
	put("new secret")
	eventually(t, "the follower has all", func() bool { return follower.machine.applied.Load() == 41 })
	for _, p := range []*peer{leader, follower} {
		must(t, p.erase(old))
		if hasOld, hasNew := fileHolds(t, p.Journal, "old secret"), fileHolds(t, p.Journal, "new secret"); hasOld || !hasNew {
			t.Errorf("%s has the old entries: %v, and the new one: %v; want only that", p.self.Name, hasOld, hasNew)
		}
	}
	put("more")
	eventually(t, "the follower goes on", func() bool { return follower.machine.bytes.Load() == leader.machine.bytes.Load() })
}

func TestAStoppedControllersLogHoldsNoEntry(t *testing.T) {
	dir := t.TempDir()
	j, _ := lead(t, dir)
	total, err := j.Propose([]byte(strings.Repeat("secret ", 5000)))
	must(t, err)
	must(t, j.Close())
	if fileHolds(t, j, "secret") {
		t.Error("the file still has the entry's bytes")
	}
	if _, machine := lead(t, dir); machine.bytes.Load() != total {
		t.Errorf("it opens with %d bytes, want %d", machine.bytes.Load(), total)
	}
}
