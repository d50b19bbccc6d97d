// Package client is how commands call the cluster. It finds this host's agent,
// starts a personal cluster if there is none, and repeats a call, under one key,
// until it is answered. Refusals come back as *fault.Error, and an outage as fault.Unreachable.
package client

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"syscall"

	"connectrpc.com/connect"

	"github.com/sluice-hpc/sluice/internal/base/home"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/wire"
)

// URL is the base URL to give a service's constructor.
const URL = "http://sluice"

// The headers of a call.
const (
	// KeyHeader is the same on every attempt at one call.
	KeyHeader = "Idempotency-Key"
	// WireHeader holds the caller's api.WireVersion.
	WireHeader = "Sluice-Wire"
	// LimitHeader says why an agent turned a connection away unread.
	LimitHeader = "Sluice-Limit"
)

// Client calls one cluster. It holds no connection, and is safe for concurrent use.
type Client struct {
	home home.Home
	// err is why there is no home. Every call returns it.
	err    error
	starts bool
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
		connect.WithInterceptors(connect.UnaryInterceptorFunc(repeatUnary)),
	)
}

// Answers reports whether an agent is listening now.
func (c *Client) Answers() bool { return c.listens(c.home.AgentSocket()) }

func (c *Client) listens(path string) bool {
	conn, err := c.dial(path)
	if err == nil {
		conn.Close()
	}
	return !absent(err)
}

// absent reports whether a failure to connect means that nobody listens.
func absent(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED)
}

// KeeperAnswers reports whether this host's keeper is listening now.
func (c *Client) KeeperAnswers() bool { return c.listens(c.home.KeeperSocket()) }

// DialAgent connects to this host's agent, and starts nothing.
func (c *Client) DialAgent() (net.Conn, error) { return c.dial(c.home.AgentSocket()) }

// DialKeeper connects to this host's keeper.
func (c *Client) DialKeeper() (net.Conn, error) { return c.dial(c.home.KeeperSocket()) }

// dial connects to a socket, and checks that the cluster's owner is who listens there.
func (c *Client) dial(path string) (net.Conn, error) {
	if c.err != nil {
		return nil, c.err
	}
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	peer, err := auth.Peer(conn)
	if err == nil && peer.Uid != c.home.Owner {
		err = hopeless(fmt.Errorf("%s is served by uid %d, but the cluster belongs to uid %d", path, peer.Uid, c.home.Owner))
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
