package state_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// TestNoGPUIsGivenOutPastItsWhole plays random histories in which jobs ask for whole GPUs and for parts of them in every way,
// while cards come and go, the configuration changes, jobs are preempted and the controller restarts.
func TestNoGPUIsGivenOutPastItsWhole(t *testing.T) {
	var seen gpuEvents
	for seed := *firstSeed; seed < *firstSeed+uint64(*histories/3); seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { newGPULab(t, seed, &seen).play() })
	}
	if t.Logf("%+v", seen); *histories >= 30 && min(seen.starts, seen.sharedCards, seen.preemptions, seen.renumbered) == 0 {
		t.Error("the histories leave something untried")
	}
}

type gpuEvents struct{ starts, sharedCards, preemptions, renumbered int }

// A gpuLab is two hosts, each with some of four cards.
type gpuLab struct {
	*cluster
	random  *rand.Rand
	seen    *gpuEvents
	preempt api.PreemptMode
}

// labMemory is the MiB of each card, by its number.
var labMemory = []int64{24576, 24576, 40960, 81559}

func labCard(host string, number int) *api.Gpu {
	return &api.Gpu{
		Type: []string{"rtx_4090", "rtx_4090", "a100", "h100"}[number], Uuid: fmt.Sprint("GPU-", host, number),
		Device: &api.Device{File: fmt.Sprint("/dev/nvidia", number), MemoryMib: labMemory[number]},
	}
}

func newGPULab(t *testing.T, seed uint64, seen *gpuEvents) *gpuLab {
	modes := []api.PreemptMode{api.PreemptMode_PREEMPT_REQUEUE, api.PreemptMode_PREEMPT_CANCEL, api.PreemptMode_PREEMPT_SUSPEND}
	l := &gpuLab{random: rand.New(rand.NewPCG(seed, 1)), seen: seen, preempt: modes[seed%3]}
	l.cluster = newCluster(t, l.config())
	l.plugIn("n0", 0b1111)
	l.plugIn("n1", 0b0011)
	return l
}

func oneOf[T any](l *gpuLab, choices ...T) T { return choices[l.random.IntN(len(choices))] }

func (l *gpuLab) config() *api.Config {
	cfg := testConfig(2)
	cfg.Scheduling.PreemptType, cfg.Scheduling.PreemptMode = api.PreemptType_PREEMPT_BY_PARTITION, l.preempt
	for _, spec := range cfg.Nodes {
		spec.Layout.CoresPerSocket, spec.DetectGpus = 16, l.random.IntN(4) > 0
		spec.Gres = []*api.Gres{{Name: job.Shard, Count: 12}}
		if !spec.DetectGpus {
			spec.Gres = append(spec.Gres, &api.Gres{Name: job.GPU, Type: oneOf(l, "", "rtx4090"), Count: 2})
		}
	}
	urgent := proto.CloneOf(cfg.Partitions[0])
	urgent.Name, urgent.Default, urgent.PriorityTier = "urgent", false, 2
	cfg.Partitions = append(cfg.Partitions, urgent)
	return cfg
}

// plugIn has a host's keeper find the cards whose bits are set.
func (l *gpuLab) plugIn(host string, cards int) {
	machine := &api.Machine{CpuIds: make([]uint32, 16), MemoryMib: 4000}
	for number := range labMemory {
		if cards>>number&1 == 1 {
			machine.Gpus = append(machine.Gpus, labCard(host, number))
		}
	}
	hello := &hostpb.Hello{Host: &api.Host{Name: host, Incarnation: "first", Machine: machine}}
	for _, id := range l.JobsOn(host) {
		hello.Runs = append(hello.Runs, &hostpb.RunId{JobId: id, Run: l.RunState(id).Run})
	}
	l.must(helloOf(hello))
	l.must(nodesCommand(&api.UpdateNodesRequest{Nodes: host, Action: api.NodeAction_NODE_UNDRAIN}))
}

func (l *gpuLab) submitOne() {
	part := func(billionths uint32) *api.GpuFraction { return &api.GpuFraction{Billionths: billionths} }
	memory := &api.GpuFraction{MemoryMib: oneOf[int64](l, 8192, 8193, 30000)}
	g := oneOf(l,
		&api.GresRequest{Name: job.GPU, Count: oneOf[uint64](l, 1, 1, 2)},
		&api.GresRequest{Name: job.GPU, Count: 1, Fraction: part(oneOf[uint32](l, 1e8, 25e7, 333333333, 5e8, 75e7))},
		&api.GresRequest{Name: job.GPU, Count: 1, Fraction: part(oneOf[uint32](l, 25e7, 5e8))},
		&api.GresRequest{Name: job.GPU, Count: oneOf[uint64](l, 1, 2), Fraction: memory},
		&api.GresRequest{Name: job.Shard, Count: oneOf[uint64](l, 1, 2)},
		&api.GresRequest{Name: job.MPS, Count: oneOf[uint64](l, 20, 50)})
	g.Basis = oneOf(l, api.GresBasis_GRES_PER_NODE, api.GresBasis_GRES_PER_JOB, api.GresBasis_GRES_PER_TASK)
	spec := batch()
	spec.Resources = &api.Resources{Gres: []*api.GresRequest{g}, Tasks: oneOf[uint32](l, 1, 1, 3)}
	if l.random.IntN(12) == 0 {
		spec.Resources.Sharing = api.Sharing_SHARING_EXCLUSIVE
	}
	spec.Queueing = &api.Queueing{Partitions: []string{oneOf(l, "all", "all", "all", "urgent")}}
	spec.Queueing.TimeLimit = oneOf[int64](l, 60, 600)
	_, _ = l.apply(submitCommand(1000, spec)) // the cards that are there now may be too few or too small
}

