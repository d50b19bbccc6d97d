package service

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
)

// Runs come in one entry of the log, and history spreads each over the hours that it lasted.
const (
	maxImportBytes     = 12 << 20
	maxImportedSeconds = 10 * 365 * 24 * 3600
)

// ImportRuns adds runs that ended in Slurm to history.
func (srv *Server) ImportRuns(ctx context.Context, req *api.ImportRunsRequest) (*api.ImportRunsResponse, error) {
	if req.SizeVT() > maxImportBytes {
		return nil, fault.Hintf(fault.TooLarge, "one request may bring %d MiB of runs", maxImportBytes>>20)
	}
	var faults []*api.JobFault
	now := time.Now().Unix()
	req.Runs = slices.DeleteFunc(req.Runs, func(run *api.JobRun) bool {
		problem := flawOf(run.Job, now)
		if problem != "" {
			label := job.RefText(&api.JobRef{Id: run.Job.GetId()})
			faults = append(faults, &api.JobFault{Job: label, Fault: fault.Hintf(fault.BadRequest, "%s", problem).Proto()})
		}
		return problem != ""
	})
	response, err := leaderOf(ctx).ImportRuns(ctx, caller(ctx), req)
	if err != nil {
		return nil, err
	}
	response.Faults = append(response.Faults, faults...)
	return response, nil
}

// flawOf says why history could not list or total a run, or returns "".
func flawOf(j *api.Job, now int64) string {
	const day = 24 * 3600
	switch {
	case j.GetId() == 0 || j.Id > admit.LastID || job.Family(j) == 0 || job.Family(j) > admit.LastID:
		return "its id is out of range"
	case j.Owner == nil || j.Resources == nil || j.Queueing == nil || j.Program == nil:
		return "it lacks its owner or its request"
	case !job.Ended(j) || len(j.Allocation.GetResizes()) > 0:
		return "it is not one run that has ended"
	case j.Array.GetTaskId() > job.MaxTaskID || !validTasks(j.Array.GetWaiting()):
		return "its array indexes are out of range"
	case j.EndTime <= 0 || j.EndTime > now+day || j.StartTime < 0 || j.EligibleTime < 0 || j.SuspendedFor < 0,
		j.StartTime > 0 && j.EndTime-j.StartTime > maxImportedSeconds,
		j.EligibleTime > 0 && j.EndTime-j.EligibleTime > maxImportedSeconds:
		return "it ends in the future, or lasted more than ten years"
	}
	return ""
}

func validTasks(tasks []*api.TaskRange) bool {
	return !slices.ContainsFunc(tasks, func(r *api.TaskRange) bool {
		return r.Step == 0 || r.First > r.Last || r.Last > job.MaxTaskID
	})
}

// ImportUsage puts Slurm's usage in the place of what the last import brought.
func (srv *Server) ImportUsage(ctx context.Context, req *api.ImportUsageRequest) (*api.Done, error) {
	return &api.Done{}, leaderOf(ctx).ImportUsage(caller(ctx), req)
}

// ImportJob queues a job that waited in Slurm.
func (srv *Server) ImportJob(ctx context.Context, req *api.ImportJobRequest) (*api.ImportJobResponse, error) {
	interactive := func(spec *api.JobSpec) bool { return spec.Kind != api.JobKind_BATCH }
	switch n := len(req.Jobs); {
	case req.Id == 0 || req.Id > admit.LastID || n > jobspec.MaxComponents || n > 0 && req.SubmitTime <= 0:
		return nil, fault.Hintf(fault.BadRequest, "a job needs an id, a time of submission, and up to %d parts",
			jobspec.MaxComponents)
	case slices.ContainsFunc(req.Jobs, interactive):
		return nil, fault.Hintf(fault.BadRequest, "only a batch job can be imported")
	case !validTasks(req.Tasks) || api.Hold_name[int32(req.Hold)] == "":
		return nil, fault.Hintf(fault.BadRequest, "the job's hold or its array indexes are out of range")
	}
	return leaderOf(ctx).ImportJob(ctx, caller(ctx), req)
}

// ResolveDependencies tells the imported jobs that wait how the jobs which they depend on have ended.
func (srv *Server) ResolveDependencies(ctx context.Context, req *api.ResolveDependenciesRequest) (*api.Done, error) {
	return &api.Done{}, leaderOf(ctx).ResolveDependencies(caller(ctx), req)
}
