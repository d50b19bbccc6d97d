package topology

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// A grid is one of a torus's placements: a shape, and the anchors at which a job may have it.
type grid struct {
	shape
	anchors []int
}

func (t *torus) newGrid(spec *api.TorusPlacement) grid {
	id, anchors := 0, []int{0}
	for d, a := range t.axes {
		id += (int(spec.Dims[d]) - 1) * a.stride
		var more []int
		for offset := 0; offset < a.length; offset += int(spec.Spacing[d]) {
			for _, anchor := range anchors {
				more = append(more, anchor+(int(spec.Seed[d])+offset)%a.length*a.stride)
			}
		}
		anchors = more
	}
	return grid{t.shape(id), anchors}
}

// placeOnGrid takes the first of the smallest boxes whose nodes all suit. The job has them all, so there is no transit.
func (t *torus) placeOnGrid(d *demand) (shape, Placement, bool) {
	unsuitable := func(node int) bool { return !d.Suitable.Has(node) }
	for _, g := range t.grids {
		if g.volume < d.least || g.volume > d.most {
			continue
		}
		for _, anchor := range g.anchors {
			if d.Effort.charge(1); d.Effort.exhausted() || unsuitable(t.nodeAt[anchor]) {
				continue
			}
			d.Effort.charge(g.volume / 4)
			if nodes := t.nodes(g.shape, anchor); !slices.ContainsFunc(nodes, unsuitable) {
				if box := bitset.Of(nodes...); box.Contains(d.Required) && (d.Capacity == nil || d.offer(box) >= d.Total) {
					return g.shape, Placement{Nodes: box}, true
				}
			}
		}
	}
	return shape{}, Placement{}, false
}
