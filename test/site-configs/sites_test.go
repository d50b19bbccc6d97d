// Package sites brings each example site up emulated.
package sites

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// totals prints an expect file from what the commands say.
const totals = `
scontrol -o show node > nodes
scontrol -a -o show partition > partitions
echo "nodes $(grep -c ^NodeName= nodes)"
grep -o ' CPUTot=[0-9]*' nodes | awk -F= '{ n += $2 } END { print "cpus", n }'
grep -o ' Gres=[^ ]*' nodes | tr '=,' '\n\n' | awk -F: '$1 == "gpu" { n += $NF } END { print "gpus", n + 0 }'
echo "partitions $(sed -n 's/^PartitionName=\([^ ]*\).*/\1/p' partitions | LC_ALL=C sort | paste -sd,)"
echo "default $(sinfo -h -o %P | sed -n 's/\*$//p' | sort -u)"
`

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(data))
}

func emulate(t *testing.T, site string) *harness.Cluster {
	t.Parallel()
	return harness.Emulated(t, filepath.Join("test/site-configs", site, "slurm.conf"))
}

func TestEachSiteMatchesItsTotalsAndRunsAJob(t *testing.T) {
	paths, _ := filepath.Glob("*/expect")
	if len(paths) == 0 {
		t.Fatal("no sites")
	}
	for _, path := range paths {
		t.Run(filepath.Dir(path), func(t *testing.T) {
			c := emulate(t, filepath.Dir(path))
			if got, want := c.Run(totals), read(t, path); got != want {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
			got, err := c.Try(`sbatch -Q --wait -o out --wrap 'srun -n1 echo ran' > /dev/null; cat out`)
			if os.Geteuid() == 0 && strings.Contains(read(t, filepath.Dir(path)+"/slurm.conf"), "\nDisableRootJobs=YES") {
				if err == nil || !strings.Contains(err.Error(), "DisableRootJobs") {
					t.Errorf("root's job was not refused: %v", err)
				}
			} else if got != "ran" {
				t.Errorf("the job printed %q: %v", got, err)
			}
		})
	}
}

func TestUPBMatchesItsGuide(t *testing.T) {
	c := emulate(t, "upb")
	if got, want := c.Run(`sinfo -o "%10P %30N %8c %10m %20G %10a"`), read(t, "upb/sinfo.txt"); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
