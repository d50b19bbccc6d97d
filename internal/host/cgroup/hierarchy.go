package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// sweepTimeout bounds the wait for processes that were killed at start or close.
const sweepTimeout = 5 * time.Second

// unified is the key of the v2 hierarchy, which /proc/self/cgroup lists with no controller.
const unified = ""

// location is where one hierarchy is mounted, and the folder in it of the cgroup that this process is in.
type location struct{ top, own string }

// openCgroups returns the backend of the hierarchy that has the memory
// controller, or nil if we may not use it. Our cgroups go under one named parent.
func openCgroups(parent string) backend {
	locations := ownLocations()
	if _, ok := locations["memory"]; ok {
		return openV1(locations, parent)
	}
	if at, ok := locations[unified]; ok {
		return openV2(at, parent)
	}
	return nil
}

func ownLocations() map[string]location {
	return findLocations(proc.ReadText("/proc/self/mountinfo"), proc.ReadText("/proc/self/cgroup"))
}

// ownPidsDir is the cgroup that limits the number of our own processes, or "".
func ownPidsDir() string {
	locations := ownLocations()
	return cmp.Or(locations["pids"], locations[unified]).own
}

// findLocations maps each mounted controller to our location in its hierarchy.
func findLocations(mountinfo, membership string) map[string]location {
	paths := map[string]string{}
	for line := range strings.Lines(membership) {
		if parts := strings.SplitN(strings.TrimSpace(line), ":", 3); len(parts) == 3 {
			for controller := range strings.SplitSeq(parts[1], ",") {
				paths[controller] = parts[2]
			}
		}
	}
	locations := map[string]location{}
	for line := range strings.Lines(mountinfo) {
		before, after, _ := strings.Cut(line, " - ")
		mount, source := strings.Fields(before), strings.Fields(after)
		if len(mount) < 5 || len(source) < 3 || source[0] != "cgroup" && source[0] != "cgroup2" {
			continue
		}
		controllers := []string{unified}
		if source[0] == "cgroup" {
			controllers = strings.Split(source[2], ",")
		}
		for _, controller := range controllers {
			if below, err := filepath.Rel(mount[3], paths[controller]); err == nil && filepath.IsLocal(below) {
				locations[controller] = location{top: mount[4], own: filepath.Join(mount[4], below)}
			}
		}
	}
	return locations
}

// root holds all the cgroups that this process makes in one hierarchy. Two keepers run side by side during an upgrade, so a new
// one cannot take every other root for a leftover. Each holds a flock on its own, which the kernel drops when it dies.
type root struct {
	dir  string
	lock *os.File
}

func lockDir(dir string, how int) (*os.File, error) {
	f, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(f.Fd()), how|unix.LOCK_NB); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// claimRoot clears away the roots of dead processes under parent and makes ours.
func claimRoot(parent string) (*root, error) {
	var err error
	// Another process of the cluster may remove the parent, or our root before it is locked.
	for range 3 {
		sweep(parent)
		r := &root{dir: filepath.Join(parent, uniqueName(strconv.Itoa(os.Getpid())))}
		if err = r.restore(); err == nil {
			return r, nil
		}
	}
	return nil, err
}

// restore makes and locks the root, unless it is there.
func (r *root) restore() error {
	if r.lock != nil && exists(r.dir) {
		return nil
	}
	if err := os.MkdirAll(r.dir, 0o755); err != nil {
		return err
	}
	// Whoever can open the folder can lock it, and pose as its owner. Jobs still read their own limits below it.
	if err := os.Chmod(r.dir, 0o711); err != nil {
		return err
	}
	lock, err := lockDir(r.dir, unix.LOCK_EX)
	if err == nil {
		r.lock.Close()
		r.lock = lock
	}
	return err
}

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// sweep kills and removes the roots under parent whose owners are dead.
func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		dir := filepath.Join(parent, entry.Name())
		if lock, err := lockDir(dir, unix.LOCK_EX); err == nil {
			(&root{dir, lock}).destroy()
		}
	}
}

