package daemon_test

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/test/harness"
)

func TestUpAppliesEditedFilesToARunningCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run(`printf 'GresTypes=gpu\nNodeName=n[1-2] CPUs=2\nInclude parts.conf\n' >slurm.conf
		echo 'PartitionName=a Nodes=ALL Default=YES' >parts.conf
		sluice up --emulate --config slurm.conf --metrics 0; sbatch -w n1 --wrap 'touch running; sleep 600'`)
	c.Await("", "test -e running")
	const partitions = "sinfo -h -o %R:%l | sort -u | xargs"

	expect(t, c, "a:5:00", "scontrol update PartitionName=a MaxTime=5; sluice up; "+partitions)
	expect(t, c, "n[1-3]", `sed -i 's/1-2/1-3/' slurm.conf; sluice up; sinfo -h -o %N`)
	expect(t, c, "a:infinite b:infinite", "echo 'PartitionName=b Nodes=n1' >>parts.conf; sluice up; "+partitions)
	expect(t, c, "a b c", "echo 'PartitionName=c Nodes=n1' >>parts.conf; sluice up --metrics 0; sinfo -h -o %R | sort -u | xargs")
	c.Run(`echo 'TopologyPlugin=topology/tree' >>slurm.conf; echo 'SwitchName=old Nodes=n[1-3]' >topology.conf; sluice up`)
	expect(t, c, "1", "sed -i s/old/new/ topology.conf; sluice up; scontrol show topology | grep -c SwitchName=new")

	refused(t, c, "parts.conf", "echo 'PartitionName=d Nodes=nowhere' >>parts.conf; sluice up")
	refused(t, c, "n1", "sed -i '$d' parts.conf; sed -i s/CPUs=2/CPUs=1/ slurm.conf; sluice up")
	refused(t, c, "slurm.conf", "mv slurm.conf gone.conf; sluice up")
	refused(t, c, "other options", "sluice up --api 0")
	expect(t, c, "RUNNING 2", "echo $(squeue -h -o %T) $(sinfo -h -n n1 -o %c)")
}

func TestAnEntryThatWillNotApplyEndsTheDaemonAndIsNamed(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Run("sbatch -H --wrap true")
	kill(t, c.Pid("controller"))
	dir := c.Home + "/controller/log"
	offline, err := journal.OpenOffline(dir)
	if err != nil {
		t.Fatal(err)
	}
	var last journal.StoredEntry
	err = offline.Entries(func(e journal.StoredEntry) error {
		if !e.Internal {
			last = e
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	// A field that ends too soon spoils the entry, though its version can still be read.
	if _, err := offline.Replace(last.Index, append(last.Data, 0xfa, 0x7f, 0x09)); err != nil {
		t.Fatal(err)
	}
	offline.Close()

	if _, err := c.Try("sluice up"); err == nil || !strings.Contains(err.Error(), "of the log in "+dir+" cannot be applied") {
		t.Fatalf("got %v", err)
	}
	c.Await("", `flock -n "$1/raft.db" true`, dir)
	if offline, err = journal.OpenOffline(dir); err != nil {
		t.Fatal(err)
	}
	if offline.Applying() != last.Index {
		t.Errorf("entry %d is blamed, not %d", offline.Applying(), last.Index)
	}
	if _, err := offline.Replace(last.Index, last.Data); err != nil {
		t.Fatal(err)
	}
	offline.Close()
	expect(t, c, "1", "sluice up; squeue -h -o %i")
}
