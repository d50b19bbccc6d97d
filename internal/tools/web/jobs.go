package web

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

const (
	pageRows  = 50
	hour      = 3600
	day       = 24 * hour
	maxWindow = 366 * day
)

// jobPage is one page of the queue, the history or the timeline.
type jobPage struct {
	Rows  []row `json:"rows"`
	Total int   `json:"total"`
	// Page counts from 1.
	Page int   `json:"page"`
	Size int   `json:"size"`
	Now  int64 `json:"now"`
	// States counts, by state, the jobs that pass every filter except the one on state.
	States     map[string]int `json:"states"`
	Partitions []string       `json:"partitions"`
}

// sortKey is the value that a row is sorted by. It is copied out of the row, since following pointers makes a sort slow.
type sortKey struct {
	number int64
	text   string
}

func sortKeys(now int64) map[string]func(*row) sortKey {
	return map[string]func(*row) sortKey{
		"id":        func(r *row) sortKey { return sortKey{number: r.place} },
		"name":      func(r *row) sortKey { return sortKey{text: r.Name} },
		"user":      func(r *row) sortKey { return sortKey{text: r.User} },
		"partition": func(r *row) sortKey { return sortKey{text: r.Partition} },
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

func (p *pages) jobs(r *http.Request) (*jobPage, error) {
	query, now := r.URL.Query(), time.Now().Unix()
	window, err := number(r, "window", day, 1, maxWindow)
	if err != nil {
		return nil, err
	}
	wanted, err := number(r, "page", 1, 1, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	by, descending := strings.CutPrefix(cmp.Or(query.Get("sort"), "turn"), "-")
	keys := sortKeys(now)
	if keys[by] == nil {
		return nil, fault.Unknown(fault.BadRequest, "column", by, slices.Sorted(maps.Keys(keys)))
	}
	var rows []*row
	switch query.Get("view") {
	case "history":
		rows, err = p.history(r.Context(), window)
	case "timeline":
		rows, err = p.queue(r.Context())
		rows = slices.DeleteFunc(rows, func(r *row) bool { return r.Start == 0 })
	default:
		rows, err = p.queue(r.Context())
	}
	if err != nil {
		return nil, err
	}
	page := &jobPage{Rows: []row{}, Size: pageRows, Now: now}
	f := filter{
		words:     strings.Fields(strings.ToLower(query.Get("q"))),
		user:      query.Get("user"),
		partition: query.Get("partition"),
		node:      query.Get("node"),
		state:     query.Get("state"),
	}
	rows = f.apply(rows, page)
	page.Total = len(rows)
	page.Page = min(int(wanted), max(1, (len(rows)+pageRows-1)/pageRows))
	for _, e := range firstInOrder(rows, page.Page*pageRows, keys[by], descending)[(page.Page-1)*pageRows:] {
		page.Rows = append(page.Rows, e.row.at(now))
	}
	return page, nil
}

// filter keeps the rows that match each of its parts that is not empty.
type filter struct {
	words                        []string
	user, partition, node, state string
}

// apply returns the rows that match. It also fills in the page's lists of states and partitions, for its menus.
func (f filter) apply(rows []*row, page *jobPage) []*row {
	page.States = map[string]int{}
	lists := map[string]bool{}
	rows = slices.DeleteFunc(rows, func(r *row) bool {
		lists[r.Partition] = true
		if !f.matches(r) {
			return true
		}
		page.States[r.State] += r.Tasks
		return f.state != "" && r.State != f.state
	})
	for list := range lists {
		page.Partitions = append(page.Partitions, strings.Split(list, ",")...)
	}
	slices.Sort(page.Partitions)
	page.Partitions = slices.Compact(page.Partitions)
	return rows
}

func (f filter) matches(r *row) bool {
	if f.user != "" && r.User != f.user || f.partition != "" && !listed(r.Partition, f.partition) ||
		f.node != "" && !r.runsOn(f.node) {
		return false
	}
	for _, word := range f.words {
		has := func(text string) bool { return strings.Contains(strings.ToLower(text), word) }
		if !strings.HasPrefix(r.Label, word) &&
			!slices.ContainsFunc([]string{r.Name, r.User, r.Account, r.Partition, r.Reason, r.Where}, has) {
			return false
		}
	}
	return true
}

func (r *row) runsOn(node string) bool {
	for _, share := range r.running.GetAllocation().GetShares() {
		if share.Node == node {
			return true
		}
	}
	return false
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
