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

const (
	// abandonDelay is how long past KillWait a stopping step waits to hear from another host.
	abandonDelay = 5 * time.Second
	// maxBacklog drops an srun that asks for more output and does not read it.
	maxBacklog = 512 << 20
)

// managed is a step as its job's first node sees it. All of it is guarded by the run's lock.
type managed struct {
	r    *run
	spec *hostpb.StepSpec
	// client is srun, or nil for the script and once srun has gone.
	client *session
	// need is the same for waiting steps that fit or wait alike.
	need string

	// record is nil until the step is admitted, and world until it starts.
	record *api.Step
	shares []*hostpb.StepShare
	world  *hostpb.StepWorld
	nodes  []*member
	left   int
	over   bool
	began  time.Time

	stop    *hostpb.StepStop
	timers  []*time.Timer
	exited  bool
	exit    *api.Exit
	usage   api.Usage
	failure *hostpb.NodeEnd
	// fed counts the bytes of input sent to the nodes, and taken those that all have taken.
	fed, taken uint64

	watchers map[*session]struct{}
	recent   []*hostpb.StepEvent
}

// member is one node of a managed step.
type member struct {
	name  string
	inbox *queue[*hostpb.StepInput]
	// hangUp is nil for a node of this host.
	hangUp func()
	ended  bool
	taken  uint64
	// askers wait for the node's status.
	askers []chan *hostpb.NodeStatus
}

// start launches the step's parts.
func (m *managed) start(world *hostpb.StepWorld) {
	r := m.r
	m.world, m.left = world, len(m.shares)
	hosts, address := hostsOf(r.job), r.k.site.Load().address()
	for i, share := range m.shares {
		launch := &hostpb.NodeLaunch{Spec: m.spec, Step: m.record, Share: share, World: world, Node: world.FirstNode + uint32(i), Address: address}
		n := &member{name: share.Node}
		m.nodes = append(m.nodes, n)
		emit := func(event *hostpb.StepEvent) {
			r.mu.Lock()
			defer r.mu.Unlock()
			m.fromNode(n, launch.Node, event)
		}
		if host := hosts[share.Node]; host == r.k.Host || host == "" { // a part on a node that was just lost fails to start
			n.inbox = &r.startPart(launch, emit).inbox
		} else {
			n.inbox, n.hangUp = r.callPart(launch, emit)
		}
	}
	m.began = time.Now()
	m.armLimit()
}

// armLimit ends the step at its time limit, unless that has changed by then.
func (m *managed) armLimit() {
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

func (m *managed) changeLimit(limit int64) {
	m.record = proto.CloneOf(m.record) // a report may share it
	m.record.TimeLimit = limit
	m.r.k.reports.step(m.record)
	m.armLimit()
}

// after calls fn under the lock, unless the step ends first.
func (m *managed) after(delay time.Duration, fn func()) {
	m.timers = append(m.timers, time.AfterFunc(delay, func() {
		m.r.mu.Lock()
		defer m.r.mu.Unlock()
		if !m.over {
			fn()
		}
	}))
}

func (m *managed) broadcast(input *hostpb.StepInput) {
	for _, n := range m.nodes {
		if !n.ended {
			n.inbox.push(input)
		}
	}
}

// member returns the node that has a place in the world, or nil if that is another step's.
func (m *managed) member(place uint32) *member {
	if i := int(place) - int(m.world.GetFirstNode()); i >= 0 && i < len(m.nodes) {
		return m.nodes[i]
	}
	return nil
}

func (m *managed) tell(event *hostpb.StepEvent) {
	if m.client != nil {
		m.client.Send(event)
	}
}

func (m *managed) fromClient(input *hostpb.StepInput) {
	if m.record == nil || m.over {
		return
	}
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Start:
		if m.world != nil || !m.fits(in.Start) {
			m.client.Close()
			return
		}
		m.start(in.Start)
	case *hostpb.StepInput_Stop:
		// A step that is stopping keeps its grace: srun gets the same SIGTERM as the rest of the script.
		if m.stop == nil {
			stop := in.Stop
			m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Graceful: stop.GetGraceful(), Silent: stop.GetSilent(), Signal: stop.GetSignal(), Cause: clip(stop.GetCause())})
		}
	case *hostpb.StepInput_Consumed, *hostpb.StepInput_Pmi:
		if n := m.member(input.Node); n != nil {
			n.inbox.push(input)
			if !n.ended && m.client.Backlog() > maxBacklog {
				m.client.Close()
			}
		}
	default:
		m.fromTerminal(m.client, input)
	}
}

