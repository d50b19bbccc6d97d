package admit

import (
	"cmp"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// update is a request to change fields of jobs, which has passed jobspec.CheckUpdate.
type update struct {
	req      *api.UpdateJobsRequest
	outcomes Outcomes
	vetting  *vetting
	// parts has what it has made of the records of heterogeneous jobs, which the state does not show until the step is over.
	parts map[*api.Job]*api.Job

	// The rest is for an update that sets the dependency. parsed is that, or dependencyErr why it is refused.
	setsDependency bool
	parsed         *api.Dependency
	dependencyErr  error
	// growth is how much it would add to each owner's state.ConditionLoad, until that has been checked.
	growth map[uint32]growth
	// upstream has the waiting jobs that the dependency leads to, as of the turn in hand.
	upstream map[uint32]bool
}

type growth struct {
	owner      *api.Owner
	conditions int
}

// Update makes a request to change fields of jobs.
func Update(call Call, req *api.UpdateJobsRequest, outcomes Outcomes, read Read) (*Request, error) {
	u := &update{req: req, outcomes: outcomes, parts: map[*api.Job]*api.Job{}, growth: map[uint32]growth{}}
	u.vetting = newVetting(call, read)
	v := verb{denied: fault.InvalidUser, private: true, itemises: true, reportsUnnamed: true, edit: u.edit}
	if slices.Contains(req.Fields, jobspec.DependencyField) {
		u.setsDependency, v.begin = true, u.findTargets
		u.parsed, u.dependencyErr = jobspec.Dependency(req.Spec.GetDependency())
	}
	records, load := 0, state.ConditionLoad(u.parsed)
	targets, err := FindTargets(req.Filter, read, func(j *api.Job) {
		if !call.Sees(j) || job.Ended(j) {
			return
		}
		records++
		u.vetting.see(j)
		if load > 0 && j.State == api.JobState_PENDING {
			uid := j.Owner.Uid
			u.growth[uid] = growth{j.Owner, u.growth[uid].conditions + load - state.ConditionLoad(j.Dependency)}
		}
	})
	if err != nil {
		return nil, err
	}
	return editJobs(call, targets, v), jobspec.CheckUpdateCost(req, records)
}

// findTargets looks up the new dependency for one turn.
func (u *update) findTargets(t *editTurn) (ready bool, err error) {
	// An update that would pass the limit is refused whole, before any job has been changed.
	for _, uid := range slices.Sorted(maps.Keys(u.growth)) {
		if err := t.checkConditionLoad(u.growth[uid].owner, u.growth[uid].conditions); err != nil {
			return false, err
		}
	}
	u.growth = nil
	if !t.claim(claim{kind: claimDependencies}) {
		return false, nil
	}
	// As in Slurm, a bad dependency is reported under each job, and does not fail the request.
	var needed []*storepb.Outcome
	if u.dependencyErr == nil {
		t.edits.Dependency, u.dependencyErr = t.batch.findTargets(u.parsed, u.outcomes, &needed)
	}
	t.edits.Outcomes, u.upstream = inOrder(needed), map[uint32]bool{}
	for j := range t.state.Upstream(t.edits.Dependency) {
		u.upstream[j.Id] = true
	}
	return true, nil
}

func (u *update) edit(t *editTurn, old *api.Job) (*storepb.JobEdit, error) {
	req, err := u.vetting.of(old, u.req)
	if err != nil {
		return nil, err
	}
	holding, err := u.holdOrRelease(t, old)
	if err != nil {
		return nil, err
	}
	less, rest, err := jobspec.SplitReduction(old, req)
	if err != nil {
		return nil, err
	}
	j, notes, err := jobspec.Update(old, rest, t.by().Caller(), t.cluster())
	if err != nil {
		return nil, err
	}
	added := 0
	if u.setsDependency {
		j.Dependency = t.edits.Dependency
		added = state.ConditionLoad(j.Dependency) - state.ConditionLoad(old.Dependency)
		if err := u.checkDependency(t, j, added); err != nil {
			return nil, err
		}
	}
	if j.State == api.JobState_PENDING {
		if err := t.admit(j, old, t.admissions); err != nil {
			return nil, err
		}
		if err := u.admitWithOtherParts(t, j, old); err != nil {
			t.admissions.Add(old, j) // no longer count the update
			return nil, err
		}
	} else if err := t.state.Book().Complete(j, old); err != nil {
		return nil, err
	}
	t.note(notes)
	t.conditions[j.Owner.Uid] += max(0, added)
	t.spend(len(j.Dependency.GetConditions())/conditionsPerUnit + requestSize(j)/bytesPerUnit)
	edit := &storepb.JobEdit{
		Request:       &storepb.Request{Name: j.Name, Parts: t.packer.Refs(j), TimeLimit: j.TimeLimit},
		SetDependency: u.setsDependency,
	}
	if less != nil {
		edit.Transition = shrink(less, t.by().Owner.GetUser())
	}
	if holding != nil {
		edit.Hold, edit.LastRunOver = holding.Hold, holding.LastRunOver
	} else if j.Hold != old.Hold {
		edit.Hold = &j.Hold
	}
	if limit := u.req.MaxRunning; limit != nil && *limit != old.Array.MaxRunning && t.edited[job.Family(old)] == nil {
		edit.MaxRunning = proto.Uint32(*limit) // once is enough: the limit is the whole array's
	}
	return edit, nil
}

// holdOrRelease returns nil unless the update asks for one of those.
func (u *update) holdOrRelease(t *editTurn, j *api.Job) (*storepb.JobEdit, error) {
	switch {
	case u.req.Hold == nil:
		return nil, nil
	case *u.req.Hold:
		return setHold(t.by().hold())(t, j)
	}
	return setHold(api.Hold_NOT_HELD)(t, j)
}

// admitWithOtherParts refuses an update that takes the sum of a heterogeneous job's parts over a limit.
// A job that is over one already may be changed, so that it can be brought back part by part.
func (u *update) admitWithOtherParts(t *editTurn, j, old *api.Job) error {
	if j.Component == nil {
		return nil
	}
	var before, after []*api.Job
	for offset := range j.Component.Size {
		switch stored := t.state.Job(j.Component.LeaderId + offset); {
		case stored == nil:
		case stored.Id == j.Id:
			before, after = append(before, old), append(after, j)
		default:
			other := cmp.Or(u.parts[stored], stored)
			before, after = append(before, other), append(after, other)
		}
	}
	t.spend(len(after))
	if _, err := t.admissions.AdmitParts(after); err != nil {
		if _, earlier := t.admissions.AdmitParts(before); earlier == nil {
			return err
		}
	}
	u.parts[old] = j
	return nil
}

func (u *update) checkDependency(t *editTurn, j *api.Job, added int) error {
	if u.dependencyErr != nil {
		return u.dependencyErr
	}
	if u.upstream[j.Id] {
		return fault.New(fault.CircularDependency)
	}
	return t.checkConditions(j, added)
}

// requestSize is about how many bytes it takes to log what a job asks for.
func requestSize(j *api.Job) int {
	return len(j.Name) + j.Resources.SizeVT() + j.Queueing.SizeVT() + j.Program.SizeVT()
}
