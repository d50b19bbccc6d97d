package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

type runID struct{ job, run uint32 }

func (id runID) proto() *hostpb.RunId { return &hostpb.RunId{JobId: id.job, Run: id.run} }

// run is one start of a job on this host, from the order that brings it to the acknowledgement of its end.
type run struct {
	k         *Keeper
	id        runID
	owner     *api.Owner
	firstHost string
	// joined is that of this host's shares. A host that leaves a run and joins it again has a new run, with the same id.
	joined uint32
	// cpuBind is for steps that name no binding.
	cpuBind api.CpuBinding
	// account and groups are the owner's. They are set before ready is closed, if the job runs as another than the keeper.
	account users.User
	groups  []uint32
	// siteLimits are those of limits.conf as the run began, under UsePAM. They are set before ready is closed.
	siteLimits []*hostpb.SiteLimit
	// user is nil if the job runs as the keeper does.
	user func() *spawn.User
	// refused is set, before the node is ready, if the host or the Prolog has failed. A step that was waiting must not start.
	refused atomic.Bool
	// started is set once a task or the script has started on this host.
	started atomic.Bool
	// ready is closed once the prolog has run, and halted once the run must end.
	ready, halted chan struct{}
	// work counts the managedSteps and localSteps that have not ended. It is raised only under mu, before the run is halted.
	work sync.WaitGroup
	// pauses freezes (true) and thaws the job's cgroups, in order and outside any lock.
	pauses  queue[bool]
	folders jobFolders
	// queuedForHelpers is shared with the owner's other runs.
	queuedForHelpers *atomic.Int64

	mu         sync.Mutex
	job        *api.Job
	components []*api.Job
	// grant, which the leader signed, lets us call the keepers of the run's other hosts.
	grant []byte
	// flat is set if one of those is of release 0.1.0, or was when the run began.
	flat     bool
	clock    clock
	warnings warnings
	// nodes are the job's nodes here. cleared has those that have left it, and clearing counts those that are not clear yet.
	nodes    map[string]*runNode
	cleared  map[string]bool
	clearing int
	// cgroups holds the job's cgroup on each of its nodes here. An emulated host has many nodes.
	cgroups    map[string]*cgroup.Group
	localSteps map[*localStep]struct{}
	// peerSteps holds the nodes here of steps that another host manages, each with its step's id.
	peerSteps map[*stepNode]int32
	// spent holds those that have ended here and for which a second launch may still be on its way.
	spent map[branchID]bool
	// connections are those to this host's sshd that the job has adopted.
	connections []*connection
	// end is set when the run is halted.
	end *hostpb.RunEnd
	// script is the final record of the batch step, and oomCause says which step ran out of memory.
	script   *api.Step
	oomCause string
	// peerFailure is the cause with which another of the job's hosts has failed a step.
	peerFailure string

	// The rest is used only on the first node's host.
	steps                  map[int32]*managedStep
	waiting                []*managedStep
	ledger                 step.Ledger
	nextStep, nextInternal int32
	resumption             resumption
	// measured is set once the job has been measured for --mem-update.
	measured bool
	// awaiting holds the calls of swait, each with the step that it runs in, if any.
	awaiting map[*session]*int32
}

// newRun is called with the keeper's lock held.
func newRun(k *Keeper, ordered *hostpb.Run) *run {
	j := ordered.Job
	r := &run{
		k: k, id: runID{j.GetId(), j.GetRun()}, owner: j.GetOwner(), job: j, cpuBind: ordered.CpuBind,
		ready: make(chan struct{}), halted: make(chan struct{}), nextInternal: firstInternal,
		cgroups: map[string]*cgroup.Group{}, localSteps: map[*localStep]struct{}{}, steps: map[int32]*managedStep{},
		peerSteps: map[*stepNode]int32{}, spent: map[branchID]bool{}, nodes: map[string]*runNode{},
	}
	if j != nil {
		r.firstHost = job.FirstHost(j)
	}
	for _, share := range r.sharesHere(j.GetAllocation().GetShares()) {
		r.nodes[share.Node] = &runNode{share, r.ready}
	}
	r.user = sync.OnceValue(func() *spawn.User {
		if !r.switchesUser() {
			return nil
		}
		return &spawn.User{UID: r.owner.GetUid(), GID: r.owner.GetGid(), Groups: r.groups}
	})
	r.pauses.serve(r.pause)
	r.queuedForHelpers = cmp.Or(k.queuedForHelpers[r.owner.GetUid()], &atomic.Int64{})
	k.queuedForHelpers[r.owner.GetUid()] = r.queuedForHelpers
	return r
}

