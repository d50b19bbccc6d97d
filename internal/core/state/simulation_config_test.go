package state_test

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// The simulation's hardware, the changes to it, and the promise that none is given out twice.

const license = "matlab"

// gpus has two GPUs of each type.
func gpus(types ...string) (list []*api.Gres) {
	for _, typ := range types {
		devices := []*api.Device{{File: "/dev/" + typ + "0"}, {File: "/dev/" + typ + "1"}}
		list = append(list, &api.Gres{Name: "gpu", Type: typ, Count: 2, Devices: devices})
	}
	return list
}

// ampleConfig has all that any other configuration of a history has, so every job that was ever admitted can run on it.
func (w *world) ampleConfig() *api.Config {
	cfg := testConfig(simulatedHosts)
	cfg.GresTypes, cfg.Licenses = []string{"gpu"}, []*api.Count{{Name: license, Count: 4}}
	cfg.Accounting = &api.AccountingPolicy{EnforceLimits: true, Tres: []string{"gres/gpu"}}
	cfg.Scheduling.Backfill = w.backfill
	for _, spec := range cfg.Nodes {
		spec.Gres = gpus("a100", "v100")
	}
	urgent := proto.CloneOf(cfg.Partitions[0])
	urgent.Name, urgent.Default, urgent.PriorityTier = "urgent", false, 2
	cfg.Partitions = append(cfg.Partitions, urgent)
	if w.preemptMode != nil {
		cfg.Scheduling.PreemptType, cfg.Scheduling.PreemptMode = api.PreemptType_PREEMPT_BY_PARTITION, *w.preemptMode
		cfg.Partitions[0].GraceTime = w.graceTime
	}
	return cfg
}

// reconfigure changes one thing in the configuration.
func (w *world) reconfigure() {
	cfg := proto.CloneOf(w.Config())
	spec := pick(w, cfg.Nodes...)
	switch w.random.IntN(8) {
	case 0:
		spec.Gres = pick(w, gpus(), gpus(""), gpus("a100"), gpus("v100"), gpus("v100", "a100"), gpus("a100", "v100"))
	case 1:
		spec.MemoryMib = pick[int64](w, 2000, 4000)
	case 2:
		spec.Layout.CoresPerSocket = pick[uint32](w, 2, 4)
	case 3:
		cfg.Licenses[0].Count = pick[uint64](w, 1, 2, 4)
	case 4:
		cfg.Jobs.KillInvalidDependents = !cfg.Jobs.KillInvalidDependents
	case 5:
		cfg.Partitions = slices.DeleteFunc(cfg.Partitions, func(p *api.Partition) bool { return p.Name == "urgent" })
	case 6:
		removeNode(cfg, spec)
	case 7:
		cfg = w.ampleConfig()
	}
	w.request(configureCommand(cfg), nil)
}

func removeNode(cfg *api.Config, gone *api.NodeSpec) {
	if len(cfg.Nodes) == 1 {
		return
	}
	cfg.Nodes = slices.DeleteFunc(cfg.Nodes, func(spec *api.NodeSpec) bool { return spec == gone })
	for _, p := range cfg.Partitions {
		names, _ := hostlist.Expand(p.Nodes)
		p.Nodes = hostlist.Fold(slices.DeleteFunc(names, func(name string) bool { return name == gone.Name }))
	}
}

func (w *world) changePartition() {
	verb := pick(w, api.ChangeVerb_CREATE, api.ChangeVerb_UPDATE, api.ChangeVerb_UPDATE, api.ChangeVerb_DELETE)
	p := w.ampleConfig().Partitions[1]
	p.Nodes = pick(w, "ALL", "n0", "n[1-2]")
	p.State = pick(w, api.PartitionState_PARTITION_UP, api.PartitionState_PARTITION_UP, api.PartitionState_PARTITION_DOWN)
	w.request(simple(root, func(by admit.Actor) *admit.Request {
		change := admit.PartitionChange{Verb: verb, Partition: proto.CloneOf(p)}
		return admit.ChangePartitions(admit.NewCall(by, "partition", p), change)
	}), nil)
}

