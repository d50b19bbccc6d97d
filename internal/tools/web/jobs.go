package web

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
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
	// For the timeline: the jobs that it leaves out, as they have no forecast or one past its range.
	Unplanned int `json:"unplanned"`
	Beyond    int `json:"beyond"`
}

func (p *pages) jobs(r *http.Request) (*jobPage, error) {
	query := r.URL.Query()
	window, err := number(r, "window", day, 1, maxWindow)
	if err != nil {
		return nil, err
	}
	var rows []*row
	if query.Get("view") == "history" {
		rows, err = p.history(r.Context(), window)
	} else {
		rows, err = p.queue(r.Context())
	}
	if err != nil {
		return nil, err
	}
	page := &jobPage{Now: time.Now().Unix()}
	rows = filterOf(query).apply(rows, page)
	if query.Get("view") == "timeline" {
		rows = slices.DeleteFunc(rows, func(r *row) bool {
			planned := r.Start != 0 && r.Start <= page.Now+window
			switch {
			case r.Start == 0:
				page.Unplanned += r.Tasks
			case !planned:
				page.Beyond += r.Tasks
			default:
				page.Unplanned += r.Tasks - 1 // an array's forecast is that of its next task
			}
			return !planned
		})
	}
	return page, page.fill(r, rows)
}

// fill gives a page those of some rows that the request's sort and page number come to.
func (page *jobPage) fill(r *http.Request, rows []*row) error {
	wanted, err := number(r, "page", 1, 1, math.MaxInt32)
	if err != nil {
		return err
	}
	by, descending := strings.CutPrefix(cmp.Or(r.URL.Query().Get("sort"), "turn"), "-")
	keys := sortKeys(page.Now)
	if keys[by] == nil {
		return fault.Unknown(fault.BadRequest, "column", by, slices.Sorted(maps.Keys(keys)))
	}
	page.Rows, page.Size, page.Total = []row{}, pageRows, len(rows)
	page.Page = min(int(wanted), max(1, (len(rows)+pageRows-1)/pageRows))
	for _, e := range firstInOrder(rows, page.Page*pageRows, keys[by], descending)[(page.Page-1)*pageRows:] {
		page.Rows = append(page.Rows, e.row.at(page.Now))
	}
	return nil
}

// named returns the jobs that an id names, wherever they are. A list cannot find them all: a task may be within its array's
// row, and a job may have just left the queue.
func (p *pages) named(r *http.Request) ([]*row, error) {
	const most = 5
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	rows, enough := []*row{}, errors.New("enough")
	err = fetch.Named(r.Context(), p.cluster, ref, &api.ListRunsRequest{}, func(run *api.JobRun, now int64) error {
		shown := newRow(only(ref, run.Job), &view.Queue{Now: now})
		if a := run.Job.Array; job.IsPlain(ref) && a.GetJobId() == ref.Id {
			shown.Ref, shown.Label, shown.Array, shown.State = job.RefText(ref), job.RefText(ref), ref.Id, ""
			rows = []*row{shown}
			return enough
		}
		if rows = append(rows, shown); len(rows) == most {
			return enough
		}
		return nil
	})
	if errors.Is(err, enough) || fault.Is(err, fault.InvalidJob) {
		err = nil
	}
	return rows, err
}

// rerun stands for a state in the filter and the counts. It takes the runs that others have followed out of their own states,
// so that a task that failed and then completed counts once.
const rerun = "RERUN"

func filterOf(query url.Values) filter {
	return filter{
		words: strings.Fields(strings.ToLower(query.Get("q"))),
		user:  query.Get("user"), partition: query.Get("partition"), node: query.Get("node"), state: query.Get("state"),
	}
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
		state := format.Either(r.Rerun, rerun, r.State)
		page.States[state] += r.Tasks
		return f.state != "" && state != f.state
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
		// A number alone is rather a job's id than a part of a node's name.
		inNodes := strings.Trim(word, "0123456789") != "" && has(r.Where)
		if !strings.HasPrefix(r.Label, word) && !inNodes &&
			!slices.ContainsFunc([]string{r.Name, r.User, r.Account, r.Partition, r.Reason}, has) {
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
