package step

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// layout numbers socket 0's CPUs 0-7 and socket 1's 8-15, with the threads of a core side by side.
var layout = &api.Layout{Sockets: 2, CoresPerSocket: 4, ThreadsPerCore: 2}

// jobOn holds so many CPUs on each of the nodes n0, n1..., with 1000 MiB and, if it asks for any, four GPUs.
func jobOn(resources string, cpus ...int) *api.Job {
	j := &api.Job{Id: 7, Resources: specOf("resources {" + resources + "}").Resources, Allocation: &api.Allocation{}}
	for i, n := range cpus {
		share := &api.Share{
			Node: fmt.Sprint("n", i), Host: "h", Layout: layout, Cpus: bitset.Range(0, n), UsableCpus: uint32(n), Tasks: 1,
			MemoryMib: 1000,
		}
		if len(j.Resources.Gres) > 0 {
			share.Gres = []*api.GresShare{{Name: "gpu", Type: "a100", Count: 4, Indexes: []uint32{2, 3, 4, 5}}}
		}
		j.Allocation.Shares = append(j.Allocation.Shares, share)
	}
	return j
}

func specOf(text string) *hostpb.StepSpec {
	spec := &hostpb.StepSpec{}
	if err := prototext.Unmarshal([]byte(text), spec); err != nil {
		panic(err)
	}
	return spec
}

