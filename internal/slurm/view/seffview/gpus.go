package seffview

import (
	"io"

	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/format"
)

// GPUSummary is what a run's GPUs were measured to do.
type GPUSummary struct {
	// Load is in percent of what the job held, or -1 if it was not measured.
	Load float64 `json:"load"`
	// HeldBytes is the most that the job held of one GPU, or 0 if that is unknown.
	PeakBytes int64   `json:"peakBytes"`
	HeldBytes int64   `json:"heldBytes"`
	WattHours float64 `json:"wattHours"`
}

func (u Use) gpuSummary() *GPUSummary {
	if u.gpu == nil {
		return nil
	}
	s := &GPUSummary{Load: -1, PeakBytes: u.gpu.PeakMemory, WattHours: float64(u.gpu.Millijoules) / 3600_000}
	if load, measured := job.GPULoad(u.gpu); measured {
		s.Load = load
	}
	for _, share := range u.Allocation.GetShares() {
		for _, g := range share.Gres {
			s.HeldBytes = max(s.HeldBytes, int64(job.OfWhole(job.HeldOfEach(g), uint64(g.Size.GetMemoryMib())))*mib)
		}
	}
	return s
}

func (u Use) writeGPUs(w io.Writer) {
	s := u.gpuSummary()
	if s == nil {
		return
	}
	format.Linef(w, "GPUs: %s", job.Held(u.Job).Find(job.TresGPU).Text())
	if s.Load >= 0 {
		format.Linef(w, "GPU Efficiency: %.2f%%", s.Load)
	}
	format.Linef(w, "GPU Memory Utilized: %s", size(s.PeakBytes))
	if s.HeldBytes > 0 {
		format.Linef(w, "GPU Memory Efficiency: %.2f%% of %s", percent(float64(s.PeakBytes), s.HeldBytes), size(s.HeldBytes))
	}
	if s.WattHours > 0 {
		format.Linef(w, "GPU Energy: %.2f Wh", s.WattHours)
	}
}
