package admit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// The reasons for which the cluster sets a node down.
const (
	notResponding     = "Not responding"
	rebootedUnderJobs = "Node unexpectedly rebooted"
)

// putNodes logs changed records. A node that is in service has no reason not to be.
func (t *turn) putNodes(nodes ...*storepb.Node) {
	t.changeNodes(&storepb.NodeChange{Put: nodes})
}

func (t *turn) changeNodes(change *storepb.NodeChange) {
	for _, n := range change.Put {
		if !n.Down && !n.Drain && !n.Silent && n.Reboot == nil && n.Power.GetRequest() != api.PowerRequest_POWER_DOWN {
			n.Reason, n.ReasonUser, n.ReasonUid, n.ReasonTime = "", "", 0, 0
		}
	}
	if len(change.Put)+len(change.Remove) > 0 {
		t.add(&storepb.Action{Kind: &storepb.Action_Nodes{Nodes: change}})
	}
}

// setReason notes why a node is out of service. With no owner, the cluster itself took it out.
func (b *batch) setReason(n *storepb.Node, reason string, by *api.Owner) {
	n.Reason, n.ReasonUser, n.ReasonUid, n.ReasonTime = reason, cmp.Or(by.GetUser(), "root"), by.GetUid(), b.now
}

// attach has a host that is answering serve a node.
func (b *batch) attach(n *storepb.Node, host *api.Host, cfg *api.Config, configured *api.NodeSpec) {
	if n.Silent && n.Reason == notResponding && cfg.NodePolicy.GetReturnToService() != 0 || n.Reason == rebootedUnderJobs {
		n.Down = false
	}
	if n.Reboot.GetIssued() != 0 && b.rebooted(host) {
		finishReboot(n)
	}
	if strings.HasPrefix(n.Reason, node.Unkillable) && b.rebooted(host) {
		n.Drain = false
	}
	n.Host, n.Silent, n.LastBusy = host.Name, false, cmp.Or(n.LastBusy, b.now)
	b.wake(n, cfg)
	b.fitToMachine(n, host, cfg, configured)
}

// fitToMachine gives a node the hardware that its host has, and has it drained while that is far too little.
func (b *batch) fitToMachine(n *storepb.Node, host *api.Host, cfg *api.Config, configured *api.NodeSpec) {
	if cfg.Mode == api.Mode_EMULATED || host.GetMachine() == nil {
		return
	}
	actual, shortfall := adopt(cfg, configured, host.Machine)
	if n.Spec != nil {
		actual.Weight, actual.Features = n.Spec.Weight, n.Spec.Features // scontrol may have changed them
		actual.Address, actual.Hostname = n.Spec.Address, n.Spec.Hostname
	}
	n.Spec = actual
	if proto.Equal(actual, configured) {
		n.Spec = nil
	}
	if node.IsShortfall(n.Reason) && n.Reason != shortfall {
		n.Drain = false // any other shortfall drains it again
	}
	if shortfall != "" && !n.Drain {
		n.Drain = true
		b.setReason(n, shortfall, nil)
	}
	if shortfall == "" && actual.MemoryMib < configured.MemoryMib && n.Comment == "" {
		n.Comment = fmt.Sprintf("RealMemory is %d MB as found, not %d MB as configured", actual.MemoryMib, configured.MemoryMib)
	}
}

func (b *batch) silence(n *storepb.Node) {
	n.Silent = true
	b.takeDown(n, notResponding)
}

// takeDown leaves a node that is already out of service with the reason that it has.
func (b *batch) takeDown(n *storepb.Node, reason string) {
	if n.Reason == "" || n.Reboot != nil && !n.Down && !n.Drain {
		n.Down = true
		b.setReason(n, reason, nil)
	}
}

