package site

import "testing"

// comeBack stands for a reboot: the host's daemons go, and start again under a new boot id.
func (h *host) comeBack() {
	h.t.Helper()
	h.kill()
	h.killKeeper()
	h.run(`id=$(mktemp -p .); cat /proc/sys/kernel/random/uuid >$id; mount --bind $id /proc/sys/kernel/random/boot_id; rm -rf ` +
		h.folder().RunDir)
	h.start()
}

func TestARollingRebootLosesNothing(t *testing.T) {
	c := newCluster(t, 1, 2)
	admin, n1, n2 := c.c[0], c.n[0], c.n[1]
	const nodes = "sinfo -hN -n n[1-2] -o '%N %t %E'"
	admin.refuses("root", "scontrol reboot n1", "no RebootProgram")
	admin.run(`printf '#!/bin/sh\ncd %s && test ! -e broken && echo >>rebooted.$SLURMD_NODENAME\n' "$PWD" >reboot
		chmod +x reboot`)
	admin.configure("RebootProgram=" + c.Dir + "/reboot")
	c.login.refuses(alice, "scontrol reboot n1", "")
	id := c.submit("-w n1", "echo >>runs; "+until("go"))
	c.awaitFile("runs")

	admin.run("scontrol reboot ASAP reason=kernel n[1-2]")
	admin.await("n1 drng@ kernel\nn2 boot^ kernel : reboot issued", nodes)
	c.awaitFile("rebooted.n2")
	later := c.submit("-N2", "true")

	// The order is repeated on the new link, and the keeper knows it again.
	admin.kill()
	admin.start()
	admin.awaitMember("n2", "up")
	n2.comeBack()
	admin.await("n1 drng@ kernel\nn2 idle none", nodes)
	c.Run("test ! -e rebooted.n1; touch go")
	c.awaitFile("rebooted.n1")
	n1.comeBack()
	c.awaitEnd(id, "COMPLETED|0:0")
	c.awaitEnd(later, "COMPLETED|0:0")
	admin.expect("3", "cat runs rebooted.n1 rebooted.n2 | wc -l")

	// A program that fails says so, and a host that is then rebooted by hand returns by itself.
	admin.run("touch broken; scontrol reboot n1")
	admin.await("n1 down reboot requested : reboot issued : RebootProgram failed: "+c.Dir+"/reboot: exit status 1\nn2 idle none",
		nodes)
	n1.comeBack()
	admin.run("rm broken")
	admin.configure("ResumeTimeout=1")
	admin.run("scontrol reboot nextstate=down n2")
	admin.await("n1 idle none\nn2 down reboot requested : reboot issued : reboot timed out", nodes)
	n2.comeBack()
	admin.await("n1 idle none\nn2 down reboot requested : reboot complete", nodes)
}
