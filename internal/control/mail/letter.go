package mail

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
	"unicode"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

const began = "Began"

// letter is one message for MailProg. Sites' scripts parse its subject and read its variables, so both are Slurm's.
type letter struct {
	config *api.Config
	job    *api.Job
	// event is Slurm's word for what happened, and at is when.
	event string
	at    int64
	// ended is set for a letter about the end, and state is then the job's, or that of the array's worst task.
	ended bool
	state api.JobState
	// summary is set for a letter about a whole array. The rest is of all its tasks.
	summary, mixed                 bool
	leastCode, mostCode, maxSignal uint32
}

// sumUp makes the letter one about the end of an array. If a task has failed, that is the one whose variables it carries.
func (l *letter) sumUp(s *state.State, outcome *storepb.Outcome) {
	failures := bitset.Set(outcome.FailedTasks).Count()
	l.summary, l.state, l.mostCode, l.maxSignal = true, outcome.State, outcome.Exit.GetCode(), outcome.Exit.GetSignal()
	if failures == 0 {
		return
	}
	if l.mixed = failures < int(l.job.Array.Count); !l.mixed {
		l.leastCode = l.mostCode
	}
	tasks, err := s.Select(&api.JobFilter{Jobs: []*api.JobRef{{Id: outcome.JobId}}}, true)
	if err != nil {
		return
	}
	for entry := range tasks.All() {
		j := entry.Job
		l.leastCode, l.mostCode = min(l.leastCode, j.Exit.GetCode()), max(l.mostCode, j.Exit.GetCode())
		l.maxSignal, l.mixed = max(l.maxSignal, j.Exit.GetSignal()), l.mixed || j.State != outcome.State
		if j.State == outcome.State && l.job.State != outcome.State {
			l.job = j
		}
	}
}

func (l *letter) name() string {
	return strings.Join(strings.FieldsFunc(l.job.Name, unicode.IsControl), " ")
}

func (l *letter) subject() string {
	j := l.job
	about := fmt.Sprint("Job_id=", j.Id)
	switch {
	case l.summary:
		about = fmt.Sprintf("Array Summary Job_id=%d_* (%[1]d)", j.Array.JobId)
	case j.Array != nil:
		about = fmt.Sprintf("Array Task Job_id=%s (%d)", job.Label(j), j.Id)
	}
	text := fmt.Sprintf("Slurm %s Name=%s %s", about, l.name(), l.event)
	switch {
	case l.summary && l.ended:
		outcome := job.StateName(l.state)
		if l.mixed {
			outcome = "Mixed"
		}
		if l.maxSignal > 0 {
			return fmt.Sprintf("%s, %s, MaxSignal [%d]", text, outcome, l.maxSignal)
		}
		return fmt.Sprintf("%s, %s, ExitCode [%d-%d]", text, outcome, l.leastCode, l.mostCode)
	case l.summary:
	case l.ended:
		return fmt.Sprintf("%s, Run time %s, %s, ExitCode %d", text, l.runTime(), job.StateName(l.state), job.Status(j.Exit))
	case l.event == began:
		return text + ", Queued time " + l.queuedTime()
	case j.Allocation != nil:
		return text + ", Run time " + l.runTime()
	}
	return text
}

func (l *letter) runTime() string    { return units.Clock(job.Elapsed(l.job, l.at)) }
func (l *letter) queuedTime() string { return units.Clock(l.job.StartTime - l.job.SubmitTime) }

func (l *letter) variables() jobenv.Env {
	j := l.job
	own := jobenv.Env{"PATH=" + os.Getenv("PATH"), "SLURM_JOB_NAME=" + l.name(), "SLURM_JOB_MAIL_TYPE=" + l.event}
	switch {
	case l.event == began:
		own = append(own, "SLURM_JOB_QUEUED_TIME="+l.queuedTime())
	case l.ended || j.Allocation != nil:
		own = append(own, "SLURM_JOB_RUN_TIME="+l.runTime())
	}
	switch {
	case l.ended && l.summary:
		own = append(own, "SLURM_JOB_STATE="+job.StateName(l.state),
			fmt.Sprint("SLURM_JOB_EXIT_CODE_MIN=", l.leastCode), fmt.Sprint("SLURM_JOB_EXIT_CODE_MAX=", l.mostCode))
		if l.maxSignal > 0 {
			own = append(own, fmt.Sprint("SLURM_JOB_TERM_SIGNAL_MAX=", l.maxSignal))
		}
	case l.ended:
		own = append(own, fmt.Sprint("SLURM_JOB_EXIT_CODE_MAX=", j.Exit.GetCode()))
	}
	return jobenv.ForMail(l.config.ClusterName, j).With(own)
}

func (l *letter) send(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, mailTimeout)
	defer cancel()
	j, policy := l.job, l.config.Jobs
	cmd := exec.CommandContext(ctx, policy.MailProgram, "-s", l.subject(), job.MailAddress(j, policy))
	cmd.Env, cmd.Dir, cmd.WaitDelay = l.variables(), "/", time.Second
	// The user chose the address and the subject, so the program has the user's rights.
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: j.Owner.Uid, Gid: j.Owner.Gid}}
	}
	out, err := cmd.CombinedOutput()
	return string(out), err
}
