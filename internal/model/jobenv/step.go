package jobenv

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// acrossComponents describes as one job the parts of a heterogeneous job that a step runs in, if those are several.
func (n Node) acrossComponents() (e Env) {
	world := n.Launch.World
	if len(world.Nodes) <= int(n.Launch.Step.NodeCount) {
		return nil
	}
	used := make(map[string]bool, len(world.Nodes))
	for _, name := range world.Nodes {
		used[name] = true
	}
	var nodes []string
	var cpus []int
	for _, part := range n.Components {
		shares := part.Allocation.GetShares()
		if !slices.ContainsFunc(shares, func(share *api.Share) bool { return used[share.Node] }) {
			continue
		}
		for _, share := range shares {
			nodes, cpus = append(nodes, share.Node), append(cpus, cmp.Or(int(share.UsableCpus), job.CPUs(share)))
		}
	}
	e.set(number(world.JobId), "SLURM_JOB_ID", "SLURM_JOBID")
	e.set(hostlist.Fold(nodes), "SLURM_JOB_NODELIST", "SLURM_NODELIST")
	e.set(number(len(nodes)), "SLURM_JOB_NUM_NODES")
	e.set(repeats(cpus), "SLURM_JOB_CPUS_PER_NODE")
	return e
}

// stepPort stands for the port on which Slurm's srun listens. Ours listens on none, but programs take the number as one that
// all their tasks know and other steps are unlikely to have. It is below the ports that the kernel hands out.
func stepPort(world *hostpb.StepWorld) uint32 {
	const first, count, stepsApart = 20000, 12000, 97
	return first + (world.JobId*stepsApart+uint32(world.StepId))%count
}

// asTyped spells the items of SLURM_TRES_PER_TASK in e as the user did, whose spelling is in typed.
func asTyped(e, typed Env) Env {
	const name = "SLURM_TRES_PER_TASK"
	spelt, found := typed.Get(name)
	list, set := e.Get(name)
	if !found || !set {
		return e
	}
	items := strings.Split(list, ",")
	for item := range strings.SplitSeq(spelt, ",") {
		same := func(other string) bool {
			return strings.ReplaceAll(other, "=", ":") == strings.ReplaceAll(item, "=", ":")
		}
		if i := slices.IndexFunc(items, same); i >= 0 {
			items = append(slices.Delete(items, i, i+1), item)
		}
	}
	return append(e, name+"="+strings.Join(items, ","))
}

// OOMKillStep says whether a step ends when one of its processes is killed for memory.
func OOMKillStep(ends bool) Env {
	if ends {
		return Env{"SLURM_OOM_KILL_STEP=1"}
	}
	return Env{"SLURM_OOM_KILL_STEP=0"}
}

// MemoryBinding describes --mem-bind to a step's tasks or, without ofStep, to the script or shell that starts steps.
func MemoryBinding(b step.MemBind, ofStep bool) (e Env) {
	verbosity, kind := "quiet", b.Type
	if b.Verbose {
		verbosity = "verbose"
	}
	if b.List != "" {
		kind += ":"
	}
	var words []string
	if ofStep || b.Verbose {
		words = append(words, verbosity)
	}
	if b.Prefer {
		words = append(words, "prefer")
	}
	e.set(strings.Trim(strings.Join(append(words, kind+b.List), ","), ","), "SLURM_MEM_BIND")
	e.set(verbosity, "SLURM_MEM_BIND_VERBOSE")
	if ofStep {
		e.set(kind, "SLURM_MEM_BIND_TYPE")
		e.set(b.List, "SLURM_MEM_BIND_LIST")
	}
	if ofStep && b.Prefer {
		e.set("prefer", "SLURM_MEM_BIND_PREFER")
	}
	return e
}
