package jobopt

import (
	"context"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/client/fetch"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Forecast answers --test-only.
func (r *Request) Forecast(ctx context.Context, cluster apiconnect.SluiceClient) error {
	reply, err := cluster.Submit(ctx, r.Submission())
	if foundEarly(err) {
		return r.Refused("", err)
	} else if err != nil {
		return r.noForecast(err)
	}
	r.showForecasts(reply)
	return nil
}

// ForecastJob answers --test-only for the waiting job that --jobid names.
func (r *Request) ForecastJob(ctx context.Context, cluster *client.Client) error {
	listing := &api.ListJobsRequest{Filter: &api.JobFilter{Jobs: []*api.JobRef{r.JobRef}}, Ended: true, Hidden: true}
	queue, err := fetch.Jobs(ctx, cluster, listing)
	if err == nil && len(queue.Jobs) == 0 {
		err = fault.New(fault.InvalidJob)
	}
	if err != nil {
		return r.noForecast(err)
	}
	j := queue.Jobs[0].Job
	if j.State != api.JobState_PENDING {
		return r.noForecast(fault.Hintf(fault.Disabled, "job %s is not waiting", job.Label(j)))
	}
	// A trial of the same request finds its nodes. The scheduler's own forecast, if it has one, has the better time.
	q := j.Queueing
	trial := &api.JobSpec{
		Name: j.Name, Kind: api.JobKind_INTERACTIVE, Resources: j.Resources, Program: r.Parts[0].Spec.Program,
		Queueing: &api.Queueing{
			Partitions: q.Partitions, Account: q.Account, Qos: q.Qos, Reservation: q.Reservation,
			TimeLimit: q.TimeLimit, Begin: q.Begin,
		},
	}
	reply, err := cluster.Sluice().Submit(ctx, &api.SubmitRequest{Jobs: []*api.JobSpec{trial}, TestOnly: true})
	if err != nil {
		return r.noForecast(err)
	}
	for _, forecast := range reply.Forecasts {
		forecast.Id = j.Id
		if j.PlannedNodes != "" && forecast.Allocation != nil {
			forecast.StartTime, forecast.Allocation.Nodes, forecast.NoEarlier = j.StartTime, j.PlannedNodes, false
		}
	}
	r.showForecasts(reply)
	return nil
}

func (r *Request) noForecast(err error) error {
	for _, line := range fault.From(err).Preface {
		r.call.Errorf("%s", line)
	}
	r.call.Linef("allocation failure: %v", err)
	r.call.Hints(err)
	return cli.Exit(1)
}

func (r *Request) showForecasts(reply *api.SubmitResponse) {
	c := r.call
	r.ShowMessages(reply.Messages)
	format, _ := units.NewTimeFormat(os.Getenv("SLURM_TIME_FORMAT"), time.Now()) // a bad one gives the standard format
	for _, j := range reply.Forecasts {
		c.Sayf("Job %d to start at %s using %d processors on nodes %s in partition %s", j.Id, format.Format(j.StartTime),
			job.Held(j).Get(job.TresCPU), j.Allocation.GetNodes(), j.Allocation.GetPartition())
		if j.NoEarlier {
			c.Notef("it starts no earlier than that, as more jobs are ahead than a forecast can place")
		}
	}
	r.ShowNotes(reply.Notes)
}
