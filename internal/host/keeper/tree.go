package keeper

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// tree is the manager's view of the keepers of a step's other hosts. It calls at most TreeWidth of them, and each of those passes
// the step on to as many more (branch.go). Its fan's lock guards it.
//
// Only the manager mends the tree. When a keeper is lost or silent, or its node leaves the job, the manager adopts those just
// below it: it calls them itself, and each side sends again what the other may lack. So their tasks, their output and their ends
// are not affected. Only then does it have the old link dropped, whose progress has kept it from forgetting what they need.
type tree struct {
	*fan
	owner treeOwner
	host  string
	// nodes holds them by their index in StepWorld.Nodes, and all in that order.
	nodes map[uint32]*remoteNode
	all   []*remoteNode
	// deep is set if any node is far. The inputs for all are then kept until every node has them.
	deep       bool
	broadcasts outgoing[*hostpb.StepInput]
	// keptForNodes is the weight of all the nodes' own inputs.
	keptForNodes int
	adoptions    int
	closed       bool
	overflowed   bool
}

// treeOwner is the step that a tree serves.
type treeOwner interface {
	// fromTree is given each event of a node once, and in order.
	fromTree(node uint32, event *hostpb.StepEvent)
	// countTaken is called when the tree's progress may have changed.
	countTaken()
	halt(*hostpb.StepStop)
}

// remoteNode is a node of a tree.
type remoteNode struct {
	tree *tree
	// subtree is this node, and those that were below it at first.
	subtree  []*hostpb.TreeNode
	children []*remoteNode
	// parent passes on its messages. If that is nil, the manager has a link to it, which is peer.
	parent *remoteNode
	peer   *peer
	// far is set if it had a parent at first, so that its messages are numbered.
	far    bool
	inputs outgoing[*hostpb.StepInput]
	events incoming
	// ended is set once its last event has come, and gone once it has been cut from the tree.
	ended, gone bool
}

// newTree launches a step on some nodes, in order of index. host is the manager's own.
func newTree(f *fan, host string, nodes []*hostpb.TreeNode, owner treeOwner) *tree {
	t := &tree{fan: f, owner: owner, host: host, nodes: make(map[uint32]*remoteNode, len(nodes))}
	f.take, f.moved = t.receive, t.advance
	f.troubled = func(trouble *hostpb.LinkTrouble) { t.mend(nil, trouble) }
	for _, n := range t.plant(nil, nodes) {
		n.peer = f.call(n.subtree, "", false)
	}
	return t
}

// plant notes how nodes will arrange themselves below a parent, and returns its children.
func (t *tree) plant(parent *remoteNode, nodes []*hostpb.TreeNode) (children []*remoteNode) {
	for _, part := range divide(nodes, t.common.TreeWidth) {
		n := &remoteNode{tree: t, subtree: part, parent: parent, far: parent != nil}
		t.nodes[n.index()], t.all, t.deep = n, append(t.all, n), t.deep || n.far
		n.children, children = t.plant(n, part[1:]), append(children, n)
	}
	return children
}

func (n *remoteNode) index() uint32 { return n.subtree[0].Node }

// top returns the node at the end of the manager's link that leads to n.
func (n *remoteNode) top() *remoteNode {
	for n.parent != nil {
		n = n.parent
	}
	return n
}

func (n *remoteNode) flooded() bool { return n.top().peer.flooded() }

func (n *remoteNode) send(input *hostpb.StepInput) {
	t := n.tree
	if n.gone || t.closed {
		return
	}
	input = &hostpb.StepInput{Node: n.index(), Input: input.Input}
	if n.far {
		input.Sequence = n.inputs.next()
		n.inputs.keep(input)
		t.keptForNodes += weight(input)
	}
	n.top().peer.inbox.push(input)
	t.checkRoom()
}

func (t *tree) broadcast(input *hostpb.StepInput) {
	if t.closed {
		return
	}
	input = &hostpb.StepInput{Node: step.AllNodes, Input: input.Input}
	if t.deep {
		input.Sequence = t.broadcasts.next()
		t.broadcasts.keep(input)
	}
	t.sendAll(input)
	t.checkRoom()
}

