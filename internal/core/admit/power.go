package admit

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/power"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// PowerOutlook is what a leader knows for power saving, beyond the state.
type PowerOutlook struct {
	Policy *power.Policy
	// Planned has the time of the first start that the scheduler plans on each node.
	Planned map[string]int64
	// Since stands in for the time at which a node that has never had a host fell idle.
	Since int64
}

// Due says what power saving is to do at a time.
func (o PowerOutlook) Due(s *state.State, now int64) power.Due {
	held := map[string]*api.Reservation{}
	for _, r := range s.Reservations() {
		if len(o.Policy.ExcludedStates) > 0 && reservation.During(r, now, now+1) {
			for _, name := range nodesOf(r) {
				if !held[name].GetMaintenance() {
					held[name] = r
				}
			}
		}
	}
	return o.Policy.Decide(func(yield func(power.Node) bool) {
		for n, lastBusy := range s.EachNode {
			name := n.Spec.Name
			if !yield(power.Node{
				Node: n, IdleSince: cmp.Or(lastBusy, o.Since), Busy: s.Ledger().JobsOn(name) > 0, Planned: o.Planned[name],
				Reserved: held[name] != nil, Maintenance: held[name].GetMaintenance(),
			}) {
				return
			}
		}
	}, now)
}

// TendPower makes a request to record what is due, and writes that in done. The leader runs the programs only once it has been
// committed, so that none runs twice for a node, whoever leads next. It is decided alone, so that no job starts meanwhile.
func TendPower(outlook PowerOutlook, done *power.Due) *Request {
	return newRequest(Call{}, phaseAlone, func(t *turn) (bool, error) {
		if !node.SavesPower(t.state.Config()) {
			return true, nil
		}
		*done = outlook.Due(t.state, t.now)
		var nodes []*storepb.Node
		move := func(names []string, to api.PowerState, also func(*storepb.Node)) {
			for _, name := range names {
				n := t.state.StoredNode(name)
				also(n)
				n.Power, nodes = power.Record(n.Power, to, t.now), append(nodes, n)
			}
		}
		move(done.Suspend, api.PowerState_POWERING_DOWN, func(n *storepb.Node) {
			n.Host, n.Silent = cmp.Or(n.Host, expectedHost(t.state.Node(n.Name).Spec)), false
			if n.Drain = n.Drain && !n.Power.GetDrained(); outlook.Policy.IdleOnSuspend {
				n.Down, n.Drain = false, false
			}
		})
		move(done.Asleep, api.PowerState_POWERED_DOWN, func(n *storepb.Node) { t.forgetInstance(n) })
		move(done.Resume, api.PowerState_POWERING_UP, func(*storepb.Node) {})
		move(done.Failed, api.PowerState_POWERED_DOWN, func(n *storepb.Node) {
			if !n.Down {
				n.Down = true
				t.setReason(n, node.ResumeFailed, nil)
			}
		})
		t.spend(1 + len(nodes))
		t.putNodes(nodes...)
		for _, name := range done.Failed {
			t.takeBackStarts(t.state.Node(name).Host)
		}
		return true, nil
	})
}

// expectedHost is the name under which a node's host will most likely join. A job's share needs one before it has.
func expectedHost(spec *api.NodeSpec) string { return cmp.Or(spec.Hostname, spec.Name) }

// forgetInstance has a cloud's node that is powered down be what was declared again, since its next machine is another.
func (b *batch) forgetInstance(n *storepb.Node) {
	declared := b.state.DeclaredNode(n.Name)
	if !declared.Cloud {
		return
	}
	if n.Instance = nil; n.Spec != nil {
		n.Spec = proto.CloneOf(n.Spec)
		n.Spec.Address, n.Spec.Hostname = declared.Address, declared.Hostname
	}
	if n.Host != n.Name {
		n.Host = expectedHost(declared)
	}
}

