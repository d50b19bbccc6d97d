package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/gpuuse"
	"github.com/sluice-hpc/sluice/internal/host/launch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// localStep is a step's tasks on one node. It takes inputs from the step's managedStep, and sends it events. Its helper starts
// the tasks and carries their streams. What must not be left to the user is done here: the cgroup, signals, and the usage.
type localStep struct {
	r          *run
	config     *hostConfig
	job        *api.Job
	components []*api.Job
	launch     *hostpb.NodeLaunch
	tasks      []task
	// emit sends to the managedStep. It is done with the event when it returns.
	emit func(*hostpb.StepEvent)
	// inbox holds what the managedStep sends, until prepare is done.
	inbox queue[*hostpb.StepInput]

	// These are set by prepare.
	cgroup *cgroup.Group
	order  *hostpb.HelperOrder
	helper *helper
	// These are set just after them.
	gpuMeter *gpuuse.Meter
	recorder *recorder

	// prepared is set once the helper may fork tasks, and started once it has told of one. Only the goroutine of run uses them.
	prepared, started bool

	// signals are held until every task has started or failed to, so that one which comes early misses none.
	signals queue[func()]
	// inspections are held until the streams are open, which `sluice logs` learns from the answer.
	inspections queue[struct{}]
	// nodeReady is closed once the node's Prolog has run, and gone once the step has no process left there.
	nodeReady, gone chan struct{}
	// helperStopped is closed once the helper will start no more tasks.
	helperStopped chan struct{}
	// toldOfProcesses is set once the output has said that the job is at its limit on processes.
	toldOfProcesses atomic.Bool

	mu      sync.Mutex
	stopped *hostpb.StepStop
	// graceEnds is when a graceful stop turns to SIGKILL.
	graceEnds time.Time
	// done is set once the tasks have ended, and there is nothing left to stop.
	done bool
}

// task is what the helper has told of one of the step's processes: one rank.
type task struct {
	rank int
	// pid is 0 until it has started, and used is nil until it has ended.
	pid  atomic.Uint32
	used atomic.Pointer[api.Usage]
}

