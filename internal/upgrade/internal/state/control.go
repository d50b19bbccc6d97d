package state

import (
	"fmt"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/job"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
)

// verb is something that a user does to jobs.
type verb struct {
	// denied is Slurm's word for touching another user's job, which differs by command.
	denied fault.Kind
	// private keeps coordinators out.
	private bool
	// itemises reports the live tasks of a named array that refuse, even if others do not.
	itemises bool
	// check refuses the change, or returns the function that makes it. That
	// gets the record as its own to edit, cut down to the tasks that were named.
	check func(j *api.Job) (change func(record), err error)
}

// Visit calls act for each job of a filter, and sums up how that went. Of the
// jobs that one reference names, those that refuse are reported only if all do.
func (s *State) Visit(filter *api.JobFilter, act func(*api.Job, *job.Matcher) error) (*api.JobResults, error) {
	selection, err := s.Select(filter, len(filter.GetJobs()) > 0)
	if err != nil {
		return nil, err
	}
	results := &api.JobResults{}
	refused, served := map[*api.JobRef]error{}, map[*api.JobRef]bool{}
	for _, ref := range filter.GetJobs() {
		if !s.Knows(ref) {
			refused[ref] = fault.New(fault.InvalidJob)
		}
	}
	for selected := range selection.records {
		err := act(selected.job, selection.Matcher)
		if err == nil {
			results.Changed++
		}
		for _, ref := range selection.Matcher.Refs(selected.job) {
			if served[ref] = served[ref] || err == nil; refused[ref] == nil {
				refused[ref] = err
			}
		}
	}
	for _, ref := range filter.GetJobs() {
		if err := refused[ref]; err != nil && !served[ref] {
			results.Faults = append(results.Faults, &api.JobFault{Job: job.RefText(ref), Fault: fault.From(err).Proto()})
		}
	}
	return results, nil
}

// each applies a verb to the jobs of a filter.
func (s *State) each(by actor, filter *api.JobFilter, v verb) (*api.JobResults, error) {
	var refused refusedTasks
	results, err := s.Visit(filter, func(selected *api.Job, matcher *job.Matcher) error {
		r := s.get(selected.Id)
		if !by.mayChange(r.job) && (v.private || !s.coordinates(by, r.job)) {
			return fault.Hintf(v.denied, "job %s belongs to %s", job.Label(r.job), r.job.Owner.User)
		}
		if r.job.State != selected.State && r.job.Component != nil {
			return nil // it went with an earlier part
		}
		named := matcher.Narrow(r.job)
		change, err := v.check(named)
		switch {
		case err != nil && v.itemises && named.Array != nil && !r.ended && len(filter.Jobs) > 0:
			refused.add(named, fault.From(err))
		case err != nil:
			return err
		case named == r.job:
			change(r.edit())
		case r.ended && job.Count(named) < job.Count(r.job):
			return fault.Hintf(fault.AlreadyDone, "the tasks %s ended together before they ran, and can only be requeued together", job.Label(r.job))
		default:
			part := s.carve(r, job.TasksOf(named.Array))
			change(part)
			s.watch(part.job)
		}
		return nil
	})
	if err == nil {
		refused.report(results)
	}
	return results, err
}

// refusedTasks gathers the tasks of arrays by why they were refused.
type refusedTasks struct {
	records uint32
	groups  []*refusedGroup
}

type refusedGroup struct {
	array uint32
	err   *fault.Error
	tasks bitset.Set
}

func (t *refusedTasks) add(j *api.Job, err *fault.Error) {
	i := slices.IndexFunc(t.groups, func(g *refusedGroup) bool { return g.array == j.Array.JobId && g.err.Kind == err.Kind })
	if t.records++; i < 0 {
		i, t.groups = len(t.groups), append(t.groups, &refusedGroup{array: j.Array.JobId, err: err})
	}
	for task := range job.TasksOf(j.Array).All() {
		t.groups[i].tasks.Add(int(task))
	}
}

func (t *refusedTasks) report(results *api.JobResults) {
	results.Changed -= t.records
	for _, g := range t.groups {
		results.Faults = append(results.Faults, &api.JobFault{Job: fmt.Sprintf("%d_%s", g.array, g.tasks), Fault: g.err.Proto()})
	}
}

func (s *State) cancel(by actor, req *api.CancelRequest) (*api.JobResults, error) {
	e := ending{state: api.JobState_CANCELLED}
	if by.Owner != nil {
		e.by = &by.Uid
	}
	conclude := func(r record) { s.conclude(r, e) }
	return s.each(by, req.Filter, verb{denied: fault.AccessDenied, check: func(j *api.Job) (func(record), error) {
		if job.Ended(j) || j.Completing && s.get(j.Id).run.Sequel == logpb.Sequel_SEQUEL_END {
			return nil, fault.New(fault.AlreadyDone)
		}
		if j.State == api.JobState_PENDING && j.Component.GetOffset() > 0 && len(req.Filter.Jobs) > 0 {
			return nil, fault.Hintf(job.NotOnePart, "the parts wait as one; `scancel %d` cancels them all", job.Family(j))
		}
		return conclude, nil
	}})
}

// release ends an interactive job as its command ended.
func (s *State) release(by actor, req *api.ReleaseRequest) error {
	r := s.get(req.JobId)
	switch {
	case r.job == nil:
		return fault.New(fault.InvalidJob)
	case !by.mayChange(r.job) || r.job.Kind == api.JobKind_BATCH:
		return fault.New(fault.AccessDenied)
	case r.pending():
		s.conclude(r, ending{state: api.JobState_CANCELLED, by: &by.Uid})
	case job.Active(r.job) && job.Status(req.Exit) == 0:
		s.conclude(r, ending{state: api.JobState_COMPLETED})
	case job.Active(r.job):
		s.conclude(r, ending{state: api.JobState_FAILED, reason: job.FailureReason(req.Exit), exit: req.Exit})
	}
	return nil
}

