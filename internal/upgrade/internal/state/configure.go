package state

import (
	"crypto/sha256"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/node"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/sched"
)

func digest(cfg *api.Config) []byte {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(cfg) // a Config has nothing that can fail
	sum := sha256.Sum256(data)
	return sum[:]
}

// CopyConfig returns a configuration to change that shares cfg's parts.
func CopyConfig(cfg *api.Config) *api.Config {
	copied := &api.Config{}
	cfg.ProtoReflect().Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		copied.ProtoReflect().Set(field, value)
		return true
	})
	return copied
}

// configure replaces the configuration. It is refused if it takes hardware from under a running job.
func (s *State) configure(cfg *api.Config) error {
	next := newNodeTable(cfg, nil)
	changed := func(share *api.Share) bool {
		n := next.get(share.Node)
		if n == nil {
			return true
		}
		was := s.nodes.configured[s.nodes.position[share.Node]]
		return !proto.Equal(n.Spec.Layout, was.Layout) ||
			!slices.EqualFunc(n.Spec.Gres, was.Gres, func(a, b *api.Gres) bool { return a.Name == b.Name && a.Count == b.Count })
	}
	lost := s.allocatedOn(changed)
	// A personal cluster's file is the machine itself, which has changed whether or not we agree.
	if len(lost) > 0 && cfg.Mode != api.Mode_PERSONAL {
		j := s.Job(lost[0])
		return fault.Hintf(fault.NodesBusy, "the new configuration removes or changes a node of job %s (%s); wait for it or cancel it",
			job.Label(j), j.Allocation.Nodes)
	}
	for _, id := range lost {
		r := s.get(id)
		for _, host := range r.run.Awaited {
			s.hostDone(s.get(id), host, ending{state: api.JobState_NODE_FAIL, reason: job.ReasonNodeDown, cause: "the machine's hardware changed"})
		}
	}
	for _, n := range slices.Concat(s.nodes.list, next.list) {
		s.watchNode(n.Spec.Name)
	}
	known := s.nodes.copies()
	s.nodes = newNodeTable(cfg, known)
	s.setConfig(cfg)
	s.configDigest = digest(cfg)
	s.nextID = max(s.nextID, cfg.Jobs.GetFirstId())
	for i, spec := range s.nodes.configured {
		n := node.Copy(s.nodes.list[i])
		n.Spec = spec
		s.fitToMachine(n, spec)
		s.nodes.list[i] = n
	}
	s.book.Configure(cfg)
	s.rebuildScheduler(s.sched.Memory())
	for _, host := range s.Hosts() {
		if !s.Silent(host.Name) && slices.ContainsFunc(s.nodes.servedBy(host.Name), func(i int) bool { return s.nodes.list[i].Host == "" }) {
			s.attachNodes(host)
		}
	}
	return nil
}

func (s *State) setConfig(cfg *api.Config) {
	s.config, s.partitions = cfg, map[string]*api.Partition{}
	for _, p := range cfg.Partitions {
		s.partitions[p.Name] = p
	}
	s.effects.Configured = true
}

// rebuildScheduler makes a scheduler for the configuration in force and tells it everything.
func (s *State) rebuildScheduler(memory *logpb.SchedulerMemory) {
	s.sched = sched.New(s.config, s.book)
	s.sched.Remember(memory)
	for _, n := range s.nodes.list {
		s.sched.SetNode(n)
	}
	s.sched.SetReservations(s.reservations)
	for r := range s.live {
		s.sched.Observe(nil, r.job, s.now)
	}
}

func (s *State) partitionNames() (names []string) {
	for _, p := range s.config.Partitions {
		names = append(names, p.Name)
	}
	return names
}

func (s *State) changePartition(change *logpb.PartitionChange) error {
	p := change.Partition
	if err := s.checkPartition(change.Verb, p); err != nil {
		return err
	}
	cfg := CopyConfig(s.config)
	cfg.Partitions = nil
	for _, other := range s.config.Partitions {
		switch {
		case other.Name == p.Name && change.Verb == api.ChangeVerb_DELETE:
			continue
		case other.Name == p.Name:
			other = p
		case other.Default && p.Default:
			other = proto.CloneOf(other)
			other.Default = false
		}
		cfg.Partitions = append(cfg.Partitions, other)
	}
	if change.Verb == api.ChangeVerb_CREATE {
		cfg.Partitions = append(cfg.Partitions, p)
	}
	s.setConfig(cfg)
	s.book.Configure(cfg)
	s.rebuildScheduler(s.sched.Memory())
	return nil
}

func (s *State) checkPartition(verb api.ChangeVerb, p *api.Partition) error {
	switch exists := s.partitions[p.GetName()] != nil; {
	case verb == api.ChangeVerb_CREATE && (exists || p.GetName() == ""):
		return fault.Hintf(fault.InvalidPartition, "a new partition needs a name of its own, not %q", p.GetName())
	case verb != api.ChangeVerb_CREATE && !exists:
		return fault.Unknown(fault.InvalidPartition, "partition", p.GetName(), s.partitionNames())
	case verb == api.ChangeVerb_DELETE:
		for r := range s.live {
			if slices.Contains(job.Partitions(r.job), p.Name) {
				return fault.Hintf("Partition is in use", "job %s is in it", job.Label(r.job))
			}
		}
		return nil
	}
	positions, err := s.nodes.find(p.Nodes)
	if err == nil {
		p.Nodes = s.nodes.fold(positions)
	}
	return err
}
