package sched

import (
	"cmp"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// inventory sorts the nodes by their hardware. It follows each node that comes, goes or changes.
type inventory struct {
	kinds     map[string]*group
	byFeature map[string]bitset.Set
	byWeight  map[uint32]bitset.Set
	// catalogue is nil after such a change, and tiers after that or a change of power.
	catalogue *catalogue
	tiers     []bitset.Set
}

// A catalogue is the inventory between two changes, so that a request is tested once for each kind of node.
// A shape knows by its catalogue whether it is out of date.
type catalogue struct {
	groups   []group
	features map[string]bitset.Set
	// gresNames are the generic resources that a job may ask for, sorted.
	gresNames []string
	// sets lets the many shapes that suit the same nodes share one set.
	sets map[string]bitset.Set
}

type group struct {
	*hardware
	nodes bitset.Set
}

func (v *inventory) init() {
	v.kinds, v.byFeature, v.byWeight = map[string]*group{}, map[string]bitset.Set{}, map[uint32]bitset.Set{}
}

// stock adds a node (1) or takes it out (-1).
func (v *inventory) stock(n *nodeState, sign int64) {
	v.catalogue, v.tiers = nil, nil
	if v.kinds[n.key] == nil {
		v.kinds[n.key] = &group{hardware: n.hardware}
	}
	if kind := v.kinds[n.key]; sign > 0 {
		kind.nodes.Add(n.index)
	} else if kind.nodes.Remove(n.index); kind.nodes.Empty() {
		delete(v.kinds, n.key)
	}
	changeIn(v.byWeight, n.spec.Weight, n.index, sign)
	for _, feature := range n.spec.Features {
		changeIn(v.byFeature, feature, n.index, sign)
	}
}

func addTo[K cmp.Ordered](sets map[K]bitset.Set, key K, member int) {
	set := sets[key]
	set.Add(member)
	sets[key] = set
}

func changeIn[K cmp.Ordered](sets map[K]bitset.Set, key K, member int, sign int64) {
	if sign > 0 {
		addTo(sets, key, member)
	} else if sets[key].Remove(member); sets[key].Empty() {
		delete(sets, key)
	}
}

// catalogued returns the catalogue, which it makes again if the hardware has changed.
func (s *placer) catalogued() *catalogue {
	if s.catalogue != nil {
		return s.catalogue
	}
	s.followNodes()
	c := &catalogue{features: s.byFeature, sets: map[string]bitset.Set{}}
	gresNames := map[string]bool{job.GPU: true}
	for _, name := range s.declaredGres {
		gresNames[name] = true
	}
	for _, kind := range s.kinds {
		c.groups = append(c.groups, *kind)
		for _, g := range kind.gres {
			gresNames[g.name] = true
		}
	}
	slices.SortFunc(c.groups, func(a, b group) int { return cmp.Compare(a.key, b.key) })
	c.gresNames = slices.Sorted(maps.Keys(gresNames))
	for _, p := range s.partitions {
		p.mostCPUs = 0
		for _, g := range c.groups {
			if g.nodes.Overlaps(p.nodes) {
				p.mostCPUs = max(p.mostCPUs, int(g.capacity[cpuCount]))
			}
		}
	}
	s.catalogue = c
	return c
}

// preferred has the nodes in the order in which jobs are to take them: those that are up, those that are powering up, and
// those that would have to be woken; and within each, the lowest weights first.
func (m *machine) preferred() []bitset.Set {
	if m.tiers != nil {
		return m.tiers
	}
	weights := slices.Sorted(maps.Keys(m.byWeight))
	for _, among := range [...]bitset.Set{m.everywhere.Minus(m.dormant), m.dormant.Minus(m.asleep), m.asleep} {
		for _, weight := range weights {
			if tier := m.byWeight[weight].Intersect(among); !tier.Empty() {
				m.tiers = append(m.tiers, tier)
			}
		}
	}
	return m.tiers
}
