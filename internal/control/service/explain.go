package service

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// maxExplained bounds the records of one array or heterogeneous job that Why answers for.
const maxExplained = 4

// Why explains why a job waits.
func (srv *Server) Why(ctx context.Context, req *api.WhyRequest) (*api.WhyResponse, error) {
	if req.Job == nil {
		return nil, fault.New(fault.InvalidJob)
	}
	query, err := state.NewQuery(&api.JobFilter{Jobs: []*api.JobRef{req.Job}})
	if err != nil {
		return nil, err
	}
	var v *viewer
	var selection *state.Selection
	lookWithin(ctx, listingPatience, func(s *state.State, viewer *viewer) {
		v, selection = viewer, query.Select(s, true)
	})
	shown, omitted := v.toExplain(selection)
	if len(shown) == 0 {
		return nil, fault.New(fault.InvalidJob)
	}
	srv.replica.Read(func(s *state.State) {
		for _, j := range shown {
			j.Cause = cmp.Or(s.DependencyCause(j), j.Cause)
		}
	})
	response := &api.WhyResponse{Omitted: omitted}
	for _, j := range shown {
		e, err := leaderOf(ctx).Explain(ctx, caller(ctx), j.Id)
		if err != nil {
			return nil, err
		}
		j.Cause = cmp.Or(e.Job.GetCause(), j.Cause)
		if cause := srv.lastNodeFailure(ctx, j); cause != "" {
			j.Cause = strings.TrimPrefix(j.Cause+"; its last run failed: "+cause, "; ")
		}
		if trouble := srv.pilotTrouble(); trouble != "" && j.State == api.JobState_PENDING && j.Hold == api.Hold_NOT_HELD {
			j.Cause = strings.TrimPrefix(j.Cause+"; "+trouble, "; ")
		}
		e.Job, e.FirstAhead, e.WaitsFor = j, v.showAll(e.FirstAhead), v.showAll(e.WaitsFor)
		response.Explanations = append(response.Explanations, e)
	}
	return response, nil
}

// lastNodeFailure is the cause with which a node sent a job back to wait, if one did. Only history has that.
func (srv *Server) lastNodeFailure(ctx context.Context, j *api.Job) (cause string) {
	if j.State != api.JobState_PENDING || j.Run == 0 {
		return ""
	}
	runs := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: j.Id}}}, Duplicates: true}
	// If history cannot be read, the rest of the answer still stands.
	_ = srv.replica.History().Runs(ctx, runs, history.Live{}, func(run *api.JobRun) error {
		if last := run.Job; last.Id == j.Id && last.Run == j.Run-1 && last.State == api.JobState_NODE_FAIL {
			cause = last.Cause
		}
		return nil
	})
	return cause
}

// toExplain shows the first few records that wait, or if none does the first few others.
func (v *viewer) toExplain(selection *state.Selection) (shown []*api.Job, omitted uint32) {
	var waiting, others []*api.Job
	for entry := range selection.All() {
		switch j := entry.Job; {
		case !v.lists(j):
		case j.State == api.JobState_PENDING && len(waiting) < maxExplained:
			waiting = append(waiting, entry.WithCommandLine())
		case j.State != api.JobState_PENDING && len(others) < maxExplained:
			others = append(others, j)
		default:
			omitted++
		}
	}
	if len(waiting) > 0 {
		return v.showAll(waiting), omitted + uint32(len(others))
	}
	return v.showAll(others), omitted
}

func (v *viewer) showAll(jobs []*api.Job) (shown []*api.Job) {
	for _, j := range jobs {
		if v.lists(j) {
			shown = append(shown, v.show(j))
		}
	}
	return shown
}

// GetOffers serves `sluice free`.
func (srv *Server) GetOffers(ctx context.Context, req *api.GetOffersRequest) (*api.GetOffersResponse, error) {
	spec := cmp.Or(req.Spec, &api.JobSpec{})
	srv.vouchForHost(ctx, spec)
	offers, err := leaderOf(ctx).Offers(ctx, caller(ctx), spec)
	return &api.GetOffersResponse{Partitions: offers}, err
}

// ListPriorities serves sprio.
func (srv *Server) ListPriorities(
	ctx context.Context, req *api.ListPrioritiesRequest, stream *connect.ServerStream[api.ListPrioritiesResponse],
) error {
	query, err := state.NewQuery(req.Filter)
	if err != nil {
		return err
	}
	var selection *state.Selection
	var v *viewer
	lookAt(ctx, req.Filter, func(s *state.State, viewer *viewer) {
		v = viewer
		selection = query.Select(s, false)
	})
	page := &api.ListPrioritiesResponse{Cluster: v.cfg.ClusterName, Weights: sched.Weights(v.cfg.Priority)}
	wanted := req.Filter.GetPartitions()
	turn := srv.turns.take(ctx)
	defer turn.end()
	for entry := range selection.All() {
		// A job with a reason of its own is held, or waits for a time or another job.
		if j := entry.Job; j.State != api.JobState_PENDING || j.Reason != "" && j.Reason != job.ReasonArrayLimit || !v.lists(j) {
			continue
		}
		if len(page.Priorities) >= pageSize {
			if err := sendOutOfTurn(turn, stream, page); err != nil {
				return err
			}
			page.Priorities = nil
		}
		for _, p := range v.standings.Priorities(entry.Job) {
			if len(wanted) == 0 || slices.Contains(wanted, p.Partition) {
				page.Priorities = append(page.Priorities, p)
			}
		}
	}
	return sendOutOfTurn(turn, stream, page)
}

// GetDiagnostics serves sdiag.
func (srv *Server) GetDiagnostics(ctx context.Context, _ *api.GetDiagnosticsRequest) (d *api.Diagnostics, err error) {
	stats := srv.candidate.Stats()
	d = &api.Diagnostics{
		Since: stats.Since.Unix(), Submitted: stats.Submitted, Started: stats.Started, Backfilled: stats.Backfilled,
		Completed: stats.Completed, Cancelled: stats.Cancelled, Failed: stats.Failed,
		Passes: timing(stats.Passes), Commits: timing(stats.Commits), BackfilledParts: stats.BackfilledParts,
		Goroutines: int64(runtime.NumGoroutine()), UnwrittenHistory: int64(srv.replica.History().Unwritten()),
		UnsentOrders: leaderOf(ctx).UnsentOrders(),
	}
	leaderOf(ctx).Diagnose(d)
	defer srv.turns.take(ctx).end()
	var selection *state.Selection
	srv.replica.Read(func(s *state.State) {
		selection, err = s.Select(nil, false)
	})
	if err != nil {
		return nil, err
	}
	for entry := range selection.All() {
		switch entry.Job.State {
		case api.JobState_PENDING:
			d.Pending += int64(job.Count(entry.Job))
		case api.JobState_RUNNING:
			d.Running++
		}
	}
	return d, nil
}

func timing(t leader.Timing) *api.Timing {
	return &api.Timing{Count: t.Count, Last: t.Last.Microseconds(), Max: t.Max.Microseconds(), Total: t.Total.Microseconds()}
}
