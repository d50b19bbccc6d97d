package replica

import (
	"io"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/history"
	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Decode returns the entry in the log's data. It refuses one that this release cannot apply.
func Decode(data []byte) (*storepb.Entry, error) {
	if err := readable(data); err != nil {
		return nil, err
	}
	entry := &storepb.Entry{}
	if err := proto.Unmarshal(data, entry); err != nil {
		return nil, err
	}
	return entry, state.Readable(entry)
}

// readable refuses an entry of another format or a higher feature level. It reads only those two fields, which come first.
func readable(data []byte) error {
	size := 0
	for {
		number, _, length := protowire.ConsumeField(data[size:])
		if length < 0 || number > 2 {
			break
		}
		size += length
	}
	head := &storepb.Entry{}
	if err := proto.Unmarshal(data[:size], head); err != nil {
		return err
	}
	return state.Readable(head)
}

// Applied is what became of an entry.
type Applied struct {
	// Stale says that it changed nothing, as it was decided on a state that had since moved on.
	Stale bool
}

// Machine is the state machine that a replica gives its journal.
type Machine = journal.Machine[Applied]

// machine is the replica as the log sees it.
type machine struct{ replica *Replica }

// Apply stops the replica at an entry that it cannot apply, as going on without it would lose or double jobs.
func (m machine) Apply(logged journal.Entry) (Applied, error) {
	entry, err := Decode(logged.Data)
	if err != nil {
		return Applied{}, err
	}
	applied, err := m.replica.apply(logged.Index, entry)
	m.replica.history.KeepUp()
	return applied, err
}

func (r *Replica) apply(index uint64, entry *storepb.Entry) (Applied, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	effects, err := r.state.Apply(index, entry)
	if err != nil {
		return Applied{}, err
	}
	if len(effects.Ended)+len(effects.Steps)+len(effects.Events) > 0 {
		runs := forHistory(effects.Ended, r.state.Config().Accounting)
		r.history.Add(index, runs, effects.Steps, effects.Events...)
	}
	if len(effects.Imported) > 0 {
		r.history.AddImported(index, effects.Imported)
	}
	if len(effects.Transactions)+len(effects.Amendments) > 0 {
		r.history.AddAudit(index, effects.Transactions, effects.Amendments)
	}
	if effects.Configured {
		r.retain(r.state.Config().Accounting)
	}
	if effects.Digest != nil {
		r.noteDigest(effects.Digest)
	}
	if r.observer != nil {
		r.observer(r.state, effects)
	}
	r.announce()
	return Applied{Stale: effects.Stale}, nil
}

// forHistory adds what a retry needs to the runs of jobs that did not complete. It copies a script once, however many have it.
func forHistory(ended []state.EndedRun, policy *api.AccountingPolicy) []history.Run {
	runs := make([]history.Run, len(ended))
	scripts, ofArrays := map[*string][]byte{}, map[state.Payload]*history.Environment{}
	var splitter state.Splitter
	for i, run := range ended {
		runs[i] = history.Run{Job: run.Job, Whole: run.WithCommandLine}
		script, unfinished := run.Payload.Script(), run.Last && run.Job.State != api.JobState_COMPLETED
		if script == nil || !unfinished && !policy.GetStoreScripts() {
			continue
		}
		if scripts[script] == nil {
			scripts[script] = []byte(*script)
		}
		runs[i].Script = scripts[script]
		if !unfinished || policy.GetEnvironmentRetention() < 0 {
			continue
		}
		payload := run.Payload
		environment := ofArrays[payload]
		if environment == nil {
			environment = new(history.Environment(func() (common, own []byte) { return splitter.Split(payload) }))
		}
		if runs[i].Environment = environment; run.Job.Array != nil {
			ofArrays[payload] = environment
		}
	}
	return runs
}

func (r *Replica) retain(policy *api.AccountingPolicy) {
	r.history.Retain(policy.GetRetention())
	r.history.RetainEnvironments(policy.GetEnvironmentRetention())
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
	r.retain(loaded.Config().Accounting)
	r.announce()
	return nil
}
