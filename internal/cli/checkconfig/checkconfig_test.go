package checkconfig

import (
	"bufio"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/internal/cli"
)

func check(t *testing.T, config string, args ...string) (string, error) {
	t.Chdir(t.TempDir())
	if err := os.WriteFile("slurm.conf", []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	call := &cli.Call{Command: Command, Args: args, Out: bufio.NewWriter(&out), Err: io.Discard}
	err := run(t.Context(), call)
	call.Out.Flush()
	return out.String(), err
}

const lab = `ClusterName=lab
SlurmdPort=6818
SuspendTime=600
NodeName=n[1-2] CPUs=4 Gres=gpu:1
PartitionName=main Nodes=ALL Default=YES MaxTime=90
`

func TestReport(t *testing.T) {
	const want = `Cluster lab: 2 nodes, 8 CPUs, 2 GPUs

PARTITION  STATE  TIMELIMIT  NODES  NODELIST
main*      up     1:30:00    2      n[1-2]

Not needed:
  slurm.conf:2: SlurmdPort is not needed: hosts find each other through ` + "`sluice init` and `sluice join`" + `

Warnings:
  slurm.conf:3: power saving has no effect: it needs both SuspendProgram and ResumeProgram
`
	if got, err := check(t, lab, "."); got != want || err != nil {
		t.Errorf("got %v and\n%s", err, got)
	}
	got, err := check(t, lab, "slurm.conf", "--strict", "--settings")
	if err == nil || !strings.Contains(got, "  MinJobAge=300 sec\n") {
		t.Errorf("got %v and\n%s", err, got)
	}
}

func TestAFaultIsAnErrorWithItsLine(t *testing.T) {
	got, err := check(t, lab+"KillWait=soon\n", "slurm.conf")
	if got != "" || err == nil || !strings.HasPrefix(err.Error(), "slurm.conf:6: KillWait: ") {
		t.Errorf("got %v and\n%s", err, got)
	}
}
