package step

import (
	"syscall"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Overrules reports whether a later abort should replace an earlier one as the cause of a step's end. When a rank is killed,
// its peers notice and abort, by MPI_Abort or SIGABRT, and their news can arrive first. The user needs to hear of the killed
// one.
func Overrules(later, earlier *hostpb.StepStop) bool {
	killed := func(stop *hostpb.StepStop) bool {
		signal := syscall.Signal(stop.GetExit().GetSignal())
		return signal != 0 && signal != syscall.SIGABRT
	}
	return earlier.GetExit() != nil && !killed(earlier) && killed(later)
}
