package farm

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// slotEnvironment is a node's environment with only one slot's part of its GPUs.
// With more GPUs than slots each slot has several, and with fewer it has a fraction of one.
func slotEnvironment(env jobenv.Env, slot, slots int) jobenv.Env {
	// A node may have two vendors' GPUs, and GPUs that are not detected are named by every selector alike.
	type gpu struct{ selector, name string }
	var gpus []gpu
	var selectors []string
	_, undetected := env.Get("ZE_AFFINITY_MASK")
	for _, selector := range jobenv.GPUSelectors {
		list, _ := env.Get(selector)
		if list == "" {
			continue
		}
		selectors = append(selectors, selector)
		if undetected && len(selectors) > 1 {
			continue
		}
		for name := range strings.SplitSeq(list, ",") {
			gpus = append(gpus, gpu{selector, name})
		}
	}
	if len(gpus) == 0 || slots < 2 {
		return env
	}
	own := map[string][]string{}
	for i, gpu := range gpus {
		if i%slots == slot || slot%len(gpus) == i {
			own[gpu.selector] = append(own[gpu.selector], gpu.name)
		}
	}
	var changes jobenv.Env
	for _, selector := range selectors {
		names := own[selector]
		if undetected {
			names = own[selectors[0]]
		}
		changes = append(changes, selector+"="+strings.Join(names, ","))
	}
	if _, ok := env.Get("HIP_VISIBLE_DEVICES"); ok {
		var numbers []string
		for i := range own["ROCR_VISIBLE_DEVICES"] {
			numbers = append(numbers, strconv.Itoa(i))
		}
		changes = append(changes, "HIP_VISIBLE_DEVICES="+strings.Join(numbers, ","))
	}
	sharers := (slots - slot%len(gpus) + len(gpus) - 1) / len(gpus)
	return env.With(slices.Concat(changes, jobenv.Divided(env, max(1, len(own[selectors[0]])), sharers)))
}
