package keeper

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// parallelStarts is how many of a part's tasks are forked at once.
	parallelStarts = 4
	// pmiDescriptor is where a task finds its PMI socket under --mpi=pmi2.
	pmiDescriptor = 3
	// maxCaptured bounds what a task prolog or a login shell may print.
	maxCaptured = 4 << 20
)

// task is one rank.
type task struct {
	p    *part
	rank int
	argv []string
	// env holds the variables that the node's other tasks do not share.
	env  jobenv.Env
	cpus []int
	// preface and announce are what a verbose binding prints.
	preface  string
	announce func(pid int) string

	// files are the task's own ends of its streams, and out reaches where the two outputs lead.
	files [3]*os.File
	out   [2]outlet
	// shared marks the files that other tasks may have too.
	shared [3]bool

	process atomic.Pointer[spawn.Process]
	exit    atomic.Pointer[proc.Exit]
	// survivor marks a task that still ran when the step was aborted, and so is not the cause.
	survivor atomic.Bool
	// failure is set if the task could not start, through no fault of its program.
	failure error
}

func (t *task) run(turns chan struct{}) {
	p := t.p
	spec, process, err := t.start(turns)
	p.streams.started(t)
	p.starting.Done()
	result := &hostpb.TaskExit{Rank: uint32(t.rank)}
	if err != nil {
		result.Exit = t.notStarted(err)
	} else {
		p.r.refreeze()
		exit := process.Wait()
		t.exit.Store(&exit)
		result.Exit, result.CoreDumped = exitOf(exit.Status), exit.Status.CoreDump()
		result.OutOfMemory = result.Exit.Signal == uint32(syscall.SIGKILL) && p.cgroup.Usage().OOMKills > 0
	}
	p.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Exit{Exit: result}})
	if p.mpi != nil && p.mpi.Exited(t.rank) && !t.survivor.Load() {
		exit := result.Exit
		if job.Status(exit) == 0 {
			exit = &api.Exit{Code: 1}
		}
		p.abort(exit, fmt.Sprintf("task %d ended without MPI_Finalize, and the other ranks cannot go on", t.rank))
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
	p := t.p
	spec = t.describe()
	if p.mpi != nil {
		offer, err := p.mpi.Task(t.rank, spec.Env, pmiDescriptor)
		if err != nil {
			return spec, nil, err
		}
		if spec.Env = offer.Env; offer.File != nil {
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
	p, program := t.p, t.p.launch.Spec.Program
	spec := spawn.Task{
		Argv: t.argv, Env: p.environment().With(t.env), PidVariable: jobenv.PidVariable, Dir: program.GetWorkDir(),
		User: p.r.user(), Umask: int(program.GetUmask() & 0o777), CPUs: t.cpus,
		Files: slices.Clone(t.files[:]), Terminal: p.launch.Spec.Terminal != nil && t.rank == 0,
	}
	if p.site.emulated {
		spec.Hostname = p.launch.Share.Node
	}
	for _, limit := range program.GetLimits() {
		if !slices.Contains(p.site.launch.UnpropagatedLimits, limit.Resource) {
			spec.Rlimits = append(spec.Rlimits, spawn.Rlimit{Resource: int(limit.Resource), Soft: limit.Soft})
		}
	}
	if percent := p.site.launch.AddressSpacePercent; percent > 0 && p.memoryLimit > 0 && p.kind() != hostpb.StepKind_STEP_HELPER {
		spec.Rlimits = append(spec.Rlimits, spawn.Rlimit{Resource: syscall.RLIMIT_AS, Soft: uint64(p.memoryLimit) << 20 / 100 * uint64(percent)})
	}
	return spec
}

// spawn starts a process in the step's working directory or, like Slurm, in /tmp if that is missing.
func (t *task) spawn(spec spawn.Task) (*spawn.Process, error) {
	spec.Env = jobenv.Env(spec.Env).InDirectory(spec.Dir)
	process, err := t.p.spawn(spec)
	if failed := (*spawn.ExecError)(nil); errors.As(err, &failed) && failed.Op == spawn.OpChdir {
		t.p.warnOnce.Do(func() {
			t.notify(fmt.Sprintf("couldn't chdir to `%s': %s: going to /tmp instead", spec.Dir, fault.Strerror(failed.Errno)), "")
		})
		spec.Dir, spec.Env = "/tmp", jobenv.Env(spec.Env).InDirectory("/tmp")
		return t.p.spawn(spec)
	}
	return process, err
}

// notStarted tells the user why, and returns the exit that stands for it.
func (t *task) notStarted(err error) *api.Exit {
	var failed *spawn.ExecError
	switch {
	case errors.Is(err, os.ErrProcessDone):
		if t.p.stopped.Graceful {
			return &api.Exit{Signal: uint32(syscall.SIGTERM)}
		}
		return &api.Exit{Signal: uint32(syscall.SIGKILL)}
	case errors.As(err, &failed) && failed.Op == spawn.OpExec:
		path, hint := t.argv[0], ""
		if strings.Contains(path, "/") && !strings.HasPrefix(path, "/") {
			path = t.p.launch.Spec.Program.GetWorkDir() + "/" + path
		}
		if t.p.kind() == hostpb.StepKind_STEP_BATCH {
			hint = "the script's first line names " + path
			t.failure = fmt.Errorf("cannot run %s, which the script's first line names: %w", path, failed.Errno)
		}
		t.notify(fmt.Sprintf("execve(): %s: %s", path, fault.Strerror(failed.Errno)), hint)
		return &api.Exit{Code: uint32(failed.Errno)}
	}
	t.failure = err
	if t.p.kind() == hostpb.StepKind_STEP_BATCH {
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

// hook describes a task prolog or epilog, or returns false if there is none to run.
func (t *task) hook(spec spawn.Task, program, context string) (spawn.Task, bool) {
	if program == "" || strings.EqualFold(program, "none") || t.p.kind() == hostpb.StepKind_STEP_HELPER {
		return spec, false
	}
	spec.Argv, spec.Files, spec.Terminal = []string{program}, nil, false
	spec.Env = jobenv.Env(spec.Env).With(jobenv.Env{"SLURM_SCRIPT_CONTEXT=" + context})
	return spec, true
}

// prologs runs the site's task prolog and then the user's, and returns the environment as they leave it.
func (t *task) prologs(spec spawn.Task) (jobenv.Env, error) {
	for _, program := range [...]string{t.p.site.launch.TaskProlog, t.p.launch.Spec.TaskProlog} {
		hook, ok := t.hook(spec, program, "prolog_task")
		if !ok {
			continue
		}
		out, err := t.p.capture(hook, t.p.site.hookTimeout())
		if errors.Is(err, os.ErrProcessDone) {
			return nil, err
		} else if err != nil {
			return nil, fmt.Errorf("the task prolog %s failed: %s", program, err.Error())
		}
		for line := range strings.Lines(string(out)) {
			verb, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
			switch name, value, assigns := strings.Cut(strings.TrimSpace(rest), "="); {
			case verb == "export" && assigns:
				spec.Env = jobenv.Env(spec.Env).With(jobenv.Env{strings.TrimSpace(name) + "=" + value})
			case verb == "unset":
				spec.Env = jobenv.Env(spec.Env).Without(func(other string) bool { return other == name })
			case verb == "print":
				t.out[0].write([]byte(rest + "\n"))
			}
		}
	}
	return spec.Env, nil
}

func (t *task) epilogs(spec spawn.Task) {
	for _, program := range [...]string{t.p.launch.Spec.TaskEpilog, t.p.site.launch.TaskEpilog} {
		if hook, ok := t.hook(spec, program, "epilog_task"); ok {
			if _, err := t.p.capture(hook, t.p.site.hookTimeout()); err != nil && !errors.Is(err, os.ErrProcessDone) {
				t.notify(fmt.Sprintf("the task epilog %s failed: %v", program, err), "")
			}
		}
	}
}

// capture runs a program in the step's cgroup, and returns what it printed.
func (p *part) capture(spec spawn.Task, limit time.Duration) ([]byte, error) {
	from, to, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer from.Close()
	spec.Files = []*os.File{nil, to}
	process, err := p.tasks[0].spawn(spec)
	to.Close()
	if err != nil {
		return nil, err
	}
	timer := time.AfterFunc(limit, func() { process.Signal(syscall.SIGKILL) })
	go func() {
		<-process.Done()
		hurry(from)
	}()
	var out bytes.Buffer
	readAll(from, false, func(data []byte) {
		if out.Len() < maxCaptured {
			out.Write(data)
		}
	})
	exit := exitOf(process.Wait().Status)
	switch {
	case !timer.Stop():
		err = fmt.Errorf("it ran for more than %v", limit)
	case p.stopping():
		err = os.ErrProcessDone
	case job.Status(exit) != 0:
		err = fmt.Errorf("exit status %d", job.Status(exit))
	}
	return out.Bytes(), err
}
