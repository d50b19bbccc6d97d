package service

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/users"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/leader"
	"github.com/sluice-hpc/sluice/internal/control/rest"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

const maxKeyBytes = 128

// gate stands before every handler: it checks leadership and rights, keeps the audit trail, and puts errors in the wire's form.
type gate struct{ server *Server }

// commits reports whether a request can only succeed by a commit. That proves the leader's place as Verify does, so it need not
// first wait for the followers too. A refusal proves nothing, and stands only if the leader is confirmed afterwards.
func commits(procedure string, request any) bool {
	submission, ok := request.(*api.SubmitRequest)
	return ok && procedure == apiconnect.SluiceSubmitProcedure && !submission.TestOnly
}

func (g gate) enter(ctx context.Context, procedure string, header http.Header, request any) (context.Context, error) {
	from, ok := auth.CallerFrom(ctx)
	if !ok {
		return nil, fault.New(fault.AccessDenied)
	}
	if !commits(procedure, request) {
		if err := g.server.replica.Journal().Verify(); err != nil {
			return nil, err
		}
	}
	l, err := g.server.candidate.Leader()
	if err != nil {
		return nil, cmp.Or(g.server.replica.Journal().Verify(), err) // which may say why
	}
	// Under a number in place of their name, a user would lose their account, its limits and their rights.
	entry, err := users.Lookup(from.UID)
	if err != nil && !errors.Is(err, users.ErrUnknown) {
		return nil, fault.Hintf(fault.InvalidUser, "the controller cannot look up user %d: %v", from.UID, err)
	}
	var known facts
	g.server.replica.Read(func(s *state.State) { known = factsOf(s, from, entry.Name) })
	who, err := authorize(from, entry.Name, known, procedure)
	if err != nil {
		return nil, err
	}
	who.Key = header.Get(rpc.KeyHeader)
	if len(who.Key) > maxKeyBytes {
		return nil, fault.Hintf(fault.BadRequest, "an idempotency key has at most %d bytes", maxKeyBytes)
	}
	by := origin{from.UID, entry.Name, from.Host, rest.ByToken(ctx), who.Role >= operator}
	who.Audit = by.auditor(procedure, request)
	return context.WithValue(ctx, callKey{}, call{who, l}), nil
}

func (g gate) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (response connect.AnyResponse, err error) {
		if ctx, err = g.enter(ctx, request.Spec().Procedure, request.Header(), request.Any()); err == nil {
			response, err = next(ctx, request)
		}
		if err != nil && commits(request.Spec().Procedure, request.Any()) && !errors.Is(err, journal.ErrNotLeader) {
			err = cmp.Or(g.server.replica.Journal().Verify(), err)
		}
		// A user's token changes no state, so its record needs an entry of its own. It is withheld unless that is committed.
		if err == nil && request.Spec().Procedure == apiconnect.TokensGetUserTokenProcedure {
			if err = leaderOf(ctx).Record(caller(ctx), admit.Owners{}); err != nil {
				response = nil
			}
		}
		return response, onWire(err)
	}
}

func (g gate) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) (err error) {
		if ctx, err = g.enter(ctx, conn.Spec().Procedure, conn.RequestHeader(), nil); err == nil {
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
	return rpc.EncodeError(code, err)
}

// call is what the gate found out about a request.
type call struct {
	by     admit.Actor
	leader *leader.Leader
}

type callKey struct{}

// caller returns who makes a request that has passed the gate.
func caller(ctx context.Context) admit.Actor { return ctx.Value(callKey{}).(call).by }

// leaderOf returns the leader of the term in which a request passed the gate.
func leaderOf(ctx context.Context) *leader.Leader { return ctx.Value(callKey{}).(call).leader }
