package topology

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// fourLeaves has 16 nodes under four leaves, two middle switches and a root.
func fourLeaves() *Network {
	return New(&api.Topology{Switches: []*api.Switch{
		{Name: "a", Nodes: "n[0-3]"}, {Name: "b", Nodes: "n[4-7]"}, {Name: "ab", Children: []string{"a", "b"}},
		{Name: "c", Nodes: "n[8-11]"}, {Name: "d", Nodes: "n[12-20]"}, {Name: "cd", Children: []string{"c", "d"}},
		{Name: "root", Children: []string{"ab", "cd"}},
	}}, names(16))
}

type hierarchyCase struct {
	why, free, required string
	count, switches     int
	want                string
}

func checkCases(t *testing.T, network *Network, cases []hierarchyCase) {
	for _, c := range cases {
		free, _ := bitset.Parse(c.free)
		required, _ := bitset.Parse(c.required)
		p, _ := network.Place(Request{Suitable: free, Required: required, MinNodes: c.count, MaxSwitches: c.switches})
		if p.Nodes.String() != c.want {
			t.Errorf("%s: got %q, want %q", c.why, p.Nodes, c.want)
		}
	}
}

func TestTree(t *testing.T) {
	checkCases(t, fourLeaves(), []hierarchyCase{
		{"the tightest leaf", "0-3,6-15", "", 2, 0, "6-7"},
		{"a leaf before a middle switch", "2-5,12-15", "", 4, 0, "12-15"},
		{"a middle switch before the root", "0-3,9-14", "", 6, 0, "9-14"},
		{"the tightest leaf finishes", "0-3,8-10,12-13", "", 6, 0, "0-3,12-13"},
		{"required nodes choose the leaf", "0-15", "9", 3, 0, "8-10"},
		{"--switches waits", "2-5", "", 4, 1, ""},
		{"--switches is met", "2-5", "", 4, 2, "2-5"},
	})
}

func TestBlocks(t *testing.T) {
	var blocks []*api.Block
	for i := range 4 {
		blocks = append(blocks, &api.Block{Nodes: fmt.Sprintf("n[%d-%d]", 4*i, 4*i+3)})
	}
	checkCases(t, New(&api.Topology{Blocks: blocks}, names(16)), []hierarchyCase{
		{"one base block", "1-7", "", 4, 0, "4-7"},
		{"it waits for one base block", "1-6", "", 4, 0, ""},
		{"a pair of base blocks", "4-15", "", 6, 0, "8-13"},
		{"it waits for a pair", "4-11", "", 6, 0, ""},
		{"the whole", "4-15", "", 9, 0, "4-12"},
	})
	checkCases(t, New(&api.Topology{Blocks: blocks, BlockSizes: []uint32{4, 16}}, names(16)), []hierarchyCase{
		{"no pairs are defined", "4-11", "", 6, 0, "4-9"},
	})
}

func TestTreeUsesTheLowestSwitchThatFits(t *testing.T) {
	network := fourLeaves()
	rapid.Check(t, func(t *rapid.T) {
		r := drawRequest(t, 16)
		p, ok := network.Place(r)
		if ok != canServe(r, r.Suitable) {
			t.Fatalf("placed: %v for %+v", ok, r)
		}
		if !ok {
			return
		}
		checkServes(t, r, p)
		for _, size := range []int{4, 8} {
			for first := 0; first < 16; first += size {
				if canServe(r, r.Suitable.Intersect(bitset.Range(first, first+size))) &&
					p.Nodes.Min()/size != p.Nodes.Max()/size {
					t.Fatalf("%s spans switches of %d nodes though one fits %+v", p.Nodes, size, r)
				}
			}
		}
	})
}

func TestAPartitionUsesItsOwnTopologyOrTheDefault(t *testing.T) {
	c := &api.Config{Topologies: []*api.Topology{{Name: "first"}, {Name: "second"}}}
	if Of(c, &api.Partition{}).Name != "first" || Of(c, &api.Partition{Topology: "second"}).Name != "second" {
		t.Error("the wrong topology was chosen")
	}
	if New(Of(&api.Config{}, nil), nil) != nil || New(c.Topologies[0], nil) != nil {
		t.Error("a flat topology has a network")
	}
}
