package jobspec

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Package job works out what a request's generic resources imply. This file refuses those that disagree, in Slurm's
// words, and writes the implied counts into the job.

// Parts of Slurm's lines about GPU counts that disagree.
const (
	invalidSpec = "Failed to validate job spec"
	perNodeGPUs = "--gres=gpu/--gpus-per-node"
)

// Slurm's refusals of options that exclude each other. A command that is given both from one source ends with these.
const (
	CPUsDecidedTwice      fault.Kind = "--cpus-per-task, --tres-per-task=cpu:#, and --cpus-per-gpu are mutually exclusive"
	GPUsPerTaskExcluded   fault.Kind = "--gpus-per-task is mutually exclusive with --ntasks-per-gpu and SLURM_NTASKS_PER_GPU"
	GPUsPerSocketExcluded fault.Kind = "--gpus-per-socket is mutually exclusive with --ntasks-per-gpu and SLURM_NTASKS_PER_GPU"
	TasksPerNodeExcluded  fault.Kind = "--ntasks-per-node is mutually exclusive with --ntasks-per-gpu and SLURM_NTASKS_PER_GPU"
)

func conflictf(format string, args ...any) *fault.Error {
	return fault.New(fault.InvalidGres).After(fmt.Sprintf(format, args...))
}

// listingOrder is the order of the bases in a job's list.
var listingOrder = []api.GresBasis{
	api.GresBasis_GRES_PER_JOB, api.GresBasis_GRES_PER_NODE, api.GresBasis_GRES_PER_SOCKET, api.GresBasis_GRES_PER_TASK,
}

// TidyGres returns a list of generic resources in its one form. Of requests for the same name, type and basis the
// last stands, and one for no units then goes.
func TidyGres(requests []*api.GresRequest) (tidy []*api.GresRequest) {
	type key struct {
		name, typ string
		basis     api.GresBasis
	}
	seen := map[key]bool{}
	for _, g := range slices.Backward(requests) {
		k := key{g.Name, g.Type, g.Basis}
		if !seen[k] && g.Count > 0 {
			tidy = append(tidy, &api.GresRequest{
				Name: g.Name, Type: g.Type, Count: g.Count, Basis: g.Basis, Fraction: tidyFraction(g.Fraction),
				// Or else listings would hide the count.
				Uncounted: g.Uncounted && g.Count == 1 && g.Fraction.GetBillionths() == 0,
			})
		}
		seen[k] = true
	}
	slices.Reverse(tidy)
	slices.SortStableFunc(tidy, func(a, b *api.GresRequest) int {
		return slices.Index(listingOrder, a.Basis) - slices.Index(listingOrder, b.Basis)
	})
	return tidy
}

// checkExclusions refuses two fields of which each would decide the same thing.
func checkExclusions(r *api.Resources) error {
	gpus := job.CountGres(r, job.GPU)
	switch {
	case r.CpusPerTask > 0 && r.CpusPerGpu > 0:
		return fault.New(CPUsDecidedTwice)
	case r.TasksPerGpu > 0 && gpus.PerTask > 0:
		return fault.New(GPUsPerTaskExcluded)
	case r.TasksPerGpu > 0 && gpus.PerSocket > 0:
		return fault.New(GPUsPerSocketExcluded)
	case r.TasksPerGpu > 0 && r.TasksPerNode > 0:
		return fault.New(TasksPerNodeExcluded)
	case r.ThreadsPerCore > 0 && r.TasksPerCore > r.ThreadsPerCore:
		return refusef("--ntasks-per-core (%d) can not be bigger than --threads-per-core (%d)", r.TasksPerCore, r.ThreadsPerCore)
	}
	return nil
}

// resolveGres checks a job's generic resources against each other and against its counts, and fills in the nodes
// and tasks that they imply.
func resolveGres(r *api.Resources) error {
	if err := cmp.Or(CheckFractions(r), checkMixedTypes(r), checkTypes(r)); err != nil {
		return err
	}
	if err := checkSockets(r, job.CountGres(r, job.GPU)); err != nil {
		return err
	}
	if err := checkTasksKnown(r); err != nil {
		return err
	}
	for i, g := range r.Gres {
		if slices.ContainsFunc(r.Gres[:i], func(earlier *api.GresRequest) bool { return earlier.Name == g.Name }) {
			continue
		}
		if err := resolveOne(r, job.CountGres(r, g.Name)); err != nil {
			if g.Name != job.GPU {
				return err.Hintf("what is said of GPUs here is true of %s", g.Name)
			}
			return err
		}
	}
	if err := cmp.Or(resolveTasksPerGPU(r), checkPerGPU(r)); err != nil {
		return err
	}
	if job.CountGres(r, job.GPU).PerTask > 0 && r.Tasks == 0 && r.TasksPerNode == 0 {
		r.Tasks = r.MinNodes
	}
	return nil
}

