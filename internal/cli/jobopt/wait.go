package jobopt

import (
	"context"
	"fmt"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/cli"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/model/job"
)

// Wait returns the job's exit status when it has ended, however long the controller is away meanwhile.
func Wait(ctx context.Context, c *cli.Call, cluster apiconnect.SluiceClient, id uint32) error {
	if err := c.Out.Flush(); err != nil {
		return err
	}
	var end *api.WaitResponse
	err := client.Follow(ctx, func() (err error) {
		end, err = cluster.Wait(ctx, &api.WaitRequest{JobId: id})
		if fault.Is(err, fault.Unreachable) {
			return client.Outage(err)
		}
		return err
	})
	switch {
	case err != nil:
		return c.Fail(fmt.Sprintf("Job %d no longer found and exit code not found: ", id), err)
	case end.Exit.GetCode() != 0:
		return cli.Exit(end.Exit.GetCode())
	case end.State != api.JobState_COMPLETED:
		c.Notef("job %d ended as %s", id, job.StateName(end.State))
		return cli.Exit(1)
	}
	return nil
}
