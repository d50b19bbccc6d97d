package state

import (
	"iter"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// A stage is a large submission on its way into the queue.
//
// One request may hold 100,000 jobs, and all are accepted or none is. As one entry, it would hold up every other
// command for a second. So it is logged in parts, between other users' entries, and the parts wait here. One small
// entry then accepts them all, and later entries queue them, again part by part. If the leader fails before
// the acceptance the next one discards the stage, and if it fails afterwards the next one goes on queueing.
type stage struct {
	parts []*storepb.Submit
	// jobs has the records of each part. They count against limits from the start.
	jobs  [][]*api.Job
	count int
}

func (g *stage) accepted() bool { return g.parts[0].FirstId != 0 }

func (s *State) stage(added *storepb.Stage) error {
	for _, part := range added.Parts {
		jobs, err := unpackJobs(part.Jobs, len(part.Jobs.GetScripts()), len(part.Jobs.GetEnvironments()))
		if err != nil {
			return err
		}
		g, _ := s.stages.Get(added.Id)
		if g == nil {
			g = &stage{}
			s.stages.Set(added.Id, g)
		}
		g.parts, g.jobs, g.count = append(g.parts, part), append(g.jobs, jobs), g.count+len(jobs)
		for _, j := range jobs {
			s.book.Observe(nil, j, s.now)
			s.countConditions(j, 1)
			for _, c := range j.Dependency.GetConditions() {
				s.dependentsOf(c.JobId) // so that it is Needed
			}
		}
	}
	return nil
}

func (s *State) changeStage(change *storepb.StageChange) error {
	g, _ := s.stages.Get(change.Id)
	switch {
	case g == nil:
	case change.GetAccept() != 0 && !g.accepted():
		g.accept(change.GetAccept())
	case change.GetQueuePart() && g.accepted():
		return s.submit(s.takePart(change.Id, g))
	case change.GetDiscard() && !g.accepted():
		for len(g.parts) > 0 {
			s.takePart(change.Id, g)
		}
	}
	return nil
}

// accept numbers the parts. It makes new ones, since a snapshot may be writing the old.
func (g *stage) accept(id uint32) {
	numbered := make([]*storepb.Submit, len(g.parts))
	for i, part := range g.parts {
		numbered[i] = &storepb.Submit{FirstId: id, Jobs: part.Jobs, Outcomes: part.Outcomes}
		id += uint32(len(g.jobs[i]))
	}
	g.parts = numbered
}

// takePart removes a stage's first part, and the stage with its last.
func (s *State) takePart(id uint64, g *stage) *storepb.Submit {
	part, jobs := g.parts[0], g.jobs[0]
	for _, j := range jobs {
		s.book.Observe(j, nil, s.now)
		s.countConditions(j, -1)
	}
	g.jobs[0] = nil
	g.parts, g.jobs, g.count = g.parts[1:], g.jobs[1:], g.count-len(jobs)
	if len(g.parts) == 0 {
		s.stages.Delete(id)
	}
	return part
}

// StageInfo describes a large submission that is on its way into the queue.
type StageInfo struct {
	ID uint64
	// Jobs is how many are not queued yet, and NextID the id of the first of those, or 0 until they are accepted.
	Jobs   int
	NextID uint32
}

// Stages lists the large submissions that are on their way, oldest first.
func (s *State) Stages() (list []StageInfo) {
	s.stages.Scan(func(id uint64, g *stage) bool {
		list = append(list, StageInfo{id, g.count, g.parts[0].FirstId})
		return true
	})
	return list
}

// StagedJobs yields the jobs of the stages, which have no ids.
// It takes no time for each job, and its result is read without the lock.
func (s *State) StagedJobs() iter.Seq[*api.Job] {
	var parts [][]*api.Job
	for _, g := range s.stages.Values() {
		parts = append(parts, g.jobs...)
	}
	return func(yield func(*api.Job) bool) {
		for _, jobs := range parts {
			for _, j := range jobs {
				if !yield(j) {
					return
				}
			}
		}
	}
}

// LiveOrStaged is Live, followed by StagedJobs.
func (s *State) LiveOrStaged(yield func(*api.Job) bool) {
	for j := range s.Live {
		if !yield(j) {
			return
		}
	}
	s.StagedJobs()(yield)
}
