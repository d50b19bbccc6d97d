// Package topology chooses a job's nodes by their places in the network: a tree
// of switches, blocks, or a torus. It is pure, and knows nodes only by index.
//
// The scheduler has already found which nodes have room for the job. This package picks those that are nearest each other.
// In a tree (tree.go) that is the lowest switch or block that has enough of them. On a torus (search.go) it is the smallest
// free box. A job of 5 nodes on an idle 4x4 torus gets a box of 3x2. If the torus isolates jobs, the sixth node carries
// the job's traffic, so it is returned as a transit node and no other job may use it.
package topology

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// Request asks for nodes. Place neither changes nor keeps its sets.
type Request struct {
	// Suitable are the nodes that could run a part of the job now.
	Suitable bitset.Set
	// Idle are the nodes, of any partition, that are up and wholly free. On an
	// isolating torus a job of several nodes uses and crosses only these.
	Idle bitset.Set
	// Required are suitable nodes that the job must have.
	Required bitset.Set
	// MinNodes and MaxNodes bound the number of nodes. A MaxNodes of zero means
	// MinNodes or, with Capacity, no bound. Without Capacity the job gets as
	// many nodes as it can.
	MinNodes, MaxNodes int
	// Capacity, if set, is how much each suitable node offers, by index: tasks,
	// for example. The job gets as few nodes as reach Total.
	Capacity []int
	Total    int
	// MaxSwitches, unless zero, is the most leaf switches or base blocks to span.
	MaxSwitches int
	// Segment, unless zero, has the nodes come in groups of that size, each placed as a job would be. A tree overlooks it.
	// With Spread no two share a base block, and with Consolidate all are in one block.
	Segment             int
	Spread, Consolidate bool
	// Effort, unless nil, counts and bounds the work of the search.
	Effort *Effort
}

// Effort counts work in probes of some tens of nanoseconds. A search that reaches the limit gives up.
type Effort struct{ Probes, Limit int }

func (e *Effort) charge(probes int) {
	if e != nil {
		e.Probes += probes
	}
}

func (e *Effort) exhausted() bool { return e != nil && e.Probes >= e.Limit }

// Placement is the answer to a Request.
type Placement struct {
	Nodes bitset.Set
	// Transit are idle nodes that carry the job's traffic and must be held with it.
	Transit bitset.Set
}

// Network places jobs on one topology. It is immutable and may be shared.
type Network struct {
	place    func(*demand) (Placement, bool)
	isolates bool
	// tree or blocks is the hierarchy, if there is one.
	tree, blocks *hierarchy
	// sizes are the volumes of the toruses' placements, largest first.
	sizes []int
}

// Of returns the topology of a partition, or nil if the cluster has none.
func Of(c *api.Config, p *api.Partition) *api.Topology {
	for _, t := range c.GetTopologies() {
		if p.GetTopology() == "" || p.GetTopology() == t.Name {
			return t
		}
	}
	return nil
}

// New prepares a topology that package conf has checked, for the nodes whose
// names are given in the order of their indexes. It returns nil for a flat one.
func New(t *api.Topology, nodes []string) *Network {
	if len(t.GetSwitches())+len(t.GetBlocks())+len(t.GetToruses()) == 0 {
		return nil
	}
	index := make(nodeIndex, len(nodes))
	for i, name := range nodes {
		index[name] = i
	}
	switch {
	case len(t.Switches) > 0:
		h := newTree(t.Switches, index)
		return &Network{place: h.place, tree: h}
	case len(t.Blocks) > 0:
		h := newBlocks(t.Blocks, t.BlockSizes, index)
		return &Network{place: h.place, blocks: h}
	}
	var all toruses
	n := &Network{}
	for _, spec := range t.Toruses {
		one := newTorus(spec, index)
		all, n.isolates = append(all, one), n.isolates || one.isolate
		for _, g := range one.grids {
			n.sizes = append(n.sizes, g.volume)
		}
	}
	slices.SortFunc(n.sizes, func(a, b int) int { return b - a })
	n.place, n.sizes = all.place, slices.Compact(n.sizes)
	return n
}

