package topology

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// group is a switch or a block, with everything below it.
type group struct {
	level  int
	nodes  bitset.Set
	leaves bitset.Set // indexes into hierarchy.groups
}

// hierarchy is a tree of switches or of blocks.
type hierarchy struct {
	groups []group
	// blockSizes[level] is the most nodes of a job that must stay within one
	// group of that level. Switches set no such rule.
	blockSizes []int
	// leafOf has, by node, one more than the index in groups of its leaf. If it is in several, that is the last.
	leafOf []int
}

func (h *hierarchy) addLeaf(nodes bitset.Set) {
	h.groups = append(h.groups, group{nodes: nodes, leaves: bitset.Of(len(h.groups))})
	for node := range nodes.All() {
		h.leafOf[node] = len(h.groups)
	}
}

func (h *hierarchy) addParent(level int, children []group) {
	parent := group{level: level}
	for _, child := range children {
		parent.nodes, parent.leaves = parent.nodes.Union(child.nodes), parent.leaves.Union(child.leaves)
	}
	h.groups = append(h.groups, parent)
}

func newTree(switches []*api.Switch, index nodeIndex) *hierarchy {
	h, byName := &hierarchy{leafOf: make([]int, len(index))}, map[string]group{}
	for _, s := range switches {
		var children []group
		level := 0
		for _, name := range s.Children {
			children, level = append(children, byName[name]), max(level, byName[name].level+1)
		}
		if children == nil {
			h.addLeaf(index.set(s.Nodes))
		} else {
			h.addParent(level, children)
		}
		byName[s.Name] = h.groups[len(h.groups)-1]
	}
	return h
}

// newBlocks joins neighbouring base blocks into blocks of each larger size, and
// puts one group over all for the jobs that no block can hold.
func newBlocks(blocks []*api.Block, sizes []uint32, index nodeIndex) *hierarchy {
	h := &hierarchy{leafOf: make([]int, len(index))}
	smallest := len(index)
	for _, b := range blocks {
		nodes := index.set(b.Nodes)
		h.addLeaf(nodes)
		if !nodes.Empty() {
			smallest = min(smallest, nodes.Count())
		}
	}
	for _, size := range sizes {
		h.blockSizes = append(h.blockSizes, int(size))
	}
	for span := 1; len(sizes) == 0 && span <= len(blocks); span *= 2 {
		h.blockSizes = append(h.blockSizes, max(smallest, 1)*span)
	}
	base := slices.Clone(h.groups)
	for level := 1; level < len(h.blockSizes); level++ {
		for children := range slices.Chunk(base, h.blockSizes[level]/h.blockSizes[0]) {
			h.addParent(level, children)
		}
	}
	h.addParent(len(h.blockSizes), base)
	return h
}

// place uses the lowest group that fits and, of those, the one with the fewest
// suitable nodes, which keeps roomier ones for larger jobs.
func (h *hierarchy) place(d *demand) (Placement, bool) {
	type choice struct {
		*group
		free int
	}
	var choices []choice
	for i := range h.groups {
		g := &h.groups[i]
		if free := g.nodes.Intersect(d.Suitable); d.fits(free) {
			choices = append(choices, choice{g, free.Count()})
		}
	}
	slices.SortStableFunc(choices, func(a, b choice) int { return cmp.Or(a.level-b.level, a.free-b.free) })
	for _, c := range choices {
		if d.Effort.exhausted() {
			break
		}
		if nodes, ok := h.gather(d, c.group); ok && h.mayUse(c.level, nodes) {
			return Placement{Nodes: nodes}, true
		}
	}
	return Placement{}, false
}

// mayUse keeps a job in one block of the smallest size that holds it.
func (h *hierarchy) mayUse(level int, nodes bitset.Set) bool {
	return h.blockSizes == nil || level == 0 || nodes.Count() > h.blockSizes[level-1]
}

// gather takes few leaves: those with required nodes, then the roomiest, until
// one can finish the job, and of those that can the tightest.
func (h *hierarchy) gather(d *demand, g *group) (bitset.Set, bool) {
	type leaf struct {
		nodes bitset.Set
		offer int
	}
	var pool bitset.Set
	var order []int
	var leaves []leaf
	used := 0
	take := func(nodes bitset.Set) {
		if fresh := nodes.Minus(pool); !fresh.Empty() {
			order, pool, used = slices.AppendSeq(order, fresh.All()), pool.Union(fresh), used+1
		}
	}
	for i := range g.leaves.All() {
		if nodes := h.groups[i].nodes.Intersect(d.Suitable); nodes.Overlaps(d.Required.Minus(pool)) {
			take(nodes)
		} else {
			leaves = append(leaves, leaf{nodes, d.offer(nodes)})
		}
	}
	slices.SortStableFunc(leaves, func(a, b leaf) int { return b.offer - a.offer })
	for ; len(leaves) > 0 && !d.fits(pool); leaves = leaves[1:] {
		next := leaves[0]
		for _, l := range leaves {
			if !d.fits(pool.Union(l.nodes)) {
				break
			}
			if l.offer < next.offer {
				next = l
			}
		}
		take(next.nodes)
	}
	nodes, ok := d.pick(order)
	return nodes, ok && (d.MaxSwitches == 0 || used <= d.MaxSwitches)
}
