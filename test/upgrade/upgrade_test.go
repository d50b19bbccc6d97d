// Package upgrade has release 0.1.0, built from the repository's history, write state under running jobs, and opens that
// with this tree's program. test/site does the same from a backup and on three controllers.
package upgrade

import (
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type cluster struct {
	*harness.Cluster
	t *testing.T
}

// run types a script that may use the functions of testdata/lib.sh.
func (c cluster) run(script string) string {
	c.t.Helper()
	return c.Run(". ./lib.sh; " + script)
}

func (c cluster) expect(want, script string) {
	c.t.Helper()
	if got := c.run(script); got != want {
		c.t.Fatalf("%s: got\n%s\nwant\n%s", script, got, want)
	}
}

func (c cluster) signalController(signal syscall.Signal) {
	c.t.Helper()
	if err := home.End(c.Pid("controller"), signal); err != nil {
		c.t.Fatal(err)
	}
}

// busyOldCluster returns a cluster of release 0.1.0 with a snapshot, a log after it,
// and three jobs that run until the file go is made.
func busyOldCluster(t *testing.T) cluster {
	harness.NeedPrograms(t, "curl", "jq")
	c := cluster{harness.New(t), t}
	c.Install(harness.FirstRelease(t))
	c.Run(`cp "$1"/* .; sluice up --emulate --config slurm.conf --api 0`, filepath.Join(harness.Root(), "test/upgrade/testdata"))
	c.run("early")
	c.signalController(syscall.SIGTERM)
	c.run("sluice up; late")
	c.Await("3", "ls *-up | wc -l")
	return c
}

func TestStateOfTheFirstReleaseOpensWhole(t *testing.T) {
	for name, upgrade := range map[string]func(c cluster, program string){
		"after a crash": func(c cluster, program string) {
			c.signalController(syscall.SIGKILL)
			c.Install(program)
		},
		"after a clean stop": func(c cluster, program string) {
			c.signalController(syscall.SIGTERM)
			c.Install(program)
		},
		"while it runs": func(c cluster, program string) { c.Install(program) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := busyOldCluster(t)
			const everything = "keyed early-keyed; keyed late-keyed; questions"
			before := c.run(everything)
			lastID := c.run("id_of late-held")

			upgrade(c, harness.ThisRelease(t))
			c.run("sluice up")
			c.expect(before, everything)
			// After a crash the log has entries of both releases, and after a stop there is a new snapshot.
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
				c.signalController(signal)
				c.run("sluice up")
				c.expect(before, everything)
			}

			last, _ := strconv.Atoi(lastID)
			c.expect(strconv.Itoa(last+1), `submit new -W --wrap "$note"`)
			c.Await("2", `sluice status --json | grep -c '"keeper"'`)
			c.finishEverything()
		})
	}
}

// finishEverything lets every job run, and checks that each did so once, and under the id that it was given.
func (c cluster) finishEverything() {
	c.t.Helper()
	const held = "early-held,late-held,early-keyed,late-keyed,no-memory,two-gpus"
	waiting := c.run("squeue -h -o '%j %i' -n fifth-gpu," + held)
	c.run("touch go; scancel -n odd-gpus; scontrol release $(squeue -h -o %i -n " + held + ")")
	c.Await("", "squeue -h")
	c.expect("before\nafter\nlater", "cat early-running.out")
	c.expect("early-done early-held early-keyed early-running fifth-gpu four-gpus late-array_1 late-array_2 late-array_3 "+
		"late-failed_1 late-failed_2 late-held late-keyed new no-memory over-limit two-gpus two-gpus two-gpus two-gpus",
		"cut -d' ' -f1 ran | sort | xargs")
	c.expect("", "cut -d' ' -f2 ran | sort | uniq -d")
	ran := strings.Split(c.run("cat ran"), "\n")
	for job := range strings.SplitSeq(waiting, "\n") {
		if !slices.Contains(ran, job) {
			c.t.Errorf("%q did not run under that id: %q", job, ran)
		}
	}
	c.expect("cancelled|CANCELLED late-failed|FAILED late-failed|FAILED odd-gpus|CANCELLED",
		"sacct -nXPD -S 2020-01-01 -o jobname,state | grep -v COMPLETED | cut -d' ' -f1 | sort | xargs")
	c.expect("0|COMPLETED 1|COMPLETED batch|COMPLETED",
		`sacct -nP -S 2020-01-01 --name early-running -o jobid,state | sed -n 's/^[0-9]*\.//p' | sort | xargs`)
	// One core, at the partition's DefMemPerCPU.
	c.expect("mem=100M", "sacct -nXP -S 2020-01-01 --name no-memory -o alloctres | grep -o 'mem=[^,]*'")
	c.Await("1", `sluice status --json | grep -c '"keeper"'`)
}

func TestTheFirstReleaseRefusesWhatThisOneStores(t *testing.T) {
	t.Parallel()
	c := cluster{harness.New(t), t}
	c.Install(harness.FirstRelease(t))
	c.Run("sbatch -H --wrap true; sluice down")
	c.Install(harness.ThisRelease(t))
	c.Run("sluice up; srun true; sluice down")

	c.Install(harness.FirstRelease(t))
	refuses := func(want string) {
		if _, err := c.Try("sluice up"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}
	refuses("has format 3")
	c.Run(`rm "$SLUICE_HOME"/controller/history.db*`)
	refuses(`controller/log/format has format "2", and this Sluice reads format 1`)
	c.Install(harness.ThisRelease(t))
	if got := c.Run("sluice up; squeue -h -o %i"); got != "1" {
		t.Errorf("the queue is %q", got)
	}
}
