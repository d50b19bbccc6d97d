package step

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// freeGres is what other steps leave of one of a job's generic resources on a node.
type freeGres struct {
	// held is what the job has.
	held *api.GresShare
	// count is for a resource whose units have no numbers.
	count uint64
	// room has the billionths that are left of each of held.Indexes.
	room []uint32
}

func newFreeGres(shares []*api.GresShare) []freeGres {
	all := make([]freeGres, len(shares))
	for i, g := range shares {
		all[i] = freeGres{held: g, count: g.Count, room: slices.Repeat([]uint32{job.HeldOfEach(g)}, len(g.Indexes))}
	}
	return all
}

func (g *freeGres) remove(taken *api.GresShare) {
	if g.held.Name != taken.Name || g.held.Type != taken.Type {
		return
	}
	g.count -= min(g.count, taken.Count)
	for i, index := range g.held.Indexes {
		if slices.Contains(taken.Indexes, index) {
			g.room[i] -= min(g.room[i], job.HeldOfEach(taken))
		}
	}
}

// each is the billionths that a need takes of a unit each time, or 0 if the units are too small.
// A need with no fraction takes all that the job has of one.
func (g *freeGres) each(need gresNeed) uint32 {
	if need.Fraction == nil || need.all {
		return job.HeldOfEach(g.held)
	}
	return job.Billionths(need.Fraction, g.held.Size)
}

// times is how often a need can be met from one unit.
func (g *freeGres) times(need gresNeed, i int) uint64 {
	each := g.each(need)
	switch {
	case each == 0 || g.room[i] < each:
		return 0
	case job.Stacks(need.GresRequest):
		return uint64(g.room[i] / each)
	}
	return 1
}

func (need gresNeed) matches(g *api.GresShare) bool {
	return g.Name == need.Name && (need.Type == "" || need.Type == g.Type)
}

// countGres is how often a need can be met.
func countGres(all []freeGres, need gresNeed) (n uint64) {
	for _, g := range all {
		if !need.matches(g.held) {
			continue
		}
		if len(g.room) == 0 {
			n += g.count
		}
		for i := range g.room {
			n += g.times(need, i)
		}
	}
	return n
}

// takeGres meets a need so many times. Fractions go on the fullest GPUs that have room, which keeps others whole.
func takeGres(all []freeGres, need gresNeed, count uint64) (taken []*api.GresShare) {
	for at := range all {
		g := &all[at]
		if !need.matches(g.held) {
			continue
		}
		if n := min(count, g.count); n > 0 && len(g.room) == 0 {
			taken = append(taken, &api.GresShare{Name: g.held.Name, Type: g.held.Type, Count: n})
			g.count, count = g.count-n, count-n
		}
		order := make([]int, len(g.room))
		for i := range order {
			order[i] = i
		}
		slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(g.room[a], g.room[b]) })
		var last *api.GresShare
		for _, i := range order {
			n := min(count, g.times(need, i))
			if n == 0 {
				continue
			}
			part := uint32(n) * g.each(need)
			g.room[i], count = g.room[i]-part, count-n
			if last == nil || job.HeldOfEach(last) != part {
				last = &api.GresShare{Name: g.held.Name, Type: g.held.Type, Billionths: part % job.WholeGPU, Size: g.held.Size}
				taken = append(taken, last)
			}
			last.Count, last.Indexes = last.Count+1, append(last.Indexes, g.held.Indexes[i])
			if device := job.DeviceAt(g.held, i); device != nil {
				last.Devices = append(last.Devices, device)
			}
		}
	}
	return taken
}

// A HeldGPU is a GPU of a job or a step.
type HeldGPU struct {
	// Index is the node's number for it when the job started. Device is nil if the allocation does not name it.
	Index  int
	Device *api.Device
	// Billionths is how much of it is held.
	Billionths uint32
	Size       *api.GpuSize
}

// HeldGPUs lists the GPUs among gres, in rising order.
func HeldGPUs(gres []*api.GresShare) (gpus []HeldGPU) {
	for _, g := range gres {
		for i, index := range g.Indexes {
			if g.Name == job.GPU {
				gpus = append(gpus, HeldGPU{int(index), job.DeviceAt(g, i), job.HeldOfEach(g), g.Size})
			}
		}
	}
	slices.SortFunc(gpus, func(a, b HeldGPU) int { return a.Index - b.Index })
	return gpus
}

// GPUs lists the node's numbers for the GPUs among gres, in rising order.
func GPUs(gres []*api.GresShare) (indexes []int) {
	for _, gpu := range HeldGPUs(gres) {
		indexes = append(indexes, gpu.Index)
	}
	return indexes
}

// Seats lists each of some GPUs once for every task that it has room for, as the part that such a task has.
func Seats(gpus []HeldGPU, f *api.GpuFraction) (seats []HeldGPU) {
	for _, gpu := range gpus {
		if each := job.Billionths(f, gpu.Size); each > 0 {
			tasks := int(gpu.Billionths / each)
			gpu.Billionths = each
			seats = append(seats, slices.Repeat([]HeldGPU{gpu}, tasks)...)
		}
	}
	return seats
}
