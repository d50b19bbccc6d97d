package sched

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

// plenty stands for no bound on a count of nodes, tasks or units.
const plenty = math.MaxInt32

// A shape is a request for resources as one partition reads it.
type shape struct {
	*api.Resources
	partition *partition
	bounds    nodeBounds
	// catalogue is the hardware that it was worked out for.
	catalogue *catalogue
	unit      api.AllocationUnit

	minNodes, maxNodes int
	// greedy asks for as many nodes as are free, up to maxNodes.
	greedy bool
	// tasks is the total, or 0 if each node simply has the least.
	tasks int
	// A node has from least to most tasks.
	least, most                     int
	cpusPerTask, minCPUs, coreTasks int
	memory                          int64
	whole, countMemory              bool
	gres                            []gresNeed
	// pooled is how many units the job needs in all, as with --gpus, and unitTasks the tasks that go with each.
	pooled, unitTasks int

	// suitable has the nodes that could hold a part of the job.
	suitable bitset.Set
	// constraints are tried in order: first with --prefer, then without.
	constraints []constraint
	required    bitset.Set
	// placed has each node's tasks, under an arbitrary distribution.
	placed map[int]int
	// largest is the most that one suitable node can take.
	largest room
	// flaw says why the partition cannot run it.
	flaw *flaw
}

// A gresNeed is the count of one generic resource on a node: perNode, perTask for each task, and the node's part of a pool.
type gresNeed struct {
	name, typ        string
	perNode, perTask int64
	pooled           bool
}

// shapeOf works a request out for a partition.
func (s *Scheduler) shapeOf(r *api.Resources, p *partition, bounds nodeBounds) *shape {
	policy := s.cfg.Scheduling
	sh := &shape{
		Resources: r, partition: p, bounds: bounds, catalogue: s.catalogued(), unit: policy.GetUnit(),
		tasks: count(r.Tasks), least: 1, most: plenty, memory: r.MemoryMib, countMemory: policy.GetCountMemory(),
		cpusPerTask: max(1, count(r.CpusPerTask)), minCPUs: count(r.MinCpusPerNode), coreTasks: count(r.TasksPerCore),
		whole:    r.Sharing == api.Sharing_SHARING_EXCLUSIVE || p.Exclusive || policy.GetUnit() == api.AllocationUnit_BY_NODE,
		minNodes: max(1, count(r.MinNodes)), maxNodes: cmp.Or(count(r.MaxNodes), plenty),
	}
	if sh.coreTasks == 0 && policy.GetOneTaskPerCore() {
		sh.coreTasks = 1
	}
	err := cmp.Or(s.checkLicenses(r), s.readGres(sh), s.readNodes(sh))
	if err != nil {
		sh.flaw = &flaw{err: err, severity: invalid}
		return sh
	}
	sh.countTasks()
	sh.capMemoryPerCPU(cmp.Or(p.Defaults.GetMaxMemoryPerCpuMib(), s.cfg.Jobs.GetDefaults().GetMaxMemoryPerCpuMib()))
	sh.findSuitable()
	sh.flaw = s.flawOf(sh)
	// The partition's bounds apply once the request is known to be sound without them.
	sh.maxNodes = min(sh.maxNodes, cmp.Or(bounds.most, plenty))
	sh.minNodes = max(sh.minNodes, min(sh.maxNodes, bounds.least))
	return sh
}

func count[N uint32 | uint64](n N) int { return int(min(n, plenty)) }

func (s *Scheduler) checkLicenses(r *api.Resources) *fault.Error {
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
			return fault.Hintf(fault.InvalidLicense, "the job asks for %d of licence %s, and the cluster has %d", max(license.Count, uint64(need[firstGres+i])), license.Name, total)
		}
	}
	return nil
}

