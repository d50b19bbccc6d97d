// Package durability kills the cluster's own processes under real jobs.
package durability

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	kills      = 25
	submitters = 3
	// blocked runs until the test makes the file go.
	blocked = "echo before; touch up; until [ -e go ]; do sleep 0.05; done; srun -n1 echo after"
)

// kill ends the process that has a role, once there is one, and waits until it is gone.
func kill(t *testing.T, c *harness.Cluster, role string) {
	t.Helper()
	pid := 0
	for deadline := time.Now().Add(harness.Patience); pid == 0; pid = c.Pid(role) {
		if time.Now().After(deadline) {
			t.Fatalf("no %s came up", role)
		}
	}
	if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	c.Await("gone", `grep -qs '^State:.[^Z]' /proc/$1/status || echo gone`, fmt.Sprint(pid))
}

func TestControllerKilledUnderSubmissions(t *testing.T) {
	t.Parallel()
	c := harness.Emulated(t, "bench/bench.conf")
	long := c.Run(`sbatch --parsable -o long.out --wrap "$1"`, blocked)
	c.Await("up", "ls up")

	acknowledged := make([]string, submitters)
	var loops sync.WaitGroup
	for i := range submitters {
		loops.Go(func() {
			var err error
			acknowledged[i], err = c.Try(`n=0; until [ -e stop ]; do
				token=$1-$((n += 1))
				id=$(sbatch --parsable -o /dev/null --wrap "echo \$SLURM_JOB_ID $token >>ran")
				echo "$id $token"
			done`, fmt.Sprint(i))
			if err != nil {
				t.Errorf("an sbatch failed: %v", err)
			}
		})
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range kills {
		// The pause waits for nothing: it moves the kill to a different point of the work.
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		kill(t, c, "controller")
	}
	c.Run("touch stop go")
	loops.Wait()
	c.Await("", "squeue -h")

	want := slices.Sorted(strings.SplitSeq(strings.Join(acknowledged, "\n"), "\n"))
	if ran := slices.Sorted(strings.SplitSeq(c.Run("cat ran"), "\n")); !slices.Equal(ran, want) {
		t.Errorf("%d jobs were acknowledged and %d ran:\n%q\n%q", len(want), len(ran), want, ran)
	}
	if got, want := c.Run("sacct -nXP -S now-1hour -o State | uniq -c"), fmt.Sprint(len(want)+1, " COMPLETED"); got != want {
		t.Errorf("history has %q, want %q", got, want)
	}
	if got := c.Run(`cat long.out; sacct -nXP -j "$1" -o State,ExitCode`, long); got != "before\nafter\nCOMPLETED|0:0" {
		t.Errorf("the job that ran throughout: %q", got)
	}
	t.Logf("%d jobs through %d kills", len(want), kills)
}

func TestJobEndsWhileTheControllerIsDead(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	id := c.Run(`sbatch --parsable -o out --wrap "$1; exit 3"`, blocked)
	c.Await("up", "ls up")
	kill(t, c, "controller")
	c.Run("touch go")
	c.Await("before\nafter", "cat out")
	c.Await("FAILED|3:0", `sacct -nXP -j "$1" -o State,ExitCode`, id)
}

func TestWaitingCommandsOutliveTheController(t *testing.T) {
	t.Parallel()
	c := harness.Emulated(t, "bench/bench.conf")
	var commands sync.WaitGroup
	for script, want := range map[string]string{
		`sbatch --wait -Q -o /dev/null --wrap 'until [ -e go ]; do sleep 0.05; done; exit 7' >/dev/null || echo $?`: "7",
		`srun sh -c 'echo a; touch up; until [ -e go ]; do sleep 0.05; done; echo b'`:                               "a\nb",
		`srun --hold -J held echo ran`: "ran",
	} {
		commands.Go(func() {
			if got, err := c.Try(script); got != want || err != nil {
				t.Errorf("%s: got %q, %v; want %q", script, got, err, want)
			}
		})
	}
	c.Await("PD R R", "test -e up && squeue -h -o %t | sort | xargs")
	kill(t, c, "controller")
	c.Run("scontrol release $(squeue -h -n held -o %i); touch go")
	commands.Wait()
	c.Await("COMPLETED COMPLETED FAILED", "sacct -nXP -o State | sort | xargs")
}

func TestKeeperDeathFailsItsJobs(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	id := c.Run(`sbatch --parsable --wrap 'echo $$ >>pids; exec sleep 600'`)
	c.Await("1", "wc -l <pids")
	kill(t, c, "keeper")
	c.Await("NODE_FAIL", `sacct -nXP -j "$1" -o State`, id)
	c.Await("gone", `grep -qs '^State:.[^Z]' /proc/$(cat pids)/status || echo gone`)
	if got := c.Run("srun echo next; wc -l <pids"); got != "next\n1" {
		t.Errorf("afterwards: %q", got)
	}
}
