package cgroup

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

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// v1 is the backend for cgroups v1, where each controller is a hierarchy of its own. Every launch pays for each hierarchy that
// it joins, so it uses few. A job has a memory cgroup. A step has a memory cgroup inside that, which also lists its processes,
// and a cpuacct one. CPUs and devices are limited by sharedCgroups.
//
// Making and removing cgroups costs as much as running a trivial job. Their counters can be reset, so one that ends with no
// process and next to no memory is kept in a pool, and serves a later job.
type v1 struct {
	memory, cpuacct *root
	cpuset, devices *sharedCgroups // nil if unavailable
	memoryNodes     string
	limitsSwap      bool
	remover         remover
	idle            pool
}

func openV1(locations map[string]location, parent string) backend {
	claim := func(controller string) *root {
		at, ok := locations[controller]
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
		b.devices = &sharedCgroups{root: r}
	}
	if r := claim("cpuset"); r != nil {
		// A new cpuset is empty, and so then are all below it.
		for _, dir := range []string{filepath.Dir(r.dir), r.dir} {
			for _, file := range []string{"/cpuset.cpus", "/cpuset.mems"} {
				_ = writeText(dir+file, proc.ReadText(filepath.Dir(dir)+file))
			}
		}
		b.cpuset, b.memoryNodes = &sharedCgroups{root: r}, proc.ReadText(r.dir+"/cpuset.mems")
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
	for _, s := range []*sharedCgroups{b.cpuset, b.devices} {
		if s != nil {
			s.root.destroy()
		}
	}
}

type v1Group struct {
	backend         *v1
	job             *v1Group // nil for a job
	memory, cpuacct string
	limit           int64
	cpuset, devices []string // the settings of a step's sharedCgroups
	earlierKills    int      // by the OOM killer in earlier uses, as that counter cannot be reset
	last            Usage
	files           handles
	idle            pool // a job's steps
	stepDiscarded   bool // a job's step left memory behind, which stays charged to the job, so the job is not reused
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

// reuse returns a cgroup with its counters at zero and the given memory limit, or nil if a new one must be made.
func (p *pool) reuse(limit int64) *v1Group {
	g := p.take()
	if g == nil {
		return nil
	}
	if err := g.prepare(g.reset(), limit); err != nil {
		return nil
	}
	return g
}

// offer adds a cgroup, unless the pool is full.
func (p *pool) offer(g *v1Group, most int) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.groups) >= most {
		return false
	}
	p.groups = append(p.groups, g)
	return true
}

func (b *v1) newJob(_ string, limits Limits) (backendGroup, error) {
	if g := b.idle.reuse(limits.Memory); g != nil {
		return g, nil
	}
	g := &v1Group{backend: b, memory: b.memory.dir + "/" + uniqueName("job")}
	return g, g.prepare(makeCgroup(g.memory), limits.Memory)
}

func (g *v1Group) newStep(_ string, limits Limits) (backendGroup, error) {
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
	if step := g.idle.reuse(limits.Memory); step != nil {
		step.cpuset, step.devices = cpuset, devices
		return step, nil
	}
	name := "/" + uniqueName("step")
	step := &v1Group{backend: b, job: g, memory: g.memory + name, cpuacct: b.cpuacct.dir + name}
	step.cpuset, step.devices = cpuset, devices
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
	// The kernel refuses a limit that includes swap below the one that does not, so when they rise, that one goes first.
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
	read := func(path string) int64 { return proc.Number(g.files.read(path, unix.O_RDONLY)) }
	g.last = Usage{PeakMemory: proc.Number(g.files.read(g.memory+"/memory.max_usage_in_bytes", unix.O_RDWR))}
	if g.job != nil {
		g.last.User = time.Duration(read(g.cpuacct + "/cpuacct.usage_user"))
		g.last.System = time.Duration(read(g.cpuacct + "/cpuacct.usage_sys"))
		g.last.Memory = read(g.memory + "/memory.usage_in_bytes")
		oomControl := g.files.read(g.memory+"/memory.oom_control", unix.O_RDONLY)
		g.last.OOMKills = int(proc.NumberAfter(oomControl, "oom_kill ")) - g.earlierKills
	}
	return g.last
}

func (g *v1Group) remove() {
	g.earlierKills += g.last.OOMKills
	kept := false
	switch {
	case g.job == nil && !g.stepDiscarded:
		kept = g.backend.idle.offer(g, maxIdleJobs)
	case g.job != nil && g.last.Memory <= maxResidue && len(g.pids()) == 0:
		kept = g.job.idle.offer(g, maxIdleSteps)
	}
	if !kept {
		g.discard()
	}
}

func (g *v1Group) discard() {
	for step := g.idle.take(); step != nil; step = g.idle.take() {
		step.discard()
	}
	g.files.close()
	g.backend.remover.add(g.memory)
	if g.job != nil {
		g.job.stepDiscarded = true
		g.backend.remover.add(g.cpuacct)
	}
}

// sharedCgroups are the cgroups of the cpuset or the devices hierarchy. They are slow to make and count
// nothing, so all steps with the same settings share one, and it is kept.
type sharedCgroups struct {
	root *root
	mu   sync.Mutex
	dirs map[string]string // by settings
}

// maxShared is the number of shared cgroups past which the empty ones are removed.
const maxShared = 1024

func (s *sharedCgroups) enter(settings []string) error {
	if len(settings) == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	key := strings.Join(settings, " ")
	if s.dirs[key] == "" {
		s.prune()
		dir := s.root.dir + "/" + uniqueName("shared")
		if err := makeCgroup(dir, settings...); err != nil {
			return err
		}
		s.dirs[key] = dir
	}
	return writeText(s.dirs[key]+"/tasks", "0")
}

func (s *sharedCgroups) prune() {
	if s.dirs == nil {
		s.dirs = map[string]string{}
	}
	if len(s.dirs) < maxShared {
		return
	}
	for key, dir := range s.dirs {
		if unix.Rmdir(dir) == nil {
			delete(s.dirs, key)
		}
	}
}
