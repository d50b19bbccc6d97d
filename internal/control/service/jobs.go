package service

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

// Submit queues batch jobs, or says how they would fare.
func (srv *Server) Submit(ctx context.Context, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	if !req.TestOnly && hasKind(req, api.JobKind_INTERACTIVE) {
		return nil, fault.Hintf(fault.BadRequest, "an interactive job needs Allocate")
	}
	return srv.submit(ctx, req)
}

// vouchForHost replaces a claim to come from another host, since AllocNodes rests on it.
func (srv *Server) vouchForHost(ctx context.Context, specs ...*api.JobSpec) {
	if srv.replica.Config().Mode != api.Mode_SITE {
		return
	}
	from, _ := auth.CallerFrom(ctx)
	for _, spec := range specs {
		spec.Program = cmp.Or(spec.Program, &api.Program{})
		if claimed, _, _ := strings.Cut(spec.Program.SubmitHost, "."); claimed != from.Host {
			spec.Program.SubmitHost = from.Host
		}
	}
}

// checkFilter keeps a request that names nothing from acting on everything.
func checkFilter(filter *api.JobFilter) error {
	if proto.Size(filter) == 0 {
		return fault.Hintf(fault.BadRequest, "the request selects no jobs: name them, or their user, name, partition or state")
	}
	return nil
}

// maxMessageBytes bounds the text of `scontrol notify`.
const maxMessageBytes = 4096

// Cancel cancels the jobs of a filter, and signals the steps that it names to end.
func (srv *Server) Cancel(ctx context.Context, req *api.CancelRequest) (*api.JobResults, error) {
	isStep := func(ref *api.JobRef) bool { return ref != nil && ref.Step != nil }
	if !slices.ContainsFunc(req.Filter.GetJobs(), isStep) {
		return cancelJobs(ctx, req.Filter)
	}
	steps, jobs := proto.CloneOf(req.Filter), req.Filter
	steps.Jobs = slices.DeleteFunc(steps.Jobs, func(ref *api.JobRef) bool { return !isStep(ref) })
	jobs.Jobs = slices.DeleteFunc(jobs.Jobs, isStep)
	results, err := srv.SignalJobs(ctx, &api.SignalJobsRequest{Filter: steps})
	if err != nil || len(jobs.Jobs) == 0 {
		return results, err
	}
	rest, err := cancelJobs(ctx, jobs)
	results.Changed += rest.GetChanged()
	results.Faults = append(results.Faults, rest.GetFaults()...)
	return results, err
}

func hasKind(req *api.SubmitRequest, kind api.JobKind) bool {
	return slices.ContainsFunc(req.Jobs, func(spec *api.JobSpec) bool { return spec.GetKind() == kind })
}

func (srv *Server) submit(ctx context.Context, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	srv.vouchForHost(ctx, req.Jobs...)
	return leaderOf(ctx).Submit(ctx, caller(ctx), req)
}

func cancelJobs(ctx context.Context, filter *api.JobFilter) (*api.JobResults, error) {
	if err := checkFilter(filter); err != nil {
		return nil, err
	}
	return leaderOf(ctx).Cancel(caller(ctx), &api.CancelRequest{Filter: filter})
}

// ControlJobs holds, releases, requeues, suspends or resumes jobs.
func (srv *Server) ControlJobs(ctx context.Context, req *api.ControlJobsRequest) (*api.JobResults, error) {
	if err := checkFilter(req.Filter); err != nil {
		return nil, err
	}
	return leaderOf(ctx).Control(caller(ctx), req)
}

// UpdateJobs serves `scontrol update JobId=`.
func (srv *Server) UpdateJobs(ctx context.Context, req *api.UpdateJobsRequest) (*api.JobResults, error) {
	if err := checkFilter(req.Filter); err != nil {
		return nil, err
	}
	if err := checkOnlyComments(caller(ctx).Host, req); err != nil {
		return nil, err
	}
	return leaderOf(ctx).Update(caller(ctx), req)
}

// Retry queues again what did not complete of one of the caller's jobs.
func (srv *Server) Retry(ctx context.Context, req *api.RetryRequest) (*api.RetryResponse, error) {
	if slices.Contains(req.Fields, "program.submit_host") { // AllocNodes rests on it
		return nil, fault.Hintf(fault.BadRequest, "program.submit_host cannot be changed")
	}
	return leaderOf(ctx).Retry(ctx, caller(ctx), req)
}

// SignalJobs sends a signal or a message to running jobs.
func (srv *Server) SignalJobs(ctx context.Context, req *api.SignalJobsRequest) (*api.JobResults, error) {
	if err := checkFilter(req.Filter); err != nil {
		return nil, err
	}
	if len(req.Message) > maxMessageBytes {
		return nil, fault.Hintf(fault.TooLarge, "a message may have %d bytes", maxMessageBytes)
	}
	return leaderOf(ctx).Signal(caller(ctx), req)
}

// Release ends an interactive job whose command has finished.
func (srv *Server) Release(ctx context.Context, req *api.ReleaseRequest) (*api.ReleaseResponse, error) {
	return &api.ReleaseResponse{}, leaderOf(ctx).Release(caller(ctx), req)
}
