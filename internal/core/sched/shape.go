package sched

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// unbounded stands for no bound on a count of nodes, tasks or units.
const unbounded = math.MaxInt32

// A shape is a request for resources as one partition reads it.
type shape struct {
	*api.Resources
	partition *partition
	bounds    nodeBounds
	// catalogue is the hardware that it was worked out for.
	catalogue *catalogue
	unit      api.AllocationUnit

	minNodes, maxNodes int
	// spares is how many of those are held to replace the others.
	spares int
	// greedy asks for as many nodes as are free, up to maxNodes.
	greedy bool
	// tasks is the total, or 0 if each node simply has the least.
	tasks int
	// A node has from least to most tasks.
	least, most                     int
	cpusPerTask, minCPUs, coreTasks int
	memory                          int64
	// maxCPUMemory is MaxMemPerCPU, or 0.
	maxCPUMemory int64
	// maxCPUs, unless 0, is the most that the job may hold on a node.
	maxCPUs                           int64
	whole, userExclusive, countMemory bool
	// sharing is the request's in this partition. jobsPerCPU, unless 0, is how many jobs may have each of its CPUs.
	sharing    api.Sharing
	jobsPerCPU uint32
	// ownsLeaves is --exclusive=topo, on a network. bound is --gres-flags=enforce-binding, where that could matter.
	ownsLeaves, bound bool
	gres              []gresNeed
	// explicit names the generic resources that whole nodes do not bring with them.
	explicit []string
	// fraction is how much of each GPU it needs, or nil for all. stacks lets several be on one GPU.
	fraction *api.GpuFraction
	stacks   bool
	// pooled is how many units the job needs in all, as with --gpus, and unitTasks the tasks that go with each.
	pooled, unitTasks int
	licenses          amounts

	// suitable has the nodes that could hold a part of the job.
	suitable bitset.Set
	// constraints are tried in order: first with --prefer, then without.
	constraints        []constraint
	required, excluded bitset.Set
	// forScript has the nodes with the features of --batch.
	forScript bitset.Set
	// placed has each node's tasks, under an arbitrary distribution.
	placed map[int]int
	// largest is the most that one suitable node can take.
	largest portion
	// These are lower bounds on the free CPUs that it needs in all, and on one node.
	fewestCPUs, nodeCPUs int64
	// failed is the last search that found it no place.
	failed failure
	// blocker says why the partition cannot run it.
	blocker *blocker
	// service is the machine's count at which outage was worked out.
	service uint64
	outage  *blocker
}

// A gresNeed is the count of one generic resource on a node: perNode, perTask for each task, and the node's part of a pool.
type gresNeed struct {
	name, typ        string
	perNode, perTask int64
	pooled           bool
	// perSocket is added to perNode for each socket that the job's CPUs need beyond those that it asks for.
	perSocket int64
}

// shapeProbes is the least that it costs to work out a shape.
const shapeProbes = 50

