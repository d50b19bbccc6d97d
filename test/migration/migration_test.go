// Package migration moves a real Slurm cluster to a site, as docs/from-slurm.md says. Both are on loopback.
package migration

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// prelude is in front of every script. `slurm` runs one of Slurm's commands, and `as` runs anything as a user.
const prelude = `
slurm() { (. "$OLD/env"; "$@"); }
as() { setpriv --reuid "$1" --regid "$(id -g "$1")" --init-groups "${@:2}"; }
import() { sluice import --slurm-bin "$OLD/bin" --slurm-conf "$OLD/etc/slurm.conf" "$@"; }
sql() { mariadb -S "$OLD/run/mariadb.sock" slurm_acct_db -e "$1"; }
`

// clusters is a Slurm and a Sluice with one configuration. Commands are Sluice's unless they follow the word slurm.
type clusters struct {
	*harness.Cluster
	t *testing.T
}

func newClusters(t *testing.T) clusters {
	harness.NeedRoot(t)
	harness.NeedPrograms(t, "munged", "mariadbd", "mariadb")
	if os.Getenv("REFERENCE_SLURM_PREFIX") == "" {
		t.Skip("needs REFERENCE_SLURM_PREFIX, the folder that bench/unpack-slurm fills")
	}
	c := clusters{harness.New(t), t}
	c.Env = append(c.Env, "OLD="+filepath.Join(filepath.Dir(c.Dir), "old"), "ROOT="+harness.Root())
	c.run(`sed "s/HOST/$(hostname -s)/" "$ROOT/test/migration/testdata/slurm.conf" >slurm.conf
		install "$ROOT/test/migration/testdata/job" job; install -d -m777 ran
		"$ROOT/bench/reference-slurm" up "$OLD" "$PWD/slurm.conf"
		mkdir fatal; ln -s "$OLD"/bin/* fatal; rm fatal/scontrol; install "$ROOT/test/migration/testdata/scontrol" fatal`)
	t.Cleanup(func() { c.run(`"$ROOT/bench/reference-slurm" down "$OLD"`) })
	return c
}

func (c clusters) run(script string) string { c.t.Helper(); return c.Run(prelude + script) }

func (c clusters) await(want, script string) { c.t.Helper(); c.Await(want, prelude+script) }

func (c clusters) expect(want, script string) {
	c.t.Helper()
	if got := c.run(script); got != want {
		c.t.Errorf("%s:\ngot\n%s\nwant\n%s", script, got, want)
	}
}

// agree checks that a command prints the same in both, and more than a line.
func (c clusters) agree(command string) {
	c.t.Helper()
	theirs := c.run("slurm " + command)
	if c.expect(theirs, command); !strings.Contains(theirs, "\n") {
		c.t.Errorf("%s printed only %q in Slurm", command, theirs)
	}
}

// fails checks that a script exits with 1, and says each of some things.
func (c clusters) fails(script string, things ...string) {
	c.t.Helper()
	out := c.run(`status=0; { ` + script + `; } 2>&1 || status=$?; echo "status $status"`)
	for _, thing := range append(things, "status 1") {
		if !strings.Contains(out, thing) {
			c.t.Errorf("%s does not say %q:\n%s", script, thing, out)
		}
	}
}

// found makes this host the controller and the node of a new site.
func (c clusters) found() {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		c.t.Fatal(err)
	}
	free.Close()
	c.run(fmt.Sprintf(`sluice init --config slurm.conf --roles compute --address %s --api off
		setsid sluice controller >controller.log 2>&1 </dev/null &`, free.Addr()))
	c.await("idle", `sinfo -h -p main -n "$(hostname -s)" -o %t`)
}

