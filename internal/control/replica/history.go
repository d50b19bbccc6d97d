package replica

import (
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/hostpb"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// FetchHistory passes take the pages of another controller's history.
type FetchHistory func(request *hostpb.ExportHistoryRequest, take func(*hostpb.HistoryPage) error) error

// fillHistory fetches from a peer what ended between the last entry that was applied here and a snapshot.
func (r *Replica) fillHistory(upTo uint64) error {
	fetch, after := r.options.FetchHistory, r.history.Applied()
	if after >= upTo {
		return nil
	}
	if fetch == nil {
		r.options.Log.Warn("some history is missing, as "+HistoryFile+" is older than the log", "after", after, "up_to", upTo)
		return nil
	}
	// The last entry may have been added only in part.
	if err := fetch(&hostpb.ExportHistoryRequest{After: max(after, 1) - 1, UpTo: upTo}, r.history.Import); err != nil {
		return err
	}
	r.history.Add(upTo, nil, nil)
	return r.history.Sync()
}

// Outcome is state.Outcome, with history behind it.
func (r *Replica) Outcome(id uint32) (outcome *storepb.Outcome, known bool, err error) {
	r.Read(func(s *state.State) { outcome, known = s.Outcome(id) })
	if known {
		return outcome, true, nil
	}
	jobs, err := r.history.Family(id)
	if err != nil || len(jobs) == 0 {
		return nil, false, err
	}
	return job.OutcomeOf(id, jobs), true, nil
}
