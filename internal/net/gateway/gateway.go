// Package gateway is the port of the JSON API, for callers outside the cluster. It speaks TLS, has package apitoken check each
// call's token, and passes the call on to the leader. The cluster's own hosts do not use it: they have package mesh.
package gateway

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// Port is where a controller serves the API unless told otherwise.
const Port = "7820"

// maxCalls bounds the calls that one user has open, waits and streams included.
const maxCalls = 256

// services are those that a token reaches. The others hand out the cluster's keys.
var services = []string{apiconnect.SluiceName, apiconnect.HistoryName, apiconnect.AccountsName, apiconnect.SchedulingName}

// Guest is another API on the same port, with the same tokens and the same limit on open calls.
type Guest interface {
	// Serves reports whether a path is the guest's.
	Serves(path string) bool
	// Serve answers a call whose token is good.
	Serve(w http.ResponseWriter, r *http.Request, token *hostpb.UserToken)
	// Refuse answers any other, in the guest's own manner.
	Refuse(w http.ResponseWriter, r *http.Request, code connect.Code, err error)
}

// Gateway serves the API.
type Gateway struct {
	Authority func() (*apitoken.Authority, error)
	// Names are the host names and IP addresses that callers know this host by.
	Names []string
	// Cluster takes each admitted call, with an auth.Caller in its context.
	Cluster http.Handler
	// Slurm is Slurm's REST API.
	Slurm Guest
	Log   *slog.Logger

	mu          sync.Mutex
	certificate *tls.Certificate
	issued      time.Time
	issuer      *apitoken.Authority
	calls       map[uint32]int
}

// Serve answers in the background, until the server is closed.
func (g *Gateway) Serve(listener net.Listener) *http.Server {
	g.calls = map[uint32]int{}
	server := &http.Server{
		Handler: g, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute, MaxHeaderBytes: 16 << 10,
		TLSConfig: &tls.Config{MinVersion: tls.VersionTLS13, GetCertificate: g.currentCertificate},
		ErrorLog:  slog.NewLogLogger(g.Log.Handler(), slog.LevelDebug),
	}
	LimitConnections(server)
	go server.ServeTLS(listener, "", "") //nolint:errcheck // it ends when the server is closed
	return server
}

func (g *Gateway) currentCertificate(*tls.ClientHelloInfo) (*tls.Certificate, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	authority, err := g.Authority()
	if err != nil {
		return nil, err
	}
	if time.Since(g.issued) < 24*time.Hour && authority.SameKey(g.issuer) {
		return g.certificate, nil
	}
	if g.certificate, err = authority.Issue(g.Names, time.Now()); err == nil {
		g.issued, g.issuer = time.Now(), authority
	}
	return g.certificate, err
}

func (g *Gateway) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	isJSON := strings.HasPrefix(r.Header.Get("Content-Type"), "application/json")
	if isJSON && r.Header.Get("Connect-Protocol-Version") == "" && !g.Slurm.Serves(r.URL.Path) {
		servePlain(w, r, g.admit)
		return
	}
	g.admit(w, r)
}

func (g *Gateway) admit(w http.ResponseWriter, r *http.Request) {
	forSlurm := g.Slurm.Serves(r.URL.Path)
	refuse := func(code connect.Code, err error) {
		// The body is unread, and a caller with no token may never finish it.
		_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(time.Second))
		if forSlurm {
			g.Slurm.Refuse(w, r, code, err)
		} else {
			rpc.Refuse(w, r, code, err)
		}
	}
	authority, err := g.Authority()
	if err != nil {
		refuse(connect.CodeUnavailable, err)
		return
	}
	token, err := authority.Check(r.Header, time.Now())
	if err != nil {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.Header().Set("Connection", "close") // or callers with no token could use up the connections
		refuse(connect.CodeUnauthenticated, err)
		return
	}
	if service, _ := path.Split(r.URL.Path); !forSlurm && !slices.Contains(services, strings.Trim(service, "/")) {
		refuse(connect.CodeNotFound, fault.Hintf("No such procedure", "a path is /SERVICE/PROCEDURE, and the services are %s",
			strings.Join(services, ", ")))
		return
	}
	open := g.count(token.Uid, 1)
	defer g.count(token.Uid, -1)
	if open > maxCalls {
		refuse(connect.CodeResourceExhausted, fault.Hintf(fault.TooManyJobs, "a user may have %d calls open at once", maxCalls))
		return
	}
	// The leader reads the token from the headers, so no caller may have a relay drop them as hop-by-hop.
	r.Header.Del("Connection")
	ctx := auth.WithCaller(r.Context(), apitoken.Caller(token))
	ctx, cancel := context.WithDeadlineCause(ctx, time.Unix(token.Expiry, 0), apitoken.Expired(token))
	defer cancel()
	if forSlurm {
		g.Slurm.Serve(w, r.WithContext(ctx), token)
	} else {
		g.Cluster.ServeHTTP(w, r.WithContext(ctx))
	}
}

func (g *Gateway) count(uid uint32, change int) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.calls[uid] += change
	return g.calls[uid]
}

// URL is where callers find a listener on the host with that name.
func URL(host string, listener net.Listener) string {
	return "https://" + net.JoinHostPort(host, fmt.Sprint(listener.Addr().(*net.TCPAddr).Port))
}
