package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/net/auth"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// Plan is how an entry would be set aside, and what would follow from it.
//
// The entry cannot simply be dropped. It may have been applied once, and the world has not forgotten: its ids were printed, its
// jobs started, and hosts let go of the runs whose ends it held. So its replacement keeps the ids used, holds the jobs that it
// touched, and keeps the ends of runs. Later entries are then replayed, and amended where they rested on it (later.go).
type Plan struct {
	Index uint64
	// Lost has the decisions that are undone. It is empty if the entry is set aside unread.
	Lost   []Part
	Unread bool
	// KeepsEnds says that the ends of runs in the entry still count.
	KeepsEnds bool
	// HoldsAll says that every job which was in the queue at that entry is held, and Held names any others, as in "3,7-9".
	HoldsAll bool
	Held     string
	// NewEpoch says that a run which its host no longer has will end as NODE_FAIL, as after a restore.
	NewEpoch bool
	// JumpsTo is the next job id, if ids are skipped.
	JumpsTo uint32
	// MayRenumber says that later entries are of the older format, in which ids depend on all that came before.
	MayRenumber bool
	// Dropped describes the large submissions that are lost whole, as a part of them is.
	Dropped []Part
	// Controllers is how many the cluster has.
	Controllers int
	// Next is a later entry that stops the start too, or nil.
	Next *Failure

	// rewrites has the replacement, and then the amended entries in order.
	rewrites []rewrite
}

type rewrite struct {
	index uint64
	entry *storepb.Entry
}

// Amended lists the later entries that change too.
func (p *Plan) Amended() (indexes []uint64) {
	for _, r := range p.rewrites[1:] {
		indexes = append(indexes, r.index)
	}
	return indexes
}

// surroundings is an entry, and what the log has after it.
type surroundings struct {
	target *entry
	// next is the first entry after it that says which ids are free, or nil.
	next *storepb.Entry
	// olderFollow says that entries of the older format come after it.
	olderFollow bool
}

func (l *Log) survey(index uint64) (s surroundings, err error) {
	err = l.each(func(e *entry) error {
		switch {
		case e.Index == index:
			s.target = e
		case e.Index > index && e.request != nil:
			s.olderFollow = true
		case e.Index > index && e.decided.GetNextId() != 0:
			s.next = e.decided
			return errEnough
		}
		return nil
	})
	switch {
	case err != nil:
	case s.target == nil:
		err = fmt.Errorf("entry %d is not among those that `sluice log` lists", index)
	case index == 1:
		err = errors.New("entry 1 names the cluster's controllers, and cannot be set aside; restore a backup, or start afresh")
	}
	return s, err
}

// PlanSetAside works out how to set an entry aside, and changes nothing. With force, it does not rely on what the entry holds,
// and it goes ahead where there is a better cure.
func (l *Log) PlanSetAside(ctx context.Context, index uint64, force bool) (*Plan, error) {
	around, err := l.survey(index)
	if err != nil {
		return nil, err
	}
	r, err := l.replayBefore(ctx, index)
	if err != nil {
		return nil, err
	}
	if !around.olderFollow {
		if err := r.convert(ctx); err != nil {
			return nil, err
		}
	}
	p := &Plan{Index: index, Controllers: countControllers(r.state.State)}
	neverApplied := l.stored.Applying() == index
	if !force {
		if err := p.refusal(around, neverApplied); err != nil {
			return nil, err
		}
	}
	if index <= l.SnapshotIndex() {
		p.rewrites = []rewrite{{index, &storepb.Entry{Version: state.Version, Decisions: decide(setAside(nil))}}}
		return p, nil // the snapshot has what it did
	}
	follower := newFollower(p, r.state.NextID())
	var replacement *storepb.Entry
	switch target := around.target; {
	case target.decided != nil && !force:
		replacement = follower.replaceDecided(target.decided)
	case around.olderFollow || target.request != nil && !target.request.Entangled && !force:
		replacement = p.replaceRequest(around, neverApplied)
	default:
		replacement = follower.replaceUnread(around, r.state.State)
	}
	p.rewrites = []rewrite{{index, replacement}}
	return p, follower.follow(ctx, l)
}

