package upgrade

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// newCluster returns an emulated cluster that runs a program.
func newCluster(t *testing.T, program string) cluster {
	t.Parallel()
	c := cluster{harness.New(t), t}
	c.Install(program)
	c.Run(`cp "$1"/* .; sluice up --emulate --config slurm.conf --api 0`, filepath.Join(harness.Root(), "test/upgrade/testdata"))
	return c
}

// says checks a script's exit status, and that what it prints has each of some texts. It returns all of it.
func (c cluster) says(status, script string, texts ...string) string {
	c.t.Helper()
	out := c.run("status=0; { " + script + "; } 2>&1 || status=$?; echo status $status")
	for _, text := range append(texts, "status "+status) {
		if !strings.Contains(out, text) {
			c.t.Fatalf("%s: want %q in\n%s", script, text, out)
		}
	}
	return out
}

// onN1 takes the whole of one node, so that such jobs run one at a time.
const onN1 = " -w n1 --exclusive "

func TestOtherRulesOverACrashedLog(t *testing.T) {
	c := newCluster(t, harness.ThisRelease(t))
	c.run(`submit outlawed -W --wrap "$note"; submit outlawed -H --wrap "$note"
		submit first` + onN1 + `--wrap "$note; touch up; $block"
		submit older` + onN1 + `--wrap "$note"; submit newer` + onN1 + `--wrap "$note"
		submit tasks -W -w n2 -a 1-2 --wrap "$note"`)
	c.Await("", "test -e up")
	const queue = `squeue -h -S i -o '%i|%j|%T|%N|%V'; sacct -nXPD -S 2020-01-01 -o jobid,jobname,state,start,end`
	before := c.run(queue)
	c.signalController(syscall.SIGKILL)
	c.says("0", "sluice log", `submit job 2 ("outlawed")`)
	replayed := c.says("0", "sluice log --replay", "Jobs         4", "Next job id  8", "Digest")

	c.Install(harness.Variant(t))
	c.expect(replayed, "sluice log --replay; echo status 0")
	c.run("sluice up")
	c.expect(before, queue)
	c.says("1", "submit outlawed --wrap true", "the variant takes no job of that name")
	c.expect("8", `submit new -W -w n2 --wrap "$note"`)
	c.run("touch go")
	c.Await("2", "squeue -h -o %i")
	c.run("scontrol release 2")
	c.Await("", "squeue -h")
	c.expect("outlawed 1 first 3 new 8 newer 5 older 4 outlawed 2", "grep -v tasks ran | xargs")
	c.expect("tasks_1 tasks_2", "grep tasks ran | cut -d' ' -f1 | sort | xargs")

	// The lone controller has raised the level, so there is no way back.
	c.signalController(syscall.SIGKILL)
	c.Install(harness.ThisRelease(t))
	c.says("1", "sluice up", "needs feature level 2, and this Sluice has level 1", "sluice log")
	c.says("1", "sluice log", "stops the start: it needs feature level 2", "install the release")
	newer := c.entryWith("unreadable")
	c.says("1", "sluice log --set-aside "+newer, "newer release", "--force")
	c.says("0", "sluice log --force --dry-run --set-aside "+newer, "Whatever it held is lost", "That is not enough")
	c.Install(harness.Variant(t))
}
