// Package outer deals with the workload manager that Sluice runs inside, as a pilot or a personal cluster does: it reads what
// that has given a job, and calls its commands.
package outer

import (
	"os"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/model/jobenv"
	"github.com/sluice-hpc/sluice/internal/slurm/options"
)

// InSlurm reports whether this process is in a job of real Slurm's. That gives each job SLURM_CONF, and Sluice its version.
// A SLURM_JOB_ID that a user has set by hand, to name one of our jobs, comes with no list of nodes.
func InSlurm() bool {
	return os.Getenv("SLURM_JOB_ID") != "" && os.Getenv("SLURM_JOB_NODELIST") != "" && os.Getenv("SLURM_CONF") != "" &&
		os.Getenv(jobenv.Version) == ""
}

// slurmsOwn begin the variables that Slurm sets in a job beside those of its allocation.
var slurmsOwn = []string{
	"SLURM_CLUSTER_NAME=", "SLURM_PRIO_PROCESS=", "SLURM_RLIMIT_", "SLURM_SCRIPT_CONTEXT=", "SLURM_UMASK=",
	"SLURM_WORKING_CLUSTER=",
}

// Leave drops the variables of Slurm's job from this process, or our srun would look for that job among its own.
// Those that select GPUs stay, since they say what a cluster that is started here may use.
func Leave() {
	id, gpus := os.Getenv("SLURM_JOB_ID"), home.GPUSelection()
	for _, entry := range os.Environ() {
		own := slices.ContainsFunc(slurmsOwn, func(prefix string) bool { return strings.HasPrefix(entry, prefix) })
		if name, _, _ := strings.Cut(entry, "="); (own || options.OfAllocation(entry)) && !slices.Contains(gpus, entry) {
			os.Unsetenv(name)
		}
	}
	os.Setenv(home.OuterJob, id)
}
