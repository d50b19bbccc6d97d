// Package intake reads a server's requests within a bound on memory.
//
// A limit on a request's bytes is not enough. Two bytes make an empty message, which decodes to a struct of hundreds, and any
// number of requests can come at once. So each request first reserves its bytes, then is scanned for what decoding would
// take, and reserves that too before it is decoded.
//
// Connect cannot do this, as it reads and decodes in one step, with a codec that is not told who calls. [Intake.Wrap] therefore
// shows connect an empty request, and the Intake, as the first interceptor, fills the message in from the real body.
package intake

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// The limits on one message. docs/limits.md lists them, and the budgets in New.
const (
	MaxBytes   = 64 << 20
	maxDecoded = 320 << 20
	// maxHeld is maxDecoded for the request of a stream, which is held for as long as its caller likes.
	maxHeld = 64 << 20

	// A message of up to freeBytes takes less than its connection does, and is not counted.
	// One of up to ordinaryBytes has budgets of its own, so that it never stands behind a large one.
	freeBytes     = 16 << 10
	ordinaryBytes = 1 << 20

	// readPatience keeps a sender who has stalled from holding its bytes for ever.
	readPatience   = 2 * time.Minute
	decodePatience = 30 * time.Second
)

// Options says how to read requests.
type Options struct {
	// Sender names whose share of the budgets a request uses.
	Sender func(context.Context) string
	// Binary and JSON decode a message. They may overwrite the data.
	Binary, JSON connect.Codec
	// Lists limits the elements of some repeated fields, which are then refused before any is decoded.
	Lists map[protoreflect.FullName]int
}

// Intake holds the budgets of one group of senders. It is a connect.Interceptor, for handlers behind Wrap.
type Intake struct {
	options Options
	// reading holds bodies until they are decoded, and decoded holds messages until they are answered.
	reading, decoded bySize
	held             *budget
}

type bySize struct{ ordinary, large *budget }

func (b bySize) of(bytes int) *budget {
	if bytes <= ordinaryBytes {
		return b.ordinary
	}
	return b.large
}

// New returns an intake with its budgets unused.
func New(options Options) *Intake {
	return &Intake{
		options: options,
		reading: bySize{newBudget(16<<20, 48<<20), newBudget(MaxBytes, 2*MaxBytes)},
		decoded: bySize{newBudget(16<<20, 48<<20), newBudget(maxDecoded, maxDecoded)},
		held:    newBudget(maxHeld, maxHeld+maxHeld/2),
	}
}

type bodyKey struct{}

// Wrap sets each request's body aside for the interceptor.
func (*Intake) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		b := newBody(w, r)
		r = r.WithContext(context.WithValue(r.Context(), bodyKey{}, b))
		r.Body = b.standIn()
		next.ServeHTTP(w, r)
	})
}

// WrapUnary implements connect.Interceptor.
func (in *Intake) WrapUnary(next connect.UnaryFunc) connect.UnaryFunc {
	return func(ctx context.Context, request connect.AnyRequest) (connect.AnyResponse, error) {
		release, err := in.receive(ctx, connect.StreamTypeUnary, request.Any().(proto.Message))
		if errors.Is(err, io.EOF) {
			return nil, connect.NewError(connect.CodeInvalidArgument, errors.New("the request has no message"))
		} else if err != nil {
			return nil, err
		}
		defer release()
		return next(ctx, request)
	}
}

// WrapStreamingHandler implements connect.Interceptor.
func (in *Intake) WrapStreamingHandler(next connect.StreamingHandlerFunc) connect.StreamingHandlerFunc {
	return func(ctx context.Context, conn connect.StreamingHandlerConn) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		return next(ctx, &stream{StreamingHandlerConn: conn, ctx: ctx, intake: in})
	}
}

// WrapStreamingClient implements connect.Interceptor.
func (*Intake) WrapStreamingClient(next connect.StreamingClientFunc) connect.StreamingClientFunc {
	return next
}

// stream counts each message until the next is asked for, or the call ends.
type stream struct {
	connect.StreamingHandlerConn
	ctx    context.Context
	intake *Intake
	// release gives back what the last message reserved. It is nil before the first.
	release func()
}

func (s *stream) Receive(message any) error {
	kind := s.Spec().StreamType
	if s.release != nil {
		if kind == connect.StreamTypeServer {
			return io.EOF // connect asks again to see that there is no more
		}
		s.release()
	}
	release, err := s.intake.receive(s.ctx, kind, message.(proto.Message))
	if err != nil {
		return err
	}
	// The handler may return while another goroutine is in here, so the context does the last release.
	stop := context.AfterFunc(s.ctx, release)
	s.release = func() {
		if stop() {
			release()
		}
	}
	return nil
}

// receive reads, scans and decodes the next message of a call. The memory is the caller's until release.
func (in *Intake) receive(ctx context.Context, kind connect.StreamType, message proto.Message) (release func(), err error) {
	b, sender := ctx.Value(bodyKey{}).(*body), in.options.Sender(ctx)
	// There is no waiting for room to read. An agent sends all its users' calls over one HTTP/2 connection,
	// where a body that is left unread would stop the others.
	data, releaseData, err := b.next(func(bytes int) (func(), error) {
		return reserve(ctx, in.reading.of(bytes), sender, bytes, 0)
	})
	if kind&connect.StreamTypeClient == 0 {
		b.discardRest()
	}
	b.setDeadline(time.Time{})
	if err != nil {
		return nil, onWire(err)
	}
	defer releaseData()

	s := scan{maxBytes: maxDecoded, lists: in.options.Lists, elements: map[protoreflect.FullName]int{}}
	if kind == connect.StreamTypeServer {
		s.maxBytes = maxHeld
	}
	codec, of := in.options.Binary, shapeOf(message.ProtoReflect().Descriptor())
	if b.json {
		codec, err = in.options.JSON, s.json(data, of)
	} else {
		err = s.binary(data, of, 0, new(int))
	}
	if err != nil {
		return nil, onWire(err)
	}

	from := in.decoded.of(s.bytes)
	if kind == connect.StreamTypeServer {
		from = in.held
	}
	if release, err = reserve(ctx, from, sender, s.bytes, decodePatience); err != nil {
		return nil, onWire(err)
	}
	if err := codec.Unmarshal(data, message); err != nil {
		release()
		return nil, onWire(err)
	}
	return release, nil
}

func reserve(ctx context.Context, from *budget, sender string, bytes int, patience time.Duration) (release func(), err error) {
	if bytes <= freeBytes {
		return func() {}, nil
	}
	release, ok := from.take(ctx, sender, bytes, patience)
	if !ok {
		return nil, fault.Hintf(busy, "requests of this size may take %d MiB at once for each user or host; try again",
			from.perSender>>20)
	}
	return release, nil
}

const busy fault.Kind = "The controller is busy with large requests"

func onWire(err error) error {
	switch {
	case errors.Is(err, io.EOF):
		return err
	case fault.Is(err, fault.TooLarge):
		return rpc.EncodeError(connect.CodeResourceExhausted, err)
	case fault.Is(err, busy), errors.Is(err, errCutShort):
		return rpc.EncodeError(connect.CodeUnavailable, err)
	}
	return connect.NewError(connect.CodeInvalidArgument, fmt.Errorf("unmarshal message: %w", err))
}