// shapeOf works a request out for a partition.
func (s *placer) shapeOf(r *api.Resources, p *partition, bounds nodeBounds) *shape {
	s.charge(shapeProbes + len(r.Licenses) + len(s.catalogued().groups)*(1+len(r.Gres)) + len(s.nodeStates)/64)
	spares, r := count(r.SpareNodes), job.WithSpares(r)
	policy, counts := s.cfg.Scheduling, job.CountsOf(r)
	sh := &shape{
		Resources: r, partition: p, bounds: bounds, catalogue: s.catalogued(), unit: policy.GetUnit(), service: s.service - 1,
		tasks: count(counts.Tasks), least: 1, most: unbounded, memory: r.MemoryMib, countMemory: policy.GetCountMemory(),
		cpusPerTask: max(1, count(r.CpusPerTask)), minCPUs: count(r.MinCpusPerNode), coreTasks: count(r.TasksPerCore),
		explicit: s.cfg.ExplicitGres,
		licenses: s.licenseAmounts(r.Licenses), spares: spares,
		minNodes: count(counts.MinNodes), maxNodes: cmp.Or(count(r.MaxNodes), unbounded),
	}
	if sh.coreTasks == 0 && policy.GetOneTaskPerCore() {
		sh.coreTasks = 1
	}
	err := cmp.Or(s.checkLicenses(r), s.readGres(sh), s.readNodes(sh))
	if err != nil {
		sh.blocker = &blocker{reason: reasonBadConstraints, err: err, severity: invalid}
		if err.Kind == fault.InvalidLicense { // the cluster has fewer than when the job was submitted
			sh.blocker.reason = reasonLicenses
		}
		return sh
	}
	sh.readSharing(policy)
	sh.countTasks()
	sh.capMemoryPerCPU(cmp.Or(p.Defaults.GetMaxMemoryPerCpuMib(), s.cfg.Jobs.GetDefaults().GetMaxMemoryPerCpuMib()))
	sh.findSuitable()
	sh.blocker = s.blockerOf(sh)
	// The partition's bounds apply once the request is known to be sound without them.
	sh.maxNodes = min(sh.maxNodes, cmp.Or(bounds.most, unbounded))
	sh.minNodes = max(sh.minNodes, min(sh.maxNodes, bounds.least))
	sh.fewestCPUs = int64(max(sh.tasks, sh.minNodes*sh.least)) * int64(sh.cpusPerTask)
	sh.nodeCPUs = max(int64(sh.minCPUs), int64(sh.least)*int64(sh.cpusPerTask))
	if r.Overcommit {
		sh.fewestCPUs, sh.nodeCPUs = int64(sh.minNodes), 1
	}
	if sh.whole {
		sh.nodeCPUs = max(sh.nodeCPUs, sh.smallestNode())
	}
	// It may have more CPUs than are free: those of other jobs, or those that a node keeps for the system.
	if sh.jobsPerCPU > 0 || job.SparesCPUs(r) {
		sh.fewestCPUs, sh.nodeCPUs = 0, 0
	}
	return sh
}

// readSharing works out what the job keeps from others, and what it lets them have too.
func (sh *shape) readSharing(policy *api.SchedulingPolicy) {
	p, asked := sh.partition, sh.Sharing
	sh.sharing = job.SharingIn(sh.Resources, p.Partition)
	topo := sh.sharing == api.Sharing_SHARING_EXCLUSIVE_TOPO
	// Under OverSubscribe=FORCE a job that asks for whole nodes has all their CPUs, but not to itself.
	sh.whole = topo || sh.sharing == api.Sharing_SHARING_EXCLUSIVE || sh.unit == api.AllocationUnit_BY_NODE ||
		asked == api.Sharing_SHARING_EXCLUSIVE || asked == api.Sharing_SHARING_EXCLUSIVE_TOPO
	sh.userExclusive = asked == api.Sharing_SHARING_EXCLUSIVE_USER || p.ExclusiveUser
	isolated := p.network != nil && p.network.Isolates()
	if sh.sharing == api.Sharing_SHARING_OVERSUBSCRIBE && p.JobsPerCpu > 1 && !isolated {
		sh.jobsPerCPU = p.JobsPerCpu
	}
	sh.ownsLeaves = topo && p.network != nil
	enforced := sh.GresBinding == api.Choice_YES || sh.GresBinding == api.Choice_UNSTATED && policy.GetEnforceBinding()
	sh.bound = enforced && !sh.whole && slices.ContainsFunc(sh.gres, func(need gresNeed) bool { return need.name == job.GPU })
}

func (sh *shape) smallestNode() int64 {
	cpus := int64(unbounded)
	for _, g := range sh.catalogue.groups {
		if g.nodes.Overlaps(sh.suitable) {
			cpus = min(cpus, g.capacity[cpuCount])
		}
	}
	return cpus
}

// narrowed returns a shape that keeps within an account's limits on nodes and on CPUs per node, of which
// 0 is none. If it then fits nowhere the shape stays as it is, and the account book gives the reason.
func (s *placer) narrowed(sh *shape, nodes, cpus int64) *shape {
	if sh.blocker != nil || cpus <= 0 && (nodes <= 0 || int64(sh.maxNodes) <= nodes) {
		return sh
	}
	narrow := *sh
	narrow.maxCPUs, narrow.largest, narrow.service, narrow.failed = cpus, portion{}, s.service-1, failure{}
	if nodes > 0 {
		narrow.maxNodes = int(min(int64(sh.maxNodes), nodes))
	}
	narrow.findSuitable()
	if s.choose(&query{shape: &narrow, among: s.everywhere, idle: true}) == nil {
		return sh
	}
	return &narrow
}

func count[N uint32 | uint64](n N) int { return int(min(n, unbounded)) }

