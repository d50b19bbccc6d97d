package power

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Policy is a configuration's power saving, worked out for each node. It is never changed.
type Policy struct {
	*api.PowerPolicy
	// Config is what it was made from.
	Config                  *api.Config
	resumeRate, suspendRate int64
	usual                   rule
	// rules has the nodes for which a partition or an exclusion says anything.
	rules map[string]rule
	// reserves has, for each item of SuspendExcNodes with a count, how many of its nodes stay up.
	reserves []int
}

// A rule is how one node is powered down and up.
type rule struct {
	*api.PowerTimes
	excluded, downOnIdle bool
	// reserves are positions in the policy's.
	reserves []int
}

// bootTime is how long before its job a node is woken.
func (r rule) bootTime() int64 {
	if r.ResumeTimeout < 0 {
		return node.DefaultResumeTimeout
	}
	return r.ResumeTimeout
}

// NewPolicy takes a configuration that has its dynamic nodes too.
func NewPolicy(cfg *api.Config) *Policy {
	p := &Policy{
		PowerPolicy: cfg.Power, Config: cfg, usual: rule{PowerTimes: node.PowerTimes(cfg, nil, nil)}, rules: map[string]rule{},
		resumeRate:  cmp.Or(cfg.Power.GetResumeRate(), node.DefaultResumeRate),
		suspendRate: cmp.Or(cfg.Power.GetSuspendRate(), node.DefaultSuspendRate),
	}
	partitions := map[string][]*api.Partition{}
	for _, part := range cfg.Partitions {
		excluded := slices.Contains(cfg.Power.GetExcludedPartitions(), part.Name)
		if part.Power == nil && !part.PowerDownOnIdle && !excluded {
			continue
		}
		p.change(part.Nodes, func(name string, r *rule) {
			partitions[name] = append(partitions[name], part)
			r.PowerTimes = node.PowerTimes(cfg, nil, partitions[name])
			r.excluded, r.downOnIdle = r.excluded || excluded, r.downOnIdle || part.PowerDownOnIdle
		})
	}
	for _, spec := range cfg.Nodes {
		if spec.SuspendTime != 0 {
			p.change(spec.Name, func(name string, r *rule) { r.PowerTimes = node.PowerTimes(cfg, spec, partitions[name]) })
		}
	}
	for _, exclusion := range cfg.Power.GetExcludedNodes() {
		p.change(inSets(cfg, exclusion.Nodes), func(_ string, r *rule) {
			if r.excluded = r.excluded || exclusion.Count == 0; exclusion.Count > 0 {
				r.reserves = append(slices.Clip(r.reserves), len(p.reserves))
			}
		})
		p.reserves = append(p.reserves, int(exclusion.Count))
	}
	return p
}

// inSets is a host list or, if that is the name of a node set, the set's.
func inSets(cfg *api.Config, list string) string {
	if i := slices.IndexFunc(cfg.NodeSets, func(set *api.NodeSet) bool { return set.Name == list }); i >= 0 {
		return cfg.NodeSets[i].Nodes
	}
	return list
}

func (p *Policy) change(list string, edit func(name string, r *rule)) {
	names, _ := hostlist.Expand(list) // it was checked when it was configured
	for _, name := range names {
		r := p.ruleOf(&api.NodeSpec{Name: name})
		edit(name, &r)
		p.rules[name] = r
	}
}

func (p *Policy) ruleOf(spec *api.NodeSpec) rule {
	if r, own := p.rules[spec.Name]; own {
		return r
	}
	return p.usual
}

// Longest is the longest SuspendTimeout or ResumeTimeout of any node, which bounds the programs. It is 0 for no bound.
func (p *Policy) Longest() int64 {
	longest := int64(0)
	for _, r := range append(slices.Collect(maps.Values(p.rules)), p.usual) {
		if r.ResumeTimeout < 0 {
			return 0
		}
		longest = max(longest, r.ResumeTimeout, r.SuspendTimeout)
	}
	return longest
}

// Record is a node's record of power once a program has been started for it, or its time has run out.
func Record(old *api.Power, state api.PowerState, now int64) *api.Power {
	p := &api.Power{State: state, Issued: old.GetIssued(), Woke: old.GetWoke(), Request: old.GetRequest(),
		Drained: old.GetDrained()}
	switch state {
	case api.PowerState_POWERING_DOWN:
		p.Issued, p.Request, p.Drained = now, api.PowerRequest_NO_POWER_REQUEST, false
	case api.PowerState_POWERING_UP:
		p.Issued = now
	case api.PowerState_POWERED_UP:
		p.Woke = now
	case api.PowerState_POWERED_DOWN:
		return p
	}
	if p.Request == api.PowerRequest_POWER_UP {
		p.Request = api.PowerRequest_NO_POWER_REQUEST
	}
	return p
}

// BootTime is the longest that a node is expected to take to power up.
func (p *Policy) BootTime(spec *api.NodeSpec) int64 { return p.ruleOf(spec).bootTime() }

// IdleLimit is the least time for which a node is idle before it is powered down, or -1 if it never is.
func (p *Policy) IdleLimit(spec *api.NodeSpec) int64 {
	if r := p.ruleOf(spec); !r.downOnIdle {
		return r.SuspendTime
	}
	return 0
}
