package job

import (
	"fmt"
	"syscall"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
)

// WarningHold is how many seconds a program gets to install its handler before --signal is sent. Slurm looks at time limits only
// this often, and tools have come to rely on it: submitit asks for a signal 90 seconds before the end of a one-minute job.
const WarningHold = 30

// Warning is the signal that a job gets before its time limit, or nil.
func Warning(q *api.Queueing) *api.WarningSignal {
	if q.GetWarning() == nil && q.GetLimitRequeues() > 0 {
		return &api.WarningSignal{Signal: int32(syscall.SIGUSR1), SecondsBefore: 60}
	}
	return q.GetWarning()
}

// WarningDue is how many seconds into a run with a time limit its warning is sent. began is when its program could start.
func WarningDue(w *api.WarningSignal, limit, began int64) int64 {
	hold := min(WarningHold, (limit+1)/2)
	return max(limit-w.SecondsBefore, hold, min(began+hold, limit-hold))
}

// WarningNote says that a job's --signal comes later than it asks, or is empty if it does not.
func WarningNote(j *api.Job) string {
	w := j.Queueing.GetWarning()
	if w == nil || j.TimeLimit <= 0 {
		return ""
	}
	due := WarningDue(w, j.TimeLimit, 0)
	if due == j.TimeLimit-w.SecondsBefore {
		return ""
	}
	return fmt.Sprintf("--signal asks for SIG%s %d s before a time limit of %s; it is held back until %d s after the start, "+
		"so that the program can install its handler",
		units.SignalName(syscall.Signal(w.Signal)), w.SecondsBefore, units.Clock(j.TimeLimit), due)
}
