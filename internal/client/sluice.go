package client

import (
	"context"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
)

// Sluice returns the main service.
func (c *Client) Sluice() apiconnect.SluiceClient { return sluice{c} }

// sluice prepares a procedure when it is called. The generated client prepares
// them all at once, which costs a command that calls one a fifth of a millisecond.
type sluice struct{ *Client }

// serverStream only shortens the signatures below.
type serverStream[Res any] = connect.ServerStreamForClient[Res]

func unary[Res, Req any](ctx context.Context, s sluice, procedure string, request *Req) (*Res, error) {
	response, err := connect.NewClient[Req, Res](s.HTTP(), URL+procedure, s.Options()).CallUnary(ctx, connect.NewRequest(request))
	if err != nil {
		return nil, err
	}
	return response.Msg, nil
}

func streaming[Res, Req any](ctx context.Context, s sluice, procedure string, request *Req) (*serverStream[Res], error) {
	return connect.NewClient[Req, Res](s.HTTP(), URL+procedure, s.Options()).CallServerStream(ctx, connect.NewRequest(request))
}

func (s sluice) Submit(ctx context.Context, r *api.SubmitRequest) (*api.SubmitResponse, error) {
	return unary[api.SubmitResponse](ctx, s, apiconnect.SluiceSubmitProcedure, r)
}

func (s sluice) Allocate(ctx context.Context, r *api.AllocateRequest) (*serverStream[api.AllocateResponse], error) {
	return streaming[api.AllocateResponse](ctx, s, apiconnect.SluiceAllocateProcedure, r)
}

func (s sluice) Release(ctx context.Context, r *api.ReleaseRequest) (*api.ReleaseResponse, error) {
	return unary[api.ReleaseResponse](ctx, s, apiconnect.SluiceReleaseProcedure, r)
}

func (s sluice) Wait(ctx context.Context, r *api.WaitRequest) (*api.WaitResponse, error) {
	return unary[api.WaitResponse](ctx, s, apiconnect.SluiceWaitProcedure, r)
}

func (s sluice) ListJobs(ctx context.Context, r *api.ListJobsRequest) (*serverStream[api.ListJobsResponse], error) {
	return streaming[api.ListJobsResponse](ctx, s, apiconnect.SluiceListJobsProcedure, r)
}

func (s sluice) WatchJobs(ctx context.Context, r *api.WatchJobsRequest) (*serverStream[api.JobList], error) {
	return streaming[api.JobList](ctx, s, apiconnect.SluiceWatchJobsProcedure, r)
}

func (s sluice) GetJobCounts(ctx context.Context, r *api.GetJobCountsRequest) (*api.GetJobCountsResponse, error) {
	return unary[api.GetJobCountsResponse](ctx, s, apiconnect.SluiceGetJobCountsProcedure, r)
}

func (s sluice) GetScript(ctx context.Context, r *api.GetScriptRequest) (*api.GetScriptResponse, error) {
	return unary[api.GetScriptResponse](ctx, s, apiconnect.SluiceGetScriptProcedure, r)
}

func (s sluice) Cancel(ctx context.Context, r *api.CancelRequest) (*api.JobResults, error) {
	return unary[api.JobResults](ctx, s, apiconnect.SluiceCancelProcedure, r)
}

func (s sluice) SignalJobs(ctx context.Context, r *api.SignalJobsRequest) (*api.JobResults, error) {
	return unary[api.JobResults](ctx, s, apiconnect.SluiceSignalJobsProcedure, r)
}

func (s sluice) ControlJobs(ctx context.Context, r *api.ControlJobsRequest) (*api.JobResults, error) {
	return unary[api.JobResults](ctx, s, apiconnect.SluiceControlJobsProcedure, r)
}

func (s sluice) UpdateJobs(ctx context.Context, r *api.UpdateJobsRequest) (*api.JobResults, error) {
	return unary[api.JobResults](ctx, s, apiconnect.SluiceUpdateJobsProcedure, r)
}

func (s sluice) Retry(ctx context.Context, r *api.RetryRequest) (*api.RetryResponse, error) {
	return unary[api.RetryResponse](ctx, s, apiconnect.SluiceRetryProcedure, r)
}

func (s sluice) GetCluster(ctx context.Context, r *api.GetClusterRequest) (*api.Cluster, error) {
	return unary[api.Cluster](ctx, s, apiconnect.SluiceGetClusterProcedure, r)
}

func (s sluice) WatchCluster(ctx context.Context, r *api.WatchClusterRequest) (*serverStream[api.ClusterChanged], error) {
	return streaming[api.ClusterChanged](ctx, s, apiconnect.SluiceWatchClusterProcedure, r)
}

func (s sluice) UpdateNodes(ctx context.Context, r *api.UpdateNodesRequest) (*api.Done, error) {
	return unary[api.Done](ctx, s, apiconnect.SluiceUpdateNodesProcedure, r)
}

func (s sluice) ChangeNode(ctx context.Context, r *api.ChangeRequest) (*api.ChangeResponse, error) {
	return unary[api.ChangeResponse](ctx, s, apiconnect.SluiceChangeNodeProcedure, r)
}

func (s sluice) ChangePartition(ctx context.Context, r *api.ChangeRequest) (*api.ChangeResponse, error) {
	return unary[api.ChangeResponse](ctx, s, apiconnect.SluiceChangePartitionProcedure, r)
}

func (s sluice) ChangeReservation(ctx context.Context, r *api.ChangeRequest) (*api.ChangeResponse, error) {
	return unary[api.ChangeResponse](ctx, s, apiconnect.SluiceChangeReservationProcedure, r)
}

func (s sluice) Reconfigure(ctx context.Context, r *api.ReconfigureRequest) (*api.ChangeResponse, error) {
	return unary[api.ChangeResponse](ctx, s, apiconnect.SluiceReconfigureProcedure, r)
}
