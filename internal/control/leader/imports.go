package leader

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// An import needs no receipts, which would last only minutes: what it has brought is found again by its id.

// holders has, by id, the records in the queue and in history that have it.
type holders map[uint32][]*api.Job

// findHolders looks up some of Slurm's ids. It first moves new ids above them, so that none is given out after the look.
func (l *Leader) findHolders(ctx context.Context, by admit.Actor, ids []uint32, dryRun bool) (holders, error) {
	slices.Sort(ids)
	ids = slices.Compact(ids)
	var near bool
	l.replica.Read(func(s *state.State) { near = admit.NeedsGap(s, ids[len(ids)-1]) })
	if near && !dryRun {
		if _, err := l.ask(admit.LeaveGap(by, ids[len(ids)-1])); err != nil {
			return nil, err
		}
	}
	// The queue comes first, as a job passes from there to history.
	var queued []*api.Job
	l.replica.Read(func(s *state.State) {
		stages := s.Stages()
		for _, id := range ids {
			staged := func(g state.StageInfo) bool { return g.NextID != 0 && g.NextID <= id && id < g.NextID+uint32(g.Jobs) }
			if j := s.Job(id); j != nil {
				queued = append(queued, j)
			} else if slices.ContainsFunc(stages, staged) {
				queued = append(queued, &api.Job{Id: id})
			}
		}
	})
	found, err := l.replica.History().Records(ctx, ids)
	for _, j := range queued {
		found[j.Id] = append(found[j.Id], j)
	}
	return found, err
}

// checkFree refuses an id that this cluster has given out itself: to a job, or to a task of an array that came from Slurm.
func (h holders) checkFree(id uint32) error {
	for _, j := range h[id] {
		if !j.Imported || !j.RanInSlurm && j.Array != nil && j.Array.JobId != id {
			return fault.Hintf(fault.InvalidJob, "this cluster has given the id %d to a job of its own", id)
		}
	}
	return nil
}

// moved reports whether the job with an id was brought while it waited.
func (h holders) moved(id uint32) bool {
	return slices.ContainsFunc(h[id], func(j *api.Job) bool { return j.Imported && !j.RanInSlurm })
}

func (h holders) nextRun(id uint32) (run uint32) {
	for _, j := range h[id] {
		run = max(run, j.Run+1)
	}
	return run
}

// isNew reports whether history lacks a run of Slurm's, and refuses one that it cannot take.
func (h holders) isNew(j *api.Job) (bool, error) {
	if err := h.checkFree(j.Id); err != nil {
		return false, err
	}
	if err := h.checkFree(job.Family(j)); err != nil {
		return false, err
	}
	same := func(old *api.Job) bool {
		return old.RanInSlurm && old.SubmitTime == j.SubmitTime && old.StartTime == j.StartTime && old.EndTime == j.EndTime
	}
	switch {
	case slices.ContainsFunc(h[j.Id], same):
		return false, nil
	case j.Allocation == nil && h.moved(job.Family(j)): // the held copy that stayed in Slurm has been cancelled
		return false, nil
	case h.moved(j.Id):
		return false, fault.Hintf(fault.InvalidJob, "the job was brought here, and Slurm has another run of it")
	}
	return true, nil
}

// ImportRuns adds to history those of some runs that it lacks.
func (l *Leader) ImportRuns(ctx context.Context, by admit.Actor, req *api.ImportRunsRequest) (*api.ImportRunsResponse, error) {
	if err := l.checkRoom(0, 1); err != nil {
		return nil, err
	}
	l.importing.Lock()
	defer l.importing.Unlock()
	ids := []uint32{req.NextId}
	for _, run := range req.Runs {
		ids = append(ids, run.Job.Id, job.Family(run.Job))
	}
	// This waits for history to have written the runs before these, which keeps the importer to its pace.
	held, err := l.findHolders(ctx, by, ids, req.DryRun)
	if err != nil {
		return nil, err
	}
	response, imported, retention := &api.ImportRunsResponse{}, &storepb.Import{}, l.replica.Config().Accounting.GetRetention()
	for _, run := range req.Runs {
		j := run.Job
		switch isNew, err := held.isNew(j); {
		case err != nil:
			response.Faults = append(response.Faults, &api.JobFault{Job: job.Label(j), Fault: fault.From(err).Proto()})
		case !isNew:
			response.Known++
		case retention > 0 && j.EndTime < time.Now().Unix()-retention:
			response.Expired++ // once purged, it would seem new to the next import, and its usage would count twice
		default:
			j.Imported, j.RanInSlurm, j.Run = true, true, held.nextRun(j.Id)
			for _, step := range run.Steps {
				step.JobId, step.Run = j.Id, j.Run
			}
			held[j.Id] = append(held[j.Id], j)
			imported.Runs = append(imported.Runs, &api.JobRun{Job: j, Steps: run.Steps})
			response.Runs, response.Steps = response.Runs+1, response.Steps+uint32(len(run.Steps))
		}
	}
	if response.Runs > 0 && !req.DryRun {
		_, err = l.ask(admit.Import(by, imported))
	}
	return response, err
}

