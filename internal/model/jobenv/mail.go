package jobenv

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// ForMail returns what MailProg is told of a job, whatever the event.
func ForMail(cluster string, j *api.Job) Env {
	waitStatus := func(exit *api.Exit) string { return number(exit.GetCode()<<8 | exit.GetSignal()) }
	e := slices.Concat(identity(j), onNodes(j))
	e.set(cluster, "SLURM_CLUSTER_NAME")
	e.set(j.Owner.GetGroup(), "SLURM_JOB_GROUP")
	e.set(cmp.Or(j.Queueing.GetAccount(), "(null)"), "SLURM_JOB_ACCOUNT")
	e.set(job.StateName(j.State), "SLURM_JOB_STATE")
	e.set(number(j.Run), "SLURM_JOB_RESTART_COUNT")
	e.set(waitStatus(j.Exit), "SLURM_JOB_EXIT_CODE")
	e.set(job.ExitText(j.Exit), "SLURM_JOB_EXIT_CODE2")
	e.set(waitStatus(j.DerivedExit), "SLURM_JOB_DERIVED_EC")
	e.set(j.Program.GetWorkDir(), "SLURM_JOB_WORK_DIR")
	e.setIfGiven(j.Queueing.GetComment(), "SLURM_JOB_COMMENT")
	e.setIfGiven(j.Resources.GetConstraint(), "SLURM_JOB_CONSTRAINTS")
	if j.Kind == api.JobKind_BATCH {
		e.set(cmp.Or(j.Program.GetStdin(), "/dev/null"), "SLURM_JOB_STDIN")
		e.set(cmp.Or(job.LogPath(j, false), "/dev/null"), "SLURM_JOB_STDOUT")
		if j.Program.GetStderr() != "" {
			e.set(cmp.Or(job.LogPath(j, true), "/dev/null"), "SLURM_JOB_STDERR")
		}
	}
	return e
}
