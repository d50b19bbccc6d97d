package job

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// MaxNodeCounts bounds the sizes in a choice of node counts, each of which the scheduler may have to try.
const MaxNodeCounts = 256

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

// GPUBinding is how a request binds its tasks to GPUs, as --tres-bind writes it, or nothing.
func GPUBinding(r *api.Resources) string {
	if r.GetGpuBind() != "" {
		return TresGPU + ":" + r.GpuBind
	}
	var each uint64
	for _, g := range r.GetGres() {
		if g.Name == GPU && g.Basis == api.GresBasis_GRES_PER_TASK {
			each += g.Count
		}
	}
	if each == 0 {
		return ""
	}
	return TresGPU + ":per_task:" + strconv.FormatUint(each, 10)
}

// Exclusive says whom a request keeps off its nodes, in Slurm's word.
func Exclusive(r *api.Resources) string {
	switch r.GetSharing() {
	case api.Sharing_SHARING_EXCLUSIVE:
		return "NODE"
	case api.Sharing_SHARING_EXCLUSIVE_USER:
		return "USER"
	}
	return "NO"
}

// OverSubscribe says whether a request offers to share its CPUs, in Slurm's word.
func OverSubscribe(r *api.Resources) string {
	if r.GetSharing() == api.Sharing_SHARING_OVERSUBSCRIBE {
		return "YES"
	}
	return "NO"
}

// LicensesText writes counts as they were typed: matlab,ansys:3.
func LicensesText(counts []*api.Count) string {
	items := make([]string, len(counts))
	for i, c := range counts {
		if items[i] = c.Name; c.Count != 1 || c.TypedOne {
			items[i] += ":" + strconv.FormatUint(c.Count, 10)
		}
	}
	return strings.Join(items, ",")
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
