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

// site is the cluster's configuration, and how its nodes lie on this machine. It never changes.
type site struct {
	*api.Config
	launch   *api.LaunchPolicy
	cluster  jobenv.Cluster
	machine  *api.Machine
	nodes    map[string]*api.NodeSpec
	emulated bool
	// fenced says whether a job can be kept from the devices of others.
	fenced bool
	// address returns the IP address of this host.
	address func() string
}

func (k *Keeper) newSite(config *api.Config) *site {
	s := &site{
		Config: config, launch: cmp.Or(config.Launch, &api.LaunchPolicy{}), machine: k.Machine,
		cluster: jobenv.Cluster{Name: config.ClusterName, Home: k.Home, Bin: k.Bin},
		nodes:   make(map[string]*api.NodeSpec, len(config.Nodes)), emulated: config.Mode == api.Mode_EMULATED,
		fenced: k.cgroups.HidesDevices(),
	}
	for _, spec := range config.Nodes {
		s.nodes[spec.Name] = spec
	}
	s.address = sync.OnceValue(s.findAddress)
	return s
}

// findAddress takes NodeAddr, or else the first address that other hosts could reach. It asks no name server, which may hang.
func (s *site) findAddress() string {
	if s.Mode == api.Mode_SITE {
		if len(s.Nodes) > 0 && net.ParseIP(s.Nodes[0].Address) != nil {
			return s.Nodes[0].Address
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

func (s *site) killWait() time.Duration { return seconds(s.launch.KillWait) }

// kernelCPUs gives the kernel's number for each CPU of a node, or nil if those CPUs are made up.
func (s *site) kernelCPUs(layout *api.Layout) []int {
	actual, count := s.machine.GetLayout(), node.CPUs(layout)
	if s.emulated || count > len(s.machine.GetCpuIds()) {
		return nil
	}
	// A node may be declared with fewer cores or threads than it has.
	nested := layout.Sockets <= actual.Sockets && layout.CoresPerSocket <= actual.CoresPerSocket && layout.ThreadsPerCore <= actual.ThreadsPerCore
	ids := make([]int, count)
	for cpu := range ids {
		at := cpu
		if nested {
			core := node.SocketOf(layout, cpu)*int(actual.CoresPerSocket) + node.CoreOf(layout, cpu)%int(layout.CoresPerSocket)
			at = core*int(actual.ThreadsPerCore) + cpu%int(layout.ThreadsPerCore)
		}
		ids[cpu] = int(s.machine.CpuIds[at])
	}
	return ids
}

// realCPUs translates CPUs of a node for the kernel. It returns none if they are made up.
func realCPUs(ids []int, cpus bitset.Set) (kernel []int) {
	for cpu := range cpus.All() {
		if cpu < len(ids) {
			kernel = append(kernel, ids[cpu])
		}
	}
	return kernel
}

// devices lists the units of one of a node's generic resources. A unit with no device is nil.
func (s *site) devices(nodeName, name string) (units []*api.Device) {
	for _, g := range s.nodes[nodeName].GetGres() {
		if g.Name == name {
			units = append(units, g.Devices...)
			units = append(units, make([]*api.Device, min(bitset.Limit, g.Count-min(g.Count, uint64(len(g.Devices)))))...)
		}
	}
	return units
}

func (s *site) gpu(nodeName string, index int) *api.Device {
	if units := s.devices(nodeName, job.GPU); index < len(units) {
		return units[index]
	}
	return nil
}

// hidden lists the device files that someone who holds gres must not open.
func (s *site) hidden(nodeName string, gres []*api.GresShare) (files []string) {
	if s.emulated {
		return nil
	}
	held := map[string]bool{"": true}
	for _, g := range gres {
		units := s.devices(nodeName, g.Name)
		for _, i := range g.Indexes {
			if int(i) < len(units) {
				held[units[i].GetFile()] = true
			}
		}
	}
	for _, g := range s.nodes[nodeName].GetGres() {
		for _, device := range g.Devices {
			if !held[device.File] {
				files = append(files, device.File)
			}
		}
	}
	return files
}

// jobLimits is what a job is held to on one node.
func (s *site) jobLimits(j *api.Job, share *api.Share) cgroup.Limits {
	limits := cgroup.Limits{CPUs: realCPUs(s.kernelCPUs(share.Layout), share.Cpus), HiddenDevices: s.hidden(share.Node, share.Gres)}
	if j.Resources.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
		limits.Memory = share.MemoryMib << 20
	}
	return limits
}

// gpuVariables names a task's GPUs, given by the node's numbers, as the vendors' libraries count them in its step.
func (s *site) gpuVariables(share *hostpb.StepShare, gpus []int) jobenv.Env {
	cards := s.machine.GetGpus()
	if s.emulated {
		cards = nil
	}
	if len(gpus) == 0 {
		if len(cards) == 0 || s.fenced {
			return nil
		}
		return jobenv.Env{"CUDA_VISIBLE_DEVICES=", "ROCR_VISIBLE_DEVICES="}
	}
	if s.fenced {
		hidden := s.hidden(share.Node, share.Gres)
		cards = slices.DeleteFunc(slices.Clone(cards), func(card *api.Gpu) bool { return slices.Contains(hidden, card.Device.GetFile()) })
	}
	var nvidia, amd, unknown []string
	for _, index := range gpus {
		file := s.gpu(share.Node, index).GetFile()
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
		for _, name := range [...]string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"} {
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

func (s *site) seat(j *api.Job, launch *hostpb.NodeLaunch, layout *api.Layout) step.Binder {
	return step.Binder{
		Job: j, Spec: launch.Spec, Share: launch.Share, Layout: layout,
		KernelCPUs: s.kernelCPUs(layout), BlockSockets: s.Scheduling.GetBlockSockets(),
	}
}
