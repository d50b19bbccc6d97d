package hardware

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/proc"
)

const nvidiaFolder = "proc/driver/nvidia"

// findNVIDIA adds cards in the order of their PCI addresses, as nvidia-smi numbers them. The kernel's files say which there are,
// and nvidia-smi, if it works, adds their memory and what they are doing. A container sees every card in /proc but only its own
// in /dev.
func (s *Surveyor) findNVIDIA(found *Survey) {
	entries, _ := fs.ReadDir(s.root, nvidiaFolder+"/gpus")
	wsl := len(entries) == 0 && s.canOpen("/dev/dxg")
	if len(entries) == 0 && !wsl {
		return
	}
	// This comes first, as the driver makes its device files on first use.
	current, lost := s.askSMI()
	for _, gpu := range current {
		s.described[gpu.address()] = gpu
	}
	if wsl {
		s.findUnderWSL(found, current)
	}
	number := -1
	for _, entry := range entries {
		address := strings.ToLower(entry.Name())
		info := s.text(nvidiaFolder + "/gpus/" + entry.Name() + "/information")
		minor := proc.Field(info, "Device Minor:")
		if minor == "" || proc.Field(info, "GPU Excluded:") == "Yes" || !s.canOpen("/dev/nvidia"+minor) {
			continue
		}
		number++
		described := cmp.Or(s.described[address], &smiGPU{})
		reached := slices.Contains(current, described) && described.UUID != ""
		if !s.answers(address) || !reached && (slices.Contains(lost, address) || slices.Contains(lost, strconv.Itoa(number))) {
			found.offBus(address)
			continue
		}
		gpu := &api.Gpu{
			Vendor: api.GpuVendor_NVIDIA, Type: typeName(proc.Field(info, "Model:")), Uuid: proc.Field(info, "GPU UUID:"),
			Device: s.device("/dev/nvidia"+minor, pciFolder(address)),
		}
		if gpu.Uuid == "" || strings.Contains(gpu.Uuid, "?") { // the driver has not yet opened the card
			gpu.Uuid = described.UUID
		}
		gpu.Device.MemoryMib = described.Memory.totalMib()
		if fault := described.fault(); fault != "" {
			found.fault(address, fault)
		}
		card := unmeasured(gpu)
		if reached {
			card = described.measure(gpu)
		}
		if instances, divided := s.migInstances(card, minor, described); divided {
			found.Cards = append(found.Cards, instances...)
		} else {
			found.Cards = append(found.Cards, card)
		}
	}
}

// findUnderWSL adds the cards that Windows lends to Linux. They are all behind /dev/dxg, so none has a file to fence.
func (s *Surveyor) findUnderWSL(found *Survey, current []*smiGPU) {
	for _, described := range s.allDescribed() {
		gpu := &api.Gpu{
			Vendor: api.GpuVendor_NVIDIA, Type: typeName(described.Name), Uuid: described.UUID,
			Device: &api.Device{MemoryMib: described.Memory.totalMib()},
		}
		card := unmeasured(gpu)
		if slices.Contains(current, described) {
			card = described.measure(gpu)
			card.Processes = nil // the driver for Windows does not list them
		}
		found.Cards = append(found.Cards, card)
	}
}

// migInstances returns the compute instances of a card that MIG divides. To use one, a process must open the card, and the two
// capability files that stand for the instance and for the GPU instance that it is in.
func (s *Surveyor) migInstances(whole Card, minor string, described *smiGPU) (cards []Card, divided bool) {
	folder := nvidiaFolder + "/capabilities/gpu" + minor + "/mig"
	paths, _ := fs.Glob(s.root, folder+"/gi*/ci*/access")
	var ids []migID
	for _, path := range paths {
		var id migID
		if _, err := fmt.Sscanf(strings.TrimPrefix(path, folder), "/gi%d/ci%d/", &id.gi, &id.ci); err == nil {
			ids = append(ids, id)
		}
	}
	slices.SortFunc(ids, func(a, b migID) int { return cmp.Or(a.gi-b.gi, a.ci-b.ci) })
	capability := func(path string, args ...any) string {
		return "/dev/nvidia-caps/nvidia-cap" + proc.Field(s.text(folder+fmt.Sprintf(path, args...)), "DeviceFileMinor:")
	}
	for _, id := range ids {
		own, outer := capability("/gi%d/ci%d/access", id.gi, id.ci), capability("/gi%d/access", id.gi)
		if !s.canOpen(own) || !s.canOpen(outer) {
			continue
		}
		instance := described.instance(id)
		// Compute instances have the memory of their GPU instance in common, so each is counted a part.
		siblings := len(slices.DeleteFunc(slices.Clone(ids), func(other migID) bool { return other.gi != id.gi }))
		card := unmeasured(&api.Gpu{
			Vendor: api.GpuVendor_NVIDIA, Type: whole.Type + "_" + cmp.Or(typeName(instance.profile), "mig"),
			// CUDA also takes this older form of name, which needs no nvidia-smi.
			Uuid: cmp.Or(instance.uuid, fmt.Sprintf("MIG-%s/%d/%d", whole.Uuid, id.gi, id.ci)),
			Device: &api.Device{
				File: own, MoreFiles: []string{whole.Device.File, outer}, Cpus: whole.Device.Cpus,
				MemoryMib: instance.Memory.totalMib() / int64(siblings),
			},
		})
		// The driver gives neither load nor power for an instance.
		if whole.Processes != nil {
			card.UsedMemory, card.Processes = instance.Memory.usedBytes(), described.processes(&id)
		}
		cards = append(cards, card)
	}
	return cards, len(ids) > 0 || described.MIGMode == "Enabled"
}

// A migID numbers a GPU instance in its card, and a compute instance in that.
type migID struct{ gi, ci int }
