package keeper

import (
	"context"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// answerTime is how long a keeper with others below it may take to answer a signal or a stop, before it is bypassed. To bypass
// one that is only slow loses nothing, and costs the manager a few more links.
const answerTime = 3 * time.Second

// nodeDialer reaches the keeper of another host's node.
type nodeDialer = func(ctx context.Context, grant []byte, node string) (net.Conn, error)

// fan is one keeper's links to those just below it in a step's tree. Its owner's lock guards it, and is held in the callbacks.
type fan struct {
	lock  sync.Locker
	dial  nodeDialer
	grant []byte
	// common is what the launches of all the step's nodes share.
	common *hostpb.NodeLaunch
	peers  []*peer

	// take is given the events from below, each with the index of the node that it began at.
	take func(origin uint32, event *hostpb.StepEvent)
	// troubled is told of a link that has ended or fallen silent, and moved that the progress may have changed.
	troubled func(*hostpb.LinkTrouble)
	moved    func()
}

// peer is the link to one node's keeper.
type peer struct {
	// nodes are that one, and then those below it.
	nodes []*hostpb.TreeNode
	// inbox holds what is sent before the link is up. Pushing nil ends the link in good order, and hangUp ends it at once.
	inbox  queue[*hostpb.StepInput]
	hangUp func()
	// progress is that of all the nodes. It stays, and so holds the step's back, until the peer is unlinked.
	progress progress
	// silence runs while an answer is due.
	silence  *time.Timer
	unlinked bool
}

// progress is how far the slowest of some nodes has come: the bytes of input that its tasks have taken, and the number of the
// last input for all that it has.
type progress struct{ taken, heard uint64 }

// finished is the progress of nodes whose tasks have ended.
var finished = progress{math.MaxUint64, math.MaxUint64}

func (p progress) least(q progress) progress {
	return progress{min(p.taken, q.taken), min(p.heard, q.heard)}
}

func (p *peer) index() uint32 { return p.nodes[0].Node }

func (p *peer) leadsTo(node uint32) bool {
	return node >= p.index() && node <= p.nodes[len(p.nodes)-1].Node
}

// divide splits nodes into at most width even parts, or with 0 into single nodes. The first of each part passes the step on to
// the rest. Neighbours in the job's order stay together, as they mostly share a switch.
func divide(nodes []*hostpb.TreeNode, width uint32) (parts [][]*hostpb.TreeNode) {
	count := len(nodes)
	if width > 0 {
		count = min(count, int(width))
	}
	for i := range count {
		parts = append(parts, nodes[i*len(nodes)/count:(i+1)*len(nodes)/count])
	}
	return parts
}

// launchOf returns what one node's localStep starts from.
func launchOf(common *hostpb.NodeLaunch, at *hostpb.TreeNode) *hostpb.NodeLaunch {
	return &hostpb.NodeLaunch{
		Spec: common.Spec, Step: common.Step, World: common.World, Address: common.Address, TreeWidth: common.TreeWidth,
		Node: at.Node, Share: at.Share,
	}
}

// call opens a link to the first of some nodes. manager is as in NodeLaunch, and started says that the tasks may run already.
func (f *fan) call(nodes []*hostpb.TreeNode, manager string, started bool) *peer {
	launch := launchOf(f.common, nodes[0])
	if launch.Below, launch.Manager = nodes[1:], manager; len(launch.Below) > 0 {
		launch.Grant = f.grant
	}
	ctx, hangUp := context.WithCancel(context.Background())
	p := &peer{nodes: nodes, hangUp: hangUp}
	f.peers = append(f.peers, p)
	go func() {
		cause := f.follow(ctx, p, launch, started)
		hangUp()
		p.inbox.serve(func(*hostpb.StepInput) {})
		f.lock.Lock()
		defer f.lock.Unlock()
		if !p.unlinked {
			f.troubled(&hostpb.LinkTrouble{Node: p.index(), Cause: cause})
		}
	}()
	return p
}

// follow serves a link, and returns why it has ended.
func (f *fan) follow(ctx context.Context, p *peer, launch *hostpb.NodeLaunch, started bool) (cause string) {
	node := launch.Share.GetNode()
	dial := func(ctx context.Context) (net.Conn, error) {
		f.lock.Lock()
		grant := f.grant
		f.lock.Unlock()
		return f.dial(ctx, grant, node)
	}
	// While the link is down we cannot tell whether the tasks still run. So once they have started, we try to reconnect
	// until the controller declares their node failed.
	persist := func(down time.Duration) bool { return started || down < longRunWait }
	link, err := wire.Call(ctx, dial, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Launch{Launch: launch}}, persist)
	if err != nil {
		return fmt.Sprintf("cannot reach %s: %v", node, err)
	}
	started = true
	p.inbox.serve(func(input *hostpb.StepInput) {
		switch {
		case input == nil:
			link.Finish()
		case link.Backlog() > maxBacklog:
			p.hangUp()
		default:
			link.Send(input)
		}
	})
	for {
		event := &hostpb.StepEvent{}
		if err := link.Receive(event); err != nil {
			return "the keeper of " + node + " went away"
		} else if refusal := event.GetRefused(); refusal != nil {
			return fmt.Sprintf("%s refused the step: %s", node, refusal.Message)
		}
		f.lock.Lock()
		f.receive(p, event)
		f.lock.Unlock()
	}
}

