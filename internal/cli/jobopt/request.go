package jobopt

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// maxParts bounds a heterogeneous job.
const maxParts = 128

// Request is everything that one run of a command was asked.
type Request struct {
	Shared
	// Parts has one entry, unless the job is heterogeneous.
	Parts []*Part

	call    *cli.Call
	tool    Tool
	options []*option
	specs   []getopt.Spec
	// The settings from each source, by part, and the operands.
	typed, scripted [][]setting
	groups          []int
	operands        [][]string
	notes           []string
	pasted          []advice
}

// Scan reads the command line and the input variables. Its error is a cli.Exit,
// as are those of ReadScript and Finish, which follow it.
func Scan(c *cli.Call, tool Tool) (*Request, error) {
	r := &Request{call: c, tool: tool, options: tool.options(), specs: tool.Specs()}
	err := r.readArguments(c.Args)
	if err == nil && tool == Srun {
		err = r.spreadGroups()
	}
	if err == nil {
		err = r.apply()
	}
	if err != nil {
		return nil, r.Fail("", err)
	}
	return r, nil
}

// scan reads the options at the start of words, and returns the rest.
func (r *Request) scan(words []string, source Source, where string) ([]setting, []string, error) {
	matches, rest, err := getopt.Scan(r.specs, words, getopt.First)
	if err != nil {
		// It may be --help or --version, which the call answers. It also words the mistakes.
		matches, rest, err = r.call.Scan(r.specs, words, getopt.First)
	}
	settings := make([]setting, len(matches))
	for i, match := range matches {
		settings[i] = setting{r.options[match.Index], match.Value, source, where}
	}
	r.checkPasted(words[:len(words)-max(len(rest)-1, 0)], settings, where)
	return settings, rest, err
}

func (r *Request) readArguments(args []string) error {
	for {
		settings, operands, err := r.scan(args, CommandLine, "")
		if err != nil {
			return err
		}
		if len(operands) > 0 && startsWithOddDash(operands[0]) {
			return misusef("unrecognized option '%s'", operands[0])
		}
		// Only srun has a command for each part; elsewhere a later colon is an argument.
		colon := slices.Index(operands, ":")
		if colon < 0 || colon > 0 && r.tool != Srun {
			r.typed, r.operands = append(r.typed, settings), append(r.operands, operands)
			return nil
		}
		r.typed, r.operands = append(r.typed, settings), append(r.operands, operands[:colon])
		args = operands[colon+1:]
	}
}

func mayBeInput(entry string) bool {
	prefix, _, _ := strings.Cut(entry, "_")
	return prefix == "SLURM" || prefix == "SBATCH" || prefix == "SRUN" || prefix == "SALLOC"
}

func (r *Request) readVariables(group int) (settings []setting) {
	if !slices.ContainsFunc(os.Environ(), mayBeInput) {
		return nil
	}
	for _, o := range r.options {
		for _, name := range o.variables(r.tool) {
			value, found := r.lookup(name, group)
			if found && o.Value == "" {
				n, _ := strconv.Atoi(value)
				found, value = value == "" || strings.EqualFold(value, "yes") || n != 0, ""
			} else if value == "" && !o.Optional {
				found = false
			}
			if found {
				settings = append(settings, setting{o, value, Environment, name})
			}
		}
	}
	return settings
}

// apply builds the parts anew from all the settings.
func (r *Request) apply() error {
	r.Shared, r.Parts = Shared{}, nil
	count := max(len(r.typed), len(r.scripted))
	if count > maxParts {
		return failf("a heterogeneous job may have at most %d parts", maxParts)
	}
	var carried []setting
	for i := range count {
		p := newPart(r)
		p.Operands, p.group = at(r.operands, i), at(r.groups, i)
		own := slices.Concat(at(r.scripted, i), r.readVariables(p.group), at(r.typed, i))
		carried = slices.DeleteFunc(carried, func(s setting) bool {
			return slices.ContainsFunc(own, func(t setting) bool { return t.option.replaces(s.option) && t.source != Environment })
		})
		p.given = slices.Concat(carried, own)
		slices.SortStableFunc(p.given, func(a, b setting) int { return int(a.source) - int(b.source) })
		if err := p.apply(); err != nil {
			return err
		}
		carried = slices.DeleteFunc(slices.Clone(p.given), func(s setting) bool { return !s.option.carries })
		r.Parts = append(r.Parts, p)
	}
	return nil
}

func at[T any](list []T, i int) (item T) {
	if i < len(list) {
		return list[i]
	}
	return item
}

func (p *Part) apply() error {
	if err := p.settleRivals(); err != nil {
		return err
	}
	for _, s := range p.given {
		if s.option.Refused {
			return s.explain(misusef("--%s is not supported", s.option.Long).hintf("%s", s.option.Absent))
		}
		if s.option.set == nil {
			continue
		}
		if err := s.option.set(p, s.value); err != nil {
			if done, ok := err.(cli.Exit); ok { //nolint:errorlint // a setter returns it bare
				return done
			}
			return s.explain(err)
		}
	}
	return nil
}

// Notef adds a warning, which Finish prints once.
func (r *Request) Notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.notes, note) {
		r.notes = append(r.notes, note)
	}
}

// Finish checks the options against each other, completes each part's Spec, and prints the notes.
func (r *Request) Finish() error {
	if r.Quiet && r.Verbose {
		return r.Fail("", failf("don't specify both --verbose (-v) and --quiet (-Q)"))
	}
	for _, p := range r.Parts {
		if err := p.finish(); err != nil {
			return r.Fail("", err)
		}
		for _, s := range p.given {
			if s.option.set == nil {
				r.Notef("--%s has no effect: %s", s.option.Long, s.option.Absent)
			}
		}
	}
	for _, advice := range r.pasted {
		if advice.doubtful {
			r.Notef("%s", advice.text)
		}
	}
	r.call.Notes(r.notes)
	r.notes, r.pasted = nil, nil
	if r.Verbose {
		r.listSettings()
	}
	return nil
}

func (r *Request) listSettings() {
	const rule = "-------------------- --------------------"
	for _, p := range r.Parts {
		r.call.Sayf("defined options\n%s", rule)
		var lines []string
		for _, s := range p.given {
			_, value := p.Given(s.option.Long)
			if value == "" {
				value = "set"
			}
			lines = append(lines, fmt.Sprintf("%-20s: %s", s.option.Long, value))
		}
		slices.Sort(lines)
		r.call.Sayf("%s\n%s\nend of defined options", strings.Join(slices.Compact(lines), "\n"), rule)
	}
}

// Submission is the request for the controller.
func (r *Request) Submission() *api.SubmitRequest {
	submit := &api.SubmitRequest{Heterogeneous: len(r.Parts) > 1, TestOnly: r.TestOnly}
	for _, p := range r.Parts {
		submit.Jobs = append(submit.Jobs, p.Spec)
	}
	return submit
}

// Operands are those of the last part that has any: the script or command, and its arguments.
func (r *Request) Operands() []string { return r.operands[len(r.operands)-1] }
