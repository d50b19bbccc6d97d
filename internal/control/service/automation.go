package service

import (
	"cmp"
	"context"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// GetCrontab serves `scrontab -l`. A crontab holds commands, and so is as private as a script.
func (srv *Server) GetCrontab(ctx context.Context, req *api.GetCrontabRequest) (tab *api.Crontab, _ error) {
	if by := caller(ctx); req.Uid != by.Owner.Uid && by.Role < operator {
		return nil, fault.Hintf(fault.AccessDenied, "only an operator can read another user's crontab")
	}
	srv.replica.Read(func(s *state.State) { tab = s.Crontab(req.Uid) })
	return cmp.Or(tab, &api.Crontab{Uid: req.Uid}), nil
}

// ClearCrontab serves `scrontab -r`.
func (srv *Server) ClearCrontab(ctx context.Context, req *api.ClearCrontabRequest) (*api.AutomationDone, error) {
	return &api.AutomationDone{}, leaderOf(ctx).ClearCrontab(caller(ctx), req)
}

// ListTriggers serves `strigger --get`.
func (srv *Server) ListTriggers(context.Context, *api.ListTriggersRequest) (*api.TriggerList, error) {
	list := &api.TriggerList{}
	srv.replica.Read(func(s *state.State) { list.Triggers = s.Triggers() })
	return list, nil
}

// SetTriggers serves `strigger --set`.
func (srv *Server) SetTriggers(ctx context.Context, req *api.TriggerList) (*api.AutomationDone, error) {
	return &api.AutomationDone{}, leaderOf(ctx).SetTriggers(caller(ctx), req)
}

// ClearTriggers serves `strigger --clear`.
func (srv *Server) ClearTriggers(ctx context.Context, req *api.TriggerFilter) (*api.AutomationDone, error) {
	return &api.AutomationDone{}, leaderOf(ctx).ClearTriggers(caller(ctx), req)
}
