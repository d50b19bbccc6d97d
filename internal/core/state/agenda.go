package state

import (
	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// agenda holds the consequences that are yet to be drawn from what has changed. Drawing each at once would
// recurse down a chain of dependencies of any length. Working them off in a loop, in order of id, keeps the
// stack flat and the outcome the same on every controller.
type agenda struct {
	// review holds jobs to look at again, because time has passed or a job that they wait for has changed.
	review btree.Set[uint32]
	// throttled holds arrays whose limit on running tasks must be dealt out again among their records.
	throttled btree.Set[uint32]
	// splits holds tasks that have ended or been requeued, for the arrays that wait on them with aftercorr.
	splits []changedTasks
	// moved holds the jobs and arrays, of those that others wait for, that have changed since review was last empty.
	moved map[uint32]bool
	// rung is the time up to which the alarms have been put in review.
	rung int64
}

// settle works off the agenda. One job's end may free a million others, which would hold up everyone else, so it
// stops reviewing once that has made limit changes, and the next entry goes on.
//
// Only reviews that change something count, as a controller that has loaded a snapshot has fewer idle ones to do.
func (s *State) settle(limit int) {
	s.ringAlarms()
	for {
		if len(s.agenda.splits) > 0 {
			// An array's waiting tasks are told apart before any of them is reviewed.
			next := s.agenda.splits[0]
			s.agenda.splits = s.agenda.splits[1:]
			s.splitCorresponding(next)
			continue
		}
		if limit > 0 && s.agenda.review.Len() > 0 {
			id, _ := s.agenda.review.PopMin()
			before := len(s.effects.Changes)
			s.review(s.get(id))
			limit -= len(s.effects.Changes) - before
			continue
		}
		id, ok := s.agenda.throttled.PopMin()
		if !ok {
			break
		}
		s.dealQuotas(id)
	}
	if s.agenda.review.Len() == 0 {
		s.agenda.moved = nil
	}
}

// Settled reports whether the latest entry left nothing for the next to review.
func (s *State) Settled() bool { return s.agenda.review.Len() == 0 }

func (s *State) review(r record) {
	switch j := r.job; {
	case j == nil:
	case j.State == api.JobState_RUNNING && j.PreemptTime != 0 && j.PreemptTime <= s.now:
		s.endJob(r, s.preempted(r))
	case r.pending():
		s.reviewWaiting(r)
	}
}

// timeline orders jobs by a time.
type timeline struct{ set btree.Set[uint64] }

// Seconds fit 32 bits until 2106; a later time is as good as never.
func timelineKey(at int64, id uint32) uint64 { return uint64(min(at, 1<<32-1))<<32 | uint64(id) }

// move treats a time of 0 as not being on the timeline.
func (t *timeline) move(id uint32, from, to int64) {
	if from != to && from > 0 {
		t.set.Delete(timelineKey(from, id))
	}
	if from != to && to > 0 {
		t.set.Insert(timelineKey(to, id))
	}
}

// all yields each time and id, earliest first.
func (t *timeline) all(yield func(at int64, id uint32) bool) {
	t.set.Scan(func(key uint64) bool { return yield(int64(key>>32), uint32(key)) })
}

// first is the earliest time, or 0.
func (t *timeline) first() int64 {
	key, _ := t.set.Min()
	return int64(key >> 32)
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
	if !r.ended || r.notificationDue {
		return 0
	}
	return r.job.EndTime
}

// alarm is when time alone next changes a job, or 0. A review at that time must move it, or it would ring for ever.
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
	at = units.Earliest(job.LastStart(j.Queueing), r.run.GetSurelyOver())
	if j.Reason == job.ReasonBeginTime {
		at = units.Earliest(at, j.Queueing.Begin)
	}
	for _, c := range j.Dependency.GetConditions() {
		at = units.Earliest(at, c.MetAt)
	}
	return at
}

// ringAlarms passes over those that an earlier entry has rung, of which a million may still wait for their review.
func (s *State) ringAlarms() {
	s.alarms.set.Ascend(timelineKey(s.agenda.rung+1, 0), func(key uint64) bool {
		due := int64(key>>32) <= s.now
		if due {
			s.agenda.review.Insert(uint32(key))
		}
		return due
	})
	s.agenda.rung = s.now
}

// NextAlarm is when an entry with no decisions would next change a job, or 0.
func (s *State) NextAlarm() int64 { return s.alarms.first() }

// Ended yields the end time and id of each job that has ended and is not yet forgotten, earliest first.
func (s *State) Ended(yield func(at int64, id uint32) bool) { s.ended.all(yield) }
