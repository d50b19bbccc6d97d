package service

import (
	"context"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// pageSize is small enough that a command decodes one page while the next is made. Large jobs fill a page sooner, at pageBytes.
const (
	pageSize  = 512
	pageBytes = 1 << 20
)

// ListJobs streams the queue in pages, as it stood at one moment.
func (srv *Server) ListJobs(
	ctx context.Context, req *api.ListJobsRequest, stream *connect.ServerStream[api.ListJobsResponse],
) error {
	refs := req.Filter.GetJobs()
	query, err := state.NewQuery(req.Filter)
	if err != nil {
		return err
	}
	var selection *state.Selection
	var v *viewer
	lookAt(ctx, req.Filter, func(s *state.State, viewer *viewer) {
		v = viewer
		selection = query.Select(s, req.Ended)
		if len(refs) == 1 && !s.Knows(&api.JobRef{Id: refs[0].Id}) {
			err = fault.New(fault.InvalidJob)
		}
	})
	if err != nil {
		return err
	}
	turn := srv.turns.take(ctx)
	defer turn.end()
	var jobs, records []*api.Job
	var steps []*api.Step
	var sizer job.Sizer
	bytes := 0
	send := func() error {
		list := &api.JobList{Jobs: jobs}
		if req.Packed {
			list = job.Pack(jobs)
		}
		response := &api.ListJobsResponse{
			Jobs: list, Steps: steps, Cluster: v.cfg.ClusterName, TrackedTres: v.cfg.Accounting.GetTres(),
		}
		jobs, steps, bytes = jobs[:0], nil, 0
		return sendOutOfTurn(turn, stream, response)
	}
	for entry := range selection.All() {
		if !v.lists(entry.Job) || !req.Hidden && len(refs) == 0 && v.hides(entry.Job) {
			continue
		}
		if len(jobs) == pageSize || bytes > pageBytes {
			if err := send(); err != nil {
				return err
			}
		}
		// The records of a page that was sent are used again.
		if len(jobs) == len(records) {
			records = append(records, new(api.Job))
		}
		j := job.CopyTo(records[len(jobs)], entry.Job)
		if req.Brief {
			j.Program = nil
		} else if v.Sees(j) {
			j.Program = entry.Program()
		}
		jobs = records[:len(jobs)+1]
		v.dress(j)
		bytes += sizer.Size(j)
		for _, step := range entry.Steps {
			if req.Steps && selection.Matcher.MatchesStep(entry.Job, step.Id) {
				steps = append(steps, v.showStep(entry.Job, step))
			}
		}
	}
	return send()
}

// GetScript returns a batch job's script to its owner or an operator.
func (srv *Server) GetScript(ctx context.Context, req *api.GetScriptRequest) (*api.GetScriptResponse, error) {
	query, err := state.NewQuery(&api.JobFilter{Jobs: []*api.JobRef{req.Job}})
	if err != nil {
		return nil, err
	}
	var selection *state.Selection
	srv.replica.Read(func(s *state.State) { selection = query.Select(s, true) })
	for entry := range selection.All() {
		if !caller(ctx).Sees(entry.Job) {
			return nil, fault.New(fault.AccessDenied)
		}
		script, ok := srv.script(entry.Job.Id)
		if !ok {
			return nil, fault.New("Job script not specified")
		}
		return &api.GetScriptResponse{Script: []byte(script)}, nil
	}
	return nil, fault.New(fault.InvalidJob)
}

// script returns that of a batch job which the state still has.
func (srv *Server) script(id uint32) (script string, ok bool) {
	srv.replica.Read(func(s *state.State) { script, ok = s.Script(id) })
	return script, ok
}
