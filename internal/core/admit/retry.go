package admit

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Past is what is known of one job, array or heterogeneous job. The caller looks it up beforehand, since most of it is in
// history.
type Past struct {
	// Runs are those to follow with another, in order of id. Like ones should share their parts, which saves much work.
	Runs []PastRun
	// Array is the outcome of all the array's tasks that have ended.
	Array *storepb.Outcome
	// Outcomes are of the jobs that the runs' dependencies, or the request's, name.
	Outcomes Outcomes
}

// PastRun is the last run of a job that has ended.
type PastRun struct {
	Job *api.Job
	// Script is nil for the later parts of a heterogeneous job, and Environment is nil if it is no longer kept.
	Script      *string
	Environment *storepb.Environment
	// Changes, if set, is what the site's submit plugins have made of the request for this run.
	Changes *api.RetryRequest
}

// Like reports whether a run shares its whole request with another, and so comes to the same.
func (run PastRun) Like(other PastRun) bool {
	j, like := run.Job, other.Job
	return like != nil && j.Component == nil && run.Environment == other.Environment && j.Name == like.Name &&
		j.Hold == like.Hold && j.Resources == like.Resources && j.Queueing == like.Queueing && j.Program == like.Program
}

// retry is a request that has passed jobspec.CheckRetry. It goes through the runs twice, so that it queues none unless all pass.
type retry struct {
	req  *api.RetryRequest
	past Past
	// checked and queued count the runs that each pass has dealt with, and trial has what the first has admitted.
	checked, queued int
	trial           *account.Admissions
	// dependency is the request's, if it sets one.
	dependency *api.Dependency
	// like is the latest run that was judged, and made what it came to.
	like PastRun
	made *api.Job
	env  *storepb.Environment
	// advised has the outcomes for which a change has been suggested.
	advised []api.JobState
}

// Retry makes a request to run jobs again that have ended.
func Retry(call Call, req *api.RetryRequest, past Past) (*Request, error) {
	dependency, err := jobspec.Dependency(req.Spec.GetDependency())
	return newRequest(call, phaseUsers, (&retry{req: req, past: past, dependency: dependency}).decide), err
}

func (u *retry) decide(t *turn) (done bool, err error) {
	runs, result := u.past.Runs, t.request.Result
	if u.trial == nil {
		if p := result.Progress; p != nil { // an earlier leader has queued some
			runs = slices.DeleteFunc(runs, func(run PastRun) bool { return run.Job.Id <= p.After })
			u.past.Runs, t.request.logged = runs, true
		} else {
			result.Retried = refTo(runs)
		}
		u.trial = t.state.Book().NewAdmissions()
		if err := t.checkRoom(len(runs), 0); err != nil {
			return true, err
		}
	}
	if u.checked < len(runs) {
		if _, err := u.admitSome(t, &u.checked, u.trial); err != nil {
			return true, err
		}
		if u.checked < len(runs) || t.exhausted() {
			return false, nil
		}
	}
	if u.req.TestOnly {
		return true, nil
	}
	family := result.Retried.Id
	if !t.mayEdit(family) || u.dependency != nil && !t.claim(claim{kind: claimDependencies}) {
		return false, nil
	}
	admissions := t.admissions.Fork()
	p, err := u.admitSome(t, &u.queued, admissions)
	if err != nil {
		return true, err
	}
	if len(p.jobs) > 0 {
		t.admissions.Merge(admissions)
		t.jobs += len(p.jobs)
		t.conditions[t.by().Owner.Uid] += p.conditions
		t.edited[family], t.answered = t.request, true
		submit := p.decision()
		t.add(&storepb.Action{Kind: &storepb.Action_Retry{
			Retry: &storepb.Retry{Jobs: submit.Jobs, Array: u.past.Array, Outcomes: submit.Outcomes},
		}})
	}
	result.Progress = nil
	switch {
	case u.queued < len(runs):
		result.Progress = &storepb.Progress{Family: family, After: runs[u.queued-1].Job.Id}
		return false, nil
	case !t.answered && !t.request.logged:
		return true, fault.Hintf(fault.JobPending, "job %d has just been queued again by another command", family)
	}
	return true, nil
}

