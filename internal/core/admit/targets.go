package admit

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Read calls a function with the state, under whatever lock guards that.
type Read func(func(*state.State))

// Targets is the jobs that a filter selects, to be visited a few at a time while the state changes in between.
//
// They are found once, without the state's lock, and each is matched again at its visit. The catch is arrays: a task that
// starts meanwhile leaves its array's record for a new one. So on coming to an array, the walk adds the records that are
// new since the search, and visits at once all those that can still give rise to more. Each task is then visited exactly once.
type Targets struct {
	filter  *api.JobFilter
	matcher *job.Matcher
	// ended says that jobs which have ended count.
	ended bool
	// found has the records that matched and whose family the walk has not come to, in order.
	found []target
	// horizon is the first id that the search could not see.
	horizon uint32

	// family is the array, heterogeneous job or job in hand, and rest its records that are yet to be visited.
	family uint32
	rest   []uint32
	// visited is the last of those so far, and opened the first id that was free when the walk came to the family.
	visited, opened uint32

	// served has the references of which some job was acted on, and refused the first refusal of each.
	served  map[*api.JobRef]bool
	refused map[*api.JobRef]error
}

type target struct{ family, id uint32 }

// FindTargets searches for the jobs of a filter, and calls see, if it is not nil, for each.
func FindTargets(filter *api.JobFilter, read Read, see func(*api.Job)) (*Targets, error) {
	query, err := state.NewQuery(filter)
	if err != nil {
		return nil, err
	}
	refs := filter.GetJobs()
	w := &Targets{
		filter: filter, ended: len(refs) > 0 || slices.ContainsFunc(filter.GetStates(), job.Final),
		served: map[*api.JobRef]bool{}, refused: map[*api.JobRef]error{},
	}
	var selection *state.Selection
	read(func(s *state.State) { selection, w.horizon = query.Select(s, w.ended), s.NextID() })
	w.matcher = selection.Matcher
	for entry := range selection.All() {
		w.found = append(w.found, target{job.Family(entry.Job), entry.Job.Id})
		if see != nil {
			see(entry.Job)
		}
	}
	slices.SortFunc(w.found, func(a, b target) int { return cmp.Or(cmp.Compare(a.family, b.family), cmp.Compare(a.id, b.id)) })
	for some := range slices.Chunk(refs, DefaultWork) {
		read(func(s *state.State) {
			for _, ref := range some {
				if !s.Knows(ref) {
					w.refused[ref] = fault.New(fault.InvalidJob)
				}
			}
		})
	}
	return w, nil
}

// Done reports whether every job has been visited.
func (w *Targets) Done() bool { return len(w.found)+len(w.rest) == 0 }

// nextFamily is the family of the job that is to be visited next.
func (w *Targets) nextFamily() uint32 {
	if len(w.rest) > 0 {
		return w.family
	}
	return w.found[0].family
}

// Visit calls act for the next job, or on coming to an array for all its lists of waiting tasks. Act is given the record,
// and the record narrowed to the tasks that the filter names. It returns nil if it has acted, and else why not.
func (w *Targets) Visit(s *state.State, act func(whole, named *api.Job) error) {
	if len(w.rest) == 0 {
		for _, id := range w.open(s) {
			w.visit(s.Job(id), act)
		}
	}
	if len(w.rest) > 0 {
		w.visited, w.rest = w.rest[0], w.rest[1:]
		w.visit(s.Job(w.visited), act)
	}
}

// open comes to the next family. It returns the records that stand for lists of tasks, and leaves the others in rest.
func (w *Targets) open(s *state.State) (lists []uint32) {
	w.family, w.visited, w.opened = w.found[0].family, 0, s.NextID()
	var ids []uint32
	for len(w.found) > 0 && w.found[0].family == w.family {
		ids, w.found = append(ids, w.found[0].id), w.found[1:]
	}
	if !s.IsArray(w.family) {
		w.rest = ids
		return nil
	}
	for _, id := range append(ids, s.CarvedSince(w.family, w.horizon)...) {
		if s.IsTaskList(w.family, id) {
			lists = append(lists, id)
		} else {
			w.rest = append(w.rest, id)
		}
	}
	return lists
}

func (w *Targets) visit(j *api.Job, act func(whole, named *api.Job) error) {
	if j == nil || !w.ended && job.Ended(j) || !w.matcher.Matches(j) {
		return
	}
	err := act(j, w.matcher.Narrow(j))
	for _, ref := range w.matcher.Refs(j) {
		if err == nil {
			w.served[ref] = true
		} else if w.refused[ref] == nil {
			w.refused[ref] = err
		}
	}
}

// Refs returns the filter's references that name a job.
func (w *Targets) Refs(j *api.Job) []*api.JobRef { return w.matcher.Refs(j) }

// Faults lists the references that name no job, or only jobs that refused.
func (w *Targets) Faults() (faults []*api.JobFault) {
	for _, ref := range w.filter.GetJobs() {
		if err := w.refused[ref]; err != nil && !w.served[ref] {
			faults = append(faults, &api.JobFault{Job: job.RefText(ref), Fault: fault.From(err).Proto()})
		}
	}
	return faults
}

func (w *Targets) progress() *storepb.Progress {
	if len(w.rest) == 0 {
		return &storepb.Progress{Family: w.family + 1}
	}
	return &storepb.Progress{Family: w.family, After: w.visited, Before: w.opened}
}

// skip passes over the jobs that an earlier leader has visited for the same call.
func (w *Targets) skip(s *state.State, p *storepb.Progress) {
	for len(w.found) > 0 && (w.found[0].family < p.Family || w.found[0].family == p.Family && p.Before != 0) {
		if t := w.found[0]; t.family == p.Family && p.After < t.id && t.id < p.Before && !s.IsTaskList(t.family, t.id) {
			w.rest = append(w.rest, t.id)
		}
		w.found = w.found[1:]
	}
	w.family, w.visited, w.opened = p.Family, p.After, p.Before
}
