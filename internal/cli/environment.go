package cli

import (
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/slurm/getopt"
)

// Variable is an environment variable that stands for the option with a long name.
type Variable struct{ Name, Option string }

// WithVariables notes on each option the variable that stands for it, and returns the options.
func WithVariables[T any](variables []Variable, options []Option[T]) []Option[T] {
	for _, variable := range variables {
		i := slices.IndexFunc(options, func(o Option[T]) bool { return o.Long == variable.Option })
		options[i].Variable = variable.Name
	}
	return options
}

// ParseWithVariables is Parse for a command whose options may also be given as environment variables.
// The variables are applied first, so that the command line overrides them.
func ParseWithVariables[T any](c *Call, options []Option[T], target *T) ([]string, error) {
	for _, option := range options {
		value := os.Getenv(option.Variable)
		switchedOff := option.Value == "" && slices.Contains([]string{"0", "f", "false", "no"}, strings.ToLower(value))
		if value == "" || switchedOff {
			continue
		}
		if option.Set == nil {
			c.Notef("%s has no effect in Sluice", option.Variable)
		} else if err := option.Set(target, value); err != nil {
			return nil, fault.From(err).Hintf("the value comes from %s", option.Variable)
		}
	}
	return Parse(c, options, target, getopt.Anywhere)
}

// TimeFormat returns the format that SLURM_TIME_FORMAT asks for. It reports a bad one and goes on, as Slurm does.
func (c *Call) TimeFormat(now time.Time) units.TimeFormat {
	times, err := units.NewTimeFormat(os.Getenv("SLURM_TIME_FORMAT"), now)
	if err != nil {
		c.Errorf("%v", err)
	}
	return times
}

// TaskListWidth is the length to which SLURM_BITSTR_LEN cuts the list of an array's tasks, or 0 for no limit.
func TaskListWidth() int {
	width, _ := strconv.Atoi(os.Getenv("SLURM_BITSTR_LEN")) // anything else means no limit
	return width
}

// UID is the id of the user who runs the command.
func UID() uint32 { return uint32(os.Getuid()) }
