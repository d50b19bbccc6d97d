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

// A Picker chooses what reservations hold. It changes nothing that it is given.
type Picker struct {
	cfg *api.Config
	// nodes are in host list order. A set of nodes has their positions here.
	nodes    []*api.Node
	position map[string]int
	features map[string]bitset.Set
	running  []*api.Job
	// busyUntil says by node when the last job on it is due to end, and is 0 for an idle one.
	busyUntil []int64
	// Reservations are those whose nodes a choice heeds.
	Reservations []*api.Reservation
}

// NewPicker returns a picker for a cluster as it is now.
func NewPicker(cfg *api.Config, nodes []*api.Node, reservations []*api.Reservation, running []*api.Job) *Picker {
	p := &Picker{
		cfg: cfg, nodes: slices.Clone(nodes), running: running, Reservations: reservations,
		position: make(map[string]int, len(nodes)), features: map[string]bitset.Set{}, busyUntil: make([]int64, len(nodes)),
	}
	slices.SortFunc(p.nodes, func(a, b *api.Node) int { return hostlist.Compare(a.Spec.Name, b.Spec.Name) })
	for i, n := range p.nodes {
		p.position[n.Spec.Name] = i
		for _, feature := range n.Spec.Features {
			addTo(p.features, feature, i)
		}
	}
	for _, j := range running {
		names, _ := hostlist.Expand(j.Allocation.GetTransitNodes()) // the scheduler wrote it
		for _, share := range j.Allocation.GetShares() {
			names = append(names, share.Node)
		}
		for _, name := range names {
			if i, known := p.position[name]; known {
				p.busyUntil[i] = max(p.busyUntil[i], expectedEnd(j))
			}
		}
	}
	return p
}

// Pick returns a host list of nodes for r and, if cores or devices are wanted, its share of each.
func (p *Picker) Pick(r *api.Reservation, wanted reservation.Wanted) (nodes string, shares []*api.Share, err error) {
	if wanted.Partial() {
		return p.pickShares(r, wanted)
	}
	nodes, err = p.pickNodes(r, wanted.Nodes, wanted.Keep)
	return nodes, nil, err
}

// pickNodes chooses count nodes of r's partition, or more if its features count more. It prefers those that r has already,
// and then those that the running jobs leave soonest. Those that another reservation has during any occurrence of r come
// last, and only if r may overlap.
func (p *Picker) pickNodes(r *api.Reservation, count int, keep bool) (string, error) {
	suitable, quotas, err := p.reservable(r)
	if err != nil {
		return "", err
	}
	had, taken := p.setOf(r.Nodes), p.reservedDuring(r)
	for i := range had.All() {
		if keep && node.InService(p.nodes[i]) {
			suitable.Add(i)
		}
	}
	if !r.Overlap && !r.Maintenance {
		suitable = suitable.Minus(taken.Minus(had))
	}
	order := p.soonestFirst(suitable, func(i int) int64 {
		switch {
		case had.Has(i):
			return -int64(i) // as in Slurm, one that shrinks gives up its first nodes
		case taken.Has(i):
			return never
		}
		return max(r.Start, p.busyUntil[i])
	})
	var chosen bitset.Set
	for _, q := range append(quotas, quota{suitable, count}) {
		missing := q.count - chosen.Intersect(q.nodes).Count()
		for _, i := range order {
			if missing > 0 && q.nodes.Has(i) && !chosen.Has(i) {
				chosen.Add(i)
				missing--
			}
		}
		if missing > 0 {
			return "", tooFewToReserve(r, "%d nodes were asked for, and partition %s has %d that suit, are in service and are "+
				"not reserved then", q.count, r.Partition, q.count-missing)
		}
	}
	return p.listOf(chosen), nil
}

func tooFewToReserve(r *api.Reservation, format string, args ...any) error {
	if r.Features != "" {
		return fault.Hintf(fault.NodeConfiguration, format, args...)
	}
	return fault.Hintf(fault.NodesBusy, format, args...)
}

