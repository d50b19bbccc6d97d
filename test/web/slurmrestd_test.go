package web

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// TestSlurmrestd checks what the recorded cases of test/conformance cannot: where Sluice is stricter than slurmrestd, and its
// limits.
func TestSlurmrestd(t *testing.T) {
	t.Parallel()
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "curl", "jq")
	config := filepath.Join(t.TempDir(), "slurm.conf")
	const settings = "PrivateData=jobs\nNodeName=n1 CPUs=2 RealMemory=1000\nPartitionName=p Nodes=n1 Default=YES\n"
	if err := os.WriteFile(config, []byte(settings), 0o644); err != nil {
		t.Fatal(err)
	}
	c := harness.New(t)
	c.Run(`sluice up --emulate --multi-user --api 0 --config "$1"; sbatch -H --wrap true`, config)
	prelude := blocks(t, "slurmrestd.md", "sh")[0] + `
		S=slurm/v0.0.45 D=slurmdb/v0.0.45
		become() { export $(scontrol token "$@"); }
		verdict() { rest "$@" -o body -w '%{http_code} '; jq -c '[.errors[].error_number]' body; }
		needed='"script": "#!/bin/sh\ntrue", "environment": ["A=b"], "current_working_directory": "/"'
		job() { echo '{"job": {'"$needed"', "hold": true'"$1}}"; }
	`
	for _, test := range []struct{ name, script, want string }{
		{"no token", `SLURM_JWT=; verdict $S/jobs; verdict openapi/v3`, "401 [1007]\n401 [1007]"},
		{"no such version", `verdict slurm/v0.0.40/ping`, "404 [-1]"},
		{
			"bad input submits nothing",
			`for body in '{"job":' "$(job ', "tasks": "many"')" "$(job ', "flags": ["ZZ"]')" "$(job ', "burst_buffer": "x"')"; do
				verdict $S/job/submit --json "$body"; done; squeue -ho %i`,
			"400 [9001]\n422 [9202]\n422 [9207]\n422 [-1]\n1",
		},
		{
			"a request is bounded",
			`printf '[%.0s' {1..40} >deep; verdict $S/job/submit --json @deep
			head -c 70M /dev/zero >large; verdict $S/job/submit --json @large`,
			"422 [2012]\n422 [2012]",
		},
		{
			"PrivateData holds",
			`become username=daemon; rest $S/jobs | jq -c .jobs; rest $D/jobs | jq -c .jobs; verdict $S/job/1`,
			"[]\n[]\n404 [2017]",
		},
		{
			"only root submits for another",
			`rest $S/job/submit --json "$(job ', "user_id": "daemon"')" >/dev/null; squeue -hj 2 -o %u
			become username=daemon; verdict $S/job/submit --json "$(job ', "user_id": "0"')"
			verdict $S/job/submit --json "$(job ', "group_id": "0"')"`,
			"daemon\n422 [2010]\n422 [2010]",
		},
		{
			"a key submits once",
			`for _ in 1 2; do rest $S/job/submit --json "$(job)" -H 'Idempotency-Key: k' | jq .job_id; done`, "3\n3",
		},
		{
			"a misspelt condition cancels nothing",
			`verdict $S/jobs -X DELETE --json '{"user_name": "root", "name": "x"}'; verdict $S/jobs -X DELETE; squeue -h | wc -l`,
			"422 [9000]\n422 [-1]\n3",
		},
		{
			"records change together or not at all",
			`verdict $D/associations --json '{"associations": [{"account": "a"}, {"account": "a", "qos": ["none"]}]}' | cut -c1-3
			sacctmgr -nP show account format=Account`,
			"422\nroot",
		},
		{
			"so do partitions",
			`two() { echo '{"partitions": [{"name": "a"}, {"name": "b", "nodes": {"configured": "'$1'"}}]}'; }
			for node in none n1; do verdict $S/partitions --json "$(two $node)" | cut -c1-3; sinfo -ho %R | xargs; done`,
			"422\np\n200\np a b",
		},
		{
			"and reservations, which are checked against each other",
			`one() { echo '{"users": ["root"], "node_list": ["n1"], "duration": 60, "start_time": '$((4000000000 + $1))'}'; }
			for later in 60 3600; do
				rest $S/reservations --json '{"reservations": ['"$(one 0), $(one $later)]}" | jq -c '[.reservations[]?.name]'
				scontrol -o show reservation | grep -c Nodes=n1 || true
			done; sacctmgr -nP show transactions Action='Add Reservations' format=Where`,
			"[]\n0\n[\"root_1\",\"root_2\"]\n2\nroot_1\nroot_2",
		},
		{
			"and a job's fields and its hold",
			`scontrol hold 2; (become username=daemon; verdict $S/job/2 --json '{"name": "new", "hold": false}' | cut -c1-3)
			squeue -hj 2 -o '%j %r'; scontrol update JobId=2 StartTime=now+1day
			verdict $S/job/2 --json '{"name": "new", "hold": false}'; squeue -hj 2 -o '%j %r'`,
			"422\napi JobHeldAdmin\n200 []\nnew BeginTime",
		},
		{
			"what is read can be sent back",
			`sacctmgr -i add qos q MaxTRESPU=cpu=2,mem=1G MaxWall=90 Flags=DenyOnLimit >/dev/null; rest $D/qos/q >q
			sacctmgr -i modify qos q set MaxTRESPU=node=1 MaxJobsPU=3 MaxWall=-1 >/dev/null; verdict $D/qos --json @q
			sacctmgr -nP show qos q format=MaxTRESPU,MaxWall,MaxJobsPU,Flags`,
			"200 []\ncpu=2,mem=1G|01:30:00||DenyOnLimit",
		},
		{
			"a listing of several pages",
			`jq -n '{jobs: [range(1500) | {script: "#!/bin/sh", hold: true, program: {workDir: "/"}}]}' >many
			rest sluice.v1.Sluice/Submit --json @many >/dev/null; rest $S/jobs | jq '[.jobs[].job_id] | unique | length'`,
			"1503",
		},
	} {
		if got, err := c.Try(prelude + test.script); err != nil || strings.TrimSpace(got) != test.want {
			t.Errorf("%s: got %q, %v; want %q", test.name, got, err, test.want)
		}
	}
}
