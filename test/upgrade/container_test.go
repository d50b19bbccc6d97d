package upgrade

import (
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// Release 0.1.0 knows no containers, and would run the program on the host.
func TestTheFirstReleaseRunsNoContainerJob(t *testing.T) {
	c := newCluster(t, harness.FirstRelease(t))
	job := c.run(`salloc --no-shell 2>&1 | grep -om1 '[0-9]\+$'`)
	c.Install(harness.ThisRelease(t))
	c.says("1", "sbatch --container-image=./image --wrap 'touch outside'", "Incompatible versions")
	c.run("sluice up")
	c.says("1", "srun --jobid="+job+" --container-image=./image touch outside", "Incompatible versions")
	c.run("srun --jobid=" + job + " test ! -e outside")
}
