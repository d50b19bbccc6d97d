package admit

import (
	"cmp"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A reboot is requested, then issued once the host has no job, and over when the host says hello with another boot id.
// Each stage is in the node's record, so a new leader goes on from there, and no host is rebooted twice for one request.

// Slurm's reasons for a node that is to reboot, and what it adds to them.
const (
	rebootRequested = "reboot requested"
	rebootASAP      = "Reboot ASAP"
	rebootIssued    = " : reboot issued"
	rebootTimedOut  = " : reboot timed out"
	rebootComplete  = " : reboot complete"
)

const notSupported fault.Kind = "Requested operation not supported on this system"

// withHostMates adds the other nodes of the same hosts, since those go down with them.
func (b *batch) withHostMates(names []string) []string {
	if b.state.Config().Mode != api.Mode_SITE {
		return names
	}
	all := slices.Clone(names)
	for _, name := range names {
		for _, spec := range b.state.NodesOf(b.state.Node(name).Host) {
			all = append(all, spec.Name)
		}
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func (b *batch) checkReboot(req *api.UpdateNodesRequest, names []string) error {
	cfg := b.state.Config()
	awaits := func(name string) bool { return node.AwaitsReboot(b.state.Node(name).Reboot) }
	switch {
	case req.Action == api.NodeAction_NODE_CANCEL_REBOOT && !slices.ContainsFunc(names, awaits):
		return fault.Hintf("Invalid node state transition", "no reboot is requested there, or it has been issued already")
	case req.Action != api.NodeAction_NODE_REBOOT:
	case !node.Shared(cfg) && cfg.Mode != api.Mode_EMULATED:
		return fault.Hintf(notSupported, "only the hosts of a site are rebooted; reboot this one yourself")
	case cfg.Mode == api.Mode_SITE && cfg.NodePolicy.GetRebootProgram() == "":
		return fault.Hintf(notSupported, "slurm.conf has no RebootProgram; set it to /sbin/reboot, say")
	}
	return nil
}

// requestReboot leaves a node alone that has one under way, or that will boot anyway when it is powered up.
func (b *batch) requestReboot(n *storepb.Node, req *api.UpdateNodesRequest, by *api.Owner) {
	if node.Rebooting(n.Reboot) || node.AwaitsReboot(n.Reboot) && !req.Reboot.GetForce() || !node.Powered(n.Power) {
		return
	}
	drains := req.Reboot.GetAsap() || req.Reboot.GetForce()
	if n.Reboot.GetIssued() != 0 { // an earlier one timed out, and this is another try
		n.Reason, _, _ = strings.Cut(n.Reason, rebootIssued)
	}
	n.Reboot = &api.Reboot{
		Next: req.Reboot.GetNext(), Drained: n.Reboot.GetDrained() || drains && !n.Drain,
		WasDown: n.Reboot.GetWasDown() || n.Down && n.Reboot.GetIssued() == 0,
	}
	// A node that was drained for another cause must not come back for having been rebooted.
	if n.Reboot.Drained && n.Reboot.Next == api.AfterReboot_REBOOT_KEEP {
		n.Reboot.Next = api.AfterReboot_REBOOT_UNDRAIN
	}
	n.Drain = n.Drain || drains
	switch {
	case req.Reason != "":
		b.setReason(n, req.Reason, by)
	case n.Reason == "" && drains:
		b.setReason(n, rebootASAP, by)
	case n.Reason == "":
		b.setReason(n, rebootRequested, by)
	}
}

// updateReboot does what an update of a node means for its reboot.
func (b *batch) updateReboot(n *storepb.Node, req *api.UpdateNodesRequest, by *api.Owner) {
	resumes := req.Action == api.NodeAction_NODE_RESUME || req.Action == api.NodeAction_NODE_IDLE
	switch {
	case req.Action == api.NodeAction_NODE_REBOOT:
		b.requestReboot(n, req, by)
	case n.Reboot == nil:
	case req.Action == api.NodeAction_NODE_CANCEL_REBOOT && node.AwaitsReboot(n.Reboot):
		n.Drain, n.Reboot = n.Drain && !n.Reboot.Drained, nil
	case resumes && n.Reboot.Issued != 0:
		n.Reboot = nil
	case resumes:
		n.Reboot = &api.Reboot{Next: n.Reboot.Next}
	case req.Action == api.NodeAction_NODE_DRAIN, req.Action == api.NodeAction_NODE_DOWN:
		// This is the later word, so the node does not return when the host does.
		n.Reboot = proto.CloneOf(n.Reboot)
		n.Reboot.Drained, n.Reboot.WasDown = false, n.Reboot.WasDown || req.Action == api.NodeAction_NODE_DOWN
		if n.Reboot.Next != api.AfterReboot_REBOOT_DOWN {
			n.Reboot.Next = api.AfterReboot_REBOOT_KEEP
		}
	}
}

// giveUpReboot stops expecting a node's host back, and adds to its reason.
func (b *batch) giveUpReboot(n *storepb.Node, why string) {
	if node.Rebooting(n.Reboot) {
		n.Reboot = proto.CloneOf(n.Reboot)
		n.Reboot.TimedOut, n.Reason, n.ReasonTime = true, n.Reason+why, b.now
	}
}

// finishReboot is for a node whose host has come back. One that came back late is treated the same: it is as good a node.
func finishReboot(n *storepb.Node) {
	r := n.Reboot
	n.Reason, _, _ = strings.Cut(n.Reason, rebootIssued)
	n.Down, n.Reboot = r.WasDown, nil
	switch r.Next {
	case api.AfterReboot_REBOOT_RESUME:
		n.Down, n.Drain = false, false
	case api.AfterReboot_REBOOT_UNDRAIN:
		n.Drain = false
	case api.AfterReboot_REBOOT_DOWN:
		n.Down, n.Drain, n.Reason = true, n.Drain && !r.Drained, n.Reason+rebootComplete
	}
}

// Reboots is what is to be done about the requested reboots at some time.
type Reboots struct {
	// Pending says that some are requested or under way.
	Pending bool
	// Issue and TimeOut name nodes.
	Issue, TimeOut []string
	// Next is when the next one times out, or 0.
	Next int64
}

// DueReboots looks at every node. Controllers are rebooted one at a time, so that the rest keep their majority.
func DueReboots(s *state.State, now int64, isController func(s *state.State, host string) bool) (due Reboots) {
	timeout := cmp.Or(s.Config().NodePolicy.GetResumeTimeout(), node.DefaultResumeTimeout)
	var awaiting []*api.Node
	var controllerAway string
	for _, n := range s.NodeRecords() {
		due.Pending = due.Pending || node.AwaitsReboot(n.Reboot) || node.Rebooting(n.Reboot)
		if n.Reboot.GetIssued() != 0 && isController(s, n.Host) {
			controllerAway = n.Host
		}
		switch {
		case node.AwaitsReboot(n.Reboot):
			awaiting = append(awaiting, n)
		case !node.Rebooting(n.Reboot) || timeout < 0:
		case n.Reboot.Issued+timeout <= now:
			due.TimeOut = append(due.TimeOut, n.Spec.Name)
		default:
			due.Next = units.Earliest(due.Next, n.Reboot.Issued+timeout)
		}
	}
	emulated := s.Config().Mode == api.Mode_EMULATED
	for _, n := range awaiting {
		busy := s.Ledger().JobsOn(n.Spec.Name) > 0 || !emulated && len(s.JobsOn(n.Host)) > 0
		if busy || n.Host == "" || n.Silent {
			continue
		}
		if isController(s, n.Host) {
			if controllerAway = cmp.Or(controllerAway, n.Host); controllerAway != n.Host {
				continue
			}
		}
		due.Issue = append(due.Issue, n.Spec.Name)
	}
	return due
}

// TendReboots makes a request to do what DueReboots says. It is decided alone, so that no job starts on a node meanwhile.
func TendReboots(isController func(s *state.State, host string) bool) *Request {
	return newRequest(Call{}, phaseAlone, func(t *turn) (bool, error) {
		s := t.state
		due := DueReboots(s, t.now, isController)
		var nodes []*storepb.Node
		for _, name := range due.Issue {
			n := s.StoredNode(name)
			n.Reboot = proto.CloneOf(n.Reboot)
			n.Reboot.Issued = t.now
			n.Down, n.Reason, n.ReasonTime = true, n.Reason+rebootIssued, t.now
			if s.Config().Mode == api.Mode_EMULATED {
				finishReboot(n) // there is no machine to restart
			}
			nodes = append(nodes, n)
		}
		for _, name := range due.TimeOut {
			n := s.StoredNode(name)
			t.giveUpReboot(n, rebootTimedOut)
			nodes = append(nodes, n)
		}
		t.spend(1 + len(nodes))
		t.putNodes(nodes...)
		return true, nil
	})
}
