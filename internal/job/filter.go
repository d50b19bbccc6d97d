package job

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/fault"
	"github.com/sluice-hpc/sluice/internal/hostlist"
)

// Matcher is a filter made ready to test many jobs.
type Matcher struct {
	filter *api.JobFilter
	refs   map[uint32][]*api.JobRef
	nodes  map[string]bool
}

// NewMatcher checks a filter. Nil matches every job.
func NewMatcher(filter *api.JobFilter) (*Matcher, error) {
	if filter == nil {
		filter = &api.JobFilter{}
	}
	m := &Matcher{filter: filter, refs: map[uint32][]*api.JobRef{}, nodes: map[string]bool{}}
	for _, ref := range filter.Jobs {
		if ref == nil || !Tasks(ref.Tasks).Valid() {
			return nil, fault.Hintf(fault.InvalidJob, "an array's ranges must rise and have a step")
		}
		m.refs[ref.Id] = append(m.refs[ref.Id], ref)
	}
	names, err := hostlist.Expand(filter.Nodes)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	for _, name := range names {
		m.nodes[name] = true
	}
	return m, nil
}

// Refs returns the filter's references that name j.
func (m *Matcher) Refs(j *api.Job) (refs []*api.JobRef) {
	candidates := m.refs[j.Id]
	if family := Family(j); family != j.Id {
		candidates = slices.Concat(candidates, m.refs[family])
	}
	for _, ref := range candidates {
		if Names(ref, j) {
			refs = append(refs, ref)
		}
	}
	return refs
}

// Matches reports whether j passes every list of the filter.
func (m *Matcher) Matches(j *api.Job) bool {
	f, q := m.filter, j.Queueing
	return (len(f.Jobs) == 0 || len(m.Refs(j)) > 0) &&
		allows(f.Uids, j.Owner.GetUid()) && allows(f.Gids, j.Owner.GetGid()) &&
		allows(f.Names, j.Name) && allows(f.States, Shown(j)) &&
		allows(f.Accounts, q.GetAccount()) && allows(f.Qos, q.GetQos()) &&
		allows(f.Reservations, q.GetReservation()) && allows(f.Wckeys, q.GetWckey()) &&
		(len(f.Partitions) == 0 || slices.ContainsFunc(Partitions(j), func(p string) bool { return allows(f.Partitions, p) })) &&
		(len(f.Licenses) == 0 || slices.ContainsFunc(j.Resources.GetLicenses(), func(l *api.Count) bool { return allows(f.Licenses, l.Name) })) &&
		(len(m.nodes) == 0 || slices.ContainsFunc(j.Allocation.GetShares(), func(s *api.Share) bool { return m.nodes[s.Node] }))
}

// MatchesStep reports whether a step of a job that matches is among those named.
func (m *Matcher) MatchesStep(j *api.Job, step int32) bool {
	return len(m.filter.Jobs) == 0 ||
		slices.ContainsFunc(m.Refs(j), func(ref *api.JobRef) bool { return ref.Step == nil || *ref.Step == step })
}

// Narrow returns j with only those of its waiting tasks that the filter names.
func (m *Matcher) Narrow(j *api.Job) *api.Job {
	if len(m.filter.Jobs) == 0 || len(j.Array.GetWaiting()) == 0 {
		return j
	}
	unnamed := Tasks(j.Array.Waiting)
	for _, ref := range m.Refs(j) {
		if len(ref.Tasks) == 0 {
			return j
		}
		_, unnamed = unnamed.Split(ref.Tasks)
	}
	_, named := Tasks(j.Array.Waiting).Split(unnamed)
	j = Copy(j)
	if named.Count() == 1 {
		j.Array = WithTask(j.Array, named[0].First)
	} else {
		j.Array = WithTasks(j.Array, named)
	}
	return j
}

func allows[T comparable](list []T, value T) bool {
	return len(list) == 0 || slices.Contains(list, value)
}
