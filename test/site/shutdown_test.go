package site

import (
	"strconv"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/home"
)

func TestAShutdownGivesJobsTheirKillWaitAndRequeuesThem(t *testing.T) {
	c := newCluster(t, 1, 2)
	admin, n2 := c.c[0], c.n[1]
	admin.run(`sed -i /ReturnToService/d "$SLUICE_HOME/slurm.conf"; scontrol reconfigure`)
	const again = `[ -z "$SLURM_RESTART_COUNT" ] || exit 0; `
	saves := c.submit("-w n2 --mem=10", again+"trap 'touch warned; "+until("saved")+"exit 0' TERM; touch saves; sleep 600 & wait")
	// This script is on the host that stays, and would fail as soon as it saw a task die.
	wide := c.submit("-N2 --mem=10", again+"srun -K sh -c 'touch wide$SLURM_NODEID; exec sleep 600'")
	once := c.submit("-w n2 --mem=10 --no-requeue", "touch once; sleep 600")
	for _, file := range []string{"saves", "wide0", "wide1", "once"} {
		c.awaitFile(file)
	}

	keeper := n2.folder().KeeperPid()
	if keeper == 0 {
		t.Fatal("n2 has no keeper")
	}
	c.must(syscall.Kill(keeper, syscall.SIGTERM))
	c.awaitFile("warned")
	admin.await("draining Host shut down", "sinfo -h -n n2 -o '%T %E'")
	// A new link of the same keeper is not the host's return.
	n2.kill()
	n2.start()
	admin.awaitMember("n2", "up")
	admin.await("NODE_FAIL", "sacct -a -nXP -o state -j "+once)
	admin.expect("draining", "sinfo -h -n n2 -o %T")
	c.must(home.AwaitExit(keeper, func() error { c.Run("touch saved"); return nil }))

	for _, id := range []string{saves, wide} {
		c.awaitEnd(id, "COMPLETED|0:0")
		admin.expect("NODE_FAIL COMPLETED", "sacct -a -DnXP -o state -j "+id+" | xargs")
	}
	admin.await("idle", "sinfo -h -n n2 -o %T")
}

func TestJoinExitsAndAHostRemembersItsOptions(t *testing.T) {
	l := newLab(t)
	c1, c2, n1 := l.boot("c1").found("--api off --metrics 9100"), l.boot("c2"), l.boot("n1")
	listening := func(port int) string { return "ss -Hltn sport = " + strconv.Itoa(port) + " | wc -l" }
	c1.expect("1", listening(9100))
	c1.expect("0", listening(7820))

	c1.run("sluice token >compute; sluice token --roles controller >controller")
	join := "sluice join " + c1.address
	n1.refuses(alice, join+" <compute", "needs root")
	n1.refuses("root", join+" --metrics nine <compute", "--metrics takes")
	n1.refuses("root", join+" --api 1 <compute", "--api is for a controller")
	for range 2 {
		n1.expect("Start it with: sluice agent", join+" --metrics 9101 <compute | tail -1")
	}
	n1.refuses("root", join+" <controller", "already joined with the roles compute")
	c2.expect("Start it with: sluice controller", join+" <controller | tail -1")
	n1.command, c2.command = "sluice agent", "sluice controller --api off"
	n1.start()
	c2.start()
	c1.awaitMember("c2", "up")
	c1.expect("n1", "srun hostname")
	n1.expect("1", listening(9101))
	c1.await("3", `sluice hosts -l | grep -cE " $(sluice version | cut -d' ' -f2)$"`)
	n1.expect("1", `sluice status | grep -c "^Certificate ends *20"`)

	c2.stop(syscall.SIGTERM)
	c2.command = "sluice controller"
	c2.start()
	c2.await("n1", "sinfo -h -t idle -o %N")
	c2.expect("0", listening(7820))

	c1.run("sluice revoke n1")
	c1.expect("", "sinfo -h -t idle -o %N")
}
