package job

import (
	"slices"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/hostlist"
)

// Matcher is a filter made ready to test many jobs. A test takes no longer for a longer filter.
// It is safe for concurrent use.
type Matcher struct {
	// anyJob is set if the filter has no references.
	anyJob bool
	index  refIndex

	uids, gids                                                       allowed[uint32]
	states                                                           allowed[api.JobState]
	names, partitions, accounts, qos, reservations, licenses, wckeys allowed[string]
	nodes                                                            allowed[string]
}

// allowed is one list of a filter. If it is empty, every value passes.
type allowed[T comparable] map[T]bool

func allow[T comparable](values []T) allowed[T] {
	if len(values) == 0 {
		return nil
	}
	set := make(allowed[T], len(values))
	for _, value := range values {
		set[value] = true
	}
	return set
}

func (a allowed[T]) has(value T) bool { return a == nil || a[value] }

// The most jobs that a filter may name, and the most values in each of its other lists.
const (
	maxRefs   = 200_000
	maxValues = 1000
)

func checkFilter(f *api.JobFilter) error {
	longest := max(len(f.Uids), len(f.Gids), len(f.Names), len(f.Partitions), len(f.States), len(f.Accounts),
		len(f.Qos), len(f.Reservations), len(f.Licenses), len(f.Wckeys))
	if len(f.Jobs) > maxRefs || longest > maxValues {
		return fault.Hintf(fault.TooLarge,
			"a request may name %d jobs, and %d users, names, partitions or the like", maxRefs, maxValues)
	}
	tasks := 0
	for _, ref := range f.Jobs {
		if ref == nil || !Tasks(ref.Tasks).Valid() {
			return fault.Hintf(fault.InvalidJob, "an array's ranges must rise and have a step")
		}
		tasks += Tasks(ref.Tasks).Count()
	}
	if tasks > maxNamedTasks {
		return fault.Hintf(fault.TooLarge, "a request may name %d array tasks", maxNamedTasks)
	}
	return nil
}

// NewMatcher checks a filter. Nil matches every job.
func NewMatcher(f *api.JobFilter) (*Matcher, error) {
	if f == nil {
		f = &api.JobFilter{}
	}
	if err := checkFilter(f); err != nil {
		return nil, err
	}
	nodes, err := hostlist.Expand(f.Nodes)
	if err != nil {
		return nil, fault.Hintf(fault.InvalidNode, "%v", err)
	}
	return &Matcher{
		anyJob: len(f.Jobs) == 0, index: newRefIndex(f.Jobs),
		uids: allow(f.Uids), gids: allow(f.Gids), states: allow(f.States), names: allow(f.Names),
		partitions: allow(f.Partitions), accounts: allow(f.Accounts), qos: allow(f.Qos),
		reservations: allow(f.Reservations), licenses: allow(f.Licenses), wckeys: allow(f.Wckeys), nodes: allow(nodes),
	}, nil
}

// Refs returns the filter's references that name j. Of equal references that list no tasks, it returns the first.
func (m *Matcher) Refs(j *api.Job) []*api.JobRef { return m.index.refs(j) }

// Matches reports whether j passes every list of the filter.
func (m *Matcher) Matches(j *api.Job) bool {
	q := j.Queueing
	wantedLicense := func(license *api.Count) bool { return m.licenses[license.Name] }
	wantedNode := func(share *api.Share) bool { return m.nodes[share.Node] }
	return (m.anyJob || m.index.namesWhole(j) || len(m.index.taskRefs(j)) > 0) &&
		m.uids.has(j.Owner.GetUid()) && m.gids.has(j.Owner.GetGid()) &&
		m.names.has(j.Name) &&
		m.inState(j) &&
		m.accounts.has(q.GetAccount()) && m.qos.has(q.GetQos()) &&
		m.inReservation(j) && (m.wckeys.has(q.GetWckey()) || m.wckeys[PlainWCKey(q.GetWckey())]) &&
		(m.partitions == nil || slices.ContainsFunc(Partitions(j), m.partitions.has)) &&
		(m.licenses == nil || slices.ContainsFunc(j.Resources.GetLicenses(), wantedLicense)) &&
		(m.nodes == nil || slices.ContainsFunc(j.Allocation.GetShares(), wantedNode))
}

// inState counts a job whose nodes are powering up as running too, or `scancel -t RUNNING` would miss it.
func (m *Matcher) inState(j *api.Job) bool {
	return m.states.has(Shown(j)) || m.states.has(Listed(j)) || Expediting(j) && m.states.has(api.JobState_EXPEDITING) ||
		j.Configuring && m.states.has(api.JobState_RUNNING)
}

// MatchesStep reports whether a step of a job that matches is among those named.
func (m *Matcher) MatchesStep(j *api.Job, step int32) bool {
	return m.anyJob || m.index.namesStep(j, step)
}

// Narrow returns j with only those of its waiting tasks that the filter names.
func (m *Matcher) Narrow(j *api.Job) *api.Job {
	if m.anyJob || len(j.Array.GetWaiting()) == 0 || m.index.namesWhole(j) {
		return j
	}
	named := m.index.listedTasks(j.Array)
	j = Copy(j)
	if named.Count() == 1 {
		j.Array = WithTask(j.Array, named[0].First)
	} else {
		j.Array = WithTasks(j.Array, named)
	}
	return j
}

func (m *Matcher) inReservation(j *api.Job) bool {
	for name := range strings.SplitSeq(ListedReservations(j), ",") {
		if m.reservations.has(name) {
			return true
		}
	}
	return false
}
