package job

import (
	"cmp"
	"math/bits"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A job can ask for part of a GPU in four ways: as a number, as memory, or in Slurm's shards or MPS units. Each is a request
// for a GPU with a fraction attached, so counts of GPUs, nodes and tasks mean what they do for whole ones. What the fraction
// comes to depends on the card, and is settled when the job is placed.

// The generic resources that stand for parts of a GPU.
const (
	Shard = "shard"
	MPS   = "mps"
)

// Fractions are counted in billionths, rounded down. Three thirds then fit on a card,
// and what a thousand jobs gain by the rounding is still less than a MiB.
const (
	WholeGPU = 1_000_000_000
	// LeastFraction is also the unit in which accounts count.
	LeastFraction = WholeGPU / 1000
)

// MPSUnits is how many a GPU has. Where a node does not count them, they are percentages.
func MPSUnits(size *api.GpuSize) uint64 { return cmp.Or(size.GetMps(), 100) }

// Billionths is how much of a card f comes to. It is 0 if the card is too small, or its size is not known in f's terms.
func Billionths(f *api.GpuFraction, size *api.GpuSize) uint32 {
	most := max(LeastFraction, f.GetBillionths())
	for _, part := range [...]struct{ asked, whole uint64 }{
		{uint64(f.GetMemoryMib()), uint64(size.GetMemoryMib())},
		{f.GetShards(), size.GetShards()},
		{f.GetMps(), MPSUnits(size)},
	} {
		if part.asked > part.whole {
			return 0
		}
		if part.asked > 0 {
			high, low := bits.Mul64(part.asked, WholeGPU)
			n, _ := bits.Div64(high, low, part.whole)
			most = max(most, uint32(n))
		}
	}
	return most
}

// OfWhole is how many of the units that a card has, such as its MiB, are in so many billionths of it.
func OfWhole(billionths uint32, whole uint64) uint64 {
	high, low := bits.Mul64(uint64(min(WholeGPU, billionths+1)), whole) // one more, as it was rounded down
	n, _ := bits.Div64(high, low, WholeGPU)
	return n
}

// Stacks reports whether several of the fractions that g asks for may be on one GPU. They may if each is for a task of its own.
func Stacks(g *api.GresRequest) bool {
	return g.Fraction != nil && g.Basis == api.GresBasis_GRES_PER_TASK && g.Count == 1
}

// HeldOfEach is how many billionths of each of its units g holds.
func HeldOfEach(g *api.GresShare) uint32 { return cmp.Or(g.Billionths, WholeGPU) }

// DeviceAt returns the device of g.Indexes[i], or nil if the allocation does not name it.
func DeviceAt(g *api.GresShare, i int) *api.Device {
	if i < len(g.Devices) {
		return g.Devices[i]
	}
	return nil
}

// SizeOfGPU returns what one of a node's GPUs comes to. The node's shards and MPS units are divided evenly among its GPUs
// or, if they have a type, among those of that type.
func SizeOfGPU(spec *api.NodeSpec, gpu node.Unit) *api.GpuSize {
	each := func(name string) (n uint64) {
		for _, parts := range spec.Gres {
			if parts.Name != name || parts.Type != "" && parts.Type != gpu.Gres.GetType() {
				continue
			}
			var among uint64
			for _, g := range spec.Gres {
				if g.Name == GPU && (parts.Type == "" || parts.Type == g.Type) {
					among += g.Count
				}
			}
			n = sum(n, parts.Count/max(1, among))
		}
		return n
	}
	memory, shards, mps := cmp.Or(gpu.Device.GetMemoryMib(), gpu.Gres.GetMemoryMib()), each(Shard), each(MPS)
	if memory == 0 && shards == 0 && mps == 0 {
		return nil
	}
	return &api.GpuSize{MemoryMib: memory, Shards: shards, Mps: mps}
}

// IsPartOfGPU reports whether g asks for shards or MPS units.
func IsPartOfGPU(g *api.GresRequest) bool { return g.Name == Shard || g.Name == MPS }

// asFraction turns a request for shards or MPS units into one for a GPU that has so many free.
func asFraction(g *api.GresRequest) *api.GresRequest {
	if !IsPartOfGPU(g) || g.Count == 0 {
		return g
	}
	f := proto.CloneOf(cmp.Or(g.Fraction, &api.GpuFraction{}))
	if g.Name == Shard {
		f.Shards = g.Count
	} else {
		f.Mps = g.Count
	}
	return &api.GresRequest{Name: GPU, Type: g.Type, Count: 1, Basis: g.Basis, Fraction: f}
}

// CountText writes the count of a request as its user does: 2, or 0.25.
func CountText(g *api.GresRequest) string {
	if n := g.Fraction.GetBillionths(); n > 0 {
		return strconv.FormatFloat(float64(n)/WholeGPU, 'f', -1, 64)
	}
	return strconv.FormatUint(g.Count, 10)
}

// FractionText says in words what f asks of a GPU, such as "0.25" or "10240 MiB".
func FractionText(f *api.GpuFraction) string {
	switch {
	case f.GetMemoryMib() > 0:
		return strconv.FormatInt(f.MemoryMib, 10) + " MiB"
	case f.GetShards() > 0:
		return strconv.FormatUint(f.Shards, 10) + " of the shards"
	case f.GetMps() > 0:
		return strconv.FormatUint(f.Mps, 10) + " of the MPS units"
	}
	return CountText(&api.GresRequest{Fraction: f})
}

// Thousandths is what so many fractions of a GPU come to in accounts.
func Thousandths(count uint64, billionths uint32) int64 {
	return int64((product(count, uint64(billionths)) + LeastFraction/2) / LeastFraction)
}

// ThousandthsText writes 1250 as 1.25.
func ThousandthsText(n int64) string {
	if n%1000 == 0 {
		return strconv.FormatInt(n/1000, 10)
	}
	return strconv.FormatFloat(float64(n)/1000, 'f', -1, 64)
}
