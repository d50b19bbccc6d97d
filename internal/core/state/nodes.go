package state

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/node"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

const notResponding = "Not responding"

// nodeTable holds the nodes in host list order.
type nodeTable struct {
	list []*api.Node
	// configured is each node as the file has it, before its host is heard from.
	configured []*api.NodeSpec
	// lastBusy changes with every job, so it stays out of the records.
	lastBusy []int64
	position map[string]int
	// ofHost holds positions by the name of the host that may serve them; by "" if any may.
	ofHost map[string][]int
}

// newNodeTable lays out a configuration's nodes. Those in known keep what has happened to them.
func newNodeTable(cfg *api.Config, known []*api.Node) nodeTable {
	t := nodeTable{position: map[string]int{}, ofHost: map[string][]int{}}
	t.configured = slices.SortedFunc(slices.Values(cfg.Nodes), func(a, b *api.NodeSpec) int { return hostlist.Compare(a.Name, b.Name) })
	for i, spec := range t.configured {
		t.position[spec.Name] = i
		t.list = append(t.list, &api.Node{Spec: spec, Down: spec.Down, Drain: spec.Drain, Reason: spec.Reason})
		host := ""
		if cfg.Mode == api.Mode_SITE {
			host = cmp.Or(spec.Hostname, spec.Name)
		}
		t.ofHost[host] = append(t.ofHost[host], i)
		if host != "" && host != spec.Name {
			t.ofHost[spec.Name] = append(t.ofHost[spec.Name], i)
		}
	}
	t.lastBusy = make([]int64, len(t.list))
	for _, n := range known {
		if i, ok := t.position[n.Spec.Name]; ok {
			t.list[i], t.lastBusy[i] = n, n.LastBusy
		}
	}
	return t
}

func (t *nodeTable) get(name string) *api.Node {
	if i, ok := t.position[name]; ok {
		return t.list[i]
	}
	return nil
}

func (t *nodeTable) touch(name string, now int64) {
	if i, ok := t.position[name]; ok {
		t.lastBusy[i] = now
	}
}

func (t *nodeTable) servedBy(host string) []int {
	if all := t.ofHost[""]; all != nil {
		return all
	}
	return t.ofHost[host]
}

// copyAt returns the caller's own copy of a node, whole.
func (t *nodeTable) copyAt(i int) *api.Node {
	n := node.Copy(t.list[i])
	n.LastBusy = t.lastBusy[i]
	return n
}

func (t *nodeTable) copies() []*api.Node {
	nodes := make([]*api.Node, len(t.list))
	for i := range nodes {
		nodes[i] = t.copyAt(i)
	}
	return nodes
}

// find returns the positions of the nodes in a host list, or of all.
func (t *nodeTable) find(list string) (positions []int, err error) {
	if strings.EqualFold(list, "ALL") && t.get(list) == nil {
		return slices.Sorted(maps.Values(t.position)), nil
	}
	names, err := hostlist.Expand(list)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	for _, name := range names {
		i, ok := t.position[name]
		if !ok {
			return nil, fault.Unknown(fault.InvalidNode, "node", name, slices.Sorted(maps.Keys(t.position)))
		}
		positions = append(positions, i)
	}
	slices.Sort(positions)
	return slices.Compact(positions), nil
}

func (t *nodeTable) fold(positions []int) string {
	names := make([]string, len(positions))
	for k, i := range positions {
		names[k] = t.list[i].Spec.Name
	}
	return hostlist.Fold(names)
}

func (s *State) editNode(i int, edit func(*api.Node)) {
	n := node.Copy(s.nodes.list[i])
	s.watchNode(n.Spec.Name)
	edit(n)
	if !n.Down && !n.Drain && !n.Silent {
		n.Reason, n.ReasonUser, n.ReasonUid, n.ReasonTime = "", "", 0, 0
	}
	s.nodes.list[i] = n
	s.sched.SetNode(n)
	s.effects.Nodes = append(s.effects.Nodes, n)
}

// blame notes why a node is out of service. With no owner, the cluster itself took it out.
func (s *State) blame(n *api.Node, reason string, by *api.Owner) {
	n.Reason, n.ReasonUser, n.ReasonUid, n.ReasonTime = reason, cmp.Or(by.GetUser(), "root"), by.GetUid(), s.now
}

// Silent reports whether the cluster has given up on a host until it speaks again.
func (s *State) Silent(host string) bool {
	served := s.nodes.servedBy(host)
	return len(served) > 0 && s.nodes.list[served[0]].Silent
}

func (s *State) attachNodes(host *api.Host) {
	for _, i := range s.nodes.servedBy(host.Name) {
		s.nodes.lastBusy[i] = cmp.Or(s.nodes.lastBusy[i], s.now)
		s.editNode(i, func(n *api.Node) {
			if n.Silent && n.Reason == notResponding && s.config.NodePolicy.GetReturnToService() != 0 {
				n.Down = false
			}
			n.Host, n.Silent = host.Name, false
			s.fitToMachine(n, s.nodes.configured[i])
		})
	}
}

