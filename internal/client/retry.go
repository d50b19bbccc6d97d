package client

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// How long a call is repeated.
const (
	changeTimeout = 2 * time.Minute
	queryTimeout  = 10 * time.Second
	// keyLife is well within the ten minutes for which the cluster remembers a key.
	keyLife = 5 * time.Minute
)

// purpose decides how long a call is repeated, and what it does to a cluster that was stopped.
type purpose int

const (
	// A change to a stopped cluster is made to its stored state.
	change purpose = iota
	// A query is answered from that state.
	query
	// A submission starts it again.
	submission
	// A watch, such as the wait for a job, is repeated for ever, and waits for something else to start it.
	watch
)

var queryVerbs = []string{"Get", "List", "Query", "Explain", "Forecast", "Why", "Report"}

func purposeOf[T any](procedure string, request T) purpose {
	switch r := any(request).(type) {
	case *api.SubmitRequest:
		if r.TestOnly {
			return query
		}
		return submission
	case *api.AllocateRequest:
		if r.Submit == nil {
			return watch
		}
		return submission
	case *api.WaitRequest, *api.WatchJobsRequest, *api.WatchClusterRequest:
		return watch
	}
	method := path.Base(procedure)
	if slices.ContainsFunc(queryVerbs, func(verb string) bool { return strings.HasPrefix(method, verb) }) {
		return query
	}
	return change
}

// call is what the attempts at one request share with the transport.
type call struct {
	key     string
	purpose func(procedure string) purpose
	// procedure is set by the transport, as a stream's opener does not tell it.
	procedure string
	// sent is when an attempt may first have arrived.
	sent time.Time
	// askedStopped means that a stopped cluster's stored state has been asked.
	askedStopped bool
	// broken is why the latest attempt got no whole answer, if it got none.
	broken error
	// failing is when the first attempt failed.
	failing time.Time
	backoff rpc.Backoff
}

type callKey struct{}

func newCall[T any](ctx context.Context, request T) (context.Context, *call) {
	c := &call{
		key:     fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()),
		purpose: func(procedure string) purpose { return purposeOf(procedure, request) },
	}
	return context.WithValue(ctx, callKey{}, c), c
}

// outage is a failure that may pass.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// Outage returns a fault.Unreachable that Follow tries again after.
func Outage(cause error) error { return outage{unreachable(cause)} }

func unreachable(cause error) *fault.Error {
	e := fault.From(cause)
	if e.Kind == fault.Unreachable {
		return e
	}
	return &fault.Error{Kind: fault.Unreachable, Hints: append([]string{string(e.Kind)}, e.Hints...)}
}

// permanent is a failure to reach the cluster that waiting will not cure.
type permanent struct{ error }

func (f permanent) Unwrap() error { return f.error }

func permanently(cause error) error { return permanent{unreachable(cause)} }

// explain turns an attempt's error into the one that callers see.
func (c *call) explain(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if f, ok := errors.AsType[permanent](c.broken); ok {
		return f.error
	}
	switch {
	case c.broken != nil:
		return Outage(c.broken)
	case connect.CodeOf(err) == connect.CodeUnavailable:
		return Outage(rpc.DecodeError(err))
	}
	return rpc.DecodeError(err)
}

// pause waits for the next attempt, or returns the error that ends the call.
func (c *call) pause(ctx context.Context, err error) error {
	err = c.explain(ctx, err)
	if _, ok := errors.AsType[outage](err); !ok {
		return err
	}
	if c.failing.IsZero() {
		c.failing = time.Now()
	}
	purpose, waited := c.purpose(c.procedure), time.Since(c.failing)
	switch {
	case purpose == watch:
		// It never gives up.
	case (purpose == query || c.sent.IsZero()) && waited > queryTimeout:
		return err
	case waited > changeTimeout:
		return unknownOutcome(err)
	}
	return c.backoff.Wait(ctx)
}

func unknownOutcome(cause error) error {
	return unreachable(cause).Hintf("the outcome is unknown: the request may have been carried out, so look before you repeat it")
}

// send notes an attempt. The cluster remembers a key for ten minutes, so a change that is repeated later could be carried out
// twice. That can happen if an answer hung, this process was stopped, or the machine slept. send refuses such an attempt.
func (c *call) send() error {
	if c.sent.IsZero() {
		c.sent = time.Now()
	}
	// Only the wall clock runs during sleep, and only the other cannot be set back.
	age := max(time.Since(c.sent), time.Since(c.sent.Round(0)))
	if purpose := c.purpose(c.procedure); age > keyLife && (purpose == change || purpose == submission) {
		return permanent{unknownOutcome(rpc.ErrLost)}
	}
	return nil
}

func repeatUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		ctx, call := newCall(ctx, request.Any())
		for {
			response, err := next(ctx, request)
			if err == nil {
				return response, nil
			}
			if err := call.pause(ctx, err); err != nil {
				return nil, err
			}
		}
	}
}

// Stream calls a procedure that streams its answer, as in
//
//	for page, err := range client.Stream(ctx, c.Sluice().ListJobs, request)
//
// The call is repeated only while nothing has been received. An error comes last.
func Stream[Req, Res any](
	ctx context.Context, open func(context.Context, *Req) (*connect.ServerStreamForClient[Res], error), request *Req,
) iter.Seq2[*Res, error] {
	return func(yield func(*Res, error) bool) {
		ctx, call := newCall(ctx, request)
		for {
			received := false
			stream, err := open(ctx, request)
			if err == nil {
				for stream.Receive() {
					received = true
					if !yield(stream.Msg(), nil) {
						stream.Close()
						return
					}
				}
				err = stream.Err()
				stream.Close()
			}
			if err == nil {
				return
			}
			if received {
				err = call.explain(ctx, err)
			} else {
				err = call.pause(ctx, err)
			}
			if err != nil {
				yield(nil, err)
				return
			}
		}
	}
}

// Follow runs attempt again, after a pause, for as long as it ends in an outage.
func Follow(ctx context.Context, attempt func() error) error {
	var backoff rpc.Backoff
	for {
		err := attempt()
		if _, ok := errors.AsType[outage](err); !ok {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}