// readGres turns the GPU options and --gres into needs.
func (s *Scheduler) readGres(sh *shape) *fault.Error {
	var pooled *api.GresRequest
	for _, g := range sh.Gres {
		if known := s.gresNames(); !slices.Contains(known, g.Name) {
			return fault.Unknown(fault.InvalidGres, "generic resource", g.Name, known)
		}
		need, n := gresNeed{name: g.Name, typ: g.Type}, int64(min(g.Count, 1<<46))
		switch {
		case n == 0:
			continue
		case g.Basis == api.GresBasis_GRES_PER_JOB && pooled != nil:
			return fault.Hintf(fault.InvalidGres, "only one resource can be counted for the whole job; ask for the others with --gres")
		case g.Basis == api.GresBasis_GRES_PER_JOB:
			pooled = g
			continue
		case g.Basis == api.GresBasis_GRES_PER_TASK:
			need.perTask = n
		case g.Basis == api.GresBasis_GRES_PER_SOCKET:
			need.perNode = n * int64(max(1, min(sh.SocketsPerNode, bitset.Limit)))
		default:
			need.perNode = n
		}
		sh.gres = append(sh.gres, need)
	}
	if pooled == nil && sh.TasksPerGpu > 0 && sh.gpus(1, 0) == 0 {
		pooled = &api.GresRequest{Name: job.GPU, Count: uint64(ceilDiv(max(1, sh.tasks), count(sh.TasksPerGpu)))}
	}
	if pooled != nil {
		sh.pool(pooled)
	}
	// A need of any type must leave the typed ones their units.
	slices.SortStableFunc(sh.gres, func(a, b gresNeed) int { return cmp.Compare(b.typ, a.typ) })
	return nil
}

// pool adds a count for the whole job. Beside a count for each node or task, it says how many of those there are.
func (sh *shape) pool(g *api.GresRequest) {
	total := count(g.Count)
	i := slices.IndexFunc(sh.gres, func(need gresNeed) bool { return need.name == g.Name })
	if i < 0 {
		sh.gres, sh.pooled = append(sh.gres, gresNeed{name: g.Name, typ: g.Type, pooled: true}), total
		sh.maxNodes = min(sh.maxNodes, max(total, sh.minNodes))
		sh.pooled = max(total, sh.minNodes)
		if per := count(sh.TasksPerGpu); per > 0 && (sh.tasks == 0 || sh.tasks == total*per) {
			sh.tasks, sh.unitTasks = 0, per
		}
		return
	}
	need := &sh.gres[i]
	need.typ = cmp.Or(need.typ, g.Type)
	if need.perNode > 0 {
		sh.minNodes = max(sh.minNodes, int(ceilDiv(int64(total), need.perNode)))
	} else {
		sh.tasks = max(sh.tasks, int(ceilDiv(int64(total), need.perTask)))
	}
}

