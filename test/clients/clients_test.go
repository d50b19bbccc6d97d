// Package clients tests Sluice against the workflow tools that drive Slurm: the
// real programs where they can be installed, and otherwise their command lines.
package clients

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

const config = "test/conformance/cluster.conf"

func TestMain(m *testing.M) { harness.Main(m) }

func TestReplay(t *testing.T) { harness.Script(t, "replay") }

// start returns a cluster whose working directory holds one of the files in testdata.
func start(t *testing.T, file string) *harness.Cluster {
	t.Parallel()
	c := harness.Emulated(t, config)
	c.Env = append(c.Env, "HOME="+c.Dir)
	c.Run(`cp "$1" .`, filepath.Join(harness.Root(), "test/clients/testdata", file))
	return c
}

// clientsBin has the programs that environment.yml describes.
func clientsBin(t *testing.T) string {
	bin := filepath.Join(cmp.Or(os.Getenv("SLUICE_TEST_CLIENTS"), "/opt/sluice-clients"), "bin")
	harness.NeedPrograms(t, filepath.Join(bin, "python"))
	return bin
}

// python runs a program, and checks its last line.
func python(t *testing.T, program, want string) {
	bin := clientsBin(t)
	c := start(t, program)
	out := c.Run(`PATH=$1:$PATH python "$2" | tail -n1`, bin, program)
	if out != want {
		t.Errorf("got %q, want %q", out, want)
	}
	c.Await("", "squeue -h")
}

func TestSubmitit(t *testing.T) {
	python(t, "run_submitit.py", "squares [0, 1, 4, 9] ranks [(0, 2), (1, 2)] restarts 1")
}

func TestDask(t *testing.T) { python(t, "run_dask.py", "sum 285 jobs 2") }

func TestParsl(t *testing.T) { python(t, "run_parsl.py", "doubles [0, 2, 4, 6] in a job True") }

func TestSnakemake(t *testing.T) {
	harness.NeedPrograms(t, "snakemake")
	c := start(t, "Snakefile")
	// Snakemake takes any higher rate of checks as one in 33 seconds.
	c.Run(`USER=$(id -un) snakemake --slurm --jobs 3 --max-status-checks-per-second 1 --default-resources ` +
		`slurm_account=$(sacctmgr -nP show user $(id -un) format=defaultaccount) slurm_partition=cpu mem_mb=1000 runtime=5`)
	ids := strings.Fields(c.Run("cat a.txt b.txt"))
	if len(ids) != 2 || ids[0] == ids[1] {
		t.Fatalf("the rules ran in jobs %q", ids)
	}
	c.Await("COMPLETED\nCOMPLETED", `sacct -nXP -o State -j "$1"`, strings.Join(ids, ","))
}
