package job

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// A Resizing is one change to a running job's allocation: its owner's shrinking it, the failure of nodes, or their replacement.
// The state makes these, so what they do is part of the log's format.
type Resizing struct {
	job    *api.Job
	next   *api.Allocation
	record *api.Resize
	// slots are the working nodes and the vacancies, in order. A replacement takes the place of the node that failed, so
	// that the tasks of a step which starts again keep their ranks on the other nodes.
	slots  []slot
	spares []*api.Share
}

type slot struct {
	*api.Share
	vacant bool
}

// Resize begins a change to j, which it leaves as it is.
func Resize(j *api.Job, now int64, cause string) *Resizing {
	a := proto.CloneOf(j.Allocation)
	z := &Resizing{job: j, next: a, record: &api.Resize{
		Time: now, SuspendedFor: j.SuspendedFor, Cause: cause, Billing: a.Billing, BillingThousandths: a.BillingThousandths,
	}}
	if j.State == api.JobState_SUSPENDED {
		z.record.SuspendedFor += now - j.SuspendTime
	}
	for _, share := range a.Shares {
		if share.Spare {
			z.spares = append(z.spares, share)
		} else {
			z.slots = append(z.slots, slot{Share: share})
		}
	}
	for _, v := range a.Vacancies {
		z.slots = slices.Insert(z.slots, min(int(v.Position), len(z.slots)), slot{v.Share, true})
	}
	return z
}

// GiveUp takes nodes from the job, which then awaits no replacement either.
func (z *Resizing) GiveUp(chosen func(*api.Share) bool) {
	z.remove(chosen, false)
	z.slots = slices.DeleteFunc(z.slots, func(s slot) bool { return s.vacant })
}

// Lose takes failed nodes from the job. With replace, a spare takes the place of each, or else that stays vacant.
func (z *Resizing) Lose(failed func(*api.Share) bool, replace bool) {
	z.remove(failed, true)
	if !replace {
		z.slots = slices.DeleteFunc(z.slots, func(s slot) bool { return s.vacant })
	}
	for i, s := range z.slots {
		if s.vacant && len(z.spares) > 0 {
			spare := z.spares[0]
			spare.Spare, spare.Replaces = false, s.Node
			z.slots[i], z.spares = slot{Share: spare}, z.spares[1:]
		}
	}
}

func (z *Resizing) remove(chosen func(*api.Share) bool, failed bool) {
	leaves := func(share *api.Share) bool {
		if !chosen(share) {
			return false
		}
		leaving := proto.CloneOf(share)
		leaving.Lost = failed
		z.record.Removed, z.next.Leaving = append(z.record.Removed, share), append(z.next.Leaving, leaving)
		return true
	}
	for i, s := range z.slots {
		z.slots[i].vacant = s.vacant || leaves(s.Share)
	}
	z.spares = slices.DeleteFunc(z.spares, leaves)
}

// Fill gives the places of NextVacancies to some new shares, of which there must be no more than of those.
func (z *Resizing) Fill(shares []*api.Share) {
	joined := map[string]uint32{}
	for _, share := range z.next.Shares {
		joined[share.Host] = share.Joined
	}
	for i, v := range NextVacancies(z.next)[:len(shares)] {
		share := proto.CloneOf(shares[i])
		share.Joined = uint32(len(z.next.Resizes)) + 1
		if since, member := joined[share.Host]; member {
			share.Joined = since
		}
		share.Replaces, share.Block = v.Share.Node, v.Share.Block
		z.slots[v.Position], z.record.Added = slot{Share: share}, append(z.record.Added, share.Node)
	}
}

// LowerMemory leaves the job at most so many MiB on each node. It must be the only change.
func (z *Resizing) LowerMemory(mib int64) {
	for _, share := range slices.SortedFunc(slices.Values(z.next.Shares), byNode) {
		z.record.MemoryMib = append(z.record.MemoryMib, share.MemoryMib)
		share.MemoryMib = min(share.MemoryMib, mib)
	}
	for _, v := range z.next.Vacancies {
		v.Share.MemoryMib = min(v.Share.MemoryMib, mib)
	}
}

