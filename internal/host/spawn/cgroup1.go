package spawn

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// v1 contains jobs with cgroups v1. Each hierarchy costs every launch, so a job
// has only a memory cgroup, and a step one inside it, which also lists its
// processes, and a cpuacct one.
//
// Making and removing these costs as much as running a trivial job. Their counters
// can be reset, so those that end empty and hold next to no memory are used again.
type v1 struct {
	memory, cpuacct *root
	cpuset, devices *fences // nil if unavailable
	memoryNodes     string
	limitsSwap      bool
	remover         remover
	idle            pool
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
	for job := b.idle.take(); job != nil; job = b.idle.take() {
		job.discard()
	}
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

type v1Group struct {
	backend         *v1
	job             *v1Group // nil for a job
	memory, cpuacct string
	limit           int64
	cpuset, devices []string // the settings of a step's fences
	earlierKills    int      // by the OOM killer, in earlier uses
	last            Usage
	files           handles
	idle            pool // a job's steps
	spoiled         bool // a job, by a step that could not be kept
}

const (
	maxIdleJobs  = 256
	maxIdleSteps = 2
	// maxResidue is the memory that may carry over into the next user's figures.
	// The kernel's own count is no finer: it charges 256 KiB at a time on each CPU.
	maxResidue = 1 << 20
)

// pool holds cgroups that await their next use.
type pool struct {
	mu     sync.Mutex
	groups []*v1Group
}

func (p *pool) take() *v1Group {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.groups) == 0 {
		return nil
	}
	g := p.groups[0] // the one that has had longest to give up its memory
	p.groups = p.groups[1:]
	return g
}

func (p *pool) offer(g *v1Group, most int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.groups) >= most {
		return false
	}
	p.groups = append(p.groups, g)
	return true
}

func (b *v1) newJob(_ string, limits Limits) (group, error) {
	if g := b.idle.take(); g != nil && g.prepare(g.reset(), limits.Memory) == nil {
		return g, nil
	}
	g := &v1Group{backend: b, memory: b.memory.dir + "/" + uniqueName("job")}
	return g, g.prepare(makeCgroup(g.memory), limits.Memory)
}

func (g *v1Group) newStep(_ string, limits Limits) (group, error) {
	b := g.backend
	var cpuset, devices []string
	if b.cpuset != nil && len(limits.CPUs) > 0 && len(limits.CPUs) != runtime.NumCPU() {
		cpuset = []string{"cpuset.cpus", cpuList(limits.CPUs), "cpuset.mems", b.memoryNodes}
	}
	if b.devices != nil {
		hidden, err := deviceNumbers(limits.HiddenDevices)
		if err != nil {
			return nil, err
		}
		for _, d := range hidden {
			devices = append(devices, "devices.deny", fmt.Sprintf("c %d:%d rwm", d.major, d.minor))
		}
	}
	if step := g.idle.take(); step != nil && step.prepare(step.reset(), limits.Memory) == nil {
		step.cpuset, step.devices = cpuset, devices
		return step, nil
	}
	name := "/" + uniqueName("step")
	step := &v1Group{backend: b, job: g, memory: g.memory + name, cpuacct: b.cpuacct.dir + name, cpuset: cpuset, devices: devices}
	return step, step.prepare(errors.Join(makeCgroup(step.memory), makeCgroup(step.cpuacct)), limits.Memory)
}

func (g *v1Group) reset() error {
	if g.job != nil {
		if err := g.files.zero(g.cpuacct + "/cpuacct.usage"); err != nil {
			return err
		}
	}
	return g.files.zero(g.memory + "/memory.max_usage_in_bytes")
}

// prepare sets the limit of a group that was made or reset with the given outcome. On failure the group goes.
func (g *v1Group) prepare(err error, limit int64) error {
	if err == nil && limit != g.limit {
		err = g.setLimit(limit)
	}
	if err != nil {
		g.discard()
	}
	return err
}

func (g *v1Group) setLimit(limit int64) error {
	bytes := strconv.FormatInt(cmp.Or(limit, -1), 10)
	settings := [][2]string{{"memory.limit_in_bytes", bytes}, {"memory.swappiness", "0"}}
	if g.backend.limitsSwap {
		settings[1] = [2]string{"memory.memsw.limit_in_bytes", bytes}
	}
	// The limit that includes swap must never be the lower.
	if limit == 0 || g.limit != 0 && limit > g.limit {
		slices.Reverse(settings)
	}
	g.limit = limit
	for _, s := range settings {
		if err := writeText(g.memory+"/"+s[0], s[1]); err != nil {
			return err
		}
	}
	return nil
}

// enter moves the calling thread alone, which unlike a move of a process takes no system-wide lock.
func (g *v1Group) enter(*syscall.SysProcAttr) error {
	if err := g.backend.cpuset.enter(g.cpuset); err != nil {
		return err
	}
	if err := g.backend.devices.enter(g.devices); err != nil {
		return err
	}
	if err := g.files.zero(g.memory + "/tasks"); err != nil {
		return err
	}
	return g.files.zero(g.cpuacct + "/tasks")
}

func (g *v1Group) pids() []int { return pidsUnder(g.memory) }

func (g *v1Group) usage() Usage {
	read := func(path string) int64 { return number(g.files.read(path, unix.O_RDONLY)) }
	g.last = Usage{PeakMemory: number(g.files.read(g.memory+"/memory.max_usage_in_bytes", unix.O_RDWR))}
	if g.job != nil {
		g.last.User = time.Duration(read(g.cpuacct + "/cpuacct.usage_user"))
		g.last.System = time.Duration(read(g.cpuacct + "/cpuacct.usage_sys"))
		g.last.Memory = read(g.memory + "/memory.usage_in_bytes")
		g.last.OOMKills = int(numberAfter(g.files.read(g.memory+"/memory.oom_control", unix.O_RDONLY), "oom_kill ")) - g.earlierKills
	}
	return g.last
}

func (g *v1Group) remove() {
	g.earlierKills += g.last.OOMKills
	if g.job == nil && !g.spoiled && g.backend.idle.offer(g, maxIdleJobs) {
		return
	}
	if g.job != nil && g.last.Memory <= maxResidue && len(g.pids()) == 0 && g.job.idle.offer(g, maxIdleSteps) {
		return
	}
	g.discard()
}

func (g *v1Group) discard() {
	for step := g.idle.take(); step != nil; step = g.idle.take() {
		step.discard()
	}
	g.files.close()
	g.backend.remover.add(g.memory)
	if g.job != nil {
		g.job.spoiled = true
		g.backend.remover.add(g.cpuacct)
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