func (f *fan) receive(p *peer, event *hostpb.StepEvent) {
	if p.unlinked {
		return
	}
	p.stopWaiting()
	if taken, ok := event.Event.(*hostpb.StepEvent_StdinTaken); ok {
		p.progress = progress{max(p.progress.taken, taken.StdinTaken), max(p.progress.heard, event.Heard)}
		f.moved()
		return
	}
	origin, last := p.index(), len(p.nodes) == 1 && event.GetNodeEnd() != nil
	if event.Origin != nil {
		origin = event.Origin.Node
	}
	if p.leadsTo(origin) {
		f.take(origin, event)
	}
	if last {
		p.progress = finished
		f.moved()
	}
}

func (f *fan) progress() progress {
	least := finished
	for _, p := range f.peers {
		least = least.least(p.progress)
	}
	return least
}

func (f *fan) flooded() bool { return slices.ContainsFunc(f.peers, (*peer).flooded) }

func (p *peer) flooded() bool { return p.inbox.length() > maxQueuedInputs }

// sendAll sends an input for all nodes on every link.
func (f *fan) sendAll(input *hostpb.StepInput) {
	for _, p := range f.peers {
		f.send(p, input)
	}
}

// send sends an input for all nodes on one link, unless those that it leads to have no use for it.
func (f *fan) send(p *peer, input *hostpb.StepInput) {
	if p.progress == finished && !input.GetOver() && !input.GetResend() && input.GetGrant() == nil {
		return
	}
	p.inbox.push(input)
	if !wantsAnswer(input) || len(p.nodes) == 1 || p.silence != nil {
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(answerTime, func() {
		f.lock.Lock()
		defer f.lock.Unlock()
		if p.silence == timer {
			p.silence = nil
			f.troubled(&hostpb.LinkTrouble{Node: p.index()})
		}
	})
	p.silence = timer
}

// wantsAnswer reports whether an input must not wait behind a silent host until the controller has given that up.
func wantsAnswer(input *hostpb.StepInput) bool {
	switch input.Input.(type) {
	case *hostpb.StepInput_Stop, *hostpb.StepInput_Signal, *hostpb.StepInput_Probe:
		return true
	}
	return false
}

func (p *peer) stopWaiting() {
	if p.silence != nil {
		p.silence.Stop()
		p.silence = nil
	}
}

// unlink ends the link to a node once that has what was sent, and forgets it.
func (f *fan) unlink(node uint32) {
	if i := slices.IndexFunc(f.peers, func(p *peer) bool { return p.index() == node }); i >= 0 {
		f.peers[i].finish()
		f.peers = slices.Delete(f.peers, i, i+1)
	}
}

func (f *fan) unlinkAll() {
	for _, p := range f.peers {
		p.finish()
	}
	f.peers = nil
}

func (p *peer) finish() {
	p.unlinked = true
	p.stopWaiting()
	p.inbox.push(nil)
	time.AfterFunc(abandonDelay, p.hangUp)
}
