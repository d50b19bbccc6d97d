package jobspec

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

const (
	// maxMemoryMiB keeps any product with a number of CPUs or nodes within 64 bits.
	maxMemoryMiB = 1 << 31
	// maxSeconds bounds both times and durations. As a time, it is the end of the year 9999.
	maxSeconds   = 253_402_300_799
	maxNodeCount = bitset.Limit
)

// checkValues refuses a field whose value means nothing, whatever the other fields say.
func checkValues(spec *api.JobSpec) error {
	r := spec.GetResources()
	if r.GetMemoryMib() < 0 || r.GetTmpDiskMib() < 0 || r.GetMemoryMib() > maxMemoryMiB {
		return fault.Hintf(fault.BadRequest, "memory and disk space must be from 0 to %d MiB", maxMemoryMiB)
	}
	return checkNodeCounts(r.GetNodeCounts())
}
