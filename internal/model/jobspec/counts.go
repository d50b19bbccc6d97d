package jobspec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// resolveNodeRange makes the least and most nodes agree with each other, and with a choice of sizes.
func resolveNodeRange(r *api.Resources) error {
	if r.MaxNodes > 0 && r.MaxNodes < r.MinNodes {
		return refusef("Maximum node count %d is less than minimum node count %d", r.MaxNodes, r.MinNodes)
	}
	if len(r.NodeCounts) == 0 {
		return nil
	}
	least, most := r.MinNodes, cmp.Or(r.MaxNodes, maxCount)
	r.NodeCounts = slices.DeleteFunc(slices.Compact(r.NodeCounts), func(n uint32) bool { return n < least || n > most })
	if len(r.NodeCounts) == 0 {
		return fault.Hintf("Node count specification invalid", "none of the sizes to choose from is from %d to %d", least, most)
	}
	r.MinNodes, r.MaxNodes = r.NodeCounts[0], r.NodeCounts[len(r.NodeCounts)-1]
	return nil
}

// FitArbitrary works out the tasks and nodes of a job or step whose distribution is arbitrary, so that its node list
// names the node of each task. It changes r, and does nothing under another distribution.
func FitArbitrary(r *api.Resources) error {
	listed, err := hostlist.Count(r.Nodes)
	switch {
	case err != nil:
		return fault.Hintf(fault.InvalidNode, "--nodelist: %v", err)
	case r.Distribution.GetNodes() != api.DistributionMethod_DISTRIBUTE_ARBITRARY:
		return nil
	case listed == 0:
		return fault.New("With Arbitrary distribution you need to specify a nodelist or hostfile with the -w option")
	case int(r.Tasks) > listed:
		return fault.Hintf("Too few NodeNames in Slurm Hostfile",
			"%d tasks need a node each, and the list has %d", r.Tasks, listed)
	}
	names, _ := hostlist.Expand(r.Nodes) // Count has read it
	r.Tasks = cmp.Or(r.Tasks, uint32(listed))
	r.Nodes = hostlist.Fold(names[:r.Tasks])
	setNodes(r, uint32(job.ListedNodes(r)))
	return nil
}

// FitNodesToTasks lowers the nodes of a job or step that has fewer tasks than nodes, and says so. It changes r.
func FitNodesToTasks(r *api.Resources) (notes []string) {
	if r.Tasks == 0 {
		return nil
	}
	nodes := r.MinNodes
	if r.MinNodes == 0 && r.MaxNodes == 0 {
		nodes = uint32(job.ListedNodes(r))
	}
	if r.Tasks >= nodes {
		return nil
	}
	setNodes(r, r.Tasks)
	return []string{fmt.Sprintf("can't run %d processes on %d nodes, setting nnodes to %d", r.Tasks, nodes, r.Tasks)}
}

// ImpliesTasks reports whether a request counts sockets, cores or threads, but not tasks.
func ImpliesTasks(r *api.Resources) bool {
	counted := r.Tasks > 0 || r.TasksPerNode > 0 || r.TasksPerGpu > 0 || job.CountGres(r, job.GPU).PerTask > 0
	return !counted && max(r.SocketsPerNode, r.CoresPerSocket, r.ThreadsPerCore) > 0
}

// ImplyTasks gives a job that counts sockets, cores or threads, but not tasks, one task for each thread that those come to
// on so many nodes. It changes r.
func ImplyTasks(r *api.Resources, nodes uint32) {
	if !ImpliesTasks(r) {
		return
	}
	tasks := uint64(nodes)
	for _, each := range []uint32{r.SocketsPerNode, r.CoresPerSocket, r.ThreadsPerCore} {
		tasks = min(tasks*uint64(max(1, each)), maxCount+1) // checkTotals refuses what is cut short
	}
	r.Tasks = uint32(tasks)
}

// fixedNodes is the number of nodes that a request spells out, or 0 if it leaves that open.
func fixedNodes(r *api.Resources) uint32 {
	switch {
	case r.GetMinNodes() == 0 && r.GetMaxNodes() == 0:
		return uint32(job.ListedNodes(r))
	case r.MaxNodes > r.MinNodes:
		return 0
	}
	return r.MinNodes
}

func setNodes(r *api.Resources, nodes uint32) {
	r.MinNodes, r.MaxNodes, r.NodeCounts = nodes, nodes, nil
}

// checkPlane refuses a plane distribution whose blocks of tasks run out before the last node.
func checkPlane(r *api.Resources) error {
	size := uint64(r.Distribution.GetPlaneSize())
	if r.Tasks > 0 && r.MinNodes > 1 && uint64(r.MinNodes-1)*size >= uint64(r.Tasks) {
		return fault.Hintf("Too few processes for the requested {plane,node} distribution",
			"%d tasks in blocks of %d do not reach %d nodes", r.Tasks, size, r.MinNodes)
	}
	return nil
}

// checkTotals refuses a job whose counts multiply to more than any cluster has. Whoever multiplies them later, by
// memory or by time, then stays within 64 bits.
func checkTotals(r *api.Resources) error {
	size := job.SizeOf(r)
	if max(size.Tasks, size.CPUs, size.GPUs) > maxCount {
		return fault.Hintf(fault.NodeConfiguration, "a job may come to at most %d tasks, CPUs or GPUs", maxCount)
	}
	for _, g := range r.Gres {
		if size.Units(r, g) >= job.Countless {
			return fault.Hintf(fault.NodeConfiguration, "a job must come to fewer than %d of %s", uint64(job.Countless), g.Name)
		}
	}
	return nil
}

// refusef returns a refusal whose words, which are Slurm's, have numbers in them.
func refusef(format string, args ...any) *fault.Error {
	return fault.New(fault.Kind(fmt.Sprintf(format, args...)))
}
