package job

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"

	"github.com/sluice-hpc/sluice/api"
)

// These requests are as release 0.1.0 stored them: the counts that their GPUs imply are not filled in.
func TestOptionsDescribeTheSameGPUs(t *testing.T) {
	const (
		twoOnNode  = ` gres {name: "gpu" count: 2}`
		onePerTask = ` gres {name: "gpu" count: 1 basis: GRES_PER_TASK}`
	)
	for request, want := range map[string]string{
		"min_nodes: 1 tasks: 2" + twoOnNode + onePerTask:                        "cpu=2,node=1,billing=2,gres/gpu=2",
		"min_nodes: 1 tasks: 1" + twoOnNode + onePerTask:                        "cpu=1,node=1,billing=1,gres/gpu=2",
		"min_nodes: 2" + twoOnNode + onePerTask:                                 "cpu=4,node=2,billing=4,gres/gpu=4",
		"tasks: 3" + twoOnNode + onePerTask:                                     "cpu=3,node=2,billing=3,gres/gpu=4",
		"tasks: 8 tasks_per_gpu: 2" + twoOnNode:                                 "cpu=8,node=2,billing=8,gres/gpu=4",
		`gres {name: "gpu" count: 3 basis: GRES_PER_JOB}` + twoOnNode:           "cpu=2,node=2,billing=2,gres/gpu=4",
		`gres {name: "gpu" count: 3 basis: GRES_PER_JOB}` + onePerTask:          "cpu=3,node=1,billing=3,gres/gpu=3",
		`gres {name: "gpu" type: "a" count: 2 basis: GRES_PER_JOB}` + twoOnNode: "cpu=1,node=1,billing=1,gres/gpu=2,gres/gpu:a=2",
		"memory_basis: MEMORY_PER_GPU memory_mib: 50":                           "cpu=1,mem=50M,node=1,billing=1",
	} {
		r := &api.Resources{}
		if err := prototext.Unmarshal([]byte(request), r); err != nil {
			t.Fatal(err)
		}
		if got := Requested(r).String(); got != want {
			t.Errorf("%s: got %s, want %s", request, got, want)
		}
	}
}

func TestSizesDoNotWrapAround(t *testing.T) {
	r := &api.Resources{
		MinNodes: 1 << 31, TasksPerNode: 1 << 31, CpusPerTask: 4, MemoryBasis: api.MemoryBasis_MEMORY_PER_CPU, MemoryMib: 1 << 30,
		Gres: []*api.GresRequest{{Name: GPU, Count: 1 << 63}},
	}
	for _, name := range []string{TresCPU, TresMemory, TresGPU} {
		if got := Requested(r).Get(name); got != Countless {
			t.Errorf("%s: got %d", name, got)
		}
	}
}
