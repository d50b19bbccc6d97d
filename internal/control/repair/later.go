package repair

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/control/replica"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/job"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// follower replays the entries after one that is set aside, and amends those that rested on it.
//
// Say the lost entry freed a node, and a later one started job 9 there. Now that start finds the node busy and is passed over,
// so job 9, which has run, waits to run again. The replacement cannot hold it, as it may not have been submitted by then.
// So the hold is added to the later entry.
type follower struct {
	plan *Plan
	// firstLostID is the lowest id that the lost entry can have given.
	firstLostID uint32
	unread      bool
	// suspects must not start until an operator says so.
	suspects map[uint32]bool
	// dropped has the large submissions that have lost a part. The rest would be queued under the wrong ids.
	dropped map[uint64]bool
}

func newFollower(p *Plan, nextID uint32) *follower {
	return &follower{plan: p, firstLostID: nextID, suspects: map[uint32]bool{}, dropped: map[uint64]bool{}}
}

func (f *follower) suspect(ids ...uint32) {
	for _, id := range ids {
		f.suspects[id] = true
	}
}

// dropStage gives up a large submission. It is never accepted, so the next leader discards what is stored of it.
func (f *follower) dropStage(id uint64, by *storepb.Requester) {
	if !f.dropped[id] {
		f.dropped[id] = true
		f.plan.Dropped = append(f.plan.Dropped, Part{User: requester(by), What: fmt.Sprint("large submission ", id)})
	}
}

// addsToStage reports whether an action stores a part of a large submission or accepts it.
func addsToStage(action *storepb.Action) (id uint64, adds bool) {
	if stage := action.GetStage(); stage != nil {
		return stage.Id, true
	}
	change := action.GetStageChange()
	return change.GetId(), change.GetAccept() != 0
}

// follow replays the log as it will be, and completes the plan.
func (f *follower) follow(ctx context.Context, l *Log) error {
	p := f.plan
	r, err := l.replayBefore(ctx, p.Index)
	if err != nil {
		return err
	}
	before := r.last
	if err := r.applyDecided(ctx, p.Index, p.rewrites[0].entry); err != nil {
		cure := "--force keeps less of it"
		if f.unread {
			cure = "set aside an earlier entry that it rests on, or restore a backup"
		}
		return fmt.Errorf("what must be kept of the entry cannot be applied either (%w); %s", err, cure)
	}
	err = l.each(func(e *entry) error {
		switch {
		case e.Index <= p.Index:
			return nil
		case e.decided == nil:
			return r.applyStored(ctx, e)
		}
		// Only an entry of Raft's own, damaged past telling, is not the base of the next.
		rebased := f.unread && r.last == p.Index && e.decided.Base == before && before != 0
		if rebased {
			e.decided.Base = p.Index
		}
		amended, err := f.amend(ctx, r, e)
		if amended || rebased {
			p.rewrites = append(p.rewrites, rewrite{e.Index, e.decided})
		}
		return err
	})
	held := slices.Collect(maps.Keys(f.suspects))
	if failure, failed := errors.AsType[*Failure](err); failed {
		p.Next, err = failure, nil
	} else if err == nil {
		held = slices.DeleteFunc(held, func(id uint32) bool { return r.state.Job(id) == nil || job.Ended(r.state.Job(id)) })
	}
	p.Held = idRanges(held)
	return err
}

// amend applies a later entry, which it changes where it must.
func (f *follower) amend(ctx context.Context, r *replay, e *entry) (amended bool, err error) {
	decided, count := e.decided, len(e.decided.Decisions)
	decided.Decisions = slices.DeleteFunc(decided.Decisions, f.obsolete)
	amended = len(decided.Decisions) < count
	if err := r.applyDecided(ctx, e.Index, decided); err != nil || r.state.effects.Stale {
		return amended, err
	}
	hold := f.toHold(decided, r.state)
	if len(hold) == 0 {
		return amended, nil
	}
	holds := decide(setAside(hold))
	decided.Decisions = append(decided.Decisions, holds...)
	return true, r.applyDecided(ctx, e.Index, &storepb.Entry{Version: state.Version, Now: decided.Now, Decisions: holds})
}

// obsolete picks out a later decision that goes on with a dropped submission, or holds a digest of the state as it was.
func (f *follower) obsolete(decision *storepb.Decision) bool {
	return slices.ContainsFunc(decision.Actions, func(action *storepb.Action) bool {
		id, adds := addsToStage(action)
		if adds && f.unread && admit.StageBase(id) < f.plan.Index {
			f.dropStage(id, decision.Requester)
		}
		return adds && f.dropped[id] || len(action.GetDigest().GetSum()) > 0
	})
}

// toHold lists the jobs that an entry, which has just been applied, has left free to start though they must not.
func (f *follower) toHold(decided *storepb.Entry, s *bareState) (hold []uint32) {
	started := map[uint32]bool{}
	var changed []uint32
	for _, change := range s.effects.Changes {
		j := change.New
		changed = append(changed, j.Id)
		// An array's task is new when it starts.
		if replica.Started(change) || change.Old == nil && job.Active(j) {
			started[j.Id] = true
		}
		if change.Old == nil && (f.suspects[j.Array.GetJobId()] || f.awaitsLostJob(j, s.State)) {
			f.suspect(j.Id)
		}
	}
	for _, decision := range decided.Decisions {
		for _, action := range decision.Actions {
			for _, start := range action.GetPlan().GetStarts() {
				if !started[max(start.JobId, start.PartId)] {
					f.suspect(start.JobId)
					changed = append(changed, start.JobId)
				}
			}
			for _, edit := range action.GetEdits().GetEdits() {
				if edit.PartId != 0 && f.suspects[edit.Id] {
					f.suspect(edit.PartId)
				}
			}
		}
	}
	return slices.DeleteFunc(changed, func(id uint32) bool {
		j := s.Job(id)
		return !f.suspects[id] || j == nil || job.Ended(j) || j.Hold == api.Hold_HELD_BY_ADMIN
	})
}

// awaitsLostJob reports whether a new job depends on one that the lost entry may have submitted.
func (f *follower) awaitsLostJob(j *api.Job, s *state.State) bool {
	for _, c := range j.Dependency.GetConditions() {
		if _, known := s.Outcome(c.JobId); !known && c.JobId >= f.firstLostID {
			return true
		}
	}
	return false
}
