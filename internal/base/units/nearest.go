package units

import (
	"slices"
	"strings"
)

// Nearest returns up to three candidates that word may be a mistyping of, for
// a "did you mean" hint: those equally few edits away, ignoring case, or else
// those that word begins or that are its first half or more. It returns none if none is close.
func Nearest(word string, candidates []string) []string {
	const most = 3
	word = strings.ToLower(word)
	// With more edits than one in four letters, it is another word: "wait" is no mistyping of "init".
	allowed := min(3, max(1, (len(word)+1)/4))
	var nearest []string
	best := allowed + 1
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		if swapsProcessor(word, lower) || swapsProcessor(lower, word) {
			continue
		}
		distance := allowed + 2
		begins := strings.HasPrefix(lower, word) || strings.HasPrefix(word, lower) && 2*len(lower) >= len(word)
		if begins && min(len(word), len(lower)) >= 2 {
			distance = allowed + 1
		}
		if max(len(word)-len(lower), len(lower)-len(word)) <= allowed {
			if d := EditDistance(word, lower); d <= allowed && d < max(len(word), len(lower)) {
				distance = d
			}
		}
		if distance < best {
			best, nearest = distance, nil
		}
		if distance == best && len(nearest) < most && !slices.Contains(nearest, candidate) {
			nearest = append(nearest, candidate)
		}
	}
	return nearest
}

// swapsProcessor reports whether a is about GPUs and b about CPUs, which is one letter and no mistyping.
func swapsProcessor(a, b string) bool {
	return strings.Contains(a, "gpu") && !strings.Contains(b, "gpu") && strings.Contains(b, "cpu") && !strings.Contains(a, "cpu")
}

// EditDistance counts insertions, deletions, changes and swaps of neighbours.
func EditDistance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, old, row = old, row, older
		row[0] = i + 1
		for j := range len(b) {
			change := old[j]
			if a[i] != b[j] {
				change++
			}
			row[j+1] = min(change, old[j+1]+1, row[j]+1)
			if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
