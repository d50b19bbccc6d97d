package jobspec

import (
	"cmp"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The limits on one job. docs/limits.md lists them.
const (
	MaxScriptBytes      = 4 << 20
	MaxEnvironmentBytes = 2 << 20
	MaxNameBytes        = 1024
	// MaxOptionsBytes bounds the rest of a job: its paths, arguments, lists and comments.
	MaxOptionsBytes = 4 << 20

	maxPartitions = 1000
	maxLicenses   = 256
	// maxRepeats bounds a list whose entries come from a short, fixed set.
	maxRepeats = 64
	// Each aftercorr condition costs a look at every task of the array.
	maxCorresponding = 16
)

// The limits on one request.
const (
	MaxJobsPerRequest = 100_000
	MaxComponents     = 128

	maxFields = 200
	// A few bytes such as n[1-999999] or 7_[0-99999] stand for much work, which a request then multiplies by its
	// number of jobs. These bound the sums over all of its jobs.
	maxConditionsPerRequest = 500_000
	maxHostsPerRequest      = 4 * hostlist.MaxHosts
	maxBytesPerUpdate       = 64 << 20
)

// CheckRequest refuses a submission that is malformed or past a limit, on any cluster. Its cost grows with the
// request's bytes alone, and what New then spends on the jobs of a request that passes is bounded.
func CheckRequest(req *api.SubmitRequest) error {
	limit := MaxJobsPerRequest
	if req.GetHeterogeneous() {
		limit = MaxComponents
	}
	if n := len(req.GetJobs()); n == 0 || n > limit {
		return fault.Hintf(fault.BadRequest, "a request holds from 1 to %d jobs, not %d", limit, n)
	}
	if err := checkCrontab(req); err != nil {
		return err
	}
	var total expansion
	for i, spec := range req.Jobs {
		if err := checkInRequest(req, i); err != nil {
			if len(req.Jobs) > 1 && !req.Heterogeneous {
				return fault.From(err).Hintf("that is jobs[%d] of the request", i)
			}
			return err
		}
		total.add(spec, 1)
	}
	if len(req.Jobs) == 1 {
		return nil // the limits on one job are lower, and say more
	}
	return total.check()
}

// checkInRequest checks the job at a position of a request.
func checkInRequest(req *api.SubmitRequest, i int) error {
	spec, isComponent := req.Jobs[i], req.Heterogeneous && len(req.Jobs) > 1
	if err := checkSizes(spec); err != nil {
		return err
	}
	switch {
	case spec == nil:
		return fault.Hintf(fault.BadRequest, "a job is missing")
	case isComponent && spec.Array != "":
		return fault.Hintf(fault.BadArray, "a heterogeneous job cannot be an array")
	case isComponent && spec.Kind != req.Jobs[0].Kind:
		return fault.Hintf(fault.BadRequest, "the components of a heterogeneous job must all be of one kind")
	case spec.Kind == api.JobKind_BATCH:
		return checkBatchJob(spec, i == 0 || !isComponent)
	}
	return nil
}

// CheckUpdate refuses an update that is malformed, past a limit, or sets a field that the caller may not, on any job.
// It tests for that last, and the error is then a fault.AccessDenied, which Update also returns. Slurm reports it
// under each job, and a caller that wants to do the same can go on to Update.
func CheckUpdate(req *api.UpdateJobsRequest, by Caller) error {
	if len(req.GetFields()) > maxFields {
		return fault.Hintf(fault.TooLarge, "an update may change %d fields", maxFields)
	}
	if err := checkSizes(req.GetSpec()); err != nil {
		return err
	}
	if strings.Contains(strings.ToLower(req.GetSpec().GetDependency()), "aftercorr") && len(req.GetFilter().GetJobs()) != 1 {
		return fault.Hintf(fault.Dependency, "aftercorr is set for one array at a time")
	}
	if err := cmp.Or(
		inRange("time_limit_change", req.GetTimeLimitChange(), -maxDuration, maxDuration),
		inRange("end_time", req.GetEndTime(), 0, maxTime),
	); err != nil {
		return err
	}
	_, err := accessTo(req.GetFields(), by)
	return err
}

// CheckUpdateCost refuses an update whose values, written into so many job records, come to more than one request may.
func CheckUpdateCost(req *api.UpdateJobsRequest, records int) error {
	if records <= 1 {
		return nil
	}
	if size := proto.Size(req.GetSpec()); size*records > maxBytesPerUpdate {
		return fault.Hintf(fault.TooLarge, "the update writes %d bytes into each of %d jobs, and the limit is %d in all",
			size, records, maxBytesPerUpdate).Hintf("update fewer jobs at a time")
	}
	var total expansion
	total.add(req.GetSpec(), records)
	return total.check()
}

// expansion counts what the ranges in a request stand for, without expanding them. Bad text counts as nothing,
// since it is refused where it is parsed.
type expansion struct{ tasks, conditions, hosts int }

func (e *expansion) add(spec *api.JobSpec, copies int) {
	e.tasks += copies * job.CountTasks(spec.GetArray())
	e.conditions += copies * job.CountConditions(spec.GetDependency())
	for _, list := range []string{spec.GetResources().GetNodes(), spec.GetResources().GetExcludedNodes()} {
		hosts, _ := hostlist.Count(list)
		e.hosts += copies * hosts
	}
}

func (e *expansion) check() error {
	switch {
	case e.tasks > job.MaxTaskID:
		return fault.Hintf(fault.BadArray, "the arrays of one request may have %d tasks in all", job.MaxTaskID)
	case e.conditions > maxConditionsPerRequest:
		return fault.Hintf(fault.Dependency, "the jobs of one request may have %d conditions in all, and these would have %d",
			maxConditionsPerRequest, e.conditions)
	case e.hosts > maxHostsPerRequest:
		return fault.Hintf(fault.TooLarge, "the jobs of one request may name %d nodes in all, and these would name %d",
			maxHostsPerRequest, e.hosts)
	}
	return nil
}

// checkSizes refuses a job, or the values of an update, that are past a limit.
func checkSizes(spec *api.JobSpec) error {
	r, q := spec.GetResources(), spec.GetQueueing()
	for _, list := range []struct {
		name        string
		size, limit int
	}{
		{"partitions", len(q.GetPartitions()), maxPartitions},
		{"generic resources", len(r.GetGres()), job.MaxGres},
		{"licenses", len(r.GetLicenses()), maxLicenses},
		{"resource limits", len(spec.GetProgram().GetLimits()), maxRepeats},
		{"mail events", len(q.GetMailEvents()), maxRepeats},
	} {
		if list.size > list.limit {
			return fault.Hintf(fault.TooLarge, "the job names %d %s, and the limit is %d", list.size, list.name, list.limit)
		}
	}
	environment := 0
	for _, variable := range spec.GetEnvironment() {
		environment += len(variable) + 1
	}
	options := proto.Size(r) + proto.Size(q) + proto.Size(spec.GetProgram()) + len(spec.GetArray()) + len(spec.GetDependency())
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
