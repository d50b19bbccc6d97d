package cgroup

import (
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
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
	closed  sync.Once
}

// backend is one way to contain processes.
type backend interface {
	method() string
	hidesDevices() bool
	newJob(name string, limits Limits) (backendGroup, error)
	close()
}

// backendGroup is a backend's side of one Group.
type backendGroup interface {
	// newStep makes a group inside a job's. The limits include the job's.
	newStep(name string, limits Limits) (backendGroup, error)
	// enter prepares the calling thread, which is about to fork, or attr, so that the child is born inside.
	enter(attr *syscall.SysProcAttr) error
	// pids lists a step's live processes.
	pids() []int
	// usage is complete for a step. For a job it holds only what is not the sum of its steps: the peak of its memory.
	usage() Usage
	// remove, which follows a last call of usage, gives the group up without waiting for the kernel.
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
	return &Manager{backend: chosen}, nil
}

// Sweep kills and removes what dead processes of the cluster left behind, as Open does.
func Sweep(opts Options) error {
	m, err := Open(opts)
	if err == nil {
		m.Close()
	}
	return err
}

// Method says in one line how jobs are contained.
func (m *Manager) Method() string { return m.backend.method() }

// HidesDevices reports whether Limits.HiddenDevices takes effect.
func (m *Manager) HidesDevices() bool { return m.backend.hidesDevices() }

// NewJob makes a job's group. The name only helps a person who reads the
// tree of cgroups v2, and need not be unique.
func (m *Manager) NewJob(name string, limits Limits) (*Group, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	g, err := m.backend.newJob(uniqueName(name), limits)
	if err != nil {
		return nil, fmt.Errorf("containing job %s: %w", name, err)
	}
	job := &Group{backend: g, limits: limits}
	job.job = job
	return job, nil
}

// Close kills what still runs and removes our cgroups.
func (m *Manager) Close() { m.closed.Do(m.backend.close) }

var serial atomic.Uint64

// uniqueName keeps a new cgroup apart from a namesake that is still being removed.
func uniqueName(name string) string { return fmt.Sprintf("%s-%d", name, serial.Add(1)) }

func checkName(name string) error {
	if name == "" || len(name) > 100 || strings.ContainsAny(name, "/\n\x00") {
		return fmt.Errorf("%q cannot name a cgroup: it needs 1 to 100 characters and no slash", name)
	}
	return nil
}
