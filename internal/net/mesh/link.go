package mesh

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Link is the host's end of what hostpb/link.proto describes.
type Link interface {
	Send(*hostpb.Order) error
	Recv() (*hostpb.Report, error)
}

// RelayLink joins a link to the leader until either fails. If there is no leader, it
// waits for one and returns nil, as the link's hello is by then out of date.
func (c *Controllers) RelayLink(ctx context.Context, link Link) error {
	if led := c.CheckLeader() == nil; !led {
		c.awaitLeader(ctx)
		return nil
	}
	err := c.withLeader(ctx, func(ctx context.Context, leader *remote) error {
		ctx, end := context.WithCancelCause(ctx)
		defer end(nil)
		stream, err := leader.hosts.Link(ctx)
		if err != nil {
			return err
		}
		go func() {
			for {
				report, err := link.Recv()
				if err != nil {
					end(err)
					return
				}
				if stream.Send(report) != nil {
					return // Receive says why
				}
			}
		}()
		// A stream that is waiting for a report to send does not notice its context.
		defer context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })()
		defer stream.CloseResponse() //nolint:errcheck // it has failed already
		for {
			order, err := stream.Receive()
			if err == nil {
				err = link.Send(order)
			}
			if err != nil {
				end(err)
				_ = stream.CloseRequest()
				return context.Cause(ctx)
			}
		}
	})
	return errors.New(ErrorText(err))
}

// SendHeartbeats keeps a link up for a host with no keeper, so that the leader knows its agent is alive.
func (c *Controllers) SendHeartbeats(ctx context.Context) {
	rpc.Relink(ctx, c.log, func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		link := &attendance{ctx: ctx, beat: time.NewTicker(time.Hour)}
		defer link.beat.Stop()
		return c.RelayLink(ctx, link)
	})
}

// attendance reports what a keeper with no nodes would.
type attendance struct {
	ctx  context.Context
	beat *time.Ticker
	sent int
}

func (a *attendance) Send(order *hostpb.Order) error {
	if timeout := order.Config.GetNodePolicy().GetTimeout(); timeout > 0 {
		a.beat.Reset(time.Duration(timeout) * time.Second / 4)
	}
	return nil
}

func (a *attendance) Recv() (*hostpb.Report, error) {
	if a.sent++; a.sent == 1 {
		return &hostpb.Report{Hello: &hostpb.Hello{WireVersion: api.WireVersion, Host: &api.Host{Version: api.Version}}}, nil
	}
	if a.sent > 2 {
		select {
		case <-a.beat.C:
		case <-a.ctx.Done():
			return nil, io.EOF
		}
	}
	return &hostpb.Report{Vitals: &api.Vitals{Clock: time.Now().Unix()}}, nil
}
