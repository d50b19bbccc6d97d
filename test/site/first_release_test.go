package site

import (
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// holdings prints the queue, the history and the accounts.
const holdings = `squeue -h -S i -o '%i|%j|%u|%T|%a|%E|%N|%V'
	sacct -a -nP -S 2020-01-01 -E 2099-01-01 -s CD,F -o jobid,state,exitcode,start,end
	sacctmgr -nP show assoc format=account,user,grptres,qos`

const noteID = "echo $SLURM_JOB_ID >>ran; "

// oldCluster returns a site of release 0.1.0 with three jobs: one that has failed, one that runs until the file go is made, and
// one that waits for that one.
func oldCluster(t *testing.T, controllers int) (c *cluster, running, waiting string) {
	l := newLab(t)
	l.Install(harness.FirstRelease(t))
	c = l.around(l.boot("c1").found(""), controllers, 1)
	c.c[0].run("sacctmgr -i add account lab GrpTRES=cpu=9; sacctmgr -i add user " + alice + " account=lab")
	c.awaitEnd(c.submit("", noteID+"exit 6"), "FAILED|6:0")
	running = c.submit("-o running.out", noteID+"srun sh -c 'touch up; "+until("go")+"echo first'; srun echo second")
	c.login.refuses(alice, "sbatch --mem=99G --wrap true", "not available")
	waiting = c.submit("-d afterok:"+running, noteID)
	c.awaitFile("up")
	return c, running, waiting
}

func (c *cluster) restartAgents() {
	for _, h := range append([]*host{c.login}, c.n...) {
		h.stop(syscall.SIGTERM)
		h.start()
	}
}

// finishOld lets the jobs of oldCluster end, and checks that no job ran twice.
func (c *cluster) finishOld(running, waiting string) {
	c.t.Helper()
	c.Run("touch go")
	c.awaitEnd(running, "COMPLETED|0:0")
	c.awaitEnd(waiting, "COMPLETED|0:0")
	c.login.expect("first\nsecond", "cat running.out; sort ran | uniq -d")
}

// elect makes one of three controllers the leader: for a while it is the only one up that has the latest entry.
func (c *cluster) elect(winner, second, third *host) {
	c.t.Helper()
	second.kill()
	winner.run("scontrol update nodename=n1 comment=" + winner.name)
	third.kill()
	second.start()
	c.login.awaitMember(winner.name, "leader")
	third.start()
	c.awaitControllers()
}

func TestThreeControllersOfTheFirstReleaseWithUnequalLogs(t *testing.T) {
	c, running, waiting := oldCluster(t, 3)
	ahead := c.leader()
	var followers []*host
	for _, h := range c.c {
		if h != ahead {
			followers = append(followers, h)
		}
	}
	behind, level := followers[0], followers[1]
	behind.kill()
	c.awaitEnd(c.submit("", noteID), "COMPLETED|0:0")
	last := c.submit("-H", noteID)
	before := c.login.run(holdings)
	// The leader stores one more submission, which reaches nobody else and is never acknowledged.
	ahead.run("ip link set eth0 down; ! timeout 1 sbatch -J unacknowledged --wrap true")
	ahead.kill()
	level.kill()
	ahead.run("ip link set eth0 up")

	c.Install(harness.ThisRelease(t))
	behind.start()
	level.start()
	c.restartAgents()
	c.login.await(before, holdings)
	ahead.start()
	c.awaitControllers()
	// Each answers from its own state and history once it leads.
	c.elect(behind, ahead, level)
	c.login.await(before, holdings)
	c.elect(ahead, behind, level)
	c.login.await(before, holdings)
	// No controller has stopped cleanly, so a newcomer is sent a snapshot of 0.1.0, and entries of both releases.
	level.kill()
	level.run(`rm -r "$SLUICE_HOME"`)
	ahead.run("sluice revoke " + level.name)
	level.join(ahead, "controller")
	c.elect(level, ahead, behind)
	c.login.await(before, holdings)
	c.login.run("test " + c.submit("-H", "true") + " -gt " + last)
	c.finishOld(running, waiting)
}

func TestABackupOfTheFirstRelease(t *testing.T) {
	c, running, waiting := oldCluster(t, 1)
	controller := c.c[0]
	before := c.login.run(holdings)
	controller.run("sluice backup backup.tar")
	forgotten := c.submit("-H", "true")
	controller.kill()

	c.Install(harness.ThisRelease(t))
	controller.run(`rm -r "$SLUICE_HOME"; sluice restore --address ` + controller.address + " backup.tar")
	controller.start()
	c.restartAgents()
	c.login.await(before, holdings)
	c.login.run("test " + c.submit("-H", "true") + " -gt " + forgotten)
	controller.run("scontrol release " + waiting + "; sluice backup new.tar")
	controller.refuses("root", "SLUICE_HOME=$PWD/other "+harness.FirstRelease(t)+" restore new.tar", "has format 2")
	c.finishOld(running, waiting)
}

func TestStepsSpanKeepersOfBothReleases(t *testing.T) {
	l := newLab(t)
	l.Install(harness.FirstRelease(t))
	c := l.around(l.boot("c1").found(""), 1, 3)
	const steps = "echo in | srun sh -c 'read word; echo $word $SLURM_JOB_NUM_NODES $(hostname)' | sort | xargs"
	const want = "in 3 n1 in 3 n2 in 3 n3"
	old := c.submit("-N3 -o old.out", "touch up; "+until("go")+steps)
	c.awaitFile("up")

	c.Install(harness.ThisRelease(t))
	for _, h := range []*host{c.c[0], c.login, c.n[0], c.n[2]} {
		h.stop(syscall.SIGTERM)
		h.start()
	}
	c.n[0].awaitKeepers(2)
	c.n[2].awaitKeepers(2)
	// n2 would be the one to pass a step on to n3, which its release cannot do.
	c.c[0].configure("TreeWidth=1")
	c.awaitEnd(c.submit("-N3 -o new.out", steps), "COMPLETED|0:0")
	c.Run("touch go")
	c.awaitEnd(old, "COMPLETED|0:0")
	c.login.expect(want+"\n"+want, "cat old.out new.out")
}
