package keeper

import (
	"cmp"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// cards are the machine's GPUs. An emulated node has none of them.
func (cfg *hostConfig) cards() []*api.Gpu {
	if cfg.emulated {
		return nil
	}
	return cfg.machine.GetGpus()
}

// managesGPUs reports whether jobs must ask for the GPUs of a node. If its Gres= has none, any cards are everybody's.
func (cfg *hostConfig) managesGPUs(nodeName string) bool {
	spec := cfg.nodes[nodeName]
	return node.UnitOf(spec, job.GPU, 0).Gres != nil || spec.GetDetectGpus() && len(cfg.cards()) > 0
}

// gpu returns the device that has a number on a node now, or nil.
func (cfg *hostConfig) gpu(nodeName string, index int) *api.Device {
	return node.UnitOf(cfg.nodes[nodeName], job.GPU, index).Device
}

// heldGPUs lists the GPUs among gres. Those of a job that release 0.1.0 started have only numbers, and get their devices here.
func (cfg *hostConfig) heldGPUs(nodeName string, gres []*api.GresShare) []step.HeldGPU {
	gpus := step.HeldGPUs(gres)
	for i, gpu := range gpus {
		gpus[i].Device = cmp.Or(gpu.Device, cfg.gpu(nodeName, gpu.Index))
	}
	return gpus
}

func filesOf(d *api.Device) []string { return append([]string{d.GetFile()}, d.GetMoreFiles()...) }

// hiddenDevices lists the device files that a job or a step with these resources must not open: those of the node's other
// units, and of the cards that are for no job.
func (cfg *hostConfig) hiddenDevices(nodeName string, gres []*api.GresShare) (files []string) {
	if cfg.emulated {
		return nil
	}
	spec, settled := cfg.nodes[nodeName], map[string]bool{"": true}
	for _, g := range gres {
		for at, index := range g.Indexes {
			for _, file := range filesOf(cmp.Or(job.DeviceAt(g, at), node.UnitOf(spec, g.Name, int(index)).Device)) {
				settled[file] = true
			}
		}
	}
	hide := func(device *api.Device) {
		for _, file := range filesOf(device) {
			if !settled[file] {
				files, settled[file] = append(files, file), true
			}
		}
	}
	for _, g := range spec.GetGres() {
		for _, device := range g.Devices {
			hide(device)
		}
	}
	if cfg.managesGPUs(nodeName) {
		for _, card := range cfg.cards() {
			hide(card.Device)
		}
		// A card that has failed keeps its file, and a task that could open that might count it among its own.
		for _, file := range cfg.formerCards {
			if _, err := os.Stat(file); err == nil {
				hide(&api.Device{File: file})
			}
		}
	}
	return files
}

// taskGPUVariables tells a task which GPUs to use, given by the node's numbers, and how much of each.
func (cfg *hostConfig) taskGPUVariables(on step.Binder, gpus []int) jobenv.Env {
	given := jobenv.Env(on.Spec.Environment)
	if len(gpus) == 0 && len(cfg.cards()) == 0 && !cfg.managesGPUs(on.Share.Node) {
		// There may be GPUs that Sluice cannot see, and then it is for the user to choose among them.
		return given.Without(func(name string) bool { return !jobenv.SelectsGPUs(name) })
	}
	return slices.Concat(cfg.gpuVariables(on.Share, gpus), jobenv.ForFractions(on.PartsOf(gpus), given))
}

// gpuVariables returns CUDA_VISIBLE_DEVICES and its like for a task. The vendors' libraries number only the cards that they can
// open, in the order of the bus. So where the others are hidden, the node's GPU 3 may be the step's GPU 0.
func (cfg *hostConfig) gpuVariables(share *hostpb.StepShare, gpus []int) jobenv.Env {
	view := gpuView{cards: cfg.cards(), held: cfg.heldGPUs(share.Node, share.Gres), byUUID: cfg.policy.GetGpusByUuid()}
	if cfg.hidesDevices && !cfg.emulated {
		if !cfg.managesGPUs(share.Node) {
			return nil
		}
		hidden := cfg.hiddenDevices(share.Node, share.Gres)
		view.fenced = true
		view.cards = slices.DeleteFunc(slices.Clone(view.cards), func(card *api.Gpu) bool {
			return slices.Contains(hidden, card.Device.GetFile())
		})
	}
	return view.variables(gpus)
}

// hookGPUVariables names a job's GPUs for a Prolog or an Epilog, which runs outside the fence and so sees every card.
func (cfg *hostConfig) hookGPUVariables(share *api.Share) jobenv.Env {
	view := gpuView{cards: cfg.cards(), held: cfg.heldGPUs(share.Node, share.Gres)}
	if len(view.held) == 0 {
		return nil
	}
	var numbers []string
	for _, gpu := range view.held {
		number := gpu.Index
		if at := view.find(gpu); at >= 0 {
			number = node.CardNumber(view.cards, at)
		}
		numbers = append(numbers, strconv.Itoa(number))
	}
	return append(view.variables(step.GPUs(share.Gres)), "SLURM_JOB_GPUS="+strings.Join(slices.Compact(numbers), ","))
}

// A gpuView is the GPUs as one process has them.
type gpuView struct {
	// cards are those of the machine's that it can open.
	cards  []*api.Gpu
	held   []step.HeldGPU
	fenced bool
	// byUUID is Flags=env_uuid.
	byUUID bool
}

// find returns a GPU's place among the cards, or -1 if it was not detected.
func (v gpuView) find(gpu step.HeldGPU) int {
	return slices.IndexFunc(v.cards, func(card *api.Gpu) bool { return node.IsCard(gpu.Device, card) })
}

// variables selects some of the held GPUs, and none of any other vendor's.
func (v gpuView) variables(gpus []int) (e jobenv.Env) {
	var nvidia, amd, hip, unknown []string
	for place, gpu := range v.held {
		at := v.find(gpu)
		switch {
		case !slices.Contains(gpus, gpu.Index):
		case at < 0:
			unknown = append(unknown, v.undetected(place))
		case v.cards[at].Vendor == api.GpuVendor_AMD:
			amd, hip = append(amd, v.name(at)), append(hip, strconv.Itoa(len(hip)))
		default:
			nvidia = append(nvidia, v.name(at))
		}
	}
	if len(unknown) > 0 && len(nvidia)+len(amd) == 0 {
		for _, name := range jobenv.GPUSelectors {
			e = append(e, name+"="+strings.Join(unknown, ","))
		}
		return e
	}
	sees := func(vendor api.GpuVendor) bool {
		return slices.ContainsFunc(v.cards, func(card *api.Gpu) bool { return card.Vendor == vendor })
	}
	if len(nvidia) > 0 {
		e = append(e, "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	}
	if sees(api.GpuVendor_NVIDIA) || len(gpus) == 0 && len(v.cards) > 0 {
		e = append(e, "CUDA_VISIBLE_DEVICES="+strings.Join(nvidia, ","))
	}
	if sees(api.GpuVendor_AMD) || len(gpus) == 0 && len(v.cards) > 0 {
		e = append(e, "ROCR_VISIBLE_DEVICES="+strings.Join(amd, ","))
	}
	if len(amd) > 0 && sees(api.GpuVendor_NVIDIA) {
		// Without this, HIP obeys CUDA_VISIBLE_DEVICES.
		e = append(e, "HIP_VISIBLE_DEVICES="+strings.Join(hip, ","))
	}
	return e
}

// name is how a card's library knows it. For NVIDIA that is a number, since many programs cannot read a UUID; but beside a MIG
// instance, which has no number, only UUIDs will do.
func (v gpuView) name(at int) string {
	card := v.cards[at]
	byUUID := v.byUUID || card.Vendor == api.GpuVendor_AMD || slices.ContainsFunc(v.cards, node.IsMIG)
	if byUUID && card.Uuid != "" {
		return card.Uuid
	}
	return strconv.Itoa(node.CardNumber(v.cards, at))
}

// undetected names a GPU that only the configuration knows of, or that has gone. Inside a fence, GPUs count from 0.
func (v gpuView) undetected(place int) string {
	switch gpu := v.held[place]; {
	case gpu.Device.GetUuid() != "":
		return gpu.Device.Uuid // its number may be another card's by now
	case v.fenced && gpu.Device.GetFile() != "":
		return strconv.Itoa(place)
	default:
		return strconv.Itoa(gpu.Index)
	}
}
