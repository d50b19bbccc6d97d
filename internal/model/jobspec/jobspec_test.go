package jobspec

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

var (
	user     = Caller{Owner: &api.Owner{Uid: 1000}}
	operator = Caller{Owner: &api.Owner{Uid: 7}, Operator: true}
)

const now = 1_000_000

func testCluster() Cluster {
	return Cluster{Now: now, Reservations: []*api.Reservation{{Name: "r", Partition: "bycpu"}}, Config: parse[api.Config](`
		cluster_name: "c" jobs {max_array_size: 1001}
		partitions {name: "bare" default: true}
		partitions {name: "bycpu" defaults {memory_per_cpu_mib: 300}}
		partitions {name: "bygpu" defaults {memory_per_node_mib: 700 memory_per_gpu_mib: 500 cpus_per_gpu: 2}}
		partitions {name: "closed" state: PARTITION_DRAIN alternate: "bycpu"}`)}
}

func parse[T any, P interface {
	*T
	proto.Message
}](text string) P {
	message := P(new(T))
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		panic(fmt.Sprint(text, ": ", err))
	}
	return message
}

// batch returns a valid batch job with more fields, which are in protobuf's text format.
func batch(text string) *api.JobSpec {
	spec := &api.JobSpec{Script: []byte("#!/bin/sh\n"), Program: &api.Program{WorkDir: "/"}}
	proto.Merge(spec, parse[api.JobSpec](text))
	return spec
}

func submit(spec *api.JobSpec) (*api.Job, error) {
	if err := CheckRequest(&api.SubmitRequest{Jobs: []*api.JobSpec{spec}}); err != nil {
		return nil, err
	}
	j, _, err := New(spec, user, testCluster())
	return j, err
}

func mustSubmit(t *testing.T, text string) *api.Job {
	t.Helper()
	j, err := submit(batch(text))
	if err != nil {
		t.Fatalf("%s: %s", text, told(err))
	}
	return j
}

// told is all that a user is told of a refusal.
func told(err error) string {
	if err == nil {
		return "accepted"
	}
	f := fault.From(err)
	return strings.Join(slices.Concat(f.Preface, []string{f.Error()}, f.Hints), "; ")
}

func checkResources(t *testing.T, got *api.Resources, want string) {
	t.Helper()
	got = proto.CloneOf(got)
	got.Stated = nil
	if !proto.Equal(got, parse[api.Resources](want)) {
		t.Errorf("got  %v\nwant %s", got, want)
	}
}

const (
	perJob  = " basis: GRES_PER_JOB} "
	perTask = " basis: GRES_PER_TASK} "
	gpu     = ` gres {name: "gpu" count: `
)

