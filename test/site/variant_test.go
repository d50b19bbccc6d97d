package site

import (
	"slices"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// switchTo restarts a controller with another program, and with its metrics on.
func (c *cluster) switchTo(h *host, program string) {
	c.t.Helper()
	h.command = program + " controller --metrics 9817"
	h.stop(syscall.SIGTERM)
	h.start()
	c.awaitControllers()
}

func (h *host) metric(name string) string {
	return "curl -s http://" + h.address + ":9817/metrics | awk '$1 == \"sluice_" + name + "\" {print $2}'"
}

// awaitAgreement checks that the controllers' states are equal after all that has happened so far. The leader has them
// compared whenever a controller connects, so one that does not lead is restarted.
func (c *cluster) awaitAgreement(follower *host) {
	c.t.Helper()
	now := c.login.run(c.leader().metric("log_index"))
	follower.kill()
	follower.start()
	for _, h := range c.c {
		c.login.await("", "test $("+h.metric("state_agreed_index")+") -gt "+now)
		c.login.expect("0", h.metric("state_diverged"))
		h.run("! grep 'state differs' " + h.log())
	}
}

// contend queues two jobs behind a third, and returns the names of the two in the order in which they ran.
func (c *cluster) contend() string {
	c.t.Helper()
	c.Run("rm -f go up order")
	const flags = "-w n2 --exclusive -J "
	c.submit(flags+"first", "touch up; "+until("go"))
	c.awaitFile("up")
	c.submit(flags+"older", "echo older >>order")
	c.submit(flags+"newer", "echo newer >>order")
	c.Run("touch go")
	c.Await("2", "wc -l <order")
	return c.Run("xargs <order")
}

func TestAControllerWithOtherRulesAmongThree(t *testing.T) {
	harness.NeedPrograms(t, "curl")
	c := newCluster(t, 3, 2)
	normal, variant := harness.ThisRelease(t), harness.Variant(t)
	for _, h := range c.c {
		c.switchTo(h, normal)
	}
	s := c.stream()
	leader := c.leader()
	followers := slices.DeleteFunc(slices.Clone(c.c), func(h *host) bool { return h == leader })
	odd, other := followers[0], followers[1]
	const raises = "cat ../c?.log | grep -c 'higher feature level' || true"

	c.switchTo(odd, variant)
	if c.leader() == odd {
		c.elect(leader, odd, other)
	}
	outlawed := c.submit("-H -J outlawed", noteID)
	if order := c.contend(); order != "older newer" {
		t.Errorf("under this release, the order is %s", order)
	}
	c.awaitAgreement(other)

	c.elect(odd, leader, other)
	c.login.refuses(alice, "sbatch -J outlawed --wrap true", "the variant takes no job of that name")
	c.login.runAs(alice, "scontrol release "+outlawed)
	c.awaitEnd(outlawed, "COMPLETED|0:0")
	if order := c.contend(); order != "newer older" {
		t.Errorf("under the variant, the order is %s", order)
	}
	c.awaitAgreement(other)

	c.switchTo(other, variant)
	c.awaitAgreement(other)
	c.login.expect("0", raises)
	c.switchTo(leader, variant)
	c.login.await("1", raises)
	c.awaitAgreement(other)
	s.check()
	c.login.expect(outlawed, "cat ran")

	other.kill()
	other.refuses("root", normal+" controller", "needs feature level 2, and this Sluice has level 1")
}

func TestAnEntryIsSetAsideOnThreeControllers(t *testing.T) {
	harness.NeedPrograms(t, "curl")
	c := newCluster(t, 3, 1)
	for _, h := range c.c {
		c.switchTo(h, "sluice")
	}
	for _, name := range []string{"kept", "unwanted", "last"} {
		c.submit("-H -J "+name, "true")
	}
	now := c.login.run(c.leader().metric("log_index"))
	for _, h := range c.c {
		c.login.await("", "test $("+h.metric("log_index")+") -ge "+now)
	}
	for _, h := range c.c {
		h.kill()
	}
	for _, h := range c.c {
		h.run(`sluice log --set-aside $(sluice log | awk '/unwanted/ {print $1}') >said; grep 'has 3 controllers' said`)
	}
	for _, h := range c.c {
		h.start()
	}
	c.login.await("1 kept 3 last", "squeue -h -S i -o '%i %j' | xargs")
	if id := c.submit("-H", "true"); id != "4" {
		t.Errorf("the next job is %s", id)
	}
	leader := c.leader()
	c.awaitAgreement(c.c[(slices.Index(c.c, leader)+1)%3])
}
