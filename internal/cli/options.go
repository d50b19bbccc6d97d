package cli

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Option is a row in a command's table of options, which fills in a T.
type Option[T any] struct {
	getopt.Spec
	// Set is given an empty value for an option that has none. If Set is nil,
	// the option has no effect here, and a note says so.
	Set func(target *T, value string) error
}

// Specs returns the descriptions in a table, for Command.Options.
func Specs[T any](options []Option[T]) []getopt.Spec {
	specs := make([]getopt.Spec, len(options))
	for i := range options {
		specs[i] = options[i].Spec
		if options[i].Set == nil {
			specs[i].Absent = cmp.Or(specs[i].Absent, "it has no effect")
		}
	}
	return specs
}

// Parse applies the call's options to target and returns its operands. Run should return its error as it is.
func Parse[T any](c *Call, options []Option[T], target *T, order getopt.Order) ([]string, error) {
	matches, operands, err := c.Scan(Specs(options), c.Args, order)
	if err != nil {
		return nil, err
	}
	for _, match := range matches {
		option := &options[match.Index]
		if option.Refused {
			return nil, fault.Hintf(fault.Kind("--"+option.Long+" is not supported"), "%s", option.Absent)
		}
		c.given = append(c.given, givenOption{option.Long, match.Value})
		if option.Set == nil {
			c.Notef("--%s has no effect in Sluice", option.Long)
		} else if err := option.Set(target, match.Value); err != nil {
			return nil, err
		}
	}
	return operands, nil
}

// Given reports whether Parse met the option with that long name.
func (c *Call) Given(long string) bool { return len(c.Values(long)) > 0 }

type givenOption struct{ long, value string }

// Values returns what was typed for each use of an option.
func (c *Call) Values(long string) (values []string) {
	for _, option := range c.given {
		if option.long == long {
			values = append(values, option.value)
		}
	}
	return values
}

// Scan splits args by specs. It answers --help, --usage and --version itself, and reports mistakes.
// In those cases its error is an Exit, which Run should return as it is.
func (c *Call) Scan(specs []getopt.Spec, args []string, order getopt.Order) ([]getopt.Match, []string, error) {
	all := c.Command.withStandard(specs)
	matches, operands, err := getopt.Scan(all, args, order)
	if mistake, ok := errors.AsType[*getopt.Error](err); ok {
		return nil, nil, c.misuse(mistake, all)
	}
	for _, match := range matches {
		switch {
		case match.Index < len(specs):
			continue
		case all[match.Index].Long == "version":
			fmt.Fprintln(c.Out, "slurm", slurm.Version)
		default:
			c.Help()
		}
		return nil, nil, Exit(0)
	}
	return matches, operands, nil
}

// misuse reports a mistake in the options as getopt does, and suggests a name if one is close.
func (c *Call) misuse(mistake *getopt.Error, specs []getopt.Spec) Exit {
	c.Sayf("%v", mistake)
	c.Linef("Try \"%s --help\" for more information", c.Command.Title())
	if mistake.Unknown != "" {
		var names []string
		for _, spec := range specs {
			names = append(names, spec.Long)
		}
		if near := units.Nearest(mistake.Unknown, names); len(near) > 0 {
			c.Hintf("did you mean --%s?", strings.Join(near, " or --"))
		}
	}
	return max(c.Command.UsageStatus, 1)
}

// withStandard adds the options that every command has.
func (c *Command) withStandard(specs []getopt.Spec) []getopt.Spec {
	help := getopt.Spec{Long: "help", Aliases: []string{"usage"}, Help: "show this help"}
	if !slices.ContainsFunc(specs, func(spec getopt.Spec) bool { return spec.Short == 'h' }) {
		help.Short = 'h'
	}
	specs = append(slices.Clip(specs), help)
	if c.Slurm {
		specs = append(specs, getopt.Spec{Long: "version", Short: 'V', Help: "show the release of Slurm that this behaves as"})
	}
	return specs
}

// Accept is the Set of an option that asks for what Sluice does anyway, and so needs no code and no note.
func Accept[T any](*T, string) error { return nil }

// Flag is the Set of an option that switches something on.
func Flag[T any](field func(*T) *bool) func(*T, string) error {
	return func(target *T, _ string) error {
		*field(target) = true
		return nil
	}
}

// Text is the Set of an option whose value is kept as it is.
func Text[T any](field func(*T) *string) func(*T, string) error {
	return func(target *T, value string) error {
		*field(target) = value
		return nil
	}
}

// Names is the Set of an option that takes a comma-separated list. An empty value gives a list of one empty name,
// which matches nothing: `-n "$UNSET"` must not select every job.
func Names[T any](field func(*T) *[]string) func(*T, string) error {
	return func(target *T, value string) error {
		*field(target) = strings.Split(value, ",")
		return nil
	}
}

// Switch returns an option that takes no value, and sets a field to true.
func Switch[T any](long string, short rune, help string, field func(*T) *bool) Option[T] {
	return Option[T]{Spec: getopt.Spec{Long: long, Short: short, Help: help}, Set: Flag(field)}
}