// takeBackStarts has the jobs that are configuring on a host wait again.
func (t *turn) takeBackStarts(host string) {
	var edits []*storepb.JobEdit
	for _, j := range t.state.ConfiguringOn(host) {
		lose := &storepb.NodeLoss{End: &storepb.Ending{}}
		edits = append(edits, &storepb.JobEdit{Id: j.Id, Run: j.Run, Transition: &storepb.JobEdit_Lose{Lose: lose}})
	}
	if len(edits) > 0 {
		t.spend(len(edits))
		t.add(editsAction(edits...))
	}
}

// wake is for a node whose host has said hello. One that is on its way down has only lost its link for a moment.
func (b *batch) wake(n *storepb.Node, cfg *api.Config) {
	if node.Powered(n.Power) || n.Power.State == api.PowerState_POWERING_DOWN {
		return
	}
	n.Power = power.Record(n.Power, api.PowerState_POWERED_UP, b.now)
	if n.Reason == node.ResumeFailed && cfg.NodePolicy.GetReturnToService() == 2 {
		n.Down = false
	}
}

// followPolicy has a node's record suit a configuration. A cloud's new node begins powered down. With no power saving, nothing
// would wake one that is, so it is only a node that does not answer.
func (b *batch) followPolicy(n *storepb.Node, spec *api.NodeSpec, cfg *api.Config) {
	switch saves := node.SavesPower(cfg); {
	case saves && spec.Cloud && n.Host == "":
		n.Host, n.Power, n.LastBusy = expectedHost(spec), &api.Power{State: api.PowerState_POWERED_DOWN}, b.now
	case saves:
	case node.Powered(n.Power):
		n.Power = nil
	default:
		n.Power = nil
		b.silence(n)
	}
}

var powerActions = []api.NodeAction{
	api.NodeAction_NODE_POWER_UP, api.NodeAction_NODE_POWER_DOWN,
	api.NodeAction_NODE_POWER_DOWN_ASAP, api.NodeAction_NODE_POWER_DOWN_FORCE,
}

func (b *batch) checkPower(req *api.UpdateNodesRequest) error {
	if slices.Contains(powerActions, req.Action) && !node.SavesPower(b.state.Config()) {
		return fault.Hintf(notSupported, "power saving is for a site whose slurm.conf has SuspendProgram and ResumeProgram")
	}
	return nil
}

// updatePower does what an update of a node means for its power.
func (b *batch) updatePower(n *storepb.Node, req *api.UpdateNodesRequest, by *api.Owner) {
	resumes := req.Action == api.NodeAction_NODE_RESUME || req.Action == api.NodeAction_NODE_IDLE
	takesOut := req.Action == api.NodeAction_NODE_DRAIN || req.Action == api.NodeAction_NODE_DOWN
	if !slices.Contains(powerActions, req.Action) && (n.Power == nil || !resumes && !takesOut) {
		return
	}
	p := proto.CloneOf(cmp.Or(n.Power, &api.Power{}))
	switch n.Power = p; {
	case takesOut: // this is the later word, so the drain outlasts the powering down
		p.Drained = false
	case resumes:
		p.Request, p.Drained = api.PowerRequest_NO_POWER_REQUEST, false
		if p.State == api.PowerState_POWERING_DOWN {
			p.State = api.PowerState_POWERED_DOWN
		}
	case req.Action == api.NodeAction_NODE_POWER_UP:
		n.Drain, p.Drained, p.Request = n.Drain && !p.Drained, false, api.PowerRequest_NO_POWER_REQUEST
		if p.State == api.PowerState_POWERED_DOWN || p.State == api.PowerState_POWERING_DOWN {
			p.Request = api.PowerRequest_POWER_UP
		}
	case p.State == api.PowerState_POWERING_DOWN:
		p.Request = api.PowerRequest_NO_POWER_REQUEST
	default: // SuspendProgram is run even for a node that is taken to be down, as it may not be
		p.Request = api.PowerRequest_POWER_DOWN
		if req.Action != api.NodeAction_NODE_POWER_DOWN && !n.Drain {
			n.Drain, p.Drained = true, true
			b.setReason(n, cmp.Or(n.Reason, "Power down requested"), by)
		}
	}
	if req.Action == api.NodeAction_NODE_POWER_DOWN_FORCE {
		n.Down = false
	}
}
