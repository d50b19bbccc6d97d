package job

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

var conditionNames = [...]string{
	api.ConditionKind_AFTER_ANY:           "afterany",
	api.ConditionKind_AFTER:               "after",
	api.ConditionKind_AFTER_OK:            "afterok",
	api.ConditionKind_AFTER_NOT_OK:        "afternotok",
	api.ConditionKind_AFTER_CORRESPONDING: "aftercorr",
	api.ConditionKind_SINGLETON:           "singleton",
}

// ParseDependency reads --dependency. It returns nil if there is no condition.
func ParseDependency(text string) (*api.Dependency, error) {
	if text == "" || text == "0" {
		return nil, nil
	}
	if n := CountConditions(text); n > MaxConditions {
		return nil, fmt.Errorf("it has %d conditions, and the limit is %d", n, MaxConditions)
	}
	text, err := spellTasks(text)
	if err != nil {
		return nil, err
	}
	d, separator := &api.Dependency{Any: strings.Contains(text, "?")}, ","
	if d.Any {
		if strings.Contains(text, ",") {
			return nil, fmt.Errorf("%q mixes , (all of) with ? (any of)", text)
		}
		separator = "?"
	}
	seen := map[string]bool{}
	for item := range strings.SplitSeq(text, separator) {
		kind := api.ConditionKind_AFTER_ANY
		// What `squeue -o %E` prints can be given back.
		item = strings.TrimSuffix(strings.TrimSuffix(item, "(unfulfilled)"), "(failed)")
		name, jobs, _ := strings.Cut(item, ":")
		name = strings.ToLower(name)
		if name == "afterburstbuffer" { // there are none, so it is the job's end
			name = "afterany"
		}
		switch i := slices.Index(conditionNames[:], name); {
		case i == int(api.ConditionKind_SINGLETON) && jobs == "":
			d.Conditions = append(d.Conditions, &api.Condition{Kind: api.ConditionKind_SINGLETON})
			continue
		case i >= 0 && i != int(api.ConditionKind_SINGLETON):
			kind = api.ConditionKind(i)
		case name != "" && name[0] >= '0' && name[0] <= '9':
			jobs = item
		default:
			return nil, fmt.Errorf("%q is not a condition; the kinds are %s", item, strings.Join(conditionNames[:], ", "))
		}
		for word := range strings.SplitSeq(jobs, ":") {
			c, ok := parseCondition(kind, word)
			if !ok {
				return nil, fmt.Errorf("%q in %q is not a job id", word, item)
			}
			if key := conditionText(c); !seen[key] {
				seen[key] = true
				d.Conditions = append(d.Conditions, c)
			}
		}
	}
	return d, nil
}

// MaxConditions bounds the conditions of one dependency, as typed: repeats count.
const MaxConditions = 100_000

// CountConditions returns how many conditions a dependency spells out, without expanding its ranges of tasks.
func CountConditions(text string) (n int) {
	for text != "" {
		plain, rest, _ := strings.Cut(text, "_[")
		for word := range strings.FieldsFuncSeq(plain, func(c rune) bool { return c == ',' || c == '?' || c == ':' }) {
			namesJob := '0' <= word[0] && word[0] <= '9'
			if namesJob || word[0] == 's' || word[0] == 'S' { // the only kind that begins so is singleton
				n++
			}
		}
		var tasks string
		tasks, text, _ = strings.Cut(rest, "]")
		n += max(0, CountTasks(tasks)-1) // the job's id was counted
	}
	return n
}

// spellTasks rewrites each 7_[1-2] as 7_1:7_2.
func spellTasks(text string) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(text, "_[")
		list, after, closed := strings.Cut(rest, "]")
		if !found || !closed {
			return out.String() + text, nil
		}
		tasks, _, err := ParseArray(list)
		if err != nil {
			return "", err
		}
		start := len(strings.TrimRight(before, "0123456789"))
		id, ok := parseNumber(before[start:])
		if !ok {
			return "", fmt.Errorf("the brackets around %.40s must follow a job id", list)
		}
		separator := before[:start]
		for task := range tasks.All() {
			out.WriteString(separator + number(id) + "_" + number(task))
			separator = ":"
		}
		text = after
	}
}

func parseCondition(kind api.ConditionKind, word string) (*api.Condition, bool) {
	c := &api.Condition{Kind: kind}
	word, delay, delayed := strings.Cut(word, "+")
	if delayed {
		minutes, ok := parseNumber(delay)
		if !ok {
			return nil, false
		}
		c.Delay = 60 * int64(minutes)
	}
	word, task, array := strings.Cut(word, "_")
	if array && task != "*" {
		id, ok := parseNumber(task)
		if !ok || id > MaxTaskID {
			return nil, false
		}
		c.TaskId = &id
	}
	id, ok := parseNumber(word)
	c.JobId = id
	return c, ok && id > 0
}

// ConditionTarget is the job that a condition waits for, as a user would type it.
func ConditionTarget(c *api.Condition) string {
	switch {
	case c.TaskId != nil:
		return number(c.JobId) + "_" + number(*c.TaskId)
	case c.WholeArray:
		return number(c.JobId) + "_*"
	}
	return number(c.JobId)
}

func conditionText(c *api.Condition) string {
	text := conditionNames[c.Kind]
	if c.Kind != api.ConditionKind_SINGLETON {
		text += ":" + ConditionTarget(c)
	}
	if c.Delay > 0 {
		text += "+" + strconv.FormatInt(c.Delay/60, 10)
	}
	return text
}

// DependencyText writes what a job still waits for, or nothing.
func DependencyText(d *api.Dependency) string {
	var items []string
	for _, c := range d.GetConditions() {
		if c.Failed {
			items = append(items, conditionText(c)+"(failed)")
		} else {
			items = append(items, conditionText(c)+"(unfulfilled)")
		}
	}
	if d.GetAny() {
		return strings.Join(items, "?")
	}
	return strings.Join(items, ",")
}
