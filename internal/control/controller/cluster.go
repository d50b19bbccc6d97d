package controller

import (
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/slurm/conf"
)

func (c service) GetCluster(ctx context.Context, req *api.GetClusterRequest) (cluster *api.Cluster, err error) {
	cluster = &api.Cluster{}
	var private *api.PrivateData
	c.Read(func(s *state.State) {
		cluster.Config, cluster.Reservations, cluster.LicensesUsed = state.CopyConfig(s.Config()), s.Reservations(), s.Scheduler().LicensesUsed()
		if caller(ctx).Role < operator {
			private = s.Config().Jobs.GetPrivate()
		}
		if req.Nodes && !private.GetNodes() {
			cluster.Nodes, err = s.Nodes(req.NodeNames, time.Now().Unix())
			cluster.Hosts = c.withVitals(s.Hosts())
		}
	})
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

func (c *Controller) withVitals(hosts []*api.Host) []*api.Host {
	for i, h := range hosts {
		if c.lead != nil && c.lead.hosts[h.Name] != nil {
			hosts[i] = &api.Host{
				Name: h.Name, Incarnation: h.Incarnation, Machine: h.Machine, KeeperStart: h.KeeperStart,
				Version: h.Version, Containment: h.Containment, Vitals: c.lead.hosts[h.Name].vitals,
			}
		}
	}
	return hosts
}

func (c service) UpdateNodes(ctx context.Context, req *api.UpdateNodesRequest) (*api.Done, error) {
	_, err := c.propose(ctx, &storepb.Command{Action: &storepb.Command_Nodes{Nodes: req}})
	return &api.Done{}, err
}

func (c service) ChangePartition(ctx context.Context, req *api.ChangeRequest) (*api.ChangeResponse, error) {
	c.editing.Lock()
	defer c.editing.Unlock()
	var cfg *api.Config
	c.Read(func(s *state.State) { cfg = s.Config() })
	p, err := conf.NewPartition(cfg, req.Name)
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(cfg.Partitions, func(p *api.Partition) bool { return p.Name == req.Name }); i >= 0 {
		p = proto.CloneOf(cfg.Partitions[i])
	}
	formerQOS := p.Qos
	notes, err := conf.SetPartition(cfg, p, req.Settings)
	var knownQOS bool
	c.Read(func(s *state.State) { knownQOS = s.Book().QOS(p.Qos) != nil })
	switch {
	case errors.Is(err, conf.ErrNoNode):
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	case err != nil:
		return nil, err
	case p.Qos != formerQOS && p.Qos != "" && !knownQOS:
		return nil, fault.Hintf(fault.InvalidQOS, "there is no QOS %q", p.Qos)
	}
	_, err = c.propose(ctx, &storepb.Command{Action: &storepb.Command_Partition{Partition: &storepb.PartitionChange{Verb: req.Verb, Partition: p}}})
	return &api.ChangeResponse{Notes: notes}, err
}

func (c service) Reconfigure(ctx context.Context, _ *api.ReconfigureRequest) (*api.ChangeResponse, error) {
	c.editing.Lock()
	defer c.editing.Unlock()
	cfg, notes, err := c.options.Reload()
	if err != nil {
		return nil, fault.Hintf("Invalid configuration; the old one stays in force", "%v", err)
	}
	_, err = c.propose(ctx, &storepb.Command{Action: &storepb.Command_Configure{Configure: cfg}})
	return &api.ChangeResponse{Notes: notes}, err
}
