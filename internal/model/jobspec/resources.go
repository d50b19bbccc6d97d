package jobspec

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// completeResources returns what a request comes to in a partition. The result may keep asked, which is not changed.
//
// A default cannot be told from a stated value once it is filled in. An update that worked on the result would keep
// the memory per GPU of a job that no longer has a GPU, or the default memory of the partition that it has left. So
// the result remembers the request in Stated, and an update starts again from there.
func completeResources(asked *api.Resources, p *api.Partition, c Cluster) (r *api.Resources, notes []string, err error) {
	r = clone(asked)
	fillDefaults(r, p.GetDefaults())
	fillDefaults(r, c.Config.GetJobs().GetDefaults())
	if !proto.Equal(r, asked) {
		r.Stated = asked
	}
	return r, notes, nil
}

// stated returns a job's resources as its owner asked for them.
func stated(r *api.Resources) *api.Resources { return cmp.Or(r.GetStated(), r) }

func fillDefaults(r *api.Resources, d *api.ResourceDefaults) {
	hasGPUs := job.GPUs(r) > 0
	if hasGPUs && r.CpusPerGpu == 0 && r.CpusPerTask == 0 {
		r.CpusPerGpu = d.GetCpusPerGpu()
	}
	switch {
	case r.MemoryBasis != api.MemoryBasis_MEMORY_UNSTATED:
	case hasGPUs && d.GetMemoryPerGpuMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_GPU, d.MemoryPerGpuMib
	case d.GetMemoryPerCpuMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_CPU, d.MemoryPerCpuMib
	case d.GetMemoryPerNodeMib() > 0:
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, d.MemoryPerNodeMib
	}
}
