package node

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// memoryTolerance is the percentage of its RealMemory that a node may lack and
// stay in service: what the kernel keeps changes with its version and the firmware.
// A cloud's size for an instance counts what its hypervisor keeps too.
const memoryTolerance, cloudMemoryTolerance = 5, 10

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
	fewGPUs := AdoptGPUs(actual, m.Gpus, m.GpuSelection)
	cpus, tolerance := CPUs(actual.Layout), int64(memoryTolerance)
	if spec.Cloud {
		tolerance = cloudMemoryTolerance
	}
	switch {
	case spec.Unchecked:
	case len(m.CpuIds) < cpus:
		shortfall = fmt.Sprintf("Low CPU count (%d found, %d configured)", len(m.CpuIds), cpus)
	case m.MemoryMib*100 < spec.MemoryMib*(100-tolerance) || m.MemoryMib <= spec.ReservedMemoryMib:
		shortfall = fmt.Sprintf("Low RealMemory (%d MB found, %d MB configured)", m.MemoryMib, spec.MemoryMib)
	default:
		shortfall = fewGPUs
	}
	return actual, shortfall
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
