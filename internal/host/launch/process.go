package launch

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// command describes one process to start: a task, a task prolog or epilog, or a login shell.
type command struct {
	// argv[0] is looked up in the PATH of env, unless it has a slash.
	argv []string
	// env also gets the process's own pid, as jobenv.PidVariable.
	env jobenv.Env
	dir string
	// limits are soft. One that is above the hard limit is lowered to it.
	limits []*api.ResourceLimit
	// siteLimits come first, and so set the hard limits and the soft ones that limits leaves out.
	siteLimits []*hostpb.SiteLimit
	// cpus is the affinity; all of the step's CPUs if empty.
	cpus []uint32
	// domains, if any, are the NUMA nodes that it takes memory from, by memoryPolicy.
	domains      []uint32
	memoryPolicy uint32
	// files[i] becomes descriptor i. Nil, or a missing one of the first three, is /dev/null. They are put in blocking mode,
	// and stay the caller's to close.
	files []*os.File
	// terminal makes files[0] the controlling terminal of a new session.
	terminal bool
}

// startError says why a process could not start.
type startError struct {
	stage stage
	errno syscall.Errno
}

func (e *startError) Error() string { return fmt.Sprintf("%v: %v", e.stage, e.errno) }
func (e *startError) Unwrap() error { return e.errno }

// failedAt returns the errno if err is a failure at that stage.
func failedAt(at stage, err error) (syscall.Errno, bool) {
	if failed, ok := errors.AsType[*startError](err); ok && failed.stage == at {
		return failed.errno, true
	}
	return 0, false
}

// start returns once the process runs its program. After children.refuseNew it returns os.ErrProcessDone.
func (c *children) start(cmd command) (*process, error) {
	path, lookup := cmd.findProgram()
	plan, err := cmd.plan(path, c.devNull)
	if err != nil {
		return nil, err
	}
	failures, childsEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer failures.Close()
	plan.failures = childsEnd.Fd()
	p, err := c.fork(plan)
	childsEnd.Close()
	runtime.KeepAlive(cmd.files)
	if err != nil {
		return nil, err
	}
	// The pipe closes with nothing in it at exec, or if the child is killed: then its exit status tells.
	var report [2]byte
	if n, _ := io.ReadFull(failures, report[:]); n == 0 {
		return p, nil
	}
	p.wait()
	failure := &startError{stage(report[0]), syscall.Errno(report[1])}
	if failure.stage == stageExec && lookup != 0 {
		// Even a program that was not found gets a child, as a missing directory is the first thing to report.
		failure.errno = lookup
	}
	return nil, failure
}

// findProgram returns the program's path, or "" and why there is none.
func (cmd *command) findProgram() (string, syscall.Errno) {
	name := cmd.argv[0]
	if strings.Contains(name, "/") {
		return name, 0
	}
	search, ok := cmd.env.Get("PATH")
	if !ok {
		search = jobenv.DefaultPath
	}
	failure := unix.ENOENT
	// As in Slurm, the working directory is searched last.
	for _, dir := range append(filepath.SplitList(search), ".") {
		if !filepath.IsAbs(dir) {
			dir = filepath.Join(cmd.dir, dir)
		}
		path := dir + "/" + name
		var st unix.Stat_t
		if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if unix.Access(path, unix.X_OK) == nil {
			return path, 0
		}
		failure = unix.EACCES
	}
	return "", failure
}

// pidRoom holds the digits of any pid, and the zero byte after them.
const pidRoom = 11

func (cmd *command) plan(path string, devNull *os.File) (*childPlan, error) {
	plan := &childPlan{terminal: cmd.terminal, cpus: proc.NewCPUMask(cmd.cpus), unprivileged: os.Geteuid() != 0}
	plan.domains, plan.memoryPolicy = proc.NewCPUMask(cmd.domains), uintptr(cmd.memoryPolicy)
	env := cmd.env.Without(func(name string) bool { return name == jobenv.PidVariable })
	var errs [4]error
	plan.path, errs[0] = syscall.BytePtrFromString(path)
	plan.dir, errs[1] = syscall.BytePtrFromString(cmd.dir)
	plan.argv, errs[2] = syscall.SlicePtrFromStrings(cmd.argv)
	plan.env, errs[3] = syscall.SlicePtrFromStrings(env)
	if errors.Join(errs[:]...) != nil { // one holds a zero byte
		return nil, &startError{stageExec, unix.EINVAL}
	}
	variable := append([]byte(jobenv.PidVariable+"="), make([]byte, pidRoom)...)
	plan.pid = variable[len(variable)-pidRoom:]
	plan.env = slices.Insert(plan.env, len(env), &variable[0])

	for i := range max(3, len(cmd.files)) {
		file := devNull
		if i < len(cmd.files) && cmd.files[i] != nil {
			file = cmd.files[i]
		}
		plan.descriptors = append(plan.descriptors, file.Fd())
	}
	var err error
	plan.limits, err = cmd.resolveLimits()
	return plan, err
}
