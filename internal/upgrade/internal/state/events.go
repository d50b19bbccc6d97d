package state

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

// watchNode notes how a node stands before the command in hand changes that.
func (s *State) watchNode(name string) {
	if _, watched := s.watched[name]; !watched {
		s.watched[name] = s.nodeEvent(name)
	}
}

// reportNodes tells history of the watched nodes that now stand otherwise.
func (s *State) reportNodes() {
	if len(s.watched) == 0 {
		return
	}
	for _, name := range slices.Sorted(maps.Keys(s.watched)) {
		if event := s.nodeEvent(name); !proto.Equal(event, s.watched[name]) {
			s.effects.Events = append(s.effects.Events, event)
		}
	}
	s.watched = map[string]*api.NodeEvent{} // not cleared, as it may have held every node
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
	if n.Down || (n.Drain || n.Silent) && !s.sched.Busy(name) {
		e.Outage = &api.Outage{Down: n.Down, Drain: n.Drain, Silent: n.Silent, Reason: n.Reason, User: n.ReasonUser, Uid: n.ReasonUid}
	}
	return e
}

// leaveNode notes that a run is about to free a node.
func (s *State) leaveNode(name string) {
	s.nodes.touch(name, s.now)
	if s.outOfService(name) {
		s.watchNode(name)
	}
}
