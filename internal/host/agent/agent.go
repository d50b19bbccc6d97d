// Package agent is a host's door to the cluster. It learns from the kernel who
// calls, passes their requests on, and keeps the host's keeper running and
// linked to the leader. It holds nothing that a restart would lose.
package agent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/net/auth"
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

// Listen binds a unix socket in place of any that a dead process left. The folder that holds it decides who may connect.
func Listen(path string) (*net.UnixListener, error) {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// Serve answers the listener's callers in the background, until the server that it returns is closed.
func (a *Agent) Serve(listener net.Listener) *http.Server {
	server := a.server()
	go server.Serve(&door{Listener: listener, limit: MaxConnections}) //nolint:errcheck // it ends when the listener is closed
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
	_ = server.Serve(&door{Listener: &single{conn}, limit: 1}) // it ends when it finds no second connection
	<-ctx.Done()
}

// single is a listener with one connection.
type single struct{ conn net.Conn }

func (s *single) Accept() (conn net.Conn, err error) {
	if conn, s.conn = s.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (*single) Close() error   { return nil }
func (*single) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }

func (a *Agent) server() *http.Server {
	selfPath, self := apiconnect.NewAgentHandler(a.Self, connect.WithReadMaxBytes(1<<10))
	mux := http.NewServeMux()
	mux.Handle(selfPath, self)
	mux.Handle("/", takeTurns(a.Cluster))
	return &http.Server{
		Handler: SameWire(mux), ReadHeaderTimeout: time.Minute, MaxHeaderBytes: 1 << 20,
		ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn),
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			c := conn.(*userConn)
			ctx = context.WithValue(ctx, userKey{}, c.user)
			return auth.WithCaller(ctx, auth.Caller{UID: c.peer.Uid, GID: c.peer.Gid, Host: a.Host, Roles: a.Roles})
		},
	}
}

// SameWire refuses a caller that says it speaks another version.
func SameWire(next http.Handler) http.Handler {
	ours := strconv.Itoa(api.WireVersion)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if theirs := r.Header.Get(client.WireHeader); theirs != "" && theirs != ours {
			Refuse(w, r, connect.CodeFailedPrecondition, fault.Hintf("Incompatible versions of client and server code",
				"the caller speaks wire version %s, and Sluice %s, which it called, version %s", theirs, api.Version, ours))
			return
		}
		next.ServeHTTP(w, r)
	})
}

// Refuse answers a request with an error, in the form that its caller expects.
func Refuse(w http.ResponseWriter, r *http.Request, code connect.Code, err error) {
	_ = connect.NewErrorWriter().Write(w, r, client.Wire(code, err)) // the caller has gone
}
