package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
)

// PickNodes chooses count nodes of its partition for the reservation r, and returns them as a host list. It leaves out
// nodes that another reservation has during any occurrence of r. It prefers those that r has already, and then
// those that the running jobs leave soonest. It changes none of its arguments.
func PickNodes(
	cfg *api.Config, nodes []*api.Node, reservations []*api.Reservation, running []*api.Job, r *api.Reservation, count int,
) (string, error) {
	suitable, err := reservableNodes(cfg, nodes, r)
	if err != nil {
		return "", err
	}
	taken := nodesReservedDuring(r, reservations)
	suitable = slices.DeleteFunc(suitable, func(name string) bool { return taken[name] })
	if len(suitable) < count {
		return "", fault.Hintf(fault.NodeConfiguration,
			"%d nodes were asked for, and partition %s has %d that suit, are in service and are not reserved then",
			count, r.Partition, len(suitable))
	}
	had, busyUntil := map[string]bool{}, lastDue(running)
	addNames(had, r.Nodes)
	freeFrom := func(name string) int64 {
		if had[name] {
			return 0
		}
		return max(r.Start, busyUntil[name])
	}
	hostlist.Sort(suitable)
	slices.SortStableFunc(suitable, func(a, b string) int { return cmp.Compare(freeFrom(a), freeFrom(b)) })
	chosen := suitable[:count]
	hostlist.Sort(chosen)
	return hostlist.Fold(chosen), nil
}

// reservableNodes names the nodes of r's partition that have its features and are in service.
func reservableNodes(cfg *api.Config, nodes []*api.Node, r *api.Reservation) (names []string, _ error) {
	p := slices.IndexFunc(cfg.Partitions, func(p *api.Partition) bool { return p.Name == r.Partition })
	if p < 0 {
		return nil, fault.Hintf(fault.InvalidPartition, "there is no partition %q to take nodes from", r.Partition)
	}
	inPartition, features := map[string]bool{}, map[string]bitset.Set{}
	addNames(inPartition, cfg.Partitions[p].Nodes)
	var candidates bitset.Set
	for i, n := range nodes {
		if inPartition[n.Spec.Name] && node.InService(n) {
			candidates.Add(i)
		}
		for _, feature := range n.Spec.Features {
			addTo(features, feature, i)
		}
	}
	wanted, err := parseConstraint(r.Features, features, candidates)
	if err != nil {
		return nil, err
	}
	if len(wanted.choices) > 1 || len(wanted.quotas) > 0 {
		return nil, fault.Hintf(fault.InvalidFeature, "a reservation's features may be joined by & and |, without counts or [ ]")
	}
	for i := range wanted.choices[0].Intersect(candidates).All() {
		names = append(names, nodes[i].Spec.Name)
	}
	return names, nil
}

// nodesReservedDuring has the nodes of the other reservations that coincide with r.
func nodesReservedDuring(r *api.Reservation, reservations []*api.Reservation) map[string]bool {
	taken, listsDone := map[string]bool{}, map[string]bool{}
	for _, other := range reservations {
		if other.Name != r.Name && !listsDone[other.Nodes] && reservation.Overlap(r, other) {
			listsDone[other.Nodes] = true
			addNames(taken, other.Nodes)
		}
	}
	return taken
}

// lastDue says by node when the last job on it is due to end.
func lastDue(running []*api.Job) map[string]int64 {
	last := map[string]int64{}
	for _, j := range running {
		names, _ := hostlist.Expand(j.Allocation.GetTransitNodes()) // the scheduler wrote it
		for _, share := range j.Allocation.GetShares() {
			names = append(names, share.Node)
		}
		for _, name := range names {
			last[name] = max(last[name], expectedEnd(j))
		}
	}
	return last
}

func addNames(set map[string]bool, list string) {
	names, _ := hostlist.Expand(list) // checked where it came in
	for _, name := range names {
		set[name] = true
	}
}
