package jobspec

import (
	"cmp"
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// update applies a request in text format, and checks that the job it was given stays as it was.
func update(t *testing.T, old *api.Job, by Caller, text string) (*api.Job, error) {
	t.Helper()
	req, before := parse[api.UpdateJobsRequest](text), proto.CloneOf(old)
	if err := CheckUpdate(req, by); err != nil {
		return nil, err
	}
	j, _, err := Update(old, req, by, testCluster())
	if !proto.Equal(old, before) {
		t.Errorf("%s changed the old record to %v", text, old)
	}
	return j, err
}

//nolint:lll // a table
func TestUpdateDerivesAgain(t *testing.T) {
	const (
		onGPU   = `queueing {partitions: "bygpu"} resources {` + gpu + `1}}`
		noGres  = `fields: "resources.gres.per_node"`
		toByCPU = `fields: "queueing.partitions" spec {queueing {partitions: "bycpu"}}`
	)
	for _, c := range []struct{ first, update, want string }{
		{onGPU, noGres, `memory_basis: MEMORY_PER_NODE memory_mib: 700`},
		{onGPU, toByCPU, `memory_basis: MEMORY_PER_CPU memory_mib: 300` + gpu + `1}`},
		{onGPU, `fields: "resources.cpus_per_task" spec {resources {cpus_per_task: 3}}`, `cpus_per_task: 3 memory_basis: MEMORY_PER_GPU memory_mib: 500` + gpu + `1}`},
		{`queueing {partitions: "bygpu"} resources {memory_basis: MEMORY_PER_NODE memory_mib: 700}`, toByCPU, `memory_basis: MEMORY_PER_NODE memory_mib: 700`},
		{`queueing {partitions: "bycpu"} resources {memory_mib: 9}`, `fields: ["resources.memory_basis", "resources.memory_mib"]`, `memory_basis: MEMORY_PER_CPU memory_mib: 300`},
		{`resources {` + gpu + `4` + perJob + gpu + `2}}`, noGres, gpu + `4` + perJob},
		{`resources {min_nodes: 1 max_nodes: 4}`, `fields: "resources.min_nodes" spec {resources {min_nodes: 2 max_nodes: 2}}`, `min_nodes: 2 max_nodes: 4`},
		{`resources {min_nodes: 1 max_nodes: 1}`, `fields: "resources.min_nodes" spec {resources {min_nodes: 2 max_nodes: 2}}`, `min_nodes: 2 max_nodes: 2`},
	} {
		if j, err := update(t, mustSubmit(t, c.first), user, c.update); err != nil {
			t.Errorf("%s, then %s: %s", c.first, c.update, told(err))
		} else {
			checkResources(t, j.Resources, c.want)
		}
	}
}

//nolint:lll // a table
func TestUpdateRefusals(t *testing.T) {
	waiting := mustSubmit(t, `queueing {time_limit: 600} resources {memory_basis: MEMORY_PER_GPU memory_mib: 50`+gpu+`1}}`)
	running, ended := job.Copy(waiting), job.Copy(waiting)
	running.State, running.StartTime, ended.State = api.JobState_RUNNING, now-60, api.JobState_COMPLETED
	for _, c := range []struct {
		job          *api.Job
		by           Caller
		update, want string
	}{
		{waiting, user, `fields: "resources.gres"`, "did not request any GPU"},
		{waiting, user, `fields: "queueing.deadline" spec {queueing {deadline: 1000060}}`, "end by its deadline"},
		{waiting, user, `fields: ["queueing.time_limit", "queueing.time_min"] spec {queueing {time_limit: 60 time_min: 120}}`, "Invalid time-min"},
		{waiting, user, `fields: "program.work_dir" spec {program {work_dir: "here"}}`, "begins with /"},
		{waiting, user, `fields: "queueing.priority" spec {queueing {priority: 9}}`, "only an operator"},
		{waiting, user, `fields: "queueing.nice" spec {queueing {nice: -1}}`, "only an operator"},
		{waiting, user, `max_running: 2`, "not an array"},
		{waiting, user, `time_limit_change: -600`, "no time at all"},
		{waiting, user, `time_limit_change: 9223372036854775807`, "time_limit_change must be"},
		{waiting, operator, `fields: "program.stdout"`, "only they or root"},
		{running, user, `fields: "queueing.comment" spec {queueing {comment: "\0"}}`, "holds a NUL"},
		{running, user, `fields: "resources.tasks"`, "no longer pending"},
		{running, user, `time_limit_change: 60`, "only an operator can raise"},
		{running, user, `fields: "queueing.time_limit" spec {queueing {time_limit: -1}}`, "only an operator can raise"},
		{running, operator, `fields: "queueing.time_limit"`, "or -1 for none"},
		{running, operator, `end_time: 1001000`, "accepted"},
		{ended, operator, `fields: "name"`, "already finished"},
	} {
		if _, err := update(t, c.job, c.by, c.update); !strings.Contains(told(err), c.want) {
			t.Errorf("%s of a job that is %v: got %q, want %q", c.update, c.job.State, told(err), c.want)
		}
	}
}

func TestUpdateSharesWhatItLeaves(t *testing.T) {
	old := mustSubmit(t, `queueing {partitions: "bycpu"} resources {tasks: 2}`)
	for _, text := range []string{
		`fields: "name" spec {name: "x"}`,
		`fields: ["resources.tasks", "queueing.comment", "program.stdout"] spec {resources {tasks: 2}}`,
	} {
		j, err := update(t, old, user, text)
		if err != nil || j.Resources != old.Resources || j.Queueing != old.Queueing || j.Program != old.Program {
			t.Errorf("%s: got new parts, or %v", text, err)
		}
	}
}

// Release 0.1.0 admitted jobs that would now be refused, and did not record what was stated.
func TestJobOfTheFirstReleaseCanBeUpdated(t *testing.T) {
	old := mustSubmit(t, "")
	old.Resources = parse[api.Resources](`memory_basis: MEMORY_PER_GPU memory_mib: 50`)
	if _, err := update(t, old, user, `fields: "queueing.comment" spec {queueing {comment: "x"}}`); err != nil {
		t.Error(told(err))
	}
	j, err := update(t, old, user, `fields: "resources.gres" spec {resources {`+gpu+`1}}}`)
	if err != nil {
		t.Fatal(told(err))
	}
	checkResources(t, j.Resources, `memory_basis: MEMORY_PER_GPU memory_mib: 50`+gpu+`1}`)
}

func randomSpec(random *rand.Rand) *api.JobSpec {
	count := func(oneIn int) uint32 {
		if random.IntN(oneIn) != 0 {
			return 0
		}
		return []uint32{1, 1, 2, 2, 3, 4, 8, 1<<31 - 1}[random.IntN(8)]
	}
	r := &api.Resources{
		MinNodes: count(3), MaxNodes: count(6), Tasks: count(2), CpusPerTask: count(5), TasksPerNode: count(6),
		TasksPerGpu: count(10), SocketsPerNode: count(3), CpusPerGpu: count(10),
		MemoryBasis: api.MemoryBasis(max(0, random.IntN(8)-4)), MemoryMib: int64(count(3)),
		Nodes: []string{"", "", "", "n[1-3]"}[random.IntN(4)],
	}
	for range random.IntN(3) {
		r.Gres = append(r.Gres, &api.GresRequest{
			Name: job.GPU, Type: []string{"", "", "a", "b"}[random.IntN(4)],
			Count: uint64(count(1) * uint32(min(1, random.IntN(10)))), Basis: api.GresBasis(random.IntN(4)),
		})
	}
	return &api.JobSpec{
		Resources: r,
		Queueing:  &api.Queueing{Partitions: []string{[]string{"bare", "bycpu", "bygpu"}[random.IntN(3)]}},
	}
}

// A job goes through a series of updates to random fields. After each, it must be what a submission of those fields
// would have made, or both must be refused alike.
func TestUpdatedJobIsAsIfSubmittedSo(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), testCluster()
	// min_nodes by itself also raises the maximum, so the two go together.
	groups := [][]string{
		{"resources.min_nodes", "resources.max_nodes"}, {"resources.tasks"}, {"resources.cpus_per_task"},
		{"resources.tasks_per_node"}, {"resources.tasks_per_gpu"}, {"resources.sockets_per_node"}, {"resources.cpus_per_gpu"},
		{"resources.memory_basis"}, {"resources.memory_mib"}, {"resources.nodes"}, {"resources.gres"},
		{"resources.gres.per_node"}, {"resources.gres.per_task"}, {"queueing.partitions"},
	}
	spec := &api.JobSpec{Resources: &api.Resources{}, Queueing: &api.Queueing{}}
	j, _, _ := New(spec, user, c)
	const rounds = 20_000
	accepted := 0
	for range rounds {
		req, next := &api.UpdateJobsRequest{Spec: randomSpec(random)}, proto.CloneOf(spec)
		for range 1 + random.IntN(6) {
			req.Fields = append(req.Fields, groups[random.IntN(len(groups))]...)
		}
		for _, path := range req.Fields {
			if err := setField(next, req.Spec, path); err != nil {
				t.Fatal(err)
			}
		}
		want, _, wantErr := New(next, user, c)
		got, _, err := Update(j, req, user, c)
		if told(err) != told(wantErr) || !proto.Equal(got.GetResources(), want.GetResources()) {
			t.Fatalf("%v\nupdated with %v\ngot  %v, %s\nwant %v, %s", spec, req, got, told(err), want, told(wantErr))
		}
		if err == nil {
			accepted++
			j, spec = got, next
			checkAdmitted(t, j)
		}
	}
	if accepted < rounds/4 || accepted > rounds*9/10 {
		t.Errorf("%d of %d updates were accepted, which tests too little of one outcome", accepted, rounds)
	}
}