// checkRoom ends a step whose tasks go on sending to nodes that take nothing, as the keeper's memory is everyone's.
func (t *tree) checkRoom() {
	if t.broadcasts.bytes+t.keptForNodes > maxBacklog && !t.overflowed {
		t.overflowed = true
		t.owner.halt(&hostpb.StepStop{
			State: api.JobState_FAILED,
			Cause: fmt.Sprintf("the step's nodes have left %d MiB of messages unread", maxBacklog>>20),
		})
	}
}

func (t *tree) setGrant(grant []byte) {
	if t.grant = grant; t.deep {
		t.broadcast(&hostpb.StepInput{Input: &hostpb.StepInput_Grant{Grant: grant}})
	}
}

func (t *tree) advance() {
	if len(t.broadcasts.kept) > 0 {
		t.broadcasts.acknowledge(t.progress().heard)
	}
	if !t.closed {
		t.owner.countTaken()
	}
}

func (t *tree) receive(origin uint32, event *hostpb.StepEvent) {
	n := t.nodes[origin]
	if n == nil || n.gone || !n.events.accept(event.Origin.GetSequence(), event, n.acknowledge) {
		return
	}
	event.Origin = nil
	switch e := event.Event.(type) {
	case *hostpb.StepEvent_Received:
		t.keptForNodes -= n.inputs.bytes
		n.inputs.acknowledge(e.Received)
		t.keptForNodes += n.inputs.bytes
	case *hostpb.StepEvent_Trouble:
		t.mend(n, e.Trouble)
	default:
		n.ended = n.ended || event.GetNodeEnd() != nil
		t.owner.fromTree(origin, event)
	}
}

func (n *remoteNode) acknowledge(number uint64) {
	n.top().peer.inbox.push(&hostpb.StepInput{Node: n.index(), Input: &hostpb.StepInput_Received{Received: number}})
}

// mend acts on what a parent, or with nil the manager, has found of one of its links.
// If the child has been adopted since, that is no news.
func (t *tree) mend(parent *remoteNode, trouble *hostpb.LinkTrouble) {
	switch n := t.nodes[trouble.GetNode()]; {
	case n == nil || n.parent != parent:
	case trouble.GetCause() == "":
		n.bypass()
	default:
		n.abandon(clip(trouble.Cause))
	}
}

// bypass makes the step go on without the node's passing anything on.
func (n *remoteNode) bypass() {
	if n.ended {
		n.abandon("")
		return
	}
	n.adoptChildren()
}

// abandon cuts a node from the tree. Unless its tasks have ended, it counts as lost.
func (n *remoteNode) abandon(cause string) {
	t := n.tree
	if n.gone || t.closed {
		return
	}
	n.send(&hostpb.StepInput{Input: &hostpb.StepInput_Over{Over: true}})
	n.gone = true
	n.adoptChildren()
	n.unlink()
	n.lose(cause)
	t.advance()
}

func (n *remoteNode) lose(cause string) {
	if !n.ended {
		n.ended = true
		n.tree.owner.fromTree(n.index(), lostEvent(cause))
	}
}

func (n *remoteNode) unlink() {
	if n.parent == nil {
		n.tree.unlink(n.index())
	} else {
		n.parent.send(&hostpb.StepInput{Input: &hostpb.StepInput_Unlink{Unlink: n.index()}})
	}
}

func (n *remoteNode) adoptChildren() {
	t := n.tree
	for _, child := range n.children {
		if child.parent == nil || child.gone || t.closed {
			continue
		}
		child.unlink()
		child.parent, child.peer = nil, t.call(child.subtree, t.host, true)
		t.adoptions++
		for _, input := range t.broadcasts.kept {
			t.fan.send(child.peer, input)
		}
		// Backwards, so that a node hears that it is over before its parent drops the link to it.
		for _, at := range slices.Backward(child.subtree) {
			if below := t.nodes[at.Node]; below.top() == child {
				for _, input := range below.inputs.kept {
					child.peer.inbox.push(input)
				}
			}
		}
	}
}

// abandonAll closes the tree, and counts each node that has not ended as lost.
func (t *tree) abandonAll(cause func(node string) string) {
	t.close()
	for _, n := range t.all {
		n.lose(cause(n.subtree[0].Share.Node))
	}
}

// close ends every link. The nodes kill whatever tasks they still have.
func (t *tree) close() {
	if t.deep {
		t.broadcast(&hostpb.StepInput{Input: &hostpb.StepInput_Over{Over: true}})
	}
	t.closed = true
	t.unlinkAll()
}
