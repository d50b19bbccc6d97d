// Package controller puts the state to work. It commits requests to the log,
// applies the log to the state and to history, and, while it is the leader,
// serves the API, runs the scheduler and sends orders to the hosts.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// HistoryFile is the name of the history database in Options.Dir.
const HistoryFile = "history.db"

// Options is what a controller needs from the process that it runs in.
type Options struct {
	// Dir holds the history.
	Dir     string
	Journal journal.Options
	// Paused starts no job until Resume.
	Paused bool
	// Reload reads the configuration file again, and returns notes about it.
	Reload func() (*api.Config, []string, error)
	// Sign makes the grant of a run. It is nil where there is only one host.
	Sign func(*api.Job) []byte
	// Backfill is nil where there is only one controller.
	Backfill Backfill
	Log      *slog.Logger
}

// Controller is one replica of the cluster's state.
type Controller struct {
	options Options
	log     *slog.Logger
	journal *journal.Journal[*storepb.Result]
	history *history.Store
	stop    context.CancelFunc
	stopped sync.WaitGroup

	// planning is held from the start of a scheduler's pass until its plan is applied.
	planning sync.Mutex
	// editing is held while a record is read, changed and proposed whole.
	editing sync.Mutex
	// looking is held by a listing that brings standings up to date, and guards them and their ration.
	looking    sync.Mutex
	standings  *sched.Standings
	explaining ration
	// asking is held for one turn of a Why, and guards the ration of those.
	asking    sync.Mutex
	answering ration

	// mu guards the rest, and all that lead points to.
	mu     sync.Mutex
	state  *state.State
	lead   *leadership // nil on a follower
	paused bool
	stats  Stats
	// changed is closed when anything above changes, and nil while nobody waits for that.
	changed chan struct{}
}

// Open loads the state and joins, or becomes, the cluster's controllers.
func Open(options Options) (*Controller, error) {
	c := &Controller{
		options: options, log: cmp.Or(options.Log, slog.New(slog.DiscardHandler)),
		state: state.New(), paused: options.Paused, stats: Stats{Since: time.Now()},
	}
	path := filepath.Join(options.Dir, HistoryFile)
	info, err := os.Stat(path)
	if err == nil && info.Size() == 0 && journal.Exists(options.Journal.Dir) {
		return nil, fmt.Errorf("job history %s: it has been emptied", path) // SQLite would take it for a new one
	}
	if c.history, err = history.Open(path); err != nil {
		return nil, err
	}
	options.Journal.Reached, options.Journal.Readable = c.history.Applied(), readable
	if c.journal, err = journal.Open(options.Journal, journal.Machine[*storepb.Result](machine{c})); err != nil {
		return nil, errors.Join(err, c.history.Abandon())
	}
	ctx, stop := context.WithCancel(context.Background())
	c.stop = stop
	c.stopped.Go(func() { c.journal.Lead(ctx, c.leadUntilDeposed) })
	return c, nil
}

// Close stops the controller. Jobs go on.
func (c *Controller) Close() error {
	c.stop()
	c.stopped.Wait()
	return errors.Join(c.journal.Close(), c.history.Close())
}

// Read calls f with the state, which nothing changes meanwhile. Commits wait for it, so f must be quick.
func (c *Controller) Read(f func(*state.State)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	f(c.state)
}

