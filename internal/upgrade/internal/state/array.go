package state

import (
	"maps"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// array ties together the records of one job array. Tasks wait in one record,
// and get their own when they start or are treated differently from the rest.
type array struct {
	// outcome covers the tasks that have ended, also those since forgotten.
	outcome *logpb.Outcome
	// byTask holds the records that stand for one task, and bulk the others.
	byTask map[uint32]uint32
	bulk   btree.Set[uint32]
	// These count tasks.
	waiting, running int
	// ready holds the records that only the array's limit on running tasks can keep waiting.
	ready btree.Set[uint32]
	// room is how many tasks each of them may start now.
	room map[uint32]int
}

func (a *array) live() int { return a.waiting + a.running }

func (a *array) records() []uint32 {
	ids := slices.AppendSeq(a.bulk.Keys(), maps.Values(a.byTask))
	slices.Sort(ids)
	return ids
}

func (s *State) indexArray(old, r record) {
	part := r.job.GetArray()
	if part == nil {
		part = old.job.GetArray()
	}
	if part == nil {
		return
	}
	a := s.arrays[part.JobId]
	if a == nil {
		a = &array{
			outcome: &logpb.Outcome{
				JobId: part.JobId, Array: true, FirstTask: part.First, LastTask: part.Last, State: api.JobState_COMPLETED,
				Uid: r.job.Owner.Uid,
			},
			byTask: map[uint32]uint32{},
		}
		s.arrays[part.JobId] = a
	}
	a.remove(old)
	a.add(r)
	if r.job != nil && r.ended != old.ended {
		job.Tally(a.outcome, r.job)
	}
	switch {
	case len(a.byTask)+a.bulk.Len() == 0:
		delete(s.arrays, part.JobId)
		delete(s.dependents, part.JobId)
	case part.MaxRunning > 0 && (old.job != nil && !old.ended || r.job != nil && !r.ended):
		s.agenda.throttled.Insert(part.JobId)
	}
}

func (a *array) remove(r record) {
	if r.job == nil {
		return
	}
	if part := r.job.Array; len(part.Waiting) > 0 {
		a.bulk.Delete(r.job.Id)
	} else {
		delete(a.byTask, part.TaskId)
	}
	a.ready.Delete(r.job.Id)
	a.count(r, -1)
}

func (a *array) add(r record) {
	j := r.job
	if j == nil {
		return
	}
	if len(j.Array.Waiting) > 0 {
		a.bulk.Insert(j.Id)
	} else {
		a.byTask[j.Array.TaskId] = j.Id
	}
	if r.pending() && j.Array.MaxRunning > 0 && (j.Reason == "" || j.Reason == job.ReasonArrayLimit) {
		a.ready.Insert(j.Id)
	}
	a.count(r, 1)
}

func (a *array) count(r record, sign int) {
	if r.pending() {
		a.waiting += sign * job.Count(r.job)
	} else if !r.ended {
		a.running += sign
	}
}

// room is how many copies of a waiting job may start now.
func (s *State) room(j *api.Job) int {
	if j.Array.GetMaxRunning() == 0 {
		return job.Count(j)
	}
	if a := s.arrays[j.Array.JobId]; a != nil {
		return min(a.room[j.Id], job.Count(j))
	}
	return 0
}

// deal shares what is left under an array's limit among its ready records, oldest first.
func (s *State) deal(a *array) map[uint32]int {
	room, dealt := map[uint32]int{}, a.running
	a.ready.Scan(func(id uint32) bool {
		j := s.Job(id)
		n := min(int(j.Array.MaxRunning)-dealt, job.Count(j))
		if n > 0 {
			room[id] = n
			dealt += n
		}
		return n > 0
	})
	return room
}

func (s *State) dealRoom(arrayID uint32) {
	a := s.arrays[arrayID]
	if a == nil {
		return
	}
	before := a.room
	a.room = s.deal(a)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(a.room))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if before[id] != a.room[id] && a.ready.Contains(id) {
			s.put(s.get(id).edit())
		}
	}
}

// carve returns a record, not yet put, for some of r's waiting tasks. The tasks that remain keep r's id.
func (s *State) carve(r record, tasks job.Tasks) record {
	part := r.edit()
	in, out := job.Tasks(r.job.Array.Waiting).Split(tasks)
	if in.Count() == 1 {
		part.job.Array = job.WithTask(r.job.Array, in[0].First)
	} else {
		part.job.Array = job.WithTasks(r.job.Array, in)
	}
	if len(out) > 0 {
		part.job.Id = s.newID()
		rest := r.edit()
		rest.job.Array = job.WithTasks(r.job.Array, out)
		s.put(rest)
	}
	return part
}

// taskRecord returns the record that stands for one task, which is empty if the state has none.
func (s *State) taskRecord(a *array, task uint32) (found record) {
	if id, ok := a.byTask[task]; ok {
		return s.get(id)
	}
	a.bulk.Scan(func(id uint32) bool {
		if r := s.get(id); job.Tasks(r.job.Array.Waiting).Has(task) {
			found = r
		}
		return found.job == nil
	})
	return found
}

func cloneOutcome(o *logpb.Outcome) *logpb.Outcome {
	return &logpb.Outcome{
		JobId: o.JobId, State: o.State, Exit: o.Exit, StartTime: o.StartTime, Array: o.Array, Uid: o.Uid,
		FirstTask: o.FirstTask, LastTask: o.LastTask, FailedTasks: bitset.Set(o.FailedTasks).Clone(),
	}
}
