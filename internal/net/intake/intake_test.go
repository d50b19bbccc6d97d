package intake

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
)

// jsonCodec is plain protojson.
type jsonCodec struct{}

func (jsonCodec) Name() string                      { return "json" }
func (jsonCodec) Marshal(value any) ([]byte, error) { return protojson.Marshal(value.(proto.Message)) }
func (jsonCodec) Unmarshal(data []byte, value any) error {
	if len(data) == 0 {
		return nil
	}
	return protojson.Unmarshal(data, value.(proto.Message))
}

func cost(data []byte, of proto.Message, asJSON bool) (int, error) {
	s, shape := scan{maxBytes: maxDecoded}, shapeOf(of.ProtoReflect().Descriptor())
	var err error
	if asJSON {
		err = s.json(data, shape)
	} else {
		err = s.binary(data, shape, 0, new(int))
	}
	return s.bytes, err
}

func liveBytes() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

// requests returns the type of every procedure's request, in every service.
func requests() (types []protoreflect.MessageType) {
	protoregistry.GlobalFiles.RangeFilesByPackage("sluice.v1", func(file protoreflect.FileDescriptor) bool {
		for i := range file.Services().Len() {
			methods := file.Services().Get(i).Methods()
			for k := range methods.Len() {
				t, _ := protoregistry.GlobalTypes.FindMessageByName(methods.Get(k).Input().FullName())
				types = append(types, t)
			}
		}
		return true
	})
	return types
}

// eachList fills one list below m at a time with empty elements, calls check, and empties it again.
func eachList(m protoreflect.Message, seen map[protoreflect.FullName]bool, check func(protoreflect.FullName)) {
	fields := m.Descriptor().Fields()
	for i := range fields.Len() {
		f := fields.Get(i)
		if seen[f.FullName()] || f.IsMap() {
			continue
		}
		seen[f.FullName()] = true
		switch {
		case f.IsList():
			list := m.Mutable(f).List()
			for range 5000 {
				list.Append(list.NewElement())
			}
			check(f.FullName())
			list.Truncate(1)
			if f.Message() != nil {
				eachList(list.Get(0).Message(), seen, check)
			}
		case f.Message() != nil:
			eachList(m.Mutable(f).Message(), seen, check)
		}
		m.Clear(f)
	}
}

func TestTheScanCoversWhatDecodingKeepsForEveryListOfEveryRequest(t *testing.T) {
	const noise = 16 << 10
	seen, lists := map[protoreflect.FullName]bool{}, 0
	for _, kind := range requests() {
		request := kind.New()
		eachList(request, seen, func(list protoreflect.FullName) {
			lists++
			for _, codec := range []connect.Codec{wire.Codec{}, jsonCodec{}} {
				data, _ := codec.Marshal(request.Interface())
				decoded := kind.New().Interface()
				scanned, err := cost(data, decoded, codec.Name() == "json")
				before := liveBytes()
				err = errors.Join(err, codec.Unmarshal(data, decoded))
				if kept := liveBytes() - before; err != nil || kept > scanned+noise {
					t.Errorf("%s in %s: scanned as %d bytes, and takes %d: %v", list, codec.Name(), scanned, kept, err)
				}
				runtime.KeepAlive(decoded)
				runtime.KeepAlive(data)
			}
		})
	}
	if !seen[(&hostpb.Report{}).ProtoReflect().Descriptor().Fields().ByName("steps").FullName()] || lists < 50 {
		t.Errorf("only %d lists were tried", lists)
	}
}

