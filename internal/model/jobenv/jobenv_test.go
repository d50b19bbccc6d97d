package jobenv

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

func testJob(r *api.Resources) *api.Job {
	j := &api.Job{Id: 8, Name: "new", Resources: r, Allocation: &api.Allocation{Nodes: "n[0-2]"}}
	for i, cpus := range []int{4, 4, 1} {
		j.Allocation.Shares = append(j.Allocation.Shares, &api.Share{
			Node: "n" + number(i), Layout: &api.Layout{Sockets: 1, CoresPerSocket: 4, ThreadsPerCore: 1},
			Cpus: bitset.Range(0, cpus), UsableCpus: uint32(cpus), Tasks: uint32(cpus),
		})
	}
	return j
}

// expect takes NAME=value for a variable that must be set once, and NAME for one that must not be.
func expect(t *testing.T, env Env, wants ...string) {
	t.Helper()
	for _, want := range wants {
		got := env.Without(func(name string) bool { return name != nameOf(want) })
		if set := strings.Contains(want, "="); set && !slices.Equal(got, Env{want}) || !set && len(got) > 0 {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestShellIsToldItsAllocation(t *testing.T) {
	j := testJob(&api.Resources{
		Tasks: 7, Distribution: &api.Distribution{Sockets: api.DistributionMethod_DISTRIBUTE_BLOCK},
		MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 512,
	})
	env := ForShell([]string{"PATH=/usr/bin", "SLURM_CPU_BIND=verbose"},
		[]*api.Job{j, testJob(nil)}, Cluster{Home: "/state", Bin: "/links"})
	expect(t, env, "PATH=/links:/usr/bin", "SLUICE_HOME=/state", "SLURM_CPU_BIND=verbose", "SLURM_JOB_ID=8", "SLURM_HET_SIZE=2",
		"SLURM_NTASKS", "SLURM_NTASKS_HET_GROUP_0=7", "SLURM_NTASKS_PACK_GROUP_0=7",
		"SLURM_TASKS_PER_NODE_HET_GROUP_1=4(x2),1", "SLURM_NTASKS_HET_GROUP_1", "SLURM_STEP_ID", "SLURM_PROCID")
	expect(t, ForShell(env, []*api.Job{j}, Cluster{Bin: "/links"}),
		"PATH=/links:/usr/bin", "SLURM_HET_SIZE", "SLURM_PACK_SIZE", "SLURM_JOB_ID_HET_GROUP_0",
		"SLURM_JOB_CPUS_PER_NODE=4(x2),1",
		"SLURM_TASKS_PER_NODE=3(x2),1", "SLURM_NTASKS=7", "SLURM_DISTRIBUTION=block:block", "SLURM_MEM_PER_NODE=512")
}

func TestNewJobIsFreeOfItsParent(t *testing.T) {
	parent := Env{
		"SLURM_JOB_ID=7", "SLURM_STEP_ID=3", "SLURM_NTASKS=64",
		"SLURM_MEM_PER_CPU=9", "SLURM_CPUS_PER_TASK=4", "SLURM_ARRAY_TASK_ID=2",
		"SLURM_CPU_BIND=quiet,mask_cpu:0xF0", "SLURM_CPU_BIND_TYPE=mask_cpu:",
		"CUDA_VISIBLE_DEVICES=3", "SLURM_TIME_FORMAT=relative", "TMPDIR=/scratch",
	}
	n := Node{Job: testJob(nil), Launch: &hostpb.NodeLaunch{
		Spec:  &hostpb.StepSpec{Kind: hostpb.StepKind_STEP_BATCH},
		Share: &hostpb.StepShare{Node: "n0", Tasks: []uint32{0}}, World: &hostpb.StepWorld{},
	}}
	expect(t, n.Shared(parent), "SLURM_JOB_ID=8", "SLURM_STEP_ID", "SLURM_NTASKS",
		"SLURM_MEM_PER_CPU", "SLURM_CPUS_PER_TASK", "SLURM_ARRAY_TASK_ID",
		"SLURM_CPU_BIND", "SLURM_CPU_BIND_TYPE", "CUDA_VISIBLE_DEVICES", "SLURM_TIME_FORMAT=relative", "TMPDIR=/scratch")
}

func TestRanksRunThroughTheWorld(t *testing.T) {
	n := Node{Job: testJob(nil), Launch: &hostpb.NodeLaunch{
		Spec: &hostpb.StepSpec{Resources: &api.Resources{MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 5}},
		Step: &api.Step{Id: 2}, Share: &hostpb.StepShare{Node: "n1", Tasks: []uint32{0, 2}}, Node: 1,
		World: &hostpb.StepWorld{Nodes: []string{"g1", "n1", "n2"}, NodeOfRank: []uint32{0, 1, 2, 1}, FirstNode: 1, FirstRank: 1},
	}}
	inherited := Env{"SLURM_JOB_ID=8", "SLURM_NTASKS=9", "SLURM_MEM_PER_CPU=9"}
	expect(t, n.Shared(inherited).With(n.Task(1)), "SLURM_PROCID=3", "SLURM_LOCALID=1",
		"SLURM_NODEID=1", "SLURM_GTIDS=1,3", "SLURM_NTASKS=4",
		"SLURM_STEP_ID=2", "SLURM_STEP_NODELIST=g1,n[1-2]", "SLURM_STEP_TASKS_PER_NODE=1,2,1",
		"SLURM_MEM_PER_NODE=5", "SLURM_MEM_PER_CPU")
	n.Launch.Spec.PreserveEnv = true
	expect(t, n.Shared(inherited), "SLURM_NTASKS=9", "SLURM_STEP_NUM_TASKS=4")
}
