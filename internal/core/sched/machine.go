package sched

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/topology"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// machine is the hardware. A set of nodes has their positions in nodeStates.
type machine struct {
	// nodeStates are the nodes, in host list order.
	nodeStates    []*nodeState
	byName        map[string]*nodeState
	partitions    map[string]*partition
	licenses      pool
	licensed      []*api.Count
	licenseByName map[string]int
	// open has the nodes with a free CPU, and usable those that take jobs.
	everywhere, open, usable bitset.Set
	idleCPUs                 int64
	// sharing has the nodes on which a job holds part of a GPU.
	sharing bitset.Set
	// seated has those on which a job lets others have its CPUs too.
	seated bitset.Set
	// userExclusiveUsages is the sum of the nodes' userExclusive.
	userExclusiveUsages int
	// total is all that is configured.
	total     job.Tres
	totalCPUs int64
	// declaredGres is GresTypes.
	declaredGres []string
	reachable    map[string]bool
	// served lists the nodes of each keeper's host.
	served map[string]bitset.Set
	// catalogue is nil after a node's hardware has changed.
	catalogue *catalogue
	// service goes up whenever usable changes.
	service uint64
}

// A nodeState is one node, with what is free on it now and later.
type nodeState struct {
	pool
	index  int
	record *api.Node
	*hardware
	freeCPUs bitset.Set
	// freeDevices has the free units of each of hardware.gres.
	freeDevices []bitset.Set
	// userExclusive counts the usages that admit no other user, as under --exclusive=user.
	userExclusive int
	// shared is set while usages may overlap, as a resumed job's can.
	shared bool
}

// hardware is what decides whether a job suits a node.
type hardware struct {
	spec                         *api.NodeSpec
	sockets, threads, socketCPUs int
	// cpus are those for jobs: all but what the node keeps for the system.
	cpus     bitset.Set
	capacity amounts
	gres     []gresKind
}

type gresKind struct {
	name, typ string
	// units is empty for a resource that is only counted.
	units bitset.Set
	// noConsume says that jobs only need the node to have enough.
	noConsume bool
}

type partition struct {
	*api.Partition
	nodes bitset.Set
	// network is nil if any nodes are as near as any others.
	network *topology.Network
	// mostCPUs is what its largest node has, as of the catalogue.
	mostCPUs int
	// factor is PriorityJobFactor over the highest.
	factor float64
	// head is the job that waits for resources, as of the last pass.
	head uint32
	// overdueReserved says that an overdue job has been given a backfill reservation in the present pass.
	overdueReserved bool
	// submitHosts is AllocNodes, once it has been needed.
	submitHosts map[string]bool
}

// A catalogue groups the nodes by their hardware, so that a request is tested once for each group.
type catalogue struct {
	groups   []group
	features map[string]bitset.Set
	// gresNames are the generic resources that a job may ask for, sorted.
	gresNames []string
	// tiers has the nodes of each weight, lowest first.
	tiers []bitset.Set
	// sets lets the many shapes that suit the same nodes share one set.
	sets map[string]bitset.Set
}

type group struct {
	*hardware
	nodes bitset.Set
}