// refTo names the runs of one family.
func refTo(runs []PastRun) *api.JobRef {
	var tasks bitset.Set
	for _, run := range runs {
		if run.Job.Array != nil {
			for task := range job.TasksOf(run.Job.Array).All() {
				tasks.Add(int(task))
			}
		}
	}
	return &api.JobRef{Id: job.Family(runs[0].Job), Tasks: job.TasksFrom(tasks)}
}

// admitSome admits as many more runs as the turn has room for. The parts of a heterogeneous job go together.
func (u *retry) admitSome(t *turn, next *int, admissions *account.Admissions) (*part, error) {
	p := &part{}
	var waiting []*api.Job
	for first := *next; *next < len(u.past.Runs); *next++ {
		run := u.past.Runs[*next]
		if *next > first && run.Job.Component == nil && t.exhausted() {
			break
		}
		t.spend(1 + len(run.Job.Dependency.GetConditions())/conditionsPerUnit)
		if now := t.state.Job(run.Job.Id); now != nil && (!job.Ended(now) || now.Run != run.Job.Run) {
			continue
		}
		t.note(t.silentHostNotes(run.Job))
		j, err := u.nextRun(t, run)
		if err != nil {
			return nil, err
		}
		if j.Dependency, err = u.dependencyOf(t, run.Job, &p.outcomes); err != nil {
			return nil, err
		}
		p.conditions += state.ConditionLoad(j.Dependency)
		if err := t.checkConditions(j, p.conditions); err != nil {
			return nil, err
		}
		if err := t.admit(j, nil, admissions); err != nil {
			return nil, err
		}
		waiting = append(waiting, j)
		ended := job.Copy(run.Job)
		ended.Name, ended.Owner, ended.Resources, ended.Queueing = j.Name, j.Owner, j.Resources, j.Queueing
		ended.Program, ended.Hold, ended.Dependency, ended.Allocation = j.Program, j.Hold, j.Dependency, nil
		t.spend(p.addAgain(ended, run.Script, u.env) / bytesPerUnit)
	}
	if len(waiting) > 0 && waiting[0].Component != nil {
		_, err := admissions.AdmitParts(waiting)
		return p, err
	}
	return p, nil
}

// silentHostNotes warns that a run may not be over. A job that the state still has waits for such a host by itself.
func (t *turn) silentHostNotes(old *api.Job) []string {
	for _, share := range old.Allocation.GetShares() {
		if t.state.Silent(share.Host) && t.state.Job(old.Id) == nil {
			return []string{share.Host + " is silent; if the last run never ended there, it may go on beside this one"}
		}
	}
	return nil
}

// addAgain is add for a retry, whose like runs share one script and one environment.
func (p *part) addAgain(j *api.Job, script *string, env *storepb.Environment) (size int) {
	list, stored := &p.stored, p.packer.Pack(j)
	p.jobs, list.Jobs = append(p.jobs, j), append(list.Jobs, stored)
	size = requestSize(j) + j.Array.SizeVT()
	if script == nil {
		return size
	}
	if n := len(list.Scripts); n == 0 || string(list.Scripts[n-1]) != *script {
		list.Scripts = append(list.Scripts, []byte(*script))
		size += len(*script)
	}
	if n := len(list.Environments); n == 0 || list.Environments[n-1] != env {
		list.Environments = append(list.Environments, env)
		size += proto.Size(env)
	}
	stored.Script, stored.Environment = uint32(len(list.Scripts)), uint32(len(list.Environments))
	return size
}

// nextRun returns the waiting job that a run comes to, and leaves its environment in u.env.
func (u *retry) nextRun(t *turn, run PastRun) (*api.Job, error) {
	old, req := run.Job, cmp.Or(run.Changes, u.req)
	if !run.Like(u.like) {
		if part := req.Job.Component; part != nil && *part != old.Component.GetOffset() {
			req = &api.RetryRequest{Spec: req.Spec} // the changes are for another part
		}
		made, notes, err := jobspec.Retry(old, req, t.by().Caller(), t.cluster())
		if err != nil {
			return nil, err
		}
		t.note(notes)
		u.like, u.made, u.env = run, made, jobspec.RetryEnvironment(old, run.Environment, req)
	}
	j := job.Copy(u.made)
	j.Id, j.Run, j.Array = old.Id, old.Run, old.Array
	if !slices.Contains(u.advised, old.State) {
		u.advised = append(u.advised, old.State)
		t.note(t.suggestMore(old, j))
	}
	return j, nil
}

