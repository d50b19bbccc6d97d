package view

import (
	"fmt"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// GPUUsage writes what GPUs add to a TRESUsageIn field, with a comma before each item. They are not measured task by task, so
// each statistic has the same: the energy in joules, the peak memory of the fullest, and the mean load in percent.
func GPUUsage(u *api.GpuUsage, memory func(bytes int64) string) (text string) {
	if u.GetMillijoules() > 0 {
		text += ",energy=" + format.Int(job.Joules(u))
	}
	if u != nil {
		text += ",gres/gpumem=" + memory(u.PeakMemory)
	}
	if load, measured := job.GPULoad(u); measured {
		text += fmt.Sprintf(",gres/gpuutil=%.0f", load)
	}
	return text
}

// Energy writes joules as 950 or 1.25K.
func Energy(u *api.GpuUsage) string {
	n, power := float64(job.Joules(u)), 0
	for ; n >= 1000 && power < 4; power++ {
		n /= 1000
	}
	if power == 0 {
		return format.Int(job.Joules(u))
	}
	return fmt.Sprintf("%.2f%c", n, " KMGT"[power])
}

// GPUReading writes a GPU's latest measurement, as scontrol shows it.
func GPUReading(r *api.GpuReading) string {
	figure := func(n float64, text string) string { return format.Either(n < 0, "N/A", text) }
	return strings.Join([]string{
		"GPU=" + r.Id,
		"Load=" + figure(r.Load, fmt.Sprintf("%.0f%%", 100*r.Load)),
		"UsedMem=" + figure(float64(r.UsedMemory), format.Int(r.UsedMemory>>20)),
		"Watts=" + figure(r.Watts, fmt.Sprintf("%.0f", r.Watts)),
		"Jobs=" + format.Null(format.Join(r.Jobs, format.Int)),
		"HeldIdle=" + units.Clock(r.IdleFor),
		"UsedOutside=" + format.Either(r.UsedOutside, "YES", "NO"),
	}, " ")
}
