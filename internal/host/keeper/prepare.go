package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// prepare does the keeper's part of a step's start: it binds the tasks, makes their cgroup and folders, and starts their helper.
func (ls *localStep) prepare() error {
	share := ls.r.share(ls.job, ls.launch.Share.Node)
	if share == nil {
		return errors.New("the node is no longer part of the job")
	}
	if ls.r.refused.Load() {
		return errors.New("the host has given the job back")
	}
	binder := ls.config.binder(ls.job, ls.launch, share.Layout)
	binder.Default = ls.r.cpuBind
	order := ls.helperOrder(share)
	err := ls.bindTasks(binder, order)
	if err == nil {
		err = ls.bindMemory(order)
	}
	if err != nil {
		return err
	}
	if err := ls.makeCgroup(share, binder, order); err != nil {
		return hostError{err}
	}
	if err := ls.giveFolders(order); err != nil {
		return hostError{err}
	}
	ls.order = order
	if ls.helper, err = ls.startHelper(); err != nil {
		return hostError{err}
	}
	return nil
}

// startHelper starts a helper, and gives it the step's order.
func (ls *localStep) startHelper() (*helper, error) {
	h, err := forkHelper(ls.cgroup, ls.label(), ls.order.Isolation != nil, ls.r.queuedForHelpers)
	if err != nil {
		return nil, fmt.Errorf("cannot start the step's helper: %w", err)
	}
	if !h.process.Isolated {
		if len(ls.order.Isolation.GetPrivateFolders()) > 0 {
			h.kill()
			h.wait()
			return nil, errNoNamespaces
		}
		ls.order.Isolation = nil
	}
	// The helper reads this before it becomes the user, so nobody can make it wait. If it has died, wait says how.
	_ = h.conn.Send(ls.order)
	return h, nil
}

func (ls *localStep) makeCgroup(share *api.Share, binder step.Binder, order *hostpb.HelperOrder) error {
	own := ls.launch.Share
	outer, err := ls.r.jobCgroup(ls.config, ls.job, share)
	if err != nil {
		return err
	}
	limits := cgroup.Limits{}
	if ls.job.Resources.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
		order.MemoryLimit = min(share.MemoryMib, own.MemoryMib)
	}
	if ls.kind() == hostpb.StepKind_STEP_ORDINARY {
		limits.HiddenDevices = ls.config.hiddenDevices(own.Node, own.Gres)
		if !bitset.Set(own.Cpus).Equal(share.Cpus) && ls.launch.Spec.CpuBind == "" {
			limits.CPUs = realCPUs(binder.KernelCPUs, own.Cpus)
		}
		if own.MemoryMib != share.MemoryMib {
			order.MemoryLimit = cmp.Or(order.MemoryLimit, own.MemoryMib)
			limits.Memory = memoryLimit(own.MemoryMib)
		}
	}
	if ls.cgroup, err = outer.NewStep(job.StepLabel(ls.launch.Step.Id), limits); err != nil {
		return err
	}
	ls.cgroup.OnProcessLimit(ls.tellOfProcesses)
	ends := ls.config.endsAtOOMKill(ls.job, ls.launch.Spec)
	if ends {
		ls.cgroup.OnOOMKill(func() { ls.emit(&hostpb.StepEvent{Event: &hostpb.StepEvent_Stopping{Stopping: oomStop()}}) })
	}
	order.Binding = append(order.Binding, jobenv.OOMKillStep(ends)...)
	return nil
}

