package topology

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// names are n0 to n(count-1), so that a node's name tells its index.
func names(count int) []string {
	all, _ := hostlist.Expand(fmt.Sprintf("n[0-%d]", count-1))
	return all
}

func torusSpec(isolate bool, dims ...uint32) (*api.Torus, int) {
	size := 1
	for _, extent := range dims {
		size *= int(extent)
	}
	return &api.Torus{Dims: dims, Nodes: hostlist.Fold(names(size)), Isolate: isolate}, size
}

func torusNetwork(isolate bool, dims ...uint32) (*Network, bitset.Set) {
	spec, size := torusSpec(isolate, dims...)
	return New(&api.Topology{Toruses: []*api.Torus{spec}}, names(size)), bitset.Range(0, size)
}

func TestThirtyTwoNodesOfA3x3x4TorusHoldFourForTransit(t *testing.T) {
	network, all := torusNetwork(true, 3, 3, 4)
	p, ok := network.Place(Request{Suitable: all, Idle: all, MinNodes: 32})
	if !ok || p.Nodes.Count() != 32 || p.Transit.Count() != 4 {
		t.Errorf("got %s and transit %s", p.Nodes, p.Transit)
	}
	up := all.Minus(bitset.Of(7))
	if p, ok := network.Place(Request{Suitable: up, Idle: up, MinNodes: 32}); ok {
		t.Errorf("%s was routed through a down node", p.Nodes)
	}
	if p, _ := network.Place(Request{Suitable: up, Idle: up, MinNodes: 2, MaxNodes: 32}); p.Nodes.Count() != 27 {
		t.Errorf("a range of nodes got %s, not the largest free box", p.Nodes)
	}
}

func TestOneNodeJobsShareNodesAndMayBeOffTheTorus(t *testing.T) {
	network, all := torusNetwork(true, 2, 2)
	for want, r := range map[string]Request{
		"2": {Suitable: all, Idle: bitset.Of(0, 1, 3), MinNodes: 1},
		"9": {Suitable: bitset.Of(9), Idle: bitset.Of(9), MinNodes: 1},
		"":  {Suitable: all, Idle: bitset.Of(0), MinNodes: 2},
	} {
		if p, _ := network.Place(r); p.Nodes.String() != want {
			t.Errorf("got %q, want %q", p.Nodes, want)
		}
	}
}

func TestAJobStaysInOneRing(t *testing.T) {
	network := New(&api.Topology{Toruses: []*api.Torus{
		{Dims: []uint32{4}, Nodes: "n[0-3]", Isolate: true},
		{Dims: []uint32{4}, Nodes: "n[4-5],gap,n6", Isolate: true},
	}}, names(7))
	all := bitset.Range(0, 7)
	for count, want := range map[int]string{3: "4-6", 4: "0-3", 5: ""} {
		if p, _ := network.Place(Request{Suitable: all, Idle: all, MinNodes: count}); p.Nodes.String() != want {
			t.Errorf("%d nodes: got %q, want %q", count, p.Nodes, want)
		}
	}
}

type naiveBox struct {
	nodes    bitset.Set
	diameter int
}

// everyBox builds boxes a dimension at a time, with none of the placer's code.
func everyBox(dims []uint32) []naiveBox {
	boxes, stride := []naiveBox{{nodes: bitset.Of(0)}}, 1
	for _, dim := range dims {
		length := int(dim)
		var grown []naiveBox
		for _, b := range boxes {
			for start := range length {
				var nodes bitset.Set
				for hops := range length {
					for n := range b.nodes.All() {
						nodes.Add(n + (start+hops)%length*stride)
					}
					if hops < length-1 {
						grown = append(grown, naiveBox{nodes.Clone(), b.diameter + hops})
					} else if start == 0 {
						grown = append(grown, naiveBox{nodes, b.diameter + length/2})
					}
				}
			}
		}
		boxes, stride = grown, stride*length
	}
	return boxes
}

// canServe is the definition of a set of suitable nodes that meets a request.
func canServe(r Request, nodes bitset.Set) bool {
	if nodes.Count() < r.MinNodes || !nodes.Contains(r.Required) || r.Required.Count() > r.MaxNodes {
		return false
	}
	if r.Capacity == nil {
		return true
	}
	others := slices.SortedFunc(nodes.Minus(r.Required).All(), func(a, b int) int { return r.Capacity[b] - r.Capacity[a] })
	sum := 0
	for i, n := range append(slices.Collect(r.Required.All()), others...) {
		if i < r.MaxNodes {
			sum += r.Capacity[n]
		}
	}
	return sum >= r.Total
}

func checkServes(t *rapid.T, r Request, p Placement) {
	if !canServe(r, p.Nodes) || p.Nodes.Count() > r.MaxNodes || !r.Suitable.Contains(p.Nodes) || p.Nodes.Overlaps(p.Transit) {
		t.Fatalf("%s with transit %s does not serve %+v", p.Nodes, p.Transit, r)
	}
}

