package cluster

import (
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// This file has what `sluice status` says of nodes that come and go.

type pilot struct {
	ID    string `json:"id"`
	Nodes string `json:"nodes"`
	Ends  string `json:"ends,omitempty"`
}

func (r *health) describePilots(cluster *api.Cluster) {
	nodes := map[string][]string{}
	for _, n := range cluster.Nodes {
		id := n.Dynamic.GetPilot().GetId()
		if nodes[id] = append(nodes[id], n.Spec.Name); len(nodes[id]) > 1 {
			continue
		}
		p := pilot{ID: id}
		if until := node.Until(n); until != 0 {
			p.Ends = time.Unix(until, 0).Format("2006-01-02T15:04:05")
		}
		r.Pilots = append(r.Pilots, p)
	}
	for i, p := range r.Pilots {
		r.Pilots[i].Nodes = hostlist.Fold(nodes[p.ID])
	}
	if cluster.PilotTrouble != "" {
		r.warnf("%s", cluster.PilotTrouble)
	}
}

func (r *health) describePower(cluster *api.Cluster) {
	var failed []string
	for _, n := range cluster.Nodes {
		if !node.Powered(n.Power) {
			r.NodesPoweredDown++
		}
		if n.Down && n.Reason == node.ResumeFailed {
			failed = append(failed, n.Spec.Name)
		}
	}
	if len(failed) > 0 {
		r.warnf("%s did not power up within ResumeTimeout; the leader's log has what ResumeProgram said", hostlist.Fold(failed))
	}
}
