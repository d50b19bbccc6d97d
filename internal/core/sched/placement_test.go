package sched

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

func twoBlocks() *api.Topology {
	return &api.Topology{Blocks: []*api.Block{{Nodes: "n[1,3,5]"}, {Nodes: "n[2,4,6]"}}, BlockSizes: []uint32{3, 6}}
}

// besideSockets puts a node's GPUs beside its sockets in turn.
func besideSockets(n *api.NodeSpec) {
	for _, g := range n.Gres {
		for i := range int(g.Count) {
			g.Devices = append(g.Devices, &api.Device{Cpus: node.SocketCPUs(n.Layout, i%int(n.Layout.Sockets))})
		}
	}
}

// drawPlacement may give a cluster shared CPUs, cores for the system and a cap on each socket.
func drawPlacement(t *rapid.T, cfg *api.Config) {
	sharing := rapid.Bool().Draw(t, "shares CPUs")
	for _, p := range cfg.Partitions {
		if sharing {
			p.JobsPerCpu, p.ForceSharing = pick[uint32](t, "jobs per CPU", 2, 3), rapid.Bool().Draw(t, "forced")
		}
		p.MaxCpusPerSocket = pick[uint32](t, "per socket", 0, 0, 0, 0, 0, 0, 0, 4)
	}
	for _, n := range cfg.Nodes {
		besideSockets(n)
		if rarely(t, "CoreSpecCount") {
			n.ReservedCores = 2
		} else if rarely(t, "CpuSpecList") {
			n.ReservedCpus = bitset.Of(0)
		}
	}
}

// drawPlacing may add to a request one of the options that say which CPUs and nodes it has.
func drawPlacing(t *rapid.T, r *api.Resources) {
	switch pick(t, "placing", "", "", "", "", "", "shares", "shares", "shares", "binds", "cores", "threads", "topo", "segment") {
	case "shares":
		r.Sharing = api.Sharing_SHARING_OVERSUBSCRIBE
	case "binds":
		r.GresBinding = api.Choice_YES
		if len(r.Gres) == 0 {
			r.Gres = []*api.GresRequest{{Name: job.GPU, Count: pick[uint64](t, "bound GPUs", 1, 2)}}
		}
	case "cores":
		r.CoreSpec = new(pick[uint32](t, "core-spec", 1, 0))
	case "threads":
		r.ThreadSpec = 1
	case "topo":
		r.Sharing = api.Sharing_SHARING_EXCLUSIVE_TOPO
	case "segment":
		r.Segment, r.MinNodes, r.MaxNodes, r.Tasks = 2, 4, 4, 0
	}
}

// checkCPUs checks that no CPU has more jobs than any of them allows, and no socket more of a partition's than that allows.
func (w *world) checkCPUs() {
	type place struct {
		node string
		cpu  int
	}
	holders := map[place][]*api.Allocation{}
	for _, j := range w.in(api.JobState_RUNNING) {
		hold := func(n *nodeState, cpus bitset.Set) {
			for cpu := range cpus.All() {
				holders[place{n.spec.Name, cpu}] = append(holders[place{n.spec.Name, cpu}], j.Allocation)
			}
		}
		for _, share := range j.Allocation.Shares {
			hold(w.byName[share.Node], job.HeldCPUs(share))
		}
		for i := range w.setOf(j.Allocation.TransitNodes).All() {
			hold(w.nodeStates[i], w.nodeStates[i].cpus)
		}
	}
	inSocket := map[*partition]map[place]uint32{}
	for at, all := range holders {
		for _, p := range w.partitions {
			in := func(a *api.Allocation) bool {
				return a.Partition == p.Name && w.setOf(a.Nodes).Has(w.byName[at.node].index)
			}
			if p.MaxCpusPerSocket == 0 || !slices.ContainsFunc(all, in) || !w.byName[at.node].cpus.Has(at.cpu) {
				continue
			}
			if inSocket[p] == nil {
				inSocket[p] = map[place]uint32{}
			}
			socket := place{at.node, node.SocketOf(w.nodes[at.node].Spec.Layout, at.cpu)}
			if inSocket[p][socket]++; inSocket[p][socket] > p.MaxCpusPerSocket && !w.preempts() {
				w.t.Fatalf("partition %s has too much of socket %v: %v", p.Name, socket, w.all())
			}
		}
		for _, a := range all {
			if len(all) > int(max(1, a.JobsPerCpu)) {
				w.t.Fatalf("CPU %v has %d jobs: %v", at, len(all), all)
			}
		}
	}
}

// checkPlacing checks a job against the options of drawPlacing.
func (w *world) checkPlacing(j *api.Job, need func(ok bool, what string)) {
	r, a, p := j.Resources, j.Allocation, w.partitions[j.Allocation.Partition]
	need(a.JobsPerCpu == 0 || a.JobsPerCpu == p.JobsPerCpu && (p.ForceSharing || r.Sharing == api.Sharing_SHARING_OVERSUBSCRIBE),
		"sharing")
	inBlock := map[uint32]uint32{}
	for _, share := range a.Shares {
		spec, cpus := w.nodes[share.Node].Spec, bitset.Set(share.Cpus)
		inBlock[share.Block]++
		if job.SparesCPUs(r) {
			spared := int(r.GetCoreSpec()*spec.Layout.ThreadsPerCore + r.ThreadSpec)
			need(cpus.Count() == node.CPUs(spec.Layout)-spared, "CPUs left to the system")
		} else {
			need(node.JobCPUSet(spec).Contains(cpus), "CPUs of the system's")
		}
		var near bitset.Set
		for _, g := range share.Gres {
			for _, index := range g.Indexes {
				near = near.Union(node.UnitOf(spec, job.GPU, int(index)).Device.GetCpus())
			}
		}
		need(r.GresBinding != api.Choice_YES || share.Whole || near.Contains(cpus), "CPUs beside the GPUs")
	}
	for block, nodes := range inBlock {
		need(block == 0 || r.Segment == 0 || nodes%r.Segment == 0, "segments")
	}
	if nodes := w.setOf(a.Nodes); a.Sharing == api.Sharing_SHARING_EXCLUSIVE_TOPO && p.network != nil {
		// Only n1 is ever drained or reserved.
		need(nodes.Union(w.setOf(a.TransitNodes+",n1")).Contains(p.network.Leaves(nodes)), "block")
	}
}

