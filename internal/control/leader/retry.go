package leader

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Retry queues again what did not complete of one of the caller's jobs.
func (l *Leader) Retry(ctx context.Context, by admit.Actor, req *api.RetryRequest) (*api.RetryResponse, error) {
	if err := jobspec.CheckRetry(req, by.Caller()); err != nil {
		return nil, err
	}
	call := admit.NewCall(by, "retry", req)
	earlier, err := l.answer(call)
	if err != nil || earlier != nil && earlier.Progress == nil {
		return &api.RetryResponse{Job: earlier.GetRetried(), Notes: earlier.GetNotes()}, err
	}
	f, err := l.recallFamily(ctx, by, req, req.Job.Id)
	if err != nil {
		return nil, err
	}
	past, notes, err := l.pastOf(ctx, f, req)
	if err != nil {
		return nil, err
	}
	if err := l.checkRoom(req.SizeVT(), len(past.Runs)); err != nil {
		return nil, err
	}
	if err := addGroups(by.Owner, f.groups); err != nil {
		return nil, err
	}
	plugins := l.pluginCall(by.Owner)
	if err := l.vetRetry(ctx, plugins, req, past.Runs); err != nil {
		return nil, plugins.Refusal(err)
	}
	request, err := admit.Retry(call, req, past)
	if err != nil {
		return nil, err
	}
	result, err := l.ask(request)
	notes = slices.Concat(notes, result.GetNotes())
	return &api.RetryResponse{Job: result.GetRetried(), Notes: notes, Messages: plugins.Messages}, plugins.Refusal(err)
}

// family is a job, an array or a heterogeneous job, as the state and history have it between them.
type family struct {
	id uint32
	// chosen are the last runs that are to be followed by another, and unfinished is any that did not complete.
	chosen     []*api.Job
	unfinished *api.Job
	// named counts the records that the request names, and live those of them that have not ended.
	named, live int
	outcome     *storepb.Outcome
	// payloads are those of the records that the state has, by id.
	payloads map[uint32]state.Payload
	// groups are those that some rule names.
	groups []string
}

// recallFamily finds the last run of each part of the family that a job belongs to.
func (l *Leader) recallFamily(ctx context.Context, by admit.Actor, req *api.RetryRequest, id uint32) (*family, error) {
	f := &family{id: id, payloads: map[uint32]state.Payload{}}
	filter := &api.JobFilter{Jobs: []*api.JobRef{{Id: id}}}
	query, err := state.NewQuery(filter)
	if err != nil {
		return nil, err
	}
	var selection *state.Selection
	var private bool
	l.replica.Read(func(s *state.State) {
		selection, f.groups, private = query.Select(s, true), namedGroups(s), s.Config().Jobs.GetPrivate().GetJobs()
	})
	var live history.Live
	for entry := range selection.All() {
		live.Jobs, f.payloads[entry.Job.Id] = append(live.Jobs, entry.Job), entry.Payload()
	}
	var some *api.Job
	err = l.replica.History().Runs(ctx, &api.ListRunsRequest{Filter: filter}, live, func(run *api.JobRun) error {
		some = run.Job
		if some.Owner.GetUid() != by.Owner.GetUid() {
			return errEnough
		}
		f.add(some, req)
		return nil
	})
	foreign := some != nil && some.Owner.GetUid() != by.Owner.GetUid()
	switch {
	case foreign && (!private || by.Sees(some)):
		return nil, fault.Hintf(fault.AccessDenied,
			"job %d belongs to %s, and only its owner can retry it", id, some.Owner.GetUser())
	case err != nil && !foreign:
		return nil, err
	case f.named == 0:
		return nil, fault.Hintf(fault.InvalidJob, "neither the queue nor the history has job %s", job.RefText(req.Job))
	case job.Family(some) != id: // it was named by the id of one of its parts
		return l.recallFamily(ctx, by, req, job.Family(some))
	}
	return f, f.check(req, some)
}

// errEnough ends a reading of history early.
var errEnough = errors.New("no more runs are wanted")