func (s *placer) checkLicenses(r *api.Resources) *fault.Error {
	need := s.licenseAmounts(r.Licenses)
	for _, license := range r.Licenses {
		i := s.licenseIndex(license.Name)
		if i < 0 {
			var names []string
			for _, known := range s.licensed {
				names = append(names, known.Name)
			}
			return fault.Unknown(fault.InvalidLicense, "licence", license.Name, names)
		}
		if total := s.licensed[i].Count; max(license.Count, uint64(need[firstGres+i])) > total {
			return fault.Hintf(fault.InvalidLicense, "the job asks for %d of licence %s, and the cluster has %d",
				max(license.Count, uint64(need[firstGres+i])), license.Name, total)
		}
	}
	return nil
}

// maxGresKinds bounds the generic resources of one job, as each is counted on every node that is tried.
const maxGresKinds = 64

// readGres turns the GPU options and --gres into needs.
func (s *placer) readGres(sh *shape) *fault.Error {
	if len(sh.Gres) > maxGresKinds {
		return fault.Hintf(fault.InvalidGres, "a job may ask for %d generic resources, not %d", maxGresKinds, len(sh.Gres))
	}
	for _, g := range sh.Gres {
		if known := sh.catalogue.gresNames; !slices.Contains(known, g.Name) && g.Name != job.MPS {
			return fault.Unknown(fault.InvalidGres, "generic resource", g.Name, known)
		}
	}
	for _, g := range job.Gres(sh.Resources) {
		need, n := gresNeed{name: g.Name, typ: g.Type}, int64(min(job.GresOnNode(g, 1, sh.SocketsPerNode), 1<<46))
		switch {
		case g.Basis == api.GresBasis_GRES_PER_JOB && sh.pooled > 0:
			return fault.Hintf(fault.InvalidGres,
				"only one resource can be counted for the whole job; ask for the others with --gres")
		case g.Basis == api.GresBasis_GRES_PER_JOB:
			need.pooled = true
			sh.pool(count(g.Count))
		case g.Basis == api.GresBasis_GRES_PER_TASK:
			need.perTask = n
		case g.Basis == api.GresBasis_GRES_PER_SOCKET:
			need.perNode, need.perSocket = n, int64(min(g.Count, 1<<32))
		default:
			need.perNode = n
		}
		if g.Fraction != nil {
			sh.fraction, sh.stacks = g.Fraction, job.Stacks(g)
		}
		sh.gres = append(sh.gres, need)
	}
	// A need of any type must leave the typed ones their units.
	slices.SortStableFunc(sh.gres, func(a, b gresNeed) int { return cmp.Compare(b.typ, a.typ) })
	return nil
}

// pool sets a count of units for the whole job, of which each node has at least one.
func (sh *shape) pool(total int) {
	sh.pooled = max(total, sh.minNodes)
	sh.maxNodes = min(sh.maxNodes, sh.pooled)
	if per := count(sh.TasksPerGpu); per > 0 && (sh.tasks == 0 || sh.tasks == total*per) {
		sh.tasks, sh.unitTasks = 0, per
	}
}

// readNodes reads the options that name nodes or their features.
func (s *placer) readNodes(sh *shape) *fault.Error {
	required, err := s.lookUp(sh.Nodes)
	excluded, err2 := s.lookUp(sh.ExcludedNodes)
	if s.cfg.Pilots && err2 != nil { // the nodes to stay off may not be here
		excluded, err2 = slices.Collect(s.setOf(sh.ExcludedNodes).All()), nil
	}
	err = cmp.Or(err, err2)
	if err != nil {
		return err
	}
	s.charge((len(required) + len(excluded)) / 8)
	avoided, _ := s.lookUp(sh.AvoidedNodes) // one may have left the cluster, and that must not strand the job
	sh.excluded = bitset.Of(append(avoided, excluded...)...)
	sh.required, sh.suitable = bitset.Of(required...), sh.partition.nodes.Minus(sh.excluded)
	if both := sh.required.Intersect(sh.excluded); !both.Empty() {
		return fault.Hintf(fault.InvalidNode, "%s is in both --nodelist and --exclude", s.listOf(both))
	}
	named := sh.required.Count()
	switch {
	case named > 0 && sh.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY:
		sh.placed = map[int]int{}
		sh.tasks = cmp.Or(sh.tasks, len(required))
		// The tasks go round the list.
		tasks := min(sh.tasks, hostlist.MaxHosts)
		perNode := make([]int, len(s.nodeStates))
		for i, position := range required[:min(tasks, len(required))] {
			perNode[position] += ceilDiv(tasks-i, len(required))
		}
		for position := range sh.required.All() {
			if perNode[position] > 0 {
				sh.placed[position] = perNode[position]
			}
		}
		sh.required = bitset.Of(required[:min(sh.tasks, len(required))]...)
		sh.minNodes, sh.maxNodes = len(sh.placed), len(sh.placed)
	case named > sh.maxNodes:
		// More nodes were named than are wanted: any of them will do.
		sh.required, sh.suitable = nil, sh.suitable.Intersect(sh.required)
	default:
		sh.minNodes = max(sh.minNodes, named)
	}
	return s.readFeatures(sh)
}

