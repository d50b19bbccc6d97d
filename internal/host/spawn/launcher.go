package spawn

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// launcherName is the name under which this binary acts as the launcher: it
// reads a launchSpec from a socket, becomes the task's user, and execs the program.
const launcherName = "sluice-launcher"

func init() {
	// Doing this in init makes every binary that can start tasks, a test's too, its own launcher.
	// It also spares the launcher the initialisation of the packages that come later.
	if len(os.Args) == 2 && os.Args[0] == launcherName {
		fd, _ := strconv.Atoi(os.Args[1])
		syscall.CloseOnExec(fd)
		parent := os.NewFile(uintptr(fd), "parent")
		_ = json.NewEncoder(parent).Encode(runLauncher(parent))
		os.Exit(127)
	}
}

// launchSpec is what the launcher is told. Bytes stand where text need not be UTF-8.
type launchSpec struct {
	Argv, Env   [][]byte
	Dir         []byte
	PidVariable string
	Umask       int
	Limits      []limitChange
	User        *User  // nil: stay as we are
	Hostname    string // set in a user namespace of the launcher's own
}

func convert[To, From string | []byte](from []From) []To {
	to := make([]To, len(from))
	for i, s := range from {
		to[i] = To(s)
	}
	return to
}

func (l *launch) startWithLauncher() (*Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, fmt.Errorf("starting the launcher: %w", err)
	}
	ours := os.NewFile(uintptr(pair[0]), "launcher")
	defer ours.Close()
	o := launchSpec{
		Argv: convert[[]byte](l.Argv), Env: convert[[]byte](l.Env), Dir: []byte(l.Dir),
		PidVariable: l.PidVariable, Umask: l.Umask, Limits: l.limits,
	}
	if !l.User.isOurs() {
		o.User = l.User
	}
	var p *Process
	err = onOwnThread(func() (err error) {
		p, err = l.forkLauncher(uintptr(pair[1]), &o)
		return err
	})
	_ = unix.Close(pair[1])
	if err != nil {
		return nil, err
	}
	// The socket closes without an answer at exec, or if the launcher is killed: then its exit status tells.
	var failure ExecError
	err = json.NewEncoder(ours).Encode(o)
	if err == nil {
		err = json.NewDecoder(ours).Decode(&failure)
	}
	if err != nil {
		return p, nil // no answer is the usual outcome
	}
	p.Wait()
	return nil, &failure
}

func (l *launch) forkLauncher(socket uintptr, o *launchSpec) (*Process, error) {
	fds := append(l.descriptors(), socket)
	fork := func(sys *syscall.SysProcAttr) (*Process, error) {
		argv := []string{launcherName, strconv.Itoa(len(fds) - 1)}
		attr := &syscall.ProcAttr{Env: []string{"GOMAXPROCS=1"}, Files: fds, Sys: sys}
		return l.fork("/proc/self/exe", argv, attr, nil)
	}
	var refused *ExecError
	renamed := l.renameHost()
	if !renamed && !l.spawner.noUserNamespace.Load() {
		// Root has no use for a user namespace: in one, it would not be root.
		if uid, gid := os.Geteuid(), os.Getegid(); uid != 0 {
			p, err := fork(&syscall.SysProcAttr{
				Cloneflags:  unix.CLONE_NEWUSER | unix.CLONE_NEWUTS,
				UidMappings: []syscall.SysProcIDMap{{ContainerID: uid, HostID: uid, Size: 1}},
				GidMappings: []syscall.SysProcIDMap{{ContainerID: gid, HostID: gid, Size: 1}},
				AmbientCaps: []uintptr{unix.CAP_SYS_ADMIN},
			})
			if !errors.As(err, &refused) {
				o.Hostname = l.Hostname
				return p, err
			}
		}
		l.spawner.noUserNamespace.Store(true)
	}
	p, err := fork(&syscall.SysProcAttr{})
	if errors.As(err, &refused) {
		return nil, fmt.Errorf("starting the launcher: %w", refused.Errno)
	}
	return p, err
}

// runLauncher is the launcher's main function. It returns only if the task cannot start.
func runLauncher(parent *os.File) *ExecError {
	var o launchSpec
	if err := json.NewDecoder(parent).Decode(&o); err != nil {
		return execError("read", "the launch order", err)
	}
	if o.Hostname != "" {
		_ = unix.Sethostname([]byte(o.Hostname)) // a security module may refuse
		var none [2]unix.CapUserData
		if err := unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &none[0]); err != nil {
			return execError("drop", "capabilities", err)
		}
	}
	if o.User != nil {
		if err := o.User.become(); err != nil {
			return execError("become", fmt.Sprintf("uid %d", o.User.UID), err)
		}
	}
	t := Task{
		Argv: convert[string](o.Argv), Env: convert[string](o.Env), Dir: string(o.Dir),
		PidVariable: o.PidVariable, Umask: o.Umask,
	}
	path, failure := t.enterDirAndFindProgram()
	if failure != nil {
		return failure
	}
	env := t.environ(strconv.Itoa(os.Getpid()))
	for _, change := range o.Limits {
		if err := syscall.Setrlimit(change.Resource, (*syscall.Rlimit)(&change.To)); err != nil {
			return execError("set", fmt.Sprintf("resource limit %d", change.Resource), err)
		}
	}
	return execError(OpExec, path, syscall.Exec(path, t.Argv, env))
}

// become makes the whole process the user's, for good.
func (u *User) become() error {
	groups := make([]int, len(u.Groups))
	for i, gid := range u.Groups {
		groups[i] = int(gid)
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(u.GID)); err != nil {
		return err
	}
	return syscall.Setuid(int(u.UID))
}
