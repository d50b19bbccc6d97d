package keeper

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/pmi"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// localStep is a step's tasks on one node, which is what a slurmstepd is in Slurm. It takes inputs from the step's managedStep,
// and sends it events.
type localStep struct {
	r      *run
	config *hostConfig
	job    *api.Job
	launch *hostpb.NodeLaunch
	vars   jobenv.Node
	// emit sends to the managedStep. It is done with the event when it returns.
	emit func(*hostpb.StepEvent)
	// inbox holds what the managedStep sends, until prepare is done.
	inbox queue[*hostpb.StepInput]

	// These are set by prepare.
	cgroup *cgroup.Group
	// memoryLimit is in MiB, or 0.
	memoryLimit int64
	mpi         *pmi.Step
	tasks       []*task
	streams     streams
	environment func() jobenv.Env
	warnOnce    sync.Once

	// starting counts the tasks that have yet to start or to fail to.
	starting sync.WaitGroup
	signals  queue[func()]

	// mu is read-held while a process starts, so that none slips past a stop.
	mu      sync.RWMutex
	stopped *hostpb.StepStop
	// graceEnds is when a graceful stop turns to SIGKILL.
	graceEnds time.Time
	// done is set once the tasks have ended, and there is nothing left to stop.
	done bool
}

// startLocalStep starts a node's tasks in the background. Its last event is a NodeEnd. The run's lock is held.
func (r *run) startLocalStep(launch *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) *localStep {
	cfg := r.k.config.Load()
	ls := &localStep{r: r, config: cfg, job: r.job, launch: launch, emit: emit}
	ls.vars = jobenv.Node{Cluster: cfg.cluster, Job: r.job, Components: r.components, Launch: launch, TmpDir: cfg.policy.TmpDir}
	r.localSteps[ls] = struct{}{}
	r.work.Add(1)
	go func() {
		defer r.work.Done()
		end := ls.run()
		r.mu.Lock()
		delete(r.localSteps, ls)
		if end.OutOfMemory {
			r.oomCause = end.Cause
		}
		r.mu.Unlock()
		emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_NodeEnd{NodeEnd: end}})
	}()
	return ls
}

// run returns when the step has no process left on the node, and all its output has been sent.
func (ls *localStep) run() *hostpb.NodeEnd {
	<-ls.r.ready
	if err := ls.prepare(); err != nil {
		slog.Warn("cannot start a step", "step", ls.label(), "error", err)
		ls.cleanUp()
		ls.inbox.serve(func(*hostpb.StepInput) {})
		return &hostpb.NodeEnd{LaunchFailed: true, Cause: fmt.Sprintf("%s: %v", ls.launch.Share.Node, err)}
	}
	ls.starting.Add(len(ls.tasks))
	ls.signals.serve(func(send func()) {
		ls.starting.Wait()
		send()
	})
	ls.inbox.serve(ls.handle)

	var running sync.WaitGroup
	// turns limits how many tasks fork at once. The first task needs no goroutine of its own.
	turns := make(chan struct{}, parallelStarts)
	for _, t := range ls.tasks[1:] {
		running.Go(func() { t.run(turns) })
	}
	ls.tasks[0].run(turns)
	running.Wait()

	ls.mu.RLock()
	graceEnds := ls.graceEnds
	ls.mu.RUnlock()
	if !graceEnds.IsZero() {
		// What the tasks started has been told to stop as well, and gets the same grace.
		ctx, cancel := context.WithDeadline(context.Background(), graceEnds)
		_ = ls.cgroup.WaitEmpty(ctx) // what is left is killed next
		cancel()
	}
	used := ls.cleanUp()
	return ls.nodeEnd(used)
}

// cleanUp kills what the tasks left behind, and returns what they all consumed.
func (ls *localStep) cleanUp() (usage cgroup.Usage) {
	ls.mu.Lock()
	ls.done = true
	ls.mu.Unlock()
	if ls.cgroup != nil {
		_ = ls.cgroup.Kill(context.Background()) // fails only when its context ends
		usage = ls.cgroup.Close()
	}
	ls.streams.drain()
	if usage.OOMKills > 0 {
		ls.notify(fmt.Sprintf("Detected %d oom_kill event%s in StepId=%s. Some of the step tasks have been OOM Killed.",
			usage.OOMKills, plural(usage.OOMKills), ls.label()), ls.describeOOM(usage))
	}
	ls.streams.close()
	if ls.mpi != nil {
		ls.mpi.Close()
	}
	return usage
}

