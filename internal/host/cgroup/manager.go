package cgroup

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Options configures a Manager.
type Options struct {
	// Cluster is the cluster's own id. It names the parent of our cgroups.
	Cluster string
	// NoCgroups selects the backend of a user who has no access to cgroups.
	NoCgroups bool
}

// Manager makes the groups of this process's jobs.
type Manager struct {
	backend backend
	policy  atomic.Pointer[Policy]
	// processes is how many processes and threads all jobs together may have.
	processes int
	// leftMemory is set when a job ends and leaves files in tmpfs.
	leftMemory atomic.Bool

	mu   sync.Mutex // taken after a job's
	jobs map[*Group]struct{}
	// abandoned is the bytes of those files that are still there.
	abandoned        int64
	watching, closed bool
}

// backend is one way to contain processes.
type backend interface {
	abilities() abilities
	// enforces reports whether the kernel holds groups to their settings. If not, the rounds must.
	enforces() bool
	// pidsDir is the cgroup whose limit on processes, and its ancestors', binds ours too. It may be "".
	pidsDir() string
	// limitAll sets the limits of all jobs together, and held measures them.
	limitAll(s settings) error
	held() int64
	newJob(name string, s settings) (backendGroup, error)
	// restore makes again whichever of the backend's own cgroups are gone.
	restore() error
	close()
}

// abilities is what a backend can do on this host.
type abilities struct {
	name                                      string
	limitsCPUs, hidesDevices, limitsProcesses bool
	// missesPeaks means that cgroups keep no high-water mark.
	missesPeaks bool
}

// backendGroup is a backend's side of one Group.
type backendGroup interface {
	// newStep makes a group inside a job's. Its CPUs and devices include the job's.
	newStep(name string, s settings) (backendGroup, error)
	// restore makes again whichever of a job's cgroups are gone.
	restore() error
	// enter prepares the calling thread, which is about to fork, or attr, so that the child is born inside.
	enter(attr *syscall.SysProcAttr) error
	// adopt follows the fork, and reap the child's end.
	adopt(pid int) error
	reap(pid int) proc.Exit
	// moveIn moves a process that runs already, with all its threads, into a step.
	moveIn(pid int) error
	// pids lists a step's live processes.
	pids() []int
	// activity is a number that is quick to read, and changes whenever one of a step's processes has run.
	activity() int64
	// measure reads a step's figures. Of a job's, which only cgroups have, it reads what is held.
	measure(s *survey) reading
	// reachedLimit reports whether the kernel has found the group at its own limit of memory.
	reachedLimit() bool
	// lowerMemory changes the limit of a job.
	lowerMemory(limit memoryLimit) error
	// refusedForks counts how often a limit on processes has stopped one of a job's.
	refusedForks() int
	// remove, which for a step follows a last call of measure, gives the group up without waiting for the kernel.
	remove()
}

// Open picks the best backend that this process is allowed, after it has killed
// and removed whatever dead processes of the same cluster left behind.
// Without cgroups the process becomes a subreaper; os/exec still works beside it.
func Open(opts Options) (*Manager, error) {
	if err := checkName(opts.Cluster); err != nil {
		return nil, err
	}
	var chosen backend
	if !opts.NoCgroups {
		chosen = openCgroups("sluice-" + opts.Cluster)
	}
	if chosen == nil {
		var err error
		if chosen, err = openSubreaper(opts.Cluster); err != nil {
			return nil, err
		}
	}
	m := &Manager{backend: chosen, processes: processesForJobs(chosen.pidsDir()), jobs: map[*Group]struct{}{}}
	if err := m.Configure(Policy{}); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}

// Configure sets the policy for the jobs that are made from now on, and the limits of all jobs together.
func (m *Manager) Configure(policy Policy) error {
	m.policy.Store(&policy)
	return m.mending(nil, func() error {
		m.mu.Lock()
		defer m.mu.Unlock()
		return m.limitAll()
	})
}

