package spawn

import (
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// v1 contains jobs with cgroups v1. Each hierarchy costs every launch, so a step
// has only a memory cgroup, which also lists its processes, and a cpuacct one. A
// job has a cgroup only for a memory limit.
type v1 struct {
	memory, cpuacct *root
	cpuset, devices *fences // nil if unavailable
	memoryNodes     string
	limitsSwap      bool
	remover         remover
}

func openV1(places map[string]place, parent string) backend {
	claim := func(controller string) *root {
		at, ok := places[controller]
		if !ok {
			return nil
		}
		r, _ := claimRoot(filepath.Join(at.own, parent))
		return r
	}
	b := &v1{memory: claim("memory"), cpuacct: claim("cpuacct")}
	if b.memory == nil || b.cpuacct == nil {
		b.close()
		return nil
	}
	_ = writeText(b.memory.dir+"/memory.use_hierarchy", "1") // always so since Linux 5.11
	b.limitsSwap = unix.Access(b.memory.dir+"/memory.memsw.limit_in_bytes", unix.W_OK) == nil
	if r := claim("devices"); r != nil {
		b.devices = &fences{root: r}
	}
	if r := claim("cpuset"); r != nil {
		// A new cpuset is empty, and so then are all below it.
		for _, dir := range []string{filepath.Dir(r.dir), r.dir} {
			for _, file := range []string{"/cpuset.cpus", "/cpuset.mems"} {
				_ = writeText(dir+file, readText(filepath.Dir(dir)+file))
			}
		}
		b.cpuset, b.memoryNodes = &fences{root: r}, readText(r.dir+"/cpuset.mems")
	}
	return b
}

func (b *v1) method() string { return describe("v1", b.cpuset != nil, b.devices != nil) }

func (b *v1) hidesDevices() bool { return b.devices != nil }

func (b *v1) close() {
	for _, r := range []*root{b.memory, b.cpuacct} {
		if r != nil {
			r.destroy()
		}
	}
	for _, f := range []*fences{b.cpuset, b.devices} {
		if f != nil {
			f.root.destroy()
		}
	}
}

func (b *v1) makeMemory(dir string, limit int64) error {
	if limit == 0 {
		return makeCgroup(dir)
	}
	bytes := strconv.FormatInt(limit, 10)
	if b.limitsSwap {
		return makeCgroup(dir, "memory.limit_in_bytes", bytes, "memory.memsw.limit_in_bytes", bytes)
	}
	return makeCgroup(dir, "memory.limit_in_bytes", bytes, "memory.swappiness", "0")
}

type v1Group struct {
	backend         *v1
	name            string
	memory, cpuacct string   // empty where the group has none
	cpuset, devices []string // the settings of a step's fences
}

func (b *v1) newJob(name string, limits Limits) (group, error) {
	g := &v1Group{backend: b, name: name}
	if limits.Memory == 0 {
		return g, nil
	}
	g.memory = b.memory.dir + "/" + name
	return g, b.makeMemory(g.memory, limits.Memory)
}

func (g *v1Group) newStep(name string, limits Limits) (group, error) {
	b := g.backend
	flat := "/" + g.name + "." + name
	step := &v1Group{backend: b, memory: b.memory.dir + flat, cpuacct: b.cpuacct.dir + flat}
	if g.memory != "" {
		step.memory = g.memory + "/" + name
	}
	if b.cpuset != nil && len(limits.CPUs) > 0 && len(limits.CPUs) != runtime.NumCPU() {
		step.cpuset = []string{"cpuset.cpus", cpuList(limits.CPUs), "cpuset.mems", b.memoryNodes}
	}
	if b.devices != nil {
		hidden, err := deviceNumbers(limits.HiddenDevices)
		if err != nil {
			return nil, err
		}
		for _, d := range hidden {
			step.devices = append(step.devices, "devices.deny", fmt.Sprintf("c %d:%d rwm", d.major, d.minor))
		}
	}
	if err := b.makeMemory(step.memory, limits.Memory); err != nil {
		return nil, err
	}
	if err := makeCgroup(step.cpuacct); err != nil {
		b.remover.add(step.memory)
		return nil, err
	}
	return step, nil
}

// enter moves the calling thread alone, which unlike a move of a process takes no system-wide lock.
func (g *v1Group) enter(*syscall.SysProcAttr) error {
	if err := g.backend.cpuset.enter(g.cpuset); err != nil {
		return err
	}
	if err := g.backend.devices.enter(g.devices); err != nil {
		return err
	}
	if err := writeText(g.memory+"/tasks", "0"); err != nil {
		return err
	}
	return writeText(g.cpuacct+"/tasks", "0")
}

func (g *v1Group) pids() []int { return pidsUnder(g.memory) }

func (g *v1Group) usage() (u Usage) {
	if g.memory != "" {
		u.PeakMemory = number(readText(g.memory + "/memory.max_usage_in_bytes"))
	}
	if g.cpuacct != "" {
		u.User = time.Duration(number(readText(g.cpuacct + "/cpuacct.usage_user")))
		u.System = time.Duration(number(readText(g.cpuacct + "/cpuacct.usage_sys")))
		u.Memory = number(readText(g.memory + "/memory.usage_in_bytes"))
		u.OOMKills = int(numberAfter(readText(g.memory+"/memory.oom_control"), "oom_kill "))
	}
	return u
}

func (g *v1Group) remove() {
	for _, dir := range []string{g.memory, g.cpuacct} {
		if dir != "" {
			g.backend.remover.add(dir)
		}
	}
}

// fences are the cpuset or devices cgroups. They are slow to make and count
// nothing, so all steps with the same settings share one, and it is kept.
type fences struct {
	root *root
	mu   sync.Mutex
	dirs map[string]string // by settings
}

// maxFences is the number of fences past which the empty ones are removed.
const maxFences = 1024

func (f *fences) enter(settings []string) error {
	if len(settings) == 0 {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	key := strings.Join(settings, " ")
	if f.dirs[key] == "" {
		f.makeRoom()
		dir := f.root.dir + "/" + uniqueName("fence")
		if err := makeCgroup(dir, settings...); err != nil {
			return err
		}
		f.dirs[key] = dir
	}
	return writeText(f.dirs[key]+"/tasks", "0")
}

func (f *fences) makeRoom() {
	if f.dirs == nil {
		f.dirs = map[string]string{}
	}
	if len(f.dirs) < maxFences {
		return
	}
	for key, dir := range f.dirs {
		if unix.Rmdir(dir) == nil {
			delete(f.dirs, key)
		}
	}
}