// serve sees the run through: Prolog, script, the wait until it is halted, the wait for its steps, Epilog, and the report of
// its end. If it is not to be launched, only that report is made.
func (r *run) serve(ordered *hostpb.Run, launch bool) {
	j := ordered.Job
	release, shares := func() {}, r.sharesHere(j.GetAllocation().GetShares())
	launch = launch && r.checkHost(shares)
	r.refused.Store(!launch)
	if launch {
		passed := r.prolog(j, shares)
		r.refused.Store(!passed)
		r.mu.Lock()
		r.countFromNow()
		r.mu.Unlock()
		// Of a heterogeneous job, only the first part has a script.
		runsScript := j.Kind == api.JobKind_BATCH && j.Component.GetOffset() == 0 && r.firstHost == r.k.Host
		if passed && runsScript {
			release = r.startScript(ordered)
		}
	}
	close(r.ready)
	<-r.halted
	r.awaitWork()
	release()

	r.mu.Lock()
	j, end, script, cgroups := r.job, r.end, r.script, r.cgroups
	r.cgroups, shares = nil, r.remainingShares()
	// A job of srun or salloc ends when that command tells the controller its exit status. Only we know if memory was the cause.
	if end.State == api.JobState_CANCELLED && r.oomCause != "" && j.State == api.JobState_FAILED {
		end.State, end.Reason, end.Cause = api.JobState_OUT_OF_MEMORY, job.ReasonOutOfMemory, r.oomCause
	}
	r.mu.Unlock()
	for _, c := range cgroups {
		c.Close()
	}
	if launch {
		r.epilog(ordered.Job, shares)
	}
	r.removeFolders()
	end.Id, end.Joined, end.Exit = r.id.proto(), r.joined, cmp.Or(script.GetExit(), end.Exit)
	end.Unstarted = end.Unstarted && !r.started.Load()
	r.k.reports.end(end, script)
}

// awaitWork returns when every step has ended. If a process outlasts SIGKILL by UnkillableStepTimeout, as on a file system that
// hangs, its node is drained until it has gone.
func (r *run) awaitWork() {
	cfg := r.k.config.Load()
	unkillable := seconds(cmp.Or(max(0, cfg.policy.UnkillableTimeout), 60))
	if ended := within(cfg.killWait()+unkillable, r.work.Wait); ended {
		return
	}
	r.mu.Lock()
	reasons := map[string]string{} // by node
	for ls := range r.localSteps {
		name := ls.launch.Share.Node
		if reasons[name] == "" {
			reasons[name] = fmt.Sprintf("%sjob %d, %s", node.Unkillable, r.id.job, stuckProcess(r.cgroups[name]))
		}
	}
	r.mu.Unlock()
	for name, reason := range reasons {
		r.k.reports.trouble(name, reason, false)
	}
	r.work.Wait()
	for name, reason := range reasons {
		r.k.reports.trouble(name, reason, true)
	}
}

// replyTime is how long a requeued run goes on. Jobs often requeue themselves, and the order to stop can outrun the reply.
// scontrol holds the signal off for itself, but a shell or a pipe around it would die, and its caller report a failure.
const replyTime = 250 * time.Millisecond

// update brings the run in line with the controller's record of the job: its end, suspension, time limit and nodes.
func (r *run) update(ordered *hostpb.Run) {
	r.mu.Lock()
	defer r.mu.Unlock()
	j := ordered.Job
	if j.Allocation == nil { // the order to end a run leaves it out
		j = job.Copy(j)
		j.Allocation = r.job.Allocation
	}
	old := r.job.Allocation
	j = withoutLostNodes(j)
	r.job = j
	if len(ordered.Components) > 0 {
		r.components = ordered.Components
	}
	if len(ordered.Grant) > 0 {
		r.setGrant(ordered.Grant)
	}
	r.flat = r.flat || ordered.Flat
	r.warnOfPreemption()
	if j.Completing || !job.Active(j) {
		// A job whose script or command has ended leaves no message in the steps that it abandons.
		over := j.State == api.JobState_COMPLETED || j.State == api.JobState_FAILED
		stop := &hostpb.StepStop{
			State: api.JobState_CANCELLED, Graceful: true, DueTo: dueTo(j.State), Cause: j.Cause, Silent: over,
		}
		end := &hostpb.RunEnd{State: api.JobState_CANCELLED}
		if j.State == api.JobState_REQUEUED && len(r.localSteps) > 0 {
			time.AfterFunc(replyTime, func() { r.halt(stop, end) })
		} else {
			r.haltLocked(stop, end)
		}
		return
	}
	if r.end != nil {
		return
	}
	suspended := j.State == api.JobState_SUSPENDED
	if suspended != r.clock.paused {
		r.pauses.push(suspended)
	}
	r.setClock(suspended)
	r.followResize(old)
	r.admitWaiting()
}

