package jobopt

import (
	"context"
	"os"
	"time"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Forecast answers --test-only.
func (r *Request) Forecast(ctx context.Context, cluster apiconnect.SluiceClient) error {
	c := r.call
	reply, err := cluster.Submit(ctx, r.Submission())
	if foundEarly(err) {
		return r.Refused("", err)
	} else if err != nil {
		for _, line := range fault.From(err).Preface {
			c.Errorf("%s", line)
		}
		c.Linef("allocation failure: %v", err)
		c.Hints(err)
		return cli.Exit(1)
	}
	r.ShowMessages(reply.Messages)
	format, _ := units.NewTimeFormat(os.Getenv("SLURM_TIME_FORMAT"), time.Now()) // a bad one gives the standard format
	for _, j := range reply.Forecasts {
		c.Sayf("Job %d to start at %s using %d processors on nodes %s in partition %s", j.Id, format.Format(j.StartTime),
			job.Held(j).Get(job.TresCPU), j.Allocation.GetNodes(), j.Allocation.GetPartition())
	}
	r.ShowNotes(reply.Notes)
	return nil
}
