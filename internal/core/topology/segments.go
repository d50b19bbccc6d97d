package topology

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// A job in segments needs only each segment's nodes to be near each other, so it can use the ends of several blocks.

// An area is where any number of segments may go: a block of the smallest size that holds one, or all the toruses.
type area struct {
	nodes bitset.Set
	place func(*demand) (Placement, bool)
}

// placeSegments finds from least to most nodes, in whole segments.
func (n *Network) placeSegments(r Request, least, most int) (Placement, bool) {
	if !r.Consolidate || n.blocks == nil {
		return n.countSegments(r, least, most)
	}
	sizes := n.blocks.blockSizes
	for _, g := range n.blocks.groups {
		// The group over all is no block. It is only for a job that is larger than any.
		if g.level == len(sizes) && least <= sizes[len(sizes)-1] || r.Effort.exhausted() {
			break
		}
		r.Effort.charge(1 + len(g.nodes)/16)
		within := r
		if within.Suitable = r.Suitable.Intersect(g.nodes); within.Suitable.Count() < least {
			continue
		}
		if p, ok := n.countSegments(within, least, most); ok {
			return p, true
		}
	}
	return Placement{}, false
}

// countSegments takes as many segments as it can or, if the request has a Total, as few as reach that.
func (n *Network) countSegments(r Request, least, most int) (Placement, bool) {
	whole := &demand{Request: r, least: least, most: most}
	if !whole.simplify() {
		return Placement{}, false
	}
	fewest, areas := (whole.least+r.Segment-1)/r.Segment, n.areas(r)
	if r.Capacity == nil {
		p := n.takeSegments(r, areas, most/r.Segment)
		return p, p.Nodes.Count() >= least && p.Nodes.Contains(r.Required)
	}
	for count := fewest; count*r.Segment <= most && !r.Effort.exhausted(); count++ {
		if p := n.takeSegments(r, areas, count); p.Nodes.Count() == count*r.Segment && p.Nodes.Contains(r.Required) {
			return p, true
		}
	}
	return Placement{}, false
}

// areas lists those with required nodes, and then the fullest first, which keeps roomier ones for larger jobs.
func (n *Network) areas(r Request) (areas []area) {
	h := n.blocks
	if h == nil {
		return []area{{r.Suitable, n.place}}
	}
	level, _ := slices.BinarySearch(h.blockSizes, r.Segment)
	r.Effort.charge(len(h.groups))
	for i := range h.groups {
		if g := &h.groups[i]; g.level == level && g.nodes.Overlaps(r.Suitable) {
			areas = append(areas, area{g.nodes.Intersect(r.Suitable), func(d *demand) (Placement, bool) {
				nodes, ok := h.gather(d, g)
				return Placement{Nodes: nodes}, ok
			}})
		}
	}
	rank := func(a area) int {
		if a.nodes.Overlaps(r.Required) {
			return -1
		}
		return a.nodes.Count()
	}
	slices.SortStableFunc(areas, func(a, b area) int { return cmp.Compare(rank(a), rank(b)) })
	return areas
}

// takeSegments takes up to count segments, each of which has its part of what is left of the Total.
func (n *Network) takeSegments(r Request, areas []area, count int) (all Placement) {
	total, required := r.Total, r.Required
	for _, a := range areas {
		for free := a.nodes; count > 0 && free.Count() >= r.Segment && !r.Effort.exhausted(); count-- {
			d := &demand{Request: r, least: r.Segment, most: r.Segment}
			d.Suitable, d.Required, d.Total = free, required.Intersect(free).First(r.Segment), (total+count-1)/count
			d.Idle, d.MaxSwitches = r.Idle.Minus(all.Nodes).Minus(all.Transit), 0
			if d.Required.Empty() && !required.Empty() {
				break // a later area has required nodes, and needs a segment
			}
			p, ok := a.place(d)
			if !ok {
				break
			}
			all.Nodes, all.Transit = all.Nodes.Union(p.Nodes), all.Transit.Union(p.Transit)
			total, required = total-d.offer(p.Nodes), required.Minus(p.Nodes)
			free = free.Minus(p.Nodes).Minus(p.Transit)
			if r.Spread {
				free = free.Minus(n.Leaves(p.Nodes))
			}
		}
	}
	return all
}
