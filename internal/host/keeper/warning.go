package keeper

import (
	"maps"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/host/cgroup"
	"github.com/sluice-hpc/sluice/internal/host/proc"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// warnings is what a run has been told of its coming end. The run's lock guards it, and is held unless a function says otherwise.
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
	w := job.Warning(r.job.Queueing)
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
	if w == nil {
		r.warnings.sent = true
		go r.warnHandlers(syscall.Signal(job.Warning(r.job.Queueing).Signal), slices.Collect(maps.Values(r.cgroups)))
		return
	}
	signal := &hostpb.Signal{Signal: w.Signal, Target: api.SignalTarget_TO_STEPS}
	if w.BatchOnly {
		signal.Target = api.SignalTarget_TO_BATCH_SHELL
	}
	r.warnings.sent, r.warnings.heard = true, w.BatchOnly || r.hasSteps()
	r.warnings.interrupted = r.warnings.interrupted || r.warnings.heard && r.warnings.due > 0
	r.signalLocked(signal)
}

// warnHandlers gives a warning that the job did not ask for by name. That must kill nothing, and must reach a program which the
// script started without srun. So it goes to each of the job's processes here that has a handler for it. It is called without the
// lock.
func (r *run) warnHandlers(signal syscall.Signal, cgroups []*cgroup.Group) {
	var pids []int
	for _, c := range cgroups {
		pids = append(pids, slices.DeleteFunc(c.Pids(), func(pid int) bool { return !handles(pid, signal) })...)
	}
	r.mu.Lock()
	r.warnings.heard = len(pids) > 0
	r.warnings.interrupted = r.warnings.interrupted || r.warnings.heard && r.warnings.due > 0
	r.mu.Unlock()
	for _, pid := range pids {
		_ = syscall.Kill(pid, signal) // it may have ended
	}
}

// handles reports whether a process has a handler for just that signal. One that catches even SIGVTALRM catches them all, as srun
// does to pass them on, and a shell with an EXIT trap does only to run that before it dies.
func handles(pid int, signal syscall.Signal) bool {
	caught, _ := strconv.ParseUint(proc.Field(proc.Read(pid, "status"), "SigCgt:"), 16, 64) // 0 if it has ended
	catches := func(signal syscall.Signal) bool { return caught>>(signal-1)&1 != 0 }
	return catches(signal) && !catches(syscall.SIGVTALRM)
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
	w := job.Warning(j.Queueing)
	untilWarning := time.Until(time.Unix(j.PreemptTime-w.GetSecondsBefore(), 0))
	r.warnings.due = r.clock.elapsed() + max(seconds(job.WarningHold), untilWarning)
	switch {
	case w.GetSignal() != 0 && !r.warnings.sent && r.k.config.Load().Scheduling.GetSendUserSignal():
		r.warn()
	case j.State == api.JobState_RUNNING:
		r.warnings.interrupted = r.hasSteps()
		for _, signal := range []syscall.Signal{syscall.SIGCONT, syscall.SIGTERM} {
			r.signalLocked(&hostpb.Signal{Signal: int32(signal), Target: api.SignalTarget_TO_STEPS})
		}
	}
}
