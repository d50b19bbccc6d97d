// Package spawn starts tasks and contains them. It owns cgroups (v1 and v2), the
// stand-in for hosts without them, and every change of user identity.
//
// A Host holds one Container per job, each of which holds one per step; tasks
// start in a step's container. All methods are safe for concurrent use.
package spawn

import (
	"fmt"
	"os"
	"os/signal"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

// Options configures a Host.
type Options struct {
	// Cluster is the cluster's own id. It names the parent of our cgroups.
	Cluster string
	// NoCgroups selects the method of a user who has no access to cgroups.
	NoCgroups bool
}

// Host is this process's means of containing jobs.
type Host struct {
	backend backend
	devNull *os.File
	closed  sync.Once
	// The system has refused these once, so they are not tried again.
	noDirect, noUserNamespace atomic.Bool
}

// backend is one way to contain processes.
type backend interface {
	method() string
	hidesDevices() bool
	newJob(name string, limits Limits) (group, error)
	close()
}

// group is a backend's side of one container.
type group interface {
	// newStep makes a group inside a job's. The limits include the job's.
	newStep(name string, limits Limits) (group, error)
	// enter prepares the launch thread, or attr, so that the child is born inside.
	enter(attr *syscall.SysProcAttr) error
	// pids lists a step's live processes.
	pids() []int
	// usage is complete for a step. For a job it holds what its steps cannot tell.
	usage() Usage
	// remove, which follows a last call of usage, gives the group up without waiting for the kernel.
	remove()
}

// Open picks the best method that this process is allowed, after it has killed
// and removed whatever dead processes of the same cluster left behind.
// Without cgroups the process becomes a subreaper; os/exec still works beside it.
func Open(opts Options) (*Host, error) {
	if err := checkName(opts.Cluster); err != nil {
		return nil, err
	}
	devNull, err := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	// Tasks would inherit an ignored signal, but not a caught one.
	for _, sig := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(sig) {
			signal.Notify(make(chan os.Signal, 1), sig)
		}
	}
	h := &Host{devNull: devNull}
	if !opts.NoCgroups {
		h.backend = openCgroups("sluice-" + opts.Cluster)
	}
	if h.backend == nil {
		if h.backend, err = openTree(opts.Cluster); err != nil {
			devNull.Close()
			return nil, err
		}
	}
	return h, nil
}

// Sweep does only the clearing away of Open.
func Sweep(opts Options) error {
	h, err := Open(opts)
	if err == nil {
		h.Close()
	}
	return err
}

// Method says in one line how jobs are contained.
func (h *Host) Method() string { return h.backend.method() }

// FencesDevices reports whether Limits.HiddenDevices takes effect.
func (h *Host) FencesDevices() bool { return h.backend.hidesDevices() }

// NewJob makes a job's container. The name only helps a person who reads the
// tree of cgroups v2, and need not be unique.
func (h *Host) NewJob(name string, limits Limits) (*Container, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	g, err := h.backend.newJob(uniqueName(name), limits)
	if err != nil {
		return nil, fmt.Errorf("containing job %s: %w", name, err)
	}
	c := &Container{host: h, group: g, limits: limits}
	c.job = c
	return c, nil
}

// Close kills what still runs and removes our cgroups.
func (h *Host) Close() {
	h.closed.Do(func() {
		h.backend.close()
		h.devNull.Close()
	})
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
