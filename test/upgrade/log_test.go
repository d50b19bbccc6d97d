package upgrade

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/test/harness"
)

// entryWith returns the index of the first entry whose line in `sluice log` has a text.
func (c cluster) entryWith(text string) string {
	c.t.Helper()
	listing, _ := c.Try("sluice log") // it fails if an entry stops the start
	for line := range strings.Lines(listing) {
		if strings.Contains(line, text) {
			return strings.Fields(line)[0]
		}
	}
	c.t.Fatalf("no entry has %q:\n%s", text, listing)
	return ""
}

// damage changes a text wherever the log's file has it.
func (c cluster) damage(text string) {
	path := filepath.Join(c.Home, "controller/log/raft.db")
	data, err := os.ReadFile(path)
	if err == nil {
		err = os.WriteFile(path, bytes.ReplaceAll(data, []byte(text), []byte(strings.ToUpper(text))), 0o600)
	}
	if err != nil {
		c.t.Fatal(err)
	}
}

// settle returns once the scheduler has started a new job and the host has run it. Any second run would have come before.
func (c cluster) settle() string {
	c.t.Helper()
	return c.run("sluice up >/dev/null; submit probe -W" + onN1 + "--wrap true")
}

const heldJobs = "squeue -h -S i -o '%j %r' | xargs"

func TestTheLogIsListedSafely(t *testing.T) {
	c := newCluster(t, harness.ThisRelease(t))
	c.run(`TOKEN=secret sbatch -H -J $'a\e[2Jb' --wrap 'echo secret'; scancel 1; sacctmgr -iQ add account lab`)
	c.says("1", "sluice log", "a controller has it open")
	c.signalController(syscall.SIGKILL)
	out := c.says("0", "sluice log", `submit job 1 ("a?[2Jb")`, "end job 1 as CANCELLED", "set account lab", c.run("id -un"))
	if strings.Contains(out, "secret") || strings.Contains(out, "\x1b") {
		t.Errorf("it shows too much:\n%q", out)
	}
	c.says("1", "sluice log --set-aside 9999", "is not among")
	c.says("1", "sluice log --set-aside x", "is not the index")
	c.says("1", "sluice log --force", "need --set-aside")
	c.says("1", "SLUICE_HOME=$PWD/none sluice log", "there is no controller's log")
	c.says("0", "sluice log --dry-run --set-aside "+c.entryWith("submit job 1"), "Lost", "Nothing has been changed")
	c.expect(out, "sluice log 2>&1; echo status 0")
}

func TestAnEntryThatKillsTheControllerIsSetAside(t *testing.T) {
	c := newCluster(t, harness.ThisRelease(t))
	c.run(`submit running` + onN1 + `--wrap "$note; touch up; $block"; submit poison -H --wrap "$note"
		submit dependent -d afterany:2 --wrap "$note"; submit later -W -w n2 --wrap "$note"`)
	c.Await("", "test -e up")
	c.signalController(syscall.SIGKILL)
	c.Install(harness.Variant(t))
	poison := c.entryWith(`"poison"`)
	c.says("1", "sluice log --replay", "entry "+poison+" stops the start: it panics: poisoned")
	c.says("1", "sluice up")
	c.says("1", "sluice log", "entry "+poison+" stops the start: the controller was applying it")
	c.says("1", "sluice up")
	c.says("1", "sluice up", "died twice at entry "+poison, "sluice log")
	c.run(`grep -c '^panic: poisoned' "$SLUICE_HOME"/*.log; sed -i '/^panic: poisoned/d' "$SLUICE_HOME"/*.log`)

	c.says("1", "sluice log --set-aside "+c.entryWith(`"later"`), "deal with that one first")
	c.says("0", "sluice log --set-aside "+poison,
		`Lost, though it may have been acknowledged: submit job 2 ("poison")`, "lost job: 3.")
	c.run(`grep -q poison "$SLUICE_HOME"/controller/log/entry-` + poison + "-*; sluice log --replay; touch go")
	if id := c.settle(); id != "5" {
		t.Errorf("the next job is %s", id)
	}
	c.expect("dependent JobHeldAdmin", heldJobs)
	c.expect("later 4 running 1", "sort ran | xargs")
}

