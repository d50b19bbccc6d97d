package keeper

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// parallelStarts is how many of a localStep's tasks are forked at once.
	parallelStarts = 4
	// pmiDescriptor is where a task finds its PMI socket under --mpi=pmi2.
	pmiDescriptor = 3
	// maxCaptured bounds what a task prolog or a login shell may print.
	maxCaptured = 4 << 20
)

// task is one of a step's processes: one rank.
type task struct {
	local *localStep
	rank  int
	argv  []string
	// env holds the variables that the node's other tasks do not share.
	env  jobenv.Env
	cpus []int
	// preface and announce are what a verbose binding prints.
	preface  string
	announce func(pid int) string

	// files are the task's own ends of its streams, and out reaches where the two outputs lead.
	files [3]*os.File
	out   [2]taskOutput
	// shared marks the files that other tasks may have too.
	shared [3]bool

	process atomic.Pointer[spawn.Process]
	exit    atomic.Pointer[proc.Exit]
	// ranAtAbort marks a task that still ran when the step was aborted, and so did not cause that.
	ranAtAbort atomic.Bool
	// failure is set if the task could not start, through no fault of its program.
	failure error
}

// run starts the task, waits for it, and sends its exit.
func (t *task) run(turns chan struct{}) {
	ls := t.local
	spec, process, err := t.start(turns)
	ls.streams.started(t)
	ls.starting.Done()
	result := &hostpb.TaskExit{Rank: uint32(t.rank)}
	if err != nil {
		result.Exit = t.notStarted(err)
	} else {
		ls.r.refreeze()
		exit := process.Wait()
		t.exit.Store(&exit)
		result.Exit, result.CoreDumped = exitOf(exit.Status), exit.Status.CoreDump()
		result.OutOfMemory = result.Exit.Signal == uint32(syscall.SIGKILL) && ls.cgroup.Usage().OOMKills > 0
	}
	ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Exit{Exit: result}})
	stranded := false
	if ls.mpi != nil {
		stranded = ls.mpi.Exited(t.rank)
	}
	if stranded && !t.ranAtAbort.Load() {
		exit := result.Exit
		if job.Status(exit) == 0 {
			exit = &api.Exit{Code: 1}
		}
		ls.abort(exit, fmt.Sprintf("task %d ended without MPI_Finalize, and the other ranks cannot go on", t.rank))
	}
	if err == nil {
		t.epilogs(spec)
	}
}

func exitOf(status syscall.WaitStatus) *api.Exit {
	if status.Signaled() {
		return &api.Exit{Signal: uint32(status.Signal())}
	}
	return &api.Exit{Code: uint32(status.ExitStatus())}
}

func (t *task) start(turns chan struct{}) (spec spawn.Task, process *spawn.Process, err error) {
	ls := t.local
	spec = t.describe()
	if ls.mpi != nil {
		offer, err := ls.mpi.Task(t.rank, spec.Env, pmiDescriptor)
		if err != nil {
			return spec, nil, err
		}
		spec.Env = offer.Env
		if offer.File != nil {
			defer offer.File.Close()
			spec.Files = append(spec.Files, offer.File)
		}
	}
	if spec.Env, err = t.prologs(spec); err != nil {
		return spec, nil, err
	}
	t.out[1].notice(t.preface)
	turns <- struct{}{}
	process, err = t.spawn(spec)
	<-turns
	if err != nil {
		return spec, nil, err
	}
	t.process.Store(process)
	if t.announce != nil {
		t.out[1].notice(t.announce(process.Pid))
	}
	return spec, process, nil
}

func (t *task) describe() spawn.Task {
	ls, program := t.local, t.local.launch.Spec.Program
	spec := spawn.Task{
		Argv: t.argv, Env: ls.environment().With(t.env), PidVariable: jobenv.PidVariable, Dir: program.GetWorkDir(),
		User: ls.r.user(), Umask: int(program.GetUmask() & 0o777), CPUs: t.cpus,
		Files: slices.Clone(t.files[:]), Terminal: ls.launch.Spec.Terminal != nil && t.rank == 0,
	}
	if ls.config.emulated {
		spec.Hostname = ls.launch.Share.Node
	}
	for _, limit := range program.GetLimits() {
		if !slices.Contains(ls.config.policy.UnpropagatedLimits, limit.Resource) {
			spec.Rlimits = append(spec.Rlimits, spawn.Rlimit{Resource: int(limit.Resource), Soft: limit.Soft})
		}
	}
	percent := ls.config.policy.AddressSpacePercent // VSizeFactor
	if percent > 0 && ls.memoryLimit > 0 && ls.kind() != hostpb.StepKind_STEP_HELPER {
		bytes := uint64(ls.memoryLimit) << 20 / 100 * uint64(percent)
		spec.Rlimits = append(spec.Rlimits, spawn.Rlimit{Resource: syscall.RLIMIT_AS, Soft: bytes})
	}
	return spec
}

// spawn starts a process in the step's working directory or, like Slurm, in /tmp if that is missing.
func (t *task) spawn(spec spawn.Task) (*spawn.Process, error) {
	spec.Env = jobenv.Env(spec.Env).InDirectory(spec.Dir)
	process, err := t.local.spawn(spec)
	if failed, ok := errors.AsType[*spawn.ExecError](err); ok && failed.Op == spawn.OpChdir {
		t.local.warnOnce.Do(func() {
			t.notify(fmt.Sprintf("couldn't chdir to `%s': %s: going to /tmp instead", spec.Dir, fault.Strerror(failed.Errno)), "")
		})
		spec.Dir, spec.Env = "/tmp", jobenv.Env(spec.Env).InDirectory("/tmp")
		return t.local.spawn(spec)
	}
	return process, err
}

// notStarted tells the user why, and returns the exit that stands for it.
func (t *task) notStarted(err error) *api.Exit {
	var failed *spawn.ExecError
	switch {
	case errors.Is(err, os.ErrProcessDone):
		if t.local.stopped.Graceful {
			return &api.Exit{Signal: uint32(syscall.SIGTERM)}
		}
		return &api.Exit{Signal: uint32(syscall.SIGKILL)}
	case errors.As(err, &failed) && failed.Op == spawn.OpExec:
		path, hint := t.argv[0], ""
		if strings.Contains(path, "/") && !strings.HasPrefix(path, "/") {
			path = t.local.launch.Spec.Program.GetWorkDir() + "/" + path
		}
		if t.local.kind() == hostpb.StepKind_STEP_BATCH {
			hint = "the script's first line names " + path
			t.failure = fmt.Errorf("cannot run %s, which the script's first line names: %w", path, failed.Errno)
		}
		t.notify(fmt.Sprintf("execve(): %s: %s", path, fault.Strerror(failed.Errno)), hint)
		return &api.Exit{Code: uint32(failed.Errno)}
	}
	t.failure = err
	if t.local.kind() == hostpb.StepKind_STEP_BATCH {
		t.notify(err.Error(), "")
	}
	return &api.Exit{Code: 1}
}

func (t *task) signal(sig syscall.Signal) {
	if process := t.process.Load(); process != nil {
		process.Signal(sig)
	}
}

func (t *task) notify(message, hint string) {
	text := "slurmstepd: error: " + message + "\n"
	if hint != "" {
		text += "slurmstepd: hint: " + hint + "\n"
	}
	t.out[1].notice(text)
}
