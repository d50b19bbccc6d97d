package controller

import (
	"cmp"
	"context"
	"slices"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/job"
	"github.com/sluice-hpc/sluice/internal/sched"
	"github.com/sluice-hpc/sluice/internal/state"
)

// maxExplained bounds the records of one array or heterogeneous job that Why answers for.
const maxExplained = 4

// scheduling is the service that explains the scheduler.
type scheduling struct{ *Controller }

func (c scheduling) Why(ctx context.Context, req *api.WhyRequest) (response *api.WhyResponse, err error) {
	if req.Job == nil {
		return nil, fault.New(fault.InvalidJob)
	}
	response = &api.WhyResponse{}
	c.Read(func(s *state.State) {
		var selection *state.Selection
		if selection, err = s.Select(&api.JobFilter{Jobs: []*api.JobRef{req.Job}}, true); err != nil {
			return
		}
		v := newViewer(ctx, s)
		var waiting, others []*api.Job
		for entry := range selection.All() {
			switch j := entry.Job; {
			case !v.lists(j):
			case j.State == api.JobState_PENDING && len(waiting) < maxExplained:
				waiting = append(waiting, entry.Whole())
			case j.State != api.JobState_PENDING && len(others) < maxExplained:
				others = append(others, j)
			default:
				response.Omitted++
			}
		}
		if len(waiting) > 0 {
			response.Omitted, others = response.Omitted+uint32(len(others)), nil
		}
		// Explaining disturbs the verdicts that show reads, so it comes second.
		shown := v.showAll(append(waiting, others...))
		for _, j := range shown {
			e := s.Scheduler().Explain(j.Id, time.Now().Unix())
			e.Job, e.FirstAhead, e.WaitsFor = j, v.showAll(e.FirstAhead), v.showAll(e.WaitsFor)
			j.Cause = cmp.Or(s.DependencyCause(j), j.Cause)
			response.Explanations = append(response.Explanations, e)
		}
	})
	if err == nil && len(response.Explanations) == 0 {
		err = fault.New(fault.InvalidJob)
	}
	return response, err
}

func (v *viewer) showAll(jobs []*api.Job) (shown []*api.Job) {
	for _, j := range jobs {
		if v.lists(j) {
			shown = append(shown, v.show(j))
		}
	}
	return shown
}

func (c scheduling) ListPriorities(ctx context.Context, req *api.ListPrioritiesRequest, stream *connect.ServerStream[api.ListPrioritiesResponse]) error {
	var selection *state.Selection
	var v *viewer
	var err error
	c.Read(func(s *state.State) {
		v = newViewer(ctx, s)
		selection, err = s.Select(req.Filter, false)
	})
	if err != nil {
		return err
	}
	page, wanted := &api.ListPrioritiesResponse{Cluster: v.cfg.ClusterName, Weights: sched.Weights(v.cfg.Priority)}, req.Filter.GetPartitions()
	for entry := range selection.All() {
		// A job with a reason of its own is held, or waits for a time or another job.
		if j := entry.Job; j.State != api.JobState_PENDING || j.Reason != "" && j.Reason != job.ReasonArrayLimit || !v.lists(j) {
			continue
		}
		if len(page.Priorities) >= pageSize {
			if err := stream.Send(page); err != nil {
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
	return stream.Send(page)
}

func (c scheduling) GetDiagnostics(context.Context, *api.GetDiagnosticsRequest) (d *api.Diagnostics, err error) {
	stats := c.Stats()
	d = &api.Diagnostics{
		Since: stats.Since.Unix(), Submitted: stats.Submitted, Started: stats.Started, Backfilled: stats.Backfilled,
		Completed: stats.Completed, Cancelled: stats.Cancelled, Failed: stats.Failed,
		Passes: stats.Passes.proto(), Commits: stats.Commits.proto(),
	}
	var selection *state.Selection
	c.Read(func(s *state.State) {
		s.Scheduler().Diagnose(d)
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

func (t Timing) proto() *api.Timing {
	return &api.Timing{Count: t.Count, Last: t.Last.Microseconds(), Max: t.Max.Microseconds(), Total: t.Total.Microseconds()}
}
