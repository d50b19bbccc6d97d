package admit

import (
	"slices"

	"github.com/sluice-hpc/sluice/internal/base/units"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/model/reservation"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// This file has what a batch decides though nobody has asked.

const (
	// maxEnded bounds the ended jobs that are kept for squeue, however young. History has them all.
	maxEnded = 50_000
	// forgetSlack is how many seconds a job may outstay MinJobAge, so that one entry forgets many.
	forgetSlack = 5
)

// decide logs a decision of the cluster's own.
func (b *batch) decide(actions ...*storepb.Action) {
	b.decisions = append(b.decisions, &storepb.Decision{Actions: actions})
}

// Due is when, in Unix seconds, Next has something to decide though no request comes. It is 0 for never, and 1 for at once.
func (q *Queue) Due(s *state.State) (at int64) {
	if !q.Idle() || !s.Settled() || len(s.Stages()) > 0 || excessEnded(s) > 0 || q.cronEnded {
		return 1
	}
	at = units.Earliest(s.NextAlarm(), q.triggersAt)
	for ended := range s.Ended {
		if age := minAge(s); age > 0 {
			at = units.Earliest(at, ended+age+forgetSlack)
		}
		break
	}
	return units.Earliest(at, q.watch.due(s.Reservations()))
}

func minAge(s *state.State) int64 { return max(0, s.Config().Jobs.GetMinAge()) }

func excessEnded(s *state.State) int {
	all, live := s.Size()
	return all - live - maxEnded
}

// forgetEnded drops ended jobs that are past MinJobAge, or too many. It comes last in an entry, which may have needed them.
func (b *batch) forgetEnded() {
	// The state knows which jobs a staged one waits for only once this entry has been applied.
	if b.staged {
		return
	}
	s, forget := b.state, &storepb.Forget{}
	age, excess := minAge(s), excessEnded(s)
	looksLeft := 4 * b.queue.work // those that are needed stay at the front, and would else be gone through for every entry
	for at, id := range s.Ended {
		tooOld := age > 0 && at+age <= b.now
		if looksLeft == 0 || (!tooOld && len(forget.Ids) >= excess) {
			break
		}
		looksLeft--
		if !s.Needed(id) && !recurs(s, s.Job(id)) {
			forget.Ids = append(forget.Ids, id)
		}
	}
	if len(forget.Ids) > 0 {
		b.decide(&storepb.Action{Kind: &storepb.Action_Forget{Forget: forget}})
	}
}

// tendJobs goes on with the changes to many jobs that no request is in charge of.
func (b *batch) tendJobs() {
	b.tendStages()
	b.tendCrontabs()
	b.tendTriggers()
	for _, r := range b.state.Reservations() {
		if reservation.Expiry(r) <= b.now && r.FreesJobs {
			b.freeFrom(r)
			return
		}
	}
}

// tendStages queues a part of one large submission that has been accepted, and discards those that never will be.
func (b *batch) tendStages() {
	queued := false
	for _, g := range b.state.Stages() {
		switch {
		case g.NextID != 0 && !queued:
			queued = true
			b.decide(changeStage(&storepb.StageChange{Id: g.ID, Change: &storepb.StageChange_QueuePart{QueuePart: true}}))
		case g.NextID == 0 && !slices.ContainsFunc(b.queue.waiting, func(r *Request) bool { return r.stage == g.ID }):
			b.decide(changeStage(&storepb.StageChange{Id: g.ID, Change: &storepb.StageChange_Discard{Discard: true}}))
		}
	}
}
