package client

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net"
	"net/http"

	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// transport makes each request on a connection of its own, with no goroutine.
// A command makes one or two, so an http.Transport would only cost it time.
type transport struct{ client *Client }

func (t transport) Do(request *http.Request) (*http.Response, error) {
	c, ok := request.Context().Value(callKey{}).(*call)
	if !ok {
		_, c = newCall(request.Context(), request)
	}
	c.procedure = request.URL.Path
	request.Header.Set(rpc.KeyHeader, c.key)
	rpc.SetWireVersion(request)
	request.Close = true
	response, err := t.client.do(request, c)
	c.broken = err
	return response, err
}

func (c *Client) do(request *http.Request, call *call) (*http.Response, error) {
	conn, err := c.DialAgent()
	if err != nil {
		return c.startAndSend(request, call, err)
	}
	c.noteIfUnasked(call)
	return exchange(conn, request, call)
}

func exchange(conn net.Conn, request *http.Request, call *call) (*http.Response, error) {
	if err := call.send(); err != nil {
		conn.Close()
		return nil, err
	}
	b := &body{conn: conn, call: call, stop: context.AfterFunc(request.Context(), func() { conn.Close() })}
	// One write wakes the agent once.
	out := bytes.NewBuffer(make([]byte, 0, max(request.ContentLength, 0)+1024))
	// A server that refuses a request may close before it has read it all, and its answer says more than the write's error.
	if request.Write(out) == nil {
		_, _ = out.WriteTo(conn)
	}
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		b.Close()
		return nil, rpc.ErrLost
	}
	if limit := response.Header.Get(rpc.LimitHeader); limit != "" {
		b.Close()
		return nil, permanent{fault.Hintf(fault.TooManyJobs, "%s", limit)}
	}
	b.reader, response.Body = response.Body, b
	return response, nil
}

// body is a response's, and owns its connection.
type body struct {
	reader io.Reader
	conn   net.Conn
	call   *call
	stop   func() bool
}

func (b *body) Read(p []byte) (int, error) {
	n, err := b.reader.Read(p)
	if err != nil && err != io.EOF {
		b.call.broken = rpc.ErrLost
	}
	return n, err
}

func (b *body) Close() error {
	b.stop()
	b.conn.Close()
	return nil
}