// makeHistory gives Slurm accounts, a reservation, and jobs that ended two days ago.
func (c clusters) makeHistory() {
	c.run(`. "$OLD/env"
		sacctmgr -iQ add qos long Priority=5 MaxWall=2-00:00:00 GrpTRESMins=cpu=90000 MaxTRESPerUser=mem=1500 Flags=DenyOnLimit
		sacctmgr -iQ add account science Fairshare=3 GrpTRESMins=cpu=70000 Description='the sciences'
		sacctmgr -iQ add account physics,biology Parent=science
		sacctmgr -iQ add user daemon Account=physics Fairshare=2 QOS=normal,long
		sacctmgr -iQ add user games Account=biology MaxSubmitJobs=50
		scontrol create reservation Reservation=course StartTime=now+30days Duration=90 Accounts=biology Flags=WEEKLY Nodes=ALL
		as daemon sbatch -Q -n2 -J $'two|lines\n7|of name' --comment=first --wrap 'srun sleep 3; srun -n1 false'
		as daemon sbatch -Q -q long -t 90 -a 1-2 --wrap 'sleep 1'
		as games sbatch -Q --mem=100 : --mem=200 --wrap 'sleep 1'
		as games sbatch -Q -J again --wrap '[ -n "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }'
		scancel "$(as games sbatch --parsable -H -a 1-9 --wrap true)"`)
	c.await("", `slurm squeue -h`)
	c.await("16", `slurm sacct -aDnP -S now-1hour -E now -s CD,F,CA,RQ -o End | grep -c '^[0-9]'`) // 8 runs, 8 steps
	// Otherwise Slurm would work out fair share in five minutes.
	c.run(`slurm scontrol reconfigure`)
	c.await("2", `slurm sshare -anP -u daemon,games -o User,FairShare | grep -c '^[dg].*|0\.[1-9]'`)
	c.await("0", `slurm sdiag | awk '/DBD Agent queue size/ { print $NF }'`)
	// Slurm's reports have only whole hours that are over, so the jobs are moved into the past, and made to last.
	c.run(`for table in job step; do
			sql "UPDATE old_${table}_table SET time_start = time_start - 180000 WHERE time_start > 0;
				UPDATE old_${table}_table SET time_end = time_end - 172800"
		done
		sql "UPDATE old_job_table SET time_submit = time_submit - 180000;
			UPDATE old_job_table SET time_eligible = time_eligible - 180000 WHERE time_eligible BETWEEN 1 AND 4000000000;
			UPDATE old_event_table SET time_start = time_start - 400000"
		slurm sacctmgr -i rollup "$(date -d '4 days ago' +%F)" "$(date +%F)"`)
}

const (
	past = `sacct -aDP -S now-4days -E now-1day -s CD,F,CA,RQ `
	// Sluice lists an array's tasks and a job's runs together, and shows a line break in a name as a question mark.
	pastJobs = past + `-o JobID,JobIDRaw,JobName,User,Group,Account,Partition,QOS,State,ExitCode,Submit,End,Timelimit,` +
		`AllocTRES,ReqTRES,NodeList,NTasks,Comment,WorkDir,SubmitLine | sed -z 's/lines\n/lines?/g' | sort`
	// Slurm prints the steps' times cut to milliseconds, but adds them up for the job before it cuts.
	pastSteps = past + `-o JobID,UserCPU,SystemCPU | grep '^[^|]*\.' | sort`
	pastUsage = `sreport -nP -t seconds -T cpu,mem cluster AccountUtilizationByUser start=now-4days end=now-1day ` +
		`format=Account,Login,TRESName,Used`
)

func TestAClusterMoves(t *testing.T) {
	t.Parallel()
	c := newClusters(t)
	c.makeHistory()
	c.found()
	c.run(`import --dry-run`)
	c.expect("root", `sacct -anX -S now-4days; sacctmgr -nP show account format=account`)

	c.run(`import`)
	c.agree(pastJobs)
	c.agree(pastSteps)
	c.agree(pastUsage)
	c.agree(`sshare -anP -o Account,User,RawShares,NormShares,FairShare | sort`)
	c.agree(`sshare -anP -o Account,User,RawUsage | awk -F'|' '{ print $1, $2, int(($3 + 0.5) / 2) }' | sort`)
	c.agree(`sacctmgr -nP show assoc format=Account,User,Share,GrpTRESMins,MaxSubmit,QOS | sort`)
	c.agree(`sacctmgr -nP show qos format=Name,Priority,MaxWall,GrpTRESMins,MaxTRESPU,Flags | sort`)
	c.agree(`scontrol show reservation | grep -oE '(Time|Accounts|Nodes)=[^ ]*'`)

	// One job runs in Slurm, and keeps the others waiting.
	c.run(`. "$OLD/env"
		as daemon sbatch --parsable --exclusive -N2 -J running \
			--wrap 'until [ -e go ]; do sleep 0.1; done; ./job running' >running`)
	c.await("RUNNING", `slurm squeue -h -o %T`)
	c.run(`. "$OLD/env"
		LINES2=$'a\nb=c' as daemon sbatch --parsable -J 'two words' -t 5 -o 'a b.out' job plain 'x y' z >plain
		scontrol update JobId="$(cat plain)" TimeLimit=7 AdminComment='from the site'
		as games sbatch -Q -a 1-3%1 --wrap './job task$SLURM_ARRAY_TASK_ID -n 2'
		as games sbatch -Q --mem=100 : --mem=100 job parts
		as games sbatch --parsable -H job held >held
		as daemon sbatch -Q -J after-running -d "afterok:$(cat running)" job after-running
		as daemon sbatch -Q -d "afterok:$(cat plain)" job after-plain
		as games setsid srun -J interactive ./job interactive >/dev/null 2>&1 </dev/null &`)
	c.await("interactive", `slurm squeue -h -n interactive -o %j`)
	submitted := c.run(`slurm squeue -h -j "$(cat held)" -o '%i %u %V %r'`)
	c.killImports()
	c.fails(`import --waiting`, "it is an srun or salloc", "0 waiting jobs; 6 had come before", "Slurm is still running 1 job")
	c.await("after-plain parts plain task1 task2 task3", `ls ran | xargs`)
	c.expect(submitted, `squeue -h -j "$(cat held)" -o '%i %u %V %r'`)
	c.expect("Dependency", `squeue -h -n after-running -o %r`)
	c.expect(c.run(`cat plain`)+"|two words|00:07:00|from the site",
		`sacct -nXP -j "$(cat plain)" -o JobID,JobName,Timelimit,AdminComment`)
	c.expect("daemon <plain> <x y> <z> a\nb=c", `cat 'a b.out'`)
	c.fails(`slurm as games scontrol release "$(cat held)"`, "denied")

	c.run(`touch go`)
	c.await("COMPLETED\nCOMPLETED", `slurm sacct -anXP --name running,interactive -o state`)
	c.await("after-running", `import --waiting >/dev/null; sacct -anXP -s CD -S now-1hour -E now --name after-running -o JobName`)
	c.run(`as games scontrol release "$(cat held)"`)
	c.await("", `squeue -h`)
	// The held copies are cancelled, which history must not take for runs.
	c.run(`slurm scancel --state=PENDING --partition=main`)
	c.await("0", `slurm sacct -anX -s PD -S now -E now | wc -l`)
	c.run(`import --waiting`)
	c.expect("COMPLETED", `sacct -aDnXP -S now-1hour -o state | sort -u`)
	c.expect("after-plain:Sluice after-running:Sluice held:Sluice interactive:Slurm parts:Sluice plain:Sluice running:Slurm "+
		"task1:Sluice task2:Sluice task3:Sluice", `cd ran; grep . * | xargs`)
	c.run(`(($(as games sbatch --parsable -H job new) > $(slurm scontrol show config | awk '/NEXT_JOB_ID/ { print $3 }')))`)
}

