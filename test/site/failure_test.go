package site

import (
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// losses are the ways to lose a leader.
var losses = []struct {
	name string
	lose func(*host) (mend func())
}{{"killed", func(h *host) func() { return restart(h) }}, {"cut off", isolate}}

func (c *cluster) awaitControllers() {
	c.t.Helper()
	c.login.await(strconv.Itoa(len(c.c)), `sluice hosts | grep -cE 'controller.*(up|leader)$'`)
}

// BenchmarkFailover times how long it takes, from the loss of the leader, until a new submission is accepted.
func BenchmarkFailover(b *testing.B) {
	c := newCluster(b, 3, 1)
	s := c.stream()
	for _, loss := range losses {
		b.Run(loss.name, func(b *testing.B) {
			var took []time.Duration
			for b.Loop() {
				mend := loss.lose(c.leader())
				took = append(took, s.flows())
				mend()
				c.awaitControllers()
			}
			slices.Sort(took)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(took[len(took)/2].Seconds(), "median-s")
			b.ReportMetric(slices.Max(took).Seconds(), "worst-s")
		})
	}
	s.check()
}

func TestLosingTheLeader(t *testing.T) {
	c := newCluster(t, 3, 1)
	s := c.stream()
	long := c.submit("", "touch running; "+until("go"))
	c.awaitFile("running")
	for _, loss := range losses {
		mend := loss.lose(c.leader())
		s.flows()
		mend()
		c.awaitControllers()
	}
	c.Run("touch go")
	c.awaitEnd(long, "COMPLETED|0:0")
	s.check()
}

func TestReplacingEveryController(t *testing.T) {
	c := newCluster(t, 1, 1)
	s := c.stream()
	old := c.submit("", "exit 4")
	c.awaitEnd(old, "FAILED|4:0")
	c.c[0].refuses("root", "sluice revoke c1", "no majority")
	second := c.boot("c2").join(c.c[0], "controller")
	c.boot("c3").join(second, "controller")
	second.run("sluice revoke c1")
	c.c[0].await("1", "sluice status | grep -c 'was revoked' || true")
	c.c[0].kill()
	for _, name := range []string{"c4", "c5", "c6"} {
		c.boot(name).join(second, "controller")
	}
	c.login.expect("c2, c3, c4, c5, c6", "sluice status | sed -n 's/^Controllers *//p'")

	// It knows the new controllers by itself.
	c.n[0].kill()
	c.n[0].command = "sluice agent"
	c.n[0].start()
	c.leader().stop(syscall.SIGTERM)
	c.leader().kill()
	c.awaitEnd(old, "FAILED|4:0")
	s.check()
}

func TestAControllerThatLostItsLogMayNotVote(t *testing.T) {
	c := newCluster(t, 1, 0)
	c.c[0].kill()
	c.c[0].refuses("root", `rm -r "$SLUICE_HOME/controller"; sluice controller`, "controller/log is missing")
}

func TestASilentHostNeverDoublesItsJob(t *testing.T) {
	c := newCluster(t, 1, 3)
	c.c[0].configure("SlurmdTimeout=5")
	s := c.stream()
	id := c.submit("-x n1",
		`exec 9>>lock; flock -n 9 || touch overlap; hostname >>runs; [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600`)
	c.Await("1", "wc -l <runs")
	silent := c.hosts[c.Run("cat runs")]
	silent.cut()
	c.login.await("PENDING", "squeue -h -o %T -j "+id)
	c.login.await("down*", "sinfo -h -o %T -n "+silent.name)
	// Jobs that came later have run, so the scheduler has passed this one over.
	c.login.runAs(alice, "srun -x n1 true")
	c.login.expect("PENDING 1", "echo $(squeue -h -o %T -j "+id+") $(wc -l <runs)")

	silent.mend()
	c.awaitEnd(id, "COMPLETED|0:0")
	c.login.expect("2", "test ! -e overlap; wc -l <runs")
	c.login.await("idle", "sinfo -h -o %T -n "+silent.name)
	s.check()
}

func TestARebootRequeuesItsJobs(t *testing.T) {
	c := newCluster(t, 1, 2)
	s := c.stream()
	id := c.submit("-w n2 --no-requeue", "touch running; exec sleep 600")
	again := c.submit("-w n2", `echo run >>runs; [ -n "$SLURM_RESTART_COUNT" ] || exec sleep 600`)
	c.awaitFile("running")
	c.awaitFile("runs")
	n2 := c.n[1]
	n2.kill()
	n2.killKeeper()
	n2.run("cat /proc/sys/kernel/random/uuid >boot_id; mount --bind boot_id /proc/sys/kernel/random/boot_id; rm -r " +
		n2.folder().RunDir)
	n2.start()
	c.login.await("NODE_FAIL", "sacct -a -nXP -o state -j "+id)
	c.login.await("NODE_FAIL COMPLETED 2", "echo $(sacct -a -nXPD -o state -j "+again+") $(wc -l <runs)")
	c.c[0].await("n2|Node unexpectedly rebooted", "sacctmgr -nP show events format=node,reason")
	c.Run(`grep -q "a node failed a job.*job=$2 .*n2 rebooted.*requeued=true" "$1"`, c.c[0].log(), again)
	c.login.expect("n2", "setpriv --reuid=bin srun -w n2 hostname")
	s.check()
}

func TestAFullDisk(t *testing.T) {
	l := newLab(t)
	first := l.boot("c1")
	first.run(`mkdir "$SLUICE_HOME"; mount -t tmpfs -o size=64m,mode=711 small "$SLUICE_HOME"`)
	c := l.around(first.found(""), 1, 1)
	s := c.stream()
	running := c.submit("", "touch running; "+until("go")+"exit 5")
	c.awaitFile("running")

	held := c.submit("-H", "true")
	first.run(`head -c 50m /dev/zero >"$SLUICE_HOME/filler"`)
	c.login.await("1", "setpriv --reuid=bin sbatch -H --wrap true 2>&1 | grep -c 'error.*"+string(fault.DiskFull)+"' || true")
	c.Run("touch go")
	c.awaitEnd(running, "FAILED|5:0")

	// Something else takes the space that was kept.
	first.run(`cat /dev/zero >>"$SLUICE_HOME/filler" || true`)
	c.login.refuses(bob, "sbatch --wrap true", string(fault.DiskFull))
	// A change that is too large for the log's spare pages waits until it can be written.
	first.run(`(scontrol update jobid=` + held + ` comment=$(printf %0100000d 7) && touch updated) >/dev/null 2>&1 &`)
	first.await("", "grep -q 'failed to commit logs' "+first.log())
	first.run(`rm "$SLUICE_HOME/filler"`)
	c.awaitFile("updated")
	s.check(fault.DiskFull)
}

func TestBackupAndRestore(t *testing.T) {
	c := newCluster(t, 3, 1)
	s := c.stream()
	ended := c.submit("", "exit 6")
	c.awaitEnd(ended, "FAILED|6:0")
	running := c.submit("", "touch running; "+until("go")+"exit 2")
	waiting := c.submit("-d afterany:"+running, "touch waited")
	c.awaitFile("running")
	s.check()
	c.c[1].run("sluice backup backup.tar")
	c.login.expect("600", "stat -c %a backup.tar")
	c.c[1].run("sluice backup - | tar xO config | grep ClusterName=lab")
	forgotten := c.submit("-H", "true")

	for _, controller := range c.c {
		controller.kill()
		controller.run(`rm -r "$SLUICE_HOME"`)
	}
	heir := c.c[2]
	heir.refuses("root", "head -c 9000 backup.tar | sluice restore -", "unexpected EOF")
	heir.run("sluice restore --address " + heir.address + " backup.tar")
	heir.refuses("root", "sluice restore backup.tar", "already holds a cluster")
	heir.command = "sluice controller"
	heir.start()
	heir.awaitMember("n1", "up")
	c.c[0].join(heir, "controller")
	c.c[1].join(heir, "controller")

	// The running job is held too, in case it is requeued.
	c.login.expect(running+" RUNNING JobHeldAdmin\n"+waiting+" PENDING JobHeldAdmin", "squeue -h -S i -o '%i %T %r'")
	c.login.run("test " + c.submit("-H", "true") + " -gt " + forgotten)
	heir.run("scontrol reconfigure; scontrol release " + waiting)
	// The new controllers were sent a snapshot, so the history that they answer from came from a peer.
	c.leader().kill()
	c.Run("touch go")
	c.awaitEnd(running, "FAILED|2:0")
	c.awaitEnd(waiting, "COMPLETED|0:0")
	c.awaitEnd(ended, "FAILED|6:0")
	s.verify()
}
