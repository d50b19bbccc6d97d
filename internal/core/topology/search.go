package topology

import (
	"slices"
	"sort"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// search looks for one job's box on one torus.
//
// Trying every box would take size² steps. Instead the anchors at which a shape
// is free form a bit set, which follows from that of the shape one thinner by a
// shift and an AND. Shapes are tried from the best down, and each set is worked
// out when first needed. Searches are pooled for their buffers.
type search struct {
	*torus
	*demand
	freeCount int
	// By position: 1 for a suitable node, 1 for a required one, and its capacity.
	suitable, required, capacity []int
	suitableCount                int

	known   []bool       // by shape id: whether anchors holds its answer
	anchors []bitset.Set // by shape id; nil where the shape is nowhere free
	ceiling []int        // by shape id: a bound on the suitable nodes in a free box, plus one
	spare   []bitset.Set
	inUse   int // how many of spare
	sums    [2][]int
}

// candidate is a shape and the anchors at which it would serve.
type candidate struct {
	shape
	anchors bitset.Set
}

func (t *torus) newSearch(d *demand) *search {
	s, _ := t.searches.Get().(*search)
	if size := len(t.nodeAt); s == nil {
		s = &search{torus: t, known: make([]bool, size), anchors: make([]bitset.Set, size)}
		for _, buffer := range []*[]int{&s.suitable, &s.required, &s.capacity, &s.ceiling, &s.sums[0], &s.sums[1]} {
			*buffer = make([]int, size)
		}
	}
	d.Effort.charge(len(t.nodeAt) / 4)
	s.demand, s.inUse, s.suitableCount = d, 0, 0
	clear(s.known)
	clear(s.ceiling)
	clear(s.suitable)
	clear(s.required)
	clear(s.capacity)
	free := s.borrow()
	clear(free)
	for position, node := range t.nodeAt {
		if t.isolate && !d.Idle.Has(node) {
			continue
		}
		free.Add(position)
		if !d.Suitable.Has(node) {
			continue
		}
		s.suitable[position] = 1
		s.suitableCount++
		if d.Required.Has(node) {
			s.required[position] = 1
		}
		if d.Capacity != nil {
			s.capacity[position] = d.Capacity[node]
		}
	}
	s.known[0], s.anchors[0], s.freeCount = true, free, free.Count()
	return s
}

// borrow returns an untrimmed set, of any content, that lasts as long as the search.
func (s *search) borrow() bitset.Set {
	if s.inUse == len(s.spare) {
		s.spare = append(s.spare, s.newSet())
	}
	s.inUse++
	return s.spare[s.inUse-1]
}

// freeAnchors returns where a shape holds only free nodes, or nil.
func (s *search) freeAnchors(id int) bitset.Set {
	if s.known[id] {
		return s.anchors[id]
	}
	d := len(s.axes) - 1
	for id < s.axes[d].stride {
		d--
	}
	a := &s.axes[d]
	var anchors bitset.Set
	if thinner := s.freeAnchors(id - a.stride); thinner != nil {
		anchors = s.borrow()
		if !a.erode(anchors, thinner) {
			anchors, s.inUse = nil, s.inUse-1
		}
	}
	s.known[id], s.anchors[id] = true, anchors
	return anchors
}

// find returns the job's box.
func (s *search) find() (box shape, anchor int, ok bool) {
	if s.suitableCount < s.least {
		return shape{}, 0, false
	}
	first := sort.Search(len(s.shapes), func(i int) bool { return s.shapes[i].volume >= s.least })
	shapes := s.shapes[first:]
	if !s.isolate {
		// Each shape holds the last, so all serve from some one on.
		i := sort.Search(len(shapes), func(i int) bool { return s.serving(shapes[i], s.anchors[0]) != nil })
		if i == len(shapes) {
			return shape{}, 0, false
		}
		return shapes[i], s.serving(shapes[i], s.anchors[0]).Min(), true
	}
	best := s.bestShapes(shapes)
	if len(best) == 0 {
		return shape{}, 0, false
	}
	best = s.leaveLargest(best)
	return best[0].shape, best[0].anchors.Min(), true
}

// bestShapes returns the free boxes that serve with the least volume, and so
// the fewest transit nodes, and then the least diameter.
func (s *search) bestShapes(shapes []shape) (best []candidate) {
	var spread []spread
	if s.suitableCount < s.freeCount {
		spread = s.spread()
	}
	for _, box := range shapes {
		s.Effort.charge(1 + len(s.nodeAt)/2048)
		if box.volume > s.freeCount || s.Effort.exhausted() || (len(best) > 0 && compareShapes(box, best[0].shape) > 0) {
			break
		}
		if anchors := s.serving(box, s.promising(box, spread)); anchors != nil {
			best = append(best, candidate{box, anchors})
		}
	}
	return best
}

// serving returns a copy of the anchors at which a shape meets the demand, or nil.
func (s *search) serving(box shape, free bitset.Set) bitset.Set {
	if free == nil {
		return nil
	}
	anchors := slices.Clone(free)
	if s.suitableCount < s.freeCount {
		most := s.keepAtLeast(anchors, box, s.suitable, s.least)
		if free.Equal(s.anchors[box.id]) {
			s.ceiling[box.id] = most + 1
		}
	}
	if !s.Required.Empty() && !anchors.Empty() {
		s.keepAtLeast(anchors, box, s.required, s.Required.Count())
	}
	if s.Capacity != nil && !anchors.Empty() {
		s.keepAtLeast(anchors, box, s.capacity, s.Total)
	}
	if s.Capacity != nil && box.volume > s.most { // the job may not take all that is there
		for anchor := range anchors.All() {
			if s.Effort.exhausted() {
				anchors.Remove(anchor)
			} else if _, ok := s.placement(box, anchor); !ok {
				anchors.Remove(anchor)
			}
		}
	}
	if anchors.Empty() {
		return nil
	}
	return anchors
}

func (s *search) placement(box shape, anchor int) (p Placement, ok bool) {
	s.Effort.charge(box.volume)
	nodes := s.nodes(box, anchor)
	if s.isolate {
		p.Transit = bitset.Of(nodes...)
	}
	p.Nodes, ok = s.pick(slices.DeleteFunc(nodes, func(node int) bool { return !s.Suitable.Has(node) }))
	p.Transit = p.Transit.Minus(p.Nodes)
	return p, ok
}