// withoutLostNodes leaves out the nodes that failed under a job before jobs could shrink, so that no step is placed there.
func withoutLostNodes(j *api.Job) *api.Job {
	if !slices.ContainsFunc(j.Allocation.GetShares(), (*api.Share).GetLost) {
		return j
	}
	j = job.Copy(j)
	j.Allocation = proto.CloneOf(j.Allocation)
	j.Allocation.Shares = slices.DeleteFunc(j.Allocation.Shares, (*api.Share).GetLost)
	return j
}

// hostsOf maps a job's nodes to their hosts.
func hostsOf(j *api.Job) map[string]string {
	hosts := make(map[string]string, len(j.Allocation.GetShares()))
	for _, share := range j.Allocation.GetShares() {
		hosts[share.Node] = share.Host
	}
	return hosts
}

// dueTo is how Slurm's "CANCELLED AT" line ends for a job in that state.
func dueTo(state api.JobState) string {
	switch state {
	case api.JobState_TIMEOUT, api.JobState_DEADLINE:
		return "DUE TO TIME LIMIT"
	case api.JobState_PREEMPTED:
		return "DUE TO PREEMPTION"
	case api.JobState_NODE_FAIL:
		return "DUE TO NODE FAILURE"
	case api.JobState_PENDING, api.JobState_REQUEUED:
		return "DUE TO JOB REQUEUE"
	}
	return ""
}

func (r *run) pause(frozen bool) {
	r.mu.Lock()
	var cgroups []*cgroup.Group
	for _, c := range r.cgroups {
		cgroups = append(cgroups, c)
	}
	r.mu.Unlock()
	for _, c := range cgroups {
		if frozen {
			c.Freeze()
		} else {
			c.Thaw()
		}
	}
}

// refreeze catches tasks that started as the job was suspended.
func (r *run) refreeze() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.clock.paused && r.end == nil {
		r.pauses.push(true)
	}
}

func (r *run) halt(stop *hostpb.StepStop, end *hostpb.RunEnd) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.haltLocked(stop, end)
}

// haltLocked begins the run's end: it stops every step, and wakes serve. The first cause is the one that is reported. A later
// one matters only if it is not graceful, and then it cuts KillWait short.
func (r *run) haltLocked(stop *hostpb.StepStop, end *hostpb.RunEnd) {
	if r.end != nil && stop.Graceful {
		return
	}
	if r.end == nil {
		end.Elapsed = int64(r.clock.elapsed() / time.Second)
		end.Warned = r.warnings.heard
		r.end = end
		r.clock.stop()
		if r.clock.paused {
			r.pauses.push(false)
		}
		close(r.halted)
	}
	r.admitWaiting()
	// The script goes last: its sruns must find their steps already stopping, or they would kill them outright.
	for id, m := range r.steps {
		if id != job.BatchStep {
			m.halt(stop)
		}
	}
	if m := r.steps[job.BatchStep]; m != nil {
		m.halt(stop)
	}
	if r.firstHost != r.k.Host {
		for ls := range r.localSteps {
			// Stop our tasks ourselves, as the first node may be out of reach. Tell it too, or the step's other ranks would
			// wait for ours.
			ls.inbox.push(stopInput(stop))
			ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
		}
	}
}

func stopInput(stop *hostpb.StepStop) *hostpb.StepInput {
	return &hostpb.StepInput{Input: &hostpb.StepInput_Stop{Stop: stop}}
}