// checkTasksKnown refuses GPUs for each task where nothing says how many tasks there are.
// A count of nodes alone means a task on each, but beside CPUs for each task it means as many as fit.
func checkTasksKnown(r *api.Resources) error {
	gpus := job.CountGres(r, job.GPU)
	if gpus.PerTask == 0 || r.Tasks > 0 || r.TasksPerNode > 0 {
		return nil
	}
	byNodes := r.MinNodes > 0 && (gpus.OnEachNode(r) > 0 || r.MaxNodes <= r.MinNodes && r.CpusPerTask == 0)
	if byNodes || gpus.Total > 0 {
		return nil
	}
	return conflictf(invalidSpec +
		". --gpus-per-task or --tres-per-task used without either --gpus or -n/--ntasks is not allowed.").
		Hintf("give --ntasks, --ntasks-per-node, or --gpus of the same type")
}

// checkMixedTypes refuses a resource that is asked for both with a type and without.
// Slurm reads the two as separate requests, and so reports first what is wrong with either alone.
func checkMixedTypes(r *api.Resources) error {
	mixed := slices.ContainsFunc(r.Gres, func(typed *api.GresRequest) bool {
		return typed.Type != "" &&
			slices.ContainsFunc(r.Gres, func(other *api.GresRequest) bool { return other.Name == typed.Name && other.Type == "" })
	})
	if !mixed {
		return nil
	}
	for _, typed := range []bool{false, true} {
		alone := clone(r)
		alone.Gres = slices.DeleteFunc(alone.Gres, func(g *api.GresRequest) bool { return (g.Type != "") != typed })
		if err := resolveGres(alone); err != nil {
			return err
		}
	}
	return fault.Hintf("Invalid GRES specification (with and without type identification)",
		"name a type in every option that counts the resource, or in none")
}

// checkTypes refuses types that leave it open which units the job is to get.
func checkTypes(r *api.Resources) error {
	allocated := job.Gres(r)
	for _, g := range r.Gres {
		if g.Type == "" {
			continue
		}
		given := func(other *api.GresRequest) bool {
			return (other.Name == g.Name || job.IsPartOfGPU(g)) && other.Type == g.Type
		}
		if !slices.ContainsFunc(allocated, given) {
			return fault.Hintf(fault.InvalidGres,
				"the options that count %s describe the same units, and must agree on the type", g.Name)
		}
	}
	return nil
}

// resolveOne is resolveGres for the counts of one resource.
func resolveOne(r *api.Resources, c job.GresCounts) *fault.Error {
	onNode := c.OnEachNode(r)
	if c.Total > 0 && c.Total < c.PerTask {
		return conflictf("Failed to ensure --gpus >= " + perNodeGPUs + " >= --gpus-per-socket").
			Hintf("--gpus counts them for the whole job, and is less than --gpus-per-task")
	}
	if err := cmp.Or(checkSockets(r, c), checkNodes(r, c.Total, onNode), checkTasks(r, c, onNode)); err != nil {
		return err
	}
	// A count that is too high for its field is cut short here, and checkTotals then refuses the job.
	if c.Total > 0 && onNode > 0 {
		setNodes(r, uint32(min(c.Total/onNode, maxCount+1)))
		if r.Tasks > 0 {
			r.Tasks = max(r.Tasks, r.MinNodes) // as in Slurm, each node then has a task
		}
	}
	if c.PerTask > 0 && onNode > 0 {
		r.TasksPerNode = uint32(min(onNode/c.PerTask, maxCount+1))
	}
	if c.PerTask > 0 && c.Total > 0 {
		r.Tasks = uint32(min(c.Total/c.PerTask, maxCount+1))
	}
	return nil
}

func checkSockets(r *api.Resources, c job.GresCounts) *fault.Error {
	switch {
	case c.PerSocket == 0:
	case r.SocketsPerNode == 0:
		return conflictf("--gpus-per-socket option requires --sockets-per-node specification")
	case c.PerNode == 0:
	case c.PerNode%c.PerSocket != 0:
		return conflictf(invalidSpec + ", " + perNodeGPUs + " not multiple of --gpus-per-socket.")
	case c.PerNode/c.PerSocket != uint64(r.SocketsPerNode):
		return conflictf(invalidSpec + ". Based on " + perNodeGPUs +
			" and --gpus-per-socket required number of sockets differ from --sockets-per-node.")
	}
	return nil
}

