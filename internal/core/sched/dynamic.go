package sched

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
	"github.com/sluice-hpc/sluice/internal/model/node"
)

// A new configuration gets a new scheduler, which takes seconds under a deep queue. A dynamic node must not cost that, so it
// takes a slot after the configuration's nodes, and the next one to come takes the slot that it leaves.

// dynamicNodes is what a machine keeps for the nodes that come and go.
type dynamicNodes struct {
	// configured is how many of the nodes are the configuration's.
	configured int
	vacant     []*nodeState
	// rearranged says that nodes have come or gone since followNodes.
	rearranged bool
	// ending counts the nodes whose pilots have an end.
	ending int
}

// noHardware is in each vacant slot.
var noHardware = hardwareOf(&api.NodeSpec{})

func (s *placer) addNode(spec *api.NodeSpec) (n *nodeState) {
	if last := len(s.vacant) - 1; last >= 0 {
		n, s.vacant = s.vacant[last], s.vacant[:last]
	} else {
		n = s.newSlot()
	}
	s.install(n, spec)
	s.joinPartitions(n)
	s.noteRearranged()
	return n
}

// joinPartitions puts a dynamic node in the partitions that it belongs to, which its features may decide.
func (m *machine) joinPartitions(n *nodeState) {
	if n.index < m.configured {
		return
	}
	for _, p := range m.partitions {
		if p.absent[n.spec.Name] || node.Joins(p.Partition, n.spec) {
			p.nodes.Add(n.index)
		} else {
			p.nodes.Remove(n.index)
		}
	}
}

// removeNode vacates the slot of a node that no job holds.
func (s *placer) removeNode(n *nodeState) {
	s.unequip(n)
	s.unserve(n)
	s.setRecord(n, &api.Node{})
	delete(s.byName, n.spec.Name)
	for _, set := range [...]interface{ Remove(int) }{s.everywhere, s.usable, s.dormant, s.asleep, s.seated, s.sharing} {
		set.Remove(n.index)
	}
	for _, p := range s.partitions {
		p.nodes.Remove(n.index)
	}
	*n = nodeState{index: n.index, record: n.record, hardware: noHardware, pool: newPool(noHardware.capacity)}
	s.vacant = append(s.vacant, n)
	s.noteRearranged()
}

func (s *placer) noteRearranged() {
	s.rearranged, s.outages, s.scratch.lookups = true, nil, [2]lookup{}
	s.service++
}

// followNodes reads again the host lists that may name a node which has come or gone. A burst of nodes costs that once.
func (s *placer) followNodes() {
	if !s.rearranged {
		return
	}
	s.rearranged = false
	s.wire(s.cfg)
	list := make([]*api.Reservation, len(s.reservations))
	for i, res := range s.reservations {
		list[i] = res.Reservation
	}
	s.reservations = nil
	s.setReservations(list)
}

func (m *machine) setRecord(n *nodeState, record *api.Node) {
	m.ending += cmp.Compare(node.Until(record), 0) - cmp.Compare(node.Until(n.record), 0)
	n.record = record
}

// RemoveNode forgets a dynamic node. Whatever jobs held of it goes with it.
func (s *Scheduler) RemoveNode(name string) {
	n := s.byName[name]
	if n == nil {
		return
	}
	s.memo.dropBackfills(0)
	runs := s.lift(n)
	s.removeNode(n)
	for _, r := range runs {
		s.occupy(r)
	}
	s.hardwareChanged()
}

// RemoveNode forgets a dynamic node.
func (f *Fitter) RemoveNode(name string) {
	if n := f.placer.byName[name]; n != nil {
		f.placer.removeNode(n)
	}
}

// sortPicks puts a job's nodes in host list order, which that of their slots is only for the configuration's.
func (m *machine) sortPicks(picks []nodePick) {
	slices.SortFunc(picks, func(a, b nodePick) int { return a.node.index - b.node.index })
	if picks[len(picks)-1].node.index >= m.configured {
		slices.SortFunc(picks, func(a, b nodePick) int { return hostlist.Compare(a.node.spec.Name, b.node.spec.Name) })
	}
}
