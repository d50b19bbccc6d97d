package service

import (
	"context"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// logGrantLife need only cover the opening of a connection. The rest is for clocks that disagree.
const logGrantLife = time.Hour

// grantLog signs what lets the caller read one log on the host that wrote it. The path comes from the job's record, so a caller
// cannot name any other file. An operator is refused: the file is read with its owner's rights, which an operator lacks.
func (srv *Server) grantLog(ctx context.Context, log *api.LogRef) (*api.GetGrantResponse, error) {
	j, err := srv.findRun(ctx, log)
	if err != nil {
		return nil, err
	}
	who, path, host := caller(ctx), job.LogPath(j, log.Stderr), job.FirstHost(j)
	switch {
	case who.Owner.Uid != j.Owner.Uid && who.Owner.Uid != 0:
		return nil, fault.Hintf(fault.AccessDenied, "job %s belongs to another user", job.RefText(log.Job))
	case path == "":
		return nil, fault.Hintf(fault.BadRequest, "that run of job %s has no log", job.RefText(log.Job))
	}
	var member *api.Member
	var silent bool
	srv.replica.Read(func(s *state.State) { member, silent = s.Member(host), s.Silent(host) })
	switch {
	case member == nil:
		return nil, fault.Hintf(fault.Unreachable, "%s has left the site", host)
	case silent:
		return nil, fault.Hintf(fault.Unreachable, "%s has fallen silent", host)
	}
	// The calling host is listed too, as the gate has found that it may speak for the caller.
	from, _ := auth.CallerFrom(ctx)
	grant := &hostpb.Grant{
		JobId: j.Id, Run: j.Run, Uid: j.Owner.Uid,
		Hosts: []*hostpb.GrantHost{{Name: host, Address: member.Address}, {Name: from.Host}},
		Log:   &hostpb.LogFile{Path: path, Uid: j.Owner.Uid, Gid: j.Owner.Gid, Expiry: time.Now().Add(logGrantLife).Unix()},
	}
	return &api.GetGrantResponse{Grant: auth.Sign(srv.replica.Site().Authority, grant), Operator: who.Role >= operator}, nil
}

// findRun finds the run whose log is meant, in the queue or in history.
func (srv *Server) findRun(ctx context.Context, log *api.LogRef) (found *api.Job, err error) {
	if log.Job == nil {
		return nil, fault.New(fault.InvalidJob)
	}
	request := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{log.Job}}, Duplicates: true}
	query, err := state.NewQuery(request.Filter)
	if err != nil {
		return nil, err
	}
	var selection *state.Selection
	srv.replica.Read(func(s *state.State) { selection = query.Select(s, false) })
	live := history.Live{Now: time.Now().Unix()}
	for entry := range selection.All() {
		live.Jobs = append(live.Jobs, entry.Job)
	}
	err = srv.replica.History().Runs(ctx, request, live, func(run *api.JobRun) error {
		if found == nil && run.Job.Run == log.Run {
			found = run.Job
		}
		return nil
	})
	if err == nil && found == nil {
		err = fault.New(fault.InvalidJob)
	}
	return found, err
}
