package keeper

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/pmi"
	"github.com/sluice-hpc/sluice/internal/host/spawn"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// loginTimeout is how long a user's profile may take.
	loginTimeout = 2 * time.Minute
	// loginMark comes before the variables, in what a login shell prints.
	loginMark = "\x00sluice-environment\x00"
)

// prepare does all that comes before the first process: it binds the tasks, opens their streams and makes their cgroup.
func (ls *localStep) prepare() error {
	r, own := ls.r, ls.launch.Share
	share := r.share(ls.job, own.Node)
	if share == nil {
		return errors.New("the node is no longer part of the job")
	}
	ls.vars.JobGPUs = step.GPUs(share.Gres)
	binder := ls.config.binder(ls.job, ls.launch, share.Layout)
	if err := ls.makeTasks(binder); err != nil {
		return err
	}
	if err := ls.streams.open(ls); err != nil {
		return err
	}
	outer, err := r.jobCgroup(ls.config, ls.job, share)
	if err != nil {
		return err
	}
	limits := cgroup.Limits{}
	if ls.job.Resources.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
		ls.memoryLimit = min(share.MemoryMib, own.MemoryMib)
	}
	if ls.kind() == hostpb.StepKind_STEP_ORDINARY {
		limits.HiddenDevices = ls.config.hiddenDevices(own.Node, own.Gres)
		if !bitset.Set(own.Cpus).Equal(share.Cpus) && ls.launch.Spec.CpuBind == "" {
			limits.CPUs = realCPUs(binder.KernelCPUs, own.Cpus)
		}
		if own.MemoryMib != share.MemoryMib {
			ls.memoryLimit = cmp.Or(ls.memoryLimit, own.MemoryMib)
			limits.Memory = own.MemoryMib << 20
		}
	}
	if ls.cgroup, err = outer.NewStep(job.StepLabel(ls.launch.Step.Id), limits); err != nil {
		return err
	}
	ls.environment = sync.OnceValue(ls.sharedEnvironment)
	return ls.offerMPI()
}

func (ls *localStep) makeTasks(binder step.Binder) error {
	spec, own := ls.launch.Spec, ls.launch.Share
	programs, err := step.NewPrograms(spec, int(ls.launch.Step.Tasks))
	if err != nil {
		return err
	}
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
	var binding jobenv.Env
	bound := binder.KernelCPUs != nil && cpuBind.Type != step.BindNone
	if ls.kind() == hostpb.StepKind_STEP_ORDINARY && (spec.CpuBind != "" || bound) {
		binding = jobenv.Binding(cpuBind, masks)
	}
	for i, number := range own.Tasks {
		t := &task{
			local: ls, rank: int(ls.launch.World.FirstRank + number),
			argv: programs.Argv(int(number)), cpus: realCPUs(binder.KernelCPUs, cpus[i]),
		}
		t.env = slices.Concat(ls.vars.Task(i), binding, ls.config.gpuVariables(own, gpus[i]))
		if ls.kind() == hostpb.StepKind_STEP_HELPER {
			t.argv = append([]string{ls.r.k.Executable}, t.argv...)
		}
		if cpuBind.Verbose {
			kind, set := "MASK", " set"
			if cpuBind.Type == step.BindNone {
				kind, set = "NONE", ""
			}
			t.announce = func(pid int) string {
				return fmt.Sprintf("cpu-bind=%s - %s, task %2d %2d [%d]: mask %s%s\n",
					kind, own.Node, t.rank, i, pid, shortMask(binder.Kernel(cpus[i])), set)
			}
		}
		if gpuBind.Verbose {
			t.preface = fmt.Sprintf("gpu-bind: usable_gres=%s; node=%s; task=%d\n",
				shortMask(bitset.Of(gpus[i]...)), own.Node, t.rank)
		}
		ls.tasks = append(ls.tasks, t)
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

func (ls *localStep) offerMPI() (err error) {
	world := ls.launch.World
	if ls.launch.Spec.NoMpi || ls.kind() != hostpb.StepKind_STEP_ORDINARY {
		return nil
	}
	nodeOfRank := make([]int, len(world.NodeOfRank))
	for rank, index := range world.NodeOfRank {
		nodeOfRank[rank] = int(index)
	}
	ls.mpi, err = ls.r.k.pmi.NewStep(pmi.Config{
		JobID: world.JobId, StepID: uint32(world.StepId), User: ls.r.user(),
		Nodes: world.Nodes, NodeOfRank: nodeOfRank, Node: int(ls.launch.Node),
		Emulated: ls.config.emulated, Oversubscribed: ls.oversubscribed(), Descriptor: ls.launch.Spec.Pmi2,
		Send: func(to int, message []byte) {
			ls.emit(&hostpb.StepEvent{Node: uint32(to), Event: &hostpb.StepEvent_Pmi{Pmi: message}})
		},
		Abort: func(rank, code int, message string) {
			cause := fmt.Sprintf("task %d aborted the step: %s", rank, clip(cmp.Or(message, "MPI_Abort")))
			ls.abort(&api.Exit{Code: uint32(code)}, cause)
		},
	})
	return err
}

// sharedEnvironment is the environment that all the node's tasks have in common.
func (ls *localStep) sharedEnvironment() jobenv.Env {
	env := jobenv.Env(ls.launch.Spec.Environment)
	if ls.launch.Spec.Program.GetLoginEnvironment() {
		env = ls.loginEnvironment().With(env)
	}
	env = ls.vars.Shared(env)
	if ls.mpi == nil {
		env = pmi.Environ(env, ls.config.emulated, ls.oversubscribed())
	}
	return env
}

// loginEnvironment is what the user's login shell sets up, or the bare minimum if that fails.
func (ls *localStep) loginEnvironment() jobenv.Env {
	user, _ := users.ByID(ls.r.owner.GetUid())
	shell := cmp.Or(user.Shell, "/bin/sh")
	env := jobenv.Env{
		"HOME=" + user.Home, "USER=" + user.Name, "LOGNAME=" + user.Name, "SHELL=" + shell, "PATH=" + jobenv.DefaultPath,
	}
	probe := `printf '\0sluice-environment\0'; /usr/bin/env -0`
	login := spawn.Task{Argv: []string{shell, "-l", "-c", probe}, Env: env, User: ls.r.user(), Umask: 0o022}
	out, _ := ls.capture(login, loginTimeout)
	_, printed, ok := bytes.Cut(out, []byte(loginMark))
	if !ok {
		return env
	}
	return env.With(strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00")).Without(func(name string) bool {
		return name == "" || name == "_" || name == "PWD" || name == "OLDPWD" || name == "SHLVL"
	})
}