func (w *world) cpusOf(id uint32) string {
	return bitset.Set(w.jobs[id].Allocation.Shares[0].Cpus).String()
}

func (w *world) wantHindrance(id uint32, want api.Hindrance) {
	w.t.Helper()
	nodes := Explain(id, w.turn).Nodes
	if !slices.ContainsFunc(nodes, func(c *api.NodeCount) bool { return c.Hindrance == want }) {
		w.t.Fatalf("job %d: got %v, want %v", id, nodes, want)
	}
}

func TestJobsThatNameNoMemoryShareCPUs(t *testing.T) {
	cfg := cluster(2)
	cfg.Partitions[0].JobsPerCpu, cfg.Partitions[0].ForceSharing = 2, true
	w := newWorld(t, cfg)
	for _, where := range []string{"n1", "n2", "n1", "n2", job.ReasonResources} {
		w.want(w.submit(&api.Resources{CpusPerTask: 16}, hour), where)
	}
	w.wantHindrance(w.lastID, api.Hindrance_HINDRANCE_CPUS)
	w.end(1)
	w.plan()
	w.want(w.lastID, "n1")
}

func TestJoiningACPUDelaysNoReservedStart(t *testing.T) {
	cfg := cluster(1)
	cfg.Partitions[0].JobsPerCpu = 2
	w := newWorld(t, cfg)
	sharing := &api.Resources{CpusPerTask: 16, Sharing: api.Sharing_SHARING_OVERSUBSCRIBE}
	w.want(w.submit(sharing, hour), "n1")
	w.want(w.submit(whole(1), hour), job.ReasonResources)
	w.want(w.submit(sharing, 2*hour), job.ReasonPriority)
	w.want(w.submit(sharing, hour), "n1")
}

func TestSuspendedJobsResumeOnTheCPUsThatTheyShared(t *testing.T) {
	cfg := cluster(1)
	cfg.Partitions[0].JobsPerCpu, cfg.Partitions[0].ForceSharing = 2, true
	cfg.Partitions = append(cfg.Partitions, &api.Partition{Name: "urgent", Nodes: "n1", MaxTime: -1, PriorityTier: 2})
	cfg.Scheduling.PreemptType, cfg.Scheduling.PreemptMode = api.PreemptType_PREEMPT_BY_PARTITION, api.PreemptMode_PREEMPT_SUSPEND
	w := newWorld(t, cfg)
	all := &api.Resources{CpusPerTask: 16, MemoryBasis: api.MemoryBasis_MEMORY_PER_NODE, MemoryMib: 100}
	first, second := w.submit(all, hour), w.submit(all, hour)
	urgent := w.submit(all, hour, inPartition("urgent"))
	w.plan()
	w.want(first, "suspended")
	w.want(second, "suspended")
	w.want(urgent, "n1")
	w.end(urgent)
	w.plan()
	w.want(first, "n1")
	w.want(second, "n1")
}

func TestABoundJobWaitsForCPUsBesideAFreeGPU(t *testing.T) {
	cfg := cluster(1)
	cfg.Nodes[0].Gres = []*api.Gres{{Name: job.GPU, Count: 2}}
	besideSockets(cfg.Nodes[0])
	w := newWorld(t, cfg)
	bound := &api.Resources{CpusPerTask: 4, GresBinding: api.Choice_YES, Gres: []*api.GresRequest{{Name: job.GPU, Count: 1}}}
	filler, first, second := w.submit(&api.Resources{CpusPerTask: 6}, hour), w.submit(bound, hour), w.submit(bound, hour)
	if got := w.cpusOf(first); got != "8-11" {
		t.Errorf("the first has CPUs %s", got)
	}
	w.want(second, job.ReasonResources)
	w.wantHindrance(second, api.Hindrance_HINDRANCE_SOCKET)
	w.end(filler)
	w.plan()
	if got := w.cpusOf(second); got != "0-3" {
		t.Errorf("the second has CPUs %s", got)
	}
}

func TestWaitingForABlockIsExplained(t *testing.T) {
	cfg := cluster(6)
	cfg.Topologies = []*api.Topology{twoBlocks()}
	w := newWorld(t, cfg)
	w.submit(whole(2), hour)
	w.submit(whole(2), hour)
	pair := w.submit(whole(2), hour)
	w.want(pair, reasonTopology)
	if cause := w.standing(pair).Cause; !strings.Contains(cause, "2 nodes have room for it, but not in one block") {
		t.Errorf("the cause is %q", cause)
	}
	w.end(pair)
	alone := w.submit(&api.Resources{Sharing: api.Sharing_SHARING_EXCLUSIVE_TOPO}, hour)
	w.want(alone, job.ReasonResources)
	w.wantHindrance(alone, api.Hindrance_HINDRANCE_NEIGHBOURS)
}
