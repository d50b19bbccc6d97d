package slurmrest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/slurm/slurmjson"
)

// The refusals that only this API makes.
const (
	badQuery      fault.Kind = "Query empty or not RFC7320 compliant"
	badJSON       fault.Kind = "Failure during parsing"
	badType       fault.Kind = "Unable to convert Data type"
	badFlag       fault.Kind = "Data parser unable to parse invalid flag"
	badToken      fault.Kind = "Protocol authentication error"
	noEnvironment fault.Kind = "Environment is missing in job"
	noWorkDir     fault.Kind = "Job cannot be submitted without the current working directory specified."
	noOperation   fault.Kind = "Unable to find requested URL endpoint"
)

// errorNumber is Slurm's number for a refusal, which clients test. A refusal that Slurm does not have gets its "unspecified".
func errorNumber(kind fault.Kind) int {
	return cmp.Or(map[fault.Kind]int{
		fault.TooManyJobs: 11, fault.DiskFull: 28, badToken: 1007, fault.Unreachable: 1800, fault.InvalidPartition: 2000,
		fault.AccessDenied: 2002, fault.InvalidUser: 2010, fault.TooLarge: 2012, fault.NodeConfiguration: 2014,
		fault.NodesBusy: 2016, fault.InvalidJob: 2017, fault.InvalidNode: 2018, fault.AlreadyDone: 2021, fault.JobPending: 2024,
		fault.InvalidFeature: 2029, fault.Disabled: 2037, fault.Dependency: 2038, fault.InvalidAccount: 2045,
		fault.InvalidLicense: 2048, account.PolicyViolation: 2050, fault.InvalidTimeLimit: 2051, fault.InvalidReservation: 2053,
		noWorkDir: 2063, fault.InvalidQOS: 2066, fault.PartitionUnavailable: 2070, fault.CircularDependency: 2071,
		fault.InvalidGres: 2072, fault.NotPending: 2073, fault.BadArray: 2081, fault.JobFinished: 2084, noEnvironment: 2127,
		fault.InvalidCluster: 7104, badQuery: 9000, badJSON: 9001, badType: 9202, badFlag: 9207,

		"No partition specified or system default partition":                  2001,
		"User's group not permitted to use this partition":                    2003,
		"More processors requested than permitted":                            2005,
		"Node count specification invalid":                                    2006,
		"Job script not specified":                                            2009,
		"Memory required by task is not available":                            2044,
		"Access denied to requested reservation":                              2052,
		"Invalid time specified":                                              2054,
		"Requested reservation is in use":                                     2055,
		"Requested reservation overlaps with another reservation":             2058,
		"Partition is in use":                                                 2075,
		"Duplicate reservation name":                                          2082,
		"Job is not running":                                                  2085,
		"Job is not suspended":                                                2087,
		"Invalid GRES specification (with and without type identification)":   2119,
		"Invalid time-min specification (exceeds job's time or other limits)": 2124,
		"Invalid preferred feature specification":                             2133,
		"Invalid node state transition":                                       2180,
	}[kind], -1)
}

// fieldError is a refusal of one field.
type fieldError struct {
	source  string
	refusal *fault.Error
}

func (e fieldError) Error() string { return e.refusal.Error() }
func (e fieldError) Unwrap() error { return e.refusal }

// fail makes err the outcome of the call.
func (c *call) fail(err error) {
	refusal, ours := errors.AsType[*fault.Error](err)
	if !ours {
		refusal = rpc.DecodeError(err)
	}
	kind := refusal.Kind
	switch code := connect.CodeOf(err); {
	case kind == apitoken.Refused, code == connect.CodeUnauthenticated:
		c.status, kind = http.StatusNetworkAuthenticationRequired, badToken
	case kind == fault.InvalidJob, kind == noOperation:
		c.status = http.StatusNotFound
	case kind == badJSON, code == connect.CodeInvalidArgument:
		c.status = http.StatusBadRequest
	case code == connect.CodeUnavailable, code == connect.CodeDeadlineExceeded, kind == fault.TooManyJobs:
		c.status = http.StatusServiceUnavailable
	case code == connect.CodeInternal:
		c.status = http.StatusInternalServerError
	default:
		c.status = http.StatusUnprocessableEntity
	}
	source := c.request.URL.Path
	if field, ok := errors.AsType[fieldError](err); ok {
		source = field.source
	}
	description := cmp.Or(strings.Join(slices.Concat(refusal.Preface, refusal.Hints), "; "), string(kind))
	c.reply.Errors = append(c.reply.Errors,
		slurmjson.Error{Description: description, Number: errorNumber(kind), Error: string(kind), Source: source})
}

// missing is for a node or reservation that is not there, which slurmrestd reports with the status of success.
func (c *call) missing(kind fault.Kind, description string) {
	c.fail(fault.Hintf(kind, "%s", description))
	c.status = http.StatusOK
}

// maxWarnings keeps a reply from growing with a request of unknown fields.
const maxWarnings = 1000

func (c *call) warnf(source, format string, args ...any) {
	warning := slurmjson.Warning{Description: fmt.Sprintf(format, args...), Source: cmp.Or(source, c.request.URL.Path)}
	if len(c.reply.Warnings) == maxWarnings {
		warning.Description = "further warnings are left out"
	}
	if len(c.reply.Warnings) <= maxWarnings && !slices.Contains(c.reply.Warnings, warning) {
		c.reply.Warnings = append(c.reply.Warnings, warning)
	}
}

// note passes on what a command would print as notes.
func (c *call) note(notes []string) {
	for _, note := range notes {
		c.warnf("", "%s", note)
	}
}
