package state

import (
	"cmp"
	"hash/fnv"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// nameKey orders each user's live jobs of one name: those that have started, then the rest by age.
// A singleton dependency is met when its job comes first. The name is kept as a hash, to save memory.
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
	singleton := func(c *api.Condition) bool { return c.Kind == api.ConditionKind_SINGLETON }
	return slices.ContainsFunc(j.Dependency.GetConditions(), singleton)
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
