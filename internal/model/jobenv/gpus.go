package jobenv

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
)

// GPUSelectors are the variables by which the vendors' libraries are told which GPUs to use.
var GPUSelectors = [...]string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"}

// SelectsGPUs reports whether a variable chooses among GPUs. HIP's chooses among those that ROCr's has left.
func SelectsGPUs(name string) bool {
	return slices.Contains(GPUSelectors[:], name) || name == "HIP_VISIBLE_DEVICES"
}

// No driver holds a process to part of a GPU. These ask the libraries that can keep to one to do so.
const (
	fractionVariable = "SLUICE_GPU_FRACTION"
	memoryVariable   = "SLUICE_GPU_MEM"
	shardsVariable   = "SLURM_SHARDS_ON_NODE"
	mpsThreads       = "CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"
	mpsMemory        = "CUDA_MPS_PINNED_DEVICE_MEM_LIMIT"
	jaxMemory        = "XLA_PYTHON_CLIENT_MEM_FRACTION"
	jaxPreallocates  = "XLA_PYTHON_CLIENT_PREALLOCATE"
	tensorFlowGrows  = "TF_FORCE_GPU_ALLOW_GROWTH"
	// Releases of PyTorch that would refuse torchMemory in PYTORCH_CUDA_ALLOC_CONF do not apply this variable to CUDA.
	torchOptions = "PYTORCH_ALLOC_CONF"
	torchMemory  = "per_process_memory_fraction:"
)

var fractionVariables = []string{
	fractionVariable, memoryVariable, shardsVariable, mpsThreads, mpsMemory, jaxMemory, jaxPreallocates, tensorFlowGrows,
	torchOptions,
}

// ForFractions returns what a task that has only part of its GPUs gets, on top of its user's environment.
func ForFractions(gpus []step.HeldGPU, given Env) (e Env) {
	least, memory, shards := uint32(job.WholeGPU), uint64(math.MaxUint64), uint64(0)
	var limits []string
	for i, gpu := range gpus {
		mib := job.OfWhole(gpu.Billionths, uint64(gpu.Size.GetMemoryMib()))
		least, memory = min(least, gpu.Billionths), min(memory, mib)
		shards += job.OfWhole(gpu.Billionths, gpu.Size.GetShards())
		limits = append(limits, strconv.Itoa(i)+"="+strconv.FormatUint(mib, 10)+"M")
	}
	if least == job.WholeGPU {
		return nil
	}
	fraction := job.ThousandthsText(int64(job.OfWhole(least, 1000)))
	e.set(fraction, fractionVariable, jaxMemory)
	e.set("false", jaxPreallocates) // what it would take at once leaves no room for the other jobs' contexts
	e.set("true", tensorFlowGrows)
	e.set(strings.Join(append(otherTorchOptions(given), torchMemory+fraction), ","), torchOptions)
	e.set(number(max(1, job.OfWhole(least, 100))), mpsThreads)
	e.setIfGiven(number(shards), shardsVariable)
	if memory > 0 {
		e.set(number(memory), memoryVariable)
		e.set(strings.Join(limits, ","), mpsMemory)
	}
	return e
}

func otherTorchOptions(env Env) []string {
	options, _ := env.Get(torchOptions)
	return slices.DeleteFunc(strings.Split(options, ","), func(option string) bool {
		return option == "" || strings.HasPrefix(strings.TrimSpace(option), torchMemory)
	})
}

// withoutOuterGPUs takes out what told the shell or the task that env comes from of its GPUs.
func withoutOuterGPUs(env Env) Env {
	env = env.Without(SelectsGPUs)
	if _, shared := env.Get(fractionVariable); !shared {
		return env
	}
	var kept Env
	kept.setIfGiven(strings.Join(otherTorchOptions(env), ","), torchOptions)
	return env.Without(func(name string) bool { return slices.Contains(fractionVariables, name) }).With(kept)
}

// Divided is ForFractions for one of several processes that share the GPUs of a task, which has env.
func Divided(env Env, gpus, sharers int) Env {
	gpu := step.HeldGPU{Billionths: job.WholeGPU}
	text, _ := env.Get(fractionVariable)
	if fraction, err := strconv.ParseFloat(text, 64); err == nil && fraction > 0 && fraction < 1 {
		text, _ = env.Get(memoryVariable)
		mib, _ := strconv.ParseFloat(text, 64) // 0 stands for a size that is not known
		gpu.Billionths = uint32(math.Round(fraction * job.WholeGPU))
		gpu.Size = &api.GpuSize{MemoryMib: int64(mib / fraction)}
	}
	gpu.Billionths = max(job.LeastFraction, gpu.Billionths/uint32(max(1, sharers)))
	return ForFractions(slices.Repeat([]step.HeldGPU{gpu}, gpus), env)
}