// startLocalStep starts a node's tasks in the background. Its last event is a NodeEnd. The run's lock is held.
func (r *run) startLocalStep(launch *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) *localStep {
	ls := &localStep{
		r: r, config: r.k.config.Load(), job: r.job, components: r.components, launch: launch, emit: emit,
		tasks: make([]task, len(launch.Share.Tasks)), helperStopped: make(chan struct{}),
		nodeReady: r.ready, gone: make(chan struct{}),
	}
	if n := r.nodes[launch.Share.Node]; n != nil {
		ls.nodeReady = n.ready
	}
	for i, number := range launch.Share.Tasks {
		ls.tasks[i].rank = int(launch.World.FirstRank + number)
	}
	r.localSteps[ls] = struct{}{}
	r.work.Add(1)
	go func() {
		defer r.work.Done()
		end := ls.run()
		close(ls.gone)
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
	<-ls.nodeReady
	if err := ls.prepare(); err != nil {
		slog.Warn("cannot start a step", "step", ls.label(), "error", err)
		if ls.cgroup != nil {
			ls.cgroup.Close()
		}
		ls.inbox.serve(func(*hostpb.StepInput) {})
		ls.notStarted(err)
		return &hostpb.NodeEnd{LaunchFailed: true, Cause: fmt.Sprintf("%s: %v", ls.launch.Share.Node, err)}
	}
	ls.gpuMeter = ls.meterGPUs()
	defer ls.gpuMeter.Close()
	ls.recorder = ls.record()
	ls.inbox.serve(ls.handle)
	ended := ls.follow()
	death := ls.helper.wait()
	ls.cgroup.Spare(0)
	if ended == nil {
		ls.killLeftovers()
		ls.explainDeath(death)
	}
	used := ls.cgroup.Close()
	ls.recorder.stop(used)
	end := ls.nodeEnd(ended, death, used)
	switch {
	case !end.LaunchFailed, ls.started:
	case ended == nil && ls.prepared:
		// A task may have run, and killed the helper before that could say so. To give the job back could run it twice.
	case ended == nil:
		ls.notStarted(hostError{errors.New("the step's helper " + death)})
	case ended.HostAtFault:
		ls.notStarted(hostError{errors.New(ended.Failure)})
	default:
		ls.notStarted(errors.New(ended.Failure))
	}
	return end
}

// explainDeath says in the step's output why it has ended with its helper, which in a job with very little memory the kernel
// may well kill first. Only a helper may open that file, so it takes another.
func (ls *localStep) explainDeath(death string) {
	ls.toldOfProcesses.Store(false) // the helper may have died with that unsaid
	ls.order.LastNotice = ls.lastNotice()
	if ls.order.LastNotice == "" && !ls.stopping() && ls.kind() == hostpb.StepKind_STEP_BATCH {
		ls.order.LastNotice = launch.Notice(ls.describeDeath(death), "") // srun prints the cause itself
	}
	if ls.order.LastNotice == "" {
		return
	}
	h, err := ls.startHelper()
	if err != nil {
		return // the cause is in the step's record too
	}
	timeout := time.AfterFunc(helperPatience, h.kill)
	defer timeout.Stop()
	for event := h.receive(); event != nil; event = h.receive() {
		if event.GetStep() != nil {
			ls.pass(event.GetStep())
		}
	}
	h.wait()
	ls.cgroup.Spare(0)
}

func (ls *localStep) describeDeath(death string) string {
	return clip(fmt.Sprintf("%s: the helper of step %s %s, so its tasks were ended", ls.launch.Share.Node, ls.label(), death))
}

// follow takes the helper's events until it exits. It returns the one that said that the tasks had ended, or nil.
func (ls *localStep) follow() (ended *hostpb.HelperEnd) {
	markStopped := sync.OnceFunc(func() { close(ls.helperStopped) })
	defer markStopped()
	// The helper's output must still be read while the last processes are waited for.
	var finishing sync.WaitGroup
	defer finishing.Wait()
	starting := len(ls.tasks)
	for {
		switch event := ls.helper.receive().GetEvent().(type) {
		case nil:
			return ended
		case *hostpb.HelperEvent_Prepared:
			ls.prepared = true
			ls.helper.release()
			ls.inspections.serve(func(struct{}) {
				ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Status{Status: ls.status()}})
			})
		case *hostpb.HelperEvent_Step:
			ls.pass(event.Step)
		case *hostpb.HelperEvent_Start:
			ls.tasks[event.Start.Task].pid.Store(event.Start.Pid)
			if event.Start.Pid != 0 && !ls.started {
				ls.taskStarted()
			}
			ls.r.refreeze()
			if starting--; starting == 0 {
				ls.signals.serve(func(send func()) { send() })
			}
		case *hostpb.HelperEvent_End:
			ls.taskEnded(event.End)
		case *hostpb.HelperEvent_Stopped:
			markStopped()
		case *hostpb.HelperEvent_Ended:
			ended = event.Ended
			finishing.Go(ls.finish)
		}
	}
}

// pass sends one of the helper's events on to the managedStep.
func (ls *localStep) pass(event *hostpb.StepEvent) {
	if abort := event.GetStopping(); abort != nil {
		abort.Cause = clip(abort.Cause)
	}
	ls.emit(event)
}

func (ls *localStep) taskEnded(end *hostpb.TaskEnd) {
	ls.tasks[end.Task].used.Store(cmp.Or(end.Usage, &api.Usage{}))
	killed := end.Usage != nil && end.Exit.Exit.GetSignal() == uint32(syscall.SIGKILL)
	end.Exit.OutOfMemory = killed && ls.cgroup.Usage().OOMKills > 0
	ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Exit{Exit: end.Exit}})
}

