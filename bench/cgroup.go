package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// cgroup caps a resource of a cluster's processes.
type cgroup struct {
	dir string
	v1  bool
}

// newCgroup makes one for a controller such as "memory", and sets limits in it: under cgroup v1 each file=value of the first
// list, and else the second. It is below this process's own, or under cgroup v2 beside it, since there a cgroup that has
// processes can have no limited children.
func newCgroup(controller string, v1Limits, v2Limits []string) (c cgroup, err error) {
	own, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return c, err
	}
	var parent string
	limits := v2Limits
	if v1 := regexp.MustCompile(`(?m)^\d+:` + controller + `(?:,\w+)?:(.*)`).FindSubmatch(own); v1 != nil {
		parent, limits, c.v1 = controller+string(v1[1]), v1Limits, true
	} else if v2 := regexp.MustCompile(`(?m)^0::(.*)`).FindSubmatch(own); v2 != nil {
		parent = filepath.Dir(string(v2[1]))
	} else {
		return c, fmt.Errorf("this process is in no %s cgroup", controller)
	}
	if c.dir, err = os.MkdirTemp(filepath.Join("/sys/fs/cgroup", parent), "bench"); err != nil {
		return c, fmt.Errorf("the cap on %s needs root: %w", controller, err)
	}
	err = os.Chmod(c.dir, 0o755)
	for _, limit := range limits {
		file, value, _ := strings.Cut(limit, "=")
		err = errors.Join(err, os.WriteFile(filepath.Join(c.dir, file), []byte(value), 0))
	}
	if err != nil {
		return c, errors.Join(err, c.remove())
	}
	return c, nil
}

func newMemoryCgroup(bytes int64) (cgroup, error) {
	return newCgroup("memory", []string{fmt.Sprint("memory.limit_in_bytes=", bytes)}, []string{fmt.Sprint("memory.max=", bytes)})
}

// newCPUCgroup gives a percentage of one core, over the kernel's usual period of 100 ms.
func newCPUCgroup(percent int) (cgroup, error) {
	quota := fmt.Sprint(1000 * percent)
	return newCgroup("cpu", []string{"cpu.cfs_quota_us=" + quota}, []string{"cpu.max=" + quota})
}

// wrapper is the start of a command line that runs the rest in the cgroup.
func (c cgroup) wrapper() []string {
	return []string{"sh", "-c", `echo $$ >"$0/cgroup.procs" && exec "$@"`, c.dir}
}

func (c cgroup) checkKills() error {
	file := "memory.events"
	if c.v1 {
		file = "memory.oom_control"
	}
	events, err := os.ReadFile(filepath.Join(c.dir, file))
	if regexp.MustCompile(`(?m)^oom_kill [1-9]`).Match(events) {
		return errors.New("a process was killed for lack of memory")
	}
	return err
}

// remove waits for the cgroup's processes to be gone, and removes it with any that they made below it.
func (c cgroup) remove() (err error) {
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
