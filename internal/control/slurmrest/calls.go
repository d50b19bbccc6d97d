package slurmrest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/net/apitoken"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

func codec() connect.ClientOption { return connect.WithCodec(wire.Codec{FromDaemon: true}) }

func (c *call) sluice() apiconnect.SluiceClient {
	return apiconnect.NewSluiceClient(c, rpc.URL, codec())
}

func (c *call) history() apiconnect.HistoryClient {
	return apiconnect.NewHistoryClient(c, rpc.URL, codec())
}

func (c *call) accounts() apiconnect.AccountsClient {
	return apiconnect.NewAccountsClient(c, rpc.URL, codec())
}

// Do implements connect.HTTPClient. It hands a call of our own API to the cluster's handler, with the caller's token.
func (c *call) Do(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+apitoken.Find(c.request.Header))
	r.Header.Set(rpc.CompleteHeader, "yes")
	r.Header.Set(apitoken.UserHeader, c.request.Header.Get(apitoken.UserHeader))
	// One request may make several changes, and each needs a key of its own.
	isQuery := strings.Contains(r.URL.Path, "/Get") || strings.Contains(r.URL.Path, "/List")
	if key := c.request.Header.Get(rpc.KeyHeader); key != "" && !isQuery {
		r.Header.Set(rpc.KeyHeader, key+"/"+strconv.Itoa(c.changes))
		c.changes++
	}
	if r.Body == nil {
		r.Body = http.NoBody
	}
	from, to := io.Pipe()
	context.AfterFunc(r.Context(), func() { to.CloseWithError(context.Cause(r.Context())) })
	w := &pipedResponse{PipeWriter: to, header: http.Header{}, body: from, begun: make(chan *http.Response, 1)}
	go func() {
		defer func() {
			var err error
			if cause := recover(); cause != nil { // as net/http does for a handler
				if err, _ = cause.(error); !errors.Is(err, http.ErrAbortHandler) {
					c.Log.Error("a handler failed", "panic", cause, "stack", string(debug.Stack()))
				}
				err = fmt.Errorf("the answer broke off: %v", cause)
			}
			w.WriteHeader(http.StatusOK)
			to.CloseWithError(err)
		}()
		c.Cluster.ServeHTTP(w, r)
	}()
	return <-w.begun, nil
}

// pipedResponse is an http.ResponseWriter whose reader is in this process.
type pipedResponse struct {
	*io.PipeWriter
	header http.Header
	// body is nil once the response has been sent to begun.
	body  io.ReadCloser
	begun chan *http.Response
}

func (w *pipedResponse) Header() http.Header { return w.header }

func (w *pipedResponse) WriteHeader(status int) {
	if w.body != nil && status >= http.StatusOK {
		w.begun <- &http.Response{StatusCode: status, Header: w.header.Clone(), Body: w.body, ContentLength: -1}
		w.body = nil
	}
}

func (w *pipedResponse) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	return w.PipeWriter.Write(p)
}

// Flush has nothing to send, but connect serves a stream only to a writer that has it.
func (w *pipedResponse) Flush() { w.WriteHeader(http.StatusOK) }

// openStream waits for the first page of a stream, so that a refusal can still set the status. It returns that page, and all
// the pages. A later failure ends them, and goes into the reply's errors.
func openStream[Request, Page any](
	c *call, open func(context.Context, *Request) (*connect.ServerStreamForClient[Page], error), request *Request,
) (*Page, iter.Seq[*Page], error) {
	stream, err := open(c.ctx, request)
	if err != nil {
		return nil, nil, err
	}
	if !stream.Receive() {
		return nil, nil, errors.Join(stream.Err(), io.ErrUnexpectedEOF)
	}
	return stream.Msg(), func(yield func(*Page) bool) {
		for yield(stream.Msg()) && stream.Receive() {
			continue
		}
		if err := stream.Err(); err != nil {
			c.fail(err)
		}
	}, nil
}