// scriptEnded ends the run with its batch step.
func (r *run) scriptEnded(record *api.Step, failure *hostpb.NodeEnd) {
	r.script = record
	end := &hostpb.RunEnd{State: api.JobState_COMPLETED}
	switch failed := job.Status(record.Exit) != 0; {
	case failure.GetLaunchFailed():
		end.State, end.Reason, end.Cause = api.JobState_FAILED, job.ReasonLaunchFailure, failure.Cause
	case record.State == api.JobState_OUT_OF_MEMORY, failed && r.oomCause != "":
		end.State, end.Reason, end.Cause = api.JobState_OUT_OF_MEMORY, job.ReasonOutOfMemory, r.oomCause
	case r.warnings.interrupted:
		end.State = api.JobState_PREEMPTED
	// That host reports its failure too, but the end of the script may reach the leader first.
	case failed && r.peerFailure != "" && !r.survivesNodeFailure():
		end.State, end.Cause = api.JobState_NODE_FAIL, r.peerFailure
	case failed:
		end.State = api.JobState_FAILED
		if end.Cause = failure.GetCause(); end.Cause != "" {
			break
		}
		if signal := record.Exit.Signal; signal != 0 {
			end.Cause = "the script was killed by SIG" + units.SignalName(syscall.Signal(signal))
		}
	}
	stop := &hostpb.StepStop{State: api.JobState_CANCELLED, Graceful: true, Cause: "the job's script has ended"}
	if r.k.Pilot && end.State == api.JobState_FAILED && r.end == nil {
		r.clock.stop()
		time.AfterFunc(pilotDoubt, func() { r.halt(stop, end) })
		return
	}
	r.haltLocked(stop, end)
}

// pilotDoubt is how long a pilot waits before it believes that a script has failed. An outer job is ended by signalling all its
// processes, so the script may die a moment before its own keeper, or that of another of its nodes, says that it is shutting
// down. That must be the first cause, or the job would not wait for the next pilot.
const pilotDoubt = time.Second

// signal carries out an order's Signal, which may also be a message or a step's new time limit.
func (r *run) signal(s *hostpb.Signal) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case s.Message != "":
		r.notify(s.Message)
	case s.StepTimeLimit == 0:
		r.signalLocked(s)
	case s.Target == api.SignalTarget_TO_ONE_STEP && s.Step >= 0 && r.steps[s.Step] != nil:
		r.steps[s.Step].changeLimit(s.StepTimeLimit)
	}
}

// notify writes a message to the script's standard error or, in a job that has no script, to that of each step.
func (r *run) notify(message string) {
	for id, m := range r.steps {
		shown := (id == job.BatchStep || r.job.Kind != api.JobKind_BATCH) && m.spec.Kind != hostpb.StepKind_STEP_INTERNAL
		if shown && len(m.nodes) > 0 && !m.nodes[0].ended {
			m.nodes[0].send(&hostpb.StepInput{Input: &hostpb.StepInput_Notice{Notice: message}})
		}
	}
}

func (r *run) signalLocked(s *hostpb.Signal) {
	input := &hostpb.StepInput{Input: &hostpb.StepInput_Signal{Signal: s.Signal}}
	if s.Target == api.SignalTarget_TO_BATCH_SHELL {
		input.Input = &hostpb.StepInput_SignalTasks{SignalTasks: s.Signal}
	}
	r.cancelQueued(s)
	for id, m := range r.steps {
		switch shell := id == job.BatchStep || id == job.InteractiveStep; {
		case s.Target == api.SignalTarget_TO_STEPS && shell,
			s.Target == api.SignalTarget_TO_BATCH_SHELL && id != job.BatchStep,
			s.Target == api.SignalTarget_TO_ONE_STEP && id != s.Step,
			m.spec.Session && s.Signal != int32(syscall.SIGKILL):
			// It is not for this step.
		case s.Signal == 0 && s.Target == api.SignalTarget_TO_ONE_STEP, s.Signal == int32(syscall.SIGKILL):
			m.record = proto.CloneOf(m.record) // a report may share it
			m.record.CancelledBy, m.cancelled = s.By, true
			m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED})
		default:
			m.broadcast(input)
		}
	}
}

// share returns the job's share of one of this host's nodes, or nil.
func (r *run) share(j *api.Job, node string) *api.Share {
	for _, share := range j.Allocation.GetShares() {
		if share.Node == node && share.Host == r.k.Host {
			return share
		}
	}
	return nil
}

// jobCgroup returns the job's cgroup on a node, which the first step there makes.
func (r *run) jobCgroup(cfg *hostConfig, j *api.Job, share *api.Share) (*cgroup.Group, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.cgroups[share.Node]; c != nil {
		return c, nil
	}
	c, err := r.k.cgroups.NewJob(fmt.Sprint(r.id.job), cfg.jobLimits(j, share))
	if err == nil {
		r.cgroups[share.Node] = c
	}
	return c, err
}
