package hardware

import (
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// nvidiaGPUs lists cards in the order of their PCI addresses, as nvidia-smi
// does. A container sees every card in /proc but only its own in /dev.
func (f files) nvidiaGPUs(cpuIDs []uint32) (gpus []*api.Gpu) {
	const folder = "proc/driver/nvidia/gpus"
	cards, _ := fs.ReadDir(f.root, folder)
	for _, card := range cards {
		info := f.text(folder + "/" + card.Name() + "/information")
		minor := proc.Field(info, "Device Minor:")
		if minor == "" || proc.Field(info, "GPU Excluded:") == "Yes" || !f.exists("dev/nvidia"+minor) {
			continue
		}
		uuid := proc.Field(info, "GPU UUID:")
		if strings.Contains(uuid, "?") { // the driver has not yet opened the card
			uuid = ""
		}
		gpus = append(gpus, &api.Gpu{
			Vendor: api.GpuVendor_NVIDIA,
			Type:   typeName(proc.Field(info, "Model:")),
			Device: f.device("/dev/nvidia"+minor, "sys/bus/pci/devices/"+strings.ToLower(card.Name()), cpuIDs),
			Uuid:   uuid,
		})
	}
	return gpus
}

// amdGPUs lists cards in the order of the compute driver's nodes, as ROCr does.
func (f files) amdGPUs(cpuIDs []uint32) (gpus []*api.Gpu) {
	const folder = "sys/class/kfd/kfd/topology/nodes"
	nodes, _ := fs.ReadDir(f.root, folder)
	for n := range nodes {
		properties := f.text(fmt.Sprintf("%s/%d/properties", folder, n))
		render := "renderD" + proc.Field(properties, "drm_render_minor ")
		if proc.NumberAfter(properties, "simd_count ") == 0 || !f.exists("dev/dri/"+render) {
			continue
		}
		pci := "sys/class/drm/" + render + "/device"
		gpu := &api.Gpu{
			Vendor: api.GpuVendor_AMD,
			Type:   typeName(f.text(pci + "/product_name")),
			Device: f.device("/dev/dri/"+render, pci, cpuIDs),
		}
		if target := proc.NumberAfter(properties, "gfx_target_version "); gpu.Type == "" && target != 0 {
			gpu.Type = fmt.Sprintf("gfx%d%x%x", target/10000, target/100%100, target%100)
		}
		if id, _ := strconv.ParseUint(proc.Field(properties, "unique_id "), 10, 64); id != 0 {
			gpu.Uuid = fmt.Sprintf("GPU-%016x", id)
		}
		gpus = append(gpus, gpu)
	}
	return gpus
}

// device gives a card's nearest CPUs in the layout's numbering.
func (f files) device(file, pciFolder string, cpuIDs []uint32) *api.Device {
	local := f.cpuList(pciFolder + "/local_cpulist")
	var nearest bitset.Set
	for index, id := range cpuIDs {
		if local.Has(int(id)) {
			nearest.Add(index)
		}
	}
	return &api.Device{File: file, Cpus: nearest}
}

// typeName turns "NVIDIA A100-SXM4-80GB" into "nvidia_a100-sxm4-80gb", as Slurm's
// detection does, and drops what a --gres value cannot hold.
func typeName(model string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(model), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '-' && r != '.'
	}), "_")
}