// noteTroubles drains the nodes that a host has trouble with, and lets back those that have recovered.
// It reports false, and does nothing, if another request of the batch has changed the host's nodes.
func (t *turn) noteTroubles(host string, troubles []*hostpb.Trouble) bool {
	var claims []claim
	for _, trouble := range troubles {
		if t.state.Node(trouble.Node).GetHost() == host {
			claims = append(claims, claim{claimNode, trouble.Node})
		}
	}
	if !t.claim(claims...) {
		return false
	}
	var nodes []*storepb.Node
	byName := map[string]*storepb.Node{}
	for _, c := range claims {
		if byName[c.name] == nil {
			byName[c.name] = t.state.StoredNode(c.name)
			nodes = append(nodes, byName[c.name])
		}
	}
	for _, trouble := range troubles {
		switch n := byName[trouble.Node]; {
		case n == nil:
		case trouble.Reason == node.ShutDown && !node.Powered(n.Power): // it was told to, and must be woken for the next job
		case strings.HasPrefix(trouble.Reason, node.RebootFailed):
			t.giveUpReboot(n, " : "+trouble.Reason)
		case trouble.Over && n.Reason == trouble.Reason:
			n.Drain = false
		case trouble.Over:
		case n.Down && !n.Drain: // it is out of service for an administrator's reason
		// A drain that would end by itself gives way to one that must last, such as a failed Epilog's.
		case !n.Drain, strings.HasPrefix(n.Reason, node.SelfCheck) && !strings.HasPrefix(trouble.Reason, node.SelfCheck):
			n.Drain = true
			t.setReason(n, trouble.Reason, nil)
		}
	}
	t.spend(len(nodes))
	t.putNodes(nodes...)
	return true
}

// UpdateNodes makes a request to drain, resume or otherwise change nodes.
func UpdateNodes(call Call, req *api.UpdateNodesRequest) *Request {
	return changeCluster(call, func(t *turn) error {
		names, err := t.state.FindNodes(req.Nodes)
		if err != nil {
			return err
		}
		if req.Action == api.NodeAction_NODE_REBOOT || req.Action == api.NodeAction_NODE_CANCEL_REBOOT {
			names = t.withHostMates(names)
		}
		places, err := placesOf(req, names)
		err = cmp.Or(t.checkOwnNodes(call.Host, req, names), err, t.checkNodeUpdate(req, names), t.checkReboot(req, names),
			t.checkPower(req))
		if err != nil {
			return err
		}
		by := call.Owner
		if call.Host != "" {
			by = nil // root, whom a guest's Owner does not name
		}
		nodes := make([]*storepb.Node, len(names))
		for i, name := range names {
			nodes[i] = t.state.StoredNode(name)
			updateNode(nodes[i], t.state.Node(name).Spec, req)
			places[name].apply(nodes[i], t.state.Node(name).Spec)
			dropMissingGPUs(nodes[i])
			t.updateReboot(nodes[i], req, by)
			t.updatePower(nodes[i], req, by)
			if req.Reason != "" && req.Action != api.NodeAction_NODE_REBOOT {
				t.setReason(nodes[i], req.Reason, by)
			}
		}
		t.putNodes(nodes...)
		switch {
		case req.Action == api.NodeAction_NODE_DOWN:
			t.answered, t.request.decide = false, failJobsOn(names, "its node was set down: "+req.Reason)
		case req.Action == api.NodeAction_NODE_REBOOT && req.Reboot.GetForce():
			t.answered, t.request.decide = false, failJobsOn(names, "its node was rebooted by force")
		case req.Action == api.NodeAction_NODE_POWER_DOWN_FORCE:
			t.answered, t.request.decide = false, failJobsOn(names, "its node was powered down by force")
		}
		return nil
	})
}

// checkOwnNodes keeps root on a compute host to the state, reason and comment of that host's nodes. With features or a weight,
// a host could draw other people's jobs to itself.
func (b *batch) checkOwnNodes(host string, req *api.UpdateNodesRequest, names []string) error {
	foreign := slices.IndexFunc(names, func(name string) bool { return b.state.Node(name).Host != host })
	switch {
	case host == "":
	case foreign >= 0:
		return fault.Hintf(fault.InvalidUser, "%s is not an admin host, and %s is not its node", host, names[foreign])
	case req.Weight != nil || req.Features != nil:
		return fault.Hintf(fault.InvalidUser, "%s is not an admin host, so it cannot set a weight or features", host)
	case req.Addresses+req.Hostnames != "" || req.Action == api.NodeAction_NODE_POWER_UP:
		return fault.Hintf(fault.InvalidUser, "%s is not an admin host, so it cannot move a node or power one up", host)
	}
	return nil
}

