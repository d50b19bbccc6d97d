package mesh

import (
	"context"
	"io"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Link is the host's end of what hostpb/link.proto describes.
type Link interface {
	Send(*hostpb.Order) error
	Recv() (*hostpb.Report, error)
}

// RelayLink joins a link to the leader until either fails. If there is no leader, it waits for one and returns nil, so that the
// caller opens a new link: this one's Hello is out of date by then. own is the node that the host would register, or nil.
func (c *Controllers) RelayLink(ctx context.Context, link Link, own *api.Dynamic) error {
	if led := c.CheckLeader() == nil; !led {
		c.awaitLeader(ctx)
		return nil
	}
	err := c.withLeader(ctx, func(ctx context.Context, leader *controller) error {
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
				if report.Hello != nil {
					report.Hello.FeatureLevel, report.Hello.Node = storepb.FeatureLevel, own
				}
				if err := stream.Send(report); err != nil {
					return // Receive says why
				}
			}
		}()
		// A stream that is waiting for a report to send does not notice its context.
		stop := context.AfterFunc(ctx, func() { _ = stream.CloseRequest() })
		defer stop()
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
	return linkError{refusalIn(err)}
}

// linkError is a refusal whose text has its hints, for a log.
type linkError struct{ refusal *fault.Error }

func (e linkError) Error() string { return ErrorText(e.refusal) }
func (e linkError) Unwrap() error { return e.refusal }

// SendHeartbeats keeps a link up for a host with no keeper, such as a login host, so that the leader knows its agent is alive.
func (c *Controllers) SendHeartbeats(ctx context.Context) {
	rpc.Relink(ctx, c.log, func() error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		link := &heartbeatLink{ctx: ctx, beat: time.NewTicker(time.Hour)}
		defer link.beat.Stop()
		return c.RelayLink(ctx, link, nil)
	})
}

// heartbeatLink reports what a keeper with no nodes would.
type heartbeatLink struct {
	ctx  context.Context
	beat *time.Ticker
	sent int
}

func (a *heartbeatLink) Send(order *hostpb.Order) error {
	if timeout := order.Config.GetNodePolicy().GetTimeout(); timeout > 0 {
		a.beat.Reset(time.Duration(timeout) * time.Second / 4)
	}
	return nil
}

func (a *heartbeatLink) Recv() (*hostpb.Report, error) {
	a.sent++
	if a.sent == 1 {
		hello := &hostpb.Hello{WireVersion: api.WireVersion, Host: &api.Host{Version: api.Version}}
		return &hostpb.Report{Hello: hello}, nil
	}
	if a.sent > 2 { // the first heartbeat follows the Hello at once
		select {
		case <-a.beat.C:
		case <-a.ctx.Done():
			return nil, io.EOF
		}
	}
	return &hostpb.Report{Vitals: &api.Vitals{Clock: time.Now().Unix()}}, nil
}
