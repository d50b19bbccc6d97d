package conf

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// small is two lines, so what a test adds begins on line 3.
const small = "NodeName=n[1-4] Sockets=2 CoresPerSocket=2 ThreadsPerCore=2 Gres=gpu:2\nPartitionName=p Nodes=ALL Default=YES\n"

// loadWith loads small with more lines, and other files as pairs of name and text.
func loadWith(t *testing.T, lines string, others ...string) (c *api.Config, warnings, fault string) {
	t.Helper()
	files := map[string]string{"slurm.conf": small + lines}
	for pair := range slices.Chunk(others, 2) {
		files[pair[0]] = pair[1]
	}
	return load(t, files)
}

func mustLoad(t *testing.T, lines string, others ...string) *api.Config {
	t.Helper()
	c, _, fault := loadWith(t, lines, others...)
	if fault != "" {
		t.Fatal(fault)
	}
	return c
}

func TestSettingsInForce(t *testing.T) {
	for lines, want := range map[string]string{
		"":                                      "MaxArraySize=1000001 SelectTypeParameters=CR_CORE_MEMORY",
		"  minjobage = 60 # a minute":           "MinJobAge=60 sec",
		"MailProg=\"/opt/my mail\" MailDomain=": "MailDomain=(null) MailProg=/opt/my mail",
		`Prolog=/a\#b`:                          "Prolog=/a#b",
		"Licenses=a:2,\\ # why\nb*3,c":          "Licenses=a:2,b:3,c:1",
		"DefMemPerNode=1G\nDefMemPerCPU=10":     "DefMemPerCPU=10 DefMemPerNode=UNLIMITED",
		"PrivateData=jobs\nPrivateData=Usage":   "PrivateData=usage",
		"AccountingStorageEnforce=safe":         "AccountingStorageEnforce=associations,limits,safe",
		"AccountingStorageEnforce=all":          "AccountingStorageEnforce=associations,limits,qos,safe,wckeys",
		"PreemptMode=suspend,gang":              "PreemptMode=SUSPEND",
		"PriorityWeightTRES= Mem=2G,GRES/gpu=3": "PriorityWeightTRES=Mem=2G,GRES/gpu=3",
		"PropagateResourceLimitsExcept=MEMLOCK": "PropagateResourceLimitsExcept=MEMLOCK",
		"PurgeJobEnvAfter=0":                    "PurgeJobEnvAfter=0",
		"SchedulerParameters=requeue_delay=30":  "SchedulerParameters=bf_reservations=16,requeue_delay=30",
		"PurgeJobAfter=2days":                   "PurgeJobAfter=48hours",
		"SelectTypeParameters=CR_CPU,cr_lln":    "SelectTypeParameters=CR_CPU,CR_LLN",

		"SchedulerParameters=bf_continue,bf_reservations=3":        "SchedulerParameters=bf_reservations=3",
		"SelectTypeParameters=CR_Memory\nSelectType=select/linear": "SelectType=select/linear SelectTypeParameters=CR_MEMORY",

		"SchedulerParameters=kill_invalid_depend": "DependencyParameters=kill_invalid_depend",
	} {
		var got []string
		for _, s := range mustLoad(t, lines).Settings {
			if strings.Contains(" "+want, " "+s.Key+"=") {
				got = append(got, s.Key+"="+s.Value)
			}
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", lines, got, want)
		}
	}
}

