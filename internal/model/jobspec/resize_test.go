package jobspec

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
)

func TestUpdatedMemory(t *testing.T) {
	j := &api.Job{
		Resources:  &api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU},
		Queueing:   &api.Queueing{MemoryUpdate: &api.MemoryUpdate{MarginPercent: 20}},
		Allocation: &api.Allocation{Shares: []*api.Share{{MemoryMib: 500}, {MemoryMib: 1000}}},
	}
	// It leaves at least a tenth, and never raises the limit.
	for used, want := range map[int64]int64{0: 100, 499 << 20: 600, 900 << 20: 0, 1 << 62: 0} {
		if got := UpdatedMemory(j, used); got != want {
			t.Errorf("a job that uses %d bytes is left %d MiB, want %d", used, got, want)
		}
	}
	j.Allocation.Resizes = []*api.Resize{{MemoryMib: []int64{500, 2000}}}
	if got := UpdatedMemory(j, 1); got != 0 {
		t.Errorf("the memory is lowered a second time, to %d MiB", got)
	}
}
