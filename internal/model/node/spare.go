package node

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
)

// SpareCores lists the cores that a node keeps for the system, by CpuSpecList or CoreSpecCount. Jobs have at least one.
func SpareCores(n *api.NodeSpec) (cores []int) {
	l := n.GetLayout()
	for cpu := range bitset.Set(n.GetReservedCpus()).All() {
		if cpu < CPUs(l) {
			cores = append(cores, CoreOf(l, cpu))
		}
	}
	cores = withMoreCores(l, slices.Compact(cores), int(n.GetReservedCores()))
	cores = cores[:min(len(cores), max(0, Cores(l)-1))]
	slices.Sort(cores)
	return cores
}

// withMoreCores adds cores to a list until it has count. As in Slurm, the sockets give up their last in turn.
func withMoreCores(l *api.Layout, cores []int, count int) []int {
	listed, sockets := bitset.Of(cores...), int(l.GetSockets())
	for turn := 0; turn < Cores(l) && len(cores) < count; turn++ {
		if core := (sockets-turn%sockets)*int(l.CoresPerSocket) - 1 - turn/sockets; !listed.Has(core) {
			cores = append(cores, core)
		}
	}
	return cores
}

// JobCPUSet has the CPUs of a node that jobs may have.
func JobCPUSet(n *api.NodeSpec) bitset.Set {
	l := n.GetLayout()
	return without(l, SpareCores(n), CPUs(l))
}

// JobCPUs is how many of a node's CPUs jobs may have.
func JobCPUs(n *api.NodeSpec) int {
	l := n.GetLayout()
	return (Cores(l) - len(SpareCores(n))) * int(l.GetThreadsPerCore())
}

// CPUsSparing has the CPUs of a job that leaves so many to the system, in place of those that the node would keep.
// The node's own are the first to be left.
func CPUsSparing(n *api.NodeSpec, spared int) bitset.Set {
	l := n.GetLayout()
	return without(l, withMoreCores(l, SpareCores(n), spared), spared)
}

// without returns a layout's CPUs, less at most count of some cores'. They go in order, each from its last thread.
func without(l *api.Layout, cores []int, count int) bitset.Set {
	cpus, threads := bitset.Range(0, CPUs(l)), int(l.GetThreadsPerCore())
	for i := range min(count, len(cores)*threads) {
		cpus.Remove((cores[i/threads]+1)*threads - 1 - i%threads)
	}
	return cpus.Clone()
}
