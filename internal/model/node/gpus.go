package node

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// A GPU is a card, or an instance of a divided one. Its number on a node changes whenever another comes or goes, so a job's
// allocation also names its device, and that is what says whether two jobs have the same GPU.

// GPU is the name of the generic resource.
const GPU = "gpu"

func isGPU(g *api.Gres) bool { return g.Name == GPU }

// Named reports whether a device has an identity. An emulated GPU has only its number.
func Named(d *api.Device) bool { return d.GetUuid() != "" || d.GetFile() != "" }

// SameDevice reports whether two descriptions are of one device. A card's UUID may be learnt only after its file.
func SameDevice(a, b *api.Device) bool {
	if a.GetUuid() != "" && b.GetUuid() != "" {
		return a.Uuid == b.Uuid
	}
	return a.GetFile() != "" && a.File == b.GetFile()
}

// Overlap reports whether the users of two devices would be on the same hardware, as those of a card and its MIG instance would.
func Overlap(a, b *api.Device) bool {
	return SameDevice(a, b) || a.GetFile() != "" && a.File == b.GetFile() ||
		slices.Contains(a.GetMoreFiles(), b.GetFile()) || slices.Contains(b.GetMoreFiles(), a.GetFile())
}

// IsCard reports whether a node's or a job's device is a GPU that the machine has.
func IsCard(device *api.Device, card *api.Gpu) bool {
	return card.Uuid != "" && card.Uuid == device.GetUuid() || SameDevice(device, card.Device)
}

// DeviceOf describes a machine's GPU as a node's unit.
func DeviceOf(card *api.Gpu) *api.Device {
	device := proto.CloneOf(cmp.Or(card.Device, &api.Device{}))
	device.Uuid = card.Uuid
	return device
}

// IsMIG reports whether a GPU is an instance of a divided NVIDIA card.
func IsMIG(card *api.Gpu) bool { return strings.HasPrefix(card.Uuid, "MIG-") }

// CardNumber is the number by which its vendor's tools know cards[at], or the card that it is an instance of.
func CardNumber(cards []*api.Gpu, at int) (n int) {
	var previous *api.Gpu
	for _, card := range cards[:at+1] {
		if card.Vendor != cards[at].Vendor {
			continue
		}
		if previous != nil && !sameCard(previous, card) {
			n++
		}
		previous = card
	}
	return n
}

// sameCard reports whether two GPUs are instances of one card, which is the first of their further files.
func sameCard(a, b *api.Gpu) bool {
	x, y := a.Device.GetMoreFiles(), b.Device.GetMoreFiles()
	return IsMIG(a) && IsMIG(b) && len(x) > 0 && len(y) > 0 && x[0] == y[0]
}

// offered returns the cards that are for jobs. A processor's own GPU is for the screen, if there is a card beside it.
func offered(cards []*api.Gpu, selection []string) []*api.Gpu {
	discrete := slices.ContainsFunc(cards, func(card *api.Gpu) bool { return !card.Integrated })
	return slices.DeleteFunc(selected(cards, selection), func(card *api.Gpu) bool { return card.Integrated && discrete })
}

// selected returns the cards that variables such as CUDA_VISIBLE_DEVICES=2,3 leave. HIP numbers those that ROCr has left.
func selected(cards []*api.Gpu, selection []string) []*api.Gpu {
	for _, variable := range selection {
		name, list, _ := strings.Cut(variable, "=")
		vendor := api.GpuVendor_AMD
		if name == "CUDA_VISIBLE_DEVICES" {
			vendor = api.GpuVendor_NVIDIA
		}
		var left []*api.Gpu
		for i, card := range cards {
			names := func(item string) bool {
				item = strings.TrimSpace(item)
				return item == strconv.Itoa(CardNumber(cards, i)) || len(item) > len("GPU-") && strings.HasPrefix(card.Uuid, item)
			}
			if card.Vendor != vendor || slices.ContainsFunc(strings.Split(list, ","), names) {
				left = append(left, card)
			}
		}
		cards = left
	}
	return slices.Clone(cards)
}

// DetectedGres lists the GPUs that a machine offers as a node's resources, in the same order.
func DetectedGres(cards []*api.Gpu, selection []string) (all []*api.Gres) {
	for _, card := range offered(cards, selection) {
		all = AppendDevice(all, GPU, card.Type, DeviceOf(card))
	}
	return all
}

// LowGPUCount begins the reason of a node that lacks some of its GPUs.
const LowGPUCount = "Low GPU count"

// AdoptGPUs gives a machine's cards to a node's GPUs. If some are left without one, it returns why to drain the node.
func AdoptGPUs(n *api.NodeSpec, cards []*api.Gpu, selection []string) (shortfall string) {
	if n.DetectGpus {
		n.Gres = append(slices.DeleteFunc(n.Gres, isGPU), DetectedGres(cards, selection)...)
		return ""
	}
	free := offered(cards, selection)
	var bare []*api.Gres
	for _, g := range n.Gres {
		if isGPU(g) && len(g.Devices) == 0 {
			bare = append(bare, g)
		}
		for i, named := range g.Devices {
			// gres.conf may name an AMD card by either of its files.
			at := slices.IndexFunc(cards, func(card *api.Gpu) bool {
				return SameDevice(named, card.Device) || !IsMIG(card) && slices.Contains(card.Device.GetMoreFiles(), named.File)
			})
			if at >= 0 && isGPU(g) {
				g.Devices[i] = DeviceOf(cards[at])
				g.Devices[i].MemoryMib = cmp.Or(g.Devices[i].MemoryMib, named.MemoryMib)
				if len(named.Cpus) > 0 {
					g.Devices[i].Cpus = named.Cpus
				}
			}
			free = slices.DeleteFunc(free, func(card *api.Gpu) bool { return Overlap(g.Devices[i], card.Device) })
		}
	}
	dealCards(bare, free)
	var found, missing int
	for _, g := range n.Gres {
		if isGPU(g) && !n.Unchecked {
			g.Missing = uint32(g.Count - min(g.Count, uint64(len(g.Devices))))
			found, missing = found+len(g.Devices), missing+int(g.Missing)
		}
	}
	if missing == 0 {
		return ""
	}
	return fmt.Sprintf("%s (%d found, %d missing)", LowGPUCount, found, missing)
}

