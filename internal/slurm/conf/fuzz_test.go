package conf

import (
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/slurm/keyvalue"
)

// What `scontrol write config` writes must load.
func FuzzWrite(f *testing.F) {
	for _, seed := range []string{
		"SuspendProgram=/s ResumeProgram=/r SuspendTime=9 SuspendExcNodes=n[1-2]:1,n3 SuspendExcStates=down",
		"JobCompType=jobcomp/script JobCompLoc=/a PrologSlurmctld=/b* JobSubmitPlugins=all_partitions",
		"NodeName=k CPUs=4 CpuSpecList=0 CpuBind=core State=CLOUD\nPartitionName=q Nodes=k OverSubscribe=FORCE:2",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, lines string) {
		if lower := strings.ToLower(lines); strings.Contains(lower, "clude") || strings.Contains(lower, "lua") {
			return // it would read whatever file the fuzzer names
		}
		if c, _, fault := loadWith(t, lines); fault == "" {
			written := Write(c, c.Nodes, nil)
			if _, _, fault := load(t, map[string]string{"slurm.conf": written}); fault != "" {
				t.Errorf("%s\n%s", fault, written)
			}
		}
	})
}

func FuzzFilesBeside(f *testing.F) {
	f.Add("ConstrainCores=no AllowedRAMSpace=90.5\nMaxProcesses=100",
		"BasePath=/l/%n Dirs=/tmp,/dev/shm\nNodeName=n1 BasePath=none")
	f.Fuzz(func(t *testing.T, cgroup, container string) {
		if strings.Contains(strings.ToLower(cgroup+container), "clude") {
			return
		}
		c, _, fault := loadWith(t, "NamespaceType=namespace/tmpfs", "cgroup.conf", cgroup, "job_container.conf", container)
		if (c == nil) == (fault == "") {
			t.Errorf("got %v and %q", c, fault)
		}
	})
}

func FuzzNewNodes(f *testing.F) {
	f.Add("c[1-4]", "CPUs=8 Sockets=2 RealMemory=30000 Gres=gpu:a:2,shard:4 Features=a,b State=CLOUD")
	f.Fuzz(func(t *testing.T, names, line string) {
		settings, _ := keyvalue.Settings(strings.Fields(line))
		nodes, _, _ := NewNodes(&api.Config{GresTypes: []string{"gpu", "shard"}}, names, settings)
		for _, n := range nodes {
			if n.Name == "" || n.MemoryMib < 0 {
				t.Errorf("it made %v", n)
			}
		}
	})
}
