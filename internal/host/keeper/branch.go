package keeper

import (
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// branch is one node of a step that another host manages. It joins the node's tasks, and the nodes below it in the step's tree,
// to the keeper above it. It decides nothing for those below, and tree.go tells how the manager gets round it if it fails.
type branch struct {
	mu sync.Mutex
	fan
	index uint32
	// far is set unless the manager called it at first. Only then can it be adopted, and are its messages numbered.
	far bool
	// tasks leads to the node's localStep, and halted is closed once its run is ending.
	tasks  *queue[*hostpb.StepInput]
	halted <-chan struct{}

	// up is the link to the keeper above, and nil while the branch waits to be adopted. direct says that it leads to the manager.
	up     *session
	direct bool
	// settled is closed once a branch that was not direct is, or is over.
	settled chan struct{}
	// over is set once nothing more is wanted of it, and orderly if the whole step had ended by then.
	over, orderly bool

	// heard is the number of the last input for all. own is the progress of this node, and reported what was last sent up.
	heard         uint64
	own, reported progress
	inputs        incoming
	events        outgoing[*hostpb.StepEvent]
}

// taskStarter starts a node's tasks in the background, and returns the queue of their inputs. Their last event is a NodeEnd.
type taskStarter func(own *hostpb.NodeLaunch, emit func(*hostpb.StepEvent)) *queue[*hostpb.StepInput]

// newBranch passes on the launch that has come on a link, and starts the node's own tasks.
func newBranch(
	up *session, fromManager bool, launch *hostpb.NodeLaunch, dial nodeDialer, halted <-chan struct{}, start taskStarter,
) *branch {
	b := &branch{
		index: launch.Node, far: launch.Manager != "", halted: halted, up: up, direct: fromManager, settled: make(chan struct{}),
	}
	own := launchOf(launch, &hostpb.TreeNode{Node: launch.Node, Share: launch.Share})
	b.fan = fan{lock: &b.mu, dial: dial, grant: launch.Grant, common: own}
	b.take = func(_ uint32, event *hostpb.StepEvent) { b.sendUp(event) }
	b.moved = func() { b.report(false) }
	b.troubled = func(trouble *hostpb.LinkTrouble) {
		b.sendOwn(&hostpb.StepEvent{Event: &hostpb.StepEvent_Trouble{Trouble: trouble}})
	}
	manager := launch.Manager
	if fromManager {
		manager = up.caller.peer
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, part := range divide(launch.Below, launch.TreeWidth) {
		b.call(part, manager, false)
	}
	b.tasks = start(own, b.fromTasks)
	return b
}

// adopt moves the branch to a link from the manager, unless it is too late.
func (b *branch) adopt(up *session) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.over || b.direct {
		return false
	}
	b.dropLink()
	b.up, b.direct = up, true
	close(b.settled)
	b.obey(&hostpb.StepInput{Node: step.AllNodes, Input: &hostpb.StepInput_Resend{Resend: true}})
	b.report(true)
	return true
}

// serve takes the inputs from one of the branch's links. It reports whether that was the last, so that the branch is over.
func (b *branch) serve(up *session) (last bool) {
	receiveAll(up.Link, func(input *hostpb.StepInput) {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.up == up && !b.over {
			b.route(input)
		}
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.up != up {
		return false
	}
	b.up = nil
	if !b.direct && !b.over {
		// The keeper above has gone, which is no reason for the tasks to end.
		b.mu.Unlock()
		select {
		case <-b.settled:
		case <-time.After(reconnectTimeout):
		}
		b.mu.Lock()
		if b.direct {
			return false
		}
	}
	b.end()
	return true
}

// disturbed reports whether a branch that is over may be launched again, by the manager or by the keeper that was above it.
func (b *branch) disturbed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.direct || !b.orderly
}

// end kills the node's tasks, and lets go of the nodes below. Unless they have heard that the step is over, they await adoption.
func (b *branch) end() {
	if b.over {
		return
	}
	b.over, b.events = true, outgoing[*hostpb.StepEvent]{}
	if !b.direct {
		close(b.settled)
	}
	b.unlinkAll()
	// Nobody reads the output any more, so the tasks must not wait for credit to send it.
	b.tasks.push(&hostpb.StepInput{Input: &hostpb.StepInput_Consumed{Consumed: math.MaxUint32}})
	if !closed(b.halted) {
		b.tasks.push(stopInput(&hostpb.StepStop{State: api.JobState_CANCELLED, Silent: true}))
	}
}

// route sends an input on its way. A manager of release 0.1.0 names no node, and has none below this one.
func (b *branch) route(input *hostpb.StepInput) {
	switch {
	case input.Node == step.AllNodes && input.Sequence == 0:
		b.obey(input)
	case input.Node == step.AllNodes:
		if input.Sequence > b.heard {
			b.heard, b.own.heard = input.Sequence, max(b.own.heard, input.Sequence)
			b.obey(input)
		}
		b.report(wantsAnswer(input))
	case input.Node == b.index || b.common.TreeWidth == 0:
		if b.inputs.accept(input.Sequence, input, b.acknowledge) {
			b.obey(input)
		}
	default:
		if i := slices.IndexFunc(b.peers, func(p *peer) bool { return p.leadsTo(input.Node) }); i >= 0 {
			b.peers[i].inbox.push(input)
		}
	}
}

// obey takes an input for this node, and passes it on if it is for all.
func (b *branch) obey(input *hostpb.StepInput) {
	all := input.Node == step.AllNodes
	if all {
		b.sendAll(input)
	}
	switch in := input.Input.(type) {
	case *hostpb.StepInput_Received:
		b.events.acknowledge(in.Received)
	case *hostpb.StepInput_Resend:
		for _, event := range b.events.kept {
			b.sendUp(event)
		}
	case *hostpb.StepInput_Unlink:
		b.unlink(in.Unlink)
		b.report(false)
	case *hostpb.StepInput_Grant:
		b.grant = in.Grant
	case *hostpb.StepInput_Probe:
	case *hostpb.StepInput_Over:
		b.orderly = all
		b.end()
	default:
		b.tasks.push(input)
	}
}

func (b *branch) acknowledge(number uint64) {
	b.sendUp(&hostpb.StepEvent{Origin: &hostpb.EventOrigin{Node: b.index}, Event: &hostpb.StepEvent_Received{Received: number}})
}

func (b *branch) fromTasks(event *hostpb.StepEvent) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if taken, ok := event.Event.(*hostpb.StepEvent_StdinTaken); ok {
		b.own.taken = max(b.own.taken, taken.StdinTaken)
		b.report(false)
		return
	}
	b.sendOwn(event)
	if event.GetNodeEnd() != nil {
		b.own = finished
		b.report(false)
	}
}

func (b *branch) sendOwn(event *hostpb.StepEvent) {
	if b.over {
		return
	}
	event = &hostpb.StepEvent{Node: event.Node, Event: event.Event}
	if b.far {
		event.Origin = &hostpb.EventOrigin{Node: b.index, Sequence: b.events.next()}
		b.events.keep(event)
	}
	b.sendUp(event)
	if b.events.bytes > maxBacklog {
		b.end()
		b.dropLink()
	}
}

// sendUp sends an event if there is a link. If not, the node that it began at sends it again.
func (b *branch) sendUp(event *hostpb.StepEvent) {
	if b.up == nil || b.over {
		return
	}
	if b.up.Send(event); b.up.Backlog() > maxBacklog {
		b.dropLink()
	}
}

func (b *branch) dropLink() {
	if b.up != nil {
		b.up.Close()
		b.up.wake()
	}
}

// report sends up the progress of this node and those below it, if that has changed or an answer is due.
func (b *branch) report(always bool) {
	if now := b.own.least(b.progress()); always || now != b.reported {
		b.reported = now
		b.sendUp(&hostpb.StepEvent{Heard: now.heard, Event: &hostpb.StepEvent_StdinTaken{StdinTaken: now.taken}})
	}
}