func (f *family) add(j *api.Job, req *api.RetryRequest) {
	ended := job.Ended(j)
	if j.Array != nil && ended {
		if f.outcome == nil {
			f.outcome = job.OutcomeOf(f.id, []*api.Job{j})
		}
		job.Tally(f.outcome, j)
	}
	if ended && j.State != api.JobState_COMPLETED {
		f.unfinished = j
	}
	// The parts of a heterogeneous job run together or not at all.
	if !job.Names(req.Job, j) && j.Component == nil {
		return
	}
	if job.Names(req.Job, j) {
		f.named++
	}
	switch {
	case !ended:
		f.live++
	case req.All || j.State != api.JobState_COMPLETED || j.Component != nil:
		f.chosen = append(f.chosen, f.sharingParts(j))
	}
}

// sharingParts returns a copy of j that has the parts of the run before it, where they are equal.
func (f *family) sharingParts(j *api.Job) *api.Job {
	if len(f.chosen) == 0 {
		return j
	}
	last := f.chosen[len(f.chosen)-1]
	j = job.Copy(j)
	j.Owner, j.Resources = same(last.Owner, j.Owner), same(last.Resources, j.Resources)
	j.Queueing, j.Program = same(last.Queueing, j.Queueing), same(last.Program, j.Program)
	return j
}

func same[T proto.Message](earlier, part T) T {
	if proto.Equal(earlier, part) {
		return earlier
	}
	return part
}

// check refuses a retry that has nothing to do, or cannot do just what was asked. some is any of the family's records.
func (f *family) check(req *api.RetryRequest, some *api.Job) error {
	name, whole := job.RefText(req.Job), some.Component != nil
	switch {
	case some.Kind != api.JobKind_BATCH:
		return fault.Hintf(job.OnlyBatch, "job %s was started by srun or salloc, and has no script to run again", name)
	case f.live > 0 && (len(f.chosen) == 0 || whole):
		return fault.Hintf(job.NothingToRetry, "job %s is still in the queue, and none of it has failed", name)
	case len(f.chosen) == 0, whole && f.unfinished == nil && !req.All:
		return fault.Hintf(job.NothingToRetry, "job %s completed; --all runs it again all the same", name)
	case whole && len(f.chosen) < int(some.Component.Size):
		return fault.Hintf(fault.InvalidJob, "history no longer has every part of job %d", f.id)
	}
	for _, j := range f.chosen {
		if _, others := job.Tasks(j.Array.GetWaiting()).Split(req.Job.Tasks); len(req.Job.Tasks) > 0 && len(others) > 0 {
			return fault.Hintf(fault.AlreadyDone, "the tasks %s ended together before they ran, and can only be retried together",
				job.Label(j))
		}
	}
	return nil
}

// pastOf finds the script and the environment of each chosen run. Its notes say what could not be found.
func (l *Leader) pastOf(ctx context.Context, f *family, req *api.RetryRequest) (past admit.Past, notes []string, err error) {
	slices.SortFunc(f.chosen, func(a, b *api.Job) int { return cmp.Compare(a.Id, b.Id) })
	// A task that completed has left no environment, and perhaps no script, but one that did not has the same.
	jobs := f.chosen
	if f.unfinished != nil && f.unfinished.Array != nil {
		jobs = append(slices.Clip(jobs), f.unfinished)
	}
	runs, environments := make([]admit.PastRun, len(jobs)), map[state.Payload]*storepb.Environment{}
	var forgotten []*api.Job
	var places []int
	for i, j := range jobs {
		payload, known := f.payloads[j.Id]
		if !known {
			forgotten, places = append(forgotten, j), append(places, i)
		} else if environments[payload] == nil {
			environments[payload] = payload.Environment()
		}
		runs[i] = admit.PastRun{Job: j, Script: payload.Script(), Environment: environments[payload]}
	}
	if len(forgotten) > 0 {
		err = l.replica.History().Payloads(ctx, forgotten, func(i int, script *string, env *storepb.Environment) {
			runs[places[i]].Script, runs[places[i]].Environment = script, env
		})
		if err != nil {
			return past, nil, err
		}
	}
	past = admit.Past{Runs: runs[:len(f.chosen)], Array: f.outcome}
	spare, waits := f.sparePayload(runs), []*api.JobSpec{req.Spec}
	for i := range past.Runs {
		run := &past.Runs[i]
		if run.Job.Dependency != nil {
			waits = append(waits, &api.JobSpec{Dependency: anyEndOf(run.Job.Dependency)})
		}
		if run.Job.Component.GetOffset() > 0 {
			continue
		}
		run.Script, run.Environment = cmp.Or(run.Script, spare.Script), cmp.Or(run.Environment, spare.Environment)
		switch {
		case run.Script == nil:
			return past, nil, fault.Hintf("The job's script is not kept", "history has no script of job %s; it keeps those of "+
				"jobs that complete only with AccountingStoreFlags=job_script", job.Label(run.Job))
		case run.Environment == nil && req.Spec == nil:
			return past, nil, fault.Hintf("The job's environment is no longer kept",
				"`sluice retry %d` runs it with your own", f.id)
		case run.Environment == nil && notes == nil && !slices.Contains(req.Fields, jobspec.EnvironmentField):
			notes = []string{fmt.Sprintf("the environment of job %d is no longer kept, so it runs with your present one", f.id)}
		}
	}
	past.Outcomes, err = l.outcomes(waits...)
	return past, notes, err
}

