package state

import (
	"cmp"
	"iter"
	"slices"

	"github.com/tidwall/btree"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// named returns the records that a reference names, in order of id.
func (s *State) named(ref *api.JobRef) (records []record) {
	a, tasks := s.arrays[ref.Id], job.Tasks(ref.Tasks)
	var ids []uint32
	switch j := s.Job(ref.Id); {
	case a != nil && len(tasks) > 0 && tasks.Count() < len(a.byTask):
		ids = a.bulk.Keys()
		for task := range tasks.All() {
			if id, ok := a.byTask[task]; ok {
				ids = append(ids, id)
			}
		}
		slices.Sort(ids)
	case a != nil:
		ids = a.records()
	case j != nil:
		for _, part := range s.Components(j) {
			ids = append(ids, part.Id)
		}
	}
	for _, id := range ids {
		if r := s.get(id); job.Names(ref, r.job) {
			records = append(records, r)
		}
	}
	return records
}

// Knows reports whether a reference names any job that the state has.
func (s *State) Knows(ref *api.JobRef) bool {
	return len(ref.Tasks) == 0 && s.arrays[ref.Id] != nil || len(s.named(ref)) > 0
}

// Selection is the jobs that matched a filter at one moment.
type Selection struct {
	Matcher *job.Matcher
	// The candidates are named, if the filter names jobs, and else all.
	named []record
	all   *btree.Map[uint32, record]
	ended bool
}

// Entry is a job with its running steps.
type Entry struct {
	// Job lacks the command line of a batch job that has not started.
	Job     *api.Job
	Steps   []*api.Step
	payload *payload
}

// Program is the job's, with its command line.
func (e Entry) Program() *api.Program { return e.payload.program(e.Job) }

// Whole is the job with its command line.
func (e Entry) Whole() *api.Job { return e.payload.whole(e.Job) }

// Whole returns a record that the state has just put, with its command line.
func (s *State) Whole(j *api.Job) *api.Job { return s.get(j.Id).payload.whole(j) }

// Whole returns one of the selected jobs with its command line, and any other job as it is.
func (v *Selection) Whole(j *api.Job) *api.Job {
	var r record
	if v.all != nil {
		r, _ = v.all.Get(j.Id)
	} else if i, ok := slices.BinarySearchFunc(v.named, j.Id, func(r record, id uint32) int { return cmp.Compare(r.job.Id, id) }); ok {
		r = v.named[i]
	}
	return r.payload.whole(j)
}

// Select finds jobs, in time that does not grow with the queue. With no states
// in the filter, jobs that have ended count only if ended is set.
func (s *State) Select(filter *api.JobFilter, ended bool) (*Selection, error) {
	matcher, err := job.NewMatcher(filter)
	if err != nil {
		return nil, err
	}
	v := &Selection{Matcher: matcher, ended: ended || slices.ContainsFunc(filter.GetStates(), job.Final)}
	if len(filter.GetJobs()) == 0 {
		v.all = s.jobs.Copy()
		return v, nil
	}
	whole := map[uint32]bool{}
	for _, ref := range filter.Jobs {
		// Naming a large array many times must not gather it many times.
		if a := s.arrays[ref.Id]; a != nil && (len(ref.Tasks) == 0 || job.Tasks(ref.Tasks).Count() >= len(a.byTask)) {
			if whole[ref.Id] {
				continue
			}
			whole[ref.Id], ref = true, &api.JobRef{Id: ref.Id}
		}
		v.named = append(v.named, s.named(ref)...)
	}
	slices.SortFunc(v.named, func(a, b record) int { return cmp.Compare(a.job.Id, b.job.Id) })
	v.named = slices.Compact(v.named)
	return v, nil
}

func (v *Selection) records(yield func(record) bool) {
	visit := func(_ uint32, r record) bool { return r.ended && !v.ended || !v.Matcher.Matches(r.job) || yield(r) }
	if v.all != nil {
		v.all.Scan(visit)
	}
	for _, r := range v.named {
		if !visit(0, r) {
			return
		}
	}
}

// All yields the jobs in order of id. An array's record is narrowed to the tasks that the filter names.
func (v *Selection) All() iter.Seq[Entry] {
	return func(yield func(Entry) bool) {
		for r := range v.records {
			if !yield(Entry{v.Matcher.Narrow(r.job), r.run.GetSteps(), r.payload}) {
				return
			}
		}
	}
}

// Script returns the script of a batch job that the state has.
func (s *State) Script(id uint32) (string, bool) {
	r := s.get(id)
	if c := r.job.GetComponent(); c != nil {
		r = s.get(c.LeaderId)
	}
	return r.payload.scriptText(), r.payload != nil
}
