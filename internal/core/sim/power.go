package sim

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/power"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// configurePower has a replay's own configuration save power if the policy or the cluster does.
func (p Policy) configurePower(cfg *api.Config) {
	if p.SuspendTime == 0 && !node.SavesPower(cfg) {
		cfg.Power = nil
		return
	}
	cfg.Mode, cfg.Pilots, cfg.Power = api.Mode_SITE, false, cmp.Or(cfg.Power, &api.PowerPolicy{})
	cfg.Power.SuspendProgram, cfg.Power.ResumeProgram = "simulated", "simulated"
	if timeout := cmp.Or(cfg.NodePolicy.GetResumeTimeout(), node.DefaultResumeTimeout); p.BootTime > timeout {
		cfg.NodePolicy = &api.NodePolicy{ResumeTimeout: p.BootTime}
	}
	if p.SuspendTime == 0 {
		return
	}
	// It takes the place of every SuspendTime but those that keep nodes up for good.
	cfg.Power.Times = &api.PowerTimes{SuspendTime: p.SuspendTime, SuspendTimeout: cfg.Power.Times.GetSuspendTimeout()}
	for _, partition := range cfg.Partitions {
		if partition.Power != nil {
			partition.Power.SuspendTime = min(0, partition.Power.SuspendTime)
		}
	}
	for _, spec := range cfg.Nodes {
		spec.SuspendTime = min(0, spec.SuspendTime)
	}
}

// powerSaving is a replay's nodes, as package power turns them off and on. None fails to boot.
type powerSaving struct {
	*replay
	policy *power.Policy
	nodes  []*simulatedNode
	byName map[string]*simulatedNode
	// booting has when each node that is powering up will be up, and configuring the jobs that wait for such nodes.
	booting     map[*simulatedNode]int64
	configuring []*api.Job
	planned     []*sched.PlannedStart
	// due is when the nodes are next to be looked at, or 0.
	due int64
}

type simulatedNode struct {
	power.Node
	jobs int
	// poweredSince is 0 while it is powered down.
	poweredSince int64
}

func newPowerSaving(r *replay, cfg *api.Config) *powerSaving {
	p := &powerSaving{
		replay: r, policy: power.NewPolicy(cfg), byName: map[string]*simulatedNode{}, booting: map[*simulatedNode]int64{},
		due: epoch,
	}
	for _, spec := range cfg.Nodes {
		n := &simulatedNode{Node: power.Node{Node: &api.Node{Spec: spec, Host: host}, IdleSince: epoch}, poweredSince: epoch}
		p.nodes, p.byName[spec.Name] = append(p.nodes, n), n
		if spec.Cloud {
			p.move(n, api.PowerState_POWERED_DOWN)
		}
	}
	return p
}

func (p *powerSaving) lookAt(t int64) { p.due = units.Earliest(p.due, t) }

func (p *powerSaving) move(n *simulatedNode, to api.PowerState) {
	n.Node.Node = node.Copy(n.Node.Node)
	n.Power = power.Record(n.Power, to, p.now)
	p.scheduler.SetNode(n.Node.Node)
	switch to {
	case api.PowerState_POWERED_DOWN:
		p.NodeSeconds, n.poweredSince = p.NodeSeconds+p.now-n.poweredSince, 0
	case api.PowerState_POWERING_UP:
		// A node that took any longer would be given up on.
		boot := p.policy.BootTime(n.Spec)
		p.Boots, n.poweredSince, p.booting[n] = p.Boots+1, p.now, p.now+min(boot, cmp.Or(p.Policy.BootTime, boot))
		p.lookAt(p.booting[n])
	case api.PowerState_POWERED_UP, api.PowerState_POWERING_DOWN:
	}
}

// hold counts a job on its nodes (1) or off them (-1).
func (p *powerSaving) hold(j *api.Job, sign int) {
	for _, share := range j.Allocation.Shares {
		n := p.byName[share.Node]
		n.jobs += sign
		if n.Busy = n.jobs > 0; !n.Busy {
			n.IdleSince = p.now
			if idle := p.policy.IdleLimit(n.Spec); idle >= 0 {
				p.lookAt(p.now + idle)
			}
		}
	}
}

func (p *powerSaving) powered(j *api.Job) bool {
	return !slices.ContainsFunc(j.Allocation.Shares, func(share *api.Share) bool {
		return !node.Powered(p.byName[share.Node].Power)
	})
}

// boot brings up the nodes whose time has come, and launches the jobs that waited for them.
func (p *powerSaving) boot() {
	before := len(p.booting)
	maps.DeleteFunc(p.booting, func(n *simulatedNode, at int64) bool {
		if at <= p.now {
			p.move(n, api.PowerState_POWERED_UP)
		}
		return at <= p.now
	})
	if len(p.booting) == before {
		return
	}
	p.configuring = slices.DeleteFunc(p.configuring, func(old *api.Job) bool {
		if !p.powered(old) {
			return false
		}
		j := job.Copy(old)
		j.Configuring, j.StartTime = false, p.now
		p.launch(old, j)
		return true
	})
}

// tend does what is due after a pass. It reports whether nodes have come into service, which calls for another.
func (p *powerSaving) tend() (more bool) {
	if starts := p.scheduler.PlannedStarts(); !slices.Equal(starts, p.planned) {
		p.markPlanned(p.planned, func(*simulatedNode, int64) int64 { return 0 })
		p.markPlanned(starts, func(n *simulatedNode, at int64) int64 { return units.Earliest(n.Planned, at) })
		p.planned, p.due = starts, p.now
	}
	if p.due == 0 || p.due > p.now {
		return false
	}
	due := p.policy.Decide(func(yield func(power.Node) bool) {
		for _, n := range p.nodes {
			if !yield(n.Node) {
				return
			}
		}
	}, p.now)
	p.due = due.Next
	for _, at := range p.booting {
		p.lookAt(at)
	}
	for to, names := range [...][]string{
		api.PowerState_POWERING_DOWN: due.Suspend, api.PowerState_POWERED_DOWN: due.Asleep,
		api.PowerState_POWERING_UP: due.Resume,
	} {
		for _, name := range names {
			p.move(p.byName[name], api.PowerState(to))
		}
	}
	if due.Any() {
		p.lookAt(p.now) // for the times that have just begun
	}
	return due.Any()
}

func (p *powerSaving) markPlanned(starts []*sched.PlannedStart, planned func(n *simulatedNode, at int64) int64) {
	for _, start := range starts {
		for _, name := range start.Nodes {
			p.byName[name].Planned = planned(p.byName[name], start.At)
		}
	}
}

// finish counts the time of the nodes that are still powered as the last job ends.
func (p *powerSaving) finish() {
	for _, n := range p.nodes {
		if n.poweredSince != 0 {
			p.NodeSeconds += p.now - n.poweredSince
		}
	}
}