func TestFaultsNameTheirLineAndCause(t *testing.T) {
	for lines, want := range map[string]string{
		"nonsense":             `expected Key=Value, found "nonsense"`,
		"MailProg=\"/bin/mail": "MailProg: the closing quote is missing",
		"MailProg=“/bin/mail”": "MailProg: “/bin/mail” has a curly quote",
		"KillWait=soon":        `KillWait: "soon" is not a whole number`,
		"KillWiat=3":           `unknown key "KillWiat": did you mean KillWait?`,
		"PrivateData=jbos":     "PrivateData: jbos: there is no such value",
		"MaxStepCount=100":     "MaxStepCount: Sluice allows every job ten million steps, and ignoring it",
		"JobSubmitPlugins=pbs": "JobSubmitPlugins: pbs: Sluice has only the plugins lua, require_timelimit and all_partitions, " +
			"and ignoring it could let someone in",
		"JobSubmitPlugins=lua":                   "JobSubmitPlugins: lua: there is no ",
		"JobCompType=jobcomp/script":             "JobCompType=jobcomp/script needs an absolute path in JobCompLoc",
		"PrologSlurmctld=open.sh":                `PrologSlurmctld: "open.sh" is not an absolute path`,
		"PartitionName=q AllowUsers=ann":         `unknown key "AllowUsers"`,
		"PartitionName=q OverSubscribe=FORCE:0":  `OverSubscribe: "0" is not a whole number from 1`,
		"NodeName=m CPUs=2 CpuSpecList=2":        "NodeName: CpuSpecList names CPU 2, and the node has 2",
		"NodeName=m CPUs=2 CpuSpecList=0-1":      "NodeName: CpuSpecList=0-1 leaves none of 2 cores",
		"PartitionName=q Nodes=n[3-6]":           "Nodes: no NodeName or NodeSet line defines n[5-6]",
		"PartitionName=q MaxTime=1x":             `MaxTime: "1x" is not a duration`,
		"PartitionName=q Topology=t":             `Topology: topology.yaml does not define "t"`,
		"PartitionName=p":                        "partition p is already defined at slurm.conf:2",
		"PartitionName=a,b":                      `PartitionName: "a,b" is not a name`,
		"NodeName=n[4-5]":                        "node n4 is already defined at slurm.conf:1",
		"NodeName=m[1-999999]":                   "NodeName: a cluster has at most",
		"NodeName=m[1-3] NodeAddr=a,b":           "NodeName: NodeAddr has 2 entries for 3 nodes",
		"NodeName=m Gres=gpu:a:b:2":              "Gres: gpu:a:b:2: write name[:type][:count]",
		"NodeName=m \\\n CPUs=0":                 `CPUs: "0" is not a whole number from 1`,
		"NodeName=DEFAULT Weight=x\nNodeName=m":  `Weight: "x" is not`,
		"NodeName=m RealMemory=5 MemSpecLimit=5": "NodeName: RealMemory=5 leaves nothing",
		"NodeSet=n1 Nodes=n2":                    "NodeSet: n1 already names",
		"Include slurm.conf":                     "Include: slurm.conf includes itself",
		"Include gone.conf":                      "Include: open gone.conf: no such file",
	} {
		if _, _, fault := loadWith(t, lines); !strings.HasPrefix(fault, "slurm.conf:3: "+want) || strings.Contains(fault, "\n") {
			t.Errorf("%q: got %q, want %q", lines, fault, want)
		}
	}
}

func TestWarningsNameTheirLineAndKey(t *testing.T) {
	for lines, want := range map[string]string{
		"CacheGroups=0":                            "CacheGroups is not needed: it is outdated",
		"Frobnicate=1":                             "Frobnicate has no effect: Sluice does not know",
		"LaunchParameters=test_exec":               "LaunchParameters=test_exec has no effect",
		"KillWait=1\nKillWait=2":                   "KillWait=1 has no effect: KillWait=2 at slurm.conf:4",
		"TopologyPlugin=topology/tree":             "TopologyPlugin has no effect",
		"NodeName=m Gres=gpu:no_consume:1":         "Gres=gpu:no_consume:1 has no effect",
		"PartitionName=q MaxTime=5 DefaultTime=10": "DefaultTime is longer than MaxTime",

		"NodeName=m CPUs=7 Sockets=2 CoresPerSocket=4":    "CPUs=7 has no effect: 2 sockets of 4 cores",
		"NodeName=DEFAULT Port=1\nNodeName=a\nNodeName=b": "Port is not needed",
	} {
		_, warnings, fault := loadWith(t, lines)
		if !strings.HasPrefix(warnings, "slurm.conf:3: "+want) || strings.Count(warnings, "\n") != 1 {
			t.Errorf("%q: got %q %s, want %q", lines, warnings, fault, want)
		}
	}
	if _, warnings, _ := loadWith(t, "MCSPlugin=mcs/none\nSwitchType=switch/none\nSuspendTime=-1"); warnings != "" {
		t.Errorf("turning off what Sluice lacks gave %q", warnings)
	}
	_, warnings, _ := loadWith(t, "", "cgroup.conf", "ConstrainCores=yes\nMaxRAMPercent=90", "plugstack.conf",
		"required x11.so")
	if !strings.HasPrefix(warnings, "cgroup.conf:2: MaxRAMPercent has no effect") ||
		!strings.Contains(warnings, "\nplugstack.conf: ") {
		t.Error(warnings)
	}
}

