package planner

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/base/fault"
	"github.com/sluice-hpc/sluice/internal/core/sched"
)

const (
	// questionProbes bounds the work of one request, at a few seconds of a processor.
	questionProbes = 100_000_000
	// turnProbes is the least that a turn counts for.
	turnProbes = 1000
	// keepCopy is how long the scheduler is kept after the last question.
	keepCopy = time.Minute
)

// questions is the scheduler that tries out what has not happened.
//
// A request takes many passes, one for each job or change that it tries. Each pass is a turn with the scheduler.
// Users get turns in rotation, so one who asks a thousand questions delays another's by a turn at a time.
type questions struct {
	mirror
	// turn is held, as a lock that serves in order of arrival, for the length of one.
	turn chan struct{}
	idle *time.Timer
	// maxProbes is questionProbes.
	maxProbes int64

	mu sync.Mutex
	// askers has the users with a request in progress.
	askers map[uint32]*asker
}

// An asker lets only one of a user's requests queue for a turn.
type asker struct {
	place    chan struct{}
	requests int
}

func (q *questions) init(p *Planner) {
	q.planner, q.turn, q.askers, q.maxProbes = p, make(chan struct{}, 1), map[uint32]*asker{}, questionProbes
	q.idle = time.AfterFunc(keepCopy, func() {
		q.turn <- struct{}{}
		q.drop()
		<-q.turn
	})
	q.idle.Stop()
}

// Explain says what an offered job waits for, and what would start it now. uid is the user who asks.
// If it is cut short while it looks for suggestions, it returns those that it has.
func (p *Planner) Explain(ctx context.Context, uid, jobID uint32) (*api.Explanation, error) {
	r := p.questions.open(ctx, uid)
	defer r.close()
	e := sched.Explain(jobID, r.takeTurn)
	if r.turns == 0 {
		return nil, r.err
	}
	return e, nil
}

// Forecast writes in each job where and when it would start if it alone were submitted now. uid is the user who asks.
func (p *Planner) Forecast(ctx context.Context, uid uint32, jobs []*api.Job) (err error) {
	r := p.questions.open(ctx, uid)
	defer r.close()
	for _, j := range jobs {
		r.takeTurn(func(s *sched.Scheduler, now int64) { err = s.Forecast(j, max(now, j.Queueing.GetBegin())) })
		if r.err != nil {
			return r.err
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Offers says what one user could start now.
func (p *Planner) Offers(ctx context.Context, shopper sched.Shopper) ([]*api.PartitionOffers, error) {
	r := p.questions.open(ctx, shopper.Owner.GetUid())
	defer r.close()
	offers := shopper.Offers(r.takeTurn)
	return offers, r.err
}

// A request is one call's series of turns.
type request struct {
	*questions
	ctx   context.Context
	uid   uint32
	asker *asker
	// turns counts those that were completed, and probes their work.
	turns  int
	probes int64
	// err says why it gets no more turns.
	err error
}

func (q *questions) open(ctx context.Context, uid uint32) *request {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.askers[uid] == nil {
		q.askers[uid] = &asker{place: make(chan struct{}, 1)}
	}
	q.askers[uid].requests++
	return &request{questions: q, ctx: ctx, uid: uid, asker: q.askers[uid]}
}

func (r *request) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.asker.requests--
	if r.asker.requests == 0 {
		delete(r.askers, r.uid)
	}
	r.idle.Reset(keepCopy)
}

// acquire takes a lock, unless the request ends first.
func (r *request) acquire(lock chan struct{}) bool {
	select {
	case lock <- struct{}{}:
		return true
	case <-r.ctx.Done():
		r.err = context.Cause(r.ctx)
	}
	return false
}

// takeTurn is a sched.Turn. Once the request has failed it does nothing.
func (r *request) takeTurn(use func(s *sched.Scheduler, now int64)) {
	if r.err == nil && r.probes >= r.maxProbes {
		r.err = r.tooMuchWork()
	}
	if r.err != nil || !r.acquire(r.asker.place) {
		return
	}
	defer func() { <-r.asker.place }()
	if !r.acquire(r.turn) {
		return
	}
	defer func() { <-r.turn }()

	r.catchUpWithStandings()
	s, before := r.scheduler, r.scheduler.Probes()
	s.LimitProbes(r.maxProbes)
	use(s, time.Now().Unix())
	if s.Exhausted() {
		r.drop()
		r.err = r.tooMuchWork()
		return
	}
	s.LimitProbes(0)
	r.turns++
	r.probes += max(turnProbes, s.Probes()-before)
}

func (q *questions) tooMuchWork() error {
	return fault.Hintf(fault.TooLarge, "one request may cost the scheduler %d probes of forecasting, and this needs more; "+
		"ask about fewer jobs or partitions at a time", q.maxProbes)
}

// catchUpWithStandings is catchUp, but a new scheduler learns what the standings know: the stored habits lag behind.
func (q *questions) catchUpWithStandings() {
	published := q.planner.standings.published.Load()
	if q.scheduler != nil || published == nil {
		q.catchUp()
		return
	}
	view := q.takeView()
	q.begin(view, published.Learning())
	q.addJobs(view)
}
