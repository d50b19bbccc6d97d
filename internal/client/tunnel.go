package client

import (
	"context"
	"net"
	"os"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// DialJob connects to the keeper of a running job's first node. If that is on
// another host, the connection is a wire.Tunnel.
func (c *Client) DialJob(ctx context.Context, jobID uint32) (net.Conn, error) {
	if !c.AtSite() || exists(c.home.FirstMark(jobID)) {
		return c.DialKeeper()
	}
	conn, err := c.tunnel(ctx, &hostpb.TunnelRequest{JobId: jobID})
	if err != nil {
		return nil, err
	}
	return wire.Tunnel{Conn: conn}, nil
}

// AtSite reports whether this host is one of a site's, so that a job may run on another.
func (c *Client) AtSite() bool { return exists(c.home.RunsDir()) }

// DialLog connects to the keeper of a site's host that has a log, in order to read that.
func (c *Client) DialLog(ctx context.Context, log *api.LogRef) (net.Conn, error) {
	return c.tunnel(ctx, &hostpb.TunnelRequest{Log: log})
}

// DialNode connects a keeper to the keeper of another node, or host, of the run that the grant is for.
func (c *Client) DialNode(ctx context.Context, grant []byte, node string) (net.Conn, error) {
	return c.tunnel(ctx, &hostpb.TunnelRequest{Grant: grant, Node: node})
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func (c *Client) tunnel(ctx context.Context, request *hostpb.TunnelRequest) (net.Conn, error) {
	_, call := newCall(ctx, request)
	call.procedure = rpc.TunnelPath
	for {
		conn, err := c.DialAgent()
		call.broken = err
		if err == nil {
			if err = rpc.Upgrade(ctx, conn, rpc.TunnelPath, request); err == nil {
				return conn, nil
			}
		}
		if err := call.pause(ctx, err); err != nil {
			return nil, err
		}
	}
}
