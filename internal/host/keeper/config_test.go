package keeper

import (
	"fmt"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func TestNodeCPUsMapOntoTheMachine(t *testing.T) {
	cfg := &hostConfig{machine: &api.Machine{
		Layout: &api.Layout{Sockets: 2, CoresPerSocket: 2, ThreadsPerCore: 2}, CpuIds: []uint32{0, 4, 1, 5, 2, 6, 3, 7},
	}}
	for shape, want := range map[[3]uint32]string{
		{2, 2, 2}: "[0 4 1 5 2 6 3 7]", {2, 2, 1}: "[0 1 2 3]",
		{2, 1, 2}: "[0 4 2 6]", {6, 1, 1}: "[0 4 1 5 2 6]", {2, 4, 2}: "[]",
	} {
		got := fmt.Sprint(cfg.kernelCPUs(&api.Layout{Sockets: shape[0], CoresPerSocket: shape[1], ThreadsPerCore: shape[2]}))
		if got != want {
			t.Errorf("%v: got %s, want %s", shape, got, want)
		}
	}
}

func TestGPUsAreNamedAsTheTaskCountsThem(t *testing.T) {
	device := func(file string) *api.Device { return &api.Device{File: file} }
	cfg := &hostConfig{
		// The order on the bus is not that of the device files.
		machine: &api.Machine{Gpus: []*api.Gpu{
			{Device: device("nvidia2")}, {Device: device("nvidia0")}, {Device: device("nvidia1")},
			{Device: device("renderD128"), Vendor: api.GpuVendor_AMD, Uuid: "GPU-ab"},
		}},
		nodes: map[string]*api.NodeSpec{"n": {Gres: []*api.Gres{
			{Name: "gpu", Count: 3, Devices: []*api.Device{device("nvidia0"), device("nvidia1"), device("nvidia2")}},
			{Name: "gpu", Type: "mi300", Count: 1, Devices: []*api.Device{device("renderD128")}},
		}}},
	}
	share := &hostpb.StepShare{Node: "n", Gres: []*api.GresShare{{Name: "gpu", Indexes: []uint32{1, 2, 3}}}}
	if got := fmt.Sprint(cfg.hiddenDevices("n", share.Gres)); got != "[nvidia0]" {
		t.Errorf("hidden are %s", got)
	}
	for _, test := range []struct {
		hidesDevices bool
		gpus         []int
		want         string
	}{
		{true, []int{1, 2}, "[CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=1,0 ROCR_VISIBLE_DEVICES=]"},
		{false, []int{1, 2}, "[CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES=2,0 ROCR_VISIBLE_DEVICES=]"},
		{true, []int{3}, "[CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES=GPU-ab HIP_VISIBLE_DEVICES=0]"},
		{true, nil, "[CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES=]"},
		{false, nil, "[CUDA_VISIBLE_DEVICES= ROCR_VISIBLE_DEVICES=]"},
	} {
		cfg.hidesDevices = test.hidesDevices
		if got := fmt.Sprint(cfg.gpuVariables(share, test.gpus)); got != test.want {
			t.Errorf("%+v: got %s", test, got)
		}
	}
}
