package job

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// InvalidTimeMin refuses a --time-min that is over the job's time limit, or its partition's.
const InvalidTimeMin fault.Kind = "Invalid time-min specification (exceeds job's time or other limits)"

// MaxNodeCounts bounds the sizes in a choice of node counts, each of which the scheduler may have to try.
const MaxNodeCounts = 256

// Counts are the numbers of nodes and tasks that a request states, or that its generic resources imply.
type Counts struct {
	// MinNodes leaves --nodelist aside. It is at least 1, and the others are 0 if they are open.
	MinNodes, Tasks, TasksPerNode uint64
}

// CountsOf works out a request's counts. If its options disagree, which jobspec refuses, the larger count stands.
func CountsOf(r *api.Resources) Counts {
	n := Counts{MinNodes: uint64(max(1, r.GetMinNodes())), Tasks: uint64(r.GetTasks()), TasksPerNode: uint64(r.GetTasksPerNode())}
	for _, g := range r.GetGres() {
		c := CountGres(r, g.Name)
		onNode := c.OnEachNode(r)
		if onNode > 0 {
			n.MinNodes = max(n.MinNodes, ceilDiv(c.Total, onNode))
		}
		if c.PerTask > 0 {
			n.Tasks = max(n.Tasks, ceilDiv(c.Total, c.PerTask))
		}
		switch {
		case n.TasksPerNode > 0 || onNode == 0:
		case c.PerTask > 0:
			n.TasksPerNode = max(1, onNode/c.PerTask)
		case g.Name == GPU:
			n.TasksPerNode = product(onNode, uint64(r.TasksPerGpu))
		}
	}
	return n
}

// Size is the least that a request comes to: its nodes, and its tasks, CPUs and GPUs on so many nodes.
// None is above Countless.
type Size struct{ Nodes, Tasks, CPUs, GPUs uint64 }

// SizeOf works out a request's size.
func SizeOf(r *api.Resources) (s Size) {
	n, gres := CountsOf(r), Gres(r)
	s.Nodes = max(n.MinNodes, requiredNodes(r))
	if n.TasksPerNode > 0 {
		s.Nodes = max(s.Nodes, ceilDiv(n.Tasks, n.TasksPerNode))
	}
	s.Tasks = n.Tasks
	if s.Tasks == 0 {
		s.Tasks = max(product(s.Nodes, max(1, n.TasksPerNode)), product(CountGres(r, GPU).Total, uint64(r.GetTasksPerGpu())))
	}
	for _, g := range gres {
		if g.Name == GPU {
			s.GPUs = sum(s.GPUs, s.Units(r, g))
		}
	}
	counted := s.Tasks
	if r.GetOvercommit() {
		counted = s.Nodes
	}
	s.CPUs = max(
		product(counted, uint64(max(1, r.GetCpusPerTask()))),
		product(s.Nodes, uint64(r.GetMinCpusPerNode())),
		product(s.GPUs, uint64(r.GetCpusPerGpu())))
	return s
}

// Units is what one of the generic resources of r, whose size is s, comes to over the whole job.
func (s Size) Units(r *api.Resources, g *api.GresRequest) uint64 {
	switch g.Basis {
	case api.GresBasis_GRES_PER_JOB:
		if CountGres(r, g.Name).Total == 0 {
			return max(g.Count, s.Nodes) // they are implied by --ntasks-per-gpu, and each node needs one
		}
		return min(g.Count, Countless)
	case api.GresBasis_GRES_PER_TASK:
		return product(g.Count, s.Tasks)
	}
	return product(GresOnNode(g, 0, r.SocketsPerNode), s.Nodes)
}

// requiredNodes is how many nodes --nodelist makes a job take.
func requiredNodes(r *api.Resources) uint64 {
	named := uint64(ListedNodes(r))
	if most := uint64(r.GetMaxNodes()); most > 0 && named > most {
		return 0 // the list is a choice
	}
	return named
}

// ListedNodes is how many different nodes --nodelist names.
func ListedNodes(r *api.Resources) int {
	if r.GetNodes() == "" {
		return 0
	}
	names, _ := hostlist.Expand(r.Nodes) // checked at submission
	slices.Sort(names)
	return len(slices.Compact(names))
}

// MinNodes is the fewest nodes that a request spells out.
func MinNodes(r *api.Resources) int { return int(SizeOf(r).Nodes) }

// MinTasks is the number of tasks that a request states or implies on its fewest nodes.
func MinTasks(r *api.Resources) int { return int(SizeOf(r).Tasks) }

// MinCPUs is the fewest CPUs that a request needs.
func MinCPUs(r *api.Resources) int { return int(SizeOf(r).CPUs) }

// MinCPUsPerNode is the fewest CPUs that a request asks of each node.
func MinCPUsPerNode(r *api.Resources) uint64 {
	tasks := uint64(max(1, r.GetTasksPerNode()))
	if r.GetOvercommit() || r.GetTasks() == 1 {
		tasks = 1
	}
	return max(uint64(r.GetMinCpusPerNode()), tasks*uint64(max(1, r.GetCpusPerTask())))
}

// GPUs is the fewest GPUs that a request needs.
func GPUs(r *api.Resources) int { return int(SizeOf(r).GPUs) }

// LicensesText writes counts as they were typed: matlab,ansys:3.
func LicensesText(counts []*api.Count) string {
	items := make([]string, len(counts))
	for i, c := range counts {
		items[i] = c.Name
		if c.Count != 1 || c.TypedOne {
			items[i] += ":" + strconv.FormatUint(c.Count, 10)
		}
	}
	return strings.Join(items, ",")
}
