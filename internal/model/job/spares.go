package job

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// WithSpares is a request as the scheduler and the limits see it, in which the spare nodes are ordinary ones.
// A spare must be able to replace any node, so each node gets what the fullest would have had.
func WithSpares(r *api.Resources) *api.Resources {
	if r.GetSpareNodes() == 0 {
		return r
	}
	size, all := SizeOf(r), proto.CloneOf(r)
	all.MinNodes, all.SpareNodes = uint32(size.Nodes)+r.SpareNodes, 0
	all.MaxNodes = all.MinNodes
	OnEachNode(all, ceilDiv(size.Tasks, size.Nodes), func(g *api.GresRequest) uint64 {
		return ceilDiv(size.Units(r, g), size.Nodes)
	})
	return all
}

// OnEachNode changes a request so that it has no totals, but asks for so many tasks on each of its nodes. perNode says what
// each is to have of a generic resource that was counted for the whole job.
func OnEachNode(r *api.Resources, tasks uint64, perNode func(*api.GresRequest) uint64) {
	r.Gres = slices.Clone(Gres(r))
	for i, g := range r.Gres {
		if g.Basis == api.GresBasis_GRES_PER_JOB {
			r.Gres[i] = proto.CloneOf(g)
			r.Gres[i].Basis, r.Gres[i].Count = api.GresBasis_GRES_PER_NODE, perNode(g)
		}
	}
	r.Tasks, r.TasksPerGpu, r.TasksPerNode = 0, 0, uint32(tasks)
}

// WithoutSpares is a job as its script and its steps see it.
func WithoutSpares(j *api.Job) *api.Job {
	if j.Resources.GetSpareNodes() == 0 || j.Allocation == nil {
		return j
	}
	j = Copy(j)
	j.Allocation = withShares(j.Allocation, slices.DeleteFunc(slices.Clone(j.Allocation.Shares), (*api.Share).GetSpare))
	return j
}

// Spares is a host list of the nodes that a job holds to replace those that fail.
func Spares(a *api.Allocation) string {
	return NodeList(slices.DeleteFunc(slices.Clone(a.GetShares()), func(share *api.Share) bool { return !share.Spare }))
}
