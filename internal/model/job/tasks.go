package job

import (
	"cmp"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// MaxTaskID is the highest index that an array may have, whatever MaxArraySize says.
const MaxTaskID = 4_000_000

// maxNamedTasks bounds the indexes that one array or one filter spells out, repeats included.
const maxNamedTasks = 2 * MaxTaskID

// maxSpeltTasks is the most indexes that a listing writes one by one, in place of a range with a step.
const maxSpeltTasks = 64

// Tasks is a set of array indexes, as ranges in rising order. It is never changed in place.
type Tasks []*api.TaskRange

// CountTasks returns how many indexes the text of --array spells out, repeats included, or 0 if it is malformed.
// Unlike ParseArray, it takes no longer for wide ranges.
func CountTasks(text string) int {
	if text == "" {
		return 0
	}
	ranges, _, _ := parseRanges(text)
	return ranges.Count()
}

// HighestTask returns the highest index in the text of --array, or 0 if it is malformed. It is as quick as CountTasks.
func HighestTask(text string) (highest uint32) {
	ranges, _, _ := parseRanges(text)
	for _, r := range ranges {
		highest = max(highest, r.Last)
	}
	return highest
}

// parseRanges reads --array as it is typed, so the ranges may overlap or be out of order.
func parseRanges(text string) (ranges Tasks, maxRunning uint32, err error) {
	list, limit, limited := strings.Cut(withoutBrackets.Replace(text), "%")
	if limited {
		var ok bool
		if maxRunning, ok = parseNumber(limit); !ok {
			return nil, 0, fmt.Errorf("%q after %% is not a number of tasks", limit)
		}
	}
	for item := range strings.SplitSeq(strings.TrimSuffix(list, ","), ",") {
		r, err := parseRange(strings.TrimSpace(item))
		if err != nil {
			return nil, 0, err
		}
		ranges = append(ranges, r)
	}
	return ranges, maxRunning, nil
}

var withoutBrackets = strings.NewReplacer("[", "", "]", "")

// ParseArray reads --array: indexes, and after % the most that may run at once.
func ParseArray(text string) (tasks Tasks, maxRunning uint32, err error) {
	tasks, maxRunning, err = parseRanges(text)
	if err != nil {
		return nil, 0, err
	}
	if len(tasks) == 1 {
		return tasks, maxRunning, nil
	}
	// Ranges may overlap, so their sum bounds the work of merging them.
	if tasks.Count() > maxNamedTasks {
		return nil, 0, fmt.Errorf("the ranges name more than %d tasks", maxNamedTasks)
	}
	return tasks.merged(), maxRunning, nil
}

// merged makes a set of ranges that may overlap or be out of order. Its time does not grow with the width of a plain
// range, nor with the highest index, but a range with a step is spelt out.
func (t Tasks) merged() (merged Tasks) {
	type span struct{ first, last uint32 }
	var spans []span
	for _, r := range t {
		if r.Step == 1 {
			spans = append(spans, span{r.First, r.Last})
			continue
		}
		for id := range (Tasks{r}).All() {
			spans = append(spans, span{id, id})
		}
	}
	slices.SortFunc(spans, func(a, b span) int { return cmp.Compare(a.first, b.first) })
	for _, s := range spans {
		if n := len(merged); n > 0 && s.first <= merged[n-1].Last+1 {
			merged[n-1].Last = max(merged[n-1].Last, s.last)
		} else {
			merged = append(merged, &api.TaskRange{First: s.first, Last: s.last, Step: 1})
		}
	}
	return merged
}

func parseRange(item string) (*api.TaskRange, error) {
	span, stepText, stepped := strings.Cut(item, ":")
	firstText, lastText, ranged := strings.Cut(span, "-")
	if !ranged {
		lastText = firstText
	}
	if !stepped {
		stepText = "1"
	}
	first, firstOK := parseNumber(firstText)
	last, lastOK := parseNumber(lastText)
	step, stepOK := parseNumber(stepText)
	switch {
	case !firstOK || !lastOK || !stepOK || stepped && !ranged:
		return nil, fmt.Errorf("%q is not an index or a range such as 1-9 or 1-9:2", item)
	case first > last:
		return nil, fmt.Errorf("the range %s runs backwards", item)
	case step == 0:
		return nil, fmt.Errorf("the range %s has a step of 0", item)
	case last > MaxTaskID:
		return nil, fmt.Errorf("the index %d is above the limit of %d", last, MaxTaskID)
	}
	return &api.TaskRange{First: first, Last: last - (last-first)%step, Step: min(step, MaxTaskID)}, nil
}

// extend adds an index above all the others to a set that is being built.
func (t Tasks) extend(id uint32) Tasks {
	if n := len(t); n > 0 && t[n-1].Last+1 == id && t[n-1].Step == 1 {
		t[n-1].Last = id
		return t
	}
	return append(t, &api.TaskRange{First: id, Last: id, Step: 1})
}

// TasksFrom returns the set of the indexes in a bit set.
func TasksFrom(set bitset.Set) (tasks Tasks) {
	for id := range set.All() {
		tasks = tasks.extend(uint32(id))
	}
	return tasks
}

// OneTask returns the set of a single index.
func OneTask(id uint32) Tasks { return Tasks(nil).extend(id) }

// Valid reports whether ranges that came over the wire are as Tasks needs them.
func (t Tasks) Valid() bool {
	for i, r := range t {
		if r == nil || r.Step == 0 || r.Step > MaxTaskID || r.First > r.Last || r.Last > MaxTaskID {
			return false
		}
		if (r.Last-r.First)%r.Step != 0 || i > 0 && t[i-1].Last >= r.First {
			return false
		}
	}
	return true
}

// Count returns the number of indexes.
func (t Tasks) Count() (n int) {
	for _, r := range t {
		n += int((r.Last-r.First)/r.Step) + 1
	}
	return n
}

// All yields the indexes in rising order.
func (t Tasks) All() iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for _, r := range t {
			for id := r.First; id <= r.Last; id += r.Step {
				if !yield(id) {
					return
				}
			}
		}
	}
}

