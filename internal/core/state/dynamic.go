package state

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// ConfigWithDynamicNodes is the configuration as if it declared the dynamic nodes too: they are among its nodes, and in the
// host lists of their partitions and node sets. It is for reading, so that listings and edits need not know of such nodes.
// To store those lists would cost each node that comes or goes the rewriting of them all.
func (s *State) ConfigWithDynamicNodes() *api.Config {
	if s.withDynamicNodes == nil {
		s.withDynamicNodes = s.addDynamicNodes()
	}
	return s.withDynamicNodes
}

func (s *State) addDynamicNodes() *api.Config {
	if !slices.ContainsFunc(s.nodes.list, func(e *nodeEntry) bool { return e.Dynamic != nil }) {
		return s.config
	}
	cfg := CopyConfig(s.config)
	cfg.Nodes, cfg.Partitions, cfg.NodeSets = make([]*api.NodeSpec, len(s.nodes.list)), nil, nil
	for i, e := range s.nodes.list {
		cfg.Nodes[i] = e.Spec
	}
	for _, p := range s.config.Partitions {
		if p.AllDynamicNodes || len(p.DynamicFeatures) > 0 {
			p = proto.CloneOf(p)
			p.Nodes = s.extend(p.Nodes, p)
		}
		cfg.Partitions = append(cfg.Partitions, p)
	}
	for _, set := range s.config.NodeSets {
		if set.Feature != "" {
			set = proto.CloneOf(set)
			set.Nodes = s.extend(set.Nodes, &api.Partition{DynamicFeatures: []string{set.Feature}})
		}
		cfg.NodeSets = append(cfg.NodeSets, set)
	}
	return cfg
}

// extend adds to a host list the dynamic nodes that join a partition.
func (s *State) extend(list string, p *api.Partition) string {
	listed, _ := hostlist.Expand(list) // it was checked when it was configured
	named := make(map[string]bool, len(listed))
	for _, name := range listed {
		named[name] = true
	}
	var names []string
	for _, e := range s.nodes.list {
		if named[e.Spec.Name] || e.Dynamic != nil && node.Joins(p, e.Spec) {
			names = append(names, e.Spec.Name)
		}
	}
	return hostlist.Fold(names)
}