func plural(n int) string {
	if n == 1 {
		return ""
	}
	return "s"
}

func (ls *localStep) nodeEnd(used cgroup.Usage) *hostpb.NodeEnd {
	end := &hostpb.NodeEnd{Usage: ls.usage(used)}
	for _, t := range ls.tasks {
		if t.failure != nil {
			end.LaunchFailed, end.Cause = true, fmt.Sprintf("%s: %v", ls.launch.Share.Node, t.failure)
		}
	}
	if used.OOMKills > 0 {
		end.OutOfMemory, end.Cause = true, ls.describeOOM(used)
	}
	return end
}

func (ls *localStep) describeOOM(used cgroup.Usage) string {
	peak := units.Memory((used.PeakMemory + 1<<20 - 1) >> 20)
	if ls.memoryLimit == 0 {
		return fmt.Sprintf("%s ran out of memory while step %s used %s", ls.launch.Share.Node, ls.label(), peak)
	}
	return fmt.Sprintf("step %s ran out of memory on %s: its peak was %s and the limit %s; "+
		"ask for more with --mem or --mem-per-cpu",
		ls.label(), ls.launch.Share.Node, peak, units.Memory(ls.memoryLimit))
}

func (ls *localStep) label() string {
	return fmt.Sprintf("%d.%s", ls.job.Id, job.StepLabel(ls.launch.Step.Id))
}

func (ls *localStep) kind() hostpb.StepKind { return ls.launch.Spec.Kind }

func (ls *localStep) handle(input *hostpb.StepInput) {
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Stdin:
		ls.streams.feed(in.Stdin)
	case *hostpb.StepInput_Consumed:
		ls.streams.credit.add(int64(in.Consumed))
	case *hostpb.StepInput_Resize:
		ls.streams.resize(in.Resize)
	case *hostpb.StepInput_Signal:
		if signal := syscall.Signal(in.Signal); signal == syscall.SIGKILL {
			ls.stop(&hostpb.StepStop{Silent: true})
		} else {
			ls.queueSignal(func() { ls.cgroup.Signal(signal) })
		}
	case *hostpb.StepInput_SignalTasks:
		ls.queueSignal(func() {
			for _, t := range ls.tasks {
				t.signal(syscall.Signal(in.SignalTasks))
			}
		})
	case *hostpb.StepInput_Stop:
		ls.stop(cmp.Or(in.Stop, &hostpb.StepStop{}))
	case *hostpb.StepInput_Pmi:
		if ls.mpi == nil {
			return
		}
		if err := ls.mpi.Deliver(in.Pmi); err != nil {
			ls.abort(&api.Exit{Code: 1}, fmt.Sprintf("%s got a bad MPI message from another node: %v", ls.launch.Share.Node, err))
		}
	case *hostpb.StepInput_Notice:
		// The output may be on a disk that hangs.
		within(time.Second, func() { ls.notify(printable.Text(in.Notice), "") })
	case *hostpb.StepInput_Inspect:
		ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Status{Status: ls.status()}})
	}
}

// queueSignal calls send once every task has started, so that a signal which comes early misses none.
func (ls *localStep) queueSignal(send func()) {
	if ls.signals.length() < maxQueuedSignals {
		ls.signals.push(send)
	}
}

// stop kills the tasks: at once, or if the stop is graceful, with SIGTERM and then after KillWait with SIGKILL.
func (ls *localStep) stop(stop *hostpb.StepStop) {
	ls.mu.Lock()
	first, done := ls.stopped == nil, ls.done
	if first {
		ls.stopped = stop
		if stop.Graceful {
			ls.graceEnds = time.Now().Add(ls.config.killWait())
		}
	}
	ls.mu.Unlock()
	if first {
		ls.streams.giveUpAt(time.Now().Add(ls.config.killWait()))
	}
	if done || !first && stop.Graceful {
		return
	}
	if first && stop.Exit != nil { // an MPI abort
		for _, t := range ls.tasks {
			process := t.process.Load()
			t.ranAtAbort.Store(process != nil && !process.Ending())
		}
	}
	kill := func() { _ = ls.cgroup.Kill(context.Background()) }
	if stop.Graceful {
		time.AfterFunc(ls.config.killWait(), kill)
	}
	if first && !stop.Silent && ls.launch.Node == ls.launch.World.FirstNode {
		// The output may be on a disk that hangs.
		within(time.Second, func() { ls.notify(ls.cancelled(stop), "") })
	}
	if !stop.Graceful {
		go kill()
		return
	}
	ls.cgroup.Signal(cmp.Or(syscall.Signal(stop.Signal), syscall.SIGTERM))
	ls.cgroup.Signal(syscall.SIGCONT)
	if ls.launch.Spec.Terminal != nil {
		// An interactive shell ignores SIGTERM.
		ls.tasks[0].signal(syscall.SIGHUP)
	}
}

