package scontrol

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
)

// resizesFromInside reports whether an update may have taken nodes from the job that scontrol runs in.
func resizesFromInside(request *api.UpdateJobsRequest) bool {
	refs := request.Filter.Jobs
	return len(refs) == 1 && os.Getenv("SLURM_JOB_ID") != "" &&
		(slices.Contains(request.Fields, "resources.min_nodes") || slices.Contains(request.Fields, "resources.nodes"))
}

// writeResizeScripts writes the two files with which a script brings its variables in line with a job that has shrunk.
func (s *session) writeResizeScripts(ctx context.Context, filter *api.JobFilter) error {
	q, err := s.jobs(ctx, &api.ListJobsRequest{Filter: filter})
	if err != nil || len(q.Jobs) != 1 || !job.Active(q.Jobs[0].Job) {
		return err
	}
	var sh, csh strings.Builder
	variables := jobenv.Env(jobenv.ForShell(nil, []*api.Job{q.Jobs[0].Job}, jobenv.Cluster{}))
	for _, name := range []string{
		"SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_JOB_CPUS_PER_NODE",
	} {
		if _, set := os.LookupEnv(name); !set {
			continue
		}
		value, _ := variables.Get(name)
		if !strings.HasSuffix(name, "NODES") {
			value = `"` + value + `"`
		}
		fmt.Fprintf(&sh, "export %s=%s\n", name, value)
		fmt.Fprintf(&csh, "setenv %s %s\n", name, value)
	}
	for _, name := range []string{"SLURM_NPROCS", "SLURM_NTASKS", "SLURM_TASKS_PER_NODE"} {
		if _, set := os.LookupEnv(name); set {
			fmt.Fprintf(&sh, "unset %s\n", name)
			fmt.Fprintf(&csh, "unsetenv %s\n", name)
		}
	}
	base := fmt.Sprintf("slurm_job_%d_resize", q.Jobs[0].Id)
	for name, text := range map[string]string{base + ".sh": sh.String(), base + ".csh": csh.String()} {
		if err := writeNewScript(name, text); err != nil {
			return fmt.Errorf("the job has been resized, but its variables cannot be reset: %w", err)
		}
	}
	s.say("To reset Slurm environment variables, execute")
	s.say("  For bash or sh shells:  . ./%s.sh", base)
	s.say("  For csh shells:         source ./%s.csh", base)
	return nil
}

// writeNewScript replaces a file and never writes through a link, as the name can be guessed and the folder may be shared.
func writeNewScript(name, text string) error {
	_ = os.Remove(name) // it may not exist
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o700)
	if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
