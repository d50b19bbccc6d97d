package web

import (
	"net/http"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/slurm/view"
)

// arrayPage is a page of an array's tasks, with what holds for all of them.
type arrayPage struct {
	jobPage
	ID   uint32 `json:"id"`
	Name string `json:"name"`
	User string `json:"user"`
	// Tasks counts each task once, and Failed those whose last run ended without completing.
	Tasks      int      `json:"tasks"`
	Failed     int      `json:"failed"`
	MaxRunning uint32   `json:"maxRunning"`
	Actions    []action `json:"actions"`
	// Waiting names the next task to start, if any waits.
	Waiting string `json:"waiting"`
}

func (p *pages) array(r *http.Request) (*arrayPage, error) {
	ref, err := namedJob(r)
	if err != nil {
		return nil, err
	}
	page, lastRuns := &arrayPage{ID: ref.Id}, map[uint32]*api.JobRun{}
	var rows []*row
	query := &api.ListRunsRequest{Duplicates: true}
	err = fetch.Named(r.Context(), p.cluster, &api.JobRef{Id: ref.Id}, query, func(run *api.JobRun, now int64) error {
		j := run.Job
		if j.Array.GetJobId() != ref.Id {
			return fault.Hintf(fault.InvalidJob, "job %d is not an array", ref.Id)
		} else if len(rows) == maxPast {
			return fault.Hintf(fault.TooLarge, "a page holds %d runs of an array; `sluice why %d` sums them all up", maxPast,
				ref.Id)
		}
		page.Name, page.User, page.Now = j.Name, j.Owner.GetUser(), now
		shown := newRow(j, &view.Queue{Now: now})
		if shown.Array != 0 { // on this page, it leads to its next task
			shown.Array, shown.Ref = 0, job.RefText(&api.JobRef{Id: ref.Id, Tasks: job.OneTask(j.Array.Waiting[0].First)})
		}
		rows, lastRuns[j.Id] = append(rows, shown), run
		return nil
	})
	if err != nil {
		return nil, err
	}
	for _, shown := range rows {
		last := lastRuns[shown.key.id]
		if shown.Rerun = shown.key.run < last.Job.Run; !shown.Rerun {
			page.count(last, shown)
		}
	}
	slices.Sort(page.Actions)
	return page, page.fill(r, filterOf(r.URL.Query()).apply(rows, &page.jobPage))
}

// count adds the last run of a task, or the record of several.
func (page *arrayPage) count(run *api.JobRun, shown *row) {
	j := run.Job
	page.Tasks += shown.Tasks
	switch {
	case j.State == api.JobState_PENDING && page.Waiting == "":
		page.Waiting, page.MaxRunning = shown.Ref, j.Array.MaxRunning
	case job.Ended(j) && j.State != api.JobState_COMPLETED:
		page.Failed += shown.Tasks
	}
	for _, a := range actionsFor(j) {
		if run.Changeable && a != repeat && a != requeue && !slices.Contains(page.Actions, a) {
			page.Actions = append(page.Actions, a)
		}
	}
}
