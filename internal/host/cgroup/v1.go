package cgroup

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// v1 is the backend for cgroups v1, where each controller is a hierarchy of its own. Every launch pays for each hierarchy that
// it joins, so it uses few. A job has a memory cgroup and a pids one. A step has a memory cgroup inside its job's, which also
// lists its processes, and a cpuacct one. CPUs and devices are limited by sharedCgroups.
//
// Making and removing cgroups costs as much as running a trivial job. Their counters can be reset, so one that ends with no
// process and next to no memory is kept in a pool, and serves a later job.
type v1 struct {
	memory, cpuacct *root
	// These are nil if unavailable. All jobs share cpu, so that however many processes they run, the daemons get their turn.
	// Where that controller is mounted with cpuacct, the steps' cgroups see to it.
	pids, cpu       *root
	cpuset, devices *sharedCgroups
	roots           []*root
	memoryNodes     string
	limitsSwap      bool
	files           handles
	remover         remover
	idle            pool
}

func openV1(locations map[string]location, parent string) backend {
	b := &v1{}
	claim := func(controller string) *root {
		at, ok := locations[controller]
		if !ok {
			return nil
		}
		r, err := claimRoot(filepath.Join(at.own, parent))
		if err == nil {
			b.roots = append(b.roots, r)
		}
		return r
	}
	if b.memory, b.cpuacct = claim("memory"), claim("cpuacct"); b.memory == nil || b.cpuacct == nil {
		b.close()
		return nil
	}
	b.limitsSwap = unix.Access(b.memory.dir+"/memory.memsw.limit_in_bytes", unix.W_OK) == nil
	b.pids = claim("pids")
	if locations["cpu"] != locations["cpuacct"] {
		b.cpu = claim("cpu")
	}
	if r := claim("devices"); r != nil {
		b.devices = &sharedCgroups{root: r}
	}
	if r := claim("cpuset"); r != nil {
		b.cpuset = &sharedCgroups{root: r}
	}
	b.arrange()
	if b.cpuset != nil {
		b.memoryNodes = proc.ReadText(b.cpuset.root.dir + "/cpuset.mems")
	}
	return b
}

// arrange readies roots that have just been made.
func (b *v1) arrange() {
	_ = writeText(b.memory.dir+"/memory.use_hierarchy", "1") // always so since Linux 5.11
	if b.cpu != nil {
		_ = writeText(b.cpu.dir+"/cpu.shares", strconv.Itoa(1024*runtime.NumCPU())) // the weight of a process on each CPU
	}
	if b.cpuset != nil {
		// A new cpuset is empty, and so then are all below it.
		for _, dir := range []string{filepath.Dir(b.cpuset.root.dir), b.cpuset.root.dir} {
			for _, file := range []string{"/cpuset.cpus", "/cpuset.mems"} {
				_ = writeText(dir+file, proc.ReadText(filepath.Dir(dir)+file))
			}
		}
	}
}

func (b *v1) restore() error {
	for _, r := range b.roots {
		if err := r.restore(); err != nil {
			return err
		}
	}
	b.arrange()
	b.files.close(false)
	b.cpuset.restore()
	b.devices.restore()
	return nil
}

func (b *v1) abilities() abilities {
	return abilities{
		name: "cgroup v1", limitsCPUs: b.cpuset != nil, hidesDevices: b.devices != nil, limitsProcesses: b.pids != nil,
	}
}

func (b *v1) enforces() bool { return true }

func (b *v1) pidsDir() string {
	if b.pids == nil {
		return ""
	}
	return b.pids.dir
}

func (b *v1) limitAll(s settings) error {
	if b.pids != nil {
		if err := writeText(b.pids.dir+"/pids.max", strconv.Itoa(s.processes)); err != nil {
			return err
		}
	}
	old := memoryLimit{ram: proc.Number(proc.ReadText(b.memory.dir + "/memory.limit_in_bytes"))}
	return b.limitMemory(b.memory.dir, old, s.memory)
}

func (b *v1) limitMemory(dir string, old, limit memoryLimit) error {
	ram, withSwap := strconv.FormatInt(cmp.Or(limit.ram, -1), 10), "-1"
	if limit.ram > 0 && limit.swap != anySwap {
		withSwap = strconv.FormatInt(limit.ram+limit.swap, 10)
	}
	switch {
	case !b.limitsSwap && limit.ram > 0 && limit.swap == 0:
		return apply(dir, "memory.limit_in_bytes", ram, "memory.swappiness", "0")
	case !b.limitsSwap:
		return apply(dir, "memory.limit_in_bytes", ram)
	case limit.ram == 0 || old.ram != 0 && limit.ram > old.ram:
		// The kernel refuses a limit that includes swap below the one that does not, so when they rise, that one goes first.
		return apply(dir, "memory.memsw.limit_in_bytes", withSwap, "memory.limit_in_bytes", ram)
	}
	return apply(dir, "memory.limit_in_bytes", ram, "memory.memsw.limit_in_bytes", withSwap)
}

