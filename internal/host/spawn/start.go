// Package spawn starts a process inside a step's cgroup, and owns every change of user identity.
//
// The process starts as the keeper's own user. Until it execs, a child of a Go program shares its parent's memory and holds up
// its runtime, so a child that belonged to another user could freeze the keeper for everyone with one SIGSTOP. It is for the
// started program to call User.Become. The keeper starts only its own binary this way: see package launch.
package spawn

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Task describes one process to start.
type Task struct {
	Path      string
	Argv, Env []string
	// Files[i] becomes descriptor i. They stay the caller's to close.
	Files []*os.File
	// Isolated asks for a host name and mounts of the process's own. Process.Isolated says whether the system allowed that.
	Isolated bool
}

// Start starts a process in a step's cgroup, on its CPUs, in a process group of its own.
func Start(step *cgroup.Group, t Task) (p *Process, err error) {
	// What a child inherits from its parent's thread is set on a thread that is then thrown away.
	err = onOwnThread(func() error {
		leaveKeyring()
		if t.Isolated {
			if p, err = t.fork(step, namespaces()); !refused(err) {
				return err
			}
		}
		p, err = t.fork(step, &syscall.SysProcAttr{})
		return err
	})
	return p, err
}

// leaveKeyring gives the thread a new session keyring. Root's keeper runs every user's jobs, and they would otherwise all
// share its keyring, and read each other's keys. The new one is made while we are root, as a user's quota is only 200 keys.
// An ordinary user's jobs keep the keyring of that user's login, which may hold their Kerberos or AFS tickets.
func leaveKeyring() {
	if os.Geteuid() == 0 {
		// Where the call is missing or forbidden, it is so for jobs too.
		_, _ = unix.KeyctlInt(unix.KEYCTL_JOIN_SESSION_KEYRING, 0, 0, 0, 0)
	}
}

// namespaces lets the child set its host name and mount. An ordinary user may do so only inside a user namespace.
func namespaces() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUTS | unix.CLONE_NEWNS}
	if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
		attr.Cloneflags |= unix.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}}
		attr.AmbientCaps = []uintptr{unix.CAP_SYS_ADMIN}
	}
	return attr
}

// refused reports whether the system does not allow namespaces. ENOSPC is its answer when their number is limited to 0.
func refused(err error) bool {
	errno, _ := errors.AsType[syscall.Errno](err)
	return errno == unix.EPERM || errno == unix.EACCES || errno == unix.EINVAL || errno == unix.ENOSPC
}

func (t *Task) fork(step *cgroup.Group, sys *syscall.SysProcAttr) (*Process, error) {
	pid, pidfd := 0, -1
	// A session of its own would give the step its own scheduler group, which slows MPI ranks that yield.
	sys.PidFD, sys.Setpgid = &pidfd, true
	attr := &syscall.ProcAttr{Dir: "/", Env: t.Env, Sys: sys}
	for _, file := range t.Files {
		attr.Files = append(attr.Files, file.Fd())
	}
	reap, err := step.Fork(sys, func() (_ int, err error) {
		if err := proc.NewCPUMask(step.CPUs()).Bind(); err != 0 {
			return 0, fmt.Errorf("binding to CPUs %v: %s", step.CPUs(), err.Error())
		}
		pid, err = syscall.ForkExec(t.Path, t.Argv, attr)
		runtime.KeepAlive(t.Files)
		return pid, err
	})
	if err != nil {
		return nil, err
	}
	if mark, needed := step.Mark(); needed {
		// It can fail only if the process has ended.
		_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: mark, Max: unix.RLIM_INFINITY}, nil)
	}
	p := watch(pid, pidfd, reap)
	p.Isolated = sys.Cloneflags != 0
	return p, nil
}
