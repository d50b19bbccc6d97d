package step

import (
	"syscall"

	"github.com/sluice-hpc/sluice/api"
)

// Overrules reports whether an abort that is heard of later is the likelier cause of an earlier one.
// A rank that loses a peer aborts, by a call or by SIGABRT, and that news can outrun the peer's death.
func Overrules(later, earlier *api.StepStop) bool {
	killed := func(stop *api.StepStop) bool {
		signal := syscall.Signal(stop.GetExit().GetSignal())
		return signal != 0 && signal != syscall.SIGABRT
	}
	return earlier.GetExit() != nil && !killed(earlier) && killed(later)
}