// Await returns once a condition, which it tests as Read would after every change, holds.
func (c *Controller) Await(ctx context.Context, holds func(*state.State) bool) error {
	for {
		c.mu.Lock()
		done := holds(c.state)
		changed := c.nextChange()
		c.mu.Unlock()
		if done {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// nextChange returns a channel that the next announce closes. The lock is held.
func (c *Controller) nextChange() <-chan struct{} {
	if c.changed == nil {
		c.changed = make(chan struct{})
	}
	return c.changed
}

// announce wakes those who Await.
func (c *Controller) announce() {
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
}

// propose commits a command on behalf of the context's caller, if it has one. A refusal is its error.
func (c *Controller) propose(ctx context.Context, cmd *storepb.Command) (*storepb.Result, error) {
	stamp(ctx, cmd)
	data, err := cmd.MarshalVT()
	if err != nil {
		return nil, err
	}
	began := time.Now()
	result, err := c.journal.Propose(data)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	c.stats.Commits.add(time.Since(began))
	c.mu.Unlock()
	if result.Fault != nil {
		return nil, fault.FromProto(result.Fault)
	}
	return result, nil
}

// stamp puts in a command the facts that the state cannot look up.
func stamp(ctx context.Context, cmd *storepb.Command) {
	who := caller(ctx)
	cmd.Version, cmd.Now, cmd.Actor, cmd.Role, cmd.Key = state.Version, time.Now().Unix(), who.Owner, who.Role, who.key
}

// readable refuses a command of another release. It reads only the version, which is encoded first.
func readable(data []byte) error {
	_, _, size := protowire.ConsumeField(data)
	head := &storepb.Command{}
	return cmp.Or(proto.Unmarshal(data[:max(0, size)], head), checkVersion(head))
}

func checkVersion(cmd *storepb.Command) error {
	if cmd.Version != state.Version {
		return fmt.Errorf("it has format %d, and this Sluice reads format %d", cmd.Version, state.Version)
	}
	return nil
}

// machine is the controller as the log sees it.
type machine struct{ *Controller }

func (m machine) Apply(entries []journal.Entry) []*storepb.Result {
	results := make([]*storepb.Result, len(entries))
	for i, entry := range entries {
		cmd := &storepb.Command{}
		// Going on without an entry would lose or double jobs.
		if err := errors.Join(proto.Unmarshal(entry.Data, cmd), checkVersion(cmd)); err != nil {
			panic(fmt.Sprintf("entry %d of the log: %v", entry.Index, err))
		}
		results[i] = m.apply(entry.Index, cmd)
	}
	return results
}

func (m machine) apply(index uint64, cmd *storepb.Command) *storepb.Result {
	m.mu.Lock()
	defer m.mu.Unlock()
	result, effects := m.state.Apply(index, cmd)
	if len(effects.Ended)+len(effects.Steps)+len(effects.Events) > 0 {
		m.history.Add(index, forHistory(effects.Ended, m.state.Config().Accounting.GetStoreScripts()), effects.Steps, effects.Events...)
	}
	if effects.Configured {
		m.history.Retain(m.state.Config().Accounting.GetRetention())
	}
	if m.lead != nil {
		m.stats.count(effects.Changes)
		m.lead.react(cmd, effects)
	}
	m.announce()
	return result
}

// forHistory copies a script once, however many of the runs have it.
func forHistory(ended []state.EndedRun, withScripts bool) []history.Run {
	runs, scripts := make([]history.Run, len(ended)), map[*string][]byte{}
	for i, run := range ended {
		if withScripts && run.Script != nil && scripts[run.Script] == nil {
			scripts[run.Script] = []byte(*run.Script)
		}
		runs[i] = history.Run{Job: run.Job, Script: scripts[run.Script], Whole: run.Whole}
	}
	return runs
}

func (m machine) Snapshot() func(io.Writer) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	snapshot := m.state.Snapshot()
	m.history.Add(m.state.Index(), nil, nil) // so that a gap before a snapshot shows
	return func(w io.Writer) error {
		// The entries before a snapshot are dropped, and history could not be made from them again.
		if err := m.history.Sync(); err != nil {
			return err
		}
		return snapshot.Write(w)
	}
}

func (m machine) Restore(r io.Reader) error {
	loaded, err := state.Load(r)
	if err != nil {
		return err
	}
	if err := m.fillHistory(m.options.Backfill, loaded.Index()); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = loaded
	m.history.Retain(loaded.Config().Accounting.GetRetention())
	m.announce()
	return nil
}