func TestNonsenseIsRefusedByName(t *testing.T) {
	for _, c := range []struct{ spec, want string }{
		{`kind: 9`, "kind is not a value of JobKind"},
		{`resources {memory_basis: 7 memory_mib: 1}`, "resources.memory_basis is not a value"},
		{`resources {gres {name: "gpu" count: 1 basis: -1}}`, "resources.gres.basis is not a value"},
		{`queueing {mail_events: [MAIL_END, 99]}`, "queueing.mail_events is not a value"},
		{`name: "a\0"`, "name holds a NUL"},
		{`program {arguments: ["a", "\0"]}`, "program.arguments holds a NUL"},
		{`script: "#!/bin/sh\n\0"`, "NULL character"},
		{`script: "true"`, "a script begins with #!"},
		{`environment: "A"`, "NAME=value"},
		{`environment: "=A"`, "NAME=value"},
		{`program {work_dir: "here"}`, "begins with /"},
		{`program {umask: 512}`, "program.umask must be from 0 to 511"},
		{`program {limits {resource: -1}}`, "program.limits.resource"},
		{`queueing {time_limit: -2}`, "queueing.time_limit must be"},
		{`queueing {time_limit: 9223372036854775807}`, "queueing.time_limit must be"},
		{`queueing {time_min: -60}`, "queueing.time_min must be"},
		{`queueing {time_limit: 60 time_min: 120}`, "Invalid time-min"},
		{`queueing {begin: -5}`, "queueing.begin must be"},
		{`queueing {deadline: -5}`, "queueing.deadline must be"},
		{`queueing {deadline: 1000030 time_limit: 60}`, "end by its deadline"},
		{`queueing {warning {signal: 0 seconds_before: 1}}`, "queueing.warning.signal"},
		{`queueing {warning {signal: 10 seconds_before: -1}}`, "seconds_before"},
		{`kind: DETACHED queueing {warning {signal: 10 batch_only: true}}`, "only a batch job"},
		{`queueing {priority: 5}`, "only an operator"},
		{`queueing {admin_comment: "x"}`, "only an operator"},
		{`queueing {nice: -1}`, "only an operator"},
		{`queueing {partitions: ""}`, "invalid partition"},
		{`queueing {cluster: "other"}`, "Invalid cluster"},
		{`array: "1-4000000:2,2"`, "MaxArraySize is 1001"},
		{`dependency: "afterok:7_[0-100000]"`, "it has 100001 conditions, and the limit is 100000"},
		{`dependency: "aftercorr:7_[1-17]"`, "16 aftercorr"},
		{`resources {memory_mib: -1}`, "Invalid request; resources.memory_mib must be"},
		{`resources {tmp_disk_mib: -1}`, "resources.tmp_disk_mib must be"},
		{`resources {switch_wait: -2}`, "resources.switch_wait must be"},
		{`resources {tasks: 4294967295}`, "each count in resources"},
		{`resources {min_nodes: 3 max_nodes: 2}`, "Maximum node count 2 is less than minimum node count 3"},
		{`resources {min_nodes: 1 node_counts: [1, 4294967295]}`, "a choice of node counts"},
		{`resources {node_counts: [0, 1]}`, "a choice of node counts"},
		{`resources {min_nodes: 3 max_nodes: 3 node_counts: [2, 4]}`, "none of the sizes"},
		{`resources {excluded_nodes: "n[1-"}`, "Invalid node name"},
		{`resources {gpu_bind: "somehow"}`, "resources.gpu_bind"},
		{`resources {licenses {name: "a" count: 18446744073709551615}}`, "Invalid license"},
		{`resources {distribution {nodes: DISTRIBUTE_PLANE}}`, "plane_size"},
		{`resources {distribution {cores: DISTRIBUTE_ARBITRARY}}`, "is over nodes"},
		{`resources {distribution {nodes: DISTRIBUTE_ARBITRARY}}`, "need to specify a nodelist"},
		{`resources {tasks: 2000000000 cpus_per_task: 2000000000}`, "at most 2147483647 tasks, CPUs or GPUs"},
		{`resources {min_nodes: 65536 tasks_per_node: 65536}`, "at most 2147483647"},
		{`resources {` + gpu + `4294967297` + perJob + gpu + `1` + perTask + `}`, "at most 2147483647"},
		{`resources {min_nodes: 4 gres {name: "mps" count: 4611686018427387904}}`, "of mps"},
		{`resources {cpus_per_task: 2 cpus_per_gpu: 2` + gpu + `1}}`, "mutually exclusive"},
		{`resources {tasks_per_node: 2 tasks_per_gpu: 2` + gpu + `1}}`, "mutually exclusive"},
		{`resources {` + gpu + `3` + perJob + gpu + `2}}`, "--gpus is not multiple of"},
		{`resources {node_counts: [1, 4]` + gpu + `4` + perJob + gpu + `2}}`, "required nodes (2)"},
		{`resources {tasks: 1` + gpu + `2 type: "a"}` + gpu + `1 type: "b"` + perTask + `}`, "agree on the type"},
		{`resources {memory_basis: MEMORY_PER_GPU memory_mib: 50}`, "did not request any GPU"},
		{`resources {memory_basis: MEMORY_PER_GPU memory_mib: 50` + gpu + `0}}`, "did not request any GPU"},
	} {
		if _, err := submit(batch(c.spec)); !strings.Contains(told(err), c.want) {
			t.Errorf("%s: got %q, want %q", c.spec, told(err), c.want)
		}
	}
}

