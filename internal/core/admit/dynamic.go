package admit

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// NodeTableFull is the fault of a node past MaxNodeCount.
const NodeTableFull fault.Kind = "Unable to add node, node table is full"

// newNode returns the record of a node that there was none of.
func (b *batch) newNode(spec *api.NodeSpec) *storepb.Node {
	b.newNodes++
	return &storepb.Node{
		Id: b.state.LastNodeID() + uint32(b.newNodes), Name: spec.Name, Down: spec.Down, Drain: spec.Drain, Reason: spec.Reason,
	}
}

func (b *batch) checkRoomForNodes(more int) error {
	most := int(min(cmp.Or(b.state.Config().MaxNodes, node.MaxNodes), node.MaxNodes))
	if have := b.state.NodeCount() + b.newNodes; have+more > most {
		return fault.Hintf(NodeTableFull, "the cluster has %d nodes, and MaxNodeCount is %d", have, most)
	}
	return nil
}

// CreateNodes makes a request to add dynamic nodes, all or none.
func CreateNodes(call Call, specs []*api.NodeSpec) *Request {
	return changeCluster(call, func(t *turn) error {
		cfg := t.state.Config()
		if cfg.Mode == api.Mode_PERSONAL || cfg.Pilots {
			return fault.Hintf(notSupported, "nodes are created at a site, or in an emulated cluster")
		}
		if i := slices.IndexFunc(specs, func(spec *api.NodeSpec) bool { return t.state.Node(spec.Name) != nil }); i >= 0 {
			return fault.Hintf("Node already exists in the node table", "there already is a node %s", specs[i].Name)
		}
		if err := t.checkRoomForNodes(len(specs)); err != nil {
			return err
		}
		nodes := make([]*storepb.Node, len(specs))
		for i, spec := range specs {
			nodes[i] = t.newNode(spec)
			nodes[i].Dynamic = &api.Dynamic{Declared: spec}
			t.serve(nodes[i], spec, cfg)
		}
		t.spend(len(nodes))
		t.putNodes(nodes...)
		return nil
	})
}

// DeleteNodes makes a request to remove dynamic nodes, all or none.
func DeleteNodes(call Call, list string) *Request {
	return changeCluster(call, func(t *turn) error {
		names, err := t.state.FindNodes(list)
		if err != nil {
			return err
		}
		var gone []string
		for _, name := range names {
			n := t.state.Node(name)
			reserves := func(r *api.Reservation) bool { return !r.PartitionNodes && t.reserved().has(r, name) }
			switch i := slices.IndexFunc(t.state.Reservations(), reserves); {
			case n.Dynamic == nil:
				return fault.Hintf(fault.InvalidNode, "%s is in slurm.conf; take it out there, and run `scontrol reconfigure`",
					name)
			case t.state.Ledger().JobsOn(name) > 0:
				return fault.Hintf(fault.NodesBusy, "%s has jobs; drain it and wait, or set it down", name)
			case i >= 0:
				return fault.Hintf(fault.NodesBusy, "%s is in reservation %s", name, t.state.Reservations()[i].Name)
			}
			// A cloud would otherwise leave a record of every machine that it ever started.
			lost := n.Silent || !node.Powered(n.Power) || n.Reason == node.ShutDown || n.Dynamic.Pilot != nil
			if n.Dynamic.Registered && lost && len(t.state.JobsOn(n.Host)) == 0 {
				gone = append(gone, n.Host)
			}
		}
		t.spend(len(names))
		t.changeNodes(&storepb.NodeChange{Remove: names})
		t.forgetHosts(gone, "its node was deleted")
		return nil
	})
}

// forgetHosts drops all record of hosts that will not be back. Any jobs that they still had are ended, or wait again.
func (t *turn) forgetHosts(hosts []string, cause string) {
	for _, host := range hosts {
		news := &storepb.HostNews{Host: host, Gone: true}
		for _, id := range t.state.JobsOn(host) {
			j, fate := t.state.Job(id), &storepb.RunFate{JobId: id, Run: t.state.RunState(id).Run}
			fate.End = t.nodeFailure(j, cause)
			fate.End.After = t.afterHostFailure(j, host, &hostpb.RunEnd{})
			news.Over = append(news.Over, fate)
		}
		t.spend(1 + len(news.Over))
		t.add(hostAction(news))
	}
	if len(hosts) > 0 {
		t.add(&storepb.Action{Kind: &storepb.Action_Site{Site: &storepb.SiteChange{Forget: hosts}}})
	}
}