func (ls *localStep) helperOrder(share *api.Share) *hostpb.HelperOrder {
	k, cfg := ls.r.k, ls.config
	order := &hostpb.HelperOrder{
		Launch: ls.launch, Job: ls.job, Components: ls.components, Policy: cfg.policy,
		JobGpus: unsigned(step.GPUs(share.Gres)), HookTimeout: int64(cfg.hookTimeout()),
		Emulated: cfg.emulated, Oversubscribed: ls.oversubscribed(),
		ClusterId: k.Cluster, ClusterName: cfg.cluster.Name, Home: k.Home, Bin: k.Bin, Executable: k.Executable,
		SiteLimits: ls.r.siteLimits,
	}
	if user := ls.r.user(); user != nil {
		order.Identity = &hostpb.Identity{Uid: user.UID, Gid: user.GID, Groups: user.Groups}
	}
	if ls.launch.Spec.Program.GetLoginEnvironment() {
		user := ls.r.account
		if !ls.r.switchesUser() {
			user, _ = users.ByID(ls.r.owner.GetUid())
		}
		order.Login = &hostpb.Login{Name: user.Name, Home: user.Home, Shell: user.Shell}
	}
	return order
}

func unsigned(numbers []int) []uint32 {
	converted := make([]uint32, len(numbers))
	for i, n := range numbers {
		converted[i] = uint32(n)
	}
	return converted
}

// bindTasks gives each task its CPUs, its GPUs, and the variables that say so.
func (ls *localStep) bindTasks(binder step.Binder, to *hostpb.HelperOrder) error {
	spec, own := ls.launch.Spec, ls.launch.Share
	cpus, cpuBind, err := binder.BindCPUs()
	if err != nil {
		return err
	}
	gpus, gpuBind, err := binder.BindGPUs(cpus, func(gpu int) bitset.Set { return ls.config.gpu(own.Node, gpu).GetCpus() })
	if err != nil {
		return err
	}
	masks := make([]string, len(cpus))
	for i := range masks {
		masks[i] = binder.Kernel(cpus[i]).Hex(node.CPUs(binder.Layout))
	}
	bound := binder.KernelCPUs != nil && cpuBind.Type != step.BindNone
	asked := spec.CpuBind != "" || binder.Default != api.CpuBinding_BIND_UNSTATED
	if ls.kind() == hostpb.StepKind_STEP_ORDINARY && (asked || bound) {
		to.Binding = jobenv.Binding(cpuBind, masks)
	}
	vars := jobenv.Node{Launch: ls.launch}
	for i := range ls.tasks {
		t := &ls.tasks[i]
		order := &hostpb.TaskOrder{
			Cpus:        unsigned(realCPUs(binder.KernelCPUs, cpus[i])),
			Environment: slices.Concat(vars.Task(i), ls.config.taskGPUVariables(binder, gpus[i])),
		}
		if cpuBind.Verbose {
			kind, set := "MASK", " set"
			if cpuBind.Type == step.BindNone {
				kind, set = "NONE", ""
			}
			order.BeforePid = fmt.Sprintf("cpu-bind=%s - %s, task %2d %2d [", kind, own.Node, t.rank, i)
			order.AfterPid = fmt.Sprintf("]: mask %s%s\n", shortMask(binder.Kernel(cpus[i])), set)
		}
		if gpuBind.Verbose {
			order.Preface = fmt.Sprintf("gpu-bind: usable_gres=%s; node=%s; task=%d\n",
				shortMask(bitset.Of(gpus[i]...)), own.Node, t.rank)
		}
		to.Tasks = append(to.Tasks, order)
	}
	return nil
}

func shortMask(s bitset.Set) string { return strings.ToLower(s.Hex(s.Max() + 1)) }

// oversubscribed reports whether the MPI ranks that may run on this host outnumber its real CPUs. A script or a shell may start
// a rank for each of the job's CPUs with mpirun.
func (ls *localStep) oversubscribed() bool {
	ranks := len(ls.launch.Share.Tasks)
	if ls.config.emulated {
		ranks = len(ls.launch.World.NodeOfRank)
	}
	if ls.kind() != hostpb.StepKind_STEP_ORDINARY {
		ranks = 0
		for _, share := range ls.job.Allocation.GetShares() {
			if share.Host == ls.r.k.Host {
				ranks += job.CPUs(share)
			}
		}
	}
	return ranks > runtime.NumCPU()
}
