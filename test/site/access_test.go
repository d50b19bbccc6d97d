package site

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/test/harness"
)

// ownDisk gives the host a folder that no other host sees.
func (h *host) ownDisk(folder string) {
	h.run("mkdir -p " + folder + "; mount -t tmpfs -o mode=1777 own " + folder)
}

// background runs a script as a user, and writes its exit status to a file.
func (h *host) background(user, script, status string) {
	h.runAs(user, "(set +e; "+script+"; echo $? >"+status+") </dev/null >/dev/null 2>>"+status+".err &")
}

func TestLogsOnANodesOwnDisk(t *testing.T) {
	c := newCluster(t, 1, 2)
	c.n[0].ownDisk("scratch")
	c.n[1].ownDisk("scratch")
	id := c.submit("-H -w n1 -o scratch/log -e scratch/err",
		"echo on $(hostname); "+until("more")+"echo more; "+until("end")+"echo done; echo oops >&2")
	c.login.background(alice, "sluice logs -f "+id+" >followed", "status")
	c.login.runAs(alice, "scontrol release "+id)
	c.login.await("on n1", "cat followed")
	c.login.expect("", "ls scratch")
	c.login.refuses(bob, "sluice logs "+id, "job "+id+" belongs to "+alice)
	c.login.refuses(bob, "sluice wait "+id, "job "+id+" belongs to "+alice)

	// It goes on where it was after the node's agent restarts, and follows a requeue to another node's disk.
	c.n[0].kill()
	c.n[0].start()
	c.Run("touch more")
	c.login.await("on n1 more", "xargs <followed")
	c.login.runAs(alice, "scontrol requeuehold "+id)
	c.login.await("PENDING", "squeue -h -o %T -j "+id)
	c.login.runAs(alice, "scontrol update JobId="+id+" ReqNodeList=n2 StartTime=now; scontrol release "+id)
	c.Run("touch end")
	c.login.await("0", "cat status")
	const all = "on n1\nmore\non n2\nmore\ndone"
	c.login.expect(all, "cat followed status.err")

	// The keepers have forgotten the job.
	c.awaitEnd(id, "COMPLETED|0:0")
	if got := c.login.runAs(alice, "sluice logs "+id+"; sluice logs -e "+id+" | tail -1"); got != all+"\noops" {
		t.Errorf("after the end, logs printed %q", got)
	}

	// The file is read with the owner's rights, whoever asks.
	c.n[1].run("echo secret >scratch/roots; chmod 600 scratch/roots")
	c.n[1].runAs(alice, "ln -sf roots scratch/log")
	c.login.refuses(alice, "sluice logs "+id, "on n2: Permission denied")
	c.c[0].refuses("root", "sluice logs "+id, "on n2: Permission denied")

	// The refusal of another user is the cluster's, and not only the command's.
	c.login.refusesLogGrant(id)

	// A shared file is read here if its node has gone.
	shared := c.submit("-w n1 -o shared", "echo still here")
	c.awaitEnd(shared, "COMPLETED|0:0")
	c.n[0].kill()
	c.c[0].run("sluice revoke n1")
	if got := c.login.runAs(alice, "sluice logs "+shared+" 2>note; grep -c 'n1 is out of reach' note"); got != "still here\n1" {
		t.Errorf("with its node gone, logs printed %q", got)
	}
}

// refusesLogGrant asks the API, as bob, for a grant to read a job's log.
func (h *host) refusesLogGrant(id string) {
	h.t.Helper()
	out := h.runAs(bob, "curl -sS --unix-socket "+h.folder().AgentSocket()+` -H Content-Type:application/json `+
		`-d '{"log": {"job": {"id": `+id+`}}}' `+client.URL+apiconnect.SiteGetGrantProcedure)
	if !strings.Contains(out, "permission_denied") {
		h.t.Errorf("asking for the grant gave %s", out)
	}
}

func TestOpenSSHReachesAJob(t *testing.T) {
	harness.NeedPrograms(t, "ssh", "rsync", "curl", "python3", "ss")
	c := newCluster(t, 1, 2)
	c.n[1].ownDisk("scratch")
	id := c.submit("-N2", "exec sleep 600")
	c.login.await("RUNNING", "squeue -h -o %T -j "+id)
	c.login.runAs(alice, "sluice ssh --config >config")
	ssh, n2 := "ssh -F config ", "job-"+id+".n2"
	if got := c.login.runAs(alice, ssh+"job-"+id+" 'echo $(id -un) $(hostname) $SLURM_JOB_ID'"); got != alice+" n1 "+id {
		t.Errorf("ssh printed %q", got)
	}

	c.login.runAs(alice, "mkdir tree; head -c 5000000 /dev/urandom >tree/big; echo hello >tree/page; "+
		"rsync -a -e '"+ssh+"' tree "+n2+":scratch/; rsync -a -e '"+ssh+"' "+n2+":scratch/tree/ back; diff -r tree back")
	c.login.expect("", "ls scratch")

	// Each host has a loopback of its own, so only the forwarding can reach the server.
	listening := c.n[1].run("ss -Hltn")
	c.login.background(alice, ssh+"-L 8001:127.0.0.1:8000 -D 8002 "+n2+
		" 'exec python3 -m http.server -b 127.0.0.1 -d scratch/tree 8000'", "status")
	c.login.await("hello", "curl -s --noproxy '*' http://127.0.0.1:8001/page")
	c.login.expect("hello", "curl -s --noproxy '' --socks5 127.0.0.1:8002 http://127.0.0.1:8000/page")
	c.n[1].expect(listening, "ss -Hltn 'sport != 8000'")

	c.login.refuses(bob, ssh+n2+" true", "job "+id+" belongs to "+alice)
	c.login.refuses(bob, "sluice ssh "+id+" true", "job "+id+" belongs to "+alice)

	// The session outlives the agents, and ends with the job.
	c.n[0].kill()
	c.n[0].start()
	c.login.await("hello", "curl -s --noproxy '*' http://127.0.0.1:8001/page")
	c.login.expect("", "test ! -e status")
	c.login.runAs(alice, "scancel "+id)
	c.login.await("ended", "grep -q '^[1-9]' status && echo ended")
	c.n[1].await(listening, "ss -Hltn")
}
