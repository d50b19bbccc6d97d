// Package fault is how Sluice refuses a request: in Slurm's words, which tools
// match, followed by hints of our own that name the cause.
package fault

import (
	"errors"
	"fmt"

	"github.com/sluice-hpc/sluice/api"
)

// Kind is Slurm's text for a refusal. A package may declare more.
type Kind string

// The refusals that more than one package makes or tests for.
const (
	AccessDenied         Kind = "Access/permission denied"
	AlreadyDone          Kind = "Job/step already completing or completed"
	BadArray             Kind = "Invalid job array specification"
	BadRequest           Kind = "Invalid request"
	CircularDependency   Kind = "Circular job dependency"
	Dependency           Kind = "Job dependency problem"
	Disabled             Kind = "Requested operation is presently disabled"
	DiskFull             Kind = "No space left on device"
	InvalidAccount       Kind = "Invalid account or account/partition combination specified"
	InvalidCluster       Kind = "Invalid cluster name"
	InvalidFeature       Kind = "Invalid feature specification"
	InvalidGres          Kind = "Invalid generic resource (gres) specification"
	InvalidJob           Kind = "Invalid job id specified"
	InvalidLicense       Kind = "Invalid license specification"
	InvalidNode          Kind = "Invalid node name specified"
	InvalidPartition     Kind = "Invalid partition name specified"
	InvalidQOS           Kind = "Invalid qos specification"
	InvalidReservation   Kind = "Requested reservation is invalid"
	InvalidTimeLimit     Kind = "Requested time limit is invalid (missing or exceeds some limit)"
	InvalidUser          Kind = "Invalid user id"
	JobFinished          Kind = "Job has already finished"
	JobPending           Kind = "Job is pending execution"
	NodeConfiguration    Kind = "Requested node configuration is not available"
	NodesBusy            Kind = "Requested nodes are busy"
	NotPending           Kind = "Job is no longer pending execution"
	PartitionUnavailable Kind = "Required partition not available (inactive or drain)"
	ScriptFailed         Kind = "Lua function execution failed due to runtime error"
	TooLarge             Kind = "Pathname of a file, directory or other parameter too long"
	TooManyJobs          Kind = "Resource temporarily unavailable"
	Unreachable          Kind = "Unable to contact slurm controller (connect failure)"
)

// RefusedBySite is the hint of a refusal that the site's script has chosen, whatever its words.
const RefusedBySite = "the site's job_submit.lua has refused that"

// Error is a refusal. It reads as its Kind.
type Error struct {
	Kind Kind
	// Preface holds the lines that Slurm prints before the refusal.
	Preface []string
	Hints   []string
}

// New returns a refusal with no hint yet.
func New(kind Kind) *Error { return &Error{Kind: kind} }

// Hintf returns a refusal with one hint.
func Hintf(kind Kind, format string, args ...any) *Error { return New(kind).Hintf(format, args...) }

func (e *Error) Error() string { return string(e.Kind) }

// Hintf adds a hint.
func (e *Error) Hintf(format string, args ...any) *Error {
	e.Hints = append(e.Hints, fmt.Sprintf(format, args...))
	return e
}

// Cause is the one line that says most of a refusal: its first hint, or else its kind.
func (e *Error) Cause() string {
	if len(e.Hints) > 0 {
		return e.Hints[0]
	}
	return string(e.Kind)
}

// After adds a line to the preface.
func (e *Error) After(line string) *Error {
	e.Preface = append(e.Preface, line)
	return e
}

// Is reports whether err is a refusal of the given kind.
func Is(err error, kind Kind) bool {
	e, ok := errors.AsType[*Error](err)
	return ok && e.Kind == kind
}

// From returns the refusal in err, or else one that has err's text.
func From(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return New(Kind(err.Error()))
}

// Proto returns the refusal as the wire carries it.
func (e *Error) Proto() *api.Fault {
	return &api.Fault{Message: string(e.Kind), Preface: e.Preface, Hints: e.Hints}
}

// FromProto undoes Proto.
func FromProto(f *api.Fault) *Error {
	return &Error{Kind: Kind(f.Message), Preface: f.Preface, Hints: f.Hints}
}
