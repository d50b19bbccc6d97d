package job

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
)

// AddGPUUsage returns the use of two steps, or of two nodes, together. Either may be nil.
func AddGPUUsage(a, b *api.GpuUsage) *api.GpuUsage {
	if a == nil || b == nil {
		return cmp.Or(a, b)
	}
	return &api.GpuUsage{
		MeasuredMillis: a.MeasuredMillis + b.MeasuredMillis, BusyMillis: a.BusyMillis + b.BusyMillis,
		PeakMemory: max(a.PeakMemory, b.PeakMemory), Millijoules: a.Millijoules + b.Millijoules,
	}
}

// GPUUsageOf adds up a run's steps. It is nil if no GPU of theirs was measured.
func GPUUsageOf(steps []*api.Step) (total *api.GpuUsage) {
	for _, s := range steps {
		total = AddGPUUsage(total, s.Usage.GetGpu())
	}
	return total
}

// GPULoad is how busy the GPUs were on average, in percent, and whether that was measured.
func GPULoad(u *api.GpuUsage) (percent float64, measured bool) {
	return 100 * float64(u.GetBusyMillis()) / float64(max(1, u.GetMeasuredMillis())), u.GetMeasuredMillis() > 0
}

// Joules is the energy that the GPUs drew.
func Joules(u *api.GpuUsage) int64 { return (u.GetMillijoules() + 500) / 1000 }
