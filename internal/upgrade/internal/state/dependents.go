package state

import (
	"cmp"
	"hash/fnv"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

// dependents lists the jobs to review when one job or array changes. Entries are
// dropped only with their target: reviewing a job that has moved on does nothing.
type dependents struct {
	whole  []uint32
	byTask map[uint32][]uint32
	// corresponding holds records of many tasks, each waiting for its counterpart.
	corresponding []uint32
}

// turnedTasks are tasks of an array that have just ended or been requeued.
type turnedTasks struct {
	array uint32
	tasks job.Tasks
}

// watch has j reviewed whenever the target of one of its conditions changes.
func (s *State) watch(j *api.Job) {
	for _, c := range j.Dependency.GetConditions() {
		isArray := s.arrays[c.JobId] != nil
		if !isArray && s.Job(c.JobId) == nil {
			continue
		}
		d := s.dependents[c.JobId]
		if d == nil {
			d = &dependents{byTask: map[uint32][]uint32{}}
			s.dependents[c.JobId] = d
		}
		switch task, oneTask := conditionTask(c, j); {
		case !oneTask || !isArray:
			d.whole = append(d.whole, j.Id)
		case c.TaskId == nil && len(j.Array.Waiting) > 0:
			d.corresponding = append(d.corresponding, j.Id)
		default:
			d.byTask[task] = append(d.byTask[task], j.Id)
		}
	}
}

func (s *State) reviewAll(ids []uint32) {
	for _, id := range ids {
		s.agenda.review.Insert(id)
	}
}

// mayHaveMoved reports whether a condition that was judged before this command needs judging again.
// A job may wait for thousands of others, and is reviewed as each of them ends.
func (s *State) mayHaveMoved(c *api.Condition) bool {
	switch c.Kind {
	case api.ConditionKind_AFTER, api.ConditionKind_SINGLETON, api.ConditionKind_AFTER_CORRESPONDING:
		return true
	}
	return s.agenda.moved[c.JobId]
}

func (s *State) wakeDependents(old, j *api.Job) {
	for _, id := range [...]uint32{j.Id, j.Array.GetJobId()} {
		if s.dependents[id] == nil {
			continue
		}
		if s.agenda.moved == nil {
			s.agenda.moved = map[uint32]bool{}
		}
		s.agenda.moved[id] = true
	}
	if old == nil && j.State == api.JobState_PENDING {
		return
	}
	turned := job.Ended(j) != (old != nil && job.Ended(old))
	if !turned && old != nil && (old.State == api.JobState_PENDING) == (j.State == api.JobState_PENDING) {
		return
	}
	if d := s.dependents[j.Id]; d != nil && s.arrays[j.Id] == nil {
		s.reviewAll(d.whole)
	}
	d := s.dependents[j.Array.GetJobId()]
	if d == nil {
		return
	}
	tasks := job.TasksOf(j.Array)
	if a := s.arrays[j.Array.JobId]; a.live() == 0 || !turned && a.waiting == 0 || turned && (a.waiting == 0 && j.StartTime == 0 || !job.Ended(j)) {
		s.reviewAll(d.whole)
	}
	if len(d.byTask) > 0 {
		for task := range tasks.All() {
			s.reviewAll(d.byTask[task])
		}
	}
	if turned && len(d.corresponding) > 0 {
		s.agenda.turned = append(s.agenda.turned, turnedTasks{j.Array.JobId, tasks})
	}
}

// splitCorresponding gives the tasks whose counterparts have turned a record of their own.
func (s *State) splitCorresponding(turned turnedTasks) {
	d := s.dependents[turned.array]
	waits := func(id uint32) bool {
		r := s.get(id)
		return r.job != nil && r.pending() && slices.ContainsFunc(r.job.Dependency.GetConditions(), func(c *api.Condition) bool {
			return c.Kind == api.ConditionKind_AFTER_CORRESPONDING && c.JobId == turned.array
		})
	}
	d.corresponding = slices.DeleteFunc(d.corresponding, func(id uint32) bool { return !waits(id) })
	slices.Sort(d.corresponding)
	for _, id := range slices.Compact(slices.Clone(d.corresponding)) {
		r := s.get(id)
		switch in, out := job.TasksOf(r.job.Array).Split(turned.tasks); {
		case len(in) == 0:
		case len(out) == 0:
			s.agenda.review.Insert(id)
		default:
			part := s.carve(r, in)
			s.put(part)
			s.watch(part.job)
		}
	}
}

// nameKey orders each user's live jobs of one name: those that have started, then the rest by age.
type nameKey struct {
	name       uint64
	uid        uint32
	waiting    bool
	family, id uint32
}

func (a nameKey) less(b nameKey) bool {
	if a.name != b.name || a.uid != b.uid {
		return a.name < b.name || a.name == b.name && a.uid < b.uid
	}
	if a.waiting != b.waiting {
		return b.waiting
	}
	return cmp.Or(cmp.Compare(a.family, b.family), cmp.Compare(a.id, b.id)) < 0
}

func nameKeyOf(j *api.Job) nameKey {
	if j == nil || job.Ended(j) {
		return nameKey{}
	}
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(j.Name))
	return nameKey{hash.Sum64(), j.Owner.Uid, j.State == api.JobState_PENDING, job.Family(j), j.Id}
}

func hasSingleton(j *api.Job) bool {
	return slices.ContainsFunc(j.Dependency.GetConditions(), func(c *api.Condition) bool { return c.Kind == api.ConditionKind_SINGLETON })
}

// trackNames indexes the names of a user's jobs from now on, if j needs that. Most users never do.
func (s *State) trackNames(j *api.Job) {
	if s.namesTracked[j.Owner.Uid] || !hasSingleton(j) {
		return
	}
	s.namesTracked[j.Owner.Uid] = true
	for r := range s.live {
		if r.job.Owner.Uid == j.Owner.Uid {
			s.names.Set(nameKeyOf(r.job))
		}
	}
}

func (s *State) indexName(old, r record) {
	if !s.namesTracked[r.job.Owner.Uid] {
		return
	}
	from, to := nameKeyOf(old.job), nameKeyOf(r.job)
	if from == to {
		return
	}
	if to.id != 0 {
		s.names.Set(to)
	}
	if from.id == 0 {
		return
	}
	s.names.Delete(from)
	// The job that now leads may be a singleton.
	if first, ok := s.leaderOfName(from); ok {
		for _, part := range s.Components(s.Job(first.id)) {
			if hasSingleton(part) {
				s.agenda.review.Insert(part.Id)
			}
		}
	}
}

func (s *State) leaderOfName(of nameKey) (first nameKey, ok bool) {
	s.names.Ascend(nameKey{name: of.name, uid: of.uid}, func(key nameKey) bool {
		first, ok = key, key.name == of.name && key.uid == of.uid
		return false
	})
	return first, ok
}

// firstOfName reports whether no other job of j's user and name runs or is ahead of it.
func (s *State) firstOfName(j *api.Job) bool {
	mine := nameKeyOf(j)
	first, ok := s.leaderOfName(mine)
	return !ok || !first.less(mine) || j.Component != nil && first.family == mine.family
}
