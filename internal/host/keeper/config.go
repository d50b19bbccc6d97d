package keeper

import (
	"cmp"
	"net"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// hostConfig is the cluster's configuration as this host needs it: the order's api.Config, and how its nodes map onto this
// machine. It never changes; a new configuration replaces it whole.
type hostConfig struct {
	*api.Config
	policy            *api.LaunchPolicy
	cluster           jobenv.Cluster
	machine           *api.Machine
	nodes             map[string]*api.NodeSpec
	emulated, unbound bool
	// formerCards are the device files of the GPUs that the machine has had.
	formerCards []string
	// hidesDevices says whether cgroups can keep a job from the devices of others.
	hidesDevices bool
	// address returns the IP address of this host.
	address func() string
	// hostsFile returns the path of what emulated jobs see as /etc/hosts.
	hostsFile func() string
}

func (k *Keeper) newConfig(config *api.Config) *hostConfig {
	cfg := &hostConfig{
		Config: config, policy: cmp.Or(config.Launch, &api.LaunchPolicy{}), machine: k.host.Machine,
		formerCards: k.gpus.former,
		cluster:     jobenv.Cluster{Name: config.ClusterName, Home: k.Home, Bin: k.Bin},
		nodes:       make(map[string]*api.NodeSpec, len(config.Nodes)), emulated: config.Mode == api.Mode_EMULATED,
		hidesDevices: k.cgroups.HidesDevices(),
	}
	for _, spec := range config.Nodes {
		cfg.nodes[spec.Name], cfg.unbound = spec, cfg.unbound || spec.Unbound
	}
	cfg.address = sync.OnceValue(cfg.findAddress)
	cfg.hostsFile = sync.OnceValue(func() string { return k.writeHostsFile(config.Nodes) })
	k.sweepFolders(cfg)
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

// kernelCPUs gives the kernel's number for each CPU of a node. It returns nil if the node is emulated or unbound, or has
// more CPUs
// than the machine, and then tasks are not bound.
func (cfg *hostConfig) kernelCPUs(layout *api.Layout) []int {
	actual, count := cfg.machine.GetLayout(), node.CPUs(layout)
	if cfg.emulated || cfg.unbound || count > len(cfg.machine.GetCpuIds()) {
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

func (cfg *hostConfig) binder(j *api.Job, launch *hostpb.NodeLaunch, layout *api.Layout) step.Binder {
	return step.Binder{
		Job: j, Spec: launch.Spec, Share: launch.Share, Layout: layout,
		KernelCPUs: cfg.kernelCPUs(layout), BlockSockets: cfg.Scheduling.GetBlockSockets(),
	}
}
