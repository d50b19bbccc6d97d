package client

import (
	"context"
	"errors"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// flaky loses its first reply, is busy for the second call, and then answers.
type flaky struct {
	apiconnect.UnimplementedSluiceHandler
	mu   sync.Mutex
	keys []string
}

func (f *flaky) attempt(ctx context.Context) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	info, _ := connect.CallInfoForHandlerContext(ctx)
	switch f.keys = append(f.keys, info.RequestHeader().Get(rpc.KeyHeader)); len(f.keys) {
	case 1:
		panic(http.ErrAbortHandler)
	case 2:
		return rpc.EncodeError(connect.CodeUnavailable, errors.New("busy"))
	}
	return nil
}

func (f *flaky) Submit(ctx context.Context, _ *api.SubmitRequest) (*api.SubmitResponse, error) {
	return &api.SubmitResponse{Ids: []uint32{7}}, f.attempt(ctx)
}

func (f *flaky) ListJobs(ctx context.Context, _ *api.ListJobsRequest, stream *connect.ServerStream[api.ListJobsResponse]) error {
	if err := f.attempt(ctx); err != nil {
		return err
	}
	_ = stream.Send(&api.ListJobsResponse{})
	panic(http.ErrAbortHandler)
}

func (*flaky) Cancel(context.Context, *api.CancelRequest) (*api.JobResults, error) {
	return nil, rpc.EncodeError(connect.CodeNotFound, fault.Hintf(fault.InvalidJob, "a hint").After("a preface"))
}

func serve(t *testing.T) (*Client, *flaky) {
	t.Helper()
	t.Chdir(t.TempDir()) // as the path may be too long for a socket
	h, service := home.Home{Owner: uint32(os.Geteuid()), RunDir: "."}, &flaky{}
	listener, err := net.Listen("unix", h.AgentSocket())
	if err != nil {
		t.Fatal(err)
	}
	_, handler := apiconnect.NewSluiceHandler(service)
	server := &http.Server{Handler: handler}
	t.Cleanup(func() { server.Close() })
	go server.Serve(listener) //nolint:errcheck // Close ends it
	return At(h), service
}

func TestACallIsRepeatedUnderOneKey(t *testing.T) {
	c, service := serve(t)
	for range 2 {
		if response, err := c.Sluice().Submit(t.Context(), &api.SubmitRequest{}); err != nil || response.Ids[0] != 7 {
			t.Fatalf("got %v, %v", response, err)
		}
	}
	if keys := service.keys; len(keys) != 4 || len(slices.Compact(keys)) != 2 {
		t.Errorf("want three attempts under one key and one under another, got %q", keys)
	}
}

func TestARefusalArrivesWhole(t *testing.T) {
	c, _ := serve(t)
	_, err := c.Sluice().Cancel(t.Context(), &api.CancelRequest{})
	e := fault.From(err)
	if err.Error() != string(fault.InvalidJob) || !slices.Equal(e.Hints, []string{"a hint"}) || len(e.Preface) != 1 {
		t.Errorf("got %#v", err)
	}
}

func TestAStreamIsNotRepeatedOnceItHasBegun(t *testing.T) {
	c, _ := serve(t)
	var errs []error
	for _, err := range Stream(t.Context(), c.Sluice().ListJobs, &api.ListJobsRequest{}) {
		errs = append(errs, err)
	}
	if len(errs) != 2 || errs[0] != nil || !fault.Is(errs[1], fault.Unreachable) {
		t.Errorf("want one page and an outage, got %v", errs)
	}
}

func TestAnotherUsersSocketIsNotTrusted(t *testing.T) {
	c, service := serve(t)
	c.home.Owner++
	_, err := c.Sluice().Submit(t.Context(), &api.SubmitRequest{})
	if !fault.Is(err, fault.Unreachable) || len(service.keys) > 0 {
		t.Errorf("got %v after %d calls", err, len(service.keys))
	}
}

func TestPatience(t *testing.T) {
	const forEver = time.Hour
	for _, c := range []struct {
		purpose purpose
		sent    bool
		want    time.Duration
		unknown bool
	}{
		{submission, true, changeTimeout, true},
		{change, true, changeTimeout, true},
		{change, false, queryTimeout, false},
		{query, true, queryTimeout, false},
		{watch, true, forEver, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), forEver)
			defer cancel()
			call, began := &call{purpose: func(string) purpose { return c.purpose }, broken: rpc.ErrLost}, time.Now()
			var err error
			if c.sent {
				err = call.send()
			}
			for err == nil {
				err = call.pause(ctx, rpc.ErrLost)
			}
			unknown := strings.Contains(strings.Join(fault.From(err).Hints, " "), "outcome is unknown")
			if took := time.Since(began); took < c.want || took > c.want+time.Second || unknown != c.unknown {
				t.Errorf("%+v: gave up after %v with %+v", c, took, fault.From(err))
			}
		})
	}
}

func TestAChangeIsNotRepeatedOnceItsKeyMayBeForgotten(t *testing.T) {
	c, service := serve(t)
	ctx, call := newCall(t.Context(), &api.SubmitRequest{})
	call.sent = time.Now().Add(-keyLife - time.Second)
	_, err := apiconnect.NewSluiceClient(c.HTTP(), URL).Submit(ctx, &api.SubmitRequest{})
	hints := fault.From(call.pause(ctx, err)).Hints
	if len(service.keys) > 0 || !strings.Contains(strings.Join(hints, " "), "outcome is unknown") {
		t.Errorf("got %q after %d calls", hints, len(service.keys))
	}
}
