package leader

import (
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/internal/control/journal"
	"github.com/sluice-hpc/sluice/internal/core/admit"
	"github.com/sluice-hpc/sluice/internal/core/state"
	"github.com/sluice-hpc/sluice/internal/pb/storepb"
)

// batchTime is how long a batch may hold the state's lock before it leaves the rest for the next.
const batchTime = 5 * time.Millisecond

// failurePause keeps a log that cannot be written from being tried in a tight loop.
const failurePause = 100 * time.Millisecond

// admission is the way in to the one goroutine that decides requests and commits them. Package admit says why there is only one.
type admission struct {
	// queue is guarded by the state's lock.
	queue *admit.Queue
	// due wakes the goroutine.
	due chan struct{}

	mu    sync.Mutex
	inbox []asked
}

// asked is a request, and the channel to close when it has its result.
type asked struct {
	request *admit.Request
	done    chan struct{}
}

// ask has a request decided, and returns once what was decided has been committed and applied. A refusal is its error.
// It does not give up when its caller does: a request that was left half done would be worse than one that nobody waits for.
func (l *Leader) ask(request *admit.Request) (*storepb.Result, error) {
	a, done := &l.admission, make(chan struct{})
	a.mu.Lock()
	a.inbox = append(a.inbox, asked{request, done})
	a.mu.Unlock()
	nudge(a.due)
	select {
	case <-done:
	case <-l.ctx.Done():
		return nil, journal.ErrNotLeader
	}
	if request.Err != nil {
		return nil, request.Err
	}
	return request.Result, nil
}

// admit decides and commits one batch after another until the term ends.
func (l *Leader) admit() {
	a, askers := &l.admission, map[*admit.Request]chan struct{}{}
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-a.due:
		case <-timer.C:
		}
		a.mu.Lock()
		arrived := a.inbox
		a.inbox = nil
		a.mu.Unlock()
		for _, next := range arrived {
			askers[next.request] = next.done
		}
		finished, err := l.commitBatch(arrived)
		for _, request := range finished {
			close(askers[request])
			delete(askers, request)
		}
		if err != nil {
			timer.Reset(failurePause)
			continue
		}
		var due int64
		l.replica.Read(func(s *state.State) { due = a.queue.Due(s) })
		if due == 0 {
			timer.Stop()
		} else {
			timer.Reset(time.Until(time.Unix(due, 0)))
		}
	}
}

// commitBatch decides a batch and commits its entry. It returns the requests that now have their result.
func (l *Leader) commitBatch(arrived []asked) (finished []*admit.Request, err error) {
	queue := l.admission.queue
	var round admit.Round
	l.replica.Read(func(s *state.State) {
		for _, a := range arrived {
			queue.Add(a.request)
		}
		began := time.Now()
		round = queue.Next(s, began.Unix(), func() bool { return time.Since(began) > batchTime })
	})
	if round.Entry == nil {
		return round.Finished, nil
	}
	began := time.Now()
	if err := l.replica.Propose(round.Entry); err != nil {
		l.replica.Read(func(*state.State) { finished = queue.Fail(round, err) })
		return finished, err
	}
	l.counters.update(func(stats *Stats) { stats.Commits.add(time.Since(began)) })
	l.logTransactions(round.Entry)
	return round.Finished, nil
}
