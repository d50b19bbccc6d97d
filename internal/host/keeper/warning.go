package keeper

import (
	"slices"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// warnings is what a run has been told of its coming end. The run's lock guards it, and is held by all in this file.
type warnings struct {
	// began is how long the run had lasted when its Prolog was over.
	began time.Duration
	// due is how far into the run a grace time brings the warning forward, and is 0 until the job is preempted.
	due time.Duration
	// sent is set once the time for --signal has come, and heard if there was then a process to send it to.
	sent, heard bool
	// interrupted is set if a preemption has signalled any process. Whatever the script exits with, its work may be undone.
	interrupted bool
}

// armWarning has --signal sent when it is due: before the time limit or the end of a grace time, whichever comes first.
func (r *run) armWarning() {
	w := r.job.Queueing.GetWarning()
	if w.GetSignal() == 0 || r.warnings.sent {
		return
	}
	if limit := r.job.TimeLimit; limit > 0 {
		r.at(seconds(job.WarningDue(w, limit, int64(r.warnings.began/time.Second))), r.warn)
	}
	if r.warnings.due > 0 {
		r.at(r.warnings.due, r.warn)
	}
}

// countFromNow keeps a slow Prolog from using up the time that a program has to install its handler.
func (r *run) countFromNow() {
	r.warnings.began = r.clock.elapsed()
	if r.end == nil && r.warnings.began >= time.Second {
		r.setClock(r.clock.paused)
	}
}

// warn sends --signal, once.
func (r *run) warn() {
	if r.warnings.sent {
		return
	}
	w := r.job.Queueing.Warning
	signal := &hostpb.Signal{Signal: w.Signal, Target: api.SignalTarget_TO_STEPS}
	if w.BatchOnly {
		signal.Target = api.SignalTarget_TO_BATCH_SHELL
	}
	r.warnings.sent, r.warnings.heard = true, w.BatchOnly || r.hasSteps()
	r.warnings.interrupted = r.warnings.interrupted || r.warnings.heard && r.warnings.due > 0
	r.signalLocked(signal)
}

func (r *run) hasSteps() bool {
	for id := range r.steps {
		if id >= 0 {
			return true
		}
	}
	return false
}

// warnOfPreemption tells a job that its grace time has begun. As in Slurm, the steps get SIGTERM and the script does not, since a
// shell with no trap would die of it and take the rest along.
func (r *run) warnOfPreemption() {
	j := r.job
	preempted := slices.Contains([]api.JobState{api.JobState_RUNNING, api.JobState_PREEMPTED}, j.State) && j.PreemptTime != 0
	if !preempted || r.warnings.due > 0 || r.end != nil {
		return
	}
	w := j.Queueing.GetWarning()
	untilWarning := time.Until(time.Unix(j.PreemptTime-w.GetSecondsBefore(), 0))
	r.warnings.due = r.clock.elapsed() + max(seconds(job.WarningHold), untilWarning)
	if j.State == api.JobState_RUNNING {
		r.warnings.interrupted = r.hasSteps()
		for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGTERM} {
			r.signalLocked(&hostpb.Signal{Signal: int32(signal), Target: api.SignalTarget_TO_STEPS})
		}
	}
}