func (m *machine) build(cfg *api.Config) {
	specs := slices.SortedFunc(slices.Values(cfg.Nodes), func(a, b *api.NodeSpec) int { return hostlist.Compare(a.Name, b.Name) })
	m.byName, m.partitions = make(map[string]*nodeState, len(specs)), map[string]*partition{}
	m.reachable, m.served = map[string]bool{}, map[string]bitset.Set{}
	m.open, m.usable = make(bitset.Set, ceilDiv(len(specs), 64)), make(bitset.Set, ceilDiv(len(specs), 64))
	m.seated = slices.Clone(m.open)
	m.everywhere, m.declaredGres = bitset.Range(0, len(specs)), cfg.GresTypes
	for i, spec := range specs {
		n := &nodeState{index: i, record: &api.Node{Spec: spec}}
		m.equip(n, spec)
		m.nodeStates, m.byName[spec.Name] = append(m.nodeStates, n), n
		m.total.Add(job.TresCPU, n.capacity[cpuCount])
		m.total.Add(job.TresMemory, n.capacity[memoryCount])
		m.total.Add(job.TresNode, 1)
		for _, g := range spec.Gres {
			m.total.AddGres(g.Name, g.Type, g.Count)
		}
	}
	m.totalCPUs = m.total.Get(job.TresCPU)
	highest := uint32(1)
	for _, p := range cfg.Partitions {
		highest = max(highest, p.PriorityJobFactor)
	}
	networks := map[*api.Topology]*topology.Network{nil: nil}
	sets := map[string]bitset.Set{} // many partitions have the same nodes
	for _, p := range cfg.Partitions {
		if _, known := sets[p.Nodes]; !known {
			sets[p.Nodes] = m.setOf(p.Nodes)
		}
		t := topology.Of(cfg, p)
		if _, made := networks[t]; !made {
			networks[t] = topology.New(t, m.names())
		}
		m.partitions[p.Name] = &partition{
			Partition: p, network: networks[t], nodes: sets[p.Nodes], factor: float64(p.PriorityJobFactor) / float64(highest),
		}
	}
	total := make(amounts, firstGres)
	m.licenseByName = map[string]int{}
	for i, license := range slices.Backward(cfg.Licenses) {
		m.licenseByName[license.Name] = i
	}
	for _, license := range cfg.Licenses {
		total = append(total, int64(license.Count))
		m.total.Add("license/"+license.Name, int64(license.Count))
	}
	m.licenses, m.licensed = newPool(total), cfg.Licenses
}

// equip gives a node with no jobs its hardware.
func (m *machine) equip(n *nodeState, spec *api.NodeSpec) {
	if n.hardware != nil {
		m.idleCPUs -= n.free[cpuCount]
	}
	n.hardware = hardwareOf(spec)
	n.pool = newPool(n.capacity)
	n.freeCPUs, n.freeDevices = n.cpus.Clone(), nil
	for _, g := range n.gres {
		n.freeDevices = append(n.freeDevices, g.units.Clone())
	}
	m.idleCPUs += n.free[cpuCount]
	m.open.Add(n.index)
	m.catalogue = nil
}