func TestCostlyMessagesAreRefusedByTheScan(t *testing.T) {
	for name, test := range map[string]struct {
		data string
		of   proto.Message
	}{
		"empty jobs":        {strings.Repeat("\x0a\x00", 6<<20), &api.SubmitRequest{}},
		"empty steps":       {strings.Repeat("\x1a\x00", 6<<20), &hostpb.Report{}},
		"empty names":       {strings.Repeat("\x1a\x00", 10<<20), &api.JobFilter{}},
		"ids in pieces":     {strings.Repeat("\x12\x01\x01", 100_000), &api.JobFilter{}},
		"merged pieces":     {strings.Repeat("\x0a\x03\x12\x01\x01", 100_000), &api.CancelRequest{}},
		"JSON jobs":         {`{"jobs":[` + strings.Repeat("{},", 4<<20) + "{}]}", &api.SubmitRequest{}},
		"JSON, key escaped": {`{"\u006aobs":[` + strings.Repeat("{},", 4<<20) + "{}]}", &api.SubmitRequest{}},
		"JSON ids":          {`{"uids":[` + strings.Repeat("1,", 10<<20) + "1]}", &api.JobFilter{}},
		"JSON nesting":      {`{"jobs":` + strings.Repeat("[", 1<<20), &api.SubmitRequest{}},
	} {
		if bytes, err := cost([]byte(test.data), test.of, strings.HasPrefix(name, "JSON")); !fault.Is(err, fault.TooLarge) {
			t.Errorf("%s: %d bytes, %v", name, bytes, err)
		}
	}
}

