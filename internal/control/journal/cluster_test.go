package journal

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/raft"
)

// loopback is a controller's network, whose links to one peer can be cut.
type loopback struct {
	net.Listener
	cutOff atomic.Value
	// longest is the most bytes sent without an answer between.
	longest atomic.Int64
}

func (l *loopback) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	conn, err := net.DialTimeout("tcp", string(address), timeout)
	return &link{Conn: conn, network: l, to: string(address)}, err
}

type link struct {
	net.Conn
	network *loopback
	to      string
	sent    int64
}

func (l *link) Write(data []byte) (int, error) {
	if l.network.cutOff.Load() == l.to {
		return 0, errors.New("the link is cut")
	}
	l.sent += int64(len(data))
	if l.sent > l.network.longest.Load() {
		l.network.longest.Store(l.sent)
	}
	return l.Conn.Write(data)
}

func (l *link) Read(data []byte) (int, error) {
	l.sent = 0
	return l.Conn.Read(data)
}

type peer struct {
	*Journal[int64]
	machine *tally
	network *loopback
}

// startPeer founds a cluster if leader is nil, and else joins its cluster.
func startPeer(t *testing.T, name string, leader *peer, learner bool) *peer {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	p := &peer{machine: &tally{}, network: &loopback{Listener: listener}}
	self := Member{Name: name, Address: listener.Addr().String(), Learner: learner}
	p.Journal, err = Open[int64](Options{Dir: t.TempDir(), Self: self, Network: p.network, Join: leader != nil}, p.machine)
	must(t, err)
	t.Cleanup(func() { p.Close() })
	if leader == nil {
		awaitLeading(t, p.Journal)
	} else {
		must(t, leader.Add(self))
	}
	return p
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until", what)
		}
	}
}

func TestAFollowerCatchesUpInSmallRequests(t *testing.T) {
	leader := startPeer(t, "a", nil, false)
	var total int64
	for range 12 {
		total = propose(t, leader.Journal, batchBytes/2-1000)
	}
	follower := startPeer(t, "b", leader, true)
	eventually(t, "the follower has it all", func() bool { return follower.machine.bytes.Load() == total })
	if longest := leader.network.longest.Load(); longest > batchBytes || follower.machine.applied.Load() != 12 {
		t.Errorf("a request had %d bytes, and %d entries arrived", longest, follower.machine.applied.Load())
	}
}

func TestTheLogAndItsCacheAreBoundedInBytes(t *testing.T) {
	const size = 4 << 20
	leader := startPeer(t, "a", nil, false)
	var total int64
	for range trailingBytes/size + 2 {
		total = propose(t, leader.Journal, size)
	}
	must(t, leader.snapshot())
	logs := leader.folder.logs
	kept, err := logs.tail(trailingEntries, 2*trailingBytes)
	must(t, err)
	if kept == 0 || kept*size > trailingBytes || logs.cache.bytes > cacheBytes {
		t.Errorf("the log keeps %d entries, and its cache %d bytes", kept, logs.cache.bytes)
	}
	follower := startPeer(t, "b", leader, true)
	eventually(t, "the follower has the snapshot", func() bool { return follower.machine.bytes.Load() == total })
}

func TestAFollowerStoresAnEntryWhileTheLeaderDoes(t *testing.T) {
	leader := startPeer(t, "a", nil, false)
	follower := startPeer(t, "b", leader, false)
	propose(t, leader.Journal, 10)
	eventually(t, "the follower has caught up", func() bool { return follower.machine.applied.Load() == 1 })
	last, logs := leader.raft.LastIndex(), leader.folder.logs
	logs.slow.Store(true)
	stalledDisk, err := logs.db.Begin(true)
	must(t, err)
	defer stalledDisk.Rollback() //nolint:errcheck // only a failure leaves it open
	answer := make(chan error, 1)
	go func() {
		_, err := leader.Propose(make([]byte, 10))
		answer <- err
	}()
	eventually(t, "the follower has the entry", func() bool { return follower.raft.LastIndex() > last })
	if len(answer) > 0 || leader.raft.CommitIndex() > last || follower.raft.CommitIndex() > last {
		t.Error("an entry that only the follower has was committed")
	}
	must(t, stalledDisk.Rollback())
	must(t, <-answer)
	eventually(t, "the follower has applied it", func() bool { return follower.machine.applied.Load() == 2 })
}

func TestALearnerDoesNotConfirmALeader(t *testing.T) {
	leader := startPeer(t, "a", nil, false)
	startPeer(t, "learner", leader, true)
	voter := startPeer(t, "b", leader, false)
	must(t, leader.Verify())
	leader.network.cutOff.Store(voter.self.Address)
	if err := leader.Verify(); !errors.Is(err, ErrNotLeader) {
		t.Errorf("with only a learner in reach, Verify returned %v", err)
	}
}

// deadlines is a connection that counts how often its deadline is moved.
type deadlines struct {
	net.Conn
	bytes.Buffer
	moved int
	last  time.Time
}

func (d *deadlines) Read(data []byte) (int, error)  { return d.Buffer.Read(data) }
func (d *deadlines) Write(data []byte) (int, error) { return d.Buffer.Write(data) }

func (d *deadlines) SetDeadline(at time.Time) error {
	d.moved, d.last = d.moved+1, at
	return nil
}

func TestProgressRenewsTheDeadline(t *testing.T) {
	inner := &deadlines{}
	conn := &renewingConn{Conn: inner}
	must(t, conn.SetDeadline(time.Now().Add(time.Hour)))
	n, err := conn.Write(make([]byte, 10*writeChunk+1))
	must(t, err)
	if n != inner.Len() || n != 10*writeChunk+1 || inner.moved < 11 || time.Until(inner.last) < time.Hour/2 {
		t.Errorf("%d bytes moved the deadline %d times, last to %v", n, inner.moved, inner.last)
	}
}
