package sched

import (
	"maps"

	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Remember gives a new scheduler habits that were stored. It shares them, and does not change them.
func (s *Scheduler) Remember(m *storepb.SchedulerMemory) {
	for _, h := range m.GetHabits() {
		u := s.userOf(h.Uid)
		u.habits = append(u.habits, h)
		u.lessons++
	}
}

// HasUnsavedHabits reports whether UnsavedHabits would return any.
func (s *Scheduler) HasUnsavedHabits() bool { return len(s.unsaved) > 0 }

// UnsavedHabits returns all the habits of some users who have had a job end since theirs were last returned.
// It takes no further user once it has about most.
func (s *Scheduler) UnsavedHabits(most int) (habits []*storepb.Habit) {
	for uid := range s.unsaved {
		if len(habits) >= most {
			break
		}
		habits = append(habits, s.users[uid].habits...)
		delete(s.unsaved, uid)
	}
	return habits
}

// Learning is what priority/adaptive knew of the users at one moment. It is more than their stored habits,
// and serves to carry that knowledge from one scheduler to another in the same process.
type Learning struct {
	users   map[uint32]*user
	unsaved map[uint32]bool
}

// Learning returns a copy of what the scheduler knows now.
func (s *Scheduler) Learning(now int64) *Learning {
	s.charge(4 * len(s.users))
	l := &Learning{users: make(map[uint32]*user, len(s.users)), unsaved: maps.Clone(s.unsaved)}
	for uid, u := range s.users {
		l.users[uid] = &user{habits: u.habits, lessons: u.lessons, share: s.shareOf(u, now), asOf: now}
	}
	return l
}

// Inherit gives a new scheduler, before it observes any job, what another knew.
func (s *Scheduler) Inherit(l *Learning) {
	maps.Copy(s.unsaved, l.unsaved)
	for uid, u := range l.users {
		*s.userOf(uid) = *u
	}
}