// drawRequest asks for two nodes or more, since one node needs no network.
func drawRequest(t *rapid.T, size int) Request {
	random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
	busy, unsuitable := []float64{0, 0.03, 0.1, 0.4}[random.IntN(4)], []float64{0, 0, 0.2, 0.6}[random.IntN(4)]
	r := Request{MinNodes: 2 + random.IntN(1+random.IntN(size))}
	r.MaxNodes = r.MinNodes
	for n := range size {
		if random.Float64() >= busy {
			if r.Idle.Add(n); random.Float64() >= unsuitable {
				r.Suitable.Add(n)
			}
		}
	}
	if random.IntN(4) == 0 {
		r.Required = bitset.Of(random.IntN(size), random.IntN(size)).Intersect(r.Suitable)
	}
	if random.IntN(3) == 0 {
		r.MinNodes, r.Total = 2, random.IntN(4*r.MaxNodes)
		for range size {
			r.Capacity = append(r.Capacity, 1+random.IntN(4))
		}
	}
	return r
}

func drawDims(t *rapid.T) []uint32 {
	return rapid.OneOf(
		rapid.SliceOfN(rapid.Uint32Range(1, 12), 1, 2),
		rapid.SliceOfN(rapid.Uint32Range(2, 5), 3, 3),
		rapid.SliceOfN(rapid.Uint32Range(1, 3), 4, 4),
	).Draw(t, "dims")
}

func TestTorusAgreesWithBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		dims := drawDims(t)
		network, all := torusNetwork(true, dims...)
		boxes := everyBox(dims)
		slices.SortFunc(boxes, func(a, b naiveBox) int { return b.nodes.Count() - a.nodes.Count() })
		for range 4 {
			r := drawRequest(t, all.Count())
			compareWithBruteForce(t, network, r, slices.DeleteFunc(slices.Clone(boxes), func(b naiveBox) bool {
				return !r.Idle.Contains(b.nodes)
			}))
		}
	})
}

// compareWithBruteForce takes the free boxes, largest first.
func compareWithBruteForce(t *rapid.T, network *Network, r Request, free []naiveBox) {
	score := func(b naiveBox) []int {
		left := 0
		if i := slices.IndexFunc(free, func(other naiveBox) bool { return !other.nodes.Overlaps(b.nodes) }); i >= 0 {
			left = free[i].nodes.Count()
		}
		return []int{b.nodes.Count(), b.diameter, -left}
	}
	var best []int
	for _, b := range slices.Backward(free) {
		if (best == nil || b.nodes.Count() == best[0]) && canServe(r, b.nodes.Intersect(r.Suitable)) {
			if s := score(b); best == nil || slices.Compare(s, best) < 0 {
				best = s
			}
		}
	}
	p, ok := network.Place(r)
	if ok != (best != nil) {
		t.Fatalf("placed: %v; brute force scores %v for %+v", ok, best, r)
	}
	if !ok {
		return
	}
	checkServes(t, r, p)
	held := p.Nodes.Union(p.Transit)
	i := slices.IndexFunc(free, func(b naiveBox) bool { return b.nodes.Equal(held) })
	if i < 0 || !slices.Equal(score(free[i]), best) {
		t.Fatalf("%s is not a free box that scores %v for %+v", held, best, r)
	}
}

func TestATorusThatDoesNotIsolatePlacesWhateverFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		network, all := torusNetwork(false, drawDims(t)...)
		r := drawRequest(t, all.Count())
		p, ok := network.Place(r)
		if ok != canServe(r, r.Suitable) || !p.Transit.Empty() {
			t.Fatalf("placed: %v, with transit %s, for %+v", ok, p.Transit, r)
		}
		if ok {
			checkServes(t, r, p)
		}
	})
	network, all := torusNetwork(false, 8, 8)
	if p, _ := network.Place(Request{Suitable: all.Minus(bitset.Of(0)), MinNodes: 4}); p.Nodes.String() != "1-2,9-10" {
		t.Errorf("%s is not the first free square", p.Nodes)
	}
}

// BenchmarkTorus4096 places jobs of 2 to 1,024 nodes. Before each, old jobs end
// until no more than a share of the machine is held.
func BenchmarkTorus4096(b *testing.B) {
	for _, dims := range [][]uint32{{16, 16, 16}, {8, 8, 8, 8}, {4, 4, 4, 4, 4, 4}} {
		for _, percent := range []int{0, 30, 70} {
			b.Run(fmt.Sprintf("%dD/busy=%d%%", len(dims), percent), func(b *testing.B) {
				benchmarkTorus(b, dims, percent, bitset.Range(0, 4096))
			})
		}
	}
	var scattered bitset.Set
	for _, n := range rand.New(rand.NewPCG(1, 1)).Perm(4096)[:2048] {
		scattered.Add(n)
	}
	b.Run("3D/half is suitable", func(b *testing.B) { benchmarkTorus(b, []uint32{16, 16, 16}, 30, bitset.Range(0, 2048)) })
	b.Run("3D/a random half is suitable", func(b *testing.B) { benchmarkTorus(b, []uint32{16, 16, 16}, 30, scattered) })
}

func benchmarkTorus(b *testing.B, dims []uint32, percent int, suitable bitset.Set) {
	network, idle := torusNetwork(true, dims...)
	random := rand.New(rand.NewPCG(1, 2))
	var running []bitset.Set
	for b.Loop() {
		for 4096-idle.Count() > 4096*percent/100 {
			i := random.IntN(len(running))
			idle, running = idle.Union(running[i]), slices.Delete(running, i, i+1)
		}
		count := 2 + random.IntN(1<<random.IntN(11))
		if p, ok := network.Place(Request{Suitable: idle.Intersect(suitable), Idle: idle, MinNodes: count}); ok {
			held := p.Nodes.Union(p.Transit)
			idle, running = idle.Minus(held), append(running, held)
		}
	}
}
