package service

import (
	"cmp"
	"context"
	"math"
	"path"
	"slices"
	"strconv"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/control/audit"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Every call that logs a change is in the audit trail, a new kind of call too, unless it is listed in ownJobs.

// ownJobs are the calls that can change only the caller's own jobs.
var ownJobs = []string{
	apiconnect.SluiceSubmitProcedure, apiconnect.SluiceAllocateProcedure, apiconnect.SluiceRetryProcedure,
}

// origin is who makes a call, and from where.
type origin struct {
	uid               uint32
	name, host        string
	byToken, operator bool
}

func (o origin) auditor(procedure string, request any) admit.Auditor {
	if slices.Contains(ownJobs, procedure) || procedure == apiconnect.TokensGetUserTokenProcedure && !o.operator {
		return nil
	}
	return func(result *storepb.Result, others admit.Owners) []*api.Transaction {
		list := audit.Describe(path.Base(procedure), request, result, others)
		for _, t := range list {
			t.Actor, t.Uid, t.Host, t.ByToken = cmp.Or(o.name, strconv.FormatUint(uint64(o.uid), 10)), o.uid, o.host, o.byToken
		}
		return list
	}
}

// ListTransactions streams the audit trail.
func (srv *Server) ListTransactions(
	ctx context.Context, req *api.ListTransactionsRequest, stream *connect.ServerStream[api.ListTransactionsResponse],
) error {
	end := cmp.Or(req.End, math.MaxInt64)
	return srv.replica.History().Transactions(ctx, req.Start, end, func(page []*api.Transaction) error {
		return stream.Send(&api.ListTransactionsResponse{Transactions: page})
	})
}
