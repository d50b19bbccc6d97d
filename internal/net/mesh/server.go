package mesh

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb/hostpbconnect"
)

// userHeader holds the uid and gid of the user for whom an agent calls.
const userHeader = "Sluice-User"

const (
	maxUpgradeBytes = 4 << 20
	// anonymousTimeout is how long a caller with no certificate may take over a request.
	anonymousTimeout = 10 * time.Second
)

// Listen binds the port of a host's address, on every interface unless the address is a loopback one.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, err
	}
	if !net.ParseIP(host).IsLoopback() && host != "localhost" {
		host = ""
	}
	return (&net.ListenConfig{KeepAliveConfig: keepAlive}).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}

// Serve answers other hosts in the background, until the server is closed. The
// handler finds an auth.Host in each context, and an auth.Caller if the call is a user's.
func (id *Identity) Serve(listener net.Listener, handler http.Handler, log *slog.Logger) *http.Server {
	server := &http.Server{
		Handler: rpc.CheckWireVersion(id.authenticate(handler)), ReadHeaderTimeout: anonymousTimeout, IdleTimeout: time.Minute,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelDebug),
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: 1 << 14, SendPingTimeout: 2 * pingInterval, PingTimeout: 2 * pingPatience,
		},
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
			// The certificate is checked with the first request, as a failed handshake could not say why.
			ClientAuth:     tls.RequestClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return id.certificate.Load(), nil },

			GetConfigForClient: id.backlog.takeTurn,
		},
		ConnContext: func(ctx context.Context, _ net.Conn) context.Context {
			return context.WithValue(ctx, peerKey{}, &peer{})
		},
	}
	go server.ServeTLS(callerListener{listener, id.backlog}, "", "") //nolint:errcheck // it ends when the server is closed
	return server
}

// peer is who is at the other end of a connection.
type peer struct {
	once sync.Once
	host *auth.Host
	err  error
}

type peerKey struct{}

// toRenew are the calls with which an outdated host finds the leader and renews its certificate. The leader knows it by its key.
var toRenew = []string{hostpbconnect.HostsFollowProcedure, hostpbconnect.HostsCheckInProcedure}

// authenticate lets through only hosts of this cluster, and the one call with which a new host joins.
func (id *Identity) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user := r.Header.Get(userHeader)
		if r.URL.Path == hostpbconnect.HostsJoinProcedure && user == "" {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(anonymousTimeout))
			next.ServeHTTP(w, r)
			return
		}
		p := r.Context().Value(peerKey{}).(*peer)
		p.once.Do(func() { p.host, p.err = id.verify(r.TLS.PeerCertificates) })
		var trusted context.Context
		err := p.err
		if err == nil {
			var done func()
			trusted, done = id.trustFor(p.host)
			defer done()
		}
		if err == nil && trusted.Err() != nil {
			err = revoked(p.host)
		}
		if err != nil {
			w.Header().Set("Connection", "close")
			refuse(w, r, connect.CodePermissionDenied, err)
			return
		}
		if err := id.checkCurrent(p.host); err != nil && (user != "" || !slices.Contains(toRenew, r.URL.Path)) {
			w.Header().Set("Connection", "close") // the next will show its new certificate
			refuse(w, r, connect.CodeUnavailable, err)
			return
		}
		ctx, cancel := context.WithCancel(auth.WithHost(r.Context(), p.host))
		defer cancel()
		stop := context.AfterFunc(trusted, cancel)
		defer stop()
		if user != "" {
			caller := vouchedBy(p.host)
			if _, err := fmt.Sscanf(user, "%d:%d", &caller.UID, &caller.GID); err != nil {
				refuse(w, r, connect.CodeInvalidArgument, fault.Hintf(fault.BadRequest, "%s is UID:GID", userHeader))
				return
			}
			ctx = auth.WithCaller(ctx, caller)
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	})
}

// vouchedBy returns a caller, so far with no ids, for whom a host vouches.
func vouchedBy(host *auth.Host) auth.Caller {
	return auth.Caller{Host: host.Name, Roles: host.Roles, Relayed: true}
}

// refuse answers a request with an error, in the form that its caller expects.
func refuse(w http.ResponseWriter, r *http.Request, code connect.Code, err error) {
	if r.URL.Path == rpc.TunnelPath || r.URL.Path == rpc.RaftPath {
		rpc.RefuseUpgrade(w, code, err)
	} else {
		rpc.Refuse(w, r, code, err)
	}
}

// readUpgrade reads the message of a rpc.Upgrade.
func readUpgrade(w http.ResponseWriter, r *http.Request, message proto.Message) error {
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxUpgradeBytes))
	if err == nil {
		err = proto.Unmarshal(data, message)
	}
	return err
}

// upgrade opens a raw connection to another host, with rpc.Upgrade.
func (id *Identity) upgrade(
	ctx context.Context, address string, accept func(*auth.Host) error, path string, message api.Message,
) (net.Conn, error) {
	conn, err := (&tls.Dialer{NetDialer: dialer(), Config: id.clientTLS(accept)}).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, rpc.EncodeError(connect.CodeUnavailable, err)
	}
	ctx, cancel := context.WithTimeout(ctx, 2*dialTimeout)
	defer cancel()
	if err := rpc.Upgrade(ctx, conn, path, message); err != nil {
		return nil, err
	}
	return conn, nil
}