// Replace returns r's nodes with each that is out of service swapped for one that no other reservation has then.
// Under Flags=REPLACE it also swaps those that jobs hold, for idle ones. It reports whether it has had to leave any.
func (p *Picker) Replace(r *api.Reservation, now int64) (nodes string, short bool) {
	suitable, quotas, err := p.reservable(r)
	if err != nil {
		return r.Nodes, true
	}
	busy := func(i int) bool { return p.busyUntil[i] > 0 && (r.Start <= now || p.busyUntil[i] > r.Start) }
	had, _ := hostlist.Expand(r.Nodes) // it was checked when it was set
	spare := suitable.Minus(p.reservedDuring(r)).Minus(p.setOf(r.Nodes))
	spares := p.soonestFirst(spare, func(i int) int64 { return max(r.Start, p.busyUntil[i]) })
	for at, name := range had {
		old, known := p.position[name]
		works := known && node.InService(p.nodes[old])
		if works && (!r.Replace || !busy(old)) {
			continue
		}
		// A node that meets a count of features gives way only to one that meets it too.
		found := slices.IndexFunc(spares, func(i int) bool {
			lost := func(q quota) bool { return known && q.nodes.Has(old) && !q.nodes.Has(i) }
			return (!works || !busy(i)) && !slices.ContainsFunc(quotas, lost)
		})
		if found < 0 {
			short = true
			continue
		}
		had[at] = p.nodes[spares[found]].Spec.Name
		spares = slices.Delete(spares, found, found+1)
	}
	hostlist.Sort(had)
	return hostlist.Fold(had), short
}

func (p *Picker) soonestFirst(nodes bitset.Set, freeFrom func(int) int64) []int {
	return slices.SortedStableFunc(nodes.All(), func(a, b int) int { return cmp.Compare(freeFrom(a), freeFrom(b)) })
}

// reservable has the nodes of r's partition that have its features and are in service, and the counts among its features.
func (p *Picker) reservable(r *api.Reservation) (nodes bitset.Set, _ []quota, _ error) {
	at := slices.IndexFunc(p.cfg.Partitions, func(p *api.Partition) bool { return p.Name == r.Partition })
	if at < 0 {
		return nil, nil, fault.Hintf(fault.InvalidPartition, "there is no partition %q to take nodes from", r.Partition)
	}
	for i := range p.setOf(p.cfg.Partitions[at].Nodes).All() {
		if node.InService(p.nodes[i]) {
			nodes.Add(i)
		}
	}
	wanted, err := parseConstraint(r.Features, p.features, nodes, false)
	switch {
	case err != nil:
		return nil, nil, err
	case len(wanted.choices) > 1:
		return nil, nil, fault.Hintf(fault.InvalidFeature, "a reservation's features cannot have | between [ and ]")
	}
	return wanted.choices[0].Intersect(nodes), wanted.quotas, nil
}

// coinciding lists the other reservations that are in force at some time when r is.
func (p *Picker) coinciding(r *api.Reservation) []*api.Reservation {
	return slices.DeleteFunc(slices.Clone(p.Reservations), func(other *api.Reservation) bool {
		return other.Name == r.Name || !reservation.Overlap(r, other)
	})
}

// reservedDuring has the nodes of the other reservations that coincide with r.
func (p *Picker) reservedDuring(r *api.Reservation) (taken bitset.Set) {
	listsDone := map[string]bool{}
	for _, other := range p.coinciding(r) {
		if !listsDone[other.Nodes] {
			listsDone[other.Nodes], taken = true, taken.Union(p.setOf(other.Nodes))
		}
	}
	return taken
}

func (p *Picker) setOf(list string) (set bitset.Set) {
	names, _ := hostlist.Expand(list) // checked where it came in
	for _, name := range names {
		if i, known := p.position[name]; known {
			set.Add(i)
		}
	}
	return set
}

func (p *Picker) listOf(set bitset.Set) string {
	var names []string
	for i := range set.All() {
		names = append(names, p.nodes[i].Spec.Name)
	}
	return hostlist.Fold(names)
}

func addNames(set map[string]bool, list string) {
	names, _ := hostlist.Expand(list) // checked where it came in
	for _, name := range names {
		set[name] = true
	}
}
