package sched

import (
	"encoding/binary"
	"fmt"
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
	// nodeStates are the configuration's nodes, in host list order, and then the dynamic ones (dynamic.go).
	nodeStates []*nodeState
	dynamicNodes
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
	// total is all that the cluster has.
	total     job.Tres
	totalCPUs int64
	// declaredGres is GresTypes.
	declaredGres []string
	reachable    map[string]bool
	// served lists the nodes of each keeper's host.
	served map[string]bitset.Set
	inventory
	// dormant has the nodes that are not powered up, and asleep those of them that nothing is waking.
	dormant, asleep bitset.Set
	// unwoken has those that are down because they did not power up in time.
	unwoken bitset.Set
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
	// key is all that tells one kind of node from another.
	key string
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
	// absent has the names in its host list that are not the configuration's nodes. Dynamic nodes may take them.
	absent map[string]bool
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

func (m *machine) build(cfg *api.Config) {
	specs := slices.SortedFunc(slices.Values(cfg.Nodes), func(a, b *api.NodeSpec) int { return hostlist.Compare(a.Name, b.Name) })
	m.byName, m.partitions = make(map[string]*nodeState, len(specs)), map[string]*partition{}
	m.reachable, m.served = map[string]bool{}, map[string]bitset.Set{}
	m.declaredGres, m.configured = cfg.GresTypes, len(specs)
	m.inventory.init()
	for _, spec := range specs {
		m.install(m.newSlot(), spec)
	}
	highest := uint32(1)
	for _, p := range cfg.Partitions {
		highest = max(highest, p.PriorityJobFactor)
	}
	read := map[string]*partition{} // many partitions have the same nodes
	for _, p := range cfg.Partitions {
		if read[p.Nodes] == nil {
			read[p.Nodes] = &partition{}
			read[p.Nodes].nodes, read[p.Nodes].absent = m.readList(p.Nodes)
		}
		m.partitions[p.Name] = &partition{
			Partition: p, nodes: read[p.Nodes].nodes.Clone(), absent: read[p.Nodes].absent,
			factor: float64(p.PriorityJobFactor) / float64(highest),
		}
	}
	m.wire(cfg)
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

// wire gives each partition its network.
func (m *machine) wire(cfg *api.Config) {
	networks := map[*api.Topology]*topology.Network{nil: nil}
	for _, p := range m.partitions {
		t := topology.Of(cfg, p.Partition)
		if _, made := networks[t]; !made {
			networks[t] = topology.New(t, m.names())
		}
		p.network = networks[t]
	}
}

// newSlot makes room for one more node. The sets that searches read by the word grow with it.
func (m *machine) newSlot() *nodeState {
	n := &nodeState{index: len(m.nodeStates)}
	if n.index%64 == 0 {
		m.open, m.usable, m.seated = append(m.open, 0), append(m.usable, 0), append(m.seated, 0)
	}
	m.nodeStates = append(m.nodeStates, n)
	return n
}

// install puts a node in a slot, out of service.
func (m *machine) install(n *nodeState, spec *api.NodeSpec) {
	*n = nodeState{index: n.index, record: &api.Node{Spec: spec}}
	m.byName[spec.Name] = n
	m.everywhere.Add(n.index)
	m.equip(n, spec)
}

// unequip takes the hardware of a node with no jobs out of every count.
func (m *machine) unequip(n *nodeState) {
	m.idleCPUs -= n.free[cpuCount]
	m.open.Remove(n.index)
	m.count(n, -1)
}

// count adds a node's hardware to the totals and the inventory (1), or takes it out (-1).
func (m *machine) count(n *nodeState, sign int64) {
	m.total.Add(job.TresCPU, sign*n.capacity[cpuCount])
	m.total.Add(job.TresMemory, sign*n.capacity[memoryCount])
	m.total.Add(job.TresNode, sign)
	var gres job.Tres
	for _, g := range n.spec.Gres {
		gres.AddGres(g.Name, g.Type, g.Count)
	}
	for _, amount := range gres {
		m.total.Add(amount.Name, sign*amount.Count)
	}
	m.totalCPUs += sign * n.capacity[cpuCount]
	m.stock(n, sign)
}

// equip gives a node with no jobs its hardware.
func (m *machine) equip(n *nodeState, spec *api.NodeSpec) {
	if n.hardware != nil {
		m.unequip(n)
	}
	n.setHardware(spec)
	m.idleCPUs += n.free[cpuCount]
	m.open.Add(n.index)
	m.count(n, 1)
}

// setHardware gives a node its hardware, all of it free.
func (n *nodeState) setHardware(spec *api.NodeSpec) {
	n.hardware = hardwareOf(spec)
	n.pool = newPool(n.capacity)
	n.freeCPUs, n.freeDevices = n.cpus.Clone(), nil
	for _, g := range n.gres {
		n.freeDevices = append(n.freeDevices, g.units.Clone())
	}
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
	k.key = string(k.appendKey(make([]byte, 0, 64)))
	return k
}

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

// names has an empty one for each slot that is vacant.
func (m *machine) names() []string {
	names := make([]string, len(m.nodeStates))
	for i, n := range m.nodeStates {
		names[i] = n.spec.Name
	}
	return names
}

// setOf returns the nodes of a host list, without any that are unknown.
func (m *machine) setOf(list string) bitset.Set {
	set, _ := m.readList(list)
	return set
}

// readList is setOf that also returns the unknown names.
func (m *machine) readList(list string) (set bitset.Set, absent map[string]bool) {
	names, _ := hostlist.Expand(list) // checked where it came in
	for _, name := range names {
		if n := m.byName[name]; n != nil {
			set.Add(n.index)
		} else if absent == nil {
			absent = map[string]bool{name: true}
		} else {
			absent[name] = true
		}
	}
	return set, absent
}

func (m *machine) listOf(set bitset.Set) string {
	var names []string
	for i := range set.All() {
		names = append(names, m.nodeStates[i].spec.Name)
	}
	if set.Max() >= m.configured {
		hostlist.Sort(names)
	}
	return hostlist.Fold(names)
}

// SetNode takes note of a node's hardware and state.
func (s *Scheduler) SetNode(n *api.Node) {
	nd := s.byName[n.GetSpec().GetName()]
	if nd == nil && n.Dynamic == nil {
		return
	}
	if nd == nil {
		nd = s.addNode(n.Spec)
		s.hardwareChanged()
	}
	if n.Host != nd.record.Host {
		s.unserve(nd)
		addTo(s.served, n.Host, nd.index)
	}
	s.setRecord(nd, n)
	if nd.differs(n.Spec) {
		s.refit(nd)
		s.joinPartitions(nd)
	}
	s.updateService(nd)
}

func (m *machine) unserve(n *nodeState) {
	if m.served[n.record.Host].Remove(n.index); m.served[n.record.Host].Empty() {
		delete(m.served, n.record.Host)
	}
}

// hardwareChanged throws away all that was worked out for the nodes as they were.
func (s *Scheduler) hardwareChanged() {
	s.memo.invalidate()
	s.memo.dropBackfills(0)
	s.measure()
}

// measure gives the ranker the size of the cluster.
func (s *Scheduler) measure() {
	s.ranker = ranker{s.cfg.Priority, s.cfg.Jobs.GetFirstId(), slices.Clone(s.total), s.totalCPUs, max(1, len(s.byName))}
}

// refit changes a node's hardware under the jobs that run there.
func (s *Scheduler) refit(n *nodeState) {
	s.memo.dropBackfills(0)
	defer s.hardwareChanged()
	runs := s.lift(n)
	s.equip(n, n.record.Spec)
	for _, r := range runs {
		s.occupy(r)
	}
}

// lift releases the runs that hold some of a node, for the caller to put back.
func (s *Scheduler) lift(n *nodeState) (runs []*run) {
	for len(n.usages) > 0 {
		runs = append(runs, n.usages[0].run)
		s.release(n.usages[0].run)
	}
	return runs
}

// SetReachable says whether the leader can reach a host. Plan uses only such hosts; Fits does not care.
func (s *Scheduler) SetReachable(host string, ok bool) {
	if s.reachable[host] = ok; !ok {
		delete(s.reachable, host)
	}
	for i := range s.served[host].All() {
		s.updateService(s.nodeStates[i])
	}
}

func (s *Scheduler) updateService(n *nodeState) {
	s.notePower(n)
	usable := node.InService(n.record) && (s.reachable[n.record.Host] || s.dormant.Has(n.index))
	unwoken := !usable && n.record.Reason == node.ResumeFailed
	if usable == s.usable.Has(n.index) && unwoken == s.unwoken.Has(n.index) {
		return
	}
	if s.unwoken.Remove(n.index); unwoken {
		s.unwoken.Add(n.index)
	}
	if usable {
		s.usable.Add(n.index)
	} else {
		s.usable.Remove(n.index)
	}
	s.service++
	s.memo.invalidate()
}
