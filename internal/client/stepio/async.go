package stepio

import (
	"context"
	"os"
	"strconv"
	"sync/atomic"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/outfile"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/model/step"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Submit queues an asynchronous step, and returns its number.
func Submit(ctx context.Context, dial Dialer, spec *hostpb.StepSpec) (int32, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c, s := newClient(Options{Dial: dial}), &remoteStep{jobID: spec.JobId, spec: spec}
	if err := c.open(ctx, s, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Start{Start: spec}}); err != nil {
		return 0, refusal(s.jobID, err)
	}
	_, out, errs := step.Routes(spec)
	for i, route := range [2]step.Route{out, errs} {
		if !route.Emptied {
			continue
		}
		file, err := outfile.Create(fileName(s, route.Pattern), spec.Program.Append == api.Choice_YES)
		if err != nil {
			return 0, openError([2]string{"stdout", "stderr"}[i], err)
		}
		file.Close()
	}
	s.link.Send(&hostpb.StepInput{Input: &hostpb.StepInput_Start{Start: &hostpb.StepWorld{}}})
	return s.allocation.Step.Id, awaitEnd(s.link)
}

// AwaitSteps returns when a job has no step that runs or is queued, other than the one that this process is in.
func AwaitSteps(ctx context.Context, dial Dialer, jobID uint32) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var relayed atomic.Bool
	ref := &hostpb.StepRef{JobId: jobID, Step: ownStep(jobID)}
	what := &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_AwaitSteps{AwaitSteps: ref}}
	link, err := call(ctx, noticingRelay(dial, &relayed), jobID, what, &relayed)
	if err != nil {
		return err
	}
	return awaitEnd(link)
}

// ownStep returns the step of that job in which this process runs, or nil.
func ownStep(jobID uint32) *int32 {
	if id, ok := job.ParseStep(os.Getenv("SLURM_STEP_ID")); ok && os.Getenv("SLURM_JOB_ID") == strconv.Itoa(int(jobID)) {
		return &id
	}
	return nil
}

func awaitEnd(link *wire.Link) error {
	event := &hostpb.StepEvent{}
	if err := link.Receive(event); err != nil {
		return errLost
	}
	if refused := event.GetRefused(); refused != nil {
		return fault.FromProto(refused)
	}
	return nil
}
