package site

import (
	"fmt"
	"testing"
)

const nodeState = "sinfo -h -n n1 -o '%t %E'"

// One cluster serves all the faults, each of which is mended before the next.
func TestASickHostFailsNoJob(t *testing.T) {
	c := newCluster(t, 1, 1)
	n1 := c.n[0]
	n1.kill()
	n1.command += " --metrics 9817"
	n1.start()
	healthz := "curl -s http://" + n1.address + ":9817/healthz"
	c.login.await("ok", healthz)

	survives := func(cause string, mend func()) {
		t.Helper()
		// The host drains before it has been given all of these.
		id := c.submit("--no-requeue -a 1-12", `echo $SLURM_ARRAY_TASK_ID $(id -un) >>ran.$SLURM_ARRAY_JOB_ID`)
		c.login.await("1", nodeState+" | grep -c '^drain Self-check: .*"+cause+"'")
		c.login.expect("12", "squeue -hr -t PD -j "+id+" | wc -l")
		c.login.run("sluice status | grep 'n1 is drained.*" + cause + "'")
		c.login.run(healthz + " | grep '" + cause + "'")
		mend()
		c.login.await("12", "sacct -a -nXP -s CD -S now-1hour -E now -o jobid -j "+id+" | wc -l")
		c.login.expect("12 12", fmt.Sprintf("echo $(wc -l <ran.%s) $(sort -u ran.%[1]s | grep -c %s)", id, alice))
		c.login.expect("idle none", nodeState)
		c.login.await("ok", healthz)
	}

	dir := n1.folder().RunDir + "/spool"
	n1.run("mount -t tmpfs -o size=128k,mode=711 small " + dir + "; cat /dev/zero >" + dir + "/filler || true")
	survives("no space left", func() {
		c.c[0].await("1", "sluice why 1_1 | grep -c 'its last run failed: n1 could not start the job: .*no space left'")
		n1.run("rm " + dir + "/filler")
	})
	c.Run(`grep -q "a node failed a job.*n1 could not start the job: cannot store its script" "$1"`, c.c[0].log())

	// The keeper that finds the device again is not the one that missed it.
	c.c[0].run(`echo "NodeName=n1 Name=fpga File=$PWD/card" >"$SLUICE_HOME/gres.conf"
		sed -i 's/^NodeName=n.1-3.\(.*\)/NodeName=n1 Gres=fpga:1\1/' "$SLUICE_HOME/slurm.conf"`)
	c.c[0].configure("GresTypes=fpga")
	c.login.await("drain", "sinfo -h -n n1 -o %t")
	survives("card is missing", func() {
		n1.kill()
		n1.killKeeper()
		c.Run("ln -s /dev/full card")
		n1.start()
	})

	// A new keeper has no users in its cache.
	n1.kill()
	n1.killKeeper()
	n1.run("grep -v ^" + alice + ": /etc/passwd >passwd; mount --bind passwd /etc/passwd")
	n1.start()
	survives("cannot look up user "+alice, func() { n1.run("umount /etc/passwd") })

	// The keeper's process is there, and does nothing.
	keeper := n1.folder().KeeperPid()
	n1.run(fmt.Sprint("kill -STOP ", keeper))
	c.login.await("this host's keeper does not answer within 2s", healthz)
	n1.run(fmt.Sprint("sluice status >status; kill -CONT ", keeper))
	n1.run("grep 'Warning.*the keeper of n1 does not answer' status")
	n1.kill()
	c.login.await("2", "sluice status | grep -c -e 'the keeper of n1 has .* link to the leader' -e '0 of 1 in service'")
}

// The check issues the commands that LBNL's Node Health Check does.
const healthCheck = `#!/bin/bash
read -r state note < <(sinfo -o '%t %E' -hn $SLURMD_NODENAME)
if [ -e DIR/sick.$SLURMD_NODENAME ]; then
	exec scontrol update State=DRAIN NodeName=$SLURMD_NODENAME Reason="NHC: a disk has gone"
elif [[ $state = dr* && $note = NHC:* ]]; then
	exec scontrol update State=RESUME NodeName=$SLURMD_NODENAME
fi`

