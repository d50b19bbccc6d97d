package service

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// One amendment is one entry of the log, and a row of history for each run.
const (
	maxAmendedRuns    = 10_000
	maxAmendmentBytes = 64 << 10
	maxAmendedBytes   = 16 << 20
)

// AmendRuns serves `sacctmgr modify job`.
func (srv *Server) AmendRuns(ctx context.Context, req *api.AmendRunsRequest) (*api.AmendRunsResponse, error) {
	who, a := caller(ctx), req.Amendment
	switch err := checkFilter(req.Filter); {
	case err != nil:
		return nil, err
	case a.SizeVT() == 0:
		return nil, fault.Hintf(fault.BadRequest, "the amendment sets nothing")
	case a.SizeVT() > maxAmendmentBytes:
		return nil, fault.Hintf(fault.TooLarge, "an amendment may have %d KiB", maxAmendmentBytes>>10)
	case who.Role < operator && (a.AdminComment != nil || a.Cause != nil || a.Wckey != nil):
		return nil, fault.Hintf(fault.AccessDenied, "only an operator can change AdminComment, SystemComment or the wckey")
	}
	filter := proto.CloneOf(req.Filter)
	if who.Role < operator && len(filter.Jobs)+len(filter.Uids) == 0 {
		filter.Uids = []uint32{who.Owner.Uid}
	}
	live, err := srv.liveJobs(filter)
	if err != nil {
		return nil, err
	}
	response, others := &api.AmendRunsResponse{}, admit.Owners{}
	private, most := srv.replica.Config().Jobs.GetPrivate().GetJobs(), min(maxAmendedRuns, maxAmendedBytes/a.SizeVT())
	query := &api.ListRunsRequest{Filter: filter, Start: req.Start, End: req.End}
	err = srv.replica.History().Runs(ctx, query, live, func(run *api.JobRun) error {
		j := run.Job
		switch {
		case j.StartTime < req.Start, req.End != 0 && (!job.Ended(j) || j.EndTime > req.End), private && !who.Sees(j):
			return nil
		case !who.Sees(j):
			return fault.Hintf(fault.AccessDenied, "job %s belongs to %s", job.Label(j), j.Owner.GetUser())
		case len(response.Runs) == most:
			return fault.Hintf(fault.TooLarge, "this may amend %d jobs at once; narrow it with StartTime and EndTime", most)
		}
		others.Note(who, j)
		response.Runs = append(response.Runs, &api.AmendedRun{JobId: j.Id, Run: j.Run, SubmitTime: j.SubmitTime})
		return nil
	})
	if err != nil || req.DryRun || len(response.Runs) == 0 {
		return response, err
	}
	return response, leaderOf(ctx).AmendRuns(who, req, response.Runs, others)
}

// liveJobs returns the jobs of a filter that are in the queue, for a query of history.
func (srv *Server) liveJobs(filter *api.JobFilter) (history.Live, error) {
	live := history.Live{Now: time.Now().Unix()}
	query, err := state.NewQuery(filter)
	if err != nil {
		return live, err
	}
	var selection *state.Selection
	srv.replica.Read(func(s *state.State) { selection = query.Select(s, false) })
	for entry := range selection.All() {
		live.Jobs = append(live.Jobs, entry.Job)
	}
	return live, nil
}