// spareNames is how far a job's host list may exceed the cluster's number of CPUs.
const spareNames = 1 << 16

// A lookup is a host list with the positions of its nodes, or with what is wrong with it.
type lookup struct {
	list      string
	positions []int
	err       *fault.Error
}

// lookUp returns the positions of a host list's nodes. It remembers the last two lists,
// so that a job's --nodelist and --exclude are read once however many partitions it names.
func (s *placer) lookUp(list string) ([]int, *fault.Error) {
	if list == "" {
		return nil, nil
	}
	recent := &s.scratch.lookups
	if recent[0].list != list {
		recent[0], recent[1] = recent[1], recent[0]
	}
	if recent[0].list != list {
		recent[0].list = list
		recent[0].positions, recent[0].err = s.positionsOf(list)
	}
	return recent[0].positions, recent[0].err
}

func (s *placer) positionsOf(list string) ([]int, *fault.Error) {
	// A few bytes can stand for a million names. Only a list of one name for each task is longer than the cluster.
	most := s.totalCPUs + spareNames
	if n, _ := hostlist.Count(list); int64(n) > most {
		return nil, fault.Hintf(fault.InvalidNode, "the host list has %d names, and on this cluster a job's may have %d", n, most)
	}
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	positions := make([]int, len(names))
	for i, name := range names {
		nd := s.byName[name]
		if nd == nil {
			return nil, fault.Unknown(fault.InvalidNode, "node", name, s.names())
		}
		positions[i] = nd.index
	}
	return positions, nil
}

func (s *placer) readFeatures(sh *shape) *fault.Error {
	all := s.everywhere
	s.charge((len(sh.Constraint) + len(sh.Prefer) + len(sh.BatchFeatures)) * (1 + len(all)/32))
	parse := func(text string) (constraint, *fault.Error) {
		return parseConstraint(text, sh.catalogue.features, all, s.cfg.Pilots)
	}
	must, err := parse(sh.Constraint)
	if err != nil {
		return err
	}
	if sh.Prefer != "" {
		// Slurm lets a preference stand in for the constraint.
		preferred, err := parse(sh.Prefer)
		if err != nil {
			err.Kind = "Invalid preferred feature specification"
			return err
		}
		sh.constraints = append(sh.constraints, preferred)
	}
	sh.constraints = append(sh.constraints, must)
	if sh.BatchFeatures != "" {
		script, err := parse(sh.BatchFeatures)
		if err != nil {
			return err
		}
		sh.forScript = script.choices[0]
	}
	counted := 0
	for _, q := range must.quotas {
		counted += q.count
	}
	if sh.MinNodes == 0 {
		sh.minNodes = max(sh.minNodes, counted)
	}
	return nil
}

// countTasks settles how many tasks a node may have, and what that means for the count of nodes.
func (sh *shape) countTasks() {
	perNode := count(job.CountsOf(sh.Resources).TasksPerNode)
	if perNode == 0 {
		perNode = count(uint64(sh.TasksPerSocket) * uint64(sh.SocketsPerNode))
	}
	switch {
	case sh.unitTasks > 0:
		sh.least, sh.most = sh.unitTasks, cmp.Or(perNode, unbounded)
	case sh.tasks == 0:
		sh.least = max(1, perNode)
		sh.most = sh.least
	default:
		sh.most = cmp.Or(perNode, sh.tasksOfNodeGPUs())
		sh.tasks = max(sh.tasks, sh.required.Count())
		sh.minNodes = max(min(sh.minNodes, sh.tasks), ceilDiv(sh.tasks, sh.most))
		sh.maxNodes = min(sh.maxNodes, sh.tasks)
	}
	if sh.tasks > 0 && sh.TasksPerNode > 0 && sh.placed == nil {
		// As in Slurm, each node has the CPUs for all of --ntasks-per-node, even if fewer tasks land there.
		sh.minCPUs = max(sh.minCPUs, count(job.MinCPUsPerNode(sh.Resources)))
	}
	// A total of GPUs goes on as few nodes as hold it, whatever the range.
	sh.greedy = !sh.UseMinNodes && (sh.MaxNodes > sh.MinNodes && sh.MinNodes > 0 && sh.pooled == 0 || sh.Spread && sh.tasks > 0)
}

