package cgroup

import (
	"maps"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// The kernel can say that a cgroup's charge has passed a threshold, but on a busy node the file cache keeps it there. Of what is
// really held it gives no notice. So while there are jobs, the Manager makes rounds of them. A round costs an idle step one
// look at its CPU time, and a step that ends before its second round nothing.
const (
	// usualPause is the time between two rounds.
	usualPause = 100 * time.Millisecond
	// With many steps it is longer, up to longestPause, so that finding the busy ones takes 1/200 of a CPU and measuring
	// them 1/25.
	findingShare, measuringShare = 200, 25
	longestPause                 = 3 * time.Second
	// While a step is growing fast or memory runs short, it is shorter, down to this.
	shortestPause = 10 * time.Millisecond
)

// survey holds what the steps of one round have in common. The first that needs it fills it in.
type survey struct {
	children func(pid int) []int
	orphans  map[*subreaperGroup][]int
}

// watch adds a job to the rounds, and starts them if it is the first.
func (m *Manager) watch(job *Group) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.jobs[job] = struct{}{}
	if !m.watching {
		m.watching = true
		time.AfterFunc(usualPause/4, m.round)
	}
}

func (m *Manager) forget(job *Group) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.jobs, job)
	if job.policy.hostMemory() > m.policy.Load().hostMemory() {
		_ = m.limitAll() // the rounds hold borrowers to it in any case
	}
}

// round measures the steps that have run, and enforces what the kernel does not. Only one runs at a time.
func (m *Manager) round() {
	m.mu.Lock()
	jobs := slices.Collect(maps.Keys(m.jobs))
	m.watching = len(jobs) > 0 && !m.closed
	watching := m.watching
	m.mu.Unlock()
	if !watching {
		return
	}
	runtime.LockOSThread() // for its clock
	defer runtime.UnlockOSThread()
	start := threadTime()
	var busy []*Group
	pause := usualPause
	for _, job := range jobs {
		var fresh bool
		if busy, fresh = job.appendBusySteps(busy); fresh {
			pause = usualPause / 4
		}
	}
	found := threadTime()
	s := &survey{}
	for _, step := range busy {
		if grew := step.check(s); grew >= slight {
			pause = shortestPause
		}
	}
	soon := m.shareMemory(jobs)
	if len(busy) == 0 {
		soon = max(soon, usualPause/2, (found-start)*findingShare/4)
	}
	end := threadTime()
	pause = max(pause, (found-start)*findingShare+(end-found)*measuringShare)
	time.AfterFunc(max(min(pause, soon, longestPause), shortestPause, 2*(end-start)), m.round)
}

func threadTime() time.Duration {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &t) // every kernel has this clock
	return time.Duration(t.Nano())
}

// appendBusySteps adds those of a job's steps that have run since the last round: no other can have grown. It passes over a
// step that it has not seen before, and reports whether there was one.
func (g *Group) appendBusySteps(busy []*Group) (_ []*Group, fresh bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for step := range g.steps {
		if !step.seen {
			step.seen, fresh = true, true
		} else if activity := step.backend.activity(); activity != step.activity {
			step.activity = activity
			busy = append(busy, step)
		}
	}
	return busy, fresh
}

// check measures a step and, where there are no cgroups to do it, holds the step and its job to their limits.
// It returns by how many bytes the step has grown.
func (g *Group) check(s *survey) (grew int64) {
	job := g.job
	job.mu.Lock()
	if g.closed {
		job.mu.Unlock()
		return 0
	}
	before := g.used.Memory
	g.measure(s)
	grew = g.used.Memory - before
	if g.manager.backend.enforces() {
		job.mu.Unlock()
		return grew
	}
	own, all := g.used.Memory, job.held()
	threads, most := 0, 0
	for step := range job.steps {
		threads, most = threads+step.used.meter.last.threads, max(most, step.used.meter.last.threads)
	}
	runaway := threads > job.settings.processes && g.used.meter.last.threads == most
	if runaway {
		g.outOfProcesses(true)
	}
	stepLimit, jobLimit := g.settings.memory.ram, job.settings.memory.ram
	stepOver, jobOver := stepLimit > 0 && own > stepLimit, jobLimit > 0 && all > jobLimit
	if stepOver || jobOver {
		g.activity = -1 // look again, even if it now lies still
	}
	job.mu.Unlock()

	switch {
	case runaway:
		job.forking.Lock()
		defer job.forking.Unlock()
		killAll(g.Pids)
	case stepOver:
		g.killForMemory(own-stepLimit, Shortage{OverStepLimit, stepLimit, own})
	case jobOver:
		job.killForMemory(all-jobLimit, Shortage{OverJobLimit, jobLimit, all})
	}
	return grew
}
