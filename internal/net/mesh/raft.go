package mesh

import (
	"context"
	"net"
	"net/http"
	"time"

	"connectrpc.com/connect"
	"github.com/hashicorp/raft"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// RaftNetwork carries the log between controllers, on the port that serves everything else.
type RaftNetwork struct {
	id       *Identity
	address  address
	incoming chan net.Conn
	ctx      context.Context
	end      context.CancelFunc
}

type address string

func (address) Network() string  { return "tcp" }
func (a address) String() string { return string(a) }

// NewRaftNetwork returns the network of the controller at an address. Mount it at rpc.RaftPath.
func NewRaftNetwork(id *Identity, at string) *RaftNetwork {
	ctx, end := context.WithCancel(context.Background())
	return &RaftNetwork{id: id, address: address(at), incoming: make(chan net.Conn), ctx: ctx, end: end}
}

func (n *RaftNetwork) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	_, forUser := auth.CallerFrom(r.Context())
	if forUser || isController(auth.HostFrom(r.Context())) != nil {
		refuse(w, r, connect.CodePermissionDenied, fault.Hintf(fault.AccessDenied, "only a controller may take part in the log"))
		return
	}
	conn, err := rpc.AcceptUpgrade(w)
	if err != nil {
		return
	}
	defer conn.Close()
	closed, done := context.WithCancel(r.Context())
	defer done()
	select {
	case n.incoming <- watchedConn{conn, done}:
		<-closed.Done() // by Raft, or because the peer was revoked
	case <-n.ctx.Done():
	}
}

type watchedConn struct {
	net.Conn
	closed func()
}

func (c watchedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

// Accept waits for another controller to call.
func (n *RaftNetwork) Accept() (net.Conn, error) {
	select {
	case conn := <-n.incoming:
		return conn, nil
	case <-n.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Dial calls another controller.
func (n *RaftNetwork) Dial(to raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(n.ctx, timeout)
	defer cancel()
	return n.id.upgrade(ctx, string(to), isController, rpc.RaftPath, &api.Done{})
}

// Addr is where others call this controller.
func (n *RaftNetwork) Addr() net.Addr { return n.address }

// Close ends Accept.
func (n *RaftNetwork) Close() error {
	n.end()
	return nil
}