// replayBefore applies the entries between the snapshot and an index.
func (l *Log) replayBefore(ctx context.Context, index uint64) (*replay, error) {
	r, err := l.newReplay()
	if err != nil {
		return nil, err
	}
	err = l.each(func(e *entry) error {
		if e.Index >= index {
			return errEnough
		}
		return r.applyStored(ctx, e)
	})
	if _, failed := errors.AsType[*Failure](err); failed {
		err = fmt.Errorf("%w; deal with that one first", err)
	}
	return r, err
}

func countControllers(s *state.State) (count int) {
	for _, m := range s.Site().Members {
		if auth.Roles(m.Roles).Has(auth.Controller) {
			count++
		}
	}
	return max(count, 1)
}

func (p *Plan) refusal(around surroundings, neverApplied bool) error {
	var why string
	switch target := around.target; {
	case target.newer:
		why = fmt.Sprintf("is of a newer release (%v), and that release can apply it with nothing lost", target.unreadable)
	case target.Damage != nil && p.Controllers > 1:
		why = "is damaged here, but the other controllers have it too: replace this controller, and nothing is lost"
	case around.olderFollow && !neverApplied:
		why = "is followed by entries of an older format; if those were ever applied, their jobs may get other ids or run again"
	default:
		return nil
	}
	return fmt.Errorf("entry %d %s. --force sets it aside all the same", p.Index, why)
}

func decide(actions ...*storepb.Action) []*storepb.Decision {
	return []*storepb.Decision{{Actions: actions}}
}

func setAside(hold []uint32) *storepb.Action {
	hold = slices.Compact(slices.Sorted(slices.Values(hold)))
	return &storepb.Action{Kind: &storepb.Action_SetAside{SetAside: &storepb.SetAside{Hold: hold}}}
}

func holdAll() *storepb.Action {
	return &storepb.Action{Kind: &storepb.Action_SetAside{SetAside: &storepb.SetAside{HoldAll: true}}}
}

// replaceDecided is for an entry that can be read. Its receipts go with it, so a repeat of a lost request is decided afresh.
func (f *follower) replaceDecided(old *storepb.Entry) *storepb.Entry {
	var kept []*storepb.Action
	var hold []uint32
	for _, decision := range old.Decisions {
		lost := &storepb.Decision{Requester: decision.Requester}
		for _, action := range decision.Actions {
			hold = append(hold, touchedJobs(action)...)
			if id, adds := addsToStage(action); adds {
				f.dropStage(id, decision.Requester)
			}
			keep, lose := f.split(action)
			if keep != nil {
				kept = append(kept, keep)
			}
			if lose != nil {
				lost.Actions = append(lost.Actions, lose)
			}
		}
		f.plan.Lost = append(f.plan.Lost, describeAll([]*storepb.Decision{lost})...)
	}
	f.suspect(hold...)
	// The holds come first, so that a job which a kept end requeues is never startable.
	actions := slices.Concat([]*storepb.Action{setAside(hold)}, kept)
	return &storepb.Entry{
		Version: old.Version, Level: old.Level, Base: old.Base, Now: old.Now, NextId: old.NextId,
		ReviewLimit: old.ReviewLimit, Decisions: decide(actions...),
	}
}

