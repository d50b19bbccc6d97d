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

// The subjects of differences that are not in a probe's line.
const (
	verdict = "verdict"
	message = "message"
	output  = "output"
)

var (
	verdictLine = regexp.MustCompile(`^\[line \d+: exit|^PENDING |^gave up`)
	messageLine = regexp.MustCompile(`^(s[a-z]+|error): `)
)

// subject says what differs, without its value.
func (d difference) subject() string {
	switch m := factLine.FindStringSubmatch(d.line); {
	case m != nil:
		return m[2]
	case verdictLine.MatchString(d.line):
		return verdict
	case messageLine.MatchString(d.line):
		return message
	}
	return output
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

// subjects lists what differs. If one system refused what the other ran, the missing lines are of no interest.
func subjects(all []difference) []string {
	var names []string
	for _, d := range all {
		names = append(names, d.subject())
	}
	if slices.Contains(names, verdict) {
		return []string{verdict}
	}
	if slices.Contains(names, message) {
		return []string{message}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// asCase returns a conformance case with Slurm's output, in which the probes print only some facts.
func (t trial) asCase(names []string) string {
	if len(names) == 0 {
		names = []string{"none"}
	}
	lines := slices.DeleteFunc(strings.SplitAfter(t.slurm, "\n"), func(line string) bool {
		m := factLine.FindStringSubmatch(line)
		return m != nil && !slices.Contains(names, m[2])
	})
	// On the script's first line, so that the lines keep the numbers that the output cites.
	return "export FACTS='" + strings.Join(names, " ") + "'; " + t.script + strings.Join(lines, "")
}
