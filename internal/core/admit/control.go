package admit

import (
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

func ending(e *storepb.Ending) *storepb.JobEdit {
	return &storepb.JobEdit{Transition: &storepb.JobEdit_End{End: e}}
}

func cancelled(by *api.Owner) *storepb.Ending {
	e := &storepb.Ending{State: api.JobState_CANCELLED}
	if by != nil {
		e.CancelledBy = &by.Uid
	}
	return e
}

// Cancel makes a request to cancel whole jobs.
func Cancel(call Call, req *api.CancelRequest, read Read) (*Request, error) {
	targets, err := FindTargets(req.Filter, read, nil)
	if err != nil {
		return nil, err
	}
	end := cancelled(call.Owner)
	cancel := func(t *editTurn, j *api.Job) (*storepb.JobEdit, error) {
		if job.Ended(j) || j.Completing && t.state.RunState(j.Id).After == storepb.AfterRun_END {
			return nil, fault.New(fault.AlreadyDone)
		}
		if j.State == api.JobState_PENDING && j.Component.GetOffset() > 0 && len(req.Filter.GetJobs()) > 0 {
			return nil, fault.Hintf(job.NotOnePart, "the parts wait as one; `scancel %d` cancels them all", job.Family(j))
		}
		return ending(end), nil
	}
	return editJobs(call, targets, verb{denied: fault.AccessDenied, edit: cancel}), nil
}

// Release makes a request to end an interactive job as its command ended.
func Release(call Call, req *api.ReleaseRequest) *Request {
	return newRequest(call, phaseUsers, func(t *turn) (bool, error) {
		var edit *storepb.JobEdit
		j := t.state.Job(req.JobId)
		switch {
		case j == nil:
			return true, fault.New(fault.InvalidJob)
		case !call.Sees(j) || j.Kind == api.JobKind_BATCH:
			return true, fault.New(fault.AccessDenied)
		case !t.mayEdit(job.Family(j)):
			return false, nil
		case j.State == api.JobState_PENDING:
			edit = ending(cancelled(call.Owner))
		case !job.Active(j):
			return true, nil
		case job.Status(req.Exit) == 0:
			edit = ending(&storepb.Ending{State: api.JobState_COMPLETED})
		default:
			edit = ending(&storepb.Ending{State: api.JobState_FAILED, Reason: job.FailureReason(req.Exit), Exit: req.Exit})
		}
		edit.Id, edit.Run = j.Id, j.Run
		t.edited[job.Family(j)] = t.request
		t.request.others.Note(t.by(), j)
		t.spend(1)
		t.add(editsAction(edit))
		return true, nil
	})
}

func editsAction(edits ...*storepb.JobEdit) *storepb.Action {
	return &storepb.Action{Kind: &storepb.Action_Edits{Edits: &storepb.JobEdits{Edits: edits}}}
}

// Control makes a request to hold, release, requeue, suspend or resume jobs.
func Control(call Call, req *api.ControlJobsRequest, read Read) (*Request, error) {
	v := verb{denied: fault.AccessDenied, itemises: true}
	switch req.Action {
	case api.JobAction_HOLD:
		v.denied, v.edit = fault.InvalidUser, setHold(call.hold())
	case api.JobAction_USER_HOLD:
		v.denied, v.edit = fault.InvalidUser, setHold(api.Hold_HELD_BY_USER)
	case api.JobAction_RELEASE:
		v.denied, v.edit = fault.InvalidUser, setHold(api.Hold_NOT_HELD)
	case api.JobAction_REQUEUE:
		v.edit = requeue(storepb.AfterRun_REQUEUE)
	case api.JobAction_REQUEUE_HOLD:
		v.edit = requeue(storepb.AfterRun_REQUEUE_HELD)
	case api.JobAction_REQUEUE_SPECIAL:
		v.edit = requeue(storepb.AfterRun_SPECIAL_EXIT)
	case api.JobAction_SUSPEND, api.JobAction_RESUME:
		v.edit = setSuspended(req.Action == api.JobAction_SUSPEND)
	default:
		return nil, fault.Hintf(fault.BadRequest, "there is no action %d", req.Action)
	}
	vetting := newVetting(call, read)
	v.edit = vetting.guard(v.edit)
	targets, err := FindTargets(req.Filter, read, vetting.see)
	if err != nil {
		return nil, err
	}
	return editJobs(call, targets, v), nil
}

// hold is the kind that an actor puts on a job.
func (a Actor) hold() api.Hold {
	if a.operator() {
		return api.Hold_HELD_BY_ADMIN
	}
	return api.Hold_HELD_BY_USER
}

// setHold holds or releases. A hold on a running job takes effect if it is requeued.
func setHold(hold api.Hold) editFunc {
	return func(t *editTurn, j *api.Job) (*storepb.JobEdit, error) {
		if job.Ended(j) {
			return nil, fault.New(fault.JobFinished)
		}
		if j.Hold == api.Hold_HELD_BY_ADMIN && !t.by().operator() {
			return nil, fault.Hintf(fault.AccessDenied,
				"an operator held job %s, and only an operator can release it", job.Label(j))
		}
		// To release a job that is not held vouches that its run on a silent host is over.
		return &storepb.JobEdit{Hold: &hold, LastRunOver: hold == api.Hold_NOT_HELD && j.Hold == hold}, nil
	}
}

func requeue(after storepb.AfterRun) editFunc {
	return func(t *editTurn, j *api.Job) (*storepb.JobEdit, error) {
		parts, end := t.state.Components(j), &storepb.Ending{State: api.JobState_REQUEUED, After: after}
		switch {
		case j.Kind != api.JobKind_BATCH:
			return nil, fault.New(job.OnlyBatch)
		case len(parts) < int(j.Component.GetSize()):
			return nil, fault.Hintf(fault.AlreadyDone, "parts of job %d ended too long ago; `sluice retry %[1]d` runs it again",
				job.Family(j))
		case !t.state.Requeueable(j):
			return nil, fault.Hintf(fault.Disabled, "job %s has --no-requeue, or the cluster has JobRequeue=0", job.Label(j))
		case j.State == api.JobState_PENDING:
			return nil, fault.New(fault.JobPending)
		case slices.ContainsFunc(parts, func(part *api.Job) bool { return part.Dependency != nil }):
			return nil, fault.Hintf(fault.Dependency,
				"job %s ended before its dependency was met; `sluice retry %[1]s` has it wait again", job.Label(j))
		case j.State == api.JobState_SUSPENDED && after == storepb.AfterRun_REQUEUE:
			end.After = storepb.AfterRun_REQUEUE_HELD // it was not to run, and still is not
		case j.State == api.JobState_RUNNING && after == storepb.AfterRun_REQUEUE:
			end.Requeues = t.requeuedByHand(j)
		}
		return ending(end), nil
	}
}

func setSuspended(suspend bool) editFunc {
	return func(t *editTurn, j *api.Job) (*storepb.JobEdit, error) {
		suspended, preempted := j.State == api.JobState_SUSPENDED, j.PreemptTime != 0
		switch {
		case !t.by().operator():
			return nil, fault.Hintf(fault.AccessDenied, "only an operator can suspend or resume a job")
		case j.State == api.JobState_PENDING:
			return nil, fault.New(fault.JobPending)
		case j.Configuring:
			return nil, fault.Hintf(fault.JobPending, "job %s waits for its nodes to power up", job.Label(j))
		case !job.Active(j):
			return nil, fault.New(fault.AlreadyDone)
		case suspend && suspended:
			return nil, fault.New("Job is not running")
		case suspend && preempted:
			return nil, fault.Hintf(fault.Disabled, "job %s is being preempted", job.Label(j))
		case !suspend && !suspended:
			return nil, fault.New("Job is not suspended")
		case !suspend && preempted:
			return nil, fault.Hintf(fault.Disabled, "job %s was %s, and resumes when its CPUs are free", job.Label(j), j.Cause)
		}
		return &storepb.JobEdit{Transition: &storepb.JobEdit_Suspend{Suspend: suspend}}, nil
	}
}
