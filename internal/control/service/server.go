// Package service serves the API, and the service that hosts call: it decides who may call what and see what,
// reads from the replica, and hands each change to the leader.
package service

import (
	"math"
	"net/http"
	"sync"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/membership"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/control/rest"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

// Server holds the handlers of every service. Its methods are spread over files by subject.
type Server struct {
	replica   *replica.Replica
	candidate *leader.Candidate
	members   *membership.Registry
	tokens    *rest.Tokens
	reload    Reload
	// configuring is held from reading a configuration until it is in force, so that the last one read wins.
	configuring sync.Mutex
}

// Reload reads the configuration file again, and returns notes about it.
type Reload func() (*api.Config, []string, error)

// New returns the server of one controller.
func New(r *replica.Replica, c *leader.Candidate, members *membership.Registry, tokens *rest.Tokens, reload Reload) *Server {
	return &Server{replica: r, candidate: c, members: members, tokens: tokens, reload: reload}
}

const (
	// MaxRequestBytes bounds one request.
	MaxRequestBytes = 64 << 20
	maxKeyBytes     = 128
)

// Handler serves the API to the auth.Caller in each request's context.
func (srv *Server) Handler() http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithInterceptors(gate{srv}),
		rest.Options(),
		connect.WithCodec(wire.Codec{}),
		connect.WithReadMaxBytes(MaxRequestBytes),
		connect.WithCompressMinBytes(math.MaxInt),
	)
	mux := http.NewServeMux()
	mux.Handle(apiconnect.NewSluiceHandler(srv, options))
	mux.Handle(apiconnect.NewHistoryHandler(srv, options))
	mux.Handle(apiconnect.NewAccountsHandler(srv, options))
	mux.Handle(apiconnect.NewSiteHandler(srv, options))
	mux.Handle(apiconnect.NewSchedulingHandler(srv, options))
	mux.Handle(apiconnect.NewTokensHandler(srv, options))
	return srv.tokens.Authenticate(mux)
}
