package sched

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/node"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/topology"
)

// machine is the hardware. A set of nodes holds their positions in hosts.
type machine struct {
	// hosts are the nodes, in host list order.
	hosts      []*host
	byName     map[string]*host
	partitions map[string]*partition
	everywhere bitset.Set
	// licenses counts those that are free.
	licenses amounts
	licensed []*api.Count
	// catalogue is nil after a node's hardware has changed.
	catalogue *catalogue
}

// A host is one node.
type host struct {
	index  int
	record *api.Node
	*kind
	free    amounts
	holds   []*hold
	windows []*window
}

type partition struct {
	*api.Partition
	nodes bitset.Set
	// network is nil if any nodes are as near as any others.
	network *topology.Network
}

// A kind is what decides whether a job suits a node.
type kind struct {
	spec                         *api.NodeSpec
	sockets, threads, socketCPUs int
	capacity                     amounts
	gres                         []gresKind
}

type gresKind struct {
	name, typ string
	// units is empty for a resource that is only counted.
	units bitset.Set
}

// A catalogue groups the nodes by their hardware, so that a request is tested once for each group.
type catalogue struct {
	groups   []group
	features map[string]bitset.Set
	// tiers has the nodes of each weight, lowest first.
	tiers []bitset.Set
}

type group struct {
	*kind
	nodes bitset.Set
}

func (m *machine) build(cfg *api.Config) {
	specs := slices.SortedFunc(slices.Values(cfg.Nodes), func(a, b *api.NodeSpec) int { return hostlist.Compare(a.Name, b.Name) })
	m.byName, m.partitions = map[string]*host{}, map[string]*partition{}
	m.everywhere = bitset.Range(0, len(specs))
	for i, spec := range specs {
		h := &host{index: i, record: &api.Node{Spec: spec}}
		m.equip(h, spec)
		m.hosts, m.byName[spec.Name] = append(m.hosts, h), h
	}
	networks := map[*api.Topology]*topology.Network{nil: nil}
	for _, p := range cfg.Partitions {
		t := topology.Of(cfg, p)
		if _, made := networks[t]; !made {
			networks[t] = topology.New(t, m.names())
		}
		m.partitions[p.Name] = &partition{Partition: p, network: networks[t], nodes: m.setOf(p.Nodes)}
	}
	total := make(amounts, firstGres)
	for _, license := range cfg.Licenses {
		total = append(total, int64(license.Count))
	}
	m.licenses, m.licensed = total, cfg.Licenses
}

// equip gives a node that holds nothing its hardware.
func (m *machine) equip(h *host, spec *api.NodeSpec) {
	h.kind = kindOf(spec)
	h.free = slices.Clone(h.capacity)
	m.catalogue = nil
}

func kindOf(spec *api.NodeSpec) *kind {
	l := spec.Layout
	k := &kind{
		spec: spec, sockets: int(l.GetSockets()), threads: max(1, int(l.GetThreadsPerCore())),
		socketCPUs: max(1, int(l.GetCoresPerSocket()*l.GetThreadsPerCore())),
		capacity:   amounts{int64(node.JobCPUs(spec)), max(0, spec.MemoryMib-spec.ReservedMemoryMib)},
	}
	next := map[string]int{}
	for _, g := range spec.Gres {
		i := k.gresIndex(g.Name, g.Type)
		if i < 0 {
			i = len(k.gres)
			k.gres, k.capacity = append(k.gres, gresKind{name: g.Name, typ: g.Type}), append(k.capacity, 0)
		}
		k.capacity[firstGres+i] += int64(g.Count)
		if (g.Name == job.GPU || len(g.Devices) > 0) && g.Count < bitset.Limit {
			first := next[g.Name]
			next[g.Name] += int(g.Count)
			k.gres[i].units = k.gres[i].units.Union(bitset.Range(first, next[g.Name]))
		}
	}
	return k
}

func (k *kind) gresIndex(name, typ string) int {
	return slices.IndexFunc(k.gres, func(g gresKind) bool { return g.name == name && g.typ == typ })
}

func (m *machine) names() []string {
	names := make([]string, len(m.hosts))
	for i, h := range m.hosts {
		names[i] = h.spec.Name
	}
	return names
}

// setOf returns the nodes of a host list, without any that are unknown.
func (m *machine) setOf(list string) (set bitset.Set) {
	names, _ := hostlist.Expand(list) // checked where it came in
	for _, name := range names {
		if h := m.byName[name]; h != nil {
			set.Add(h.index)
		}
	}
	return set
}

func (m *machine) listOf(set bitset.Set) string {
	var names []string
	for i := range set.All() {
		names = append(names, m.hosts[i].spec.Name)
	}
	return hostlist.Fold(names)
}

// catalogued returns the catalogue, which it makes again if the hardware has changed.
func (m *machine) catalogued() *catalogue {
	if m.catalogue != nil {
		return m.catalogue
	}
	c := &catalogue{features: map[string]bitset.Set{}}
	groups, weights := map[string]int{}, map[uint32]bitset.Set{}
	for _, h := range m.hosts {
		key := fmt.Sprint(h.sockets, h.socketCPUs, h.threads, h.capacity, h.gres, h.spec.TmpDiskMib)
		if _, ok := groups[key]; !ok {
			groups[key], c.groups = len(c.groups), append(c.groups, group{kind: h.kind})
		}
		c.groups[groups[key]].nodes.Add(h.index)
		addTo(weights, h.spec.Weight, h.index)
		for _, feature := range h.spec.Features {
			addTo(c.features, feature, h.index)
		}
	}
	for _, weight := range slices.Sorted(maps.Keys(weights)) {
		c.tiers = append(c.tiers, weights[weight])
	}
	m.catalogue = c
	return c
}

func addTo[K cmp.Ordered](sets map[K]bitset.Set, key K, member int) {
	set := sets[key]
	set.Add(member)
	sets[key] = set
}

// SetNode takes note of a node's hardware and state.
func (s *Scheduler) SetNode(n *api.Node) {
	h := s.byName[n.GetSpec().GetName()]
	if h == nil {
		return
	}
	h.record = n
	if n.Spec != h.spec {
		s.refit(h)
	}
}

// refit changes a node's hardware under the jobs that run there.
func (s *Scheduler) refit(h *host) {
	var runs []*run
	for len(h.holds) > 0 {
		runs = append(runs, h.holds[0].run)
		s.release(h.holds[0].run)
	}
	s.equip(h, h.record.Spec)
	for _, r := range runs {
		s.occupy(r)
	}
}
