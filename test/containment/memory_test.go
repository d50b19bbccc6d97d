package containment

import "testing"

// Each time, the job that must be spared has the largest process, which the kernel left to itself would kill.
func TestTheFurthestOverItsShareGoesFirst(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.holder("asked", 260, "--mem=350M")
		c.holder("borrows", 210)
		c.Run(`sbatch -J hog -o hog.out --wrap '
			for i in $(seq 25); do
				./hold 15 $i.holds release &
				until [ -e $i.holds ] || ! kill -0 $!; do sleep 0.05; done
			done
			false'`)
		c.awaitState("hog", "OUT_OF_MEMORY")
		c.expect(`its job had borrowed the most: it held [23]\d\dM, and with no --mem its share was 200M`, "cat hog.out")
		c.Run("touch release")
		c.awaitState("asked", "COMPLETED")
		c.awaitState("borrows", "COMPLETED")
	})
}

func TestABorrowerGivesWayToARequest(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.holder("borrows", 350)
		c.holder("asked", 550, "--mem=600M")
		c.awaitState("borrows", "OUT_OF_MEMORY")
		c.Run("touch release")
		c.awaitState("asked", "COMPLETED")
	})
}

func TestARunawayJobSparesTheRest(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.holder("asked", 500, "--mem=550M")
		c.Run(`sbatch -J hog -o hog.out --wrap './hold 2000 hog.holds release'`)
		c.awaitState("hog", "OUT_OF_MEMORY")
		c.expect(`had borrowed the most`, "cat hog.out")
		c.Run("touch release")
		c.awaitState("asked", "COMPLETED")
	})
}

func TestAnEmulatedNodeHasItsOwnMemory(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.write("slurm.conf", "NodeName=n[1-4] CPUs=2 RealMemory=100\nPartitionName=p Nodes=ALL Default=YES\n")
		c.Run(`sluice up --emulate --config slurm.conf; sbatch -J hog -o hog.out --wrap './hold 150 hog.holds release'`)
		c.awaitState("hog", "OUT_OF_MEMORY")
		c.expect(`n1 ran out of memory.* its share was 50M`, "cat hog.out")
	})
}

func TestCgroupConfLiftsTheLimit(t *testing.T) {
	for _, line := range []string{"ConstrainRAMSpace=no", "AllowedRAMSpace=400"} {
		t.Run(line, func(t *testing.T) {
			eachMethod(t, func(t *testing.T, c cluster) {
				c.up(line)
				c.holder("over", 100, "--mem=40M")
				// By the time that this has been measured and ended, so has the other been.
				c.Run(`srun --mem=40M sleep 0.5; touch release`)
				c.awaitState("over", "COMPLETED")
			})
		})
	}
}

func TestAFarmOutlivesATaskThatRunsOutOfMemory(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.write("tasks", "true\n./hold 300 holds release\ntrue\n")
		c.expect(`2 of 3 succeeded, 1 failed`, `! sluice farm --ntasks=1 --mem=100M tasks 2>&1`)
		c.expect(`(?m)^ *2 +FAILED +137 `, `sluice farm --status tasks || true`)
	})
}

func TestLoweringANodesMemorySparesItsJobs(t *testing.T) {
	t.Parallel()
	c := newCluster(t, true)
	c.up("")
	c.Run(`sbatch -J asked --mem=300M --wrap './hold 1 started go; ./hold 200'`)
	c.Await("", "test -e started")
	c.Run(`sed -i s/=800/=100/ slurm.conf; scontrol reconfigure`)
	c.Await("100", "sinfo -h -o %m")
	c.Run("touch go")
	c.awaitState("asked", "COMPLETED")
	c.expect("had borrowed the most", "! srun ./hold 200 holds release 2>&1")
}

func TestAShareIsByCPUsWhereMemoryIsNotCounted(t *testing.T) {
	t.Parallel()
	c := newCluster(t, true)
	c.up("")
	c.Run(`sed -i -e s/=800/=200/ -e '$a SelectTypeParameters=CR_Core' slurm.conf; scontrol reconfigure`)
	c.expect("its share was 50M", "! srun ./hold 300 holds release 2>&1")
}

// The task is a shell that outlives its child, so only the setting can end the step.
const outlivesItsChild = `'./hold 300 holds release; until [ -e release ]; do sleep 0.1; done'`

func TestOOMKillStepEndsTheWholeStep(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.up("")
		c.expect(`oom_kill event`, `! srun --oom-kill-step --mem=60M sh -c `+outlivesItsChild+` 2>&1`)
		c.Await("OUT_OF_MEMORY", `sacct -nP -j 1.0 -o state | tail -1`)
		c.expect(`(?m)^went on$`, `srun --mem=60M sh -c './hold 300 holds release; sleep 0.3; echo went on' 2>&1 || true`)
	})
}

func TestOverMemoryKillHoldsWhereCgroupConfDoesNot(t *testing.T) {
	eachMethod(t, func(t *testing.T, c cluster) {
		c.write("cgroup.conf", "ConstrainRAMSpace=no")
		c.Run(`printf %s "${1/HOST/$(hostname -s)}" >slurm.conf; sluice up --config slurm.conf`,
			node+"JobAcctGatherParams=OverMemoryKill\n")
		c.Run(`sbatch -J over --mem=60M --wrap ` + outlivesItsChild)
		c.awaitState("over", "OUT_OF_MEMORY")
	})
}
