package client

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"strconv"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// TunnelPath is where an agent takes an hostpb.TunnelRequest.
const TunnelPath = "/sluice.v1.Stream/GetTunnel"

// DialJob connects to the keeper of a running job's first node. If that is on
// another host, the connection is a wire.Tunnel.
func (c *Client) DialJob(ctx context.Context, jobID uint32) (net.Conn, error) {
	if !exists(c.home.RunsDir()) || exists(c.home.FirstMark(jobID)) {
		return c.DialKeeper()
	}
	conn, err := c.tunnel(ctx, &hostpb.TunnelRequest{JobId: jobID})
	if err != nil {
		return nil, err
	}
	return wire.Tunnel{Conn: conn}, nil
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
	call.procedure = TunnelPath
	for {
		conn, err := c.dial(c.home.AgentSocket())
		if call.broken = err; err == nil {
			if err = Upgrade(ctx, conn, TunnelPath, request); err == nil {
				return conn, nil
			}
		}
		if err := call.pause(ctx, err); err != nil {
			return nil, err
		}
	}
}

// Upgrade makes a request after which the connection is the caller's own, and the
// caller speaks first. If it fails, the connection is closed, and the error is as Wire makes them.
func Upgrade(ctx context.Context, conn net.Conn, path string, message api.Message) error {
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer stop()
	err := upgrade(conn, path, message)
	if err != nil {
		conn.Close()
	}
	return err
}

func upgrade(conn net.Conn, path string, message api.Message) error {
	data, err := message.MarshalVT()
	if err != nil {
		return err
	}
	request, err := http.NewRequest(http.MethodPost, URL+path, bytes.NewReader(data))
	if err != nil {
		return err
	}
	request.Header.Set(WireHeader, strconv.Itoa(api.WireVersion))
	_ = request.Write(conn) // the answer says more
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return Wire(connect.CodeUnavailable, errLost)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	code, refusal := connect.CodePermissionDenied, &api.Fault{}
	if response.StatusCode == http.StatusServiceUnavailable {
		code = connect.CodeUnavailable
	}
	if data, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20)); refusal.UnmarshalVT(data) != nil || refusal.Message == "" {
		refusal = &api.Fault{Message: response.Status, Hints: response.Header.Values(LimitHeader)}
	}
	return Wire(code, fault.FromProto(refusal))
}
