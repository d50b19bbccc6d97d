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
func (p *part) prepare() error {
	r, own := p.r, p.launch.Share
	share := r.share(p.job, own.Node)
	if share == nil {
		return errors.New("the node is no longer part of the job")
	}
	p.vars.JobGPUs = step.GPUs(share.Gres)
	seat := p.site.seat(p.job, p.launch, share.Layout)
	if err := p.makeTasks(seat); err != nil {
		return err
	}
	if err := p.streams.open(p); err != nil {
		return err
	}
	outer, err := r.jobCgroup(p.site, p.job, share)
	if err != nil {
		return err
	}
	limits := cgroup.Limits{}
	if p.job.Resources.GetMemoryBasis() != api.MemoryBasis_MEMORY_UNSTATED {
		p.memoryLimit = min(share.MemoryMib, own.MemoryMib)
	}
	if p.kind() == hostpb.StepKind_STEP_ORDINARY {
		limits.HiddenDevices = p.site.hidden(own.Node, own.Gres)
		if !bitset.Set(own.Cpus).Equal(share.Cpus) && p.launch.Spec.CpuBind == "" {
			limits.CPUs = realCPUs(seat.KernelCPUs, own.Cpus)
		}
		if own.MemoryMib != share.MemoryMib {
			p.memoryLimit, limits.Memory = cmp.Or(p.memoryLimit, own.MemoryMib), own.MemoryMib<<20
		}
	}
	if p.cgroup, err = outer.NewStep(job.StepLabel(p.launch.Step.Id), limits); err != nil {
		return err
	}
	p.environment = sync.OnceValue(p.sharedEnvironment)
	return p.offerMPI()
}

func (p *part) makeTasks(seat step.Binder) error {
	spec, own := p.launch.Spec, p.launch.Share
	programs, err := step.NewPrograms(spec, int(p.launch.Step.Tasks))
	if err != nil {
		return err
	}
	cpus, cpuBind, err := seat.BindCPUs()
	if err != nil {
		return err
	}
	gpus, gpuBind, err := seat.BindGPUs(cpus, func(gpu int) bitset.Set { return p.site.gpu(own.Node, gpu).GetCpus() })
	if err != nil {
		return err
	}
	masks := make([]string, len(cpus))
	for i := range masks {
		masks[i] = seat.Kernel(cpus[i]).Hex(node.CPUs(seat.Layout))
	}
	var binding jobenv.Env
	if p.kind() == hostpb.StepKind_STEP_ORDINARY && (spec.CpuBind != "" || seat.KernelCPUs != nil && cpuBind.Type != step.BindNone) {
		binding = jobenv.Binding(cpuBind, masks)
	}
	for i, number := range own.Tasks {
		t := &task{p: p, rank: int(p.launch.World.FirstRank + number), argv: programs.Argv(int(number)), cpus: realCPUs(seat.KernelCPUs, cpus[i])}
		t.env = slices.Concat(p.vars.Task(i), binding, p.site.gpuVariables(own, gpus[i]))
		if p.kind() == hostpb.StepKind_STEP_HELPER {
			t.argv = append([]string{p.r.k.Executable}, t.argv...)
		}
		if cpuBind.Verbose {
			kind, set := "MASK", " set"
			if cpuBind.Type == step.BindNone {
				kind, set = "NONE", ""
			}
			t.announce = func(pid int) string {
				return fmt.Sprintf("cpu-bind=%s - %s, task %2d %2d [%d]: mask %s%s\n", kind, own.Node, t.rank, i, pid, shortMask(seat.Kernel(cpus[i])), set)
			}
		}
		if gpuBind.Verbose {
			t.preface = fmt.Sprintf("gpu-bind: usable_gres=%s; node=%s; task=%d\n", shortMask(bitset.Of(gpus[i]...)), own.Node, t.rank)
		}
		p.tasks = append(p.tasks, t)
	}
	return nil
}

func shortMask(s bitset.Set) string { return strings.ToLower(s.Hex(s.Max() + 1)) }

// oversubscribed reports whether the ranks that may run on this host outnumber its CPUs.
func (p *part) oversubscribed() bool {
	ranks := len(p.launch.Share.Tasks)
	if p.site.emulated {
		ranks = len(p.launch.World.NodeOfRank)
	}
	if p.kind() != hostpb.StepKind_STEP_ORDINARY {
		ranks = 0
		for _, share := range p.job.Allocation.GetShares() {
			if share.Host == p.r.k.Host {
				ranks += job.CPUs(share)
			}
		}
	}
	return ranks > runtime.NumCPU()
}

func (p *part) offerMPI() (err error) {
	world := p.launch.World
	if p.launch.Spec.NoMpi || p.kind() != hostpb.StepKind_STEP_ORDINARY {
		return nil
	}
	nodeOfRank := make([]int, len(world.NodeOfRank))
	for rank, place := range world.NodeOfRank {
		nodeOfRank[rank] = int(place)
	}
	p.mpi, err = p.r.k.pmi.NewStep(pmi.Config{
		JobID: world.JobId, StepID: uint32(world.StepId), User: p.r.user(),
		Nodes: world.Nodes, NodeOfRank: nodeOfRank, Node: int(p.launch.Node),
		Emulated: p.site.emulated, Oversubscribed: p.oversubscribed(), Descriptor: p.launch.Spec.Pmi2,
		Send: func(to int, message []byte) {
			p.emit(&hostpb.StepEvent{Node: uint32(to), Event: &hostpb.StepEvent_Pmi{Pmi: message}})
		},
		Abort: func(rank, code int, message string) {
			p.abort(&api.Exit{Code: uint32(code)}, fmt.Sprintf("task %d aborted the step: %s", rank, clip(cmp.Or(message, "MPI_Abort"))))
		},
	})
	return err
}

func (p *part) sharedEnvironment() jobenv.Env {
	env := jobenv.Env(p.launch.Spec.Environment)
	if p.launch.Spec.Program.GetLoginEnvironment() {
		env = p.loginEnvironment().With(env)
	}
	env = p.vars.Shared(env)
	if p.mpi == nil {
		env = pmi.Environ(env, p.site.emulated, p.oversubscribed())
	}
	return env
}

// loginEnvironment is what the user's login shell sets up, or the bare minimum if that fails.
func (p *part) loginEnvironment() jobenv.Env {
	user, _ := users.ByID(p.r.owner.GetUid())
	shell := cmp.Or(user.Shell, "/bin/sh")
	env := jobenv.Env{"HOME=" + user.Home, "USER=" + user.Name, "LOGNAME=" + user.Name, "SHELL=" + shell, "PATH=" + jobenv.DefaultPath}
	probe := `printf '\0sluice-environment\0'; /usr/bin/env -0`
	out, _ := p.capture(spawn.Task{Argv: []string{shell, "-l", "-c", probe}, Env: env, User: p.r.user(), Umask: 0o022}, loginTimeout)
	_, printed, ok := bytes.Cut(out, []byte(loginMark))
	if !ok {
		return env
	}
	return env.With(strings.Split(strings.TrimSuffix(string(printed), "\x00"), "\x00")).Without(func(name string) bool {
		return name == "" || name == "_" || name == "PWD" || name == "OLDPWD" || name == "SHLVL"
	})
}
