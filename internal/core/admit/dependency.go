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

// maxConditionLoad bounds state.ConditionLoad over one user's jobs. It allows 1,000 jobs that each wait for 1,000 others.
const maxConditionLoad = 1_000_000

// Outcomes has, by id, how the ended jobs that a request's dependencies name have ended.
// The caller looks them up beforehand, since those that the state has forgotten are only in history.
type Outcomes map[uint32]*storepb.Outcome

// findTargets checks the jobs that a parsed dependency names, and returns the conditions that concern them.
// It appends to needed the outcomes that the state will need and does not have.
func (b *batch) findTargets(d *api.Dependency, outcomes Outcomes, needed *[]*storepb.Outcome) (*api.Dependency, error) {
	var kept []*api.Condition
	for _, c := range d.GetConditions() {
		c.WholeArray = c.TaskId == nil && b.state.IsArray(c.JobId)
		var forgotten []*storepb.Outcome
		if o := outcomes[c.JobId]; o != nil && !b.state.IsArray(c.JobId) && b.state.Job(c.JobId) == nil {
			forgotten = []*storepb.Outcome{o}
		}
		switch {
		case c.Kind == api.ConditionKind_SINGLETON || b.state.TargetExists(c, forgotten):
			kept, *needed = append(kept, c), append(*needed, forgotten...)
		case c.Kind != api.ConditionKind_AFTER && c.Kind != api.ConditionKind_AFTER_ANY:
			return nil, fault.Hintf(fault.Dependency, "there is no job %s, in the queue or in history", job.ConditionTarget(c))
		case d.Any:
			return nil, nil // as in Slurm, a job that never was has started and ended
		}
	}
	if len(kept) == 0 {
		return nil, nil
	}
	return &api.Dependency{Any: d.Any, Conditions: kept}, nil
}

func inOrder(outcomes []*storepb.Outcome) []*storepb.Outcome {
	slices.SortFunc(outcomes, func(a, b *storepb.Outcome) int { return cmp.Compare(a.JobId, b.JobId) })
	return slices.Compact(outcomes)
}

// checkConditions refuses a job whose owner would have too many conditions in the queue with so many more.
func (b *batch) checkConditions(j *api.Job, more int) error {
	// Under aftercorr each task may get a record of its own, with all the conditions.
	corresponding := func(c *api.Condition) bool { return c.Kind == api.ConditionKind_AFTER_CORRESPONDING }
	if load := state.ConditionLoad(j.Dependency); load > 0 && slices.ContainsFunc(j.Dependency.Conditions, corresponding) {
		more += load * (job.Count(j) - 1)
	}
	return b.checkConditionLoad(j.Owner, more)
}

func (b *batch) checkConditionLoad(owner *api.Owner, more int) error {
	has := b.state.ConditionLoadOf(owner.Uid) + b.conditions[owner.Uid]
	if more > 0 && has+more > maxConditionLoad {
		return fault.Hintf(fault.Dependency,
			"the long dependencies of %s's jobs have %d conditions, this would add %d, and the limit is %d",
			owner.User, has, more, maxConditionLoad).
			Hintf("name a whole array rather than its tasks, or have one job wait for them all and the rest wait for that one")
	}
	return nil
}
