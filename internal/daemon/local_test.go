package daemon_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// servers counts the processes that were started for the state folder, whatever became of their sockets.
const servers = `n=0; for p in /proc/[0-9]*; do
	if grep -qzx sluice $p/cmdline && grep -qzx "SLUICE_HOME=$SLUICE_HOME" $p/environ; then n=$((n + 1)); fi
done 2>/dev/null; echo $n`

// ordinary runs its arguments as a user other than root, whose state folder is in the working directory.
const ordinary = `export SLUICE_HOME=$PWD/own; as=; [ $UID != 0 ] || as='setpriv --reuid=daemon --regid=daemon --init-groups'
	$as bash -eo pipefail -c "$1"`

func expect(t *testing.T, c *harness.Cluster, want, script string, args ...string) {
	t.Helper()
	if got := c.Run(script, args...); got != want {
		t.Fatalf("%s: got %q, want %q", script, got, want)
	}
}

func refused(t *testing.T, c *harness.Cluster, why, script string) {
	t.Helper()
	if out, err := c.Try(script); err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("%s: want a refusal with %q, got %q, %v", script, why, out, err)
	}
}

func kill(t *testing.T, pid int) {
	t.Helper()
	if pid == 0 {
		t.Fatal("there is no such process")
	}
	if err := home.End(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
}

func TestFirstCommandsAtOnceStartOneCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	t.Cleanup(func() { c.Run(ordinary, "sluice down --cancel") })
	expect(t, c, "1 2 3 4 5 6", ordinary, `seq 6 | xargs -P6 -I{} sbatch --parsable --wait --wrap 'srun hostname' | sort | xargs`)
	expect(t, c, "2", ordinary, servers)
	expect(t, c, c.Run("hostname"), "sort -u slurm-*.out")
}

func TestDownKeepsTheQueueStill(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`sbatch --exclusive --wrap 'touch first; sleep 600'; sbatch --wrap 'touch second'`)
	c.Await("", "test -e first")
	refused(t, c, "jobs are still running", "sluice down")
	expect(t, c, "RUNNING", "squeue -h -j 1 -o %T")

	c.Run("sluice down --cancel; sluice down")
	expect(t, c, "0", servers)
	expect(t, c, "2 PENDING", "squeue -h -o '%i %T'")
	expect(t, c, "CANCELLED", "sacct -nXP -j 1 -o state | cut -d' ' -f1")
	expect(t, c, "renamed", "squeue -h -o %i | xargs -I{} scontrol update jobid={} name=renamed; "+
		"sbatch --test-only --wrap true || true; squeue -h -o %j")
	expect(t, c, "down", "sluice status | awk '/^State/ {print $2}' || true")
	expect(t, c, "0", "test ! -e second; "+servers)

	c.Run("sbatch --wait --wrap true")
	c.Await("", "test -e second")
}

func TestDownAfterACrashStillSparesRunningJobs(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`sbatch --wrap 'touch running; sleep 600'`)
	c.Await("", "test -e running")
	kill(t, c.Pid("controller"))
	refused(t, c, "jobs are still running", "sluice down")
	expect(t, c, "0", "sluice down --cancel; "+servers)
}

func TestACrashedClusterReturnsAsItWasConfigured(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`printf 'NodeName=n[1-2] CPUs=2\nPartitionName=p Nodes=ALL Default=YES\n' >slurm.conf`)
	refused(t, c, "add --emulate", "sluice up --config slurm.conf")
	expect(t, c, "0", servers)
	c.Run("sluice up --emulate --config slurm.conf; echo NodeName=n3 CPUs=many >>slurm.conf")
	refused(t, c, "other options", "sluice up --config slurm.conf")
	kill(t, c.Pid("controller"))
	expect(t, c, "n[1-2]", "cd /; SLURM_CONF=/nowhere sinfo -h -o %N")

	c.Run("sluice down")
	refused(t, c, "slurm.conf:3", "sluice up")
	expect(t, c, "0", "sinfo >/dev/null; "+servers)
	expect(t, c, "n[1-3]", "sed -i s/many/2/ slurm.conf; sluice up; sinfo -h -o %N")
}

func TestDeletingTheStateFolderStartsAfresh(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	for _, next := range []string{"sluice up", "sluice down && exit 1; sluice down --cancel"} {
		c.Run(`rm -f pid; sbatch --wrap 'echo $$ >p; mv p pid; exec sleep 600'`)
		c.Await("", "test -e pid")
		c.Run(`mv "$SLUICE_HOME" old; rm -r old`)
		c.Await("1", servers)
		expect(t, c, "1", next+"; sbatch --parsable --wait --wrap true")
		expect(t, c, "2", "test ! -e /proc/$(cat pid); "+servers)
	}
	expect(t, c, "1", `rm -r "$SLUICE_HOME"; sluice up; sbatch --parsable --wait --wrap true`)
}

