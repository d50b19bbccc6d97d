package options

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// This file has the notes on options that are valid, and do what they do in Slurm, but seldom what was meant.

// lists are the options that take several items, and that look as if a second use would add to the first.
var lists = []string{
	"array", "constraint", "dependency", "exclude", "export", "export-file", "gpus", "gpus-per-node", "gpus-per-socket",
	"gpus-per-task", "gres", "licenses", "mail-user", "nodelist", "partition", "prefer", "propagate", "signal", "tres-per-task",
}

// noteRepeats names a value that a later use of its option replaces. A command line is often put together from a default and
// what overrides it, so there only lists get a note.
func (p *Part) noteRepeats() {
	type use struct {
		*option
		Source
	}
	last := map[use]setting{}
	for _, s := range p.given {
		key, list := use{s.option, s.source}, slices.Contains(lists, s.option.Long)
		earlier, repeated := last[key]
		last[key] = s
		switch {
		case !repeated || earlier.value == s.value || s.option.set == nil || s.option.Long == "mail-type": // which adds up
		case s.source == Environment, s.source == CommandLine && !list:
		case len(p.request.notes) < maxLinesNamed:
			p.request.Notef("--%s=%s%s is replaced by --%[1]s=%[4]s%[5]s%[6]s", s.option.Long,
				earlier.value, earlier.place(), s.value, s.place(), joinAdvice(s.option.Long, earlier.value, s.value))
		}
	}
}

func (s setting) place() string {
	if s.where == "" {
		return ""
	}
	return " (" + s.where + ")"
}

func joinAdvice(name, first, second string) string {
	switch name {
	case "constraint", "prefer":
		return fmt.Sprintf("; for both, write --%s='%s&%s'", name, first, second)
	case "dependency", "exclude", "export", "gres", "licenses", "mail-user", "nodelist", "partition", "propagate":
		return fmt.Sprintf("; for both, write --%s=%s,%s", name, first, second)
	}
	return ""
}

// noteLayout tells of a job whose --ntasks leaves --ntasks-per-node unfilled. Lightning and the like read the second from the
// environment, and then wait for ranks that never start.
func (p *Part) noteLayout() {
	r := p.Resolved
	tasks, each := r.GetTasks(), p.Spec.Resources.TasksPerNode
	if p.JobID != 0 || tasks == 0 || each == 0 || p.From("ntasks-per-node") == Environment {
		return
	}
	nodes := max(uint64(r.MinNodes), (uint64(tasks)+uint64(each)-1)/uint64(each))
	if full := nodes * uint64(each); full > uint64(tasks) {
		p.request.Notef("the job has %s on %s: beside --ntasks=%d, --ntasks-per-node=%d is only a limit, "+
			"though SLURM_NTASKS_PER_NODE says %[4]d; for %[4]d on each node, write --ntasks=%d",
			format.Counted(tasks, "task"), format.Counted(nodes, "node"), tasks, each, full)
	}
}

// NarrowExport returns the value of --export if it passes on only some variables, and else "".
func (p *Part) NarrowExport() string {
	if p.export.all {
		return ""
	}
	_, value := p.Given("export")
	return cmp.Or(strings.TrimSpace(value), "NONE")
}
