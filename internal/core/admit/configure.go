package admit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// changeCluster makes a request to change nodes or partitions. Its answer waits for one more
// batch, so that the caller finds the reservations already following the change.
func changeCluster(call Call, decide func(*turn) error) *Request {
	return newRequest(call, phaseAlone, func(t *turn) (bool, error) {
		t.spend(1)
		t.answered, t.request.decide = true, awaitQueued
		return false, decide(t)
	})
}

func configDigest(cfg *api.Config) []byte {
	data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(cfg) // a Config has nothing that can fail
	sum := sha256.Sum256(data)
	return sum[:]
}

// Loaded reports whether cfg is what the cluster was last configured with, whatever scontrol has changed since.
func Loaded(s *state.State, cfg *api.Config) bool {
	// The settings only put the other fields into words, and each release lists more. If they counted, the first `sluice up`
	// after an upgrade would undo what scontrol had changed.
	cfg = state.CopyConfig(cfg)
	cfg.Settings = s.Config().GetSettings()
	return bytes.Equal(s.ConfigDigest(), configDigest(cfg))
}

// Configure makes a request to replace the configuration. It is refused if it takes hardware from under a running job.
func Configure(call Call, cfg *api.Config) *Request {
	digest := configDigest(cfg)
	return changeCluster(call, func(t *turn) error {
		nodes, changed := t.nodesFor(cfg)
		lost := map[string][]uint32{}
		for j := range t.jobsOn(changed) {
			// A personal cluster's file is the machine itself, which has changed whether or not we agree.
			if cfg.Mode != api.Mode_PERSONAL {
				return fault.Hintf(fault.NodesBusy,
					"the new configuration removes or changes a node of job %s (%s); wait for it or cancel it",
					job.Label(j), j.Allocation.Nodes)
			}
			for _, host := range t.state.Awaited(j.Id) {
				lost[host] = append(lost[host], j.Id)
			}
		}
		for _, host := range t.state.Hosts() {
			if ids := lost[host.Name]; ids != nil {
				t.add(hostAction(t.allOver(host.Name, ids, "the machine's hardware changed")))
			}
		}
		configure := &storepb.Configure{Config: t.keepClosed(cfg), Digest: digest}
		t.add(&storepb.Action{Kind: &storepb.Action_Configure{Configure: configure}})
		for _, n := range nodes.Put {
			if was := t.state.Node(n.Name); n.Silent && !node.Powered(was.GetPower()) {
				t.takeBackStarts(was.Host)
			}
		}
		t.changeNodes(nodes)
		t.nextID = max(t.nextID, cfg.Jobs.GetFirstId())
		return nil
	})
}

// keepClosed returns the configuration with the partitions that an operator has closed still closed. Otherwise any edit of the
// file, made during maintenance, would start jobs there.
func (b *batch) keepClosed(cfg *api.Config) *api.Config {
	kept := state.CopyConfig(cfg)
	kept.Partitions = slices.Clone(cfg.Partitions)
	for i, p := range cfg.Partitions {
		if was := b.state.Partition(p.Name); was.GetClosedByOperator() && p.State == api.PartitionState_PARTITION_UP {
			p = proto.CloneOf(p)
			p.State, p.ClosedByOperator = was.State, true
			kept.Partitions[i] = p
		}
	}
	return kept
}

// nodesFor returns the nodes' records under a new configuration, and the names of those whose hardware goes or changes.
func (b *batch) nodesFor(cfg *api.Config) (change *storepb.NodeChange, changed []string) {
	s, kept := b.state, map[string]bool{}
	change = &storepb.NodeChange{}
	for _, spec := range cfg.Nodes {
		n := s.StoredNode(spec.Name)
		if n == nil {
			n = b.newNode(spec)
		}
		was := n.Spec
		n.Spec, n.Dynamic = nil, nil
		b.serve(n, spec, cfg)
		if spec.Cloud && was != nil { // its ResumeProgram may have said where it is
			n.Spec = proto.CloneOf(cmp.Or(n.Spec, spec))
			n.Spec.Address, n.Spec.Hostname = was.Address, was.Hostname
		}
		if was := s.Node(spec.Name); was != nil && !sameHardware(was.Spec, cmp.Or(n.Spec, spec)) {
			changed = append(changed, spec.Name)
		}
		change.Put, kept[spec.Name] = append(change.Put, n), true
	}
	for _, n := range s.NodeRecords() {
		switch name := n.Spec.Name; {
		case kept[name]:
		case n.Dynamic == nil || cfg.Mode != s.Config().Mode:
			change.Remove = append(change.Remove, name)
		default:
			stored := s.StoredNode(name)
			b.followPolicy(stored, n.Spec, cfg)
			change.Put = append(change.Put, stored)
		}
	}
	return change, append(changed, change.Remove...)
}

