package admit

import (
	"cmp"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/account"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Vet has the site's submit plugins refuse a change to one job, or say what an update is to be for that job, if not what was
// asked. It is slow, so it is called while the jobs are being searched for, with no lock held.
type Vet func(*api.Job) (*api.UpdateJobsRequest, error)

// vetting keeps what a call's Vet has said of each job. It is nil for a call that has none.
type vetting struct {
	call      Call
	directory *account.Directory
	// byJob is by the id of a record. A task that leaves its array's record meanwhile goes by what byArray has of that.
	byJob, byArray map[uint32]vetted
}

type vetted struct {
	req *api.UpdateJobsRequest
	err error
}

func newVetting(call Call, read Read) *vetting {
	if call.Vet == nil {
		return nil
	}
	v := &vetting{call: call, byJob: map[uint32]vetted{}, byArray: map[uint32]vetted{}}
	read(func(s *state.State) { v.directory = s.Book().Directory() })
	return v
}

// see vets a job, unless the change will be refused anyway.
func (v *vetting) see(j *api.Job) {
	if v == nil || job.Ended(j) || !v.call.Sees(j) && !v.directory.Coordinates(v.call.Owner.GetUser(), j.Queueing.Account) {
		return
	}
	req, err := v.call.Vet(j)
	v.byJob[j.Id] = vetted{req, err}
	if len(j.Array.GetWaiting()) > 0 && v.byArray[j.Array.JobId].err == nil {
		v.byArray[j.Array.JobId] = vetted{req, err}
	}
}

// of returns the update for a job, given the one that was asked.
func (v *vetting) of(j *api.Job, asked *api.UpdateJobsRequest) (*api.UpdateJobsRequest, error) {
	if v == nil || job.Ended(j) {
		return asked, nil
	}
	verdict, seen := v.byJob[j.Id]
	if !seen {
		verdict, seen = v.byArray[j.Array.GetJobId()]
	}
	if !seen {
		return nil, fault.Hintf("Job can not be altered now, try again later", "job %s has just changed", job.Label(j))
	}
	return cmp.Or(verdict.req, asked), verdict.err
}

// guard lets an edit through only if the plugins have.
func (v *vetting) guard(edit editFunc) editFunc {
	return func(t *editTurn, j *api.Job) (*storepb.JobEdit, error) {
		if _, err := v.of(j, nil); err != nil {
			return nil, err
		}
		return edit(t, j)
	}
}

// PrologFailed makes a request to end a run that PrologSlurmctld has not let begin. A batch job waits again, as it has yet to
// run once. If that keeps happening, it is held.
func PrologFailed(id, run uint32, cause string) *Request {
	return newRequest(Call{}, phaseUsers, func(t *turn) (bool, error) {
		j := t.state.Job(id)
		switch {
		case j == nil || j.Run != run || !job.Active(j):
			return true, nil
		case !t.mayEdit(job.Family(j)):
			return false, nil
		}
		end := &storepb.Ending{State: api.JobState_CANCELLED, Cause: cause}
		if t.state.Requeueable(j) {
			so := requeuesOf(j)
			so.ShortRuns++
			so.Begin = t.now + t.delay(so.ShortRuns)
			end.State, end.After, end.Requeues = api.JobState_REQUEUED, storepb.AfterRun_REQUEUE, so
			if so.ShortRuns > cmp.Or(t.state.Config().Jobs.GetMaxRequeues(), maxFailedLaunches) {
				end.After, so.ShortRuns, so.Begin = storepb.AfterRun_REQUEUE_HELD, 0, 0
			}
		}
		edit := ending(end)
		edit.Id, edit.Run = id, run
		t.edited[job.Family(j)] = t.request
		t.spend(1)
		t.add(editsAction(edit))
		return true, nil
	})
}
