// Package agent serves the socket that a host's commands call. It learns from the kernel who calls, passes their requests on to
// the leader, and keeps the host's keeper running and linked to the leader. It holds nothing that a restart would lose.
package agent

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// Agent serves the commands of one host.
type Agent struct {
	Host  string
	Roles auth.Roles
	// Cluster takes every request that is not for the agent itself, with an auth.Caller in its context.
	Cluster http.Handler
	// Self answers those that are.
	Self apiconnect.AgentHandler
	Log  *slog.Logger
}

// Serve answers the listener's callers in the background, until the server that it returns is closed.
func (a *Agent) Serve(listener net.Listener) *http.Server {
	server := a.server()
	limited := &userListener{Listener: listener, limit: MaxConnections}
	go server.Serve(limited) //nolint:errcheck // it ends when the listener is closed
	return server
}

// ServeOne answers one connection, until it is closed or ctx ends.
func (a *Agent) ServeOne(ctx context.Context, conn net.Conn) {
	ctx, done := context.WithCancel(ctx)
	defer done()
	server := a.server()
	server.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed {
			done()
		}
	}
	_ = server.Serve(&userListener{Listener: &single{conn}, limit: 1}) // it ends when it finds no second connection
	<-ctx.Done()
}

// single is a listener with one connection.
type single struct{ conn net.Conn }

func (s *single) Accept() (net.Conn, error) {
	conn := s.conn
	if conn == nil {
		return nil, net.ErrClosed
	}
	s.conn = nil
	return conn, nil
}

func (*single) Close() error   { return nil }
func (*single) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }

func (a *Agent) server() *http.Server {
	selfPath, self := apiconnect.NewAgentHandler(a.Self, connect.WithReadMaxBytes(1<<10))
	mux := http.NewServeMux()
	mux.Handle(selfPath, self)
	mux.Handle("/", takeTurns(a.Cluster))
	return &http.Server{
		Handler: rpc.CheckWireVersion(mux), ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 1 << 20,
		ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			c := conn.(*userConn)
			ctx = context.WithValue(ctx, userKey{}, c.user)
			return auth.WithCaller(ctx, auth.Caller{UID: c.peer.Uid, GID: c.peer.Gid, Host: a.Host, Roles: a.Roles})
		},
	}
}
