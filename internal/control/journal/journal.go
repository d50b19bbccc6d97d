// Package journal owns the log: it commits entries, on one controller or on a
// majority of several, and feeds them to a state machine. Consensus is hashicorp/raft's.
package journal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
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
	// Apply returns one result for each entry.
	Apply([]Entry) []R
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
	// Reached is an entry that the log is known to have held. Readable, if set, may refuse a stored entry at the start.
	Reached  uint64
	Readable func(data []byte) error
	Log      *slog.Logger
}

// Journal is an open log.
type Journal[R any] struct {
	raft    *raft.Raft
	self    Member
	store   *store
	fsm     *fsm[R]
	log     *slog.Logger
	network io.Closer
	// leading is set while a spell of leadership has caught up with the log.
	leading atomic.Bool
	// asking keeps Raft running while a request is in its queues, as it never answers those it stops with.
	asking  sync.RWMutex
	closed  chan struct{}
	workers sync.WaitGroup
	close   func() error
}

// Open loads the latest snapshot into the machine. Later entries follow once there is a leader.
func Open[R any](o Options, machine Machine[R]) (*Journal[R], error) {
	o = o.withDefaults()
	config := o.raftConfig()
	fsm := newFSM(machine)
	store, err := openStore(o, config.Logger, fsm.Restore)
	if err != nil {
		return nil, err
	}
	j := &Journal[R]{self: o.Self, store: store, fsm: fsm, log: o.Log, closed: make(chan struct{})}
	if err := j.start(o, config); err != nil {
		store.Close()
		return nil, fmt.Errorf("%s: %w", o.Dir, err)
	}
	j.close = sync.OnceValue(j.shutdown)
	j.workers.Go(j.snapshotWhenDue)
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
	c.TrailingLogs = 0
	if o.Network != nil {
		// A follower notices a dead leader within three timeouts.
		timeout, level, c.TrailingLogs = 500*time.Millisecond, hclog.Warn, 8192
	}
	c.Logger = hclog.FromStandardLogger(slog.NewLogLogger(o.Log.Handler(), slog.LevelWarn), &hclog.LoggerOptions{Name: "raft", Level: level, Exclude: repeats()})
	c.HeartbeatTimeout, c.ElectionTimeout, c.LeaderLeaseTimeout = timeout+1, timeout+1, timeout
	c.NoSnapshotRestoreOnStart = true // openStore does that, as Raft would not say why it failed
	c.CommitTimeout = 100 * time.Millisecond
	return c
}

// repeats picks out a message that was logged in the last minute, as Raft repeats itself all through an outage.
func repeats() func(hclog.Level, string, ...any) bool {
	var logged sync.Map
	return func(_ hclog.Level, message string, _ ...any) bool {
		if last, ok := logged.Load(message); ok && time.Since(last.(time.Time)) < time.Minute {
			return true
		}
		logged.Store(message, time.Now())
		return false
	}
}

func (o Options) transport(log hclog.Logger) raft.Transport {
	if o.Network == nil {
		_, transport := raft.NewInmemTransport(raft.ServerAddress(o.Self.Address))
		return transport
	}
	return raft.NewNetworkTransportWithConfig(&raft.NetworkTransportConfig{
		Stream: o.Network, Logger: log, MaxPool: 3, Timeout: 5 * time.Second, MsgpackUseNewTimeFormat: true,
		// Raft's pipeline stops reading answers at a refusal, and a send that is under way then waits for ever.
		MaxRPCsInFlight: 1,
	})
}