// maxNodeTextBytes bounds what one update may write into the records of nodes: its texts, times the nodes.
const maxNodeTextBytes = 32 << 20

func (b *batch) checkNodeUpdate(req *api.UpdateNodesRequest, names []string) error {
	takesOut := req.Action == api.NodeAction_NODE_DRAIN || req.Action == api.NodeAction_NODE_DOWN
	takenOut := func(name string) bool {
		n := b.state.Node(name)
		return n.Down || n.Drain || !node.Powered(n.Power) || n.Power.GetRequest() != api.PowerRequest_NO_POWER_REQUEST
	}
	text := len(req.Reason) + len(req.GetComment()) + len(req.GetFeatures())
	switch {
	case takesOut && req.Reason == "":
		return fault.New("You must specify a reason when DOWNING or DRAINING a node. Request denied")
	case req.Action == api.NodeAction_NODE_RESUME && !slices.ContainsFunc(names, takenOut):
		return fault.Hintf("Invalid node state transition", "%s is neither down nor drained", hostlist.Fold(names))
	case text*len(names) > maxNodeTextBytes:
		return fault.Hintf(fault.TooLarge,
			"%d bytes of reason, comment and features on each of %d nodes pass the limit of %d MiB in all",
			text, len(names), maxNodeTextBytes>>20)
	}
	return nil
}

func updateNode(n *storepb.Node, spec *api.NodeSpec, req *api.UpdateNodesRequest) {
	switch req.Action {
	case api.NodeAction_NODE_DRAIN:
		n.Drain = true
	case api.NodeAction_NODE_DOWN:
		n.Down = true
	case api.NodeAction_NODE_RESUME, api.NodeAction_NODE_IDLE:
		n.Down, n.Drain = false, false
	case api.NodeAction_NODE_UNDRAIN:
		n.Drain = false
	}
	if req.Comment != nil {
		n.Comment = *req.Comment
	}
	if req.Weight != nil || req.Features != nil {
		n.Spec = proto.CloneOf(spec)
	}
	if req.Weight != nil {
		n.Spec.Weight = *req.Weight
	}
	if req.Features != nil {
		n.Spec.Features = strings.FieldsFunc(*req.Features, func(r rune) bool { return r == ',' })
	}
}

// jobsOn yields the jobs that hold some of the named nodes, in order of id, each with the names of those that it holds.
func (b *batch) jobsOn(names []string) func(yield func(*api.Job, []string) bool) {
	wanted := map[string]bool{}
	for _, name := range names {
		if b.state.Ledger().JobsOn(name) > 0 {
			wanted[name] = true
		}
	}
	return func(yield func(*api.Job, []string) bool) {
		if len(wanted) == 0 {
			return
		}
		for _, j := range b.state.Allocated() {
			var held []string
			for _, share := range j.Allocation.Shares {
				if wanted[share.Node] {
					held = append(held, share.Node)
				}
			}
			if len(held) > 0 && !yield(j, held) {
				return
			}
		}
	}
}

// failJobsOn ends the jobs on nodes that have been set down, some in each turn. The request is answered only after the last,
// so that a repeat after a change of leader does the rest.
func failJobsOn(names []string, cause string) func(*turn) (bool, error) {
	type loss struct {
		id, run uint32
		nodes   []string
	}
	var losses []loss
	var found bool
	return func(t *turn) (bool, error) {
		if !found {
			for j, held := range t.jobsOn(names) {
				losses = append(losses, loss{j.Id, j.Run, held})
			}
			found = true
		}
		var edits []*storepb.JobEdit
		for ; len(losses) > 0 && !t.exhausted(); losses = losses[1:] {
			t.spend(1)
			if j := t.state.Job(losses[0].id); j != nil && j.Run == losses[0].run && job.Active(j) {
				lose := &storepb.NodeLoss{Nodes: losses[0].nodes, End: t.nodeFailure(j, cause)}
				edits = append(edits, &storepb.JobEdit{Id: j.Id, Run: j.Run, Transition: &storepb.JobEdit_Lose{Lose: lose}})
			}
		}
		if len(edits) > 0 {
			t.add(editsAction(edits...))
		}
		return len(losses) == 0, nil
	}
}