// dealCards gives cards to the entries that name no files. A spare card of another model must not hide a dead one, so a type
// that is a model's takes only that model, and one that is the administrator's own label only cards that are alike.
func dealCards(bare []*api.Gres, free []*api.Gpu) {
	all := slices.Clone(free)
	take := func(g *api.Gres, suits func(*api.Gpu) bool) {
		free = slices.DeleteFunc(free, func(card *api.Gpu) bool {
			taken := uint64(len(g.Devices)) < g.Count && suits(card)
			if taken {
				g.Devices = append(g.Devices, DeviceOf(card))
			}
			return taken
		})
	}
	// The longer type says more, and an entry with none comes last.
	slices.SortStableFunc(bare, func(a, b *api.Gres) int { return cmp.Compare(len(b.Type), len(a.Type)) })
	var labelled []*api.Gres
	for _, g := range bare {
		exactly := func(card *api.Gpu) bool { return isOfType(card, g.Type, false) }
		loosely := func(card *api.Gpu) bool { return isOfType(card, g.Type, true) }
		switch {
		case slices.ContainsFunc(all, exactly):
			take(g, exactly)
		case slices.ContainsFunc(all, loosely):
			take(g, loosely)
		case !isNVIDIAModel(g.Type):
			labelled = append(labelled, g)
		}
	}
	for _, g := range labelled {
		model := modelFor(free, g.Count)
		take(g, func(card *api.Gpu) bool { return g.Type == "" || card.Type == model })
	}
}

// modelFor returns the model of which there are just so many cards, or else the one of which there are most.
func modelFor(cards []*api.Gpu, count uint64) (model string) {
	counts := map[string]uint64{}
	for _, card := range cards {
		counts[card.Type]++
	}
	for _, card := range cards {
		if counts[card.Type] == count {
			return card.Type
		}
		if counts[card.Type] > counts[model] {
			model = card.Type
		}
	}
	return model
}

func typeWords(kind string) []string {
	return strings.FieldsFunc(strings.ToLower(kind), func(r rune) bool { return r == '_' || r == '-' })
}

// isOfType reports whether each word of a configured type, such as a100_80gb or rtx2080ti, is in a card's name.
// If loosely is set, letters may follow or precede it there, as in v100 for a V100S, but never digits: an A100 is no A10.
func isOfType(card *api.Gpu, kind string, loosely bool) bool {
	words, wanted := typeWords(card.Type), typeWords(kind)
	if len(wanted) == 0 || IsMIG(card) && !strings.Contains(kind, "g.") && !slices.Contains(wanted, "mig") {
		return false
	}
	return !slices.ContainsFunc(wanted, func(want string) bool {
		for from := range words {
			for to := from + 1; to <= len(words); to++ {
				before, after, has := strings.Cut(strings.Join(words[from:to], ""), want)
				if has && (before+after == "" || loosely && !strings.ContainsAny(before+after, "0123456789")) {
					return false
				}
			}
		}
		return true
	})
}

// isNVIDIAModel reports whether a type reads like a100, rtx_4090 or the MIG profile 1g.10gb.
// AMD's cards often do not say which model they are, so theirs count as labels.
func isNVIDIAModel(kind string) bool {
	kind = strings.TrimPrefix(strings.Join(typeWords(kind), ""), "nvidia")
	digit := strings.IndexAny(kind, "0123456789")
	series := []string{"a", "b", "gb", "gh", "gtx", "h", "k", "l", "p", "rtx", "rtxa", "t", "v"}
	return digit > 0 && slices.Contains(series, kind[:digit]) || digit >= 0 && strings.Contains(kind, "g.")
}

// WithoutMissingGPUs returns a node with only the GPUs that its machine has, or nil if it lacks none.
func WithoutMissingGPUs(spec *api.NodeSpec) *api.NodeSpec {
	if !slices.ContainsFunc(spec.GetGres(), func(g *api.Gres) bool { return g.Missing > 0 }) {
		return nil
	}
	spec = proto.CloneOf(spec)
	for _, g := range spec.Gres {
		g.Count, g.Missing = g.Count-uint64(g.Missing), 0
	}
	spec.Gres = slices.DeleteFunc(spec.Gres, func(g *api.Gres) bool { return g.Count == 0 })
	return spec
}

// A Unit is one of a node's numbered generic resources.
type Unit struct {
	Gres *api.Gres
	// Device is nil if nothing names one.
	Device *api.Device
}

// UnitOf returns the unit with a number, counted across the node's entries of one name. It is empty if there is none.
func UnitOf(spec *api.NodeSpec, name string, index int) Unit {
	at := uint64(index)
	for _, g := range spec.GetGres() {
		switch {
		case g.Name != name:
		case at < uint64(len(g.Devices)):
			return Unit{g, g.Devices[at]}
		case at < g.Count:
			return Unit{Gres: g}
		default:
			at -= g.Count
		}
	}
	return Unit{}
}
