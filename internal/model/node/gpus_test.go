package node

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestWhichCardsANodeGets(t *testing.T) {
	// A card's file is its place in the list. A configuration of "" leaves the GPUs to be detected.
	for _, test := range []struct{ cards, configured, selection, want string }{
		{"tesla_t4 nvidia_a100 nvidia_a100", "a100:2 t4:1", "", "a100=1 a100=2 t4=0"},
		{"nvidia_a100 nvidia_a100 tesla_t4", "a100:3", "", "a100=0 a100=1 Low GPU count (2 found, 1 missing)"},
		{"tesla_t4", "a100:1", "", "Low GPU count (0 found, 1 missing)"},
		{"nvidia_a100 nvidia_a10", "a10:1", "", "a10=1"},
		{"nvidia_l40s nvidia_l40", "l40:2", "", "l40=1 Low GPU count (1 found, 1 missing)"},
		{"tesla_v100s-pcie-32gb", "v100:1", "", "v100=0"},
		{"nvidia_a100-sxm4-40gb nvidia_a100-sxm4-80gb", "a100_80gb:1 a100:1", "", "a100_80gb=1 a100=0"},
		{"nvidia_geforce_rtx_2080_ti", "RTX2080Ti:1", "", "RTX2080Ti=0"},
		{"tesla_t4 nvidia_a100 nvidia_a100", "fast:3", "", "fast=1 fast=2 Low GPU count (2 found, 1 missing)"},
		{"gfx90a gfx90a", "mi250:2", "", "mi250=0 mi250=1"},
		{"nvidia_a100_1g.5gb nvidia_a100", "a100:1 1g.5gb:1", "", "a100=1 1g.5gb=0"},
		{"nvidia_a100_1g.5gb", "a100:1", "", "Low GPU count (0 found, 1 missing)"},
		{"nvidia_l4 gfx1036", "", "", "nvidia_l4=0"},
		{"nvidia_l4 gfx1036", ":2", "", "=0 Low GPU count (1 found, 1 missing)"},
		{"gfx1036", "", "", "gfx1036=0"},
		{"l4 l4 l4 l4", "", "CUDA_VISIBLE_DEVICES=2,3", "l4=2 l4=3"},
		{"l4 l4 l4 l4", ":3", "CUDA_VISIBLE_DEVICES=GPU-1", "=1 Low GPU count (1 found, 2 missing)"},
		{"l4 gfx90a", "", "CUDA_VISIBLE_DEVICES=", "gfx90a=1"},
		{"gfx90a gfx90a gfx90a", "", "ROCR_VISIBLE_DEVICES=1,2 HIP_VISIBLE_DEVICES=1", "gfx90a=2"},
	} {
		var cards []*api.Gpu
		for i, kind := range strings.Fields(test.cards) {
			card := &api.Gpu{Type: kind, Uuid: fmt.Sprint("GPU-", i, "f"), Device: &api.Device{File: strconv.Itoa(i)}}
			if card.Integrated = kind == "gfx1036"; strings.HasPrefix(kind, "gfx") {
				card.Vendor = api.GpuVendor_AMD
			} else if strings.Contains(kind, "g.") {
				card.Uuid = "MIG-" + card.Uuid
			}
			cards = append(cards, card)
		}
		spec := &api.NodeSpec{DetectGpus: test.configured == ""}
		for item := range strings.FieldsSeq(test.configured) {
			kind, count, _ := strings.Cut(item, ":")
			spec.Gres = append(spec.Gres, &api.Gres{Name: GPU, Type: kind, Count: uint64(count[0] - '0')})
		}
		shortfall, got := AdoptGPUs(spec, cards, strings.Fields(test.selection)), ""
		for _, g := range spec.Gres {
			for _, d := range g.Devices {
				got += g.Type + "=" + d.File + " "
			}
		}
		if got = strings.TrimSpace(got + shortfall); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
