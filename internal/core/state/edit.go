package state

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func (s *State) editJobs(all *storepb.JobEdits) error {
	s.shared.adoptAll(all.Parts)
	for _, edit := range all.Edits {
		if refs := edit.Request.GetParts(); edit.Request != nil && !inRange(refs, all.Parts) {
			return errLostPart
		}
		s.editJob(edit, all)
	}
	return nil
}

func (s *State) editJob(edit *storepb.JobEdit, all *storepb.JobEdits) {
	r := s.get(edit.Id)
	if r.job == nil || r.job.Run != edit.Run {
		return
	}
	if len(edit.Tasks) == 0 {
		s.change(r.edit(), edit, all)
		return
	}
	part, ok := s.carve(r, edit.Tasks, edit.PartId)
	if !ok {
		return
	}
	s.change(part, edit, all)
	if s.Job(part.job.Id) == nil {
		s.put(part) // the edit did not apply to them, but the tasks must have a record
	}
	s.watch(s.Job(part.job.Id))
}

// change makes an edit to a record that is the caller's own.
func (s *State) change(r record, edit *storepb.JobEdit, all *storepb.JobEdits) {
	j := r.job
	if request := edit.Request; request != nil {
		j.Name, j.TimeLimit = request.Name, request.TimeLimit
		setParts(j, request.Parts, all.Parts)
		j.Revision++
	}
	if edit.Hold != nil {
		j.Hold = *edit.Hold
	}
	if edit.Stopped != nil {
		j.Stopped = *edit.Stopped && job.Active(j)
	}
	if edit.LastRunOver && r.pending() {
		r.run = nil
	}
	switch {
	case edit.SetDependency && r.pending():
		s.unwatch(j)
		j.Dependency = all.Dependency
		s.enqueue(r, all.Outcomes)
	case edit.Transition != nil:
		s.transition(r, edit)
	default:
		s.put(r)
	}
	if edit.MaxRunning != nil && j.Array != nil {
		s.setMaxRunning(j.Array.JobId, *edit.MaxRunning)
	}
}

func (s *State) transition(r record, edit *storepb.JobEdit) {
	switch t := edit.Transition.(type) {
	case *storepb.JobEdit_End:
		s.endOwn(r, t.End)
	case *storepb.JobEdit_Suspend:
		if t.Suspend && r.job.State == api.JobState_RUNNING && !r.job.Configuring {
			s.suspend(r)
		} else if !t.Suspend && r.job.State == api.JobState_SUSPENDED {
			s.resume(r)
		}
	case *storepb.JobEdit_Lose:
		s.lose(r, t.Lose.End, among(t.Lose.Nodes))
	case *storepb.JobEdit_Shrink:
		s.shrink(r, t.Shrink)
	}
}
