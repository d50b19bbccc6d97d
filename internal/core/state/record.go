package state

import (
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// record is a job with what only the state needs. What it points to is never changed once it is put.
type record struct {
	job     *api.Job
	payload *payload
	// run is nil unless a host may still have the job's processes.
	run *storepb.RunState
	// ended saves listings from looking at each job.
	ended bool
	// notificationDue keeps a job that has ended until its --notify command has run.
	notificationDue bool
}

// edit returns the record with a job of its own to change.
func (r record) edit() record {
	r.job = job.Copy(r.job)
	return r
}

// editRun gives the record a run state of its own to change. Its slices are still shared.
func (r *record) editRun() *storepb.RunState {
	old := r.run
	r.run = &storepb.RunState{
		Run: old.Run, Awaited: old.Awaited, Unconfirmed: old.Unconfirmed,
		SurelyOver: old.SurelyOver, Steps: old.Steps, After: old.After, Epoch: old.Epoch, AutoResume: old.AutoResume,
	}
	return r.run
}

// differing trims what two lists begin and end with alike.
func differing(a, b []string) (_, _ []string) {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b
}

func (r record) pending() bool { return r.job.State == api.JobState_PENDING }

// put stores a record whose job is the caller's own copy. Every change to a job passes through here.
func (s *State) put(r record) {
	r.ended = job.Ended(r.job)
	r.notificationDue = s.notificationDue(r)
	old, _ := s.jobs.Set(r.job.Id, r)
	s.indexName(old, r)
	if r.pending() {
		s.assess(r)
	}
	s.reindex(old, r)
	s.book.Observe(old.job, r.job, s.now)
	s.wakeDependents(old.job, r.job)
	s.effects.Changes = append(s.effects.Changes, Change{old.job, r.job, s.Startable(r.job)})
}

// forget drops the records of jobs that have ended.
func (s *State) forget(ids []uint32) {
	for _, id := range ids {
		old := s.get(id)
		if !old.ended || old.notificationDue {
			continue
		}
		s.jobs.Delete(id)
		s.unwatch(old.job)
		s.reindex(old, record{})
		// Those who wait for an array are dropped with its last record.
		if old.job.Array.GetJobId() != id {
			delete(s.dependents, id)
		}
	}
}

// reindex moves a job in the indexes that are rebuilt record by record from a snapshot. Either record may be empty.
func (s *State) reindex(old, r record) {
	s.indexTimes(old, r)
	s.indexArray(old, r)
	s.indexStranded(old, r)
	s.indexNotification(old, r)
	s.countConditions(old.job, -1)
	s.countConditions(r.job, 1)
	if r.job != nil {
		s.ledger.Observe(old.job, r.job)
	}
	if old.run != r.run {
		s.indexHosts(old, r)
	}
}

func (s *State) indexHosts(old, r record) {
	// The thousands of hosts of a wide job report its end one by one, so only what differs is touched.
	confirmed, awaited := differing(old.run.GetAwaited(), r.run.GetAwaited())
	cleared, unconfirmed := differing(old.run.GetUnconfirmed(), r.run.GetUnconfirmed())
	for _, host := range slices.Concat(confirmed, cleared) {
		s.onHost[host].Delete(old.job.Id)
	}
	for _, host := range slices.Concat(awaited, unconfirmed) {
		if s.onHost[host] == nil {
			s.onHost[host] = &btree.Set[uint32]{}
		}
		s.onHost[host].Insert(r.job.Id)
	}
	for _, host := range slices.Concat(confirmed, cleared) {
		if set := s.onHost[host]; set != nil && set.Len() == 0 { // hosts come and go
			delete(s.onHost, host)
		}
	}
}

// JobsOn lists the jobs that a host may have processes of.
func (s *State) JobsOn(host string) []uint32 {
	if set := s.onHost[host]; set != nil {
		return set.Keys()
	}
	return nil
}

// HasRuns reports whether JobsOn would list any.
func (s *State) HasRuns(host string) bool { return s.onHost[host] != nil }

// get returns a record, which is empty if there is none.
func (s *State) get(id uint32) record {
	r, _ := s.jobs.Get(id)
	return r
}

// Job returns a job's record, or nil.
func (s *State) Job(id uint32) *api.Job { return s.get(id).job }

// Components returns the parts of the heterogeneous job that j belongs to, or else j alone.
func (s *State) Components(j *api.Job) []*api.Job {
	if j.Component == nil {
		return []*api.Job{j}
	}
	var parts []*api.Job
	for offset := range j.Component.Size {
		if part := s.Job(j.Component.LeaderId + offset); part != nil {
			parts = append(parts, part)
		}
	}
	return parts
}

// newID is for a record that is split off as a consequence. The leader has chosen all other ids.
func (s *State) newID() uint32 {
	s.nextID++
	return s.nextID - 1
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(slices.Clone(list), func(other T) bool { return other == item })
}

// live yields the jobs that have not ended, as they were when it was called.
func (s *State) live(yield func(record) bool) {
	s.jobs.Copy().Scan(func(_ uint32, r record) bool { return r.ended || yield(r) })
}

// Live yields the jobs that have not ended, in order of id. The state must not change meanwhile.
func (s *State) Live(yield func(*api.Job) bool) {
	s.jobs.Scan(func(_ uint32, r record) bool { return r.ended || yield(r.job) })
}

// Size is how many records the state holds, and how many of them have not ended.
func (s *State) Size() (all, live int) { return s.jobs.Len(), s.jobs.Len() - s.ended.set.Len() }