func hardwareOf(spec *api.NodeSpec) *hardware {
	l := spec.Layout
	k := &hardware{
		spec: spec, sockets: int(l.GetSockets()), threads: max(1, int(l.GetThreadsPerCore())),
		socketCPUs: max(1, int(l.GetCoresPerSocket()*l.GetThreadsPerCore())),
		cpus:       node.JobCPUSet(spec),
		capacity:   amounts{int64(node.JobCPUs(spec)), max(0, spec.MemoryMib-spec.ReservedMemoryMib)},
	}
	next := map[string]int{}
	for _, g := range spec.Gres {
		i := k.gresIndex(g.Name, g.Type)
		if i < 0 {
			i = len(k.gres)
			k.gres = append(k.gres, gresKind{name: g.Name, typ: g.Type, noConsume: g.NoConsume})
			k.capacity = append(k.capacity, 0)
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

// appendKey writes all that tells one kind of node from another.
func (k *hardware) appendKey(key []byte) []byte {
	for _, n := range [...]int64{int64(k.sockets), int64(k.socketCPUs), int64(k.threads), k.spec.TmpDiskMib, int64(len(k.gres))} {
		key = binary.AppendVarint(key, n)
	}
	for _, n := range k.capacity {
		key = binary.AppendVarint(key, n)
	}
	for _, word := range k.cpus {
		key = binary.AppendUvarint(key, word)
	}
	for _, g := range k.gres {
		key = fmt.Appendf(key, "%q%q%s;", g.name, g.typ, g.units.Hex(0))
	}
	for _, g := range k.spec.Gres {
		key = binary.AppendVarint(key, g.MemoryMib)
		for _, device := range g.Devices {
			key = binary.AppendVarint(key, device.MemoryMib)
		}
	}
	return key
}

// differs reports whether a node's description has changed. An equal copy must not throw the catalogue away.
func (k *hardware) differs(spec *api.NodeSpec) bool {
	return spec != k.spec && !proto.Equal(spec, k.spec)
}

func (k *hardware) gresIndex(name, typ string) int {
	return slices.IndexFunc(k.gres, func(g gresKind) bool { return g.name == name && g.typ == typ })
}

func (m *machine) names() []string {
	names := make([]string, len(m.nodeStates))
	for i, n := range m.nodeStates {
		names[i] = n.spec.Name
	}
	return names
}

// setOf returns the nodes of a host list, without any that are unknown.
func (m *machine) setOf(list string) (set bitset.Set) {
	names, _ := hostlist.Expand(list) // checked where it came in
	for _, name := range names {
		if n := m.byName[name]; n != nil {
			set.Add(n.index)
		}
	}
	return set
}

func (m *machine) listOf(set bitset.Set) string {
	var names []string
	for i := range set.All() {
		names = append(names, m.nodeStates[i].spec.Name)
	}
	return hostlist.Fold(names)
}

// catalogued returns the catalogue, which it makes again if the hardware has changed.
func (m *machine) catalogued() *catalogue {
	if m.catalogue != nil {
		return m.catalogue
	}
	c := &catalogue{features: map[string]bitset.Set{}, sets: map[string]bitset.Set{}}
	groups, weights := map[string]int{}, map[uint32]bitset.Set{}
	gresNames := map[string]bool{job.GPU: true}
	for _, name := range m.declaredGres {
		gresNames[name] = true
	}
	var key []byte
	for _, n := range m.nodeStates {
		key = n.appendKey(key[:0])
		if _, ok := groups[string(key)]; !ok {
			groups[string(key)], c.groups = len(c.groups), append(c.groups, group{hardware: n.hardware})
			for _, g := range n.gres {
				gresNames[g.name] = true
			}
		}
		c.groups[groups[string(key)]].nodes.Add(n.index)
		addTo(weights, n.spec.Weight, n.index)
		for _, feature := range n.spec.Features {
			addTo(c.features, feature, n.index)
		}
	}
	c.gresNames = slices.Sorted(maps.Keys(gresNames))
	for _, weight := range slices.Sorted(maps.Keys(weights)) {
		c.tiers = append(c.tiers, weights[weight])
	}
	for _, p := range m.partitions {
		p.mostCPUs = 0
		for _, g := range c.groups {
			if g.nodes.Overlaps(p.nodes) {
				p.mostCPUs = max(p.mostCPUs, int(g.capacity[cpuCount]))
			}
		}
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
	nd := s.byName[n.GetSpec().GetName()]
	if nd == nil {
		return
	}
	if n.Host != nd.record.Host {
		s.served[nd.record.Host].Remove(nd.index)
		addTo(s.served, n.Host, nd.index)
	}
	nd.record = n
	if nd.differs(n.Spec) {
		s.refit(nd)
	}
	s.updateService(nd)
}

// refit changes a node's hardware under the jobs that run there.
func (s *Scheduler) refit(n *nodeState) {
	s.memo.invalidate()
	s.memo.dropBackfills(0)
	var runs []*run
	for len(n.usages) > 0 {
		runs = append(runs, n.usages[0].run)
		s.release(n.usages[0].run)
	}
	s.equip(n, n.record.Spec)
	for _, r := range runs {
		s.occupy(r)
	}
}

// SetReachable says whether the leader can reach a host. Plan uses only such hosts; Fits does not care.
func (s *Scheduler) SetReachable(host string, ok bool) {
	s.reachable[host] = ok
	for i := range s.served[host].All() {
		s.updateService(s.nodeStates[i])
	}
}

func (s *Scheduler) updateService(n *nodeState) {
	usable := node.InService(n.record) && s.reachable[n.record.Host]
	if usable == s.usable.Has(n.index) {
		return
	}
	if usable {
		s.usable.Add(n.index)
	} else {
		s.usable.Remove(n.index)
	}
	s.service++
	s.memo.invalidate()
}
