package site

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// TestAPI calls a controller that does not lead, from a machine that has not joined.
func TestAPI(t *testing.T) {
	t.Parallel()
	harness.NeedPrograms(t, "curl", "jq")
	l := newLab(t)
	head := l.boot("head").found("")
	second := l.boot("second").join(head, "controller")
	login := l.boot("login").join(head, "login")
	n1 := l.boot("n1").join(head, "compute")
	laptop := l.boot("laptop")
	head.run("sacctmgr -i add user " + alice + " account=root AdminLevel=Administrator; sluice api --certificate >api.pem")
	head.expect("https://"+head.address+":7820", "sluice api")
	call := func(token, procedure, body string) string {
		return laptop.run(`curl -sS --cacert api.pem -H 'Connection: Authorization' -H 'Authorization: Bearer ` +
			strings.TrimPrefix(token, "SLURM_JWT=") +
			`' -w ' %{http_code}' --http1.1 --json '` + body + `' https://` + second.address + ":7820/sluice.v1." + procedure)
	}
	expect := func(got string, parts ...string) {
		t.Helper()
		for _, want := range parts {
			if !strings.Contains(got, want) {
				t.Fatalf("got %s, want %s", got, want)
			}
		}
	}

	token := login.runAs(alice, "scontrol token")
	expect(call(token, "Sluice/Submit",
		`{"jobs": [{"script": "#!/bin/sh\nid -un; scontrol token", "program": {"workDir": "`+l.Dir+`"}}]}`), "[1]", " 200")
	expect(call(token, "Sluice/Wait", `{"jobId": 1}`), "FAILED")
	expect(head.run("cat slurm-1.out"), alice+"\n", "make the token on a login host")
	expect(call(token, "History/ListRuns", "{}"), `"n1"`, " 200")

	// A token has the rights of the host where it was made, not those of the controller that relays it.
	const drain = `{"nodes": "n1", "action": "NODE_DRAIN", "reason": "test"}`
	expect(call(token, "Sluice/UpdateNodes", drain), "login is not an admin host", " 403")
	expect(call(head.runAs(alice, "scontrol token"), "Sluice/UpdateNodes", drain), " 200")
	slurmrestd := func(user, arguments string) string {
		return laptop.run(`curl -sS --cacert api.pem -w ' %{http_code}' -H 'X-SLURM-USER-NAME: ` + user +
			`' -H 'X-SLURM-USER-TOKEN: ` + strings.TrimPrefix(token, "SLURM_JWT=") + `' https://` + second.address + ":7820/" +
			arguments)
	}
	expect(slurmrestd(alice, "slurm/v0.0.45/jobs"), `"user_name":"`+alice+`"`, " 200")
	expect(slurmrestd(alice, `slurm/v0.0.45/node/n1 --json '{"comment": "x"}'`), "login is not an admin host", " 422")
	expect(slurmrestd("root", "slurm/v0.0.45/jobs"), "only root's", " 511")
	login.refuses("root", "scontrol token", "not an admin host")
	head.run("sluice revoke login")
	expect(call(token, "Sluice/GetCluster", "{}"), "revoked", " 401")

	n1.kill()
	n1.command += " --metrics 9817"
	n1.start()
	health := "curl -s -o /dev/null -w '%{http_code}' http://" + n1.address + ":9817/healthz"
	laptop.await("200", health)
	laptop.expect("sluice_keeper_up 1", "curl -s http://"+n1.address+":9817/metrics | grep ^sluice_keeper_up")
	head.kill()
	laptop.await("503", health)
}