// Allocation returns the result, billed by its partition's weights.
func (z *Resizing) Allocation(weights []*api.Weight, policy *api.PriorityPolicy) *api.Allocation {
	a := z.next
	a.Shares, a.Vacancies = nil, nil
	for position, s := range z.slots {
		if s.vacant {
			a.Vacancies = append(a.Vacancies, &api.Vacancy{Share: s.Share, Position: uint32(position)})
		} else {
			a.Shares = append(a.Shares, s.Share)
		}
	}
	a.Shares, a.Resizes = append(a.Shares, z.spares...), append(a.Resizes, z.record)
	a.Nodes = NodeList(a.Shares)
	Bill(a, z.job.Resources, weights, policy)
	return a
}

// Bill weighs an allocation by TRESBillingWeights, or else counts its CPUs.
func Bill(a *api.Allocation, r *api.Resources, weights []*api.Weight, policy *api.PriorityPolicy) {
	var billed Amount
	if len(weights) > 0 {
		billed = Held(&api.Job{Allocation: a, Resources: r}).Billing(weights, policy)
	} else {
		for _, share := range a.Shares {
			billed.Count += int64(HeldCPUs(share).Count())
		}
	}
	a.Billing, a.BillingThousandths = uint64(billed.Count), uint32(billed.Thousandths)
}

// NodeList writes the nodes of some shares as a host list, in their order.
func NodeList(shares []*api.Share) string {
	names := make([]string, len(shares))
	for i, share := range shares {
		names[i] = share.Node
	}
	return hostlist.Fold(names)
}

func byNode(a, b *api.Share) int { return hostlist.Compare(a.Node, b.Node) }

// AwaitsNodes reports whether j, which may be nil, runs and waits for nodes to replace some that have failed.
func AwaitsNodes(j *api.Job) bool {
	return j.GetState() == api.JobState_RUNNING && len(j.Allocation.GetVacancies()) > 0
}

// NextVacancies are those that one start may fill: the first, and all that are like it.
func NextVacancies(a *api.Allocation) (alike []*api.Vacancy) {
	sameGres := func(a, b *api.GresShare) bool { return a.Name == b.Name && a.Type == b.Type && a.Count == b.Count }
	for _, v := range a.GetVacancies() {
		first := a.Vacancies[0].Share
		if v.Share.Tasks == first.Tasks && v.Share.UsableCpus == first.UsableCpus &&
			slices.EqualFunc(v.Share.Gres, first.Gres, sameGres) {
			alike = append(alike, v)
		}
	}
	return alike
}

// VacantNodes is a host list of the failed nodes that a job awaits replacements for.
func VacantNodes(a *api.Allocation) string {
	var shares []*api.Share
	for _, v := range a.GetVacancies() {
		shares = append(shares, v.Share)
	}
	return NodeList(shares)
}

// Occupied are the shares that other jobs cannot have: the job's own, and those that are leaving it.
func Occupied(a *api.Allocation) []*api.Share {
	if len(a.GetLeaving()) == 0 {
		return a.GetShares()
	}
	return slices.Concat(a.Shares, a.Leaving)
}

// ShareOnHost returns one of a job's shares that a host serves, or nil.
func ShareOnHost(a *api.Allocation, host string) *api.Share {
	for _, share := range a.GetShares() {
		if share.Host == host {
			return share
		}
	}
	return nil
}

// MostMemory is the MiB that a job has on the node where it has most.
func MostMemory(a *api.Allocation) (mib int64) {
	for _, share := range a.GetShares() {
		mib = max(mib, share.MemoryMib)
	}
	return mib
}

// MemoryReductions counts how often a run's memory has been lowered.
func MemoryReductions(a *api.Allocation) (n int) {
	for _, z := range a.GetResizes() {
		n += min(1, len(z.MemoryMib))
	}
	return n
}

// LastJoined is Share.joined for a host's latest time in a run, also if the host has left again.
func LastJoined(a *api.Allocation, host string) (joined uint32) {
	if len(a.GetResizes()) == 0 {
		return 0
	}
	joined = ShareOnHost(a, host).GetJoined()
	for _, z := range a.Resizes {
		for _, share := range z.Removed {
			if share.Host == host {
				joined = max(joined, share.Joined)
			}
		}
	}
	return joined
}
