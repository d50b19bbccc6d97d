package leader

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A --notify command is the user's own code, so it runs on a node and never here. It does not wait in the queue, or a full
// cluster would delay the news by hours. Instead it is kept small: it gets one CPU, which it may share with a job, and these.
const (
	notifyMemoryMiB = 512
	notifySeconds   = 60
	// notificationsPerUser is how many of one user's commands run at a time.
	notificationsPerUser = 4
)

// runNotifier has hosts run the --notify commands that the state says are due, until the term ends.
func (l *Leader) runNotifier() {
	// sent has the link on which each was ordered.
	sent := map[runID]*session{}
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.notificationsChanged:
		}
		var due []state.Entry
		l.replica.Read(func(s *state.State) {
			due = s.NotificationsDue(notificationsPerUser)
			maps.DeleteFunc(sent, func(id runID, _ *session) bool { return !s.NotificationDue(id.job, id.run) })
		})
		for _, entry := range due {
			id := runID{entry.Job.Id, entry.Job.Run}
			if link := sent[id]; link == nil || l.sessionOf(link.name) != link {
				sent[id] = l.orderNotification(entry)
			}
		}
	}
}

func (l *Leader) sessionOf(host string) *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	if h := l.hosts[host]; h != nil {
		return h.session
	}
	return nil
}

// orderNotification returns the link that it used, or nil if the command must wait for its host.
func (l *Leader) orderNotification(entry state.Entry) *session {
	j := entry.Job
	var outcome *storepb.Outcome
	l.replica.Read(func(s *state.State) { outcome, _ = s.Outcome(j.Array.GetJobId()) })
	shown := j
	if failed := bitset.Set(outcome.GetFailedTasks()); !failed.Empty() {
		shown = cmp.Or(l.failedTask(j.Array.JobId, job.TasksFrom(failed)), j)
	}
	var share *api.Share
	l.replica.Read(func(s *state.State) { share = placeForNotification(s, shown) })
	if share == nil {
		return nil
	}
	run := job.Copy(j)
	run.State, run.TimeLimit, run.PreemptTime, run.Component = api.JobState_RUNNING, notifySeconds, 0, nil
	run.Resources = &api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: notifyMemoryMiB}
	run.Queueing = &api.Queueing{Account: j.Queueing.Account, Qos: j.Queueing.Qos}
	run.Allocation = &api.Allocation{Nodes: share.Node, Shares: []*api.Share{share}}
	notification := &hostpb.Notification{
		Job: run, Environment: append(entry.Payload().Environment().GetVariables(), notifyVariables(shown, outcome)...),
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	h := l.hosts[share.Host]
	if !h.connected() {
		return nil
	}
	order := l.draft(h.session, notification.SizeVT()).order
	order.Notifications = append(order.Notifications, notification)
	return h.session
}

// failedTask returns the first of an array's tasks that did not complete, whose log tells more than the last task's would.
func (l *Leader) failedTask(array uint32, failed job.Tasks) (first *api.Job) {
	query := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{{Id: array, Tasks: job.OneTask(failed[0].First)}}}}
	// If history cannot answer, the command is told of the task that ended last.
	_ = l.replica.History().Runs(l.ctx, query, history.Live{}, func(run *api.JobRun) error {
		first = run.Job
		return errEnough
	})
	return first
}

// placeForNotification chooses the node that ran a job's script, as its log may be on that node's own disk, or else another of
// its partitions, or else any. The choice does not depend on which links are up, so the next leader asks the same keeper, which
// knows whether it has run the command already.
func placeForNotification(s *state.State, j *api.Job) *api.Share {
	candidates := []string{job.BatchPlace(j).Node}
	for _, name := range j.Queueing.GetPartitions() {
		if i := slices.IndexFunc(s.Config().Partitions, func(p *api.Partition) bool { return p.Name == name }); i >= 0 {
			nodes, _ := hostlist.Expand(s.Config().Partitions[i].Nodes) // it was checked when it was configured
			candidates = append(candidates, nodes...)
		}
	}
	records := s.NodeRecords()
	byName := make(map[string]*api.Node, len(records))
	for _, n := range records {
		byName[n.Spec.Name], candidates = n, append(candidates, n.Spec.Name)
	}
	answers := func(n *api.Node) bool { return n != nil && n.Host != "" && !n.Silent && node.Powered(n.Power) }
	for _, suits := range []func(*api.Node) bool{func(n *api.Node) bool { return answers(n) && node.InService(n) }, answers} {
		for _, name := range candidates {
			if n := byName[name]; suits(n) {
				return &api.Share{
					Node: name, Host: n.Host, Layout: n.Spec.Layout, Cpus: bitset.Of(0), UsableCpus: 1, Tasks: 1,
					MemoryMib: notifyMemoryMiB,
				}
			}
		}
	}
	return nil
}

// notifyVariables say how a job ended. For an array, outcome is that of the whole, and j is the task whose log is shown.
func notifyVariables(j *api.Job, outcome *storepb.Outcome) []string {
	id, ended, exit, cause := job.Family(j), j.State, j.Exit, job.EndCause(j)
	if outcome != nil {
		tasks := job.TasksFrom(outcome.FailedTasks)
		ended, exit, cause = outcome.State, outcome.Exit, fmt.Sprintf("all %d tasks completed", j.Array.Count)
		if len(tasks) > 0 {
			cause = fmt.Sprintf("%d of %d tasks did not complete (%.1000s); %s ended as %s: %s",
				tasks.Count(), j.Array.Count, tasks.String(), job.Label(j), job.StateName(j.State), job.EndCause(j))
		}
	}
	return []string{
		fmt.Sprint(job.NotifyJob, "=", id), job.NotifyState + "=" + job.StateName(ended),
		fmt.Sprint(job.NotifyStatus, "=", job.Status(exit)),
		job.NotifyCause + "=" + cause,
		job.NotifyOutput + "=" + job.LogPath(j, false), job.NotifyError + "=" + job.LogPath(j, true),
	}
}
