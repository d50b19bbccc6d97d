package daemon_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/test/harness"
)

// onSmallDisk starts a cluster whose controller keeps its state on a tmpfs of its own, and returns that folder.
func onSmallDisk(t *testing.T, size string) (c *harness.Cluster, disk string) {
	harness.NeedRoot(t)
	c = harness.New(t)
	disk = filepath.Join(c.Home, "controller")
	if err := os.MkdirAll(disk, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mount("small", disk, "tmpfs", 0, "mode=700,size="+size); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_, _ = c.Try(`rm -f "$1/filler"; sluice down --cancel`, disk) // the harness reports a cluster that will not stop
		if err := syscall.Unmount(disk, syscall.MNT_DETACH); err != nil {
			t.Error(err)
		}
		_, _ = c.Try(`rm -r "$SLUICE_HOME"`)
	})
	c.Run(`printf 'NodeName=n CPUs=8 RealMemory=8000\nPartitionName=p Nodes=n Default=YES DefMemPerCPU=500\n' >c.conf`)
	c.Run("sluice up --emulate --config c.conf")
	return c, disk
}

const fill = `cat /dev/zero >>"$1/filler" 2>/dev/null || true`

func refusedForSpace(t *testing.T, c *harness.Cluster, disk, script string) {
	t.Helper()
	_, err := c.Try(script)
	if err == nil {
		t.Fatalf("%s: it was not refused", script)
	}
	for _, words := range []string{string(fault.DiskFull), "disk " + disk + " has", "make room in " + disk} {
		if !strings.Contains(err.Error(), words) {
			t.Fatalf("%s: %q is not in %v", script, words, err)
		}
	}
}

func TestAFullDiskIsNamedAndOutlived(t *testing.T) {
	t.Parallel()
	c, disk := onSmallDisk(t, "32m")
	c.Run(`sbatch --wrap 'touch first; sleep 600'; sbatch --wrap 'touch second; until [ -e go ]; do sleep 0.05; done'
		sbatch -H --wrap true; sbatch -d afterok:2 --wrap 'touch fourth'`)
	c.Await("", "test -e first -a -e second")

	// The reserve lets jobs be cancelled and end, even if what filled the disk goes on writing.
	c.Run(fill, disk)
	refusedForSpace(t, c, disk, "sbatch --wrap true")
	c.Run("scontrol update jobid=3 comment=$(printf %0100000d 1); "+fill+"; scancel 1", disk)
	c.Await("CANCELLED", "sacct -nXP -j 1 -o state | cut -d' ' -f1")

	// Once it is used up, changes are refused at once, and queries are still answered.
	const exhaust = `for size in 100000 5000 100 1; do
		while scontrol update jobid=3 comment=$(printf %0${size}d $RANDOM); do cat /dev/zero >>"$1/filler" || true; done
	done 2>/dev/null`
	c.Run(exhaust, disk)
	refusedForSpace(t, c, disk, "scancel 3")
	c.Run("touch go")
	const queue = "squeue -h -S i -o %i | xargs"
	expect(t, c, "2 3 4", queue)
	kill(t, c.Pid("controller"))
	expect(t, c, "2 3 4", queue)

	c.Run(`rm "$1/filler"`, disk)
	c.Await("", "test -e fourth")
	expect(t, c, "5", "scancel 3; sbatch --parsable --wait --wrap true")
	c.Await("CANCELLED COMPLETED CANCELLED COMPLETED COMPLETED", "sacct -nXP -o state | cut -d' ' -f1 | xargs")
	c.Await("", `test -e "$1/log/reserve"`, disk)
}

func TestAClusterThatIsDownAnswersOnAFullDisk(t *testing.T) {
	t.Parallel()
	c, disk := onSmallDisk(t, "32m")
	c.Run("sbatch -H --wrap true; sbatch -H --wrap true; sluice down; "+fill, disk)
	expect(t, c, "2", "scancel 1; squeue -h -o %i")
	expect(t, c, "CANCELLED", "sacct -nXP -j 1 -o state | cut -d' ' -f1")

	c.Await("", `flock -n "$1/log/raft.db" rm -f "$1/history.db-shm"`, disk)
	c.Run(fill, disk)
	refusedForSpace(t, c, disk, "squeue")
}

func TestAnArrayStoresItsCommandLineOnce(t *testing.T) {
	t.Parallel()
	c, disk := onSmallDisk(t, "32m")
	// Stored for each task, the command line and the submit line would take 40 MB.
	c.Run(`printf '#!/bin/sh\n' >job.sh; sbatch --wait -o /dev/null -a 1-100 job.sh $(seq -f 'data/%095g' 2000)`)
	expect(t, c, "100", "sacct -nXP -s CD -S 2020-01-01 -E 2099-01-01 -o submitline | grep -c 2000$")
	c.Run(`sluice down; test "$(cat "$1"/history.db* | wc -c)" -lt 2000000`, disk)
}
