package rpc

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
)

// Steps and Raft need a plain byte stream, and should need no port or socket of their own. So they begin with an HTTP request
// to one of these paths, and once that is answered with 101 Switching Protocols, the connection is theirs.
const (
	// TunnelPath is where an agent takes a hostpb.TunnelRequest.
	TunnelPath = "/sluice.v1.Stream/GetTunnel"
	// RaftPath is where a controller takes another's connection for the log.
	RaftPath = "/sluice.v1.Stream/Raft"
)

// ErrLost means that a connection ended before the whole answer had come.
var ErrLost = errors.New("the connection to this host's agent was lost")

// Upgrade asks for a raw connection, on which the caller must then speak first.
// If it fails, conn is closed, and the error is as EncodeError makes them.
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
	SetWireVersion(request)
	_ = request.Write(conn) // a server that refuses may close first, and its answer says more than this error
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		return EncodeError(connect.CodeUnavailable, ErrLost)
	}
	defer response.Body.Close()
	if response.StatusCode == http.StatusSwitchingProtocols {
		return nil
	}
	code := connect.CodePermissionDenied
	if response.StatusCode == http.StatusServiceUnavailable {
		code = connect.CodeUnavailable
	}
	refusal := &api.Fault{}
	body, _ := io.ReadAll(io.LimitReader(response.Body, 1<<20))
	if err := refusal.UnmarshalVT(body); err != nil || refusal.Message == "" {
		refusal = &api.Fault{Message: response.Status, Hints: response.Header.Values(LimitHeader)}
	}
	return EncodeError(code, fault.FromProto(refusal))
}

// AcceptUpgrade is the server's side of Upgrade. It takes the connection over from package http.
func AcceptUpgrade(w http.ResponseWriter) (net.Conn, error) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, err
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\n\r\n"); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// RefuseUpgrade is Refuse for the request of an Upgrade.
func RefuseUpgrade(w http.ResponseWriter, code connect.Code, err error) {
	status := http.StatusForbidden
	if code == connect.CodeUnavailable {
		status = http.StatusServiceUnavailable
	}
	data, _ := DecodeError(err).Proto().MarshalVT() // a Fault has nothing that can fail
	w.WriteHeader(status)
	_, _ = w.Write(data)
}