func (s *State) control(by actor, req *api.ControlJobsRequest) (*api.JobResults, error) {
	v := verb{denied: fault.AccessDenied, itemises: true}
	switch action := req.Action; action {
	case api.JobAction_HOLD, api.JobAction_USER_HOLD:
		hold := api.Hold_HELD_BY_USER
		if action == api.JobAction_HOLD && by.operator() {
			hold = api.Hold_HELD_BY_ADMIN
		}
		v.denied = fault.InvalidUser
		v.check = func(j *api.Job) (func(record), error) { return s.checkHold(by, j, hold) }
	case api.JobAction_RELEASE:
		v.denied = fault.InvalidUser
		v.check = func(j *api.Job) (func(record), error) { return s.checkHold(by, j, api.Hold_NOT_HELD) }
	case api.JobAction_REQUEUE:
		v.check = func(j *api.Job) (func(record), error) { return s.checkRequeue(j, logpb.Sequel_SEQUEL_REQUEUE) }
	case api.JobAction_REQUEUE_HOLD:
		v.check = func(j *api.Job) (func(record), error) { return s.checkRequeue(j, logpb.Sequel_SEQUEL_REQUEUE_HELD) }
	case api.JobAction_REQUEUE_SPECIAL:
		v.check = func(j *api.Job) (func(record), error) { return s.checkRequeue(j, logpb.Sequel_SEQUEL_SPECIAL_EXIT) }
	case api.JobAction_SUSPEND, api.JobAction_RESUME:
		v.check = func(j *api.Job) (func(record), error) { return s.checkSuspend(by, j, action == api.JobAction_SUSPEND) }
	default:
		return nil, fault.Hintf(fault.BadRequest, "there is no action %d", action)
	}
	return s.each(by, req.Filter, v)
}

// checkHold holds or releases. A hold on a running job takes effect if it is requeued.
func (s *State) checkHold(by actor, j *api.Job, hold api.Hold) (func(record), error) {
	if job.Ended(j) {
		return nil, fault.New(fault.JobFinished)
	}
	if j.Hold == api.Hold_HELD_BY_ADMIN && !by.operator() {
		return nil, fault.Hintf(fault.AccessDenied, "an operator held job %s, and only an operator can release it", job.Label(j))
	}
	return func(r record) {
		// Releasing a job that is not held vouches that its run on a silent host is over.
		if hold == api.Hold_NOT_HELD && r.job.Hold == hold && r.pending() {
			r.run = nil
		}
		r.job.Hold = hold
		s.put(r)
	}, nil
}

func (s *State) checkRequeue(j *api.Job, sequel logpb.Sequel) (func(record), error) {
	switch {
	case j.Kind != api.JobKind_BATCH:
		return nil, fault.New("Only batch jobs are accepted or processed")
	case len(s.Components(j)) < int(j.Component.GetSize()):
		return nil, fault.Hintf(fault.AlreadyDone, "parts of job %d ended too long ago", job.Family(j))
	case !s.requeueable(j):
		return nil, fault.Hintf(fault.Disabled, "job %s has --no-requeue, or the cluster has JobRequeue=0", job.Label(j))
	case j.State == api.JobState_PENDING:
		return nil, fault.New(fault.JobPending)
	case slices.ContainsFunc(s.Components(j), func(part *api.Job) bool { return part.Dependency != nil }):
		return nil, fault.Hintf(fault.Dependency, "job %s ended before its dependency was met; submit it again", job.Label(j))
	case j.State == api.JobState_SUSPENDED && sequel == logpb.Sequel_SEQUEL_REQUEUE:
		sequel = logpb.Sequel_SEQUEL_REQUEUE_HELD // it was not to run, and still is not
	}
	return func(r record) { s.conclude(r, ending{state: api.JobState_REQUEUED, sequel: sequel}) }, nil
}

func (s *State) checkSuspend(by actor, j *api.Job, suspend bool) (func(record), error) {
	switch {
	case !by.operator():
		return nil, fault.Hintf(fault.AccessDenied, "only an operator can suspend or resume a job")
	case j.State == api.JobState_PENDING:
		return nil, fault.New(fault.JobPending)
	case !job.Active(j):
		return nil, fault.New(fault.AlreadyDone)
	case suspend && j.State == api.JobState_SUSPENDED:
		return nil, fault.New("Job is not running")
	case suspend && j.PreemptTime != 0:
		return nil, fault.Hintf(fault.Disabled, "job %s is being preempted", job.Label(j))
	case suspend:
		return s.suspend, nil
	case j.State != api.JobState_SUSPENDED:
		return nil, fault.New("Job is not suspended")
	case j.PreemptTime != 0:
		return nil, fault.Hintf(fault.Disabled, "job %s was %s, and resumes when its CPUs are free", job.Label(j), j.Cause)
	}
	return s.resume, nil
}

// restoreMargin is how far a restore moves the next job id: past any that was given out after the backup.
const restoreMargin = 10_000_000

// restore holds every waiting job, since it may have run after the backup was made.
func (s *State) restore(req *logpb.Restoration) {
	s.epoch = max(s.epoch+1, req.Epoch)
	s.nextID = uint32(min(int(s.nextID)+restoreMargin, lastID))
	for name := range s.nodes.position {
		s.watched[name] = nil // history may be ahead of the state that was saved with it
	}
	for r := range s.live {
		r = r.edit()
		r.job.Hold = api.Hold_HELD_BY_ADMIN
		s.put(r)
	}
}