// fromTerminal takes what both srun and sattach may send.
func (m *managed) fromTerminal(s *session, input *hostpb.StepInput) {
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Stdin:
		if m.fed += uint64(len(in.Stdin)); m.fed-m.taken > 2*step.StdinWindow {
			s.Close()
		}
		m.broadcast(input)
	case *hostpb.StepInput_Signal, *hostpb.StepInput_Resize:
		m.broadcast(input)
	}
}

func (m *managed) fits(world *hostpb.StepWorld) bool {
	// MPI goes by the world's name, which must not be another user's.
	named := func(j *api.Job) bool { return j.Id == world.GetJobId() }
	if !validWorld(world) || !named(m.r.job) && !slices.ContainsFunc(m.r.components, named) {
		return false
	}
	for i, share := range m.shares {
		if !hasPlace(world, share, world.FirstNode+uint32(i)) {
			return false
		}
	}
	return true
}

func (m *managed) clientGone() {
	m.client = nil
	if m.over {
		return
	}
	m.broadcast(&hostpb.StepInput{Input: &hostpb.StepInput_Consumed{Consumed: math.MaxUint32}})
	if m.stop == nil {
		m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Cause: "srun went away"})
	}
}

func (m *managed) fromNode(n *member, place uint32, event *hostpb.StepEvent) {
	if pmi, ok := event.Event.(*hostpb.StepEvent_Pmi); ok {
		if to := m.member(event.Node); to != nil {
			to.inbox.push(&hostpb.StepInput{Input: &hostpb.StepInput_Pmi{Pmi: pmi.Pmi}})
		} else {
			m.tell(event)
		}
		return
	}
	if n.ended {
		return
	}
	event.Node = place
	switch e := event.Event.(type) {
	case *hostpb.StepEvent_Output:
		m.tell(event)
		m.show(event)
	case *hostpb.StepEvent_Exit:
		m.tell(event)
		m.show(event)
		m.taskExited(e.Exit)
	case *hostpb.StepEvent_StdinTaken:
		n.taken = e.StdinTaken
		m.countTaken()
	case *hostpb.StepEvent_Stopping:
		if m.stop == nil && e.Stopping != nil {
			m.halt(e.Stopping)
		} else if step.Overrules(e.Stopping, m.stop) {
			m.stop = e.Stopping
			m.tell(event)
		}
	case *hostpb.StepEvent_Status:
		n.answer(e.Status)
	case *hostpb.StepEvent_NodeEnd:
		m.tell(event)
		m.nodeEnded(n, e.NodeEnd)
	}
}

func (m *managed) countTaken() {
	taken := m.fed
	for _, n := range m.nodes {
		if !n.ended {
			taken = min(taken, n.taken)
		}
	}
	if taken > m.taken {
		m.taken = taken
		event := &hostpb.StepEvent{Event: &hostpb.StepEvent_StdinTaken{StdinTaken: taken}}
		m.tell(event)
		m.show(event)
	}
}

func (m *managed) taskExited(exit *hostpb.TaskExit) {
	m.exit = job.Worse(m.exit, exit.GetExit())
	first := !m.exited
	m.exited = true
	if m.stop != nil || len(m.world.NodeOfRank) == 1 {
		return
	}
	policy := m.r.k.site.Load().launch
	if choice := m.spec.KillOnBadExit; job.Status(exit.GetExit()) != 0 && (choice == api.Choice_YES || choice == api.Choice_UNSTATED && policy.KillOnBadExit) {
		m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Graceful: true, Cause: "the other tasks were ended because one failed, as --kill-on-bad-exit asks"})
	} else if wait := cmp.Or(m.spec.Wait, policy.WaitTime); first && wait > 0 {
		m.after(seconds(wait), func() {
			m.halt(&hostpb.StepStop{State: api.JobState_CANCELLED, Cause: fmt.Sprintf("the first task exited %ds ago, which is as long as --wait allows", wait)})
		})
	}
}

