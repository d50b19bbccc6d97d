package keeper

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// randomCards has NVIDIA cards whose files are out of the bus's order, perhaps some divided by MIG,
// and AMD's with and without UUIDs.
func randomCards(random *rand.Rand) (cards []*api.Gpu) {
	for _, minor := range random.Perm(random.IntN(5)) {
		file := fmt.Sprint("nvidia", minor)
		if random.IntN(6) > 0 {
			cards = append(cards, &api.Gpu{Uuid: "GPU-" + file, Device: &api.Device{File: file}})
			continue
		}
		for gi := range 2 {
			name := fmt.Sprint(file, "gi", gi)
			device := &api.Device{File: name + "ci", MoreFiles: []string{file, name}}
			cards = append(cards, &api.Gpu{Uuid: "MIG-" + name, Device: device})
		}
	}
	for i := range random.IntN(4) {
		card := &api.Gpu{Vendor: api.GpuVendor_AMD, Device: &api.Device{File: fmt.Sprint("render", i)}}
		card.Integrated = random.IntN(4) == 0
		if random.IntN(2) == 0 {
			card.Uuid = "GPU-" + card.Device.File
		}
		cards = append(cards, card)
	}
	return cards
}

// usedBy returns the files of the GPUs that CUDA and HIP would use, of those that can be opened, by the rules in their manuals.
func usedBy(t *testing.T, env jobenv.Env, open []*api.Gpu) (files []string) {
	choose := func(cards []*api.Gpu, variables ...string) (chosen []*api.Gpu) {
		for _, variable := range variables {
			list, set := env.Get(variable)
			if !set {
				continue
			}
			for item := range strings.FieldsFuncSeq(list, func(r rune) bool { return r == ',' }) {
				at, err := strconv.Atoi(item)
				if err != nil {
					at = slices.IndexFunc(cards, func(card *api.Gpu) bool { return card.Uuid == item })
				} else if slices.ContainsFunc(cards, node.IsMIG) {
					t.Fatalf("%s has a number beside a MIG instance", variable)
				}
				if at < 0 || at >= len(cards) {
					t.Fatalf("%s=%s names a card that cannot be opened", variable, list)
				}
				chosen = append(chosen, cards[at])
			}
			return chosen
		}
		return cards
	}
	of := func(vendor api.GpuVendor) []*api.Gpu {
		return slices.DeleteFunc(slices.Clone(open), func(card *api.Gpu) bool { return card.Vendor != vendor })
	}
	used := choose(of(api.GpuVendor_NVIDIA), "CUDA_VISIBLE_DEVICES")
	if left := choose(of(api.GpuVendor_AMD), "ROCR_VISIBLE_DEVICES"); len(left) > 0 {
		used = append(used, choose(left, "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")...)
	}
	for _, card := range used {
		files = append(files, card.Device.File)
	}
	return slices.Sorted(slices.Values(files))
}

func TestVariablesNameExactlyTheCardsThatCanBeOpened(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		cards, held := randomCards(random), &api.GresShare{Name: "gpu"}
		spec := &api.NodeSpec{DetectGpus: true, Gres: node.DetectedGres(cards, nil)}
		var want []string
		for index := 0; node.UnitOf(spec, "gpu", index).Gres != nil; index++ {
			if device := node.UnitOf(spec, "gpu", index).Device; random.IntN(2) == 0 {
				held.Indexes, held.Devices = append(held.Indexes, uint32(index)), append(held.Devices, device)
				want = append(want, device.File)
			}
		}
		slices.Sort(want)
		// Since the job started, another's card may have gone, which renumbers the rest.
		cards = slices.DeleteFunc(cards, func(card *api.Gpu) bool {
			return !slices.Contains(want, card.Device.File) && random.IntN(5) == 0
		})
		spec.Gres = node.DetectedGres(cards, nil)
		cfg := &hostConfig{machine: &api.Machine{Gpus: cards}, nodes: map[string]*api.NodeSpec{"n": spec}}
		cfg.hidesDevices = seed%2 == 0
		gres := []*api.GresShare{held}
		open := slices.Clone(cards)
		if cfg.hidesDevices {
			hidden := cfg.hiddenDevices("n", gres)
			open = slices.DeleteFunc(open, func(card *api.Gpu) bool {
				return slices.ContainsFunc(filesOf(card.Device), func(file string) bool { return slices.Contains(hidden, file) })
			})
			if got := usedBy(t, nil, open); !slices.Equal(got, want) {
				t.Fatalf("seed %d: the job has %q and can open %q", seed, want, got)
			}
		}
		env := cfg.gpuVariables(&hostpb.StepShare{Node: "n", Gres: gres}, step.GPUs(gres))
		if got := usedBy(t, env, open); !slices.Equal(got, want) {
			t.Fatalf("seed %d: the job has %q, and %q makes it use %q", seed, want, env, got)
		}
		cfg.policy = &api.LaunchPolicy{GpusByUuid: true}
		env = cfg.gpuVariables(&hostpb.StepShare{Node: "n", Gres: gres}, step.GPUs(gres))
		unnamed := func(d *api.Device) bool { return !strings.Contains(strings.Join(env, " "), d.Uuid) }
		if got := usedBy(t, env, open); !slices.Equal(got, want) || slices.ContainsFunc(held.Devices, unnamed) {
			t.Fatalf("seed %d: under env_uuid the job has %v, and %q makes it use %q", seed, held.Devices, env, got)
		}
		env = cfg.hookGPUVariables(&api.Share{Node: "n", Gres: gres})
		if got := usedBy(t, env, cards); len(want) > 0 && !slices.Equal(got, want) {
			t.Fatalf("seed %d: the job has %q, and %q makes its prolog use %q", seed, want, env, got)
		}
	}
}
