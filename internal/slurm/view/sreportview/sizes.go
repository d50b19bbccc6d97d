package sreportview

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// sizeLine is one account's line in the report of job sizes: its usage, or its number of jobs, in each range of sizes.
type sizeLine struct {
	account string
	bySize  []int64
	total   int64
}

func (r *Report) sizes() error {
	var bounds []int64
	for _, word := range format.SplitList(cmp.Or(r.Grouping, "50,250,500,1000")) {
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n <= slices.Max(append(bounds, 0)) {
			return fault.Hintf(fault.Kind("Bad value: Grouping="+r.Grouping), "list rising numbers, such as 8,32,128")
		}
		bounds = append(bounds, n)
	}
	if len(r.Tres) > 1 {
		return fault.New("Job reports only support a single --tres type.")
	}
	lines, err := r.sizeLines(bounds)
	if err != nil {
		return err
	}
	var total int64
	for _, l := range lines {
		total += l.total
	}
	text := func(n, whole int64) string { return format.Either(r.JobCount, format.Int(n), r.amount(n, whole)) }
	fields := format.Fields[*sizeLine]{
		format.Sized("Cluster", 9, func(*sizeLine) string { return r.Cluster }),
		format.Sized("Account", 9, func(l *sizeLine) string { return l.account }),
		format.Headed("Share", "% of cluster", 12, func(l *sizeLine) string { return percent(l.total, total) }),
		amounts("Total Count", 11, lines, func(l *sizeLine) string { return text(l.total, total) }).Also("Total"),
	}
	columns := cmp.Or(r.Format, "Cluster,Account")
	noun := format.Either(r.NamedTres, "TRES", "CPUs")
	low := int64(0)
	for i := range len(bounds) + 1 {
		f := amounts(fmt.Sprint("size", i), 13, lines, func(l *sizeLine) string { return text(l.bySize[i], l.total) })
		f.Header = fmt.Sprintf(">= %d %s", low, noun)
		if i < len(bounds) {
			f.Header = fmt.Sprintf("%d-%d %s", low, bounds[i]-1, noun)
			low = bounds[i]
		}
		fields = append(fields, f)
		columns = columns + "," + f.Name
	}
	layout, err := fields.Table(columns+",Total,Share", r.Style)
	if err != nil {
		return err
	}
	r.banner("Job Sizes", true, format.Either(r.JobCount, "Units are in number of jobs ran", "Time reported in "+r.Unit.title))
	layout.Write(r.Out, lines, !r.NoHeader)
	return nil
}

func (r *Report) sizeLines(bounds []int64) ([]*sizeLine, error) {
	lines := map[string]*sizeLine{}
	query := &api.ListRunsRequest{Start: r.Start, End: r.End, Duplicates: true, Filter: &api.JobFilter{Partitions: r.Partitions}}
	for page, err := range r.Runs(query) {
		if err != nil {
			return nil, err
		}
		for _, run := range page.Runs {
			j := run.Job
			if j.Allocation == nil || j.StartTime >= r.End || !r.wants(j.Queueing.GetAccount(), j.Owner.GetUser()) {
				continue
			}
			name := r.sizedUnder(j.Queueing.GetAccount())
			if lines[name] == nil {
				lines[name] = &sizeLine{account: name, bySize: make([]int64, len(bounds)+1)}
			}
			size := job.Held(j).Get(r.Tres[0])
			seconds := size * max(0, min(r.End, j.StartTime+job.Elapsed(j, page.Now))-max(r.Start, j.StartTime))
			column, _ := slices.BinarySearch(bounds, size+1)
			if r.JobCount {
				seconds = 1
			}
			lines[name].total += seconds
			lines[name].bySize[column] += seconds
		}
	}
	return slices.SortedFunc(maps.Values(lines), func(a, b *sizeLine) int { return cmp.Compare(a.account, b.account) }), nil
}

// sizedUnder returns the account in whose line an account's jobs count: the nearest ancestor that Accounts= names,
// or else root. Under FlatView each account has its own line.
func (r *Report) sizedUnder(name string) string {
	path := r.path(name)
	for _, above := range slices.Backward(path) {
		if r.Flat || slices.Contains(r.Accounts, above) {
			return above
		}
	}
	return path[0]
}
