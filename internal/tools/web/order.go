package web

import (
	"cmp"
	"math"
	"regexp"
	"slices"
	"strings"
)

// sortKey is the value that a row is sorted by. It is copied out of the row, since following pointers makes a sort slow.
type sortKey struct {
	number int64
	text   string
}

// natural returns a function that makes keys by which run-9 comes before Run-10. Many jobs have one name, so it keeps them.
func natural() func(string) sortKey {
	const digits = 20
	number, keys := regexp.MustCompile(`\d+`), map[string]string{}
	return func(text string) sortKey {
		if _, known := keys[text]; !known {
			keys[text] = number.ReplaceAllStringFunc(strings.ToLower(text), func(n string) string {
				return strings.Repeat("0", max(0, digits-len(n))) + n
			})
		}
		return sortKey{text: keys[text]}
	}
}

func sortKeys(now int64) map[string]func(*row) sortKey {
	byText := natural()
	return map[string]func(*row) sortKey{
		"id":        func(r *row) sortKey { return sortKey{number: r.place} },
		"name":      func(r *row) sortKey { return byText(r.Name) },
		"user":      func(r *row) sortKey { return byText(r.User) },
		"partition": func(r *row) sortKey { return byText(r.Partition) },
		"state":     func(r *row) sortKey { return sortKey{text: r.State} },
		"nodes":     func(r *row) sortKey { return sortKey{number: r.Nodes} },
		"cpus":      func(r *row) sortKey { return sortKey{number: r.CPUs} },
		"gpus":      func(r *row) sortKey { return sortKey{number: int64(r.GPUs * 1000)} },
		"elapsed":   func(r *row) sortKey { return sortKey{number: r.elapsed(now)} },
		"start":     func(r *row) sortKey { return sortKey{number: cmp.Or(r.Start, math.MaxInt64)} },
		"end":       func(r *row) sortKey { return sortKey{number: r.End} },
		// Running jobs come first, then the waiting ones by priority.
		"turn": func(r *row) sortKey {
			if r.running != nil {
				return sortKey{number: math.MinInt64}
			}
			return sortKey{number: -int64(r.Priority)}
		},
	}
}

// entry is a row with all that orders it.
type entry struct {
	sortKey
	place int64
	row   *row
}

// compare breaks ties by id, so that pages do not overlap.
func (a entry) compare(b entry) int {
	switch {
	case a.number != b.number:
		return cmp.Compare(a.number, b.number)
	case a.text != b.text:
		return strings.Compare(a.text, b.text)
	case a.place != b.place:
		return cmp.Compare(a.place, b.place)
	}
	return cmp.Compare(a.row.key.run, b.row.key.run)
}

// firstInOrder returns the first n rows of a sort. Sorting a whole long queue for its first page is slow, so it keeps only
// the best n so far, and skips any row that comes after the last of them.
func firstInOrder(rows []*row, n int, key func(*row) sortKey, descending bool) []entry {
	order := entry.compare
	if descending {
		order = func(a, b entry) int { return b.compare(a) }
	}
	var kept []entry
	trimmed := false
	for _, r := range rows {
		if e := (entry{key(r), r.place, r}); !trimmed || order(e, kept[n-1]) < 0 {
			kept = append(kept, e)
		}
		if len(kept) == 4*n {
			slices.SortFunc(kept, order)
			kept, trimmed = kept[:n], true
		}
	}
	slices.SortFunc(kept, order)
	return kept[:min(n, len(kept))]
}
