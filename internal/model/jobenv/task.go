package jobenv

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// PidVariable holds a task's own process id, which only the launcher can fill in.
const PidVariable = "SLURM_TASK_PID"

// Node is what the variables of a step's tasks on one node are made from.
type Node struct {
	Cluster    Cluster
	Job        *api.Job
	Components []*api.Job
	Launch     *hostpb.NodeLaunch
	// JobGPUs are the node's numbers for the job's GPUs.
	JobGPUs []int
}

// Shared returns what all the node's tasks get, on top of env.
func (n Node) Shared(env Env) Env {
	spec, share, typed := n.Launch.Spec, n.Launch.Share, env
	var e Env
	if spec.Kind == hostpb.StepKind_STEP_BATCH || spec.Kind == hostpb.StepKind_STEP_INTERACTIVE || spec.Session {
		env, e = withoutOuterJob(env), allocation(n.Job, n.Components, false)
		if len(n.JobGPUs) > 0 {
			e.set(list(n.JobGPUs, 0), "SLURM_JOB_GPUS")
		}
	} else {
		if spec.OwnJob {
			env = withoutOuterJob(env)
		}
		env = outsideStep(env)
		if spec.Resources.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
			env = env.Without(func(name string) bool { return strings.HasPrefix(name, "SLURM_MEM_PER_") })
		}
		e = n.stepVariables()
	}
	if spec.Kind == hostpb.StepKind_STEP_BATCH {
		e.set("BATCH", "ENVIRONMENT")
		e.set(job.Exclusive(n.Job), "SLURM_JOB_EXCLUSIVE")
		e.set(job.OverSubscribe(n.Job), "SLURM_JOB_OVERSUBSCRIBE")
		e.setIfGiven(n.Job.Program.GetCommand(), "SLUICE_SCRIPT_PATH")
	}
	if _, ok := env.Get("HOSTNAME"); ok || spec.Kind == hostpb.StepKind_STEP_BATCH {
		e.set(share.Node, "HOSTNAME")
	}
	e.set(share.Node, "SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR")
	e.set("node", "SLURM_TOPOLOGY_ADDR_PATTERN")
	e.set("0", "SLURM_PRIO_PROCESS")
	e.set(number(n.Launch.Node), "SLURM_NODEID")
	e.set(number(share.CpuCount), "SLURM_CPUS_ON_NODE")
	e.set(list(share.Tasks, n.Launch.World.FirstRank), "SLURM_GTIDS")
	e.setIfGiven(number(len(step.GPUs(share.Gres))), "SLURM_GPUS_ON_NODE")
	return withoutOuterGPUs(env).With(slices.Concat(n.Cluster.variables(env), onNodes(n.Job), asTyped(e, typed)))
}

func (n Node) stepVariables() Env {
	spec, world := n.Launch.Spec, n.Launch.World
	e := identity(job.WithoutSpares(n.Job))
	if spec.AutoResume {
		e.set(number(spec.Resumes), "SLUICE_RESUME_COUNT")
		e.setIfGiven(number(n.Job.Run+spec.Resumes), "SLURM_RESTART_COUNT")
	}
	e.set(n.Job.Owner.GetGroup(), "SLURM_JOB_GROUP")
	e = append(e, request(spec.Resources)...)
	binding := job.GPUBinding(spec.Resources)
	if per := spec.Resources.GetTasksPerGpu(); per > 0 {
		e.set(number(per), "SLURM_NTASKS_PER_TRES")
		binding = cmp.Or(binding, job.TresGPU+":single:"+number(per))
	}
	e.setIfGiven(binding, "SLURM_TRES_BIND")
	if r := spec.Resources; r.GetDistribution() == nil && !spec.OwnJob {
		// With one task on each node the two are the same, and Slurm then calls it cyclic.
		method := "block"
		if len(world.NodeOfRank) <= len(world.Nodes) && (r.GetTasks() > 0 || r.GetCpusPerTask() == 0) {
			method = "cyclic"
		}
		e.set(method, "SLURM_DISTRIBUTION")
	}
	if spec.Label {
		e.set("1", "SLURM_LABELIO")
	}
	counts := make([]int, len(world.Nodes))
	for _, node := range world.NodeOfRank {
		counts[node]++
	}
	e.set(number(max(0, n.Launch.Step.Id)), "SLURM_STEP_ID", "SLURM_STEPID")
	e.set(hostlist.Fold(world.Nodes), "SLURM_STEP_NODELIST")
	e.set(number(len(world.Nodes)), "SLURM_STEP_NUM_NODES")
	e.set(number(len(world.NodeOfRank)), "SLURM_STEP_NUM_TASKS")
	e.set(repeats(counts), "SLURM_STEP_TASKS_PER_NODE")
	if !spec.PreserveEnv {
		e.set(number(len(world.Nodes)), "SLURM_NNODES")
		e.set(number(len(world.NodeOfRank)), "SLURM_NTASKS", "SLURM_NPROCS")
		e.set(repeats(counts), "SLURM_TASKS_PER_NODE")
	}
	if len(n.Components) > 1 {
		e.set(number(len(n.Components)), "SLURM_HET_SIZE", "SLURM_PACK_SIZE")
		e = append(e, n.acrossComponents()...)
	}
	if gpus := step.GPUs(n.Launch.Share.Gres); len(gpus) > 0 {
		e.set(list(gpus, 0), "SLURM_STEP_GPUS")
	}
	e.setIfGiven(n.Launch.Address, "SLURM_LAUNCH_NODE_IPADDR", "SLURM_SRUN_COMM_HOST")
	e.set(number(stepPort(world)), "SLURM_SRUN_COMM_PORT", "SLURM_STEP_LAUNCHER_PORT")
	e.set(fmt.Sprintf("%04o", spec.Program.GetUmask()), "SLURM_UMASK")
	if size := spec.Terminal; size != nil {
		e.set(number(size.Columns), "SLURM_PTY_WIN_COL")
		e.set(number(size.Rows), "SLURM_PTY_WIN_ROW")
	}
	return e
}

// Task returns the variables of the task that is local-th on its node.
func (n Node) Task(local int) (e Env) {
	e.set(number(n.Launch.World.FirstRank+n.Launch.Share.Tasks[local]), "SLURM_PROCID")
	e.set(number(local), "SLURM_LOCALID")
	return e
}

// Binding describes how a node's tasks are bound. masks are theirs, in hexadecimal.
func Binding(b step.CPUBind, masks []string) (e Env) {
	verbosity, kind, list := "quiet", "mask_cpu:", strings.Join(masks, ",")
	if b.Verbose {
		verbosity = "verbose"
	}
	switch {
	case b.Type == step.BindNone:
		kind, list = b.Type, ""
	case b.List != "":
		kind, list = b.Type+":", b.List
	}
	e.set(verbosity+","+kind+list, "SLURM_CPU_BIND")
	e.set(verbosity, "SLURM_CPU_BIND_VERBOSE")
	e.set(kind, "SLURM_CPU_BIND_TYPE")
	e.set(list, "SLURM_CPU_BIND_LIST")
	return e
}