// serve gives a node that has just been declared to its host, if that has registered.
func (b *batch) serve(n *storepb.Node, spec *api.NodeSpec, cfg *api.Config) {
	switch host := b.hostFor(spec, cfg); {
	case n.Host != "":
		b.fitToMachine(n, b.state.Host(n.Host), cfg, spec)
	case host != nil && b.state.Silent(host.Name):
		n.Host = host.Name
		b.silence(n)
	case host != nil:
		b.attach(n, host, cfg, spec)
	}
	b.followPolicy(n, spec, cfg)
}

// hostFor returns the host that would serve a node, if it has registered.
func (b *batch) hostFor(spec *api.NodeSpec, cfg *api.Config) *api.Host {
	if cfg.Mode == api.Mode_SITE {
		return cmp.Or(b.state.Host(spec.Hostname), b.state.Host(spec.Name))
	}
	if hosts := b.state.Hosts(); len(hosts) > 0 {
		return hosts[0] // there is only one
	}
	return nil
}

// sameHardware reports whether a running job's CPU and device numbers mean the same on both.
func sameHardware(a, b *api.NodeSpec) bool {
	x, y := a.Layout, b.Layout
	return x.GetSockets() == y.GetSockets() && x.GetCoresPerSocket() == y.GetCoresPerSocket() &&
		x.GetThreadsPerCore() == y.GetThreadsPerCore() && sameGres(a, b)
}

// A PartitionChange creates, replaces or deletes a partition.
type PartitionChange struct {
	Verb      api.ChangeVerb
	Partition *api.Partition
}

// ChangePartitions makes a request for changes to different partitions. If one is refused, none is made.
func ChangePartitions(call Call, changes ...PartitionChange) *Request {
	return changeCluster(call, func(t *turn) error {
		list := t.state.Config().Partitions
		for _, c := range changes {
			p := c.Partition
			if err := t.checkPartition(c.Verb, p); err != nil {
				return err
			}
			was := t.state.Partition(p.Name)
			p.ClosedByOperator = p.State != api.PartitionState_PARTITION_UP && (p.State != was.GetState() || was.ClosedByOperator)
			list = c.appliedTo(list)
		}
		t.add(&storepb.Action{Kind: &storepb.Action_Partitions{Partitions: &storepb.Partitions{Partitions: list}}})
		return nil
	})
}

func (c PartitionChange) appliedTo(before []*api.Partition) (list []*api.Partition) {
	p := c.Partition
	for _, other := range before {
		switch {
		case other.Name == p.Name && c.Verb == api.ChangeVerb_DELETE:
			continue
		case other.Name == p.Name:
			other = p
		case other.Default && p.Default:
			other = proto.CloneOf(other)
			other.Default = false
		}
		list = append(list, other)
	}
	if c.Verb == api.ChangeVerb_CREATE {
		list = append(list, p)
	}
	return list
}

// checkPartition also writes the partition's nodes as a plain host list.
func (b *batch) checkPartition(verb api.ChangeVerb, p *api.Partition) error {
	switch exists := b.state.Partition(p.GetName()) != nil; {
	case verb == api.ChangeVerb_CREATE && (exists || p.GetName() == ""):
		return fault.Hintf(fault.InvalidPartition, "a new partition needs a name of its own, not %q", p.GetName())
	case verb != api.ChangeVerb_CREATE && !exists:
		var names []string
		for _, other := range b.state.Config().Partitions {
			names = append(names, other.Name)
		}
		return fault.Unknown(fault.InvalidPartition, "partition", p.GetName(), names)
	case verb == api.ChangeVerb_DELETE:
		for j := range b.state.LiveOrStaged {
			if slices.Contains(job.Partitions(j), p.Name) {
				return fault.Hintf("Partition is in use", "%s is in it", describe(j))
			}
		}
		return nil
	}
	if p.Nodes == b.state.Partition(p.Name).GetNodes() { // it may name a dynamic node that is away
		return nil
	}
	names, err := b.state.FindNodes(p.Nodes)
	p.Nodes = hostlist.Fold(names)
	return err
}

// describe names a job that may be staged, and so have no id yet.
func describe(j *api.Job) string {
	if j.Id == 0 {
		return "a job that " + j.Owner.User + " is submitting"
	}
	return "job " + job.Label(j)
}
