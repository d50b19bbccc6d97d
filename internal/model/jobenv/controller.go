package jobenv

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// WaitStatus is an exit as wait(2) gives it.
func WaitStatus(e *api.Exit) uint32 { return e.GetCode()<<8 | e.GetSignal() }

// ForControllerHook returns the whole environment of a PrologSlurmctld or, if ended is set, of an EpilogSlurmctld.
// With no job, it only lets a program find our commands.
func ForControllerHook(c Cluster, j *api.Job, ended bool) []string {
	e := Env{"PATH=" + DefaultPath}
	if j == nil {
		return e.With(c.variables(e))
	}
	e = slices.Concat(e, identity(j), onNodes(j))
	e.set(j.Owner.GetGroup(), "SLURM_JOB_GROUP")
	e.set(j.Program.GetWorkDir(), "SLURM_JOB_WORK_DIR")
	e.set(number(j.Run), "SLURM_JOB_RESTART_COUNT")
	e.set(job.Exclusive(j), "SLURM_JOB_EXCLUSIVE")
	e.set(job.OverSubscribe(j), "SLURM_JOB_OVERSUBSCRIBE")
	for _, given := range [...][2]string{
		{j.Queueing.GetComment(), "SLURM_JOB_COMMENT"}, {j.Queueing.GetExtra(), "SLURM_JOB_EXTRA"},
		{j.Queueing.GetWckey(), "SLURM_WCKEY"}, {j.Resources.GetConstraint(), "SLURM_JOB_CONSTRAINTS"},
		{j.Program.GetStderr(), "SLURM_JOB_STDERR"},
	} {
		if given[0] != "" {
			e.set(given[0], given[1])
		}
	}
	if j.Kind == api.JobKind_BATCH {
		e.set(cmp.Or(j.Program.GetStdin(), "/dev/null"), "SLURM_JOB_STDIN")
		e.set(job.OutputPattern(j), "SLURM_JOB_STDOUT")
	}
	if part := j.Component; part != nil {
		e.set(number(part.LeaderId), "SLURM_HET_JOB_ID", "SLURM_PACK_JOB_ID")
		e.set(number(part.Offset), "SLURM_HET_JOB_OFFSET", "SLURM_PACK_JOB_OFFSET")
	}
	changes := c.variables(e)
	if !ended {
		changes.set("prolog_slurmctld", "SLURM_SCRIPT_CONTEXT")
		return e.With(changes)
	}
	changes.set("epilog_slurmctld", "SLURM_SCRIPT_CONTEXT")
	changes.set(number(j.EndTime), "SLURM_JOB_END_TIME")
	changes.set(number(WaitStatus(j.Exit)), "SLURM_JOB_EXIT_CODE")
	changes.set(job.ExitText(j.Exit), "SLURM_JOB_EXIT_CODE2")
	changes.set(number(WaitStatus(j.DerivedExit)), "SLURM_JOB_DERIVED_EC")
	return e.With(changes)
}
