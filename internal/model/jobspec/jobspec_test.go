package jobspec

import (
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

func TestHugeNodeCountIsRefused(t *testing.T) {
	if checkValues(&api.JobSpec{Resources: &api.Resources{MinNodes: 1, NodeCounts: []uint32{1, 1<<32 - 1}}}) == nil {
		t.Error("it was taken, and listing it would need half a gigabyte")
	}
}

func TestNegativeMemoryIsRefused(t *testing.T) {
	if err := checkValues(&api.JobSpec{Resources: &api.Resources{MemoryMib: -1}}); !fault.Is(err, fault.BadRequest) {
		t.Errorf("got %v", err)
	}
}
