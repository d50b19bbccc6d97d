package service

import (
	"context"
	"slices"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
)

func await(ctx context.Context, signal <-chan struct{}) error {
	select {
	case <-signal:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Wait returns once a job has ended, or at once if history has it.
func (srv *Server) Wait(ctx context.Context, req *api.WaitRequest) (*api.WaitResponse, error) {
	l := leaderOf(ctx)
	ctx, end := l.Bound(ctx)
	defer end(nil)
	changed, stop := l.Follow(req.JobId)
	defer stop()
	who, private := caller(ctx), false
	srv.replica.Read(func(s *state.State) { private = s.Config().Jobs.GetPrivate().GetJobs() })
	for {
		switch outcome, known, err := srv.replica.Outcome(req.JobId); {
		case err != nil:
			return nil, err
		case !known, outcome != nil && private && who.Role < operator && who.Owner.Uid != outcome.Uid:
			return nil, fault.New(fault.InvalidJob)
		case outcome != nil:
			return &api.WaitResponse{State: outcome.State, Exit: outcome.Exit}, nil
		}
		if err := await(ctx, changed); err != nil {
			return nil, err
		}
	}
}

// Allocate submits an interactive job, or takes one up again, and holds its lease for as long as the stream lasts.
func (srv *Server) Allocate(
	ctx context.Context, req *api.AllocateRequest, stream *connect.ServerStream[api.AllocateResponse],
) error {
	l := leaderOf(ctx)
	id, response := req.JobId, &api.AllocateResponse{}
	if req.Submit != nil {
		if req.Submit.TestOnly || hasKind(req.Submit, api.JobKind_BATCH) {
			return fault.Hintf(fault.BadRequest, "a batch job or a trial needs Submit")
		}
		submitted, err := srv.submit(ctx, req.Submit)
		if err != nil {
			return err
		}
		id, response.Notes, response.Messages = submitted.Ids[0], submitted.Notes, submitted.Messages
	}
	ctx, end := l.Bound(ctx)
	defer end(nil)
	changed, stop := l.Follow(id)
	defer stop()
	from, _ := auth.CallerFrom(ctx)
	release, err := l.HoldLease(from, id)
	if err != nil {
		return err
	}
	defer release()
	if err := l.AwaitVerdict(ctx, id, changed); err != nil {
		return err
	}
	for {
		if response.Jobs, response.Config, err = srv.allocation(l, id); err != nil {
			return err
		}
		// The command would start a step at once, of which the job's hosts know nothing yet.
		if !l.HeldBack(response.Jobs[0]) {
			if err := stream.Send(response); err != nil || job.Ended(response.Jobs[0]) {
				return err
			}
			response.Notes, response.Messages = nil, nil
		}
		if err := relayMessages(ctx, l.Messages(id), changed, stream); err != nil {
			return err
		}
	}
}

// relayMessages is await that meanwhile passes on what `scontrol notify` sends.
func relayMessages(
	ctx context.Context, messages <-chan string, changed <-chan struct{}, stream *connect.ServerStream[api.AllocateResponse],
) error {
	for {
		select {
		case message := <-messages:
			if err := stream.Send(&api.AllocateResponse{Message: message}); err != nil {
				return err
			}
		case <-changed:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// WatchJobs streams each change to the jobs of a filter.
func (srv *Server) WatchJobs(
	ctx context.Context, req *api.WatchJobsRequest, stream *connect.ServerStream[api.JobList],
) error {
	matcher, err := job.NewMatcher(req.Filter)
	if err != nil {
		return err
	}
	l := leaderOf(ctx)
	ctx, end := l.Bound(ctx)
	defer end(nil)
	f := l.OpenFeed()
	defer f.Close()
	// An empty list tells the watcher that no later change will be missed.
	if err := stream.Send(&api.JobList{}); err != nil {
		return err
	}
	for {
		jobs, err := f.Next(ctx)
		if err != nil {
			return err
		}
		if err := sendChanges(ctx, jobs, matcher, stream); err != nil {
			return err
		}
	}
}

// allocation returns an interactive job's parts as they stand, and the policies that its command needs.
func (srv *Server) allocation(l *leader.Leader, id uint32) ([]*api.Job, *api.Config, error) {
	jobs := l.Components(id)
	if len(jobs) == 0 {
		return nil, nil, fault.New(fault.InvalidJob)
	}
	cfg := state.CopyConfig(srv.replica.Config())
	cfg.Nodes, cfg.Partitions, cfg.Settings, cfg.Topologies, cfg.Hooks = nil, nil, nil, nil, nil
	return jobs, cfg, nil
}

// sendChanges sends, in pages, those of the jobs that the caller asked for and may see.
func sendChanges(ctx context.Context, jobs []*api.Job, matcher *job.Matcher, stream *connect.ServerStream[api.JobList]) error {
	if !slices.ContainsFunc(jobs, matcher.Matches) {
		return nil
	}
	var v *viewer
	look(ctx, func(_ *state.State, viewer *viewer) { v = viewer })
	var sizer job.Sizer
	for len(jobs) > 0 {
		list := &api.JobList{}
		for bytes := 0; len(jobs) > 0 && len(list.Jobs) < pageSize && bytes <= pageBytes; jobs = jobs[1:] {
			if matcher.Matches(jobs[0]) && v.lists(jobs[0]) {
				shown := v.show(jobs[0])
				list.Jobs = append(list.Jobs, shown)
				bytes += sizer.Size(shown)
			}
		}
		if len(list.Jobs) > 0 {
			if err := stream.Send(list); err != nil {
				return err
			}
		}
		clear(v.public)
	}
	return nil
}
