package node

import (
	"fmt"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestAdopt(t *testing.T) {
	layout := func(cores uint32) *api.Layout {
		return &api.Layout{Sockets: 1, CoresPerSocket: cores, ThreadsPerCore: 1}
	}
	machine := &api.Machine{Layout: layout(4), CpuIds: []uint32{0, 1, 2, 3}, MemoryMib: 63622, Gpus: []*api.Gpu{
		{Type: "tesla_t4", Device: &api.Device{File: "t4"}},
		{Type: "nvidia_a100", Device: &api.Device{File: "a100"}},
	}}
	gpus := func(kind string, count uint64) *api.Gres { return &api.Gres{Name: "gpu", Type: kind, Count: count} }
	for want, spec := range map[string]*api.NodeSpec{
		"4 63622 tesla_t4=t4 nvidia_a100=a100 ": {
			Layout: layout(1), MemoryMib: 1, DetectCpus: true, DetectMemory: true, DetectGpus: true,
		},
		"2 63622 ":                   {Layout: layout(2), MemoryMib: 64000},
		"2 1000 small=t4 A100=a100 ": {Layout: layout(2), MemoryMib: 1000, Gres: []*api.Gres{gpus("small", 1), gpus("A100", 1)}},
		"8 128000 ":                  {Layout: layout(8), MemoryMib: 128000, Unchecked: true},

		"2 63622 Low RealMemory (63622 MB found, 128000 MB configured)": {Layout: layout(2), MemoryMib: 128000},
		"8 1000 Low CPU count (4 found, 8 configured)":                  {Layout: layout(8), MemoryMib: 1000},
		"2 1000 =t4 =a100 Low GPU count (2 found, 1 missing)": {
			Layout: layout(2), MemoryMib: 1000, Gres: []*api.Gres{gpus("", 3)},
		},
	} {
		before := spec.String()
		actual, shortfall := Adopt(spec, machine)
		got := fmt.Sprintf("%d %d ", CPUs(actual.Layout), actual.MemoryMib)
		for _, g := range actual.Gres {
			for _, d := range g.Devices {
				got += g.Type + "=" + d.File + " "
			}
		}
		if got += shortfall; got != want || spec.String() != before {
			t.Errorf("got %q, want %q, and the configuration unchanged", got, want)
		}
	}
}