// limitAll needs the Manager's lock.
func (m *Manager) limitAll() error {
	// A lower limit waits for the jobs that began under a higher one, which the kernel would kill within their requests.
	p := m.policy.Load()
	for job := range m.jobs {
		if job.policy.hostMemory() > p.hostMemory() {
			p = job.policy
		}
	}
	s := settings{processes: m.processes}
	if p.Memory > 0 {
		s.memory = p.limit(p.Memory+m.abandoned, p.Memory)
	}
	return m.backend.limitAll(s)
}

// mending calls try, and if that fails, once more after making again any cgroups that are gone, the job's too if there is one.
// systemd removes the empty cgroups under a unit whenever it stops or restarts that, and administrators' scripts do the like.
func (m *Manager) mending(job *Group, try func() error) error {
	failure := try()
	if failure == nil {
		return nil
	}
	m.mu.Lock()
	mended := !m.closed && m.backend.restore() == nil
	if mended {
		_ = m.limitAll() // it fails only if jobs hold more than a limit that was just lowered, and then the old one stands
		mended = job == nil || job.backend.restore() == nil
	}
	m.mu.Unlock()
	if !mended {
		return failure
	}
	return try()
}

// Sweep kills and removes what dead processes of the cluster left behind, as Open does.
func Sweep(opts Options) error {
	m, err := Open(opts)
	if err == nil {
		m.Close()
	}
	return err
}

// Method says in one line how jobs are contained, unless the Policy lifts a limit.
func (m *Manager) Method() string {
	can := m.backend.abilities()
	cpus, memory, devices := "CPUs bound by affinity", "memory limited by sampling", "GPUs not fenced"
	if can.limitsCPUs {
		cpus = "CPUs fenced"
	}
	if m.backend.enforces() {
		memory = "memory limited by the kernel"
	}
	if can.hidesDevices {
		devices = "GPUs fenced"
	}
	parts := []string{fmt.Sprintf("%s: %s, strays ended, %s, %s", can.name, cpus, memory, devices)}
	if !can.limitsProcesses {
		parts = append(parts, "no pids controller, so a job's processes are not limited")
	}
	if can.missesPeaks {
		parts = append(parts, "no memory.peak before Linux 5.19, so brief peaks may be missed")
	}
	if old := tooOld(kernelRelease()); old != "" {
		parts = append(parts, old)
	}
	return strings.Join(parts, "; ")
}

// HidesDevices reports whether Limits.HiddenDevices takes effect.
func (m *Manager) HidesDevices() bool {
	return m.backend.abilities().hidesDevices && !m.policy.Load().UnconstrainedDevices
}

// NewJob makes a job's group. The name only helps a person who reads the
// tree of cgroups v2, and need not be unique.
func (m *Manager) NewJob(name string, limits Limits) (*Group, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	policy := m.policy.Load()
	job := &Group{manager: m, limits: limits, settings: policy.settings(limits)}
	job.job, job.jobState = job, &jobState{policy: policy, share: policy.share(limits), steps: map[*Group]struct{}{}}
	job.settings.processes = policy.jobProcesses(limits.CPUCount, m.processes)
	if !m.backend.enforces() {
		// A job must be able to pass its limit to be found out, and RLIMIT_NPROC counts the user's other processes too.
		job.settings.processes = min(job.settings.processes, m.processes*3/4)
	}
	job.first.Store(limits.Borrows)
	err := m.mending(nil, func() (err error) {
		job.backend, err = m.backend.newJob(uniqueName(name), job.settings)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("containing job %s: %w", name, err)
	}
	m.watch(job)
	return job, nil
}

// Close kills what still runs and removes our cgroups.
func (m *Manager) Close() {
	m.mu.Lock()
	closed := m.closed
	m.closed = true
	m.mu.Unlock()
	if !closed {
		m.backend.close()
	}
}

var serial atomic.Uint64

// uniqueName keeps a new cgroup apart from a namesake that is still being removed.
func uniqueName(name string) string { return fmt.Sprintf("%s-%d", name, serial.Add(1)) }

func checkName(name string) error {
	if name == "" || len(name) > 100 || strings.ContainsAny(name, "/\n\x00") {
		return fmt.Errorf("%q cannot name a cgroup: it needs 1 to 100 characters and no slash", name)
	}
	return nil
}
