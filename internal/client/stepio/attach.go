package stepio

import (
	"context"
	"errors"
	"io"
	"os/signal"
	"slices"
	"sync/atomic"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Attachment describes one run of sattach.
type Attachment struct {
	// Parts is not used. Terminal is heeded only if the step has one.
	Options
	JobID  uint32
	StepID int32
	Label  bool
	// OutputOf and ErrorsOf name the one task whose stream is shown, or are -1.
	OutputOf, ErrorsOf int
	// Layout, if set, is given the step's placement, and nothing is attached.
	Layout func(*hostpb.StepAllocation)
}

// Attach follows a running step until it ends or the caller is interrupted. The step goes on without it.
func Attach(ctx context.Context, a Attachment) (*api.Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	c := newClient(a.Options)
	s := &remoteStep{jobID: a.JobID}
	c.attached, c.steps = true, []*remoteStep{s}
	ref := &hostpb.StepRef{JobId: a.JobID, Step: &a.StepID}
	if err := c.open(ctx, s, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Attach{Attach: ref}}); err != nil {
		return nil, err
	}
	if a.Layout != nil {
		a.Layout(s.allocation)
		return &api.Exit{}, nil
	}
	c.catchSignals()
	defer signal.Stop(c.signals)
	c.Terminal = c.Terminal && !s.allocation.ReadOnly && s.allocation.Terminal && windowSize(c.Stdin) != nil
	s.world = s.allocation.World
	s.output = c.plainSink(s, a.Label)
	s.output.only = [2]int{a.OutputOf, a.ErrorsOf}
	if s.allocation.ReadOnly {
		c.inform("note: the job is another user's, so its tasks get no input or signals from here")
		return c.follow(ctx, nil)
	}
	return c.follow(ctx, c.Stdin)
}

// Inspect returns the status of each node of a job's running steps, in the order of the steps.
func Inspect(ctx context.Context, dial Dialer, ref *hostpb.StepRef) ([]*hostpb.NodeStatus, error) {
	statuses, err := InspectAll(ctx, dial, ref)
	return slices.DeleteFunc(statuses, func(n *hostpb.NodeStatus) bool { return n.Node == "" }), err
}

// InspectAll is Inspect, with a status that has no node for each asynchronous step that is queued.
func InspectAll(ctx context.Context, dial Dialer, ref *hostpb.StepRef) (statuses []*hostpb.NodeStatus, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	link, err := call(ctx, dial, ref.JobId, &hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Inspect{Inspect: ref}}, &atomic.Bool{})
	if err != nil {
		return nil, err
	}
	for {
		event := &hostpb.StepEvent{}
		switch err := link.Receive(event); {
		case errors.Is(err, io.EOF):
			return statuses, nil
		case err != nil:
			return statuses, errLost
		case event.GetRefused() != nil:
			return statuses, fault.FromProto(event.GetRefused())
		case event.GetStatus() != nil:
			statuses = append(statuses, event.GetStatus())
		}
	}
}
