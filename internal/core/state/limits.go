package state

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The limits on one request, checked before it costs the log anything.
const (
	MaxJobsPerRequest   = 100_000
	MaxComponents       = 128
	MaxScriptBytes      = 4 << 20
	MaxEnvironmentBytes = 2 << 20
	// maxMemoryMiB keeps any product with a number of CPUs or nodes within 64 bits.
	maxMemoryMiB = 1 << 31
	MaxNameBytes = 1024
	// MaxOptionsBytes bounds the rest of a job: its paths, arguments, lists and comments.
	MaxOptionsBytes = 4 << 20
)

// CheckSubmit refuses a request that is malformed or past a limit, whatever the state.
func CheckSubmit(req *api.SubmitRequest) error {
	limit := MaxJobsPerRequest
	if req.GetHeterogeneous() {
		limit = MaxComponents
	}
	if n := len(req.GetJobs()); n == 0 || n > limit {
		return fault.Hintf(fault.BadRequest, "a request holds from 1 to %d jobs, not %d", limit, n)
	}
	tasks := 0
	for i, spec := range req.Jobs {
		if err := CheckSizes(spec); err != nil {
			return err
		}
		if spec.GetArray() != "" && len(req.Jobs) > 1 {
			array, _, _ := job.ParseArray(spec.Array) // the state refuses a bad one
			if tasks += array.Count(); tasks > job.MaxTaskID {
				return fault.Hintf(fault.BadArray, "the arrays of one request may have %d tasks in all", job.MaxTaskID)
			}
		}
		if spec.GetKind() == api.JobKind_BATCH && len(spec.GetScript()) == 0 && (i == 0 || !req.Heterogeneous) {
			return fault.Hintf("Job script not specified", "a batch job needs a script")
		}
		if spec.Kind == api.JobKind_BATCH && !strings.HasPrefix(spec.Program.GetWorkDir(), "/") {
			return fault.Hintf(fault.BadRequest, "a batch job needs a working directory that begins with /")
		}
	}
	return nil
}

// CheckSizes refuses a job, or an update of one, that is past a limit.
func CheckSizes(spec *api.JobSpec) error {
	if r := spec.GetResources(); r.GetMemoryMib() < 0 || r.GetTmpDiskMib() < 0 || r.GetMemoryMib() > maxMemoryMiB {
		return fault.Hintf(fault.BadRequest, "memory and disk space must be from 0 to %d MiB", maxMemoryMiB)
	}
	counts := spec.GetResources().GetNodeCounts()
	if len(counts) > job.MaxNodeCounts || !slices.IsSorted(counts) || len(counts) > 0 && counts[len(counts)-1] > bitset.Limit {
		return fault.Hintf(fault.BadRequest, "a choice of node counts has up to %d sizes, in rising order and at most %d", job.MaxNodeCounts, bitset.Limit)
	}
	environment := 0
	for _, variable := range spec.GetEnvironment() {
		environment += len(variable) + 1
	}
	options := spec.GetResources().SizeVT() + spec.GetQueueing().SizeVT() + spec.GetProgram().SizeVT() +
		len(spec.GetArray()) + len(spec.GetDependency())
	for _, part := range []struct {
		name        string
		size, limit int
	}{
		{"script", len(spec.GetScript()), MaxScriptBytes},
		{"environment", environment, MaxEnvironmentBytes},
		{"name", len(spec.GetName()), MaxNameBytes},
		{"command line", options, MaxOptionsBytes},
	} {
		if part.size > part.limit {
			return fault.Hintf(fault.TooLarge, "the job's %s is %d bytes, and the limit is %d", part.name, part.size, part.limit)
		}
	}
	return nil
}
