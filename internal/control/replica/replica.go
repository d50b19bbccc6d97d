// Package replica holds one copy of the cluster's state. It applies the log's entries to the state and to history,
// and lets others read the state between entries. Every controller has one, whether it leads or not.
package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// HistoryFile is the name of the history database in Options.Dir.
const HistoryFile = "history.db"

// Options says where a replica is kept.
type Options struct {
	// Dir holds the history.
	Dir     string
	Journal journal.Options
	// FetchHistory is nil where there is only one controller.
	FetchHistory FetchHistory
	// Wrap, if set, decorates the state machine before the journal gets it.
	Wrap func(Machine, *history.Store) Machine
	// WrapperReads, if set, picks out the entries that the decorator applies by itself, which the start must not refuse.
	WrapperReads func(entry []byte) bool
	Log          *slog.Logger
}

// Observer hears of each entry just after it is applied. It runs under the state's lock, so it must be quick.
type Observer func(*state.State, *state.Effects)

// Replica is one copy of the cluster's state, with the log that makes it and the history that it leaves.
type Replica struct {
	options    Options
	journal    *journal.Journal[Applied]
	history    *history.Store
	closed     <-chan struct{}
	markClosed context.CancelFunc

	digests digests

	// mu, the state's lock, guards the rest.
	mu       sync.Mutex
	state    *state.State
	observer Observer
	// changed is closed at the next change, and nil while nobody waits for that.
	changed chan struct{}
}

// Open loads the state and joins, or becomes, the cluster's controllers.
func Open(options Options) (*Replica, error) {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	r := &Replica{options: options, state: state.New()}
	path := filepath.Join(options.Dir, HistoryFile)
	info, err := os.Stat(path)
	if err == nil && info.Size() == 0 && journal.Exists(options.Journal.Dir) {
		return nil, fmt.Errorf("job history %s: it has been emptied", path) // SQLite would take it for a new one
	}
	if r.history, err = history.Open(path); err != nil {
		return nil, err
	}
	options.Journal.Reached, options.Journal.Readable = r.history.Applied(), options.readable
	var m Machine = machine{r}
	if options.Wrap != nil {
		m = options.Wrap(m, r.history)
	}
	if r.journal, err = journal.Open(options.Journal, m); err != nil {
		return nil, errors.Join(err, r.history.Abandon())
	}
	open, markClosed := context.WithCancel(context.Background())
	r.closed, r.markClosed = open.Done(), markClosed
	go r.stopForReplay()
	return r, nil
}

func (o Options) readable(entry []byte) error {
	if o.WrapperReads != nil && o.WrapperReads(entry) {
		return nil
	}
	return readable(entry)
}

// Close closes the log and the history.
func (r *Replica) Close() error {
	r.markClosed()
	return errors.Join(r.journal.Close(), r.history.Close())
}

// Journal is the log, for its members and its leadership. Entries go through Propose.
func (r *Replica) Journal() *journal.Journal[Applied] { return r.journal }

// History is the store of ended runs, for reading.
func (r *Replica) History() *history.Store { return r.history }

// Dir is the folder that holds the history.
func (r *Replica) Dir() string { return r.options.Dir }

// Name is this controller's among the members of the log.
func (r *Replica) Name() string { return r.options.Journal.Self.Name }

// Read calls f with the state, which nothing changes meanwhile. Commits wait for it, so f must be quick.
func (r *Replica) Read(f func(*state.State)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f(r.state)
}

// Await returns once a condition, which it tests as Read would after every change, holds.
func (r *Replica) Await(ctx context.Context, holds func(*state.State) bool) error {
	for {
		r.mu.Lock()
		done := holds(r.state)
		changed := r.nextChange()
		r.mu.Unlock()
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
func (r *Replica) nextChange() <-chan struct{} {
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return r.changed
}

// announce wakes those who Await.
func (r *Replica) announce() {
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// Changed returns a channel that is closed at the next change.
func (r *Replica) Changed() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.nextChange()
}

// Wake has those who Await test their conditions again, for a change to something beside the state.
func (r *Replica) Wake() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.announce()
}

// SetObserver replaces the observer, which may be nil. It calls at with the state that the next entry will find,
// so that the observer misses nothing and hears nothing twice.
func (r *Replica) SetObserver(observer Observer, at func(*state.State)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.observer = observer
	at(r.state)
	r.announce()
}

// Propose commits an entry, and returns once it has been applied here.
func (r *Replica) Propose(entry *storepb.Entry) error {
	data, err := proto.Marshal(entry)
	if err != nil {
		return err
	}
	applied, err := r.journal.Propose(data)
	if err == nil && applied.Stale {
		return fmt.Errorf("%w: another entry came before this one", journal.ErrNotLeader)
	}
	return err
}

// Site returns the record of hosts, tokens and controllers.
func (r *Replica) Site() (site *storepb.SiteRecord) {
	r.Read(func(s *state.State) { site = s.Site() })
	return site
}

// Config returns the configuration in force.
func (r *Replica) Config() (cfg *api.Config) {
	r.Read(func(s *state.State) { cfg = s.Config() })
	return cfg
}

// Started reports whether a change is the start of a run. For a job whose nodes were powered down, that is when they are up.
func Started(change state.Change) bool {
	return job.Launched(change.New) && (change.Old.GetState() == api.JobState_PENDING || change.Old.GetConfiguring())
}
