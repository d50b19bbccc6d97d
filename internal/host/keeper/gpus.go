package keeper

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// devices lists the units of one of a node's generic resources. A unit with no device is nil.
func (cfg *hostConfig) devices(nodeName, name string) (units []*api.Device) {
	for _, g := range cfg.nodes[nodeName].GetGres() {
		if g.Name == name {
			units = append(units, g.Devices...)
			bare := g.Count - min(g.Count, uint64(len(g.Devices)))
			units = append(units, make([]*api.Device, min(bitset.Limit, bare))...)
		}
	}
	return units
}

func (cfg *hostConfig) gpu(nodeName string, index int) *api.Device {
	if units := cfg.devices(nodeName, job.GPU); index < len(units) {
		return units[index]
	}
	return nil
}

// hiddenDevices lists the node's device files that a job or a step with these resources must not open.
func (cfg *hostConfig) hiddenDevices(nodeName string, gres []*api.GresShare) (files []string) {
	if cfg.emulated {
		return nil
	}
	held := map[string]bool{"": true}
	for _, g := range gres {
		units := cfg.devices(nodeName, g.Name)
		for _, i := range g.Indexes {
			if int(i) < len(units) {
				held[units[i].GetFile()] = true
			}
		}
	}
	for _, g := range cfg.nodes[nodeName].GetGres() {
		for _, device := range g.Devices {
			if !held[device.File] {
				files = append(files, device.File)
			}
		}
	}
	return files
}

// gpuVariables returns CUDA_VISIBLE_DEVICES and its like for a task, whose GPUs are given by the node's numbers. The vendors'
// libraries number only the cards that they can open, in the order of the bus. So where the others are hidden, the node's GPU 3
// may be the step's GPU 0.
func (cfg *hostConfig) gpuVariables(share *hostpb.StepShare, gpus []int) jobenv.Env {
	cards := cfg.machine.GetGpus()
	if cfg.emulated {
		cards = nil
	}
	if len(gpus) == 0 {
		if len(cards) == 0 || cfg.hidesDevices {
			return nil
		}
		return jobenv.Env{"CUDA_VISIBLE_DEVICES=", "ROCR_VISIBLE_DEVICES="}
	}
	if cfg.hidesDevices {
		hiddenDevices := cfg.hiddenDevices(share.Node, share.Gres)
		isHidden := func(card *api.Gpu) bool { return slices.Contains(hiddenDevices, card.Device.GetFile()) }
		cards = slices.DeleteFunc(slices.Clone(cards), isHidden)
	}
	var nvidia, amd, unknown []string
	for _, index := range gpus {
		file := cfg.gpu(share.Node, index).GetFile()
		at := slices.IndexFunc(cards, func(card *api.Gpu) bool { return card.Device.GetFile() == file })
		switch {
		case at < 0:
			unknown = append(unknown, strconv.Itoa(index))
		case cards[at].Vendor == api.GpuVendor_AMD:
			amd = append(amd, cmp.Or(cards[at].Uuid, ordinal(cards, at)))
		default:
			nvidia = append(nvidia, ordinal(cards, at))
		}
	}
	var e jobenv.Env
	if len(nvidia) > 0 {
		// Numbers and not UUIDs, which many programs cannot read; they need the order fixed.
		e = append(e, "CUDA_DEVICE_ORDER=PCI_BUS_ID", "CUDA_VISIBLE_DEVICES="+strings.Join(nvidia, ","))
	}
	if len(amd) > 0 {
		e = append(e, "ROCR_VISIBLE_DEVICES="+strings.Join(amd, ","))
	}
	if len(e) == 0 {
		for _, name := range jobenv.GPUSelectors {
			e = append(e, name+"="+strings.Join(unknown, ","))
		}
	}
	return e
}

// ordinal counts the cards of the same vendor that come before one.
func ordinal(cards []*api.Gpu, at int) string {
	n := 0
	for _, card := range cards[:at] {
		if card.Vendor == cards[at].Vendor {
			n++
		}
	}
	return strconv.Itoa(n)
}
