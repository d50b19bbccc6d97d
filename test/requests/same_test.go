// Package requests checks that a job means the same whichever way it reaches the cluster.
package requests

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/test/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// request is one job, as each of the three ways spells it.
type request struct {
	options, keys []string
	spec          *api.JobSpec
}

func (r *request) add(option, key string, value any) {
	r.options = append(r.options, fmt.Sprint(option, value))
	r.keys = append(r.keys, fmt.Sprint(key, value))
}

func pick[T any](random *rand.Rand, values ...T) T { return values[random.IntN(len(values))] }

func randomRequest(random *rand.Rand) *request {
	partition, res := pick(random, "bare", "bycpu", "bygpu"), &api.Resources{}
	r := &request{spec: &api.JobSpec{Resources: res, Queueing: &api.Queueing{Partitions: []string{partition}}}}
	r.add("--partition=", "Partition=", partition)
	// count gives a field a value one time in n.
	count := func(n int, field *uint32, option, key string) {
		if random.IntN(n) == 0 {
			*field = pick[uint32](random, 1, 2, 2, 3, 4)
			r.add(option, key, *field)
		}
	}
	count(2, &res.Tasks, "--ntasks=", "NumTasks=")
	count(5, &res.CpusPerTask, "--cpus-per-task=", "CPUsPerTask=")
	count(5, &res.TasksPerNode, "--ntasks-per-node=", "TasksPerNode=")
	count(8, &res.CpusPerGpu, "--cpus-per-gpu=", "CpusPerTres=gres/gpu:")
	count(2, &res.MinNodes, "--nodes=", "NumNodes=")
	res.MaxNodes = res.MinNodes
	if res.MinNodes > 0 && random.IntN(3) == 0 {
		res.MaxNodes = pick[uint32](random, 2, 4)
		r.add("--nodes=", "NumNodes=", fmt.Sprint(res.MinNodes, "-", res.MaxNodes))
	}

	gpus := func(n int, basis api.GresBasis, option, key string) bool {
		if random.IntN(n) != 0 {
			return false
		}
		g := &api.GresRequest{Name: "gpu", Type: pick(random, "", "", "", "a100", "h100"), Basis: basis}
		g.Count = pick[uint64](random, 1, 1, 2, 2, 3, 4)
		res.Gres = append(res.Gres, g)
		r.add(option, key, strings.TrimPrefix(fmt.Sprint(g.Type, ":", g.Count), ":"))
		return true
	}
	if !gpus(2, api.GresBasis_GRES_PER_NODE, "--gres=gpu:", "Gres=gpu:") {
		r.keys = append(r.keys, "Gres=none")
	}
	if !gpus(4, api.GresBasis_GRES_PER_JOB, "--gpus=", "TresPerJob=gres/gpu:") {
		r.keys = append(r.keys, "TresPerJob=none")
	}
	gpus(3, api.GresBasis_GRES_PER_TASK, "--gpus-per-task=", "TresPerTask=gres/gpu:")
	if gpus(10, api.GresBasis_GRES_PER_SOCKET, "--gpus-per-socket=", "TresPerSocket=gres/gpu:") {
		count(1, &res.SocketsPerNode, "--sockets-per-node=", "SocketsPerNode=")
	}

	memory := func(basis api.MemoryBasis, option, key string) {
		res.MemoryBasis, res.MemoryMib = basis, pick[int64](random, 0, 50, 50, 2000)
		r.add(option, key, res.MemoryMib)
	}
	switch random.IntN(6) {
	case 0:
		memory(api.MemoryBasis_MEMORY_PER_NODE, "--mem=", "MinMemoryNode=")
	case 1:
		memory(api.MemoryBasis_MEMORY_PER_CPU, "--mem-per-cpu=", "MinMemoryCPU=")
	case 2:
		memory(api.MemoryBasis_MEMORY_PER_GPU, "--mem-per-gpu=", "MemPerTres=gres/gpu:")
	}
	return r
}

// cluster is an emulated cluster whose JSON API is called as the manual does it.
type cluster struct {
	*harness.Cluster
	t   *testing.T
	url string
}

// call returns the message of the refusal, if there is one.
func (c *cluster) call(procedure string, request, reply proto.Message) (refusal string) {
	c.t.Helper()
	body, err := protojson.Marshal(request)
	if err != nil {
		c.t.Fatal(err)
	}
	out := c.Run(`curl -sS --cacert sluice.pem -H @header "$1" --json "$2"`, c.url+"/sluice.v1.Sluice/"+procedure, string(body))
	var failure struct{ Code, Message string }
	if json.Unmarshal([]byte(out), &failure) == nil && failure.Code != "" {
		return failure.Message
	}
	if err := protojson.Unmarshal([]byte(out), reply); err != nil {
		c.t.Fatalf("%s: %v", out, err)
	}
	return ""
}