// maxFeatures bounds what a host may say of itself.
const maxFeatures = 256

// register gives a host that may have a node of its own that node, or brings it up to date. nodes are those that it has.
// It reports false if another request of the batch wants the same name.
func (t *turn) register(hello *hostpb.Hello, nodes []*storepb.Node) (_ []*storepb.Node, ok bool, err error) {
	host, cfg := hello.Host, t.state.Config()
	own := len(nodes) == 1 && nodes[0].Dynamic.GetRegistered()
	if hello.Node == nil || host.Machine == nil || !t.state.Member(host.Name).GetDynamic() || len(nodes) > 0 && !own {
		return nodes, true, nil
	}
	dynamic, err := registration(hello, cfg)
	if err != nil {
		return nil, true, fault.Hintf(fault.InvalidNode, "%s cannot register: %v", host.Name, err)
	}
	spec := dynamic.Declared
	switch {
	case own:
		spec.Name = nodes[0].Name
	// Two pilots may share a machine. The first has its name, which other programs can look up.
	case t.state.Node(spec.Name) != nil || !t.claim(claim{claimNode, spec.Name}):
		spec.Name = host.Name
	}
	spec.PrivateFolders = node.FoldersFor(spec, cfg.DynamicNodeFolders)
	if !own {
		if !t.claim(claim{claimNode, spec.Name}) {
			return nil, false, nil
		}
		if t.state.Node(spec.Name) != nil {
			return nil, true, fault.Hintf(fault.InvalidNode, "%s cannot register: another host has a node of that name",
				host.Name)
		}
		if err := t.checkRoomForNodes(1); err != nil {
			return nil, true, err
		}
		nodes = []*storepb.Node{t.newNode(spec)}
	}
	if !proto.Equal(nodes[0].Dynamic, dynamic) {
		nodes[0].Dynamic, nodes[0].Spec = dynamic, nil
	}
	return nodes, true, nil
}

// registration takes from a hello only what a host may choose. A site's host has its machine's hardware and its own name.
// A pilot says what it was given of the machine, and only its owner could be misled by that.
func registration(hello *hostpb.Hello, cfg *api.Config) (*api.Dynamic, error) {
	name, asked := hello.Host.Name, hello.Node.GetDeclared()
	spec := &api.NodeSpec{
		Name: name, Hostname: name, Address: name, Boards: 1, Weight: 1, Features: asked.GetFeatures(),
		Layout: hello.Host.Machine.Layout, MemoryMib: 1, DetectCpus: true, DetectMemory: true, DetectGpus: true,
	}
	dynamic := &api.Dynamic{Declared: spec, Registered: true}
	if cfg.Pilots {
		dynamic.Pilot = cmp.Or(hello.Node.Pilot, &api.Pilot{Id: name})
		spec.Name, spec.Hostname = cmp.Or(asked.GetName(), name), cmp.Or(asked.GetHostname(), name)
		spec.Address, spec.Unchecked = cmp.Or(asked.GetAddress(), spec.Hostname), true
		if asked.GetLayout() != nil {
			spec.Layout, spec.DetectCpus, spec.Unbound = asked.Layout, false, true
		}
		if asked.GetMemoryMib() > 0 {
			spec.MemoryMib, spec.DetectMemory = asked.MemoryMib, false
		}
	}
	if len(spec.Features) > maxFeatures {
		return nil, fmt.Errorf("it has more than %d features", maxFeatures)
	}
	for _, word := range append([]string{spec.Name}, spec.Features...) {
		if err := node.CheckName(word); err != nil {
			return nil, err
		}
	}
	if cpus := node.CPUs(spec.Layout); cpus <= 0 || cpus >= bitset.Limit {
		return nil, fmt.Errorf("it has %d CPUs", cpus)
	}
	return dynamic, nil
}
