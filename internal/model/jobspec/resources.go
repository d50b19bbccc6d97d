package jobspec

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// completeResources returns what a request comes to in a partition. It takes asked over.
//
// A default cannot be told from a stated value once it is filled in. An update that worked on the result would keep
// the memory per GPU of a job that no longer has a GPU, or the default memory of the partition that it has left. So
// the result remembers the request in Stated, and an update starts again from there.
func completeResources(asked *api.Resources, p *api.Partition, c Cluster) (r *api.Resources, notes []string, err error) {
	asked.Gres = TidyGres(asked.Gres)
	if err := checkOneWay(asked); err != nil {
		return nil, nil, err
	}
	if r, notes, err = Resolve(asked); err != nil {
		return nil, nil, err
	}
	more, err := completePlacement(r, c)
	if err != nil {
		return nil, nil, err
	}
	notes = append(notes, more...)
	fillDefaults(r, p.GetDefaults())
	fillDefaults(r, c.Config.GetJobs().GetDefaults())
	if err := checkTotals(r); err != nil {
		return nil, nil, err
	}
	if !proto.Equal(r, asked) {
		r.Stated, err = asked.MarshalVT()
	}
	return r, notes, err
}

// Resolve returns a job's resources with the counts that they imply filled in, or refuses them if they disagree.
// It needs no cluster, so a command can call it to report what Slurm reports before it contacts the controller.
func Resolve(asked *api.Resources) (r *api.Resources, notes []string, err error) {
	r = clone(asked)
	r.Gres = TidyGres(r.Gres)
	if r.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED && r.MemoryMib > 0 {
		r.MemoryBasis = api.MemoryBasis_MEMORY_PER_NODE // as for --mem
	}
	for _, resolve := range []func(*api.Resources) error{resolveNodeRange, checkExclusions, FitArbitrary} {
		if err := resolve(r); err != nil {
			return nil, nil, err
		}
	}
	notes = FitNodesToTasks(r)
	if err := checkPlane(r); err != nil {
		return nil, notes, err
	}
	if err := resolveGres(r); err != nil {
		return nil, notes, err
	}
	if fixedNodes(asked) > 0 {
		ImplyTasks(r, fixedNodes(r))
	}
	if asked.GetTasks() > 0 && r.Tasks > asked.Tasks {
		notes = append(notes, fmt.Sprintf("the GPUs need %d nodes, setting ntasks to %d", r.MinNodes, r.Tasks))
	}
	// The GPUs may have given the number of tasks.
	return r, append(notes, FitNodesToTasks(r)...), nil
}

// stated returns a copy of a job's resources as its owner asked for them.
func stated(r *api.Resources) (*api.Resources, error) {
	if r.GetStated() == nil {
		asked := clone(r)
		asked.AvoidedNodes = ""
		return asked, nil
	}
	asked := &api.Resources{}
	return asked, asked.UnmarshalVT(r.Stated)
}

// fillDefaults gives a job the defaults of a partition or cluster, where it has no value of its own. If neither has a
// default for memory the basis stays MEMORY_UNSTATED, and the scheduler counts the job for its CPUs' share of each node.
func fillDefaults(r *api.Resources, d *api.ResourceDefaults) {
	gpus := hasGPUs(r)
	// As in Slurm, the GPUs that only --ntasks-per-gpu implies bring no CPUs with them.
	implied := r.TasksPerGpu > 0 && job.CountGres(r, job.GPU) == job.GresCounts{}
	if gpus && !implied && r.CpusPerGpu == 0 && r.CpusPerTask == 0 {
		r.CpusPerGpu = uint32(perGPU(r, int64(d.GetCpusPerGpu())))
	}
	switch {
	case r.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED:
	case gpus && d.GetMemoryPerGpuMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_GPU, perGPU(r, d.MemoryPerGpuMib)
	case d.GetMemoryPerCpuMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_CPU, d.MemoryPerCpuMib
	case d.GetMemoryPerNodeMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, d.MemoryPerNodeMib
	}
}
