package job

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
)

// NotAccruing is the accrue_time of a job that an accrue limit keeps from gaining priority with age.
const NotAccruing = -1

// AccrueTime is since when a listed job has gained priority with age, or 0 if it does not.
func AccrueTime(j *api.Job) int64 { return max(0, cmp.Or(j.AccrueTime, j.EligibleTime)) }

// DefaultWCKeyMark stands before the wckey of a job that named none, and so has its user's default.
const DefaultWCKeyMark = "*"

// PlainWCKey returns a wckey as accounts know it: in lower case, and with no mark.
func PlainWCKey(key string) string { return strings.ToLower(strings.TrimPrefix(key, DefaultWCKeyMark)) }

// RequestedBy is Requested with the billing that the weights of the job's partition give it (Slurm's ReqTRES).
// All of a node's memory has a size once the job has nodes.
func RequestedBy(j *api.Job) Tres {
	r, q := j.GetResources(), j.GetQueueing()
	t := Requested(r)
	if shares := j.GetAllocation().GetShares(); len(shares) > 0 && r.GetMemoryBasis() == api.MemoryBasis_MEMORY_PER_NODE &&
		r.MemoryMib == 0 {
		t = slices.Insert(t, 1, Amount{Name: TresMemory, Count: shares[0].MemoryMib * t.Get(TresNode)}) // after the CPUs
	}
	if q == nil || q.BillingThousandths == nil {
		return t
	}
	if i := slices.IndexFunc(t, func(a Amount) bool { return a.Name == TresBilling }); i >= 0 {
		t[i].Count, t[i].Thousandths = *q.BillingThousandths/1000, *q.BillingThousandths%1000
	}
	return slices.DeleteFunc(t, func(a Amount) bool { return a.Count == 0 && a.Thousandths == 0 })
}
