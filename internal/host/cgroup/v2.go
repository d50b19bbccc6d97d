package cgroup

import (
	"cmp"
	"os"
	"path/filepath"
	"runtime"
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
	root *root
	// base is the cgroup that we divide: the parent of the root's parent.
	base string
	// forJobs and forSteps are controllers, as written to cgroup.subtree_control.
	forJobs, forSteps      string
	can                    abilities
	limitsSwap, clonesInto bool
	remover                remover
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
		if mayStartAgain(base) {
			continue
		}
		if b := openV2In(base, parent); b != nil {
			return b
		}
	}
	return nil
}

// mayStartAgain reports whether dir is the cgroup of a service that has a unit file. systemd starts a service's processes in
// that very cgroup, even with DelegateSubgroup, and a cgroup whose children have controllers can hold none. So were we to
// divide it, the service could not restart while a job ran. A scope or a transient service is started only once.
func mayStartAgain(dir string) bool {
	unit := filepath.Base(dir)
	manager := "/run"
	if strings.Contains(dir, "/user@") {
		manager = "/run/user/" + strconv.Itoa(os.Geteuid())
	}
	return strings.HasSuffix(unit, ".service") && !exists(manager+"/systemd/transient/"+unit)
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
	b := &v2{base: base, forSteps: "+memory", can: abilities{
		name: "cgroup v2", hidesDevices: canFilterDevices(),
		limitsCPUs: slices.Contains(offered, "cpuset"), limitsProcesses: slices.Contains(offered, "pids"),
	}}
	if b.can.limitsCPUs {
		b.forSteps += " +cpuset"
	}
	if b.forJobs = b.forSteps; b.can.limitsProcesses {
		b.forJobs += " +pids"
	}
	var err error
	if b.root, err = claimRoot(filepath.Join(base, parent)); err != nil {
		return nil
	}
	// A cgroup with a process in it cannot enable controllers for its children. If we are that process, we move to a leaf.
	if strings.TrimSpace(proc.ReadText(base+"/cgroup.procs")) == strconv.Itoa(os.Getpid()) {
		_ = makeCgroup(filepath.Join(base, uniqueName(parent+".self")), "cgroup.procs", "0")
	}
	if b.restore() != nil {
		b.close()
		return nil
	}
	b.clonesInto, b.can.missesPeaks = canCloneIntoCgroup(), !exists(b.root.dir+"/memory.peak")
	b.limitsSwap = unix.Access(b.root.dir+"/memory.swap.max", unix.W_OK) == nil
	return b
}

func (b *v2) restore() error {
	if err := b.root.restore(); err != nil {
		return err
	}
	parent := filepath.Dir(b.root.dir)
	for _, dir := range []string{b.base, parent, b.root.dir} {
		if err := writeText(dir+"/cgroup.subtree_control", b.forJobs); err != nil {
			return err
		}
	}
	// However many processes jobs run, together they weigh as much as one on each CPU, so the daemons get their turn. The
	// controller may be missing, or refused because of real-time processes.
	if writeText(b.base+"/cgroup.subtree_control", "+cpu") == nil {
		_ = writeText(parent+"/cpu.weight", strconv.Itoa(min(100*runtime.NumCPU(), 10_000)))
	}
	return nil
}

func (b *v2) abilities() abilities { return b.can }
func (b *v2) enforces() bool       { return true }
func (b *v2) pidsDir() string      { return b.base }
func (b *v2) held() int64          { return v2Held(proc.ReadText(b.root.dir + "/memory.stat")) }
func (b *v2) close()               { b.root.destroy() }

func v2Held(stat string) int64 {
	return sumOf(stat, "anon", "shmem", "kernel_stack", "pagetables", "sock", "slab_unreclaimable")
}

func (b *v2) limitAll(s settings) error {
	files := b.files(s)
	if s.memory.ram == 0 {
		files = append(files, "memory.max", "max")
	}
	if b.limitsSwap && (s.memory.ram == 0 || s.memory.swap == anySwap) {
		files = append(files, "memory.swap.max", "max")
	}
	return apply(b.root.dir, files...)
}

