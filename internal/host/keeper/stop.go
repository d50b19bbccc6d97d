package keeper

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/internal/host/launch"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// stop kills the tasks: at once, or if the stop is graceful, with SIGTERM and then after KillWait with SIGKILL.
func (ls *localStep) stop(stop *hostpb.StepStop) {
	killWait := ls.config.killWait()
	ls.mu.Lock()
	first, done := ls.stopped == nil, ls.done
	if first {
		ls.stopped = stop
		if stop.Graceful {
			ls.graceEnds = time.Now().Add(killWait)
		}
	}
	ls.mu.Unlock()
	if first {
		time.AfterFunc(killWait+2*helperPatience, ls.helper.kill)
		ls.stopHelper(stop, !done)
	}
	switch {
	case done, !first && stop.Graceful:
	case !stop.Graceful:
		go ls.kill()
	default:
		time.AfterFunc(killWait, ls.kill)
		ls.cgroup.Signal(cmp.Or(syscall.Signal(stop.Signal), syscall.SIGTERM))
		ls.cgroup.Signal(syscall.SIGCONT)
		ls.hangUp()
	}
}

// hangUp sends SIGHUP to the task that has the terminal, as an interactive shell ignores SIGTERM.
func (ls *localStep) hangUp() {
	first := &ls.tasks[0]
	if ls.launch.Spec.Terminal == nil || first.rank != 0 {
		return
	}
	if pid := int(first.pid.Load()); slices.Contains(ls.cgroup.Pids(), pid) {
		_ = syscall.Kill(pid, syscall.SIGHUP) // it may have ended by itself
	}
}

// stopHelper has the helper start no more tasks, which would slip past the signal that follows.
func (ls *localStep) stopHelper(stop *hostpb.StepStop, announce bool) {
	order := &hostpb.HelperStop{Stop: stop}
	if announce && !stop.Silent && ls.launch.Node == ls.launch.World.FirstNode {
		order.Notice = launch.Notice(ls.cancelled(stop), "")
	}
	ls.helper.sendNow(&hostpb.HelperInput{Input: &hostpb.HelperInput_Stop{Stop: order}})
	select {
	case <-ls.helperStopped:
	case <-time.After(helperPatience):
	}
}

// cancelled is the line that Slurm writes into the output of a step that it ends.
func (ls *localStep) cancelled(stop *hostpb.StepStop) string {
	what := "STEP " + ls.label()
	if ls.kind() == hostpb.StepKind_STEP_BATCH || ls.launch.Spec.Session {
		what = fmt.Sprint("JOB ", ls.job.Id)
	}
	when := time.Now().Format("2006-01-02T15:04:05")
	if stop.DueTo != "" {
		when += " " + stop.DueTo
	}
	return fmt.Sprintf("*** %s ON %s CANCELLED AT %s ***", what, ls.launch.Share.Node, when)
}

func (ls *localStep) stopping() bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.stopped != nil
}