func (s *Scheduler) gresNames() []string {
	names := append([]string{job.GPU}, s.cfg.GresTypes...)
	for _, group := range s.catalogued().groups {
		for _, g := range group.gres {
			names = append(names, g.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// readNodes reads the options that name nodes or their features.
func (s *Scheduler) readNodes(sh *shape) *fault.Error {
	required, err := s.lookUp(sh.Nodes)
	excluded, err2 := s.lookUp(sh.ExcludedNodes)
	if err = cmp.Or(err, err2); err != nil {
		return err
	}
	sh.required, sh.suitable = bitset.Of(required...), sh.partition.nodes.Minus(bitset.Of(excluded...))
	if both := sh.required.Intersect(bitset.Of(excluded...)); !both.Empty() {
		return fault.Hintf(fault.InvalidNode, "%s is in both --nodelist and --exclude", s.listOf(both))
	}
	named := sh.required.Count()
	switch {
	case named > 0 && sh.Distribution.GetNodes() == api.DistributionMethod_DISTRIBUTE_ARBITRARY:
		sh.placed = map[int]int{}
		sh.tasks = cmp.Or(sh.tasks, len(required))
		for task := range min(sh.tasks, hostlist.MaxHosts) {
			sh.placed[required[task%len(required)]]++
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

func (s *Scheduler) lookUp(list string) ([]int, *fault.Error) {
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	positions := make([]int, len(names))
	for i, name := range names {
		h := s.byName[name]
		if h == nil {
			return nil, fault.Unknown(fault.InvalidNode, "node", name, s.names())
		}
		positions[i] = h.index
	}
	return positions, nil
}

func (s *Scheduler) readFeatures(sh *shape) *fault.Error {
	all := s.everywhere
	must, err := parseConstraint(sh.Constraint, sh.catalogue.features, all)
	if err != nil {
		return err
	}
	if sh.Prefer != "" {
		// Slurm lets a preference stand in for the constraint.
		preferred, err := parseConstraint(sh.Prefer, sh.catalogue.features, all)
		if err != nil {
			err.Kind = "Invalid preferred feature specification"
			return err
		}
		sh.constraints = append(sh.constraints, preferred)
	}
	sh.constraints = append(sh.constraints, must)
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
	perNode := count(sh.TasksPerNode)
	if gpus := sh.gpus(0, 0); perNode == 0 && gpus > 0 {
		perNode = count(uint64(min(gpus, plenty)) * uint64(sh.TasksPerGpu))
	}
	if perNode == 0 {
		perNode = count(uint64(sh.TasksPerSocket) * uint64(sh.SocketsPerNode))
	}
	switch {
	case sh.unitTasks > 0:
		sh.least, sh.most = sh.unitTasks, cmp.Or(perNode, plenty)
	case sh.tasks == 0:
		sh.least = max(1, perNode)
		sh.most = sh.least
	default:
		sh.most = cmp.Or(perNode, plenty)
		sh.tasks = max(sh.tasks, sh.required.Count())
		sh.minNodes = max(min(sh.minNodes, sh.tasks), ceilDiv(sh.tasks, sh.most))
		sh.maxNodes = min(sh.maxNodes, sh.tasks)
	}
	sh.greedy = !sh.UseMinNodes && (sh.MaxNodes > sh.MinNodes && sh.MinNodes > 0 || sh.Spread && sh.tasks > 0)
}

// capMemoryPerCPU meets MaxMemPerCPU as Slurm does, by giving the job more CPUs.
func (sh *shape) capMemoryPerCPU(most int64) {
	switch {
	case most <= 0 || sh.memory <= most:
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_CPU:
		times := min(ceilDiv(sh.memory, most), bitset.Limit)
		sh.cpusPerTask, sh.memory = min(plenty, sh.cpusPerTask*int(times)), ceilDiv(sh.memory, times)
	case sh.MemoryBasis == api.MemoryBasis_MEMORY_PER_NODE:
		sh.minCPUs = max(sh.minCPUs, count(uint64(ceilDiv(sh.memory, most))))
	}
}

func (sh *shape) findSuitable() {
	var able bitset.Set
	for _, g := range sh.catalogue.groups {
		if !g.nodes.Overlaps(sh.suitable) || !sh.suits(g.kind) {
			continue
		}
		if r := sh.room(g.kind, sh.capped(g.capacity)); r.tasks > 0 {
			able = able.Union(g.nodes)
			sh.largest = room{max(sh.largest.tasks, r.tasks), max(sh.largest.units, r.units)}
		}
	}
	sh.suitable = sh.suitable.Intersect(able)
}

func (sh *shape) suits(k *kind) bool {
	l := k.spec.Layout
	return l.GetSockets() >= sh.SocketsPerNode && l.GetCoresPerSocket() >= sh.CoresPerSocket &&
		l.GetThreadsPerCore() >= sh.ThreadsPerCore && k.spec.TmpDiskMib >= sh.TmpDiskMib
}

// capped copies what is free, within MaxCPUsPerNode.
func (sh *shape) capped(free amounts) amounts {
	free = slices.Clone(free)
	if most := int64(sh.partition.MaxCpusPerNode); most > 0 {
		free[cpuCount] = min(free[cpuCount], most)
	}
	return free
}

// maxShapes bounds the shapes that are remembered.
const maxShapes = 4096

type shapeKey struct {
	resources *api.Resources
	partition *partition
	bounds    nodeBounds
}

// shapeIn returns a request's shape in a partition, for the hardware as it is.
func (s *Scheduler) shapeIn(r *api.Resources, t *terms) *shape {
	key := shapeKey{r, t.partition, t.nodeBounds}
	if sh := s.shapes[key]; sh != nil && sh.catalogue == s.catalogue {
		return sh
	}
	if len(s.shapes) >= maxShapes {
		clear(s.shapes)
	}
	s.shapes[key] = s.shapeOf(r, t.partition, t.nodeBounds)
	return s.shapes[key]
}
