package keeper

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// abandonDelay is how long past KillWait a stopping step waits to hear from another host.
const abandonDelay = 5 * time.Second

// managedStep is a step as its job's first node sees it. It stands between srun and the localStep on each of the step's nodes,
// and exchanges the same messages with those whether they are in this keeper or another. The run's lock guards all of it.
type managedStep struct {
	r    *run
	spec *hostpb.StepSpec
	// srun is nil for the batch script, and once srun has gone.
	srun *session
	// need sums up what a waiting step asks for. Steps with the same need fit, or do not, alike.
	need string
	// number is set for an asynchronous step, which has one before it is admitted. dequeued is called once it has ended.
	number   *int32
	dequeued func()

	// record and shares are nil until the step is admitted, and world and nodes until it starts.
	record *api.Step
	shares []*hostpb.StepShare
	world  *hostpb.StepWorld
	nodes  []*stepNode
	// tree leads to those of the nodes that other hosts have. It is nil if there are none.
	tree  *tree
	began time.Time
	// nodesLeft counts the nodes that have not ended.
	nodesLeft int
	over      bool

	// stop is set once the step is being ended early.
	stop   *hostpb.StepStop
	timers []*time.Timer
	// nodeFailed is set once one of its nodes has, and cancelled once scancel has named it.
	nodeFailed, cancelled bool
	// exited is set once any task has, and exit is the worst so far.
	exited bool
	exit   *api.Exit
	usage  api.Usage
	// failure is the first node's end that has a cause.
	failure *hostpb.NodeEnd
	input   step.Untaken

	// attached are the sessions of sattach, and recent is the output that a new one is shown first.
	attached map[*session]struct{}
	recent   []*hostpb.StepEvent
}

// stepNode is one node of a managedStep.
type stepNode struct {
	name string
	// inbox leads to the localStep of a node of this host, and remote to that of any other.
	inbox  *queue[*hostpb.StepInput]
	remote *remoteNode
	ended  bool
	// taken is how many bytes of input all its tasks have taken, for a node of this host.
	taken uint64
	// statusWaiters are the calls of sstat that wait for the node's status.
	statusWaiters []chan *hostpb.NodeStatus
}

func (n *stepNode) send(input *hostpb.StepInput) {
	if n.remote != nil {
		n.remote.send(input)
	} else {
		n.inbox.push(input)
	}
}

func (n *stepNode) flooded() bool { return n.inbox != nil && n.inbox.length() > maxQueuedInputs }

// start starts a localStep on each of the step's nodes.
func (m *managedStep) start(world *hostpb.StepWorld) {
	r, cfg := m.r, m.r.k.config.Load()
	m.world, m.nodesLeft = world, len(m.shares)
	common := &hostpb.NodeLaunch{Spec: m.spec, Step: m.record, World: world, Address: cfg.address()}
	if !r.flat {
		common.TreeWidth = cmp.Or(cfg.policy.TreeWidth, step.DefaultTreeWidth)
	}
	hosts := hostsOf(r.job)
	var elsewhere []*hostpb.TreeNode
	for i, share := range m.shares {
		n, at := &stepNode{name: share.Node}, &hostpb.TreeNode{Node: world.FirstNode + uint32(i), Share: share}
		m.nodes = append(m.nodes, n)
		// A node that the job has just lost has no host. It is started here, where it fails with the right words.
		if host := hosts[share.Node]; host != r.k.Host && host != "" {
			elsewhere = append(elsewhere, at)
			continue
		}
		n.inbox = &r.startLocalStep(launchOf(common, at), func(event *hostpb.StepEvent) {
			r.mu.Lock()
			defer r.mu.Unlock()
			m.fromNode(n, at.Node, event)
		}).inbox
	}
	if len(elsewhere) > 0 {
		m.tree = newTree(&fan{lock: &r.mu, dial: r.k.DialNode, grant: r.grant, common: common}, r.k.Host, elsewhere, m)
		for _, at := range elsewhere {
			m.nodeAt(at.Node).remote = m.tree.nodes[at.Node]
		}
	}
	m.began = time.Now()
	m.armLimit()
}

// armLimit ends the step at its time limit, unless that has changed by then.
func (m *managedStep) armLimit() {
	limit := m.record.TimeLimit
	if limit <= 0 || m.world == nil {
		return
	}
	m.after(seconds(limit)-time.Since(m.began), func() {
		if m.record.TimeLimit == limit && m.stop == nil {
			m.halt(&hostpb.StepStop{
				State: api.JobState_TIMEOUT, Graceful: true, DueTo: dueTo(api.JobState_TIMEOUT),
				Cause: "the step reached its time limit of " + units.Clock(limit),
			})
		}
	})
}

