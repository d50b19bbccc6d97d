// Package containment tests that jobs cannot take each other's memory or processes, and that what is said of them is true.
// Each case runs as root, with the cgroups that this machine has, and as an ordinary user, with none.
package containment

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// hold takes $1 MiB, makes the file $2, and keeps the memory until there is a file $3.
const hold = `#!/usr/bin/python3 -S
import os, sys, time
held = b"x" * (int(sys.argv[1]) << 20)
if len(sys.argv) > 2:
    open(sys.argv[2], "w").close()
    while not os.path.exists(sys.argv[3]):
        time.sleep(0.05)
`

// node has four CPUs whatever the machine has, so a job with one and no --mem has a share of 200 MiB.
const node = `SlurmdParameters=config_overrides
NodeName=HOST CPUs=4 RealMemory=800
PartitionName=p Nodes=ALL Default=YES
`

type cluster struct {
	*harness.Cluster
	t       *testing.T
	cgroups bool
}

func eachMethod(t *testing.T, test func(*testing.T, cluster)) {
	t.Parallel()
	t.Run("cgroups", func(t *testing.T) { test(t, newCluster(t, true)) })
	t.Run("none", func(t *testing.T) { test(t, newCluster(t, false)) })
}

func newCluster(t *testing.T, cgroups bool) cluster {
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "/usr/bin/python3")
	c := cluster{harness.New(t), t, cgroups}
	if !cgroups {
		c.AsNobody()
	}
	c.write("hold", hold)
	return c
}

func (c cluster) write(name, text string) {
	c.t.Helper()
	if err := os.WriteFile(filepath.Join(c.Dir, name), []byte(text), 0o755); err != nil {
		c.t.Fatal(err)
	}
}

// up starts the cluster on node, with the lines of a cgroup.conf.
func (c cluster) up(cgroupConf string) {
	c.t.Helper()
	c.write("cgroup.conf", cgroupConf)
	c.Run(`printf %s "${1/HOST/$(hostname -s)}" >slurm.conf; sluice up --config slurm.conf`, node)
}

// holder submits a job that holds so many MiB until release, and returns once it does.
func (c cluster) holder(name string, mib int, options ...string) {
	c.t.Helper()
	c.Run(`sbatch -J $1 -o $1.out "${@:3}" --wrap "./hold $2 $1.holds release"`,
		slices.Concat([]string{name, strconv.Itoa(mib)}, options)...)
	c.Await("", `test -e $1.holds`, name)
}

func (c cluster) awaitState(name, state string) {
	c.t.Helper()
	c.Await(state, `squeue -h -t all -n $1 -o %T`, name)
}

func (c cluster) expect(pattern, script string, args ...string) {
	c.t.Helper()
	if got := c.Run(script, args...); !regexp.MustCompile(pattern).MatchString(got) {
		c.t.Errorf("%s: got %q, want %s", script, got, pattern)
	}
}
