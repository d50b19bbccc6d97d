package keeper

import (
	"log/slog"
	"syscall"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const (
	// leaderPatience is how long a shutdown waits for each answer of the leader, which may be going down too.
	leaderPatience = 10 * time.Second
	// epilogPatience is what a shutdown allows beyond KillWait, for Epilogs and for processes that are slow to die.
	epilogPatience = time.Minute
)

// Shutdown ends the keeper as its host goes down. It drains the nodes, gives each job its KillWait, and stays until the leader
// has the ends, so that the jobs are requeued now and not when the host is back.
func (k *Keeper) Shutdown() {
	k.mu.Lock()
	k.shuttingDown = true
	k.stopHealth()
	cfg := k.config.Load()
	slog.Info("shutting down", "jobs", len(k.runs)+len(k.inheritance.runs), "kill_wait", cfg.killWait())
	if k.stage == serving { // a draining keeper's nodes are its successor's
		troubles := &hostpb.Report{}
		for _, spec := range cfg.Nodes {
			troubles.Troubles = append(troubles.Troubles, &hostpb.Trouble{Node: spec.Name, Reason: node.ShutDown})
		}
		k.reports.adopt(troubles)
	}
	var runs []*run
	for _, r := range k.runs {
		runs = append(runs, r)
	}
	k.mu.Unlock()

	// If we killed the tasks of a job whose script is elsewhere, the script could fail before the leader knew why, and the job
	// would not be requeued. So the leader ends those jobs, when it hears of the shutdown.
	for _, r := range runs {
		if r.firstHost == k.Host {
			r.haltForShutdown()
		}
	}
	within(leaderPatience, func() {
		for _, r := range runs {
			<-r.halted
		}
	})
	for _, r := range runs {
		r.haltForShutdown()
	}
	// systemd may have told the predecessor too, but not if that is of release 0.1.0, which has no service of its own.
	k.mu.Lock()
	if old := &k.inheritance; old.link != nil && old.pid > 0 {
		_ = syscall.Kill(old.pid, syscall.SIGTERM) // it may have just gone
	}
	k.mu.Unlock()
	within(cfg.killWait()+epilogPatience, func() {
		k.running.Wait()
		k.relaying.Wait()
	})
	if !k.reports.awaitAcknowledged(leaderPatience) {
		slog.Warn("the leader was not told of the shutdown, and learns of it when the host is back")
	}
}

func (r *run) haltForShutdown() {
	cause := node.ShutDownCause(r.k.Host)
	stop := &hostpb.StepStop{State: api.JobState_CANCELLED, Graceful: true, DueTo: dueTo(api.JobState_NODE_FAIL), Cause: cause}
	r.halt(stop, &hostpb.RunEnd{State: api.JobState_NODE_FAIL, Cause: cause})
}

// awaitAcknowledged reports whether the leader takes all that has been reported, within the limit.
func (r *reporter) awaitAcknowledged(limit time.Duration) bool {
	return within(limit, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		for r.open != nil || len(r.kept) > 0 {
			r.changed.Wait()
		}
	})
}