func outcome(shares []*hostpb.StepShare, err error) string {
	if err != nil {
		return err.Error()
	}
	var words []string
	for _, s := range shares {
		word := fmt.Sprintf("%s%v@%s", s.Node, s.Tasks, bitset.Set(s.Cpus))
		if gpus := GPUs(s.Gres); len(gpus) > 0 {
			word += fmt.Sprint("+", gpus)
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func TestPlacement(t *testing.T) {
	plain := jobOn("memory_basis: MEMORY_PER_NODE memory_mib: 1000", 4, 2, 16)
	gpus := jobOn(`gres {name: "gpu" count: 8 basis: GRES_PER_JOB}`, 16, 16)
	for _, test := range []struct {
		job        *api.Job
		spec, want string
	}{
		{plain, "", "n0[0]@0-3 n1[1]@0-1 n2[2]@0-15"},
		{plain, "resources {tasks: 8}", "n0[0 1 2]@0-3 n1[3 4]@0-1 n2[5 6 7]@0-15"},
		{plain, "resources {tasks: 7 distribution {pack: YES}}", "n0[0 1 2 3]@0-3 n1[4 5]@0-1 n2[6]@0-15"},
		{plain, "resources {tasks: 8 distribution {nodes: DISTRIBUTE_CYCLIC}}", "n0[0 3 6]@0-3 n1[1 4]@0-1 n2[2 5 7]@0-15"},
		{
			plain, "resources {tasks: 8 distribution {nodes: DISTRIBUTE_PLANE plane_size: 2}}",
			"n0[0 1 6 7]@0-3 n1[2 3]@0-1 n2[4 5]@0-15",
		},
		{plain, `resources {nodes: "n2,n0,n2" distribution {nodes: DISTRIBUTE_ARBITRARY}}`, "n0[1]@0-3 n2[0 2]@0-15"},
		{plain, "resources {min_nodes: 1 tasks: 6}", "n2[0 1 2 3 4 5]@0-15"},
		{plain, "resources {min_nodes: 1} relative: 1", "n1[0]@0-1"},
		{plain, `resources {min_nodes: 2 nodes: "n2"}`, "n0[0]@0-3 n2[1]@0-15"},
		{plain, `resources {nodes: "n1" tasks: 3 overcommit: true}`, "n1[0 1 2]@0-1"},
		{plain, `resources {nodes: "n2" tasks: 2 cpus_per_task: 4}`, "n2[0 1]@0-3,8-11"},
		{plain, `resources {nodes: "n2" tasks: 2 cpus_per_task: 4} whole: true`, "n2[0 1]@0-15"},
		{plain, `resources {nodes: "n2" tasks: 2} exact: true`, "n2[0 1]@0-1"},
		{plain, `resources {nodes: "n2" tasks: 2 threads_per_core: 1} exact: true`, "n2[0 1]@0-1,8-9"},
		{
			plain,
			`resources {nodes: "n2" tasks: 2 tasks_per_core: 1 distribution {sockets: DISTRIBUTE_BLOCK}} exact: true`,
			"n2[0 1]@0-3",
		},
		{plain, `resources {nodes: "n1" tasks: 5} kind: STEP_LAUNCHER`, "n1[0 1 2 3 4]@0-1"},
		{plain, "resources {tasks: 9} kind: STEP_INTERACTIVE", "n0[0]@0-3"},
		{plain, `resources {nodes: "n[1-2]"} kind: STEP_INTERNAL`, "n1[0]@0-1"},
		{plain, "resources {tasks: 23}", string(TooManyCPUs)},
		{plain, "resources {tasks_per_node: 3 min_nodes: 3}", string(TooManyCPUs)},
		{plain, "resources {min_nodes: 4}", "Only allocated 3 nodes asked for 4"},
		{plain, "resources {memory_basis: MEMORY_PER_NODE memory_mib: 1001}", string(TooMuchMemory)},
		{plain, `resources {nodes: "n9"}`, string(fault.NodeConfiguration)},
		{plain, `resources {min_nodes: 3 excluded_nodes: "n0"}`, string(someExcluded)},
		{plain, `resources {gres {name: "gpu" count: 1}}`, string(fault.InvalidGres)},
		{gpus, "resources {min_nodes: 1}", "n0[0]@0-15+[2 3 4 5]"},
		{gpus, `resources {min_nodes: 1 gres {name: "gpu" count: 8 basis: GRES_PER_JOB}}`, "n0[0]@0-15+[2 3 4 5]"},
		{gpus, `resources {gres {name: "gpu" count: 3 basis: GRES_PER_JOB}}`, "n0[0]@0-15+[2 3] n1[1]@0-15+[2]"},
		{
			gpus, `resources {tasks: 3 gres {name: "gpu" count: 2 basis: GRES_PER_TASK}}`,
			"n0[0 1]@0-15+[2 3 4 5] n1[2]@0-15+[2 3]",
		},
		{gpus, `resources {min_nodes: 1 tasks_per_gpu: 2 gres {name: "gpu" count: 2}}`, "n0[0 1 2 3]@0-15+[2 3]"},
		{gpus, `resources {min_nodes: 1 cpus_per_gpu: 2 gres {name: "gpu" count: 2}}`, "n0[0]@0-1,8-9+[2 3]"},
		{gpus, "resources {min_nodes: 1} no_gres: true", "n0[0]@0-15"},
		{gpus, `resources {gres {name: "gpu" type: "h100" count: 1}}`, string(fault.InvalidGres)},
	} {
		if got := outcome(new(Ledger).Admit(test.job, specOf(test.spec), false)); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", test.spec, got, test.want)
		}
	}
}

func TestStepsWaitForEachOther(t *testing.T) {
	j, l := jobOn("memory_basis: MEMORY_PER_NODE memory_mib: 1000", 4), new(Ledger)
	const one = "resources {tasks: 1 cpus_per_task: 1 memory_basis: MEMORY_PER_NODE memory_mib: %d} "
	for i, test := range []struct{ spec, want string }{
		{fmt.Sprintf(one, 1000), "n0[0]@0"},
		{fmt.Sprintf(one, 600), "n0[0]@2"},
		{fmt.Sprintf(one, 600), string(fault.NodesBusy)},
		{"", string(fault.NodesBusy)},
		{"overlap: true parent: 0", "n0[0]@0-3"},
		{"parent: 0", string(TooManyCPUs)},
		{"parent: 4", string(TooManyCPUs)},
		{fmt.Sprintf(one, 400) + "parent: 0", "n0[0]@1"},
	} {
		spec := specOf(test.spec)
		shares, err := l.Admit(j, spec, false)
		if got := outcome(shares, err); got != test.want {
			t.Fatalf("step %d got %s, want %s", i, got, test.want)
		}
		if err == nil {
			l.Add(int32(i), spec, shares)
		} else if hints := fault.From(err).Hints; !strings.Contains(hints[0], "7.0") || !strings.Contains(hints[0], "--overlap") {
			t.Errorf("step %d is told %q", i, hints)
		}
	}
}

func drawSpec(t *rapid.T) *hostpb.StepSpec {
	small := func(name string, most uint32) uint32 {
		if rapid.Bool().Draw(t, "has "+name) {
			return rapid.Uint32Range(0, most).Draw(t, name)
		}
		return 0
	}
	method := func(name string) api.DistributionMethod { return api.DistributionMethod(small(name, 5)) }
	r := &api.Resources{
		Tasks: small("tasks", 12), MinNodes: small("nodes", 3), CpusPerTask: small("cpus", 5), TasksPerNode: small("per node", 6),
		TasksPerCore: small("per core", 2), TasksPerSocket: small("per socket", 3),
		ThreadsPerCore: small("threads", 2), TasksPerGpu: small("per gpu", 2),
		Overcommit: small("overcommit", 3) == 1,
		GpuBind:    rapid.SampledFrom([]string{"", "closest", "single:2", "per_task:2"}).Draw(t, "gpu bind"),
		Distribution: &api.Distribution{
			Nodes: method("over nodes"), Sockets: method("over sockets"), Cores: method("over cores"),
			PlaneSize: small("plane", 3),
		},
	}
	if count := small("gpus", 3); count > 0 {
		r.Gres = []*api.GresRequest{{Name: "gpu", Count: uint64(count), Basis: api.GresBasis(small("basis", 3))}}
	}
	return &hostpb.StepSpec{
		Resources: r, Exact: rapid.Bool().Draw(t, "exact"), NoGres: r.Gres == nil, Relative: small("relative", 1),
		CpuBind: rapid.SampledFrom([]string{"", "none", "threads", "cores", "sockets", "rank", "rank_ldom"}).Draw(t, "cpu bind"),
	}
}

func TestStepsNeverShareOrExceedTheJob(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := jobOn(`gres {name: "gpu" count: 4}`, rapid.SliceOfN(rapid.IntRange(1, 16), 1, 4).Draw(t, "cpus")...)
		l, cpus, gpus := new(Ledger), map[string]bitset.Set{}, map[string]bitset.Set{}
		for _, share := range j.Allocation.Shares {
			cpus[share.Node], gpus[share.Node] = share.Cpus, bitset.Range(2, 6)
		}
		for id := range int32(8) {
			spec := drawSpec(t)
			shares, err := l.Admit(j, spec, rapid.Bool().Draw(t, "pack"))
			if _, alone := new(Ledger).Admit(j, spec, false); fault.Is(err, fault.NodesBusy) && alone != nil {
				t.Fatalf("a step that can never fit waits: %v", alone)
			}
			if err != nil {
				continue
			}
			l.Add(id, spec, shares)
			var tasks []uint32
			for _, s := range shares {
				own := bitset.Of(GPUs(s.Gres)...)
				if !cpus[s.Node].Contains(s.Cpus) || !gpus[s.Node].Contains(own) {
					t.Fatalf("%s takes what is not free", outcome(shares, nil))
				}
				cpus[s.Node], gpus[s.Node], tasks = cpus[s.Node].Minus(s.Cpus), gpus[s.Node].Minus(own), append(tasks, s.Tasks...)
				checkBinding(t, Binder{Job: j, Spec: spec, Share: s, Layout: layout})
			}
			slices.Sort(tasks)
			want := spec.Resources.Tasks
			if int(tasks[len(tasks)-1]) != len(tasks)-1 || len(slices.Compact(tasks)) != len(tasks) ||
				want > 0 && int(want) != len(tasks) {
				t.Fatalf("the tasks are %v", tasks)
			}
		}
	})
}

