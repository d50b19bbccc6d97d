package replica

import (
	"cmp"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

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

// machine is the replica as the log sees it.
type machine struct{ replica *Replica }

// Apply stops the replica at an entry that it cannot read, as going on without it would lose or double jobs.
func (m machine) Apply(entry journal.Entry) (*storepb.Result, error) {
	cmd := &storepb.Command{}
	if err := proto.Unmarshal(entry.Data, cmd); err != nil {
		return nil, err
	}
	if err := checkVersion(cmd); err != nil {
		return nil, err
	}
	return m.replica.apply(entry.Index, cmd), nil
}

func (r *Replica) apply(index uint64, cmd *storepb.Command) *storepb.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	result, effects := r.state.Apply(index, cmd)
	if len(effects.Ended)+len(effects.Steps)+len(effects.Events) > 0 {
		runs := forHistory(effects.Ended, r.state.Config().Accounting.GetStoreScripts())
		r.history.Add(index, runs, effects.Steps, effects.Events...)
	}
	if effects.Configured {
		r.history.Retain(r.state.Config().Accounting.GetRetention())
	}
	if r.observer != nil {
		r.observer(r.state, cmd, effects)
	}
	r.announce()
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
	r := m.replica
	r.mu.Lock()
	defer r.mu.Unlock()
	snapshot := r.state.Snapshot()
	r.history.Add(r.state.Index(), nil, nil) // so that a gap before a snapshot shows
	return func(w io.Writer) error {
		// The entries before a snapshot are dropped, and history could not be made from them again.
		if err := r.history.Sync(); err != nil {
			return err
		}
		return snapshot.Write(w)
	}
}

func (m machine) Restore(snapshot io.Reader) error {
	r := m.replica
	loaded, err := state.Load(snapshot)
	if err != nil {
		return err
	}
	if err := r.fillHistory(loaded.Index()); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.state = loaded
	r.history.Retain(loaded.Config().Accounting.GetRetention())
	r.announce()
	return nil
}