// split divides an action into what must still count and what is lost. Either may be nil.
func (f *follower) split(action *storepb.Action) (keep, lose *storepb.Action) {
	news := action.GetHost()
	switch {
	case action.GetRestore() != nil, action.GetSetAside() != nil:
		return action, nil // they guard against a second run themselves
	case action.GetStageChange().GetQueuePart():
		return action, nil // the submission was accepted in an earlier entry
	case len(news.GetOver())+len(news.GetUnheard()) == 0:
		return nil, action
	}
	// A host forgets a run once its end is in the log. If the state still had it running, the host would be told to launch it.
	f.plan.KeepsEnds = true
	ends := &storepb.HostNews{Host: news.Host, Over: news.Over, Unheard: news.Unheard, Notified: news.Notified}
	keep = &storepb.Action{Kind: &storepb.Action_Host{Host: ends}}
	if news.Record != nil || len(news.Steps) > 0 || news.Gone {
		rest := &storepb.HostNews{Host: news.Host, Record: news.Record, Steps: news.Steps, Gone: news.Gone}
		lose = &storepb.Action{Kind: &storepb.Action_Host{Host: rest}}
	}
	return keep, lose
}

// touchedJobs lists the jobs that an action starts or edits. Without it, a started one would run again, a cancelled
// or held one would run, and an updated one would run otherwise than its owner was told.
func touchedJobs(action *storepb.Action) (ids []uint32) {
	for _, start := range action.GetPlan().GetStarts() {
		ids = append(ids, start.JobId)
	}
	for _, edit := range action.GetEdits().GetEdits() {
		ids = append(ids, edit.Id)
	}
	return ids
}

// replaceUnread is for an entry that may have done anything. The cure is that of a restore, which has the same problem.
func (f *follower) replaceUnread(around surroundings, before *state.State) *storepb.Entry {
	p := f.plan
	p.Unread, p.HoldsAll, p.NewEpoch = true, true, true
	replacement := &storepb.Entry{Version: state.Version, Now: before.Now(), NextId: before.NextID()}
	if request := around.target.request; request != nil {
		p.Unread, p.Lost = false, []Part{request.Part}
	}
	// A later entry says which ids are free. Of several controllers, though, some may lack that entry, or come to drop it.
	if around.next == nil || p.Controllers > 1 {
		p.JumpsTo = admit.SkipIDs(before.NextID())
		replacement.NextId = p.JumpsTo
	}
	// Nearly every entry queues a part of the oldest accepted submission, and later entries count on that.
	var actions []*storepb.Action
	for _, stage := range before.Stages() {
		if stage.NextID == 0 {
			f.dropStage(stage.ID, nil)
		} else if len(actions) == 0 {
			change := &storepb.StageChange{Id: stage.ID, Change: &storepb.StageChange_QueuePart{QueuePart: true}}
			actions = append(actions, &storepb.Action{Kind: &storepb.Action_StageChange{StageChange: change}})
		}
	}
	f.unread = true
	restore := &storepb.Action{Kind: &storepb.Action_Restore{Restore: &storepb.Restore{}}}
	replacement.Decisions = decide(append(actions, restore, holdAll())...)
	return replacement
}

// replaceRequest is for an entry of the older format, where the state must stay in that format or needs no cure.
func (p *Plan) replaceRequest(around surroundings, neverApplied bool) *storepb.Entry {
	request := around.target.request
	p.Unread, p.MayRenumber = request == nil, around.olderFollow && !neverApplied
	if request != nil {
		p.Lost = []Part{request.Part}
	}
	action := setAside(nil)
	if p.HoldsAll = p.Unread || p.MayRenumber || request.Entangled; p.HoldsAll {
		action = holdAll()
	}
	return &storepb.Entry{Version: state.Version, Now: cmp.Or(request, &Request{}).Time, Decisions: decide(action)}
}

// SetAside carries out a plan, and returns the files that hold the entries as they were, the one set aside first.
func (l *Log) SetAside(p *Plan) (saved []string, err error) {
	// The entry itself goes last, so that a log which is only half amended still does not start.
	for _, r := range slices.Backward(p.rewrites) {
		data, err := proto.Marshal(r.entry)
		if err != nil {
			return saved, err
		}
		path, err := l.stored.Replace(r.index, data)
		if err != nil {
			return saved, err
		}
		saved = slices.Insert(saved, 0, path)
	}
	return saved, nil
}