func TestWhatResourcesMean(t *testing.T) {
	for _, c := range []struct{ asked, want string }{
		{`memory_mib: 9`, `memory_basis: MEMORY_PER_NODE memory_mib: 9`},
		{`stated: '\x18\x09'`, ``}, // 9 tasks
		{`node_counts: [2, 2, 4]`, `min_nodes: 2 max_nodes: 4 node_counts: [2, 4]`},
		{`min_nodes: 3 tasks: 2`, `min_nodes: 2 max_nodes: 2 tasks: 2`},
		{gpu + `1}` + gpu + `2 uncounted: true}`, gpu + `2}`},
		{`min_nodes: 1` + gpu + `4}` + gpu + `2` + perTask, `min_nodes: 1 tasks_per_node: 2` + gpu + `4}` + gpu + `2` + perTask},
		{`tasks: 1` + gpu + `2}` + gpu + `4` + perJob, `min_nodes: 2 max_nodes: 2 tasks: 2` + gpu + `4` + perJob + gpu + `2}`},
	} {
		checkResources(t, mustSubmit(t, "resources {"+c.asked+"}").Resources, c.want)
	}
}

func TestPartitions(t *testing.T) {
	for queueing, want := range map[string]string{
		``:                                       "bare",
		`reservation: "r"`:                       "bycpu",
		`partitions: "closed"`:                   "bycpu",
		`partitions: ["bygpu", "bare", "bygpu"]`: "bygpu,bare",
	} {
		if got := strings.Join(mustSubmit(t, "queueing {"+queueing+"}").Queueing.Partitions, ","); got != want {
			t.Errorf("%s: got %s, want %s", queueing, got, want)
		}
	}
}

func TestRootMayBeKeptOut(t *testing.T) {
	c := testCluster()
	c.Config.Jobs.DisableRootJobs = true
	if _, _, err := New(batch(""), Caller{Owner: &api.Owner{}, Operator: true}, c); !fault.Is(err, fault.InvalidUser) {
		t.Errorf("got %s", told(err))
	}
}

func TestLastVariableOfANameWins(t *testing.T) {
	got := Environment(&api.JobSpec{Environment: []string{"A=2", "B=1", "A=1=", "AB="}})
	if want := []string{"B=1", "A=1=", "AB="}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestProductsOfSizesAreBounded(t *testing.T) {
	for text, want := range map[string]string{
		`dependency: "afterok:7_[0-99999]"`:         "500000 conditions in all",
		`resources {excluded_nodes: "n[1-999999]"}`: "4194304 nodes in all",
		`array: "1-999999"`:                         "4000000 tasks in all",
	} {
		spec := batch(text)
		if err := CheckRequest(&api.SubmitRequest{Jobs: slices.Repeat([]*api.JobSpec{spec}, 4)}); err != nil {
			t.Errorf("4 jobs with %s: %s", text, told(err))
		}
		for _, err := range []error{
			CheckRequest(&api.SubmitRequest{Jobs: slices.Repeat([]*api.JobSpec{spec}, 80)}),
			CheckUpdateCost(&api.UpdateJobsRequest{Spec: spec}, 80),
		} {
			if !strings.Contains(told(err), want) {
				t.Errorf("80 jobs with %s: got %q, want %q", text, told(err), want)
			}
		}
	}
	long := &api.UpdateJobsRequest{Spec: &api.JobSpec{Queueing: &api.Queueing{Comment: strings.Repeat("x", 1<<20)}}}
	if err := CheckUpdateCost(long, 100); !fault.Is(err, fault.TooLarge) {
		t.Errorf("a long comment for many jobs: got %s", told(err))
	}
}

func BenchmarkNew(b *testing.B) {
	spec := batch(`name: "x" resources {tasks: 2 cpus_per_task: 2} queueing {partitions: "bycpu" time_limit: 60}`)
	c := testCluster()
	b.ReportAllocs()
	for b.Loop() {
		if _, _, err := New(spec, user, c); err != nil {
			b.Fatal(err)
		}
	}
}