func (c *cluster) submit(spec *api.JobSpec, testOnly bool) (*api.SubmitResponse, string) {
	spec, reply := proto.CloneOf(spec), &api.SubmitResponse{}
	spec.Script, spec.Program, spec.Hold = []byte("#!/bin/sh\n"), &api.Program{WorkDir: c.Dir}, !testOnly
	return reply, c.call("Submit", &api.SubmitRequest{Jobs: []*api.JobSpec{spec}, TestOnly: testOnly}, reply)
}

func (c *cluster) resources(id string) *api.Resources {
	c.t.Helper()
	n, err := strconv.ParseUint(id, 10, 32)
	if err != nil {
		c.t.Fatal(err)
	}
	reply := &api.ListJobsResponse{}
	filter := &api.JobFilter{Jobs: []*api.JobRef{{Id: uint32(n)}}}
	if refusal := c.call("ListJobs", &api.ListJobsRequest{Filter: filter}, reply); refusal != "" {
		c.t.Fatal(refusal)
	}
	return reply.Jobs.Jobs[0].Resources
}

// firstForms are what a job is submitted as before it is updated. Each brings defaults or implied counts with it.
var firstForms = []string{"", "-p bycpu", "-p bygpu", "-p bygpu --gres=gpu:1", "-p bygpu --gpus=4 --gpus-per-node=2"}

func TestEveryWayGivesTheSameJob(t *testing.T) {
	harness.NeedPrograms(t, "curl")
	c := &cluster{Cluster: harness.Emulated(t, "test/requests/slurm.conf", "--api", "0"), t: t}
	c.url = c.Run(`export $(scontrol token); echo "Authorization: Bearer $SLURM_JWT" > header
		sluice api --certificate > sluice.pem; sluice api`)
	const sbatch, rounds = `sbatch --parsable --hold --wrap true `, 80
	random := rand.New(rand.NewPCG(1, 2))
	refused, placed := 0, 0
	for range rounds {
		r, first := randomRequest(random), pick(random, firstForms...)
		submitted, submitErr := c.Try(sbatch+`"$@"`, r.options...)
		updated := c.Run(sbatch + first)
		before := c.resources(updated)
		_, updateErr := c.Try(`scontrol update "$@"`, append([]string{"JobId=" + updated}, r.keys...)...)
		reply, refusal := c.submit(r.spec, false)

		story := fmt.Sprintf("%v, or %q and then %v\nsbatch: %v\nscontrol: %v\nAPI: %s",
			r.options, first, r.keys, submitErr, updateErr, refusal)
		if refusal != "" {
			refused++
			if !says(submitErr, refusal) || !says(updateErr, refusal) {
				t.Errorf("the verdicts differ: %s", story)
			} else if !proto.Equal(before, c.resources(updated)) {
				t.Errorf("a refused update changed the job: %s", story)
			}
			continue
		}
		if cmp.Or(submitErr, updateErr) != nil {
			t.Errorf("the verdicts differ: %s", story)
			continue
		}
		want := c.resources(fmt.Sprint(reply.Ids[0]))
		for _, id := range []string{submitted, updated} {
			if got := c.resources(id); !proto.Equal(got, want) {
				t.Errorf("job %s has %v\nand the API's has %v\n%s", id, got, want, story)
			}
		}
		// A job that is held may be too large for the cluster, and has no forecast.
		if trial, refusal := c.submit(r.spec, true); refusal == "" {
			placed++
			checkAllocation(t, trial.Forecasts[0], story)
		}
	}
	if refused < rounds/8 || placed < rounds/4 {
		t.Errorf("of %d jobs, %d were refused and %d placed: too few to tell", rounds, refused, placed)
	}
}

// says reports whether a command failed with that message.
func says(err error, message string) bool {
	return err != nil && strings.Contains(err.Error(), message)
}

func checkAllocation(t *testing.T, j *api.Job, story string) {
	t.Helper()
	for _, share := range j.Allocation.Shares {
		if share.MemoryMib <= 0 {
			t.Errorf("the job has no memory figure on %s: %s", share.Node, story)
		}
	}
	// What is requested is counted on the fewest nodes.
	held, requested := job.Held(j), job.Requested(j.Resources)
	if held.Get(job.TresNode) == requested.Get(job.TresNode) && held.Get(job.TresGPU) != requested.Get(job.TresGPU) {
		t.Errorf("the job requests %s and is allocated %s: %s", requested, held, story)
	}
}
