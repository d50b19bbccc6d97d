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

// declared is a node as it was described before its host was heard from, or nil.
func (t *nodeTable) declared(name string, dynamic *api.Dynamic) *api.NodeSpec {
	return cmp.Or(dynamic.GetDeclared(), t.configured[name])
}

// put stores a record. It returns the entry, and the record that it replaces, if any.
func (t *nodeTable) put(stored *storepb.Node) (e *nodeEntry, old *api.Node, err error) {
	n := &api.Node{
		Spec: cmp.Or(stored.Spec, t.declared(stored.Name, stored.Dynamic)),
		Host: stored.Host, Down: stored.Down, Drain: stored.Drain, Silent: stored.Silent, Comment: stored.Comment,
		Reason: stored.Reason, ReasonUser: stored.ReasonUser, ReasonUid: stored.ReasonUid, ReasonTime: stored.ReasonTime,
		Reboot: stored.Reboot, Dynamic: stored.Dynamic, Power: stored.Power, Instance: stored.Instance,
	}
	if n.Spec == nil {
		return nil, nil, fmt.Errorf("node %q has no hardware, of its own or in the configuration", stored.Name)
	}
	if e = t.byName[stored.Name]; e == nil {
		if t.byName == nil {
			t.byName = map[string]*nodeEntry{}
		}
		e = &nodeEntry{}
		t.byName[stored.Name] = e
	}
	old, e.Node, e.id, e.lastBusy = e.Node, n, stored.Id, max(e.lastBusy, stored.LastBusy)
	t.lastID = max(t.lastID, stored.Id)
	return e, old, nil
}

// hostsOf lists the names of the hosts that may serve a node.
func hostsOf(n *api.Node, mode api.Mode) []string {
	switch {
	case mode != api.Mode_SITE:
		return []string{""}
	case n.Dynamic.GetRegistered():
		return []string{n.Host}
	}
	return slices.Compact([]string{cmp.Or(n.Spec.Hostname, n.Spec.Name), n.Spec.Name})
}

func search(list []*nodeEntry, name string) int {
	i, _ := slices.BinarySearchFunc(list, name, func(e *nodeEntry, name string) int {
		return hostlist.Compare(e.Spec.Name, name)
	})
	return i
}

// enlist puts an entry in list and ofHost.
func (t *nodeTable) enlist(e *nodeEntry, mode api.Mode) {
	if t.ofHost == nil {
		t.ofHost = map[string][]*nodeEntry{}
	}
	t.list = slices.Insert(t.list, search(t.list, e.Spec.Name), e)
	for _, host := range hostsOf(e.Node, mode) {
		t.ofHost[host] = slices.Insert(t.ofHost[host], search(t.ofHost[host], e.Spec.Name), e)
	}
}

// delist undoes enlist, given the record that the entry had then.
func (t *nodeTable) delist(n *api.Node, mode api.Mode) {
	drop := func(list []*nodeEntry) []*nodeEntry {
		i := search(list, n.Spec.Name)
		return slices.Delete(list, i, i+1)
	}
	t.list = drop(t.list)
	for _, host := range hostsOf(n, mode) {
		if t.ofHost[host] = drop(t.ofHost[host]); len(t.ofHost[host]) == 0 {
			delete(t.ofHost, host)
		}
	}
}

// arrange rebuilds list and ofHost.
func (t *nodeTable) arrange(mode api.Mode) {
	byName := func(a, b *nodeEntry) int { return hostlist.Compare(a.Spec.Name, b.Spec.Name) }
	t.list, t.ofHost = slices.SortedFunc(maps.Values(t.byName), byName), map[string][]*nodeEntry{}
	for _, e := range t.list {
		for _, host := range hostsOf(e.Node, mode) {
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
		Dynamic: e.Dynamic, Power: e.Power, Instance: e.Instance,
	}
	if e.Spec != t.declared(n.Name, e.Dynamic) {
		n.Spec = e.Spec
	}
	return n
}

// fewNodes is the most that a change moves in the lists one at a time. For more, to sort them all again is quicker.
const fewNodes = 256

func (s *State) changeNodes(change *storepb.NodeChange) error {
	t, mode := &s.nodes, s.config.Mode
	few, moved := len(change.Remove)+len(change.Put) <= fewNodes, false
	move := func(old *api.Node, e *nodeEntry) {
		moved = true
		if old != nil {
			s.effects.Rearranged = append(s.effects.Rearranged, old.Host)
		}
		if old != nil && few {
			t.delist(old, mode)
		}
		if e != nil {
			s.effects.Rearranged = append(s.effects.Rearranged, e.Host)
		}
		if e != nil && few {
			t.enlist(e, mode)
		}
	}
	for _, name := range change.Remove {
		if old := t.get(name); old != nil {
			s.noteNode(name)
			move(old, nil)
			delete(t.byName, name)
			s.effects.RemovedNodes = append(s.effects.RemovedNodes, name)
		}
	}
	var woken []string
	for _, stored := range change.Put {
		s.noteNode(stored.Name)
		e, old, err := t.put(stored)
		if err != nil {
			return err
		}
		if old == nil || !slices.Equal(hostsOf(old, mode), hostsOf(e.Node, mode)) {
			move(old, e)
		}
		if e.Dynamic != nil || old.GetDynamic() != nil {
			s.withDynamicNodes = nil
		}
		if !node.Powered(old.GetPower()) && node.Powered(e.Power) {
			woken = append(woken, e.Host)
		}
		s.effects.Nodes = append(s.effects.Nodes, e.Node)
	}
	if moved {
		s.withDynamicNodes = nil
	}
	if moved && !few {
		t.arrange(mode)
	}
	for _, host := range woken {
		s.launchConfigured(host)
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

// DeclaredNode is a node as the configuration has it, or as it was created, before its host was heard from. It is nil for none.
func (s *State) DeclaredNode(name string) *api.NodeSpec {
	return s.nodes.declared(name, s.Node(name).GetDynamic())
}

// NodeCount is how many nodes there are.
func (s *State) NodeCount() int { return len(s.nodes.list) }

// EachNode yields every node's record, in host list order, with when a job last left it.
func (s *State) EachNode(yield func(n *api.Node, lastBusy int64) bool) {
	for _, e := range s.nodes.list {
		if !yield(e.Node, e.lastBusy) {
			return
		}
	}
}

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

// Powered reports whether a host is up, as far as power saving knows.
func (s *State) Powered(host string) bool {
	return !slices.ContainsFunc(s.nodes.servedBy(host), func(e *nodeEntry) bool { return !node.Powered(e.Power) })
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
