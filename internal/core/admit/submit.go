package admit

import (
	"bytes"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/bitset"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// LastID leaves room above it for the tasks of arrays that are already waiting.
const LastID = math.MaxUint32 - 100*job.MaxTaskID

const maxNotes = 20

// submission is a request for new jobs, which has passed jobspec.CheckRequest.
type submission struct {
	req      *api.SubmitRequest
	prepared []jobspec.Prepared
	outcomes Outcomes
	// next is the first of its jobs that has not been admitted.
	next int
}

func newSubmission(req *api.SubmitRequest, outcomes Outcomes) *submission {
	u := &submission{req: req, outcomes: outcomes, prepared: make([]jobspec.Prepared, len(req.Jobs))}
	for i, spec := range req.Jobs {
		u.prepared[i] = jobspec.Prepare(spec)
	}
	return u
}

// Submit makes a request to queue jobs. All are accepted, or none is.
func Submit(call Call, req *api.SubmitRequest, outcomes Outcomes) *Request {
	p := phaseUsers
	if req.Crontab != nil {
		p = phaseAlone // it also cancels jobs, and replaces a record that the cluster itself changes
	}
	return newRequest(call, p, newSubmission(req, outcomes).decide)
}

// Try makes a request that checks jobs as Submit would, and queues none.
// It appends them to jobs, with the ids that they would get.
func Try(by Actor, req *api.SubmitRequest, outcomes Outcomes, jobs *[]*api.Job) *Request {
	u := newSubmission(req, outcomes)
	var admissions *account.Admissions
	return newRequest(Call{Actor: by}, phaseUsers, func(t *turn) (bool, error) {
		if admissions == nil {
			admissions = t.state.Book().NewAdmissions()
		}
		p, err := u.admitSome(t, admissions)
		if err != nil {
			return true, err
		}
		for _, j := range p.jobs {
			state.Number(j, t.nextID+uint32(len(*jobs)))
			*jobs = append(*jobs, j)
		}
		return u.next == len(req.Jobs), nil
	})
}

func (u *submission) decide(t *turn) (bool, error) {
	r, admissions := t.request, t.admissions.Fork()
	p, err := u.admitSome(t, admissions)
	if err != nil {
		return true, err // any stage is now nobody's, and the next batch discards it
	}
	t.admissions.Merge(admissions)
	t.jobs += len(p.jobs)
	t.conditions[t.by().Owner.Uid] += p.conditions
	submit, last := p.decision(), u.next == len(u.req.Jobs)
	if last {
		r.Result.FirstId, r.Result.JobCount = t.takeIDs(u.next), uint32(u.next)
	}
	if last && u.req.Crontab != nil {
		t.replaceCrontab(t.by().Owner.Uid, u.req.Crontab, r.Result.FirstId)
	}
	if last && r.stage == 0 {
		submit.FirstId = r.Result.FirstId
		t.add(&storepb.Action{Kind: &storepb.Action_Submit{Submit: submit}})
		return true, nil
	}
	if r.stage == 0 {
		r.stage = t.state.Index()<<stageShift | uint64(len(t.decisions))
	}
	t.staged = true
	t.add(&storepb.Action{Kind: &storepb.Action_Stage{Stage: &storepb.Stage{Id: r.stage, Parts: []*storepb.Submit{submit}}}})
	if last {
		t.add(changeStage(&storepb.StageChange{Id: r.stage, Change: &storepb.StageChange_Accept{Accept: r.Result.FirstId}}))
		t.answered, r.decide = true, awaitQueued
	}
	return false, nil
}

// stageShift leaves room in a stage's id for its place in the entry that begins it.
const stageShift = 16

// StageBase returns the index of the entry before the one that began a stage.
func StageBase(id uint64) uint64 { return id >> stageShift }

func changeStage(change *storepb.StageChange) *storepb.Action {
	return &storepb.Action{Kind: &storepb.Action_StageChange{StageChange: change}}
}

// awaitQueued holds back the answer to a submission that was accepted until its jobs can be seen in the queue.
func awaitQueued(t *turn) (bool, error) {
	r := t.request
	r.logged = false // its receipt is in the log already
	return !slices.ContainsFunc(t.state.Stages(), func(g state.StageInfo) bool {
		return r.Result.FirstId <= g.NextID && g.NextID < r.Result.FirstId+r.Result.JobCount
	}), nil
}

// admitSome admits as many more jobs as the turn has room for. The parts of a heterogeneous job go together.
func (u *submission) admitSome(t *turn, admissions *account.Admissions) (*part, error) {
	if err := t.checkRoom(len(u.req.Jobs), u.next); err != nil {
		return nil, err
	}
	p, cluster := &part{}, t.cluster()
	heterogeneous := u.req.Heterogeneous && len(u.req.Jobs) > 1
	for ; u.next < len(u.req.Jobs) && (heterogeneous || !t.exhausted()); u.next++ {
		spec := u.req.Jobs[u.next]
		j, notes, err := u.prepared[u.next].New(t.by().Caller(), cluster)
		if err != nil {
			return nil, err
		}
		t.note(notes)
		t.schedule(j)
		if heterogeneous {
			j.Component = &api.Component{Offset: uint32(u.next), Size: uint32(len(u.req.Jobs))}
		}
		t.spend(1 + len(j.Dependency.GetConditions())/conditionsPerUnit)
		if j.Dependency, err = t.findTargets(j.Dependency, u.outcomes, &p.outcomes); err != nil {
			return nil, err
		}
		p.conditions += state.ConditionLoad(j.Dependency)
		if err := t.checkConditions(j, p.conditions); err != nil {
			return nil, err
		}
		if err := t.admit(j, nil, admissions); err != nil {
			return nil, err
		}
		t.spend(p.add(j, spec) / bytesPerUnit)
	}
	if heterogeneous {
		notes, err := admissions.AdmitParts(p.jobs)
		if err != nil {
			return nil, err
		}
		t.note(notes)
	}
	return p, nil
}

// checkRoom refuses a request for so many jobs, of which some are staged already, if the queue has no room for them.
func (b *batch) checkRoom(jobs, staged int) error {
	_, live := b.state.Size()
	live += b.jobs - staged
	for _, g := range b.state.Stages() {
		live += g.Jobs
	}
	if limit := int(b.state.Config().Jobs.GetMaxCount()); limit > 0 && live+jobs > limit {
		return fault.Hintf(fault.TooManyJobs, "the queue holds %d jobs, and MaxJobCount is %d", live, limit)
	}
	if int(b.nextID)+jobs > LastID {
		return fault.Hintf(fault.TooManyJobs, "the cluster has used up its job ids")
	}
	return nil
}

// admit has the accounts and the nodes check a waiting job, gives it its account and QOS, and counts it.
// For an update, old is the job's present record.
func (t *turn) admit(j, old *api.Job, admissions *account.Admissions) error {
	account, qos, notes, err := admissions.Admit(j, old)
	if err != nil {
		return err
	}
	if account != j.Queueing.Account || qos != j.Queueing.Qos {
		if j.Queueing == old.GetQueueing() {
			j.Queueing = proto.CloneOf(j.Queueing)
		}
		j.Queueing.Account, j.Queueing.Qos = account, qos
	}
	if err := t.state.Book().Complete(j, old); err != nil {
		return err
	}
	more, err := t.fitter().Admit(j, t.now)
	if err != nil {
		return err
	}
	admissions.Add(j, old)
	if old == nil {
		t.note(notes)
		t.note(more)
	}
	return nil
}

// note adds to what the caller is told, each thing once.
func (t *turn) note(notes []string) {
	result := t.request.Result
	for _, note := range notes {
		if len(result.Notes) < maxNotes && !slices.Contains(result.Notes, note) {
			result.Notes = append(result.Notes, note)
		}
	}
}

// part is the jobs of a submission that one turn admits.
type part struct {
	jobs       []*api.Job
	conditions int
	outcomes   []*storepb.Outcome
	packer     state.Packer
	stored     storepb.Jobs
}

// add stores a job with its script and environment, and returns about how many bytes that takes.
// The jobs of a sweep mostly have the same as the one before, and then share them.
func (p *part) add(j *api.Job, spec *api.JobSpec) (size int) {
	list, stored := &p.stored, p.packer.Pack(j)
	p.jobs, list.Jobs = append(p.jobs, j), append(list.Jobs, stored)
	size = requestSize(j) + j.Array.SizeVT()
	if j.Kind != api.JobKind_BATCH || j.Component.GetOffset() > 0 {
		return size
	}
	if n := len(list.Scripts); n == 0 || !bytes.Equal(list.Scripts[n-1], spec.Script) {
		list.Scripts = append(list.Scripts, spec.Script)
		size += len(spec.Script)
	}
	var alike bool
	if n := len(list.Environments); n > 0 {
		stored.Variation, alike = variationOf(spec, list.Environments[n-1])
	}
	if !alike {
		env := &storepb.Environment{Variables: jobspec.Environment(spec), Limits: spec.Program.GetLimits()}
		list.Environments = append(list.Environments, env)
	}
	// Shared or not, each job's variables are looked through when it is queued.
	for _, variable := range spec.Environment {
		size += len(variable)
	}
	stored.Script, stored.Environment = uint32(len(list.Scripts)), uint32(len(list.Environments))
	return size
}

// variationOf encodes how a job's environment differs from base, if that is only in the values of a few variables.
// The jobs of a sweep differ so, and their whole environments would be nine tenths of the log.
func variationOf(spec *api.JobSpec, base *storepb.Environment) (encoded []byte, alike bool) {
	if len(spec.Environment) != len(base.Variables) ||
		!slices.EqualFunc(spec.Program.GetLimits(), base.Limits, state.SameLimit) {
		return nil, false
	}
	var added []string
	var dropped bitset.Set
	for i, variable := range spec.Environment {
		if variable == base.Variables[i] {
			continue
		}
		if 2*len(added) >= len(base.Variables) || jobspec.VariableName(variable) != jobspec.VariableName(base.Variables[i]) {
			return nil, false
		}
		added = append(added, variable)
		dropped.Add(i)
	}
	if added != nil {
		// A Variation has nothing that can fail.
		encoded, _ = proto.Marshal(&storepb.Variation{AddedVariables: added, DroppedVariables: dropped})
	}
	return encoded, true
}

func (p *part) decision() *storepb.Submit {
	p.stored.Parts = p.packer.Parts()
	return &storepb.Submit{Jobs: &p.stored, Outcomes: inOrder(p.outcomes)}
}
