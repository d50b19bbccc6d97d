package web

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/client"
	"github.com/sluice-hpc/sluice/test/harness"
)

// blocks returns the fenced blocks of one language in a page of the manual.
func blocks(t *testing.T, page, language string) (all []string) {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(harness.Root(), "docs", page))
	if err != nil {
		t.Fatal(err)
	}
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		all = append(all, match[1])
	}
	return all
}

func TestTheManualsExamples(t *testing.T) {
	t.Parallel()
	harness.NeedPrograms(t, "curl", "jq")
	for _, page := range []string{"api.md", "slurmrestd.md"} {
		c := harness.New(t)
		c.Run("sluice up --api 0")
		want := strings.TrimSpace(strings.Join(blocks(t, page, "text"), ""))
		if got := c.Run(strings.Join(blocks(t, page, "sh"), "")); got != want {
			t.Errorf("%s: got\n%s\nwant\n%s", page, got, want)
		}
	}
}

func TestJSONCalls(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "curl", "jq")
	c := harness.Emulated(t, angara, "--multi-user", "--api", "0")
	other := harness.New(t)
	c.Run(`sbatch -H -J $'caf\xe9' --comment $'\xff' --wrap true $'--mail-user=\xfe'`)
	prelude := blocks(t, "api.md", "sh")[0] +
		`status() { call "$@" -o body -w '%{http_code} ' 2>/dev/null || true; }; become() { export $(scontrol token "$@"); }; `
	submit := func(script, more string) string {
		return fmt.Sprintf(`call Sluice/Submit '{"jobs": [{"script": %q, "program": {"workDir": "'$PWD'"}%s}]}'`, script, more)
	}
	for _, test := range []struct{ name, script, want string }{
		{
			"text that is not UTF-8", `call Sluice/ListJobs {} | jq -r '.jobs.jobs[0] | .name, .queueing.comment'`,
			"caf\ufffd\n\ufffd",
		},
		{"a job runs as the token's user, with a login's variables", "become username=daemon; " +
			submit("\ufeff#!/bin/sh\r\n##SBATCH -N2\r\necho $(id -un) $USER $(umask) $A $SLURM_NNODES\r\n#SBATCH -N3\r\n",
				`, "environment": ["A=b"]`) +
			`; call Sluice/Wait '{"jobId": 2}' >/dev/null; cat slurm-2.out`, "daemon daemon 0022 b 1"},
		{
			"options in a script, which the request's fields beat",
			"id=$(" + submit("#!/bin/sh\n\n# big\n#SBATCH -H -N2 -J big --mem-per-cpu=5 -t 9\ntrue\n",
				`, "name": "own", "resources": {"memoryMib": 7}`) + ` | jq .ids[0]); squeue -hj $id -o '%j %D %m %l %r'`,
			"own 2 7M 9:00 JobHeldUser",
		},
		{
			"a heterogeneous job in a script",
			submit("#!/bin/sh\n#SBATCH -H --reboot\n#SBATCH hetjob\n#SBATCH -n2\ntrue\n", "") +
				` | jq -c '[(.ids | length), .notes]'`,
			`[2,["--reboot has no effect`,
		},
		{
			"a script cannot name the controller's files",
			submit("#!/bin/sh\n#SBATCH --nodefile=/etc/hostname\ntrue\n", "") + " 2>/dev/null | jq -r '.hints[0]' || true",
			"files cannot be read from here",
		},
		{
			"and has that user's rights",
			`become username=daemon; status Sluice/UpdateNodes '{"nodes": "a01"}'; status Sluice/GetScript '{"job": {"id": 1}}'`,
			"403 403",
		},
		{"only root names another user", "! " + as("daemon") + "scontrol token username=root 2>&1", "only root can"},
		{"no token", `SLURM_JWT=; status Sluice/GetCluster {}; status Sluice/ListJobs {}`, "401 401"},
		{"an altered token", `SLURM_JWT=${SLURM_JWT%????}; status Sluice/GetCluster {}`, "401"},
		{"another cluster's token", "export " + other.Run("scontrol token") + "; status Sluice/GetCluster {}", "401"},
		{
			"a stream ends with its token",
			`become lifespan=1; call Sluice/WatchJobs {} 2>&1 | grep -c 'unauthenticated.*expired' || ` +
				`true; status Sluice/GetCluster {}`,
			"1\n401",
		},
		{
			"every token expires",
			`! scontrol token lifespan=infinite 2>/dev/null; ! scontrol token lifespan=99999999 2>&1`,
			"from 1 to 2592000 seconds",
		},
		{"a token gets no keys", `status Tokens/GetUserToken '{"life": 60}'; status Site/GetBackup {}`, "404 404"},
		{"mistakes", `status Sluice/ListJobs '{"filter": {"jobs": [{"id": 99}]}}'; status Sluice/ListJobs '{'; ` +
			`status Sluice/Submit '{"job": 1}'; jq -r .message body | grep -o 'unknown field "job"'`,
			`404 400 400 unknown field "job"`},
		{
			"a script with no interpreter", submit("echo hi", "") + " 2>/dev/null | jq -r '.hints[0]' || true",
			"a script begins with #!",
		},
	} {
		if got, err := c.Try(prelude + test.script); err != nil || !strings.Contains(got, test.want) {
			t.Errorf("%s: got %q, %v; want %q", test.name, got, err, test.want)
		}
	}
}

// freePort is for a server that must come back on the same port.
func freePort(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func TestGoClient(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	if _, err := c.Try("sluice api"); err == nil || !strings.Contains(err.Error(), "sluice up --api") {
		t.Errorf("a cluster that was not asked to serves the API: %v", err)
	}
	c.Run(`sluice down; sluice up --api "$1"`, freePort(t))
	cluster, err := client.New(c.Run("sluice api"), c.Run("scontrol token"), []byte(c.Run("sluice api --certificate")))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	request := &api.SubmitRequest{
		Jobs: []*api.JobSpec{{Script: []byte("#!/bin/sh\nexit 3\n"), Program: &api.Program{WorkDir: c.Dir}}},
	}
	first, err := cluster.Submit(client.WithKey(ctx, "once"), request)
	if err != nil {
		t.Fatal(err)
	}

	// The same call, across a crash, waits for the cluster and is not carried out again.
	if err := syscall.Kill(c.Pid("controller"), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	revive := c.Command(ctx, "squeue")
	if err := revive.Start(); err != nil {
		t.Fatal(err)
	}
	second, err := cluster.Submit(client.WithKey(ctx, "once"), request)
	if exit := revive.Wait(); err != nil || exit != nil || !slices.Equal(first.Ids, second.Ids) {
		t.Fatalf("first %v, then %v, %v, %v", first, second, err, exit)
	}
	if end, err := cluster.Wait(ctx, &api.WaitRequest{JobId: first.Ids[0]}); err != nil || end.Exit.GetCode() != 3 {
		t.Errorf("the job ended as %v, %v", end, err)
	}
	request.Jobs[0].Queueing = &api.Queueing{Partitions: []string{"none"}}
	if _, err := cluster.Submit(ctx, request); connect.CodeOf(err) != connect.CodeFailedPrecondition ||
		len(client.Hints(err)) == 0 {
		t.Errorf("a wrong partition gives %v, with hints %q", err, client.Hints(err))
	}
}
