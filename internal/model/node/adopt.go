package node

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// memoryTolerance is the percentage of its RealMemory that a node may lack and
// stay in service: what the kernel keeps changes with its version and the firmware.
const memoryTolerance = 5

// Adopt returns a node as its machine really is: what the configuration left
// out is filled in, and memory is never more than there is. If the machine has
// markedly less than the configuration says, shortfall is why to drain it.
func Adopt(spec *api.NodeSpec, m *api.Machine) (actual *api.NodeSpec, shortfall string) {
	actual = proto.CloneOf(spec)
	if spec.DetectCpus {
		actual.Layout = proto.CloneOf(m.Layout)
	}
	if spec.DetectMemory || (m.MemoryMib < spec.MemoryMib && !spec.Unchecked) {
		actual.MemoryMib = m.MemoryMib
	}
	missingGPUs := adoptGPUs(actual, m)
	cpus := CPUs(actual.Layout)
	switch {
	case spec.Unchecked:
	case len(m.CpuIds) < cpus:
		shortfall = fmt.Sprintf("Low CPU count (%d found, %d configured)", len(m.CpuIds), cpus)
	case m.MemoryMib*100 < spec.MemoryMib*(100-memoryTolerance) || m.MemoryMib <= spec.ReservedMemoryMib:
		shortfall = fmt.Sprintf("Low RealMemory (%d MB found, %d MB configured)", m.MemoryMib, spec.MemoryMib)
	case missingGPUs > 0:
		shortfall = fmt.Sprintf("Low GPU count (%d found, %d missing)", len(m.Gpus), missingGPUs)
	}
	return actual, shortfall
}

// adoptGPUs gives the machine's cards to the GPUs that gres.conf names no file
// for, and returns how many are left without one.
func adoptGPUs(n *api.NodeSpec, m *api.Machine) (missing int) {
	if n.DetectGpus {
		n.Gres = append(slices.DeleteFunc(n.Gres, isGPU), DetectedGres(m)...)
		return 0
	}
	free := slices.Clone(m.Gpus)
	for _, g := range n.Gres {
		for _, d := range g.Devices {
			free = slices.DeleteFunc(free, func(card *api.Gpu) bool { return card.Device.GetFile() == d.File })
		}
	}
	var bare []*api.Gres
	for _, g := range n.Gres {
		if isGPU(g) && len(g.Devices) == 0 {
			bare = append(bare, g)
		}
	}
	// A type such as "a100" is usually part of the card's name, and those cards
	// go first. It may also be a label of the administrator's own.
	slices.SortStableFunc(bare, func(a, b *api.Gres) int { return cmp.Compare(len(b.Type), len(a.Type)) })
	for _, byType := range []bool{true, false} {
		for _, g := range bare {
			free = slices.DeleteFunc(free, func(card *api.Gpu) bool {
				named := g.Type != "" && strings.Contains(card.Type, strings.ToLower(g.Type))
				take := uint64(len(g.Devices)) < g.Count && (named || !byType)
				if take {
					g.Devices = append(g.Devices, proto.CloneOf(card.Device))
				}
				return take
			})
		}
	}
	for _, g := range bare {
		if lacks := int(g.Count) - len(g.Devices); lacks > 0 {
			missing += lacks
			g.Devices = nil
		}
	}
	return missing
}

func isGPU(g *api.Gres) bool { return g.Name == "gpu" }

// DetectedGres lists a machine's GPUs as a node's resources, in the same order.
func DetectedGres(m *api.Machine) (all []*api.Gres) {
	for _, card := range m.Gpus {
		all = AppendDevice(all, "gpu", card.Type, proto.CloneOf(card.Device))
	}
	return all
}

// AppendDevice adds one unit to the entries of a name: to the last, if that is of its type.
func AppendDevice(all []*api.Gres, name, kind string, device *api.Device) []*api.Gres {
	if len(all) == 0 || all[len(all)-1].Type != kind {
		all = append(all, &api.Gres{Name: name, Type: kind})
	}
	last := all[len(all)-1]
	last.Count++
	last.Devices = append(last.Devices, device)
	return all
}
