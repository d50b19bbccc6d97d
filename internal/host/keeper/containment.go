package keeper

import (
	"cmp"
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// This file says what jobs are held to, and puts into words what happens when they reach it.

// cgroupPolicy is what holds for all the jobs of a host.
func cgroupPolicy(config *api.Config, machine *api.Machine) cgroup.Policy {
	c := config.Cgroup
	policy := cgroup.Policy{
		UnconstrainedCPUs: c.GetUnconstrainedCores(), UnconstrainedDevices: c.GetUnconstrainedDevices(),
		UnconstrainedMemory: c.GetUnconstrainedMemory() && !config.Launch.GetOverMemoryKill(),
		UnconstrainedSwap:   c.GetUnconstrainedSwap(),
		MemoryPercent:       c.GetMemoryPercent(), SwapPercent: c.GetSwapPercent(), Processes: int(c.GetMaxProcesses()),
	}
	// A node that is given all of the machine's memory must still leave some to the kernel and the daemons.
	all := machine.GetMemoryMib()
	spare := (all - min(max(all/64, 128), 1024, all/4)) << 20
	for _, spec := range config.Nodes {
		policy.CPUs += node.CPUs(spec.Layout)
		if bytes := memoryForJobs(config, spec); bytes > 0 {
			policy.Memory = min(policy.Memory+bytes, spare)
		} else {
			policy.Memory = spare
		}
	}
	return policy
}

// leastMemory is about the MiB that a step's helper, a shell and a command need. A RealMemory below it, such as Slurm's default
// of 1, is only a number for the scheduler.
const leastMemory = 32

// memoryForJobs is the bytes that a node's jobs may hold together, or 0 if only the machine limits them.
func memoryForJobs(config *api.Config, spec *api.NodeSpec) int64 {
	if spec.GetMemoryMib() < leastMemory {
		return 0
	}
	mib := float64(spec.MemoryMib-spec.ReservedMemoryMib) * max(1, config.Cgroup.GetMemoryPercent()/100)
	return int64(min(mib, 1<<40)) << 20
}

// leastLimit is the lowest limit on memory, in MiB. Each step's helper takes about 4, and an srun as much again, so a lower one
// would kill a job whose own programs are within it. Slurm's MinRAMSpace is there for the same reason.
const leastLimit = 20

// memoryLimit is the bytes that a job or a step is held to, if it was given so many MiB. 0 stays no limit.
func memoryLimit(mib int64) int64 {
	if mib == 0 {
		return 0
	}
	return max(mib, leastLimit) << 20
}

// jobLimits is what a job is held to on one node.
func (cfg *hostConfig) jobLimits(j *api.Job, share *api.Share) cgroup.Limits {
	limits := cgroup.Limits{
		CPUs: realCPUs(cfg.kernelCPUs(share.Layout), share.Cpus), HiddenDevices: cfg.hiddenDevices(share.Node, share.Gres),
		Memory: share.MemoryMib << 20, Borrows: j.Resources.GetMemoryBasis() == api.MemoryBasis_MEMORY_UNSTATED,
		CPUCount: job.CPUs(share),
	}
	all := memoryForJobs(cfg.Config, cfg.nodes[share.Node])
	if limits.Borrows && all == 0 {
		limits.Memory = 0 // its share is then of the machine
	} else if !limits.Borrows {
		limits.Memory = memoryLimit(share.MemoryMib)
	}
	if len(cfg.nodes) > 1 {
		limits.Node = cgroup.Node{Name: share.Node, Memory: all}
	}
	return limits
}

// endsAtOOMKill reports whether a step ends on all its nodes once one of its processes is killed for memory.
func (cfg *hostConfig) endsAtOOMKill(j *api.Job, spec *hostpb.StepSpec) bool {
	choice := cmp.Or(spec.Program.GetOomKillStep(), j.Program.GetOomKillStep())
	return choice == api.Choice_YES || choice == api.Choice_UNSTATED && cfg.policy.OomKillStep || cfg.policy.OverMemoryKill
}

// oomStop ends such a step. Its output tells of the kill already.
func oomStop() *hostpb.StepStop {
	return &hostpb.StepStop{
		State: api.JobState_OUT_OF_MEMORY, Silent: true, Cause: "the whole step was ended, as a process of it ran out of memory",
	}
}

func memoryText(bytes int64) string { return units.Memory((bytes + 1<<20 - 1) >> 20) }

// describeShortage says why a step's processes were killed for memory.
func (ls *localStep) describeShortage(used cgroup.Usage) string {
	step, node := ls.label(), ls.launch.Share.Node
	const askForMore = "ask for more with --mem or --mem-per-cpu"
	why := used.Shortage
	allowed, held := memoryText(why.Allowed), memoryText(why.Held)
	switch why.Kind {
	case cgroup.OverShare:
		return fmt.Sprintf("%s ran out of memory, and step %s was killed because its job had borrowed the most: it held %s, "+
			"and with no --mem its share was %s; ask for what it needs with --mem or --mem-per-cpu", node, step, held, allowed)
	case cgroup.NodeFull:
		return fmt.Sprintf("%s ran out of memory, and the kernel killed in step %s though its job held only %s of its %s; "+
			"the node has less free memory than its jobs were given", node, step, held, allowed)
	}
	if used.PeakMemory < why.Held-why.Held/16 {
		return fmt.Sprintf("step %s ran out of memory on %s: its peak was %s, and with the rest of its job it reached the limit "+
			"of %s; %s", step, node, memoryText(used.PeakMemory), allowed, askForMore)
	}
	return fmt.Sprintf("step %s ran out of memory on %s: its peak was %s and the limit %s; %s",
		step, node, memoryText(used.PeakMemory), allowed, askForMore)
}

// describeProcessLimit says that a step's job has run into a limit on processes.
func (ls *localStep) describeProcessLimit(limit cgroup.ProcessLimit) string {
	what := "its job was refused a new process or thread"
	if limit.Killed {
		what = "it was killed"
	}
	return fmt.Sprintf("step %s reached the limit on processes on %s, and %s: a job may have %d processes and threads there, "+
		"and all jobs together %d", ls.label(), ls.launch.Share.Node, what, limit.Job, limit.Host)
}
