// Package formats opens what each release stored, whole and damaged. The script generate adds this release to testdata.
package formats

import (
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

func releases(t *testing.T) []string {
	dirs, err := filepath.Glob(filepath.Join(harness.Root(), "test/formats/testdata/*"))
	if err != nil || len(dirs) == 0 {
		t.Fatalf("no releases in testdata: %v", err)
	}
	return dirs
}

// unpack moves a release's state folder to this host, as a cluster that is down.
func unpack(t *testing.T, release string) *harness.Cluster {
	c := harness.New(t)
	c.Run(`mkdir "$SLUICE_HOME"; cd "$SLUICE_HOME"; tar --no-same-owner -xzf "$1/state.tar.gz"; touch down
		sed -i "s,\"fixture\",\"$(uname -n)\",; s,/srv/home,$PWD," cluster.json`, release)
	return c
}

func TestEveryReleaseOpensWhole(t *testing.T) {
	harness.NeedRoot(t) // the jobs are root's
	for _, release := range releases(t) {
		t.Run(filepath.Base(release), func(t *testing.T) {
			c := unpack(t, release)
			c.Run(`"$1/../../questions" | diff "$1/answers" -`, release)
			c.Run(`last=$(squeue -h -n running -o %i); sluice up; test "$(srun printenv SLURM_JOB_ID)" -gt "$last"`)
			c.Await("NODE_FAIL", "sacct -a -nXP -S 2020-01-01 -E 2099-01-01 --name running -o state")
			c.Run(`for id in $(squeue -h -o '%i %k' | sed -n 's/ kept//p'); do scontrol release $id; done`)
			// Two held jobs, which check their environment, and the five tasks that wait for each.
			c.Await("12", "sacct -nXP -S 2020-01-01 -E 2099-01-01 -s CD -o jobid,timelimit | grep -c -e _ -e 01:17:00")
			harness.New(t).Run(`zcat "$1/backup.tar.gz" | sluice restore --address 127.0.0.1 -`, release)
		})
	}
}

// Each damage is a script that is given the file as $1.
const (
	remove = `rm -r "$1"`
	empty  = `: >"$1"`
	halve  = `truncate -s $(($(stat -c %s "$1") / 2)) "$1"`
	// garble changes names and leaves the file's structure alone.
	garble = `sed -i 's/snapshotted/snapsh0tted/g; s/journalled/j0urnalled/g' "$1"`
	// settle moves all of the history out of its write-ahead log.
	settle = "sluice up; sluice down --cancel; "
)

func TestDamagedOrNewerStateIsRefused(t *testing.T) {
	const log, snapshot, history = "controller/log/raft.db", "controller/log/snapshots/*/", "controller/history.db"
	release := slices.Max(releases(t))
	for name, d := range map[string]struct{ file, damage, why string }{
		"newer settings":  {"cluster.json", `sed -i 's/"version": 1/"version": 99/' "$1"`, "has format 99"},
		"halved settings": {"cluster.json", halve, "is damaged"},
		"newer log":       {"controller/log/format", `echo 99 >"$1"`, `has format "99"`},
		"no log folder":   {"controller/log", remove, "is missing"},
		"empty log":       {log, empty, "is missing or empty"},
		"short log":       {log, `truncate -s 16384 "$1"`, "is damaged"},
		"garbled log":     {log, garble, "checksum"},
		"foreign log":     {log, `seq 9999 >"$1"`, "cannot be opened"},
		"outdated log": {
			log,
			`cp -r controller/log old; sluice up; srun true; sluice down --cancel; rm -r controller/log; mv old controller/log`,
			"out of date",
		},
		"no snapshots":     {"controller/log/snapshots", `rm -r "$1"/*`, "lost its snapshot"},
		"halved snapshot":  {snapshot + "state.bin", halve, "cannot be loaded"},
		"garbled snapshot": {snapshot + "state.bin", garble, "cannot be loaded"},
		"halved metadata":  {snapshot + "meta.json", halve, "is damaged"},
		"newer history": {
			history,
			settle +
				`printf '\0\0\0\143' | dd of="$1" bs=1 seek=60 conv=notrunc; printf '\0' | dd of="$1" bs=1 seek=20 conv=notrunc`,
			"has format 99",
		},
		"empty history":     {history, empty, "emptied"},
		"halved history":    {history, settle + halve, "malformed"},
		"history of others": {history, settle + `seq 9999 >"$1"`, "not a database"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := unpack(t, release)
			path := c.Run(`realpath "$SLUICE_HOME"/` + d.file)
			c.Run(`cp -r "$SLUICE_HOME" whole; cd "$SLUICE_HOME"; `+d.damage, path)
			const contents = `cd "$SLUICE_HOME"; find cluster.json controller -type f ! -name '*-shm' ` +
				`! -empty -exec cksum {} + | sort`
			before := c.Run(contents)
			for _, command := range []string{"sluice up", "squeue", "sbatch --wrap true"} {
				_, err := c.Try(command)
				if err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), d.why) {
					t.Errorf("%s: want a refusal with %q and %q, got %v", command, path, d.why, err)
				}
			}
			if after := c.Run(contents); after != before {
				t.Errorf("the files were\n%s\nand are\n%s", before, after)
			}
			c.Run(`cp whole/cluster.json "$SLUICE_HOME"`) // for `sluice down`
		})
	}
}

// The history is too large to be read at each start, so damage deep inside it shows when it is reached.
func TestGarbledHistoryIsNamedAndCanBeSetAside(t *testing.T) {
	c := unpack(t, slices.Max(releases(t)))
	path := c.Run(`realpath "$SLUICE_HOME/controller/history.db"`)
	c.Run(settle+garble, path)
	if out, err := c.Try("sacct -a -j 1"); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("got %q, %v", out, err)
	}
	queue := c.Run("squeue -h -o %i")
	if got := c.Run(`mv "$1" .; squeue -h -o %i`, path); got != queue {
		t.Errorf("the queue was %q, and is %q", queue, got)
	}
}

func TestJobsCanBeEndedThoughTheStateIsRefused(t *testing.T) {
	c := harness.New(t)
	c.Run(`sbatch --wrap 'echo $$ >pid; exec sleep 600'`)
	c.Await("1", "wc -l <pid")
	if err := home.End(c.Pid("controller"), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	const alive = `grep -qs '^State:.[^Z]' /proc/$(cat pid)/status`
	if _, err := c.Try(`echo 99 >"$SLUICE_HOME/controller/log/format"; sluice down`); err == nil ||
		!strings.Contains(err.Error(), "add --cancel") {
		t.Errorf("got %v", err)
	}
	c.Run(alive + "; sluice down --cancel")
	c.Await("", "! "+alive)
}

func TestADamagedOrNewerBackupIsRefused(t *testing.T) {
	c := harness.New(t)
	for edit, why := range map[string]string{"s/^ClusterName/clusterName/": "checksum", "s/format 1$/format 9/": "has format 9"} {
		_, err := c.Try(`zcat "$1/backup.tar.gz" | sed "$2" >copy.tar; sluice restore copy.tar`, slices.Max(releases(t)), edit)
		if err == nil || !strings.Contains(err.Error(), "copy.tar") || !strings.Contains(err.Error(), why) {
			t.Errorf("want a refusal with %q, got %v", why, err)
		}
		c.Run(`test ! -e "$SLUICE_HOME/controller"`)
	}
}