// cancelled is the line that Slurm writes into the output of a step that it ends.
func (ls *localStep) cancelled(stop *hostpb.StepStop) string {
	what := "STEP " + ls.label()
	if ls.kind() == hostpb.StepKind_STEP_BATCH {
		what = fmt.Sprint("JOB ", ls.job.Id)
	}
	when := time.Now().Format("2006-01-02T15:04:05")
	if stop.DueTo != "" {
		when += " " + stop.DueTo
	}
	return fmt.Sprintf("*** %s ON %s CANCELLED AT %s ***", what, ls.launch.Share.Node, when)
}

// abort asks the managedStep to kill the whole step, and to end it with exit.
func (ls *localStep) abort(exit *api.Exit, cause string) {
	stop := &hostpb.StepStop{State: api.JobState_FAILED, Exit: exit, Cause: cause}
	ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
}

// notify writes an error of Slurm's, and perhaps a hint of ours, where the node's first task writes its own.
func (ls *localStep) notify(message, hint string) {
	if len(ls.tasks) > 0 {
		ls.tasks[0].notify(message, hint)
	}
}

// spawn starts a process, unless the step is stopping.
func (ls *localStep) spawn(t spawn.Task) (*spawn.Process, error) {
	ls.mu.RLock()
	defer ls.mu.RUnlock()
	if ls.stopped != nil {
		return nil, os.ErrProcessDone
	}
	return ls.r.k.spawner.Start(ls.cgroup, t)
}

// usage sums up what the node's tasks consumed.
func (ls *localStep) usage(used cgroup.Usage) *api.Usage {
	total := &api.Usage{}
	var user, system time.Duration
	for _, t := range ls.tasks {
		exit := cmp.Or(t.exit.Load(), &proc.Exit{})
		user, system = user+exit.User, system+exit.System
		addUsage(total, &api.Usage{
			MaxRss: exit.MaxRSS, MaxRssNode: ls.launch.Share.Node, MaxRssTask: uint32(t.rank),
			ReadBytes: exit.ReadBytes, WrittenBytes: exit.WrittenBytes, MajorFaults: exit.MajorFaults,
		})
	}
	// The cgroup counts processes that nobody waited for too. Without cgroups, the tasks' own figures may be the fuller.
	if used.User+used.System > user+system {
		total.UserMicros, total.SystemMicros = used.User.Microseconds(), used.System.Microseconds()
	} else {
		total.UserMicros, total.SystemMicros = user.Microseconds(), system.Microseconds()
	}
	total.PeakMemory = max(used.PeakMemory, total.MaxRss)
	if total.MaxRss == 0 {
		// The kernel cannot tell a small task's size from the keeper's, which it was forked from.
		total.MaxRss = used.PeakMemory / int64(len(ls.tasks))
	}
	return total
}

func (ls *localStep) stopping() bool {
	ls.mu.RLock()
	defer ls.mu.RUnlock()
	return ls.stopped != nil
}

// addUsage counts what some of a step's tasks consumed into the total.
func addUsage(total, some *api.Usage) {
	total.UserMicros += some.GetUserMicros()
	total.SystemMicros += some.GetSystemMicros()
	total.PeakMemory += some.GetPeakMemory()
	total.ReadBytes += some.GetReadBytes()
	total.WrittenBytes += some.GetWrittenBytes()
	total.MajorFaults += some.GetMajorFaults()
	if some.GetMaxRss() > total.MaxRss || total.MaxRssNode == "" {
		total.MaxRss, total.MaxRssNode, total.MaxRssTask = some.GetMaxRss(), some.GetMaxRssNode(), some.GetMaxRssTask()
	}
}
