package keeper

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// hostConfig is the cluster's configuration as this host needs it: the order's api.Config, and how its nodes map onto this
// machine. It never changes; a new configuration replaces it whole.
type hostConfig struct {
	*api.Config
	policy   *api.LaunchPolicy
	cluster  jobenv.Cluster
	machine  *api.Machine
	nodes    map[string]*api.NodeSpec
	emulated bool
	// hidesDevices says whether cgroups can keep a job from the devices of others.
	hidesDevices bool
	// address returns the IP address of this host.
	address func() string
}

func (k *Keeper) newConfig(config *api.Config) *hostConfig {
	cfg := &hostConfig{
		Config: config, policy: cmp.Or(config.Launch, &api.LaunchPolicy{}), machine: k.Machine,
		cluster: jobenv.Cluster{Name: config.ClusterName, Home: k.Home, Bin: k.Bin},
		nodes:   make(map[string]*api.NodeSpec, len(config.Nodes)), emulated: config.Mode == api.Mode_EMULATED,
		hidesDevices: k.cgroups.HidesDevices(),
	}
	for _, spec := range config.Nodes {
		cfg.nodes[spec.Name] = spec
	}
	cfg.address = sync.OnceValue(cfg.findAddress)
	return cfg
}

// findAddress takes NodeAddr, or else the first address that other hosts could reach. It asks no name server, which may hang.
func (cfg *hostConfig) findAddress() string {
	if cfg.Mode == api.Mode_SITE {
		if len(cfg.Nodes) > 0 && net.ParseIP(cfg.Nodes[0].Address) != nil {
			return cfg.Nodes[0].Address
		}
		all, _ := net.InterfaceAddrs() // with none, there is only loopback
		for _, address := range all {
			if network, ok := address.(*net.IPNet); ok && network.IP.IsGlobalUnicast() {
				return network.IP.String()
			}
		}
	}
	return "127.0.0.1"
}

func (cfg *hostConfig) killWait() time.Duration { return seconds(cfg.policy.KillWait) }

// kernelCPUs gives the kernel's number for each CPU of a node. It returns nil if the node is emulated or has more CPUs than the
// machine, and then tasks are not bound.
func (cfg *hostConfig) kernelCPUs(layout *api.Layout) []int {
	actual, count := cfg.machine.GetLayout(), node.CPUs(layout)
	if cfg.emulated || count > len(cfg.machine.GetCpuIds()) {
		return nil
	}
	// A node may be declared with fewer cores or threads than it has.
	nested := layout.Sockets <= actual.Sockets && layout.CoresPerSocket <= actual.CoresPerSocket &&
		layout.ThreadsPerCore <= actual.ThreadsPerCore
	ids := make([]int, count)
	for cpu := range ids {
		at := cpu
		if nested {
			core := node.SocketOf(layout, cpu)*int(actual.CoresPerSocket) + node.CoreOf(layout, cpu)%int(layout.CoresPerSocket)
			at = core*int(actual.ThreadsPerCore) + cpu%int(layout.ThreadsPerCore)
		}
		ids[cpu] = int(cfg.machine.CpuIds[at])
	}
	return ids
}

// realCPUs translates CPUs of a node into the kernel's numbers, given the result of kernelCPUs.
func realCPUs(ids []int, cpus bitset.Set) (kernel []int) {
	for cpu := range cpus.All() {
		if cpu < len(ids) {
			kernel = append(kernel, ids[cpu])
		}
	}
	return kernel
}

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

// jobLimits is what a job is held to on one node.
func (cfg *hostConfig) jobLimits(j *api.Job, share *api.Share) cgroup.Limits {
	limits := cgroup.Limits{
		CPUs: realCPUs(cfg.kernelCPUs(share.Layout), share.Cpus), HiddenDevices: cfg.hiddenDevices(share.Node, share.Gres),
	}
	if j.Resources.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
		limits.Memory = share.MemoryMib << 20
	}
	return limits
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

func (cfg *hostConfig) binder(j *api.Job, launch *hostpb.NodeLaunch, layout *api.Layout) step.Binder {
	return step.Binder{
		Job: j, Spec: launch.Spec, Share: launch.Share, Layout: layout,
		KernelCPUs: cfg.kernelCPUs(layout), BlockSockets: cfg.Scheduling.GetBlockSockets(),
	}
}