func TestLayouts(t *testing.T) {
	for keys, want := range map[string]string{
		"":                            "1x1x1",
		"CPUs=12":                     "12x1x1",
		"CPUs=12 Sockets=2":           "2x6x1",
		"CPUs=16 ThreadsPerCore=2":    "8x1x2",
		"Boards=2 SocketsPerBoard=2":  "4x1x1",
		"Procs=16 CoresPerSocket = 8": "2x8x1",

		"CPUs=8 Sockets=2 CoresPerSocket=4 ThreadsPerCore=2": "2x4x1",
	} {
		l := findNode(mustLoad(t, "NodeName=m "+keys).Nodes, "m").Layout
		if got := fmt.Sprintf("%dx%dx%d", l.Sockets, l.CoresPerSocket, l.ThreadsPerCore); got != want {
			t.Errorf("%q: got %s, want %s", keys, got, want)
		}
	}
}

func TestDefaultsSetsIncludesAndDownNodes(t *testing.T) {
	c := mustLoad(t, `ClusterName=Lab
include %c-*.conf
NodeSet=s Feature=big Nodes=n1
DownNodes=n2 State=DRAIN Reason="bad fan"
PartitionName=DEFAULT MaxTime=10 DefMemPerCPU=5 AllowAccounts=Ops
PartitionName=q Nodes=s,n1 DefMemPerNode=7 Default=yes
PartitionName=empty Nodes= AllowAccounts=ALL Priority=9`,
		"lab-nodes.conf",
		"NodeName=DEFAULT CPUs=2 Features=big\nNodeName=DEFAULT Weight=3\nNodeName=b[9-10] NodeAddr=10.0.0.[1-2]")
	b10 := c.Nodes[1]
	n2 := c.Nodes[3]
	q := c.Partitions[1]
	empty := c.Partitions[2]
	if b10.Name != "b10" || b10.Address != "10.0.0.2" || b10.Weight != 3 || b10.DetectCpus || !b10.DetectMemory {
		t.Error(b10)
	}
	if !n2.Drain || n2.Down || n2.Reason != "bad fan" {
		t.Error(n2)
	}
	if q.Nodes != "b[9-10],n1" || q.MaxTime != 600 || q.Defaults.MemoryPerCpuMib != 0 || q.AllowAccounts[0] != "ops" ||
		!q.Default || c.Partitions[0].Default {
		t.Error(c.Partitions)
	}
	if empty.Nodes != "" || empty.AllowAccounts != nil || empty.PriorityTier != 9 || empty.PriorityJobFactor != 9 {
		t.Error(empty)
	}
}