func checkBinding(t *rapid.T, binder Binder) {
	masks, b, err := binder.BindCPUs()
	if err != nil {
		t.Fatal(err)
	}
	var taken bitset.Set
	for _, mask := range masks {
		if mask.Empty() || !bitset.Set(binder.Share.Usable).Contains(mask) {
			t.Fatalf("the masks %v leave %v", masks, bitset.Set(binder.Share.Usable))
		}
		r := binder.Spec.Resources
		if b.Type == bindThreads && !r.Overcommit && (taken.Overlaps(mask) || mask.Count() != int(max(1, r.CpusPerTask))) {
			t.Fatalf("the threads %v are not each task's own", masks)
		}
		taken = taken.Union(mask)
	}
	bound, _, err := binder.BindGPUs(masks, nearSocket)
	all := bitset.Of(GPUs(binder.Share.Gres)...)
	if err != nil || slices.ContainsFunc(bound, func(gpus []int) bool {
		return !all.Contains(bitset.Of(gpus...)) || len(gpus) == 0 && !all.Empty()
	}) {
		t.Fatalf("the GPUs %v are not from %v: %v", bound, all, err)
	}
}

// nearSocket puts GPUs 2 and 3 on socket 0, and 4 and 5 on socket 1.
func nearSocket(gpu int) bitset.Set { return bitset.Range(gpu/4*8, gpu/4*8+8) }

