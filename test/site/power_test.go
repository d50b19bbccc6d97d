package site

import (
	"fmt"
	"testing"
)

// powerScripts are a site's programs. Each notes the nodes that it is given, and starts or stops their agents.
// A node for which there is a file NODE.broken does not boot, and one with NODE.slow boots once that has gone.
const powerScripts = `
cat >resume <<END
#!/bin/bash
cd $PWD; PATH=$PATH
cp \$SLURM_RESUME_FILE resume.json
for node in \$(scontrol show hostnames \$1); do
	echo \$node >>resumed
	[ -e \$node.broken ] || (while [ -e \$node.slow ]; do sleep 0.1; done; . ./\$node.on) >>\$node.out 2>&1 &
done
END
cat >suspend <<END
#!/bin/bash
cd $PWD; PATH=$PATH
for node in \$(scontrol show hostnames \$1); do . ./\$node.off; echo \$node >>suspended; done
END
printf '#!/bin/sh\necho $1 >>%s/failed\n' "$PWD" >resume-failed
chmod +x resume suspend resume-failed; touch resumed suspended; chmod a+w resumed suspended`

// savePower hands some compute hosts over to those scripts.
func (c *cluster) savePower(hosts []*host, settings string) {
	c.Run(powerScripts)
	for _, h := range hosts {
		inside := fmt.Sprintf("setsid nsenter -t %s -n -u -m env SLUICE_HOME=%s ", h.holder, h.home)
		c.Run(`echo "$2" >$1.on; echo "$3" >$1.off`, h.name, inside+"sluice agent", inside+"sluice down --cancel")
		c.t.Cleanup(func() { _, _ = h.tryAs("root", "rm -f "+h.name+".slow; sluice down --cancel") })
	}
	for _, h := range c.c {
		h.run(`echo SuspendProgram=$PWD/suspend ResumeProgram=$PWD/resume ResumeFailProgram=$PWD/resume-failed ` + settings +
			` >>"$SLUICE_HOME/slurm.conf"`)
	}
	c.c[0].run("scontrol reconfigure")
}

func (c *cluster) awaitStates(want string) {
	c.t.Helper()
	c.login.await(want, "sinfo -hN -o %t | xargs")
}

func TestPowerSaving(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, 3)
	c.savePower(c.n, "SuspendTime=2 SuspendTimeout=2 ResumeTimeout=15")
	c.awaitStates("idle~ idle~ idle~")
	c.login.expect("n1 n2 n3", "sort suspended | xargs")

	// Only what the job needs is woken, and a change of leader meanwhile does not wake it again.
	c.Run("touch n1.slow")
	id := c.submit("", until("go")+"hostname >ran")
	c.login.await("CONFIGURING n1", "squeue -h -o '%T %N'")
	c.awaitStates("mix# idle~ idle~")
	c.login.await("n1", "xargs <resumed")
	old := c.leader()
	old.kill()
	c.leader()
	c.Run("rm n1.slow")
	c.login.await("RUNNING", "squeue -h -o %T")
	old.start()

	// The next job prefers the node that is up.
	c.c[1].expect("n1", "srun -Q --mem=10 hostname")
	c.Run("touch go")
	c.awaitEnd(id, "COMPLETED|0:0")
	c.login.expect("n1 n1", "cat ran resumed | xargs")
	c.awaitStates("idle~ idle~ idle~")

	// A node that does not boot is given up, and its job runs on another.
	c.Run("touch n1.broken; : >resumed")
	id = c.submit("", "hostname >ran")
	c.awaitEnd(id, "COMPLETED|0:0")
	c.login.expect("n2 n1 n2 n1", "cat ran resumed failed | xargs")
	c.login.expect("ResumeTimeout reached", "sinfo -h -n n1 -o %E")
	c.login.await("", "{ sluice status || true; } | grep 'n1 did not power up' >/dev/null")

	id = c.submit("-w n1", "")
	c.c[0].await("", "sluice why "+id+" | tr -s ' \\n' ' ' | grep 'n1 did not power up' >/dev/null")
	c.login.runAs(alice, "scancel "+id)

	c.awaitStates("down~ idle~ idle~")
	c.Run("rm n1.broken")
	c.c[0].configure("SuspendExcNodes=n[1,3]")
	c.c[0].run("scontrol update NodeName=n1 State=RESUME; scontrol power up n1,n3")
	c.awaitStates("idle idle~ idle")
	c.c[0].run("scontrol power down n3")
	c.awaitStates("idle idle~ idle~")
}

// A cloud's machine is new at each boot, and has only the token in its image.
func TestCloudNodes(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, 0)
	admin, cloud := c.c[0], c.boot("cloud1")
	c.n = append(c.n, cloud)
	admin.run(`(umask 077; sluice token --rejoin --roles compute --hosts 'cloud[1-2]' >token)
		echo 'NodeName=cloud[1-2] CPUs=2 RealMemory=500 State=CLOUD Features=rented
		PartitionName=burst Nodes=cloud[1-2] PowerDownOnIdle=YES' >>"$SLUICE_HOME/slurm.conf"`)
	c.savePower(c.n, "SuspendTimeout=1 ResumeTimeout=60")
	c.Run(`sed -i "s|$| --join $1 --token-file $PWD/token|" cloud1.on
		sed -i '1i scontrol update NodeName=cloud1 InstanceId=i-7' cloud1.on
		echo "rm -r $2" >>cloud1.off`, admin.address, cloud.home)

	for range 2 {
		c.login.await("idle~ idle~", "sinfo -hN -p burst -o %t | xargs")
		const job = `sh -c 'echo $(hostname) $(scontrol show node cloud1 | grep -o "InstanceId=[^ ]*")'`
		if got := c.login.runAs(alice, "srun -Q -p burst -C rented "+job); got != "cloud1 InstanceId=i-7" {
			t.Fatalf("the job printed %q", got)
		}
		c.login.expect("", `grep '"features":"rented".*"nodes_resume":"cloud1"' resume.json >/dev/null`)
	}
	c.login.await("cloud1 cloud1", "xargs <suspended")
	c.login.expect("cloud1 cloud1", "xargs <resumed")
}
