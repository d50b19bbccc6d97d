package cgroup

import (
	"cmp"
	"math"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/internal/host/proc"
)

// Policy is what holds for all of a host's jobs. With the zero value, each is held to exactly its Limits.
type Policy struct {
	// Memory is the bytes that all jobs together may hold, or 0 for no limit.
	Memory int64
	// CPUs is how many CPUs the host's nodes have in all.
	CPUs int
	// These lift a kind of limit, as ConstrainCores=no and its like do.
	UnconstrainedCPUs, UnconstrainedDevices, UnconstrainedMemory, UnconstrainedSwap bool
	// MemoryPercent and SwapPercent are what a group may use, in percent of its Limits.Memory. For the first, 0 is 100.
	MemoryPercent, SwapPercent float64
	// Processes is the most processes and threads of one job. With 0, that follows from its CPUs.
	Processes int
}

// Limits is what a group's processes may use. The zero value limits nothing but a job's number of processes.
type Limits struct {
	// CPUs holds the kernel's CPU numbers. A step with none has its job's.
	CPUs []int
	// Memory is in bytes. A step is also held to its job's limit.
	Memory int64
	// HiddenDevices are device files that cannot be opened: the GPUs of others.
	// A step also loses those hidden from its job.
	HiddenDevices []string

	// The rest is for a job alone.

	// Borrows makes Memory a share and no limit: the job may use more for as long as no other job needs it.
	Borrows bool
	// CPUCount is how many of Policy.CPUs the job holds.
	CPUCount int
	// Node is set on a host with several nodes. The jobs of one node share its memory.
	Node Node
}

// Node is one of a host's nodes, with the bytes that it has for jobs.
type Node struct {
	Name   string
	Memory int64
}

// settings is what a backend enforces on one group, or on all together: Limits, as the Policy has altered them.
type settings struct {
	cpus          []int
	hiddenDevices []string
	memory        memoryLimit
	// processes counts threads too, as the kernel does. A step has none of its own.
	processes int
}

// memoryLimit is in bytes. The zero value is no limit.
type memoryLimit struct {
	ram int64
	// swap is what may be swapped out besides, or anySwap.
	swap int64
}

const anySwap = -1

func percent(bytes int64, of float64) int64 {
	return int64(min(float64(bytes)*of/100, math.MaxInt64/4))
}

// allowed is how much memory a group may count on, if it was given so many bytes.
func (p *Policy) allowed(bytes int64) int64 { return percent(bytes, cmp.Or(p.MemoryPercent, 100)) }

// share is the bytes that a job may count on. Where the scheduler does not count memory, that is its part by its CPUs.
func (p *Policy) share(job Limits) int64 {
	if job.Memory == 0 && job.Borrows {
		return p.Memory / int64(max(1, p.CPUs)) * int64(job.CPUCount)
	}
	return p.allowed(job.Memory)
}

// hostMemory is Memory, or more than any machine has if there is no limit.
func (p *Policy) hostMemory() int64 {
	if p.Memory == 0 || p.UnconstrainedMemory {
		return math.MaxInt64
	}
	return p.Memory
}

func (p *Policy) limit(ram, given int64) memoryLimit {
	switch {
	case ram == 0 || p.UnconstrainedMemory:
		return memoryLimit{}
	case p.UnconstrainedSwap:
		return memoryLimit{ram, anySwap}
	}
	return memoryLimit{ram, percent(given, p.SwapPercent)}
}

func (p *Policy) settings(limits Limits) (s settings) {
	if !p.UnconstrainedCPUs {
		s.cpus = limits.CPUs
	}
	if !p.UnconstrainedDevices {
		s.hiddenDevices = limits.HiddenDevices
	}
	if !limits.Borrows {
		s.memory = p.limit(p.allowed(limits.Memory), limits.Memory)
	}
	return s
}

// processesPerCPU is far above what real programs start, and few enough for a runaway job to be killed in a moment.
const processesPerCPU = 4096

// jobProcesses is a job's limit, if all jobs together may have total. It is the job's part by its CPUs, so that jobs cannot
// take each other's. Where that is little, as with pid_max=32768 and 128 CPUs, it takes eight jobs to use them all up.
func (p *Policy) jobProcesses(cpus, total int) int {
	if p.Processes > 0 {
		return min(p.Processes, total)
	}
	cpus = max(1, cpus)
	part := total * cpus / max(cpus, p.CPUs)
	return min(max(part, total/8), cpus*processesPerCPU)
}

// processesForJobs is three quarters of the lowest limit that jobs have in common with the daemons: the kernel's, the user's,
// and that of the cgroup dir, if there is one, or of any above it. A Go program that cannot start a thread dies.
func processesForJobs(dir string) int {
	lowest := int64(1 << 22) // PID_MAX_LIMIT
	lower := func(limit int64) {
		if limit > 0 {
			lowest = min(lowest, limit)
		}
	}
	lower(proc.Number(proc.ReadText("/proc/sys/kernel/pid_max")))
	lower(proc.Number(proc.ReadText("/proc/sys/kernel/threads-max")))
	if own := (unix.Rlimit{}); os.Geteuid() != 0 && unix.Getrlimit(unix.RLIMIT_NPROC, &own) == nil {
		lower(int64(own.Cur))
	}
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		lower(proc.Number(proc.ReadText(dir + "/pids.max")))
	}
	return int(lowest * 3 / 4)
}
