package wire

import (
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
)

// A receiver acknowledges at least this often, which bounds what the sender keeps.
const (
	ackFrames = 64
	ackBytes  = 256 << 10
)

// lingerTime is how long a relay waits for the far end to hang up. To close first could reset the connection, and lose its last
// frames.
const lingerTime = time.Minute

func linger(done <-chan struct{}) {
	select {
	case <-done:
	case <-time.After(lingerTime):
	}
}

// ErrBroken reports a link that broke and was not reconnected.
var ErrBroken = errors.New("the connection was lost")

// Link is a stream of messages in each direction that can outlive its connection.
//
// A step's traffic passes through agents, which may restart, and what was in their buffers is then lost. So each end counts the
// frames that it receives and acknowledges the count, and keeps what it sent until that is acknowledged. On a new connection
// each first says its count, and the other goes on from there. Every message arrives once and in order.
//
// Send never blocks, so callers must bound what is under way with windows of their own. One goroutine must call Receive until
// it fails.
type Link struct {
	// reconnect is called by Receive after a break, and reports whether Attach has been called since.
	reconnect func() bool

	mu      sync.Mutex
	changed sync.Cond
	conn    *Conn
	// synced is false from a reconnection until the peer has said how much it has.
	synced bool
	// kept holds the frames that are not acknowledged; first is the number of kept[0].
	kept  [][]byte
	first uint32
	// written is the number of the next frame to write.
	written   uint32
	keptBytes int
	// writing holds, for each write in progress, the number of its first frame.
	writing map[*Conn]uint32
	// received counts the peer's frames, and acked those of them that we have acknowledged.
	received, acked  uint32
	unackedBytes     int
	answered         bool
	finished, closed bool
}

// NewLink starts a link on conn. If the connection breaks, Receive calls reconnect, which
// may be nil. That should call Attach, or wait for another goroutine to, and report success.
func NewLink(conn *Conn, reconnect func() bool) *Link {
	l := &Link{reconnect: reconnect, conn: conn, synced: true, writing: map[*Conn]uint32{}}
	l.changed.L = &l.mu
	go l.write(conn)
	return l
}

// Attach moves the link to a new connection.
func (l *Link) Attach(conn *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		conn.Close()
		return
	}
	l.conn.Close()
	l.conn, l.synced = conn, false
	l.changed.Broadcast()
	go l.write(conn)
}

// Send queues a message. It is dropped if the link has ended.
func (l *Link) Send(message api.Message) {
	frame, err := encode(message)
	if err != nil {
		l.Close()
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.finished && !l.closed {
		l.kept = append(l.kept, frame)
		l.keptBytes += len(frame)
		l.changed.Broadcast()
	}
}

// Backlog is the number of bytes that the peer has not acknowledged.
func (l *Link) Backlog() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.keptBytes
}

// Answered reports whether anything has come from the peer.
func (l *Link) Answered() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.answered
}

// Finish ends the link once the peer has received all that was sent.
func (l *Link) Finish() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.finished = true
	l.changed.Broadcast()
}

// Close ends the link at once.
func (l *Link) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed, l.kept, l.keptBytes = true, nil, 0
	l.conn.Close()
	l.changed.Broadcast()
}

// Receive reads the next message. It returns io.EOF once the peer has finished. After any error the link is closed.
func (l *Link) Receive(message api.Message) error {
	err := l.receive(message)
	if err != nil {
		l.Close()
	}
	return err
}

func (l *Link) receive(message api.Message) error {
	for {
		conn, closed := l.current()
		if closed {
			return ErrBroken
		}
		word, frame, err := conn.next()
		switch now, closed := l.current(); {
		case now != conn || closed:
			// What was read belongs to a connection that is no longer the link's.
		case errors.Is(err, ErrTooLarge):
			return err
		case err != nil:
			if l.reconnect == nil {
				return ErrBroken
			}
			if reconnected := l.reconnect(); !reconnected {
				return ErrBroken
			}
		case word == goodbye:
			return io.EOF
		case word&controlBit != 0:
			if valid := l.acknowledge(conn, word); !valid {
				return errors.New("the peer acknowledged what was never sent")
			}
		default:
			if counted := l.count(conn, len(frame)); counted {
				return conn.codec.Decode(frame[headerSize:], message)
			}
		}
	}
}

func (l *Link) current() (conn *Conn, closed bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.conn, l.closed
}

// count takes note of a frame, unless conn has been replaced: the peer then sends the frame again.
func (l *Link) count(conn *Conn, size int) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != conn {
		return false
	}
	l.received++
	l.unackedBytes += size
	if l.ackDue() {
		l.changed.Broadcast()
	}
	return true
}

func (l *Link) ackDue() bool { return l.received-l.acked >= ackFrames || l.unackedBytes >= ackBytes }

// acknowledge drops the frames that the peer says it has. It returns false if that is more than were written.
func (l *Link) acknowledge(conn *Conn, word uint32) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != conn || l.closed {
		return true
	}
	n := (word - l.first) & countMask
	if n > l.written-l.first {
		return false
	}
	for i, frame := range l.kept[:n] {
		if l.keptBytes -= len(frame); !l.mayBeWriting(l.first + uint32(i)) {
			recycle(frame)
		}
	}
	clear(l.kept[:n])
	l.kept, l.first = l.kept[n:], l.first+n
	l.answered = true
	if !l.synced {
		l.synced, l.written = true, l.first
		l.changed.Broadcast()
	}
	return true
}

// mayBeWriting reports whether a write in progress may still read a frame. A peer can acknowledge one that it has not had.
func (l *Link) mayBeWriting(number uint32) bool {
	for _, first := range l.writing {
		if int32(number-first) >= 0 {
			return true
		}
	}
	return false
}

// write serves one connection. Every batch begins with an acknowledgement.
func (l *Link) write(conn *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.conn == conn && !l.closed {
		batch := net.Buffers{control(controlBit | l.received&countMask)}
		l.acked, l.unackedBytes = l.received, 0
		last := l.synced && l.finished
		if l.synced {
			batch, l.writing[conn] = append(batch, l.kept[l.written-l.first:]...), l.written
			l.written = l.first + uint32(len(l.kept))
		}
		if last {
			batch = append(batch, control(goodbye))
		}
		l.mu.Unlock()
		_, err := batch.WriteTo(conn.Conn)
		l.mu.Lock()
		delete(l.writing, conn)
		if err != nil || last {
			return // the reader learns of a break, once it has read all that came before
		}
		for l.conn == conn && !l.closed && !l.ackDue() && !l.hasNews() {
			l.changed.Wait()
		}
	}
}

func (l *Link) hasNews() bool {
	return l.synced && (l.finished || l.written != l.first+uint32(len(l.kept)))
}
