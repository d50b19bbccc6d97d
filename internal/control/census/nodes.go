package census

import (
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/net/metrics"
)

// nodeState is the few states that the metrics tell apart.
type nodeState int

const (
	allocated nodeState = iota
	down
	drain
	idle
	mixed
)

var stateNames = [...]string{allocated: "allocated", down: "down", drain: "drain", idle: "idle", mixed: "mixed"}

func stateOf(n *api.Node) nodeState {
	switch state := node.StateOf(n); {
	case state.Base() == node.Down || state.Has(node.NotResponding):
		return down
	case state.Has(node.Drain):
		return drain
	case state.Base() == node.Allocated:
		return allocated
	case state.Base() == node.Mixed:
		return mixed
	}
	return idle
}

// group sums up some nodes: all of them, a partition's, or one.
type group struct {
	labels    []string
	nodes     [len(stateNames)]int
	all, held job.Tres
}

func groupOf(n *api.Node) *group {
	g := &group{labels: []string{"node", n.Spec.Name}, all: job.Offered(n.Spec)}
	g.nodes[stateOf(n)]++
	g.held.Add(job.TresCPU, int64(n.Use.GetCpus()))
	g.held.Add(job.TresMemory, n.Use.GetMemoryMib())
	for _, held := range n.Use.GetGres() {
		g.held.AddGres(held.Name, "", held.Count)
	}
	return g
}

func (g *group) add(other *group) {
	for state, count := range other.nodes {
		g.nodes[state] += count
	}
	addTo(&g.all, other.all)
	addTo(&g.held, other.held)
}

func (c Cluster) measureNodes(p *metrics.Page) {
	cluster, nodes, byName := &group{}, make([]*group, len(c.Nodes)), make(map[string]*group, len(c.Nodes))
	for i, n := range c.Nodes {
		nodes[i] = groupOf(n)
		byName[n.Spec.Name] = nodes[i]
		cluster.add(nodes[i])
	}
	measureGroups(p, "", "all nodes", cluster)
	c.measureGPUTypes(p)
	private := c.Config.GetJobs().GetPrivate()
	if !private.GetPartitions() {
		measureGroups(p, "partition_", "a partition's nodes", c.partitions(byName)...)
	}
	if !private.GetNodes() {
		// One series a node, and not one for each state, as there may be 10,000.
		p.Family("node_state", metrics.Gauge, "1, with a node's state as a label.")
		for _, n := range c.Nodes {
			p.Sample(1, "node", n.Spec.Name, "state", stateNames[stateOf(n)])
		}
		measureResources(p, "node_", "a node", nodes)
	}
}

func (c Cluster) partitions(nodes map[string]*group) (groups []*group) {
	for _, partition := range c.Config.Partitions {
		g := &group{labels: []string{"partition", partition.Name}}
		names, _ := hostlist.Expand(partition.Nodes) // it was checked when it was configured
		for _, name := range names {
			if n := nodes[name]; n != nil {
				g.add(n)
			}
		}
		groups = append(groups, g)
	}
	return groups
}

func measureGroups(p *metrics.Page, prefix, whose string, groups ...*group) {
	p.Family(prefix+"nodes", metrics.Gauge, "How many of "+whose+" are in each state.")
	for _, g := range groups {
		for state, count := range g.nodes {
			p.Sample(float64(count), append(slices.Clip(g.labels), "state", stateNames[state])...)
		}
	}
	measureResources(p, prefix, whose, groups)
}

func measureResources(p *metrics.Page, prefix, whose string, groups []*group) {
	for _, r := range resources {
		p.Family(prefix+r.name, metrics.Gauge, r.noun+" of "+whose+".")
		for _, g := range groups {
			p.Sample(r.in(g.all), g.labels...)
		}
		p.Family(prefix+"allocated_"+r.name, metrics.Gauge, r.noun+" that jobs hold, of "+whose+".")
		for _, g := range groups {
			p.Sample(r.in(g.held), g.labels...)
		}
	}
}

func (c Cluster) measureGPUTypes(p *metrics.Page) {
	type counts struct{ held, free, out int64 }
	types := map[string]counts{}
	for _, n := range c.Nodes {
		// Those of a node that is out of service are not free, though no job holds them.
		count := func(kind string, held, unheld int64) {
			sum := types[kind]
			sum.held += held
			if node.InService(n) {
				sum.free += unheld
			} else {
				sum.out += unheld
			}
			types[kind] = sum
		}
		for _, g := range n.Spec.Gres {
			if g.Name == node.GPU {
				count(g.Type, 0, int64(g.Count))
			}
		}
		for _, g := range n.Use.GetGres() {
			if g.Name == node.GPU {
				count(g.Type, int64(g.Count), -int64(g.Count))
			}
		}
	}
	p.Family("gpus_by_type", metrics.Gauge, "GPUs of each type that are allocated, idle, or idle on a node out of service.")
	for _, kind := range slices.Sorted(maps.Keys(types)) {
		p.Sample(float64(types[kind].held), "type", kind, "state", "allocated")
		p.Sample(float64(types[kind].free), "type", kind, "state", "idle")
		p.Sample(float64(types[kind].out), "type", kind, "state", "unavailable")
	}
}
