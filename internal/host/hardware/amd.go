package hardware

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

const kfdFolder = "sys/class/kfd/kfd"

// apuTargets are the gfx_target_version of the GPUs in Ryzen processors. The driver lists most of them just as it does a card.
var apuTargets = []int64{90002, 90009, 90012, 100303, 100305, 100306, 100307, 110003, 110500, 110501, 110502, 110503}

// findAMD adds cards in the order of the compute driver's nodes, as ROCr numbers them.
// It measures them from the files that rocm-smi reads.
func (s *Surveyor) findAMD(found *Survey) {
	nodes, _ := fs.ReadDir(s.root, kfdFolder+"/topology/nodes")
	first, ids := len(found.Cards), map[string]int{}
	for n := range nodes {
		folder := fmt.Sprintf("%s/topology/nodes/%d", kfdFolder, n)
		properties := s.text(folder + "/properties")
		render := "renderD" + proc.Field(properties, "drm_render_minor ")
		if proc.NumberAfter(properties, "simd_count ") == 0 || !s.canOpen("/dev/dri/"+render) {
			continue
		}
		pci := "sys/class/drm/" + render + "/device"
		// The partitions of one card differ in the function, which the bus does not know of.
		location := proc.NumberAfter(properties, "location_id ")
		address := fmt.Sprintf("%04x:%02x:%02x.0", proc.NumberAfter(properties, "domain "), location>>8, location>>3&31)
		if location != 0 && !s.answers(address) {
			found.offBus(address)
			continue
		}
		if proc.NumberAfter(s.text(pci+"/ras/umc_err_count"), "ue:") > 0 {
			found.fault(address, "has uncorrectable memory errors")
		}
		gpu := s.describeAMD(folder, properties, "/dev/dri/"+render, pci)
		ids[gpu.Uuid]++
		found.Cards = append(found.Cards, s.measureAMD(gpu, pci, s.text(folder+"/gpu_id")))
	}
	// Before ROCm 7.0.1 the partitions of an MI300 have one id, which then names none of them.
	for _, card := range found.Cards[first:] {
		if ids[card.Uuid] > 1 {
			card.Uuid = ""
		}
	}
}

func (s *Surveyor) describeAMD(folder, properties, file, pci string) *api.Gpu {
	target := proc.NumberAfter(properties, "gfx_target_version ")
	gpu := &api.Gpu{
		Vendor: api.GpuVendor_AMD, Type: typeName(s.text(pci + "/product_name")), Device: s.device(file, pci),
		Integrated: slices.Contains(apuTargets, target) || proc.NumberAfter(properties, "cpu_cores_count ") > 0,
	}
	if gpu.Type == "" && target != 0 {
		gpu.Type = fmt.Sprintf("gfx%d%x%x", target/10000, target/100%100, target%100)
	}
	if id, _ := strconv.ParseUint(proc.Field(properties, "unique_id "), 10, 64); id != 0 {
		gpu.Uuid = fmt.Sprintf("GPU-%016x", id)
	}
	bytes := proc.NumberAfter(s.text(folder+"/mem_banks/0/properties"), "size_in_bytes ")
	if bytes == 0 {
		bytes = proc.Number(s.text(pci + "/mem_info_vram_total"))
	}
	gpu.Device.MemoryMib = bytes >> 20
	primaries, _ := fs.Glob(s.root, pci+"/drm/card[0-9]*")
	for _, primary := range primaries {
		if file := "dev/dri/" + path.Base(primary); s.exists(file) {
			gpu.Device.MoreFiles = append(gpu.Device.MoreFiles, "/"+file)
		}
	}
	return gpu
}

func (s *Surveyor) measureAMD(gpu *api.Gpu, pci, id string) Card {
	card := unmeasured(gpu)
	if percent := s.text(pci + "/gpu_busy_percent"); percent != "" {
		card.Load = float64(proc.Number(percent)) / 100
	}
	if used := s.text(pci + "/mem_info_vram_used"); used != "" {
		card.UsedMemory = proc.Number(used)
	}
	for _, name := range []string{"power1_average", "power1_input"} {
		if sensors, _ := fs.Glob(s.root, pci+"/hwmon/hwmon*/"+name); len(sensors) > 0 && s.text(sensors[0]) != "" {
			card.Watts = float64(proc.Number(s.text(sensors[0]))) / 1e6
		}
	}
	processes, err := fs.ReadDir(s.root, kfdFolder+"/proc")
	if err != nil {
		return card
	}
	card.Processes = map[int]int64{}
	for _, process := range processes {
		if bytes := proc.Number(s.text(kfdFolder + "/proc/" + process.Name() + "/vram_" + id)); bytes > 0 {
			card.Processes[int(proc.Number(process.Name()))] = bytes
		}
	}
	return card
}