// checkAdmitted checks what the rest of the system takes for granted of any job's resources.
func checkAdmitted(t *testing.T, j *api.Job) {
	t.Helper()
	r := j.Resources
	size, gpus := job.SizeOf(r), job.CountGres(r, job.GPU)
	switch {
	case r.MemoryBasis == api.MemoryBasis_MEMORY_UNSTATED && (r.MemoryMib != 0 || j.Queueing.Partitions[0] != "bare"):
		t.Fatalf("%v in %v has no memory limit", r, j.Queueing.Partitions)
	case r.MemoryBasis == api.MemoryBasis_MEMORY_PER_GPU && size.GPUs == 0:
		t.Fatalf("%v has memory for each GPU, and no GPU", r)
	case r.MemoryMib > 0 && job.Requested(r).Get(job.TresMemory) < r.MemoryMib:
		t.Fatalf("%v is counted as %v", r, job.Requested(r))
	case r.MinNodes > cmp.Or(r.MaxNodes, r.MinNodes) || r.Tasks > 0 && r.Tasks < r.MinNodes:
		t.Fatalf("the counts of %v disagree", r)
	case gpus.Total > 0 && size.GPUs != gpus.Total && size.Nodes <= uint64(cmp.Or(r.MaxNodes, maxCount)):
		t.Fatalf("%v comes to %d GPUs", r, size.GPUs)
	}
}
