package job

import (
	"cmp"
	"math/bits"
	"slices"
	"strconv"

	"github.com/sluice-hpc/sluice/api"
)

// A request can count one generic resource on four bases: --gpus, --gpus-per-node (or --gres), --gpus-per-socket and
// --gpus-per-task. They all describe the same units, so they are never added. One basis gives the amount, and each
// other says something about the nodes or tasks: 8 in all at 4 a node is two nodes, and 4 a node at 1 a task is four
// tasks on each. Only the types on one basis add up, as in --gres=gpu:a100:1,gpu:h100:1.

// MaxGres bounds the generic resources of a job or step, which are compared in pairs and counted on every node tried.
const MaxGres = 16

// These list the bases, first the one that gives the amount.
var (
	// A job gets its count for each node whatever tasks land there.
	jobBases = []api.GresBasis{
		api.GresBasis_GRES_PER_NODE, api.GresBasis_GRES_PER_SOCKET, api.GresBasis_GRES_PER_TASK, api.GresBasis_GRES_PER_JOB,
	}
	// A step takes only what its own tasks need, and leaves the rest to other steps.
	stepBases = []api.GresBasis{
		api.GresBasis_GRES_PER_TASK, api.GresBasis_GRES_PER_NODE, api.GresBasis_GRES_PER_JOB, api.GresBasis_GRES_PER_SOCKET,
	}
)

// GresCounts is how many units of one generic resource a request names on each basis, or 0.
type GresCounts struct{ Total, PerNode, PerSocket, PerTask uint64 }

// CountGres adds up the types of the named resource on each basis.
func CountGres(r *api.Resources, name string) (c GresCounts) {
	for _, g := range r.GetGres() {
		if g.Name != name {
			continue
		}
		count := &c.PerNode
		switch g.Basis {
		case api.GresBasis_GRES_PER_JOB:
			count = &c.Total
		case api.GresBasis_GRES_PER_SOCKET:
			count = &c.PerSocket
		case api.GresBasis_GRES_PER_TASK:
			count = &c.PerTask
		}
		*count = sum(*count, g.Count)
	}
	return c
}

// OnEachNode is the units that each node of r must supply, whatever its tasks, or 0 if that is open.
func (c GresCounts) OnEachNode(r *api.Resources) uint64 {
	return cmp.Or(c.PerNode, product(c.PerSocket, uint64(max(1, r.GetSocketsPerNode()))))
}

// GresOnNode is how many units g asks of one node that has so many of the tasks and sockets.
// Of a total for the whole job or step, each node has at least one.
func GresOnNode(g *api.GresRequest, tasks int, sockets uint32) uint64 {
	switch g.Basis {
	case api.GresBasis_GRES_PER_JOB:
		return 1
	case api.GresBasis_GRES_PER_TASK:
		return product(g.Count, uint64(tasks))
	case api.GresBasis_GRES_PER_SOCKET:
		return product(g.Count, uint64(max(1, sockets)))
	}
	return min(g.Count, Countless)
}

// Gres lists the generic resources that a job is allocated. Each is on one basis, so the list adds up.
func Gres(r *api.Resources) []*api.GresRequest { return onOneBasis(r, jobBases) }

// StepGres is Gres for a step, given its own request or its job's.
func StepGres(r *api.Resources) []*api.GresRequest { return onOneBasis(r, stepBases) }

// onOneBasis keeps, for each resource, its requests on the first of the bases that has any.
func onOneBasis(r *api.Resources, bases []api.GresBasis) (kept []*api.GresRequest) {
	all := withImpliedGPUs(r)
	if len(all) == 0 || len(all) == 1 && all[0].Count > 0 {
		return all
	}
	for _, g := range all {
		outranked, typ := false, g.Type
		for _, other := range all {
			if other.Name != g.Name || other.Basis == g.Basis || other.Count == 0 {
				continue
			}
			outranked = outranked || slices.Index(bases, other.Basis) < slices.Index(bases, g.Basis)
			if typ == "" && other.Type != "" {
				typ = onlyType(all, other)
			}
		}
		switch {
		case outranked || g.Count == 0:
		case typ == g.Type:
			kept = append(kept, g)
		default: // as in --gres=gpu:2 --gpus-per-task=a100:1
			kept = append(kept, &api.GresRequest{Name: g.Name, Type: typ, Count: g.Count, Basis: g.Basis, Fraction: g.Fraction})
		}
	}
	return kept
}

// onlyType returns g's type, unless all has another type of that resource on the same basis.
func onlyType(all []*api.GresRequest, g *api.GresRequest) string {
	for _, other := range all {
		if other.Name == g.Name && other.Basis == g.Basis && other.Type != g.Type {
			return ""
		}
	}
	return g.Type
}

// withImpliedGPUs adds to a request's generic resources the GPUs that --ntasks-per-gpu asks for by itself,
// and puts GPUs in the place of shards and MPS units.
func withImpliedGPUs(r *api.Resources) []*api.GresRequest {
	if slices.ContainsFunc(r.GetGres(), IsPartOfGPU) {
		all := make([]*api.GresRequest, len(r.Gres))
		for i, g := range r.Gres {
			all[i] = asFraction(g)
		}
		return all
	}
	per := uint64(r.GetTasksPerGpu())
	if per == 0 || CountGres(r, GPU) != (GresCounts{}) {
		return r.GetGres()
	}
	implied := &api.GresRequest{Name: GPU, Count: ceilDiv(uint64(max(1, r.Tasks)), per), Basis: api.GresBasis_GRES_PER_JOB}
	return append(slices.Clip(r.Gres), implied)
}

// GPUBinding is how a request binds its tasks to GPUs, as --tres-bind writes it, or nothing.
func GPUBinding(r *api.Resources) string {
	if r.GetGpuBind() != "" {
		return TresGPU + ":" + r.GpuBind
	}
	if each := CountGres(r, GPU).PerTask; each > 0 {
		return TresGPU + ":per_task:" + strconv.FormatUint(each, 10)
	}
	return ""
}

// Countless is where sums and products of a request's counts stop, so that they never wrap around to a small number.
const Countless = 1 << 56

func sum(a, b uint64) uint64 { return min(min(a, Countless)+min(b, Countless), Countless) }

func product(a, b uint64) uint64 {
	high, low := bits.Mul64(a, b)
	if high != 0 {
		return Countless
	}
	return min(low, Countless)
}

func ceilDiv(a, b uint64) uint64 { return (a + b - 1) / b }
