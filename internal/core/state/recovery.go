package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// restore begins a new epoch and holds every job, since a waiting one may have run after the backup was made.
func (s *State) restore(restore *storepb.Restore) error {
	s.epoch = max(s.epoch+1, restore.Epoch)
	// History may be ahead of the state that was saved with it, so it is told afresh how each node stands.
	s.nodesBefore = map[string]*api.NodeEvent{}
	for _, n := range s.nodes.list {
		s.nodesBefore[n.Spec.Name] = nil
	}
	return s.holdAll()
}

// setAside holds the jobs that the entry which it replaces may have started.
func (s *State) setAside(aside *storepb.SetAside) error {
	if aside.HoldAll {
		return s.holdAll()
	}
	for _, id := range aside.Hold {
		if r := s.get(id); r.job != nil && !r.ended {
			s.holdForOperator(r)
		}
	}
	return nil
}

// holdAll first queues the large submissions that were accepted, since their jobs may have run too.
func (s *State) holdAll() error {
	for _, id := range s.stages.Keys() {
		g, _ := s.stages.Get(id)
		for len(g.parts) > 0 && g.accepted() {
			if err := s.submit(s.takePart(id, g)); err != nil {
				return err
			}
		}
	}
	for r := range s.live {
		s.holdForOperator(r)
	}
	return nil
}

func (s *State) holdForOperator(r record) {
	if r = s.get(r.job.Id); r.job.Configuring { // it may have been launched since
		s.takeBackStart(r.job)
	}
	r = s.get(r.job.Id).edit()
	r.job.Hold = api.Hold_HELD_BY_ADMIN
	s.put(r)
}
