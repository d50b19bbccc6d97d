package step

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// The types of GPU binding, beside BindNone.
const (
	bindClosest = "closest"
	bindSingle  = "single"
	bindPerTask = "per_task"
	mapGPU      = "map_gpu"
	maskGPU     = "mask_gpu"
)

// GPUBind is a value of --gpu-bind.
type GPUBind struct {
	Verbose bool
	kind    string
	count   int
	sets    []bitset.Set
}

// ParseGPUBind reads --gpu-bind. Empty text is the default.
func ParseGPUBind(text string) (b GPUBind, err error) {
	for _, word := range bindWords(strings.ToLower(text)) {
		name, value, _ := strings.Cut(word, ":")
		switch name {
		case "verbose":
			b.Verbose = true
			continue
		case BindNone, bindClosest:
		case bindSingle, bindPerTask:
			if b.count, err = strconv.Atoi(value); err != nil || b.count < 1 || b.count > bitset.Limit {
				err = fmt.Errorf("%q is not a count", value)
			}
		case mapGPU, "map", maskGPU, "mask":
			name = strings.TrimSuffix(name, "_gpu") + "_gpu"
			if b.sets, err = parseSets(value, name == maskGPU); name == mapGPU && strings.Contains(value, "x") {
				err = fmt.Errorf("%q is not a list of decimal numbers", value)
			}
		default:
			return b, fmt.Errorf("Invalid --gpu-bind argument: %s", text)
		}
		if err != nil {
			return b, fmt.Errorf("Invalid --gpu-bind argument: %s: %w", name, err)
		}
		b.kind = name
	}
	return b, nil
}

// BindGPUs returns the GPUs of each of the node's tasks, by the node's numbers. cpus is
// what BindCPUs returned, and near the CPUs next to a GPU, or none if that is unknown.
func (on Binder) BindGPUs(cpus []bitset.Set, near func(gpu int) bitset.Set) ([][]int, GPUBind, error) {
	b, err := ParseGPUBind(on.Spec.Resources.GetGpuBind())
	all := GPUs(on.Share.Gres)
	bound := make([][]int, len(cpus))
	if err != nil || len(all) == 0 {
		return bound, b, err
	}
	if b.kind == "" && on.Spec.Kind == hostpb.StepKind_STEP_ORDINARY {
		b.kind, b.count = on.impliedGPUBind()
	}
	load, seats := map[int]int{}, on.seats()
	for i := range bound {
		nearest := slices.DeleteFunc(slices.Clone(all), func(gpu int) bool { return !near(gpu).Overlaps(cpus[i]) })
		switch b.kind {
		case bindClosest:
			bound[i] = nearest
		case bindSingle:
			bound[i] = leastLoaded(nearest, all, load, 1, b.count)
		case bindPerTask:
			if len(seats) > 0 && b.count == 1 {
				bound[i] = []int{seats[i%len(seats)].Index}
			} else {
				bound[i] = leastLoaded(nearest, all, load, min(b.count, len(all)), 1)
			}
		case mapGPU, maskGPU:
			for place := range b.sets[i%len(b.sets)].All() {
				if place >= len(all) {
					return nil, b, fmt.Errorf("--gpu-bind names GPU %d, but the step has %d on %s, numbered from 0",
						place, len(all), on.Share.Node)
				}
				bound[i] = append(bound[i], all[place])
			}
		}
		if len(bound[i]) == 0 {
			bound[i] = all
		}
	}
	return bound, b, nil
}

// seats has the fraction of a GPU that each task has to itself, if the step asks for such.
func (on Binder) seats() []HeldGPU {
	for _, need := range gresNeeds(on.Job, on.Spec) {
		if job.Stacks(need.GresRequest) && on.Spec.Kind == hostpb.StepKind_STEP_ORDINARY {
			return Seats(HeldGPUs(on.Share.Gres), need.Fraction)
		}
	}
	return nil
}

// PartsOf says how much a task has of the GPUs that BindGPUs gave it.
func (on Binder) PartsOf(gpus []int) (parts []HeldGPU) {
	if len(gpus) == 0 {
		return nil
	}
	all := append(on.seats(), HeldGPUs(on.Share.Gres)...)
	for _, index := range gpus {
		parts = append(parts, all[slices.IndexFunc(all, func(gpu HeldGPU) bool { return gpu.Index == index })])
	}
	return parts
}

func (on Binder) impliedGPUBind() (kind string, count int) {
	for _, need := range gresNeeds(on.Job, on.Spec) {
		if need.Name == job.GPU && need.Basis == api.GresBasis_GRES_PER_TASK {
			count += int(need.Count)
		}
	}
	if count > 0 {
		return bindPerTask, count
	}
	if per := on.Spec.Resources.GetTasksPerGpu(); per > 0 {
		return bindSingle, int(per)
	}
	return BindNone, 0
}

// leastLoaded picks count GPUs for a task, and adds to their load. It fills each with sharers tasks before it moves on, and
// among equals takes the nearest.
func leastLoaded(nearest, all []int, load map[int]int, count, sharers int) []int {
	order := slices.Clone(all)
	slices.SortStableFunc(order, func(a, b int) int {
		nearer := oneIf(slices.Contains(nearest, b)) - oneIf(slices.Contains(nearest, a))
		return cmp.Or(load[a]/sharers-load[b]/sharers, nearer)
	})
	order = order[:count]
	for _, gpu := range order {
		load[gpu]++
	}
	slices.Sort(order)
	return order
}
