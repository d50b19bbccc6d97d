package power

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

const (
	now                                        = 10_000
	suspendTime, suspendTimeout, resumeTimeout = 100, 10, 50
)

func policyWith(change func(*api.PowerPolicy)) *Policy {
	p := &api.PowerPolicy{
		SuspendProgram: "/suspend", ResumeProgram: "/resume",
		Times: &api.PowerTimes{SuspendTime: suspendTime, SuspendTimeout: suspendTimeout, ResumeTimeout: resumeTimeout},
	}
	change(p)
	return NewPolicy(&api.Config{Mode: api.Mode_SITE, Power: p})
}

func nodeIn(name string, state api.PowerState, issued int64) Node {
	return Node{Node: &api.Node{Spec: &api.NodeSpec{Name: name}, Host: name, Power: &api.Power{State: state, Issued: issued}}}
}

func TestOneNode(t *testing.T) {
	const up, down = api.PowerState_POWERED_UP, api.PowerState_POWERED_DOWN
	for _, c := range []struct {
		name            string
		state           api.PowerState
		issued          int64
		idleFor, dueIn  int64
		busy            bool
		want            string
		secondsToChange int64
	}{
		{name: "idle, not for long", state: up, idleFor: 99, secondsToChange: 1},
		{name: "idle", state: up, idleFor: 100, want: "suspend"},
		{name: "busy", state: up, idleFor: 100, busy: true},
		{name: "idle, with a job due before it could be back", state: up, idleFor: 100, dueIn: 60},
		{name: "idle, with a job due later", state: up, idleFor: 100, dueIn: 61, want: "suspend"},
		{name: "asleep", state: down},
		{name: "asleep, and given to a job", state: down, busy: true, want: "resume"},
		{name: "asleep, with a job due within its boot", state: down, dueIn: 50, want: "resume"},
		{name: "asleep, with a job due later", state: down, dueIn: 70, secondsToChange: 20},
		{name: "booting", state: api.PowerState_POWERING_UP, issued: now - 49, busy: true, secondsToChange: 1},
		{name: "never booted", state: api.PowerState_POWERING_UP, issued: now - 50, want: "failed"},
		{name: "going down, and given to a job", state: api.PowerState_POWERING_DOWN, issued: now - 9, busy: true,
			secondsToChange: 1},
		{name: "gone down", state: api.PowerState_POWERING_DOWN, issued: now - 10, want: "asleep"},
	} {
		n := nodeIn("n", c.state, c.issued)
		if n.IdleSince, n.Busy = now-c.idleFor, c.busy; c.dueIn > 0 {
			n.Planned = now + c.dueIn
		}
		due, got := policyWith(func(*api.PowerPolicy) {}).Decide(slices.Values([]Node{n}), now), ""
		for what, names := range map[string][]string{
			"suspend": due.Suspend, "resume": due.Resume, "failed": due.Failed, "asleep": due.Asleep,
		} {
			if len(names) > 0 {
				got += what
			}
		}
		if next := max(0, due.Next-now); got != c.want || next != c.secondsToChange {
			t.Errorf("%s: got %q and a change in %d s, want %q and %d", c.name, got, next, c.want, c.secondsToChange)
		}
	}
}

// Whatever jobs come, no program is given more nodes in a minute than its rate, and the exclusions stay up.
func TestRatesAndExclusions(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rate, reserve := rapid.IntRange(1, 4).Draw(t, "rate"), rapid.IntRange(1, 4).Draw(t, "reserve")
		policy := policyWith(func(p *api.PowerPolicy) {
			p.SuspendRate, p.ResumeRate = int64(rate), int64(rate)
			p.Times.SuspendTimeout, p.Times.ResumeTimeout = minute, minute // so that no node's order is undone within one
			p.ExcludedNodes = []*api.PowerExclusion{{Nodes: "n0"}, {Nodes: "n[1-4]", Count: uint32(reserve)}}
		})
		nodes := make([]Node, 10)
		for i := range nodes {
			nodes[i] = nodeIn(fmt.Sprint("n", i), api.PowerState_POWERED_UP, 0)
		}
		issued := map[api.PowerState][]int64{}
		for clock := int64(now); clock < now+1000; clock += rapid.Int64Range(1, 40).Draw(t, "seconds") {
			n := &nodes[rapid.IntRange(0, 9).Draw(t, "node")]
			if n.Power.State == api.PowerState_POWERING_UP {
				n.Power = Record(n.Power, api.PowerState_POWERED_UP, clock)
			} else {
				n.Busy, n.IdleSince = !n.Busy, clock
			}
			due := policy.Decide(slices.Values(nodes), clock)
			move := func(names []string, to api.PowerState) {
				for _, name := range names {
					n := nodes[name[1]-'0']
					if to == api.PowerState_POWERING_DOWN && n.Busy {
						t.Fatalf("%s is powered down under a job", name)
					}
					n.Power, issued[to] = Record(n.Power, to, clock), append(issued[to], clock)
				}
			}
			move(due.Suspend, api.PowerState_POWERING_DOWN)
			move(due.Resume, api.PowerState_POWERING_UP)
			move(slices.Concat(due.Asleep, due.Failed), api.PowerState_POWERED_DOWN)

			asleep := func(n Node) bool { return !node.Powered(n.Power) }
			if up := slices.DeleteFunc(slices.Clone(nodes[1:5]), asleep); asleep(nodes[0]) || len(up) < reserve {
				t.Fatalf("n0 is %v, and %d of the reserve are up", nodes[0].Power, len(up))
			}
		}
		for _, state := range []api.PowerState{api.PowerState_POWERING_DOWN, api.PowerState_POWERING_UP} {
			for i, times := rate, issued[state]; i < len(times); i++ {
				if times[i]-times[i-rate] < minute {
					t.Fatalf("%v was issued at %v", state, times)
				}
			}
		}
	})
}
