package sched

import (
	"fmt"
	"testing"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

func gpuCluster(nodes int, gpus uint64) *api.Config {
	cfg := cluster(nodes)
	for _, spec := range cfg.Nodes {
		spec.Gres = []*api.Gres{{Name: job.GPU, Count: gpus}}
	}
	return cfg
}

func percentOfGPU(percent uint32) *api.Resources {
	g := &api.GresRequest{Name: job.GPU, Count: 1}
	if percent < 100 {
		g.Fraction = &api.GpuFraction{Billionths: percent * (job.WholeGPU / 100)}
	}
	return &api.Resources{Gres: []*api.GresRequest{g}}
}

func (w *world) wantGPU(id uint32, want string) {
	w.t.Helper()
	got := "none"
	if a := w.jobs[id].Allocation; a != nil {
		got = fmt.Sprint(a.Nodes, a.Shares[0].Gres[0].Indexes)
	}
	if got != want {
		w.t.Fatalf("job %d: got %s, want %s", id, got, want)
	}
}

func TestFractionsPackOntoFewGPUs(t *testing.T) {
	w := newWorld(t, gpuCluster(2, 2))
	first, second := w.submit(percentOfGPU(100), 600), w.submit(percentOfGPU(100), 600)
	w.wantGPU(w.submit(percentOfGPU(50), 600), "n2[0]")
	w.wantGPU(w.submit(percentOfGPU(70), 600), "n2[1]")
	w.end(first)
	w.end(second)
	w.wantGPU(w.submit(percentOfGPU(25), 600), "n2[1]")
	w.wantGPU(w.submit(percentOfGPU(50), 600), "n2[0]")
	w.wantGPU(w.submit(percentOfGPU(10), 600), "n1[0]")
	w.wantGPU(w.submit(percentOfGPU(100), 600), "n1[1]")
	w.wantGPU(w.submit(percentOfGPU(100), 600), "none")
}

func TestFractionsDoNotStarveLargerRequests(t *testing.T) {
	for _, percent := range []uint32{100, 75} {
		w := newWorld(t, gpuCluster(1, 1))
		w.submit(percentOfGPU(25), 1200)
		w.submit(percentOfGPU(25), 600)
		large := w.submit(percentOfGPU(percent), 600)
		w.wantGPU(w.submit(percentOfGPU(25), 3000), "none")
		w.wantGPU(w.submit(percentOfGPU(25), 300), "n1[0]")
		w.sleep(map[uint32]int64{100: 1200, 75: 600}[percent] - 1)
		w.wantGPU(large, "none")
		w.sleep(1)
		w.wantGPU(large, "n1[0]")
	}
}

func TestWhatGoesWithEachGPU(t *testing.T) {
	cfg := gpuCluster(2, 4)
	w := newWorld(t, cfg)
	exclusive := percentOfGPU(100)
	exclusive.Sharing = api.Sharing_SHARING_EXCLUSIVE
	exclusive.MemoryBasis, exclusive.MemoryMib = api.MemoryBasis_MEMORY_PER_GPU, 500
	id := w.submit(exclusive, 60)
	if got := job.Held(w.jobs[id]); got.Get(job.TresGPU) != 4 || got.Get(job.TresMemory) != 2000 {
		t.Errorf("a whole node comes to %v", got)
	}
	perSocket := percentOfGPU(100)
	perSocket.Gres[0].Basis, perSocket.SocketsPerNode, perSocket.CpusPerTask = api.GresBasis_GRES_PER_SOCKET, 1, 16
	id = w.submit(perSocket, 60)
	if got := job.Held(w.jobs[id]); got.Get(job.TresGPU) != 2 {
		t.Errorf("a task over two sockets comes to %v", got)
	}
}
