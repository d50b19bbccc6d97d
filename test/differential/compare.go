package main

import (
	"regexp"
	"slices"
	"strings"
)

// A trial is a script with what each system printed.
type trial struct {
	config        config
	script        string
	slurm, sluice string
}

// A difference is a line that only one system printed.
type difference struct {
	line     string
	ofSluice bool
}

func (d difference) String() string {
	if d.ofSluice {
		return "+ " + d.line
	}
	return "- " + d.line
}

// factLine matches what the probes print: a label, a name and a value.
var factLine = regexp.MustCompile(`^([a-z]+\d?) ([^ =]+)=`)

var (
	verdictLine = regexp.MustCompile(`^\[line \d+: exit|^PENDING |^gave up`)
	digits      = regexp.MustCompile(`\d+`)
)

// subject says what differs: the name of a fact, or any other line without its numbers.
func (d difference) subject() string {
	if m := factLine.FindStringSubmatch(d.line); m != nil {
		return m[2]
	}
	return digits.ReplaceAllString(d.String(), "N")
}

func (t trial) differences() (all []difference) {
	wanted, got := t.withoutChoices()
	ours := strings.Split(got, "\n")
	for line := range strings.SplitSeq(wanted, "\n") {
		if i := slices.Index(ours, line); i >= 0 {
			ours = slices.Delete(ours, i, i+1)
		} else {
			all = append(all, difference{line, false})
		}
	}
	for _, line := range ours {
		all = append(all, difference{line, true})
	}
	if len(all) == 0 && wanted != got {
		return []difference{{"the same lines come in another order", true}}
	}
	// The heading goes with the lines under it.
	return slices.DeleteFunc(all, func(d difference) bool { return d.line == "--- stderr" })
}

// unexplained returns the differences that are not deliberate, and the rows of the manual that explain the others.
func (t trial) unexplained() (left []difference, rows []string) {
	left = t.differences()
	for _, d := range departures {
		if n := len(left); n > 0 && d.applies(t) {
			left = slices.DeleteFunc(left, func(one difference) bool { return d.lines.MatchString(one.String()) })
			if len(left) < n {
				rows = append(rows, d.row)
			}
		}
	}
	return left, slices.Compact(rows)
}

// subjects lists what differs. If the verdicts or the messages do, then so do many facts, which are left out.
func subjects(all []difference) (names []string) {
	isFact := func(d difference) bool { return factLine.MatchString(d.line) }
	isVerdict := func(d difference) bool { return verdictLine.MatchString(d.line) }
	for _, left := range []func(difference) bool{isFact, isVerdict} {
		if rest := slices.DeleteFunc(slices.Clone(all), left); len(rest) > 0 {
			all = rest
		}
	}
	for _, d := range all {
		names = append(names, d.subject())
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// asCase returns a conformance case with Slurm's output, in which the probes print only the fact that is its subject, if any.
func (t trial) asCase(subject string) string {
	fact := strings.TrimSuffix(subject, ".sockets")
	if strings.Contains(subject, " ") {
		fact = "none"
	}
	lines := slices.DeleteFunc(strings.SplitAfter(t.slurm, "\n"), func(line string) bool {
		m := factLine.FindStringSubmatch(line)
		return m != nil && m[2] != fact
	})
	// On the script's first line, so that the lines keep the numbers that the output cites.
	return "export FACTS='" + fact + "'; " + t.script + strings.Join(lines, "")
}