// mendConfig reports whether the ample configuration is in force. It is refused while jobs run on other hardware.
func (w *world) mendConfig() bool {
	_, err := w.apply(configureCommand(w.ampleConfig()))
	if err != nil && !fault.Is(err, fault.NodesBusy) {
		w.noError(err)
	}
	// A partition that was closed outlasts a reconfiguration.
	if p := w.ampleConfig().Partitions[1]; err == nil && w.Partition(p.Name).GetClosedByOperator() {
		w.must(simple(root, func(by admit.Actor) *admit.Request {
			change := admit.PartitionChange{Verb: api.ChangeVerb_UPDATE, Partition: proto.CloneOf(p)}
			return admit.ChangePartitions(admit.NewCall(by, "partition", p), change)
		}))
	}
	return err == nil
}

// addHardware has a job ask for GPUs, memory or licences.
func (w *world) addHardware(r *api.Resources) {
	if w.chance(3) {
		r.Gres = []*api.GresRequest{{Name: "gpu", Type: pick(w, "", "", "a100", "v100"), Count: pick[uint64](w, 1, 1, 2)}}
	}
	if w.chance(3) {
		r.MemoryBasis, r.MemoryMib = api.MemoryBasis_MEMORY_PER_NODE, pick[int64](w, 500, 1500, 3000)
	}
	if w.chance(4) {
		r.Licenses = []*api.Count{{Name: license, Count: pick[uint64](w, 1, 2)}}
	}
}

func (w *world) configured(name string) *api.NodeSpec {
	nodes := w.ConfigWithDynamicNodes().Nodes
	i := slices.IndexFunc(nodes, func(spec *api.NodeSpec) bool { return spec.Name == name })
	if i < 0 {
		w.t.Fatalf("a job holds the node %s, which the configuration lacks", name)
	}
	return nodes[i]
}

// sharesOf lists what the jobs hold of a node.
func (w *world) sharesOf(name string) (shares []*api.Share) {
	for j := range w.Live {
		for _, share := range j.Allocation.GetShares() {
			if share.Node == name && job.Allocated(j) {
				shares = append(shares, share)
			}
		}
	}
	return shares
}

// checkHardware holds that a job which has just started got the GPUs that it asked for, and took no more than was free.
// The memory and licences of jobs that started earlier may well have been configured away.
func (w *world) checkHardware(started *api.Job) {
	for _, own := range started.Allocation.Shares {
		var memory int64
		for _, share := range w.sharesOf(own.Node) {
			memory += share.MemoryMib
		}
		if has := w.configured(own.Node).MemoryMib; memory > has || own.MemoryMib < max(1, started.Resources.MemoryMib) {
			w.t.Fatalf("job %d has %d MiB of %s, and all jobs %d of its %d", started.Id, own.MemoryMib, own.Node, memory, has)
		}
		for _, want := range started.Resources.Gres {
			var got uint64
			for _, g := range own.Gres {
				if want.Type == "" || want.Type == g.Type {
					got += uint64(len(g.Indexes))
				}
			}
			if got != want.Count {
				w.t.Fatalf("job %d asked for %v and got %v", started.Id, want, own.Gres)
			}
		}
	}
	var licenses uint64
	for j := range w.Live {
		if job.Allocated(j) && len(j.Resources.Licenses) > 0 {
			licenses += j.Resources.Licenses[0].Count
		}
	}
	if has := w.Config().Licenses[0].Count; len(started.Resources.Licenses) > 0 && licenses > has {
		w.t.Fatalf("with job %d, %d of %d licences are held", started.Id, licenses, has)
	}
}

// checkGPUs holds that each GPU of a job is there, has the type that the job was told, and has no other job.
func (w *world) checkGPUs() {
	type gpu struct {
		node  string
		index uint32
	}
	holders := map[gpu]uint32{}
	for j := range w.Live {
		for _, share := range j.Allocation.GetShares() {
			var types []string
			for _, g := range w.configured(share.Node).Gres {
				types = append(types, slices.Repeat([]string{g.Type}, int(g.Count))...)
			}
			for _, g := range share.Gres {
				for _, i := range g.Indexes {
					if other := holders[gpu{share.Node, i}]; other != 0 || int(i) >= len(types) || types[i] != g.Type {
						w.t.Fatalf("job %d has %v of %s, which has %q; the other holder is job %d",
							j.Id, g, share.Node, types, other)
					}
					holders[gpu{share.Node, i}] = j.Id
				}
			}
		}
	}
}
