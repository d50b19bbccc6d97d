package controller

import (
	"context"
	"errors"
	"math"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/client"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

const (
	// MaxRequestBytes bounds one request.
	MaxRequestBytes = 64 << 20
	maxKeyBytes     = 128
)

// Handler serves the API to the auth.Caller in each request's context.
func (c *Controller) Handler() http.Handler {
	options := connect.WithHandlerOptions(
		connect.WithInterceptors(gate{c}),
		forPrograms(),
		connect.WithCodec(wire.Codec{}),
		connect.WithReadMaxBytes(MaxRequestBytes),
		connect.WithCompressMinBytes(math.MaxInt),
	)
	mux := http.NewServeMux()
	mux.Handle(apiconnect.NewSluiceHandler(service{c}, options))
	mux.Handle(apiconnect.NewHistoryHandler(historyService{c}, options))
	mux.Handle(apiconnect.NewAccountsHandler(accountService{c}, options))
	mux.Handle(apiconnect.NewSiteHandler(siteService{c}, options))
	mux.Handle(apiconnect.NewSchedulingHandler(scheduling{c}, options))
	mux.Handle(apiconnect.NewTokensHandler(tokenService{c}, options))
	return c.withTokens(mux)
}

// service is the main service. Its methods are spread over files by subject.
type service struct{ *Controller }

// gate stands before every handler: it checks leadership and rights, and puts errors in the wire's form.
type gate struct{ *Controller }

func (g gate) enter(ctx context.Context, procedure string, header http.Header) (context.Context, error) {
	from, ok := auth.CallerFrom(ctx)
	if !ok {
		return nil, fault.New(fault.AccessDenied)
	}
	if err := g.journal.Verify(); err != nil {
		return nil, err
	}
	who, err := g.authorize(from, procedure)
	if err != nil {
		return nil, err
	}
	if who.key = header.Get(client.KeyHeader); len(who.key) > maxKeyBytes {
		return nil, fault.Hintf(fault.BadRequest, "an idempotency key has at most %d bytes", maxKeyBytes)
	}
	return withCaller(ctx, who), nil
}

func (g gate) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, err error) {
		if ctx, err = g.enter(ctx, request.Spec().Procedure, request.Header()); err == nil {
			response, err = next(ctx, request)
		}
		return response, onWire(err)
	}
}

func (g gate) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) (err error) {
		if ctx, err = g.enter(ctx, conn.Spec().Procedure, conn.RequestHeader()); err == nil {
			err = next(ctx, conn)
		}
		return onWire(err)
	}
}

func (gate) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

func onWire(err error) error {
	if _, already := errors.AsType[*connect.Error](err); err == nil || already {
		return err
	}
	refusal, refused := errors.AsType[*fault.Error](err)
	code := connect.CodeFailedPrecondition
	switch {
	case errors.Is(err, journal.ErrNotLeader), errors.Is(err, context.Canceled):
		code = connect.CodeUnavailable
	case !refused:
		code = connect.CodeInternal
	case refusal.Kind == fault.AccessDenied, refusal.Kind == fault.InvalidUser:
		code = connect.CodePermissionDenied
	case refusal.Kind == fault.InvalidJob:
		code = connect.CodeNotFound
	case refusal.Kind == fault.TooLarge, refusal.Kind == fault.TooManyJobs, refusal.Kind == fault.DiskFull:
		code = connect.CodeResourceExhausted
	}
	return client.Wire(code, err)
}
