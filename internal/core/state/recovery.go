package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// restore begins a new epoch and holds every job, since a waiting one may have run after the backup was made.
func (s *State) restore(restore *storepb.Restore) {
	s.epoch = max(s.epoch+1, restore.Epoch)
	// History may be ahead of the state that was saved with it, so it is told afresh how each node stands.
	s.nodesBefore = map[string]*api.NodeEvent{}
	for _, n := range s.nodes.list {
		s.nodesBefore[n.Spec.Name] = nil
	}
	s.holdAll()
}

// setAside holds the jobs that the entry which it replaces may have started.
func (s *State) setAside(aside *storepb.SetAside) {
	if aside.HoldAll {
		s.holdAll()
	}
	for _, id := range aside.Hold {
		if r := s.get(id); r.job != nil && !r.ended {
			s.holdForOperator(r)
		}
	}
}

func (s *State) holdAll() {
	for r := range s.live {
		s.holdForOperator(r)
	}
}

func (s *State) holdForOperator(r record) {
	r = r.edit()
	r.job.Hold = api.Hold_HELD_BY_ADMIN
	s.put(r)
}
