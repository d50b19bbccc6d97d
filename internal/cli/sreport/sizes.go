package sreport

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/cli/format"
	"github.com/sluice-hpc/sluice/internal/cli/ledger"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// sizeLine is an account's usage, or its count of jobs, by size of job, and in all.
type sizeLine struct {
	account string
	bySize  []int64
	total   int64
}

func (r *report) sizes(ctx context.Context) error {
	var bounds []int64
	for _, word := range cli.Words(cmp.Or(r.grouping, "50,250,500,1000")) {
		n, err := strconv.ParseInt(word, 10, 64)
		if err != nil || n <= slices.Max(append(bounds, 0)) {
			return fault.Hintf(fault.Kind("Bad value: Grouping="+r.grouping), "list rising numbers, such as 8,32,128")
		}
		bounds = append(bounds, n)
	}
	if len(r.tres) > 1 {
		return fault.New("Job reports only support a single --tres type.")
	}
	lines, err := r.sizeLines(ctx, bounds)
	if err != nil {
		return err
	}
	var total int64
	for _, l := range lines {
		total += l.total
	}
	text := func(n, whole int64) string { return format.Either(r.jobCount, format.Int(n), r.amount(n, whole)) }
	fields := format.Fields[*sizeLine]{
		ledger.Column("Cluster", 9, func(*sizeLine) string { return r.cluster }),
		ledger.Column("Account", 9, func(l *sizeLine) string { return l.account }),
		ledger.Headed("Share", "% of cluster", 12, func(l *sizeLine) string { return percent(l.total, total) }),
		amounts("Total Count", 11, lines, func(l *sizeLine) string { return text(l.total, total) }).Also("Total"),
	}
	columns, noun, low := cmp.Or(r.format, "Cluster,Account"), format.Either(r.namedTres, "TRES", "CPUs"), int64(0)
	for i := range len(bounds) + 1 {
		f := amounts(fmt.Sprint("size", i), 13, lines, func(l *sizeLine) string { return text(l.bySize[i], l.total) })
		if f.Header = fmt.Sprintf(">= %d %s", low, noun); i < len(bounds) {
			f.Header, low = fmt.Sprintf("%d-%d %s", low, bounds[i]-1, noun), bounds[i]
		}
		fields, columns = append(fields, f), columns+","+f.Name
	}
	layout, err := fields.Table(columns+",Total,Share", r.Style)
	if err != nil {
		return err
	}
	r.banner("Job Sizes", true, format.Either(r.jobCount, "Units are in number of jobs ran", "Time reported in "+r.unit.title))
	layout.Write(r.Out, lines, !r.NoHeader)
	return nil
}

func (r *report) sizeLines(ctx context.Context, bounds []int64) ([]*sizeLine, error) {
	lines := map[string]*sizeLine{}
	query := &api.ListRunsRequest{Start: r.start, End: r.end, Duplicates: true, Filter: &api.JobFilter{Partitions: r.partitions}}
	for page, err := range ledger.Runs(ctx, query) {
		if err != nil {
			return nil, err
		}
		for _, run := range page.Runs {
			j := run.Job
			if j.Allocation == nil || j.StartTime >= r.end || !r.wants(j.Queueing.GetAccount(), j.Owner.GetUser()) {
				continue
			}
			name := r.sizedUnder(j.Queueing.GetAccount())
			if lines[name] == nil {
				lines[name] = &sizeLine{account: name, bySize: make([]int64, len(bounds)+1)}
			}
			size := job.Held(j).Get(r.tres[0])
			seconds := size * max(0, min(r.end, j.StartTime+job.Elapsed(j, page.Now))-max(r.start, j.StartTime))
			column, _ := slices.BinarySearch(bounds, size+1)
			if r.jobCount {
				seconds = 1
			}
			lines[name].total += seconds
			lines[name].bySize[column] += seconds
		}
	}
	return slices.SortedFunc(maps.Values(lines), func(a, b *sizeLine) int { return cmp.Compare(a.account, b.account) }), nil
}

// sizedUnder is the line that an account's jobs count in: the nearest of those asked for, or else root.
func (r *report) sizedUnder(name string) string {
	path := r.path(name)
	for _, above := range slices.Backward(path) {
		if r.flat || slices.Contains(r.accounts, above) {
			return above
		}
	}
	return path[0]
}
