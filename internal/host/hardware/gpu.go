package hardware

import (
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// A Card is a GPU, or one instance of a divided GPU, with what it was doing when it was found.
type Card struct {
	*api.Gpu
	// Load is from 0 to 1, and UsedMemory in bytes. Each of these three is Unknown if the vendor does not give it.
	Load, Watts float64
	UsedMemory  int64
	// Processes has the bytes that each computing process uses, by pid. It is nil if the vendor does not list them.
	Processes map[int]int64
}

// Unknown stands for a figure that could not be measured.
const Unknown = -1

func unmeasured(gpu *api.Gpu) Card {
	return Card{Gpu: gpu, Load: Unknown, Watts: Unknown, UsedMemory: Unknown}
}

// A Survey is one look at the GPUs.
type Survey struct {
	// Cards are those that this process may open, in the order in which each vendor's library numbers them.
	Cards []Card
	// Faults says which GPUs have failed, and how.
	Faults []string
}

// GPUs lists the cards without their measurements.
func (s Survey) GPUs() (gpus []*api.Gpu) {
	for _, card := range s.Cards {
		gpus = append(gpus, card.Gpu)
	}
	return gpus
}

// A Surveyor finds and measures a machine's GPUs, again and again. It is for one goroutine at a time.
type Surveyor struct {
	files
	cpuIDs []uint32
	// seen has the PCI addresses of all the cards that were ever found, so that one which vanishes is missed.
	seen map[string]bool
	// described is what nvidia-smi last said of each card, by PCI address. It stands in when that fails, or else one slow
	// answer would change the node's hardware.
	described map[string]*smiGPU
}

// NewSurveyor prepares to look at this machine, whose CPUs are already known.
func NewSurveyor(m *api.Machine) *Surveyor { return localFiles().surveyor(m) }

func (f files) surveyor(m *api.Machine) *Surveyor {
	return &Surveyor{files: f, cpuIDs: m.GetCpuIds(), seen: map[string]bool{}, described: map[string]*smiGPU{}}
}

// Survey looks at the GPUs. On a machine with NVIDIA's driver it runs nvidia-smi, which can take seconds.
func (s *Surveyor) Survey() (found Survey) {
	s.findNVIDIA(&found)
	s.findAMD(&found)
	for _, address := range slices.Sorted(maps.Keys(s.seen)) {
		if !s.exists(pciFolder(address)) {
			found.offBus(address)
		}
	}
	slices.Sort(found.Faults)
	found.Faults = slices.Compact(found.Faults)
	return found
}

func (s *Survey) offBus(address string) { s.fault(address, "has fallen off the bus") }

func (s *Survey) fault(address, what string) { s.Faults = append(s.Faults, "GPU "+address+" "+what) }

func pciFolder(address string) string { return "sys/bus/pci/devices/" + address }

// answers reports whether a PCI device is still on the bus. One that is not stays in /sys, and its registers read as all ones.
func (s *Surveyor) answers(address string) bool {
	if s.exists(pciFolder(address)) {
		s.seen[address] = true
	}
	config, err := s.root.Open(pciFolder(address) + "/config")
	if err != nil {
		return true
	}
	defer config.Close()
	// The vendor's id is all ones in a healthy virtual function too, so this goes on to the class.
	var header [12]byte
	_, err = io.ReadFull(config, header[:])
	return err != nil || string(header[:]) != strings.Repeat("\xff", len(header))
}

// device gives a card's nearest CPUs in the layout's numbering.
func (s *Surveyor) device(file, pciFolder string) *api.Device {
	local := s.cpuList(pciFolder + "/local_cpulist")
	var nearest bitset.Set
	for index, id := range s.cpuIDs {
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
