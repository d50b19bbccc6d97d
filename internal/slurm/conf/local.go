package conf

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// Personal returns the configuration of a cluster whose one node is this
// machine, named after its host. The caller sets the owner.
func Personal(machine *api.Machine, hostname string) *api.Config {
	name, _, _ := strings.Cut(hostname, ".")
	if node.CheckName(name) != nil {
		name = "localhost"
	}
	spec := &api.NodeSpec{
		Name: name, Hostname: name, Address: loopback, Boards: 1, Weight: 1,
		Layout: proto.CloneOf(machine.Layout), MemoryMib: machine.MemoryMib,
		Gres: node.DetectedGres(machine.Gpus, machine.GpuSelection), DetectGpus: true,
	}
	c := defaults()
	c.Mode = api.Mode_PERSONAL
	c.Nodes = []*api.NodeSpec{spec}
	c.GresTypes = withGresTypes(nil, spec.Gres)
	if len(spec.Gres) > 0 {
		c.Accounting.Tres = []string{"gres/gpu"}
	}
	c.Accounting.StoreScripts = true
	c.Priority.Type = api.PriorityType_PRIORITY_BASIC
	c.NodePolicy.ReturnToService = 2
	partition, _ := NewPartition(c, "main") // the name is good
	partition.Nodes, partition.Default = name, true
	c.Partitions = []*api.Partition{partition}
	listSettings(c)
	return c
}

// Detect gives the node of a personal cluster the machine's CPUs and memory, where its file leaves them out. Its GPUs follow when
// its keeper registers.
func Detect(c *api.Config, machine *api.Machine) {
	for _, spec := range c.Nodes {
		if spec.DetectCpus {
			spec.Layout = proto.CloneOf(machine.Layout)
		}
		if spec.DetectMemory {
			spec.MemoryMib = machine.MemoryMib
		}
		if spec.DetectGpus {
			c.GresTypes = withGresTypes(c.GresTypes, node.DetectedGres(machine.Gpus, spec.GpuSelection))
		}
	}
	listSettings(c)
}

const loopback = "127.0.0.1"

// Emulate turns a site's configuration into one whose nodes are all hosted
// here: it names no other host, no program, and no device or folder of the
// site's. The caller sets the owner.
func Emulate(c *api.Config) {
	c.Mode = api.Mode_EMULATED
	for _, n := range c.Nodes {
		emulateNode(n)
	}
	if p := c.Power; p != nil {
		p.SuspendProgram, p.ResumeProgram, p.ResumeFailProgram = "", "", ""
	}
	for _, p := range c.Partitions {
		p.AllocNodes = "" // every job is submitted from this host
	}
	launch := c.Launch
	launch.Prolog, launch.Epilog = "", ""
	launch.TaskProlog, launch.TaskEpilog = "", ""
	launch.HealthCheck = ""
	launch.HealthCheckInterval, launch.TmpDir = 0, defaults().Launch.TmpDir
	c.Jobs.MailProgram, c.NodePolicy.RebootProgram = "", ""
	emulateHooks(c)
	c.NodePolicy.ReturnToService = 2
	listSettings(c)
}

func emulateNode(n *api.NodeSpec) {
	n.Address, n.Hostname = loopback, n.Name
	n.DetectCpus, n.DetectMemory, n.DetectGpus = false, false, false
	n.Unchecked, n.PrivateFolders = true, emulateFolders(n.PrivateFolders)
	for _, g := range n.Gres {
		for _, d := range g.Devices {
			d.File, d.MoreFiles = "", nil
		}
	}
}