func (b *v1) held() int64 { return v1Held(proc.ReadText(b.memory.dir + "/memory.stat")) }

func v1Held(stat string) int64 { return sumOf(stat, "total_rss", "total_shmem") }

func (b *v1) close() {
	for job := b.idle.take(); job != nil; job = b.idle.take() {
		job.discard()
	}
	b.files.close(true)
	for _, r := range b.roots {
		r.destroy()
	}
}

type v1Group struct {
	backend *v1
	job     *v1Group // nil for a job
	// These are folders. Only a step has cpuacct, and only a job tally, which is in the pids hierarchy.
	memory, cpuacct, tally string
	limit                  memoryLimit
	processes              int
	cpuset, devices        []string // the settings of a step's sharedCgroups
	// The counters of kills and of refused forks cannot be reset, so these are their values now and as this use began.
	kills, earlierKills       int
	refusals, earlierRefusals atomic.Int64
	charged, mostCharged      int64
	files                     handles
	idle                      pool // a job's steps
	stepDiscarded             bool // a job's step left memory behind, which stays charged to the job, so the job is not reused
}

func (b *v1) newJob(_ string, s settings) (backendGroup, error) {
	if g := b.idle.reuse(s); g != nil {
		return g, nil
	}
	name := "/" + uniqueName("job")
	g := &v1Group{backend: b, memory: b.memory.dir + name}
	err := makeCgroup(g.memory)
	if err == nil && b.pids != nil {
		g.tally = b.pids.dir + name
		err = makeCgroup(g.tally)
	}
	return g, g.prepare(err, s)
}

func (g *v1Group) restore() error {
	g.files.close(false)
	if g.tally != "" && !exists(g.tally) {
		g.earlierRefusals.Add(-g.refusals.Swap(0))
		if err := makeCgroup(g.tally, "pids.max", strconv.Itoa(g.processes)); err != nil {
			return err
		}
	}
	if exists(g.memory) {
		return nil
	}
	if err := makeCgroup(g.memory); err != nil {
		return err
	}
	return g.backend.limitMemory(g.memory, memoryLimit{}, g.limit)
}

func (g *v1Group) newStep(_ string, s settings) (backendGroup, error) {
	b := g.backend
	var cpuset, devices []string
	if b.cpuset != nil && len(s.cpus) > 0 && len(s.cpus) != runtime.NumCPU() {
		cpuset = []string{"cpuset.cpus", cpuList(s.cpus), "cpuset.mems", b.memoryNodes}
	}
	if b.devices != nil {
		hidden, err := deviceNumbers(s.hiddenDevices)
		if err != nil {
			return nil, err
		}
		for _, d := range hidden {
			devices = append(devices, "devices.deny", fmt.Sprintf("c %d:%d rwm", d.major, d.minor))
		}
	}
	if step := g.idle.reuse(s); step != nil {
		step.cpuset, step.devices = cpuset, devices
		return step, nil
	}
	name := "/" + uniqueName("step")
	step := &v1Group{backend: b, job: g, memory: g.memory + name, cpuacct: b.cpuacct.dir + name}
	step.cpuset, step.devices = cpuset, devices
	return step, step.prepare(errors.Join(makeCgroup(step.memory), makeCgroup(step.cpuacct)), s)
}

func (g *v1Group) reset() error {
	g.earlierKills, g.mostCharged = g.kills, 0
	g.earlierRefusals.Store(g.refusals.Load())
	if g.tally != "" && proc.Number(g.files.read(g.tally+"/pids.current", unix.O_RDONLY)) > 0 {
		return unix.EBUSY // processes count until init has reaped them
	}
	if g.job != nil {
		if err := g.files.zero(g.cpuacct + "/cpuacct.usage"); err != nil {
			return err
		}
	}
	return g.files.zero(g.memory + "/memory.max_usage_in_bytes")
}

// prepare sets the limits of a group that was made or reset with the given outcome. On failure the group goes.
func (g *v1Group) prepare(err error, s settings) error {
	if err == nil && s.memory != g.limit {
		err = g.backend.limitMemory(g.memory, g.limit, s.memory)
	}
	if err == nil && g.tally != "" && s.processes != g.processes {
		err = writeText(g.tally+"/pids.max", strconv.Itoa(s.processes))
	}
	g.limit, g.processes = s.memory, s.processes
	if err != nil {
		g.discard()
	}
	return err
}