// Rigid reports whether a job waits for a block or one of a torus's placements, though enough nodes are free elsewhere.
func (n *Network) Rigid() bool { return n != nil && (n.blocks != nil || len(n.sizes) > 0) }

// Sizes lists the numbers of nodes that the toruses' placements have, largest first. It is empty if there are none.
func (n *Network) Sizes() []int { return n.sizes }

// Block numbers a node's base block from 1, in the order of the configuration. It is 0 for a node that is in none.
func (n *Network) Block(node int) int {
	if n == nil || n.blocks == nil {
		return 0
	}
	return n.blocks.leafOf[node]
}

// Leaves returns some nodes with all the others of their base blocks or leaf switches.
func (n *Network) Leaves(nodes bitset.Set) bitset.Set {
	h := cmp.Or(n.blocks, n.tree)
	if h == nil {
		return nodes
	}
	var leaves bitset.Set
	for node := range nodes.All() {
		if leaf := h.leafOf[node]; leaf > 0 && !leaves.Has(leaf) {
			leaves.Add(leaf)
			nodes = nodes.Union(h.groups[leaf-1].nodes)
		}
	}
	return nodes
}

// Isolates reports whether Place reads Request.Idle and may return transit nodes.
func (n *Network) Isolates() bool { return n.isolates }

// Place returns the best nodes for a request, or false if the job must wait.
// A job of one node has no traffic, so it may also have a node that is partly
// used or outside the topology.
func (n *Network) Place(r Request) (Placement, bool) {
	least := max(r.MinNodes, r.Required.Count(), 1)
	most := min(cmp.Or(r.MaxNodes, least), r.Suitable.Count())
	if r.Capacity != nil && r.MaxNodes == 0 {
		most = r.Suitable.Count()
	}
	if most < least || !r.Suitable.Contains(r.Required) {
		return Placement{}, false
	}
	switch {
	case r.Segment > 0 && n.tree == nil:
		return n.placeSegments(r, least, most)
	case r.Capacity != nil:
		return n.placeCount(r, least, most)
	}
	best, found := n.placeMost(r, least, most)
	// That search takes it that a smaller job fits wherever a larger does, which is not so of placements.
	for _, size := range n.sizes {
		if least <= size && size <= most && size > best.Nodes.Count() {
			if p, ok := n.placeCount(r, size, size); ok {
				return p, true
			}
		}
	}
	return best, found
}

func (n *Network) placeMost(r Request, least, most int) (Placement, bool) {
	best, found := n.placeCount(r, most, most)
	if found {
		return best, true
	}
	for most--; least <= most; {
		count := (least + most) / 2
		if p, ok := n.placeCount(r, count, count); ok {
			best, found, least = p, true, count+1
		} else {
			most = count - 1
		}
	}
	return best, found
}

func (n *Network) placeCount(r Request, least, most int) (Placement, bool) {
	d := &demand{Request: r, least: least, most: most}
	if !d.simplify() {
		return Placement{}, false
	}
	// A node that is already in use is the one that breaks up no free box.
	if n.isolates && d.least == 1 {
		if p, ok := d.alone(r.Suitable.Minus(r.Idle)); ok {
			return p, true
		}
	}
	if p, ok := n.place(d); ok {
		return p, true
	}
	return d.alone(r.Suitable)
}

type nodeIndex map[string]int

// positions gives the index of each name in a host list, or -1 for one that is no node.
func (index nodeIndex) positions(list string) []int {
	names, _ := hostlist.Expand(list)
	nodes := make([]int, len(names))
	for i, name := range names {
		if node, ok := index[name]; ok {
			nodes[i] = node
		} else {
			nodes[i] = -1
		}
	}
	return nodes
}

func (index nodeIndex) set(list string) bitset.Set {
	return bitset.Of(slices.DeleteFunc(index.positions(list), func(node int) bool { return node < 0 })...)
}