// killImports kills one import after another, each just after a change to Slurm, until one gets through.
func (c clusters) killImports() {
	kills := 0
	for ; ; kills++ {
		script := fmt.Sprintf(`echo %d >changes-left; import --waiting --slurm-bin fatal >/dev/null 2>&1 || echo $?`, 1+kills/2)
		if c.run(script) != "137" {
			break
		}
	}
	if kills < 6 {
		c.t.Fatalf("only %d imports were killed", kills)
	}
}

func TestARehearsalLeavesSlurmAlone(t *testing.T) {
	t.Parallel()
	c := newClusters(t)
	c.run(`sluice up --emulate --config slurm.conf; . "$OLD/env"
		sacctmgr -iQ add qos odd Flags=DenyOnLimit,Relative MaxJobsPerUser=4
		sbatch -Q -b now+1hour -n2 -t 30 --mem=300 --signal=B:USR1@90 -o o%j --mail-type=END,FAIL --nice=7 -L matlab job later
		sbatch -Q -H -p other job elsewhere`)
	before := c.run(`slurm squeue -O JobID,StartTime,admin_comment; slurm scontrol show job 1 | grep -c Held || true`)
	c.run(`scontrol delete PartitionName=other`)
	c.fails(`import --waiting`, "cannot bring Flags+=Relative of QOS odd", "cannot bring waiting job 2: ", `no partition "other"`,
		"1 waiting job, held here and untouched in Slurm")
	c.expect(before, `slurm squeue -O JobID,StartTime,admin_comment; slurm scontrol show job 1 | grep -c Held || true`)
	c.expect("DenyOnLimit|4", `sacctmgr -nP show qos odd format=Flags,MaxJobsPU`)
	c.expect("JobHeldAdmin", `squeue -h -o %r`)
	c.agree(`scontrol show job 1 | grep -oE '\b(JobName|Nice|TimeLimit|SubmitTime|ReqTRES|Licenses|Command|StdOut)=[^ ]*'`)

	c.fails(`sluice import`, "is Sluice's", "--slurm-bin")
	c.fails(`import --slurm-conf missing.conf`, "missing.conf: no such file")
	c.run(`read -r pid _ <"$OLD/pids/slurmdbd"; kill "$pid"`)
	c.await("Slurm did not answer", `{ import || true; } 2>&1 | grep -o 'Slurm did not answer'`)
}

// A job that this cluster refuses stays in Slurm as it was, even if an import had begun to move it.
func TestAJobThatIsRefusedIsGivenBack(t *testing.T) {
	t.Parallel()
	c := newClusters(t)
	c.found()
	c.run(`slurm sbatch -Q -b now+1hour -p other job first; slurm sbatch -Q -H -p other job second
		echo 4 >changes-left; import --waiting --slurm-bin fatal || true`)
	const queue = `slurm squeue -h -S i -O JobID:2,Reason:13,admin_comment:9 | xargs`
	c.expect("1 JobHeldAdmin [moving t 2 JobHeldAdmin [moving t", queue)
	c.run(`scontrol delete PartitionName=other`)
	c.fails(`import --waiting`, "cannot bring waiting job 1: ", "cannot bring waiting job 2: ")
	c.await("1 BeginTime 2 JobHeldUser", queue)
	c.expect("", `squeue -h`)
}
