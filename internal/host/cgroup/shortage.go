package cgroup

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// A job that asked for no memory may borrow what others leave idle, so a node can run out. The kernel would then kill the
// largest process, whoever's it is. So the Manager acts just before that, and kills in the job that is furthest over its share.
// A job can grow faster than the rounds come. For that case the kernel has a limit on all jobs together, and is told beforehand,
// through oom_score_adj, which job goes first.
const (
	// fillRate is about how many bytes a second one CPU can take up.
	fillRate = 2 << 30
	// firstToGo is the highest oom_score_adj. It adds the whole of the memory that ran out to the size of a process.
	firstToGo = 1000
	// helperSize is more than the resident size of a step's helper.
	helperSize = 32 << 20
	// deathTakes is how long a killed process is given to free its memory before another is chosen.
	deathTakes = 5 * time.Second
)

// OOMScore returns the oom_score_adj that a step's tasks must be given.
func (g *Group) OOMScore() int {
	if g.job.first.Load() {
		return firstToGo
	}
	// Just enough that, at the step's limit, any task counts for more than the helper.
	limit := cmp.Or(g.settings.memory.ram, g.job.settings.memory.ram, math.MaxInt64)
	return int(min(helperScore()+min(helperSize*firstToGo/limit+1, firstToGo/2), firstToGo))
}

// helperScore is the oom_score_adj of a step's helper: ours, without any shield.
var helperScore = sync.OnceValue(func() int64 { return max(0, proc.Number(proc.ReadText("/proc/self/oom_score_adj"))) })

// claim is a job with the bytes that it holds.
type claim struct {
	job  *Group
	held int64
	// growing means that it holds more than at the last round, or has yet to be measured.
	growing bool
}

func (c claim) borrowed() int64 { return c.held - c.job.share }

// shareMemory acts if the host, or one of its nodes, is running out. It returns how soon that could next happen.
func (m *Manager) shareMemory(jobs []*Group) time.Duration {
	policy := m.policy.Load()
	if policy.hostMemory() == math.MaxInt64 {
		return longestPause
	}
	var borrowers []claim
	var total int64
	onNode := map[Node]int64{}
	for _, job := range jobs {
		var held int64
		job.mu.Lock()
		if !job.closed {
			held = job.held()
		}
		job.mu.Unlock()
		total += held
		onNode[job.limits.Node] += held
		if job.limits.Borrows && !job.policy.UnconstrainedMemory {
			borrowers = append(borrowers, claim{job, held, held == 0 || held > job.heldBefore+noise})
			job.heldBefore = held
		}
	}
	m.allowForAbandoned(total)
	if len(borrowers) == 0 {
		return longestPause
	}
	slices.SortFunc(borrowers, func(a, b claim) int { return cmp.Compare(b.borrowed(), a.borrowed()) })

	// Programs outside Sluice may leave jobs less than they were promised.
	info := proc.ReadText("/proc/meminfo")
	swap := proc.NumberAfter(info, "SwapFree:") << 10
	free := policy.Memory - total
	if policy.UnconstrainedSwap || policy.SwapPercent > 0 {
		free += swap
	}
	if available := proc.NumberAfter(info, "MemAvailable:") << 10; available > 0 {
		free = min(free, available+swap)
	}
	steer(borrowers, free, free < policy.Memory/2)
	free -= min(policy.Memory/32, 256<<20) // the kernel also charges jobs for page tables and the like
	for _, c := range borrowers {
		node, lacking := c.job.limits.Node, -free
		if node.Memory > 0 {
			lacking = max(lacking, onNode[node]-node.Memory)
		}
		why := Shortage{OverShare, c.job.share, c.held}
		if lacking > 0 && c.borrowed() > 0 && c.job.killForMemory(min(lacking, c.borrowed()), why) {
			return shortestPause
		}
	}
	if free < 0 && borrowers[0].borrowed() <= 0 {
		return usualPause // nobody is to blame, and this may last
	}
	return time.Duration(float64(free) / float64(fillRate*min(runtime.NumCPU(), 16)) * float64(time.Second))
}

// steer tells the kernel which of the borrowers, in order of what they have borrowed, to kill in if it comes to that. All of
// them go before any job that asked for its memory. When memory is tight, that is narrowed to those that would be furthest over
// their shares if they went on to take what is free or, if none is growing so, to the one that is furthest now.
func steer(borrowers []claim, free int64, tight bool) {
	most := max(borrowers[0].borrowed(), 1)
	toBlame := func(c claim) bool { return c.growing && c.borrowed()+max(0, free) >= most }
	if !slices.ContainsFunc(borrowers, toBlame) {
		toBlame = func(c claim) bool { return c.borrowed() >= most }
	}
	narrow := tight && slices.ContainsFunc(borrowers, toBlame)
	for _, c := range borrowers {
		c.job.setFirst(!narrow || toBlame(c))
	}
}

// allowForAbandoned raises the kernel's limit by the files that ended jobs have left in tmpfs. They stay charged to our cgroup,
// and no kill frees them, so jobs that keep within their requests would die for them.
func (m *Manager) allowForAbandoned(heldByJobs int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.leftMemory.Swap(false) || m.abandoned > 0 {
		if m.abandoned = m.backend.held() - heldByJobs; m.abandoned < slight {
			m.abandoned = 0
		}
		_ = m.limitAll() // the next round tries again
	}
}

// setFirst tells the kernel whether to kill in this job before any other. Processes pass that on as they fork.
func (g *Group) setFirst(first bool) {
	if g.first.Swap(first) == first {
		return
	}
	g.forking.Lock()
	defer g.forking.Unlock()
	for _, step := range g.openSteps() {
		for _, pid := range step.Pids() {
			step.setScore(pid)
		}
	}
}

// killForMemory kills a group's largest processes until so many bytes are on their way back. Like the kernel, it leaves the
// rest, so that a script or a farm can tell which of its commands died. It reports false if no memory is to be had there.
func (g *Group) killForMemory(bytes int64, why Shortage) bool {
	job := g.job
	job.forking.Lock()
	defer job.forking.Unlock()
	if len(job.dying) > 0 && time.Since(job.triedAt) < deathTakes {
		// One round more once they are dead, as the figures of this one may be from before.
		job.dying = slices.DeleteFunc(job.dying, func(pid int) bool { return !proc.Alive(pid) })
		return true
	}
	type process struct {
		step *Group
		pid  int
		held int64
	}
	var all []process
	for _, step := range g.openSteps() {
		for _, pid := range step.Pids() {
			all = append(all, process{step, pid, proc.ReadMemory(pid).Held})
		}
	}
	slices.SortFunc(all, func(a, b process) int { return cmp.Compare(b.held, a.held) })
	job.dying = nil
	job.mu.Lock()
	defer job.mu.Unlock()
	for _, p := range all {
		if bytes > 0 && p.held > 0 && syscall.Kill(p.pid, syscall.SIGKILL) == nil {
			bytes -= p.held
			job.dying = append(job.dying, p.pid)
			p.step.countKills(1)
			p.step.used.Shortage = why
		}
	}
	// A job with nothing to kill is most likely ending, and about to free its memory.
	now := time.Now()
	if len(job.dying) > 0 || now.Sub(job.triedAt) > deathTakes {
		job.hopefulAt = now
	}
	job.triedAt = now
	return now.Sub(job.hopefulAt) < deathTakes
}
