package service

import (
	"context"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

func (srv *Server) GetCluster(ctx context.Context, req *api.GetClusterRequest) (cluster *api.Cluster, err error) {
	cluster = &api.Cluster{LicensesUsed: leaderOf(ctx).LicensesUsed()}
	var private *api.PrivateData
	srv.replica.Read(func(s *state.State) {
		cluster.Config, cluster.Reservations = state.CopyConfig(s.Config()), s.Reservations()
		if caller(ctx).Role < operator {
			private = s.Config().Jobs.GetPrivate()
		}
		if req.Nodes && !private.GetNodes() {
			cluster.Nodes, err = s.Nodes(req.NodeNames, time.Now().Unix())
			cluster.Hosts = s.Hosts()
		}
	})
	cluster.Hosts = leaderOf(ctx).WithVitals(cluster.Hosts)
	cluster.Config.Nodes = nil
	if !req.Settings {
		cluster.Config.Settings = nil
	}
	if private.GetPartitions() {
		cluster.Config.Partitions = nil
	}
	if private.GetReservations() {
		cluster.Reservations = slices.DeleteFunc(slices.Clone(cluster.Reservations), func(r *api.Reservation) bool {
			return !slices.Contains(r.Users, caller(ctx).Owner.User)
		})
	}
	return cluster, err
}

func (srv *Server) UpdateNodes(ctx context.Context, req *api.UpdateNodesRequest) (*api.Done, error) {
	return &api.Done{}, leaderOf(ctx).UpdateNodes(ctx, caller(ctx), req)
}

func (srv *Server) ChangePartition(ctx context.Context, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	return leaderOf(ctx).ChangePartition(ctx, caller(ctx), req)
}

func (srv *Server) ChangeReservation(ctx context.Context, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	return leaderOf(ctx).ChangeReservation(ctx, caller(ctx), req)
}

func (srv *Server) Reconfigure(ctx context.Context, _ *api.ReconfigureRequest) (*api.ChangeResponse, error) {
	srv.configuring.Lock()
	defer srv.configuring.Unlock()
	cfg, notes, err := srv.reload()
	if err != nil {
		return nil, fault.Hintf("Invalid configuration; the old one stays in force", "%v", err)
	}
	err = leaderOf(ctx).Configure(ctx, caller(ctx), cfg)
	return &api.ChangeResponse{Notes: notes}, err
}