// tasksOfNodeGPUs is how many tasks the CPUs that go with one node's GPUs hold. If the job cannot have enough nodes at that
// rate there is no such bound, and it gets more CPUs for each GPU.
func (sh *shape) tasksOfNodeGPUs() int {
	tasks := count(job.CountGres(sh.Resources, job.GPU).OnEachNode(sh.Resources) * uint64(sh.CpusPerGpu))
	if tasks == 0 || sh.Overcommit || sh.whole || sh.placed != nil ||
		ceilDiv(sh.tasks, tasks) > min(sh.maxNodes, sh.suitable.Count()) {
		return unbounded
	}
	return tasks
}

// capMemoryPerCPU meets MaxMemPerCPU as Slurm does, by giving the job more CPUs.
func (sh *shape) capMemoryPerCPU(most int64) {
	sh.maxCPUMemory = most
	switch {
	case most <= 0 || sh.memory <= most:
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_CPU:
		times := min(ceilDiv(sh.memory, most), bitset.Limit)
		sh.cpusPerTask, sh.memory = min(unbounded, sh.cpusPerTask*int(times)), ceilDiv(sh.memory, times)
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_NODE:
		sh.minCPUs = max(sh.minCPUs, count(uint64(ceilDiv(sh.memory, most))))
	}
}

// leastCPUs is the fewest CPUs that the job holds on one kind of node. Under MaxMemPerCPU, --mem=0 takes those that go with
// all the node's memory, or else it would be a way round that limit.
func (sh *shape) leastCPUs(k *hardware) int {
	if sh.maxCPUMemory > 0 && sh.wantsAllMemory() {
		return max(sh.minCPUs, count(uint64(ceilDiv(k.capacity[memoryCount], sh.maxCPUMemory))))
	}
	return sh.minCPUs
}

func (sh *shape) findSuitable() {
	able := make(bitset.Set, len(sh.suitable))
	for _, g := range sh.catalogue.groups {
		if !g.nodes.Overlaps(sh.suitable) || !sh.suits(g.hardware) {
			continue
		}
		if r := sh.portionIn(g.hardware, sh.inFractions(g.hardware, sh.mostOf(g.hardware))); r.tasks > 0 {
			setBits(able, g.nodes)
			sh.largest = portion{max(sh.largest.tasks, r.tasks), max(sh.largest.units, r.units)}
		}
	}
	sh.suitable = sh.catalogue.shared(sh.suitable.Intersect(able))
}

func (sh *shape) suits(k *hardware) bool {
	l := k.spec.Layout
	return l.GetSockets() >= sh.SocketsPerNode && l.GetCoresPerSocket() >= sh.CoresPerSocket &&
		l.GetThreadsPerCore() >= sh.ThreadsPerCore && k.spec.TmpDiskMib >= sh.TmpDiskMib
}

// capped copies what is free, within MaxCPUsPerNode when the partition already uses some.
func (sh *shape) capped(free amounts, used int64) amounts {
	free = slices.Clone(free)
	if most := int64(sh.partition.MaxCpusPerNode); most > 0 {
		free[cpuCount] = min(free[cpuCount], most-used)
	}
	return free
}

// maxSharedSets bounds what the catalogue keeps for requests that have come and gone.
const maxSharedSets = 1024

func (c *catalogue) shared(set bitset.Set) bitset.Set {
	key := set.Hex(0)
	if known, ok := c.sets[key]; ok {
		return known
	}
	if len(c.sets) < maxSharedSets {
		c.sets[key] = set
	}
	return set
}

func (need gresNeed) String() string {
	if need.typ == "" {
		return need.name
	}
	return fmt.Sprintf("%s:%s", need.name, need.typ)
}
