package topology

import (
	"fmt"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

func TestSegments(t *testing.T) {
	spec := &api.Topology{BlockSizes: []uint32{4, 8}}
	for i := range 4 {
		spec.Blocks = append(spec.Blocks, &api.Block{Nodes: fmt.Sprintf("n[%d-%d]", 4*i, 4*i+3)})
	}
	network, uneven := New(spec, names(16)), []int{1, 1, 1, 1, 4, 4, 1, 1, 4, 4, 1, 1, 1, 1, 1, 1}
	for _, c := range []struct {
		why, free string
		Request
		want string
	}{
		{"the ends of two blocks", "2-3,12-13", Request{MinNodes: 4, Segment: 2}, "2-3,12-13"},
		{"no segment spans blocks", "1-4", Request{MinNodes: 4, Segment: 2}, ""},
		{"the fullest blocks first", "0-3,6-9", Request{MinNodes: 4, Segment: 2}, "6-9"},
		{"a range has whole segments", "0-2,4-10", Request{MinNodes: 2, MaxNodes: 16, Segment: 2}, "0-1,4-9"},
		{"larger than a base block", "1-6,9-15", Request{MinNodes: 12, Segment: 6}, "1-6,9-10,12-15"},
		{"required nodes", "0-15", Request{MinNodes: 4, Segment: 2, Required: bitset.Of(3, 13)}, "0,3,12-13"},
		{"spread", "0-15", Request{MinNodes: 4, Segment: 2, Spread: true}, "0-1,4-5"},
		{"consolidated", "0-1,8-9,12-13", Request{MinNodes: 4, Segment: 2, Consolidate: true}, "8-9,12-13"},
		{"it waits to be consolidated", "0-1,8-9", Request{MinNodes: 4, Segment: 2, Consolidate: true}, ""},
		{"enough tasks", "0-15", Request{Segment: 2, Capacity: uneven, Total: 16}, "4-5,8-9"},
	} {
		c.Suitable, _ = bitset.Parse(c.free)
		if p, ok := network.Place(c.Request); ok != (c.want != "") || ok && p.Nodes.String() != c.want {
			t.Errorf("%s: got %q and %v, want %q", c.why, p.Nodes, ok, c.want)
		}
	}
}

func TestPlacements(t *testing.T) {
	network := New(&api.Topology{Toruses: []*api.Torus{{Dims: []uint32{4, 4}, Nodes: "n[0-15]", Placements: []*api.TorusPlacement{
		{Dims: []uint32{2, 2}, Seed: []uint32{0, 0}, Spacing: []uint32{2, 2}},
		{Dims: []uint32{2, 1}, Seed: []uint32{1, 0}, Spacing: []uint32{2, 1}},
	}}}}, names(16))
	checkCases(t, network, []hierarchyCase{
		{"the first free box", "1-15", "", 4, 0, "2-3,6-7"},
		{"a box between the anchors will not do", "1-2,5-6", "", 4, 0, ""},
		{"a seed moves the boxes, which wrap round", "0-1,3", "", 2, 0, "0,3"},
		{"required nodes choose the box", "0-15", "13", 4, 0, "8-9,12-13"},
		{"no placement has three nodes", "0-15", "", 3, 0, ""},
	})
	if p, _ := network.Place(Request{Suitable: bitset.Range(0, 16), MinNodes: 2, MaxNodes: 12}); p.Nodes.Count() != 4 {
		t.Errorf("a range of nodes got %s", p.Nodes)
	}
}
