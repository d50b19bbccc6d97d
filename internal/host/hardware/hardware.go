// Package hardware finds the CPUs, memory and GPUs that this process may use.
// It reads /proc, /sys and /dev. The one program that it runs is nvidia-smi, for what NVIDIA's driver keeps out of those.
package hardware

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Local describes this machine, but for its GPUs, which a Surveyor finds.
func Local() (*api.Machine, error) { return localFiles().machine() }

// MemoryBytes is how much memory this process may use, or 0 if that cannot be told.
func MemoryBytes() int64 { return localFiles().memoryBytes() }

func (f files) machine() (*api.Machine, error) {
	release, version := f.text("proc/sys/kernel/osrelease"), f.text("proc/sys/kernel/version")
	m := &api.Machine{
		BootId:       f.text("proc/sys/kernel/random/boot_id"),
		BootTime:     proc.NumberAfter(f.text("proc/stat"), "btime "),
		Architecture: architecture(),
		Os:           strings.TrimSpace("Linux " + release + " " + version),
		MemoryMib:    f.memoryBytes() >> 20,
	}
	m.Layout, m.CpuIds = f.cpus()
	if len(m.CpuIds) == 0 || m.MemoryMib == 0 {
		return nil, errors.New("cannot find this machine's CPUs and memory: are /proc and /sys mounted?")
	}
	return m, nil
}

// files reads the kernel's files. Which of them exist depends on the kernel,
// its drivers and any container, so a missing one reads as empty.
type files struct {
	root fs.FS
	// canOpen reports whether a device file exists, and neither its mode nor a cgroup keeps this process from it.
	canOpen func(file string) bool
	// smi returns what nvidia-smi prints, or nothing.
	smi func(args ...string) string
}

func localFiles() files {
	// To open a GPU would start it up, which takes seconds.
	canOpen := func(file string) bool { return unix.Access(file, unix.R_OK) == nil }
	return files{os.DirFS("/"), canOpen, runSMI}
}

func (f files) text(name string) string {
	data, _ := fs.ReadFile(f.root, name)
	return strings.TrimSpace(string(data))
}

func (f files) exists(name string) bool {
	_, err := fs.Stat(f.root, name)
	return err == nil
}

// memoryBytes is the machine's memory or, if less, the lowest limit of this
// process's cgroup and its ancestors.
func (f files) memoryBytes() int64 {
	total := proc.NumberAfter(f.text("proc/meminfo"), "MemTotal:") << 10
	for line := range strings.Lines(f.text("proc/self/cgroup")) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		mount, file := "sys/fs/cgroup", "memory.max"
		if strings.Contains(","+controllers+",", ",memory,") {
			mount, file = "sys/fs/cgroup/"+controllers, "memory.limit_in_bytes"
		} else if controllers != "" {
			continue
		}
		for group = path.Join("/", group); ; group = path.Dir(group) {
			if limit := proc.Number(f.text(path.Join(mount, group, file))); limit > 0 {
				total = min(total, limit)
			}
			if group == "/" {
				break
			}
		}
	}
	return total
}

func architecture() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // it fails only for a bad address
	return unix.ByteSliceToString(name.Machine[:])
}
