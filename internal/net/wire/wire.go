// Package wire carries protobuf messages over a stream, as frames.
//
// A frame is a big-endian 32-bit length and that many bytes. A length with its
// top bit set is a control word of a Link, and no bytes follow it.
package wire

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/sluice-hpc/sluice/api"
)

// MaxFrame is the size of the largest message, in bytes.
const MaxFrame = 256 << 20

const (
	headerSize = 4
	// The low bits of an acknowledgement count the frames received, modulo countMask+1.
	controlBit = 1 << 31
	countMask  = 1<<30 - 1
	goodbye    = 1<<32 - 1
	// A buffer grows by at most this much ahead of the bytes that fill it, and a larger one is not kept.
	bufferStep = 1 << 20
)

// ErrTooLarge reports a message above the limit.
var ErrTooLarge = errors.New("message too large")

// Conn sends and receives messages. Send is safe for concurrent use; Receive is not.
type Conn struct {
	net.Conn
	// Limit is the size of the largest message that Receive accepts.
	Limit  int
	codec  Codec
	reader *bufio.Reader
	buffer []byte
}

// New frames a connection, which must not be read directly afterwards.
func New(conn net.Conn) *Conn {
	return &Conn{Conn: conn, Limit: MaxFrame, reader: bufio.NewReaderSize(conn, 16<<10)}
}

// ToDaemon is New for a connection whose other end is one of our daemons. See Codec.
func ToDaemon(conn net.Conn) *Conn {
	c := New(conn)
	c.codec.FromDaemon = true
	return c
}

// Send writes one message.
func (c *Conn) Send(message api.Message) error {
	frame, err := encode(message)
	if err == nil {
		_, err = c.Write(frame)
		recycle(frame)
	}
	return err
}

// Receive reads one message. It returns io.EOF if the peer hung up between messages.
func (c *Conn) Receive(message api.Message) error {
	word, frame, err := c.next()
	switch {
	case err != nil:
		return err
	case word == goodbye:
		return io.EOF
	case word&controlBit != 0:
		return errors.New("not a frame")
	}
	return c.codec.Decode(frame[headerSize:], message)
}

// NextSize waits for the next message's header and returns its size, so that a server can weigh a message before it reads it.
func (c *Conn) NextSize() (int, error) {
	header, err := c.reader.Peek(headerSize)
	if err != nil {
		return 0, err
	}
	size := binary.BigEndian.Uint32(header)
	if int(size) > c.Limit { // as every control word is
		return 0, fmt.Errorf("%w: %d bytes, above %d", ErrTooLarge, size, c.Limit)
	}
	return int(size), nil
}

// Skip reads past the next message, and keeps none of it.
func (c *Conn) Skip() error {
	size, err := c.NextSize()
	if err == nil {
		_, err = c.reader.Discard(headerSize + size)
	}
	return err
}

// bulkFrame has room for the largest piece of a step's input or output.
type bulkFrame [257 << 10]byte

// bulkFrames spares a long stream new memory for each piece, which takes longer to clear and collect than the piece to copy.
var bulkFrames = sync.Pool{New: func() any { return new(bulkFrame) }}

func newFrame(size int) []byte {
	if room := len(bulkFrame{}); size > room/2 && size <= room {
		return bulkFrames.Get().(*bulkFrame)[:size]
	}
	return make([]byte, size)
}

// recycle takes back a frame that nothing uses any more.
func recycle(frame []byte) {
	if cap(frame) == len(bulkFrame{}) {
		bulkFrames.Put((*bulkFrame)(frame[:cap(frame)]))
	}
}

func encode(message api.Message) ([]byte, error) {
	size := message.SizeVT()
	if size > MaxFrame {
		return nil, fmt.Errorf("%w: %d bytes, above %d", ErrTooLarge, size, MaxFrame)
	}
	frame := newFrame(headerSize + size)
	_, err := message.MarshalToSizedBufferVT(frame[headerSize:])
	binary.BigEndian.PutUint32(frame, uint32(size))
	return frame, err
}

func control(word uint32) []byte { return binary.BigEndian.AppendUint32(nil, word) }

// next reads a frame, header included, which is valid until the next call.
func (c *Conn) next() (word uint32, frame []byte, err error) {
	frame = slices.Grow(c.buffer[:0], headerSize)[:headerSize]
	if _, err := io.ReadFull(c.reader, frame); err != nil {
		return 0, nil, err
	}
	word = binary.BigEndian.Uint32(frame)
	if word&controlBit != 0 {
		return word, frame, nil
	}
	if int(word) > c.Limit {
		return 0, nil, fmt.Errorf("%w: %d bytes, above %d", ErrTooLarge, word, c.Limit)
	}
	for left := int(word); left > 0; {
		have, more := len(frame), min(left, bufferStep)
		frame = slices.Grow(frame, more)[:have+more]
		if _, err := io.ReadFull(c.reader, frame[have:]); err != nil {
			return 0, nil, fmt.Errorf("inside a frame: %w", io.ErrUnexpectedEOF)
		}
		left -= more
	}
	if cap(frame) <= bufferStep {
		c.buffer = frame
	}
	return word, frame, nil
}

// Relay joins a process on this host to a connection that leads to another host, until either ends, and closes both.
//
// The far end must tell a peer that has died, whose step should end, from an agent that has, after which the peer comes back.
// So when the local process goes away, Relay sends a goodbye for it. A connection that ends with none is waited for.
func Relay(local net.Conn, remote io.ReadWriteCloser) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		// A local process that has gone may have left frames to read, so only the remote's end stops the relay.
		_, _ = io.Copy(lossy{local}, remote)
		local.Close()
	}()
	for frames := New(local); ; {
		_, frame, err := frames.next()
		if err != nil && !errors.Is(err, net.ErrClosed) {
			frame = control(goodbye)
			local.Close() // else a keeper that passes the call on could not exit until the lingering is over
		}
		if _, failed := remote.Write(frame); failed != nil || err != nil {
			break
		}
	}
	linger(done)
	remote.Close()
	local.Close()
}

// Splice joins two connections on this host byte for byte, until both have ended, and closes them.
func Splice(a, b *Conn) {
	pass := func(to, from *Conn) {
		_, _ = io.Copy(lossy{to.Conn}, from.reader)
		if half, ok := to.Conn.(*net.UnixConn); ok {
			_ = half.CloseWrite()
		}
	}
	var back sync.WaitGroup
	back.Go(func() { pass(a, b) })
	pass(b, a)
	back.Wait()
	a.Close()
	b.Close()
}

// lossy drops what its writer refuses.
type lossy struct{ io.Writer }

func (w lossy) Write(data []byte) (int, error) {
	_, _ = w.Writer.Write(data)
	return len(data), nil
}
