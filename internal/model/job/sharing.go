package job

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// SharingIn is what a request's sharing comes to in a partition, whose settings come first.
func SharingIn(r *api.Resources, p *api.Partition) api.Sharing {
	asked := r.GetSharing()
	switch {
	case p.ExclusiveTopo:
		return api.Sharing_SHARING_EXCLUSIVE_TOPO
	case p.ForceSharing && p.JobsPerCpu > 1 && !p.Exclusive && !SparesCPUs(r):
		return api.Sharing_SHARING_OVERSUBSCRIBE
	case asked == api.Sharing_SHARING_EXCLUSIVE_TOPO:
		return asked
	case p.Exclusive, SparesCPUs(r):
		return api.Sharing_SHARING_EXCLUSIVE
	case p.ExclusiveUser && asked == api.Sharing_SHARING_DEFAULT:
		return api.Sharing_SHARING_EXCLUSIVE_USER
	case p.JobsPerCpu > 1 && asked == api.Sharing_SHARING_DEFAULT:
		return api.Sharing_SHARING_POSSIBLE
	}
	return asked
}

// PlannedSharing is SharingIn for a job that waits. As in Slurm, OverSubscribe=FORCE shows only once it starts.
func PlannedSharing(r *api.Resources, p *api.Partition) api.Sharing {
	sharing := SharingIn(r, p)
	if sharing == api.Sharing_SHARING_OVERSUBSCRIBE {
		return cmp.Or(r.GetSharing(), api.Sharing_SHARING_POSSIBLE)
	}
	return sharing
}

// SparesCPUs reports whether a request says how many of a node's CPUs are left to the system.
func SparesCPUs(r *api.Resources) bool { return r != nil && (r.CoreSpec != nil || r.ThreadSpec > 0) }

// sharingOf is a job's sharing in its partition or, if it never had one, as it asked.
func sharingOf(j *api.Job) api.Sharing {
	return cmp.Or(j.Allocation.GetSharing(), j.PlannedSharing, j.Resources.GetSharing())
}

// Exclusive says whom a job keeps off its nodes, in Slurm's word.
func Exclusive(j *api.Job) string {
	switch sharingOf(j) {
	case api.Sharing_SHARING_EXCLUSIVE:
		return "NODE"
	case api.Sharing_SHARING_EXCLUSIVE_USER:
		return "USER"
	case api.Sharing_SHARING_EXCLUSIVE_TOPO:
		return "TOPO"
	}
	return "NO"
}

// OverSubscribe says whether a job offers to share its CPUs, in Slurm's word.
func OverSubscribe(j *api.Job) string {
	switch sharingOf(j) {
	case api.Sharing_SHARING_OVERSUBSCRIBE:
		return "YES"
	case api.Sharing_SHARING_POSSIBLE:
		return "OK"
	}
	return "NO"
}

// HeldCPUs are those that a share keeps from other jobs, and is charged for. Under --core-spec they are more than its tasks have.
func HeldCPUs(share *api.Share) bitset.Set {
	if share.CoreSpec {
		return bitset.Range(0, node.CPUs(share.Layout))
	}
	return share.Cpus
}

// BatchShare is the share whose node runs a job's script and manages its steps. It is nil until the job starts.
func BatchShare(j *api.Job) *api.Share {
	for _, share := range j.Allocation.GetShares() {
		if name := j.Allocation.BatchNode; name == "" || name == share.Node {
			return share
		}
	}
	return nil
}
