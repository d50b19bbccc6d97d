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

// sizeLine is one account's or wckey's line in the report of job sizes: its usage, or its number of jobs, in each range of sizes.
type sizeLine struct {
	name   string
	bySize []int64
	total  int64
}

// A sizeHeading is what each line of a report of job sizes stands for.
type sizeHeading struct {
	title, column string
	width         int
	of            func(*api.Job) string
}

func (r *Report) sizesByAccount() error {
	return r.sizes(sizeHeading{"Job Sizes", "Account", 9, func(j *api.Job) string {
		return r.sizedUnder(j.Queueing.GetAccount())
	}})
}

func (r *Report) sizesByAccountAndWCKey() error {
	return r.sizes(sizeHeading{"Job Sizes", "Account", -20, func(j *api.Job) string {
		return r.sizedUnder(j.Queueing.GetAccount()) + ":" + j.Queueing.GetWckey()
	}})
}

func (r *Report) sizesByWCKey() error {
	return r.sizes(sizeHeading{"Job Sizes by Wckey", "Wckey", 9, func(j *api.Job) string { return j.Queueing.GetWckey() }})
}

func (r *Report) sizes(heading sizeHeading) error {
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
	lines, err := r.sizeLines(bounds, heading.of)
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
		format.Sized(heading.column, heading.width, func(l *sizeLine) string { return l.name }),
		format.Headed("Share", "% of cluster", 12, func(l *sizeLine) string { return percent(l.total, total) }),
		amounts("Total Count", 11, lines, func(l *sizeLine) string { return text(l.total, total) }).Also("Total"),
	}
	columns := cmp.Or(r.Format, "Cluster,"+heading.column)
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
	r.banner(heading.title, true, format.Either(r.JobCount, "Units are in number of jobs ran", "Time reported in "+r.Unit.title))
	layout.Write(r.Out, lines, !r.NoHeader)
	return nil
}

func (r *Report) sizeLines(bounds []int64, nameOf func(*api.Job) string) ([]*sizeLine, error) {
	lines := map[string]*sizeLine{}
	err := r.eachRun(func(j *api.Job, ran int64) {
		name := nameOf(j)
		if lines[name] == nil {
			lines[name] = &sizeLine{name: name, bySize: make([]int64, len(bounds)+1)}
		}
		size := job.Held(j).Get(r.Tres[0])
		seconds := size * ran
		column, _ := slices.BinarySearch(bounds, size+1)
		if r.JobCount {
			seconds = 1
		}
		lines[name].total += seconds
		lines[name].bySize[column] += seconds
	})
	return slices.SortedFunc(maps.Values(lines), func(a, b *sizeLine) int { return cmp.Compare(a.name, b.name) }), err
}

// eachRun visits the selected runs that had started by the period's end, with the seconds that they ran in it.
func (r *Report) eachRun(visit func(j *api.Job, ran int64)) error {
	filter := &api.JobFilter{Partitions: r.Partitions, Wckeys: r.WCKeys}
	for page, err := range r.Runs(&api.ListRunsRequest{Start: r.Start, End: r.End, Duplicates: true, Filter: filter}) {
		if err != nil {
			return err
		}
		for _, run := range page.Runs {
			if j := run.Job; j.Allocation != nil && j.StartTime < r.End && r.wants(j.Queueing.GetAccount(), j.Owner.GetUser()) {
				visit(j, max(0, min(r.End, j.StartTime+job.Elapsed(j, page.Now))-max(r.Start, j.StartTime)))
			}
		}
	}
	return nil
}

// sizedUnder returns the account in whose line an account's jobs count: the nearest ancestor that Accounts= names,
// or else root. Under FlatView each account has its own line.
func (r *Report) sizedUnder(name string) string {
	path := r.Directory.Path(name)
	for _, above := range slices.Backward(path) {
		if r.Flat || slices.Contains(r.Accounts, above) {
			return above
		}
	}
	return path[0]
}
