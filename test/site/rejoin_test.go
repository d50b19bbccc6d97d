package site

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/host/agent"
	"github.com/sluice-hpc/sluice/internal/net/mesh"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// wipe is a power cut of a host that has no disk.
func (h *host) wipe() {
	h.kill()
	h.must((&agent.Keeper{Home: h.folder()}).Stop())
	h.run(`rm -r "$SLUICE_HOME"`)
}

// awaitRefusal starts an agent that is told to wait, and returns once it has said why.
func (h *host) awaitRefusal(why string) {
	h.t.Helper()
	h.run(": >" + h.log())
	h.start()
	h.await("", fmt.Sprintf("grep -q '%s' %s", why, h.log()))
}

func TestADisklessHostRejoins(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, 1)
	s, admin, n2 := c.stream(), c.c[0], c.boot("n2")
	admin.run("sluice token --rejoin >image; sluice token --rejoin --roles login >other; sluice token >plain")
	admin.refuses("root", "sluice token --rejoin --roles controller", "a controller cannot rejoin")
	n2.command = "sluice agent --token-file image"
	n2.start()
	id := c.submit("-w n2 --requeue", `echo $SLURM_RESTART_COUNT >>runs; [ -n "$SLURM_RESTART_COUNT" ] || sleep 999`)
	c.awaitFile("runs")
	first := n2.credentials()

	// Another machine has the same name and image.
	twin := c.boot("twin")
	twin.run("echo n2 >/proc/sys/kernel/hostname")
	twin.command = n2.command
	twin.refuses("root", "sluice agent --token-file plain", "A host named n2 has already joined")
	twin.refuses("root", "sluice agent --token-file other", "it is for the roles login, and n2 has compute")
	twin.awaitRefusal("n2 is connected")
	twin.kill()
	n2.wipe()
	admin.awaitMember("n2", "away")
	twin.awaitRefusal("from another address")
	twin.kill()

	n2.start()
	admin.await("1", "scontrol update jobid="+id+" starttime=now || true; tail -1 runs")
	c.awaitEnd(id, "COMPLETED|0:0")
	_, err := n2.callWith(first, admin).CheckIn(t.Context(), &hostpb.CheckInRequest{Address: ":1"})
	wantRefusal(t, err, "no record of this key")

	// Once the cluster has given a host up, and it has no jobs, its address may change.
	n2.wipe()
	admin.configure("SlurmdTimeout=3")
	twin.start()
	admin.await(mesh.WithPort(twin.address)+" up", `sluice hosts | awk '$1 == "n2" { print $3, $4 }'`)
	c.login.runAs(alice, "srun -N2 true")

	// To revoke a host takes every key that it has had, and bars its name. The token is good for others until it is revoked too.
	image := admin.run(`sluice token --list | awk '$2 == "compute" && $4 == "yes" { print $1 }'`)
	if note := admin.run("sluice revoke n2 2>&1"); !strings.Contains(note, "sluice revoke --token "+image) {
		t.Errorf("sluice revoke said %q", note)
	}
	_, err = n2.callWith(first, admin).CheckIn(t.Context(), &hostpb.CheckInRequest{Address: ":1"})
	wantRefusal(t, err, "was revoked")
	n2.refuses("root", n2.command, "n2 was revoked since it was made")
	n3 := c.boot("n3")
	n3.run("sluice join " + admin.address + " <image")
	admin.run("sluice revoke --token " + image)
	admin.refuses("root", "sluice revoke --token "+image, "no token has the id")
	n3.command = "sluice agent"
	n3.start()
	c.login.runAs(alice, "srun -w n3 true")
	n4 := c.boot("n4")
	n4.refuses("root", "sluice agent --token-file image", "it was revoked")
	n4.run("sluice join " + admin.address + " <plain")
	s.check()
}

func TestTheAuthorityIsRotatedUnderJobs(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3, 3)
	s, admin, n1, n2, n3 := c.stream(), c.c[0], c.n[0], c.n[1], c.n[2]
	id := c.submit("-w n1,n2 -N2 -o wide.out", "srun bash -c 'touch running.$SLURM_NODEID; "+until("go")+"echo first'; "+
		"srun echo second")
	c.awaitFile("running.0")
	c.awaitFile("running.1")
	admin.run("sluice token --rejoin >early; sluice backup early.tar; sluice api --certificate >early.pem")
	ping := func(certificate, token string) string {
		return fmt.Sprintf(`curl -s --cacert %s -o /dev/null -w '%%{http_code}' -H 'Authorization: Bearer %s' `+
			`https://%s:7820/slurm/v0.0.45/ping || true`, certificate, strings.TrimPrefix(token, "SLURM_JWT="), admin.address)
	}
	early := admin.run("scontrol token")
	admin.expect("200", ping("early.pem", early))
	stale := n2.credentials()
	n3.kill()
	c.c[2].kill()

	const generations = `echo $(($(grep -c BEGIN "$SLUICE_HOME/site/host.crt") - 1))`
	admin.refuses(alice, "sluice rotate-authority", "takes an administrator")
	admin.run("sluice rotate-authority; sluice rotate-authority")
	if got := c.login.runAs(alice, "srun --overlap --jobid "+id+" -N2 hostname | sort"); got != "n1\nn2" {
		t.Errorf("a step ran on %q", got)
	}
	// The step that was running has to connect again, and hosts that missed both changes come back.
	n2.kill()
	for _, h := range []*host{n2, n3, c.c[2]} {
		h.start()
	}
	for _, h := range []*host{c.c[0], c.c[1], c.c[2], c.login, n1, n2, n3} {
		h.await("3", generations)
	}
	c.Run("touch go")
	c.awaitEnd(id, "COMPLETED|0:0")
	c.login.expect("first\nfirst\nsecond\nsecond", "cat wide.out")
	c.login.runAs(alice, "srun -N3 true")

	wantRefusal(t, n2.upgradeWith(stale, n1, rpc.TunnelPath, &hostpb.TunnelRequest{}),
		"before the cluster's authority was rotated")
	newcomer := c.boot("newcomer")
	newcomer.refuses("root", "sluice agent --token-file early", "authority was rotated since it was made")
	newcomer.join(admin, "login").runAs(alice, "srun true")
	admin.run("sluice api --certificate >late.pem")
	admin.expect("000", ping("early.pem", admin.run("scontrol token")))
	admin.expect("511", ping("late.pem", early))
	admin.expect("200", ping("late.pem", admin.run("scontrol token")))

	// Whoever has an old backup can no longer pass for a controller.
	thief := c.boot("thief")
	thief.run("sluice restore --address " + thief.address + " early.tar")
	wantRefusal(t, thief.upgrade(admin, rpc.RaftPath, nil), "before the cluster's authority was rotated")
	_, err := thief.call(c.leader()).CheckIn(t.Context(), &hostpb.CheckInRequest{Address: ":1"})
	wantRefusal(t, err, "no record of this key")

	c.leader().kill()
	s.check()
}
