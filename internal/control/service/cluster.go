package service

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// fewNodes is how many names GetCluster looks up under the state's lock.
const fewNodes = 4096

// GetCluster returns the configuration, the reservations and, if asked, the nodes, less what PrivateData hides.
func (srv *Server) GetCluster(ctx context.Context, req *api.GetClusterRequest) (cluster *api.Cluster, err error) {
	defer srv.turns.take(ctx).end()
	cluster = &api.Cluster{LicensesUsed: leaderOf(ctx).LicensesUsed()}
	var private *api.PrivateData
	// A long list is matched afterwards, as expanding a million names under the lock would hold up every commit.
	listed, _ := hostlist.Count(req.NodeNames) // the state refuses a bad one
	names, host := req.NodeNames, caller(ctx).Host
	if listed > fewNodes {
		names = ""
	}
	srv.replica.Read(func(s *state.State) {
		cluster.Config, cluster.Reservations = state.CopyConfig(s.ConfigWithDynamicNodes()), s.Reservations()
		if req.Settings {
			cluster.NextJobId, cluster.LastJobId, cluster.ConfigFile = s.NextID(), admit.LastID, s.Site().GetSource().GetPath()
		}
		if caller(ctx).Role < operator {
			private = s.Config().Jobs.GetPrivate()
		}
		if req.Nodes && (!private.GetNodes() || host != "") {
			cluster.Nodes, err = s.Nodes(names)
			cluster.Hosts = s.Hosts()
		}
	})
	if names != req.NodeNames && cluster.Nodes != nil {
		cluster.Nodes, err = keepNamed(cluster.Nodes, req.NodeNames)
	}
	if private.GetNodes() { // root on a compute host sees its own
		cluster.Nodes = slices.DeleteFunc(cluster.Nodes, func(n *api.Node) bool { return n.Host != host })
		cluster.Hosts = slices.DeleteFunc(cluster.Hosts, func(h *api.Host) bool { return h.Name != host })
	}
	if req.Nodes {
		cluster.PilotTrouble = srv.pilotTrouble()
	}
	now := time.Now().Unix()
	reservation.MarkNodes(cluster.Nodes, cluster.Reservations, now)
	cluster.Reservations = reservation.AllAsOf(cluster.Reservations, now)
	cluster.Hosts = leaderOf(ctx).WithVitals(cluster.Config, cluster.Hosts)
	cluster.Config.Nodes, cluster.Config.Hooks = nil, nil // a script may hold secrets
	if !req.Settings {
		cluster.Config.Settings = nil
	} else {
		cluster.LeaderSince = srv.candidate.Stats().Since.Unix()
	}
	if private.GetPartitions() && host == "" { // its keeper has them anyway
		cluster.Config.Partitions = nil
	}
	if private.GetReservations() && err == nil {
		cluster.Reservations, err = leaderOf(ctx).ReservationsFor(caller(ctx), cluster.Reservations)
	}
	return cluster, err
}

// keepNamed returns the nodes that a host list names.
func keepNamed(nodes []*api.Node, list string) ([]*api.Node, error) {
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	wanted := make(map[string]bool, len(nodes))
	for _, n := range nodes {
		wanted[n.Spec.Name] = false
	}
	for _, name := range names {
		if _, exists := wanted[name]; !exists {
			return nil, fault.Unknown(fault.InvalidNode, "node", name, slices.Sorted(maps.Keys(wanted)))
		}
		wanted[name] = true
	}
	return slices.DeleteFunc(nodes, func(n *api.Node) bool { return !wanted[n.Spec.Name] }), nil
}

// UpdateNodes serves `scontrol update NodeName=`.
func (srv *Server) UpdateNodes(ctx context.Context, req *api.UpdateNodesRequest) (*api.Done, error) {
	return &api.Done{}, leaderOf(ctx).UpdateNodes(caller(ctx), req)
}

// ChangeNode serves scontrol's create and delete of nodes.
func (srv *Server) ChangeNode(ctx context.Context, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	return leaderOf(ctx).ChangeNodes(caller(ctx), req)
}

func (srv *Server) pilotTrouble() string {
	if srv.PilotTrouble == nil {
		return ""
	}
	return srv.PilotTrouble()
}

// ChangePartition serves scontrol's create, update and delete of a partition.
func (srv *Server) ChangePartition(ctx context.Context, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	return leaderOf(ctx).ChangePartition(caller(ctx), req)
}

// ChangeReservation serves scontrol's create, update and delete of a reservation.
func (srv *Server) ChangeReservation(ctx context.Context, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	return leaderOf(ctx).ChangeReservation(caller(ctx), req)
}

// Reconfigure reads the file again. At a site, the caller's agent answers in its place.
func (srv *Server) Reconfigure(ctx context.Context, req *api.ReconfigureRequest) (*api.ChangeResponse, error) {
	srv.configuring.Lock()
	defer srv.configuring.Unlock()
	cfg, notes, err := srv.reload()
	if err != nil {
		return nil, fault.Hintf("Invalid configuration; the old one stays in force", "%v", err)
	}
	var unchanged bool
	srv.replica.Read(func(s *state.State) { unchanged = req.IfChanged && admit.Loaded(s, cfg) })
	if !unchanged {
		err = leaderOf(ctx).Configure(caller(ctx), cfg)
	}
	return &api.ChangeResponse{Notes: notes}, err
}
