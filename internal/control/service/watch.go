package service

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The procedures here serve displays of the whole cluster, at a cost that hardly grows with the queue.

const (
	// watchPace joins a burst of changes into one message.
	watchPace      = 100 * time.Millisecond
	maxLoadPeriods = 10_000
)

// WatchCluster sends an empty message whenever anything has changed, at most once in each watchPace.
func (srv *Server) WatchCluster(
	ctx context.Context, _ *api.WatchClusterRequest, stream *connect.ServerStream[api.ClusterChanged],
) error {
	l := leaderOf(ctx)
	ctx, end := l.Bound(ctx)
	defer end(nil)
	for {
		changed := srv.replica.Changed()
		if err := stream.Send(&api.ClusterChanged{}); err != nil {
			return err
		}
		time.Sleep(watchPace)
		if err := await(ctx, changed); err != nil {
			return err
		}
	}
}

// GetJobCounts counts the jobs of a filter by partition.
func (srv *Server) GetJobCounts(ctx context.Context, req *api.GetJobCountsRequest) (*api.GetJobCountsResponse, error) {
	query, err := state.NewQuery(req.Filter)
	if err != nil {
		return nil, err
	}
	var selection *state.Selection
	var v *viewer
	look(ctx, func(s *state.State, viewer *viewer) {
		v = viewer
		selection = query.Select(s, false)
	})
	defer srv.turns.take(ctx).end()
	counts, response := map[string]uint64{}, &api.GetJobCountsResponse{}
	for entry := range selection.All() {
		if v.lists(entry.Job) {
			counts[strings.Join(job.Partitions(entry.Job), ",")] += uint64(job.Count(entry.Job))
		}
	}
	for _, list := range slices.Sorted(maps.Keys(counts)) {
		response.Counts = append(response.Counts, &api.Count{Name: list, Count: counts[list]})
	}
	return response, nil
}

// GetLoad returns how busy the cluster was in each of a row of periods.
func (srv *Server) GetLoad(ctx context.Context, req *api.GetLoadRequest) (*api.GetLoadResponse, error) {
	span := uint64(req.Periods) * uint64(req.PeriodSeconds)
	if span == 0 || span > history.MaxLoadSpan || req.Periods > maxLoadPeriods {
		return nil, fault.Hintf(fault.BadRequest, "ask for 1 to %d periods, of at most %d seconds in all",
			maxLoadPeriods, history.MaxLoadSpan)
	}
	live := history.Live{Now: time.Now().Unix()}
	srv.replica.Read(func(s *state.State) { live.Jobs = s.Allocated() })
	return srv.replica.History().Load(ctx, req, live)
}