func (m *managedStep) changeLimit(limit int64) {
	m.record = proto.CloneOf(m.record) // a report may share it
	m.record.TimeLimit = limit
	m.r.k.reports.step(m.r.owner.GetUid(), m.record)
	m.armLimit()
}

// after calls fn under the lock, unless the step ends first.
func (m *managedStep) after(delay time.Duration, fn func()) {
	m.timers = append(m.timers, time.AfterFunc(delay, func() {
		m.r.mu.Lock()
		defer m.r.mu.Unlock()
		if !m.over {
			fn()
		}
	}))
}

func (m *managedStep) broadcast(input *hostpb.StepInput) {
	for _, n := range m.nodes {
		if !n.ended && n.inbox != nil {
			n.inbox.push(input)
		}
	}
	if m.tree != nil {
		m.tree.broadcast(input)
	}
}

// flooded reports whether too many inputs wait for nodes that are slow to start.
func (m *managedStep) flooded() bool {
	return slices.ContainsFunc(m.nodes, (*stepNode).flooded) || m.tree != nil && m.tree.flooded()
}

// nodeAt returns the node at an index of StepWorld.Nodes, or nil if that one belongs to another part of a heterogeneous job.
func (m *managedStep) nodeAt(index uint32) *stepNode {
	if i := int(index) - int(m.world.GetFirstNode()); i >= 0 && i < len(m.nodes) {
		return m.nodes[i]
	}
	return nil
}

func (m *managedStep) tellSrun(event *hostpb.StepEvent) {
	if m.srun != nil {
		m.srun.Send(event)
	}
}

func (m *managedStep) fromSrun(input *hostpb.StepInput) {
	if m.record == nil || m.over {
		return
	}
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Start:
		if m.world != nil || !m.validStart(in.Start) {
			m.srun.Close()
			return
		}
		m.start(in.Start)
	case *hostpb.StepInput_Stop:
		// When a job is cancelled, srun gets SIGTERM with the rest of the script, and asks us to kill the step. The step
		// is stopping by then, and must keep its KillWait.
		if m.stop == nil {
			m.halt(&hostpb.StepStop{
				State: api.JobState_CANCELLED, Graceful: in.Stop.GetGraceful(), Silent: in.Stop.GetSilent(),
				Signal: in.Stop.GetSignal(), Cause: clip(in.Stop.GetCause()),
			})
		}
	case *hostpb.StepInput_Consumed, *hostpb.StepInput_Pmi:
		flooded := false
		if n := m.nodeAt(input.Node); n != nil {
			n.send(input)
			flooded = !n.ended && m.srun.Backlog() > maxBacklog || n.flooded() || n.remote != nil && n.remote.flooded()
		} else if input.Node == step.AllNodes && input.GetPmi() != nil {
			m.broadcast(input)
			flooded = m.flooded()
		}
		if flooded {
			m.srun.Close()
		}
	default:
		m.fromTerminal(m.srun, input)
	}
}

// fromTerminal takes what both srun and sattach may send.
func (m *managedStep) fromTerminal(s *session, input *hostpb.StepInput) {
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Stdin:
		m.input.Send(len(in.Stdin))
	case *hostpb.StepInput_Signal, *hostpb.StepInput_Resize:
	default:
		return
	}
	m.broadcast(input)
	if m.input.Exceeds(2) || m.flooded() {
		s.Close()
	}
}

// validStart checks the world that srun sent, which comes from the user, against the step's allocation.
func (m *managedStep) validStart(world *hostpb.StepWorld) bool {
	// The job's id becomes part of the PMIx namespace, so it must not be that of another user's job.
	named := func(j *api.Job) bool { return j.Id == world.GetJobId() }
	if !validWorld(world) || !named(m.r.job) && !slices.ContainsFunc(m.r.components, named) {
		return false
	}
	for i, share := range m.shares {
		if !placesShare(world, share, world.FirstNode+uint32(i)) {
			return false
		}
	}
	return true
}

func (m *managedStep) srunGone() {
	m.srun = nil
	if m.over {
		return
	}
	// Nobody reads the output any more, so the nodes must not wait for credit to send it.
	m.broadcast(&hostpb.StepInput{Input: &hostpb.StepInput_Consumed{Consumed: math.MaxUint32}})
	if m.stop == nil {
		m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Cause: "srun went away"})
	}
}