// fitToMachine gives a site's node the hardware that its host has, and drains it if that is far too little.
func (s *State) fitToMachine(n *api.Node, spec *api.NodeSpec) {
	host := s.hosts[n.Host]
	if s.config.Mode != api.Mode_SITE || host.GetMachine() == nil {
		return
	}
	actual, shortfall := node.Adopt(spec, host.Machine)
	actual.Weight, actual.Features = n.Spec.Weight, n.Spec.Features // scontrol may have changed them
	// New hardware makes the scheduler work out every request again, and most hosts come back as they were.
	if !proto.Equal(actual, n.Spec) {
		n.Spec = actual
	}
	if shortfall != "" && !n.Drain {
		n.Drain = true
		s.blame(n, shortfall, nil)
	}
	if shortfall == "" && n.Spec.MemoryMib < spec.MemoryMib && n.Comment == "" {
		n.Comment = fmt.Sprintf("RealMemory is %d MB as found, not %d MB as configured", n.Spec.MemoryMib, spec.MemoryMib)
	}
}

func (s *State) silenceNodes(host string) {
	for _, i := range s.nodes.servedBy(host) {
		s.editNode(i, func(n *api.Node) {
			if n.Silent = true; n.Reason == "" {
				n.Down = true
				s.blame(n, notResponding, nil)
			}
		})
	}
}

func (s *State) noteTrouble(host string, trouble *hostpb.Trouble) {
	n := s.nodes.get(trouble.Node)
	if n.GetHost() != host {
		return
	}
	s.editNode(s.nodes.position[trouble.Node], func(n *api.Node) {
		if trouble.Over && n.Reason == trouble.Reason {
			n.Drain = false
		} else if !trouble.Over && !n.Drain {
			n.Drain = true
			s.blame(n, trouble.Reason, nil)
		}
	})
}

func (s *State) updateNodes(by actor, req *api.UpdateNodesRequest) error {
	positions, err := s.nodes.find(req.Nodes)
	if err != nil {
		return err
	}
	takesOut := req.Action == api.NodeAction_NODE_DRAIN || req.Action == api.NodeAction_NODE_DOWN
	if takesOut && req.Reason == "" {
		return fault.New("You must specify a reason when DOWNING or DRAINING a node. Request denied")
	}
	inService := func(i int) bool { return !s.nodes.list[i].Down && !s.nodes.list[i].Drain }
	if req.Action == api.NodeAction_NODE_RESUME && !slices.ContainsFunc(positions, func(i int) bool { return !inService(i) }) {
		return fault.Hintf("Invalid node state transition", "%s is neither down nor drained", s.nodes.fold(positions))
	}
	for _, i := range positions {
		s.editNode(i, func(n *api.Node) {
			applyNodeUpdate(n, req)
			if req.Reason != "" {
				s.blame(n, req.Reason, by.Owner)
			}
		})
	}
	if req.Action == api.NodeAction_NODE_DOWN {
		s.failJobs(func(share *api.Share) bool { return s.nodes.get(share.Node).GetDown() }, "its node was set down: "+req.Reason)
	}
	return nil
}

func applyNodeUpdate(n *api.Node, req *api.UpdateNodesRequest) {
	switch req.Action {
	case api.NodeAction_NODE_DRAIN:
		n.Drain = true
	case api.NodeAction_NODE_DOWN:
		n.Down = true
	case api.NodeAction_NODE_RESUME, api.NodeAction_NODE_IDLE:
		n.Down, n.Drain = false, false
	case api.NodeAction_NODE_UNDRAIN:
		n.Drain = false
	}
	if req.Comment != nil {
		n.Comment = *req.Comment
	}
	if req.Weight != nil || req.Features != nil {
		n.Spec = proto.CloneOf(n.Spec)
	}
	if req.Weight != nil {
		n.Spec.Weight = *req.Weight
	}
	if req.Features != nil {
		n.Spec.Features = strings.FieldsFunc(*req.Features, func(r rune) bool { return r == ',' })
	}
}

// allocatedOn lists the jobs that hold a share which passes a test, in order of id.
func (s *State) allocatedOn(test func(*api.Share) bool) (ids []uint32) {
	for host := range s.onHost {
		ids = append(ids, s.jobsOn(host)...)
	}
	slices.Sort(ids)
	return slices.DeleteFunc(slices.Compact(ids), func(id uint32) bool {
		j := s.Job(id)
		return !job.Allocated(j) || !slices.ContainsFunc(j.Allocation.Shares, test)
	})
}

func (s *State) failJobs(lost func(*api.Share) bool, cause string) {
	for _, id := range s.allocatedOn(lost) {
		if r := s.get(id); job.Active(r.job) {
			s.lose(r, lost, s.nodeFailure(r.job, cause))
		}
	}
}

// Nodes returns the nodes in a host list, or all if it is empty, each with what is in use on it.
func (s *State) Nodes(list string, now int64) ([]*api.Node, error) {
	var nodes []*api.Node
	if list == "" {
		nodes = s.nodes.copies()
	} else {
		positions, err := s.nodes.find(list)
		if err != nil {
			return nil, err
		}
		for _, i := range positions {
			nodes = append(nodes, s.nodes.copyAt(i))
		}
	}
	for _, n := range nodes {
		n.Use = s.sched.Use(n.Spec.Name, now)
	}
	return nodes, nil
}

// NodesOf returns the nodes that a host serves.
func (s *State) NodesOf(host string) (specs []*api.NodeSpec) {
	for _, i := range s.nodes.servedBy(host) {
		specs = append(specs, s.nodes.list[i].Spec)
	}
	return specs
}

// Hosts returns every host that has registered, by name.
func (s *State) Hosts() []*api.Host {
	return slices.SortedFunc(maps.Values(s.hosts), func(a, b *api.Host) int { return cmp.Compare(a.Name, b.Name) })
}
