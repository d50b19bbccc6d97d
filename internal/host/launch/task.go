package launch

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// parallelStarts is how many tasks may be between fork and exec at once.
	parallelStarts = 4
	// pmiDescriptor is where a task finds its PMI socket under --mpi=pmi2.
	pmiDescriptor = 3
)

// task is one of a step's processes: one rank.
type task struct {
	step  *nodeStep
	order *hostpb.TaskOrder
	// index is its place among the node's tasks.
	index, rank int
	argv        []string

	// files are the task's own ends of its streams, and out reaches where the two outputs lead.
	files [3]*os.File
	out   [2]taskOutput
	// shared marks the files that other tasks may have too.
	shared [3]bool

	process atomic.Pointer[process]
	// ranAtAbort marks a task that still ran when the step was aborted, and so did not cause that.
	ranAtAbort atomic.Bool
	// failure is set if the task could not start, through no fault of its program.
	failure error
}

// run starts the task, waits for it, and sends its exit.
func (t *task) run(turns chan struct{}) {
	s := t.step
	cmd, process, err := t.start(turns)
	t.closeOwnFiles()
	result := &hostpb.TaskExit{}
	if err != nil {
		t.reportStart(0)
		result.Exit = t.notStarted(err)
		t.reportEnd(result, nil)
	} else {
		t.reportStart(process.pid)
		exit := process.wait()
		result.Exit, result.CoreDumped = ExitOf(exit.Status), exit.Status.CoreDump()
		t.reportEnd(result, usageOf(exit))
	}
	stranded := false
	if s.mpi != nil {
		stranded = s.mpi.Exited(t.rank)
	}
	if stranded && !t.ranAtAbort.Load() {
		exit := result.Exit
		if job.Status(exit) == 0 {
			exit = &api.Exit{Code: 1}
		}
		s.abort(exit, fmt.Sprintf("task %d ended without MPI_Finalize, and the other ranks cannot go on", t.rank))
	}
	if err == nil {
		t.epilogs(cmd)
	}
}

func (t *task) reportStart(pid int) {
	start := &hostpb.TaskStart{Task: uint32(t.index), Pid: uint32(pid)}
	t.step.tell(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_Start{Start: start}})
}

func (t *task) reportEnd(exit *hostpb.TaskExit, usage *api.Usage) {
	exit.Rank = uint32(t.rank)
	end := &hostpb.TaskEnd{Task: uint32(t.index), Exit: exit, Usage: usage}
	t.step.tell(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_End{End: end}})
}

// ExitOf tells how a process ended.
func ExitOf(status syscall.WaitStatus) *api.Exit {
	if status.Signaled() {
		return &api.Exit{Signal: uint32(status.Signal())}
	}
	return &api.Exit{Code: uint32(status.ExitStatus())}
}

func usageOf(exit proc.Exit) *api.Usage {
	return &api.Usage{
		UserMicros: exit.User.Microseconds(), SystemMicros: exit.System.Microseconds(), MaxRss: exit.MaxRSS,
		ReadBytes: exit.ReadBytes, WrittenBytes: exit.WrittenBytes, MajorFaults: exit.MajorFaults,
	}
}

func (t *task) start(turns chan struct{}) (cmd command, process *process, err error) {
	s := t.step
	cmd = t.describe()
	if s.mpi != nil {
		offer, err := s.mpi.Task(t.rank, cmd.env, pmiDescriptor)
		if err != nil {
			return cmd, nil, err
		}
		cmd.env = offer.Env
		if offer.File != nil {
			defer offer.File.Close()
			cmd.files = append(cmd.files, offer.File)
		}
	}
	if cmd.env, err = t.prologs(cmd); err != nil {
		return cmd, nil, err
	}
	t.out[1].notice(t.order.Preface)
	turns <- struct{}{}
	process, err = t.startProgram(cmd)
	<-turns
	if err != nil {
		return cmd, nil, err
	}
	t.process.Store(process)
	if t.order.BeforePid != "" {
		t.out[1].notice(t.order.BeforePid + strconv.Itoa(process.pid) + t.order.AfterPid)
	}
	return cmd, process, nil
}

