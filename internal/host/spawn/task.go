package spawn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Task describes one process to start.
type Task struct {
	// Argv[0] is looked up, as the user, in the PATH of Env unless it has a slash.
	Argv []string
	Env  []string
	// PidVariable, if set, is the name of a variable that gets the task's own pid.
	PidVariable string
	// Dir is the working directory; "/" if empty.
	Dir     string
	User    *User
	Umask   int
	Rlimits []Rlimit
	// CPUs is the task's affinity; the cgroup's CPUs if empty.
	CPUs []int
	// Hostname, if set, is what the task sees as the host's name, where the system allows it.
	Hostname string
	// Files[i] becomes descriptor i. Nil, or a missing one of the first three, is
	// /dev/null. They are put in blocking mode, and stay the caller's to close.
	Files []*os.File
	// Terminal makes Files[0] the controlling terminal of a new session.
	Terminal bool
}

// Rlimit is a soft limit. Resource is one of the RLIMIT_ constants.
type Rlimit struct {
	Resource int
	Soft     uint64
}

// The values of ExecError.Op that a user can cause.
const (
	OpChdir = "chdir"
	OpExec  = "execve"
)

// ExecError says why a task could not start.
type ExecError struct {
	Op    string
	Path  string
	Errno syscall.Errno
}

func (e *ExecError) Error() string { return fmt.Sprintf("%s %s: %v", e.Op, e.Path, e.Errno) }
func (e *ExecError) Unwrap() error { return e.Errno }

func execError(op, path string, err error) *ExecError {
	errno := syscall.EINVAL
	errors.As(err, &errno)
	return &ExecError{Op: op, Path: path, Errno: errno}
}

// enterDirAndFindProgram takes on the task's umask and directory, and finds its program.
// The caller already has the user's identity and a working directory of its own.
func (t *Task) enterDirAndFindProgram() (string, *ExecError) {
	unix.Umask(t.Umask)
	if err := unix.Chdir(t.Dir); err != nil {
		return "", execError(OpChdir, t.Dir, err)
	}
	name := t.Argv[0]
	if strings.Contains(name, "/") {
		return name, nil
	}
	failure := unix.ENOENT
	// As in Slurm, the working directory is searched last.
	for _, dir := range append(filepath.SplitList(t.searchPath()), ".") {
		if dir == "" {
			dir = "."
		}
		path := dir + "/" + name
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, nil
		}
		failure = unix.EACCES
	}
	return "", execError(OpExec, name, failure)
}

func (t *Task) searchPath() string {
	for _, entry := range t.Env {
		if path, ok := strings.CutPrefix(entry, "PATH="); ok {
			return path
		}
	}
	return "/usr/local/bin:/usr/bin:/bin"
}

// environ returns Env, with PidVariable last and set to pid.
func (t *Task) environ(pid string) []string {
	if t.PidVariable == "" {
		return t.Env
	}
	prefix := t.PidVariable + "="
	env := make([]string, 0, len(t.Env)+1)
	for _, entry := range t.Env {
		if !strings.HasPrefix(entry, prefix) {
			env = append(env, entry)
		}
	}
	return append(env, prefix+pid)
}

// limitChange is a limit that a child would not inherit.
type limitChange struct {
	Resource int
	To       unix.Rlimit
}

// limitChanges drops the limits that equal ours and lowers those above the hard limit.
func limitChanges(wanted []Rlimit) (changes []limitChange, lowered []Rlimit, err error) {
	for _, want := range wanted {
		var ours unix.Rlimit
		if err := unix.Getrlimit(want.Resource, &ours); err != nil {
			return nil, nil, fmt.Errorf("resource limit %d: %w", want.Resource, err)
		}
		if want.Soft > ours.Max {
			want.Soft = ours.Max
			lowered = append(lowered, want)
		}
		// Go raises its own limit on files to one under the hard limit, and gives children the old one.
		raised := want.Resource == unix.RLIMIT_NOFILE && ours.Cur == ours.Max-1
		if want.Soft != ours.Cur || raised {
			changes = append(changes, limitChange{want.Resource, unix.Rlimit{Cur: want.Soft, Max: ours.Max}})
		}
	}
	return changes, lowered, nil
}