// fromNode takes an event from one of the step's nodes.
func (m *managedStep) fromNode(n *stepNode, index uint32, event *hostpb.StepEvent) {
	if pmi, ok := event.Event.(*hostpb.StepEvent_Pmi); ok {
		input := &hostpb.StepInput{Input: &hostpb.StepInput_Pmi{Pmi: pmi.Pmi}}
		if to := m.nodeAt(event.Node); to != nil {
			to.send(input)
		} else if event.Node == step.AllNodes && len(m.nodes) == len(m.world.Nodes) {
			m.broadcast(input)
		} else {
			m.tellSrun(event) // it is for another part of a heterogeneous job, which only srun can reach
		}
		return
	}
	if image := event.GetImage(); image != nil {
		if to := m.nodeAt(event.Node); to != nil {
			image.From = index
			to.send(&hostpb.StepInput{Input: &hostpb.StepInput_Image{Image: image}})
		}
		return
	}
	if n.ended {
		return
	}
	event.Node = index
	switch e := event.Event.(type) {
	case *hostpb.StepEvent_Output:
		m.tellSrun(event)
		m.showAttached(event)
	case *hostpb.StepEvent_Exit:
		m.tellSrun(event)
		m.showAttached(event)
		m.taskExited(e.Exit)
	case *hostpb.StepEvent_StdinTaken:
		n.taken = e.StdinTaken
		m.countTaken()
	case *hostpb.StepEvent_Stopping:
		if n.remote != nil && e.Stopping.GetDueTo() == dueTo(api.JobState_NODE_FAIL) {
			m.r.peerFailure = clip(e.Stopping.Cause)
			m.suspect(n.name)
		}
		if m.stop == nil && e.Stopping != nil {
			m.halt(e.Stopping)
		} else if step.Overrules(e.Stopping, m.stop) {
			m.stop = e.Stopping
			m.tellSrun(event)
		}
	case *hostpb.StepEvent_Status:
		n.answer(e.Status)
	case *hostpb.StepEvent_NodeEnd:
		m.tellSrun(event)
		m.nodeEnded(n, e.NodeEnd)
	}
}

// fromTree implements treeOwner.
func (m *managedStep) fromTree(index uint32, event *hostpb.StepEvent) {
	m.fromNode(m.nodeAt(index), index, event)
}

// countTaken tells srun how much input the slowest node has taken, so that it may send more.
func (m *managedStep) countTaken() {
	taken := m.input.Sent
	if m.tree != nil && taken > m.input.Taken {
		taken = min(taken, m.tree.progress().taken)
	}
	for _, n := range m.nodes {
		if taken <= m.input.Taken {
			return
		}
		if !n.ended && n.remote == nil {
			taken = min(taken, n.taken)
		}
	}
	if taken > m.input.Taken {
		m.input.Take(taken)
		event := &hostpb.StepEvent{Event: &hostpb.StepEvent_StdinTaken{StdinTaken: taken}}
		m.tellSrun(event)
		m.showAttached(event)
	}
}

func (m *managedStep) taskExited(exit *hostpb.TaskExit) {
	m.exit = job.Worse(m.exit, exit.GetExit())
	first := !m.exited
	m.exited = true
	if m.stop != nil || len(m.world.NodeOfRank) == 1 {
		return
	}
	policy := m.r.k.config.Load().policy
	choice := m.spec.KillOnBadExit
	killOnBadExit := choice == api.Choice_YES || choice == api.Choice_UNSTATED && policy.KillOnBadExit
	wait := cmp.Or(m.spec.Wait, policy.WaitTime)
	switch {
	case killOnBadExit && job.Status(exit.GetExit()) != 0:
		const cause = "the other tasks were ended because one failed, as --kill-on-bad-exit asks"
		m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Graceful: true, Cause: cause})
	case first && wait > 0:
		cause := fmt.Sprintf("the first task exited %ds ago, which is as long as --wait allows", wait)
		m.after(seconds(wait), func() { m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Cause: cause}) })
	}
}