func FuzzScan(f *testing.F) {
	for _, text := range []string{`{"jobs":[{"name":"a\"b"}]}`, `}]:,"`, `{"\`, "\x0a\x02\x1a\x00", "\x0b\x0b"} {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, codec := range []connect.Codec{wire.Codec{}, jsonCodec{}} {
			_, err := cost(data, &api.SubmitRequest{}, codec.Name() == "json")
			if err != nil && !fault.Is(err, fault.TooLarge) && codec.Unmarshal(data, &api.SubmitRequest{}) == nil {
				t.Errorf("the scan refuses %q, which %s decodes: %v", data, codec.Name(), err)
			}
		}
	})
}

// echo answers Submit with the number of jobs. For a first job named "stay" it does so only when the caller has gone.
type echo struct {
	apiconnect.UnimplementedSluiceHandler
	staying chan struct{}
}

func (e echo) Submit(ctx context.Context, req *api.SubmitRequest) (*api.SubmitResponse, error) {
	if req.Jobs[0].Name == "stay" {
		e.staying <- struct{}{}
		<-ctx.Done()
	}
	return &api.SubmitResponse{Ids: []uint32{uint32(len(req.Jobs))}}, nil
}

func (echo) ListJobs(_ context.Context, req *api.ListJobsRequest, stream *connect.ServerStream[api.ListJobsResponse]) error {
	return stream.Send(&api.ListJobsResponse{Cluster: strings.Join(req.Filter.Names, "")})
}

// serve returns the server's URL and a client for it.
func serve(t *testing.T, handler echo) (string, *http.Client) {
	in := New(Options{Sender: func(context.Context) string { return "someone" }, Binary: wire.Codec{}, JSON: jsonCodec{}})
	_, served := apiconnect.NewSluiceHandler(handler, connect.WithInterceptors(in), connect.WithCodec(jsonCodec{}))
	server := httptest.NewUnstartedServer(in.Wrap(served))
	server.EnableHTTP2 = true
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL, server.Client()
}

func emptyJobs(n int) *api.SubmitRequest {
	return &api.SubmitRequest{Jobs: slices.Repeat([]*api.JobSpec{{}}, n)}
}

func TestEveryProtocolIsReadAndBounded(t *testing.T) {
	url, transport := serve(t, echo{})
	for name, options := range map[string][]connect.ClientOption{
		"connect": nil, "JSON": {connect.WithProtoJSON()}, "gzip": {connect.WithSendGzip()},
		"gRPC": {connect.WithGRPC()}, "gRPC-Web, gzip": {connect.WithGRPCWeb(), connect.WithSendGzip()},
	} {
		client := apiconnect.NewSluiceClient(transport, url, options...)
		for _, n := range []int{1, 20_000} {
			if response, err := client.Submit(t.Context(), emptyJobs(n)); err != nil || int(response.Ids[0]) != n {
				t.Errorf("%s: %d jobs came as %v, %v", name, n, response, err)
			}
		}
		if _, err := client.Submit(t.Context(), emptyJobs(1_500_000)); connect.CodeOf(err) != connect.CodeResourceExhausted {
			t.Errorf("%s: too many jobs got %v", name, err)
		}
		text := strings.Repeat("x", 2*ordinaryBytes)
		stream, err := client.ListJobs(t.Context(), &api.ListJobsRequest{Filter: &api.JobFilter{Names: []string{text}}})
		if err != nil || !stream.Receive() || stream.Msg().Cluster != text || stream.Receive() || stream.Err() != nil {
			t.Errorf("%s: a stream got %v, %v", name, err, stream.Err())
		}
	}
}

func TestTooManyBytesAreRefusedThoughCompressed(t *testing.T) {
	url, transport := serve(t, echo{})
	request := &api.SubmitRequest{Jobs: []*api.JobSpec{{Script: make([]byte, MaxBytes)}}}
	for _, options := range [][]connect.ClientOption{nil, {connect.WithSendGzip()}} {
		_, err := apiconnect.NewSluiceClient(transport, url, options...).Submit(t.Context(), request)
		if connect.CodeOf(err) != connect.CodeResourceExhausted || !strings.Contains(rpc.DecodeError(err).Hints[0], "64 MiB") {
			t.Errorf("got %v", err)
		}
	}
}

func TestOrdinaryRequestsPassWhileLargeOnesWait(t *testing.T) {
	handler := echo{staying: make(chan struct{}, 2)}
	url, transport := serve(t, handler)
	client := apiconnect.NewSluiceClient(transport, url)
	large := emptyJobs(600_000) // over half of the budget
	large.Jobs[0] = &api.JobSpec{Name: "stay"}
	var calls sync.WaitGroup
	defer calls.Wait()
	start := func() context.CancelFunc {
		ctx, cancel := context.WithCancel(t.Context())
		calls.Go(func() { _, _ = client.Submit(ctx, large) }) // it ends cancelled
		return cancel
	}
	endFirst := start()
	<-handler.staying
	defer start()()
	for range 20 {
		if _, err := client.Submit(t.Context(), emptyJobs(1000)); err != nil {
			t.Error(err)
		}
	}
	if len(handler.staying) > 0 {
		t.Error("two large requests were decoded at once")
	}
	endFirst()
	<-handler.staying
}

func TestASenderCannotTakeMoreThanItsShare(t *testing.T) {
	b := newBudget(10, 15)
	take := func(sender string, bytes int, want bool) func() {
		release, ok := b.take(t.Context(), sender, bytes, 0)
		if ok != want {
			t.Fatalf("%s taking %d: %v", sender, bytes, ok)
		}
		return release
	}
	first := take("a", 10, true)
	take("a", 1, false)
	take("b", 6, false)
	second := take("b", 5, true)
	first()
	take("c", 10, true)()
	second()
	if len(b.senders) != 0 {
		t.Errorf("%d senders are remembered", len(b.senders))
	}
}

// The manual promises this. Short variables are what costs most for its bytes.
func TestAHundredThousandJobsInTheLargestRequestPassTheScan(t *testing.T) {
	spec := `{"name":"sweep","script":"#!/bin/sh\ntrue","resources":{"tasks":1,"gres":[{"name":"gpu"}]},` +
		`"queueing":{"timeLimit":600},"program":{"workDir":"/"},"environment":[` +
		strings.Repeat(`"SOME_VARIABLE=12345",`, 22) + `"A=1"]}`
	request := `{"jobs":[` + strings.Repeat(spec+",", 99_999) + spec + "]}"
	if bytes, err := cost([]byte(request), &api.SubmitRequest{}, true); err != nil || len(request) < MaxBytes*95/100 {
		t.Errorf("%d bytes would decode to %d: %v", len(request), bytes, err)
	}
}
