// Package service serves the API, and the service that hosts call: it decides who may call what and see what,
// reads from the replica, and hands each change to the leader.
package service

import (
	"context"
	"math"
	"net/http"
	"strconv"
	"sync"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/membership"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/control/rest"
	"github.com/sluice-hpc/sluice/internal/model/jobspec"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/intake"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

// Server holds the handlers of every service. Its methods are spread over files by subject.
type Server struct {
	replica   *replica.Replica
	candidate *leader.Candidate
	members   *membership.Registry
	tokens    *rest.Tokens
	reload    Reload
	// intake is for users. Hosts have their own, so that users cannot keep reports out.
	intake *intake.Intake
	turns  turns
	// PilotTrouble says why pilots fail, if they do. Where there are pilots, it is set before the first call is served.
	PilotTrouble func() string
	// configuring is held from reading a configuration until it is in force, so that the last one read wins.
	configuring sync.Mutex
}

// Reload reads the configuration file again, and returns notes about it.
type Reload func() (*api.Config, []string, error)

// New returns the server of one controller.
func New(r *replica.Replica, c *leader.Candidate, members *membership.Registry, tokens *rest.Tokens, reload Reload) *Server {
	return &Server{replica: r, candidate: c, members: members, tokens: tokens, reload: reload, intake: newIntake(userOf)}
}

// newIntake returns the budgets for the requests of one kind of sender.
func newIntake(sender func(context.Context) string) *intake.Intake {
	jobs := (&api.SubmitRequest{}).ProtoReflect().Descriptor().Fields().ByName("jobs").FullName()
	return intake.New(intake.Options{
		Sender: sender, Binary: wire.Codec{}, JSON: rest.Codec,
		Lists: map[protoreflect.FullName]int{jobs: jobspec.MaxJobsPerRequest},
	})
}

func userOf(ctx context.Context) string {
	from, _ := auth.CallerFrom(ctx)
	return strconv.FormatUint(uint64(from.UID), 10)
}

// Handler serves the API to the auth.Caller in each request's context.
func (srv *Server) Handler() http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithInterceptors(srv.intake, gate{srv}),
		rest.Options(),
		connect.WithCodec(wire.Codec{}),
		connect.WithCompressMinBytes(math.MaxInt),
	)
	mux := http.NewServeMux()
	mux.Handle(apiconnect.NewSluiceHandler(srv, options))
	mux.Handle(apiconnect.NewHistoryHandler(srv, options))
	mux.Handle(apiconnect.NewAccountsHandler(srv, options))
	mux.Handle(apiconnect.NewSiteHandler(srv, options))
	mux.Handle(apiconnect.NewSchedulingHandler(srv, options))
	mux.Handle(apiconnect.NewAutomationHandler(srv, options))
	mux.Handle(apiconnect.NewImportsHandler(srv, options))
	mux.Handle(apiconnect.NewTokensHandler(srv, options))
	return srv.tokens.Authenticate(srv.intake.Wrap(mux))
}
