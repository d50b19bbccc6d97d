package state

import (
	"cmp"
	"iter"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// progress is how far the target of a condition has come.
type progress struct {
	// known is false for a job that was never there, or has been forgotten.
	known, started, ended, failed bool
	startTime                     int64
}

func progressOf(r record) progress {
	return progress{
		known: true, started: !r.pending() && !r.job.Configuring, startTime: max(r.job.StartTime, r.job.SubmitTime),
		ended: r.ended, failed: r.job.State != api.JobState_COMPLETED,
	}
}

// conditionTask is the task of an array that a condition of j waits for, if it is not the whole.
// All the tasks of one record have the same verdict, so the first stands for them.
func conditionTask(c *api.Condition, j *api.Job) (task uint32, ok bool) {
	if c.TaskId != nil {
		return *c.TaskId, true
	}
	if c.Kind == api.ConditionKind_AFTER_CORRESPONDING && j.Array != nil {
		return job.TasksOf(j.Array)[0].First, true
	}
	return 0, false
}

// target finds what a condition waits for: in the state, or else among the outcomes that came with the decision.
func (s *State) target(id, task uint32, oneTask bool, outcomes []*storepb.Outcome) progress {
	a := s.arrays[id]
	if a == nil {
		if r := s.get(id); r.job != nil {
			return progressOf(r)
		}
		// What has been forgotten is judged as an array that has an outcome and no records.
		a = &array{outcome: outcomeOf(id, outcomes)}
		if a.outcome == nil {
			return progress{}
		}
	}
	p := progress{known: true, started: true, ended: true, startTime: a.outcome.StartTime}
	p.failed = a.outcome.State != api.JobState_COMPLETED
	if !oneTask || !a.outcome.Array {
		p.started, p.ended = a.waiting == 0, a.live() == 0
		if a.running > 0 {
			p.startTime = s.now
		}
		return p
	}
	if r := s.taskRecord(a, task); r.job != nil {
		return progressOf(r)
	}
	p.failed = bitset.Set(a.outcome.FailedTasks).Has(int(task))
	return p
}

// judge returns nil if a condition is met, and otherwise the condition as it now stands.
func (s *State) judge(c *api.Condition, j *api.Job, outcomes []*storepb.Outcome) *api.Condition {
	if c.Kind == api.ConditionKind_SINGLETON {
		if s.firstOfName(j) {
			return nil
		}
		return c
	}
	task, oneTask := conditionTask(c, j)
	p := s.target(c.JobId, task, oneTask, outcomes)
	met, failed, metAt := false, c.Failed, c.MetAt
	switch {
	case c.Kind == api.ConditionKind_AFTER:
		if metAt == 0 && p.started {
			metAt = max(1, p.startTime+c.Delay)
		}
		met = metAt != 0 && metAt <= s.now
	case !p.known:
	case c.Kind == api.ConditionKind_AFTER_ANY:
		met = p.ended
	default:
		met = p.ended && p.failed == (c.Kind == api.ConditionKind_AFTER_NOT_OK)
		failed = p.ended && !met
	}
	switch {
	case met:
		return nil
	case failed == c.Failed && metAt == c.MetAt:
		return c
	}
	return &api.Condition{
		Kind: c.Kind, JobId: c.JobId, TaskId: c.TaskId, WholeArray: c.WholeArray, Delay: c.Delay,
		Failed: failed, MetAt: metAt,
	}
}

// unmet judges some of j's conditions, and returns what it still waits for:
// the same value if nothing changed, and nil if nothing is left.
func (s *State) unmet(j *api.Job, which func(*api.Condition) bool, outcomes []*storepb.Outcome) *api.Dependency {
	d := j.Dependency
	var left []*api.Condition
	for i, c := range d.GetConditions() {
		if !which(c) {
			continue
		}
		switch judged := s.judge(c, j, outcomes); {
		case judged == nil && d.Any:
			return nil
		case judged != c:
			if left == nil {
				left = slices.Clone(d.Conditions)
			}
			left[i] = judged
		}
	}
	if left == nil {
		return d
	}
	if left = slices.DeleteFunc(left, func(c *api.Condition) bool { return c == nil }); len(left) == 0 {
		return nil
	}
	return &api.Dependency{Any: d.Any, Conditions: left}
}

func everyCondition(*api.Condition) bool { return true }

func neverMet(d *api.Dependency) bool {
	if d.GetAny() {
		return !slices.ContainsFunc(d.Conditions, func(c *api.Condition) bool { return !c.Failed })
	}
	return slices.ContainsFunc(d.GetConditions(), (*api.Condition).GetFailed)
}

// TargetExists reports whether the job or task that a condition names is in the state or among the outcomes.
func (s *State) TargetExists(c *api.Condition, outcomes []*storepb.Outcome) bool {
	if c.TaskId == nil {
		return s.target(c.JobId, 0, false, outcomes).known
	}
	o := outcomeOf(c.JobId, outcomes)
	if a := s.arrays[c.JobId]; a != nil {
		o = a.outcome
	}
	return o.GetArray() && o.FirstTask <= *c.TaskId && *c.TaskId <= o.LastTask
}

// outcomeOf finds a job among a decision's outcomes, or returns nil.
func outcomeOf(id uint32, outcomes []*storepb.Outcome) *storepb.Outcome {
	byID := func(o *storepb.Outcome, id uint32) int { return cmp.Compare(o.JobId, id) }
	if i, ok := slices.BinarySearchFunc(outcomes, id, byID); ok {
		return outcomes[i]
	}
	return nil
}

// Upstream yields, nearest first and each once, the waiting jobs that a dependency leads to.
func (s *State) Upstream(d *api.Dependency) iter.Seq[*api.Job] {
	return func(yield func(*api.Job) bool) {
		seen, gathered := map[uint32]bool{}, map[uint32]bool{}
		for queue := slices.Clone(d.GetConditions()); len(queue) > 0; queue = queue[1:] {
			c := queue[0]
			// Thousands of jobs may name one large array.
			if gathered[c.JobId] {
				continue
			}
			gathered[c.JobId] = c.TaskId == nil
			for _, r := range s.named(conditionRef(c)) {
				if !r.pending() || seen[r.job.Id] {
					continue
				}
				seen[r.job.Id] = true
				if !yield(r.job) {
					return
				}
				queue = append(queue, r.job.Dependency.GetConditions()...)
			}
		}
	}
}

func conditionRef(c *api.Condition) *api.JobRef {
	if c.TaskId != nil {
		return &api.JobRef{Id: c.JobId, Tasks: job.OneTask(*c.TaskId)}
	}
	return &api.JobRef{Id: c.JobId}
}

// enqueue puts an edited job whose dependency is new. Under aftercorr an array's
// tasks can have different verdicts already, and each kind gets a record.
func (s *State) enqueue(r record, outcomes []*storepb.Outcome) {
	s.trackNames(r.job)
	groups := s.byVerdict(r.job, outcomes)
	for i, tasks := range groups {
		part := r.edit()
		if i < len(groups)-1 {
			part.job.Id = s.newID()
		}
		if len(groups) > 1 {
			part.job.Array = job.WithTasks(r.job.Array, tasks)
		}
		part.job.Dependency = s.unmet(part.job, everyCondition, outcomes)
		s.put(part)
		s.watch(part.job)
	}
}

// byVerdict groups an array's waiting tasks by how their counterparts under aftercorr stand. Any other job is one group.
func (s *State) byVerdict(j *api.Job, outcomes []*storepb.Outcome) []job.Tasks {
	groups := []job.Tasks{j.Array.GetWaiting()}
	for _, c := range j.Dependency.GetConditions() {
		if c.Kind != api.ConditionKind_AFTER_CORRESPONDING || c.TaskId != nil || len(groups[0]) == 0 {
			continue
		}
		var finer []job.Tasks
		for _, tasks := range groups {
			ended, live := tasks.Divide(func(task uint32) bool { return s.target(c.JobId, task, true, outcomes).ended })
			failed, succeeded := ended.Divide(func(task uint32) bool { return s.target(c.JobId, task, true, outcomes).failed })
			finer = append(finer, succeeded, failed, live)
		}
		groups = slices.DeleteFunc(finer, func(tasks job.Tasks) bool { return len(tasks) == 0 })
	}
	return groups
}

// freeConditions is how many conditions a job may have before they count toward its owner's ConditionLoad.
const freeConditions = 16

// ConditionLoad is how many conditions a dependency has beyond the few that any job may have.
// A few bytes of request can name 100,000 tasks, and each costs memory, so admission bounds the sum for each user.
func ConditionLoad(d *api.Dependency) int { return max(0, len(d.GetConditions())-freeConditions) }

// ConditionLoadOf sums ConditionLoad over a user's jobs.
func (s *State) ConditionLoadOf(uid uint32) int { return s.conditions[uid] }

func (s *State) countConditions(j *api.Job, sign int) {
	if load := ConditionLoad(j.GetDependency()); load > 0 {
		s.conditions[j.Owner.Uid] += sign * load
	}
}
