package keeper

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// prepareSession has the step of `sluice ssh` start as the job's script, or salloc's shell, did: with its environment, limits
// and working directory. The controller shows an environment to nobody, so the command could not bring it along. A job with
// neither gets the owner's login environment. The run's lock is held.
func (r *run) prepareSession(spec *hostpb.StepSpec) {
	like := &hostpb.StepSpec{Program: &api.Program{
		WorkDir: r.job.Program.GetWorkDir(), Umask: r.job.Program.GetUmask(), LoginEnvironment: true,
	}}
	if shell := cmp.Or(r.steps[job.BatchStep], r.steps[job.InteractiveStep]); shell != nil {
		like = shell.spec
	}
	p := like.Program
	spec.Environment = jobenv.Env(like.Environment).With(spec.Environment)
	spec.Program = &api.Program{
		WorkDir: p.GetWorkDir(), Umask: p.GetUmask(), Limits: p.GetLimits(), LoginEnvironment: p.GetLoginEnvironment(),
		Stdin: spec.Program.GetStdin(),
	}
}