func TestGres(t *testing.T) {
	c, warnings, _ := loadWith(t, "NodeName=t Gres=gpu:b:1,gpu:a:1,disk:2K", "gres.conf",
		`NodeName=n1 Name=gpu Type=a File=/dev/g0 Cores=2-3
NodeName=n1 Name=gpu Type=b File=/dev/g1
NodeName=n2 Name=gpu File=/dev/g0
NodeName=t Name=gpu Type=a File=/dev/g0
NodeName=t Name=gpu Type=b File=/dev/g1`)
	for name, want := range map[string]string{
		"n1": "gpu:a:1 /dev/g0[4-7] gpu:b:1 /dev/g1[] ",
		"n2": "gpu::2 ",
		"t":  "gpu:b:1 /dev/g1[] gpu:a:1 /dev/g0[] disk::2048 ",
	} {
		got := ""
		for _, g := range findNode(c.Nodes, name).Gres {
			got += fmt.Sprintf("%s:%s:%d ", g.Name, g.Type, g.Count)
			for _, d := range g.Devices {
				got += fmt.Sprintf("%s[%s] ", d.File, bitset.Set(d.Cpus))
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if warnings != "gres.conf:3: File has no effect: it names 1 of the 2 gpu that slurm.conf gives a node\n" {
		t.Error(warnings)
	}
}

func TestAnEmptyFileOrANamelessResourceIsRefused(t *testing.T) {
	if _, _, fault := load(t, map[string]string{"slurm.conf": "# nothing\n"}); fault != "slurm.conf: the file has no settings" {
		t.Errorf("got %q", fault)
	}
	_, _, fault := loadWith(t, "", "gres.conf", "NodeName=n1 Count=2")
	if !strings.HasPrefix(fault, "gres.conf:1: the line needs a Name") {
		t.Errorf("got %q", fault)
	}
}

func settings(text string) (all []*api.Setting) {
	for word := range strings.FieldsSeq(text) {
		key, value, _ := strings.Cut(word, "=")
		all = append(all, &api.Setting{Key: key, Value: value})
	}
	return all
}

func TestChangingAPartitionOrNode(t *testing.T) {
	c := mustLoad(t, "")
	p, _ := NewPartition(c, "debug")
	notes, err := SetPartition(c, p,
		settings("nodes=n[1-3] Nodes-=n2 Nodes+=n4 MaxTime=15 DenyQos+=low SelectTypeParameters=CR_Core"))
	if err != nil || len(notes) != 1 || p.Nodes != "n[1,3-4]" || p.MaxTime != 900 || !slices.Equal(p.DenyQos, []string{"low"}) {
		t.Errorf("got %v, %q, %v", p, notes, err)
	}
	before := proto.CloneOf(p)
	for _, bad := range []string{"State=DOWN Nodes=gone", "State=DOWN Colour=red", "MaxTime+=5"} {
		if _, err := SetPartition(c, p, settings(bad)); err == nil || !proto.Equal(p, before) {
			t.Errorf("%s gave %v, %v", bad, p, err)
		}
	}
}

func TestPersonal(t *testing.T) {
	card := &api.Gpu{Type: "t4", Device: &api.Device{File: "/dev/nvidia0"}}
	c := Personal(&api.Machine{
		Layout: &api.Layout{Sockets: 1, CoresPerSocket: 4, ThreadsPerCore: 2}, MemoryMib: 900, Gpus: []*api.Gpu{card, card},
	}, "desk.example.org")
	n, p := c.Nodes[0], c.Partitions[0]
	if n.Name != "desk" || node.CPUs(n.Layout) != 8 || n.MemoryMib != 900 || n.Gres[0].Count != 2 || p.Nodes != "desk" ||
		!p.Default || !c.Scheduling.CountMemory {
		t.Error(c)
	}
}

func TestNoKeyIsInATableTwice(t *testing.T) {
	seen := map[string]bool{}
	for _, k := range append(clusterKeys(defaults()), ignoredKeys()...) {
		for name := range strings.FieldsSeq(strings.ToLower(k.names)) {
			if seen[name] {
				t.Error(name)
			}
			seen[name] = true
		}
	}
}

// FuzzLoad mutates one file of a site at a time.
func TestEmulationWarnsOfGuards(t *testing.T) {
	path := filepath.Join(t.TempDir(), "slurm.conf")
	const guards = "JobSubmitPlugins=lua\nMaxStepCount=8\nAccountingStorageEnforce=qos\nMCSPlugin=mcs/user\nMaxTasksPerNode=8"
	err := os.WriteFile(path, []byte(small+guards), 0o600)
	if err != nil {
		t.Fatal(err)
	}
	if _, _, err := Load(path); err == nil || strings.Count(err.Error(), "lift a limit") != 4 {
		t.Errorf("a site got %v", err)
	}
	c, warnings, err := LoadEmulated(path)
	if err != nil || len(warnings) != 4 || c.Mode != api.Mode_EMULATED || !c.Accounting.EnforceQos {
		t.Errorf("an emulation got %v, %v", warnings, err)
	}
}

func FuzzLoad(f *testing.F) {
	base := map[string]string{
		"slurm.conf": small + "TopologyPlugin=topology/tree", "gres.conf": "", "topology.conf": "", "topology.yaml": "",
	}
	names := slices.Sorted(maps.Keys(base))
	for i, name := range names {
		paths, _ := filepath.Glob(sites + "/*/" + name)
		for _, path := range paths {
			data, _ := os.ReadFile(path)
			f.Add(uint8(i), string(data))
		}
	}
	f.Add(uint8(3), everyTopology)
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		if strings.Contains(strings.ToLower(text), "clude") {
			return // it would read whatever file the fuzzer names
		}
		files := map[string]string{"slurm.conf": base["slurm.conf"]}
		files[names[int(which)%len(names)]] = text
		c, _, fault := load(t, files)
		if (c == nil) == (fault == "") {
			t.Fatalf("got %v and %q", c, fault)
		}
		for _, p := range c.GetPartitions() {
			if _, err := resolveNodes(c, p.Nodes); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestWeightsArePerUnit(t *testing.T) {
	w := mustLoad(t, "PriorityWeightTRES=Mem=2G,GRES/gpu=3").Priority.WeightTres
	if w[0].Tres != "mem" || w[0].Weight != 2.0/1024 || w[1].Tres != "gres/gpu" || w[1].Weight != 3 {
		t.Error(w)
	}
}

func TestTheOlderPlaceOfSendUserSignal(t *testing.T) {
	if c := mustLoad(t, "SlurmctldParameters=preempt_send_user_signal"); !c.Scheduling.SendUserSignal {
		t.Error("it has no effect")
	}
}
