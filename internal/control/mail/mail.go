// Package mail sends what --mail-type asks for, through the cluster's MailProg.
package mail

import (
	"context"
	"fmt"
	"log/slog"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Mailer turns changes to jobs into mail, for one term of a leader.
type Mailer struct {
	log   *slog.Logger
	queue chan letter

	mu        sync.Mutex
	config    *api.Config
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
	m.config = s.Config()
	m.remindOfLimit(j)
}

// Applied queues the mail that one entry of the log calls for.
func (m *Mailer) Applied(s *state.State, changes []state.Change) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.config = s.Config()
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

// Notes warns at submission of mail that will not be sent.
func Notes(cfg *api.Config, q *api.Queueing) []string {
	switch {
	case len(q.GetMailEvents()) == 0:
	case cfg.Jobs.GetMailProgram() == "":
		return []string{"no mail will be sent, as this cluster has no MailProg"}
	case !runnable(cfg.Jobs.MailProgram):
		return []string{fmt.Sprintf("no mail will be sent, as the controller has no program %s, which MailProg names; "+
			"--notify=COMMAND needs none", cfg.Jobs.MailProgram)}
	case q.MailUser != "" && !plainAddress(q.MailUser):
		return []string{fmt.Sprintf("no mail will be sent, as %q is not a plain address", q.MailUser)}
	}
	return nil
}

func runnable(program string) bool {
	_, err := exec.LookPath(program)
	return err == nil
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
	l := letter{job: j, ended: true, state: j.State}
	if !eachTask {
		// The whole array gets one message, when its last task ends.
		outcome, _ := s.Outcome(j.Array.JobId)
		if outcome == nil || mailed[j.Array.JobId] {
			return
		}
		mailed[j.Array.JobId] = true
		l.sumUp(s, outcome)
	}
	switch failed := l.state != api.JobState_COMPLETED && l.state != api.JobState_CANCELLED; {
	case failed && wants(j, api.MailEvent_MAIL_FAIL):
		l.event = "Failed"
	case wants(j, api.MailEvent_MAIL_END):
		l.event = "Ended"
	case l.state == api.JobState_TIMEOUT && wants(j, api.MailEvent_MAIL_TIME_LIMIT):
		l.event = "Reached time limit"
	default:
		return
	}
	m.post(l)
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
				m.post(letter{job: j, event: fmt.Sprintf("Reached %d%% of time limit", r.percent)})
				m.remindOfLimit(j)
			}
		})
		m.reminders[j.Id] = timer
		return
	}
}

func (m *Mailer) post(l letter) {
	j := l.job
	if m.config.Jobs.GetMailProgram() == "" || !plainAddress(j.Queueing.MailUser) {
		return
	}
	l.config, l.at = m.config, time.Now().Unix()
	select {
	case m.queue <- l:
	default:
		m.log.Warn("mail was dropped, as MailProg is too far behind", "job", j.Id)
	}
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
			m.post(letter{job: j, event: began, summary: !eachTask})
		}
	case old != nil && j.Run > old.Run && wants(j, api.MailEvent_MAIL_REQUEUE):
		m.post(letter{job: old, event: "Requeued"})
	case j.Reason == job.ReasonDependencyFailed && old.GetReason() != j.Reason && wants(j, api.MailEvent_MAIL_INVALID_DEPEND):
		m.post(letter{job: j, event: "Invalid dependency", summary: len(j.Array.GetWaiting()) > 0})
	case job.Ended(j) && (old == nil || !job.Ended(old)):
		m.mailEnd(s, j, eachTask, mailed)
	}
}
