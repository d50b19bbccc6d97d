package jobopt

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The beginnings of Slurm's lines about GPU counts that disagree.
const (
	invalidSpec = "Failed to validate job spec"
	perNodeGPUs = "--gres=gpu/--gpus-per-node"
)

func gpuConflict(format string, args ...any) *mistake {
	m := failf("%s", fault.InvalidGres)
	m.refusal = m.refusal.After(fmt.Sprintf(format, args...))
	return m
}

// gpuCounts are the GPUs that a job asks for in all, on each node and for each task.
type gpuCounts struct{ total, perNode, perTask uint32 }

func countGPUs(r *api.Resources) (c gpuCounts) {
	var byBasis [api.GresBasis_GRES_PER_SOCKET + 1]uint64
	for _, g := range r.Gres {
		if isGPU(g) {
			byBasis[g.Basis] = min(byBasis[g.Basis]+g.Count, math.MaxInt32)
		}
	}
	return gpuCounts{
		uint32(byBasis[api.GresBasis_GRES_PER_JOB]), uint32(byBasis[api.GresBasis_GRES_PER_NODE]), uint32(byBasis[api.GresBasis_GRES_PER_TASK]),
	}
}

// finishGPUs checks a new job's GPU options against each other, and fills in the nodes or tasks that they imply.
func (p *Part) finishGPUs() error {
	if p.JobID != 0 {
		return nil
	}
	r := p.Spec.Resources
	c := countGPUs(r)
	for _, check := range []func(*api.Resources) error{checkGPUTypes, c.implyNodes, c.implyTasks, implyTasksPerGPU, checkPerGPU} {
		if err := check(r); err != nil {
			return err
		}
	}
	// srun works its tasks out from --ntasks-per-node before it looks.
	if c.perTask > 0 && r.Tasks == 0 && r.MinNodes == 0 && (p.request.tool != Srun || r.TasksPerNode == 0) {
		return gpuConflict(invalidSpec + ". --gpus-per-task or --tres-per-task used without either --gpus or -n/--ntasks is not allowed.")
	}
	return nil
}

func checkGPUTypes(r *api.Resources) error {
	for _, g := range r.Gres {
		mixed := func(other *api.GresRequest) bool {
			return other.Name == g.Name && other.Basis == g.Basis && other.Type == ""
		}
		if g.Type != "" && slices.ContainsFunc(r.Gres, mixed) {
			return failf("Invalid GRES specification (with and without type identification)").hintf("name a type for every %s, or for none", g.Name)
		}
		if g.Basis == api.GresBasis_GRES_PER_SOCKET && r.SocketsPerNode == 0 {
			return gpuConflict("--gpus-per-socket option requires --sockets-per-node specification")
		}
	}
	return nil
}

func (c gpuCounts) implyNodes(r *api.Resources) error {
	switch {
	case c.total == 0:
		return nil
	case c.total < c.perNode:
		return gpuConflict("Failed to ensure --gpus >= " + perNodeGPUs + " >= --gpus-per-socket")
	case c.perNode == 0 && int(c.total) < job.MinNodes(r):
		return gpuConflict(invalidSpec+", --gpus < -N").hintf("each of the %d nodes needs a GPU; --gpus counts them for the whole job", job.MinNodes(r))
	case c.perNode == 0:
		return nil
	case c.total%c.perNode != 0:
		return gpuConflict(invalidSpec + ", --gpus is not multiple of " + perNodeGPUs)
	}
	nodes := c.total / c.perNode
	if nodes < r.MinNodes || nodes > cmp.Or(r.MaxNodes, nodes) {
		return gpuConflict(invalidSpec+". Based on --gpu and "+perNodeGPUs+" required nodes (%d) doesn't fall between min_nodes (%d) and max_nodes (%d) boundaries.",
			nodes, r.MinNodes, r.MaxNodes)
	}
	r.MinNodes, r.MaxNodes = nodes, nodes
	return nil
}

func (c gpuCounts) implyTasks(r *api.Resources) error {
	switch {
	case c.perTask == 0:
	case c.perNode > 0 && c.perNode < c.perTask:
		return gpuConflict("Failed to ensure --gpus >= --gpus-per-task")
	case c.perNode > 0 && r.TasksPerNode > 0 && c.perNode/c.perTask != r.TasksPerNode:
		return gpuConflict(invalidSpec + ". Based on " + perNodeGPUs + " and --gpus-per-task requested number of tasks per node differ from --ntasks-per-node.")
	case c.total == 0:
	case c.total%c.perTask != 0:
		return gpuConflict(invalidSpec + ", --gpus not multiple of --gpus-per-task")
	case r.Tasks > 0 && r.Tasks != c.total/c.perTask:
		return gpuConflict(invalidSpec + ". Based on --gpus and --gpus-per-task number of requested tasks differ from -n/--ntasks.")
	default:
		r.Tasks = c.total / c.perTask
	}
	return nil
}

// implyTasksPerGPU serves --ntasks-per-gpu where no other option counts the GPUs.
func implyTasksPerGPU(r *api.Resources) error {
	switch {
	case r.TasksPerGpu == 0 || slices.ContainsFunc(r.Gres, isGPU):
	case r.Tasks%r.TasksPerGpu != 0:
		return gpuConflict(invalidSpec + ", -n/--ntasks has to be a multiple of --ntasks-per-gpu.")
	case r.Tasks == 0 && r.MinNodes == 0:
		return gpuConflict("gres_job_state_validate: --ntasks-per-tres needs either a GRES GPU specification or a node/ntask specification")
	case r.Tasks == 0:
		r.Tasks = uint32(min(uint64(r.MinNodes)*uint64(r.TasksPerGpu), math.MaxInt32))
	}
	return nil
}

func checkPerGPU(r *api.Resources) error {
	switch {
	case job.GPUs(r) > 0:
	case r.CpusPerGpu > 0:
		return gpuConflict("Requested cpus_per_tres=gres/gpu:%d but did not request any GPU.", r.CpusPerGpu)
	case r.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU:
		return gpuConflict("Requested mem_per_tres=gres/gpu:%d but did not request any GPU.", r.MemoryMib)
	}
	return nil
}