func (m *managedStep) nodeEnded(n *stepNode, end *hostpb.NodeEnd) {
	n.ended = true
	n.answer(nil)
	m.nodesLeft--
	job.AddUsage(&m.usage, end.GetUsage())
	if end.GetLost() {
		m.suspect(n.name)
	}
	if end.GetOutOfMemory() {
		m.r.oomCause = end.Cause
	}
	// A node that only met the limit on processes has a cause too, but does not decide the step's state.
	decided := m.failure.GetOutOfMemory() || m.failure.GetLost() || m.failure.GetLaunchFailed()
	if !decided && end.GetCause() != "" {
		m.failure = end
	}
	switch {
	case m.nodesLeft == 0:
		m.finish()
	case m.stop == nil && end.GetOutOfMemory() && m.r.k.config.Load().endsAtOOMKill(m.r.job, m.spec):
		m.halt(oomStop())
	case m.stop == nil && (end.GetLost() || end.GetLaunchFailed()):
		m.halt(&hostpb.StepStop{State: api.JobState_FAILED, Silent: true})
	default:
		m.countTaken()
	}
}

// abandonSilentNodes gives up on the other hosts' nodes that have not ended some time after KillWait. Those that were cut off by
// a silent one above them have been told to stop only since they were adopted, so they get as long again.
func (m *managedStep) abandonSilentNodes() {
	if m.tree == nil {
		return
	}
	adoptions := m.tree.adoptions
	m.after(m.r.k.config.Load().killWait()+abandonDelay-answerTime-time.Second, func() {
		m.tree.broadcast(&hostpb.StepInput{Input: &hostpb.StepInput_Probe{Probe: true}})
		m.after(answerTime+time.Second, func() {
			if m.tree.adoptions > adoptions {
				m.abandonSilentNodes()
			} else {
				m.tree.abandonAll(func(node string) string { return "the keeper of " + node + " does not answer" })
			}
		})
	})
}

func lostEvent(cause string) *hostpb.StepEvent {
	return &hostpb.StepEvent{Event: &hostpb.StepEvent_NodeEnd{NodeEnd: &hostpb.NodeEnd{Lost: true, Cause: cause}}}
}

// halt ends the step before its tasks do. It may be called again, to turn a graceful stop into a kill.
func (m *managedStep) halt(stop *hostpb.StepStop) {
	if m.stop == nil {
		m.stop = stop
		m.tellSrun(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
		m.abandonSilentNodes()
	}
	if m.world == nil { // no task has started, so no node will report an end
		m.exit = &api.Exit{Signal: uint32(syscall.SIGKILL)}
		m.finish()
	}
	m.broadcast(stopInput(stop))
}

// finish records the step's end and frees its resources, and only then tells srun. So the script's next srun finds them free.
func (m *managedStep) finish() {
	r := m.r
	m.over = true
	for _, t := range m.timers {
		t.Stop()
	}
	record := proto.CloneOf(m.record)
	record.EndTime, record.Usage = time.Now().Unix(), proto.CloneOf(&m.usage)
	record.State, record.Exit = m.outcome()
	if record.Resumes = m.resumes(); record.Resumes {
		record.State = api.JobState_NODE_FAIL
	}
	delete(r.steps, record.Id)
	r.ledger.Release(record.Id)
	switch m.spec.Kind {
	case hostpb.StepKind_STEP_BATCH:
		r.scriptEnded(record, m.failure)
	case hostpb.StepKind_STEP_INTERNAL:
	default:
		r.k.reports.step(r.owner.GetUid(), record)
	}
	last := &hostpb.StepEvent{Event: &hostpb.StepEvent_End{End: record}}
	if m.srun != nil {
		m.srun.Send(last)
		m.srun.Finish()
	}
	for s := range m.attached {
		s.Send(last)
		s.Finish()
	}
	if m.tree != nil {
		m.tree.close()
	}
	if m.dequeued != nil {
		m.dequeued()
	}
	r.admitWaiting()
	r.answerAwaiting()
	r.work.Done()
}

// outOfMemory is the signal by which Slurm's accounting shows a step that ran out of memory.
const outOfMemory = 125

// outcome is the step's final state and exit, as sacct shows them.
func (m *managedStep) outcome() (api.JobState, *api.Exit) {
	exit := cmp.Or(m.stop.GetExit(), m.exit, &api.Exit{})
	switch {
	case m.failure.GetOutOfMemory():
		return api.JobState_OUT_OF_MEMORY, &api.Exit{Signal: outOfMemory}
	case m.failure.GetLost():
		return api.JobState_NODE_FAIL, job.Worse(exit, &api.Exit{Code: 1})
	case m.failure.GetLaunchFailed():
		return api.JobState_FAILED, job.Worse(exit, &api.Exit{Code: 1})
	case m.stop != nil:
		return m.stop.State, exit
	case exit.Code != 0:
		return api.JobState_FAILED, exit
	case exit.Signal != 0:
		return api.JobState_CANCELLED, exit
	}
	return api.JobState_COMPLETED, exit
}
