// Package power decides which nodes to power down and up. It has no clock, so the leader and `sluice simulate` share it.
//
//	POWERED_UP --idle for SuspendTime--> POWERING_DOWN --SuspendTimeout--> POWERED_DOWN
//	    ^                                                                    |    ^
//	    +---------its host says hello--------- POWERING_UP <--it is needed---+    |
//	                                               +---------ResumeTimeout--------+
//
// A node is needed when the scheduler has given it to a job, or plans to soon. All that a decision rests on is in the nodes'
// records, the rates too, so a new leader goes on where the last one stopped.
package power

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Node is a node as a decision needs it.
type Node struct {
	*api.Node
	// IdleSince is when its last job left it, and means nothing while it is Busy.
	IdleSince int64
	Busy      bool
	// Planned is when the scheduler next means to start a job there, or 0.
	Planned int64
	// Reserved and Maintenance say that a reservation holds it now.
	Reserved, Maintenance bool
}

// Due is what is to be done at some time. Its lists are of nodes' names.
type Due struct {
	// Resume and Suspend are for those programs.
	Resume, Suspend []string
	// Asleep have had their SuspendTimeout, and Failed their ResumeTimeout.
	Asleep, Failed []string
	// Next is when time alone makes more due, or 0.
	Next int64
}

// Any reports whether there is anything to do.
func (d *Due) Any() bool { return len(d.Resume)+len(d.Suspend)+len(d.Asleep)+len(d.Failed) > 0 }

func (d *Due) reached(at, now int64) bool { return units.Reached(at, now, &d.Next) }

// Decide looks at every node.
func (p *Policy) Decide(nodes iter.Seq[Node], now int64) (due Due) {
	var early []string
	var idle []Node
	resumes, suspends := allowance{rate: p.resumeRate}, allowance{rate: p.suspendRate}
	up := make([]int, len(p.reserves))
	for n := range nodes {
		rule, power := p.ruleOf(n.Spec), n.Power
		toGoDown := !n.Busy && power.GetRequest() == api.PowerRequest_POWER_DOWN
		switch power.GetState() {
		case api.PowerState_POWERING_UP:
			resumes.count(power.Issued, now)
			if toGoDown {
				idle = append(idle, n)
			} else if rule.ResumeTimeout > 0 && due.reached(power.Issued+rule.ResumeTimeout, now) {
				due.Failed = append(due.Failed, n.Spec.Name)
			}
		case api.PowerState_POWERING_DOWN:
			suspends.count(power.Issued, now)
			if due.reached(power.Issued+rule.SuspendTimeout, now) {
				due.Asleep = append(due.Asleep, n.Spec.Name)
			}
		case api.PowerState_POWERED_DOWN:
			suspends.count(power.Issued, now)
			switch {
			case toGoDown:
				idle = append(idle, n)
			case n.Busy || power.Request == api.PowerRequest_POWER_UP:
				due.Resume = append(due.Resume, n.Spec.Name)
			case n.Planned != 0 && node.InService(n.Node) && due.reached(n.Planned-rule.bootTime(), now):
				early = append(early, n.Spec.Name)
			}
		case api.PowerState_POWERED_UP:
			resumes.count(power.GetIssued(), now)
			for _, i := range rule.reserves {
				if node.InService(n.Node) {
					up[i]++
				}
			}
			if toGoDown || !n.Busy && p.hasIdled(n, rule, &due, now) {
				idle = append(idle, n)
			}
		}
	}
	due.Resume = resumes.limit(append(due.Resume, early...), &due, now)
	due.Suspend = suspends.limit(p.beyondReserves(idle, up), &due, now)
	return due
}

// hasIdled reports whether an idle node is to be powered down though nobody has asked for that.
func (p *Policy) hasIdled(n Node, r rule, due *Due, now int64) bool {
	woke := n.Power.GetWoke()
	switch {
	case n.Reboot != nil:
		return false
	case r.downOnIdle && n.IdleSince >= woke: // it has had a job since, perhaps within the same second
		return true
	case r.SuspendTime < 0, r.excluded, p.excludesState(n):
		return false
	case n.Planned != 0 && n.Planned-now <= r.SuspendTimeout+r.bootTime(): // it could not be back in time
		return false
	}
	return due.reached(max(n.IdleSince, woke)+r.SuspendTime, now)
}

func (p *Policy) excludesState(n Node) bool {
	return slices.ContainsFunc(p.ExcludedStates, func(state string) bool { return states[state] != nil && states[state](n) })
}

// states gives the meaning of each word of SuspendExcStates.
var states = map[string]func(Node) bool{
	"CLOUD":          func(n Node) bool { return n.Spec.Cloud },
	"DOWN":           func(n Node) bool { return n.Down },
	"DRAIN":          func(n Node) bool { return n.Drain },
	"FAIL":           func(n Node) bool { return n.Drain },
	"DYNAMIC_NORM":   func(n Node) bool { return n.Dynamic != nil },
	"INVALID_REG":    func(n Node) bool { return n.Drain && node.IsShortfall(n.Reason) },
	"MAINTENANCE":    func(n Node) bool { return n.Maintenance },
	"RESERVED":       func(n Node) bool { return n.Reserved },
	"NOT_RESPONDING": func(n Node) bool { return n.Silent || n.Host == "" },
	"PLANNED":        func(n Node) bool { return n.Planned != 0 },
}

// beyondReserves names those of some idle nodes that SuspendExcNodes does not keep up. up counts the nodes of each reserve that
// are up and in service. The last go first, as jobs take the first.
func (p *Policy) beyondReserves(idle []Node, up []int) (names []string) {
	for _, n := range slices.Backward(idle) {
		r := p.ruleOf(n.Spec)
		if node.InService(n.Node) && node.Powered(n.Power) {
			needed := func(i int) bool { return up[i] <= p.reserves[i] }
			if n.Power.GetRequest() != api.PowerRequest_POWER_DOWN && !r.downOnIdle && slices.ContainsFunc(r.reserves, needed) {
				continue
			}
			for _, i := range r.reserves {
				up[i]--
			}
		}
		names = append(names, n.Spec.Name)
	}
	slices.Reverse(names)
	return names
}

// An allowance holds a program to so many nodes in any minute. One that has since been given to the other program counts no more.
type allowance struct {
	// rate is negative for no limit.
	rate, used int64
	// oldest is the first of the times that used counts.
	oldest int64
}

const minute = 60

func (a *allowance) count(issued, now int64) {
	if issued+minute > now {
		a.used, a.oldest = a.used+1, units.Earliest(a.oldest, issued)
	}
}

// limit returns as many of the names as may go now.
func (a *allowance) limit(names []string, due *Due, now int64) []string {
	left := max(0, a.rate-a.used)
	if a.rate < 0 || int64(len(names)) <= left {
		return names
	}
	due.reached(cmp.Or(a.oldest, now)+minute, now)
	return names[:left]
}
