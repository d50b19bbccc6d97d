package sched

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// gresShare describes some units of one kind. It names their devices, and gives the size of the smallest GPU.
func (k *hardware) gresShare(kind int, count int64, units bitset.Set) *api.GresShare {
	gres := k.gres[kind]
	g := &api.GresShare{Name: gres.name, Type: gres.typ, Count: uint64(count), Indexes: indexes(units)}
	for i, index := range g.Indexes {
		unit := node.UnitOf(k.spec, gres.name, int(index))
		if d := unit.Device; node.Named(d) && len(g.Devices) == i {
			g.Devices = append(g.Devices, &api.Device{File: d.File, Uuid: d.Uuid, MoreFiles: d.MoreFiles})
		}
		if gres.name == job.GPU {
			if size := job.SizeOfGPU(k.spec, unit); i == 0 || size.GetMemoryMib() < g.Size.GetMemoryMib() {
				g.Size = size
			}
		}
	}
	return g
}

// hold adds one of a job's generic resources to its usage of a node.
func (used *usage) hold(g *api.GresShare) {
	n := used.node
	if used.devices == nil {
		used.devices = make([]bitset.Set, len(n.gres))
	}
	if kind := n.gresIndex(g.Name, g.Type); kind >= 0 && len(g.Indexes) == 0 {
		used.amounts[firstGres+kind] += int64(g.Count)
	}
	for at, index := range g.Indexes {
		device := job.DeviceAt(g, at)
		if !node.Named(device) || node.SameDevice(device, node.UnitOf(n.spec, g.Name, int(index)).Device) {
			used.holdUnit(g, int(index))
			continue
		}
		// The node's devices have changed since the job started.
		for _, kind := range n.gres {
			for unit := range kind.units.All() {
				now := node.UnitOf(n.spec, kind.name, unit).Device
				if kind.name == g.Name && (node.Overlap(device, now) || !node.Named(now) && unit == int(index)) {
					used.holdUnit(g, unit)
				}
			}
		}
	}
}

func (used *usage) holdUnit(g *api.GresShare, unit int) {
	for i, kind := range used.node.gres {
		switch {
		case kind.name != g.Name || !kind.units.Has(unit) || used.devices[i].Has(unit):
		case g.Billionths > 0:
			used.fractions = append(used.fractions, fraction{kind: i, unit: unit, billionths: int64(g.Billionths)})
		default:
			used.devices[i].Add(unit)
			used.amounts[firstGres+i]++
		}
	}
}