// files returns the names and values that limit a new cgroup's memory and processes.
func (b *v2) files(s settings) (files []string) {
	if s.processes > 0 && b.can.limitsProcesses {
		files = append(files, "pids.max", strconv.Itoa(s.processes))
	}
	if s.memory.ram > 0 {
		files = append(files, "memory.max", strconv.FormatInt(s.memory.ram, 10))
		if b.limitsSwap && s.memory.swap != anySwap {
			files = append(files, "memory.swap.max", strconv.FormatInt(s.memory.swap, 10))
		}
	}
	return files
}

type v2Group struct {
	backend *v2
	dir     string
	fd      int      // a step's folder, by which clone3 starts a child inside it; -1 for a job
	files   []string // a job's settings
}

func (b *v2) newJob(name string, s settings) (backendGroup, error) {
	g := &v2Group{backend: b, dir: b.root.dir + "/" + name, fd: -1}
	g.files = append(b.files(s), "cgroup.subtree_control", b.forSteps)
	return g, makeCgroup(g.dir, g.files...)
}

func (g *v2Group) restore() error {
	if exists(g.dir) {
		return nil
	}
	return makeCgroup(g.dir, g.files...)
}

func (g *v2Group) newStep(name string, s settings) (backendGroup, error) {
	b := g.backend
	step := &v2Group{backend: b, dir: g.dir + "/" + name}
	settings := b.files(s)
	if b.can.limitsCPUs && len(s.cpus) > 0 {
		settings = append(settings, "cpuset.cpus", cpuList(s.cpus))
	}
	if err := makeCgroup(step.dir, settings...); err != nil {
		return nil, err
	}
	var err error
	step.fd, err = unix.Open(step.dir, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err == nil && b.can.hidesDevices && len(s.hiddenDevices) > 0 {
		err = hideDevices(step.fd, s.hiddenDevices)
	}
	if err != nil {
		step.remove()
		return nil, err
	}
	return step, nil
}

func (g *v2Group) enter(attr *syscall.SysProcAttr) error {
	attr.UseCgroupFD, attr.CgroupFD = g.backend.clonesInto, g.fd
	return nil
}

func (g *v2Group) adopt(pid int) error {
	if g.backend.clonesInto {
		return nil
	}
	return g.moveIn(pid)
}

func (g *v2Group) moveIn(pid int) error { return moveProcess(g.dir, pid) }

func (g *v2Group) reap(pid int) proc.Exit { return proc.Reap(pid) }

func (g *v2Group) pids() []int { return pidsUnder(g.dir) }

func (g *v2Group) read(file string) string { return proc.ReadText(g.dir + "/" + file) }

func (g *v2Group) activity() int64 { return proc.NumberAfter(g.read("cpu.stat"), "usage_usec ") }

func (g *v2Group) measure(*survey) reading {
	if g.fd < 0 {
		return reading{held: v2Held(g.read("memory.stat"))}
	}
	cpu := g.read("cpu.stat")
	r := reading{
		user:        time.Duration(proc.NumberAfter(cpu, "user_usec ")) * time.Microsecond,
		system:      time.Duration(proc.NumberAfter(cpu, "system_usec ")) * time.Microsecond,
		mostCharged: proc.Number(g.read("memory.peak")), // 0 before Linux 5.19, which leaves the samples
		charged:     proc.Number(g.read("memory.current")),
		oomKills:    int(proc.NumberAfter(g.read("memory.events"), "oom_kill ")),
	}
	r.held = r.charged
	if r.charged >= slight {
		stat := g.read("memory.stat")
		r.held, r.mapped = v2Held(stat), max(0, sumOf(stat, "file_mapped")-sumOf(stat, "shmem"))
		r.cache = max(0, sumOf(stat, "file", "slab_reclaimable")-sumOf(stat, "shmem"))
	}
	return r
}

// reachedLimit reads the local events. Since Linux 5.2, which brought that file, the other includes those of a job's steps.
func (g *v2Group) reachedLimit() bool {
	return proc.NumberAfter(cmp.Or(g.read("memory.events.local"), g.read("memory.events")), "oom ") > 0
}

func (g *v2Group) refusedForks() int { return int(proc.NumberAfter(g.read("pids.events"), "max ")) }

func (g *v2Group) remove() {
	if g.fd >= 0 {
		_ = unix.Close(g.fd)
	}
	g.backend.remover.add(g.dir)
}
