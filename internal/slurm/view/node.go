package view

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// Cluster is one answer to GetCluster, with its nodes and partitions linked.
type Cluster struct {
	*api.Cluster
	// Members are all the nodes, in host list order. Partitions are in the order of slurm.conf.
	Members    []*Node
	Partitions []*Partition
	byName     map[string]*Node
}

// Node is a node with its host and its partitions. Its Use is never nil.
type Node struct {
	*api.Node
	// HostRecord describes the host that serves the node. It is nil until one has registered.
	HostRecord *api.Host
	Partitions []string
}

// Partition is a partition and those of its nodes that were fetched, in host list order.
type Partition struct {
	*api.Partition
	Members []*Node
}

// NewCluster links the nodes, hosts and partitions of an answer to GetCluster.
func NewCluster(answer *api.Cluster) *Cluster {
	c := &Cluster{Cluster: answer, byName: make(map[string]*Node, len(answer.Nodes))}
	hosts := make(map[string]*api.Host, len(answer.Hosts))
	for _, host := range answer.Hosts {
		hosts[host.Name] = host
	}
	for _, record := range answer.Nodes {
		record.Use = cmp.Or(record.Use, &api.NodeUse{})
		n := &Node{Node: record, HostRecord: hosts[record.Host]}
		c.Members = append(c.Members, n)
		c.byName[n.Spec.Name] = n
	}
	for _, record := range answer.Config.GetPartitions() {
		p := &Partition{record, c.NodesIn(record.Nodes)}
		for _, n := range p.Members {
			n.Partitions = append(n.Partitions, p.Name)
		}
		c.Partitions = append(c.Partitions, p)
	}
	return c
}

// Node returns the node with a name, or nil.
func (c *Cluster) Node(name string) *Node { return c.byName[name] }

// GPUs returns how many GPUs n has, and how many of them are allocated.
func (n *Node) GPUs() (all, used int) {
	for _, g := range n.Spec.Gres {
		if g.Name == job.GPU {
			all += int(g.Count)
		}
	}
	for _, g := range n.Use.Gres {
		if g.Name == job.GPU {
			used += int(g.Count)
		}
	}
	return all, used
}

// NodesIn returns the nodes of a host list, sorted. The list must come from the controller, as errors are not reported.
func (c *Cluster) NodesIn(list string) (nodes []*Node) {
	names, _ := hostlist.Expand(list)
	hostlist.Sort(names)
	for _, name := range slices.Compact(names) {
		if n := c.byName[name]; n != nil {
			nodes = append(nodes, n)
		}
	}
	return nodes
}

// HiddenFrom reports whether listings leave p out unless asked: it is hidden, or
// closed to the user's groups. As in Slurm, root sees every partition.
func (p *Partition) HiddenFrom(uid uint32) bool {
	if uid == 0 {
		return false
	}
	if p.Hidden || len(p.AllowGroups) == 0 {
		return p.Hidden
	}
	groups, err := users.GroupsAmong(uid, p.AllowGroups)
	return err == nil && len(groups) == 0
}

// Status is UP, DOWN, DRAIN or INACTIVE.
func (p *Partition) Status() string { return strings.TrimPrefix(p.State.String(), "PARTITION_") }

// OverSubscribe is the partition's OverSubscribe setting: NO, YES:N or FORCE:N.
func (p *Partition) OverSubscribe() string {
	if p.JobsPerCpu == 0 || p.Exclusive || p.ExclusiveTopo {
		return "NO"
	}
	return format.Either(p.ForceSharing, "FORCE:", "YES:") + format.Int(p.JobsPerCpu)
}

// Preemption is the mode in force for a partition's jobs.
func (c *Cluster) Preemption(p *Partition) string {
	mode := cmp.Or(p.PreemptMode, c.Config.Scheduling.GetPreemptMode(), api.PreemptMode_PREEMPT_OFF)
	return strings.TrimPrefix(mode.String(), "PREEMPT_")
}

// Tres adds up the resources of nodes. If they are those of a partition p, it also counts the nodes,
// and bills by p's weights. p may be nil.
func (c *Cluster) Tres(nodes []*Node, p *Partition) job.Tres {
	var all, gres job.Tres
	for _, n := range nodes {
		all.Add(job.TresCPU, int64(n.CPUs()))
		all.Add(job.TresMemory, n.Spec.MemoryMib)
		for _, g := range n.Spec.Gres {
			gres.AddGres(g.Name, g.Type, g.Count)
		}
	}
	billing := float64(all.Get(job.TresCPU))
	if p != nil {
		all.Add(job.TresNode, int64(len(nodes)))
		if len(p.BillingWeights) > 0 {
			billing = 0
		}
		for _, w := range p.BillingWeights {
			billing += w.Weight * float64(all.Get(w.Tres)+gres.Get(w.Tres))
		}
	}
	all.Add(job.TresBilling, int64(billing))
	return append(all, gres...).Tracked(c.Config.Accounting.GetTres())
}

