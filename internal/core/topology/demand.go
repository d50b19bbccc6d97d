package topology

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// demand is a request for between least and most nodes.
type demand struct {
	Request
	least, most int
}

// simplify raises least to what the largest nodes would need, and drops
// capacities that are all alike, as they usually are. It reports whether the
// demand could be met if the network did not matter.
func (d *demand) simplify() bool {
	if d.Capacity == nil {
		return true
	}
	offers := make([]int, 0, d.Suitable.Count())
	for node := range d.Suitable.All() {
		offers = append(offers, d.Capacity[node])
	}
	slices.Sort(offers)
	count, sum := 0, 0
	for ; count < len(offers) && sum < d.Total; count++ {
		sum += offers[len(offers)-1-count]
	}
	d.least = max(d.least, count)
	if d.least*offers[0] >= d.Total {
		d.Capacity = nil
	}
	return sum >= d.Total && d.least <= d.most
}

// offer is what a set of suitable nodes has to give.
func (d *demand) offer(nodes bitset.Set) (sum int) {
	if d.Capacity == nil {
		return nodes.Count()
	}
	for node := range nodes.All() {
		sum += d.Capacity[node]
	}
	return sum
}

// pick takes the required nodes and then as few of the given suitable nodes as
// will do: the largest first, and equals in the order given, which it may change.
func (d *demand) pick(nodes []int) (chosen bitset.Set, ok bool) {
	d.Effort.charge(len(nodes) / 4)
	total := 0
	if d.Capacity != nil {
		total = d.Total
		slices.SortStableFunc(nodes, func(a, b int) int { return cmp.Compare(d.Capacity[b], d.Capacity[a]) })
	}
	chosen = d.Required.Clone()
	count, sum := chosen.Count(), d.offer(chosen)
	for _, node := range nodes {
		if count == d.most || (count >= d.least && sum >= total) {
			break
		}
		if !chosen.Has(node) {
			chosen.Add(node)
			count++
			if d.Capacity != nil {
				sum += d.Capacity[node]
			}
		}
	}
	return chosen, count >= d.least && sum >= total
}

// fits reports whether a set of suitable nodes meets the demand.
func (d *demand) fits(nodes bitset.Set) bool {
	d.Effort.charge(1 + len(nodes)/16)
	if nodes.Count() < d.least || !nodes.Contains(d.Required) {
		return false
	}
	if d.Capacity == nil {
		return true
	}
	if d.offer(nodes) < d.Total {
		return false
	}
	_, ok := d.pick(slices.Collect(nodes.All()))
	return ok
}

// alone places the job on the first of some suitable nodes that can hold all of it.
func (d *demand) alone(nodes bitset.Set) (Placement, bool) {
	if d.least > 1 {
		return Placement{}, false
	}
	for node := range nodes.All() {
		if (d.Required.Empty() || d.Required.Has(node)) && (d.Capacity == nil || d.Capacity[node] >= d.Total) {
			return Placement{Nodes: bitset.Of(node)}, true
		}
	}
	return Placement{}, false
}
