package site

import (
	"syscall"
	"testing"
)

func TestDynamicNodes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, 0)
	admin := c.c[0]
	admin.configure("MaxNodeCount=5")

	// An agent whose token allows it brings a node that the configuration does not have.
	extra := c.boot("extra").join(admin, "compute --dynamic")
	extra.stop(syscall.SIGTERM)
	extra.command += " --features fast"
	extra.start()
	c.login.await("idle fast", "sinfo -h -n extra -o '%t %f'")
	admin.expect("extra", "srun -Q -C fast hostname")

	// One that an administrator creates waits for its host. Both outlast a reconfigure and a restart.
	admin.run("scontrol create NodeName=made CPUs=3 RealMemory=700 Features=slow State=FUTURE; scontrol reconfigure")
	admin.refuses("root", "scontrol create NodeName=made State=FUTURE", "made")
	admin.refuses("root", "scontrol create NodeName=more State=FUTURE", "MaxNodeCount")
	c.login.refuses(alice, "scontrol delete NodeName=made", "takes an administrator")
	admin.kill()
	admin.start()
	c.leader()
	c.boot("made").join(admin, "compute")
	admin.run("scontrol update NodeName=made State=RESUME")
	c.login.await("idle 3 700", "sinfo -h -n made -o '%t %c %m'")

	id := c.submit("-C slow", until("go"))
	c.login.await("RUNNING", "squeue -h -o %T")
	admin.refuses("root", "scontrol delete NodeName=made", "busy")
	admin.refuses("root", "scontrol delete NodeName=n1", "slurm.conf")
	c.Run("touch go")
	c.awaitEnd(id, "COMPLETED|0:0")
	admin.await("", "scontrol delete NodeName=made")
	c.login.expect("extra n1 n2 n3", "sinfo -hN -o %N | sort | xargs")
	c.login.expect("made", "sacct -a -nXP -o nodelist -j "+id)
}
