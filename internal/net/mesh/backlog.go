package mesh

import (
	"crypto/tls"
	"errors"
	"net"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"golang.org/x/sys/unix"
)

// After a controller's restart every host calls at once. If all their handshakes shared the processors, each would take as long
// as the whole crowd: all would time out and start again, and the hosts that were linked would go unheard meanwhile. So
// handshakes take turns, and the controller knows when it is behind, so that it blames no host for the wait.

// lateness is the wait from which this host counts as behind with its callers.
const lateness = 2 * time.Second

// backlog is the work that waits at this host's port.
type backlog struct {
	// turns has room for the handshakes that compute at once.
	turns chan struct{}
	// behind is when a caller last turned out to have waited for longer than lateness, or nil.
	behind atomic.Pointer[time.Time]
	probes singleflight.Group
}

func newBacklog() *backlog {
	return &backlog{turns: make(chan struct{}, max(1, runtime.GOMAXPROCS(0)/2))}
}

func (b *backlog) noteWait(since time.Time) {
	if now := time.Now(); now.Sub(since) > lateness {
		b.behind.Store(&now)
	}
}

// takeTurn holds up a handshake whose hello has come. The turn lasts until the answer is ready to be sent, and so never waits for
// the caller. Raft and tunnels, which do not ask for HTTP/2, go first: there is no leader without the one, and users wait for
// the other.
func (b *backlog) takeTurn(hello *tls.ClientHelloInfo) (*tls.Config, error) {
	conn := hello.Conn.(*callerConn)
	if !slices.Contains(hello.SupportedProtos, "h2") {
		return nil, nil
	}
	began := time.Now()
	b.turns <- struct{}{}
	conn.hasTurn.Store(true)
	b.noteWait(began)
	if conn.hungUp() {
		return nil, errors.New("the caller gave up waiting")
	}
	return nil, conn.SetDeadline(time.Now().Add(anonymousTimeout))
}

// LastBehind returns when this host was last so short of time that what others sent it lay unread, or the zero time.
// If it is so now, the call takes about as long as their messages do.
func (id *Identity) LastBehind() time.Time {
	b := id.backlog
	if last := b.behind.Load(); last == nil || time.Since(*last) > lateness {
		_, _, _ = b.probes.Do("", func() (any, error) {
			defer b.noteWait(time.Now())
			return nil, awaitPoller() // without a pipe, the handshakes' waits must do
		})
	}
	if last := b.behind.Load(); last != nil {
		return *last
	}
	return time.Time{}
}

// awaitPoller sends itself a byte, which is noticed after all that has already reached any socket. A timer would not do:
// Go fires those on time however many sockets wait.
func awaitPoller() error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer r.Close()
	defer w.Close()
	raw, err := r.SyscallConn()
	if err != nil {
		return err
	}
	sent := false
	return raw.Read(func(uintptr) (done bool) {
		if sent {
			return true
		}
		_, err := w.Write([]byte{0})
		sent = true
		return err != nil
	})
}

// callerListener gives connections that can hold a turn.
type callerListener struct {
	net.Listener
	backlog *backlog
}

func (l callerListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &callerConn{Conn: conn, backlog: l.backlog}, nil
}

type callerConn struct {
	net.Conn
	backlog *backlog
	hasTurn atomic.Bool
}

func (c *callerConn) endTurn() {
	if c.hasTurn.CompareAndSwap(true, false) {
		<-c.backlog.turns
	}
}

func (c *callerConn) Write(data []byte) (int, error) {
	c.endTurn()
	return c.Conn.Write(data)
}

func (c *callerConn) Close() error {
	c.endTurn()
	return c.Conn.Close()
}

func (c *callerConn) hungUp() (gone bool) {
	if socket, ok := c.Conn.(*net.TCPConn); ok {
		raw, err := socket.SyscallConn()
		return err != nil || raw.Control(func(fd uintptr) {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLRDHUP}}, 0)
			gone = ready > 0
		}) != nil || gone
	}
	return false
}
