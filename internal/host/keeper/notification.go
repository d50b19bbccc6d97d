package keeper

import (
	"log/slog"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// notifications are the --notify commands that this keeper was ordered to run. Keeper.mu guards them.
type notifications struct {
	running map[runID]*run
	// recent has two generations of those that were started, since each new link brings the orders again.
	recent [2]map[runID]bool
}

// applyNotification runs a job's --notify command, once. The job's own run is over, and may have been on another host or never
// have been. So the command is the one step of a run of its own, which has no hooks and of which the controller hears only the
// end.
func (k *Keeper) applyNotification(ordered *hostpb.Notification) {
	n, id := &k.notifications, runID{ordered.Job.GetId(), ordered.Job.GetRun()}
	if n.recent[0][id] || n.recent[1][id] {
		return
	}
	if n.running == nil {
		n.running = map[runID]*run{}
	}
	if n.recent[0] == nil || len(n.recent[0]) >= recentEndsSize {
		n.recent = [2]map[runID]bool{{}, n.recent[0]}
	}
	r := newRun(k, &hostpb.Run{Job: ordered.Job})
	n.running[id], n.recent[0][id] = r, true
	k.running.Go(func() {
		r.serveNotification(ordered)
		k.reports.notified(id)
		k.mu.Lock()
		defer k.mu.Unlock()
		delete(n.running, id)
	})
}

func (r *run) serveNotification(ordered *hostpb.Notification) {
	j := ordered.Job
	if r.switchesUser() {
		var unknown error
		if r.account, r.groups, unknown = lookUp(r.owner); unknown != nil {
			slog.Warn("a --notify command was not run", "job", j.Id, "error", unknown)
			return
		}
	}
	m := &managedStep{r: r, spec: &hostpb.StepSpec{
		JobId: j.Id, Kind: hostpb.StepKind_STEP_INTERNAL, Environment: ordered.Environment, NoMpi: true, TimeLimit: j.TimeLimit,
		Argv: []string{job.NotifyCommand, j.Program.GetWorkDir(), j.Program.GetNotify()},
		Program: &api.Program{
			WorkDir: "/", Stdin: "/dev/null", Stdout: "/dev/null",
			Umask: j.Program.GetUmask(), LoginEnvironment: j.Program.GetLoginEnvironment(),
		},
	}}
	close(r.ready)
	r.mu.Lock()
	err := m.admit()
	if err == nil {
		m.start(step.World([]*hostpb.StepAllocation{m.allocation()})[0])
	}
	r.mu.Unlock()
	r.work.Wait()
	r.halt(&hostpb.StepStop{}, &hostpb.RunEnd{})
	if err != nil || m.failure != nil {
		slog.Warn("a --notify command failed", "job", j.Id, "error", err, "cause", m.failure.GetCause())
	}
	for _, c := range r.cgroups {
		c.Close()
	}
	r.removeFolders()
}

func (r *reporter) notified(id runID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(noUser, &hostpb.Report{Notified: []*hostpb.RunId{id.proto()}})
}
