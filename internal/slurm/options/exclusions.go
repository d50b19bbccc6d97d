package options

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// exclusion is a pair of options that exclude each other. The one from the higher source wins.
type exclusion struct {
	first, second string
	// tie is the refusal when both come from one source. If it is empty, the second wins.
	tie   fault.Kind
	fatal bool
}

const memoryTie = "--mem, --mem-per-cpu, and --mem-per-gpu are mutually exclusive."

var exclusions = []exclusion{
	{"mem", "mem-per-cpu", memoryTie, true},
	{"mem", "mem-per-gpu", memoryTie, true},
	{"mem-per-cpu", "mem-per-gpu", memoryTie, true},
	{"cpus-per-task", "cpus-per-gpu", jobspec.CPUsDecidedTwice, true},
	{"gpus-per-task", "ntasks-per-gpu", jobspec.GPUsPerTaskExcluded, true},
	{"gpus-per-socket", "ntasks-per-gpu", jobspec.GPUsPerSocketExcluded, true},
	{"ntasks-per-node", "ntasks-per-gpu", jobspec.TasksPerNodeExcluded, true},
	{"exclusive", "oversubscribe", "--exclusive and --oversubscribe options are mutually exclusive", true},
	{"core-spec", "thread-spec", jobspec.SparedTwice, true},
	{"exclusive", "overlap", "--exclusive and --overlap are mutually exclusive", false},
	{"container", "container-image", "--container and --container-image are mutually exclusive", false},
	{"container", "container-name", "--container and --container-name are mutually exclusive", false},
	{first: "hint", second: "threads-per-core"},
	{first: "hint", second: "ntasks-per-core"},
	{first: "hint", second: "extra-node-info"},
	{first: "hint", second: "sockets-per-node"},
	{first: "hint", second: "cores-per-socket"},
}

// replaces reports whether o is the other option, or excludes it.
func (o *option) replaces(other *option) bool {
	return o == other || slices.ContainsFunc(exclusions, func(e exclusion) bool {
		return e.first == o.Long && e.second == other.Long || e.first == other.Long && e.second == o.Long
	})
}

func (p *Part) drop(name string) {
	p.given = slices.DeleteFunc(p.given, func(s setting) bool { return s.option.Long == name })
}

// resolveExclusions drops the loser of each pair of options that exclude each other.
func (p *Part) resolveExclusions() error {
	for _, pair := range exclusions {
		switch first, second := p.From(pair.first), p.From(pair.second); {
		case first == Unset || second == Unset:
		case first > second:
			p.drop(pair.second)
		case first < second:
			p.drop(pair.first)
		case pair.tie != "":
			m := &Mistake{Refusal: fault.New(pair.tie), Fatal: pair.fatal}
			if first == Environment {
				m = m.hintf("both --%s and --%s are set by variables in the environment", pair.first, pair.second)
			}
			return m
		default:
			if first != Environment {
				p.request.Notef("--%s has no effect beside --%s", pair.first, pair.second)
			}
			p.drop(pair.first)
		}
	}
	return nil
}
