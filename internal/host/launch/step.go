package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/printable"
	"github.com/sluice-hpc/sluice/internal/host/pmi"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// patience is how long the helper waits for a file when it has other things to do. The file may be on a disk that hangs, or be
// a named pipe with nobody at its other end.
const patience = 500 * time.Millisecond

// nodeStep is a step's tasks on this node.
type nodeStep struct {
	keeper *wire.Conn
	order  *hostpb.HelperOrder
	launch *hostpb.NodeLaunch
	spec   *hostpb.StepSpec
	tasks  []*task
	// container is nil unless the tasks run in one.
	container *stepContainer

	// These are set by leaveRoot.
	children *children
	covered  coveredFolders

	// These are set by prepare, and may be used once prepared is closed.
	prepared    chan struct{}
	streams     streams
	mpi         *pmi.Step
	environment jobenv.Env

	// stopping ends when the keeper stops the step, and stop then says how.
	stopping    context.Context
	markStopped context.CancelFunc
	stop        atomic.Pointer[hostpb.StepStop]
	warnOnce    sync.Once
	// hostAtFault is set if the cluster's own task prolog hangs.
	hostAtFault atomic.Bool
}

func newStep(keeper *wire.Conn, order *hostpb.HelperOrder) *nodeStep {
	s := &nodeStep{keeper: keeper, order: order, launch: order.Launch, spec: order.Launch.Spec, prepared: make(chan struct{})}
	s.stopping, s.markStopped = context.WithCancel(context.Background())
	for i, number := range s.launch.Share.Tasks {
		s.tasks = append(s.tasks, &task{step: s, order: order.Tasks[i], index: i, rank: int(s.launch.World.FirstRank + number)})
	}
	s.container = s.newContainer()
	return s
}

// tell sends the keeper an event. If the keeper has gone, obey finds out.
func (s *nodeStep) tell(event *hostpb.HelperEvent) { _ = s.keeper.Send(event) }

// emit sends an event to the step's first node.
func (s *nodeStep) emit(event *hostpb.StepEvent) {
	s.tell(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_Step{Step: event}})
}

// run prepares the step, runs its tasks, and tells the keeper when they have ended.
func (s *nodeStep) run() {
	end := &hostpb.HelperEnd{}
	switch err := s.prepareUnlessStopped(); {
	case errors.Is(err, context.Canceled):
		for _, t := range s.tasks {
			t.reportStart(0)
			t.reportEnd(&hostpb.TaskExit{Exit: s.stoppedExit()}, nil)
		}
	case err != nil:
		end.Failure = err.Error()
	default:
		s.tell(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_Prepared{Prepared: true}})
		end.Failure = s.runTasks()
		s.container.release()
		end.HostAtFault = s.hostAtFault.Load()
	}
	s.tell(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_Ended{Ended: end}})
}

// prepareUnlessStopped gives up on a step that is stopped while a file will not open.
func (s *nodeStep) prepareUnlessStopped() error {
	done := make(chan error, 1)
	go func() {
		err := s.prepare()
		close(s.prepared)
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-s.stopping.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		return context.Canceled
	}
}

// prepare does all that comes before the first task.
func (s *nodeStep) prepare() error {
	programs, err := step.NewPrograms(s.spec, int(s.launch.Step.Tasks))
	if err != nil {
		return err
	}
	for i, t := range s.tasks {
		t.argv = programs.Argv(int(s.launch.Share.Tasks[i]))
		if s.spec.Kind == hostpb.StepKind_STEP_INTERNAL {
			t.argv = append([]string{s.order.Executable}, t.argv...)
		}
	}
	if err := s.streams.open(s); err != nil {
		return err
	}
	if err := s.offerMPI(); err != nil {
		return err
	}
	s.environment = s.sharedEnvironment()
	return nil
}

// runTasks returns why a task could not start, or "".
func (s *nodeStep) runTasks() (failure string) {
	var running sync.WaitGroup
	// turns limits how many tasks start at once. The first task needs no goroutine of its own.
	turns := make(chan struct{}, parallelStarts)
	for _, t := range s.tasks[1:] {
		running.Go(func() { t.run(turns) })
	}
	s.tasks[0].run(turns)
	running.Wait()
	for _, t := range s.tasks {
		if t.failure != nil {
			return t.failure.Error()
		}
	}
	return ""
}

// obey carries out what the keeper sends, until that is to finish.
func (s *nodeStep) obey() error {
	for {
		input := &hostpb.HelperInput{}
		if err := s.keeper.Receive(input); err != nil {
			// The keeper has died, and the job is lost with it. The next keeper kills what this misses.
			s.children.killAll()
			if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
				return nil
			}
			return err
		}
		switch in := input.Input.(type) {
		case *hostpb.HelperInput_Step:
			s.handle(in.Step)
		case *hostpb.HelperInput_Stop:
			s.stopStarting(in.Stop)
			s.tell(&hostpb.HelperEvent{Event: &hostpb.HelperEvent_Stopped{Stopped: true}})
		case *hostpb.HelperInput_Finish:
			s.finish(in.Finish)
			return nil
		}
	}
}

