package admit

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/cron"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Each entry of a crontab is one job, which is requeued for the entry's next time whenever it has run. It is the crontab's
// naming the job that makes it recur. So the one decision that replaces a crontab starts the new series and ends the old, and
// no crash can leave both or neither.

func automationAction(change *storepb.AutomationChange) *storepb.Action {
	return &storepb.Action{Kind: &storepb.Action_Automation{Automation: change}}
}

// nextTime is in the leader's time zone. The log holds the result, so replicas need not share that.
func (b *batch) nextTime(schedule string) int64 {
	parsed, _ := cron.Parse(schedule) // jobspec has checked it
	return parsed.Next(time.Unix(b.now, 0)).Unix()
}

// schedule has a new job of a crontab wait for its first time.
func (b *batch) schedule(j *api.Job) {
	if q := j.Queueing; q.Cron != "" {
		j.Queueing = proto.CloneOf(q)
		j.Queueing.Begin = b.nextTime(q.Cron)
	}
}

// replaceCrontab gives the entries consecutive job ids, and cancels the jobs of the old one that are not running.
func (t *turn) replaceCrontab(uid uint32, tab *api.Crontab, firstID uint32) {
	tab = proto.CloneOf(tab)
	tab.Uid = uid
	for i, entry := range tab.Entries {
		entry.JobId = firstID + uint32(i)
	}
	var edits []*storepb.JobEdit
	for _, entry := range t.state.Crontab(uid).GetEntries() {
		if j := t.state.Job(entry.JobId); j != nil && j.State == api.JobState_PENDING {
			edit := ending(cancelled(t.by().Owner))
			edit.Id, edit.Run = j.Id, j.Run
			edits = append(edits, edit)
			t.request.others.Note(t.by(), j)
		}
	}
	t.spend(1 + len(edits))
	t.add(automationAction(&storepb.AutomationChange{Crontabs: []*api.Crontab{tab}}))
	if len(edits) > 0 {
		t.add(editsAction(edits...))
	}
}

// ClearCrontab makes a request to replace a crontab by one with no entries.
func ClearCrontab(call Call, req *api.ClearCrontabRequest) *Request {
	return newRequest(call, phaseAlone, func(t *turn) (bool, error) {
		if req.Uid != call.Owner.Uid && call.Role < storepb.Role_ROLE_ADMIN {
			return true, fault.Hintf(fault.AccessDenied, "only an administrator can remove another user's crontab")
		}
		if err := jobspec.CheckCrontabText(req.Text); err != nil {
			return true, err
		}
		t.replaceCrontab(req.Uid, &api.Crontab{Text: req.Text}, 0)
		return true, nil
	})
}

// recurs reports whether a crontab names the job, which must then not be forgotten.
func recurs(s *state.State, j *api.Job) bool {
	return j.Queueing.GetCron() != "" &&
		slices.ContainsFunc(s.Crontab(j.Owner.Uid).GetEntries(), func(e *api.CronEntry) bool { return e.JobId == j.Id })
}

// tendCrontabs requeues the jobs that have run. One that was cancelled, or ended without running, disables its entry.
func (b *batch) tendCrontabs() {
	if !b.queue.cronEnded {
		return
	}
	b.queue.cronEnded = false
	var edits []*storepb.JobEdit
	change, nobody := &storepb.AutomationChange{}, &Request{}
	for _, tab := range b.state.Crontabs() {
		var changed *api.Crontab
		for i, entry := range tab.Entries {
			switch j := b.state.Job(entry.JobId); {
			case j == nil || !job.Ended(j):
			case j.State == api.JobState_CANCELLED || j.Allocation == nil:
				if changed == nil {
					changed = proto.CloneOf(tab)
					change.Crontabs = append(change.Crontabs, changed)
				}
				changed.Entries[i].JobId = 0
			default:
				// Each time has its own --retries.
				next := &api.Requeues{Begin: b.nextTime(j.Queueing.Cron)}
				edit := ending(&storepb.Ending{State: api.JobState_REQUEUED, After: storepb.AfterRun_REQUEUE, Requeues: next})
				edit.Id, edit.Run = j.Id, j.Run
				edits, b.edited[j.Id] = append(edits, edit), nobody
			}
		}
	}
	if len(edits) > 0 {
		b.decide(editsAction(edits...))
	}
	if len(change.Crontabs) > 0 {
		b.decide(automationAction(change))
	}
}
