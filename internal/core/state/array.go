package state

import (
	"maps"
	"slices"

	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// array ties together the records of one job array. Tasks wait in one record,
// and get their own when they start or are treated differently from the rest.
type array struct {
	// outcome covers the tasks that have ended, also those since forgotten.
	outcome *storepb.Outcome
	// byTask has the ids of the records that stand for one task, and bulk those of records that stand for a list of tasks.
	byTask map[uint32]uint32
	bulk   btree.Set[uint32]
	// These count tasks.
	waiting, running int
	// ready holds the records that only the array's limit on running tasks can keep waiting.
	ready btree.Set[uint32]
	// quotas has how many tasks each of those may start now.
	quotas map[uint32]int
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
			outcome: &storepb.Outcome{
				JobId: part.JobId, Array: true, FirstTask: part.First, LastTask: part.Last,
				State: api.JobState_COMPLETED, Uid: r.job.Owner.Uid,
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

// hasQuota reports whether its array's limit on running tasks lets a waiting record start any now.
func (s *State) hasQuota(j *api.Job) bool {
	a := s.arrays[j.Array.JobId]
	return a != nil && a.quotas[j.Id] > 0
}

// deal shares what is left under an array's limit among its ready records, oldest first.
func (s *State) deal(a *array) map[uint32]int {
	quotas, dealt := map[uint32]int{}, a.running
	a.ready.Scan(func(id uint32) bool {
		j := s.Job(id)
		n := min(int(j.Array.MaxRunning)-dealt, job.Count(j))
		if n > 0 {
			quotas[id] = n
			dealt += n
		}
		return n > 0
	})
	return quotas
}

// dealQuotas puts again each record whose quota has changed, so that its reason and the scheduler follow.
func (s *State) dealQuotas(arrayID uint32) {
	a := s.arrays[arrayID]
	if a == nil {
		return
	}
	before := a.quotas
	a.quotas = s.deal(a)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(a.quotas))
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if before[id] != a.quotas[id] && a.ready.Contains(id) {
			s.put(s.get(id).edit())
		}
	}
}

// carve returns a record for some of r's waiting tasks, which the caller must put. If other tasks remain,
// they keep r's id and the new record has partID. It changes nothing, and ok is false, if that cannot be done.
func (s *State) carve(r record, tasks job.Tasks, partID uint32) (part record, ok bool) {
	in, out := job.Tasks(r.job.Array.GetWaiting()).Split(tasks)
	if len(in) == 0 || len(out) > 0 && (!r.pending() || partID == 0 || s.Job(partID) != nil) {
		return record{}, false
	}
	part = r.edit()
	if in.Count() == 1 {
		part.job.Array = job.WithTask(r.job.Array, in[0].First)
	} else {
		part.job.Array = job.WithTasks(r.job.Array, in)
	}
	if len(out) > 0 {
		part.job.Id = partID
		rest := r.edit()
		rest.job.Array = job.WithTasks(r.job.Array, out)
		s.put(rest)
	}
	return part, true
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

// Outcome reports how a job or a whole array ended. It is nil while any of it is
// live, and known is false if the state has no such job.
func (s *State) Outcome(id uint32) (outcome *storepb.Outcome, known bool) {
	if a := s.arrays[id]; a != nil {
		if a.live() > 0 {
			return nil, true
		}
		return cloneOutcome(a.outcome), true
	}
	r := s.get(id)
	if !r.ended {
		return nil, r.job != nil
	}
	return job.OutcomeOf(id, []*api.Job{r.job}), true
}

func cloneOutcome(o *storepb.Outcome) *storepb.Outcome {
	return &storepb.Outcome{
		JobId: o.JobId, State: o.State, Exit: o.Exit, StartTime: o.StartTime, Array: o.Array, Uid: o.Uid,
		FirstTask: o.FirstTask, LastTask: o.LastTask, FailedTasks: bitset.Set(o.FailedTasks).Clone(),
	}
}

// setMaxRunning changes the limit on running tasks, which every record of the array has.
func (s *State) setMaxRunning(arrayID, limit uint32) {
	for _, id := range s.arrays[arrayID].records() {
		if r := s.get(id); r.job.Array.MaxRunning != limit {
			r = r.edit()
			r.job.Array = proto.CloneOf(r.job.Array)
			r.job.Array.MaxRunning = limit
			s.put(r)
		}
	}
}

// CarvedSince lists the records of an array whose ids are from or higher, in order.
func (s *State) CarvedSince(arrayID, from uint32) (ids []uint32) {
	a := s.arrays[arrayID]
	if a == nil {
		return nil
	}
	// Go through whichever is shorter: the array's records, or all that are new.
	if int(s.nextID-from) > len(a.byTask) {
		return slices.DeleteFunc(a.records(), func(id uint32) bool { return id < from })
	}
	s.jobs.Ascend(from, func(id uint32, r record) bool {
		if r.job.Array.GetJobId() == arrayID {
			ids = append(ids, id)
		}
		return true
	})
	return ids
}

// IsArray reports whether an id is that of an array which has a record.
func (s *State) IsArray(id uint32) bool { return s.arrays[id] != nil }

// IsTaskList reports whether a record of an array stands for a list of tasks, and not for one.
func (s *State) IsTaskList(arrayID, id uint32) bool {
	a := s.arrays[arrayID]
	return a != nil && a.bulk.Contains(id)
}
