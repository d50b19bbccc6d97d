package web

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// runCurve is what a run used over time, as the means of periods. Times has their edges, and so is longer by one.
type runCurve struct {
	Times     []int64   `json:"times"`
	CPUs      []float64 `json:"cpus"`
	MemoryMiB []float64 `json:"memoryMib"`
	// GPUs is nil if none was measured.
	GPUs []float64 `json:"gpus"`
}

// curveOf adds up a run's steps. It is nil if all were too short to be measured.
func curveOf(run *api.JobRun, now int64) *runCurve {
	var curves []*api.Curve
	for _, s := range run.Steps {
		curves = append(curves, s.Usage.GetCurve())
	}
	sum := job.AddCurves(curves...)
	if sum == nil {
		return nil
	}
	from, to := job.CurveSpan(sum)
	if job.Active(run.Job) {
		to -= sum.Period // the last period is not yet full
	}
	_, hasGPUs := job.GPULoad(job.GPUUsageOf(run.Steps))
	c, to := &runCurve{Times: []int64{max(from, run.Job.StartTime)}}, min(to, cmp.Or(run.Job.EndTime, now))
	for i, cpu := range sum.CpuMillis {
		end := min(to, from+int64(i+1)*sum.Period)
		seconds := float64(end - c.Times[len(c.Times)-1])
		if seconds <= 0 {
			continue
		}
		c.Times, c.CPUs = append(c.Times, end), append(c.CPUs, float64(cpu)/1000/seconds)
		c.MemoryMiB = append(c.MemoryMiB, float64(sum.MemoryMibSeconds[i])/seconds)
		if hasGPUs {
			c.GPUs = append(c.GPUs, float64(sum.GpuBusyMillis[i])/1000/seconds)
		}
	}
	if len(c.CPUs) == 0 {
		return nil
	}
	return c
}