func TestAComputeHostLooksAfterItsOwnNodeAndJobs(t *testing.T) {
	c := newCluster(t, 1, 3)
	n1, n2, n3 := c.n[0], c.n[1], c.n[2]
	c.Run(`echo "${1//DIR/$PWD}" >check; chmod +x check`, healthCheck)
	c.c[0].configure("PrivateData=jobs,nodes,partitions HealthCheckInterval=1 HealthCheckProgram=$PWD/check")
	c.Run("touch sick.n1")
	c.c[0].await("drain root NHC: a disk has gone", "sinfo -h -n n1 -o '%t %u %E'")
	c.Run("rm sick.n1")
	c.c[0].await("idle none", nodeState)
	n1.expect("n1", "sinfo -hN -o %N")
	n1.refuses("root", "scontrol update NodeName=n[1-2] State=DRAIN Reason=x", "n2 is not its node")
	n1.refuses("root", "scontrol update NodeName=n1 Weight=0", "cannot set a weight")
	n1.refuses(alice, "scontrol update NodeName=n1 State=DRAIN Reason=x", "not a login host")

	id := c.submit("-N2 -w n1,n2", `srun sh -c 'echo $$ >pid.$SLURMD_NODENAME; exec sleep 600'`)
	for _, h := range []*host{n1, n2} {
		c.awaitFile("pid." + h.name)
		h.expect(id+" "+alice, "squeue -h -o '%i %u' -w "+h.name)
		h.run("scontrol show job " + id + " | grep UserId=" + alice)
		h.expect(id, "scontrol listjobs | awk 'NR > 1 {print $1}'")
		h.run("scontrol pidinfo $(cat pid." + h.name + ") | grep 'JobId=" + id + "\\.'")
	}
	n2.run("scontrol update JobId=" + id + " Comment=seen AdminComment=checked")
	c.c[0].expect("seen checked", "echo $(squeue -h -O comment,admin_comment -j "+id+")")
	n2.refuses("root", "scontrol update JobId="+id+" TimeLimit=1", "only comment")
	n2.refuses("root", "scancel "+id, "not an admin host")
	n3.expect("", "squeue -h")
	n3.refuses("root", "scontrol update JobId="+id+" Comment=x", "Invalid user")
}

func TestOnlySeveralUsersBadJobsDrainANode(t *testing.T) {
	c := newCluster(t, 1, 1)
	n1 := c.n[0]
	const bad = "sbatch --parsable --exclusive -o /no/such/folder/out --wrap true "
	ended := func(state, count string) {
		t.Helper()
		c.login.await(count, "sacct -a -nXP -S now-1hour -E now -o jobid -s "+state+" | wc -l")
	}
	c.login.runAs(alice, bad+"-a 1-8")
	ended("F", "8")
	c.login.runAs(bob, bad)
	ended("F", "9")
	c.login.expect("idle none", nodeState)

	// A script that starts shows that the node is sound.
	c.login.runAs(bob, "sbatch -W -o /dev/null --wrap true")
	c.login.runAs(bob, bad+"-a 1-3")
	ended("F", "12")
	c.login.runAs(alice, bad+"-a 1-8")
	c.login.await("1", nodeState+" | grep -c '^drain Self-check: the scripts of several users failed'")
	c.login.expect("7", "squeue -hr -t PD | wc -l")

	// Nor can the jobs of a user who has been deleted drain it.
	c.c[0].run("scancel -u " + alice + "; scontrol update NodeName=n1 State=RESUME")
	hosts := []*host{c.c[0], c.login, n1}
	c.Run(`(cat /etc/passwd; echo leaver:x:50011:50011::/:/bin/sh) >passwd`)
	for _, h := range hosts {
		h.run("mount --bind passwd /etc/passwd")
	}
	id := c.login.run("setpriv --reuid=50011 sbatch --parsable -H -o /dev/null --wrap true")
	for _, h := range hosts {
		h.run("umount /etc/passwd")
	}
	c.c[0].run("scontrol release " + id)
	c.login.await("job requeued in held state", "squeue -h -o %r -j "+id)
	c.c[0].await("1", "sluice why "+id+" | grep -c 'cannot look up user leaver'")
	c.login.expect("idle none", nodeState)
}

// The script runs on one host, and it is the other that cannot start its step.
func TestAHostFailsAStep(t *testing.T) {
	c := newCluster(t, 1, 3)
	id := c.submit("-N2",
		`[ -n "$SLURM_RESTART_COUNT" ] || { scontrol show hostnames | tail -1 >second; `+until("go")+`}; srun true`)
	c.Await("1", "wc -l <second")
	sick := c.hosts[c.Run("cat second")]
	limit := fmt.Sprintf("prlimit --pid %d --nofile=", sick.folder().KeeperPid())
	open := c.Run(`ls /proc/$1/fd | wc -l`, fmt.Sprint(sick.folder().KeeperPid()))
	c.Run(limit + "$((" + open + " + 2)):; touch go")
	c.login.await("NODE_FAIL COMPLETED", "echo $(sacct -a -nXPD -o state -j "+id+")")
	c.login.run("sinfo -h -o %E -n " + sick.name + " | grep 'Self-check: .*too many open files'")
	c.Run(limit + "4096:")
	c.login.await("idle", "sinfo -h -o %t -n "+sick.name)
}