// destroy kills every process under the root, and removes it and, if now unused, its parent.
func (r *root) destroy() {
	defer r.lock.Close()
	ctx, cancel := context.WithTimeout(context.Background(), sweepTimeout)
	defer cancel()
	_ = drain(ctx, func() []int { return pidsUnder(r.dir) }, true)
	_ = removeTree(r.dir) // what is left goes at the next start
	_ = unix.Rmdir(filepath.Dir(r.dir))
}

// cgroupsUnder lists dir and the cgroups below it, parents first.
func cgroupsUnder(dir string) []string {
	var st unix.Stat_t
	if unix.Stat(dir, &st) == nil && st.Nlink == 2 {
		return []string{dir} // a folder with two links has no folder in it, which is usual and spares the walk
	}
	var dirs []string
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

func pidsUnder(dir string) []int {
	var pids []int
	for _, cgroup := range cgroupsUnder(dir) {
		pids = append(pids, proc.OtherPids(proc.ReadText(cgroup+"/cgroup.procs"))...)
	}
	return pids
}

// removeTree removes a cgroup and those below it. It tries for a moment, as dying processes and forking threads keep one busy.
func removeTree(dir string) error {
	for pause := 100 * time.Microsecond; ; pause *= 2 {
		err := unix.Rmdir(dir)
		if !errors.Is(err, unix.EBUSY) || pause > 200*time.Millisecond {
			return err
		}
		time.Sleep(pause)
		for _, cgroup := range slices.Backward(cgroupsUnder(dir)) {
			_ = unix.Rmdir(cgroup)
		}
	}
}

// remover removes cgroups in the background, in order. A removal can take milliseconds, which a job's end should not wait for.
type remover struct {
	mu      sync.Mutex
	queue   []string
	running bool
}

func (r *remover) add(dirs ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.queue = append(r.queue, dirs...)
	if !r.running {
		r.running = true
		go r.run()
	}
}

func (r *remover) run() {
	for {
		r.mu.Lock()
		dirs := r.queue
		r.queue = nil
		r.running = len(dirs) > 0
		r.mu.Unlock()
		if len(dirs) == 0 {
			return
		}
		for _, dir := range dirs {
			_ = removeTree(dir) // one that stays goes with the root
		}
	}
}

func writeText(path, text string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(text))
		_ = unix.Close(fd)
	}
	if err != nil {
		return &os.PathError{Op: "write " + text + " to", Path: path, Err: err}
	}
	return nil
}

// makeCgroup makes dir and applies settings, given as file name and value in turn.
func makeCgroup(dir string, settings ...string) error {
	if err := unix.Mkdir(dir, 0o755); err != nil {
		return &os.PathError{Op: "mkdir", Path: dir, Err: err}
	}
	err := apply(dir, settings...)
	if err != nil {
		_ = unix.Rmdir(dir)
	}
	return err
}

func apply(dir string, settings ...string) error {
	for pair := range slices.Chunk(settings, 2) {
		if err := writeText(dir+"/"+pair[0], pair[1]); err != nil {
			return err
		}
	}
	return nil
}

// sumOf adds up some lines of memory.stat.
func sumOf(stat string, names ...string) (bytes int64) {
	for _, name := range names {
		bytes += proc.NumberAfter(stat, name+" ")
	}
	return bytes
}

func cpuList(cpus []int) string {
	words := make([]string, len(cpus))
	for i, cpu := range cpus {
		words[i] = strconv.Itoa(cpu)
	}
	return strings.Join(words, ",")
}

// device is a character device's number.
type device struct{ major, minor uint32 }

// deviceNumbers resolves device files. A missing one is an error: it could appear later, and not be hidden.
func deviceNumbers(paths []string) ([]device, error) {
	devices := make([]device, len(paths))
	for i, path := range paths {
		var st unix.Stat_t
		if err := unix.Stat(path, &st); err != nil {
			return nil, &os.PathError{Op: "fencing", Path: path, Err: err}
		}
		if st.Mode&unix.S_IFMT != unix.S_IFCHR {
			return nil, fmt.Errorf("fencing %s: not a character device", path)
		}
		devices[i] = device{unix.Major(st.Rdev), unix.Minor(st.Rdev)}
	}
	return devices, nil
}
