package state

import (
	"math"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// A job's --notify command must run though the leader dies at the moment that the job ends. So the record says that it is due,
// and is not forgotten until a host has reported that it ran. For an array, that is the record which ends last.

// notificationDue is what a record that is about to be put is to say.
func (s *State) notificationDue(r record) bool {
	j := r.job
	if !r.ended || j.Program.GetNotify() == "" || j.Component.GetOffset() > 0 {
		return false
	}
	switch old := s.get(j.Id); {
	case old.job == nil: // some waiting tasks were cancelled, and others are left
		return false
	case old.ended:
		return old.notificationDue
	case j.Array != nil:
		return s.arrays[j.Array.JobId].live() == job.Count(old.job)
	}
	return true
}

func (s *State) indexNotification(old, r record) {
	if old.notificationDue {
		s.notifications.Delete(notificationKey(old.job))
	}
	if r.notificationDue {
		s.notifications.Insert(notificationKey(r.job))
	}
}

func notificationKey(j *api.Job) uint64 { return uint64(j.Owner.Uid)<<32 | uint64(j.Id) }

// notified takes note that the command has run.
func (s *State) notified(id, run uint32) {
	if old := s.get(id); s.NotificationDue(id, run) {
		r := old
		r.notificationDue = false
		s.jobs.Set(id, r)
		s.indexNotification(old, r)
		s.indexTimes(old, r)
	}
}

// NotificationsDue lists each user's first few jobs whose --notify command has yet to run.
func (s *State) NotificationsDue(perUser int) (due []Entry) {
	for key, found := s.notifications.Min(); found; {
		lastOfUser, taken := key|math.MaxUint32, 0
		s.notifications.Ascend(key, func(next uint64) bool {
			if next > lastOfUser || taken == perUser {
				return false
			}
			r := s.get(uint32(next))
			due, taken = append(due, Entry{Job: r.job, payload: r.payload}), taken+1
			return true
		})
		found = false
		s.notifications.Ascend(lastOfUser, func(next uint64) bool { // no job has the highest id
			key, found = next, true
			return false
		})
	}
	return due
}

// HasNotificationsDue reports whether NotificationsDue would list any.
func (s *State) HasNotificationsDue() bool { return s.notifications.Len() > 0 }

// NotificationDue reports whether the --notify command has yet to run after that run of a job.
func (s *State) NotificationDue(id, run uint32) bool {
	r := s.get(id)
	return r.notificationDue && r.job.Run == run
}