// finish follows the tasks' end. It kills what they left behind, and then lets the helper go.
func (ls *localStep) finish() {
	ls.mu.Lock()
	graceEnds := ls.graceEnds
	ls.mu.Unlock()
	if !graceEnds.IsZero() {
		// What the tasks started has been told to stop as well, and gets the same grace.
		ctx, cancel := context.WithDeadline(context.Background(), graceEnds)
		_ = ls.cgroup.WaitEmpty(ctx) // what is left is killed next
		cancel()
	}
	ls.killLeftovers()
	ls.helper.sendNow(&hostpb.HelperInput{Input: &hostpb.HelperInput_Finish{Finish: ls.lastNotice()}})
}

func (ls *localStep) killLeftovers() {
	ls.mu.Lock()
	ls.done = true
	ls.mu.Unlock()
	ls.kill()
}

func (ls *localStep) kill() { _ = ls.cgroup.Kill(context.Background()) } // it fails only when its context ends

// nodeEnd puts together how the step ended here. death is how its helper died, if it did.
func (ls *localStep) nodeEnd(ended *hostpb.HelperEnd, death string, used cgroup.Usage) *hostpb.NodeEnd {
	end, node := &hostpb.NodeEnd{Usage: ls.usage(used)}, ls.launch.Share.Node
	if ended == nil {
		// The tasks that the helper had not seen end have been killed.
		for i := range ls.tasks {
			if t := &ls.tasks[i]; t.used.Load() == nil {
				exit := &hostpb.TaskExit{Rank: uint32(t.rank), Exit: &api.Exit{Signal: uint32(syscall.SIGKILL)}}
				ls.taskEnded(&hostpb.TaskEnd{Task: uint32(i), Exit: exit, Usage: &api.Usage{}})
			}
		}
	}
	switch {
	case used.OOMKills > 0:
		end.OutOfMemory, end.Cause = true, ls.describeShortage(used)
	case used.OutOfProcesses != nil:
		// The helper too may have found no room for a task, or for a thread of its own.
		end.LaunchFailed = ended.GetFailure() != "" || ended == nil && !ls.stopping()
		end.Cause = ls.describeProcessLimit(*used.OutOfProcesses)
	case ended.GetFailure() != "":
		end.LaunchFailed, end.Cause = true, clip(node+": "+ended.Failure)
	case ended == nil && !ls.stopping():
		end.LaunchFailed, end.Cause = true, ls.describeDeath(death)
	}
	return end
}

func (ls *localStep) label() string {
	return fmt.Sprintf("%d.%s", ls.job.Id, job.StepLabel(ls.launch.Step.Id))
}

func (ls *localStep) kind() hostpb.StepKind { return ls.launch.Spec.Kind }

func (ls *localStep) handle(input *hostpb.StepInput) {
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Signal:
		if signal := syscall.Signal(in.Signal); signal == syscall.SIGKILL {
			ls.stop(&hostpb.StepStop{Silent: true})
		} else {
			ls.queueSignal(func() { ls.cgroup.Signal(signal) })
		}
	case *hostpb.StepInput_SignalTasks:
		ls.queueSignal(func() { ls.tellHelper(input) })
	case *hostpb.StepInput_Stop:
		ls.stop(cmp.Or(in.Stop, &hostpb.StepStop{}))
	case *hostpb.StepInput_Inspect:
		ls.inspections.push(struct{}{})
	default:
		ls.tellHelper(input)
	}
}

// tellHelper ends the step if its user's helpers are too far behind, as the keeper's memory is everyone's.
func (ls *localStep) tellHelper(input *hostpb.StepInput) {
	queued := ls.helper.send(&hostpb.HelperInput{Input: &hostpb.HelperInput_Step{Step: input}})
	if !queued && !ls.stopping() {
		stop := &hostpb.StepStop{State: api.JobState_FAILED, Cause: fmt.Sprintf(
			"your steps on %s have left %d MiB of input and MPI messages unread", ls.r.k.Host, maxQueuedForHelpers>>20)}
		ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
		ls.stop(stop)
	}
}

func (ls *localStep) queueSignal(send func()) {
	if ls.signals.length() < maxQueuedSignals {
		ls.signals.push(send)
	}
}
