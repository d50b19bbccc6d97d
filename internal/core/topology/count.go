package topology

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// Where only some free nodes suit a job, those in each box must be counted.
// That costs far more than finding free boxes, so most shapes are ruled out first.

// spread is how the suitable nodes lie along one axis.
type spread struct {
	occupied []int // by coordinate: 1 if the plane has a suitable node
	reach    []int // by extent: the most occupied planes that a box can cross
}

func (s *search) spread() []spread {
	suitable := s.newSet()
	for position, is := range s.suitable {
		suitable[position/64] |= uint64(is) << (position % 64)
	}
	all := make([]spread, len(s.axes))
	for d, a := range s.axes {
		occupied, reach := a.project(suitable), make([]int, a.length+1)
		for start := range a.length {
			count := 0
			for extent := 1; extent <= a.length; extent++ {
				count += occupied[(start+extent-1)%a.length]
				reach[extent] = max(reach[extent], count)
			}
		}
		all[d] = spread{occupied, reach}
	}
	return all
}

// promising returns the free anchors at which a shape could be the smallest
// box that serves, or nil. A nil spread says that every free node is suitable.
func (s *search) promising(box shape, spread []spread) bitset.Set {
	if spread != nil && s.bound(box, spread) < s.least {
		return nil
	}
	anchors := s.freeAnchors(box.id)
	// A box with no suitable node on one of its faces has a smaller one inside.
	for d := 0; d < len(spread) && anchors != nil; d++ {
		occupied := spread[d].occupied
		if !slices.Contains(occupied, 0) {
			continue
		}
		kept := s.newSet()
		for start, plane := range s.axes[d].planes {
			if occupied[start]+occupied[(start+box.extents[d]-1)%len(occupied)] == 2 {
				for i, w := range anchors {
					kept[i] |= w & plane[i]
				}
			}
		}
		anchors = kept.Clone()
	}
	return anchors
}

// bound is the most suitable nodes that a free box of a shape could hold,
// judging by the planes it crosses and by what thinner shapes were found to hold.
func (s *search) bound(box shape, spread []spread) int {
	most := 1
	for d, extent := range box.extents {
		most *= spread[d].reach[extent]
	}
	for d, extent := range box.extents {
		if thinner := box.id - s.axes[d].stride; extent > 1 && s.ceiling[thinner] > 0 {
			most = min(most, s.ceiling[thinner]-1+box.volume/extent)
		}
	}
	s.ceiling[box.id] = most + 1
	return most
}

// keepAtLeast drops the anchors whose box sums to less than need, and returns the greatest sum.
func (s *search) keepAtLeast(anchors bitset.Set, box shape, values []int, need int) (greatest int) {
	s.Effort.charge(len(values) * len(s.axes) / 32)
	turn := 0
	for d, extent := range box.extents {
		if extent > 1 {
			s.axes[d].slide(s.sums[turn], values, extent)
			values, turn = s.sums[turn], 1-turn
		}
	}
	for anchor := range anchors.All() {
		greatest = max(greatest, values[anchor])
		if values[anchor] < need {
			anchors[anchor/64] &^= 1 << (anchor % 64)
		}
	}
	return greatest
}
