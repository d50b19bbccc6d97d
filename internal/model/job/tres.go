package job

import (
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// GPU is the generic resource that the --gpus options name.
const GPU = "gpu"

// The names of the trackable resources that every cluster has.
const (
	TresCPU     = "cpu"
	TresMemory  = "mem"
	TresNode    = "node"
	TresBilling = "billing"
	TresGPU     = "gres/" + GPU
)

// Amount is so much of a trackable resource: one of the above, with memory in
// MiB, or one such as "gres/gpu", "gres/gpu:a100" or "license/matlab".
type Amount struct {
	Name  string
	Count int64
}

// Tres lists amounts in Slurm's order. None is 0.
type Tres []Amount

// Get returns the amount of one resource.
func (t Tres) Get(name string) int64 {
	for _, a := range t {
		if a.Name == name {
			return a.Count
		}
	}
	return 0
}

// Add raises the amount of one resource.
func (t *Tres) Add(name string, count int64) {
	if i := slices.IndexFunc(*t, func(a Amount) bool { return a.Name == name }); i >= 0 {
		(*t)[i].Count += count
	} else if count != 0 {
		*t = append(*t, Amount{name, count})
	}
}

// AddGres raises a generic resource, under its name and under its type.
func (t *Tres) AddGres(name, typ string, count uint64) {
	t.Add("gres/"+name, int64(count))
	if typ != "" {
		t.Add("gres/"+name+":"+typ, int64(count))
	}
}

// Tracked keeps the resources that every cluster has, and those in extra (AccountingPolicy.tres).
func (t Tres) Tracked(extra []string) Tres {
	return slices.DeleteFunc(slices.Clone(t), func(a Amount) bool {
		return strings.Contains(a.Name, "/") && !slices.Contains(extra, a.Name)
	})
}

// Billing weighs the amounts by a partition's TRESBillingWeights.
func (t Tres) Billing(weights []*api.Weight, policy *api.PriorityPolicy) int64 {
	var sum, costliest float64
	for _, w := range weights {
		cost := float64(w.Weight * float64(t.Get(w.Tres)))
		rivals := policy.GetMaxTres() || policy.GetMaxTresGres()
		if rivals && !strings.HasPrefix(w.Tres, "license/") && (!policy.MaxTresGres || !strings.HasPrefix(w.Tres, "gres/")) {
			costliest = max(costliest, cost)
		} else {
			sum += cost
		}
	}
	// A weight for a GiB, divided down to a MiB, must still add up to a whole number.
	return int64(sum + costliest + 1e-6)
}

// Sorted returns the amounts in order of name, as accounting lists them.
func (t Tres) Sorted() Tres {
	return slices.SortedFunc(slices.Values(t), func(a, b Amount) int { return strings.Compare(a.Name, b.Name) })
}

// String writes the amounts as cpu=2,mem=4G,node=1.
func (t Tres) String() string {
	items := make([]string, len(t))
	for i, a := range t {
		items[i] = a.Name + "=" + strconv.FormatInt(a.Count, 10)
		if a.Name == TresMemory {
			items[i] = a.Name + "=" + units.Memory(a.Count)
		}
	}
	return strings.Join(items, ",")
}

// CPUs is how many CPUs a share has.
func CPUs(share *api.Share) int { return bitset.Set(share.Cpus).Count() }

// Held is what j was allocated (Slurm's AllocTRES), or nothing if it has not started.
func Held(j *api.Job) (t Tres) {
	a := j.Allocation
	if a == nil {
		return nil
	}
	var cpus, memory int64
	for _, share := range a.Shares {
		cpus += int64(CPUs(share))
		memory += share.MemoryMib
	}
	t = basicTres(cpus, memory, int64(len(a.Shares)), int64(a.Billing))
	for _, share := range a.Shares {
		for _, g := range share.Gres {
			t.AddGres(g.Name, g.Type, g.Count)
		}
	}
	return t.withLicenses(j.Resources)
}

// HeldByStep is a step's part of its job's allocation.
func HeldByStep(step *api.Step) Tres {
	t := basicTres(int64(step.Cpus), step.MemoryMib, int64(step.NodeCount), 0)
	for _, g := range step.Gres {
		t.AddGres(g.Name, g.Type, g.Count)
	}
	return t
}

// Offered is what a node adds to the cluster.
func Offered(spec *api.NodeSpec) Tres {
	cpus := int64(node.CPUs(spec.Layout))
	t := basicTres(cpus, spec.MemoryMib, 1, cpus)
	for _, g := range spec.Gres {
		t.AddGres(g.Name, g.Type, g.Count)
	}
	return t
}

// Requested is the least that a request comes to, before it is rounded up to cores and nodes.
func Requested(r *api.Resources) Tres {
	size := SizeOf(r)
	var shares uint64 // of memory
	switch r.GetMemoryBasis() {
	case api.MemoryBasis_MEMORY_PER_NODE:
		shares = size.Nodes
	case api.MemoryBasis_MEMORY_PER_CPU:
		shares = size.CPUs
	case api.MemoryBasis_MEMORY_PER_GPU:
		shares = max(size.GPUs, size.Nodes) // a node with no GPU of the job's is counted as having one
	}
	memory := product(uint64(r.GetMemoryMib()), shares)
	t := basicTres(int64(size.CPUs), int64(memory), int64(size.Nodes), int64(size.CPUs))
	for _, g := range Gres(r) {
		t.AddGres(g.Name, g.Type, size.Units(r, g))
	}
	return t.withLicenses(r)
}

func basicTres(cpus, memory, nodes, billing int64) Tres {
	t := make(Tres, 0, 4)
	t.Add(TresCPU, cpus)
	t.Add(TresMemory, memory)
	t.Add(TresNode, nodes)
	t.Add(TresBilling, billing)
	return t
}

func (t Tres) withLicenses(r *api.Resources) Tres {
	for _, license := range r.GetLicenses() {
		t.Add("license/"+license.Name, int64(license.Count))
	}
	return t
}
