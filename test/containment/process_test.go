package containment

import (
	"strconv"
	"testing"
)

func TestAForkBombStopsAtItsLimit(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("MaxProcesses=64")
		c.holder("other", 1)
		// It is bounded by itself too, in case the limit is not.
		c.write("bomb", `#!/usr/bin/python3 -S
import os, time
for _ in range(8):
    try:
        os.fork()
    except OSError:
        pass
time.sleep(600)
`)
		c.Run(`sbatch -J bomb -o bomb.out bomb`)
		c.Await("1", `grep -c 'reached the limit on processes.* a job may have 64 processes and threads' bomb.out`)
		if !c.cgroups {
			c.awaitState("bomb", "FAILED")
			c.expect(`reached the limit on processes`, `sluice why $(squeue -h -t all -n bomb -o %i)`)
		}
		c.Run(`srun true; scancel -n bomb; touch release`)
		c.Await("", `squeue -h`)
		c.awaitState("other", "COMPLETED")
		c.expect(`^$`, `srun true 2>&1`)
	})
}

// systemd removes the empty cgroups under a unit that it restarts.
func TestPrunedCgroupsAreMadeAgain(t *testing.T) {
	t.Parallel()
	c := newCluster(t, true)
	c.up("")
	c.write("prune", `#!/bin/bash
		find /sys/fs/cgroup -depth -type d -path "*/sluice-*/$1-*" -print -exec rmdir {} \; 2>/dev/null | wc -l`)
	c.Run("srun true")
	c.expect(`^[1-9]\d*\n.*its peak was \d+M and the limit 50M`, `
		./prune $1
		salloc -Q --mem=50M sh -c "srun true; ./prune $1 >/dev/null; srun ./hold 100 2>&1 | grep peak"`,
		strconv.Itoa(c.Pid("keeper")))
	c.Run(`./prune $1; sbatch -J hog -o hog.out --wrap './hold 2000'`, strconv.Itoa(c.Pid("keeper")))
	c.awaitState("hog", "OUT_OF_MEMORY")
}

// A plain device stands in for a GPU.
func TestCgroupConfLiftsTheFences(t *testing.T) {
	t.Parallel()
	c := newCluster(t, true)
	c.write("gres.conf", "Name=gpu File=/dev/full\n")
	c.write("probe", "#!/bin/sh\nhead -c1 /dev/full >/dev/null 2>&1 && echo open; taskset ffffffff nproc")
	c.Run(`printf 'GresTypes=gpu\nNodeName=%s CPUs=1 Gres=gpu:1\nPartitionName=p Nodes=ALL Default=YES\n' \
			$(hostname -s) >slurm.conf
		sluice up --config slurm.conf`)
	c.expect(`^1$`, "srun probe")
	c.write("cgroup.conf", "ConstrainDevices=no\nConstrainCores=no\n")
	c.Run("scontrol reconfigure")
	c.expect("^open\n"+c.Run("taskset ffffffff nproc")+"$", "srun probe")
	c.expect(`cgroup.conf lifts the limits on cores, devices`, "sluice status")
}