// TresUsed is what is allocated to jobs on a node.
func (c *Cluster) TresUsed(n *Node) (t job.Tres) {
	t.Add(job.TresCPU, int64(n.Use.Cpus))
	t.Add(job.TresMemory, n.Use.MemoryMib)
	for _, g := range n.Use.Gres {
		t.AddGres(g.Name, g.Type, g.Count)
	}
	return t.Tracked(c.Config.Accounting.GetTres())
}

// Reserved adds up the cores and CPUs of a reservation.
func (c *Cluster) Reserved(r *api.Reservation) (cores int, tres job.Tres) {
	if reservation.Partial(r) {
		for _, share := range r.Shares {
			cores += reservation.Cores(share).Count()
		}
		return cores, reservation.Held(r).Tracked(c.Config.Accounting.GetTres())
	}
	for _, n := range c.NodesIn(r.Nodes) {
		cores += node.Cores(n.Spec.Layout)
		tres.Add(job.TresCPU, int64(n.CPUs()))
	}
	return cores, tres
}

// HostList writes nodes as a host list.
func HostList(nodes []*Node) string { return hostlist.Fold(NodeNames(nodes)) }

// NodeNames lists the names of nodes.
func NodeNames(nodes []*Node) []string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.Spec.Name
	}
	return names
}

// CPUs is how many of n's CPUs jobs may use.
func (n *Node) CPUs() int { return node.JobCPUs(n.Spec) }

// SpareCPUs lists the CPUs that n keeps for the system, or nothing.
func (n *Node) SpareCPUs() string {
	return bitset.Range(0, node.CPUs(n.Spec.Layout)).Minus(node.JobCPUSet(n.Spec)).String()
}

// Hostname is the name of n's machine.
func (n *Node) Hostname() string { return cmp.Or(n.Spec.Hostname, n.Spec.Name) }

// Address is where n is reached.
func (n *Node) Address() string { return cmp.Or(n.Spec.Address, n.Hostname()) }

// Features lists n's features.
func (n *Node) Features() string { return strings.Join(n.Spec.Features, ",") }

// Gres writes n's generic resources, or nothing.
func (n *Node) Gres() string {
	return format.Join(n.gresKinds(), func(g *api.GresShare) string {
		return GresName(g.Name, g.Type) + format.Either(g.NoConsume, ":no_consume:", ":") + format.Int(g.Count)
	})
}

// gresKinds adds up n's entries by name and type.
func (n *Node) gresKinds() (kinds []*api.GresShare) {
	for _, g := range n.Spec.Gres {
		i := slices.IndexFunc(kinds, func(k *api.GresShare) bool { return k.Name == g.Name && k.Type == g.Type })
		if i < 0 {
			i = len(kinds)
			kinds = append(kinds, &api.GresShare{Name: g.Name, Type: g.Type, NoConsume: g.NoConsume})
		}
		kinds[i].Count += g.Count
	}
	return kinds
}

// GresUsed writes how much of each of n's generic resources is allocated, or nothing.
func (n *Node) GresUsed() string {
	return format.Join(n.gresKinds(), func(kind *api.GresShare) string {
		used := &api.GresShare{Name: kind.Name, Type: kind.Type}
		for _, g := range n.Use.Gres {
			if g.Name == kind.Name && g.Type == kind.Type {
				used.Count += g.Count
				used.Indexes = append(used.Indexes, g.Indexes...)
			}
		}
		return GresShare(used) + format.Either(used.Count == 0 && kind.Name == job.GPU, "(IDX:N/A)", "")
	})
}

// Exclusivity is the partition's Exclusive setting: TOPO, NODE, USER or NO.
func (p *Partition) Exclusivity() string {
	if p.ExclusiveTopo {
		return "TOPO"
	}
	return format.Either(p.Exclusive, "NODE", format.Either(p.ExclusiveUser, "USER", "NO"))
}

// State returns n's state.
func (n *Node) State() node.State { return node.StateOf(n.Node) }

// Tally counts nodes or CPUs by what they are doing.
type Tally struct {
	Allocated int
	Idle      int
	Other     int
	Total     int
}

// String writes allocated/idle/other/total.
func (t Tally) String() string {
	return format.Int(t.Allocated) + "/" + format.Int(t.Idle) + "/" + format.Int(t.Other) + "/" + format.Int(t.Total)
}

// CountNodes tallies nodes and their CPUs, as sinfo's %F and %C do.
func CountNodes(members []*Node) (nodes, cpus Tally) {
	for _, n := range members {
		state, free := n.State(), n.CPUs()-int(n.Use.Cpus)
		switch {
		case state.Busy():
			nodes.Allocated++
		case state.Unavailable():
			nodes.Other++
		default:
			nodes.Idle++
		}
		if state.Unavailable() || state.Has(node.Transit) {
			cpus.Other += free
		} else {
			cpus.Idle += free
		}
		nodes.Total++
		cpus.Total += n.CPUs()
		cpus.Allocated += int(n.Use.Cpus)
	}
	return nodes, cpus
}
