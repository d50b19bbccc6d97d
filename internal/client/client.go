// Package client is how commands call the cluster. It finds this host's agent,
// starts a personal cluster if there is none, and repeats a call, under one key,
// until it is answered. Refusals come back as *fault.Error, and an outage as fault.Unreachable.
package client

import (
	"errors"
	"net"
	"sync"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

// URL is the base URL to give a service's constructor.
const URL = rpc.URL

// Client calls one cluster. It holds no connection, and is safe for concurrent use.
type Client struct {
	home home.Home
	// err is why there is no home. Every call returns it.
	err    error
	starts bool
	// unasked keeps a repeated call from repeating its note.
	unasked sync.Once
}

// New returns the client of the cluster that the environment names. It starts
// that cluster by running this program again, so only the sluice binary may use it.
func New() *Client {
	h, err := home.Find()
	return &Client{home: h, err: err, starts: true}
}

// At returns a client that never starts its cluster.
func At(h home.Home) *Client { return &Client{home: h} }

// HTTP is for the constructor of a service: NewXClient(c.HTTP(), client.URL, c.Options()).
func (c *Client) HTTP() connect.HTTPClient { return transport{c} }

// Options goes with HTTP.
func (c *Client) Options() connect.ClientOption {
	return connect.WithClientOptions(
		connect.WithCodec(wire.Codec{FromDaemon: true}),
		connect.WithAcceptCompression("gzip", nil, nil),
		connect.WithInterceptors(connect.UnaryInterceptorFunc(markContainers), connect.UnaryInterceptorFunc(repeatUnary)),
	)
}

// Answers reports whether an agent is listening now.
func (c *Client) Answers() bool { return c.err != nil || rpc.Agent(c.home).Answers() }

// DialAgent connects to this host's agent, and starts nothing.
func (c *Client) DialAgent() (net.Conn, error) { return c.dial(rpc.Agent(c.home)) }

// DialKeeper connects to this host's keeper.
func (c *Client) DialKeeper() (net.Conn, error) { return c.dial(rpc.Keeper(c.home)) }

func (c *Client) dial(socket rpc.Socket) (net.Conn, error) {
	if c.err != nil {
		return nil, c.err
	}
	conn, err := socket.Dial()
	if _, wrong := errors.AsType[rpc.WrongOwnerError](err); wrong {
		return nil, permanently(err)
	}
	return conn, err
}
