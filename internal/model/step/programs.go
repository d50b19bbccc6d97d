package step

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Programs gives each of a step's tasks its command line.
type Programs struct {
	argv []string
	// lines and offsets are by task, for --multi-prog.
	lines   [][]string
	offsets []int
}

// NewPrograms reads a step's command, or its --multi-prog file, which must cover all the tasks.
func NewPrograms(spec *hostpb.StepSpec, tasks int) (*Programs, error) {
	if len(spec.Argv) == 0 {
		return nil, errors.New("No command given to execute")
	}
	if spec.MultiProg == "" {
		return &Programs{argv: spec.Argv}, nil
	}
	p := &Programs{argv: spec.Argv[1:], lines: make([][]string, tasks), offsets: make([]int, tasks)}
	for number, line := range programLines(spec.MultiProg) {
		if err := p.addLine(line); err != nil {
			return nil, fmt.Errorf("Line %d of configuration file %s invalid: %w", number+1, spec.Argv[0], err)
		}
	}
	if task := slices.IndexFunc(p.lines, func(line []string) bool { return line == nil }); task >= 0 {
		return nil, fmt.Errorf("Configuration file %s invalid, no record for task id %d", spec.Argv[0], task)
	}
	return p, nil
}

// programLines yields the lines of a --multi-prog file that name a program, each with its index.
func programLines(table string) iter.Seq2[int, string] {
	text := strings.NewReplacer("\ufeff", "", "\\\r\n", " ", "\\\n", " ").Replace(table)
	return func(yield func(int, string) bool) {
		for number, line := range strings.Split(text, "\n") {
			line = strings.TrimSpace(line)
			if line == "" || line[0] == '#' {
				continue
			}
			if !yield(number, line) {
				return
			}
		}
	}
}

// ListedTasks is one more than the highest task that a --multi-prog file names, or 0 if it names none.
func ListedTasks(table string) (tasks uint32) {
	for _, line := range programLines(table) {
		for word := range strings.FieldsFuncSeq(strings.Fields(line)[0], func(c rune) bool { return c == ',' || c == '-' }) {
			if task, err := strconv.ParseUint(word, 10, 30); err == nil {
				tasks = max(tasks, uint32(task)+1)
			}
		}
	}
	return tasks
}

func (p *Programs) addLine(line string) error {
	words, err := splitWords(line)
	if err != nil {
		return err
	}
	if len(words) < 2 {
		return errors.New("it needs tasks and a program")
	}
	rest, offset := words[0] == "*", 0
	if rest {
		words[0] = "0-" + strconv.Itoa(len(p.lines)-1)
	}
	for item := range strings.SplitSeq(words[0], ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, err1 := strconv.Atoi(from)
		last, err2 := strconv.Atoi(to)
		if err1 != nil || err2 != nil || first > last || last >= len(p.lines) {
			return fmt.Errorf("%q is not a range of the step's tasks, 0-%d", item, len(p.lines)-1)
		}
		for task := first; task <= last; task++ {
			if p.lines[task] == nil {
				p.lines[task], p.offsets[task] = words[1:], offset
			} else if !rest {
				return fmt.Errorf("task %d has a program already", task)
			}
			offset++
		}
	}
	return nil
}

// splitWords splits at blanks outside single quotes. A quoted or escaped % comes out doubled.
func splitWords(line string) (words []string, err error) {
	var word []byte
	quoted, escaped, begun := false, false, false
	for _, c := range []byte(line + " ") {
		literal := quoted || escaped
		switch {
		case c == '\'' && !escaped:
			quoted, begun = !quoted, true
		case c == '\\' && !literal:
			escaped = true
			continue
		case (c == ' ' || c == '\t') && !literal:
			if begun {
				words, word, begun = append(words, string(word)), nil, false
			}
		case c == '%' && literal:
			word, begun = append(word, "%%"...), true
		default:
			word, begun = append(word, c), true
		}
		escaped = false
	}
	if begun {
		return nil, errors.New("it ends inside a quotation")
	}
	return words, nil
}

// Argv returns a task's command line.
func (p *Programs) Argv(task int) []string {
	if p.lines == nil {
		return p.argv
	}
	symbols := strings.NewReplacer("%%", "%", "%t", strconv.Itoa(task), "%o", strconv.Itoa(p.offsets[task]))
	var argv []string
	for _, word := range p.lines[task] {
		argv = append(argv, symbols.Replace(word))
	}
	return append(argv, p.argv...)
}
