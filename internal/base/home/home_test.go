package home

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// testHome keeps its sockets' folder in the test's own, too.
func testHome(t *testing.T) Home {
	dir := t.TempDir()
	h := Home{Dir: dir + "/state", RunDir: dir + "/run/id", Owner: uint32(os.Geteuid())}
	check(t, h.Create())
	return h
}

func TestEverySpellingOfAFolderFindsTheSameSockets(t *testing.T) {
	dir := t.TempDir()
	check(t, os.Mkdir(dir+"/real", 0o700))
	check(t, os.Symlink("real", dir+"/link"))
	t.Chdir(dir)
	want, err := At(dir + "/real/state")
	check(t, err)
	for _, exists := range []bool{false, true} {
		if exists {
			check(t, want.Create())
		}
		for _, spelling := range []string{dir + "/link/state", "real/state/", "./link/../real/state"} {
			t.Setenv(Variable, spelling)
			if got, err := Find(); err != nil || got != want {
				t.Errorf("%s is %+v (%v), want %+v", spelling, got, err, want)
			}
		}
	}
	deep, err := At(filepath.Join(dir, strings.Repeat("long/", 100)))
	check(t, err)
	if deep.RunDir == want.RunDir || len(deep.KeeperSocket()) >= len(syscall.RawSockaddrUnix{}.Path) {
		t.Errorf("another folder's socket is %s", deep.KeeperSocket())
	}
	check(t, os.WriteFile("file", nil, 0o600))
	_, err = At("file")
	wantError(t, err, "is a file")
}

func TestSocketsGoOnlyInTheOwnersOwnFolder(t *testing.T) {
	h := testHome(t)
	for shared, want := range map[bool]os.FileMode{true: 0o711, false: 0o700} {
		check(t, h.CreateRunDir(shared))
		info, err := os.Stat(h.RunDir)
		check(t, err)
		if info.Mode().Perm() != want {
			t.Errorf("shared %v: the mode is %v", shared, info.Mode())
		}
	}
	other := h
	other.Owner++
	wantError(t, other.CreateRunDir(false), "is not a folder of uid")
	wantError(t, other.Create(), "belongs to another user")
	check(t, os.Remove(h.RunDir))
	check(t, os.Symlink(h.Dir, h.RunDir))
	wantError(t, h.CreateRunDir(false), "is not a folder of uid")
}

func TestSettings(t *testing.T) {
	h := testHome(t)
	if s, err := h.Settings(); s != nil || err != nil {
		t.Errorf("a new folder has %v, %v", s, err)
	}
	shape := Shape{Config: "/a/slurm.conf", Emulate: true}
	check(t, h.Save(Settings{Shape: shape}))
	s, err := h.Settings()
	check(t, err)
	if s.Shape != shape {
		t.Errorf("got %+v", s)
	}
	for content, want := range map[string]string{
		`{"version": 1, "ho`:                    "is damaged",
		`{"version": 99}`:                       "has format 99",
		`{"version": 1, "host": "another one"}`: "holds the cluster of host another one",
	} {
		check(t, WriteFile(h.Path(settingsFile), []byte(content)))
		_, err := h.Settings()
		wantError(t, err, want)
	}
	for _, down := range []bool{true, true, false, false} {
		check(t, h.SetDown(down))
		if h.IsDown() != down {
			t.Errorf("IsDown is not %v", down)
		}
	}
}

func TestAFailedWriteLeavesTheOldFileAndNoOther(t *testing.T) {
	h := testHome(t)
	check(t, WriteFile(h.Path("file"), []byte("old")))
	broken := io.MultiReader(strings.NewReader("new"), iotest.ErrReader(errors.New("cut short")))
	wantError(t, WriteFrom(h.Path("file"), broken), "cut short")
	content, _ := os.ReadFile(h.Path("file"))
	if entries, _ := os.ReadDir(h.Dir); string(content) != "old" || len(entries) != 1 {
		t.Errorf("the file holds %q, in %v", content, entries)
	}
}

func TestOneDaemonHasTheFolder(t *testing.T) {
	h := testHome(t)
	lock, err := h.LockState()
	check(t, err)
	_, err = h.LockState()
	if !errors.Is(err, ErrLocked) {
		t.Errorf("a second lock gave %v", err)
	}
	wantError(t, err, fmt.Sprintf("(pid %d)", os.Getpid()))
	check(t, lock.Close())
	lock, err = h.LockState()
	check(t, err)
	defer lock.Close()
	if !lock.Holds() {
		t.Error("a new lock does not hold")
	}
	check(t, os.RemoveAll(h.Dir))
	if lock.Holds() {
		t.Error("the lock holds a folder that is gone")
	}
}

// idleProcess starts a process that looks like a keeper of the cluster in dir.
func idleProcess(t *testing.T, dir string) int {
	cmd := exec.Command("/bin/sh", "-c", "echo; read line", "keeper", "--cluster")
	cmd.Env = []string{Variable + "=" + dir}
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	t.Cleanup(func() {
		in.Close()
		_ = cmd.Wait()
	})
	_, err = out.Read(make([]byte, 1))
	check(t, err)
	return cmd.Process.Pid
}

func TestOnlyThisClustersKeepersAreFound(t *testing.T) {
	h := testHome(t)
	check(t, h.CreateRunDir(false))
	older, newer := idleProcess(t, h.Dir), idleProcess(t, h.Dir)
	// The last two stand for pids that have passed to other processes.
	for _, pid := range []int{older, newer, idleProcess(t, h.Dir+"2"), os.Getpid()} {
		check(t, h.NoteKeeper(pid))
	}
	check(t, os.RemoveAll(h.RunDir))
	if got, want := fmt.Sprint(h.KeeperPids()), fmt.Sprint([]int{newer, older}); got != want {
		t.Fatalf("the keepers are %s, want %s", got, want)
	}
	check(t, h.EndKeepers([]int{newer}))
	if got := h.KeeperPid(); got != older {
		t.Errorf("the keeper is now %d, want %d", got, older)
	}
}