func (j *Journal[R]) start(o Options, config *raft.Config) error {
	transport := o.transport(config.Logger)
	j.network = transport.(io.Closer)
	// Entries may be megabytes each, and only a follower, or its leader, reads one back.
	cached := 1
	if o.Network != nil {
		cached = 1024
	}
	logs, err := raft.NewLogCache(cached, j.store)
	if err != nil {
		return err
	}
	if !o.Join {
		err := raft.BootstrapCluster(config, logs, j.store, j.store.snapshots, transport, o.Self.alone())
		if err != nil && !errors.Is(err, raft.ErrCantBootstrap) {
			return err
		}
	}
	if err := mark(o.Dir); err != nil {
		return err
	}
	if j.raft, err = raft.NewRaft(config, j.fsm, logs, j.store, j.store.snapshots, transport); err != nil {
		return err
	}
	if !j.alone() {
		return nil
	}
	// A shorter timeout makes a follower look for its leader at once, so a lone voter need not wait to elect itself.
	hasty := j.raft.ReloadableConfig()
	hasty.HeartbeatTimeout--
	return j.raft.ReloadConfig(hasty)
}

// Propose returns the result of an entry once it is committed and applied. Concurrent proposals share a commit.
func (j *Journal[R]) Propose(data []byte) (result R, err error) {
	var future raft.ApplyFuture
	if err := j.await(func() raft.Future { future = j.raft.Apply(data, 0); return future }); err != nil {
		return result, err
	}
	result, _ = future.Response().(R) // a nil result of an interface type has no type to assert
	return result, nil
}

// await asks something of Raft, which steps down after any failure, a failed write too.
func (j *Journal[R]) await(ask func() raft.Future) error {
	j.asking.RLock()
	defer j.asking.RUnlock()
	select {
	case <-j.closed:
		return ErrNotLeader
	default:
	}
	if err := ask().Error(); errors.Is(err, raft.ErrNotLeader) {
		return ErrNotLeader
	} else if err != nil {
		return fmt.Errorf("%w: %w", ErrNotLeader, err)
	}
	return nil
}

// Lead runs lead for each spell of leadership, once everything committed has
// been applied, and cancels its context when the spell ends. It returns when ctx
// ends or the journal is closed, after lead has. It may be called once.
func (j *Journal[R]) Lead(ctx context.Context, lead func(context.Context)) {
	end := func() {}
	defer func() { end() }()
	for {
		select {
		case <-ctx.Done():
			return
		case <-j.closed:
			return
		case leader := <-j.raft.LeaderCh():
			end()
			if leader && j.await(func() raft.Future { return j.raft.Barrier(0) }) == nil {
				end = j.spell(ctx, lead)
			}
		}
	}
}

func (j *Journal[R]) spell(ctx context.Context, lead func(context.Context)) (end func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	j.leading.Store(true)
	running.Go(func() { lead(ctx) })
	return func() {
		j.leading.Store(false)
		cancel()
		running.Wait()
	}
}

// Verify returns nil if the machine holds everything that was acknowledged before the call, and else ErrNotLeader.
func (j *Journal[R]) Verify() error {
	if !j.leading.Load() {
		return ErrNotLeader
	}
	if j.alone() {
		return nil
	}
	return j.await(j.raft.VerifyLeader)
}

func (j *Journal[R]) snapshotWhenDue() {
	for {
		select {
		case <-j.closed:
			return
		case <-j.fsm.due:
			if err := j.snapshot(); err != nil {
				j.log.Warn("no snapshot was taken, so the log grows", "error", err)
			}
		}
	}
}

func (j *Journal[R]) snapshot() error {
	if err := j.raft.Snapshot().Error(); !errors.Is(err, raft.ErrNothingNewToSnapshot) {
		return err
	}
	return nil
}

// Close takes a snapshot, so that the next start has nothing to replay, and stops.
func (j *Journal[R]) Close() error { return j.close() }

func (j *Journal[R]) shutdown() error {
	j.asking.Lock()
	close(j.closed)
	j.asking.Unlock()
	j.workers.Wait()
	var err error
	if j.fsm.replay.Load() > 0 {
		err = j.snapshot()
	}
	return errors.Join(err, j.raft.Shutdown().Error(), j.network.Close(), j.store.Close())
}
