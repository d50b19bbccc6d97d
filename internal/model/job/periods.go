package job

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
)

// This file shows a run that has been resized as listings and accounts have it.

// ResizedRequest is j's request, cut down to what the job has kept. The record has the whole, for the job's next run.
func ResizedRequest(j *api.Job) *api.Resources {
	if len(j.Allocation.GetResizes()) == 0 || j.Resources == nil {
		return j.Resources
	}
	r, working := proto.CloneOf(j.Resources), WithoutSpares(j).Allocation.Shares
	r.MinNodes, r.MaxNodes, r.Nodes, r.NodeCounts = uint32(len(working)), uint32(len(working)), "", nil
	r.SpareNodes = uint32(len(j.Allocation.Shares) - len(working))
	var tasks uint32
	units := map[string]uint64{}
	for _, share := range working {
		tasks += share.Tasks
		for _, g := range share.Gres {
			units[g.Name] += g.Count
		}
	}
	r.Tasks = min(r.Tasks, tasks)
	for _, g := range r.Gres {
		if g.Basis == api.GresBasis_GRES_PER_JOB {
			g.Count = min(g.Count, cmp.Or(units[g.Name], g.Count))
		}
	}
	if MemoryReductions(j.Allocation) > 0 {
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, MostMemory(j.Allocation)
	}
	return r
}

// Periods returns a record for each stretch of a run in which its allocation stayed the same, oldest first.
// All but the last are in the state RESIZING. That is how Slurm's accounts have them.
func Periods(j *api.Job) []*api.Job {
	resizes := j.Allocation.GetResizes()
	if len(resizes) == 0 {
		return []*api.Job{j}
	}
	periods := make([]*api.Job, len(resizes)+1)
	periods[len(resizes)] = Copy(j)
	for i, z := range slices.Backward(resizes) {
		later, p := periods[i+1], Copy(j)
		later.SubmitTime, later.EligibleTime, later.StartTime = z.Time, z.Time, z.Time
		later.SuspendedFor -= z.SuspendedFor
		p.State, p.Completing, p.EndTime, p.SuspendedFor = api.JobState_RESIZING, false, z.Time, z.SuspendedFor
		p.Reason, p.Cause, p.Exit, p.DerivedExit, p.CancelledBy = "", z.Cause, nil, nil, nil
		p.Allocation, periods[i] = before(later.Allocation), p
	}
	for _, p := range periods {
		p.Resources = ResizedRequest(p)
	}
	return periods
}

// before undoes an allocation's latest resize. The shares come in host list order.
func before(a *api.Allocation) *api.Allocation {
	z := a.Resizes[len(a.Resizes)-1]
	added := map[string]bool{}
	for _, name := range z.Added {
		added[name] = true
	}
	shares := slices.DeleteFunc(slices.Clone(a.Shares), func(share *api.Share) bool { return added[share.Node] })
	shares = append(shares, z.Removed...)
	slices.SortFunc(shares, byNode)
	for i, mib := range z.MemoryMib {
		shares[i] = proto.CloneOf(shares[i])
		shares[i].MemoryMib = mib
	}
	old := withShares(a, shares)
	old.Resizes, old.Vacancies, old.Leaving = a.Resizes[:len(a.Resizes)-1], nil, nil
	old.Billing, old.BillingThousandths = z.Billing, z.BillingThousandths
	return old
}

// withShares returns an allocation of other shares, which has the rest of its parts in common with a.
func withShares(a *api.Allocation, shares []*api.Share) *api.Allocation {
	other := shallowCopy(a)
	other.Shares, other.Nodes = shares, NodeList(shares)
	return other
}

// WithoutNodes returns an allocation like a, or nil, that lacks all that it says of single nodes.
func WithoutNodes(a *api.Allocation) *api.Allocation {
	if a == nil {
		return nil
	}
	other := shallowCopy(a)
	other.Shares, other.Leaving, other.Vacancies, other.Resizes, other.TransitNodes = nil, nil, nil, nil, ""
	for _, z := range a.Resizes {
		other.Resizes = append(other.Resizes, &api.Resize{Time: z.Time, SuspendedFor: z.SuspendedFor, Cause: z.Cause})
	}
	return other
}

func shallowCopy(a *api.Allocation) *api.Allocation {
	other := &api.Allocation{}
	to := other.ProtoReflect()
	a.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		to.Set(field, value)
		return true
	})
	return other
}