// Has reports whether id is in the set.
func (t Tasks) Has(id uint32) bool {
	next, found := t.from(id)
	return found && next == id
}

// Overlaps reports whether the sets have an index in common.
func (t Tasks) Overlaps(other Tasks) bool {
	if len(t) == 0 || len(other) == 0 {
		return false
	}
	// Each set in turn leaps to its first index that is not below the other's.
	for id := t[0].First; ; t, other = other, t {
		next, found := other.from(id)
		if !found || next == id {
			return found
		}
		id = next
	}
}

// from returns the lowest index of the set that is not below id.
func (t Tasks) from(id uint32) (next uint32, found bool) {
	i, _ := slices.BinarySearchFunc(t, id, func(r *api.TaskRange, id uint32) int { return cmp.Compare(r.Last, id) })
	if i == len(t) {
		return 0, false
	}
	r := t[i]
	return r.First + (max(id, r.First)-r.First+r.Step-1)/r.Step*r.Step, true
}

// Split returns the indexes that are also in other, and the rest. Its time grows with the smaller set.
func (t Tasks) Split(other Tasks) (in, out Tasks) {
	if t.Count() <= other.Count() {
		return t.Divide(other.Has)
	}
	in, _ = other.Divide(t.Has)
	// t is the larger set, so the few indexes of in are cut out of its ranges, which are otherwise kept whole.
	// t[0] is the range in hand, and next its first index that is neither kept nor cut yet.
	next := t[0].First
	keep := func(last uint32) {
		if r := t[0]; next == r.First && last == r.Last {
			out = append(out, r)
		} else if next <= last {
			out = append(out, &api.TaskRange{First: next, Last: last, Step: r.Step})
		}
	}
	advance := func() {
		keep(t[0].Last)
		t = t[1:]
		if len(t) > 0 {
			next = t[0].First
		}
	}
	for id := range in.All() {
		for id > t[0].Last {
			advance()
		}
		if id > next {
			keep(id - t[0].Step)
		}
		next = id + t[0].Step
	}
	for len(t) > 0 {
		advance()
	}
	return in, out
}

// Divide returns the indexes that pass a test, and the rest.
func (t Tasks) Divide(test func(uint32) bool) (in, out Tasks) {
	for id := range t.All() {
		if test(id) {
			in = in.extend(id)
		} else {
			out = out.extend(id)
		}
	}
	return in, out
}

// String writes the set as squeue does.
func (t Tasks) String() string {
	// Slurm keeps the step of a lone range only if that has more than five indexes and spans more than ten.
	spelt := t.Count() <= maxSpeltTasks && (len(t) != 1 || t.Count() <= 5 || t[0].Last-t[0].First <= 10)
	var items []string
	for _, r := range t {
		switch {
		case r.First == r.Last:
			items = append(items, number(r.First))
		case r.Step == 1:
			items = append(items, number(r.First)+"-"+number(r.Last))
		case spelt:
			for id := range (Tasks{r}).All() {
				items = append(items, number(id))
			}
		default:
			items = append(items, number(r.First)+"-"+number(r.Last)+":"+number(r.Step))
		}
	}
	return strings.Join(items, ",")
}

// WithTasks returns a copy of an array's part that stands for the given waiting tasks.
func WithTasks(a *api.ArrayPart, waiting Tasks) *api.ArrayPart {
	return &api.ArrayPart{
		JobId: a.JobId, Waiting: waiting, MaxRunning: a.MaxRunning,
		First: a.First, Last: a.Last, Step: a.Step, Count: a.Count,
	}
}

// WithTask returns a copy of an array's part that stands for one task.
func WithTask(a *api.ArrayPart, id uint32) *api.ArrayPart {
	part := WithTasks(a, nil)
	part.TaskId = id
	return part
}

// TasksOf returns the indexes that an array's part stands for.
func TasksOf(a *api.ArrayPart) Tasks {
	if len(a.Waiting) > 0 {
		return a.Waiting
	}
	return OneTask(a.TaskId)
}
