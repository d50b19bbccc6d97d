package step

import (
	"cmp"
	"slices"
)

// dealByBlock is deal, with the nodes of each block of the network taken together, so that neighbouring ranks are near each
// other whatever their nodes are called. The result is still in the order of chosen.
func (r *request) dealByBlock(chosen []*freeShare, tasks int) [][]uint32 {
	byBlock := func(a, b *freeShare) int { return cmp.Compare(a.share.Block, b.share.Block) }
	if slices.IsSortedFunc(chosen, byBlock) {
		return r.deal(chosen, tasks)
	}
	sorted, dealt := slices.SortedStableFunc(slices.Values(chosen), byBlock), map[*freeShare][]uint32{}
	for i, ranks := range r.deal(sorted, tasks) {
		dealt[sorted[i]] = ranks
	}
	ranks := make([][]uint32, len(chosen))
	for i, m := range chosen {
		ranks[i] = dealt[m]
	}
	return ranks
}
