package controller

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const (
	mailQueue   = 10_000
	mailTimeout = time.Minute
)

// letter is one message for MailProg.
type letter struct {
	policy *api.JobPolicy
	job    *api.Job
	// event is Slurm's word for what happened, and detail the rest of the subject.
	event, detail string
}

// mailNotes warns at submission of mail that will not be sent.
func mailNotes(cfg *api.Config, q *api.Queueing) []string {
	switch {
	case len(q.GetMailEvents()) == 0:
	case cfg.Jobs.GetMailProgram() == "":
		return []string{"no mail will be sent, as this cluster has no MailProg"}
	case q.MailUser != "" && !plainAddress(q.MailUser):
		return []string{fmt.Sprintf("no mail will be sent, as %q is not a plain address", q.MailUser)}
	}
	return nil
}

// plainAddress keeps out what mail programs read as an option, a file or a pipe.
func plainAddress(address string) bool {
	return !strings.HasPrefix(address, "-") && !strings.ContainsFunc(address, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("@._+-,=", r)
	})
}

func wants(j *api.Job, events ...api.MailEvent) bool {
	return slices.ContainsFunc(j.Queueing.MailEvents, func(event api.MailEvent) bool { return slices.Contains(events, event) })
}

// writeMail queues what a change calls for. mailed holds the arrays whose end this command has already announced.
func (l *leadership) writeMail(change state.Change, mailed map[uint32]bool) {
	old, j := change.Old, change.New
	l.remindOfLimit(j)
	if len(j.Queueing.MailEvents) == 0 || j.Component.GetOffset() > 0 {
		return
	}
	eachTask := j.Array == nil || wants(j, api.MailEvent_MAIL_ARRAY_TASKS)
	switch {
	case started(change):
		if wants(j, api.MailEvent_MAIL_BEGIN) && (eachTask || j.Array.TaskId == j.Array.First) {
			l.queueMail(j, "Began", ", Queued time "+units.Clock(j.StartTime-j.SubmitTime))
		}
	case old != nil && j.Run > old.Run && wants(j, api.MailEvent_MAIL_REQUEUE):
		l.queueMail(j, "Requeued", "")
	case j.Reason == job.ReasonDependencyFailed && old.GetReason() != j.Reason && wants(j, api.MailEvent_MAIL_INVALID_DEPEND):
		l.queueMail(j, "Invalid dependency", "")
	case job.Ended(j) && (old == nil || !job.Ended(old)):
		l.mailEnd(j, eachTask, mailed)
	}
}

func (l *leadership) mailEnd(j *api.Job, eachTask bool, mailed map[uint32]bool) {
	outcome := &storepb.Outcome{State: j.State, Exit: j.Exit}
	if !eachTask {
		// The whole array gets one message, when its last task ends.
		if outcome, _ = l.state.Outcome(j.Array.JobId); outcome == nil || mailed[j.Array.JobId] {
			return
		}
		mailed[j.Array.JobId] = true
	}
	detail := fmt.Sprintf(", Run time %s, %s, ExitCode %d", units.Clock(job.Elapsed(j, 0)), job.StateName(outcome.State), job.Status(outcome.Exit))
	switch failed := outcome.State != api.JobState_COMPLETED && outcome.State != api.JobState_CANCELLED; {
	case failed && wants(j, api.MailEvent_MAIL_FAIL, api.MailEvent_MAIL_END):
		l.queueMail(j, "Failed", detail)
	case wants(j, api.MailEvent_MAIL_END):
		l.queueMail(j, "Ended", detail)
	case j.State == api.JobState_TIMEOUT && wants(j, api.MailEvent_MAIL_TIME_LIMIT):
		l.queueMail(j, "Reached time limit", detail)
	}
}

var limitReminders = []struct {
	event   api.MailEvent
	percent int64
}{{api.MailEvent_MAIL_TIME_LIMIT_50, 50}, {api.MailEvent_MAIL_TIME_LIMIT_80, 80}, {api.MailEvent_MAIL_TIME_LIMIT_90, 90}}

// remindOfLimit sets, or clears, the timer for a job's next mail about a share of its time limit.
func (l *leadership) remindOfLimit(j *api.Job) {
	if timer := l.reminders[j.Id]; timer != nil {
		timer.Stop()
		delete(l.reminders, j.Id)
	}
	if j.State != api.JobState_RUNNING || j.TimeLimit <= 0 || l.ctx.Err() != nil {
		return
	}
	for _, r := range limitReminders {
		wait := j.TimeLimit*r.percent/100 - job.Elapsed(j, time.Now().Unix())
		if wait <= 0 || !wants(j, r.event) {
			continue
		}
		var timer *time.Timer
		timer = time.AfterFunc(time.Duration(wait)*time.Second, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			if l.reminders[j.Id] == timer {
				l.queueMail(j, fmt.Sprintf("Reached %d%% of time limit", r.percent), ", Run time "+units.Clock(job.Elapsed(j, time.Now().Unix())))
				l.remindOfLimit(j)
			}
		})
		l.reminders[j.Id] = timer
		return
	}
}

func (l *leadership) queueMail(j *api.Job, event, detail string) {
	policy := l.state.Config().Jobs
	if policy.GetMailProgram() == "" || !plainAddress(j.Queueing.MailUser) {
		return
	}
	select {
	case l.mail <- letter{policy, j, event, detail}:
	default:
		l.log.Warn("mail was dropped, as MailProg is too far behind", "job", j.Id)
	}
}

// post sends the letters, one at a time.
func (l *leadership) post() {
	for {
		select {
		case <-l.ctx.Done():
			return
		case next := <-l.mail:
			if out, err := next.send(l.ctx); err != nil {
				l.log.Warn("MailProg failed", "job", next.job.Id, "error", err, "output", out)
			}
		}
	}
}

func (m letter) send(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, mailTimeout)
	defer cancel()
	j := m.job
	to := cmp.Or(j.Queueing.MailUser, j.Owner.User)
	if m.policy.MailDomain != "" && !strings.Contains(to, "@") {
		to += "@" + m.policy.MailDomain
	}
	name := strings.Join(strings.FieldsFunc(j.Name, unicode.IsControl), " ")
	cmd := exec.CommandContext(ctx, m.policy.MailProgram, "-s", fmt.Sprintf("Slurm Job_id=%s Name=%s %s%s", job.Label(j), name, m.event, m.detail), to)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), fmt.Sprint("SLURM_JOB_ID=", j.Id), "SLURM_JOB_NAME=" + name, "SLURM_JOB_USER=" + j.Owner.User,
		"SLURM_JOB_STATE=" + job.StateName(j.State), "SLURM_JOB_MAIL_TYPE=" + m.event, "SLURM_JOB_EXIT_CODE2=" + job.ExitText(j.Exit),
	}
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	// The user chose the address and the subject, so the program has the user's rights.
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: j.Owner.Uid, Gid: j.Owner.Gid}}
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}