// start commits a plan. One that was made from the present state must not have a start that the ledger then drops.
func (l *gpuLab) start(plan *storepb.Plan, fresh bool) {
	l.must(planCommand(plan))
	l.seen.preemptions += len(plan.Preemptions)
	for _, start := range plan.Starts {
		if l.seen.starts++; fresh && !job.Active(l.Job(start.JobId)) {
			l.t.Fatalf("the scheduler planned a start that does not fit: %v", start)
		}
	}
}

func (l *gpuLab) endSome() {
	for _, j := range l.Allocated() {
		if j.Completing || l.random.IntN(4) == 0 {
			l.end(fmt.Sprint(j.Id), api.JobState_COMPLETED)
		}
	}
}

func (l *gpuLab) play() {
	for range 80 {
		stale := l.plan()
		switch l.random.IntN(10) {
		case 0:
			l.plugIn(oneOf(l, "n0", "n1"), l.random.IntN(16))
		case 1:
			_, _ = l.apply(configureCommand(l.config())) // it is refused if it changes a busy node
		case 2:
			l.restart()
		case 3, 4:
			l.clock += 10
			l.endSome()
		default:
			l.submitOne()
		}
		if l.random.IntN(3) == 0 {
			l.start(stale, false)
		} else {
			l.start(l.plan(), true)
		}
		l.check()
	}
}

// check counts each card by its UUID, and in MiB too, which no rounding touches.
func (l *gpuLab) check() {
	billionths, mib, holders := map[string]int64{}, map[string]int64{}, map[string][]uint32{}
	for _, j := range l.Allocated() {
		asked := job.Gres(j.Resources)[0]
		var got uint64
		for _, share := range j.Allocation.Shares {
			for _, g := range share.Gres {
				if g.Name == job.GPU && len(g.Devices) != int(g.Count) {
					l.t.Fatalf("job %d has a GPU that is no card: %v", j.Id, g)
				}
				for at, d := range g.Devices {
					number := int(d.Uuid[len(d.Uuid)-1] - '0')
					times := timesMet(asked, g, labMemory[number])
					got += times
					billionths[d.Uuid] += int64(job.HeldOfEach(g))
					mib[d.Uuid] += asked.Fraction.GetMemoryMib() * int64(times)
					holders[d.Uuid] = append(holders[d.Uuid], j.Id)
					if billionths[d.Uuid] > job.WholeGPU || mib[d.Uuid] > labMemory[number] {
						l.t.Fatalf("jobs %v hold %d billionths and %d MiB of %s",
							holders[d.Uuid], billionths[d.Uuid], mib[d.Uuid], d.Uuid)
					}
					if asked.Fraction == nil && g.Billionths != 0 {
						l.t.Fatalf("job %d asked for a whole GPU and has %v", j.Id, g)
					}
					l.note(share.Node, g.Indexes[at], d, len(holders[d.Uuid]))
				}
			}
		}
		size := job.SizeOf(j.Resources)
		if size.Nodes = uint64(len(j.Allocation.Shares)); got < size.Units(j.Resources, asked) {
			l.t.Fatalf("job %d asked for %v and got %v", j.Id, j.Resources, j.Allocation)
		}
	}
}

// timesMet is how many of the GPUs that are asked for one of g's cards stands for.
func timesMet(asked *api.GresRequest, g *api.GresShare, mib int64) uint64 {
	if asked.Fraction == nil {
		return 1
	}
	switch each := job.Billionths(asked.Fraction, &api.GpuSize{MemoryMib: mib, Shards: g.Size.GetShards()}); {
	case each == 0 || each > job.HeldOfEach(g):
		return 0
	case job.Stacks(asked):
		return uint64(job.HeldOfEach(g) / each)
	}
	return 1
}

func (l *gpuLab) note(name string, index uint32, d *api.Device, holders int) {
	var now []string
	for _, g := range l.Node(name).Spec.Gres {
		for _, device := range g.Devices {
			now = append(now, device.Uuid)
		}
	}
	if at := slices.Index(now, d.Uuid); at >= 0 && at != int(index) {
		l.seen.renumbered++
	}
	if holders > 1 {
		l.seen.sharedCards++
	}
}
