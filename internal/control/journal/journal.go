// Package journal owns the log. It commits entries, on one controller or on a majority of several, and feeds them to a
// state machine. Consensus is hashicorp/raft's, and the entries are kept in bbolt.
//
// Around those two, the package sees to what they leave out: damage to any stored byte is found at the start (inspect.go),
// a full disk does not cost the leader its place (space.go), replication is bounded in bytes (transport.go), the
// controllers write an entry at the same time (ahead.go), old entries are erased (erase.go),
// and an operator can read and mend a log that will not apply (offline.go).
package journal

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	"golang.org/x/sync/semaphore"
)

const (
	// proposalBytes bounds the proposals that wait in Raft, and so the size of one commit. A larger one goes alone.
	proposalBytes = 16 << 20
	// After a snapshot, the log keeps this much for followers that lag. One that is further behind gets the snapshot.
	trailingEntries = 8192
	trailingBytes   = 32 << 20
)

// ErrNotLeader means that another controller must be asked. A proposal may still have been committed.
var ErrNotLeader = errors.New("this controller is not the leader")

// Entry is a committed proposal.
type Entry struct {
	Index uint64
	Data  []byte
}

// Machine is the state that the log builds. Its methods are called from one goroutine.
type Machine[R any] interface {
	// Apply returns an entry's result. An error stops the replica, as Journal.Stop does.
	Apply(Entry) (R, error)
	// Snapshot takes a view. The function that writes it runs beside later calls of Apply.
	Snapshot() func(io.Writer) error
	// Restore replaces the state with a snapshot.
	Restore(io.Reader) error
}

// Options says where a journal is kept, and how it reaches its peers.
type Options struct {
	Dir string
	// Self is this controller. Without a Network it may be left out.
	Self Member
	// Network is nil for a cluster that can only have one controller.
	Network raft.StreamLayer
	// Join makes a new journal wait to be added to a cluster, where it would otherwise found one.
	Join bool
	// Reached is the index of an entry that the log is known to have held.
	Reached uint64
	// Readable, if set, may refuse a stored entry at the start.
	Readable func(data []byte) error
	Log      *slog.Logger
}

// Journal is an open log.
type Journal[R any] struct {
	raft   *raft.Raft
	self   Member
	folder *folder
	fsm    *fsm[R]
	log    *slog.Logger
	// peers is nil without a Network.
	peers *transport
	// proposals admits proposalBytes at a time, and proposed is the size of those admitted.
	proposals *semaphore.Weighted
	proposed  atomic.Int64
	// leading is set while this controller is the leader and has applied all that its predecessors committed.
	leading atomic.Bool
	// asking is read-locked while a request is in Raft's queues. Raft never answers the requests that it holds when it
	// shuts down, so shutdown takes the lock first.
	asking  sync.RWMutex
	closed  chan struct{}
	workers sync.WaitGroup
	close   func() error
}

// Open loads the latest snapshot into the machine. Later entries follow once there is a leader.
func Open[R any](o Options, machine Machine[R]) (*Journal[R], error) {
	o = o.withDefaults()
	config := o.raftConfig()
	fsm := newFSM(machine, o.Dir)
	folder, err := openFolder(o, config.Logger, fsm.restore)
	if err != nil {
		return nil, err
	}
	fsm.progress, fsm.diedAt = folder.logs.progress, readNote(o.Dir, applyingEntry)
	if err := checkDeaths(o.Dir, fsm.progress); err != nil {
		return nil, errors.Join(err, folder.close())
	}
	if fsm.diedAt != 0 {
		o.Log.Warn("the last controller stopped while it applied an entry; if this one does too, "+seeLog, "entry", fsm.diedAt)
	}
	j := &Journal[R]{
		self: o.Self, folder: folder, fsm: fsm, log: o.Log,
		proposals: semaphore.NewWeighted(proposalBytes), closed: make(chan struct{}),
	}
	if err := j.start(o, config); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", o.Dir, err), folder.close())
	}
	j.close = sync.OnceValue(j.shutdown)
	j.workers.Go(j.snapshotWhenDue)
	j.workers.Go(func() { folder.logs.space.restoreReserve(j.closed) })
	return j, nil
}

func (o Options) withDefaults() Options {
	o.Self = Member{Name: cmp.Or(o.Self.Name, "local"), Address: cmp.Or(o.Self.Address, "local")}
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	return o
}

func (o Options) raftConfig() *raft.Config {
	c := raft.DefaultConfig()
	c.LocalID = raft.ServerID(o.Self.Name)
	c.BatchApplyCh, c.MaxAppendEntries = true, 512
	// snapshotWhenDue decides, by size.
	c.SnapshotThreshold, c.SnapshotInterval = math.MaxUint64, 24*time.Hour
	timeout, level := 2*time.Second, hclog.Error
	if o.Network != nil {
		// A follower notices a dead leader within three timeouts.
		timeout, level = 500*time.Millisecond, hclog.Warn
	}
	logger := slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn)
	c.Logger = hclog.FromStandardLogger(logger, &hclog.LoggerOptions{Name: "raft", Level: level, Exclude: repeats()})
	// The extra nanosecond lets start shorten the heartbeat's timeout, which may not be less than the lease.
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = timeout+1, timeout+1, timeout
	c.TrailingLogs = 0                // snapshot sets it
	c.NoSnapshotRestoreOnStart = true // openFolder does that, as Raft would not say why it failed
	c.CommitTimeout = 100 * time.Millisecond
	return c
}