func (t *task) describe() command {
	s, program := t.step, t.step.spec.Program
	cmd := command{
		argv: t.argv, env: s.environment.With(t.order.Environment), dir: program.GetWorkDir(), cpus: t.order.Cpus,
		files: slices.Clone(t.files[:]), terminal: s.spec.Terminal != nil && t.rank == 0,
		domains: t.order.MemoryNodes, memoryPolicy: t.order.MemoryMode, siteLimits: s.order.SiteLimits,
	}
	for _, limit := range program.GetLimits() {
		// Without cgroups, the limit on locks marks a step's processes.
		if !slices.Contains(s.order.Policy.GetUnpropagatedLimits(), limit.Resource) && limit.Resource != unix.RLIMIT_LOCKS {
			cmd.limits = append(cmd.limits, limit)
		}
	}
	if most := uint64(givenRestraints().UserProcesses); most > 0 {
		for _, limit := range cmd.limits {
			if limit.Resource == unix.RLIMIT_NPROC {
				most = min(most, limit.Soft)
			}
		}
		cmd.limits = append(cmd.limits, &api.ResourceLimit{Resource: unix.RLIMIT_NPROC, Soft: most})
	}
	percent := s.order.Policy.GetAddressSpacePercent() // VSizeFactor
	if percent > 0 && s.order.MemoryLimit > 0 && s.spec.Kind != hostpb.StepKind_STEP_INTERNAL {
		bytes := uint64(s.order.MemoryLimit) << 20 / 100 * uint64(percent)
		cmd.limits = append(cmd.limits, &api.ResourceLimit{Resource: syscall.RLIMIT_AS, Soft: bytes})
	}
	return cmd
}

// start starts a process in its directory or, like Slurm, in /tmp if that is missing.
func (s *nodeStep) start(cmd command) (*process, error) {
	if cmd.dir == "" {
		cmd.dir = "/"
	}
	cmd.env = cmd.env.InDirectory(cmd.dir)
	process, err := s.children.start(cmd)
	if errno, failed := failedAt(stageChdir, err); failed {
		s.warnOnce.Do(func() {
			message := fmt.Sprintf("couldn't chdir to `%s': %s: going to /tmp instead", cmd.dir, fault.Strerror(errno))
			s.tasks[0].notify(message, "")
		})
		cmd.dir, cmd.env = "/tmp", cmd.env.InDirectory("/tmp")
		return s.children.start(cmd)
	}
	return process, err
}

// notStarted tells the user why, and returns the exit that stands for it.
func (t *task) notStarted(err error) *api.Exit {
	if errors.Is(err, os.ErrProcessDone) {
		return t.step.stoppedExit()
	}
	batch := t.step.spec.Kind == hostpb.StepKind_STEP_BATCH
	if errno, failed := failedAt(stageExec, err); failed {
		path, hint := t.argv[0], ""
		if strings.Contains(path, "/") && !strings.HasPrefix(path, "/") {
			path = t.step.spec.Program.GetWorkDir() + "/" + path
		}
		if batch {
			hint = "the script's first line names " + path
			t.failure = fmt.Errorf("cannot run %s, which the script's first line names: %w", path, errno)
		}
		t.notify(fmt.Sprintf("execve(): %s: %s", path, fault.Strerror(errno)), hint)
		return &api.Exit{Code: uint32(errno)}
	}
	t.failure = err
	if batch {
		t.notify(err.Error(), "")
	}
	return &api.Exit{Code: 1}
}

// closeOwnFiles closes the helper's copies of the task's ends of its streams.
func (t *task) closeOwnFiles() {
	for i, file := range t.files {
		if file != nil && !t.shared[i] {
			file.Close()
		}
	}
}

func (t *task) notify(message, hint string) { t.out[1].notice(Notice(message, hint)) }
