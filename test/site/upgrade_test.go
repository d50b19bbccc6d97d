package site

import (
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/home"
)

func (h *host) awaitKeepers(count int) {
	h.t.Helper()
	h.await(strconv.Itoa(count), `sluice status --json | grep -c '"keeper"'`)
}

// printKeeper prints the pid of a task's keeper, which is the parent of its step's helper.
const printKeeper = "grep PPid /proc/$PPID/status | cut -f2"

// TestARollingUpgrade follows docs/upgrading.md.
func TestARollingUpgrade(t *testing.T) {
	c := newCluster(t, 3, 2)
	s := c.stream()
	old := c.submit("-N2 -o old.out", printKeeper+"; srun -l sh -c 'seq 9; touch half.$SLURM_PROCID; "+until("go")+
		"seq 10 20' | sort -k1,1 -s | cut -c4- | xargs\n"+
		"srun hostname | sort | xargs; exit 3")
	signalled := c.submit("-w n2", "trap 'exit 4' USR1; touch trapped; sleep 600 & wait")
	cancelled := c.submit("-w n2", "touch sleeping; exec sleep 600")
	live := make(chan string, 1)
	go func() {
		out, _ := c.login.tryAs(bob, "srun -w n1 sh -c 'echo a; touch live; "+until("go")+"echo b; exit 5' || echo $?")
		live <- out
	}()
	c.Await("5", "ls half.* trapped sleeping live | wc -l")
	before := c.n[0].folder().KeeperPid()

	for _, h := range c.all() {
		h.reinstall()
		c.awaitControllers()
	}
	for _, h := range c.n {
		h.awaitKeepers(2)
	}
	after := strconv.Itoa(c.n[0].folder().KeeperPid())
	c.login.await(after, "setpriv --reuid=bin srun -w n1 sh -c '"+printKeeper+"'")
	c.n[0].reinstall()
	c.login.await("", "test $(setpriv --reuid=bin srun -w n1 sh -c '"+printKeeper+"') != "+after)

	c.login.runAs(alice, "scancel -b -s USR1 "+signalled+"; scancel "+cancelled)
	c.awaitEnd(signalled, "FAILED|4:0")
	c.login.await("", "squeue -h -j "+cancelled)
	c.login.refuses(bob, "srun --overlap -N1 -n1 --jobid "+old+" true", "denied")
	c.n[0].refuses(bob, "srun --overlap -N1 -n1 --jobid "+old+" true", "denied")
	c.Run("touch go")
	c.awaitEnd(old, "FAILED|3:0")
	c.login.expect(strconv.Itoa(before)+"\n"+c.Run("echo $(seq 20) $(seq 20)")+"\nn1 n2", "cat old.out")
	if got := <-live; got != "a\nb\n5" {
		t.Errorf("srun printed %q", got)
	}
	for _, h := range c.n {
		h.awaitKeepers(1)
	}
	s.check()
}

func TestAKeeperDiesAfterAnUpgrade(t *testing.T) {
	c := newCluster(t, 1, 1)
	n1 := c.n[0]
	start := func(name string) string {
		id := c.submit("", "echo $$ >"+name+"; "+until("go"))
		c.awaitFile(name)
		return id
	}
	lost := func(id, name string) {
		t.Helper()
		c.login.await("NODE_FAIL", "sacct -a -nXPD -o state -j "+id)
		c.Run(`! grep -qs '^State:.[^Z]' /proc/$(cat "$1")/status`, name)
	}
	upgrade := func(keepers int) []int {
		oldest := n1.folder().KeeperPid()
		n1.reinstall()
		n1.awaitKeepers(keepers)
		c.login.await("", "test $(setpriv --reuid=bin srun sh -c 'echo $PPID') != "+strconv.Itoa(oldest))
		return n1.folder().KeeperPids()
	}

	first := start("first")
	upgrade(2)
	middle := start("middle")
	keepers := upgrade(3)
	second := start("second")
	c.must(home.End(keepers[1], syscall.SIGKILL))
	lost(first, "first")
	lost(middle, "middle")
	c.login.expect("RUNNING", "squeue -h -o %T -j "+second)

	// The old keeper's jobs can be reached only through the new one.
	keepers = upgrade(2)
	c.must(home.End(keepers[0], syscall.SIGKILL))
	lost(second, "second")
	if left := n1.folder().KeeperPids(); len(left) != 1 || slices.Contains(keepers, left[0]) {
		t.Errorf("the keepers were %v, and are %v", keepers, left)
	}
	n1.await("", "find "+n1.folder().RunDir+" -name 'keeper.sock.*'")
}
