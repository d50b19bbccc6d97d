package seffview

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func step(start, end, peakMiB, cpuSeconds int64) *api.Step {
	return &api.Step{StartTime: start, EndTime: end, Usage: &api.Usage{PeakMemory: peakMiB * mib, UserMicros: cpuSeconds * 1e6}}
}

func TestPeakAddsOnlyStepsThatOverlap(t *testing.T) {
	got := peakMemory([]*api.Step{step(1, 90, 1, 0), step(1, 10, 20, 0), step(10, 20, 30, 0), step(15, 0, 5, 0)}) / mib
	if got != 36 {
		t.Errorf("peak = %d MiB, want 36", got)
	}
}

func TestAdvice(t *testing.T) {
	for _, c := range []struct {
		state                      api.JobState
		limit, peakMiB, cpuSeconds int64
		want                       string
	}{
		{api.JobState_COMPLETED, 86400, 1000, 1000, "--cpus-per-task=2 --mem=1280M --time=00:25:00"},
		{api.JobState_COMPLETED, 1200, 7000, 7900, ""},
		{api.JobState_FAILED, 86400, 1, 1, ""},
		{api.JobState_OUT_OF_MEMORY, 1200, 8192, 1, "--mem=16G"},
		{api.JobState_TIMEOUT, 1000, 1, 1, "--time=00:33:20"},
	} {
		u := Measure(&api.JobRun{Steps: []*api.Step{step(1, 1001, c.peakMiB, c.cpuSeconds)}, Job: &api.Job{
			State: c.state, StartTime: 1, EndTime: 1001, TimeLimit: c.limit, Resources: &api.Resources{CpusPerTask: 8},
			Allocation: &api.Allocation{Shares: []*api.Share{{Cpus: []uint64{255}, MemoryMib: 8192}}},
		}}, 2000)
		if got := strings.Join(u.Advice(), " "); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}
