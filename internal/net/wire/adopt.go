package wire

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Adopt asks a keeper for a login's place in a job. A refusal is a *fault.Error.
func Adopt(ctx context.Context, dial func() (net.Conn, error), asked *hostpb.Adoption) (*hostpb.Adopted, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	link, err := Call(ctx, func(context.Context) (net.Conn, error) { return dial() },
		&hostpb.KeeperCall{Purpose: &hostpb.KeeperCall_Adopt{Adopt: asked}}, func(time.Duration) bool { return false })
	if err != nil {
		return nil, err
	}
	event := &hostpb.StepEvent{}
	switch err := link.Receive(event); {
	case event.GetRefused() != nil:
		return nil, fault.FromProto(event.GetRefused())
	case err != nil || event.GetAdopted() == nil:
		return nil, errors.New("the keeper gave no answer")
	}
	return event.GetAdopted(), nil
}
