// Package mail sends what --mail-type asks for, through the cluster's MailProg.
package mail

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Mailer turns changes to jobs into mail, for one term of a leader.
type Mailer struct {
	log   *slog.Logger
	queue chan letter

	mu        sync.Mutex
	policy    *api.JobPolicy
	reminders map[uint32]*time.Timer
	stopped   bool
}

// New returns a mailer, which sends nothing until Run.
func New(log *slog.Logger) *Mailer {
	return &Mailer{log: log, queue: make(chan letter, mailQueue), reminders: map[uint32]*time.Timer{}}
}

// Adopt takes on the reminders of a job that began under another leader.
func (m *Mailer) Adopt(s *state.State, j *api.Job) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.policy = s.Config().Jobs
	m.remindOfLimit(j)
}

// Applied queues the mail that one entry of the log calls for.
func (m *Mailer) Applied(s *state.State, changes []state.Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.policy = s.Config().Jobs
	mailed := map[uint32]bool{}
	for _, change := range changes {
		m.writeMail(s, change, mailed)
	}
}

// Run sends the letters, one at a time, until ctx ends.
func (m *Mailer) Run(ctx context.Context) {
	defer m.stop()
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-m.queue:
			if out, err := next.send(ctx); err != nil {
				m.log.Warn("MailProg failed", "job", next.job.Id, "error", err, "output", out)
			}
		}
	}
}

func (m *Mailer) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	for _, timer := range m.reminders {
		timer.Stop()
	}
}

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

// Notes warns at submission of mail that will not be sent.
func Notes(cfg *api.Config, q *api.Queueing) []string {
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

func (m *Mailer) mailEnd(s *state.State, j *api.Job, eachTask bool, mailed map[uint32]bool) {
	outcome := &storepb.Outcome{State: j.State, Exit: j.Exit}
	if !eachTask {
		// The whole array gets one message, when its last task ends.
		if outcome, _ = s.Outcome(j.Array.JobId); outcome == nil || mailed[j.Array.JobId] {
			return
		}
		mailed[j.Array.JobId] = true
	}
	detail := fmt.Sprintf(", Run time %s, %s, ExitCode %d",
		units.Clock(job.Elapsed(j, 0)), job.StateName(outcome.State), job.Status(outcome.Exit))
	switch failed := outcome.State != api.JobState_COMPLETED && outcome.State != api.JobState_CANCELLED; {
	case failed && wants(j, api.MailEvent_MAIL_FAIL, api.MailEvent_MAIL_END):
		m.queueMail(j, "Failed", detail)
	case wants(j, api.MailEvent_MAIL_END):
		m.queueMail(j, "Ended", detail)
	case j.State == api.JobState_TIMEOUT && wants(j, api.MailEvent_MAIL_TIME_LIMIT):
		m.queueMail(j, "Reached time limit", detail)
	}
}

var limitReminders = []struct {
	event   api.MailEvent
	percent int64
}{{api.MailEvent_MAIL_TIME_LIMIT_50, 50}, {api.MailEvent_MAIL_TIME_LIMIT_80, 80}, {api.MailEvent_MAIL_TIME_LIMIT_90, 90}}

// remindOfLimit sets, or clears, the timer for a job's next mail about a share of its time limit.
func (m *Mailer) remindOfLimit(j *api.Job) {
	if timer := m.reminders[j.Id]; timer != nil {
		timer.Stop()
		delete(m.reminders, j.Id)
	}
	if j.State != api.JobState_RUNNING || j.TimeLimit <= 0 || m.stopped {
		return
	}
	for _, r := range limitReminders {
		wait := j.TimeLimit*r.percent/100 - job.Elapsed(j, time.Now().Unix())
		if wait <= 0 || !wants(j, r.event) {
			continue
		}
		var timer *time.Timer
		timer = time.AfterFunc(time.Duration(wait)*time.Second, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			if m.reminders[j.Id] == timer {
				elapsed := units.Clock(job.Elapsed(j, time.Now().Unix()))
				m.queueMail(j, fmt.Sprintf("Reached %d%% of time limit", r.percent), ", Run time "+elapsed)
				m.remindOfLimit(j)
			}
		})
		m.reminders[j.Id] = timer
		return
	}
}

func (m *Mailer) queueMail(j *api.Job, event, detail string) {
	policy := m.policy
	if policy.GetMailProgram() == "" || !plainAddress(j.Queueing.MailUser) {
		return
	}
	select {
	case m.queue <- letter{policy, j, event, detail}:
	default:
		m.log.Warn("mail was dropped, as MailProg is too far behind", "job", j.Id)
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
	subject := fmt.Sprintf("Slurm Job_id=%s Name=%s %s%s", job.Label(j), name, m.event, m.detail)
	cmd := exec.CommandContext(ctx, m.policy.MailProgram, "-s", subject, to)
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"),
		fmt.Sprint("SLURM_JOB_ID=", j.Id),
		"SLURM_JOB_NAME=" + name,
		"SLURM_JOB_USER=" + j.Owner.User,
		"SLURM_JOB_STATE=" + job.StateName(j.State),
		"SLURM_JOB_MAIL_TYPE=" + m.event,
		"SLURM_JOB_EXIT_CODE2=" + job.ExitText(j.Exit),
	}
	cmd.Dir, cmd.WaitDelay = "/", time.Second
	// The user chose the address and the subject, so the program has the user's rights.
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: j.Owner.Uid, Gid: j.Owner.Gid}}
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// writeMail queues what a change calls for. mailed holds the arrays whose end this command has already announced.
func (m *Mailer) writeMail(s *state.State, change state.Change, mailed map[uint32]bool) {
	old, j := change.Old, change.New
	m.remindOfLimit(j)
	if len(j.Queueing.MailEvents) == 0 || j.Component.GetOffset() > 0 {
		return
	}
	eachTask := j.Array == nil || wants(j, api.MailEvent_MAIL_ARRAY_TASKS)
	switch {
	case replica.Started(change):
		if wants(j, api.MailEvent_MAIL_BEGIN) && (eachTask || j.Array.TaskId == j.Array.First) {
			m.queueMail(j, "Began", ", Queued time "+units.Clock(j.StartTime-j.SubmitTime))
		}
	case old != nil && j.Run > old.Run && wants(j, api.MailEvent_MAIL_REQUEUE):
		m.queueMail(j, "Requeued", "")
	case j.Reason == job.ReasonDependencyFailed && old.GetReason() != j.Reason && wants(j, api.MailEvent_MAIL_INVALID_DEPEND):
		m.queueMail(j, "Invalid dependency", "")
	case job.Ended(j) && (old == nil || !job.Ended(old)):
		m.mailEnd(s, j, eachTask, mailed)
	}
}
