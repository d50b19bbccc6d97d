package conf

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
)

// checkWritten loads what Write makes of a configuration, beside some other files, and wants the same back.
func checkWritten(t *testing.T, c *api.Config, files map[string]string) {
	t.Helper()
	files["slurm.conf"] = Write(c, c.Nodes, []string{"head"})
	again, _, fault := load(t, files)
	if fault != "" {
		t.Fatalf("%s\n%s", fault, files["slurm.conf"])
	}
	// A node's state is not configuration, and the file has the hardware as it was found.
	for _, n := range slices.Concat(c.Nodes, again.Nodes) {
		n.Down, n.Drain, n.Reason, n.DetectCpus, n.DetectMemory, n.DetectGpus = false, false, "", false, false, false
	}
	if proto.Equal(c, again) {
		return
	}
	want, got := strings.Split(prototext.Format(c), "\n"), strings.Split(prototext.Format(again), "\n")
	for i := range min(len(want), len(got)) {
		if want[i] != got[i] {
			t.Fatalf("got\n%s\nwant\n%s", strings.Join(got[max(0, i-5):i+1], "\n"), strings.Join(want[max(0, i-5):i+1], "\n"))
		}
	}
	t.Fatal("the configurations differ in length")
}

func TestWrittenSitesLoadTheSame(t *testing.T) {
	forEachSite(t, func(t *testing.T, folder string, c *api.Config) {
		files := map[string]string{}
		entries, _ := os.ReadDir(folder)
		for _, e := range entries {
			data, _ := os.ReadFile(filepath.Join(folder, e.Name()))
			files[e.Name()] = string(data)
		}
		checkWritten(t, c, files)
	})
}

func TestWrittenOddSettingsLoadTheSame(t *testing.T) {
	const nodes = "\nNodeName=n[1-2] Boards=2 SocketsPerBoard=2 CoresPerSocket=2 RealMemory=100 Gres=disk:fast:no_consume:2" +
		"\nNodeName=m NodeHostname=box NodeAddr=10.0.0.1 CPUs=4 RealMemory=100 Weight=7 CpuSpecList=1" +
		"\nNodeSet=both Nodes=n[1-2]\n"
	for _, text := range []string{
		`Prolog="/opt/my scripts/a\#b" MailProg="" GpuIdleWarning=0 GpuSampleInterval=3 PurgeJobEnvAfter=0` + nodes,
		"SelectType=select/linear SelectTypeParameters=CR_Memory PropagateResourceLimits=CORE" + nodes,
		"SelectTypeParameters=CR_CPU DefMemPerNode=5 SlurmdParameters=config_overrides OverTimeLimit=UNLIMITED" + nodes,
		"DisableRootJobs=yes AccountingStorageEnforce=safe" + nodes +
			"PartitionName=a Nodes=m PriorityTier=5 Exclusive=TOPO DisableRootJobs=no OverTimeLimit=0\n" +
			`PartitionName=b Nodes="" OverSubscribe=FORCE:2 ExclusiveUser=yes MaxNodes=3 DefaultTime=5 State=DOWN` + "\n",
	} {
		c, _, fault := load(t, map[string]string{"slurm.conf": text})
		if fault != "" {
			t.Fatal(fault)
		}
		checkWritten(t, c, map[string]string{})
	}
}

func TestEveryListedKeyIsOneThatTheFileMayHave(t *testing.T) {
	var file strings.Builder
	for _, fact := range facts() {
		for name := range strings.FieldsSeq(fact.names) {
			file.WriteString(name + "=\n")
		}
	}
	_, warnings, fault := load(t, map[string]string{"slurm.conf": file.String()})
	if strings.Contains(warnings, "does not know") || strings.Contains(fault, "unknown key") {
		t.Error(warnings, fault)
	}
}
