package leader

import (
	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// fewJobs is how many jobs and array tasks a query looks up by id under the state's lock.
// For more it walks the queue, without the lock.
const fewJobs = 1024

// Query is a filter made ready, before the state's lock is taken. A filter may name 200,000 jobs and a million nodes,
// and reading that under the lock would hold up every commit.
type Query struct {
	matcher *job.Matcher
	// indexed is the part of the filter that the state needs, to find the candidates.
	indexed *api.JobFilter
}

// NewQuery checks a filter. Nil selects every job.
func NewQuery(filter *api.JobFilter) (*Query, error) {
	matcher, err := job.NewMatcher(filter)
	if err != nil {
		return nil, err
	}
	q := &Query{matcher: matcher, indexed: &api.JobFilter{States: filter.GetStates()}}
	named := 0
	for _, ref := range filter.GetJobs() {
		named += max(1, job.Tasks(ref.Tasks).Count())
	}
	if named <= fewJobs {
		q.indexed.Jobs = filter.GetJobs()
	}
	return q, nil
}

// Select is state.Select, for a caller who holds the lock.
func (q *Query) Select(s *state.State, ended bool) *state.Selection {
	selection, _ := s.Select(q.indexed, ended) // it is part of a filter that has passed
	selection.Matcher = q.matcher
	return selection
}
