package state

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// noteNode notes how a node stands before the entry that is being applied changes that.
func (s *State) noteNode(name string) {
	if s.nodesBefore == nil {
		s.nodesBefore = map[string]*api.NodeEvent{}
	}
	if _, noted := s.nodesBefore[name]; !noted {
		s.nodesBefore[name] = s.nodeEvent(name)
	}
}

// reportNodes tells history of the noted nodes that now stand otherwise.
func (s *State) reportNodes() {
	if len(s.nodesBefore) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(s.nodesBefore)) {
		if event := s.nodeEvent(name); !proto.Equal(event, s.nodesBefore[name]) {
			s.effects.Events = append(s.effects.Events, event)
		}
	}
	s.nodesBefore = nil
}

func (s *State) nodeEvent(name string) *api.NodeEvent {
	e, n := &api.NodeEvent{Node: name, Start: s.now}, s.nodes.get(name)
	if n == nil {
		return e
	}
	for _, a := range job.Offered(n.Spec) {
		e.Tres = append(e.Tres, &api.Count{Name: a.Name, Count: uint64(a.Count)})
	}
	// While a drained node finishes its jobs, its time is theirs.
	if n.Down || (n.Drain || n.Silent) && s.ledger.JobsOn(name) == 0 {
		e.Outage = &api.Outage{
			Down: n.Down, Drain: n.Drain, Silent: n.Silent, Reason: n.Reason, User: n.ReasonUser, Uid: n.ReasonUid,
		}
	}
	return e
}

// leaveNode notes that a run is about to free a node.
func (s *State) leaveNode(name string) {
	s.nodes.touch(name, s.now)
	if !s.InService(name) {
		s.noteNode(name)
	}
}