// ImportUsage puts Slurm's usage in the place of what the last import brought.
func (l *Leader) ImportUsage(by admit.Actor, req *api.ImportUsageRequest) error {
	_, err := l.ask(admit.ImportUsage(by, req.Usage))
	return err
}

// ImportJob queues a job that waited in Slurm, unless that has been done.
func (l *Leader) ImportJob(ctx context.Context, by admit.Actor, req *api.ImportJobRequest) (*api.ImportJobResponse, error) {
	l.importing.Lock()
	defer l.importing.Unlock()
	ids := []uint32{req.Id}
	for i, spec := range req.Jobs {
		ids = append(ids, req.Id+uint32(i))
		dependency, _ := jobspec.Dependency(spec.Dependency) // admission refuses a bad one
		for _, c := range dependency.GetConditions() {
			ids = append(ids, c.JobId)
		}
	}
	held, err := l.findHolders(ctx, by, slices.Clone(ids), req.DryRun)
	if known := held.moved(req.Id) && held.checkFree(req.Id) == nil; err != nil || known || len(req.Jobs) == 0 {
		return &api.ImportJobResponse{Known: known}, err
	}
	for _, id := range ids {
		if err := held.checkFree(id); err != nil {
			return nil, err
		}
	}
	for i := range req.Jobs {
		if id := req.Id + uint32(i); held.moved(id) {
			return nil, fault.Hintf(fault.InvalidJob, "another job with the id %d has been brought", id)
		}
		req.Restarts = max(req.Restarts, held.nextRun(req.Id+uint32(i)))
	}
	owner, err := l.importedOwner(by, req)
	if err != nil {
		return nil, err
	}
	if err := jobspec.CheckRequest(&api.SubmitRequest{Jobs: req.Jobs, Heterogeneous: true}); err != nil {
		return nil, err
	}
	if err := l.checkRoom(req.SizeVT(), len(req.Jobs)); err != nil {
		return nil, err
	}
	result, err := l.ask(admit.ImportJob(by, owner, req))
	return &api.ImportJobResponse{Notes: result.GetNotes()}, err
}

func (l *Leader) importedOwner(by admit.Actor, req *api.ImportJobRequest) (*api.Owner, error) {
	user, err := users.Lookup(req.Uid)
	if errors.Is(err, users.ErrUnknown) {
		return nil, fault.Hintf(fault.InvalidUser, "its owner, user %d, no longer exists", req.Uid)
	} else if err != nil {
		return nil, fault.Hintf(fault.InvalidUser, "the controller cannot look up user %d: %v", req.Uid, err)
	}
	owner := &api.Owner{Uid: req.Uid, Gid: req.Gid, User: user.Name, Group: users.GroupName(req.Gid)}
	if err := admit.MayImportFor(by, owner, l.replica.Config()); err != nil {
		return nil, err
	}
	var groups []string
	l.replica.Read(func(s *state.State) { groups = namedGroups(s) })
	return owner, addGroups(owner, groups)
}

// ResolveDependencies tells the imported jobs that wait how the jobs which they depend on have ended.
func (l *Leader) ResolveDependencies(by admit.Actor, req *api.ResolveDependenciesRequest) error {
	const jobsPerEntry = 100
	l.importing.Lock()
	defer l.importing.Unlock()
	query, err := state.NewQuery(&api.JobFilter{States: []api.JobState{api.JobState_PENDING}})
	if err != nil {
		return err
	}
	var selection *state.Selection
	l.replica.Read(func(s *state.State) { selection = query.Select(s, false) })
	var dependents []*api.Job
	for entry := range selection.All() {
		if entry.Job.Imported && entry.Job.Dependency != nil {
			dependents = append(dependents, entry.Job)
		}
	}
	outcomes := admit.Outcomes{0: nil}
	for _, id := range req.Unfinished {
		outcomes[id] = nil
	}
	for some := range slices.Chunk(dependents, jobsPerEntry) {
		imported := &storepb.Import{}
		for _, j := range some {
			imported.Dependents = append(imported.Dependents, j.Id)
			if imported.Outcomes, err = l.appendOutcomes(imported.Outcomes, j.Dependency, outcomes); err != nil {
				return err
			}
		}
		if _, err := l.ask(admit.Import(by, imported)); err != nil {
			return err
		}
	}
	return nil
}

// appendOutcomes adds those of a dependency's targets that have ended. It looks up the targets that are not in known.
func (l *Leader) appendOutcomes(list []*storepb.Outcome, d *api.Dependency, known admit.Outcomes) ([]*storepb.Outcome, error) {
	for _, c := range d.Conditions {
		if _, looked := known[c.JobId]; !looked {
			outcome, _, err := l.replica.Outcome(c.JobId)
			if err != nil {
				return nil, err
			}
			known[c.JobId] = outcome
		}
		if o := known[c.JobId]; o != nil {
			list = append(list, o)
		}
	}
	return list, nil
}
