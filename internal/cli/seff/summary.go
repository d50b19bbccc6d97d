package seff

import "github.com/sluice-hpc/sluice/api"

// Summary is what seff reports, as numbers.
type Summary struct {
	CPUSeconds     float64 `json:"cpuSeconds"`
	HeldCPUSeconds int64   `json:"heldCpuSeconds"`
	PeakBytes      int64   `json:"peakBytes"`
	HeldBytes      int64   `json:"heldBytes"`
	// Advice holds options for the next run.
	Advice []string `json:"advice"`
}

// Summarise compares what a run used with what it held.
func Summarise(run *api.JobRun, now int64) Summary {
	u := measure(run, now)
	return Summary{u.cpu, u.wall * u.cpus, u.peak, u.memory, u.advice()}
}