// checkNodes refuses a total that cannot be dealt out over the job's nodes.
func checkNodes(r *api.Resources, total, onNode uint64) *fault.Error {
	switch {
	case total == 0:
		return nil
	case total < onNode:
		return conflictf("Failed to ensure --gpus >= " + perNodeGPUs + " >= --gpus-per-socket")
	case onNode == 0 && total < uint64(job.MinNodes(r)):
		return conflictf(invalidSpec+", --gpus < -N").
			Hintf("each of the %d nodes needs a GPU; --gpus counts them for the whole job", job.MinNodes(r))
	case onNode == 0:
		return nil
	case total%onNode != 0:
		return conflictf(invalidSpec + ", --gpus is not multiple of " + perNodeGPUs)
	}
	nodes := total / onNode
	chosen := len(r.NodeCounts) == 0 || slices.Contains(r.NodeCounts, uint32(min(nodes, maxCount)))
	if !chosen || nodes < uint64(r.MinNodes) || r.MaxNodes > 0 && nodes > uint64(r.MaxNodes) {
		return conflictf(invalidSpec+". Based on --gpu and "+perNodeGPUs+
			" required nodes (%d) doesn't fall between min_nodes (%d) and max_nodes (%d) boundaries.",
			nodes, r.MinNodes, r.MaxNodes)
	}
	return nil
}

// checkTasks refuses a count for each task that does not go evenly into the count for a node or the total.
func checkTasks(r *api.Resources, c job.GresCounts, onNode uint64) *fault.Error {
	switch {
	case c.PerTask == 0:
	case onNode > 0 && onNode < c.PerTask:
		return conflictf("Failed to ensure --gpus >= --gpus-per-task")
	case onNode%c.PerTask != 0:
		return conflictf(invalidSpec + ", " + perNodeGPUs + " not multiple of --gpus-per-task.")
	case onNode > 0 && r.TasksPerNode > 0 && onNode/c.PerTask != uint64(r.TasksPerNode):
		return conflictf(invalidSpec + ". Based on " + perNodeGPUs +
			" and --gpus-per-task requested number of tasks per node differ from --ntasks-per-node.")
	case c.Total%c.PerTask != 0:
		return conflictf(invalidSpec + ", --gpus not multiple of --gpus-per-task")
	case c.Total > 0 && r.Tasks > 0 && c.Total/c.PerTask != uint64(r.Tasks):
		return conflictf(invalidSpec + ". Based on --gpus and --gpus-per-task number of requested tasks differ from -n/--ntasks.")
	}
	return nil
}

// resolveTasksPerGPU serves --ntasks-per-gpu where no other option counts the GPUs.
func resolveTasksPerGPU(r *api.Resources) error {
	switch {
	case r.TasksPerGpu == 0 || job.CountGres(r, job.GPU) != job.GresCounts{}:
	case r.Tasks%r.TasksPerGpu != 0:
		return conflictf(invalidSpec + ", -n/--ntasks has to be a multiple of --ntasks-per-gpu.")
	case r.Tasks == 0 && r.MinNodes == 0:
		return conflictf("gres_job_state_validate: --ntasks-per-tres needs " +
			"either a GRES GPU specification or a node/ntask specification")
	case r.Tasks == 0:
		r.Tasks = uint32(min(uint64(r.MinNodes)*uint64(r.TasksPerGpu), maxCount+1))
	}
	return nil
}

// checkPerGPU refuses CPUs or memory for each GPU in a job that has none. Its memory would come to nothing.
func checkPerGPU(r *api.Resources) error {
	switch {
	case hasGPUs(r):
	case r.CpusPerGpu > 0:
		return conflictf("Requested cpus_per_tres=gres/gpu:%d but did not request any GPU.", r.CpusPerGpu)
	case r.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU:
		return conflictf("Requested mem_per_tres=gres/gpu:%d but did not request any GPU.", r.MemoryMib).
			Hintf("give the job a GPU, or its memory for each node or CPU")
	}
	return nil
}

func hasGPUs(r *api.Resources) bool {
	return slices.ContainsFunc(job.Gres(r), func(g *api.GresRequest) bool { return g.Name == job.GPU })
}
