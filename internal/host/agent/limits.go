package agent

import (
	"fmt"
	"net"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sluice-hpc/sluice/api/apiconnect"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/net/rpc"
)

// What one user may ask of one host at a time, so that a flood slows that user alone.
const (
	// MaxConnections is the number past which a connection is refused.
	MaxConnections = 4096
	// maxWorking is the number past which a request waits its turn.
	maxWorking = 64
)

// user is what a user's open connections share.
type user struct {
	connections int
	working     chan struct{}
}

type userKey struct{}

// door is a listener that knows each caller, and counts their connections.
type door struct {
	net.Listener
	limit int
	mu    sync.Mutex
	users map[uint32]*user
}

type userConn struct {
	net.Conn
	peer  *unix.Ucred
	user  *user
	leave func()
}

func (c *userConn) Close() error {
	c.leave()
	return c.Conn.Close()
}

func (d *door) Accept() (net.Conn, error) {
	for {
		conn, err := d.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, err := auth.Peer(conn); err == nil {
			if u := d.enter(peer.Uid); u != nil {
				return &userConn{conn, peer, u, sync.OnceFunc(func() { d.leave(peer.Uid) })}, nil
			}
			// This fits in an empty socket, so it cannot block.
			fmt.Fprintf(conn, "HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n%s: you have %d connections to this host's agent, the most that one user may\r\n\r\n",
				rpc.LimitHeader, d.limit)
		}
		conn.Close()
	}
}

func (d *door) enter(uid uint32) *user {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.users == nil {
		d.users = map[uint32]*user{}
	}
	u := d.users[uid]
	if u == nil {
		u = &user{working: make(chan struct{}, maxWorking)}
		d.users[uid] = u
	}
	if u.connections == d.limit {
		return nil
	}
	u.connections++
	return u
}

func (d *door) leave(uid uint32) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.users[uid].connections--; d.users[uid].connections == 0 {
		delete(d.users, uid)
	}
}

// idlers spend their time waiting, and so take no turn.
var idlers = []string{apiconnect.SluiceWaitProcedure, apiconnect.SluiceAllocateProcedure, apiconnect.SluiceWatchJobsProcedure, apiconnect.SluiceWatchClusterProcedure, rpc.TunnelPath}

func takeTurns(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(idlers, r.URL.Path) {
			working := r.Context().Value(userKey{}).(*user).working
			select {
			case working <- struct{}{}:
				defer func() { <-working }()
			case <-r.Context().Done():
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}
