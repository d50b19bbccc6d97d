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
	for _, id := range s.candidates(ref) {
		if r := s.get(id); job.Names(ref, r.job) {
			records = append(records, r)
		}
	}
	return records
}

// candidates returns the ids of the records that a reference may name, in order.
func (s *State) candidates(ref *api.JobRef) (ids []uint32) {
	a, tasks := s.arrays[ref.Id], job.Tasks(ref.Tasks)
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
	return ids
}

// Knows reports whether a reference names any job that the state has.
func (s *State) Knows(ref *api.JobRef) bool {
	return len(ref.Tasks) == 0 && ref.Stamp == 0 && s.arrays[ref.Id] != nil || len(s.named(ref)) > 0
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

// WithCommandLine is the job with its command line.
func (e Entry) WithCommandLine() *api.Job { return e.payload.withCommandLine(e.Job) }

// WithCommandLine returns a record that the state has just put, with its command line.
func (s *State) WithCommandLine(j *api.Job) *api.Job { return s.get(j.Id).payload.withCommandLine(j) }

// WithCommandLine returns one of the selected jobs with its command line, and any other job as it is.
func (v *Selection) WithCommandLine(j *api.Job) *api.Job {
	var r record
	if v.all != nil {
		r, _ = v.all.Get(j.Id)
	} else if i, ok := slices.BinarySearchFunc(v.named, j.Id, compareID); ok {
		r = v.named[i]
	}
	return r.payload.withCommandLine(j)
}

func compareID(r record, id uint32) int { return cmp.Compare(r.job.Id, id) }

// maxGathered is how many records Select gathers by name, which it does under the caller's lock.
const maxGathered = 2048

// Query is a filter made ready before the state's lock is taken. A filter may name 200,000 jobs and a million nodes,
// and to read that under the lock would hold up every commit.
type Query struct {
	filter  *api.JobFilter
	matcher *job.Matcher
}

// NewQuery checks a filter. Nil selects every job.
func NewQuery(filter *api.JobFilter) (*Query, error) {
	matcher, err := job.NewMatcher(filter)
	return &Query{filter, matcher}, err
}

// Select is Query.Select for a short filter.
func (s *State) Select(filter *api.JobFilter, ended bool) (*Selection, error) {
	q, err := NewQuery(filter)
	if err != nil {
		return nil, err
	}
	return q.Select(s, ended), nil
}

// Select finds jobs, in time that does not grow with the queue. With no states
// in the filter, jobs that have ended count only if ended is set.
func (q *Query) Select(s *State, ended bool) *Selection {
	filter := q.filter
	v := &Selection{Matcher: q.matcher, ended: ended || slices.ContainsFunc(filter.GetStates(), job.Final)}
	if refs := filter.GetJobs(); len(refs) == 0 || s.namesMany(refs) {
		v.all = s.jobs.Copy() // to be searched without the lock
		return v
	}
	for _, ref := range filter.Jobs {
		v.named = append(v.named, s.named(ref)...)
	}
	slices.SortFunc(v.named, func(a, b record) int { return cmp.Compare(a.job.Id, b.job.Id) })
	v.named = slices.Compact(v.named)
	return v
}

func (s *State) namesMany(refs []*api.JobRef) bool {
	records := 0
	for _, ref := range refs {
		records++
		if a := s.arrays[ref.Id]; a != nil && len(ref.Tasks) > 0 {
			records += a.bulk.Len() + min(len(a.byTask), job.Tasks(ref.Tasks).Count())
		} else if a != nil {
			records += a.bulk.Len() + len(a.byTask)
		}
		if records > maxGathered {
			return true
		}
	}
	return false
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
