package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"time"
)

// memoryCgroup is a cgroup that caps the memory of a cluster's processes.
type memoryCgroup struct {
	dir string
	// events is the file that counts the processes killed for lack of memory.
	events string
}

// newMemoryCgroup makes one below this process's own, or under cgroup v2 beside it, since there a cgroup that has
// processes can have no limited children.
func newMemoryCgroup(bytes int64) (memoryCgroup, error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return memoryCgroup{}, err
	}
	var parent, limit, events string
	if v1 := regexp.MustCompile(`(?m)^\d+:memory:(.*)`).FindSubmatch(own); v1 != nil {
		parent, limit, events = "memory"+string(v1[1]), "memory.limit_in_bytes", "memory.oom_control"
	} else if v2 := regexp.MustCompile(`(?m)^0::(.*)`).FindSubmatch(own); v2 != nil {
		parent, limit, events = filepath.Dir(string(v2[1])), "memory.max", "memory.events"
	} else {
		return memoryCgroup{}, errors.New("this process is in no memory cgroup")
	}
	dir, err := os.MkdirTemp(filepath.Join("/sys/fs/cgroup", parent), "bench")
	if err != nil {
		return memoryCgroup{}, fmt.Errorf("the cap on memory needs root: %w", err)
	}
	c := memoryCgroup{dir, filepath.Join(dir, events)}
	if err := os.Chmod(dir, 0o755); err != nil {
		return c, errors.Join(err, c.remove())
	}
	if err := os.WriteFile(filepath.Join(dir, limit), fmt.Append(nil, bytes), 0); err != nil {
		return c, errors.Join(err, c.remove())
	}
	return c, nil
}

// wrapper is the start of a command line that runs the rest in the cgroup.
func (c memoryCgroup) wrapper() []string {
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, c.dir}
}

func (c memoryCgroup) checkKills() error {
	events, err := os.ReadFile(c.events)
	if regexp.MustCompile(`(?m)^oom_kill [1-9]`).Match(events) {
		return errors.New("a process was killed for lack of memory")
	}
	return err
}

// remove waits for the cgroup's processes to be gone, and removes it with any that they made below it.
func (c memoryCgroup) remove() (err error) {
	for deadline := time.Now().Add(10 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		var dirs []string
		err = filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return err
		})
		for _, dir := range slices.Backward(dirs) {
			err = errors.Join(err, os.Remove(dir))
		}
		if err == nil {
			break
		}
	}
	return err
}