func TestDeletingTheSocketsLosesNoJob(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	h, err := home.At(c.Home)
	if err != nil {
		t.Fatal(err)
	}
	c.Run(`sbatch --wrap 'touch running; until [ -e go ]; do sleep 0.05; done'`)
	c.Await("", "test -e running")
	expect(t, c, "RUNNING", `rm -r "$1"; squeue -h -o %T`, h.RunDir)
	c.Run("sbatch --wait --wrap 'srun true' & touch go; wait $!")
	expect(t, c, "COMPLETED\nCOMPLETED", "sacct -nXP -o state")
	expect(t, c, "2", servers)
}

func TestAClusterStartedFromInsideAJobOutlivesIt(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`sbatch --wrap 'touch running; until [ -e go ]; do sleep 0.05; done; squeue'
		sbatch -d afterok:1 --wrap 'touch second'`)
	c.Await("", "test -e running")
	kill(t, c.Pid("controller"))
	c.Run("touch go")
	c.Await("", "test -e second")
}

func TestWhereNoClusterMayStart(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	refused(t, c, "Unable to contact slurm controller", "SLURM_CONF=/etc/site.conf sbatch --wrap true")
	c.Run(`sluice down; ! sluice status && test ! -e "$SLUICE_HOME"`)

	c.Run(`sluice up; sluice down; sed -i 's/"host": "/&other-/' "$SLUICE_HOME/cluster.json"`)
	refused(t, c, "holds the cluster of host other-", "sbatch --wrap true")
	expect(t, c, "0", servers)
	c.Run(`sed -i 's/"other-/"/' "$SLUICE_HOME/cluster.json"`)
}

func TestAPersonalClusterAdmitsOnlyItsOwner(t *testing.T) {
	harness.NeedRoot(t)
	t.Parallel()
	c := harness.New(t)
	c.Run("sluice up")
	refused(t, c, "admits only its owner", "setpriv --reuid=daemon sbatch --wrap true")
	refused(t, c, "admits only its owner", "setpriv --reuid=daemon sluice down")
}

func TestTheDaemonKeepsNothingOfItsStarter(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	// cat ends only once nobody holds the pipe.
	c.Run(`ln -s "$(dirname "$SLUICE_HOME")" top; (trap '' HUP INT; SECRET=1 SLUICE_HOME=top/home sinfo 9>&1) | cat`)
	c.Run(fmt.Sprintf(`! grep -q SECRET /proc/%d/environ`, c.Pid("controller")))
	expect(t, c, "0000000000000000", `sbatch --wait -Q -o out --wrap 'grep SigIgn /proc/self/status' >/dev/null; cut -f2 out`)
}

func TestLinkSparesOtherPrograms(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	expect(t, c, "slurm", "sluice link bin; sluice link bin; bin/srun --version | cut -d' ' -f1")
	refused(t, c, "is another program", "mkdir real; echo theirs >real/srun; sluice link real")
	expect(t, c, "srun theirs", "echo $(ls real) $(cat real/srun)")
}

func cpuTime(pids ...int) (total time.Duration) {
	for _, pid := range pids {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		for _, path := range threads {
			data, _ := os.ReadFile(path)
			nanoseconds, _ := strconv.ParseInt(strings.Split(string(data), " ")[0], 10, 64)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

func TestAnIdleClusterSleeps(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run("srun true")
	pids := []int{c.Pid("controller"), c.Pid("keeper")}
	const window = 2 * time.Second
	// The first windows may hold work that the job left.
	var used time.Duration
	for range 10 {
		before := cpuTime(pids...)
		time.Sleep(window)
		if used = cpuTime(pids...) - before; before > 0 && used < window/1000 {
			t.Logf("%v of CPU in %v", used, window)
			return
		}
	}
	t.Errorf("used %v of CPU in %v, which is over 0.1%%", used, window)
}

func BenchmarkColdStart(b *testing.B) {
	c := harness.New(b)
	for b.Loop() {
		c.Run(ordinary, "sluice sbatch --wait --wrap 'srun hostname'")
		b.StopTimer()
		c.Run(ordinary, `sluice down; rm -r "$SLUICE_HOME"`)
		b.StartTimer()
	}
}