func binderOf(t *testing.T, j *api.Job, text string) Binder {
	t.Helper()
	spec := specOf(text)
	shares, err := new(Ledger).Admit(j, spec, false)
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return Binder{Job: j, Spec: spec, Share: shares[0], Layout: layout}
}

func TestCPUBinding(t *testing.T) {
	for _, test := range []struct{ resources, bind, want string }{
		{"tasks: 3", "", "[0-15 0-15 0-15]"},
		{"tasks: 2", "", "[0-7 8-15]"},
		{"tasks: 8", "", "[0-1 8-9 2-3 10-11 4-5 12-13 6-7 14-15]"},
		{"tasks: 2 cpus_per_task: 8", "", "[0-7 8-15]"},
		{"tasks: 2 cpus_per_task: 8", "none", "[0-15 0-15]"},
		{"tasks: 3 threads_per_core: 1", "", "[0 8 2]"},
		{"tasks: 2 cpus_per_task: 3 threads_per_core: 1", "", "[0,2,4 8,10,12]"},
		{"tasks: 3 tasks_per_core: 1", "", "[0-1 8-9 2-3]"},
		{"tasks: 4", "threads", "[0 8 2 10]"},
		{"tasks: 4 distribution {sockets: DISTRIBUTE_BLOCK}", "threads", "[0 1 2 3]"},
		{"tasks: 4 distribution {sockets: DISTRIBUTE_CYCLIC cores: DISTRIBUTE_BLOCK}", "threads", "[0 8 1 9]"},
		{"tasks: 4 tasks_per_socket: 2 distribution {sockets: DISTRIBUTE_BLOCK}", "cores", "[0-1 2-3 8-9 10-11]"},
		{"tasks: 2 cpus_per_task: 2 distribution {sockets: DISTRIBUTE_FULL_CYCLIC}", "threads", "[0,8 1,9]"},
		{
			"tasks: 2 cpus_per_task: 2 distribution {sockets: DISTRIBUTE_BLOCK cores: DISTRIBUTE_FULL_CYCLIC}", "threads",
			"[0,2 4,6]",
		},
		{"tasks: 2 cpus_per_task: 3", "cores", "[0-3 8-11]"},
		{"tasks: 3", "v,sockets", "[0-7 8-15 0-7]"},
		{"tasks: 4 distribution {sockets: DISTRIBUTE_BLOCK}", "ldoms", "[0-7 0-7 8-15 8-15]"},
		{"tasks: 3", "rank", "[0 1 2]"},
		// The kernel numbers all first threads before the second ones.
		{"tasks: 4", "map_cpu:8*2,0x1", "[1 1 2 1]"},
		{"tasks: 2", "mask_cpu:0x101,f0,verbose", "[0-1 8,10,12,14]"},
		{"tasks: 2", "map_ldom:1,0", "[8-15 0-7]"},
		{"tasks: 1", "mask_ldom:3", "[0-15]"},
		{"tasks: 1", "map_cpu:16", "CPU binding outside of job step allocation, allocated CPUs are: 0xFFFF"},
	} {
		binder := binderOf(t, jobOn("", 16), fmt.Sprintf("resources {%s} cpu_bind: %q whole: true", test.resources, test.bind))
		for cpu := range 16 {
			binder.KernelCPUs = append(binder.KernelCPUs, cpu/2+cpu%2*8)
		}
		masks, _, err := binder.BindCPUs()
		got := fmt.Sprint(masks)
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%s, %s: got %s, want %s", test.resources, test.bind, got, test.want)
		}
	}
}

