package cgroup

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// v2 is the backend for cgroups v2: a cgroup per job, and in it one per step.
type v2 struct {
	root           *root
	controllers    string // as written to cgroup.subtree_control
	limitsCPUs     bool
	filtersDevices bool
	limitsSwap     bool
	remover        remover
}

// openV2 puts our cgroups under the nearest one that is ours to divide. That is our own or its parent, if it has been
// delegated to us, and otherwise, for root, the top of the hierarchy. It returns nil if there is none.
func openV2(at location, parent string) backend {
	var bases []string
	for _, dir := range []string{at.own, filepath.Dir(at.own)} {
		if len(dir) > len(at.top) && isDelegated(dir) {
			bases = append(bases, dir)
		}
	}
	if os.Geteuid() == 0 {
		bases = append(bases, at.top)
	}
	for _, base := range bases {
		sweep(filepath.Join(base, parent))
	}
	for _, base := range bases {
		if b := openV2In(base, parent); b != nil {
			return b
		}
	}
	return nil
}

// isDelegated knows systemd's two signs: it hands an ordinary user the folder, and marks root's.
func isDelegated(dir string) bool {
	if os.Geteuid() != 0 {
		return unix.Access(dir+"/cgroup.procs", unix.W_OK) == nil
	}
	return slices.ContainsFunc([]string{"trusted.delegate", "user.delegate"}, func(name string) bool {
		_, err := unix.Getxattr(dir, name, nil)
		return err == nil
	})
}

func openV2In(base, parent string) *v2 {
	offered := strings.Fields(proc.ReadText(base + "/cgroup.controllers"))
	if !slices.Contains(offered, "memory") {
		return nil
	}
	b := &v2{controllers: "+memory", limitsCPUs: slices.Contains(offered, "cpuset"), filtersDevices: canFilterDevices()}
	if b.limitsCPUs {
		b.controllers += " +cpuset"
	}
	var err error
	if b.root, err = claimRoot(filepath.Join(base, parent)); err != nil {
		return nil
	}
	// A cgroup with a process in it cannot enable controllers for its children. If we are that process, we move to a leaf.
	if strings.TrimSpace(proc.ReadText(base+"/cgroup.procs")) == strconv.Itoa(os.Getpid()) {
		_ = makeCgroup(filepath.Join(base, uniqueName(parent+".self")), "cgroup.procs", "0")
	}
	for _, dir := range []string{base, filepath.Dir(b.root.dir), b.root.dir} {
		if writeText(dir+"/cgroup.subtree_control", b.controllers) != nil {
			b.close()
			return nil
		}
	}
	b.limitsSwap = unix.Access(b.root.dir+"/memory.swap.max", unix.W_OK) == nil
	return b
}

func (b *v2) method() string     { return describe("v2", b.limitsCPUs, b.filtersDevices) }
func (b *v2) hidesDevices() bool { return b.filtersDevices }
func (b *v2) close()             { b.root.destroy() }

type v2Group struct {
	backend *v2
	dir     string
	fd      int // a step's folder, by which clone3 starts a child inside it; -1 for a job
}

func (b *v2) memorySettings(limit int64) []string {
	if limit == 0 {
		return nil
	}
	settings := []string{"memory.max", strconv.FormatInt(limit, 10)}
	if b.limitsSwap {
		settings = append(settings, "memory.swap.max", "0")
	}
	return settings
}

func (b *v2) newJob(name string, limits Limits) (backendGroup, error) {
	g := &v2Group{backend: b, dir: b.root.dir + "/" + name, fd: -1}
	return g, makeCgroup(g.dir, append(b.memorySettings(limits.Memory), "cgroup.subtree_control", b.controllers)...)
}

func (g *v2Group) newStep(name string, limits Limits) (backendGroup, error) {
	b := g.backend
	step := &v2Group{backend: b, dir: g.dir + "/" + name}
	settings := b.memorySettings(limits.Memory)
	if b.limitsCPUs && len(limits.CPUs) > 0 {
		settings = append(settings, "cpuset.cpus", cpuList(limits.CPUs))
	}
	if err := makeCgroup(step.dir, settings...); err != nil {
		return nil, err
	}
	var err error
	step.fd, err = unix.Open(step.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil && b.filtersDevices && len(limits.HiddenDevices) > 0 {
		err = hideDevices(step.fd, limits.HiddenDevices)
	}
	if err != nil {
		step.remove()
		return nil, err
	}
	return step, nil
}

func (g *v2Group) enter(attr *syscall.SysProcAttr) error {
	attr.UseCgroupFD, attr.CgroupFD = true, g.fd
	return nil
}

func (g *v2Group) pids() []int { return pidsUnder(g.dir) }

func (g *v2Group) usage() Usage {
	u := Usage{PeakMemory: proc.Number(proc.ReadText(g.dir + "/memory.peak"))}
	if g.fd >= 0 {
		cpu := proc.ReadText(g.dir + "/cpu.stat")
		u.User = time.Duration(proc.NumberAfter(cpu, "user_usec ")) * time.Microsecond
		u.System = time.Duration(proc.NumberAfter(cpu, "system_usec ")) * time.Microsecond
		u.Memory = proc.Number(proc.ReadText(g.dir + "/memory.current"))
		u.PeakMemory = max(u.PeakMemory, u.Memory) // there is no memory.peak before Linux 5.19
		u.OOMKills = int(proc.NumberAfter(proc.ReadText(g.dir+"/memory.events"), "oom_kill "))
	}
	return u
}

func (g *v2Group) remove() {
	if g.fd >= 0 {
		_ = unix.Close(g.fd)
	}
	g.backend.remover.add(g.dir)
}
