package state

import (
	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
)

const (
	// maxEnded bounds the ended jobs that are kept for squeue, however young. History has them all.
	maxEnded       = 50_000
	clockTolerance = 3600
)

// agenda holds the consequences of a command that are yet to be drawn. Working
// it off in a loop, in order of id, keeps chains of any length off the stack and
// the outcome the same on every replica.
type agenda struct {
	review btree.Set[uint32]
	// throttled holds arrays whose share of running tasks must be dealt out again.
	throttled btree.Set[uint32]
	turned    []turnedTasks
	// moved holds the jobs and arrays, of those that others wait for, that have changed.
	moved map[uint32]bool
}

func (s *State) settle() {
	for {
		// Waiting tasks are told apart before any of them is reviewed.
		if len(s.agenda.turned) > 0 {
			turned := s.agenda.turned[0]
			s.agenda.turned = s.agenda.turned[1:]
			s.splitCorresponding(turned)
		} else if id, ok := s.agenda.review.PopMin(); ok {
			s.review(s.get(id))
		} else if id, ok := s.agenda.throttled.PopMin(); ok {
			s.dealRoom(id)
		} else {
			s.agenda.moved = nil
			return
		}
	}
}

// timeline orders jobs by a time.
type timeline struct{ set btree.Set[uint64] }

// Seconds fit 32 bits until 2106; a later time is as good as never.
func timelineKey(at int64, id uint32) uint64 { return uint64(min(at, 1<<32-1))<<32 | uint64(id) }

func (t *timeline) move(id uint32, from, to int64) {
	if from != to && from > 0 {
		t.set.Delete(timelineKey(from, id))
	}
	if from != to && to > 0 {
		t.set.Insert(timelineKey(to, id))
	}
}

func (t *timeline) first() (at int64, id uint32, ok bool) {
	key, ok := t.set.Min()
	return int64(key >> 32), uint32(key), ok
}

func (s *State) indexTimes(old, r record) {
	id := max(old.job.GetId(), r.job.GetId())
	at := alarm(r)
	s.alarms.move(id, alarm(old), at)
	// A job that is requeued, or split from an array, may have an alarm that has already rung.
	if at != 0 && at <= s.now {
		s.agenda.review.Insert(id)
	}
	s.ended.move(id, endTime(old), endTime(r))
}

func endTime(r record) int64 {
	if !r.ended {
		return 0
	}
	return r.job.EndTime
}

// alarm is when time alone next changes a job, or 0. A review at that time must move it.
func alarm(r record) (at int64) {
	j := r.job
	switch {
	case j == nil:
		return 0
	case j.State == api.JobState_RUNNING:
		return j.PreemptTime
	case !r.pending():
		return 0
	}
	at = earliest(lastStart(j), r.run.GetSurelyOver())
	if j.Reason == job.ReasonBeginTime {
		at = earliest(at, j.Queueing.Begin)
	}
	for _, c := range j.Dependency.GetConditions() {
		at = earliest(at, c.MetAt)
	}
	return at
}

// earliest treats 0 as never.
func earliest(a, b int64) int64 {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// advance moves the clock and lets time have its effects. The clock goes back
// only by more than leaders plausibly differ: when one that was wrong is set right.
func (s *State) advance(now int64) {
	s.results.age(now - s.now)
	if now > s.now || now < s.now-clockTolerance {
		s.now = now
	}
	s.expireReservations()
	s.alarms.set.Scan(func(key uint64) bool {
		due := int64(key>>32) <= s.now
		if due {
			s.agenda.review.Insert(uint32(key))
		}
		return due
	})
	s.settle()
	for {
		at, id, ok := s.ended.first()
		if !ok || s.ended.set.Len() <= maxEnded && (s.minAge() == 0 || at+s.minAge() > s.now) {
			return
		}
		s.forget(id)
	}
}

func (s *State) minAge() int64 { return max(0, s.config.Jobs.GetMinAge()) }

// review looks at a job again because time passed or another job changed.
func (s *State) review(r record) {
	switch j := r.job; {
	case j == nil:
	case j.State == api.JobState_RUNNING && j.PreemptTime != 0 && j.PreemptTime <= s.now:
		s.conclude(r, s.preempted(r))
	case r.pending():
		s.reviewWaiting(r)
	}
}