// Each case sets aside one entry of a log in which job 1 runs, 2 is cancelled as it waits, and 3 runs where 1 did.
func TestNothingRunsTwiceWithoutAnEntry(t *testing.T) {
	for name, test := range map[string]struct{ entry, options, says, held string }{
		"a start":             {"start job 1", "", "lost job: 1.", "first JobHeldAdmin"},
		"an end":              {"job 1 ended", "", "ends of runs in it still count", ""},
		"a cancellation":      {"end job 2 as CANCELLED", "", "lost job: 2.", "cancelled JobHeldAdmin"},
		"an update":           {"update job 3", "", "lost job: 3.", "second JobHeldAdmin"},
		"a start, not read":   {"start job 1", "--force", "Every job", "first JobHeldAdmin"},
		"an end, not read":    {"job 1 ended", "--force", "NODE_FAIL", "second JobHeldAdmin"},
		"a node's return":     {" change node n1\n", "", "are amended", "first JobHeldAdmin second JobHeldAdmin"},
		"a later release too": {"hold job 3", "", "are amended", "second JobHeldAdmin"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, harness.ThisRelease(t))
			c.run("scontrol update nodename=n1 state=drain reason=fan")
			c.signalController(syscall.SIGTERM)
			c.run(`sluice up; scontrol update nodename=n1 state=resume
				submit first` + onN1 + `--wrap "$note; touch up; $block"; until [ -e up ]; do sleep 0.05; done
				scancel $(submit cancelled` + onN1 + `--wrap "$note")
				submit second` + onN1 + `--wrap "$note"; scontrol update jobid=3 timelimit=5
				scontrol hold 3; scontrol release 3; touch go`)
			c.Await("", "squeue -h")
			c.signalController(syscall.SIGKILL)
			entry := c.entryWith(test.entry)
			c.says("0", "sluice log "+test.options+" --set-aside "+entry, test.says, "is set aside")
			c.run("sluice log --replay; sluice up; scontrol update nodename=n1 state=resume || true")
			if id := c.settle(); id != "4" {
				t.Errorf("the next job is %s", id)
			}
			c.expect(test.held, heldJobs)
			c.expect("first 1 second 3", "xargs <ran")
		})
	}
}

func TestATaskWhoseStartIsLostIsEndedAndHeld(t *testing.T) {
	c := newCluster(t, harness.ThisRelease(t))
	c.run(`submit task -a 1-2` + onN1 + `--wrap "$note; echo \$\$ >pid; $block"`)
	c.Await("", "test -s pid")
	c.signalController(syscall.SIGKILL)
	c.says("0", "sluice log --set-aside "+c.entryWith("start job 1"), "is ended on its host")
	if id := c.settle(); id != "3" {
		t.Errorf("the next job is %s", id)
	}
	c.Await("", "test ! -e /proc/$(cat pid)")
	c.expect("1_[1-2] JobHeldAdmin", "squeue -h -o '%i %r'")
	c.expect("task_1 2", "cat ran")
}

func TestADamagedEntryIsSetAside(t *testing.T) {
	for name, test := range map[string]struct{ after, queue, next string }{
		"the last":    {"true", "1 JobHeldAdmin", "10000002"},
		"with others": {"submit after -H --wrap true", "1 JobHeldAdmin 3 JobHeldUser", "4"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, harness.ThisRelease(t))
			c.run("submit before -b now+1hour --wrap true; submit spoilt -H --wrap true; " + test.after)
			c.signalController(syscall.SIGKILL)
			entry := c.entryWith("spoilt")
			c.damage("spoilt")
			c.says("1", "sluice up", "damaged at entry "+entry, "sluice log")
			c.says("1", "sluice log", `"before"`, "entry "+entry+" stops the start: it is damaged")
			c.says("1", "sluice log --replay", "entry "+entry+" stops the start: it is damaged")
			c.says("0", "sluice log --set-aside "+entry, "Whatever it held is lost", "Every job")
			if id := c.settle(); id != test.next {
				t.Errorf("the next job is %s", id)
			}
			c.expect(test.queue, "squeue -h -S i -o '%i %r' | xargs")
		})
	}
}

