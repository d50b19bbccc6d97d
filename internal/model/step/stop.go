package step

import (
	"syscall"

	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Overrules reports whether an abort that is heard of later is the likelier cause of an earlier one.
// A rank that loses a peer aborts, by a call or by SIGABRT, and that news can outrun the peer's death.
func Overrules(later, earlier *hostpb.StepStop) bool {
	killed := func(stop *hostpb.StepStop) bool {
		signal := syscall.Signal(stop.GetExit().GetSignal())
		return signal != 0 && signal != syscall.SIGABRT
	}
	return earlier.GetExit() != nil && !killed(earlier) && killed(later)
}
