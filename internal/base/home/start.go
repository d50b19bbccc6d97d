package home

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/pidfd"
	"github.com/sluice-hpc/sluice/internal/base/systemd"
)

// ErrLocked means that another process serves the folder.
var ErrLocked = errors.New("another process is using the state folder")

// Lock is held until it is closed, or the process ends.
type Lock struct{ *os.File }

// Holds reports whether the lock still guards its folder, which may have been deleted or moved.
func (l Lock) Holds() bool {
	held, _ := l.Stat()
	named, err := os.Stat(l.Name())
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	return os.SameFile(held, named)
}

// LockStart waits until no other command is starting or stopping the cluster.
func (h Home) LockStart() (Lock, error) { return h.lock("start.lock", unix.LOCK_EX) }

// LockState claims the folder for a daemon, or returns ErrLocked.
func (h Home) LockState() (Lock, error) {
	const name = "state.lock"
	lock, err := h.lock(name, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, ErrLocked) {
		pid, _ := os.ReadFile(h.Path(name))
		return lock, fmt.Errorf("%w (pid %s)", err, bytes.TrimSpace(pid))
	} else if err == nil {
		_, _ = fmt.Fprintf(lock, "%-10d", os.Getpid()) // it only improves that message
	}
	return lock, err
}

func (h Home) lock(name string, how int) (Lock, error) {
	if err := h.Create(); err != nil {
		return Lock{}, err
	}
	file, err := os.OpenFile(h.Path(name), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return Lock{}, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(file.Fd()), how)
	}
	if err == nil {
		return Lock{file}, nil
	}
	file.Close()
	if errors.Is(err, unix.EWOULDBLOCK) {
		err = ErrLocked
	}
	return Lock{}, fmt.Errorf("%s: %w", h.Dir, err)
}

// Spawn starts one of this program's commands in a session of its own, with a
// clean environment and its output in the named log. If extra is not nil, it is the child's descriptor 3.
func (h Home) Spawn(log string, extra *os.File, args ...string) (*exec.Cmd, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	out, err := h.openLog(log)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd := &exec.Cmd{
		Path: program, Args: append([]string{"sluice"}, args...), Dir: "/", Stdout: out, Stderr: out,
		Env: h.environment(), SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if extra != nil {
		cmd.ExtraFiles = []*os.File{extra}
	}
	return cmd, cmd.Start()
}

func (h Home) environment() []string {
	env := []string{Variable + "=" + h.Dir, "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}
	for _, name := range append([]string{"HOME", "TZ", "XDG_RUNTIME_DIR", "GOCOVERDIR", OuterJob}, gpuSelectors...) {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// FromStarter returns the descriptor that Detach passed.
func FromStarter() (*os.File, error) {
	if starter := os.Getenv(starterVariable); starter != "" {
		return receiveDescriptors(starter)
	}
	return Inherited(), nil
}

// Inherited returns the descriptor that Spawn passed, and closes any others that a shell leaked into this process.
func Inherited() *os.File {
	entries, _ := os.ReadDir("/proc/self/fd") // without it, they stay open
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); fd > 3 && err == nil && flags&unix.FD_CLOEXEC == 0 {
			unix.Close(fd)
		}
	}
	unix.CloseOnExec(3)
	return os.NewFile(3, "starter")
}

// Outcome is what a daemon tells the command that started it.
type Outcome struct {
	Notes   []string
	Refusal *fault.Error
}

// Start runs the cluster in the background, and returns its notes once its nodes
// are ready. The caller holds LockStart. The arguments are those of `sluice daemon`.
func (h Home) Start(ctx context.Context, args ...string) ([]string, error) {
	if len(args) == 0 && h.HasServerUnit() {
		return nil, systemd.Control(ctx, "start", ServerUnit)
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer r.Close()
	daemon, err := h.Detach(ctx, DaemonLog, w, append([]string{"daemon"}, args...)...)
	w.Close()
	if err != nil {
		return nil, err
	}
	var outcome Outcome
	if err := json.NewDecoder(r).Decode(&outcome); err != nil {
		return nil, fmt.Errorf("the cluster stopped as it started (%w); see %s", daemon.Wait(), daemon.Log)
	}
	if outcome.Refusal != nil {
		_ = daemon.Wait() // it has said why
		return outcome.Notes, outcome.Refusal
	}
	go daemon.Wait() //nolint:errcheck // only so that a long-lived command keeps no zombie
	return append(outcome.Notes, daemon.Notes...), nil
}

// HasServerUnit reports whether this is a lab server that systemd runs, and so restarts after a crash, as its users could not.
func (h Home) HasServerUnit() bool {
	if !h.IsSystem() || !systemd.Running() || !systemd.Installed(ServerUnit) {
		return false
	}
	settings, _ := h.Settings() // the daemon reports damage
	return settings != nil && settings.MultiUser
}

// AwaitExit calls end, and if that succeeds, waits until the process has ended. It need not be a child.
func AwaitExit(pid int, end func() error) error {
	process, err := pidfd.Open(pid)
	if errors.Is(err, os.ErrProcessDone) {
		return end()
	} else if err != nil {
		return err
	}
	defer process.Close()
	if err := end(); err != nil {
		return err
	}
	process.Wait(context.Background())
	return nil
}

// End sends a process a signal, and waits until it has ended.
func End(pid int, signal syscall.Signal) error {
	err := AwaitExit(pid, func() error { return syscall.Kill(pid, signal) })
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	return err
}
