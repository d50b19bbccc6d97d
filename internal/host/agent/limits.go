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
	// maxSubmitting is the same for submissions of up to smallSubmission bytes, which are counted apart. They spend their time
	// waiting for a commit, and the more share one, the more a slow disk can take.
	maxSubmitting   = 256
	smallSubmission = 64 << 10
)

// user is what a user's open connections share.
type user struct {
	connections         int
	working, submitting chan struct{}
}

type userKey struct{}

// userListener is a listener that knows each caller, and counts their connections.
type userListener struct {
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

func (l *userListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		if peer, err := auth.Peer(conn); err == nil {
			if u := l.enter(peer.Uid); u != nil {
				return &userConn{conn, peer, u, sync.OnceFunc(func() { l.leave(peer.Uid) })}, nil
			}
			// This fits in an empty socket, so it cannot block.
			fmt.Fprintf(conn, "HTTP/1.1 429 Too Many Requests\r\nContent-Length: 0\r\n"+
				"%s: you have %d connections to this host's agent, the most that one user may\r\n\r\n",
				rpc.LimitHeader, l.limit)
		}
		conn.Close()
	}
}

func (l *userListener) enter(uid uint32) *user {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.users == nil {
		l.users = map[uint32]*user{}
	}
	u := l.users[uid]
	if u == nil {
		u = &user{working: make(chan struct{}, maxWorking), submitting: make(chan struct{}, maxSubmitting)}
		l.users[uid] = u
	}
	if u.connections == l.limit {
		return nil
	}
	u.connections++
	return u
}

func (l *userListener) leave(uid uint32) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.users[uid].connections--
	if l.users[uid].connections == 0 {
		delete(l.users, uid)
	}
}

// longLived are the calls that spend their time waiting. They do not count against maxWorking, or a user with 64 waiting sruns
// could not run squeue.
var longLived = []string{
	apiconnect.SluiceWaitProcedure, apiconnect.SluiceAllocateProcedure,
	apiconnect.SluiceWatchJobsProcedure, apiconnect.SluiceWatchClusterProcedure, rpc.TunnelPath,
}

// takeTurns holds each user to maxWorking requests, and maxSubmitting small submissions, at a time.
func takeTurns(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(longLived, r.URL.Path) {
			u := r.Context().Value(userKey{}).(*user)
			working := u.working
			if r.URL.Path == apiconnect.SluiceSubmitProcedure && r.ContentLength > 0 && r.ContentLength <= smallSubmission {
				working = u.submitting
			}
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
