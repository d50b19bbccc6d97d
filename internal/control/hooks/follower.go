package hooks

import (
	"context"
	"sync"
	"time"

	"github.com/sluice-hpc/sluice/api"
	"github.com/sluice-hpc/sluice/internal/core/state"
)

// A follower gives one hook each run that ends.
//
// A queue in memory would lose runs when the leader dies, and would grow without bound behind a slow hook. But every controller's
// history has each run, with the index of the entry that ended it. So the follower reads on in history, and the state only keeps
// the index up to which the hook has finished. The next leader goes on from there, and so may repeat what was in hand.
type follower struct {
	*Runner
	// handle runs the hook. inherited says that an earlier leader may have done so already.
	handle func(ctx context.Context, j *api.Job, inherited bool)
	// position returns the index that the state has, and whether the hook is configured. commit raises that index.
	position func(*state.State) (done uint64, configured bool)
	commit   func(index uint64) error

	due chan struct{}
	// slots has an element for each run that is being handled.
	slots chan struct{}

	mu sync.Mutex
	// begun is the index up to which each run's handling has begun, and busy counts those of each job that are not over.
	begun   uint64
	busy    map[uint32]int
	changed chan struct{}
}

// A mark is either a run that is being handled, or the index of an entry whose runs have all come before it.
type mark struct {
	handled chan struct{}
	index   uint64
}

const (
	// maxAhead is how many marks may follow one whose hook is still running.
	maxAhead = 10_000
	// retryPause is between attempts at what failed for want of a disk.
	retryPause = 5 * time.Second
)

func (r *Runner) newFollower(
	width int, handle func(context.Context, *api.Job, bool),
	position func(*state.State) (uint64, bool), commit func(uint64) error,
) *follower {
	return &follower{
		Runner: r, handle: handle, position: position, commit: commit,
		due: make(chan struct{}, 1), slots: make(chan struct{}, width), busy: map[uint32]int{}, changed: make(chan struct{}),
	}
}

func (f *follower) wake() {
	select {
	case f.due <- struct{}{}:
	default:
	}
}

func (f *follower) follow(ctx context.Context) {
	var marks chan mark // most clusters never need it
	var workers sync.WaitGroup
	defer workers.Wait()
	var after, firstIndex uint64
	for ctx.Err() == nil {
		var done, upTo uint64
		var configured bool
		f.Replica.Read(func(s *state.State) {
			upTo = s.Index()
			done, configured = f.position(s)
		})
		if firstIndex == 0 {
			firstIndex = upTo
		}
		if configured && marks == nil {
			marks = make(chan mark, maxAhead)
			workers.Go(func() { f.commitMarks(ctx, marks) })
		}
		if after = max(after, done); configured {
			reading := &reading{follower: f, marks: marks, workers: &workers, after: after, firstIndex: firstIndex}
			reading.upTo(ctx, upTo)
		}
		after = upTo
		f.update(func() { f.begun = upTo })
		select {
		case <-f.due:
		case <-ctx.Done():
		}
	}
}

// reading is one pass over the runs that have ended since the last.
type reading struct {
	*follower
	marks   chan<- mark
	workers *sync.WaitGroup
	// after is where the pass begins, and firstIndex where the term did.
	after, firstIndex uint64
	// entry is the index of the latest run that was begun, and taken counts them.
	entry uint64
	taken int
}

// upTo begins each run up to an index, however often history fails. It gives up only when ctx ends.
func (r *reading) upTo(ctx context.Context, index uint64) {
	for ctx.Err() == nil {
		skip := r.taken
		err := r.Replica.History().Ended(ctx, r.after, index, func(entry uint64, j *api.Job) error {
			if skip--; skip >= 0 {
				return nil
			}
			return r.begin(ctx, entry, j)
		})
		if err == nil {
			if r.taken > 0 {
				_ = send(ctx, r.marks, mark{index: index}) // if the term is over, the next leader goes on
			}
			return
		} else if ctx.Err() == nil {
			r.Log.Error("the hooks that follow a job's end must wait for history", "error", err)
		}
		pause(ctx)
	}
}

func (r *reading) begin(ctx context.Context, entry uint64, j *api.Job) error {
	if r.taken > 0 && entry > r.entry {
		if err := send(ctx, r.marks, mark{index: r.entry}); err != nil {
			return err
		}
	}
	handled := make(chan struct{})
	if err := send(ctx, r.marks, mark{handled: handled}); err != nil {
		return err
	}
	if err := send(ctx, r.slots, struct{}{}); err != nil {
		return err
	}
	r.entry, r.taken = entry, r.taken+1
	r.update(func() { r.busy[j.Id]++ })
	r.workers.Go(func() {
		r.handle(ctx, j, entry <= r.firstIndex)
		if ctx.Err() == nil { // else the hook may have been cut short
			close(handled)
		}
		<-r.slots
		r.update(func() {
			if r.busy[j.Id]--; r.busy[j.Id] == 0 {
				delete(r.busy, j.Id)
			}
		})
	})
	return nil
}

// commitMarks commits the latest index before which every run has been handled, whenever it would otherwise wait.
func (f *follower) commitMarks(ctx context.Context, marks <-chan mark) {
	var reached uint64
	commit := func() {
		for reached != 0 && ctx.Err() == nil {
			if err := f.commit(reached); err == nil {
				reached = 0
			} else if ctx.Err() == nil {
				f.Log.Error("cannot record how far a hook has come", "error", err)
				pause(ctx)
			}
		}
	}
	for {
		if len(marks) == 0 {
			commit()
		}
		var next mark
		select {
		case next = <-marks:
		case <-ctx.Done():
			return
		}
		if reached = max(reached, next.index); next.handled == nil {
			continue
		}
		select {
		case <-next.handled:
			continue
		default:
			commit()
		}
		select {
		case <-next.handled:
		case <-ctx.Done():
			return
		}
	}
}

func (f *follower) update(change func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change()
	close(f.changed)
	f.changed = make(chan struct{})
}

// await returns once the hook has finished with those runs of a job that had ended by a log index.
func (f *follower) await(ctx context.Context, index uint64, id uint32) error {
	f.wake()
	for {
		f.mu.Lock()
		finished, changed := f.begun >= index && f.busy[id] == 0, f.changed
		f.mu.Unlock()
		if finished {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func send[T any](ctx context.Context, to chan<- T, value T) error {
	select {
	case to <- value:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func pause(ctx context.Context) {
	select {
	case <-time.After(retryPause):
	case <-ctx.Done():
	}
}