func (m *managed) nodeEnded(n *member, end *hostpb.NodeEnd) {
	n.ended = true
	n.answer(nil)
	m.left--
	addUsage(&m.usage, end.GetUsage())
	if end.GetOutOfMemory() {
		m.r.starved = end.Cause
	}
	if m.failure == nil && end.GetCause() != "" {
		m.failure = end
	}
	switch {
	case m.left == 0:
		m.finish()
	case m.stop == nil && (end.GetLost() || end.GetLaunchFailed()):
		m.halt(&hostpb.StepStop{State: api.JobState_FAILED, Silent: true})
	default:
		m.countTaken()
	}
}

// lose gives up on a node of another host.
func (m *managed) lose(i int, cause string) {
	if n := m.nodes[i]; !n.ended && n.hangUp != nil {
		n.hangUp()
		m.fromNode(n, m.world.FirstNode+uint32(i), lostEvent(cause))
	}
}

func lostEvent(cause string) *hostpb.StepEvent {
	return &hostpb.StepEvent{Event: &hostpb.StepEvent_NodeEnd{NodeEnd: &hostpb.NodeEnd{Lost: true, Cause: cause}}}
}

// dropNodesOutside follows a job that goes on without a node that failed.
func (m *managed) dropNodesOutside(hosts map[string]string) {
	for i, n := range m.nodes {
		if hosts[n.name] != "" || n.ended {
			continue
		}
		cause := n.name + " is no longer part of the job"
		if m.lose(i, cause); !n.ended {
			m.halt(&hostpb.StepStop{State: api.JobState_NODE_FAIL, DueTo: dueTo(api.JobState_NODE_FAIL), Cause: cause})
		}
	}
}

// halt ends the step before its tasks do.
func (m *managed) halt(stop *hostpb.StepStop) {
	if m.stop == nil {
		m.stop = stop
		m.tell(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: stop}})
		m.after(m.r.k.site.Load().killWait()+abandonDelay, func() {
			for i, n := range m.nodes {
				m.lose(i, "the keeper of "+n.name+" does not answer")
			}
		})
	}
	if m.world == nil {
		m.exit = &api.Exit{Signal: uint32(syscall.SIGKILL)}
		m.finish()
	}
	m.broadcast(stopInput(stop))
}

// finish records the step's end and frees what it held, before srun hears of it.
func (m *managed) finish() {
	r := m.r
	m.over = true
	for _, t := range m.timers {
		t.Stop()
	}
	record := proto.CloneOf(m.record)
	record.EndTime, record.Usage = time.Now().Unix(), proto.CloneOf(&m.usage)
	record.State, record.Exit = m.outcome()
	delete(r.steps, record.Id)
	r.ledger.Release(record.Id)
	switch m.spec.Kind {
	case hostpb.StepKind_STEP_BATCH:
		r.scriptEnded(record, m.failure)
	case hostpb.StepKind_STEP_HELPER:
	default:
		r.k.reports.step(record)
	}
	last := &hostpb.StepEvent{Event: &hostpb.StepEvent_End{End: record}}
	if m.client != nil {
		m.client.Send(last)
		m.client.Finish()
	}
	for s := range m.watchers {
		s.Send(last)
		s.Finish()
	}
	for _, n := range m.nodes {
		if n.hangUp != nil {
			n.inbox.push(nil)
		}
	}
	r.admitWaiting()
	r.work.Done()
}

// outOfMemory is the signal by which Slurm's accounting shows a step that ran out of memory.
const outOfMemory = 125

func (m *managed) outcome() (api.JobState, *api.Exit) {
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
