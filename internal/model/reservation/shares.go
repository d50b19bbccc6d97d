package reservation

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Wanted is what an operator asks a reservation to hold. A count of 0 is not asked for.
type Wanted struct {
	Nodes               int
	Cores, CoresPerNode int
	Gres                []WantedGres
	// Keep lets it keep the nodes that it has, even those outside the partition that it takes more from.
	Keep bool
}

// WantedGres is so many devices, in all or on each node. With no Type, any will do.
type WantedGres struct {
	Name, Type string
	Count      int
	PerNode    bool
}

// Partial reports whether cores or devices are wanted, and not whole nodes.
func (w Wanted) Partial() bool { return w.Cores > 0 || w.CoresPerNode > 0 || len(w.Gres) > 0 }

// Partial reports whether a reservation holds cores and devices, and not whole nodes.
func Partial(r *api.Reservation) bool { return len(r.GetShares()) > 0 }

// ShareOn is what a partial reservation holds of a node. It is nil for any other reservation or node.
func ShareOn(r *api.Reservation, node string) *api.Share {
	shares := r.GetShares()
	at, found := slices.BinarySearchFunc(shares, node, func(s *api.Share, node string) int {
		return hostlist.Compare(s.Node, node)
	})
	if !found {
		return nil
	}
	return shares[at]
}

// Collide reports whether two shares of one node have a CPU or a device in common, apart from those of except.
// A nil a or b is the whole node, and a nil except is nothing.
func Collide(a, b, except *api.Share) bool {
	switch {
	case a == nil && b == nil:
		return true
	case a == nil:
		a = b
	case b == nil:
		b = a
	}
	common := func(name string) bitset.Set { return Devices(a, name).Intersect(Devices(b, name)) }
	return !bitset.Set(except.GetCpus()).Contains(bitset.Set(a.Cpus).Intersect(b.Cpus)) ||
		slices.ContainsFunc(a.Gres, func(g *api.GresShare) bool { return !Devices(except, g.Name).Contains(common(g.Name)) })
}

// Devices has the units of one generic resource, of whatever type, that a share holds.
func Devices(share *api.Share, name string) (units bitset.Set) {
	for _, g := range share.GetGres() {
		if g.Name != name {
			continue
		}
		for _, index := range g.Indexes {
			units.Add(int(index))
		}
	}
	return units
}

// Held adds up the CPUs and devices of a partial reservation.
func Held(r *api.Reservation) (held job.Tres) {
	for _, share := range r.Shares {
		held.Add(job.TresCPU, int64(bitset.Set(share.Cpus).Count()))
		for _, g := range share.Gres {
			held.AddGres(g.Name, g.Type, g.Count)
		}
	}
	return held
}

// Cores has the cores of a reservation's share.
func Cores(share *api.Share) (cores bitset.Set) {
	for cpu := range bitset.Set(share.Cpus).All() {
		cores.Add(node.CoreOf(share.Layout, cpu))
	}
	return cores
}