func TestGPUBinding(t *testing.T) {
	for _, test := range []struct{ resources, bind, want string }{
		{"tasks: 2", "", "[[2 3 4 5] [2 3 4 5]]"},
		{"tasks: 2", "closest", "[[2 3] [4 5]]"},
		{`tasks: 4 gres {name: "gpu" count: 1 basis: GRES_PER_TASK}`, "", "[[2] [4] [3] [5]]"},
		{`tasks: 2 gres {name: "gpu" count: 1 basis: GRES_PER_TASK}`, "", "[[2] [3]]"},
		{`tasks: 2 gres {name: "gpu" count: 1 basis: GRES_PER_TASK}`, "none", "[[2 3] [2 3]]"},
		{"tasks: 6", "verbose,single:2", "[[2] [4] [2] [4] [3] [5]]"},
		{"tasks: 3", "map_gpu:3*2,0", "[[5] [5] [2]]"},
		{"tasks: 2", "mask_gpu:0x3,c", "[[2 3] [4 5]]"},
		{"tasks: 1", "map_gpu:4", "--gpu-bind names GPU 4, but the step has 4 on n0, numbered from 0"},
	} {
		binder := binderOf(t, jobOn(`gres {name: "gpu" count: 4}`, 16),
			fmt.Sprintf(`resources {%s gpu_bind: %q} cpu_bind: "cores"`, test.resources, test.bind))
		masks, _, _ := binder.BindCPUs()
		gpus, _, err := binder.BindGPUs(masks, nearSocket)
		got := fmt.Sprint(gpus)
		if err != nil {
			got = err.Error()
		}
		if got != test.want {
			t.Errorf("%s, %s: got %s, want %s", test.resources, test.bind, got, test.want)
		}
	}
}

func TestBadBindingsAreRefused(t *testing.T) {
	for _, text := range []string{"cpus", "map_cpu", "map_cpu:", "map_cpu:-1", "map_cpu:1*0", "mask_cpu:0", "mask_cpu:g"} {
		if _, err := ParseCPUBind(text); err == nil {
			t.Errorf("--cpu-bind=%s is accepted", text)
		}
	}
	for _, text := range []string{"near", "single", "single:0", "per_task:x", "map_gpu:a"} {
		if _, err := ParseGPUBind(text); err == nil {
			t.Errorf("--gpu-bind=%s is accepted", text)
		}
	}
}

