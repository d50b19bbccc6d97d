package web

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestLeadingRowsAreThoseOfAFullSort(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var rows []*row
		for i, cpus := range rapid.SliceOfN(rapid.Int64Range(1, 9), 0, 200).Draw(t, "cpus") {
			rows = append(rows, &row{CPUs: cpus, place: int64(i)})
		}
		n := rapid.IntRange(1, 12).Draw(t, "n")
		descending := rapid.Bool().Draw(t, "descending")
		got := firstInOrder(rapid.Permutation(rows).Draw(t, "order"), n, sortKeys(0)["cpus"], descending)
		slices.SortStableFunc(rows, func(a, b *row) int { return cmp.Compare(a.CPUs, b.CPUs) })
		if descending {
			slices.Reverse(rows)
		}
		if !slices.EqualFunc(got, rows[:min(n, len(rows))], func(e entry, r *row) bool { return e.row == r }) {
			t.Fatalf("got %v", got)
		}
	})
}
