package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// nodeTable holds the nodes' records.
type nodeTable struct {
	byName map[string]*nodeEntry
	// list is in host list order.
	list []*nodeEntry
	// ofHost holds the nodes by the name of the host that may serve them; by "" if any may.
	ofHost map[string][]*nodeEntry
	// configured has each node as the configuration does, before its host is heard from.
	configured map[string]*api.NodeSpec
	lastID     uint32
}

type nodeEntry struct {
	*api.Node
	id uint32
	// lastBusy changes with every job, so it stays out of the record, which others may be reading.
	lastBusy int64
}

func (t *nodeTable) get(name string) *api.Node {
	if e := t.byName[name]; e != nil {
		return e.Node
	}
	return nil
}

func (t *nodeTable) touch(name string, now int64) {
	if e := t.byName[name]; e != nil {
		e.lastBusy = now
	}
}

func (t *nodeTable) servedBy(host string) []*nodeEntry {
	if all := t.ofHost[""]; all != nil {
		return all
	}
	return t.ofHost[host]
}

// put stores a record, and reports whether the table must be arranged again.
func (t *nodeTable) put(stored *storepb.Node) (n *api.Node, moved bool, err error) {
	n = &api.Node{
		Spec: cmp.Or(stored.Spec, t.configured[stored.Name]),
		Host: stored.Host, Down: stored.Down, Drain: stored.Drain, Silent: stored.Silent, Comment: stored.Comment,
		Reason: stored.Reason, ReasonUser: stored.ReasonUser, ReasonUid: stored.ReasonUid, ReasonTime: stored.ReasonTime,
		Reboot: stored.Reboot,
	}
	if n.Spec == nil {
		return nil, false, fmt.Errorf("node %q has no hardware, of its own or in the configuration", stored.Name)
	}
	e := t.byName[stored.Name]
	moved = e == nil || e.Spec.Hostname != n.Spec.Hostname
	if e == nil {
		if t.byName == nil {
			t.byName = map[string]*nodeEntry{}
		}
		e = &nodeEntry{}
		t.byName[stored.Name] = e
	}
	e.Node, e.id, e.lastBusy = n, stored.Id, max(e.lastBusy, stored.LastBusy)
	t.lastID = max(t.lastID, stored.Id)
	return n, moved, nil
}

// arrange rebuilds list and ofHost.
func (t *nodeTable) arrange(mode api.Mode) {
	byName := func(a, b *nodeEntry) int { return hostlist.Compare(a.Spec.Name, b.Spec.Name) }
	t.list, t.ofHost = slices.SortedFunc(maps.Values(t.byName), byName), map[string][]*nodeEntry{}
	for _, e := range t.list {
		hosts := []string{""}
		if mode == api.Mode_SITE {
			hosts = slices.Compact([]string{cmp.Or(e.Spec.Hostname, e.Spec.Name), e.Spec.Name})
		}
		for _, host := range hosts {
			t.ofHost[host] = append(t.ofHost[host], e)
		}
	}
}

// stored returns the caller's own copy of a record, as the log and snapshots have it.
func (t *nodeTable) stored(e *nodeEntry) *storepb.Node {
	n := &storepb.Node{
		Id: e.id, Name: e.Spec.Name, LastBusy: e.lastBusy,
		Host: e.Host, Down: e.Down, Drain: e.Drain, Silent: e.Silent, Comment: e.Comment,
		Reason: e.Reason, ReasonUser: e.ReasonUser, ReasonUid: e.ReasonUid, ReasonTime: e.ReasonTime, Reboot: e.Reboot,
	}
	if e.Spec != t.configured[n.Name] {
		n.Spec = e.Spec
	}
	return n
}

func (s *State) changeNodes(change *storepb.NodeChange) error {
	rearrange := len(change.Remove) > 0
	for _, name := range change.Remove {
		s.noteNode(name)
		delete(s.nodes.byName, name)
	}
	for _, stored := range change.Put {
		s.noteNode(stored.Name)
		n, moved, err := s.nodes.put(stored)
		if err != nil {
			return err
		}
		rearrange = rearrange || moved
		s.effects.Nodes = append(s.effects.Nodes, n)
	}
	if rearrange {
		s.nodes.arrange(s.config.Mode)
	}
	return nil
}

// Node returns a node's record, or nil.
func (s *State) Node(name string) *api.Node { return s.nodes.get(name) }

// NodeRecords returns every node's record, in host list order.
func (s *State) NodeRecords() []*api.Node {
	nodes := make([]*api.Node, len(s.nodes.list))
	for i, e := range s.nodes.list {
		nodes[i] = e.Node
	}
	return nodes
}

// StoredNode returns a copy of a node's record to change and log, or nil.
func (s *State) StoredNode(name string) *storepb.Node {
	if e := s.nodes.byName[name]; e != nil {
		return s.nodes.stored(e)
	}
	return nil
}

// ConfiguredNode is a node as the configuration has it, or nil.
func (s *State) ConfiguredNode(name string) *api.NodeSpec { return s.nodes.configured[name] }

// LastNodeID is the highest id that a node has had.
func (s *State) LastNodeID() uint32 { return s.nodes.lastID }

// InService reports whether there is a node of that name, and it takes new jobs.
func (s *State) InService(name string) bool {
	n := s.nodes.get(name)
	return n != nil && node.InService(n)
}

// Silent reports whether the cluster has given up on a host until it speaks again.
func (s *State) Silent(host string) bool {
	served := s.nodes.servedBy(host)
	return len(served) > 0 && served[0].Silent
}

// NodesOf returns the nodes that a host serves.
func (s *State) NodesOf(host string) (specs []*api.NodeSpec) {
	for _, e := range s.nodes.servedBy(host) {
		specs = append(specs, e.Spec)
	}
	return specs
}

// FindNodes returns the names in a host list, or all for "ALL", in host list order and each once. It refuses an unknown node.
func (s *State) FindNodes(list string) (names []string, err error) {
	if strings.EqualFold(list, "ALL") && s.nodes.get(list) == nil {
		for _, e := range s.nodes.list {
			names = append(names, e.Spec.Name)
		}
		return names, nil
	}
	if names, err = hostlist.Expand(list); err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	found := map[string]bool{}
	for _, name := range names {
		if s.nodes.get(name) == nil {
			return nil, fault.Unknown(fault.InvalidNode, "node", name, slices.Sorted(maps.Keys(s.nodes.byName)))
		}
		found[name] = true
	}
	names = slices.DeleteFunc(names, func(name string) bool {
		repeated := !found[name]
		delete(found, name)
		return repeated
	})
	slices.SortFunc(names, hostlist.Compare)
	return names, nil
}

// Nodes returns the caller's own copies of the nodes in a host list, or of all if it is empty, with what jobs hold of each.
func (s *State) Nodes(list string) ([]*api.Node, error) {
	entries := s.nodes.list
	if list != "" {
		names, err := s.FindNodes(list)
		if err != nil {
			return nil, err
		}
		entries = make([]*nodeEntry, len(names))
		for i, name := range names {
			entries[i] = s.nodes.byName[name]
		}
	}
	nodes := make([]*api.Node, len(entries))
	for i, e := range entries {
		nodes[i] = node.Copy(e.Node)
		nodes[i].LastBusy, nodes[i].Use = e.lastBusy, s.ledger.Use(e.Spec, s.countsMemory())
	}
	return nodes, nil
}
