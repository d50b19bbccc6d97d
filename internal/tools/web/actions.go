package web

import (
	"net/http"
	"strings"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// An action is something that a page can do to a job, or to all of an array.
type action string

const (
	hold    action = "hold"
	release action = "release"
	cancel  action = "cancel"
	// requeue stops a job that runs, and has it wait again.
	requeue action = "requeue"
	// retry runs again what ended without completing, and repeat also what completed.
	retry  action = "retry"
	repeat action = "repeat"
)

// actionsFor lists what suits a job's state.
func actionsFor(j *api.Job) (actions []action) {
	batch := j.Kind == api.JobKind_BATCH && !j.Completing && !j.Imported
	switch waits := j.State == api.JobState_PENDING; {
	case waits && j.Hold == api.Hold_NOT_HELD:
		return []action{hold, cancel}
	case waits:
		return []action{release, cancel}
	case job.Active(j) && batch && j.Queueing.GetRequeue() != api.Choice_NO:
		return []action{requeue, cancel}
	case job.Active(j):
		return []action{cancel}
	case batch && j.State == api.JobState_COMPLETED:
		return []action{repeat}
	case batch:
		return []action{retry}
	}
	return nil
}

func (p *pages) act(r *http.Request) (*api.JobResults, error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	defer p.shared.forget()
	ctx, cluster, filter := r.Context(), p.cluster.Sluice(), &api.JobFilter{Jobs: []*api.JobRef{ref}}
	results := &api.JobResults{}
	switch name := action(r.URL.Query().Get("action")); name {
	case cancel:
		results, err = cluster.Cancel(ctx, &api.CancelRequest{Filter: filter})
	case hold, release, requeue:
		if name != requeue {
			filter.States = []api.JobState{api.JobState_PENDING} // of an array, only these tasks can be meant
		}
		control := api.JobAction(api.JobAction_value[strings.ToUpper(string(name))])
		results, err = cluster.ControlJobs(ctx, &api.ControlJobsRequest{Filter: filter, Action: control})
	case retry, repeat:
		_, err = cluster.Retry(ctx, &api.RetryRequest{Job: ref, All: name == repeat})
	default:
		err = fault.Hintf(fault.BadRequest, "the actions are cancel, hold, release, requeue, retry and repeat")
	}
	if len(results.GetFaults()) > 0 {
		err = fault.FromProto(results.Faults[0].Fault)
	}
	return results, err
}
