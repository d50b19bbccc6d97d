// Package repair is the way out for an operator whose log will not apply. While no controller runs, it lists the entries
// after the snapshot, replays them in memory to find the one that fails, and sets that one aside.
package repair

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// OlderFormat reads the entries of a release that logged requests, and not decisions.
type OlderFormat interface {
	// Read returns nil, and no error, for an entry of any other format.
	Read(data []byte) (*Request, error)
	// Wrap returns a machine that also takes that format. It keeps no history.
	Wrap(Machine) Machine
}

// Machine is the state that a replay builds.
type Machine = replica.Machine

// Request is what can be told of an entry in the older format without applying it.
type Request struct {
	Time int64
	Part
	// Entangled says that later entries may rest on this one: it may have given out ids, or started or ended runs.
	Entangled bool
}

// Log is a stopped controller's log. No controller can start on it until Close.
type Log struct {
	stored *journal.Offline
	older  OlderFormat
}

// Open opens a journal's folder.
func Open(dir string, older OlderFormat) (*Log, error) {
	if !journal.Exists(dir) {
		return nil, fmt.Errorf("there is no controller's log in %s", dir)
	}
	stored, err := journal.OpenOffline(dir)
	if err != nil {
		return nil, err
	}
	return &Log{stored, older}, nil
}

// Close lets a controller start again.
func (l *Log) Close() error { return l.stored.Close() }

// SnapshotIndex is that of the last entry in the snapshot, or 0 if there is none.
func (l *Log) SnapshotIndex() uint64 { return l.stored.SnapshotIndex() }

// entry is a stored entry, read as far as this release can. Exactly one of decided, request and unreadable is set.
type entry struct {
	journal.StoredEntry
	decided    *storepb.Entry
	request    *Request
	unreadable error
	// newer marks an unreadable entry that is intact, and that a later release can apply.
	newer bool
}

func (l *Log) read(stored journal.StoredEntry) *entry {
	e := &entry{StoredEntry: stored}
	if stored.Damage != nil {
		e.unreadable = fmt.Errorf("it is damaged: %w", stored.Damage)
		return e
	}
	if e.request, e.unreadable = l.older.Read(stored.Data); e.request != nil || e.unreadable != nil {
		return e
	}
	if e.decided, e.unreadable = replica.Decode(stored.Data); e.unreadable != nil {
		e.decided, e.newer = nil, isNewer(stored.Data)
	}
	return e
}

// isNewer tells an entry of a later release from nonsense, given that this release has refused it.
func isNewer(data []byte) bool {
	head := &storepb.Entry{}
	err := proto.Unmarshal(data, head) // the rest of a later format may not parse, but its version comes first
	return head.Version > state.Version || head.Version == state.Version && (err == nil || head.Level > storepb.FeatureLevel)
}

// errEnough ends a walk early.
var errEnough = errors.New("enough entries")

// each visits the entries that bear on the state, in order. One is in memory at a time.
func (l *Log) each(visit func(*entry) error) error {
	err := l.stored.Entries(func(stored journal.StoredEntry) error {
		if stored.Internal {
			return nil
		}
		return visit(l.read(stored))
	})
	if errors.Is(err, errEnough) {
		return nil
	}
	return err
}

// Failure names an entry that stops the start.
type Failure struct {
	Index uint64
	Cause error
	// Newer says that a later release can apply it.
	Newer bool
}

func (f *Failure) Error() string {
	return fmt.Sprintf("entry %d stops the start: %v", f.Index, f.Cause)
}

// Summary is an entry in words.
type Summary struct {
	Index uint64
	// Time is in Unix seconds, and 0 if it is not known.
	Time  int64
	Size  int
	Parts []Part
}

// Part is one decision of an entry. Its text is fit to print, and holds no script, environment or key.
type Part struct {
	// User is empty for what the cluster did by itself.
	User string
	What string
}

var errDiedThere = errors.New("the controller was applying it when it last stopped or died")

// List describes each entry without applying any, and returns the first that is known to stop the start, or nil.
func (l *Log) List(visit func(Summary)) (first *Failure, err error) {
	applying := l.stored.Applying()
	err = l.each(func(e *entry) error {
		visit(e.summary())
		switch {
		case first != nil:
		case e.unreadable != nil:
			first = &Failure{e.Index, e.unreadable, e.newer}
		case e.Index == applying:
			first = &Failure{Index: e.Index, Cause: errDiedThere}
		}
		return nil //nolint:nilerr // the listing goes on past an unreadable entry
	})
	return first, err
}
