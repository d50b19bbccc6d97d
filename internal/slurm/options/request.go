package options

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Request is everything that one run of sbatch, srun or salloc was asked.
type Request struct {
	Shared
	// Parts has one entry, unless the job is heterogeneous.
	Parts []*Part

	input Input
	tool  Tool
	// variables are those of the environment that are Slurm's.
	variables map[string]string
	options   []*option
	specs     []getopt.Spec
	// typed and scripted hold the settings from the command line and from the script, by part.
	typed, scripted [][]setting
	// groups and operands are by part too.
	groups   []int
	operands [][]string

	notes, warnings []string
	advice          []advice
}

// NewRequest returns a request that has read nothing yet. Call ReadCommand, then ReadScript if there is one, then Finish.
func NewRequest(in Input) *Request {
	if in.Submitter == nil {
		in.Submitter = noSubmitter{}
	}
	return &Request{
		input: in, tool: in.Tool, variables: slurmVariables(in.Environment), options: in.Tool.options(), specs: in.Tool.Specs(),
	}
}

// ReadCommand reads the command line and the input variables.
func (r *Request) ReadCommand() error {
	if err := r.readArguments(r.input.Args); err != nil {
		return err
	}
	if r.tool == Srun {
		if err := r.spreadGroups(); err != nil {
			return err
		}
	}
	return r.apply()
}

// scan reads the options at the start of words, and returns the rest.
func (r *Request) scan(words []string, source Source, where string) ([]setting, []string, error) {
	matches, rest, err := getopt.Scan(r.specs, words, getopt.First)
	if err != nil {
		matches, rest, err = nil, nil, &SyntaxError{words, err}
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

// readVariables returns the settings in the input variables, as they apply to one part of a heterogeneous job.
func (r *Request) readVariables(group int) (settings []setting) {
	if len(r.variables) == 0 {
		return nil
	}
	for _, o := range r.options {
		for _, name := range o.variables(r.tool) {
			switch value, found := r.lookup(name, group); {
			case !found:
			case o.Value == "" && turnsOn(value):
				settings = append(settings, setting{o, "", Environment, name})
			case o.Value != "" && (value != "" || o.Optional):
				settings = append(settings, setting{o, value, Environment, name})
			}
		}
	}
	return settings
}

// turnsOn reports whether a variable with this value sets an option that takes no value.
func turnsOn(value string) bool {
	n, _ := strconv.Atoi(value)
	return value == "" || strings.EqualFold(value, "yes") || n != 0
}

// apply builds the parts anew from all the settings.
func (r *Request) apply() error {
	r.Shared, r.Parts = Shared{}, nil
	count := max(len(r.typed), len(r.scripted))
	if count > jobspec.MaxComponents {
		return failf("a heterogeneous job may have at most %d parts", jobspec.MaxComponents)
	}
	var carried []setting // what holds for the later parts too, unless they say otherwise
	for i := range count {
		p := newPart(r)
		p.Operands, p.group = at(r.operands, i), at(r.groups, i)
		own := slices.Concat(at(r.scripted, i), r.readVariables(p.group), at(r.typed, i))
		carried = slices.DeleteFunc(carried, func(s setting) bool {
			replaces := func(t setting) bool { return t.source != Environment && t.option.replaces(s.option) }
			return slices.ContainsFunc(own, replaces)
		})
		p.given = slices.Concat(carried, own)
		slices.SortStableFunc(p.given, func(a, b setting) int { return int(a.source) - int(b.source) })
		if err := p.apply(); err != nil {
			return err
		}
		carried = slices.DeleteFunc(slices.Clone(p.given), func(s setting) bool { return !s.option.carries })
		r.Parts = append(r.Parts, p)
	}
	// A step's ranks run through its groups in their order, whichever was typed first.
	slices.SortStableFunc(r.Parts, func(a, b *Part) int { return a.group - b.group })
	return nil
}

func at[T any](list []T, i int) (item T) {
	if i < len(list) {
		return list[i]
	}
	return item
}

func (p *Part) apply() error {
	if err := p.resolveExclusions(); err != nil {
		return err
	}
	for _, s := range p.given {
		if s.option.Refused {
			return s.explain(misusef("--%s is not supported", s.option.Long).hintf("%s", s.option.Absent))
		}
		if refusal := s.option.refusal; refusal != nil && refusal(s.value) != "" {
			return s.explain(misusef("--%s=%s is not supported", s.option.Long, s.value).hintf("%s", refusal(s.value)))
		}
		if s.option.set == nil {
			continue
		}
		if err := s.option.set(p, s.value); err != nil {
			if answer, ok := errors.AsType[Answer](err); ok {
				return answer
			}
			return s.explain(err)
		}
	}
	return nil
}

// Notef adds a note, unless the request has it already.
func (r *Request) Notef(format string, args ...any) {
	if note := fmt.Sprintf(format, args...); !slices.Contains(r.notes, note) {
		r.notes = append(r.notes, note)
	}
}

// Notes are our own remarks on options that were accepted, such as one that has no effect.
func (r *Request) Notes() []string { return r.notes }

// Warnings are the lines that Slurm prints about options that it changed or ignored, with no prefix but the command's name.
func (r *Request) Warnings() []string { return r.warnings }

// Advice holds hints about pasted characters and the script's lines, which may explain any later refusal.
func (r *Request) Advice() (hints []string) {
	for _, a := range r.advice {
		hints = append(hints, a.text)
	}
	return hints
}

// Finish checks the options against each other, and completes each part.
func (r *Request) Finish() error {
	if r.Quiet && r.Verbose {
		return failf("don't specify both --verbose (-v) and --quiet (-Q)")
	}
	for _, p := range r.Parts {
		if err := p.finish(); err != nil {
			return err
		}
		p.noteRepeats()
		p.noteLayout()
		r.noteAbsent(p)
	}
	for _, a := range r.advice {
		if a.doubtful {
			r.Notef("%s", a.text)
		}
	}
	r.advice = nil
	return nil
}

func (r *Request) noteAbsent(p *Part) {
	for _, s := range p.given {
		if s.option.set == nil {
			r.Notef("--%s has no effect: %s", s.option.Long, s.option.Absent)
		}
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