func TestALargeSubmissionIsLostWholeOrNotAtAll(t *testing.T) {
	harness.NeedPrograms(t, "curl", "jq")
	for name, test := range map[string]struct{ entry, options, says, jobs string }{
		"a part":                  {"jobs of large submission", "", "Lost whole", "1"},
		"a part, not read":        {"jobs of large submission", "--force", "Lost whole", "1"},
		"its acceptance":          {"accept large submission", "", "Lost whole", "1"},
		"a queued part":           {"queue a part", "", "No submission or change is lost", "5001"},
		"a queued part, not read": {"queue a part", "--force", "Every job", "5001"},
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, harness.ThisRelease(t))
			c.run(`jq -n '{jobs: [range(5000) | {script: "#!/bin/sh", hold: true, program: {workDir: "/"}}]}' >many
				call Submit many @many >/dev/null`)
			c.expect("5001", "submit after -H --wrap true")
			c.signalController(syscall.SIGKILL)
			c.says("0", "sluice log "+test.options+" --set-aside "+c.entryWith(test.entry), test.says)
			if id := c.settle(); id != "5002" {
				t.Errorf("the next job is %s", id)
			}
			c.expect(test.jobs, "squeue -h | wc -l")
			c.expect("5001", "squeue -h -n after -o %i")
		})
	}
}

// Release 0.1.0 takes 16 MB for each job of this update, and so does its frozen copy.
func TestAnEntryThatKilledTheFirstReleaseIsSetAside(t *testing.T) {
	c := newCluster(t, harness.FirstRelease(t))
	c.run(`submit running --wrap "$note; touch up; $block"; submit array -H -a 0-99999 --wrap true
		for _ in $(seq 80); do submit x -H --wrap true; done`)
	c.Await("", "test -e up")
	const queue = "squeue -h -S i -o '%i|%j|%T|%r|%E'"
	before, controller := c.run(queue), c.Pid("controller")
	// The client is ended first, or it would start the cluster again.
	c.Run(`size() { awk '/^VmRSS/ {print $2}' /proc/$1/status; }
		limit=$(($(size $1) + 100000))
		scontrol update JobName=x 'Dependency=afterok:2_[0-99999]' &
		until [ $(size $1) -gt $limit ]; do kill -0 $!; sleep 0.01; done; kill -KILL $! $1`, strconv.Itoa(controller))
	c.Install(harness.ThisRelease(t))
	c.Await("1", "sluice log 2>&1 | grep -c 'ask to update' || true")

	entry := c.entryWith("of the jobs named x")
	c.says("1", "sluice log --replay", "entry "+entry+" stops the start: it takes more than")
	c.says("0", "sluice log --set-aside "+entry, "Lost, though it may have been acknowledged: ask to update")
	c.run("sluice log --replay; sluice up")
	c.expect(before, queue)
	c.run("touch go")
	if id := c.settle(); id != "83" {
		t.Errorf("the next job is %s", id)
	}
	c.Await("COMPLETED", "sacct -nXPD -j 1 -o state")
	c.expect("running 1", "cat ran")
}

func TestASubmissionToTheFirstReleaseIsSetAside(t *testing.T) {
	c := newCluster(t, harness.FirstRelease(t))
	c.run("submit one -b now+1hour --wrap true; submit two -H --wrap true; submit three -H --wrap true")
	c.signalController(syscall.SIGKILL)
	c.Install(harness.ThisRelease(t))
	c.says("1", "sluice log --set-aside "+c.entryWith(`"two"`), "may get other ids", "--force")
	c.says("0", "sluice log --set-aside "+c.entryWith(`"three"`), `ask to submit "three"`, "Job ids go on from 10000003")
	if id := c.settle(); id != "10000003" {
		t.Errorf("the next job is %s", id)
	}
	c.expect("one JobHeldAdmin two JobHeldAdmin", heldJobs)
}
