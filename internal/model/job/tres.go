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
const GPU = node.GPU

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
	// Thousandths is what there is beyond Count, of a resource that CountsFractions.
	Thousandths int64
}

// CountsFractions reports whether jobs can hold part of one unit of a resource.
func CountsFractions(name string) bool {
	return name == TresBilling || name == TresGPU || strings.HasPrefix(name, TresGPU+":")
}

// Text writes the number: 2, or 0.25.
func (a Amount) Text() string {
	if a.Thousandths == 0 {
		return strconv.FormatInt(a.Count, 10)
	}
	return ThousandthsText(a.Count*1000 + a.Thousandths)
}

// Exact is the number with its fraction.
func (a Amount) Exact() float64 { return float64(a.Count) + float64(a.Thousandths)/1000 }

// Seconds is what holding the amount for so long comes to, to the nearest whole.
func (a Amount) Seconds(held int64) int64 { return a.Count*held + (a.Thousandths*held+500)/1000 }

// Tres lists amounts in Slurm's order. None is 0.
type Tres []Amount

// Get returns the whole units of one resource.
func (t Tres) Get(name string) int64 { return t.Find(name).Count }

// Find returns the amount of one resource, which is empty if there is none.
func (t Tres) Find(name string) Amount {
	for _, a := range t {
		if a.Name == name {
			return a
		}
	}
	return Amount{}
}

// Add raises the amount of one resource.
func (t *Tres) Add(name string, count int64) { t.Raise(Amount{Name: name, Count: count}) }

// Raise is Add for an amount that may have a fraction.
func (t *Tres) Raise(by Amount) {
	i := slices.IndexFunc(*t, func(a Amount) bool { return a.Name == by.Name })
	if i < 0 && by.Count == 0 && by.Thousandths == 0 {
		return
	}
	if i < 0 {
		i, *t = len(*t), append(*t, Amount{Name: by.Name})
	}
	a := &(*t)[i]
	a.Thousandths += by.Thousandths
	a.Count, a.Thousandths = a.Count+by.Count+a.Thousandths/1000, a.Thousandths%1000
}

// AmountOf is how many units g holds, under a name.
func AmountOf(name string, g *api.GresShare) Amount {
	if g.Billionths == 0 {
		return Amount{Name: name, Count: int64(g.Count)}
	}
	n := Thousandths(g.Count, g.Billionths)
	return Amount{name, n / 1000, n % 1000}
}

// AddHeld raises a generic resource by what g holds, under its name and under its type.
func (t *Tres) AddHeld(g *api.GresShare) {
	t.Raise(AmountOf("gres/"+g.Name, g))
	if g.Type != "" {
		t.Raise(AmountOf("gres/"+g.Name+":"+g.Type, g))
	}
}

// AddGres raises a generic resource, under its name and under its type.
func (t *Tres) AddGres(name, typ string, count uint64) {
	t.AddHeld(&api.GresShare{Name: name, Type: typ, Count: count})
}

// Tracked keeps the resources that every cluster has, and those in extra (AccountingPolicy.tres).
func (t Tres) Tracked(extra []string) Tres {
	return slices.DeleteFunc(slices.Clone(t), func(a Amount) bool {
		return strings.Contains(a.Name, "/") && !slices.Contains(extra, a.Name)
	})
}

// Billing weighs the amounts by a partition's TRESBillingWeights. As in Slurm it is rounded down to a whole number, unless the
// amounts have a fraction: a quarter of a GPU must not be free.
func (t Tres) Billing(weights []*api.Weight, policy *api.PriorityPolicy) Amount {
	var sum, costliest float64
	for _, w := range weights {
		cost := float64(w.Weight * t.Find(w.Tres).Exact())
		rivals := policy.GetMaxTres() || policy.GetMaxTresGres()
		if rivals && !strings.HasPrefix(w.Tres, "license/") && (!policy.MaxTresGres || !strings.HasPrefix(w.Tres, "gres/")) {
			costliest = max(costliest, cost)
		} else {
			sum += cost
		}
	}
	// A weight for a GiB, divided down to a MiB, must still add up to a whole number.
	total := sum + costliest + 1e-6
	billed := Amount{Name: TresBilling, Count: int64(total)}
	if t.Find(TresGPU).Thousandths > 0 {
		billed.Thousandths = int64((total - float64(billed.Count)) * 1000)
	}
	return billed
}

// Sorted returns the amounts in order of name, as accounting lists them.
func (t Tres) Sorted() Tres {
	return slices.SortedFunc(slices.Values(t), func(a, b Amount) int { return strings.Compare(a.Name, b.Name) })
}

// String writes the amounts as cpu=2,mem=4G,node=1.
func (t Tres) String() string {
	items := make([]string, len(t))
	for i, a := range t {
		items[i] = a.Name + "=" + a.Text()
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
		cpus += int64(HeldCPUs(share).Count())
		memory += share.MemoryMib
	}
	t = basicTres(cpus, memory, int64(len(a.Shares)), int64(a.Billing))
	t.Raise(Amount{Name: TresBilling, Thousandths: int64(a.BillingThousandths)})
	for _, share := range a.Shares {
		for _, g := range share.Gres {
			t.AddHeld(g)
		}
	}
	return t.withLicenses(j.Resources)
}

// HeldByStep is a step's part of its job's allocation.
func HeldByStep(step *api.Step) Tres {
	t := basicTres(int64(step.Cpus), step.MemoryMib, int64(step.NodeCount), 0)
	for _, g := range step.Gres {
		t.AddHeld(g)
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
	r = WithSpares(r)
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
		asked := &api.GresShare{Name: g.Name, Type: g.Type, Count: size.Units(r, g)}
		if g.Fraction != nil { // what memory or shards come to is not known before the card is
			asked.Billionths = max(LeastFraction, g.Fraction.Billionths)
		}
		t.AddHeld(asked)
	}
	for _, g := range r.GetGres() {
		if IsPartOfGPU(g) {
			t.AddGres(g.Name, g.Type, size.Units(r, g))
		}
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