// sparePayload is a script and an environment that some task of the family has.
func (f *family) sparePayload(runs []admit.PastRun) (spare admit.PastRun) {
	for _, run := range runs {
		spare.Script, spare.Environment = cmp.Or(spare.Script, run.Script), cmp.Or(spare.Environment, run.Environment)
	}
	for _, payload := range f.payloads {
		if spare.Environment != nil {
			break
		}
		spare.Script, spare.Environment = cmp.Or(spare.Script, payload.Script()), payload.Environment()
	}
	return spare
}

// anyEndOf writes a dependency that names the same jobs as d.
func anyEndOf(d *api.Dependency) string {
	text := []byte("afterany")
	for _, c := range d.Conditions {
		if c.JobId != 0 {
			text = fmt.Append(text, ":", c.JobId)
		}
	}
	return string(text)
}

// adviseRetry adds to the results of a requeue what can run the jobs and tasks again that only history has.
func (l *Leader) adviseRetry(by admit.Actor, filter *api.JobFilter, results *api.JobResults) *api.JobResults {
	const worthLookingUp = 10
	results = proto.CloneOf(results) // a receipt may share it
	for _, ref := range filter.GetJobs()[:min(len(filter.GetJobs()), worthLookingUp)] {
		if !l.forgotAny(by, ref) {
			continue
		}
		name := job.RefText(ref)
		advice := fmt.Sprintf("only history has what ended of job %s more than MinJobAge ago; `sluice retry %[1]s` runs again "+
			"what did not complete, and with --all the rest too", name)
		if i := slices.IndexFunc(results.Faults, func(f *api.JobFault) bool { return f.Job == name }); i >= 0 {
			results.Faults[i].Fault.Hints = append(results.Faults[i].Fault.Hints, advice)
		} else {
			results.Notes = append(results.Notes, advice)
		}
	}
	return results
}

// forgotAny reports whether history has a job or task that ref names and the state lacks.
func (l *Leader) forgotAny(by admit.Actor, ref *api.JobRef) (forgot bool) {
	var known bool
	l.replica.Read(func(s *state.State) {
		known = s.Knows(ref) && (!s.IsArray(ref.Id) || job.Tasks(ref.Tasks).Count() == 1)
	})
	if known {
		return false
	}
	query := &api.ListRunsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{ref}}}
	// The results stand whether or not history answers.
	_ = l.replica.History().Runs(l.ctx, query, history.Live{}, func(run *api.JobRun) error {
		l.replica.Read(func(s *state.State) { forgot = s.Job(run.Job.Id) == nil && by.Sees(run.Job) })
		if forgot || !by.Sees(run.Job) {
			return errEnough
		}
		return nil
	})
	return forgot
}
