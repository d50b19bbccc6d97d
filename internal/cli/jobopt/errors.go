package jobopt

import (
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
)

// UsageStatus is the exit status after most mistakes in options.
const UsageStatus cli.Exit = 255

// mistake is a refusal with the manner in which Slurm reports it.
type mistake struct {
	refusal *fault.Error
	// usage asks for UsageStatus, and fatal for "fatal:" in place of "error:".
	usage, fatal bool
	// cause is printed first, with no prefix, if it is a *units.TimeError.
	cause error
}

func (m *mistake) Error() string { return m.refusal.Error() }
func (m *mistake) Unwrap() error { return m.refusal }

func (m *mistake) hintf(format string, args ...any) *mistake {
	m.refusal = m.refusal.Hintf(format, args...)
	return m
}

func failf(format string, args ...any) *mistake {
	return &mistake{refusal: fault.New(fault.Kind(fmt.Sprintf(format, args...)))}
}

func misusef(format string, args ...any) *mistake {
	m := failf(format, args...)
	m.usage = true
	return m
}

func fatalf(format string, args ...any) *mistake {
	m := failf(format, args...)
	m.fatal = true
	return m
}

// errNumber is a setter's answer to a value that is not a suitable whole number.
var errNumber = errors.New("not a number")

// explain words a setter's error as Slurm does.
func (s setting) explain(err error) *mistake {
	m, worded := errors.AsType[*mistake](err)
	switch {
	case worded:
	case errors.Is(err, errNumber):
		m = failf("Invalid numeric value \"%s\" for --%s.", s.value, s.option.Long)
	default:
		m = misusef("Invalid --%s specification", s.option.Long).hintf("%v", err)
		m.cause = err
	}
	if s.where != "" {
		m = m.hintf("the value comes from %s", s.where)
	}
	return m
}

// Status is the exit status for a failure of the command itself: 1, or what the variable says.
func Status(variable string) cli.Exit {
	if n, err := strconv.ParseUint(os.Getenv(variable), 10, 8); err == nil && n > 0 {
		return cli.Exit(n)
	}
	return 1
}

// Refused reports the controller's refusal of the request. Slurm finds some faults before it asks, and gives those no prefix.
func (r *Request) Refused(prefix string, err error) cli.Exit {
	refusal := *fault.From(err)
	switch name := r.Parts[0].Spec.Queueing.Cluster; refusal.Kind {
	case fault.InvalidGres:
		prefix = ""
	case fault.InvalidCluster:
		prefix, refusal.Preface = "", []string{"No cluster '" + name + "' known by database."}
		refusal.Kind = fault.Kind("'" + name + "' can't be reached now, or it is an invalid entry for --cluster.  " +
			"Use 'sacctmgr list clusters' to see available clusters.")
	}
	return r.Fail(prefix, &refusal)
}

// Fail reports err after prefix, unless it is a cli.Exit, and returns the status to exit with.
func (r *Request) Fail(prefix string, err error) cli.Exit {
	c := r.call
	status, reported := errors.AsType[cli.Exit](err)
	if !reported {
		status = Status("SLURM_EXIT_ERROR")
		m, ok := errors.AsType[*mistake](err)
		if !ok {
			m = &mistake{}
		}
		if late, ok := errors.AsType[*units.TimeError](m.cause); ok {
			c.Linef("%v", late)
		}
		if m.usage {
			status = UsageStatus
		}
		if m.fatal {
			for _, line := range m.refusal.Preface {
				c.Errorf("%s", line)
			}
			c.Sayf("fatal: %v", err)
			c.Hints(err)
		} else {
			_ = c.Fail(prefix, err)
		}
	}
	if status != 0 {
		for _, advice := range r.pasted {
			c.Hintf("%s", advice.text)
		}
	}
	return status
}
