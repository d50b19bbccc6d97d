// Package seffview compares what a job used with what it held, and says what to ask for next time. seff and the web pages
// show it.
package seffview

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

const mib = 1 << 20

// Use is what a run was allocated and what it used. Times are in seconds, and memory in bytes.
type Use struct {
	*api.Job
	nodes, cpus, memory int64
	wall, peak          int64
	cpu                 float64
	gpu                 *api.GpuUsage
}

// Measure adds up a run's steps.
func Measure(run *api.JobRun, now int64) Use {
	allocated := job.Held(run.Job)
	u := Use{
		Job:    run.Job,
		nodes:  allocated.Get(job.TresNode),
		cpus:   allocated.Get(job.TresCPU),
		memory: allocated.Get(job.TresMemory) * mib,
		wall:   job.Elapsed(run.Job, now),
	}
	for _, step := range run.Steps {
		u.cpu += float64(step.Usage.GetUserMicros()+step.Usage.GetSystemMicros()) / 1e6
	}
	u.peak = peakMemory(run.Steps)
	u.gpu = job.GPUUsageOf(run.Steps)
	return u
}

// peakMemory estimates a job's peak from the peaks of its steps: the highest sum over steps that ran at the same time.
func peakMemory(steps []*api.Step) (peak int64) {
	type change struct{ at, bytes int64 }
	var changes []change
	for _, s := range steps {
		bytes := max(s.Usage.GetPeakMemory(), s.Usage.GetMaxRss())
		peak = max(peak, bytes)
		// Times are whole seconds, so a step that ends in the second in which another starts is taken to precede it.
		if s.EndTime != s.StartTime {
			changes = append(changes, change{s.StartTime, bytes}, change{cmp.Or(s.EndTime, math.MaxInt64), -bytes})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), cmp.Compare(a.bytes, b.bytes)) })
	var sum int64
	for _, c := range changes {
		sum += c.bytes
		peak = max(peak, sum)
	}
	return peak
}

// Write writes seff's report.
func (u Use) Write(w io.Writer, cluster string) {
	line := func(pattern string, args ...any) { format.Linef(w, pattern, args...) }
	line("Job ID: %d", u.Id)
	if u.Array != nil {
		line("Array Job ID: %s", job.Label(u.Job))
	}
	line("Cluster: %s", cluster)
	line("User/Group: %s/%s", u.Owner.GetUser(), u.Owner.GetGroup())
	if u.State == api.JobState_PENDING || job.Active(u.Job) {
		line("State: %s", job.StateName(u.State))
	} else {
		line("State: %s (exit code %d)", job.StateName(u.State), u.Exit.GetCode())
	}
	if u.Allocation == nil {
		line("Cores: %d", job.MinCPUs(u.Resources))
		line("Efficiency not available for jobs in the %s state.", job.StateName(u.State))
		return
	}
	if u.cpus == 1 {
		line("Cores: 1")
	} else {
		line("Nodes: %d", u.nodes)
		line("Cores per node: %d", u.cpus/u.nodes)
	}
	line("CPU Utilized: %s", units.Clock(int64(math.Round(u.cpu))))
	line("CPU Efficiency: %.2f%% of %s core-walltime", percent(u.cpu, u.wall*u.cpus), units.Clock(u.wall*u.cpus))
	line("Job Wall-clock time: %s", units.Clock(u.wall))
	line("Memory Utilized: %s", size(u.peak))
	each, unit := u.memory/u.nodes, "node"
	if u.Resources.GetMemoryBasis() == api.MemoryBasis_MEMORY_PER_CPU {
		each, unit = u.memory/u.cpus, "core"
	}
	line("Memory Efficiency: %.2f%% of %s (%s/%s)", percent(float64(u.peak), u.memory), size(u.memory), size(each), unit)
	u.writeGPUs(w)
	if job.Active(u.Job) {
		line("WARNING: Efficiency statistics may be misleading for RUNNING jobs.")
	}
}

func percent(part float64, whole int64) float64 {
	if whole == 0 {
		return 0
	}
	return 100 * part / float64(whole)
}

func size(bytes int64) string {
	n, unit := float64(bytes)/mib, 0
	for ; n >= 1024 && unit < 3; unit++ {
		n /= 1024
	}
	return fmt.Sprintf("%.2f %cB", n, "MGTP"[unit])
}

// Advice returns options for the next run. A job that ran out of memory or time should ask for more, and one that
// succeeded may ask for less of what it left mostly unused. Any other ending says nothing about its needs.
func (u Use) Advice() (options []string) {
	const (
		headroom    = 1.25
		memoryGrain = 256 // MiB
		timeGrain   = 300 // seconds
		shortRun    = 60  // seconds; CPU use in a shorter run is mostly start-up
	)
	memory := func(bytes float64) string {
		return "--mem=" + units.Memory(int64(math.Ceil(bytes/float64(u.nodes)/mib/memoryGrain))*memoryGrain)
	}
	switch {
	case u.Allocation == nil:
		return nil
	case u.State == api.JobState_OUT_OF_MEMORY:
		return []string{memory(2 * float64(max(u.memory, u.peak)))}
	case u.State == api.JobState_TIMEOUT:
		return []string{"--time=" + units.Clock(2*u.TimeLimit)}
	case u.State != api.JobState_COMPLETED:
		return nil
	}
	if tasks := int64(job.MinTasks(u.Resources)); u.wall >= shortRun && u.Resources.GetCpusPerTask() > 1 {
		if each := math.Ceil(headroom * u.cpu / float64(u.wall*tasks)); 2*each <= float64(u.Resources.CpusPerTask) {
			options = append(options, fmt.Sprint("--cpus-per-task=", max(1, each)))
		}
	}
	// --mem is for each node, but only the sum over nodes is known. To be safe, assume that one node used it all.
	need := headroom * float64(u.peak*u.nodes)
	if u.peak > 0 && 2*max(need, float64(u.nodes*memoryGrain*mib)) <= float64(u.memory) {
		options = append(options, memory(need))
	}
	if need := int64(math.Ceil(headroom*float64(u.wall+1)/timeGrain)) * timeGrain; u.TimeLimit < 0 || 2*need <= u.TimeLimit {
		options = append(options, "--time="+units.Clock(need))
	}
	return options
}

// Summary is what seff reports, as numbers.
type Summary struct {
	CPUSeconds     float64     `json:"cpuSeconds"`
	HeldCPUSeconds int64       `json:"heldCpuSeconds"`
	PeakBytes      int64       `json:"peakBytes"`
	HeldBytes      int64       `json:"heldBytes"`
	GPU            *GPUSummary `json:"gpu,omitempty"`
	// Advice holds options for the next run.
	Advice []string `json:"advice"`
}

// Summarise compares what a run used with what it held.
func Summarise(run *api.JobRun, now int64) Summary {
	u := Measure(run, now)
	return Summary{u.cpu, u.wall * u.cpus, u.peak, u.memory, u.gpuSummary(), u.Advice()}
}