// dependencyOf is the request's dependency, or else what the job was still waiting for when it ended, judged afresh.
func (u *retry) dependencyOf(t *turn, old *api.Job, needed *[]*storepb.Outcome) (*api.Dependency, error) {
	d := old.Dependency
	if slices.Contains(u.req.Fields, jobspec.DependencyField) {
		d = u.dependency
	}
	if d == nil {
		return nil, nil
	}
	d = proto.CloneOf(d)
	for _, c := range d.Conditions {
		c.Failed, c.MetAt = false, 0
	}
	onItself := func(c *api.Condition) bool { return c.JobId == old.Id || c.JobId == job.Family(old) }
	circular := slices.ContainsFunc(d.Conditions, onItself)
	for waiter := range t.state.Upstream(d) {
		circular = circular || slices.ContainsFunc(waiter.Dependency.GetConditions(), onItself)
	}
	if circular {
		return nil, fault.New(fault.CircularDependency)
	}
	return t.findTargets(d, u.past.Outcomes, needed)
}

// suggestMore names a larger value that the cluster could give, if a job died for lack of memory or time and asks for no more.
func (t *turn) suggestMore(old, j *api.Job) []string {
	var lack, had string
	// raise sets trial's request to so many halves of what the run had, and returns the option that asks for that.
	var raise func(trial *api.Job, halves int64) string
	switch r := j.Resources; {
	case old.State == api.JobState_TIMEOUT && old.TimeLimit > 0 && j.TimeLimit >= 0 && j.TimeLimit <= old.TimeLimit:
		lack, had = "time", units.Clock(old.TimeLimit)
		raise = func(trial *api.Job, halves int64) string {
			trial.TimeLimit = (old.TimeLimit*halves/2 + 59) / 60 * 60
			trial.Queueing.TimeLimit = trial.TimeLimit
			return "--time=" + units.Clock(trial.TimeLimit)
		}
	case old.State == api.JobState_OUT_OF_MEMORY &&
		r.MemoryBasis == old.Resources.MemoryBasis && r.MemoryMib <= old.Resources.MemoryMib:
		basis, mib := r.MemoryBasis, old.Resources.MemoryMib
		if shares := old.Allocation.GetShares(); mib == 0 && len(shares) > 0 {
			basis, mib = api.MemoryBasis_MEMORY_PER_NODE, shares[0].MemoryMib
		}
		lack, had = "memory", memoryOptions[basis]+units.Memory(mib)
		raise = func(trial *api.Job, halves int64) string {
			trial.Resources.MemoryBasis, trial.Resources.MemoryMib = basis, mib*halves/2
			return memoryOptions[basis] + units.Memory(trial.Resources.MemoryMib)
		}
	default:
		return nil
	}
	died := fmt.Sprintf("job %s ran out of %s with %s, and asks for no more", job.Label(old), lack, had)
	for _, halves := range []int64{4, 3} {
		trial := job.Copy(j)
		trial.Resources, trial.Queueing, trial.Hold = proto.CloneOf(j.Resources), proto.CloneOf(j.Queueing), api.Hold_NOT_HELD
		option := raise(trial, halves)
		if obstacles, err := t.fitter().Admit(trial, t.now); err == nil && len(obstacles) == 0 {
			return []string{fmt.Sprintf("%s; try `sluice retry %d %s`", died, job.Family(old), option)}
		}
	}
	return []string{died + "; half as much again would not start in its partition"}
}

var memoryOptions = [...]string{
	api.MemoryBasis_MEMORY_UNSTATED: "--mem=", api.MemoryBasis_MEMORY_PER_NODE: "--mem=",
	api.MemoryBasis_MEMORY_PER_CPU: "--mem-per-cpu=", api.MemoryBasis_MEMORY_PER_GPU: "--mem-per-gpu=",
}
