package job

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// Matcher is a filter made ready to test many jobs.
type Matcher struct {
	filter *api.JobFilter
	// refs holds the references by id. Each is also in byTask, if it names one task, or else in others.
	refs, others map[uint32][]*api.JobRef
	byTask       map[taskKey][]*api.JobRef
	nodes        map[string]bool
}

type taskKey struct{ array, task uint32 }

// The most jobs that a filter may name, and the most values in each of its other lists.
const (
	maxRefs   = 200_000
	maxValues = 1000
)

func checkLengths(f *api.JobFilter) error {
	longest := max(len(f.Uids), len(f.Gids), len(f.Names), len(f.Partitions), len(f.States), len(f.Accounts),
		len(f.Qos), len(f.Reservations), len(f.Licenses), len(f.Wckeys))
	if len(f.Jobs) > maxRefs || longest > maxValues {
		return fault.Hintf(fault.TooLarge, "a request may name %d jobs, and %d users, names, partitions or the like", maxRefs, maxValues)
	}
	return nil
}

// NewMatcher checks a filter. Nil matches every job.
func NewMatcher(filter *api.JobFilter) (*Matcher, error) {
	if filter == nil {
		filter = &api.JobFilter{}
	}
	m := &Matcher{
		filter: filter, refs: map[uint32][]*api.JobRef{}, others: map[uint32][]*api.JobRef{},
		byTask: map[taskKey][]*api.JobRef{}, nodes: map[string]bool{},
	}
	if err := checkLengths(filter); err != nil {
		return nil, err
	}
	tasks := 0
	for _, ref := range filter.Jobs {
		if ref == nil || !Tasks(ref.Tasks).Valid() {
			return nil, fault.Hintf(fault.InvalidJob, "an array's ranges must rise and have a step")
		}
		if tasks += Tasks(ref.Tasks).Count(); tasks > maxNamedTasks {
			return nil, fault.Hintf(fault.TooLarge, "a request may name %d array tasks", maxNamedTasks)
		}
		if len(ref.Tasks) == 1 && ref.Tasks[0].First == ref.Tasks[0].Last {
			m.byTask[taskKey{ref.Id, ref.Tasks[0].First}] = append(m.byTask[taskKey{ref.Id, ref.Tasks[0].First}], ref)
		} else {
			m.others[ref.Id] = append(m.others[ref.Id], ref)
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
	family := Family(j)
	candidates := m.refs[family]
	if j.Array != nil && len(j.Array.Waiting) == 0 {
		candidates = slices.Concat(m.others[family], m.byTask[taskKey{family, j.Array.TaskId}])
	}
	if family != j.Id {
		candidates = slices.Concat(candidates, m.refs[j.Id])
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
		allows(f.Reservations, Reservation(j)) && allows(f.Wckeys, q.GetWckey()) &&
		(len(f.Partitions) == 0 || slices.ContainsFunc(Partitions(j), func(p string) bool { return allows(f.Partitions, p) })) &&
		(len(f.Licenses) == 0 || slices.ContainsFunc(j.Resources.GetLicenses(), func(l *api.Count) bool { return allows(f.Licenses, l.Name) })) &&
		(len(m.nodes) == 0 || slices.ContainsFunc(j.Allocation.GetShares(), func(s *api.Share) bool { return m.nodes[s.Node] }))
}

// Narrow returns j with only those of its waiting tasks that the filter names.
func (m *Matcher) Narrow(j *api.Job) *api.Job {
	if len(m.filter.Jobs) == 0 || len(j.Array.GetWaiting()) == 0 {
		return j
	}
	var wanted Tasks
	for _, ref := range m.Refs(j) {
		if len(ref.Tasks) == 0 {
			return j
		}
		wanted = append(wanted, ref.Tasks...)
	}
	named, _ := Tasks(j.Array.Waiting).Split(wanted.merged())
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