func TestPrograms(t *testing.T) {
	const clean = "# comment\n0 echo 'a b' '%t' x\\ y\n2,3 work %t \\\n %o\n* rest %t\n"
	const lines = `["echo" "a b" "%t" "x y" "extra"]["rest" "1" "extra"]["work" "2" "0" "extra"]["work" "3" "1" "extra"]`
	for text, want := range map[string]string{
		clean: lines,
		"\ufeff" + strings.ReplaceAll(strings.TrimSpace(clean), "\n", "\r\n"): lines,
		"0-2 a":         "Configuration file f invalid, no record for task id 3",
		"0-4 a":         `Line 1 of configuration file f invalid: "0-4" is not a range of the step's tasks, 0-3`,
		"0-3 a\n1 b":    "Line 2 of configuration file f invalid: task 1 has a program already",
		"0-3":           "Line 1 of configuration file f invalid: it needs tasks and a program",
		"0-3 echo it's": "Line 1 of configuration file f invalid: it ends inside a quotation",
	} {
		got := ""
		if p, err := NewPrograms(&hostpb.StepSpec{Argv: []string{"f", "extra"}, MultiProg: text}, 4); err != nil {
			got = err.Error()
		} else {
			for task := range 4 {
				got += fmt.Sprintf("%q", p.Argv(task))
			}
		}
		if got != want {
			t.Errorf("%q:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestLabelsSurviveAnySplit(t *testing.T) {
	const text = "one\n\ntwo\nthree"
	for at := range len(text) {
		l := NewLabeller(3, 11)
		got := string(l.Append(l.Append(nil, []byte(text[:at])), []byte(text[at:])))
		if got != " 3: one\n 3: \n 3: two\n 3: three" {
			t.Errorf("split at %d: %q", at, got)
		}
	}
}

func FuzzSpec(f *testing.F) {
	for _, text := range []string{
		`resources {tasks: 4294967295 cpus_per_task: 4294967295 tasks_per_core: 4294967295 overcommit: true}`,
		`resources {tasks: 2 cpus_per_task: 4294967295 overcommit: true memory_basis: MEMORY_PER_CPU memory_mib: 1} ` +
			`cpu_bind: "cores"`,
		`resources {nodes: "n1,n0" distribution {nodes: DISTRIBUTE_ARBITRARY} ` +
			`gres {name: "gpu" count: 1 basis: GRES_PER_JOB}} own_job: true`,
		`resources {tasks_per_gpu: 3 gres {name: "gpu" count: 18446744073709551615 basis: GRES_PER_SOCKET} ` +
			`sockets_per_node: 2} kind: STEP_INTERNAL`,
	} {
		data, _ := proto.Marshal(specOf(text))
		f.Add(data)
	}
	j := jobOn(`gres {name: "gpu" count: 4} memory_basis: MEMORY_PER_CPU memory_mib: 50`, 16, 3)
	f.Fuzz(func(t *testing.T, data []byte) {
		spec := &hostpb.StepSpec{}
		if proto.Unmarshal(data, spec) != nil {
			return
		}
		shares, _ := new(Ledger).Admit(j, spec, false)
		for _, share := range shares {
			binder := Binder{Job: j, Spec: spec, Share: share, Layout: layout}
			if masks, _, err := binder.BindCPUs(); err == nil {
				_, _, _ = binder.BindGPUs(masks, nearSocket)
			}
			n := len(share.Tasks)
			if n == 0 || n > MaxTasksPerNode || bitset.Set(share.Usable).Empty() || share.MemoryMib > 1000 {
				t.Errorf("%v gets %v", spec, share)
			}
		}
	})
}

func FuzzStepText(f *testing.F) {
	for _, text := range []string{"v,map_cpu:0*2,3,quiet", "mask_gpu:0xf,1", "single:2", "0-1 a '%t'\n* b %o"} {
		f.Add(text)
	}
	j := jobOn(`gres {name: "gpu" count: 4}`, 16)
	f.Fuzz(func(t *testing.T, text string) {
		binder := binderOf(t, j, "resources {tasks: 3}")
		all, _, _ := binder.BindCPUs()
		binder.Spec.CpuBind, binder.Spec.Resources.GpuBind = text, text
		if masks, _, err := binder.BindCPUs(); err == nil && slices.ContainsFunc(masks, bitset.Set.Empty) {
			t.Errorf("a task has no CPU: %v", masks)
		}
		if gpus, _, err := binder.BindGPUs(all, nearSocket); err == nil && len(gpus[2]) == 0 {
			t.Errorf("a task has no GPU: %v", gpus)
		}
		if p, err := NewPrograms(&hostpb.StepSpec{Argv: []string{"f"}, MultiProg: text}, 3); err == nil && len(p.Argv(2)) == 0 {
			t.Error("a task has no program")
		}
	})
}