// handle takes what the keeper holds back until the step is prepared.
func (s *nodeStep) handle(input *hostpb.StepInput) {
	<-s.prepared
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Stdin:
		s.streams.feed(in.Stdin)
	case *hostpb.StepInput_Consumed:
		s.streams.credit.add(int64(in.Consumed))
	case *hostpb.StepInput_Resize:
		s.streams.resize(in.Resize)
	case *hostpb.StepInput_SignalTasks:
		for _, t := range s.tasks {
			if process := t.process.Load(); process != nil {
				process.signal(syscall.Signal(in.SignalTasks))
			}
		}
	case *hostpb.StepInput_Pmi:
		if s.mpi == nil {
			return
		}
		if err := s.mpi.Deliver(in.Pmi); err != nil {
			s.abort(&api.Exit{Code: 1}, fmt.Sprintf("%s got a bad MPI message from another node: %v", s.launch.Share.Node, err))
		}
	case *hostpb.StepInput_Image:
		s.container.deliver(in.Image)
	case *hostpb.StepInput_Notice:
		s.noticeInTime(Notice(printable.Text(in.Notice), ""))
	}
}

// stopStarting readies the step for the keeper's signal.
func (s *nodeStep) stopStarting(stop *hostpb.HelperStop) {
	s.stop.Store(stop.Stop)
	s.children.refuseNew()
	s.markStopped()
	if stop.Stop.GetExit() != nil { // an MPI abort
		for _, t := range s.tasks {
			process := t.process.Load()
			t.ranAtAbort.Store(process != nil && !process.ending())
		}
	}
	select {
	case <-s.prepared:
		s.streams.giveUpAt(time.Now().Add(time.Duration(s.order.Policy.GetKillWait()) * time.Second))
		s.noticeInTime(stop.Notice)
	case <-time.After(patience):
	}
}

// stoppedExit stands for a task that the step's stop kept from starting.
func (s *nodeStep) stoppedExit() *api.Exit {
	if s.stop.Load().GetGraceful() {
		return &api.Exit{Signal: uint32(syscall.SIGTERM)}
	}
	return &api.Exit{Signal: uint32(syscall.SIGKILL)}
}

// finish sends the last of the output, and then the keeper's own last words.
func (s *nodeStep) finish(notice string) {
	select {
	case <-s.prepared:
	default:
		return
	}
	s.streams.drain()
	s.tasks[0].out[1].notice(notice)
	if s.mpi != nil {
		s.mpi.Close()
	}
	s.container.remove()
}

// noticeInTime writes where the node's first task writes its errors.
func (s *nodeStep) noticeInTime(text string) {
	if text == "" {
		return
	}
	written := make(chan struct{})
	go func() {
		defer close(written)
		s.tasks[0].out[1].notice(text)
	}()
	select {
	case <-written:
	case <-time.After(patience):
	}
}

// Notice words an error as Slurm does among a task's output, perhaps with a hint of ours.
func Notice(message, hint string) string {
	text := "slurmstepd: error: " + message + "\n"
	if hint != "" {
		text += "slurmstepd: hint: " + hint + "\n"
	}
	return text
}

// abort asks the step's first node to end the whole step with exit. As in Slurm, the other ranks get SIGTERM first.
func (s *nodeStep) abort(exit *api.Exit, cause string) {
	stop := &hostpb.StepStop{State: api.JobState_FAILED, Graceful: true, Exit: exit, Cause: cause}
	s.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
}

func (s *nodeStep) offerMPI() (err error) {
	if !OffersMPI(s.spec) {
		return nil
	}
	world := s.launch.World
	nodeOfRank := make([]int, len(world.NodeOfRank))
	for rank, index := range world.NodeOfRank {
		nodeOfRank[rank] = int(index)
	}
	cpusOfRank := map[int][]uint32{}
	for _, t := range s.tasks {
		cpusOfRank[t.rank] = t.order.Cpus
	}
	send := func(to uint32, message []byte) {
		s.emit(&hostpb.StepEvent{Node: to, Event: &hostpb.StepEvent_Pmi{Pmi: message}})
	}
	var sendAll func([]byte)
	if s.launch.TreeWidth > 0 {
		sendAll = func(message []byte) { send(step.AllNodes, message) }
	}
	s.mpi, err = pmi.NewServer(s.order.ClusterId).NewStep(pmi.Config{
		JobID: world.JobId, StepID: uint32(world.StepId), Scratch: s.order.ShmDir,
		Nodes: world.Nodes, NodeOfRank: nodeOfRank, Node: int(s.launch.Node), CPUsOfRank: cpusOfRank,
		Emulated: s.order.Emulated, Oversubscribed: s.order.Oversubscribed, Descriptor: s.spec.Pmi2,
		Send: func(to int, message []byte) { send(uint32(to), message) }, SendAll: sendAll,
		Abort: func(rank, code int, message string) {
			cause := fmt.Sprintf("task %d aborted the step: %s", rank, cmp.Or(message, "MPI_Abort"))
			s.abort(&api.Exit{Code: uint32(code)}, cause)
		},
	})
	return err
}

// OffersMPI reports whether a step's tasks can find each other as MPI ranks.
func OffersMPI(spec *hostpb.StepSpec) bool {
	return !spec.NoMpi && spec.Kind == hostpb.StepKind_STEP_ORDINARY
}

func (s *nodeStep) fileName(t *task, pattern string) string {
	place := job.Place{Step: s.launch.Step.Id, Node: s.launch.Share.Node, NodeID: int(s.launch.Node), Task: t.rank}
	return job.FileName(pattern, s.spec.Program.GetWorkDir(), s.order.Job, place)
}
