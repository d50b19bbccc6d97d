package reservation

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// MarkNodes writes in the Use of each node, which must be the caller's own, the reservation that holds all of it now.
func MarkNodes(nodes []*api.Node, reservations []*api.Reservation, now int64) {
	var uses map[string]*api.NodeUse
	for _, r := range reservations {
		if len(nodes) == 0 || Partial(r) || !During(r, now, now+1) {
			continue
		}
		if uses == nil {
			uses = make(map[string]*api.NodeUse, len(nodes))
			for _, n := range nodes {
				uses[n.Spec.Name] = n.Use
			}
		}
		names, _ := hostlist.Expand(r.Nodes) // it was checked when it was set
		for _, name := range names {
			if use := uses[name]; use != nil {
				use.Reservation, use.Maintenance = r.Name, use.Maintenance || r.Maintenance
			}
		}
	}
}
