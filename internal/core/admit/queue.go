package admit

import (
	"cmp"
	"slices"

	"github.com/sluice-hpc/sluice/internal/core/sched"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// DefaultWork keeps an entry to a few milliseconds of deciding, and as many of applying.
const DefaultWork = 400

// Queue holds the requests that wait for a decision, for one term of a leader. It is not safe for concurrent use.
type Queue struct {
	// work is how many units of work a batch does in each phase, and how many jobs its entry may review.
	work    int
	waiting []*Request
	// wasAlone says that the latest batch was given to one request, so that it is the others' turn.
	wasAlone bool
	// unreviewed counts the latest entries that have reviewed no job.
	unreviewed int

	// fitter and reserved follow the state, and are nil until they are needed.
	fitter   *sched.Fitter
	reserved *reservedNodes
	watch    reservationWatch
	// cronEnded says that a job of a crontab may have ended.
	cronEnded bool
	// triggersAt is when the triggers are next to be looked at, or 0, and triggersLooked when they last were.
	triggersAt, triggersLooked int64
}

// NewQueue returns an empty queue whose batches do so much work.
func NewQueue(work int) *Queue {
	return &Queue{work: work, watch: reservationWatch{untended: true}, cronEnded: true, triggersAt: 1}
}

// Add puts a request in the queue.
func (q *Queue) Add(r *Request) { q.waiting = append(q.waiting, r) }

// Applied must be told of every entry's effects.
func (q *Queue) Applied(s *state.State, effects *state.Effects) {
	q.followAutomation(s, effects)
	if effects.Configured {
		q.fitter = nil
	}
	if effects.Reserved {
		q.reserved = nil
	}
	q.watch.applied(s, effects)
	if q.fitter == nil {
		return
	}
	for _, n := range effects.Nodes {
		q.fitter.SetNode(n)
	}
	for _, name := range effects.RemovedNodes {
		q.fitter.RemoveNode(name)
	}
	if effects.Reserved {
		q.fitter.SetReservations(s.Reservations())
	}
}

func (b *batch) fitter() *sched.Fitter {
	q, s := b.queue, b.state
	if q.fitter == nil {
		q.fitter = sched.NewFitter(s.Config(), s.Book())
		for _, n := range s.NodeRecords() {
			q.fitter.SetNode(n)
		}
		q.fitter.SetReservations(s.Reservations())
	}
	return q.fitter
}

// Round is what one call of Next decided.
type Round struct {
	// Entry is nil if there is nothing to log.
	Entry *storepb.Entry
	// Finished has the requests that may be answered once the entry has been applied.
	Finished []*Request
	// continuing has those that have taken a turn and need more.
	continuing []*Request
}

// Next decides a batch, at a time in Unix seconds. Its entry must be applied, or given to Fail, before the next call.
func (q *Queue) Next(s *state.State, now int64, overdue func() bool) Round {
	b := &batch{
		queue: q, state: s, now: s.Clock(now), overdue: overdue, nextID: s.NextID(), admissions: s.Book().NewAdmissions(),
		conditions: map[uint32]int{}, edited: map[uint32]*Request{}, claims: map[claim]*Request{},
	}
	var round Round
	if !b.tendReservations() {
		b.decideWaiting(&round)
	}
	b.forgetEnded()
	if alarm := s.NextAlarm(); len(b.decisions) > 0 || !s.Settled() || alarm != 0 && alarm <= b.now {
		round.Entry = &storepb.Entry{
			Version: state.Version, Level: s.FeatureLevel(), Base: s.Index(), Now: now,
			NextId: b.nextID, Decisions: b.decisions, ReviewLimit: q.reviewLimit(b.editsGoOn),
		}
	}
	return round
}

// maxUnreviewed is how many entries in a row may leave their consequences to a later one.
const maxUnreviewed = 16

// reviewLimit is how many jobs an entry may review. A job that waits for 100,000 others costs 100,000 looks at each review.
// If all those are being cancelled, to review it after each of the entries would cost their square, so most skip the reviews.
func (q *Queue) reviewLimit(editsGoOn bool) uint32 {
	if editsGoOn && q.unreviewed < maxUnreviewed {
		q.unreviewed++
		return 0
	}
	q.unreviewed = 0
	return uint32(q.work)
}

// Fail ends the requests of a round whose entry was not applied, or may not have been, and returns them.
// Their callers can repeat them under the same key.
func (q *Queue) Fail(round Round, err error) []*Request {
	q.cronEnded, q.triggersAt = true, 1
	q.watch.untended = true
	q.waiting = slices.DeleteFunc(q.waiting, func(r *Request) bool { return slices.Contains(round.continuing, r) })
	failed := slices.Concat(round.Finished, round.continuing)
	for _, r := range failed {
		r.Err = err
	}
	return failed
}

// Idle reports whether no request waits.
func (q *Queue) Idle() bool { return len(q.waiting) == 0 }

// decideWaiting gives a turn to as many requests as the batch has room for.
func (b *batch) decideWaiting(round *Round) {
	q := b.queue
	ready := q.takeTurns()
	alone := len(ready) > 0 && ready[0].phase == phaseAlone
	if alone && q.wasAlone && (ready[len(ready)-1].phase != phaseAlone || len(b.state.Stages()) > 0) {
		alone = false
	}
	q.wasAlone = alone
	if alone {
		ready = ready[:1]
	} else {
		b.tendJobs()
	}
	served := map[*Request]bool{}
	for _, r := range ready {
		allowance := b.allowance(r)
		if allowance <= 0 || r.phase == phaseAlone && !alone {
			continue
		}
		switch done, worked := b.take(r, allowance); {
		case done:
			served[r], round.Finished = true, append(round.Finished, r)
		case worked:
			served[r], round.continuing = true, append(round.continuing, r)
		}
	}
	// Those who have had a turn go to the back.
	q.waiting = append(slices.DeleteFunc(q.waiting, func(r *Request) bool { return served[r] }), round.continuing...)
}

// takeTurns orders the requests by phase, and within one so that every user's first comes before anyone's second.
// It leaves out a repeat of a call that is still being decided, which must wait for that one's answer.
func (q *Queue) takeTurns() []*Request {
	type user struct {
		phase phase
		uid   uint32
	}
	byKey := map[state.ReceiptKey]*Request{}
	for _, r := range q.waiting {
		if first := byKey[r.call.key]; r.call.digest != nil && (first == nil || r.begun) {
			byKey[r.call.key] = r
		}
	}
	ready, ahead := make([]*Request, 0, len(q.waiting)), map[user]int{}
	for _, r := range q.waiting {
		if r.call.digest != nil && byKey[r.call.key] != r {
			continue
		}
		if owner := r.call.Owner; owner != nil {
			r.place = ahead[user{r.phase, owner.Uid}]
			ahead[user{r.phase, owner.Uid}]++
		}
		ready = append(ready, r)
	}
	slices.SortStableFunc(ready, func(a, b *Request) int {
		return cmp.Or(cmp.Compare(a.phase, b.phase), cmp.Compare(a.place, b.place))
	})
	return ready
}

// allowance is how much work a request may do. When the batch is full, the first request of each
// user may still do a little, so that a small one never waits behind another user's large one.
func (b *batch) allowance(r *Request) int {
	work, spent := b.queue.work, b.spent[r.phase]
	if spent < work && (spent == 0 || !b.overdue()) {
		return work - spent
	}
	if r.place == 0 && b.extras[r.phase] < work {
		const little = 8
		b.extras[r.phase] += little
		return min(little, work)
	}
	return 0
}

// take has a request take one turn, and adds what it decided to the batch.
func (b *batch) take(r *Request, allowance int) (done, worked bool) {
	t := &turn{batch: b, request: r, allowance: allowance}
	if !r.begun {
		r.Err = r.recall(b.state)
	}
	r.begun = true
	if r.Err == nil {
		done, r.Err = r.decide(t)
	}
	done = done || r.Err != nil
	// A request that has changed nothing needs no receipt: to repeat it does no harm.
	answers := r.Err == nil && r.call.digest != nil && (t.answered || done && (r.logged || len(t.actions) > 0))
	transactions := t.audit()
	if len(t.actions)+len(transactions) == 0 && !answers {
		return done, t.worked
	}
	decision := &storepb.Decision{Actions: t.actions, Transactions: transactions}
	if owner := r.call.Owner; owner != nil {
		decision.Requester = &storepb.Requester{Uid: owner.Uid, User: owner.User}
	}
	if answers {
		decision.Receipt = &storepb.Receipt{Key: r.call.key[:], Request: r.call.digest, Result: r.Result}
	}
	b.decisions = append(b.decisions, decision)
	r.logged = true
	return done, true
}

// recall makes a repeat of an earlier call take up where that one left off, or give the same answer.
func (r *Request) recall(s *state.State) error {
	earlier, err := r.call.Answer(s)
	if earlier == nil {
		return err
	}
	r.Result = earlier
	if earlier.Progress == nil {
		r.decide = awaitQueued
	}
	return nil
}