// repeats picks out what is not news, such as a message that was logged in the last minute, as Raft repeats itself all
// through an outage.
func repeats() func(hclog.Level, string, ...any) bool {
	var logged sync.Map
	return func(_ hclog.Level, message string, args ...any) bool {
		// An election is how every start goes. Only the loss of a leader is news.
		if strings.HasPrefix(message, "heartbeat timeout reached") && slices.Contains(args, any(raft.ServerID(""))) {
			return true
		}
		if last, ok := logged.Load(message); ok && time.Since(last.(time.Time)) < time.Minute {
			return true
		}
		logged.Store(message, time.Now())
		return false
	}
}

func (j *Journal[R]) start(o Options, config *raft.Config) (err error) {
	logs, snapshots := j.folder.logs, j.folder.snapshots
	var transport raft.Transport
	var entries raft.LogStore = logs
	if o.Network == nil {
		_, transport = raft.NewInmemTransport(raft.ServerAddress(o.Self.Address))
	} else {
		j.peers = newTransport(o.Network, config.Logger)
		ahead := &sendingAhead{logStore: logs, peers: j.peers, self: o.Self}
		defer func() { ahead.raft.Store(j.raft) }()
		transport, entries = j.peers, ahead
	}
	if !o.Join {
		err := raft.BootstrapCluster(config, logs, logs, snapshots, transport, o.Self.alone())
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
	}
	if err := mark(o.Dir); err != nil {
		return err
	}
	if j.raft, err = raft.NewRaft(config, j.fsm, entries, logs, snapshots, transport); err != nil {
		return err
	}
	logs.running.Store(true)
	if o.Network == nil && !slices.Equal(j.Members(), []Member{o.Self}) {
		// It would wait for ever for an election.
		err := fmt.Errorf("its members are %v, not %s alone; is a snapshot's %s damaged?", j.Members(), o.Self.Name, metaFile)
		return errors.Join(err, j.raft.Shutdown().Error())
	}
	if !j.alone() {
		return nil
	}
	// A shorter timeout makes a follower look for its leader at once, so a lone voter need not wait to elect itself.
	shorter := j.raft.ReloadableConfig()
	shorter.HeartbeatTimeout--
	return j.raft.ReloadConfig(shorter)
}

// Stop stops the replica for good: no later entry is applied, no snapshot is taken, the leadership ends, and proposals and
// Verify fail with the cause. The log stays as it is, for the next start to replay. Close must still be called.
func (j *Journal[R]) Stop(cause error) { j.fsm.stop(cause) }

// Stopped is closed once the replica has stopped.
func (j *Journal[R]) Stopped() <-chan struct{} { return j.fsm.running.Done() }

// Err returns why the replica has stopped, or nil.
func (j *Journal[R]) Err() error { return j.fsm.err() }

func (j *Journal[R]) snapshotWhenDue() {
	ageing := time.NewTicker(eraseInterval)
	defer ageing.Stop()
	for old := j.raft.LastIndex(); ; {
		select {
		case <-j.closed:
			return
		case <-j.fsm.due:
			if err := j.snapshot(); err != nil {
				j.log.Warn("no snapshot was taken, so the log grows", "error", err)
			}
		case <-ageing.C:
			if err := j.erase(old); err != nil {
				j.log.Warn("old entries were not erased from the log; that is tried again in an hour", "error", err)
			}
			old = j.raft.LastIndex()
		}
	}
}

func (j *Journal[R]) snapshot() error { return j.snapshotKeeping(trailingEntries) }

// snapshotKeeping leaves at most so many entries in the log, and none if there can be no follower.
func (j *Journal[R]) snapshotKeeping(keep uint64) error {
	if j.peers != nil {
		// Raft counts the entries that it keeps, whatever their size, and loads hundreds at once for a follower.
		config := j.raft.ReloadableConfig()
		var err error
		if config.TrailingLogs, err = j.folder.logs.tail(min(keep, trailingEntries), trailingBytes); err != nil {
			return err
		}
		if err := j.raft.ReloadConfig(config); err != nil {
			return err
		}
	}
	if err := j.raft.Snapshot().Error(); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return nil
}

// Close takes a snapshot, so that the next start has nothing to replay, and stops.
func (j *Journal[R]) Close() error { return j.close() }

func (j *Journal[R]) shutdown() error {
	if j.folder.logs.stalled.Load() {
		return j.folder.logs.space.full() // Raft cannot be stopped while it waits, and has nothing left to lose
	}
	j.asking.Lock()
	close(j.closed)
	j.asking.Unlock()
	j.workers.Wait()
	var err error
	if j.fsm.replay.Load() > 0 && j.Err() == nil {
		if err = j.snapshot(); err == nil {
			err = j.folder.logs.zeroFreePages()
		}
	}
	// Raft takes none just after a controller has joined or left, and says so only in words. The log then serves instead.
	if err != nil && strings.HasPrefix(err.Error(), "cannot take snapshot now") {
		err = nil
	}
	// Each of these is worth doing even if the one before failed. Raft closes the transport.
	return errors.Join(err, j.raft.Shutdown().Error(), j.folder.close())
}