// enter moves the calling thread alone, which unlike a move of a process takes no system-wide lock.
func (g *v1Group) enter(*syscall.SysProcAttr) error {
	b := g.backend
	err := errors.Join(b.cpuset.enter(g.cpuset), b.devices.enter(g.devices),
		g.files.zero(g.memory+"/tasks"), g.files.zero(g.cpuacct+"/tasks"))
	if err == nil && b.cpu != nil {
		err = b.files.zero(b.cpu.dir + "/tasks")
	}
	if err == nil && g.job.tally != "" {
		err = g.job.files.zero(g.job.tally + "/tasks")
	}
	return err
}

func (g *v1Group) moveIn(pid int) error {
	b := g.backend
	err := errors.Join(b.cpuset.moveIn(g.cpuset, pid), b.devices.moveIn(g.devices, pid),
		moveProcess(g.memory, pid), moveProcess(g.cpuacct, pid))
	if err == nil && b.cpu != nil {
		err = moveProcess(b.cpu.dir, pid)
	}
	if err == nil && g.job.tally != "" {
		err = moveProcess(g.job.tally, pid)
	}
	return err
}

func (g *v1Group) adopt(int) error        { return nil }
func (g *v1Group) reap(pid int) proc.Exit { return proc.Reap(pid) }
func (g *v1Group) pids() []int            { return pidsUnder(g.memory) }

func (g *v1Group) activity() int64 {
	return proc.Number(g.files.read(g.cpuacct+"/cpuacct.usage", unix.O_RDWR))
}

func (g *v1Group) mark() int64 {
	return proc.Number(g.files.read(g.memory+"/memory.max_usage_in_bytes", unix.O_RDWR))
}

func (g *v1Group) measure(*survey) reading {
	if g.job == nil {
		return reading{held: v1Held(proc.ReadText(g.memory + "/memory.stat"))}
	}
	read := func(path string) int64 { return proc.Number(g.files.read(path, unix.O_RDONLY)) }
	g.kills = int(proc.NumberAfter(g.files.read(g.memory+"/memory.oom_control", unix.O_RDONLY), "oom_kill "))
	r := reading{
		user:        time.Duration(read(g.cpuacct + "/cpuacct.usage_user")),
		system:      time.Duration(read(g.cpuacct + "/cpuacct.usage_sys")),
		mostCharged: g.mark(), charged: read(g.memory + "/memory.usage_in_bytes"), oomKills: g.kills - g.earlierKills,
	}
	r.held = r.charged
	if r.charged >= slight {
		stat := proc.ReadText(g.memory + "/memory.stat")
		r.held, r.mapped = v1Held(stat), max(0, sumOf(stat, "total_mapped_file")-sumOf(stat, "total_shmem"))
		// Nearly all of the kernel's own memory is what it caches about files, which v1 does not count apart.
		r.cache = max(0, sumOf(stat, "total_cache")-sumOf(stat, "total_shmem")) + read(g.memory+"/memory.kmem.usage_in_bytes")
	}
	// A high mark that was made by cache would hide a later, lower peak.
	if r.mostCharged >= r.charged+slight {
		r.markRestarts = g.files.zero(g.memory+"/memory.max_usage_in_bytes") == nil
	}
	g.charged, g.mostCharged = r.charged, max(g.mostCharged, r.mostCharged)
	return r
}

// reachedLimit goes by the high-water mark, as v1 counts no event for it. A huge page may fail to fit below the limit.
func (g *v1Group) reachedLimit() bool { return max(g.mostCharged, g.mark()) >= g.limit.ram-2<<20 }

func (g *v1Group) refusedForks() int {
	if g.tally == "" {
		return 0
	}
	g.refusals.Store(proc.NumberAfter(g.files.read(g.tally+"/pids.events", unix.O_RDONLY), "max "))
	return int(g.refusals.Load() - g.earlierRefusals.Load())
}

func (g *v1Group) remove() {
	kept := false
	switch {
	case g.job == nil && !g.stepDiscarded:
		kept = g.backend.idle.offer(g, maxIdleJobs)
	case g.job != nil && g.charged <= maxResidue && len(g.pids()) == 0:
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
	g.files.close(true)
	g.backend.remover.add(g.memory)
	if g.job != nil {
		g.job.stepDiscarded = true
		g.backend.remover.add(g.cpuacct)
	} else if g.tally != "" {
		g.backend.remover.add(g.tally)
	}
}
