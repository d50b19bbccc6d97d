package options

import (
	"errors"
	"fmt"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// Mistake is a refusal of options, with the manner in which Slurm reports it.
type Mistake struct {
	Refusal *fault.Error
	// Usage asks for the exit status 255, and Fatal for "fatal:" in place of "error:".
	Usage, Fatal bool
	// Cause is the parser's error, if any. Slurm prints a *units.TimeError first, with no prefix.
	Cause error
}

// Answer is the error for a value such as "help" or "list". A command prints it and ends with success.
type Answer string

func (a Answer) Error() string { return string(a) }

// SyntaxError is for words that are not options of the tool. They may be --help or --version, which are the command's.
type SyntaxError struct {
	Words []string
	Err   error
}

func (e *SyntaxError) Error() string { return e.Err.Error() }
func (e *SyntaxError) Unwrap() error { return e.Err }

func (m *Mistake) Error() string { return m.Refusal.Error() }
func (m *Mistake) Unwrap() error { return m.Refusal }

func (m *Mistake) hintf(format string, args ...any) *Mistake {
	m.Refusal = m.Refusal.Hintf(format, args...)
	return m
}

func failf(format string, args ...any) *Mistake {
	return &Mistake{Refusal: fault.New(fault.Kind(fmt.Sprintf(format, args...)))}
}

func misusef(format string, args ...any) *Mistake {
	m := failf(format, args...)
	m.Usage = true
	return m
}

func fatalf(format string, args ...any) *Mistake {
	m := failf(format, args...)
	m.Fatal = true
	return m
}

// errNumber is a setter's answer to a value that is not a suitable whole number.
var errNumber = errors.New("not a number")

// explain words a setter's error as Slurm does.
func (s setting) explain(err error) *Mistake {
	m, worded := errors.AsType[*Mistake](err)
	switch {
	case worded:
	case errors.Is(err, errNumber):
		m = failf("Invalid numeric value \"%s\" for --%s.", s.value, s.option.Long)
	default:
		m = misusef("Invalid --%s specification", s.option.Long).hintf("%v", err)
		m.Cause = err
	}
	if s.where != "" {
		m = m.hintf("the value comes from %s", s.where)
	}
	return m
}
