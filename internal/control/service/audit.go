package service

import (
	"context"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// ListTransactions streams the audit trail.
func (srv *Server) ListTransactions(
	context.Context, *api.ListTransactionsRequest, *connect.ServerStream[api.ListTransactionsResponse],
) error {
	return fault.New(fault.Disabled)
}

// AmendRuns serves `sacctmgr modify job`.
func (srv *Server) AmendRuns(context.Context, *api.AmendRunsRequest) (*api.AmendRunsResponse, error) {
	return nil, fault.New(fault.Disabled)
}
