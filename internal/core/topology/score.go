package topology

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// tieBreakShapes is how many free shapes, from the largest that can be spared, decide
// between boxes that are otherwise equal.
const tieBreakShapes = 16

// leaveLargest narrows candidates to those that leave the largest free boxes. It
// goes down the free shapes by volume and, whenever some candidates would spare
// a box of that shape, drops the others.
func (s *search) leaveLargest(candidates []candidate) []candidate {
	room := s.freeCount - candidates[0].volume
	rounds := 0
	for _, other := range slices.Backward(s.shapes) {
		if rounds == tieBreakShapes || (len(candidates) == 1 && rounds > 0 && candidates[0].anchors.Count() == 1) {
			break
		}
		if other.volume > room || !slices.ContainsFunc(candidates, func(c candidate) bool { return s.canAvoid(c.shape, other) }) {
			continue
		}
		free := s.freeAnchors(other.id)
		if free == nil {
			continue
		}
		if kept := s.sparing(candidates, other, free); len(kept) > 0 {
			candidates, rounds = kept, rounds+1
		} else if rounds > 0 {
			rounds++
		}
	}
	return candidates
}

// canAvoid reports whether boxes of two shapes can lie side by side.
func (s *search) canAvoid(a, b shape) bool {
	for d := range s.axes {
		if a.extents[d]+b.extents[d] <= s.axes[d].length {
			return true
		}
	}
	return false
}

// sparing returns the candidates that miss at least one free box of another
// shape. Two boxes miss each other if they do in any one dimension, so only
// the coordinates at which the other shape is free matter, not its anchors.
func (s *search) sparing(candidates []candidate, other shape, free bitset.Set) (kept []candidate) {
	starts := make([][]int, len(s.axes))
	sparing := s.borrow()
	for _, c := range candidates {
		s.clearOf(sparing, c.shape, other, free, starts)
		if sparing.Overlaps(c.anchors) {
			kept = append(kept, candidate{c.shape, c.anchors.Intersect(sparing)})
		}
	}
	return kept
}

// clearOf sets out to the anchors at which box misses a free box of the other
// shape. Starts keeps the projections of free, which it makes as it needs them.
func (s *search) clearOf(out bitset.Set, box, other shape, free bitset.Set, starts [][]int) {
	clear(out)
	for d := range s.axes {
		a := &s.axes[d]
		// The other box must start from nearest to farthest steps after this one.
		nearest, farthest := box.extents[d], a.length-other.extents[d]
		if nearest > farthest {
			continue
		}
		if starts[d] == nil {
			starts[d] = slices.Repeat(a.project(free), 2) // twice round, for no remainders
		}
		inRange := 0
		for _, is := range starts[d][nearest:farthest] {
			inRange += is
		}
		for p, plane := range a.planes {
			inRange += starts[d][p+farthest]
			if inRange > 0 {
				for i, w := range plane {
					out[i] |= w
				}
			}
			inRange -= starts[d][p+nearest]
		}
	}
}
