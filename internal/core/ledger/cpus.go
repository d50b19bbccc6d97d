package ledger

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

func (u *nodeUse) countCPUs(cpus bitset.Set, jobsPerCPU uint32, sign int) {
	u.cpus = u.cpus.change(cpus, sign)
	if jobsPerCPU == 0 {
		return
	}
	if u.sharing == nil {
		u.sharing = map[uint32]multiset{}
	}
	u.sharing[jobsPerCPU] = u.sharing[jobsPerCPU].change(cpus, sign)
}

// joinable reports whether one more job may have each of some CPUs: it, and every job that has the CPU, must allow so many.
func (u *nodeUse) joinable(cpus bitset.Set, jobsPerCPU uint32) bool {
	for cpu := range cpus.All() {
		jobs, willing := u.cpus.count(cpu), 0
		for most, held := range u.sharing {
			if jobs < int(most) {
				willing += held.count(cpu)
			}
		}
		if willing < jobs || jobs >= int(jobsPerCPU) {
			return false
		}
	}
	return true
}

// count is how many times a number is in the multiset.
func (m multiset) count(n int) (times int) {
	for times < len(m) && m[times].Has(n) {
		times++
	}
	return times
}

// forJobs reports whether a node has a share's CPUs, and does not keep any of them for the system.
func forJobs(share *api.Share, spec *api.NodeSpec) bool {
	cpus := bitset.Set(share.Cpus)
	taken := func(core int) bool { return cpus.Overlaps(node.CoreCPUs(spec.Layout, core)) }
	return cpus.Max() < node.CPUs(spec.Layout) && (share.CoreSpec || !slices.ContainsFunc(node.SpareCores(spec), taken))
}
