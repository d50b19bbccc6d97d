package upgrade

import (
	"bufio"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/logpb"
	"github.com/sluice-hpc/sluice/internal/upgrade/internal/state"
)

// machine lets today's state machine follow a log that begins in format 1.
//
// The obvious way is to rewrite the log before the start. But a controller cannot tell which of its last entries are
// committed: only Raft knows, once there is a leader. So Raft replays the old entries as they are, into the frozen state.
// Every new leader commits an entry of format 2 before it reads the state. At that entry each controller converts
// the frozen state, which is the same on all of them, and hands it to the inner machine as a snapshot.
type machine[R any] struct {
	inner   journal.Machine[R]
	history *history.Store
	// old is the state while the log is in format 1, and otherwise nil.
	old *state.State
	// handedOver is the index of the last entry of format 1 whose result the inner machine has.
	handedOver uint64
	// current is set once the log is in format 2.
	current bool
}

// Wrap returns a machine that also takes entries and snapshots of format 1. Without a history it can only replay.
func Wrap[R any](inner journal.Machine[R], past *history.Store) journal.Machine[R] {
	return &machine[R]{inner: inner, history: past}
}

// IsOld reports whether an entry, or the head of a snapshot, has format 1. Every format begins with its number, as field 1.
func IsOld(data []byte) bool {
	field, kind, size := protowire.ConsumeTag(data)
	if field != 1 || kind != protowire.VarintType {
		return false
	}
	format, _ := protowire.ConsumeVarint(data[size:])
	return format == state.Version
}

func (m *machine[R]) Apply(entry journal.Entry) (result R, err error) {
	// Nobody waits for the result of an old entry, as this release proposes none.
	if IsOld(entry.Data) {
		return result, m.replay(entry)
	}
	if m.old != nil {
		if aside := setAsideIn(entry); aside != nil {
			m.hold(entry.Index, aside)
			return result, nil
		}
		if err := m.handOver(); err != nil {
			return result, err
		}
	}
	m.old, m.current = nil, true
	return m.inner.Apply(entry)
}

func (m *machine[R]) replay(entry journal.Entry) error {
	if m.current {
		return errors.New("it has format 1, and follows an entry of a later format")
	}
	cmd := &logpb.Command{}
	if err := proto.Unmarshal(entry.Data, cmd); err != nil {
		return err
	}
	if m.old == nil {
		m.old = state.New()
	}
	m.applyOld(entry.Index, cmd)
	return nil
}

func (m *machine[R]) applyOld(index uint64, cmd *logpb.Command) {
	_, effects := m.old.Apply(index, cmd)
	if m.history == nil {
		return
	}
	keepScripts := m.old.Config().Accounting.GetStoreScripts()
	runs, scripts := make([]history.Run, len(effects.Ended)), map[*string][]byte{}
	for i, run := range effects.Ended {
		if keepScripts && run.Script != nil && scripts[run.Script] == nil {
			scripts[run.Script] = []byte(*run.Script)
		}
		runs[i] = history.Run{Job: run.Job, Script: scripts[run.Script], Whole: run.Whole}
	}
	// Adding nothing still tells history how far it is complete.
	m.history.Add(index, runs, effects.Steps, effects.Events...)
}

// setAsideIn returns what an operator put in the place of an entry, or nil if this is no such entry.
func setAsideIn(entry journal.Entry) *storepb.SetAside {
	decoded := &storepb.Entry{}
	if proto.Unmarshal(entry.Data, decoded) != nil {
		return nil // the inner machine says what is wrong with it
	}
	for _, decision := range decoded.Decisions {
		for _, action := range decision.Actions {
			if action.GetRestore() != nil {
				return nil // one that begins an epoch comes after the last entry of format 1
			}
			if aside := action.GetSetAside(); aside != nil {
				return aside
			}
		}
	}
	return nil
}

// hold carries out a SetAside in the frozen state, since more entries of format 1 may follow it.
func (m *machine[R]) hold(index uint64, aside *storepb.SetAside) {
	cmd := &logpb.Command{Now: m.old.Now(), Actor: &api.Owner{}, Role: logpb.Role_ROLE_ADMIN}
	filter := &api.JobFilter{}
	if !aside.HoldAll {
		for _, id := range aside.Hold {
			filter.Jobs = append(filter.Jobs, &api.JobRef{Id: id})
		}
	}
	if aside.HoldAll || len(filter.Jobs) > 0 {
		cmd.Action = &logpb.Command_Control{Control: &api.ControlJobsRequest{Filter: filter, Action: api.JobAction_HOLD}}
	}
	m.applyOld(index, cmd)
}

// handOver gives the inner machine the frozen state, unless it has that already.
func (m *machine[R]) handOver() error {
	if m.handedOver != 0 && m.handedOver == m.old.Index() {
		return nil
	}
	snapshot := m.old.Snapshot()
	in, out := io.Pipe()
	defer in.Close()
	go func() { out.CloseWithError(convert(snapshot, out)) }()
	if err := m.inner.Restore(in); err != nil {
		return fmt.Errorf("converting the state of release 0.1.0: %w", err)
	}
	m.handedOver = m.old.Index()
	return nil
}

// Snapshot stays in format 1 for as long as the log does, as the entries after it need the frozen state.
func (m *machine[R]) Snapshot() func(io.Writer) error {
	if m.old == nil {
		return m.inner.Snapshot()
	}
	snapshot := m.old.Snapshot()
	return func(w io.Writer) error {
		// The entries before a snapshot are dropped, and history could not be made from them again.
		if err := m.history.Sync(); err != nil {
			return err
		}
		return snapshot.Write(w)
	}
}

// Restore hands a snapshot of format 1 over at once, as a controller needs the site's record to find the others.
func (m *machine[R]) Restore(snapshot io.Reader) error {
	in := bufio.NewReader(snapshot)
	if !beginsOld(in) {
		if err := m.inner.Restore(in); err != nil {
			return err
		}
		m.old, m.current = nil, true
		return nil
	}
	old, err := state.Load(in)
	if err != nil {
		return err
	}
	m.old, m.handedOver, m.current = old, 0, false
	return m.handOver()
}

// beginsOld reports whether a snapshot has format 1. In every format it begins with the length of its head, and then the head.
func beginsOld(snapshot *bufio.Reader) bool {
	start, _ := snapshot.Peek(16) // whoever loads it reports one that is cut short
	_, size := protowire.ConsumeVarint(start)
	return size > 0 && IsOld(start[size:])
}
