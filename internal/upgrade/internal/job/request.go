package job

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// MinNodes is the fewest nodes that a request spells out.
func MinNodes(r *api.Resources) int {
	nodes := max(1, int(r.GetMinNodes()))
	if r.GetNodes() != "" {
		names, _ := hostlist.Expand(r.Nodes) // checked at submission
		slices.Sort(names)
		// A list of more nodes than the job may have is a choice among them.
		if named := len(slices.Compact(names)); r.MaxNodes == 0 || named <= int(r.MaxNodes) {
			nodes = max(nodes, named)
		}
	}
	if per := int(r.GetTasksPerNode()); per > 0 {
		nodes = max(nodes, (int(r.Tasks)+per-1)/per)
	}
	return nodes
}

// MinTasks is the number of tasks that a request states or implies on its fewest nodes.
func MinTasks(r *api.Resources) int {
	if r.GetTasks() > 0 {
		return int(r.Tasks)
	}
	tasks := MinNodes(r) * max(1, int(r.GetTasksPerNode()))
	for _, g := range r.GetGres() {
		if g.Name == GPU && g.Basis != api.GresBasis_GRES_PER_TASK {
			tasks = max(tasks, int(gresTotal(r, g))*int(r.TasksPerGpu))
		}
	}
	return tasks
}

// MinCPUs is the fewest CPUs that a request needs.
func MinCPUs(r *api.Resources) int {
	tasks := MinTasks(r)
	if r.GetOvercommit() {
		tasks = MinNodes(r)
	}
	return max(tasks*max(1, int(r.GetCpusPerTask())), MinNodes(r)*int(r.GetMinCpusPerNode()), GPUs(r)*int(r.GetCpusPerGpu()))
}

// GPUs is the fewest GPUs that a request needs.
func GPUs(r *api.Resources) int {
	// Options on different bases describe the same GPUs; those on one basis add up.
	var byBasis [api.GresBasis_GRES_PER_SOCKET + 1]uint64
	for _, g := range impliedGres(r) {
		if g.Name == GPU && g.Basis >= 0 && int(g.Basis) < len(byBasis) {
			byBasis[g.Basis] += gresTotal(r, g)
		}
	}
	return int(slices.Max(byBasis[:]))
}

// impliedGres adds to a request's generic resources the GPUs that --ntasks-per-gpu asks for by itself.
func impliedGres(r *api.Resources) []*api.GresRequest {
	per := uint64(r.GetTasksPerGpu())
	if per == 0 || slices.ContainsFunc(r.Gres, func(g *api.GresRequest) bool { return g.Name == GPU }) {
		return r.GetGres()
	}
	return append(slices.Clip(r.Gres), &api.GresRequest{Name: GPU, Count: (uint64(max(1, r.Tasks)) + per - 1) / per, Basis: api.GresBasis_GRES_PER_JOB})
}

// finest orders the bases from the one that says most about where the units go.
var finest = []api.GresBasis{api.GresBasis_GRES_PER_TASK, api.GresBasis_GRES_PER_NODE, api.GresBasis_GRES_PER_JOB, api.GresBasis_GRES_PER_SOCKET}

// Gres lists a request's generic resources so that they add up. Options on
// different bases describe the same units, so one basis stands for the others.
func Gres(r *api.Resources) []*api.GresRequest {
	all := impliedGres(r)
	if len(all) < 2 {
		return all
	}
	return slices.DeleteFunc(slices.Clone(all), func(g *api.GresRequest) bool {
		return slices.ContainsFunc(all, func(other *api.GresRequest) bool {
			return other.Name == g.Name && slices.Index(finest, other.Basis) < slices.Index(finest, g.Basis)
		})
	})
}

func gresTotal(r *api.Resources, g *api.GresRequest) uint64 {
	switch g.Basis {
	case api.GresBasis_GRES_PER_JOB:
		return g.Count
	case api.GresBasis_GRES_PER_TASK:
		return g.Count * uint64(MinTasks(r))
	case api.GresBasis_GRES_PER_SOCKET:
		return g.Count * uint64(MinNodes(r)) * uint64(max(1, r.SocketsPerNode))
	}
	return g.Count * uint64(MinNodes(r))
}
