package journal

import (
	"net"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
)

const (
	// rpcTimeout is how long a peer may take to answer, or to take the next part of a request.
	rpcTimeout = 5 * time.Second
	// batchBytes bounds the entries in one request, unless a single entry is larger.
	batchBytes = 1 << 20
	// writeChunk is the progress that renews a connection's deadline.
	writeChunk = 64 << 10
)

// transport carries Raft's requests to other controllers. Raft bounds a batch of entries by count alone, and gives it one
// deadline, so a follower far behind on large entries would be sent the same oversized batch for ever.
type transport struct {
	*raft.NetworkTransport

	mu sync.Mutex
	// confirmed holds, for each peer, when the latest request was sent that it answered as this controller's follower.
	confirmed map[raft.ServerID]time.Time

	// beating is held to read while a heartbeat is handled, and guards closed.
	beating sync.RWMutex
	closed  bool
}

func newTransport(network raft.StreamLayer, log hclog.Logger) *transport {
	config := &raft.NetworkTransportConfig{
		Stream: renewingNetwork{network}, Logger: log, MaxPool: 3, Timeout: rpcTimeout, MsgpackUseNewTimeFormat: true,
		// Raft's pipeline stops reading answers at a refusal, and a send that is under way then waits for ever.
		MaxRPCsInFlight: 1,
	}
	return &transport{NetworkTransport: raft.NewNetworkTransportWithConfig(config), confirmed: map[raft.ServerID]time.Time{}}
}

// SetHeartbeatHandler has Close wait for the handler. Raft's shutdown does not, as a heartbeat is handled in its connection's
// goroutine, and Raft panics if one brings a new term after the log's file has been closed.
func (t *transport) SetHeartbeatHandler(handle func(raft.RPC)) {
	t.NetworkTransport.SetHeartbeatHandler(func(rpc raft.RPC) {
		t.beating.RLock()
		defer t.beating.RUnlock()
		if t.closed {
			rpc.Respond(nil, raft.ErrTransportShutdown)
			return
		}
		handle(rpc)
	})
}

// Close returns once no heartbeat is being handled, or will be.
func (t *transport) Close() error {
	t.beating.Lock()
	t.closed = true
	t.beating.Unlock()
	return t.NetworkTransport.Close()
}

// AppendEntries sends a batch in parts of at most batchBytes, and succeeds if all of them do.
func (t *transport) AppendEntries(
	id raft.ServerID, address raft.ServerAddress, request *raft.AppendEntriesRequest, response *raft.AppendEntriesResponse,
) error {
	part, rest := *request, request.Entries
	for {
		n := fitting(rest)
		part.Entries, rest = rest[:n], rest[n:]
		part.LeaderCommitIndex = request.LeaderCommitIndex
		if len(rest) > 0 {
			// Beyond this part, the follower may still hold entries of an earlier leader.
			part.LeaderCommitIndex = min(request.LeaderCommitIndex, rest[0].Index-1)
		}
		sent := time.Now()
		if err := t.NetworkTransport.AppendEntries(id, address, &part, response); err != nil || !response.Success {
			return err
		}
		t.confirm(id, sent)
		if len(rest) == 0 {
			return nil
		}
		last := part.Entries[n-1]
		part.PrevLogEntry, part.PrevLogTerm = last.Index, last.Term
	}
}

// fitting counts the entries that go into the next part.
func fitting(entries []*raft.Log) int {
	bytes := 0
	for i, entry := range entries {
		bytes += len(entry.Data)
		if i > 0 && bytes > batchBytes {
			return i
		}
	}
	return len(entries)
}

func (t *transport) confirm(id raft.ServerID, sent time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if sent.After(t.confirmed[id]) {
		t.confirmed[id] = sent
	}
}

// confirmedSince reports whether a peer has accepted a request that was sent after a time.
func (t *transport) confirmedSince(name string, since time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.confirmed[raft.ServerID(name)].After(since)
}

type renewingNetwork struct{ raft.StreamLayer }

func (n renewingNetwork) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	conn, err := n.StreamLayer.Dial(address, timeout)
	if err != nil {
		return nil, err
	}
	return &renewingConn{Conn: conn}, nil
}

// renewingConn turns Raft's one deadline for a whole request into a limit on standing still. A large entry or snapshot then
// gets through a slow link, and a dead link is noticed soon, however much was to be sent.
type renewingConn struct {
	net.Conn
	// answerTime is what Raft allowed for the request, which grows with a snapshot's size. It counts from the last byte sent.
	answerTime time.Duration
}

func (c *renewingConn) SetDeadline(deadline time.Time) error {
	c.answerTime = time.Until(deadline)
	return c.Conn.SetDeadline(deadline)
}

func (c *renewingConn) Write(data []byte) (written int, err error) {
	for written < len(data) {
		if err := c.Conn.SetDeadline(time.Now().Add(rpcTimeout)); err != nil {
			return written, err
		}
		n, err := c.Conn.Write(data[written:min(len(data), written+writeChunk)])
		written += n
		if err != nil {
			return written, err
		}
	}
	return written, c.Conn.SetDeadline(time.Now().Add(max(c.answerTime, rpcTimeout)))
}
