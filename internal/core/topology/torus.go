package topology

import (
	"cmp"
	"slices"
	"sync"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// torus is a grid that wraps round in every dimension. Its positions are
// numbered with the first dimension varying fastest. A box is a shape at an
// anchor, the position from which it extends upward in each dimension.
type torus struct {
	axes    []axis
	nodeAt  []int // -1 where there is no node
	isolate bool
	// shapes are all the shapes, by volume and then diameter. On a torus that
	// does not isolate, they are only a chain of near-cubes, each holding the last.
	shapes   []shape
	searches sync.Pool
	// grids, unless empty, are the only boxes that a job may have, smallest first.
	grids []grid
}

// shape is a box's extents. Its id is the position whose coordinates are each one less.
type shape struct {
	id, volume, diameter int
	extents              []int
}

func compareShapes(a, b shape) int { return cmp.Or(a.volume-b.volume, a.diameter-b.diameter) }

func newTorus(spec *api.Torus, index nodeIndex) *torus {
	t := &torus{nodeAt: index.positions(spec.Nodes), isolate: spec.Isolate && len(spec.Placements) == 0}
	stride := 1
	for _, length := range spec.Dims {
		a := axis{length: int(length), stride: stride}
		for range length {
			a.planes = append(a.planes, t.newSet())
		}
		for position := range t.nodeAt {
			a.planes[a.coordinate(position)].Add(position)
		}
		t.axes, stride = append(t.axes, a), stride*a.length
	}
	for id := range t.nodeAt {
		t.shapes = append(t.shapes, t.shape(id))
	}
	if !t.isolate {
		t.shapes = slices.DeleteFunc(t.shapes, t.offChain)
	}
	slices.SortStableFunc(t.shapes, compareShapes)
	for _, placement := range spec.Placements {
		t.grids = append(t.grids, t.newGrid(placement))
	}
	slices.SortStableFunc(t.grids, func(a, b grid) int { return a.volume - b.volume })
	return t
}

func (t *torus) newSet() bitset.Set { return make(bitset.Set, (len(t.nodeAt)+63)/64) }

func (t *torus) shape(id int) shape {
	s := shape{id: id, volume: 1, extents: make([]int, len(t.axes))}
	for d := range t.axes {
		a := &t.axes[d]
		extent := a.coordinate(id) + 1
		s.extents[d], s.volume = extent, s.volume*extent
		if extent == a.length { // only a whole ring can use the link that closes it
			s.diameter += extent / 2
		} else {
			s.diameter += extent - 1
		}
	}
	return s
}

// offChain reports whether a shape is not met when a box grows by one in each dimension in turn.
func (t *torus) offChain(s shape) bool {
	for d, extent := range s.extents {
		if extent < t.axes[d].length && (slices.Max(s.extents) > extent+1 || slices.Max(s.extents[d:]) > extent) {
			return true
		}
	}
	return false
}

// nodes lists the nodes of a box, nearest the anchor first.
func (t *torus) nodes(s shape, anchor int) []int {
	positions := append(make([]int, 0, s.volume), anchor)
	for d := range t.axes {
		a, slab := &t.axes[d], positions
		start := a.coordinate(anchor)
		for step := 1; step < s.extents[d]; step++ {
			offset := ((start+step)%a.length - start) * a.stride
			for _, position := range slab {
				positions = append(positions, position+offset)
			}
		}
	}
	for i, position := range positions {
		positions[i] = t.nodeAt[position]
	}
	return positions
}

// toruses are not linked to each other, so a job stays within one.
type toruses []*torus

func (all toruses) place(d *demand) (best Placement, found bool) {
	var bestShape shape
	bestFree := 0
	for _, t := range all {
		if len(t.grids) > 0 {
			if box, p, ok := t.placeOnGrid(d); ok && (!found || compareShapes(box, bestShape) < 0) {
				best, found, bestShape, bestFree = p, true, box, 0
			}
			continue
		}
		s := t.newSearch(d)
		if box, anchor, ok := s.find(); ok && (!found || cmp.Or(compareShapes(box, bestShape), s.freeCount-bestFree) < 0) {
			best, _ = s.placement(box, anchor)
			found, bestShape, bestFree = true, box, s.freeCount
		}
		s.demand = nil
		t.searches.Put(s)
	}
	return best, found
}
